//! The data folder, which holds all of dsh's state.

mod build;

pub use build::Build;
use std::env;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_base::files::{self, About};
use dsh_base::versioned::Versioned;
use dsh_base::{Fault, Result, ids};
use dsh_machine::Machine;
use serde::{Deserialize, Serialize};

const DATA_VARIABLE: &str = "DSH_DATA_DIR";
const CACHE_VARIABLE: &str = "DSH_CACHE_DIR";

/// Whoever runs dsh on stdio or the command line.
pub const LOCAL_USER: &str = "local";

/// As one user sees it. A remote user's projects are in a folder of their own, so nobody else's can be named.
#[derive(Debug, Clone)]
pub struct DataDir(Arc<Inner>);

#[derive(Debug, Clone)]
struct Inner {
    user: String,
    root: PathBuf,
    id: String,
    /// The local user's, which also has what all share.
    top: PathBuf,
    top_id: String,
    cache: PathBuf,
    /// Noted at start-up: after an upgrade the running program's own path reads "(deleted)".
    program: PathBuf,
    build: Option<Build>,
}

#[derive(Serialize, Deserialize)]
struct Identity {
    id: String,
}

impl Versioned for Identity {
    const VERSION: u32 = 1;
}

impl DataDir {
    /// Opens the folder that the environment names, or the platform's, making it if need be.
    pub fn open() -> Result<Self> {
        let named = |variable| env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
        let root = named(DATA_VARIABLE)
            .or_else(|| Some(platform_folder("XDG_DATA_HOME", ".local/share")?.join("dsh")));
        let root =
            root.ok_or_else(|| Fault::failed(format!("There is no home folder. Set {DATA_VARIABLE}.")))?;
        Self::at(root, named(CACHE_VARIABLE))
    }

    /// Without a folder for the cache, that is inside.
    pub fn at(root: PathBuf, cache: Option<PathBuf>) -> Result<Self> {
        let advise = |fault: Fault| Fault {
            message: format!("{fault} Set {DATA_VARIABLE} to a folder that dsh can write."),
            ..fault
        };
        make_private(&root).map_err(advise)?;
        let root = fs::canonicalize(&root).about(&root)?;

        let id = identify(&root)?;
        let cache = cache.unwrap_or_else(|| root.join("cache"));
        let cache = std::path::absolute(&cache).about(cache)?;
        let program = env::current_exe().about("dsh")?;
        let user = LOCAL_USER.to_owned();
        let top = root.clone();
        let top_id = id.clone();
        Ok(Self(Arc::new(Inner { user, root, id, top, top_id, cache, build: Build::of(&program), program })))
    }

    /// Makes that user's folder if need be. The name must be safe in a path.
    pub fn of_user(&self, name: &str) -> Result<Self> {
        let root = self.user_folder(name);
        make_private(&root)?;
        Ok(Self(Arc::new(Inner { user: name.to_owned(), id: identify(&root)?, root, ..(*self.0).clone() })))
    }

    /// The local user's.
    pub fn local(&self) -> Self {
        let user = LOCAL_USER.to_owned();
        let root = self.top().to_owned();
        let id = self.top_id().to_owned();
        Self(Arc::new(Inner { user, root, id, ..(*self.0).clone() }))
    }

    /// The local user's, and that of everyone who has a folder.
    pub fn everyone(&self) -> Vec<Self> {
        let folders = fs::read_dir(self.user_folder("")).into_iter().flatten().flatten();
        let remote = folders.filter_map(|folder| self.of_user(folder.file_name().to_str()?).ok());
        [self.local()].into_iter().chain(remote).collect()
    }

    pub fn user_folder(&self, name: &str) -> PathBuf {
        self.top().join("users").join(name)
    }

    pub fn user(&self) -> &str {
        &self.0.user
    }

    pub fn is_remote(&self) -> bool {
        self.user() != LOCAL_USER
    }

    /// What follows `dsh` in a command that acts for this user.
    pub fn user_option(&self) -> String {
        if self.is_remote() { format!(" --user {}", self.user()) } else { String::new() }
    }

    /// The whole data folder.
    pub fn top(&self) -> &Path {
        &self.0.top
    }

    /// The same for all its users.
    pub fn top_id(&self) -> &str {
        &self.0.top_id
    }

    /// Tells this user's containers from all others on the same engine.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn root(&self) -> &Path {
        &self.0.root
    }

    /// Compiled code. Deleting it costs only time.
    pub fn cache(&self) -> &Path {
        &self.0.cache
    }

    pub fn program(&self) -> &Path {
        &self.0.program
    }

    /// Of the program that is running.
    pub fn build(&self) -> Option<Build> {
        self.0.build
    }

    /// Of the program that [`Self::command`] would start. It differs after an upgrade.
    pub fn installed_build(&self) -> Option<Build> {
        Build::of(self.program())
    }

    pub fn config(&self) -> PathBuf {
        self.top().join("config.toml")
    }

    pub fn projects(&self) -> PathBuf {
        self.root().join("projects")
    }

    /// The only part that may be mounted in a sandbox.
    pub fn workspaces(&self) -> PathBuf {
        self.root().join("workspaces")
    }

    /// The databases that hold embedded projects' files.
    pub fn stores(&self) -> PathBuf {
        self.root().join("stores")
    }

    pub fn plugins(&self) -> PathBuf {
        self.top().join("plugins")
    }

    /// The trail of what belongs to no project.
    pub fn database(&self) -> PathBuf {
        self.root().join("host.db")
    }

    /// Why it would be lost with the container that dsh runs in, if it would.
    pub fn persistence_warning(&self) -> Option<String> {
        Machine::here().warning("dsh's data folder", self.top())
    }

    /// dsh again, on this folder, in one of its internal roles.
    pub fn command(&self, role: &str) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(self.program());
        command.arg(role).env(DATA_VARIABLE, self.top()).env(CACHE_VARIABLE, self.cache());
        command.args(self.is_remote().then(|| format!("--user={}", self.user())));
        command.stdin(std::process::Stdio::null()).stdout(std::process::Stdio::null());
        command
    }
}

fn identify(root: &Path) -> Result<String> {
    let path = root.join("data.json");
    if let Some(identity) = Identity::load(&path)? {
        return Ok(identity.id);
    }
    let _only_one_maker = files::lock(&root.join("data.lock"))?;
    let identity = Identity::load(&path)?.unwrap_or(Identity { id: ids::new_id()? });
    identity.save(&path).map(|()| identity.id)
}

/// Makes a folder that only its owner can enter, unless it exists.
pub fn make_private(path: &Path) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path)).about(path)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path).about(path)
}

/// For sockets whose path in the data folder would be too long.
pub fn spare_socket_folder() -> PathBuf {
    format!("/tmp/dsh-{}", rustix::process::getuid().as_raw()).into()
}

/// Where applications keep such things: what the XDG variable or its default names, or the one folder of macOS.
pub fn platform_folder(variable: &str, default: &str) -> Option<PathBuf> {
    if cfg!(target_os = "macos") {
        return Some(env::home_dir()?.join("Library/Application Support"));
    }
    xdg_folder(variable, default)
}

pub fn xdg_folder(variable: &str, default: &str) -> Option<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    named.or_else(|| Some(env::home_dir()?.join(default)))
}
