//! Projects as the data folder holds them: `projects/NAME/`.

mod blueprint;
mod draft;
mod mounts;
mod name;
mod quota;
mod setup;
mod source;
pub mod users;

use std::fs;
use std::path::{Path, PathBuf};

pub use blueprint::Blueprint;
pub use draft::Draft;
use dsh_base::files::About;
use dsh_base::versioned::Versioned;
use dsh_base::{Code, Fault, Result, text};
use dsh_data::DataDir;
use dsh_database::Database;
use dsh_embedded::{Seed, Storage};
use dsh_machine::Machine;
use dsh_protocol::WORKSPACE_DIR;
use dsh_settings::{BackendKind, Config, DefaultWorkspace, Quotas, Secrets, Settings, expand_home};
pub use mounts::{Bind, danger, resolve};
pub use name::ProjectName;
pub use quota::TIDYING;
use serde::{Deserialize, Serialize};
pub use setup::Setup;
pub use source::{Place, Source};

pub const TOOLS_FOLDER: &str = "tools";

/// Holds the plugins that are installed for one project.
pub const PLUGINS_FOLDER: &str = "plugins";

/// Says from which of the repository's files the settings were made.
pub const ORIGIN_FILE: &str = "environment.json";

/// Where a copy waits for a sandbox that has no host folders.
pub const FILES_TO_LOAD: &str = "files-to-load";

const SETTINGS_FILE: &str = "project.toml";
const RECORD_FILE: &str = "project.json";

#[derive(Debug, Clone)]
pub struct Project {
    pub data: DataDir,
    pub name: ProjectName,
    pub record: Record,
    pub settings: Settings,
    pub secrets: Secrets,
    /// Its owner's, if they are remote.
    pub quotas: Option<Quotas>,
}

/// What is fixed when a project is made.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    /// Tells it from an earlier project of the same name.
    pub id: String,
    pub owner: String,
    pub backend: BackendKind,
    pub created_ms: u64,
    /// The folder that it was imported from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}

impl Versioned for Record {
    const VERSION: u32 = 2;
}

/// What is fixed about an embedded project's files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layout {
    pub storage: Storage,
    /// Where the workspace is in the sandbox.
    pub workspace: String,
    pub seeds: Vec<Seed>,
}

impl Default for Layout {
    fn default() -> Self {
        Self { storage: Storage::default(), workspace: WORKSPACE_DIR.to_owned(), seeds: Vec::new() }
    }
}

impl Project {
    /// All projects, in order.
    pub fn names(data: &DataDir) -> Vec<ProjectName> {
        let folders = fs::read_dir(data.projects()).into_iter().flatten().flatten();
        let projects = folders.filter(|folder| folder.path().join(RECORD_FILE).exists());
        let mut names: Vec<_> =
            projects.filter_map(|folder| folder.file_name().to_str()?.parse().ok()).collect();
        names.sort();
        names
    }

    pub fn folder_of(data: &DataDir, name: &ProjectName) -> PathBuf {
        data.projects().join(name.as_str())
    }

    pub fn exists(data: &DataDir, name: &ProjectName) -> bool {
        Self::folder_of(data, name).join(RECORD_FILE).exists()
    }

    pub fn open(data: &DataDir, name: &ProjectName) -> Result<Self> {
        Self::open_without_secrets(data, name).map(Self::with_secrets)
    }

    /// Reading them may run commands.
    pub fn open_without_secrets(data: &DataDir, name: &ProjectName) -> Result<Self> {
        let project = Self::open_without_settings(data, name)?;
        let path = project.settings_path();
        project.with_settings(&path)
    }

    fn with_secrets(self) -> Self {
        Self { secrets: Secrets::read(&self.settings.security), ..self }
    }

    fn with_settings(self, path: &Path) -> Result<Self> {
        let mut config = Config::load(&self.data)?;
        if self.data.is_remote() {
            config.keep_what_is_for(self.data.user());
        }
        let mut settings = Settings::load(path, self.record.backend)?.under(&config, self.record.backend);
        let backend = self.record.backend;
        if (backend.runs_programs() && !backend.has_own_network)
            || (self.data.is_remote() && (backend.shares_network)(&config))
        {
            settings.security.route_through_proxy();
        }
        let quotas = self.data.is_remote().then(|| config.quotas(self.data.user()));
        Ok(Self { settings, quotas, ..self })
    }

    fn with_default_settings(data: &DataDir, name: &ProjectName, record: Record) -> Self {
        Self {
            data: data.clone(),
            name: name.clone(),
            record,
            settings: Default::default(),
            secrets: Default::default(),
            quotas: None,
        }
    }

