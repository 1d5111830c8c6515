//! The `projects` plugin: the life cycle of projects.

mod briefing;

use dsh_sdk::projects::{self, State, Summary};
use dsh_sdk::{Project, Reply, Result, Value, json};
use serde::Deserialize;

dsh_sdk::plugin!("../plugin.json", {
    "list_projects" => list_projects,
    "create_project" => create_project,
    "start_project" => start_project,
    "stop_project" => stop_project,
    "project_status" => project_status,
});

#[derive(Deserialize)]
struct Create {
    project_name: String,
}

fn list_projects(_: Value, project: &Project) -> Result<Reply> {
    let all = projects::list(project)?;
    let lines: Vec<String> =
        all.iter().map(|each| [vec![headline(each)], warnings(each)].concat().join("\n")).collect();
    let text = match lines.is_empty() {
        true => "No projects yet. The project `default` is made when a tool first needs it.".to_owned(),
        false => lines.join("\n"),
    };
    Ok(Reply::new(text, json!({ "projects": all.iter().map(fields).collect::<Value>() })))
}

fn create_project(args: Create, project: &Project) -> Result<Reply> {
    let created = projects::create(project, &args.project_name)?;
    let kind = if created.backend == "virtual" {
        " as virtual: an embedded shell, with no real programs"
    } else {
        ""
    };
    Ok(Reply::new(format!("Created{kind}. Pass it as project_name to other tools."), fields(&created)))
}

fn start_project(_: Value, project: &Project) -> Result<Reply> {
    Ok(status(project, &projects::start(project)?))
}

fn stop_project(_: Value, project: &Project) -> Result<Reply> {
    let stopped = projects::stop(project)?;
    let text = match warnings(&stopped) {
        warnings if warnings.is_empty() => "Stopped. Files and sessions are kept.".to_owned(),
        warnings => format!("Stopped.\n{}", warnings.join("\n")),
    };
    Ok(Reply::new(text, fields(&stopped)))
}

fn project_status(_: Value, project: &Project) -> Result<Reply> {
    Ok(status(project, &projects::status(project)?))
}

fn status(project: &Project, summary: &Summary) -> Reply {
    let mount = |(path, read_only): &(String, bool)| {
        format!("{path}{}", if *read_only { " (read-only)" } else { "" })
    };
    let mut lines = vec![headline(summary)];
    lines.extend(summary.sandbox_id.iter().map(|id| format!("container: {id}")));
    lines.push(format!("working directory: {}", summary.working_directory));
    if summary.mounts.iter().any(|(path, read_only)| *read_only || *path != summary.working_directory) {
        lines.push(format!("mounts: {}", summary.mounts.iter().map(mount).collect::<Vec<_>>().join(", ")));
    }
    if summary.backend == "virtual" {
        lines.push("embedded shell: a subset of Python, and no real programs or network".to_owned());
    }
    lines.extend(warnings(summary));
    let mut fields = fields(summary);
    briefing::add(project, summary, &mut lines, &mut fields);
    Reply::new(lines.join("\n"), fields)
}

fn headline(summary: &Summary) -> String {
    let runs_on = if summary.image.is_empty() { &summary.backend } else { &summary.image };
    let facts = [state(summary), runs_on, &summary.description];
    format!(
        "{}: {}",
        summary.name,
        facts.into_iter().filter(|fact| !fact.is_empty()).collect::<Vec<_>>().join(", ")
    )
}

fn warnings(summary: &Summary) -> Vec<String> {
    summary.warnings.iter().map(|warning| format!("warning: {warning}")).collect()
}

fn state(summary: &Summary) -> &'static str {
    match summary.state {
        State::Running => "running",
        State::Stopped => "stopped",
        State::Missing => "not started",
        State::Unknown => "unknown",
    }
}

fn fields(summary: &Summary) -> Value {
    let mounts =
        summary.mounts.iter().map(|(path, read_only)| json!({ "path": path, "readonly": read_only }));
    json!({
        "name": summary.name,
        "description": summary.description,
        "status": if summary.state == State::Missing { "missing" } else { state(summary) },
        "backend": summary.backend,
        "image": summary.image,
        "container_id": summary.sandbox_id,
        "working_directory": summary.working_directory,
        "mounts": mounts.collect::<Value>(),
        "warnings": summary.warnings,
    })
}
