//! Keeping a project's services running. One with a command is a task of the keeper's own, and the backend runs the others.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use dsh_backend::ServiceState;
use dsh_base::{Fault, Result, ids, lock, text};
use dsh_database::{Author, Cause};
use dsh_project::Project;
use dsh_protocol::mux::Channel;
use dsh_protocol::process::{Kill, Launch, Pause, ReadOutput, Running, Start, Status, Task, Wait};
use dsh_protocol::sandbox::Listeners;
use dsh_settings::{Command, Service};

use crate::changes::Actor;
use crate::link::Connection;
use crate::process::Process;
use crate::requests::{ListServices, ServiceReport};
use crate::{Keeper, hosted};

/// How long the first call waits for them to be ready.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

/// The pause before a service starts again doubles up to this, and is forgotten once it has run for as long.
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// These also pass against the server that a database's entry point runs, on a socket alone, to make the first data.
const HASTY_CHECKS: [&str; 3] = ["pg_isready", "mysqladmin", "mariadb-admin"];

const CHECK_PATIENCE: Duration = Duration::from_secs(10);
const LOG_BYTES: u64 = 2000;

#[derive(Default)]
pub struct Services {
    /// Of the connection that was made at this time, by name.
    watches: Mutex<(Option<Instant>, BTreeMap<String, Watch>)>,
    tending: tokio::sync::Mutex<()>,
    /// The connection whose first call has waited.
    awaited: Mutex<Option<Instant>>,
}

#[derive(Clone, Default)]
struct Watch {
    phase: Phase,
    /// Of a command.
    task: Option<String>,
    started: Option<Instant>,
    /// How often in a row it has ended, and when it is to start again.
    endings: u32,
    due: Option<Instant>,
    /// Whether its first run is over without its having failed.
    was_ended: bool,
    /// Whether it has ever exited with 0, as a job does that is not marked `once`.
    has_succeeded: bool,
    first_started: Option<Instant>,
}

#[derive(Clone, Default, PartialEq)]
enum Phase {
    #[default]
    Starting,
    /// For this one, which has failed or is slow.
    Waiting(String),
    Ready,
    Done,
    Down(String),
}

/// They are not asked after unless the project runs.
pub async fn services_of(project: &Project, is_running: bool) -> Vec<ServiceReport> {
    if is_running
        && !project.settings.services.is_empty()
        && let Ok(reports) = Keeper::of(project).only_looking().call(ListServices {}).await
    {
        return reports;
    }
    project.settings.services.iter().map(|(name, service)| report(name, service, "stopped")).collect()
}

fn report(name: &str, service: &Service, state: &str) -> ServiceReport {
    ServiceReport {
        name: name.to_owned(),
        what: text::glimpse(&service.what()),
        state: state.to_owned(),
        log: String::new(),
    }
}

impl Services {
    /// After a restore has ended the commands, so that the next call waits for them again.
    pub(crate) fn expect_anew(&self) {
        let ended = Watch { was_ended: true, ..Watch::default() };
        lock(&self.watches)
            .1
            .values_mut()
            .filter(|watch| watch.task.is_some() && watch.phase != Phase::Done)
            .for_each(|watch| *watch = ended.clone());
        *lock(&self.awaited) = None;
    }

    fn watch(&self, connection: &Connection, name: &str) -> Watch {
        let (since, watches) = &*lock(&self.watches);
        watches.get(name).filter(|_| *since == Some(connection.since)).cloned().unwrap_or_default()
    }

    fn note(&self, connection: &Connection, name: &str, watch: Watch) {
        let (since, watches) = &mut *lock(&self.watches);
        if since.replace(connection.since) != Some(connection.since) {
            watches.clear();
        }
        watches.insert(name.to_owned(), watch);
    }

    /// Whether each that is picked is ready, or has failed.
    fn are_settled(&self, connection: &Connection, picks: impl Fn(&Service) -> bool) -> bool {
        let mut picked = connection.project.settings.services.iter().filter(|(_, service)| picks(service));
        picked.all(|(name, _)| self.watch(connection, name).is_settled())
    }

