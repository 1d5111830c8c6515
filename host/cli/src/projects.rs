//! The commands for the life cycle of projects.

use std::path::Path;

use dsh_base::{Fault, Result, files, text};
use dsh_embedded::Storage;
use dsh_environment::Origin;
use dsh_merge::{Selection, patch};
use dsh_project::{Project, ProjectName};
use dsh_settings::Settings;

use crate::Operator;
use crate::console::{self, confirm, say};
use crate::environment::{self, Environment};

#[derive(clap::Args)]
pub struct Rebuild {
    project: ProjectName,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    environment: Environment,
}

#[derive(clap::Args)]
pub struct Remove {
    project: ProjectName,
    /// Delete the workspace too
    #[arg(long)]
    delete_workspace: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub async fn start(operator: &Operator, name: &ProjectName) -> Result<()> {
    let summary = operator.enter(name).await?.start_project().await?;
    summary.warnings.iter().for_each(console::warn);
    say(format_args!("Started {name} ({}).", summary.container_id.unwrap_or(summary.backend)));
    Ok(())
}

pub async fn stop(operator: &Operator, name: &ProjectName) -> Result<()> {
    operator.scope(Some(Project::open_without_settings(operator.data(), name)?))?.stop_project().await?;
    say(format_args!("Stopped {name}."));
    Ok(())
}

impl Rebuild {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        let name = &self.project;
        let project = Project::open(operator.data(), &self.project)?;
        if !project.record.backend.has_images {
            return Err(Fault::unsupported(format!(
                "{name} is {}, so it has no container. `dsh stop {name}` applies its settings.",
                project.record.backend.name
            )));
        }
        let former = Origin::of(&project)?;
        let folder = project.original().cloned().or(project.workspace());
        let request =
            self.environment.request(folder.as_deref(), former.as_ref().map(|former| &former.request))?;
        let plan = match &request {
            Some(request) => Some(
                environment::show(request, project.record.source.as_ref(), operator.data(), self.yes).await?,
            ),
            None => None,
        };
        confirm(
            format_args!(
                "Rebuild {name}? Its tasks end, and all but its workspace, home folder, mounts and services' data is lost."
            ),
            self.yes,
        )?;
        let origin = match plan.zip(request) {
            Some((plan, request)) => {
                Some(environment::build(plan, request, project.record.backend, operator.data()).await?)
            }
            None => None,
        };
        let mut given = origin.as_ref().map(|origin| origin.settings.clone()).unwrap_or_default();
        let former = former.map(|former| former.settings).unwrap_or_default();
        let setup = self.setup(&project.settings.setup, &former, origin.as_ref());
        if !setup.is_empty() {
            given.insert("setup".to_owned(), setup.into());
        }
        let former = if origin.is_some() { former } else { toml::Table::new() };

        // The old container stays if the new one could not be made, and so do its settings.
        let path = project.settings_path();
        let old_settings = files::read(&path)?.unwrap_or_default();
        let prepare = async {
            if !(given.is_empty() && former.is_empty()) {
                Settings::amend(&path, project.record.backend, &former, &given)?;
            }
            let project = project.reopen()?;
            environment::prepare(&project, true).await.map(|()| project)
        };
        let project = match prepare.await {
            Ok(project) => project,
            Err(fault) => {
                files::replace(&path, &old_settings)?;
                return Err(Fault { message: format!("{fault}\n{name} is as it was."), ..fault });
            }
        };
        origin.map(|origin| origin.note(&project)).transpose()?;
        operator.scope(Some(project))?.discard_sandbox().await?;
        start(operator, name).await
    }

    /// The commands of the repository's files, then the operator's own. Each part stays unless it is given anew.
    /// `former` is what the files gave before. Empty if neither part is given.
    fn setup(&self, present: &[String], former: &toml::Table, origin: Option<&Origin>) -> Vec<toml::Value> {
        let commands = |settings: &toml::Table| {
            settings.get("setup").and_then(toml::Value::as_array).cloned().unwrap_or_default()
        };
        let mut options = toml::Table::new();
        self.environment.add_setup(&mut options);
        if origin.is_none() && options.is_empty() {
            return Vec::new();
        }
        let mut own: Vec<toml::Value> = present.iter().map(|command| command.as_str().into()).collect();
        let mut from_files = Vec::new();
        for command in commands(former) {
            if let Some(place) = own.iter().position(|it| *it == command) {
                from_files.push(own.remove(place));
            }
        }
        let from_files = origin.map_or(from_files, |origin| commands(&origin.settings));
        let own = if options.is_empty() { own } else { commands(&options) };
        [from_files, own].concat()
    }
}

