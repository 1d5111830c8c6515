//! The host folders that a sandbox gets, and those that it must not.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Project;
use crate::stored::About;
use crate::{Fault, Result};

#[derive(Debug, Serialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: String,
    pub read_only: bool,
}

pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

impl Project {
    /// The workspace and the mounts, as the settings name them.
    pub fn wanted_binds(&self) -> Vec<Bind> {
        let workspace = self.workspace().map(|source| Bind {
            source,
            target: self.workspace_path().to_owned(),
            read_only: false,
        });
        let mounts = self.settings.mounts.iter();
        let mounts = mounts.map(|mount| Bind {
            source: expand_home(&mount.host),
            target: mount.container.clone(),
            read_only: mount.readonly,
        });
        workspace.into_iter().chain(mounts).collect()
    }

    /// The same, checked and with symlinks resolved. A missing workspace is made.
    pub fn binds(&self) -> Result<Vec<Bind>> {
        let wanted = self.wanted_binds();
        let refuse = |bind: &Bind, why: &str| {
            Fault::invalid(format!("Cannot mount {} at {}: {why}.", bind.source.display(), bind.target))
        };
        let (root, workspaces) = (self.data.root(), self.data.workspaces());
        let mut binds = Vec::new();
        for bind in &wanted {
            let is_workspace = bind.target == self.workspace_path();
            if is_workspace
                && let Some(storage) =
                    self.storage().filter(|storage| **storage != dsh_virtual::Storage::Sqlite)
            {
                return Err(refuse(bind, &format!("this project's workspace is kept in {storage}")));
            }
            if !bind.source.is_absolute() {
                return Err(refuse(bind, "the host path must be absolute or start with ~"));
            }
            let source = resolve(&bind.source);
            let inside = source.starts_with(root) && !source.starts_with(&workspaces);
            if inside || root.starts_with(&source) || resolve(self.data.cache()).starts_with(&source) {
                return Err(refuse(
                    bind,
                    "that would hand the agent dsh's own settings and trail. Choose another folder",
                ));
            }
            if is_workspace {
                fs::create_dir_all(&source).about(&source)?;
            } else if !source.exists() {
                return Err(refuse(
                    bind,
                    &format!("it does not exist. Make it, or edit {}", self.settings_path().display()),
                ));
            }
            binds.push(Bind { source, target: bind.target.clone(), read_only: bind.read_only });
        }

        // An agent, of this project or another, could point such a link anywhere on the host.
        let agent_writes = |path: &Path| {
            let others =
                Self::names(&self.data).into_iter().filter_map(|name| Self::open(&self.data, &name).ok());
            let mut all = others.flat_map(|other| other.wanted_binds()).chain(self.wanted_binds());
            all.any(|bind| !bind.read_only && path.starts_with(resolve(&bind.source)))
        };
        let is_agent_s_link = |path: &Path| {
            path.is_symlink() && path.parent().is_some_and(|parent| agent_writes(&resolve(parent)))
        };
        match wanted.iter().find(|bind| bind.source.ancestors().any(is_agent_s_link)) {
            Some(bind) => Err(refuse(bind, "its path has a symlink in a folder that a sandbox can write")),
            None => Ok(binds),
        }
    }
}

/// Like `canonicalize`, for a path whose last parts need not exist.
fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => resolve(parent).join(name),
        None => path.to_owned(),
    })
}
