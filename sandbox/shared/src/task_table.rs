//! All tasks of a sandbox: admitting them, finding them, recording their ends, and forgetting old ones.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dsh_protocol::mux::Channel;
use dsh_protocol::process::{self as wire, Progress, Start, Status, Wait};
use dsh_protocol::{Code, Fault, Request};
use indexmap::IndexMap;
use tokio::sync::{Notify, watch};

use crate::sessions::{self, References, SessionState, Sessions};
use crate::task::{self, KillReason, Task};
use crate::{answer, lock, now_ms, refuse};

/// Ended tasks are forgotten, oldest first, beyond either of these.
pub const KEPT_TASKS: usize = 1000;
const KEPT_BYTES: u64 = 256 << 20;

/// In tasks. Adding up the logs, or removing one, takes a good part of what a quick command does.
const FORGET_EVERY: usize = 8;

const MAX_LIVE_TASKS: usize = 128;

/// How much of its script a task remembers.
const COMMAND_CHARS: usize = 200;

/// The end of a task that had a waiter is announced late, in case that waiter died; this keeps the
/// announcement off the path of the reply.
const ANNOUNCE_DELAY: Duration = Duration::from_millis(500);

/// A quick command can end before its caller has asked to wait for it.
const WAITER_DELAY: Duration = Duration::from_millis(100);

/// How long the answer to a start waits for the end.
const START_PATIENCE: Duration = Duration::from_millis(15);

/// As from `timeout`, and as from a shell for SIGKILL.
const EXIT_TIMED_OUT: i32 = 124;
const EXIT_KILLED: i32 = 137;

/// `C` is the handle on whatever runs a task, and `S` what a session keeps.
pub struct TaskTable<C, S> {
    sessions: Sessions<S>,
    folder: PathBuf,
    /// By id, oldest first.
    all: Mutex<IndexMap<String, Arc<Task<C>>>>,
    /// Those that still have processes, whether or not they have ended.
    live: Mutex<Vec<Arc<Task<C>>>>,
    changed: Notify,
    endings: watch::Sender<()>,
    announcement_due: AtomicBool,
    forget_calls: AtomicUsize,
}

/// How a task ended. With neither an exit code nor a reason to kill it, it is lost.
pub struct Ending<S> {
    pub exit_code: Option<i32>,
    pub kill_reason: Option<KillReason>,
    pub notes: Vec<String>,
    /// The state that its shell began in, and the one that it left, if that is known and not the same.
    pub states: (Arc<S>, Option<S>),
    pub started: Instant,
    /// Whether there can be no more output.
    pub output_closed: bool,
    /// Whether its caller is attached.
    pub followed: bool,
}

