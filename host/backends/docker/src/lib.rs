//! The Docker backend: a container for each project.

mod archives;
mod build;
mod build_proxy;
mod compiler;
mod disk;
mod doctor;
mod engine;
mod exec;
mod fence;
mod home;
mod images;
mod network;
mod quirks;
mod renewal;
mod sandbox;
mod service_data;
mod services;
mod siblings;
mod spec;
mod strict;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
pub use compiler::BuilderContainer;
use dsh_backend::images::Images;
use dsh_backend::{Backend, Findings, Sandbox};
use dsh_base::Result;
use dsh_project::{Blueprint, Project};
use dsh_settings::{BackendKind, Config, DefaultWorkspace, Features};
pub use engine::Engine;
pub use images::Recipe;

static FEATURES: Features = Features {
    name: "docker",
    no_programs: None,
    has_images: true,
    has_own_network: true,
    mounts_host_folders: true,
    default_workspace: DefaultWorkspace::HostFolder,
    outlives_keeper: true,
    template: include_str!("project.toml"),
    lacks: &["limits"],
    objection: |_| None,
    shares_network: |_| false,
};

pub struct Docker;

#[async_trait]
impl Backend for Docker {
    fn kind(&self) -> BackendKind {
        BackendKind(&FEATURES)
    }

    /// Even an engine that is asleep counts, or a restart of the machine would change what new projects get.
    fn is_at_hand(&self) -> bool {
        dsh_machine::has_engine()
    }

    async fn probe(&self, _: &Config, _: &Blueprint) -> Result<()> {
        Engine::connect().await.map(drop)
    }

    async fn open(&self, project: &Project) -> Result<Arc<dyn Sandbox>> {
        Ok(Arc::new(sandbox::Container::open(project).await?))
    }

    async fn images(&self) -> Result<Option<Box<dyn Images>>> {
        Ok(Some(Box::new(Engine::connect().await?)))
    }

    async fn examine(&self, _: &Config, is_in_use: bool, findings: &mut Findings) -> bool {
        doctor::examine(findings, is_in_use).await.is_some()
    }

    fn network_caveat(&self, project: &Project) -> Option<String> {
        let runtime = project
            .settings
            .security
            .isolation()
            .runtime
            .filter(|runtime| !["runc", "crun"].contains(&&**runtime))?;
        Some(format!("Unless the runtime {runtime} has Linux's routing rules"))
    }

    async fn forget_disk(&self, folder: &Path) -> Result<()> {
        disk::forget_disk(folder).await
    }

    async fn describe_own_container(&self, container: &mut dsh_machine::Container) {
        if let Ok(engine) = Engine::connect().await {
            engine.complete(container).await;
        }
    }
}
