//! `dsh status`: the Docker engine, which has the images, and the projects.

use dsh_backend::{SandboxState, Summary};
use dsh_backend_docker::Engine;
use dsh_base::Result;
use dsh_data::DataDir;
use dsh_environment::Origin;
use dsh_keeper::requests::ServiceReport;
use dsh_project::{Project, ProjectName};
use dsh_settings::{BackendKind, DEFAULT_IMAGE};
use serde_json::{Value, json};

use crate::console::{self, say};

const LOG_LINES: usize = 5;

#[derive(clap::Args)]
pub struct Status {
    /// Show only this project
    project: Option<ProjectName>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self, data: &DataDir) -> Result<()> {
        let names = match self.project {
            Some(name) => vec![Project::open_without_settings(data, &name)?.name],
            None => Project::names(data),
        };
        let engine = Engine::connect().await;
        let mut projects = Summary::of_all(data, &names).await;
        let mut services = Vec::new();
        for (name, summary) in names.iter().zip(&mut projects) {
            let project = Project::open(data, name);
            summary.warnings.extend(project.iter().filter_map(Origin::warning));
            services.push(match project {
                Ok(project) => {
                    dsh_keeper::services_of(&project, summary.state == SandboxState::Running).await
                }
                Err(_) => Vec::new(),
            });
        }
        let has_image = match &engine {
            Ok(engine) => engine.has_image(DEFAULT_IMAGE).await?,
            Err(_) => false,
        };
        if self.json {
            let docker = match &engine {
                Ok(engine) => {
                    json!({ "running": true, "version": engine.version, "address": engine.address })
                }
                Err(fault) => json!({ "running": false, "error": fault.message }),
            };
            let image = json!({ "name": DEFAULT_IMAGE, "exists": has_image });
            console::say_json(&json!({
                "data_dir": data.root().display().to_string(),
                "docker": docker,
                "image": image,
                "projects": projects.iter().zip(&services).map(with_services).collect::<Value>(),
            }));
            return Ok(());
        }

        say(format_args!("Data:   {}", data.root().display()));
        match &engine {
            Ok(engine) => {
                say(format_args!("Docker: {} at {}", engine.version, engine.address));
                say(format_args!(
                    "Image:  {DEFAULT_IMAGE}{}",
                    if has_image { "" } else { " is not built yet; run `dsh build`" }
                ));
            }
            Err(fault) if needs_engine(&projects) => say(format_args!("Docker: {fault}")),
            Err(_) => {}
        }
        if projects.is_empty() {
            say("\nNo projects yet.");
            return Ok(());
        }
        say("");
        let row = |each: &Summary| {
            vec![
                each.name.clone(),
                format!("{:?}", each.state).to_lowercase(),
                match each.image.is_empty() || is_elsewhere(each) {
                    true => format!("{} ({})", each.image, each.backend).trim_start().to_owned(),
                    false => each.image.clone(),
                },
                each.description.clone(),
            ]
        };
        let heading = ["PROJECT", "STATE", "IMAGE", "DESCRIPTION"].map(str::to_owned).to_vec();
        console::table(&std::iter::once(heading).chain(projects.iter().map(row)).collect::<Vec<_>>());
        for (project, services) in projects.iter().zip(&services) {
            project.limits.iter().for_each(|limits| say(format_args!("limits: {}: {limits}.", project.name)));
            for ServiceReport { name, what, state, log } in services {
                let lines: Vec<&str> = log.lines().collect();
                let end: String = lines[lines.len().saturating_sub(LOG_LINES)..]
                    .iter()
                    .map(|line| format!("\n    {line}"))
                    .collect();
                say(format_args!("service: {}: {name} ({what}): {state}{end}", project.name));
            }
            let is_news =
                |warning: &&String| engine.as_ref().err().is_none_or(|fault| fault.message != **warning);
            project
                .warnings
                .iter()
                .filter(is_news)
                .for_each(|warning| say(format_args!("warning: {}: {warning}", project.name)));
        }
        Ok(())
    }
}

fn is_elsewhere(project: &Summary) -> bool {
    project.backend.parse().is_ok_and(|kind: BackendKind| !kind.mounts_host_folders)
}

/// Whether one of these projects needs it, or the next would.
fn needs_engine(projects: &[Summary]) -> bool {
    let are_all_elsewhere = !projects.is_empty() && projects.iter().all(is_elsewhere);
    !are_all_elsewhere && (dsh_machine::has_engine() || projects.iter().any(|each| !each.image.is_empty()))
}

fn with_services((summary, services): (&Summary, &Vec<ServiceReport>)) -> Value {
    let mut fields = json!(summary);
    fields["services"] = json!(services);
    fields
}
