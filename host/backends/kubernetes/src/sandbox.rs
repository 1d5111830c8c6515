//! A running project's Pod, and the volume claim that outlasts it.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use dsh_backend::packed::{self, PackedFolder, PackedFolders};
use dsh_backend::{
    Disk, Extent, Helper, Inspection, Progress, Sandbox, SandboxRecord, SandboxState, ServiceState, Stream,
};
use dsh_base::{Code, Fault, Result, bundled, text};
use dsh_project::Project;
use dsh_settings::Config;
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{AttachParams, AttachedProcess, DeleteParams, ListParams, LogParams, PostParams};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::cluster::{Cluster, unless};
use crate::services;

const FORKED: &[PackedFolder] = &[packed::WORKSPACE, packed::HOME];
const GAPS: &str = "On Kubernetes a checkpoint or a fork has the workspace and ~, but not /tmp, system packages or services' data.";
use crate::objects::{INIT, ISOLATION_ANNOTATION, MAIN, Objects, SETTINGS_ANNOTATION, helper_path, name_of};
use crate::stage::Stage;

const NOT_FOUND: u16 = 404;
const EXISTS: u16 = 409;

const POLL: Duration = Duration::from_millis(100);

/// The cluster's complaints about a pending Pod are passed on after the first of these. Pulling an image may take the
/// second.
const COMPLAINT_PATIENCE: Duration = Duration::from_secs(20);
const START_PATIENCE: Duration = Duration::from_secs(30 * 60);

/// A Pod on a node that is cut off is not gone until the cluster says so.
const DELETE_PATIENCE: Duration = Duration::from_secs(35);

/// Room for all that the protocol's windows let be under way, so that neither direction waits on the other.
const STREAM_BUFFER: usize = 8 << 20;

const COPY_ATTEMPTS: usize = 3;

/// It answers before the move, which lets the container end.
const RECEIVE_HELPER: &str = r#"head -c "$1" > "$0.new" && [ "$(wc -c < "$0.new")" -eq "$1" ] &&
chmod 755 "$0.new" && echo && mv "$0.new" "$0""#;

pub struct PodSandbox {
    cluster: Cluster,
    project: Project,
    name: String,
}

impl PodSandbox {
    pub async fn open(project: &Project) -> Result<Self> {
        let cluster = Cluster::connect(&Config::load(&project.data)?).await?;
        match SandboxRecord::of(project)? {
            Some(SandboxRecord { engine, .. }) if engine != cluster.address => {
                let sandbox = Self { cluster, project: project.clone(), name: name_of(project) };
                // One cluster can have several addresses.
                if sandbox.has_claim().await? {
                    return Ok(sandbox);
                }
                Err(Fault::conflict(format!(
                    "The files of `{}` are in the cluster at {engine}, but dsh now finds {}. \
                     Point KUBECONFIG at the first.",
                    project.name, sandbox.cluster.address
                )))
            }
            _ => Ok(Self { cluster, project: project.clone(), name: name_of(project) }),
        }
    }

    pub async fn has_claim(&self) -> Result<bool> {
        let claims = self.cluster.api::<PersistentVolumeClaim>();
        Ok(self.cluster.ask("look for the volume claim", claims.get_opt(&self.name)).await?.is_some())
    }

    /// Deletes the workspace.
    pub async fn remove_claim(&self) -> Result<()> {
        let claims = self.cluster.api::<PersistentVolumeClaim>();
        let options = DeleteParams::default();
        self.cluster
            .ask("delete the volume claim", unless(NOT_FOUND, claims.delete(&self.name, &options)))
            .await
    }

