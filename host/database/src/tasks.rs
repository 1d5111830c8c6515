//! Commands in the trail. A command outlives its caller, so its outcome is written by whoever sees
//! the end first: a server that waits for it, or the keeper.

use dsh_base::{Fault, Result, text};
use dsh_protocol::process::{Channel, Progress, Status, Task};
use rusqlite::{Connection, OptionalExtension};
use serde_json::{Value, json};

use crate::trail::{self, Author, Entry, Phase, Seq};
use crate::{Cause, Database, notices};

/// A foreground command that was quicker than this was never reported as running.
const UNREPORTED_MS: u64 = 200;

const COMPLAINT_BYTES: usize = 200;

/// Of the lines that runtimes print below an error.
const TRACE_STARTS: [&str; 3] = [" ", "Node.js v", "note: run with"];

const FAILURE_WORDS: [&str; 7] = ["error", "fail", "fatal", "exception", "cannot", "denied", "not found"];

impl Database {
    /// Records that a command is about to start.
    pub fn open_task(&self, author: &Author, id: &str, details: Value) -> Result<()> {
        self.write(|connection| {
            let entry = Entry { action: "process.start", subject: id, details };
            let intent = self.append(connection, Phase::Intent, author, entry, false)?;
            connection
                .prepare_cached("INSERT OR REPLACE INTO open_tasks VALUES (?, ?)")?
                .execute((id, intent))
                .map(drop)
        })
    }

    /// The commands without an outcome, each with the time of its intent.
    pub fn open_tasks(&self) -> Result<Vec<(String, i64)>> {
        self.read(|connection| {
            let sql = "SELECT id, time_ms FROM open_tasks JOIN trail ON seq = open_tasks.intent ORDER BY seq";
            connection.prepare_cached(sql)?.query_map([], |row| row.try_into())?.collect()
        })
    }

    /// The same commands, as causes of changes, each with whether it runs in the background.
    pub fn open_causes(&self) -> Result<Vec<(Cause, bool)>> {
        let sql = "SELECT id, user, client, plugin, call, payload ->> 'command', payload ->> 'background'
                   FROM open_tasks JOIN trail ON seq = open_tasks.intent ORDER BY seq";
        let cause = |(id, user, client, plugin, call, command, background): (
            String,
            _,
            _,
            _,
            Option<Seq>,
            Option<String>,
            Option<bool>,
        )| {
            let author = Author { user, client, plugin, call, root: call.map(|call| (call, String::new())) };
            (Cause::of_task(author, &id, &command.unwrap_or_default()), background == Some(true))
        };
        self.read(|connection| {
            connection.prepare(sql)?.query_map([], |row| row.try_into().map(cause))?.collect()
        })
    }

    /// Records an ending that the caller is being told of.
    pub fn close_task(&self, ended: &Progress) -> Result<()> {
        self.write(|connection| {
            close(
                connection,
                &ended.task.id,
                || self.masked(outcome(ended)),
                ended.task.status != Status::Completed,
            )?;
            notices::withdraw(connection, &notice_key(&ended.task))
        })
    }

    /// Records an ending that nobody waited for, and leaves word of it for the next reply.
    pub fn close_unattended_task(&self, ended: &Progress) -> Result<()> {
        let task = &ended.task;
        let outcome = self.masked(outcome(ended));
        let is_news = task.background || task.status == Status::Lost || task.duration_ms > UNREPORTED_MS;
        let notice = notice(task, &outcome);
        self.write(|connection| {
            let was_open = close(connection, &task.id, || outcome, task.status != Status::Completed)?;
            if was_open && is_news {
                notices::post(connection, &notice_key(task), &notice)?;
            }
            Ok(())
        })
    }

    pub fn withdraw_task_notice(&self, task: &Task) -> Result<()> {
        self.withdraw_notice(&notice_key(task))
    }

    /// Records that a command never started, or that nothing more can be learnt of it.
    pub fn abandon_task(&self, id: &str, why: &Fault) -> Result<()> {
        self.write(|connection| close(connection, id, || self.masked(json!({ "error": why.message })), true))
            .map(drop)
    }
}

