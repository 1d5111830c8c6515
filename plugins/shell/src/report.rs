//! Words a task and its output as a reply.

use dsh_sdk::process::{Status, Task};
use dsh_sdk::{Reply, json};

use crate::output::{Output, end_line};

/// `remarks` are the calling tool's own, for the closing line.
pub fn report(task: &Task, output: Output, remarks: &[String]) -> Reply {
    let mut text = output.stdout.clone();
    if !output.stderr.is_empty() {
        end_line(&mut text);
        text += "[stderr]\n";
        text += &output.stderr;
    }

    let mut closing: Vec<String> = state(task, &output).into_iter().collect();
    closing.extend(remarks.iter().cloned());
    if task.status != Status::Running && output.next_offset < task.output_size {
        let left = task.output_size - output.next_offset;
        let offset = output.next_offset;
        closing.push(format!("{left} more bytes from offset={offset}"));
    }
    closing.extend(task.note.clone());
    // Again, since some clients cut the middle of a reply.
    closing.extend(
        output
            .middle
            .map(|offset| format!("the middle: get_task_output task_id={} offset={offset}", task.id)),
    );
    if text.is_empty() && closing.is_empty() {
        closing.push("exit 0, no output".to_owned());
    }
    if !closing.is_empty() {
        end_line(&mut text);
        text += &format!("[{}]", closing.join("; "));
    }

    let mut fields = json!({
        "stdout": output.stdout,
        "stderr": output.stderr,
        "exit_code": task.exit_code,
        "status": task.status.as_str(),
        "task_id": task.id,
        "session_id": task.session,
        "working_directory": task.directory,
        "duration_ms": task.duration_ms,
        "next_offset": output.next_offset,
        "output_bytes": task.output_size,
        "omitted_bytes": output.omitted,
    });
    if let Some(note) = &task.note {
        fields["note"] = json!(note);
    }
    Reply::new(text, fields).failed_if(!matches!(task.status, Status::Running | Status::Completed))
}

/// Plain success needs no words.
fn state(task: &Task, output: &Output) -> Option<String> {
    let id = &task.id;
    let offset = output.next_offset;
    Some(match task.status {
        Status::Completed => return None,
        Status::Running if task.tty => format!("running: task_id={id} offset={offset}; type with send_input"),
        Status::Running => format!("running: get_task_output task_id={id} offset={offset}"),
        Status::Failed => format!("exit {}", task.exit_code.unwrap_or_default()),
        Status::TimedOut => {
            format!("timed out after {}; all its processes were killed", seconds(task.duration_ms))
        }
        Status::Cancelled => "cancelled".to_owned(),
        Status::Lost => "lost".to_owned(),
    })
}

pub fn seconds(milliseconds: u64) -> String {
    format!("{:.1} s", milliseconds as f64 / 1000.0)
}
