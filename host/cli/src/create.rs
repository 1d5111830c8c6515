//! `dsh create`.

use std::path::{Path, PathBuf};

use dsh_base::files::About;
use dsh_base::{Fault, Result, text};
use dsh_embedded::Storage;
use dsh_environment::Origin;
use dsh_import::chuk;
use dsh_project::{Blueprint, Place, Project, ProjectName, Source};
use dsh_settings::{BackendKind, DefaultWorkspace, Features, hosts_in};

use crate::Operator;
use crate::console::{self, say};
use crate::environment::{self, Environment};
use crate::plugin::hosted;

#[derive(clap::Args)]
pub struct Create {
    /// Its name
    project: ProjectName,
    /// docker, native, virtual or kubernetes [default: the first of those that this machine has]
    #[arg(long)]
    backend: Option<BackendKind>,
    /// Any Linux image [default: dsh's development image]
    #[arg(long, conflicts_with_all = ["preset", "storage"])]
    image: Option<String>,
    /// The host folder to use as the workspace [default: one in the data folder]
    #[arg(long, value_name = "DIR", conflicts_with = "storage")]
    workspace: Option<PathBuf>,
    /// Give the project its own copy of this folder, to review and merge later
    #[arg(long, value_name = "DIR", conflicts_with_all = ["workspace", "storage", "example"])]
    copy: Option<PathBuf>,
    /// Keep files out of the copy, by a pattern as in .gitignore. Repeat it for more
    #[arg(long, value_name = "GLOB", requires = "copy")]
    hide: Vec<String>,
    /// Copy files that git ignores, by such a pattern. Repeat it for more
    #[arg(long, value_name = "GLOB", requires = "copy")]
    with: Vec<String>,
    /// For a virtual project: ai_sandbox, default, e2b, readonly, tigris, or a chuk sandbox's YAML file.
    /// With another --backend: a chuk sandbox whose mcp_servers are to be hosted
    #[arg(long, value_name = "NAME|FILE")]
    preset: Option<String>,
    /// For a virtual project: sqlite, memory or s3://BUCKET/PREFIX [default: sqlite]
    #[arg(long)]
    storage: Option<Storage>,
    /// Whether commands reach the network [default: open]
    #[arg(long, value_parser = ["open", "none"])]
    network: Option<String>,
    /// Let commands reach only this host, such as pypi.org, *.debian.org or example.com:8443, or a set such as @python. Repeat it for more
    #[arg(long, value_name = "HOST", value_parser = |text: &str| hosts_in(text).map(|_| text.to_owned()))]
    allow_host: Vec<String>,
    /// strict has no sudo, no capabilities and a read-only root [default: standard]
    #[arg(long, value_parser = ["standard", "strict"])]
    profile: Option<String>,
    /// Start with the files of an example project
    #[arg(long, value_name = "NAME", value_parser = ["data-analysis", "research-notes", "web-app"])]
    #[arg(conflicts_with_all = ["preset", "storage"])]
    example: Option<String>,
    /// What it is for, as `dsh status` and agents see it
    #[arg(long)]
    description: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    environment: Environment,
}

impl Create {
    pub async fn run(mut self, operator: &Operator) -> Result<()> {
        let servers = self.take_preset_servers()?;
        let scope = operator.scope(None)?;
        let backend =
            self.backend(self.backend.map_or_else(|| dsh_backend::choose(&scope.call.config), Ok)?)?;
        let mut blueprint = Blueprint::new(&scope.call.config, backend);
        blueprint.set("security", self.security()?);
        blueprint.source = self.source()?;
        let copy = self.copy.take();
        let folder = copy.clone().or(self.workspace.clone());
        let origin = self.build_environment(operator, folder.as_deref(), &blueprint).await?;
        let mut settings = origin.as_ref().map(|origin| origin.settings.clone()).unwrap_or_default();
        self.environment.add_setup(&mut settings);
        blueprint.extend(settings);
        let Self { project, image, workspace, preset, storage, description, example, hide, .. } = self;
        let has_storage = storage.is_some() || workspace.is_some() || copy.is_some();
        let ignored = preset.map(|name| blueprint.apply_preset(&name, has_storage)).transpose()?;
        blueprint.set("image", image);
        blueprint.set("description", description);
        blueprint.workspace = workspace.or(blueprint.workspace);
        if let Some(name) = example {
            if !backend.runs_programs() && name != "research-notes" {
                console::warn(format_args!(
                    "the programs of {name} need Docker. A virtual project can only read and edit them."
                ));
            }
            blueprint.start_from(&name);
        }
        if let Some((layout, storage)) = blueprint.layout.as_mut().zip(storage) {
            layout.storage = storage;
        }

        let project = if let Some(copy) = &copy {
            let (project, report) =
                scope.create_copy(project.as_str(), &blueprint, console::file_counter()).await?;
            report.warnings.iter().for_each(console::warn);
            for pattern in hide.iter().filter(|pattern| report.unmatched.contains(pattern)) {
                if from_top(copy, pattern).is_none_or(|twin| report.unmatched.contains(&twin)) {
                    console::warn(format_args!(
                        "--hide `{}` matches no file that would be copied. Write it like a line of a .gitignore at the \
                         folder's top.",
                        text::glimpse(pattern)
                    ));
                }
            }
            project
        } else {
            scope.create_project(project.as_str(), &blueprint).await?
        };
        for what in ignored.into_iter().flatten() {
            console::warn(format_args!("the preset is applied without {what}"));
        }
        project.persistence_warnings().iter().for_each(console::warn);
        dsh_backend::network_warning(&project)
            .into_iter()
            .chain(dsh_git::warnings(&project)?)
            .for_each(console::warn);
        let kind =
            if backend.has_images { String::new() } else { format!(", as a {} project", backend.name) };
        let workspace = match (project.workspace(), project.storage()) {
            (None, Some(storage)) => format!("{} in {storage}", project.workspace_path()),
            (None, None) => dsh_backend::of(&project).volume(&project).unwrap_or_default(),
            (Some(folder), _) => folder.display().to_string(),
        };
        say(format_args!(
            "Created {}{kind}.\nWorkspace: {workspace}\nSettings:  {}",
            project.name,
            project.settings_path().display()
        ));
        if let Some(original) = project.original() {
            say(format_args!(
                "It is a copy of {}. `dsh review {}` shows what changes.",
                original.display(),
                project.name
            ));
        }
        match (origin, folder) {
            (Some(origin), _) => origin.note(&project)?,
            (None, folder) => folder.iter().for_each(|folder| environment::suggest(&project, folder)),
        }
        if !project.settings.setup.is_empty() || !project.settings.services.is_empty() {
            environment::prepare(&project, false).await?;
        }
        hosted::add_from_preset(&operator.0, &project.name, servers, self.yes).await;
        Ok(())
    }

