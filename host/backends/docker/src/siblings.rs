//! When dsh runs in a container of the engine that it uses, the engine knows its folders by other paths.

use std::path::{Path, PathBuf};

use bollard::models::{ContainerInspectResponse, MountPoint};
use dsh_base::{Fault, Result};
use dsh_data::DataDir;
use dsh_machine::{Container, Machine, Orchestrator};
use dsh_project::Bind;

use crate::engine::Engine;

const ORCHESTRATOR_LABELS: [(&str, Orchestrator); 2] = [
    ("com.docker.swarm.service.name", Orchestrator::Swarm),
    ("com.docker.compose.project", Orchestrator::Compose),
];

/// The mounts of dsh's container. Nothing if dsh and the engine see the same.
pub struct Paths(Option<Vec<Shared>>);

struct Shared {
    ours: PathBuf,
    theirs: PathBuf,
    read_only: bool,
}

impl Engine {
    async fn own_container(&self) -> Result<Option<ContainerInspectResponse>> {
        let Some(Container { id: Some(id), .. }) = &Machine::here().container else { return Ok(None) };
        self.find_container(id).await
    }

    /// Adds what only the engine knows of it.
    pub async fn complete(&self, container: &mut Container) {
        let Some(config) = self.own_container().await.ok().flatten().and_then(|own| own.config) else {
            return;
        };
        let labels = config.labels.unwrap_or_default();
        let labelled = ORCHESTRATOR_LABELS.iter().find(|(label, _)| labels.contains_key(*label));
        container.orchestrator = container.orchestrator.or(labelled.map(|(_, orchestrator)| *orchestrator));
        container.image = config.image;
    }

    pub async fn paths(&self) -> Result<Paths> {
        let shared = |mount: MountPoint| {
            let theirs = mount.source.unwrap_or_default().into();
            Some(Shared { ours: mount.destination?.into(), theirs, read_only: mount.rw == Some(false) })
        };
        let own = self.own_container().await?;
        Ok(Paths(own.map(|own| own.mounts.into_iter().flatten().filter_map(shared).collect())))
    }
}

impl Paths {
    /// A project gets no more right to a folder than dsh's own container has.
    pub fn for_engine(&self, bind: Bind, data: &DataDir) -> Result<Bind> {
        let (Some(mounts), Some(container)) = (&self.0, &Machine::here().container) else {
            return Ok(bind);
        };
        let path = &bind.source;
        // A tmpfs has no source.
        let Some((mount, rest)) =
            holder(mounts, path, |mount| &mount.ours).filter(|(mount, _)| mount.theirs.is_absolute())
        else {
            return Err(Fault::unavailable(format!(
                "{} is inside dsh's own container, where a project's container cannot reach it. Nothing ran. \
                 The user can fix that: {}.",
                path.display(),
                container.how_to_mount(if path.starts_with(data.top()) { data.top() } else { path })
            )));
        };
        Ok(Bind {
            source: mount.theirs.iter().chain(rest).collect(),
            read_only: bind.read_only || mount.read_only,
            ..bind
        })
    }

    /// The reverse. Nothing if dsh cannot see it.
    pub fn for_dsh(&self, path: &Path) -> Option<PathBuf> {
        let Some(mounts) = &self.0 else { return Some(path.to_owned()) };
        holder(mounts, path, |mount| &mount.theirs)
            .map(|(mount, rest)| mount.ours.iter().chain(rest).collect())
    }
}

/// The deepest mount whose `side` holds the path, and the rest of the path.
fn holder<'a>(
    mounts: &'a [Shared],
    path: &'a Path,
    side: fn(&Shared) -> &PathBuf,
) -> Option<(&'a Shared, &'a Path)> {
    let holders = mounts.iter().filter_map(|mount| Some((mount, path.strip_prefix(side(mount)).ok()?)));
    holders.filter(|(_, rest)| rest.is_relative()).min_by_key(|(_, rest)| rest.as_os_str().len())
}
