//! What a project's container looks like.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, DeviceRequest, HealthConfig, HostConfig,
    HostConfigLogConfig, Mount, MountType, SystemInfo,
};
use dsh_backend::container::{CAPABILITIES, SCRATCH_FOLDERS};
use dsh_base::{Fault, Result, ids};
use dsh_project::{Bind, Project};
use dsh_protocol::{HELPER_PATH, HOME_DIR, STATE_DIR};
use dsh_settings::{Gpus, Isolation, Privileges, Profile, Resources};
use serde_json::json;

use crate::network::NETWORK;
use crate::quirks::{lacks_ipv6_loopback, reaching_workspace, user};

pub const DATA_LABEL: &str = "dsh.data";
const USER_LABEL: &str = "dsh.user";
const PROJECT_LABEL: &str = "dsh.project";

/// A digest of the settings that a container cannot change after it is made.
const SETTINGS_LABEL: &str = "dsh.settings";

const ISOLATION_LABEL: &str = "dsh.walls";

/// A digest of the mounts that guard the person's git, if there are any.
pub const GUARDS_LABEL: &str = "dsh.guards";

/// The sources and targets of its binds. Podman does not report them as they were given, and Docker Desktop may not.
const BINDS_LABEL: &str = "dsh.binds";

const IPV6_SYSCTL: &str = "net.ipv6.conf.lo.disable_ipv6";

pub struct Spec {
    pub name: String,
    pub labels: HashMap<String, String>,
    hostname: String,
    /// Lines for `/etc/hosts`, which the helper of a strict container cannot write.
    hosts: Vec<String>,
    resources: Resources,
    pub gpus: Option<Gpus>,
    pub isolation: Isolation,
    digest: String,
}

impl Spec {
    pub fn of(project: &Project) -> Self {
        let image = project.settings.image();
        let resources = project.settings.resources;
        let gpus = project.settings.gpus.clone();
        let isolation = project.settings.security.isolation();
        let labels = [
            (DATA_LABEL, project.data.top_id()),
            (USER_LABEL, project.data.user()),
            (PROJECT_LABEL, project.name.as_str()),
        ];
        let fixed = json!([image, project.wanted_binds(), resources, gpus, isolation]).to_string();
        Self {
            name: format!("dsh-{}-{}", project.name, project.data.id()),
            labels: labels.map(|(label, value)| (label.to_owned(), value.to_owned())).into(),
            hostname: project.name.hostname(),
            hosts: project
                .settings
                .host_names()
                .iter()
                .map(|(name, address)| format!("{name}:{address}"))
                .collect(),
            digest: ids::digest((fixed + &project.settings.setup.join("\0")).as_bytes()),
            resources,
            gpus,
            isolation,
        }
    }

    /// The home folder's, and the helper's.
    pub fn volumes(&self) -> [String; 2] {
        ["home", "state"].map(|purpose| format!("{}-{purpose}", self.name))
    }

    pub fn owns(&self, container: &ContainerInspectResponse) -> bool {
        self.labels.iter().all(|(name, value)| label(container, name) == Some(value))
    }

    /// Whether the container was made from the present settings.
    pub fn describes(&self, container: &ContainerInspectResponse) -> bool {
        label(container, SETTINGS_LABEL) == Some(&self.digest)
    }

    /// Docker's own refusal does not say what there is.
    pub fn check_runtime(&self, engine: &SystemInfo) -> Result<()> {
        let mut known: Vec<&str> =
            engine.runtimes.iter().flat_map(HashMap::keys).map(String::as_str).collect();
        known.sort_unstable();
        match self.isolation.runtime.as_deref().filter(|wanted| !known.contains(wanted)) {
            None => Ok(()),
            Some(wanted) => Err(Fault::unsupported(format!(
                "Docker has no runtime {wanted:?}, only {}. Add it to Docker's daemon.json, \
                 or change security.runtime.",
                known.join(", ")
            ))),
        }
    }

