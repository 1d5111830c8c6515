//! A project's container, and the two volumes that outlast it.

use std::io;
use std::path::Path;

use async_trait::async_trait;
use bollard::models::{ContainerInspectResponse, ContainerStateStatusEnum, VolumeCreateRequest};
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, RemoveContainerOptionsBuilder, RemoveVolumeOptions,
    UploadToContainerOptionsBuilder,
};
use dsh_backend::{
    Disk, Extent, Findings, Helper, Inspection, Level, Progress, Sandbox, SandboxRecord, SandboxState,
    ServiceState, Stream,
};
use dsh_base::{Fault, Result, bundled};
use dsh_project::{Bind, Project};
use dsh_protocol::{HELPER_PATH, STATE_DIR};
use dsh_settings::{DEFAULT_IMAGE, Isolation, Profile};
use futures_util::TryStreamExt;
use tokio_util::io::StreamReader;

use crate::engine::{Answer, Engine, NOT_FOUND};
use crate::images::archive;
use crate::spec::Spec;
use crate::{disk, quirks, spec};

/// PID 1 exits at once when asked to, so this matters only if it has been frozen.
const STOP_TIMEOUT_SECONDS: i32 = 2;

pub struct Container {
    pub(crate) engine: Engine,
    pub(crate) project: Project,
    pub(crate) spec: Spec,
}

impl Container {
    pub async fn open(project: &Project) -> Result<Self> {
        Ok(Self { engine: Engine::connect().await?, project: project.clone(), spec: Spec::of(project) })
    }

    pub(crate) async fn container(&self) -> Result<Option<ContainerInspectResponse>> {
        let name = &self.spec.name;
        let found = self.engine.find_container(name).await?;
        if found.as_ref().is_some_and(|container| !self.spec.owns(container)) {
            return Err(Fault::conflict(format!(
                "A container that dsh did not make is named {name}. Rename or remove it."
            )));
        }
        Ok(found)
    }

    /// Like [`Self::container`], but a container that is on another engine is not called missing.
    pub(crate) async fn container_here(&self) -> Result<Option<ContainerInspectResponse>> {
        let found = self.container().await?;
        let here = &self.engine.address;
        match SandboxRecord::of(&self.project)? {
            Some(SandboxRecord { engine, .. }) if found.is_none() && engine != *here => {
                Err(Fault::conflict(format!(
                    "The project `{name}` was made on the Docker engine at {engine}, but dsh now finds {here}. \
                     Point DOCKER_HOST at the first, or run `dsh rebuild {name}` to start afresh on this one.",
                    name = self.project.name
                )))
            }
            _ => Ok(found),
        }
    }

    pub(crate) async fn create(&self, image: &str) -> Result<()> {
        let api = &self.engine.api;
        let guards = self.guards()?;
        let guards_digest = spec::digest_of_guards(&guards);
        let mut binds = self.for_engine(dsh_git::guarded_binds(&self.project, guards)?).await?;
        let info = self.engine.info().await?;
        self.check_for_podman(&binds).await?;
        if !self.spec.isolation.closed {
            if self.engine.is_podman && self.project.data.is_remote() {
                return Err(Fault::unsupported(
                    "Podman cannot keep users' containers apart on an open network. \
                     Ask the operator to set security.network = [\"*\"].",
                ));
            }
            self.engine.ensure_network().await?;
        }
        for name in self.spec.volumes() {
            let volume = VolumeCreateRequest {
                name: Some(name),
                labels: Some(self.spec.labels.clone()),
                ..Default::default()
            };
            api.create_volume(volume).await.doing("create a volume")?;
        }
        if self.spec.isolation.profile == Profile::Strict {
            binds.extend(self.for_engine(self.prepare_strict(image).await?).await?);
        }
        let options = CreateContainerOptionsBuilder::new().name(&self.spec.name).build();
        api.create_container(Some(options), self.spec.container(image, binds, guards_digest, info))
            .await
            .doing(&format!("create a container from {image}"))
            .map(drop)
    }

    /// Fails, saying why, unless the engine could make the container. It changes nothing.
    pub async fn check(&self) -> Result<()> {
        let info = self.engine.info().await?;
        self.spec.check_runtime(info)?;
        let binds = self.for_engine(self.project.binds()?).await?;
        self.check_for_podman(&binds).await
    }

