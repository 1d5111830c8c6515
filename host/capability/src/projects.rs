use dsh_base::Result;
use dsh_keeper::requests::{self, AfterStop};
use dsh_plugin::Capability::Projects;
use dsh_project::{Blueprint, Project};
use serde_json::json;

use crate::Scope;
use crate::bindings::projects::{Host, Service, State, Summary};
use crate::bindings::{Handle, Outcome};
use crate::scope::{done, entry};

impl Host for Scope {
    async fn list(&mut self, _: Handle) -> Outcome<Vec<Summary>> {
        let list = async {
            let mut names = Project::names(&self.call.data);
            names.retain(|name| dsh_gate::check_in_sight(name, self.call.pinned.as_ref()).is_ok());
            Ok(dsh_backend::Summary::of_all(&self.call.data, &names)
                .await
                .into_iter()
                .map(Summary::from)
                .collect())
        };
        self.query(Projects, entry("projects.list", "", json!({})), list).await
    }

    async fn create(&mut self, _: Handle, name: String) -> Outcome<Summary> {
        let config = &self.call.config;
        let project =
            self.create_project(&name, &Blueprint::new(config, dsh_backend::choose(config)?)).await?;
        let warning = dsh_backend::network_warning(&project);
        let mut summary = dsh_backend::Summary::of(&name, Ok(project)).await;
        summary.warnings.extend(warning);
        Ok(summary.into())
    }

    async fn status(&mut self, _: Handle) -> Outcome<Summary> {
        self.query(Projects, entry("projects.status", "", json!({})), self.summary()).await.map(Summary::from)
    }

    async fn services(&mut self, _: Handle) -> Outcome<Vec<Service>> {
        let project = self.project()?;
        let list = async {
            let is_running = !project.settings.services.is_empty()
                && self.summary().await?.state == dsh_backend::SandboxState::Running;
            Ok(dsh_keeper::services_of(project, is_running).await)
        };
        let reports =
            self.query(Projects, entry("projects.services", "", json!({})), list).await?.into_iter();
        Ok(reports
            .map(|requests::ServiceReport { name, what, state, log }| Service { name, what, state, log })
            .collect())
    }

    async fn start(&mut self, _: Handle) -> Outcome<Summary> {
        Ok(self.start_project().await?.into())
    }

    async fn stop(&mut self, _: Handle) -> Outcome<Summary> {
        self.stop_project().await?;
        Ok(self.summary().await?.into())
    }
}

impl Scope {
    /// Makes nothing unless the project could run.
    pub async fn create_project(&self, name: &str, blueprint: &Blueprint) -> Result<Project> {
        let create = async {
            dsh_gate::check_not_pinned(self.call.pinned.as_ref())?;
            let name = name.parse()?;
            dsh_backend::probe(&self.call.config, blueprint).await?;
            Project::create(&self.call.data, &name, blueprint)
        };
        self.effect(Projects, entry("projects.create", name, json!({})), create, done).await
    }

    pub async fn start_project(&self) -> Result<dsh_backend::Summary> {
        let start = async { self.keeper()?.call(requests::Start {}).await };
        self.effect(Projects, entry("projects.start", "", json!({})), start, done).await?;
        self.summary().await
    }

    pub async fn stop_project(&self) -> Result<()> {
        let stop = async { self.keeper()?.call(requests::Stop { then: AfterStop::Keep }).await };
        self.effect(Projects, entry("projects.stop", "", json!({})), stop, done).await
    }

    async fn summary(&self) -> Result<dsh_backend::Summary> {
        let project = self.project()?;
        Ok(dsh_backend::Summary::of(project.name.as_str(), Ok(project.clone())).await)
    }
}

impl From<dsh_backend::Summary> for Summary {
    fn from(summary: dsh_backend::Summary) -> Self {
        Self {
            name: summary.name,
            description: summary.description,
            backend: summary.backend,
            image: summary.image,
            state: match summary.state {
                dsh_backend::SandboxState::Running => State::Running,
                dsh_backend::SandboxState::Stopped => State::Stopped,
                dsh_backend::SandboxState::Missing => State::Missing,
                dsh_backend::SandboxState::Unknown => State::Unknown,
            },
            sandbox_id: summary.container_id,
            working_directory: summary.working_directory,
            has_agents_file: summary.has_agents_file,
            mounts: summary.mounts,
            warnings: summary.warnings,
        }
    }
}