    /// With its settings as they are now.
    pub fn reopen(&self) -> Result<Self> {
        Self::open(&self.data, &self.name)
    }

    /// With the default settings, for stopping or removing a project whose own may be broken.
    pub fn open_without_settings(data: &DataDir, name: &ProjectName) -> Result<Self> {
        let record = Record::load(&Self::folder_of(data, name).join(RECORD_FILE))?.ok_or_else(|| {
            let advice = text::did_you_mean(name.as_str(), Self::names(data).iter().map(ProjectName::as_str));
            Fault::not_found(format!("There is no project `{name}`.{advice}"))
                .with_code(Code::NoProject, name.as_str())
        })?;
        Ok(Self::with_default_settings(data, name, record))
    }

    /// Forgets the project, trail included. The workspace is not touched.
    pub fn delete(&self) -> Result<()> {
        // Moved aside first, so that nobody finds half a project.
        let doomed = self.data.projects().join(format!(".removed-{}", self.record.id));
        fs::rename(self.folder(), &doomed).and_then(|()| fs::remove_dir_all(&doomed)).about(self.folder())
    }

    pub fn folder(&self) -> PathBuf {
        Self::folder_of(&self.data, &self.name)
    }

    pub fn settings_path(&self) -> PathBuf {
        self.folder().join(SETTINGS_FILE)
    }

    pub fn open_database(&self) -> Result<Database> {
        Ok(Database::open(&self.folder().join("project.db"))?.masking(&self.secrets.mask))
    }

    /// The host folder that is mounted as the workspace, if one is.
    pub fn workspace(&self) -> Option<PathBuf> {
        let backend = self.record.backend;
        let is_on_host = backend.default_workspace == DefaultWorkspace::HostFolder
            || (backend.mounts_host_folders && self.original().is_some());
        let default = || is_on_host.then(|| self.data.workspaces().join(self.name.as_str()));
        self.settings.workspace.as_deref().map(expand_home).or_else(default)
    }

    /// Whether the workspace is a folder that somebody chose, and so may be working in.
    pub fn is_in_persons_folder(&self) -> bool {
        self.settings.workspace.is_some()
    }

    /// Where the workspace is in the sandbox.
    pub fn workspace_path(&self) -> &str {
        self.record.layout.as_ref().map_or(self.settings.workspace_path(), |layout| &layout.workspace)
    }

    /// The host folder that holds the workspace's files, as they are or in a database. It outlives the project.
    pub fn files_folder(&self) -> Option<PathBuf> {
        let in_database = self.storage() == Some(&Storage::Sqlite);
        self.workspace().or_else(|| in_database.then(|| self.data.stores().join(self.name.as_str())))
    }

    /// Why work in it would be lost with the container that dsh runs in, and how to prevent that.
    pub fn persistence_warnings(&self) -> Vec<String> {
        let here = Machine::here();
        let data = self.data.top();
        let of_data = self.data.persistence_warning();
        let apart = self.workspace().map(|folder| resolve(&folder));
        let apart = apart.filter(|folder| of_data.is_none() || !folder.starts_with(data));
        of_data.into_iter().chain(apart.and_then(|folder| here.warning("The workspace", &folder))).collect()
    }

    /// Whether the top of the workspace has this name, without starting the sandbox.
    pub fn has_file(&self, name: &str) -> bool {
        match self.workspace() {
            Some(folder) => folder.join(name).symlink_metadata().is_ok(),
            None => self
                .open_database()
                .and_then(|database| database.known(Path::new(name)))
                .is_ok_and(|known| known.is_some()),
        }
    }

    pub fn storage(&self) -> Option<&Storage> {
        self.record.layout.as_ref().map(|layout| &layout.storage)
    }

    /// Whether its files are lost whenever it stops.
    pub fn is_in_memory(&self) -> bool {
        self.storage() == Some(&Storage::Memory)
    }

    pub fn memory_warning(&self) -> Option<String> {
        self.is_in_memory()
            .then(|| "The project's files are in memory, and are lost whenever it stops.".to_owned())
    }

    /// Makes a path in the sandbox absolute.
    pub fn sandbox_path(&self, path: &str) -> Result<String> {
        if path.contains('\0') {
            return Err(Fault::invalid("A path cannot contain a NUL character."));
        }
        Ok(match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                format!("{}{rest}", self.settings.home())
            }
            _ if path.is_empty() || path == "." => self.settings.working_directory().to_owned(),
            _ => Path::new(self.settings.working_directory())
                .join(path.strip_prefix("./").map_or(path, |rest| rest.trim_start_matches('/')))
                .display()
                .to_string(),
        })
    }
}
