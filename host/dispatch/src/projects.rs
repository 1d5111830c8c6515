//! Which project a call is about, and making the default one on first use.

use std::path::Path;

use dsh_base::{Fault, FaultKind, Result, lock};
use dsh_capability::Call;
use dsh_plugin::arguments::PROJECT;
use dsh_project::{Blueprint, Project, ProjectName};
use dsh_settings::{BackendKind, Config};
use serde_json::Value;

use crate::Host;

const MAX_NAMED: usize = 10;

const NO_IMAGE: &str = "It has this machine's programs and no sudo, and its network is $https_proxy alone.";

impl Host {
    pub(crate) fn project_named(&self, argument: Option<&Value>) -> Result<ProjectName> {
        let name = match argument {
            None | Some(Value::Null) => None,
            Some(Value::String(name)) => {
                Some(name.as_str()).filter(|name| !name.is_empty()).map(str::parse).transpose()?
            }
            Some(Value::Number(number)) => Some(number.to_string().parse()?),
            Some(_) => return Err(Fault::invalid(format!("`{PROJECT}` must be a string."))),
        };
        let is_unclear =
            |names: &Vec<ProjectName>| names.len() > 1 && !names.contains(&ProjectName::default());
        if name.is_none() && self.catalog.local.get().is_some_and(is_unclear) {
            return Err(Fault::invalid(self.introduce_project()));
        }
        let name = name.unwrap_or_else(|| self.catalog.default_project());
        dsh_gate::check_in_sight(&name, self.pinned.as_ref()).map(|()| name)
    }

    pub(crate) fn may_make(&self, name: &ProjectName) -> bool {
        *name == self.pinned.clone().unwrap_or_default()
    }

    /// Makes the project of the client's folder the default one, if that has just one.
    pub fn start_in(&self, folder: &Path) {
        if self.pinned.is_none() {
            self.catalog.local.get_or_init(|| Project::of_folder(&self.data, folder));
        }
    }

    /// Tells an agent where its work belongs.
    pub fn introduce_project(&self) -> String {
        let local = self.catalog.local.get().map(Vec::as_slice).unwrap_or_default();
        match (&self.pinned, local) {
            (Some(name), _) => format!("Your project is `{name}`; leave out {PROJECT}."),
            (None, []) => format!("Leave out {PROJECT} to use the default project."),
            (None, [name]) => format!("Your folder's project is `{name}`; leave out {PROJECT} to use it."),
            (None, several) => {
                let names: Vec<_> = several.iter().take(MAX_NAMED).map(|name| format!("`{name}`")).collect();
                let more = if several.len() > MAX_NAMED { " and more" } else { "" };
                format!(
                    "Your folder has the projects {}{more}: pass {PROJECT} in every call.",
                    names.join(", ")
                )
            }
        }
    }

    /// Opens a project whose sandbox is wanted. The default one is made on first use.
    pub async fn project(&self, name: &ProjectName) -> Result<Project> {
        self.open_project(name, true).await
    }

    /// Tells an agent what the default project lacks, or would, if it is in no container.
    pub fn introduce_backend(&self) -> Option<String> {
        let project = Project::open_without_settings(&self.data, &self.catalog.default_project());
        let recorded = project.map(|project| project.record.backend);
        let kind = recorded.or_else(|_| dsh_backend::choose(&Config::load(&self.data)?)).ok()?;
        Some(format!("The default project is {}, with no Docker. {}", kind.name, lacks_of(kind)?))
    }

    /// Makes the project that the server is held to, if it is missing.
    pub async fn make_pinned(&self) -> Result<()> {
        match &self.pinned {
            Some(name) if !Project::exists(&self.data, name) => self.project(name).await.map(drop),
            _ => Ok(()),
        }
    }

    /// With `needs_sandbox`, no project is made unless its sandbox could run.
    pub(crate) async fn open_project(&self, name: &ProjectName, needs_sandbox: bool) -> Result<Project> {
        if self.may_make(name) && !Project::exists(&self.data, name) {
            let config = Config::load(&self.data)?;
            let blueprint = Blueprint::new(&config, dsh_backend::choose(&config)?);
            if needs_sandbox {
                dsh_backend::probe(&config, &blueprint).await?;
            }
            let made = self
                .record("projects.create", name.as_str(), || Project::create(&self.data, name, &blueprint));
            if let Ok(project) = &made
                && let Some(brief) = lacks_of(project.record.backend)
                && config.backend()?.is_none()
            {
                let notice = format!(
                    "The project `{name}` was created as {}, since there is no Docker here. {brief}",
                    project.record.backend.name
                );
                self.database(Some(project))?.post_notice("backend", &notice)?;
            }
            // On a conflict, another server got there first.
            if !made.as_ref().is_err_and(|fault| fault.kind == FaultKind::Conflict) {
                return made;
            }
        }
        Project::open(&self.data, name)
    }

    /// Why work would be lost, once for each project.
    pub(crate) fn first_warnings(&self, call: &Call) -> Vec<String> {
        let key = call.project.as_ref().map(|project| project.record.id.clone());
        if !lock(&self.warned).insert(key) {
            return Vec::new();
        }
        self.persistence_warnings(call.project.as_deref())
    }

    /// Of this project, or else of the default one.
    pub fn persistence_warnings(&self, project: Option<&Project>) -> Vec<String> {
        let default = || Project::open(&self.data, &self.catalog.default_project()).ok();
        match project.cloned().or_else(default) {
            Some(project) => project.persistence_warnings(),
            None => self.data.persistence_warning().into_iter().collect(),
        }
    }
}

fn lacks_of(backend: BackendKind) -> Option<&'static str> {
    (!backend.has_images).then(|| backend.no_programs.as_ref().map_or(NO_IMAGE, |it| it.brief))
}
