//! The Docker backend: a container for each project, and two volumes that outlast it.

mod builder;
mod disk;
mod endpoint;
mod engine;
mod exec;
mod images;
mod network;
mod spec;

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bollard::models::{ContainerInspectResponse, ContainerStateStatusEnum, MountType, VolumeCreateRequest};
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, RemoveContainerOptionsBuilder, RemoveVolumeOptions,
    StopContainerOptionsBuilder, UploadToContainerOptionsBuilder,
};
use dsh_protocol::{HELPER_PATH, STATE_DIR};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio_util::io::StreamReader;

use super::{Backend, Extent, Inspection, Progress, State, Wire};
use crate::project::Project;
use crate::stored::{About, Stored};
use crate::{Fault, Result, embedded};
pub use builder::Builder;
pub use disk::STAGED;
pub use endpoint::is_installed;
pub use engine::Engine;
use engine::{Answer, NOT_FOUND};
pub use images::{DEFAULT_IMAGE, Recipe, archive};
use spec::Spec;

/// PID 1 exits at once when asked to, so this matters only if it has been frozen.
const STOP_TIMEOUT_SECONDS: i32 = 2;

pub fn image_of(project: &Project) -> &str {
    project.settings.image.as_deref().unwrap_or(DEFAULT_IMAGE)
}

pub struct Sandbox {
    engine: Engine,
    project: Project,
    spec: Spec,
}

/// `sandbox.json`: where the container was made, and with which helper.
#[derive(Serialize, Deserialize, PartialEq)]
struct Placement {
    engine: String,
    helper_revision: u32,
    helper_digest: String,
}

impl Stored for Placement {
    const VERSION: u32 = 1;
}

impl Sandbox {
    pub async fn open(project: &Project) -> Result<Self> {
        Ok(Self { engine: Engine::connect().await?, project: project.clone(), spec: Spec::of(project) })
    }

    fn placement_path(&self) -> PathBuf {
        self.project.folder().join("sandbox.json")
    }

    async fn container(&self) -> Result<Option<ContainerInspectResponse>> {
        let name = &self.spec.name;
        let found = self
            .engine
            .api
            .inspect_container(name, None)
            .await
            .unless(&[NOT_FOUND])
            .doing("inspect the container")?;
        if found.as_ref().is_some_and(|container| !self.spec.owns(container)) {
            return Err(Fault::conflict(format!(
                "A container that dsh did not make is named {name}. Rename or remove it."
            )));
        }
        Ok(found)
    }

    /// Like [`Self::container`], but a container that is on another engine is not called missing.
    async fn container_here(&self) -> Result<Option<ContainerInspectResponse>> {
        let (found, here) = (self.container().await?, &self.engine.address);
        match Placement::load(&self.placement_path())? {
            Some(Placement { engine, .. }) if found.is_none() && engine != *here => {
                Err(Fault::conflict(format!(
                    "The project `{name}` was made on the Docker engine at {engine}, but dsh now finds {here}. Point DOCKER_HOST at the first, or run `dsh rebuild {name}` to start afresh on this one.",
                    name = self.project.name
                )))
            }
            _ => Ok(found),
        }
    }

    async fn create(&self, image: &str) -> Result<()> {
        let api = &self.engine.api;
        let mut body =
            self.spec.container(self.project.binds()?, &api.info().await.doing("describe itself")?);
        body.image = Some(image.to_owned());
        self.engine.ensure_network().await?;
        for name in self.spec.volumes() {
            let volume = VolumeCreateRequest {
                name: Some(name),
                labels: Some(self.spec.labels.clone()),
                ..Default::default()
            };
            api.create_volume(volume).await.doing("create a volume")?;
        }
        let options = CreateContainerOptionsBuilder::new().name(&self.spec.name).build();
        api.create_container(Some(options), body)
            .await
            .doing(&format!("create a container from {image}"))
            .map(drop)
    }

    async fn remove_container(&self) -> Result<()> {
        let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
        let removed = self.engine.api.remove_container(&self.spec.name, Some(options)).await;
        removed.unless(&[NOT_FOUND]).doing("remove the container").map(drop)
    }

    async fn remove_volume(&self, name: &str) -> Result<()> {
        let removed = self.engine.api.remove_volume(name, None::<RemoveVolumeOptions>).await;
        removed.unless(&[NOT_FOUND]).doing("remove a volume").map(drop)
    }

    /// Copies the helper in, which also repairs one that a command damaged. A newer one is left alone.
    async fn install_helper(&self) -> Result<()> {
        let old = Placement::load(&self.placement_path())?;
        let mut placement = Placement {
            engine: self.engine.address.clone(),
            helper_revision: dsh_protocol::REVISION,
            helper_digest: embedded::HELPER.digest.to_owned(),
        };
        match &old {
            Some(old) if old.helper_revision > placement.helper_revision => {
                (placement.helper_revision, placement.helper_digest) =
                    (old.helper_revision, old.helper_digest.clone());
            }
            _ => {
                let name = Path::new(HELPER_PATH).strip_prefix(STATE_DIR).unwrap_or(Path::new(HELPER_PATH));
                let body = bollard::body_full(archive([(name, embedded::HELPER.bytes)])?.into());
                let options = UploadToContainerOptionsBuilder::new().path(STATE_DIR).build();
                self.engine
                    .api
                    .upload_to_container(&self.spec.name, Some(options), body)
                    .await
                    .doing("copy in the helper")?;
            }
        }
        if old.as_ref() == Some(&placement) { Ok(()) } else { placement.save(&self.placement_path()) }
    }
}

