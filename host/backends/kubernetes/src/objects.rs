//! What a project is in a cluster: a Pod, a volume claim and a network policy, all of one name.

use std::net::IpAddr;

use dsh_backend::container::{CAPABILITIES, SCRATCH_FOLDERS};
use dsh_base::ids;
use dsh_project::Project;
use dsh_protocol::sandbox::AddressRule;
use dsh_protocol::{HOME_DIR, POD_SETUP_DIR, POD_VOLUME_DIR, STATE_DIR, WORKSPACE_DIR};
use dsh_settings::{ClusterPolicy, Gpus, Profile};
use serde_json::{Value, json};

pub const MAIN: &str = "sandbox";
pub const INIT: &str = "setup";

/// A digest of the settings that the Pod was made from.
pub const SETTINGS_ANNOTATION: &str = "dsh.settings";
pub const ISOLATION_ANNOTATION: &str = "dsh.walls";

const USER: u32 = 1000;

/// No registry need have the helper: the init container waits until dsh has copied it in.
const AWAIT_HELPER: &str = r#"until [ -e "$0" ]; do sleep 0.05 || sleep 1; done; exec "$0" "$@""#;

pub fn helper_path() -> String {
    format!("{POD_SETUP_DIR}/dsh-helper")
}

pub struct Objects<'a> {
    pub project: &'a Project,
    pub policy: &'a ClusterPolicy,
}

/// The same for a later project of that name, which thus gets the workspace.
pub fn name_of(project: &Project) -> String {
    let slug: String = project.name.as_str().replace('_', "-").chars().take(40).collect();
    format!("dsh-{slug}-{}{}", project.data.id(), &ids::digest(project.name.as_str().as_bytes())[..6])
}

