//! What a fresh agent needs in order to take up a project. A part that cannot be had is left out.

use dsh_sdk::checkpoints;
use dsh_sdk::ports::Port;
use dsh_sdk::projects::{self, Service, State, Summary};
use dsh_sdk::trace::{self, Query, Selector};
use dsh_sdk::{Project, Value, json, plugins, process};

const SUMMARY_CHARS: usize = 4000;
const NOTE_CHARS: usize = 400;
const NOTES: u32 = 5;
const CHANGES: u32 = 3;
const HEALTHY_LOG_LINES: usize = 3;
const LOG_LINES: usize = 10;

/// Of tools, tasks and ports.
const MOST_LISTED: usize = 20;

/// One thing in a list, as text and as JSON.
type Item = (String, Value);

pub fn add(project: &Project, summary: &Summary, lines: &mut Vec<String>, fields: &mut Value) {
    fields["agents_md"] = json!(summary.has_agents_file);
    lines
        .extend(summary.has_agents_file.then(|| "The workspace has an AGENTS.md. Read it first.".to_owned()));

    let latest = notes(project, &["summary"], 1, SUMMARY_CHARS).pop();
    lines.extend(latest.iter().map(|(text, _)| text.clone()));
    fields["summary"] = latest.map(|(_, note)| note).into();

    // Asking a stopped project would start it.
    let running = summary.state == State::Running;
    let tasks = running.then(|| process::running(project).ok()).flatten().unwrap_or_default();
    let ports = running.then(|| project.list_ports().ok()).flatten().unwrap_or_default();
    let tools =
        plugins::list(project).unwrap_or_default().into_iter().filter(|tool| tool.origin == "authored");
    let changes = checkpoints::list(project, 0, CHANGES).unwrap_or_default();

    let mut section = |name: &str, heading: &str, mut items: Vec<Item>| {
        let more = items.len().saturating_sub(MOST_LISTED);
        items.truncate(MOST_LISTED);
        lines.extend((!items.is_empty()).then(|| format!("{heading}:")));
        lines.extend(
            items
                .iter()
                .map(|(text, _)| format!("- {text}"))
                .chain((more > 0).then(|| format!("- and {more} more"))),
        );
        fields[name] = items.into_iter().map(|(_, json)| json).collect();
    };
    let services = projects::services(project).unwrap_or_default();
    section("services", "Services, reached by name", services.into_iter().map(service).collect());
    section("notes", "Latest notes", notes(project, &["user", "agent"], NOTES, NOTE_CHARS));
    section("tools", "Tools written here", tools.map(tool).collect());
    section("tasks", "Running tasks", tasks.iter().map(task).collect());
    section("ports", "Ports", ports.iter().map(port).collect());
    let changes = changes.iter().map(|each| (each.to_text(), each.to_json()));
    section("recent_changes", "Latest checkpoints", changes.collect());
}

fn service(Service { name, what, state, log }: Service) -> Item {
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let shown = if state == "running" { HEALTHY_LOG_LINES } else { LOG_LINES };
    let end: String = lines[lines.len().saturating_sub(shown)..]
        .iter()
        .map(|line| format!("\n    {}", cut(line, 200)))
        .collect();
    let text = format!("{name} ({what}): {state}{end}");
    (text, json!({ "name": name, "runs": what, "state": state, "log": log }))
}

fn tool(tool: plugins::Tool) -> Item {
    let description = cut(tool.description.lines().next().unwrap_or_default(), 80);
    (format!("{}: {description}", tool.name), json!({ "name": tool.name, "description": description }))
}

fn task(task: &process::Task) -> Item {
    let text = format!("{}: {}", task.id, cut(&task.command, 80));
    (text, json!({ "task_id": task.id, "command": task.command }))
}

fn port(port: &Port) -> Item {
    let text = format!("{} at {}", port.port, port.url.as_deref().unwrap_or("no host address"));
    (text, json!({ "port": port.port, "host_port": port.host_port, "url": port.url }))
}

/// The newest first.
fn notes(project: &Project, types: &[&str], limit: u32, chars: usize) -> Vec<Item> {
    let selectors = types
        .iter()
        .map(|kind| Selector { action: "trace.note".to_owned(), subject: Some((*kind).to_owned()) })
        .collect();
    let found = trace::read(project, &Query { selectors, search: None, skip: 0, limit }).unwrap_or_default();
    let note = |entry: &trace::Entry| {
        let text = cut(entry.to_json()["details"]["text"].as_str().unwrap_or_default(), chars);
        let kind = &entry.subject;
        let time = entry.timestamp.get(..16).unwrap_or_default();
        (
            format!("{kind}, {time}: {text}"),
            json!({ "timestamp": entry.timestamp, "type": kind, "text": text }),
        )
    };
    found.iter().map(note).collect()
}

fn cut(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}
