//! What the operator asks for, and `environment.json`, which remembers it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use dsh_base::Result;
use dsh_base::versioned::Versioned;
use dsh_merge::Rules;
use dsh_project::{ORIGIN_FILE, Project};
use serde::{Deserialize, Serialize};

use crate::devcontainer;
use crate::repository::Repository;

/// In Compose's order of preference.
pub const COMPOSE_FILES: [&str; 4] =
    ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
pub const OVERRIDE_FILES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];
pub const DOCKERFILES: [&str; 2] = ["Dockerfile", "Containerfile"];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Devcontainer,
    Compose,
    Dockerfile,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub kind: Kind,
    /// Nothing outside it is read, but for a Dockerfile that the operator names.
    pub repository: PathBuf,
    /// Absolute. Without one, it is looked for in the usual places.
    pub file: Option<PathBuf>,
    /// The service of a Compose file that becomes the sandbox.
    pub service: Option<String>,
    /// This and the next two are for a build.
    pub context: Option<PathBuf>,
    pub arguments: BTreeMap<String, String>,
    pub target: Option<String>,
    pub allowed: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub request: Request,
    /// The digests of those that were read, by their places in the repository.
    pub files: BTreeMap<PathBuf, String>,
    /// As they were put into `project.toml`.
    pub settings: toml::Table,
}

impl Versioned for Origin {
    const VERSION: u32 = 1;
}

impl Kind {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Devcontainer => "--devcontainer",
            Self::Compose => "--compose",
            Self::Dockerfile => "--dockerfile",
        }
    }
}

impl Request {
    pub fn new(kind: Kind, repository: PathBuf, file: Option<PathBuf>) -> Self {
        Self {
            kind,
            repository,
            file,
            service: None,
            context: None,
            arguments: BTreeMap::new(),
            target: None,
            allowed: BTreeSet::new(),
        }
    }
}

impl Origin {
    pub fn of(project: &Project) -> Result<Option<Self>> {
        Self::load(&project.folder().join(ORIGIN_FILE))
    }

    pub fn note(&self, project: &Project) -> Result<()> {
        self.save(&project.folder().join(ORIGIN_FILE))
    }

    /// If a file has changed since it was agreed to, in the repository or in the project's own copy.
    pub fn warning(project: &Project) -> Option<String> {
        let Self { request, files, .. } = Self::of(project).ok()??;
        let changed_in = |root: &Path| {
            let repository = Repository::open(root, Rules::new(None, Default::default()).ok()?).ok()?;
            let is_changed = |(path, digest): &(&PathBuf, &String)| match repository.text(path) {
                // A copy lacks what git ignores.
                Ok(None) => root == request.repository,
                _ => repository.read.borrow().get(*path) != Some(digest),
            };
            files.iter().find(is_changed).map(|(path, _)| path.display().to_string())
        };
        let again = format!("`dsh rebuild {} {}`", project.name, request.kind.flag());
        if let Some(file) = changed_in(&request.repository) {
            return Some(format!(
                "{file} has changed since the project was made from it. {again} reads it again."
            ));
        }
        let copy = project.workspace().filter(|_| project.original() == Some(&request.repository))?;
        Some(format!(
            "{} has changed in the project. That takes effect once it is merged, with {again}.",
            changed_in(&copy)?
        ))
    }
}

/// The files in a folder from which an environment could be made.
pub fn found_in(folder: &Path) -> Vec<(Kind, PathBuf)> {
    let first_of = |names: &[&str]| names.iter().map(PathBuf::from).find(|name| folder.join(name).is_file());
    let devcontainers = devcontainer::files_in(folder).into_iter().map(|file| (Kind::Devcontainer, file));
    let others = [(Kind::Compose, first_of(&COMPOSE_FILES)), (Kind::Dockerfile, first_of(&DOCKERFILES))];
    devcontainers.chain(others.into_iter().filter_map(|(kind, file)| Some((kind, file?)))).collect()
}
