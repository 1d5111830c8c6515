//! `whoami`: the caller and the surroundings.

use dsh_sdk::{Project, Reply, Result, Value, json};

pub fn run(_: Value, project: &Project) -> Result<Reply> {
    let report = project.environment()?;
    let mut text = format!("user {}, project {}, backend {}", report.user_id, project.name(), report.backend);
    match report.allowed_hosts.as_deref() {
        None => {}
        Some([]) => text += "\nThere is no network.",
        Some([any]) if any == "*" => text += "\nThe network reaches any public host.",
        Some(hosts) => text += &format!("\nThe network reaches only: {}.", hosts.join(", ")),
    }
    if !report.secrets.is_empty() {
        text += &format!("\nSecrets, as variables for commands: {}.", report.secrets.join(", "));
    }
    project.network_notes()?.iter().for_each(|note| text += &format!("\n{note}"));
    if report.in_container {
        let facts = [&report.runtime, &report.orchestrator, &report.image];
        let facts: Vec<&str> = facts.into_iter().filter_map(Option::as_deref).collect();
        let facts = if facts.is_empty() { String::new() } else { format!(" ({})", facts.join(", ")) };
        text += &format!("\ndsh itself runs in a container{facts}.");
    }
    if report.persistent {
        text += "\nThe workspace is persistent.";
    }
    report.warnings.iter().for_each(|warning| text += &format!("\n{warning}"));
    let mut fields = report.to_json();
    fields["project"] = json!(project.name());
    Ok(Reply::new(text, fields))
}