    fn objects(&self) -> Objects<'_> {
        Objects { project: &self.project, policy: &self.cluster.policy }
    }

    async fn pod(&self) -> Result<Option<Pod>> {
        self.cluster.ask("look for the Pod", self.cluster.api::<Pod>().get_opt(&self.name)).await
    }

    async fn create(&self) -> Result<()> {
        let cluster = &self.cluster;
        let objects = self.objects();
        let post = PostParams::default();
        let record = SandboxRecord::of(&self.project)?;
        if !self.has_claim().await? {
            let claims = cluster.api::<PersistentVolumeClaim>();
            let claim = from_json(objects.claim())?;
            cluster.ask("create the volume claim", unless(EXISTS, claims.create(&post, &claim))).await?;
            if record.is_some() {
                let notice = "The project's volume claim had been deleted, so the workspace and ~ are empty.";
                self.project.open_database()?.post_notice(Code::WorkspaceLost.name(), notice)?;
            }
        } else {
            SandboxRecord::tell_of_renewal(&self.project)?;
        }
        self.remove_policy().await?;
        let policy = from_json(objects.network_policy())?;
        cluster
            .ask("create the network policy", cluster.api::<NetworkPolicy>().create(&post, &policy))
            .await?;
        cluster
            .ask("create the Pod", cluster.api::<Pod>().create(&post, &from_json(objects.pod())?))
            .await
            .map(drop)
    }

    /// A Pod that is only waiting stays, since the cluster may be adding a node for it.
    async fn await_running(&self) -> Result<()> {
        let started = Instant::now();
        let mut has_helper = false;
        let mut copies = 1..;
        let cannot_start = |why: &str| {
            Fault::unavailable(format!(
                "The project's Pod cannot start. Kubernetes says: {}",
                text::abridge(why, 1000)
            ))
        };
        loop {
            let pod = self.pod().await?.ok_or_else(|| cannot_start("it was deleted"))?;
            match Stage::of(&pod) {
                Stage::Running => return Ok(()),
                Stage::Over(why) => return self.stop().await.and(Err(cannot_start(&why))),
                Stage::AwaitsHelper if !has_helper && copies.next() > Some(COPY_ATTEMPTS) => {
                    let fault = "The helper could not be copied into the Pod. Its image needs sh, head, wc, chmod, \
                        mv and sleep.";
                    return self.stop().await.and(Err(Fault::unavailable(fault)));
                }
                Stage::AwaitsHelper if !has_helper => {
                    has_helper = self.install_helper(&pod).await?;
                    tokio::time::sleep(if has_helper { POLL } else { 30 * POLL }).await;
                }
                _ if started.elapsed() > START_PATIENCE => return Err(cannot_start("it is still pending")),
                _ if started.elapsed() > COMPLAINT_PATIENCE => match self.complaints().await? {
                    complaints if complaints.is_empty() => tokio::time::sleep(10 * POLL).await,
                    complaints => return Err(cannot_start(&complaints)),
                },
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// The latest event of the Pod and of the claim, if it tells of a failure.
    async fn complaints(&self) -> Result<String> {
        let events = self.cluster.api::<Event>();
        let about = ListParams::default().fields(&format!("involvedObject.name={}", self.name));
        let mut events = self.cluster.ask("list events", events.list(&about)).await?.items;
        events.sort_by_key(|event| {
            event.metadata.resource_version.as_ref().and_then(|version| version.parse::<u64>().ok())
        });
        let latest = |kind| events.iter().rfind(|event| event.involved_object.kind.as_deref() == Some(kind));
        let warnings = ["Pod", "PersistentVolumeClaim"]
            .into_iter()
            .filter_map(latest)
            .filter(|event| event.reason.as_ref().is_some_and(|reason| reason.contains("Failed")));
        Ok(warnings.filter_map(|event| event.message.as_deref()).collect::<Vec<_>>().join(" "))
    }

    /// Returns whether the Pod said that it has it.
    async fn install_helper(&self, pod: &Pod) -> Result<bool> {
        let isolation =
            annotation(pod, ISOLATION_ANNOTATION).and_then(|isolation| serde_json::from_str(isolation).ok());
        let helper_digest = bundled::get().helper.digest.to_owned();
        SandboxRecord { engine: self.cluster.address.clone(), helper_digest, isolation }
            .note(&self.project)?;

        let path = helper_path();
        let size = bundled::get().helper.bytes.len().to_string();
        let (_process, mut stream) = self.exec(INIT, &["sh", "-c", RECEIVE_HELPER, &path, &size]).await?;
        let copy = async {
            stream.to_helper.write_all(bundled::get().helper.bytes).await?;
            stream.from_helper.read_u8().await
        };
        Ok(matches!(tokio::time::timeout(DELETE_PATIENCE, copy).await, Ok(Ok(_))))
    }

    async fn exec(&self, container: &str, command: &[&str]) -> Result<(AttachedProcess, Stream)> {
        let options = AttachParams::default().container(container).stdin(true).stderr(false);
        let options = options.max_stdin_buf_size(STREAM_BUFFER).max_stdout_buf_size(STREAM_BUFFER);
        let pods = self.cluster.api::<Pod>();
        let mut process = self
            .cluster
            .ask("enter the Pod", pods.exec(&self.name, command.iter().copied(), &options))
            .await?;
        let (output, input) = process
            .stdout()
            .zip(process.stdin())
            .ok_or_else(|| Fault::failed("Kubernetes did not attach to the Pod."))?;
        Ok((process, Stream { from_helper: Box::new(output), to_helper: Box::new(input) }))
    }

    /// In place, so that the Pod is never without one.
    async fn update_policy(&self) -> Result<()> {
        let policies = self.cluster.api::<NetworkPolicy>();
        let present = self.cluster.ask("look for the network policy", policies.get(&self.name)).await?;
        let mut wanted: NetworkPolicy = from_json(self.objects().network_policy())?;
        wanted.metadata.resource_version = present.metadata.resource_version;
        let post = PostParams::default();
        self.cluster
            .ask("update the network policy", policies.replace(&self.name, &post, &wanted))
            .await
            .map(drop)
    }

    async fn remove_policy(&self) -> Result<()> {
        let policies = self.cluster.api::<NetworkPolicy>();
        let options = DeleteParams::default();
        self.cluster
            .ask("delete the network policy", unless(NOT_FOUND, policies.delete(&self.name, &options)))
            .await
    }
}

fn from_json<T: DeserializeOwned>(object: serde_json::Value) -> Result<T> {
    serde_json::from_value(object)
        .map_err(|error| Fault::failed(format!("dsh made a wrong Kubernetes object: {error}.")))
}

fn annotation<'a>(pod: &'a Pod, name: &str) -> Option<&'a String> {
    pod.metadata.annotations.as_ref()?.get(name)
}

