//! What a project's container looks like.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, HealthConfig, HostConfig, HostConfigLogConfig, Mount,
    MountType, SystemInfo,
};
use dsh_protocol::{HELPER_PATH, HOME_DIR, STATE_DIR};
use serde_json::json;

use super::network::NETWORK;
use crate::project::{Bind, Project};
use crate::settings::Resources;
use crate::stored;

pub const DATA_LABEL: &str = "dsh.data";
const PROJECT_LABEL: &str = "dsh.project";

/// A digest of the settings that a container cannot change after it is made.
const SETTINGS_LABEL: &str = "dsh.settings";

const IPV6_SYSCTL: &str = "net.ipv6.conf.lo.disable_ipv6";

pub struct Spec {
    pub name: String,
    pub labels: HashMap<String, String>,
    hostname: String,
    image: String,
    resources: Resources,
    digest: String,
}

impl Spec {
    pub fn of(project: &Project) -> Self {
        let (image, resources) = (super::image_of(project).to_owned(), project.settings.resources);
        let labels = [(DATA_LABEL, project.data.id()), (PROJECT_LABEL, project.name.as_str())];
        Self {
            name: format!("dsh-{}-{}", project.name, project.data.id()),
            labels: labels.map(|(label, value)| (label.to_owned(), value.to_owned())).into(),
            hostname: project.name.as_str().replace('_', "-").chars().take(63).collect(),
            digest: stored::digest(json!([image, project.wanted_binds(), resources]).to_string().as_bytes()),
            image,
            resources,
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

    pub fn container(&self, binds: Vec<Bind>, engine: &SystemInfo) -> ContainerCreateBody {
        let mount = |kind, source: String, target: String, read_only| Mount {
            typ: Some(kind),
            source: Some(source),
            target: Some(target),
            read_only: Some(read_only),
            ..Mount::default()
        };
        let volumes = self.volumes().into_iter().zip([HOME_DIR, STATE_DIR]);
        let volumes = volumes.map(|(name, target)| mount(MountType::VOLUME, name, target.to_owned(), false));
        let binds = binds.into_iter().map(|bind| {
            mount(MountType::BIND, bind.source.display().to_string(), bind.target, bind.read_only)
        });
        let mut labels = self.labels.clone();
        labels.insert(SETTINGS_LABEL.to_owned(), self.digest.clone());
        ContainerCreateBody {
            image: Some(self.image.clone()),
            hostname: Some(self.hostname.clone()),
            labels: Some(labels),
            // Whatever the image says about how to run, stop and check itself does not apply.
            user: Some("0:0".to_owned()),
            entrypoint: Some(vec![HELPER_PATH.to_owned()]),
            cmd: Some(vec!["init".to_owned(), user(engine)]),
            working_dir: Some("/".to_owned()),
            stop_signal: Some("SIGTERM".to_owned()),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".to_owned()]),
                ..HealthConfig::default()
            }),
            host_config: Some(HostConfig {
                mounts: Some(volumes.chain(binds).collect()),
                network_mode: Some(NETWORK.to_owned()),
                sysctls: lacks_ipv6_loopback(engine)
                    .then(|| [(IPV6_SYSCTL.to_owned(), "0".to_owned())].into()),
                ..limited(self.resources, engine)
            }),
            ..ContainerCreateBody::default()
        }
    }
}

pub fn limited(resources: Resources, engine: &SystemInfo) -> HostConfig {
    let memory = Some(resources.memory.as_u64().try_into().unwrap_or(i64::MAX));
    // An engine without a controller ignores the other limits, but refuses this one.
    let cpus =
        engine.ncpu.filter(|_| engine.cpu_cfs_quota != Some(false)).map(|all| resources.cpus.min(all as f64));
    let log_options = HashMap::from([("max-size".to_owned(), "1m".to_owned())]);
    HostConfig {
        memory,
        memory_swap: memory,
        nano_cpus: cpus.map(|cpus| (cpus * 1e9) as i64),
        pids_limit: Some(resources.processes.into()),
        init: Some(false),
        log_config: Some(HostConfigLogConfig {
            typ: Some("json-file".to_owned()),
            config: Some(log_options),
        }),
        ..HostConfig::default()
    }
}

/// Before version 26 Docker turns `::1` off. A kernel without IPv6 would refuse to turn it on.
fn lacks_ipv6_loopback(engine: &SystemInfo) -> bool {
    let major =
        engine.server_version.as_deref().and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    major.is_some_and(|major| major < 26) && std::path::Path::new("/proc/sys/net/ipv6").exists()
}

/// The container's user who is the host's user. A rootless engine maps root to them.
fn user(engine: &SystemInfo) -> String {
    if engine.security_options.iter().flatten().any(|option| option.contains("name=rootless")) {
        return "0:0".to_owned();
    }
    format!("{}:{}", rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw())
}

fn label<'a>(container: &'a ContainerInspectResponse, name: &str) -> Option<&'a String> {
    container.config.as_ref()?.labels.as_ref()?.get(name)
}
