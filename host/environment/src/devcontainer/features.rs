//! Features: folders with an `install.sh`, from the repository, a registry or a URL, which run as root in the build.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::MetadataExt;
use dsh_base::files::About;
use dsh_base::{Fault, Result, text, user_files};
use dsh_plugin::download::Address;
use dsh_plugin::oci::{self, Reference};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::metadata::Metadata;
use super::{Devcontainer, order};
use crate::compose::scalar;
use crate::context::Packer;
use crate::repository::Repository;
use crate::terms::Terms;

const LAYER_TYPE: &str = "application/vnd.devcontainers.layer.v1+tar";
const MANIFEST: &str = "devcontainer-feature.json";
const MAX_FEATURES: usize = 100;
const MAX_BYTES: u64 = 64 << 20;

/// Where they are while they run.
pub const FOLDER: &str = "/tmp/dsh-features";

pub struct Feature {
    pub name: String,
    /// Those that were given.
    pub options: BTreeMap<String, String>,
    pub manifest: Manifest,
    pub metadata: Metadata,
    files: Files,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    options: Map<String, Value>,
    pub depends_on: Map<String, Value>,
    pub installs_after: Vec<String>,
}

/// Each with its mode.
#[derive(Default)]
struct Files {
    all: BTreeMap<PathBuf, (u32, Vec<u8>)>,
    bytes: u64,
}

impl Files {
    fn add(&mut self, path: &Path, mode: u32, content: impl Read) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.bytes += 1024 + content.take(MAX_BYTES).read_to_end(&mut bytes)? as u64;
        let path: PathBuf = path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        self.all.insert(path, (mode, bytes));
        if self.bytes > MAX_BYTES { Err(io::Error::other("a feature may have 64 MiB")) } else { Ok(()) }
    }

    fn unpack(archive: &[u8]) -> io::Result<Self> {
        let is_compressed = archive.starts_with(&[0x1f, 0x8b]);
        let plain: Box<dyn Read> =
            if is_compressed { Box::new(flate2::read::GzDecoder::new(archive)) } else { Box::new(archive) };
        let mut files = Self::default();
        for entry in tar::Archive::new(plain.take(2 * MAX_BYTES)).entries()? {
            let entry = entry?;
            if entry.header().entry_type().is_file() {
                let path = entry.path()?.into_owned();
                files.add(&path, entry.header().mode()?, entry)?;
            }
        }
        Ok(files)
    }

    fn of_folder(repository: &Repository, top: &Path) -> Result<Self> {
        let mut files = Self::default();
        let mut waiting = vec![PathBuf::new()];
        while let Some(path) = waiting.pop() {
            let Some(real) = repository.resolve(&top.join(&path))?.filter(|_| path.iter().count() < 32)
            else {
                continue;
            };
            let real = Path::new(".").join(real);
            let mut add = || match repository.folder.metadata(&real)? {
                found if found.is_dir() => {
                    files.add(Path::new(""), 0, io::empty())?;
                    repository
                        .folder
                        .read_dir(&real)?
                        .try_for_each(|entry| entry.map(|it| waiting.push(path.join(it.file_name()))))
                }
                found if found.is_file() => files.add(&path, found.mode(), repository.folder.open(&real)?),
                _ => Ok(()),
            };
            add().about(repository.root.join(top).join(&path))?;
        }
        // So that a change to these is noticed.
        [MANIFEST, "install.sh"].iter().for_each(|name| drop(repository.text(&top.join(name))));
        files.all.remove(Path::new(""));
        Ok(files)
    }
}

/// With those that they depend on, in the order in which they are installed.
pub async fn get_all(
    repository: &Repository,
    file: &Devcontainer,
    terms: &mut Terms,
) -> Result<Vec<Feature>> {
    let mut features: Vec<Feature> = Vec::new();
    let mut waiting: VecDeque<_> =
        file.features.clone().into_iter().filter(|(_, options)| *options != false).collect();
    while let Some((name, given)) = waiting.pop_front() {
        // A bare value is an older way to give the version.
        let given = given.as_object().cloned().unwrap_or_else(|| {
            given.as_str().map(|it| ("version".to_owned(), it.into())).into_iter().collect()
        });
        let option = |(key, value): (&String, &Value)| {
            Some((key.clone(), file.place.fill(&scalar(value)?, &name, terms, None)?))
        };
        let options: BTreeMap<_, _> = given.iter().filter_map(option).collect();
        if features.iter().any(|other| {
            order::identity(&other.name) == order::identity(&name)
                && (other.options == options || options.is_empty())
        }) {
            continue;
        } else if features.len() == MAX_FEATURES {
            return Err(Fault::limit(format!("A dev container may have {MAX_FEATURES} features.")));
        }
        let about = |fault: Fault| Fault {
            message: format!("The feature {}: {fault}", text::glimpse(&name)),
            ..fault
        };
        let feature = get(repository, file, &name, options).await.map_err(about)?;
        waiting.extend(feature.manifest.depends_on.clone());
        features.push(feature);
    }
    order::sort(features, &file.feature_order)
}

