//! `devcontainer.json`, by the specification at containers.dev.

pub mod features;
pub mod metadata;
pub mod order;
pub mod user;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dsh_backend::images::Build;
use dsh_base::{Fault, Result, user_files};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::compose::{Compose, scalar};
use crate::context;
use crate::plan::Plan;
use crate::repository::Repository;
use metadata::{Metadata, Substitutions};

const FILE: &str = "devcontainer.json";

/// They say nothing about the container, or are what dsh does anyway.
const UNIMPORTANT: &str = "$schema name customizations extensions settings init shutdownAction updateRemoteUserUID waitFor \
    userEnvProbe portsAttributes otherPortsAttributes hostRequirements secrets";

/// What says how the container is made. The same file is also read as [`Metadata`].
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct File {
    image: Option<String>,
    build: BuildOptions,
    /// This and the next are older spellings.
    docker_file: Option<String>,
    context: Option<String>,
    docker_compose_file: Value,
    service: Option<String>,
    run_services: Option<Vec<String>>,
    override_command: Option<bool>,
    workspace_folder: Option<String>,
    workspace_mount: Option<String>,
    features: Map<String, Value>,
    override_feature_install_order: Vec<String>,
    initialize_command: Value,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BuildOptions {
    dockerfile: Option<String>,
    context: Option<String>,
    args: BTreeMap<String, Value>,
    target: Option<String>,
    options: Vec<String>,
}

pub struct Devcontainer {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub place: Substitutions,
    pub features: Map<String, Value>,
    pub feature_order: Vec<String>,
}

/// In all three of the usual places, the first first.
pub fn files_in(repository: &Path) -> Vec<PathBuf> {
    let usual = [Path::new(".devcontainer").join(FILE), ".devcontainer.json".into()];
    let folders = std::fs::read_dir(repository.join(".devcontainer")).into_iter().flatten().flatten();
    let mut named: Vec<_> =
        folders.map(|folder| Path::new(".devcontainer").join(folder.file_name()).join(FILE)).collect();
    named.sort();
    usual.into_iter().chain(named).filter(|file| repository.join(file).symlink_metadata().is_ok()).collect()
}

pub fn find(repository: &Repository, folder: &Path) -> Result<PathBuf> {
    let files = files_in(&repository.root.join(folder));
    match &files[..] {
        [] if repository.root.join(folder).join(FILE).exists() => Ok(folder.join(FILE)),
        [] => Err(Fault::not_found(format!(
            "There is no {FILE} at {}.",
            repository.root.join(folder).display()
        ))),
        [first, _, ..] if first.iter().count() > 2 => {
            let names = Vec::from_iter(files.iter().map(|file| file.display().to_string())).join(", ");
            Err(Fault::invalid(format!(
                "There are several dev containers. Name one after --devcontainer: {names}."
            )))
        }
        [first, ..] => Ok(folder.join(first)),
    }
}

/// The script that the file wants run on the host before anything else is read.
pub fn initialize_command(repository: &Repository, path: &Path, plan: &mut Plan) -> Result<Option<String>> {
    let file: File = parse(repository, path)?;
    Ok(Substitutions::of(repository).script(
        &file.initialize_command,
        "initializeCommand",
        &mut plan.terms,
        None,
    ))
}

fn parse<T: serde::de::DeserializeOwned>(repository: &Repository, path: &Path) -> Result<T> {
    user_files::parse_json(&repository.root.join(path), &repository.needed_text(path)?)
}

pub fn read(repository: &Repository, path: &Path, plan: &mut Plan) -> Result<Devcontainer> {
    let file: File = parse(repository, path)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let place = Substitutions::of(repository);
    let is_known =
        |key: &&String| UNIMPORTANT.split_whitespace().chain(metadata::KEYS).any(|known| known == *key);
    file.others.keys().filter(|key| !is_known(key)).for_each(|key| plan.terms.leave_out(format!("`{key}`")));
    if !file.initialize_command.is_null() {
        plan.terms.allows("initializeCommand", "initializeCommand, which runs on this machine");
    }
    let fill =
        |text: Option<&String>, key: &str, plan: &mut Plan| place.fill(text?, key, &mut plan.terms, None);
    let compose_files = file
        .docker_compose_file
        .as_array()
        .map_or(std::slice::from_ref(&file.docker_compose_file), Vec::as_slice);
    let compose_files =
        compose_files.iter().filter_map(Value::as_str).map(|name| repository.require(folder, name));
    let compose_files = compose_files.collect::<Result<Vec<_>>>()?;
    if !compose_files.is_empty() {
        let no_service =
            || Fault::invalid(format!("{} has a dockerComposeFile and no service.", path.display()));
        let compose = Compose::read(repository, &compose_files, &mut plan.terms)?;
        compose.apply(
            Some(file.service.as_deref().ok_or_else(no_service)?),
            file.override_command != Some(true),
            file.run_services.as_deref(),
            plan,
        )?;
    } else if let Some(dockerfile) = file.build.dockerfile.as_ref().or(file.docker_file.as_ref()) {
        let named = fill(file.build.context.as_ref().or(file.context.as_ref()), "context", plan);
        let context = repository.require(folder, named.as_deref().unwrap_or("."))?;
        let dockerfile =
            repository.require(folder, fill(Some(dockerfile), "dockerfile", plan).unwrap_or_default())?;
        let build = context::build_of(repository, &dockerfile, &context)?;
        let target = fill(file.build.target.as_ref(), "target", plan);
        let argument = |(name, value): (&String, &Value)| {
            Some((name.clone(), fill(scalar(value).as_ref(), name, plan)?))
        };
        plan.build =
            Some(Build { arguments: file.build.args.iter().filter_map(argument).collect(), target, ..build });
        file.build
            .options
            .iter()
            .for_each(|option| plan.terms.leave_out(format!("the build option {option}")));
    } else {
        plan.terms.image = fill(file.image.as_ref(), "image", plan);
    }

    if compose_files.is_empty() && file.override_command == Some(false) {
        plan.terms.leave_out(
            "the image's own command, which `overrideCommand` asks for. Make it a postStartCommand",
        );
    }

    let mount = fill(file.workspace_mount.as_ref(), "workspaceMount", plan)
        .and_then(|text| metadata::Mount::parse(&text.into()));
    let mounted = mount.map(|mount| match repository.root.strip_prefix(mount.source.unwrap_or_default()) {
        Ok(inside) if inside.iter().count() == 1 => format!("{}/{}", mount.target, inside.display()),
        _ => mount.target,
    });
    let working_dir = fill(file.workspace_folder.as_ref(), "workspaceFolder", plan)
        .map(|it| it.trim_end_matches('/').to_owned());
    let usual = format!("/workspaces/{}", repository.name());
    let implied = match &working_dir {
        Some(folder) if !Path::new(folder).starts_with(&usual) => Some(folder.clone()),
        // Agents know dsh's own place, so it stays unless the file counts on the specification's.
        None if !repository.needed_text(path)?.contains("/workspaces/") => None,
        _ => Some(usual),
    };
    let terms = &mut plan.terms;
    terms.workspace_path =
        terms.workspace_path.take().or(mounted).or(implied).filter(|path| !path.is_empty());
    terms.working_dir = working_dir.filter(|folder| !folder.is_empty()).or(terms.working_dir.take());
    Ok(Devcontainer {
        path: path.to_owned(),
        metadata: parse(repository, path)?,
        place,
        features: file.features,
        feature_order: file.override_feature_install_order,
    })
}