    /// The phase in which it must stay, if one that comes before it is not there yet. One that never
    /// seems ready holds nothing up for good.
    fn held_up(&self, connection: &Connection, service: &Service) -> Option<Phase> {
        service.after.iter().find_map(|name| {
            let earlier = self.watch(connection, name);
            let is_there = matches!(earlier.phase, Phase::Ready | Phase::Done)
                || earlier.has_succeeded
                || (is_overdue(earlier.first_started)
                    && !connection.project.settings.services.get(name)?.once);
            let phase = if earlier.is_settled() { Phase::Waiting(name.clone()) } else { Phase::Starting };
            (!is_there).then_some(phase)
        })
    }
}

fn is_overdue(started: Option<Instant>) -> bool {
    started.is_some_and(|started| started.elapsed() > PATIENCE)
}

impl Watch {
    fn is_slow(&self) -> bool {
        is_overdue(self.started)
    }

    fn is_settled(&self) -> bool {
        self.phase != Phase::Starting || self.endings > 0 || self.is_slow()
    }
}

impl Process {
    /// So that the first command finds its database.
    pub(crate) async fn await_services(self: &std::sync::Arc<Self>, connection: &Connection) {
        if connection.project.settings.services.is_empty()
            || *lock(&self.services.awaited) == Some(connection.since)
        {
            return;
        }
        let process = self.clone();
        let own = connection.clone();
        // On a task of its own, so that giving up on it cuts no start off.
        let settling = tokio::spawn(async move {
            let started = Instant::now();
            while !process.services.are_settled(&own, |_| true)
                && started.elapsed() < PATIENCE
                && !own.is_closed()
            {
                process.tend_services(&own).await;
                tokio::time::sleep(POLL).await;
            }
        });
        let _ = tokio::time::timeout(PATIENCE, settling).await;
        *lock(&self.services.awaited) = Some(connection.since);
    }

    /// Starts each that is due, and checks each that is not known to be ready. Commands wait for the images.
    pub(crate) async fn tend_services(&self, connection: &Connection) {
        let _alone = self.services.tending.lock().await;
        for has_image in [true, false] {
            let services = connection.project.settings.services.iter();
            for (name, service) in services.filter(|(_, service)| service.image.is_some() == has_image) {
                // A restore ends them on purpose, and so does a stop.
                let is_held = self.undoing.try_lock().is_err()
                    || self.link.closing.is_cancelled()
                    || connection.is_closed();
                if is_held
                    || !(has_image || self.services.are_settled(connection, |other| other.image.is_some()))
                {
                    return;
                }
                let mut watch = self.services.watch(connection, name);
                if let Err(fault) = self.tend(connection, name, service, &mut watch).await {
                    self.note_ending(name, &mut watch, fault.message);
                }
                self.services.note(connection, name, watch);
            }
        }
    }

    async fn tend(
        &self,
        connection: &Connection,
        name: &str,
        service: &Service,
        watch: &mut Watch,
    ) -> Result<()> {
        if watch.phase == Phase::Done || watch.due.is_some_and(|due| Instant::now() < due) {
            return Ok(());
        }
        let state = match &service.image {
            Some(_) => connection.sandbox.service_state(name).await?,
            None => state_of_command(connection, name, watch).await?,
        };
        match state {
            ServiceState::Running { .. } if watch.phase == Phase::Ready => {}
            ServiceState::Running { check, ports } => {
                watch.due = None;
                watch.first_started.get_or_insert(*watch.started.get_or_insert_with(Instant::now));
                let is_ready = !service.once && self.is_ready(connection, name, service, check, &ports).await;
                watch.phase = if is_ready { Phase::Ready } else { Phase::Starting };
            }
            ServiceState::Exited(0) if service.once => watch.phase = Phase::Done,
            ServiceState::Exited(code) if watch.due.is_none() => {
                watch.has_succeeded |= code == 0;
                self.note_ending(name, watch, format!("exit {code}"))
            }
            _ if let Some(phase) = self.services.held_up(connection, service) => watch.phase = phase,
            _ => {
                let is_first = watch.endings == 0 && !watch.was_ended;
                let Watch { endings, has_succeeded, first_started, .. } = *watch;
                let started = Some(Instant::now());
                let first_started = first_started.or(started);
                *watch = Watch { endings, has_succeeded, first_started, started, ..Watch::default() };
                if service.image.is_some() {
                    let _no_stop_meanwhile = self.link.life_cycle.lock().await;
                    if !self.link.closing.is_cancelled() && !connection.is_closed() {
                        connection.sandbox.start_service(name).await?;
                    }
                } else {
                    let id = if is_first {
                        task_prefix(connection, name)
                    } else {
                        task_prefix(connection, name) + &ids::new_id()?
                    };
                    self.start_command(connection, name, service, watch.task.insert(id)).await?;
                }
            }
        }
        Ok(())
    }