    async fn check_for_podman(&self, binds: &[Bind]) -> Result<()> {
        if !self.engine.is_podman {
            return Ok(());
        }
        let runtime = self.spec.isolation.runtime.as_deref();
        quirks::check_for_podman(self.engine.info().await?, runtime, self.spec.gpus.is_some(), binds)
    }

    pub(crate) async fn for_engine(&self, binds: Vec<Bind>) -> Result<Vec<Bind>> {
        let paths = self.engine.paths().await?;
        binds.into_iter().map(|bind| paths.for_engine(bind, &self.project.data)).collect()
    }

    pub(crate) async fn remove_container(&self, name: &str) -> Result<()> {
        let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
        let removed = self.engine.api.remove_container(name, Some(options)).await;
        removed.unless(&[NOT_FOUND]).doing("remove the container").map(drop)
    }

    pub(crate) async fn has_volume(&self, name: &str) -> Result<bool> {
        Ok(self
            .engine
            .api
            .inspect_volume(name)
            .await
            .unless(&[NOT_FOUND])
            .doing("inspect a volume")?
            .is_some())
    }

    pub(crate) async fn remove_volume(&self, name: &str) -> Result<()> {
        let removed = self.engine.api.remove_volume(name, None::<RemoveVolumeOptions>).await;
        removed.unless(&[NOT_FOUND]).doing("remove a volume").map(drop)
    }

    /// Copies the helper in, which also repairs one that a command damaged.
    pub(crate) async fn install_helper(&self, isolation: Isolation) -> Result<()> {
        let old = SandboxRecord::of(&self.project)?;
        self.upload_helper(&self.spec.name).await?;
        let record = SandboxRecord {
            engine: self.engine.address.clone(),
            helper_digest: bundled::get().helper.digest.to_owned(),
            isolation: Some(isolation),
        };
        if old.as_ref() == Some(&record) { Ok(()) } else { record.note(&self.project) }
    }

    pub(crate) async fn upload_helper(&self, container: &str) -> Result<()> {
        let name = Path::new(HELPER_PATH).strip_prefix(STATE_DIR).unwrap_or(Path::new(HELPER_PATH));
        let body = bollard::body_full(archive([(name, bundled::get().helper.bytes)])?.into());
        let options = UploadToContainerOptionsBuilder::new().path(STATE_DIR).build();
        self.engine.api.upload_to_container(container, Some(options), body).await.doing("copy in the helper")
    }

    /// A container keeps the paths that it was made with, and the engine follows them afresh at each start.
    pub(crate) async fn check_binds(&self, container: &ContainerInspectResponse) -> Result<()> {
        let paths = self.engine.paths().await?;
        let is_sound = |source: &str| {
            let ours = paths.for_dsh(Path::new(source));
            ours.is_some_and(|ours| ours.canonicalize().is_ok_and(|resolved| resolved == ours))
        };
        match spec::binds_of(container).into_iter().map(|(source, _)| source).find(|source| !is_sound(source))
        {
            Some(source) => Err(Fault::denied(format!(
                "The container mounts {source}, which is gone or now leads elsewhere through a symlink. \
                 Run `dsh rebuild`."
            ))),
            None => Ok(()),
        }
    }
}

fn status(container: &ContainerInspectResponse) -> Option<ContainerStateStatusEnum> {
    container.state.as_ref()?.status
}