async fn get(
    repository: &Repository,
    file: &Devcontainer,
    name: &str,
    options: BTreeMap<String, String>,
) -> Result<Feature> {
    let files = if name.starts_with("./") || name.starts_with("../") {
        Files::of_folder(repository, &repository.require(file.path.parent().unwrap_or(Path::new("")), name)?)?
    } else if name.starts_with("https://") {
        Files::unpack(&Address::parse(name)?.get().await?).about("Its archive")?
    } else {
        // A bare name is an older way to mean one of the specification's own.
        let whole = if name.contains('/') {
            name.to_lowercase()
        } else {
            format!("ghcr.io/devcontainers/features/{name}:1")
        };
        Files::unpack(&oci::pull_layer(&Reference::parse(&whole)?, &[LAYER_TYPE]).await?)
            .about("Its archive")?
    };
    let needed = |name: &str| {
        files.all.get(Path::new(name)).ok_or_else(|| Fault::not_found(format!("It has no {name}.")))
    };
    let (_, manifest) = needed("install.sh").and(needed(MANIFEST))?;
    let manifest = user_files::decode(manifest).unwrap_or_default();
    Ok(Feature {
        name: name.to_owned(),
        options,
        manifest: user_files::parse_json(Path::new(MANIFEST), &manifest)?,
        metadata: user_files::parse_json(Path::new(MANIFEST), &manifest)?,
        files,
    })
}

impl Feature {
    /// Packs its files as the build's `number`th, and returns the instructions that install it.
    pub fn pack(&self, number: usize, packer: &mut Packer) -> Result<String> {
        let defaults = self
            .manifest
            .options
            .iter()
            .filter_map(|(name, option)| Some((name.clone(), scalar(option.get("default")?)?)));
        let options: BTreeMap<_, _> = defaults.chain(self.options.clone()).collect();
        let variables: String = options
            .iter()
            .map(|(name, value)| format!("{}={}\n", variable_name(name), text::shell_word(value)))
            .collect();
        let own = (PathBuf::from("devcontainer-features.env"), (0o644, variables.into_bytes()));
        for (path, (mode, bytes)) in self.files.all.iter().chain([(&own.0, &own.1)]) {
            // A checkout on Windows leaves line ends that no shell takes.
            let script = path
                .ends_with("install.sh")
                .then(|| user_files::decode(bytes))
                .flatten()
                .map(|it| it.replace("\r\n", "\n"));
            let bytes = script.as_ref().map_or(&bytes[..], String::as_bytes);
            packer
                .add_file(
                    &Path::new("features").join(number.to_string()).join(path),
                    *mode,
                    bytes.len() as u64,
                    bytes,
                )
                .about(path)?;
        }
        // The builder fills in `${PATH}`, as the specification wants. Each has a line, so that it sees those before it.
        let quoted =
            |value: String| value.replace('\\', r"\\").replace('"', "\\\"").replace(['\n', '\r'], " ");
        let variable = |(name, value): (&String, &Value)| {
            name.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                .then_some(format!("ENV {name}=\"{}\"\n", quoted(scalar(value)?)))
        };
        let variables: String = self.metadata.container_env.iter().filter_map(variable).collect();
        let name = self.name.replace(|it: char| !it.is_ascii_alphanumeric() && !"./:-_@".contains(it), "_");
        Ok(format!(
            "{variables}RUN : feature {name}; cd {FOLDER}/{number} && set -a && . ../users.sh && . ./devcontainer-features.env && set +a \
             && chmod +x install.sh && ./install.sh\n"
        ))
    }
}

fn variable_name(option: &str) -> String {
    let name = option.replace(|it: char| !it.is_ascii_alphanumeric(), "_").to_uppercase();
    let rest = name.trim_start_matches(|it: char| it.is_ascii_digit() || it == '_');
    if rest.len() < name.len() || name.is_empty() { format!("_{rest}") } else { name }
}