impl Objects<'_> {
    fn metadata(&self) -> Value {
        let project = self.project;
        let name = name_of(self.project);
        json!({
            "name": name,
            "labels": { "app.kubernetes.io/managed-by": "dsh", "dsh.data": project.data.top_id(), "dsh.sandbox": name },
            "annotations": { "dsh.user": project.data.user(), "dsh.project": project.name.as_str() },
        })
    }

    pub fn claim(&self) -> Value {
        let size = json!({ "requests": { "storage": self.policy.storage_size.0.to_string() } });
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": self.policy.storage_class,
            "resources": size,
        });
        json!({ "metadata": self.metadata(), "spec": spec })
    }

    /// Nothing comes in, since tunnels take the exec stream.
    pub fn network_policy(&self) -> Value {
        let security = &self.project.settings.security;
        let selector = json!({ "matchLabels": { "dsh.sandbox": name_of(self.project) } });
        let mut egress = Vec::new();
        if !security.isolation().closed {
            let range = |rule: &AddressRule| format!("{}/{}", rule.start, rule.bits);
            let private: Vec<_> =
                security.address_rules().into_iter().filter(|rule| !rule.is_allowed).collect();
            let all_but_private =
                [("0.0.0.0/0", 0, true), ("2000::/3", 3, false)].map(|(all, bits, is_v4)| {
                    let is_inside = |rule: &&AddressRule| match rule.start {
                        IpAddr::V4(_) => is_v4,
                        IpAddr::V6(start) => !is_v4 && start.to_bits() >> 125 == 1,
                    };
                    let except: Value =
                        private.iter().filter(is_inside).filter(|rule| rule.bits > bits).map(range).collect();
                    json!({ "ipBlock": { "cidr": all, "except": except } })
                });
            let named = security
                .private_exceptions()
                .into_iter()
                .flatten()
                .map(|cidr| json!({ "ipBlock": { "cidr": cidr } }));
            egress.push(json!({ "to": all_but_private.into_iter().chain(named).collect::<Value>() }));
            // Where the cluster's resolver is, only its operator knows.
            egress.push(
                json!({ "ports": [{ "port": 53, "protocol": "UDP" }, { "port": 53, "protocol": "TCP" }] }),
            );
        }
        let spec = json!({ "podSelector": selector, "policyTypes": ["Ingress", "Egress"], "egress": egress });
        json!({ "metadata": self.metadata(), "spec": spec })
    }

    pub fn digest(&self) -> String {
        ids::digest(self.pod_spec().to_string().as_bytes())
    }

    pub fn pod(&self) -> Value {
        let mut metadata = self.metadata();
        metadata["annotations"][SETTINGS_ANNOTATION] = self.digest().into();
        metadata["annotations"][ISOLATION_ANNOTATION] =
            json!(self.project.settings.security.isolation()).to_string().into();
        json!({ "metadata": metadata, "spec": self.pod_spec() })
    }

    fn pod_spec(&self) -> Value {
        let settings = &self.project.settings;
        let id = &self.project.record.id;
        let user = format!("{USER}:{USER}");
        let isolation = settings.security.isolation();
        let strict = isolation.profile == Profile::Strict;
        let sealed = isolation.closed && !self.policy.enforces_network_policy;
        let as_root = |capabilities: &[&str]| {
            json!({
                "runAsUser": 0,
                "runAsGroup": 0,
                "capabilities": { "drop": ["ALL"], "add": capabilities },
            })
        };
        let as_user = json!({
            "runAsUser": USER, "runAsGroup": USER, "runAsNonRoot": true, "capabilities": { "drop": ["ALL"] },
            "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
        });
        let setup_rights = match (sealed, strict) {
            (true, _) => as_root(&["CHOWN", "DAC_OVERRIDE", "NET_ADMIN"]),
            (false, true) => as_user.clone(),
            (false, false) => as_root(&["CHOWN", "DAC_OVERRIDE"]),
        };

        let mount = |volume: &str, part: &str, path: &str| {
            json!({
                "name": volume,
                "subPath": part,
                "mountPath": path,
            })
        };
        let fixed = |part: &str, path: &str| {
            json!({
                "name": "setup",
                "subPath": part,
                "mountPath": path,
                "readOnly": true,
            })
        };
        let mut mounts = vec![
            mount("files", "workspace", WORKSPACE_DIR),
            mount("files", &format!("{id}/home"), HOME_DIR),
            mount("files", &format!("{id}/state"), STATE_DIR),
            fixed("", POD_SETUP_DIR),
        ];
        if strict {
            mounts.extend(["passwd", "group"].map(|name| fixed(name, &format!("/etc/{name}"))));
            mounts.extend(SCRATCH_FOLDERS.map(|folder| mount("scratch", "", folder)));
        }
        let cpu_millis = (settings.resources.cpus * 1000.0) as u64;
        let limits = json!({
            "memory": settings.resources.memory.0.to_string(),
            "cpu": format!("{cpu_millis}m"),
            "ephemeral-storage": self.policy.storage_size.0.to_string(),
        });
        // A sandbox is mostly idle, so it reserves little of what it may use.
        let resources = json!({
            "limits": limits,
            "requests": { "memory": "32Mi", "cpu": "10m", "ephemeral-storage": "0" },
        });
        let container = |name: &str, command: Value, rights: Value, mounts: Vec<Value>| {
            json!({
                "name": name,
                "image": settings.image(),
                "imagePullPolicy": "IfNotPresent",
                "command": command,
                "workingDir": "/",
                "securityContext": rights,
                "volumeMounts": mounts,
                "resources": resources,
                "terminationMessagePolicy": "FallbackToLogsOnError",
            })
        };
        let mut lay_out = json!([
            "sh",
            "-c",
            AWAIT_HELPER,
            helper_path(),
            "lay-out",
            user,
            id,
            if sealed { "sealed" } else { "open" }
        ]);
        if let Some(words) = lay_out.as_array_mut() {
            words.extend(crate::services::data_folders(self.project).map(Value::from));
        }
        let setup = container(
            INIT,
            lay_out,
            setup_rights,
            vec![mount("files", "", POD_VOLUME_DIR), mount("setup", "", POD_SETUP_DIR)],
        );
        let mut main = container(
            MAIN,
            json!([helper_path(), "init", user]),
            if strict { as_user } else { as_root(&CAPABILITIES) },
            mounts,
        );
        if let Some(Gpus::Count(count)) = settings.gpus {
            main["resources"]["limits"]["nvidia.com/gpu"] = count.to_string().into();
        }
        let pull_secrets: Value =
            self.policy.image_pull_secrets.iter().map(|name| json!({ "name": name })).collect();
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let mut spec = json!({
            "initContainers": ([vec![setup], crate::services::containers(self.project, &resources)].concat()),
            "containers": [main],
            "volumes": [
                { "name": "files", "persistentVolumeClaim": { "claimName": name_of(self.project) } },
                { "name": "setup", "emptyDir": {} },
                { "name": "scratch", "emptyDir": { "medium": "Memory" } },
            ],
            "hostname": self.project.name.hostname(),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 2,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "runtimeClassName": isolation.runtime,
            "imagePullSecrets": pull_secrets,
            "nodeSelector": { "kubernetes.io/os": "linux", "kubernetes.io/arch": architecture },
            "securityContext": {
                "seccompProfile": { "type": "RuntimeDefault" },
                "fsGroup": (strict && !sealed).then_some(USER),
                "fsGroupChangePolicy": "OnRootMismatch",
            },
        });
        let hosts = self.project.settings.host_names();
        if !hosts.is_empty() {
            spec["hostAliases"] =
                hosts.iter().map(|(name, address)| json!({ "ip": address, "hostnames": [name] })).collect();
        }
        if settings.services.values().any(|service| service.image.is_some()) {
            spec["terminationGracePeriodSeconds"] = 10.into();
        }
        spec
    }
}
