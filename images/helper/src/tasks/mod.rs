//! All tasks of the sandbox: starting them, finding them, and forgetting old ones.

mod attached;
mod driver;
mod limits;
mod log;
mod shell;
mod stream;
mod supervisor;
mod task;
mod tree;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use dsh_protocol::Fault;
use dsh_protocol::process::{self as wire, Chunk, Progress, ReadOutput, Start, Status, Wait, Write};
use tokio::sync::{Notify, mpsc, watch};

use crate::sessions::{self, Sessions};
use crate::user::User;
use crate::{epoch_ms, lock};
use driver::Driver;
use shell::{Mode, Shells};
pub use supervisor::supervise;
use task::Task;

/// Ended tasks are forgotten, oldest first, beyond either of these.
pub const KEPT_TASKS: usize = 1000;
const KEPT_BYTES: u64 = 256 << 20;

const MAX_LIVE_TASKS: usize = 128;

/// How much of its script a task remembers.
const COMMAND_CHARS: usize = 200;

/// The end of a task that had a waiter is announced late, in case that waiter died; this keeps the
/// announcement off the path of the reply.
const ANNOUNCE_DELAY: Duration = Duration::from_millis(500);

pub struct Tasks {
    pub sessions: Sessions,
    folder: PathBuf,
    shells: Shells,
    /// Oldest first.
    all: Mutex<VecDeque<Arc<Task>>>,
    /// Those that still have processes, whether or not they have ended.
    live: Mutex<Vec<Arc<Task>>>,
    stirred: Notify,
    endings: watch::Sender<()>,
    announcement_due: AtomicBool,
}

impl Tasks {
    pub fn open(state: &Path, user: User, user_name: String, fate: Option<&str>) -> Arc<Self> {
        let cause =
            fate.map_or("The sandbox stopped".to_owned(), |fate| format!("The sandbox's helper {fate}"));
        let folder = state.join("tasks");
        Arc::new(Self {
            sessions: Sessions::open(state.join("sessions")),
            all: Mutex::new(task::load_all(
                &folder,
                &format!("{cause} while this ran, so its outcome is unknown."),
            )),
            folder,
            shells: Shells::new(user, user_name),
            live: Mutex::default(),
            stirred: Notify::new(),
            endings: watch::Sender::default(),
            announcement_due: AtomicBool::new(false),
        })
    }

    pub fn is_busy(&self) -> bool {
        !lock(&self.live).is_empty()
    }

    /// Resolves after a task starts, ends, or loses its last process.
    pub async fn stirred(&self) {
        self.stirred.notified().await;
    }