    /// The binds' sources are as the engine sees them.
    pub fn container(
        &self,
        image: &str,
        binds: Vec<Bind>,
        guards_digest: Option<String>,
        engine: &SystemInfo,
    ) -> ContainerCreateBody {
        let mut body = self.helper(image, "init", engine);
        let labels = body.labels.get_or_insert_default();
        let host = body.host_config.get_or_insert_default();
        labels.insert(SETTINGS_LABEL.to_owned(), self.digest.clone());
        labels.insert(ISOLATION_LABEL.to_owned(), json!(self.isolation).to_string());
        labels.extend(guards_digest.map(|digest| (GUARDS_LABEL.to_owned(), digest)));
        let ends = binds.iter().map(|bind| (bind.source.to_string_lossy(), &bind.target));
        labels.insert(BINDS_LABEL.to_owned(), json!(ends.collect::<Vec<_>>()).to_string());
        let binds = binds.into_iter().map(|Bind { source, target, read_only, .. }| {
            mount(MountType::BIND, source.display().to_string(), target, read_only)
        });
        host.mounts.get_or_insert_default().extend(binds);
        host.device_requests = self.gpus.as_ref().map(|gpus| vec![device_request(gpus)]);
        host.sysctls = lacks_ipv6_loopback(engine).then(|| [(IPV6_SYSCTL.to_owned(), "0".to_owned())].into());
        let hosts = host.extra_hosts.insert(self.hosts.clone());
        if self.isolation.closed {
            // `sudo` looks the name up.
            hosts.push(format!("{}:127.0.1.1", self.hostname));
        } else {
            host.network_mode = Some(NETWORK.to_owned());
        }
        if let Some(Privileges { privileged, cap_add, security_opt }) = self.isolation.privileges.clone() {
            host.privileged = Some(privileged);
            host.cap_drop.take_if(|_| privileged);
            host.cap_add.get_or_insert_default().extend(cap_add);
            host.security_opt.get_or_insert_default().extend(security_opt);
        }
        if self.isolation.profile == Profile::Strict {
            let is_free = |folder: &&str| {
                host.mounts.iter().flatten().all(|mount| mount.target.as_deref() != Some(folder))
            };
            let scratch = SCRATCH_FOLDERS.into_iter().filter(is_free);
            host.tmpfs =
                Some(scratch.map(|folder| (folder.to_owned(), "rw,exec,mode=1777".to_owned())).collect());
            host.cap_add = None;
            host.readonly_rootfs = Some(true);
            host.security_opt.get_or_insert_default().push("no-new-privileges".to_owned());
            body.user = Some(user(engine));
        }
        body
    }

    pub fn preparer(&self, image: &str, engine: &SystemInfo) -> ContainerCreateBody {
        self.helper(image, "prepare", engine)
    }

    /// A container that may change the network of the project's, and nothing else.
    pub fn fencer(
        &self,
        image: &str,
        [program, role, rules]: [String; 3],
        engine: &SystemInfo,
    ) -> ContainerCreateBody {
        ContainerCreateBody {
            entrypoint: Some(vec![program]),
            cmd: Some(vec![role, rules]),
            host_config: Some(HostConfig {
                network_mode: Some(format!("container:{}", self.name)),
                runtime: self.isolation.runtime.clone(),
                cap_drop: Some(vec!["ALL".to_owned()]),
                cap_add: Some(vec!["NET_ADMIN".to_owned()]),
                init: Some(false),
                log_config: Some(short_log()),
                ..reaching_workspace(HostConfig::default(), engine)
            }),
            ..self.as_root(image)
        }
    }

