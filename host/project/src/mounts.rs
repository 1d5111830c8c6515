//! The host folders that a sandbox gets, and those that it must not.

use std::fs;
use std::path::{Path, PathBuf};

use dsh_base::files::About;
use dsh_base::{Fault, Result};
use dsh_data::DataDir;
use dsh_protocol::process::{HostFolder, Launch};
use dsh_settings::expand_home;
use serde::Serialize;

use crate::Project;

#[derive(Debug, Serialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: String,
    pub read_only: bool,
    #[serde(skip)]
    pub dangerous: bool,
}

impl Project {
    /// The workspace and the mounts, as the settings name them.
    pub fn wanted_binds(&self) -> Vec<Bind> {
        let workspace = self.workspace().map(|source| Bind {
            source,
            target: self.workspace_path().to_owned(),
            read_only: self.settings.workspace_readonly,
            dangerous: false,
        });
        let mounts = self.settings.mounts.iter();
        let mounts = mounts.map(|mount| Bind {
            source: expand_home(&mount.host),
            target: mount.container.clone(),
            read_only: mount.readonly,
            dangerous: mount.dangerous,
        });
        workspace.into_iter().chain(mounts).collect()
    }

    /// Those of [`Self::binds`] that the sandbox can write and the person works in.
    pub fn persons_binds(&self) -> Result<Vec<Bind>> {
        Ok(self.binds()?.into_iter().filter(|bind| self.is_persons(bind)).collect())
    }

    pub fn is_persons(&self, bind: &Bind) -> bool {
        !bind.read_only && (self.is_in_persons_folder() || bind.target != self.workspace_path())
    }

    /// How commands are started. Fails if a secret cannot be read.
    pub fn launch(&self) -> Result<Launch> {
        let writable = self.wanted_binds().into_iter().filter(|bind| !bind.read_only);
        let host_folders =
            writable.map(|bind| HostFolder { is_persons: self.is_persons(&bind), path: bind.target });
        Ok(Launch { host_folders: host_folders.collect(), ..self.settings.launch(&self.secrets)? })
    }

    /// Fails if deleting this folder would take files from another project, of any user.
    pub fn check_sole_user(&self, folder: &Path) -> Result<()> {
        let folder = resolve(folder);
        for data in self.data.everyone() {
            let is_other = |name: &_| (data.user(), name) != (self.data.user(), &self.name);
            for name in Self::names(&data).into_iter().filter(is_other) {
                let mut sources = Self::open_without_secrets(&data, &name)?
                    .wanted_binds()
                    .into_iter()
                    .map(|it| resolve(&it.source));
                if let Some(used) = sources.find(|it| it.starts_with(&folder) || folder.starts_with(it)) {
                    return Err(Fault::conflict(format!(
                        "Nothing was removed: the project `{name}` uses {} too. Leave out --delete-workspace.",
                        used.display()
                    )));
                }
            }
        }
        Ok(())
    }

    /// [`Self::wanted_binds`], checked and with symlinks resolved. A missing workspace is made.
    pub fn binds(&self) -> Result<Vec<Bind>> {
        self.take_in_files()?;
        let wanted = self.wanted_binds();
        let refuse = |bind: &Bind, why: &str| {
            Fault::invalid(format!("Cannot mount {} at {}: {why}.", bind.source.display(), bind.target))
        };
        let mut binds = Vec::new();
        for bind in &wanted {
            let is_workspace = bind.target == self.workspace_path();
            if is_workspace
                && let Some(storage) =
                    self.storage().filter(|storage| **storage != dsh_embedded::Storage::Sqlite)
            {
                return Err(refuse(bind, &format!("this project's workspace is kept in {storage}")));
            }
            if !bind.source.is_absolute() {
                return Err(refuse(bind, "the host path must be absolute or start with ~"));
            }
            let source = resolve(&bind.source);
            if let Some(prize) = danger(&self.data, &source).filter(|_| !bind.dangerous) {
                let advice = "Choose another folder or, if you mean it, list it under `mounts` with `dangerous = true`";
                return Err(refuse(bind, &format!("that would hand the agent {prize}. {advice}")));
            }
            if is_workspace {
                fs::create_dir_all(&source).about(&source)?;
            } else if !source.exists() {
                return Err(refuse(
                    bind,
                    &format!("it does not exist. Make it, or edit {}", self.settings_path().display()),
                ));
            }
            binds.push(Bind { source, target: bind.target.clone(), ..*bind });
        }

        // An agent, of this project or another, could point such a link anywhere on the host.
        let agent_writes = |path: &Path| {
            let others = Self::names(&self.data)
                .into_iter()
                .filter_map(|name| Self::open_without_secrets(&self.data, &name).ok());
            let mut all = others.flat_map(|other| other.wanted_binds()).chain(self.wanted_binds());
            all.any(|bind| !bind.read_only && path.starts_with(resolve(&bind.source)))
        };
        let is_link_agent_can_change = |path: &Path| {
            path.is_symlink() && path.parent().is_some_and(|parent| agent_writes(&resolve(parent)))
        };
        match wanted.iter().find(|bind| bind.source.ancestors().any(is_link_agent_can_change)) {
            Some(bind) => Err(refuse(bind, "its path has a symlink in a folder that a sandbox can write")),
            None => Ok(binds),
        }
    }
}

/// What an agent would get with this host path, beyond files. Read-only is no safer: a socket still answers.
pub fn danger(data: &DataDir, source: &Path) -> Option<&'static str> {
    let source = resolve(source);
    let holds = |path: &Path| resolve(path).starts_with(&source);
    let overlaps = |path: &Path| holds(path) || source.starts_with(resolve(path));
    if source == Path::new("/") {
        Some("the whole host")
    } else if dsh_machine::engine_sockets().iter().any(|socket| holds(socket)) {
        Some("the container engine's socket, and with it the whole host")
    } else if overlaps(data.top()) && !source.starts_with(data.workspaces())
        || overlaps(data.cache())
        || overlaps(&dsh_data::spare_socket_folder())
    {
        Some("dsh's own settings and trail")
    } else {
        None
    }
}

/// Like `canonicalize`, for a path whose last parts need not exist.
pub fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => resolve(parent).join(name),
        None => path.to_owned(),
    })
}