#[async_trait]
impl Sandbox for PodSandbox {
    async fn inspect(&self) -> Result<Inspection> {
        let Some(pod) = self.pod().await?.filter(|pod| Stage::of(pod) == Stage::Running) else {
            let state = if self.has_claim().await? { SandboxState::Stopped } else { SandboxState::Missing };
            return Ok(Inspection { state, id: None, warnings: Vec::new() });
        };
        let is_outdated = annotation(&pod, SETTINGS_ANNOTATION) != Some(&self.objects().digest());
        let outdated = is_outdated
            .then(|| format!("Its settings have changed; `dsh rebuild {}` applies them.", self.project.name));
        Ok(Inspection {
            state: SandboxState::Running,
            id: Some(self.name.clone()),
            warnings: outdated.into_iter().collect(),
        })
    }

    /// The node gets the image.
    async fn fetch(&self, _: Progress<'_>) -> Result<()> {
        Ok(())
    }

    async fn start(&self) -> Result<()> {
        let is_of_use = |pod: &Pod| match Stage::of(pod) {
            Stage::Running => true,
            Stage::Over(_) => false,
            _ => annotation(pod, SETTINGS_ANNOTATION) == Some(&self.objects().digest()),
        };
        let pod = self.pod().await?;
        if matches!(pod.as_ref().map(Stage::of), Some(Stage::Over(why)) if why.starts_with("OOMKilled")) {
            let limit = self.project.settings.resources.memory;
            let notice = format!(
                "The sandbox ran out of memory (its limit is {limit}), and Kubernetes ended all that ran in it."
            );
            self.project.open_database()?.post_notice("memory", &notice)?;
        }
        if !pod.is_some_and(|pod| is_of_use(&pod)) {
            self.stop().await?;
            self.create().await?;
        }
        Ok(())
    }