#[async_trait]
impl Sandbox for Container {
    async fn inspect(&self) -> Result<Inspection> {
        let Some(container) = self.container_here().await? else {
            return Ok(Inspection { state: SandboxState::Missing, id: None, warnings: Vec::new() });
        };
        let outdated = format!(
            "The image, set-up, mounts, resources or security in its settings have changed; `dsh rebuild {}` applies them.",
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
                SandboxState::Running
            } else {
                SandboxState::Stopped
            },
            warnings: warnings
                .into_iter()
                .filter_map(|(applies, warning)| applies.then_some(warning))
                .collect(),
            id: container.id.map(|id| id.chars().take(12).collect()),
        })
    }

    async fn fetch(&self, progress: Progress<'_>) -> Result<()> {
        self.check().await?;
        let settings = &self.project.settings;
        for image in settings.services.values().filter_map(|it| it.image.as_deref()).chain([settings.image()])
        {
            self.engine.ensure_image(&self.project.data, image, progress).await?;
        }
        Ok(())
    }

    async fn start(&self) -> Result<()> {
        let api = &self.engine.api;
        let name = &self.spec.name;
        self.renew_for_guards().await?;
        self.load_staged_disk().await?;
        let isolation = match self.container_here().await?.map(|container| (status(&container), container)) {
            Some((Some(ContainerStateStatusEnum::RUNNING), _)) => return Ok(()),
            Some((Some(ContainerStateStatusEnum::PAUSED), _)) => {
                return api.unpause_container(name).await.doing("unpause the container");
            }
            Some((_, container)) => {
                self.project.binds()?;
                self.check_binds(&container).await?;
                let isolation = spec::isolation_of(&container);
                if !isolation.closed {
                    self.engine.rejoin_network(name, &container).await?;
                }
                isolation
            }
            None => {
                self.create_afresh().await?;
                SandboxRecord::tell_of_renewal(&self.project)?;
                self.spec.isolation.clone()
            }
        };
        self.install_helper(isolation).await?;
        api.start_container(name, None).await.doing("start the container")
    }

    async fn must_restart(&self) -> Result<bool> {
        let Some(container) = self.container().await? else { return Ok(false) };
        // Mounts that are no longer in the settings wait for a rebuild.
        Ok(self.spec.describes(&container) && !self.has_guards(&container)?)
    }

    async fn fence(&self) -> Result<()> {
        self.put_up_fence().await
    }

    fn has_old_helper(&self) -> Result<bool> {
        SandboxRecord::has_old_helper(&self.project)
    }

    async fn attach(&self) -> Result<Stream> {
        let exec = self.engine.exec(&self.spec.name, None, &[HELPER_PATH, "attach"]).await?;
        let output = exec.output.map_ok(bollard::container::LogOutput::into_bytes).map_err(io::Error::other);
        Ok(Stream { from_helper: Box::new(StreamReader::new(output)), to_helper: Box::new(exec.input) })
    }

    async fn disk(&self, project: &Project, helper: &Helper) -> Result<Box<dyn Disk>> {
        let container =
            Self { engine: self.engine.clone(), project: project.clone(), spec: Spec::of(project) };
        Ok(Box::new(disk::ContainerDisk { container, helper: helper.clone() }))
    }

    async fn service_state(&self, name: &str) -> Result<ServiceState> {
        self.state_of_service(name).await
    }

    async fn start_service(&self, name: &str) -> Result<()> {
        self.run_service(name).await
    }

    async fn check_service(&self, name: &str, command: &[String]) -> Result<bool> {
        let command: Vec<&str> = command.iter().map(String::as_str).collect();
        let ran = self
            .engine
            .pipe(&self.service_name(name), &command, tokio::io::empty(), tokio::io::sink(), u64::MAX)
            .await;
        Ok(ran.is_ok())
    }

    async fn service_log(&self, name: &str) -> Result<String> {
        self.log_of_service(name).await
    }

    async fn keep_setup(&self, folder: &Path, key: &str) -> Result<String> {
        self.save_setup(folder, key).await
    }

    async fn examine(&self, check: &str, findings: &mut Findings) {
        findings.need(check, self.check().await);
        let image = self.project.settings.image();
        if findings.need(check, self.engine.has_image(image).await) == Some(false) && image != DEFAULT_IMAGE {
            findings.add(
                check,
                Level::Warning,
                format_args!("Its image is not here. Run `docker pull {image}`."),
            );
        }
    }

    async fn stop(&self) -> Result<()> {
        self.stop_services().await?;
        if self.container_here().await?.is_some() {
            self.engine.stop_container(&self.spec.name, STOP_TIMEOUT_SECONDS).await?;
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
        if extent == Extent::Sandbox {
            self.stop_services().await?;
        }
        self.remove_services().await?;
        // A keeper that was killed may have left it.
        self.remove_fencer().await?;
        if container.is_some() {
            self.remove_container(&self.spec.name).await?;
        }
        self.give_up_staged_disk().await?;
        if extent == Extent::Everything {
            self.remove_container(&self.preparer_name()).await?;
            for name in self.spec.volumes() {
                self.remove_volume(&name).await?;
            }
            self.remove_service_data().await?;
            self.remove_disk_images().await?;
        } else if SandboxRecord::of(&self.project)?.is_some_and(|old| old.engine != self.engine.address) {
            SandboxRecord::forget(&self.project)?;
        }
        Ok(())
    }
}