impl<C: Clone + Send + Sync + 'static, S: SessionState> TaskTable<C, S> {
    /// `cause` says what became of any tasks that were running.
    pub fn open(state: &Path, cause: &str) -> Arc<Self> {
        let folder = state.join("tasks");
        let stored = task::load_all(&folder, &format!("{cause} while this ran, so its outcome is unknown."));
        Arc::new(Self {
            sessions: Sessions::open(state.join("sessions")),
            all: Mutex::new(stored.into_iter().map(|task| (task.id.clone(), task)).collect()),
            folder,
            live: Mutex::default(),
            changed: Notify::new(),
            endings: watch::Sender::default(),
            announcement_due: AtomicBool::new(false),
            forget_calls: AtomicUsize::new(0),
        })
    }

    /// Answers the requests about tasks that have started, and about sessions.
    pub async fn serve(&self, request: Request, mut channel: Channel) -> io::Result<()> {
        let sessions = &self.sessions;
        match request {
            Request::EndTasks(call) => answer(channel, call, |call| self.end_all(call.reason)).await,
            Request::Wait(call) => answer(channel, call, |call| self.wait(call)).await,
            Request::ReadOutput(call) => {
                answer(channel, call, async |call| {
                    Ok(self.find(&call.id)?.read(call.offset..call.end, call.only))
                })
                .await
            }
            Request::Kill(call) => answer(channel, call, |call| self.kill(call.id)).await,
            Request::Running(call) => answer(channel, call, async |_| Ok(self.running())).await,
            Request::Sessions(call) => answer(channel, call, async |_| Ok(sessions.list())).await,
            Request::GetSession(call) => {
                answer(channel, call, async |call| sessions.get(self.session_key(&call.id))).await
            }
            Request::DestroySession(call) => {
                answer(channel, call, async |call| sessions.destroy(self.session_key(&call.id))).await
            }
            _ => refuse(&mut channel, Fault::unsupported("This kind of sandbox cannot do that.")).await,
        }
    }

    pub fn live(&self) -> Vec<Arc<Task<C>>> {
        lock(&self.live).clone()
    }

    pub fn is_busy(&self) -> bool {
        !lock(&self.live).is_empty()
    }

    /// Resolves after a task starts, ends, or loses its last process.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Changes after tasks end.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.endings.subscribe()
    }

    /// Records a task that is about to run, and returns the state to run it in. It is on disk first,
    /// so that a crash cannot hide it or let a repeat run it again.
    pub fn add(&self, start: &Start, control: C) -> Result<(Arc<Task<C>>, Arc<S>), Fault> {
        self.admit(start)?;
        let mask = start.launch.mask();
        let command: String = mask.apply(&start.script).chars().take(COMMAND_CHARS).collect();
        let state = match &start.session {
            Some(id) => {
                let stored = Arc::unwrap_or_clone(self.sessions.enter(self.session_key(id), &command)?);
                let references = References::of(&start.launch);
                stored.rewritten(&|text, _| references.resolve(text))
            }
            None => S::default(),
        };
        let state = Arc::new(state.overridden(&start.overrides));
        let directory = directory_of(&*state, start);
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
            started_ms: now_ms(),
            duration_ms: 0,
            output_size: 0,
            stderr_size: 0,
            note: None,
        };
        let task = Task::create(&self.folder, info, &mask, control);
        lock(&self.all).insert(task.id.clone(), task.clone());
        lock(&self.live).push(task.clone());
        self.changed.notify_one();
        Ok((task, state))
    }

    /// Forgets a task that could not be started after all.
    pub fn withdraw(&self, task: &Task<C>) {
        lock(&self.all).shift_remove(&task.id);
        self.retire(task);
        task.delete();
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
                "{MAX_LIVE_TASKS} tasks are running or have left processes behind, which is the limit. Cancel some."
            );
            return Err(Fault::limit(message).with_code(Code::TooManyTasks, ""));
        }
        Ok(())
    }

    /// A generated session that changed nothing is not stored: its task shows that it exists.
    fn session_key<'a>(&self, session: &'a str) -> sessions::Key<'a> {
        let has_task = sessions::task_of(session).is_some_and(|id| self.find(id).is_ok());
        sessions::Key { id: session, has_task }
    }

    pub fn find(&self, id: &str) -> Result<Arc<Task<C>>, Fault> {
        lock(&self.all).get(id).cloned().ok_or_else(|| {
            Fault::not_found(format!(
                "There is no task {id:?} in this project. The last {KEPT_TASKS} are kept."
            ))
        })
    }

    async fn wait(&self, wait: Wait) -> Result<Progress, Fault> {
        let task = self.find(&wait.id)?;
        let limit = wait.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let _ = tokio::time::timeout(limit, task.ended_or_beyond(wait.beyond)).await;
        Ok(task.progress())
    }

    /// What answers the start of a task.
    pub async fn started(&self, task: &Task<C>) -> Option<Progress> {
        self.ends_quickly(task).await.then(|| task.progress())
    }

    /// Waits as long as the answer to its start does.
    pub async fn ends_quickly(&self, task: &Task<C>) -> bool {
        let wire::Task { background: false, tty: false, .. } = task.info() else { return false };
        tokio::time::timeout(START_PATIENCE, task.ended_or_beyond(None)).await.is_ok()
    }

    async fn kill(&self, id: String) -> Result<Progress, Fault> {
        let task = self.find(&id)?;
        task.kill(Status::Cancelled, None).await;
        Ok(task.progress())
    }

    pub async fn end_all(&self, reason: String) -> Result<(), Fault> {
        let live = self.live();
        live.iter().for_each(|task| task.request_kill(Status::Cancelled, Some(reason.clone())));
        for task in live {
            task.kill(Status::Cancelled, None).await;
        }
        Ok(())
    }

    fn running(&self) -> Vec<wire::Task> {
        lock(&self.live)
            .iter()
            .map(|task| task.info())
            .filter(|task| task.status == Status::Running || task.lingering)
            .collect()
    }

    /// Records how a task ended, and keeps the state that it left.
    pub fn conclude(self: &Arc<Self>, task: &Task<C>, start: &Start, ending: Ending<S>) {
        let Ending {
            exit_code,
            kill_reason,
            mut notes,
            states: (before, after),
            started,
            output_closed,
            followed,
        } = ending;
        let (status, exit_code) = match (exit_code, kill_reason) {
            (Some(0), _) => (Status::Completed, Some(0)),
            (Some(code), _) => (Status::Failed, Some(code)),
            (None, Some(KillReason { status, note })) => {
                notes.splice(..0, note);
                (status, Some(if status == Status::TimedOut { EXIT_TIMED_OUT } else { EXIT_KILLED }))
            }
            (None, None) => (Status::Lost, None),
        };
        if let Some(failure) = task.log_failure() {
            notes.push(format!("The log could not be written ({failure}); only the newest output is kept."));
        }
        let waiter_on_its_way = !start.background && started.elapsed() < WAITER_DELAY;
        let awaited = task.is_awaited() || followed || waiter_on_its_way;
        task.update(output_closed, |info| {
            info.status = status;
            info.exit_code = exit_code;
            info.duration_ms = started.elapsed().as_millis() as u64;
            if let Some(mut state) = after {
                info.directory = directory_of(&state, start);
                let is_kept = !start.background && start.overrides.is_empty();
                info.state_changed = is_kept && state.differs_from(&before);
                if info.state_changed || (is_kept && start.session.is_some()) {
                    let references = References::of(&start.launch);
                    if !references.is_empty() {
                        state = state.rewritten(&|text, kind| references.insert(text, kind));
                    }
                    notes.extend(self.sessions.save(&info.session, &info.command, state).err());
                }
            }
            info.note = Some(notes.join(" ")).filter(|note| !note.is_empty());
        });
        self.on_ended(awaited);
    }

    fn on_ended(self: &Arc<Self>, awaited: bool) {
        self.changed.notify_one();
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

    /// Notes that nothing of a task runs any more.
    pub fn retire(&self, task: &Task<C>) {
        task.retire();
        lock(&self.live).retain(|live| live.id != task.id);
        self.changed.notify_one();
    }

    /// Worth calling once for each task, off the path of its reply.
    pub fn forget_old(&self) {
        if !self.forget_calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(FORGET_EVERY) {
            return;
        }
        let mut all = lock(&self.all);
        let mut bytes: u64 = all.values().map(|task| task.stored_bytes()).sum();
        while (all.len() > KEPT_TASKS || bytes > KEPT_BYTES)
            && let Some(oldest) = all.values().position(|task| task.control().is_none())
            && let Some((_, task)) = all.shift_remove_index(oldest)
        {
            bytes = bytes.saturating_sub(task.stored_bytes());
            task.delete();
        }
    }
}

fn directory_of(state: &impl SessionState, start: &Start) -> String {
    let own = state.directory().map(|directory| start.launch.mask().apply(&directory).into_owned());
    own.unwrap_or_else(|| start.launch.directory.clone())
}