    /// Where programs run, a preset's MCP servers are all that is taken from it.
    fn take_preset_servers(&mut self) -> Result<Vec<chuk::Server>> {
        let runs_programs = self.backend.is_some_and(|backend| backend.runs_programs());
        let file = self.preset.as_deref().map(Path::new).filter(|file| runs_programs && file.is_file());
        let Some(chuk::Sandbox { servers, ignored }) = file.map(chuk::Sandbox::read).transpose()? else {
            return Ok(Vec::new());
        };
        if !servers.is_empty() {
            self.preset = None;
            ignored
                .iter()
                .for_each(|key| console::warn(format_args!("the preset is applied without `{key}`")));
        }
        Ok(servers)
    }

    async fn build_environment(
        &self,
        operator: &Operator,
        folder: Option<&Path>,
        blueprint: &Blueprint,
    ) -> Result<Option<Origin>> {
        let Some(request) = self.environment.request(folder, None)? else { return Ok(None) };
        Project::check_is_free(operator.data(), &self.project)?;
        let plan = environment::show(&request, blueprint.source.as_ref(), operator.data(), self.yes).await?;
        console::confirm(format_args!("Make {} so?", self.project), self.yes || !plan.needs_consent())?;
        environment::build(plan, request, blueprint.backend, operator.data()).await.map(Some)
    }

    fn source(&self) -> Result<Option<Source>> {
        let Some(folder) = &self.copy else { return Ok(None) };
        let real = folder.canonicalize().about(folder)?;
        if !real.is_dir() || real.to_str().is_none() {
            return Err(Fault::invalid(format!(
                "--copy needs a folder whose path is UTF-8, and {} is none.",
                folder.display()
            )));
        }
        let twins = self.hide.iter().filter_map(|pattern| from_top(folder, pattern));
        let hide = self.hide.iter().cloned().chain(twins).collect();
        Ok(Some(Source { place: Place::Folder(real), hide, with: self.with.clone() }))
    }

    fn security(&self) -> Result<Option<toml::Table>> {
        let network = match (self.network.as_deref(), &self.allow_host[..]) {
            (network, []) => network.map(toml::Value::from),
            (Some("open"), _) => {
                return Err(Fault::invalid(
                    "--allow-host closes the network to other hosts. Leave out --network open.",
                ));
            }
            (_, hosts) => Some(hosts.to_vec().into()),
        };
        let keys = [("network", network), ("profile", self.profile.clone().map(Into::into))];
        let table: toml::Table =
            keys.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        Ok(Some(table).filter(|table| !table.is_empty()))
    }

    /// The usual one, unless it was not named and an option needs another.
    fn backend(&self, usual: BackendKind) -> Result<BackendKind> {
        if let Some(flag) =
            self.environment.flag().filter(|_| self.preset.is_some() || self.storage.is_some())
        {
            return Err(Fault::invalid(format!(
                "{flag} needs a container, so it cannot go with --preset or --storage."
            )));
        }
        let has_storage = |backend: &Features| backend.default_workspace == DefaultWorkspace::Storage;
        let has_images = |backend: &Features| backend.has_images;
        let (option, fits): (_, fn(&Features) -> bool) = match self {
            Self { preset: Some(_), .. } => ("--preset", has_storage),
            Self { storage: Some(_), .. } => ("--storage", has_storage),
            Self { image: Some(_), .. } => ("--image", has_images),
            _ if self.environment.flag().is_some() => {
                (self.environment.flag().unwrap_or_default(), has_images)
            }
            Self { profile: Some(_), .. } => ("--profile", has_images),
            _ if !self.allow_host.is_empty() => ("--allow-host", Features::runs_programs),
            _ => return Ok(usual),
        };
        match BackendKind::all().find(|backend| fits(backend)).filter(|_| !fits(&usual)) {
            Some(other) if self.backend.is_some() => {
                Err(Fault::invalid(format!("{option} is for --backend {}.", other.name)))
            }
            other => Ok(other.unwrap_or(usual)),
        }
    }
}

/// A shell completes a path from where it stands, and a pattern starts at the folder's top. Either may be meant, so this
/// twin is hidden too.
fn from_top(folder: &Path, pattern: &str) -> Option<String> {
    let tops = [std::path::absolute(folder), folder.canonicalize()];
    let path = std::path::absolute(pattern).ok()?;
    let inside = tops.iter().flatten().find_map(|top| path.strip_prefix(top).ok())?;
    (inside != Path::new(pattern) && inside.file_name().is_some()).then(|| format!("/{}", inside.display()))
}