    fn note_ending(&self, name: &str, watch: &mut Watch, why: String) {
        let was_steady = watch.started.is_some_and(|started| started.elapsed() > MAX_PAUSE);
        watch.endings = if was_steady { 1 } else { watch.endings + 1 };
        watch.started = None;
        watch.due =
            Some(Instant::now() + MAX_PAUSE.min(Duration::from_millis(250) * (1 << watch.endings.min(10))));
        if watch.endings == 1 {
            let notice = format!(
                "The service {name} went down ({}), and is being started again.",
                text::abridge(&why, 300)
            );
            let _ = self.database.post_notice(&format!("service:{name}"), &notice);
        }
        watch.phase = Phase::Down(why);
    }

    async fn start_command(
        &self,
        connection: &Connection,
        name: &str,
        service: &Service,
        id: &str,
    ) -> Result<()> {
        let script = service.command.as_ref().map(Command::script).unwrap_or_default();
        let start = Start {
            id: id.to_owned(),
            script,
            background: true,
            launch: self.launch_for(service)?,
            ..Start::default()
        };
        let actor = Actor::of_task(Author::default(), &start);
        let cause = Cause { label: format!("the service {name}"), ..actor.cause };
        self.recorder.expect(connection, Actor { cause: cause.clone(), ..actor }).await;
        let started = connection.call(start).await;
        self.recorder.began(&cause, started.is_ok()).await;
        started.map(drop)
    }

    fn launch_for(&self, service: &Service) -> Result<Launch> {
        let project = self.project.reopen()?;
        dsh_gate::check_isolation(&project)?;
        let mut launch = project.launch()?;
        launch.environment.extend(service.variables());
        Ok(Launch { directory: service.working_dir.clone().unwrap_or(launch.directory), ..launch })
    }

    async fn is_ready(
        &self,
        connection: &Connection,
        name: &str,
        service: &Service,
        check: Option<Vec<String>>,
        ports: &[u16],
    ) -> bool {
        let is_slow = self.services.watch(connection, name).is_slow();
        let is_any_open = async |ports: Vec<u16>| {
            Ok::<_, Fault>(connection.call(Listeners {}).await?.iter().any(|it| ports.contains(&it.port())))
        };
        let is_hasty = |check: &Command| {
            HASTY_CHECKS.iter().any(|name| check.script().contains(name)) && !ports.is_empty()
        };
        let ask = async {
            match (service.health.clone().or(check.map(Command::Words)), &service.image) {
                (Some(check), Some(_))
                    if is_hasty(&check)
                        && !is_slow
                        && !is_any_open([ports, &numbers_in(service)].concat()).await? =>
                {
                    Ok(false)
                }
                (Some(check), Some(_)) => connection.sandbox.check_service(name, &check.words()).await,
                (Some(check), None) => {
                    let id = format!("{}{}", hosted::TASK_PREFIX, ids::new_id()?);
                    let timeout_ms = Some(CHECK_PATIENCE.as_millis() as u64);
                    // It asks on loopback, and not every program heeds `no_proxy`.
                    let launch = Launch { proxy: false, ..self.launch_for(service)? };
                    connection
                        .call(Start {
                            id: id.clone(),
                            script: check.script(),
                            timeout_ms,
                            launch,
                            ..Start::default()
                        })
                        .await?;
                    Ok(connection.call(Wait { id, timeout_ms, beyond: None }).await?.task.exit_code
                        == Some(0))
                }
                (None, _) if ports.is_empty() => Ok(true),
                (None, _) => is_any_open(ports.to_vec()).await,
            }
        };
        matches!(tokio::time::timeout(CHECK_PATIENCE, ask).await, Ok(Ok(true)))
    }

