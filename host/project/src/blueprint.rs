//! The choices for a new project.

use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use dsh_base::files::About;
use dsh_base::{Fault, Result, bundled, user_files};
use dsh_embedded::preset::{BUILT_IN, Preset};
use dsh_embedded::{Seed, Storage};
use dsh_settings::{BackendKind, Config, DefaultWorkspace, Settings};

use crate::{Layout, Place, Project, Source};

pub struct Blueprint {
    pub backend: BackendKind,
    /// Present for an embedded project.
    pub layout: Option<Layout>,
    pub workspace: Option<PathBuf>,
    pub origin: Option<PathBuf>,
    pub source: Option<Source>,
    settings: toml::Table,
    first_files: Vec<(String, &'static [u8])>,
}

impl Blueprint {
    pub fn new(config: &Config, backend: BackendKind) -> Self {
        let layout = (backend.default_workspace == DefaultWorkspace::Storage).then(Layout::default);
        let mut blueprint = Self {
            backend,
            layout,
            workspace: None,
            origin: None,
            source: None,
            first_files: Vec::new(),
            settings: toml::Table::new(),
        };
        blueprint.set("image", config.image.clone().filter(|_| backend.has_images));
        blueprint
    }

    /// For a fork, which shares nothing that can change: it has no fixed host ports, its mounts are
    /// read-only, and its files are in the data folder.
    pub fn like(project: &Project) -> Result<Self> {
        let mut settings: toml::Table = user_files::read(&project.settings_path())?
            .unwrap_or_default()
            .parse()
            .map_err(|_| Fault::invalid("The project's settings changed meanwhile."))?;
        settings.retain(|key, _| !["workspace", "workspace_readonly", "ports"].contains(&key));
        let mounts = settings.get_mut("mounts").and_then(toml::Value::as_array_mut);
        for mount in mounts.into_iter().flatten().filter_map(toml::Value::as_table_mut) {
            mount.insert("readonly".to_owned(), true.into());
        }
        let layout = project
            .storage()
            .map(|_| Layout { workspace: project.workspace_path().to_owned(), ..Layout::default() });
        let place = Place::Parent { name: project.name.to_string(), id: project.record.id.clone() };
        let with = project.record.source.iter().flat_map(|source| source.with.clone()).collect();
        Ok(Self {
            backend: project.record.backend,
            layout,
            workspace: None,
            origin: None,
            source: Some(Source { place, hide: Vec::new(), with }),
            first_files: Vec::new(),
            settings,
        })
    }

    pub fn set(&mut self, key: &str, value: Option<impl Into<toml::Value>>) {
        self.settings.extend(value.map(|value| (key.to_owned(), value.into())));
    }

    /// Tables are merged.
    pub fn extend(&mut self, settings: toml::Table) {
        for (key, value) in settings {
            match (self.settings.get_mut(&key), value) {
                (Some(toml::Value::Table(old)), toml::Value::Table(new)) => old.extend(new),
                (_, value) => drop(self.settings.insert(key, value)),
            }
        }
    }

    /// For the project in which this one's set-up runs: like a fork, but with nothing of its own to set up or to run.
    pub fn for_setup_of(project: &Project) -> Result<Self> {
        let mut blueprint = Self { source: None, ..Self::like(project)? };
        blueprint.settings.remove("setup");
        if let Some(toml::Value::Table(services)) = blueprint.settings.get_mut("services") {
            services
                .retain(|_, service| service.get("image").is_some() && service.get("workspace").is_none());
            let kept: Vec<toml::Value> = services.keys().map(|name| name.as_str().into()).collect();
            let lists =
                services.iter_mut().filter_map(|(_, service)| service.get_mut("after")?.as_array_mut());
            lists.for_each(|after| after.retain(|name| kept.contains(name)));
        }
        blueprint.set("description", Some(format!("Runs the set-up of {}, and then goes", project.name)));
        Ok(blueprint)
    }

    /// Gives it the files of one of the examples in this binary.
    pub fn start_from(&mut self, example: &str) {
        let files = bundled::sources(&format!("docs/examples/{example}/"), "");
        match self.layout.as_mut().filter(|_| self.workspace.is_none()) {
            Some(layout) => layout.seeds.extend(files.into_iter().map(|(name, bytes)| Seed {
                path: format!("{}/{name}", layout.workspace),
                text: Some(String::from_utf8_lossy(bytes).into_owned()),
            })),
            None => self.first_files = files,
        }
    }

    /// Writes those files to a host folder, unless any of them is there.
    pub(crate) fn write_first_files(&self, workspace: &Path) -> Result<()> {
        let folder = Dir::open_ambient_dir(workspace, cap_std::ambient_authority()).about(workspace)?;
        if let Some((name, _)) =
            self.first_files.iter().find(|(name, _)| folder.symlink_metadata(name).is_ok())
        {
            return Err(Fault::conflict(format!(
                "{} has a {name} already. Choose another workspace.",
                workspace.display()
            )));
        }
        let write = |(name, bytes): &(String, &[u8])| {
            folder
                .create_dir_all(Path::new(".").join(name).parent().unwrap_or(Path::new(".")))
                .and_then(|()| folder.write(name, bytes))
        };
        self.first_files.iter().try_for_each(write).about(workspace)
    }

    /// Takes a built-in preset or a file. Returns what it asks for and dsh does not do.
    pub fn apply_preset(&mut self, name: &str, has_other_storage: bool) -> Result<Vec<String>> {
        let invalid = |why: String| Fault::invalid(format!("{name}, {why}."));
        let preset = Preset::parse(&preset_text(name)?).map_err(invalid)?;
        let storage = if has_other_storage { Storage::default() } else { preset.storage.map_err(invalid)? };
        self.workspace = preset.host_folder.filter(|_| !has_other_storage);
        self.set("description", preset.description);
        self.set("working_dir", Some(preset.home.clone()));
        self.set("environment", Some(preset.environment));
        self.set(
            "limits",
            Some(
                toml::Value::try_from(preset.limits)
                    .map_err(|error| invalid(format!("security: {error}")))?,
            ),
        );
        self.layout = Some(Layout { storage, workspace: preset.home, seeds: preset.seeds });
        Ok(preset.ignored)
    }

    /// The text of its `project.toml`.
    pub(crate) fn settings(&self) -> Result<String> {
        let mut settings = self.settings.clone();
        if !self.backend.mounts_host_folders && (self.workspace.is_some() || !self.first_files.is_empty()) {
            return Err(Fault::unsupported(format!(
                "The {} backend has no host folders, so there is no --workspace or --example. \
                 Use --copy, or `dsh cp`.",
                self.backend.name
            )));
        }
        if let Some(path) = &self.workspace {
            let path = std::path::absolute(path).about(path)?.into_os_string().into_string();
            let path = path.map_err(|_| Fault::invalid("The workspace's path is not valid UTF-8."))?;
            settings.insert("workspace".to_owned(), path.into());
        }
        Ok(Settings::template(self.backend, &settings))
    }
}

fn preset_text(name: &str) -> Result<String> {
    if let Some((_, text)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == name) {
        return Ok((*text).to_owned());
    }
    user_files::read(Path::new(name))?.ok_or_else(|| {
        let names = BUILT_IN.map(|(name, _)| name).join(", ");
        Fault::not_found(format!("There is no preset or file {name:?}. The built-in presets are: {names}."))
    })
}
