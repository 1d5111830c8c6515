//! Follows one task from its start until its last process is gone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dsh_protocol::process::{Channel, Chunk, Start, Status};
use dsh_sandbox::attached::Follower;
use dsh_sandbox::sessions::SessionState as _;
use dsh_sandbox::{Ending, KillReason};
use rustix::process::{Pid, Signal};

use super::shell::Shell;
use super::stream::Stream;
use super::{Task, Tasks, limits, tree};
use crate::fence;
use crate::sessions::ShellState;

const CHANNELS: [Channel; 2] = [Channel::Stdout, Channel::Stderr];
const READ_SIZE: usize = 64 << 10;

/// The most that a pipe can hold. Whatever comes after that was written after the shell's exit.
const DRAIN_SIZE: usize = 1 << 20;

pub struct Driver {
    tasks: Arc<Tasks>,
    task: Arc<Task>,
    shell: Shell,
    start: Start,
    state: Arc<ShellState>,
    follower: Option<Follower>,
    started: Instant,
    earlier_memory_kills: u64,
    ended: bool,
}

impl Driver {
    pub fn new(
        tasks: Arc<Tasks>,
        task: Arc<Task>,
        shell: Shell,
        start: Start,
        state: Arc<ShellState>,
        follower: Option<Follower>,
    ) -> Self {
        let start = Start { script: String::new(), ..start };
        let earlier_memory_kills = limits::memory_kills();
        Self {
            tasks,
            task,
            shell,
            start,
            state,
            follower,
            started: Instant::now(),
            earlier_memory_kills,
            ended: false,
        }
    }

    pub async fn run(mut self) {
        let control = self.shell.control();
        let deadline = tokio::time::sleep(self.start.timeout_ms.map_or(Duration::MAX, Duration::from_millis));
        let mut deadline = std::pin::pin!(deadline);
        let mut kill_reason = self.task.kill_reason.subscribe();
        kill_reason.mark_changed();
        let mut reported = Vec::new();
        let mut output_final = false;
        loop {
            let [stdout, stderr] = &self.shell.outputs;
            tokio::select! {
                data = next_output(stdout, &self.follower) => self.take_output(0, data),
                data = next_output(stderr, &self.follower) => self.take_output(1, data),
                () = &mut deadline, if !self.ended && kill_reason.borrow().is_none() => {
                    self.task.request_kill(Status::TimedOut, None);
                }
                _ = kill_reason.changed() => {
                    if kill_reason.borrow_and_update().is_some() {
                        control.signal_group(Signal::STOP);
                        tree::kill_below(control.supervisor).await;
                        // It may have been stopped, and has children to collect.
                        let _ = rustix::process::kill_process(control.supervisor, Signal::CONT);
                        break;
                    }
                }
                data = self.shell.report.read(12) => {
                    if data.is_empty() {
                        break;
                    }
                    reported.extend(data);
                    let mut numbers = reported.as_chunks().0.iter().map(|bytes| i32::from_ne_bytes(*bytes));
                    if let Some(shell) = numbers.next().and_then(Pid::from_raw) {
                        let _ = control.shell.set(shell);
                    }
                    if let Some((exit_code, others)) = numbers.next().zip(numbers.next()) {
                        self.task.set_lingering(others != 0);
                        self.tasks.reclaimer.after_task(self.started.elapsed()).await;
                        output_final = self.end(Some(exit_code), None);
                    }
                }
            }
        }

        let kill_reason = kill_reason.borrow().clone();
        let in_good_order = self.ended && output_final && kill_reason.is_none();
        if !self.ended {
            // Without a kill reason, something killed its supervisor, and its group is all we can find.
            control.signal_group(Signal::KILL);
            self.tasks.reclaimer.after_task(self.started.elapsed()).await;
            self.end(None, kill_reason);
        } else if !output_final || kill_reason.is_some() {
            self.drain();
            let note = kill_reason.and_then(|kill_reason| kill_reason.note);
            self.task.update(true, |info| info.note = note.or(info.note.take()));
        }
        self.tasks.table.retire(&self.task);
        if in_good_order {
            self.tasks.shells.recycle(self.start.launch, self.shell);
        }
    }

    fn take_output(&mut self, index: usize, data: Vec<u8>) {
        if data.is_empty() {
            self.shell.outputs[index] = None;
            return;
        }
        self.pass_on(self.task.append(CHANNELS[index], data));
    }

    fn pass_on(&self, chunk: Chunk) {
        if let Some(follower) = &self.follower {
            let _ = follower.try_send(chunk);
        }
    }

    /// Takes the output that is waiting. Returns whether there can be no more.
    fn drain(&mut self) -> bool {
        for index in 0..CHANNELS.len() {
            let Some(stream) = self.shell.outputs[index].clone() else { continue };
            let mut data = Vec::new();
            let mut closed = false;
            while data.len() < DRAIN_SIZE && !closed {
                data.reserve(4096);
                let Ok(size) = stream.try_read(&mut data) else { break };
                closed = size == 0;
            }
            if !data.is_empty() {
                self.take_output(index, data);
            }
            if closed {
                self.shell.outputs[index] = None;
            }
        }
        self.task.flush().for_each(|chunk| self.pass_on(chunk));
        self.shell.outputs.iter().all(Option::is_none)
    }

    /// Records how the task ended. Returns whether its output is complete.
    fn end(&mut self, exit_code: Option<i32>, kill_reason: Option<KillReason>) -> bool {
        let output_closed = self.drain();
        let mut notes = Vec::new();
        if exit_code.is_none() && kill_reason.is_none() {
            notes.push("The task's supervisor was killed, so its outcome is unknown.".to_owned());
        }
        if limits::memory_kills() > self.earlier_memory_kills {
            notes.push(limits::memory_note());
        }
        if self.start.launch.private_addresses.is_some() && fence::has_refused() {
            notes.push(fence::REFUSAL_NOTE.to_owned());
        }
        let new_state = self.final_state(exit_code.is_some()).unwrap_or_else(|note| {
            notes.push(note);
            None
        });
        let states = (self.state.clone(), new_state);
        let followed = self.follower.is_some();
        let ending =
            Ending { exit_code, kill_reason, notes, states, started: self.started, output_closed, followed };
        self.tasks.table.conclude(&self.task, &self.start, ending);
        self.ended = true;
        self.follower = None;
        output_closed
    }

    /// The shell's state at its exit, if it got to write one and that differs from the start.
    fn final_state(&self, exited: bool) -> Result<Option<ShellState>, String> {
        let dump = self.shell.dump().ok_or("The shell's variables are too large to keep in a session.")?;
        match self.state.after(self.shell.dialect, &dump, &self.start.launch.directory) {
            None if exited && self.start.session.is_some() && !self.start.background => {
                Err("The session is unchanged: its shell was killed or replaced, \
                    or left through the command's own EXIT trap."
                    .to_owned())
            }
            state => Ok(state.filter(|state| state.differs_from(&self.state))),
        }
    }
}

async fn next_output(stream: &Option<Arc<Stream>>, follower: &Option<Follower>) -> Vec<u8> {
    let Some(stream) = stream else { return std::future::pending().await };
    if let Some(follower) = follower {
        // Room for this chunk, and for draining and flushing both channels at the end.
        let _ = follower.reserve_many(1 + 2 * CHANNELS.len()).await;
    }
    stream.read(READ_SIZE).await
}
