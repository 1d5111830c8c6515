//! The keeper's own process: election, taking callers, and leaving.

use std::fs::{self, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dsh_backend::Extent;
use dsh_base::Result;
use dsh_base::files::{self, About};
use dsh_data::DataDir;
use dsh_database::Database;
use dsh_project::{Project, ProjectName};
use dsh_protocol::files::Reclaim;
use dsh_protocol::process::Running;
use dsh_protocol::sandbox::{EndTasks, Hello};
use tokio::io::BufReader;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use crate::changes::Recorder;
use crate::hosted::{self, Servers};
use crate::link::{Link, Phase};
use crate::ports::Ports;
use crate::requests::AfterStop;
use crate::services::Services;
use crate::socket::{lock_path, socket_path};

/// How often the keeper looks for edited settings, and checks that it can still be reached.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// How long a new keeper waits for its first caller, and one whose sandbox failed to start for a caller to tell.
const FIRST_CALLER_PATIENCE: Duration = Duration::from_secs(5);
const FAILURE_PATIENCE: Duration = Duration::from_secs(10 * 60);

/// How long a stop waits for tasks to end in good order, and for the calls that waited on them.
const END_TASKS_PATIENCE: Duration = Duration::from_secs(5);
const FAREWELL: Duration = Duration::from_secs(1);

pub(crate) struct Process {
    pub project: Project,
    pub database: Database,
    pub link: Arc<Link>,
    pub recorder: Recorder,
    pub ports: Ports,
    pub servers: Servers,
    pub services: Services,
    /// Those that would be cut off if the keeper left: callers, and connections through the proxy.
    pub callers: TaskTracker,
    /// When a call or a task last ended.
    pub last_active: Mutex<Instant>,
    /// The helper reports a task's end once, and writing it may fail just then, as on a full disk.
    pub may_owe_outcomes: AtomicBool,
    /// Held for the length of a checkpoint, a restore or a fork. A stop waits for it.
    pub undoing: tokio::sync::Mutex<()>,
    /// Set once a copy has arrived, and any restore that the last keeper left unfinished is over.
    pub caught_up: tokio::sync::OnceCell<()>,
}

/// Returns at once if the project has a keeper already. Needs a single-threaded runtime.
pub async fn run(data: &DataDir, name: &ProjectName) -> Result<()> {
    let project = Project::open_without_settings(data, name)?;
    let lock_path = lock_path(&project);
    let mut election = files::lock_file(&lock_path)?;
    match election.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(()),
        locked => locked.map_err(io::Error::from).about(&lock_path)?,
    }
    // For whoever needs to find this process; the lock does not depend on it.
    let _ = election.set_len(0).and_then(|()| write!(election, "{}", std::process::id()));
    dsh_sandbox::raise_descriptor_limit();

    let database = project.open_database()?;
    let link = Link::new(project.clone());
    let ports = Ports::new(project.clone(), database.clone(), link.clone())?;
    let path = socket_path(&project)?;
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path).about(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600)).about(&path)?;

    let process = Arc::new(Process {
        recorder: Recorder::new(&project),
        project,
        database,
        link,
        ports,
        servers: Servers::default(),
        services: Services::default(),
        callers: TaskTracker::new(),
        last_active: Instant::now().into(),
        may_owe_outcomes: false.into(),
        undoing: Default::default(),
        caught_up: Default::default(),
    });
    tokio::spawn(process.clone().run_upkeep());
    tokio::spawn(process.clone().follow_helper());
    tokio::spawn(process.clone().watch_services());
    process.serve(listener, &path).await;
    Ok(())
}

impl Process {
    async fn serve(self: Arc<Self>, listener: UnixListener, path: &Path) {
        let mut callers = JoinSet::new();
        let mut phase = self.link.phase.subscribe();
        let mut served = false;
        let mut idle_since = tokio::time::Instant::now();
        let mut checks = tokio::time::interval(CHECK_INTERVAL);
        loop {
            let patience = match &*phase.borrow_and_update() {
                _ if !callers.is_empty() => None,
                Phase::Down(Some(_)) => Some(FAILURE_PATIENCE),
                Phase::Down(None) => Some(if served { Duration::ZERO } else { FIRST_CALLER_PATIENCE }),
                Phase::Connecting | Phase::Up(_) => None,
            };
            let idle = tokio::time::sleep_until(idle_since + patience.unwrap_or_default());
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => drop(callers.spawn(self.clone().serve_caller(BufReader::new(stream)))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
                Some(_) = callers.join_next() => {
                    served = true;
                    idle_since = tokio::time::Instant::now();
                }
                _ = phase.changed() => idle_since = tokio::time::Instant::now(),
                _ = checks.tick() => {
                    if !path.exists() {
                        break;
                    }
                    // Settings that are broken are for the next call to report.
                    let _ = self.ports.follow_settings().await;
                    if callers.is_empty() {
                        let _ = self.stop_if_idle().await;
                    }
                }
                () = idle, if patience.is_some() => break,
                () = self.link.closing.cancelled() => break,
            }
        }
        let _ = fs::remove_file(path);
        drop(listener);
        self.link.closing.cancel();
        let _stop_has_finished = self.link.life_cycle.lock().await;
        let _ = tokio::time::timeout(FAREWELL, callers.join_all()).await;
    }

    pub(crate) fn has_lone_caller(&self) -> bool {
        self.callers.len() == 1
    }

    /// Hosted servers and services do not count, since the next call starts them again.
    pub(crate) async fn is_idle(&self) -> bool {
        let Some(connection) = self.link.current() else { return false };
        let Ok(greeting) = connection.call(Hello {}).await else { return false };
        if !greeting.busy {
            return true;
        }
        let running = connection.call(Running {}).await.unwrap_or_default();
        !running.is_empty() && running.iter().all(hosted::is_server)
    }

    /// Claims the life cycle for the keeper's last act. A second claimant must ask the next keeper.
    pub(crate) async fn begin_closing(&self) -> io::Result<tokio::sync::MutexGuard<'_, ()>> {
        if self.link.closing.is_cancelled() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        // A running sandbox's tasks should end in good order even if this keeper is new.
        if matches!(*self.link.phase.borrow(), Phase::Down(None)) {
            let _ = self.link.connection(false).await;
        }
        self.link.closing.cancel();
        Ok(self.link.life_cycle.lock().await)
    }

    pub(crate) async fn shut_down(&self, then: AfterStop) -> Result<()> {
        self.ports.close_all().await;
        if let Some(connection) = self.link.current() {
            let end_tasks = async {
                connection.call(EndTasks { reason: "The project was stopped.".to_owned() }).await?;
                self.settle_tasks(&connection).await?;
                self.measure(&connection).await?;
                self.recorder.save_and_lock(&connection).await.history()?.close()
            };
            let _ = tokio::time::timeout(END_TASKS_PATIENCE, end_tasks).await;
            let _ = connection.call(Reclaim { is_final: true }).await;
        }
        self.link.release();
        crate::setup::tidy_up(&self.project).await.unwrap_or_else(|fault| tracing::warn!("{fault}"));
        let sandbox = dsh_backend::open(&self.project).await?;
        match then {
            AfterStop::RemoveSandbox => sandbox.remove(Extent::Sandbox).await,
            AfterStop::RemoveProject => {
                sandbox.remove(Extent::Everything).await.and_then(|()| self.project.delete())
            }
            AfterStop::Keep => sandbox.stop().await,
        }
    }
}