/// Returns whether the task was still open.
fn close(
    connection: &Connection,
    id: &str,
    outcome: impl FnOnce() -> Value,
    failed: bool,
) -> rusqlite::Result<bool> {
    let mut take = connection.prepare_cached("DELETE FROM open_tasks WHERE id = ? RETURNING intent")?;
    let Some(intent) = take.query_row([id], |row| row.get::<_, Seq>(0)).optional()? else { return Ok(false) };
    trail::conclude(connection, intent, outcome(), failed).map(|()| true)
}

fn outcome(Progress { task, excerpt }: &Progress) -> Value {
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let mut offset = 0;
    for chunk in excerpt {
        let stream = if chunk.channel == Channel::Stdout { &mut stdout } else { &mut stderr };
        if chunk.offset > offset {
            stream.extend(format!("\n[{} bytes left out]\n", chunk.offset - offset).bytes());
        }
        stream.extend(&chunk.data);
        offset = chunk.end();
    }
    json!({
        "status": task.status,
        "exit_code": task.exit_code,
        "duration_ms": task.duration_ms,
        "output_bytes": task.output_size,
        "stdout": String::from_utf8_lossy(&stdout),
        "stderr": String::from_utf8_lossy(&stderr),
        "note": task.note,
    })
}

fn notice_key(task: &Task) -> String {
    format!("task:{}", task.id)
}

fn notice(task: &Task, outcome: &Value) -> String {
    let ending = match task.status {
        Status::TimedOut => "timed out".to_owned(),
        Status::Cancelled => "was cancelled".to_owned(),
        Status::Lost => "was lost".to_owned(),
        _ => format!("ended with exit {}", task.exit_code.unwrap_or_default()),
    };
    let reason = reason(outcome).filter(|_| task.status == Status::Failed);
    let reason = reason.map(|line| format!(" -> {line}")).unwrap_or_default();
    format!("Task {} {ending}: {}{reason}", text::glimpse(&task.id), text::glimpse(&task.command))
}

/// Test runners give their verdict on standard output, and leave only a warning on standard error.
fn reason(outcome: &Value) -> Option<String> {
    let [note, stderr, stdout] =
        ["note", "stderr", "stdout"].map(|field| last_complaint(outcome[field].as_str()?));
    let tells_of_failure =
        |line: &String| FAILURE_WORDS.iter().any(|word| line.to_lowercase().contains(word));
    let telling = [&stderr, &stdout].into_iter().flatten().find(|line| tells_of_failure(line)).cloned();
    note.or(telling).or(stderr).or(stdout)
}

/// The last line that is no part of a stack trace, without its colours.
fn last_complaint(output: &str) -> Option<String> {
    let plain = |line| text::between_escapes(line).collect::<String>().replace(char::is_control, " ");
    let lines = output.rsplit(['\n', '\r']).map(plain).filter(|line| line.contains(char::is_alphanumeric));
    let is_complaint = |line: &String| !TRACE_STARTS.iter().any(|start| line.starts_with(start));
    let line = lines.clone().find(is_complaint).or_else(|| lines.clone().next())?;
    let line = line.trim();
    let end = line.floor_char_boundary(COMPLAINT_BYTES);
    Some(format!("{}{}", &line[..end], if end < line.len() { "…" } else { "" }))
}

#[test]
fn the_complaint_is_found_above_a_stack_trace() {
    for (output, complaint) in [
        ("Traceback:\n  File \"a\"\nKeyError: 'k'\n", Some("KeyError: 'k'")),
        ("Error: gone\n    at f (a.js:1)\n  code: 'X'\n}\n\nNode.js v18.1.0\n", Some("Error: gone")),
        ("panicked at a.rs:\nboom\nnote: run with `RUST_BACKTRACE=1`\n", Some("boom")),
        ("10%\r\x1b[1;31merror\x1b[0m: red\x07\r\n", Some("error: red")),
        ("  all indented\n", Some("all indented")),
        ("\n", None),
    ] {
        assert_eq!(last_complaint(output).as_deref(), complaint);
    }
}

#[test]
fn a_verdict_goes_before_a_warning() {
    for (stderr, stdout, expected) in [
        ("DeprecationWarning: old", "== 1 failed ==", "== 1 failed =="),
        ("error: no such file", "0 failed", "error: no such file"),
        ("port in use", "starting", "port in use"),
    ] {
        assert_eq!(reason(&json!({ "stderr": stderr, "stdout": stdout })).unwrap(), expected);
    }
}
