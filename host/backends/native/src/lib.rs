//! The native backend: the helper in bubblewrap's namespaces, with the machine's own programs. It works only on Linux.

mod bubblewrap;
mod control_group;
mod layout;
mod sandbox;
mod toolchains;
mod trial;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use dsh_backend::{Backend, Findings, Level, Sandbox};
use dsh_base::Result;
use dsh_project::{Blueprint, Project};
use dsh_settings::{BackendKind, Config, DefaultWorkspace, Features, Settings};

static FEATURES: Features = Features {
    name: "native",
    no_programs: None,
    has_images: false,
    has_own_network: false,
    mounts_host_folders: true,
    default_workspace: DefaultWorkspace::HostFolder,
    outlives_keeper: true,
    template: include_str!("project.toml"),
    lacks: &["image", "limits", "setup", "gpus", "security.privileges", "security.runtime"],
    objection,
    shares_network: |_| false,
};

fn objection(settings: &Settings) -> Option<&'static str> {
    let mut targets =
        settings.mounts.iter().map(|mount| &*mount.container).chain([settings.workspace_path()]);
    // The last is `/tmp` again.
    let saved = sandbox::SAVED.iter().map(|(_, saved)| *saved).chain(["/var/tmp"]);
    let is_saved = |target: &str| saved.clone().any(|saved| Path::new(target).starts_with(saved));
    if settings.services.values().any(|service| service.image.is_some()) {
        Some("a service is a `command`, and has no `image`")
    } else if targets.any(is_saved) {
        Some("nothing can be mounted in /home/agent, /tmp or /var/tmp, which a restore replaces whole")
    } else {
        None
    }
}

pub struct Native;

#[async_trait]
impl Backend for Native {
    fn kind(&self) -> BackendKind {
        BackendKind(&FEATURES)
    }

    fn is_at_hand(&self) -> bool {
        trial::outcome().is_ok()
    }

    async fn probe(&self, _: &Config, _: &Blueprint) -> Result<()> {
        trial::outcome()
    }

    async fn open(&self, project: &Project) -> Result<Arc<dyn Sandbox>> {
        Ok(Arc::new(sandbox::NativeSandbox { project: project.clone() }))
    }

    async fn examine(&self, _: &Config, is_in_use: bool, findings: &mut Findings) -> bool {
        let is_only_choice =
            || dsh_backend::all().all(|other| !other.kind().has_images || !other.is_at_hand());
        match trial::outcome() {
            Ok(()) if is_in_use => {
                findings.add("native", Level::Ok, format!("bubblewrap works.{}", toolchains::advice()))
            }
            Err(fault) if is_in_use => findings.add("native", Level::Error, fault),
            Err(fault) if cfg!(target_os = "linux") && is_only_choice() => {
                findings.add("native", Level::Warning, fault)
            }
            _ => {}
        }
        true
    }
}
