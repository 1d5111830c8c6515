//! Follows one task from its start to its end.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use dsh_protocol::message;
use dsh_protocol::process::{Start, Status};
use dsh_sandbox::attached::Follower;
use dsh_sandbox::{Ending, KillReason};
use tokio::io::AsyncWriteExt;

use super::workers::Worker;
use super::{Task, Tasks, questions};
use crate::worker::InterpreterState;
use crate::worker::wire::{Answer, Job, Outcome, Report};

/// A worker that ran for longer may have grown, and gives its memory back by leaving.
const REUSE_WITHIN: Duration = Duration::from_millis(250);

/// What a task's questions have come to.
#[derive(Default)]
struct FileRequests {
    any: bool,
    /// The first limit that it reached. The script may well hide the error.
    limit: Option<String>,
}

pub async fn drive(
    tasks: Arc<Tasks>,
    task: Arc<Task>,
    mut worker: Worker,
    mut start: Start,
    before: Arc<InterpreterState>,
    follower: Option<Follower>,
) {
    let started = Instant::now();
    let max_memory = tasks.files.tree.limits().memory();
    let job = Job {
        script: std::mem::take(&mut start.script),
        state: (*before).clone(),
        launch: start.launch.clone(),
        has_input: worker.has_input,
        max_memory: max_memory.0,
    };
    let mut file_requests = FileRequests::default();
    let mut kill_reasons = task.kill_reason.subscribe();
    let ended = tokio::select! {
        outcome = converse(&tasks, &task, &mut worker, &job, follower.as_ref(), &mut file_requests) => {
            outcome.map_err(|_| None)
        }
        () = tokio::time::sleep(start.timeout_ms.map_or(Duration::MAX, Duration::from_millis)) => {
            Err(Some(KillReason { status: Status::TimedOut, note: None }))
        }
        kill_reason = async { kill_reasons.wait_for(Option::is_some).await.ok()?.clone() } => Err(kill_reason),
    };
    let (mut exit_code, kill_reason, mut notes, after) = match ended {
        Ok(Outcome { exit_code, notes, state }) => {
            if started.elapsed() < REUSE_WITHIN {
                tasks.workers.put_back(worker);
            }
            (Some(exit_code), None, notes, state)
        }
        Err(kill_reason) => {
            let note = Some(worker.cause_of_death(max_memory).await);
            (None, kill_reason.or(Some(KillReason { status: Status::Failed, note })), Vec::new(), None)
        }
    };
    for chunk in task.flush() {
        if let Some(follower) = &follower {
            let _ = follower.try_send(chunk);
        }
    }
    notes.extend(file_requests.limit);
    // This also waits out the last question of a worker that was killed.
    if file_requests.any
        && let Err(why) = questions::flush(&tasks.files).await
    {
        notes.push(why);
        exit_code = exit_code.map(|code| code.max(1));
    }
    let states = (before, after);
    let followed = follower.is_some();
    tasks.table.conclude(
        &task,
        &start,
        Ending { exit_code, kill_reason, notes, states, started, output_closed: true, followed },
    );
    tasks.table.retire(&task);
    drop(follower);
    // The reply goes first.
    tokio::time::sleep(Duration::from_millis(1)).await;
    tasks.table.forget_old();
}

async fn converse(
    tasks: &Tasks,
    task: &Task,
    worker: &mut Worker,
    job: &Job,
    follower: Option<&Follower>,
    file_requests: &mut FileRequests,
) -> io::Result<Outcome> {
    message::write(&mut worker.socket, job).await?;
    loop {
        match message::read(&mut worker.socket).await? {
            Report::Output(channel, data) => {
                let chunk = task.append(channel, data.into_vec());
                if let Some(follower) = follower {
                    let _ = follower.send(chunk).await;
                    // Room for what is held back until the end.
                    let _ = follower.reserve_many(2).await;
                }
            }
            Report::Ask(path, question) => {
                file_requests.any = true;
                // On both sides of the change, so that no look at the files falls between it and its count.
                let writes = task.control().filter(|_| question.changes_files());
                let count = || writes.iter().for_each(|writes| _ = writes.fetch_add(1, Ordering::SeqCst));
                count();
                let reply = questions::answer(&tasks.files, path.clone(), question).await;
                count();
                if let Err(error) = &reply
                    && matches!(error.kind(), io::ErrorKind::QuotaExceeded | io::ErrorKind::StorageFull)
                {
                    file_requests.limit.get_or_insert_with(|| dsh_protocol::Fault::io(path, error).message);
                }
                let answer = message::encode(&reply.map_err(Into::into) as &Answer)
                    .or_else(|error| message::encode(&Answer::Err(error.into())))?;
                worker.socket.write_all(&answer).await?;
            }
            Report::Ended(outcome) => return Ok(*outcome),
        }
    }
}