    async fn ready(&self) -> Result<()> {
        self.await_running().await
    }

    /// A Pod that was made closed stays so until it is rebuilt.
    async fn fence(&self) -> Result<()> {
        let is_open = SandboxRecord::of(&self.project)?
            .and_then(|it| it.isolation)
            .is_some_and(|isolation| !isolation.closed);
        if is_open && self.cluster.policy.enforces_network_policy {
            self.update_policy().await
        } else {
            Ok(())
        }
    }

    fn has_old_helper(&self) -> Result<bool> {
        SandboxRecord::has_old_helper(&self.project)
    }

    async fn attach(&self) -> Result<Stream> {
        let (process, stream) = self.exec(MAIN, &[&helper_path(), "attach"]).await?;
        // Dropping it would end the stream.
        tokio::spawn(process.join());
        Ok(stream)
    }

    async fn finish_start(&self, helper: &Helper) -> Result<()> {
        packed::load_staged(helper, &self.project, FORKED).await
    }

    async fn disk(&self, _: &Project, helper: &Helper) -> Result<Box<dyn Disk>> {
        Ok(Box::new(PackedFolders {
            helper: helper.clone(),
            saved: &[packed::HOME],
            forked: FORKED,
            gaps: Some(GAPS),
        }))
    }

    async fn service_state(&self, name: &str) -> Result<ServiceState> {
        Ok(self.pod().await?.map_or(ServiceState::NotStarted, |pod| services::state(&pod, name)))
    }

    async fn check_service(&self, name: &str, command: &[String]) -> Result<bool> {
        let command: Vec<&str> = command.iter().map(String::as_str).collect();
        let (mut process, mut stream) = self.exec(&services::container_name(name), &command).await?;
        let _ = tokio::io::copy(&mut stream.from_helper, &mut tokio::io::sink()).await;
        let Some(status) = process.take_status() else { return Ok(false) };
        Ok(status.await.is_some_and(|status| status.status.as_deref() == Some("Success")))
    }

    async fn service_log(&self, name: &str) -> Result<String> {
        let container = Some(services::container_name(name));
        let options = LogParams {
            container,
            tail_lines: Some(20),
            limit_bytes: Some(64 << 10),
            ..LogParams::default()
        };
        self.cluster.ask("read a service's log", self.cluster.api::<Pod>().logs(&self.name, &options)).await
    }

    async fn stop(&self) -> Result<()> {
        let pods = self.cluster.api::<Pod>();
        let options = DeleteParams::default();
        let started = Instant::now();
        self.cluster.ask("delete the Pod", unless(NOT_FOUND, pods.delete(&self.name, &options))).await?;
        while self.pod().await?.is_some() {
            if started.elapsed() > DELETE_PATIENCE {
                return Err(Fault::unavailable(format!(
                    "Kubernetes is still deleting the Pod {}. Try again later.",
                    self.name
                )));
            }
            tokio::time::sleep(POLL).await;
        }
        SandboxRecord::of(&self.project)?
            .map_or(Ok(()), |record| SandboxRecord { isolation: None, ..record }.note(&self.project))
    }

    /// The claim stays, as a workspace on the host does.
    async fn remove(&self, _: Extent) -> Result<()> {
        self.stop().await?;
        self.remove_policy().await
    }
}