    /// Whatever the image says about how to run, stop and check itself does not apply.
    fn as_root(&self, image: &str) -> ContainerCreateBody {
        ContainerCreateBody {
            image: Some(image.to_owned()),
            labels: Some(self.labels.clone()),
            user: Some("0:0".to_owned()),
            working_dir: Some("/".to_owned()),
            stop_signal: Some("SIGTERM".to_owned()),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".to_owned()]),
                ..HealthConfig::default()
            }),
            ..ContainerCreateBody::default()
        }
    }

    /// A container with the volumes and no network, which runs the helper in a role.
    fn helper(&self, image: &str, role: &str, engine: &SystemInfo) -> ContainerCreateBody {
        let volumes = self.volumes().into_iter().zip([HOME_DIR, STATE_DIR]);
        let volumes = volumes.map(|(name, target)| mount(MountType::VOLUME, name, target.to_owned(), false));
        ContainerCreateBody {
            hostname: Some(self.hostname.clone()),
            entrypoint: Some(vec![HELPER_PATH.to_owned()]),
            cmd: Some(vec![role.to_owned(), user(engine)]),
            host_config: Some(HostConfig {
                mounts: Some(volumes.collect()),
                network_mode: Some("none".to_owned()),
                runtime: self.isolation.runtime.clone(),
                cap_drop: Some(vec!["ALL".to_owned()]),
                cap_add: Some(CAPABILITIES.map(str::to_owned).into()),
                ..reaching_workspace(limited(self.resources, engine), engine)
            }),
            ..self.as_root(image)
        }
    }
}

pub fn digest_of_guards(guards: &[Bind]) -> Option<String> {
    (!guards.is_empty()).then(|| ids::digest(json!(guards).to_string().as_bytes()))
}

/// Each is a source and a target. A container from before the label has only the engine's word.
pub fn binds_of(container: &ContainerInspectResponse) -> Vec<(String, String)> {
    label(container, BINDS_LABEL).and_then(|binds| serde_json::from_str(binds).ok()).unwrap_or_else(|| {
        let mounts = container.host_config.iter().flat_map(|config| config.mounts.iter().flatten());
        let binds = mounts.filter(|mount| mount.typ == Some(MountType::BIND));
        binds.filter_map(|mount| mount.source.clone().zip(mount.target.clone())).collect()
    })
}

pub fn isolation_of(container: &ContainerInspectResponse) -> Isolation {
    label(container, ISOLATION_LABEL)
        .and_then(|isolation| serde_json::from_str(isolation).ok())
        .unwrap_or_default()
}

pub fn mount(kind: MountType, source: String, target: String, read_only: bool) -> Mount {
    Mount {
        typ: Some(kind),
        source: Some(source),
        target: Some(target),
        read_only: Some(read_only),
        ..Mount::default()
    }
}

fn device_request(gpus: &Gpus) -> DeviceRequest {
    let (count, device_ids) = match gpus {
        Gpus::All => (Some(-1), None),
        Gpus::Count(count) => (Some(*count), None),
        Gpus::Named(ids) => (None, Some(ids.clone())),
    };
    DeviceRequest {
        count,
        device_ids,
        capabilities: Some(vec![vec!["gpu".to_owned()]]),
        ..DeviceRequest::default()
    }
}

pub fn limited(resources: Resources, engine: &SystemInfo) -> HostConfig {
    let memory = Some(resources.memory.as_u64().try_into().unwrap_or(i64::MAX));
    // An engine without a controller ignores the other limits, but refuses this one.
    let cpus =
        engine.ncpu.filter(|_| engine.cpu_cfs_quota != Some(false)).map(|all| resources.cpus.min(all as f64));
    HostConfig {
        memory,
        memory_swap: memory,
        nano_cpus: cpus.map(|cpus| (cpus * 1e9) as i64),
        pids_limit: Some(resources.most_processes().into()),
        init: Some(false),
        log_config: Some(short_log()),
        ..HostConfig::default()
    }
}

fn short_log() -> HostConfigLogConfig {
    let options = HashMap::from([("max-size".to_owned(), "1m".to_owned())]);
    HostConfigLogConfig { typ: Some("json-file".to_owned()), config: Some(options) }
}

pub fn label<'a>(container: &'a ContainerInspectResponse, name: &str) -> Option<&'a String> {
    container.config.as_ref()?.labels.as_ref()?.get(name)
}
