//! Runs tasks as processes.

mod activity;
mod driver;
mod input;
mod limits;
mod pool;
mod shell;
mod stream;
mod supervisor;
mod tree;

use std::io;
use std::path::Path;
use std::sync::Arc;

use dsh_protocol::mux::Channel;
use dsh_protocol::process::{Activities, Activity, Pause, Progress, Run, Start, Status, Write};
use dsh_protocol::{Fault, message};
use dsh_sandbox::attached::{self, Follower};
use rustix::process::Signal;

use crate::reclaim::Reclaimer;
use crate::sessions::ShellState;
use crate::user::User;
use driver::Driver;
pub use limits::watch_memory;
use pool::ShellPool;
use shell::{Control, Mode};
pub use supervisor::supervise;

type Task = dsh_sandbox::Task<Control>;
type TaskTable = dsh_sandbox::TaskTable<Control, ShellState>;

pub struct Tasks {
    pub table: Arc<TaskTable>,
    pub reclaimer: Reclaimer,
    shells: ShellPool,
}

impl Tasks {
    pub fn open(state: &Path, user: User, user_name: String, fate: Option<&str>) -> Arc<Self> {
        let cause =
            fate.map_or("The sandbox stopped".to_owned(), |fate| format!("The sandbox's helper {fate}"));
        Arc::new(Self {
            table: TaskTable::open(state, &cause),
            reclaimer: Reclaimer::new(user),
            shells: ShellPool::new(user, user_name),
        })
    }

    pub async fn start(self: &Arc<Self>, start: Start) -> Result<Option<Progress>, Fault> {
        let pipes = if start.input.is_some() { Mode::PipesWithInput } else { Mode::Pipes };
        let mode = start.terminal.map_or(pipes, Mode::Terminal);
        let task = self.launch(start, mode, None).await?;
        Ok(self.table.started(&task).await)
    }

    pub async fn run(self: &Arc<Self>, Run { start }: Run, channel: Channel) -> io::Result<()> {
        let mode = start.terminal.map_or(Mode::PipesWithInput, Mode::Console);
        attached::run(channel, |follower| async move {
            let task = self.launch(start, mode, Some(follower)).await?;
            Ok((task.clone(), input::Keyboard::of(&task)))
        })
        .await
    }

    pub async fn write(&self, write: Write) -> Result<(), Fault> {
        input::type_in(&*self.table.find(&write.id)?, &write.data).await
    }

    pub async fn pause(&self, Pause { prefixes }: Pause, mut channel: Channel) -> io::Result<()> {
        let mut live = self.table.live();
        live.retain(|task| prefixes.iter().any(|prefix| task.id.starts_with(prefix)));
        let roots: Vec<_> = live.iter().filter_map(|task| Some(task.control()?.supervisor)).collect();
        let _paused = tree::pause_below(&roots).await;
        message::write(&mut channel, &Ok::<(), Fault>(())).await?;
        message::closed(&mut channel).await;
        Ok(())
    }

    pub async fn activities(&self, call: Activities) -> Result<Vec<Activity>, Fault> {
        let live = self.table.live().into_iter();
        let roots: Vec<_> = live
            .filter_map(|task| Some((task.id.clone(), task.control()?.supervisor, task.info().output_size)))
            .collect();
        // Only its own user may read a process's count of writes.
        crate::files::as_user(call, move |_| Ok(activity::measure(roots))).await
    }

    async fn launch(
        self: &Arc<Self>,
        mut start: Start,
        mode: Mode,
        follower: Option<Follower>,
    ) -> Result<Arc<Task>, Fault> {
        self.relieve_pressure().await;
        if let Ok(task) = self.table.find(&start.id) {
            return Ok(task);
        }
        self.reclaimer.note_start(&start);
        let mut shell = self.shells.take(&start.launch, mode)?;
        let (task, state) = self.table.add(&start, shell.control())?;
        if let Err(error) = shell.release(&start.script, &state, &start.launch.directory) {
            self.table.withdraw(&task);
            return Err(Fault::io("Cannot pass the command to its shell", &error));
        }
        if let Some(input) = start.input.take() {
            attached::feed(input::Keyboard::of(&task), input);
        }

        let launch = start.launch.clone();
        tokio::spawn(Driver::new(self.clone(), task.clone(), shell, start, state, follower).run());
        let tasks = self.clone();
        let running = task.clone();
        tokio::spawn(async move {
            // A quick command, and its answer, go first.
            tasks.table.ends_quickly(&running).await;
            tasks.shells.prepare_spare(&launch).await;
            tasks.table.forget_old();
        });
        Ok(task)
    }

    /// If the container is about to run out of processes, kills the task that has the most.
    pub async fn relieve_pressure(&self) {
        let live = self.table.live();
        let signal =
            |task: &Task, signal| task.control().iter().for_each(|control| control.signal_group(signal));
        let Some(limit) = live.first().and_then(|_| limits::process_limit_if_near()) else { return };
        // A fork storm would starve the count, so everything holds still for it.
        live.iter().for_each(|task| signal(task, Signal::STOP));
        let processes = tree::Snapshot::take();
        let size =
            |task: &Task| task.control().map_or(0, |control| processes.threads_below(control.supervisor));
        let Some(largest) = live.iter().max_by_key(|task| size(task)) else { return };
        let others = live.iter().filter(|task| task.id != largest.id);
        others.for_each(|task| signal(task, Signal::CONT));
        let note = format!("Killed for using up the sandbox's limit of {limit} processes and threads.");
        largest.kill(Status::Failed, Some(note)).await;
    }
}
