//! The tools that start, follow and end tasks.

use dsh_sdk::context::patience_ms;
use dsh_sdk::process::{self, Invocation, Program, Status, Task};
use dsh_sdk::{Error, Project, Reply, Result, json};
use serde::Deserialize;

use crate::output::Output;
use crate::report::report;

/// A program in a terminal is taken to be waiting for input after this much silence: soon if its
/// last line is unfinished, as a prompt is, and later otherwise.
const SILENCE_AFTER_PROMPT_MS: u64 = 250;
const SILENCE_MS: u64 = 2000;

/// A terminal that never falls silent is reported after this long.
const TERMINAL_PATIENCE_MS: u64 = 10_000;

#[derive(Deserialize)]
pub struct Bash {
    command: String,
    session_id: Option<String>,
    timeout: Option<u64>,
    #[serde(default)]
    run_in_background: bool,
    #[serde(default)]
    tty: bool,
    workdir: Option<String>,
}

pub fn bash(args: Bash, project: &Project) -> Result<Reply> {
    if args.command.trim().is_empty() {
        return Err(Error::invalid("command is empty."));
    }
    let command = Invocation {
        directory: args.workdir.filter(|path| !path.is_empty()),
        session: args.session_id.filter(|id| !id.is_empty()),
        timeout_ms: args.timeout,
        background: args.run_in_background,
        tty: args.tty,
        ..Invocation::new(Program::Script(args.command))
    };
    let id = process::start_with(project, &command)?;
    let task = match (command.background, command.tty) {
        (true, _) => process::wait(project, &id, Some(0), None)?,
        (false, true) => settle(project, &id, 0)?,
        (false, false) => process::wait(project, &id, Some(patience_ms()), None)?,
    };

    let mut remarks = Vec::new();
    if command.background && task.status == Status::Completed {
        remarks.push(format!("exit 0; task_id={id}"));
    }
    if task.lingering {
        remarks.push(format!("left processes running: task_id={id}"));
    }
    if command.session.is_none() && task.state_changed {
        remarks.push(format!("to keep this directory and these variables: session_id={}", task.session));
    }
    if command.session.is_some() && command.directory.is_some() {
        remarks.push("with workdir, the session is unchanged".to_owned());
    }
    Ok(report(&task, Output::both_ends(project, &task, 0)?, &remarks))
}

#[derive(Deserialize)]
pub struct GetTaskOutput {
    task_id: String,
    #[serde(default)]
    wait: bool,
    offset: Option<i64>,
}

pub fn get_task_output(args: GetTaskOutput, project: &Project) -> Result<Reply> {
    let task = process::wait(project, &args.task_id, Some(if args.wait { patience_ms() } else { 0 }), None)?;
    let size = task.output_size;
    let output = match args.offset.map(|offset| (offset < 0, offset.unsigned_abs())) {
        None => Output::both_ends(project, &task, 0)?,
        Some((true, back)) => Output::both_ends(project, &task, size.saturating_sub(back))?,
        Some((false, offset)) if offset <= size => Output::page(project, &task, offset)?,
        Some(_) => {
            return Err(Error::invalid(format!(
                "offset is past the end: the task has written {size} bytes."
            )));
        }
    };
    Ok(report(&task, output, &ending(&task)))
}

#[derive(Deserialize)]
pub struct SendInput {
    task_id: String,
    input: String,
}

pub fn send_input(args: SendInput, project: &Project) -> Result<Reply> {
    let before = process::wait(project, &args.task_id, Some(0), None)?.output_size;
    process::write(project, &args.task_id, args.input.as_bytes())?;
    let task = settle(project, &args.task_id, before)?;
    let mut remarks = ending(&task);
    if task.status == Status::Running && !args.input.ends_with(char::is_control) {
        remarks.push(r"Enter was not pressed; send \n for that".to_owned());
    }
    Ok(report(&task, Output::both_ends(project, &task, before)?, &remarks))
}

#[derive(Deserialize)]
pub struct CancelTask {
    task_id: String,
}

pub fn cancel_task(args: CancelTask, project: &Project) -> Result<Reply> {
    let task = process::kill(project, &args.task_id)?;
    let message = match task.status {
        Status::Cancelled => "Cancelled; none of its processes is left.".to_owned(),
        Status::Running => "It was sent a kill, but has not ended yet.".to_owned(),
        ended => format!("It had already ended ({}); any processes that it left are killed.", ended.as_str()),
    };
    let success = task.status != Status::Running;
    let fields =
        json!({ "success": success, "message": message, "task_id": task.id, "status": task.status.as_str() });
    Ok(Reply::new(message, fields).failed_if(!success))
}

/// Whoever asks after a task needs telling that it is over, even if it went well.
fn ending(task: &Task) -> Vec<String> {
    (task.status == Status::Completed).then(|| "exit 0".to_owned()).into_iter().collect()
}

/// Waits until a program in a terminal ends or seems to want input.
fn settle(project: &Project, id: &str, mut seen: u64) -> Result<Task> {
    let give_up_at = patience_ms().saturating_sub(TERMINAL_PATIENCE_MS);
    let mut silence = SILENCE_MS;
    loop {
        let left = patience_ms().saturating_sub(give_up_at);
        let task = process::wait(project, id, Some(silence.min(left)), Some(seen))?;
        if task.status != Status::Running || task.output_size == seen || left == 0 {
            return Ok(task);
        }
        // A short wait for the end gathers a burst of output into one round.
        let task = process::wait(project, id, Some(50), None)?;
        seen = task.output_size;
        let last = process::read(project, id, seen - 1, seen, None)?;
        let ends_line = last.first().is_some_and(|chunk| chunk.data == b"\n");
        silence = if ends_line { SILENCE_MS } else { SILENCE_AFTER_PROMPT_MS };
    }
}
