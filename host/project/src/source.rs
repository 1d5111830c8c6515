//! Where a project's files came from, and so where its work is merged to.

use std::path::{Path, PathBuf};

use dsh_base::{Fault, Result};
use dsh_data::DataDir;
use serde::{Deserialize, Serialize};

use crate::{Project, ProjectName, resolve};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Source {
    pub place: Place,
    /// Patterns as in a `.gitignore`: what never passes either way, and what does though git ignores it.
    pub hide: Vec<String>,
    pub with: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// The person's. It has no symlink in its path.
    Folder(PathBuf),
    Parent {
        name: String,
        id: String,
    },
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Parent { name, .. } => f.write_str(name),
        }
    }
}

impl Project {
    pub fn source(&self) -> Result<&Source> {
        self.record.source.as_ref().ok_or_else(|| {
            Fault::invalid(format!(
                "`{}` has nothing to be compared or merged with: it is neither a fork nor made with --copy.",
                self.name
            ))
        })
    }

    /// The folder that it is a copy of.
    pub fn original(&self) -> Option<&PathBuf> {
        match &self.record.source.as_ref()?.place {
            Place::Folder(path) => Some(path),
            Place::Parent { .. } => None,
        }
    }

    /// Those that work in this folder or on a copy of it, or else those of the nearest folder above it that has any.
    pub fn of_folder(data: &DataDir, folder: &Path) -> Vec<ProjectName> {
        let folder = resolve(folder);
        let with_depth = |name: ProjectName| {
            let project = Self::open_without_secrets(data, &name)
                .or_else(|_| Self::open_without_settings(data, &name))
                .ok()?;
            let folders = project.original().cloned().into_iter().chain(project.workspace());
            let holders = folders.map(|own| resolve(&own)).filter(|own| folder.starts_with(own));
            Some((holders.map(|own| own.iter().count()).max()?, name))
        };
        let found: Vec<_> = Self::names(data).into_iter().filter_map(with_depth).collect();
        let deepest = found.iter().map(|(depth, _)| *depth).max();
        found.into_iter().filter(|(depth, _)| Some(*depth) == deepest).map(|(_, name)| name).collect()
    }

    /// Nothing if it is no fork.
    pub fn parent(&self) -> Result<Option<Self>> {
        let Place::Parent { name, id } = &self.source()?.place else { return Ok(None) };
        let name = name.parse()?;
        if !Self::open_without_settings(&self.data, &name).is_ok_and(|found| found.record.id == *id) {
            return Err(Fault::not_found(format!(
                "`{name}`, from which `{}` was forked, has been removed.",
                self.name
            )));
        }
        Self::open(&self.data, &name).map(Some)
    }

    /// Without their settings.
    pub fn forks(&self) -> Vec<Self> {
        let is_fork = |other: &Self| matches!(&other.record.source, Some(Source { place: Place::Parent { id, .. }, .. }) if *id == self.record.id);
        let names = Self::names(&self.data);
        names
            .iter()
            .filter_map(|name| Self::open_without_settings(&self.data, name).ok())
            .filter(is_fork)
            .collect()
    }
}