/// A container keeps the paths that it was made with, and the engine follows them afresh at each start.
fn check_binds(container: &ContainerInspectResponse) -> Result<()> {
    let mounts = container.host_config.iter().flat_map(|config| config.mounts.iter().flatten());
    let mut sources =
        mounts.filter(|mount| mount.typ == Some(MountType::BIND)).filter_map(|mount| mount.source.as_deref());
    match sources
        .find(|source| !std::fs::canonicalize(source).is_ok_and(|resolved| resolved == Path::new(source)))
    {
        Some(source) => Err(Fault::denied(format!(
            "The container mounts {source}, which is gone or now leads elsewhere through a symlink. Run `dsh rebuild`."
        ))),
        None => Ok(()),
    }
}

fn status(container: &ContainerInspectResponse) -> Option<ContainerStateStatusEnum> {
    container.state.as_ref()?.status
}

#[async_trait]
impl Backend for Sandbox {
    async fn inspect(&self) -> Result<Inspection> {
        let Some(container) = self.container_here().await? else {
            return Ok(Inspection { state: State::Missing, id: None, warnings: Vec::new() });
        };
        let outdated = format!(
            "The image, mounts or resources in its settings have changed; `dsh rebuild {}` applies them.",
            self.project.name
        );
        // An engine without control groups drops the limits that it was given.
        let unlimited = container.host_config.as_ref().is_some_and(|config| config.memory == Some(0));
        let warnings = [
            (!self.spec.describes(&container), outdated),
            (unlimited, "This Docker engine cannot enforce the memory, CPU and process limits.".to_owned()),
        ];
        Ok(Inspection {
            state: if status(&container) == Some(ContainerStateStatusEnum::RUNNING)
                && !self.staged_disk().exists()
            {
                State::Running
            } else {
                State::Stopped
            },
            warnings: warnings
                .into_iter()
                .filter_map(|(applies, warning)| applies.then_some(warning))
                .collect(),
            id: container.id.map(|id| id.chars().take(12).collect()),
        })
    }

    async fn fetch(&self, progress: Progress<'_>) -> Result<()> {
        self.project.binds()?;
        let image = image_of(&self.project);
        let progress: Progress<'_> =
            &|line| progress(&format!("Getting the image {image}: {}", crate::text::glimpse(line)));
        match image {
            DEFAULT_IMAGE => self.engine.ensure_built(&self.project.data, Recipe::Default, progress).await,
            _ => self.engine.ensure_pulled(image, progress).await,
        }
    }

    async fn start(&self) -> Result<()> {
        let (api, name) = (&self.engine.api, &self.spec.name);
        self.load_staged_disk().await?;
        match self.container_here().await?.map(|container| (status(&container), container)) {
            Some((Some(ContainerStateStatusEnum::RUNNING), _)) => return Ok(()),
            Some((Some(ContainerStateStatusEnum::PAUSED), _)) => {
                return api.unpause_container(name).await.doing("unpause the container");
            }
            Some((_, container)) => {
                self.project.binds()?;
                check_binds(&container)?;
                self.engine.rejoin_network(name, &container).await?;
            }
            None => self.create(image_of(&self.project)).await?,
        }
        self.install_helper().await?;
        api.start_container(name, None).await.doing("start the container")
    }

    fn has_old_helper(&self) -> Result<bool> {
        let is_old = |old: Placement| {
            old.helper_revision <= dsh_protocol::REVISION && old.helper_digest != embedded::HELPER.digest
        };
        Ok(Placement::load(&self.placement_path())?.is_some_and(is_old))
    }

    async fn attach(&self) -> Result<Wire> {
        let exec = self.engine.exec(&self.spec.name, None, &[HELPER_PATH, "attach"]).await?;
        let output = exec.output.map_ok(bollard::container::LogOutput::into_bytes).map_err(io::Error::other);
        Ok(Wire {
            from_helper: Box::new(StreamReader::new(output)),
            to_helper: Box::new(exec.input),
            embedded: None,
        })
    }

    async fn stop(&self) -> Result<()> {
        if self.container_here().await?.is_some() {
            let options = StopContainerOptionsBuilder::new().t(STOP_TIMEOUT_SECONDS).build();
            self.engine
                .api
                .stop_container(&self.spec.name, Some(options))
                .await
                .unless(&[NOT_FOUND])
                .doing("stop the container")?;
        }
        Ok(())
    }

    async fn remove(&self, extent: Extent) -> Result<()> {
        // A rebuild is how a project moves to another engine; a removal must not strand it on one.
        let container = if extent == Extent::Everything {
            self.container_here().await?
        } else {
            self.container().await?
        };
        if container.is_some() {
            self.remove_container().await?;
        }
        let _ = std::fs::remove_dir_all(self.staged_disk());
        if extent == Extent::Everything {
            for name in self.spec.volumes() {
                self.remove_volume(&name).await?;
            }
            self.remove_disk_images().await?;
        } else if Placement::load(&self.placement_path())?
            .is_some_and(|old| old.engine != self.engine.address)
        {
            std::fs::remove_file(self.placement_path()).about(self.placement_path())?;
        }
        Ok(())
    }
}
