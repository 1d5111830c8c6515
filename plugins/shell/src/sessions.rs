//! The tools about sessions.

use dsh_sdk::context::now_ms;
use dsh_sdk::process::{self, Session};
use dsh_sdk::serde_json::Map;
use dsh_sdk::{Project, Reply, Result, Value, json};
use serde::Deserialize;

use crate::report::seconds;

const LISTED_SESSIONS: usize = 50;
const COMMAND_CHARS: usize = 80;
const VALUE_CHARS: usize = 1000;

#[derive(Deserialize)]
pub struct Named {
    session_id: String,
}

pub fn list_sessions(_: Value, project: &Project) -> Result<Reply> {
    let sessions = process::sessions(project)?;
    let tasks = process::running(project)?;
    let listed = &sessions[..sessions.len().min(LISTED_SESSIONS)];
    let mut lines: Vec<String> = listed
        .iter()
        .map(|each| {
            format!("session {} in {}: {}", each.id, each.directory, brief(&each.last_command, COMMAND_CHARS))
        })
        .collect();
    if sessions.len() > listed.len() {
        lines.push(format!("and {} older sessions", sessions.len() - listed.len()));
    }
    for task in &tasks {
        let running = format!("running for {}", seconds(task.duration_ms));
        let state = if task.lingering { "ended, but left processes running" } else { &running };
        lines.push(format!("task {} {state}: {}", task.id, brief(&task.command, COMMAND_CHARS)));
    }
    let text =
        if lines.is_empty() { "No sessions and no running tasks.".to_owned() } else { lines.join("\n") };

    let running = tasks.iter().map(|task| {
        json!({
            "task_id": task.id,
            "status": task.status.as_str(),
            "command": task.command,
            "duration_ms": task.duration_ms,
        })
    });
    let fields = json!({
        "sessions": listed.iter().map(|session| (session.id.clone(), describe(session))).collect::<Map<_, _>>(),
        "total": sessions.len(),
        "active": sessions.len(),
        "background_tasks": tasks.len(),
        "tasks": running.collect::<Value>(),
    });
    Ok(Reply::new(text, fields))
}

pub fn get_session_state(args: Named, project: &Project) -> Result<Reply> {
    let session = process::get_session(project, &args.session_id)?;
    let mut lines = vec![format!("directory: {}", session.directory)];
    lines.extend(
        session.variables.iter().map(|(name, value)| format!("{name}={}", brief(value, VALUE_CHARS))),
    );
    let mut fields = describe(&session);
    fields["session_id"] = json!(session.id);
    fields["environment"] = session.variables.into_iter().collect();
    Ok(Reply::new(lines.join("\n"), fields))
}

pub fn destroy_session(args: Named, project: &Project) -> Result<Reply> {
    process::destroy_session(project, &args.session_id)?;
    Ok(Reply::new("Destroyed.", json!({ "success": true, "message": "Destroyed." })))
}

/// Times are in seconds, as chuk-virtual-shell's clients expect.
fn describe(session: &Session) -> Value {
    json!({
        "working_directory": session.directory,
        "last_command": session.last_command,
        "created_at": session.created_ms as f64 / 1000.0,
        "lifetime": now_ms().saturating_sub(session.created_ms) as f64 / 1000.0,
        "active": true,
    })
}

/// On one line, and no longer than `limit` characters.
fn brief(text: &str, limit: usize) -> String {
    let show = |character: char| {
        if character.is_control() { character.escape_default().collect() } else { String::from(character) }
    };
    text.chars().take(limit).map(show).chain(text.chars().nth(limit).map(|_| "…".to_owned())).collect()
}