    /// Changes after tasks end.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.endings.subscribe()
    }

    pub async fn start(self: &Arc<Self>, start: Start) -> Result<(), Fault> {
        let mode = start.terminal.map_or(Mode::Pipes, Mode::Terminal);
        self.launch(start, mode, None).await.map(drop)
    }

    async fn launch(
        self: &Arc<Self>,
        start: Start,
        mode: Mode,
        follower: Option<mpsc::Sender<Chunk>>,
    ) -> Result<Arc<Task>, Fault> {
        self.relieve_pressure().await;
        if let Ok(task) = self.find(&start.id) {
            return Ok(task);
        }
        self.admit(&start)?;
        let command: String = start.script.chars().take(COMMAND_CHARS).collect();
        let mut shell = self.shells.take(&start.launch, mode)?;
        let state = match &start.session {
            Some(id) => self.sessions.enter(self.vouch(id), &command)?,
            None => Arc::default(),
        };
        let directory = state.directory().unwrap_or_else(|| start.launch.directory.clone());
        let info = wire::Task {
            id: start.id.clone(),
            command,
            status: Status::Running,
            exit_code: None,
            session: start.session.clone().unwrap_or_else(|| sessions::generated_id(&start.id)),
            state_changed: false,
            lingering: false,
            directory,
            background: start.background,
            tty: start.terminal.is_some(),
            started_ms: epoch_ms(SystemTime::now()),
            duration_ms: 0,
            output_size: 0,
            stderr_size: 0,
            note: None,
        };
        // On disk before it runs, so that a crash cannot hide it or let a repeat run it again.
        let task = Task::create(&self.folder, info, shell.control());
        if let Err(error) = shell.release(&start.script, &state, &start.launch.directory) {
            task.delete();
            return Err(Fault::io("Cannot pass the command to its shell", &error));
        }
        lock(&self.all).push_back(task.clone());
        lock(&self.live).push(task.clone());
        self.stirred.notify_one();

        let launch = start.launch.clone();
        tokio::spawn(Driver::new(self.clone(), task.clone(), shell, start, state, follower).run());
        let tasks = self.clone();
        tokio::spawn(async move {
            tasks.shells.prepare_spare(&launch).await;
            tasks.forget_old();
        });
        Ok(task)
    }

    fn admit(&self, start: &Start) -> Result<(), Fault> {
        if start.id.is_empty() || !start.id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(Fault::invalid("A task id is made of letters and digits."));
        }
        if start.script.contains('\0') {
            return Err(Fault::invalid(
                r"A command cannot contain a NUL character. Use printf '\0' to make one.",
            ));
        }
        if lock(&self.live).len() >= MAX_LIVE_TASKS {
            let message = format!(
                "{MAX_LIVE_TASKS} tasks are running or have left processes behind, which is the limit. Find them with list_sessions, and cancel some."
            );
            return Err(Fault::limit(message));
        }
        Ok(())
    }

    /// A generated session that changed nothing is not stored: its task stands witness for it.
    pub fn vouch<'a>(&self, session: &'a str) -> sessions::Key<'a> {
        let witnessed = sessions::task_of(session).is_some_and(|id| self.find(id).is_ok());
        sessions::Key { id: session, witnessed }
    }

    fn find(&self, id: &str) -> Result<Arc<Task>, Fault> {
        lock(&self.all).iter().rev().find(|task| task.id == id).cloned().ok_or_else(|| {
            Fault::not_found(format!(
                "There is no task {id:?} in this project. The last {KEPT_TASKS} are kept."
            ))
        })
    }

    pub async fn wait(&self, wait: Wait) -> Result<Progress, Fault> {
        let task = self.find(&wait.id)?;
        let limit = wait.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let _ = tokio::time::timeout(limit, task.ended_or_beyond(wait.beyond)).await;
        Ok(task.progress())
    }

    pub fn read(&self, read: &ReadOutput) -> Result<Vec<Chunk>, Fault> {
        Ok(self.find(&read.id)?.read(read.offset..read.end, read.only))
    }

    pub async fn write(&self, write: Write) -> Result<(), Fault> {
        self.find(&write.id)?.type_in(&write.data).await
    }

    pub async fn kill(&self, id: String) -> Result<Progress, Fault> {
        let task = self.find(&id)?;
        task.kill(Status::Cancelled, None).await;
        Ok(task.progress())
    }

    pub async fn end_all(&self, reason: String) -> Result<(), Fault> {
        let live = lock(&self.live).clone();
        live.iter().for_each(|task| task.condemn(Status::Cancelled, Some(reason.clone())));
        for task in live {
            task.kill(Status::Cancelled, None).await;
        }
        Ok(())
    }

    pub fn running(&self) -> Vec<wire::Task> {
        lock(&self.live)
            .iter()
            .map(|task| task.info())
            .filter(|task| task.status == Status::Running || task.lingering)
            .collect()
    }

    /// If the container is about to run out of processes, kills the task that has the most.
    pub async fn relieve_pressure(&self) {
        let live = lock(&self.live).clone();
        let Some(limit) = live.first().and_then(|_| limits::process_limit_if_near()) else { return };
        // A fork storm would starve the count, so everything holds still for it.
        live.iter().for_each(|task| task.signal_group(rustix::process::Signal::STOP));
        let processes = tree::Snapshot::take();
        let size =
            |task: &Task| task.control().map_or(0, |control| processes.threads_below(control.supervisor));
        let Some(largest) = live.iter().max_by_key(|task| size(task)) else { return };
        let others = live.iter().filter(|task| task.id != largest.id);
        others.for_each(|task| task.signal_group(rustix::process::Signal::CONT));
        let note = format!("Killed for using up the sandbox's limit of {limit} processes and threads.");
        largest.kill(Status::Failed, Some(note)).await;
    }

    fn on_ended(self: &Arc<Self>, awaited: bool) {
        self.stirred.notify_one();
        if !awaited {
            self.endings.send_replace(());
        } else if !self.announcement_due.swap(true, Ordering::Relaxed) {
            let tasks = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(ANNOUNCE_DELAY).await;
                tasks.announcement_due.store(false, Ordering::Relaxed);
                tasks.endings.send_replace(());
            });
        }
    }

    fn on_gone(&self, task: &Task) {
        lock(&self.live).retain(|live| live.id != task.id);
        self.stirred.notify_one();
    }

    fn forget_old(&self) {
        let mut all = lock(&self.all);
        let (mut count, mut bytes) = (all.len(), all.iter().map(|task| task.stored_bytes()).sum::<u64>());
        all.retain(|task| {
            let forget = (count > KEPT_TASKS || bytes > KEPT_BYTES) && task.control().is_none();
            if forget {
                (count, bytes) = (count - 1, bytes - task.stored_bytes());
                task.delete();
            }
            !forget
        });
    }
}