impl Remove {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        let data = operator.data();
        let name = &self.project;
        // Only the settings know where the workspace is, so deleting it needs them to be sound.
        let (project, workspace) = match Project::open(data, name) {
            Ok(project) => (project.clone(), project.files_folder()),
            Err(fault) if self.delete_workspace => return Err(fault),
            Err(_) => (Project::open_without_settings(data, name)?, None),
        };
        let backend = dsh_backend::of(&project);
        let volume = backend.volume(&project);
        let place = match (&workspace, &volume) {
            (Some(workspace), _) => format!(" {}", workspace.display()),
            (None, Some(volume)) => format!(" in {volume}"),
            (None, None) => String::new(),
        };
        let (place, fate) = match (project.storage(), self.delete_workspace) {
            (Some(Storage::S3(bucket)), true) => {
                return Err(Fault::unsupported(format!(
                    "dsh does not empty a bucket. Leave out --delete-workspace, and clear {bucket} yourself."
                )));
            }
            (Some(Storage::S3(bucket)), false) => (format!(" {bucket}"), "is kept"),
            (Some(Storage::Memory), _) | (_, true) => (place, "is deleted too"),
            (_, false) => (place, "is kept"),
        };
        if self.delete_workspace {
            project.binds()?;
            workspace.iter().try_for_each(|folder| project.check_sole_user(folder))?;
        }
        // A preset's home folder is its workspace, and a volume can be reached only through a sandbox.
        let is_in_workspace = Path::new(project.settings.home()).starts_with(project.workspace_path());
        let keeps_home = !self.delete_workspace && (is_in_workspace || volume.is_some());
        warn_of_unmerged_work(operator, &project).await;
        let home = if keeps_home { "" } else { " home folder," };
        confirm(
            format_args!(
                "Remove {name} with its sandbox,{home} tools, trail and checkpoints? The workspace{place} {fate}."
            ),
            self.yes,
        )?;
        let scope = operator.scope(None)?;
        scope.remove_project(&project).await?;
        if self.delete_workspace {
            scope
                .administer("projects.delete_workspace", name.as_str(), backend.delete_workspace(&project))
                .await?;
        }
        say(format_args!("Removed {name}. The workspace{place} {fate}."));
        Ok(())
    }
}

async fn warn_of_unmerged_work(operator: &Operator, project: &Project) {
    let name = &project.name;
    for fork in project.forks() {
        console::warn(format_args!(
            "{} is a fork of {name}, and can no longer be merged once that is removed.",
            fork.name
        ));
    }
    if project.record.source.is_none() {
        return;
    }
    if let Err(fault) = compare_with_source(operator, project).await {
        console::warn(format_args!("{name} may have unmerged work. {fault}"));
    }
}

async fn compare_with_source(operator: &Operator, project: &Project) -> Result<()> {
    let name = &project.name;
    let scope = operator.scope(Some(project.clone()))?;
    let files = scope.review_files(Selection::All, 0).await?.files;
    if !files.is_empty() {
        console::warn(format_args!(
            "{name} has unmerged work: {}. Once it is removed, `dsh merge {name}` cannot bring that back.",
            first_few(&files, |file| patch::name(&file.change.path))
        ));
    }
    let tips = scope.unmerged_tips().await?;
    if !tips.is_empty() {
        let option = if project.original().is_some() { " --branch NAME" } else { "" };
        console::warn(format_args!(
            "{name} has commits that its source may lack: {}. `dsh merge {name}{option}` takes what is checked out.",
            first_few(&tips, |tip| text::glimpse(tip))
        ));
    }
    Ok(())
}

fn first_few<T>(all: &[T], name: impl Fn(&T) -> String) -> String {
    let names: Vec<_> = all.iter().take(5).map(name).collect();
    match all.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
