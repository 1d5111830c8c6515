//! Where sandboxes live. A backend makes one and gives a byte stream to its helper; all else is the
//! sandbox protocol, and the same everywhere.

pub mod docker;
mod embedded;
mod placement;

use async_trait::async_trait;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::project::{Blueprint, Project};
use crate::settings::{BackendKind, Config};
use crate::surroundings::{self, Container, Surroundings};
use crate::{Fault, Result};
pub use placement::Placement;

/// Told what slow work is doing, a line at a time.
pub type Progress<'a> = &'a (dyn Fn(&str) + Send + Sync);

pub struct Wire {
    pub from_helper: Box<dyn AsyncRead + Send + Unpin>,
    pub to_helper: Box<dyn AsyncWrite + Send + Unpin>,
    /// The sandbox itself, if it is in this process.
    pub embedded: Option<std::sync::Arc<dsh_virtual::Sandbox>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Stopped,
    Missing,
    Unknown,
}

pub struct Inspection {
    pub state: State,
    pub id: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Extent {
    /// The sandbox, but not its home folder, tasks and sessions.
    Sandbox,
    Everything,
}

/// One project's sandbox. Only the project's keeper calls the methods that change anything.
#[async_trait]
pub trait Backend: Send + Sync {
    async fn inspect(&self) -> Result<Inspection>;

    /// Gets what a new sandbox needs. It may take minutes, and may be dropped at any point.
    async fn fetch(&self, progress: Progress<'_>) -> Result<()>;

    /// Makes the sandbox if it is missing, and starts it if it is stopped.
    async fn start(&self) -> Result<()>;

    /// Whether starting it again would give it a newer helper.
    fn has_old_helper(&self) -> Result<bool>;

    async fn attach(&self) -> Result<Wire>;

    async fn stop(&self) -> Result<()>;

    async fn remove(&self, extent: Extent) -> Result<()>;
}

pub async fn open(project: &Project) -> Result<Box<dyn Backend>> {
    match project.record.backend {
        BackendKind::Docker => Ok(Box::new(docker::Sandbox::open(project).await?)),
        BackendKind::Virtual => Ok(Box::new(embedded::Embedded(project.clone()))),
    }
}

/// What agents are told of a virtual project.
pub const VIRTUAL_BRIEF: &str = "It runs in dsh's embedded shell: bash, the usual file and text commands, jq and a subset of Python, but no real programs, network or ports.";

/// For a new project: the operator's choice, or else Docker if there is an engine, even one that is asleep.
pub fn choose(config: &Config) -> Result<BackendKind> {
    let by_machine = || if surroundings::has_engine() { BackendKind::Docker } else { BackendKind::Virtual };
    Ok(config.backend()?.unwrap_or_else(by_machine))
}

/// Fails, saying why, unless such a project could run.
pub async fn probe(blueprint: &Blueprint) -> Result<()> {
    match blueprint.layout.as_ref().map(|layout| &layout.storage) {
        None => docker::Engine::connect().await.map(drop),
        Some(dsh_virtual::Storage::S3(bucket)) => {
            bucket.probe().await.map_err(|error| Fault::io(bucket, &error))
        }
        Some(_) => Ok(()),
    }
}

/// Commands must not run in a sandbox that is more open than the operator now believes.
pub fn check_walls(project: &Project) -> Result<()> {
    match Placement::of(project)? {
        Some(built) if built.walls != project.settings.security.walls() => Err(Fault::denied(format!(
            "The project's security settings have changed since its container was made, so nothing ran. Ask the user to run `dsh rebuild {}`.",
            project.name
        ))),
        _ => Ok(()),
    }
}

pub fn memory_warning(project: &Project) -> Option<String> {
    let is_fleeting = project.storage() == Some(&dsh_virtual::Storage::Memory);
    is_fleeting.then(|| "The project's files are in memory, and are lost whenever it stops.".to_owned())
}

/// The container that dsh runs in, with all that can be learnt of it.
pub async fn own_container() -> Option<Container> {
    let mut container = Surroundings::here().container.clone()?;
    if let Ok(engine) = docker::Engine::connect().await {
        engine.complete(&mut container).await;
    }
    Some(container)
}

/// What people and agents are told about a project.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub name: String,
    pub description: String,
    pub backend: String,
    pub image: String,
    pub state: State,
    pub container_id: Option<String>,
    pub working_directory: String,
    #[serde(skip)]
    pub has_agents_file: bool,
    /// Mount points, each with whether it is read-only.
    #[serde(skip)]
    pub mounts: Vec<(String, bool)>,
    pub warnings: Vec<String>,
}

impl Summary {
    /// Trouble becomes a warning, so that one project cannot spoil a list.
    pub async fn of(name: &str, project: Result<Project>) -> Self {
        let inspect = async { open(project.as_ref().map_err(Clone::clone)?).await?.inspect().await };
        let unknown =
            |fault: Fault| Inspection { state: State::Unknown, id: None, warnings: vec![fault.message] };
        let Inspection { state, id, warnings } = inspect.await.unwrap_or_else(unknown);
        let project = project.ok();
        let about = |fact: fn(&Project) -> String| project.as_ref().map(fact).unwrap_or_default();
        let binds = project.iter().flat_map(Project::wanted_binds);
        Self {
            name: name.to_owned(),
            description: about(|project| project.settings.description.clone()),
            backend: about(|project| project.record.backend.into()),
            image: about(|project| match project.storage() {
                Some(_) => String::new(),
                None => docker::image_of(project).to_owned(),
            }),
            state,
            container_id: id,
            working_directory: about(|project| project.settings.working_directory().to_owned()),
            has_agents_file: project.as_ref().is_some_and(|project| project.has_file("AGENTS.md")),
            mounts: binds.map(|bind| (bind.target, bind.read_only)).collect(),
            warnings,
        }
    }

    /// Of each of these projects.
    pub async fn of_all(data: &crate::data::DataDir, names: &[crate::project::ProjectName]) -> Vec<Self> {
        futures_util::future::join_all(
            names.iter().map(|name| Self::of(name.as_str(), Project::open(data, name))),
        )
        .await
    }
}