    pub(crate) async fn list_services(&self, connection: &Connection) -> Result<Vec<ServiceReport>> {
        let mut reports = Vec::new();
        for (name, service) in &connection.project.settings.services {
            let watch = self.services.watch(connection, name);
            let state = match (&watch.phase, service.once) {
                (Phase::Starting, false) => "starting".to_owned(),
                (Phase::Starting | Phase::Ready, _) => "running".to_owned(),
                (Phase::Waiting(other), _) => format!("waiting for {other}"),
                (Phase::Done, _) => "done".to_owned(),
                (Phase::Down(why), _) => format!("down: {why}"),
            };
            let log = match watch.task {
                Some(id) => log_of_task(connection, id).await,
                None => connection.sandbox.service_log(name).await,
            };
            let log = connection.project.secrets.mask.apply(&log.unwrap_or_default()).into_owned();
            let log = log[log.ceil_char_boundary(log.len().saturating_sub(LOG_BYTES as usize))..].to_owned();
            reports.push(ServiceReport { log, ..report(name, service, &state) });
        }
        Ok(reports)
    }

    /// For a restart of the sandbox, which they must not hold up.
    pub(crate) async fn end_service_commands(&self, connection: &Connection) {
        for id in connection
            .project
            .settings
            .services
            .keys()
            .filter_map(|name| self.services.watch(connection, name).task)
        {
            let _ = connection.call(Kill { id }).await;
        }
    }
}

/// Holds those with a command still until the result is dropped, so that their files are saved as of one moment.
/// An old helper cannot, and the save goes ahead.
pub(crate) async fn pause_commands(connection: &Connection) -> Option<Channel> {
    let commands = connection.project.settings.services.iter().filter(|(_, service)| service.image.is_none());
    let prefixes: Vec<_> = commands.map(|(name, _)| task_prefix(connection, name)).collect();
    if prefixes.is_empty() {
        return None;
    }
    connection.open(Pause { prefixes }).await.ok().map(|((), channel)| channel)
}

/// Its command, its variables or its check may move it to another port.
fn numbers_in(service: &Service) -> Vec<u16> {
    let text = serde_json::json!(service).to_string();
    text.split(|each: char| !each.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

/// It is the id of the first run since the sandbox started. So a new keeper finds that, and runs nothing twice.
fn task_prefix(connection: &Connection, name: &str) -> String {
    format!("{}x{}x{:x}x", hosted::TASK_PREFIX, &ids::digest(name.as_bytes())[..8], connection.boot)
}

async fn state_of_command(connection: &Connection, name: &str, watch: &mut Watch) -> Result<ServiceState> {
    if watch.task.is_none() {
        let is_its = |task: &Task| {
            task.status == Status::Running && task.id.starts_with(&task_prefix(connection, name))
        };
        watch.task = connection.call(Running {}).await?.into_iter().find(is_its).map(|task| task.id);
    }
    let Some(id) = watch.task.clone() else { return Ok(ServiceState::NotStarted) };
    Ok(match connection.call(Wait::now(id)).await.map(|progress| progress.task) {
        Ok(task) if task.status == Status::Running => {
            ServiceState::Running { check: None, ports: Vec::new() }
        }
        Ok(task) => ServiceState::Exited(task.exit_code.unwrap_or(-1).into()),
        Err(_) => ServiceState::NotStarted,
    })
}

async fn log_of_task(connection: &Connection, id: String) -> Result<String> {
    let end = connection.call(Wait::now(id.clone())).await?.task.output_size;
    let chunks =
        connection.call(ReadOutput { id, offset: end.saturating_sub(LOG_BYTES), end, only: None }).await?;
    Ok(String::from_utf8_lossy(&chunks.into_iter().flat_map(|chunk| chunk.data).collect::<Vec<u8>>())
        .into_owned())
}
