//! A service's container. It shares the sandbox's network, as in a Pod: the sandbox reaches it on loopback, nobody else
//! can, and whatever holds for the sandbox's way out holds for its own. So a project needs no network of its own.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::Path;

use bollard::models::{ContainerCreateBody, ContainerInspectResponse, HealthConfig, HostConfig, MountType};
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, ListContainersOptionsBuilder, ListVolumesOptionsBuilder,
    LogsOptionsBuilder, UploadToContainerOptionsBuilder,
};
use cap_std::fs::{Dir, MetadataExt};
use chrono::DateTime;
use dsh_backend::ServiceState;
use dsh_backend::container::CAPABILITIES;
use dsh_base::files::{self, About};
use dsh_base::{Fault, Result, ids};
use dsh_settings::{Command, Service};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::engine::{Answer, settled};
use crate::sandbox::Container;
use crate::{quirks, spec};

/// Of its container and its volumes: the service's name.
const SERVICE_LABEL: &str = "dsh.service";

/// A digest of its settings, and of the sandbox whose network it has.
const SETTINGS_LABEL: &str = "dsh.service-settings";

/// The image's own check, which dsh runs only until it passes.
const CHECK_LABEL: &str = "dsh.service-check";

/// Where servers keep their data, for an image that does not say.
const USUAL_DATA: [&str; 2] = ["/var/lib", "/data"];

/// Entry points use these to give their privileges up.
const MORE_CAPABILITIES: [&str; 2] = ["SETPCAP", "SYS_CHROOT"];

const STOP_TIMEOUT_SECONDS: i32 = 10;
const LOG_LINES: &str = "20";
const MAX_FILE_BYTES: u64 = 64 << 20;

impl Container {
    pub(crate) fn service_name(&self, service: &str) -> String {
        format!("{}.service.{service}", self.spec.name)
    }

    /// Held while data is saved. It also says that the project has had a service.
    pub(crate) fn services_lock(&self) -> std::path::PathBuf {
        self.project.folder().join("services.lock")
    }

    pub(crate) async fn service_container(&self, service: &str) -> Result<Option<ContainerInspectResponse>> {
        let found = self.engine.find_container(&self.service_name(service)).await?;
        Ok(found.filter(|container| self.spec.owns(container)))
    }

    pub(crate) async fn state_of_service(&self, service: &str) -> Result<ServiceState> {
        let started = |container: &ContainerInspectResponse| {
            DateTime::parse_from_rfc3339(container.state.as_ref()?.started_at.as_ref()?).ok()
        };
        let sandbox = self.container().await?.and_then(|sandbox| started(&sandbox));
        // One from before has a network that is gone.
        let Some(container) = self.service_container(service).await?.filter(|it| started(it) > sandbox)
        else {
            return Ok(ServiceState::NotStarted);
        };
        let check = spec::label(&container, CHECK_LABEL).and_then(|check| serde_json::from_str(check).ok());
        let state = container.state.unwrap_or_default();
        // Whoever paused it to save its data has been killed.
        if state.paused == Some(true) && files::lock_file(&self.services_lock())?.try_lock().is_ok() {
            let _ = self.engine.api.unpause_container(&self.service_name(service)).await;
        }
        let exposed = container.config.and_then(|config| config.exposed_ports).into_iter().flatten();
        Ok(match state.running {
            Some(true) => ServiceState::Running {
                check,
                ports: exposed.filter_map(|it| it.strip_suffix("/tcp")?.parse().ok()).collect(),
            },
            _ => ServiceState::Exited(state.exit_code.unwrap_or_default()),
        })
    }

    pub(crate) async fn run_service(&self, service: &str) -> Result<()> {
        let name = self.service_name(service);
        let settings = self.ready_service(service).await?;
        self.copy_files_to(&name, settings).await?;
        self.engine.api.start_container(&name, None).await.doing(&format!("start the service {service}"))
    }

    /// Leaves it with a container that is stopped, and is as its settings say.
    pub(crate) async fn ready_service(&self, service: &str) -> Result<&Service> {
        let settings =
            self.project.settings.services.get(service).ok_or_else(|| Fault::not_found(service))?;
        let sandbox = self.container().await?.and_then(|sandbox| sandbox.id).unwrap_or_default();
        let digest = ids::digest(json!([settings, sandbox]).to_string().as_bytes());
        let name = self.service_name(service);
        files::lock_file(&self.services_lock())?;
        let present = self.service_container(service).await?;
        if present.is_some() {
            self.stop_service(&name).await?;
        }
        if present.is_none_or(|it| spec::label(&it, SETTINGS_LABEL) != Some(&digest))
            || self.has_data_to_load(service)
        {
            self.remove_container(&name).await?;
            self.create_service(service, settings, &sandbox, digest).await?;
        }
        Ok(settings)
    }

    async fn create_service(
        &self,
        service: &str,
        settings: &Service,
        sandbox: &str,
        digest: String,
    ) -> Result<()> {
        let api = &self.engine.api;
        let image = settings.image.as_deref().unwrap_or_default();
        self.engine.ensure_image(&self.project.data, image, &|_| ()).await?;
        let own = self.engine.find_image(image).await?.and_then(|image| image.config).unwrap_or_default();
        let mut labels = self.spec.labels.clone();
        labels.insert(SERVICE_LABEL.to_owned(), service.to_owned());

        let named = own.volumes.into_iter().flatten().chain(settings.data.clone().into_iter().flatten());
        let mut folders: BTreeSet<String> =
            named.map(|folder| folder.trim_end_matches('/').to_owned()).collect();
        if folders.is_empty() && settings.data.is_none() {
            folders.extend(USUAL_DATA.map(str::to_owned));
        }
        folders.retain(|folder| Some(folder) != settings.workspace.as_ref());
        let mut mounts = Vec::new();
        for folder in &folders {
            mounts.push(self.data_volume(service, folder, &labels).await?);
        }
        if let Some(target) = &settings.workspace {
            // Its git is not guarded here, so a folder of the person's is only for reading.
            let read_only = self.project.is_in_persons_folder() || self.project.settings.workspace_readonly;
            for bind in self.for_engine(self.project.binds()?.into_iter().take(1).collect()).await? {
                mounts.push(spec::mount(
                    MountType::BIND,
                    bind.source.display().to_string(),
                    target.clone(),
                    read_only,
                ));
            }
        }

        let check = match own.healthcheck.and_then(|health| health.test).as_deref() {
            Some([kind, words @ ..]) if kind == "CMD" => Some(words.to_vec()),
            Some([kind, line]) if kind == "CMD-SHELL" => {
                Some(vec!["sh".to_owned(), "-c".to_owned(), line.clone()])
            }
            _ => None,
        };
        labels.insert(CHECK_LABEL.to_owned(), json!(check).to_string());
        labels.insert(SETTINGS_LABEL.to_owned(), digest);
        let info = self.engine.info().await?;
        let body = ContainerCreateBody {
            image: Some(image.to_owned()),
            labels: Some(labels),
            entrypoint: settings.entrypoint.as_ref().map(Command::words),
            cmd: settings.command.as_ref().map(Command::words),
            env: Some(settings.variables().iter().map(|(name, value)| format!("{name}={value}")).collect()),
            user: settings.user.clone(),
            working_dir: settings.working_dir.clone(),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".to_owned()]),
                ..HealthConfig::default()
            }),
            host_config: Some(quirks::reaching_workspace(
                HostConfig {
                    network_mode: Some(format!("container:{sandbox}")),
                    mounts: Some(mounts),
                    runtime: self.spec.isolation.runtime.clone(),
                    cap_drop: Some(vec!["ALL".to_owned()]),
                    cap_add: Some(
                        CAPABILITIES.iter().chain(&MORE_CAPABILITIES).map(|it| (*it).to_owned()).collect(),
                    ),
                    security_opt: Some(vec!["no-new-privileges".to_owned()]),
                    ..spec::limited(self.project.settings.resources, info)
                },
                info,
            )),
            ..ContainerCreateBody::default()
        };
        let options = CreateContainerOptionsBuilder::new().name(&self.service_name(service)).build();
        api.create_container(Some(options), body).await.doing(&format!("create the service {service}"))?;
        self.load_data(service, &folders).await
    }

    /// A mount of a path in the workspace would follow whatever symlink the agent puts there.
    async fn copy_files_to(&self, container: &str, settings: &Service) -> Result<()> {
        let Some(workspace) = self.project.workspace().filter(|_| !settings.files.is_empty()) else {
            return Ok(());
        };
        let folder = Dir::open_ambient_dir(&workspace, cap_std::ambient_authority()).about(&workspace)?;
        let mut archive = tar::Builder::new(Vec::new());
        for (target, source) in &settings.files {
            append(&mut archive, &folder, source, Path::new(target.trim_start_matches('/'))).about(source)?;
        }
        let body = bollard::body_full(archive.into_inner().about("An archive")?.into());
        let options = UploadToContainerOptionsBuilder::new().path("/").build();
        self.engine
            .api
            .upload_to_container(container, Some(options), body)
            .await
            .doing("give a service its files")
    }

    pub(crate) async fn log_of_service(&self, service: &str) -> Result<String> {
        let options = LogsOptionsBuilder::new().stdout(true).stderr(true).tail(LOG_LINES).build();
        let log = self.engine.api.logs(&self.service_name(service), Some(options));
        log.map_ok(|part| part.to_string()).try_collect().await.doing("read a service's log")
    }

    /// The names of all that have a container, whatever the settings say now.
    pub(crate) async fn services_here(&self) -> Result<Vec<String>> {
        if !self.services_lock().exists() {
            return Ok(Vec::new());
        }
        let options = ListContainersOptionsBuilder::new().all(true).filters(&self.service_filter()).build();
        let containers = settled(|| self.engine.api.list_containers(Some(options.clone())))
            .await
            .doing("list the services")?;
        Ok(containers.into_iter().filter_map(|container| container.labels?.remove(SERVICE_LABEL)).collect())
    }

    fn service_filter(&self) -> HashMap<&'static str, Vec<String>> {
        let own = self.spec.labels.iter().map(|(name, value)| format!("{name}={value}"));
        HashMap::from([("label", own.chain([SERVICE_LABEL.to_owned()]).collect())])
    }

    pub(crate) async fn stop_service(&self, container: &str) -> Result<()> {
        self.engine.stop_container(container, STOP_TIMEOUT_SECONDS).await
    }

    pub(crate) async fn stop_services(&self) -> Result<()> {
        let stop = async |service: String| self.stop_service(&self.service_name(&service)).await;
        futures_util::future::try_join_all(self.services_here().await?.into_iter().map(stop)).await.map(drop)
    }

    pub(crate) async fn remove_services(&self) -> Result<()> {
        for service in self.services_here().await? {
            self.remove_container(&self.service_name(&service)).await?;
        }
        Ok(())
    }

    pub(crate) async fn remove_service_data(&self) -> Result<()> {
        if self.services_lock().exists() {
            let options = ListVolumesOptionsBuilder::new().filters(&self.service_filter()).build();
            for volume in self
                .engine
                .api
                .list_volumes(Some(options))
                .await
                .doing("list volumes")?
                .volumes
                .into_iter()
                .flatten()
            {
                self.remove_volume(&volume.name).await?;
            }
        }
        Ok(())
    }
}

/// For anyone to read, since the service runs as a user of its own.
fn append(archive: &mut tar::Builder<Vec<u8>>, folder: &Dir, source: &Path, target: &Path) -> io::Result<()> {
    let metadata = folder.metadata(source)?;
    if archive.get_ref().len() as u64 + metadata.len() > MAX_FILE_BYTES || target.iter().count() > 32 {
        return Err(io::Error::other("a service's files may have 64 MiB, and be 32 folders deep"));
    } else if metadata.is_dir() {
        return folder.read_dir(source)?.try_for_each(|entry| {
            let name = entry?.file_name();
            append(archive, folder, &source.join(&name), &target.join(&name))
        });
    } else if !metadata.is_file() {
        return Ok(());
    }
    let content = folder.read(source)?;
    let mut header = tar::Header::new_gnu();
    header.set_size(content.len() as u64);
    header.set_mode(if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 });
    archive.append_data(&mut header, target, &content[..])
}
