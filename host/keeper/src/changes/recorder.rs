//! Saving the workspace whenever a task or a commit begins or ends, so that between two saves the same
//! ones are at work. [`attribution`](super::attribution) then says whose doing each change is.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dsh_base::{Fault, Result, now_ms};
use dsh_database::{Cause, Change};
use dsh_history::History;
use dsh_project::{FILES_TO_LOAD, Project};
use dsh_protocol::process::{Activities, Activity, Running, Status, Task, Wait};
use dsh_settings::CheckpointPolicy;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::attribution::{self, Actor, Circumstances, Gap};
use crate::link::Connection;

/// Edits on the host share a checkpoint for this long, unless a call comes between.
const OUTSIDE_SPAN_MS: u64 = 5 * 60 * 1000;

/// A command that took less has hardly had time to wake a server.
const BRIEF: Duration = Duration::from_millis(15);

pub struct Recorder(Arc<Mutex<Recording>>);

/// While it is held, nothing else is saved and no task or commit begins.
pub struct HistoryLock(OwnedMutexGuard<Recording>);

struct Recording {
    project: Project,
    /// With the connection that it was opened under. Under another, the workspace may be another folder.
    history: Option<(History, Instant)>,
    /// Why the last save failed.
    failure: Option<Fault>,
    gap: Option<Gap>,
    /// Oldest first.
    actors: Vec<Watched>,
    /// When a call last began or ended.
    last_call_ms: u64,
}

struct Watched {
    actor: Actor,
    expected: Instant,
    /// When the helper took it on. Until then it is missing from the running tasks.
    began: Option<Instant>,
    /// For one in the background: its counters when they were last read, and whether they are likely to stand there
    /// still.
    activity: Option<Activity>,
    is_resting: bool,
    /// Whether they have moved since the workspace was last looked at.
    has_moved: bool,
}

impl Recorder {
    pub fn new(project: &Project) -> Self {
        let recording = Recording {
            project: project.clone(),
            history: None,
            failure: None,
            gap: None,
            actors: Vec::new(),
            last_call_ms: now_ms(),
        };
        Self(Arc::new(Mutex::new(recording)))
    }

    /// With all changes so far saved.
    pub async fn save_and_lock(&self, connection: &Connection) -> HistoryLock {
        self.lock().await.save(connection, None).await
    }

    async fn lock(&self) -> HistoryLock {
        HistoryLock(self.0.clone().lock_owned().await)
    }

    /// Ahead of a task or a copy.
    pub async fn expect(&self, connection: &Connection, actor: Actor) {
        let mut locked = self.lock().await;
        // What others have done so far must not cast doubt on this one's changes.
        if locked.0.actors.iter().any(|each| each.actor.is_background && !each.is_resting) {
            locked.0.note_activity(connection.call(Activities {}).await);
        }
        let HistoryLock(mut recording) = locked.save(connection, None).await;
        recording.actors.retain(|each| !each.is(&actor.cause));
        recording.actors.push(Watched::new(actor, None));
        recording.last_call_ms = now_ms();
    }

    pub async fn began(&self, cause: &Cause, accepted: bool) {
        let HistoryLock(mut recording) = self.lock().await;
        recording.actors.retain(|actor| accepted || !actor.is(cause));
        recording
            .actors
            .iter_mut()
            .filter(|actor| actor.is(cause))
            .for_each(|actor| actor.began = Some(Instant::now()));
    }

    /// Ahead of telling someone how a task stands.
    pub async fn saw(&self, connection: &Connection, task: &Task) {
        let HistoryLock(mut recording) = self.lock().await.save(connection, Some(&task.id)).await;
        if task.status != Status::Running {
            recording.retire(|each| each.task() == Some(&task.id), task.lingering);
            if Duration::from_millis(task.duration_ms) >= BRIEF {
                recording.actors.iter_mut().for_each(|each| each.is_resting = false);
            }
        }
    }

    /// The caller of an attached task or a copy has left.
    pub async fn end_stream(&self, connection: &Connection, cause: &Cause) {
        if cause.task.is_some() {
            drop(self.follow_tasks(connection).await);
        } else {
            self.save_and_lock(connection).await.0.retire(|actor| actor.is(cause), false);
        }
    }

    /// Saves the last changes of the tasks that have ended. Returns those that still have processes.
    pub async fn follow_tasks(&self, connection: &Connection) -> Result<Vec<Task>> {
        let asked = Instant::now();
        let running = connection.call(Running {}).await?;
        let state = |actor: &Watched| {
            running.iter().find(|task| Some(&task.id) == actor.task()).map(|task| task.status)
        };
        let is_gone = |actor: &Watched| {
            actor.task().is_some() && actor.began.is_some_and(|began| began < asked) && state(actor).is_none()
        };
        let mut locked = self.lock().await;
        let gone =
            locked.0.actors.iter().find(|actor| is_gone(actor)).and_then(|actor| actor.task().cloned());
        if gone.is_some() || !locked.0.is_open(connection) {
            locked = locked.save(connection, gone.as_deref()).await;
        }
        locked.0.retire(is_gone, false);
        locked.0.retire(|actor| state(actor).is_some_and(|status| status != Status::Running), true);
        Ok(running)
    }

    /// Makes a commit, whose changes are known by their paths even while tasks run.
    pub async fn commit<T>(
        &self,
        connection: &Connection,
        cause: Cause,
        paths: &[String],
        commit: impl Future<Output = T>,
    ) -> T {
        let mut locked = self.lock().await;
        if !locked.0.is_open(connection) {
            locked = locked.save(connection, None).await;
        }
        let paths: Vec<_> =
            paths.iter().filter_map(|path| dsh_history::relative(&locked.0.project, path)).collect();
        locked.0.history.iter_mut().for_each(|(history, _)| history.include(&paths));
        let mut locked = locked.save(connection, None).await;
        let result = commit.await;
        locked.0.last_call_ms = now_ms();
        locked.save_with(connection, None, Some((cause, paths))).await;
        result
    }

    /// For a quiet moment. What tasks write waits for their next reply, or each version would be saved.
    pub async fn save_if_quiet(&self, connection: &Connection, policy: CheckpointPolicy) {
        let Ok(mut recording) = self.0.clone().try_lock_owned() else { return };
        let mut has_changes = true;
        if recording.actors.iter().any(|each| each.actor.is_background) {
            recording.note_activity(connection.call(Activities {}).await);
        }
        if let Some((history, _)) = &mut recording.history {
            history.set_policy(policy);
            has_changes = history.has_changes();
        }
        let has_actors = !recording.actors.is_empty();
        let is_watched = recording.history.as_ref().is_some_and(|(history, _)| history.is_watched());
        if recording.failure.is_none()
            && is_watched
            && !(has_changes && recording.actors.iter().any(Watched::is_at_work))
        {
            HistoryLock(recording).save(connection, None).await;
        } else {
            // The person's git should not have to wait for a long task.
            let mirror = |history: &mut History| {
                history.mirror_git();
                Ok(())
            };
            drop(HistoryLock(recording).work(mirror).await);
        }
        if has_actors {
            drop(self.follow_tasks(connection).await);
        }
    }
}

impl HistoryLock {
    /// Fails if the last save did.
    pub fn history(&mut self) -> Result<&mut History> {
        self.0.history()
    }

    /// Runs blocking work on the history.
    pub async fn work<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut History) -> Result<T> + Send + 'static,
    ) -> (Self, Result<T>) {
        self.off_thread(|recording| work(recording.history()?)).await
    }

    /// Saves again, after the history has been told where to look.
    pub async fn save_after(
        self,
        connection: &Connection,
        prepare: impl FnOnce(&mut History) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (locked, prepared) = self.work(prepare).await;
        prepared?;
        Ok(locked.save(connection, None).await)
    }

    /// `subject` is the task that is being asked about.
    async fn save(self, connection: &Connection, subject: Option<&str>) -> Self {
        self.save_with(connection, subject.map(str::to_owned), None).await
    }

    /// `commit` is a file tool's cause, with the paths that it has just written.
    async fn save_with(
        mut self,
        connection: &Connection,
        subject: Option<String>,
        commit: Option<(Cause, Vec<PathBuf>)>,
    ) -> Self {
        let recording = &mut *self.0;
        // A baseline from before a copy has arrived would make all of it a change.
        if recording.history.is_none() && recording.project.folder().join(FILES_TO_LOAD).exists() {
            return self;
        }
        for each in &mut recording.actors {
            each.actor.is_at_work = each.is_at_work();
            each.has_moved = false;
        }
        if recording.is_open(connection)
            && !recording.history.as_mut().is_some_and(|(history, _)| history.has_changes())
        {
            recording.gap = None;
            return self;
        }
        let known_tasks = self.0.tasks_to_adopt(connection).await;
        let connection = connection.clone();
        let (mut locked, saved) = self
            .off_thread(move |recording| {
                let began = Instant::now();
                let mut history = recording.take_history(&connection, &known_tasks)?;
                let saved = history.save(|changes| {
                    recording.blame(&connection, changes, subject.as_ref(), commit.as_ref(), began)
                });
                recording.history = Some((history, connection.since));
                saved
            })
            .await;
        locked.0.gap = saved.is_err().then_some(Gap::SaveFailed);
        // The way to a remote workspace may be what failed.
        if saved.is_err() {
            locked.0.history.take_if(|(history, _)| history.is_remote());
        }
        locked.0.failure = saved.err();
        if let Some(fault) = &locked.0.failure {
            let notice =
                format!("Changes to files could not be recorded, so this call cannot be undone. {fault}");
            let _ = locked
                .0
                .project
                .open_database()
                .and_then(|database| database.post_notice("history", &notice));
        }
        locked
    }

    async fn off_thread<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut Recording) -> Result<T> + Send + 'static,
    ) -> (Self, Result<T>) {
        let mutex = OwnedMutexGuard::mutex(&self.0).clone();
        let Self(mut recording) = self;
        match tokio::task::spawn_blocking(move || (work(&mut recording), Self(recording))).await {
            Ok((result, locked)) => (locked, result),
            Err(error) => (Self(mutex.lock_owned().await), Err(Fault::failed(error.to_string()))),
        }
    }
}

impl Recording {
    fn is_open(&self, connection: &Connection) -> bool {
        self.history.as_ref().is_some_and(|(_, since)| *since >= connection.since)
    }

    fn history(&mut self) -> Result<&mut History> {
        match (&self.failure, &mut self.history) {
            (None, Some((history, _))) => Ok(history),
            (failure, _) => Err(failure
                .clone()
                .unwrap_or_else(|| Fault::unavailable("The workspace's history is not open."))),
        }
    }

    /// Those that an earlier keeper started. One that is only about to start has its intent in the trail too.
    fn tasks_to_adopt(&self, connection: &Connection) -> impl Future<Output = Vec<String>> + use<> {
        let open = self
            .history
            .is_none()
            .then(|| self.project.open_database().and_then(|database| database.open_tasks()).ok());
        let connection = connection.clone();
        async move {
            let mut known = Vec::new();
            for (id, _) in open.into_iter().flatten().flatten() {
                known.extend(connection.call(Wait::now(id.clone())).await.ok().map(|_| id));
            }
            known
        }
    }

    fn take_history(&mut self, connection: &Connection, known_tasks: &[String]) -> Result<History> {
        let is_open = self.is_open(connection);
        let is_first = self.history.is_none() && self.failure.is_none();
        if let Some((history, _)) = self.history.take().filter(|_| is_open) {
            return Ok(history);
        }
        let (history, died) = History::open(self.project.reopen()?, Box::new(connection.clone()))?;
        self.project = history.project.clone();
        if is_first {
            self.gap = died.then_some(Gap::KeeperDied);
            let mut open = history.database.open_causes()?;
            open.retain(|(cause, _)| cause.task.as_ref().is_some_and(|id| known_tasks.contains(id)));
            let began = connection.since.checked_sub(Duration::from_nanos(1));
            // Nobody knows for how long it has run.
            let adopt =
                |(cause, is_background)| Actor { is_background, age: Duration::MAX, ..Actor::new(cause) };
            self.actors.extend(open.into_iter().map(|open| Watched::new(adopt(open), began)));
        }
        if connection.has_new_folder {
            self.gap = Some(Gap::FolderReplaced);
        }
        Ok(history)
    }

    /// This blocks. `until` is when the workspace was looked at.
    fn blame(
        &mut self,
        connection: &Connection,
        changes: Vec<Change>,
        subject: Option<&String>,
        commit: Option<&(Cause, Vec<PathBuf>)>,
        until: Instant,
    ) -> Vec<(Cause, Vec<Change>)> {
        // Asking takes a millisecond. A resting task has not picked this very moment to write the file that a command
        // names.
        let is_brief = |each: &&Watched| {
            !each.actor.is_background && until.saturating_duration_since(each.expected) < BRIEF
        };
        let all_rest = self.actors.iter().all(|each| !each.actor.is_background || each.is_resting);
        let brief = self.actors.iter().find(is_brief).filter(|_| all_rest);
        let is_explained = |change: &Change| {
            !change.is_real()
                || commit.is_some_and(|(_, paths)| attribution::is_written(paths, &change.path))
                || brief.is_some_and(|each| each.actor.mentions(&change.path))
        };
        if !changes.iter().all(is_explained) && self.actors.iter().any(|each| !each.actor.is_at_work) {
            self.note_activity(Handle::current().block_on(connection.call(Activities {})));
        }
        let actor = |each: &Watched| Actor {
            is_at_work: each.actor.is_at_work || each.has_moved,
            is_awaited: subject.is_some() && each.task() == subject,
            age: each.actor.age.max(until.saturating_duration_since(each.expected)),
            ..each.actor.clone()
        };
        let circumstances = Circumstances {
            actors: self.actors.iter().map(actor).collect(),
            commit: commit.cloned(),
            is_persons_folder: self.project.is_in_persons_folder(),
            gap: self.gap,
            outside_key: format!("outside:{}:{}", self.last_call_ms, now_ms() / OUTSIDE_SPAN_MS),
        };
        attribution::share_out(&circumstances, changes)
    }

    /// A task of which nothing is heard may have done anything.
    fn note_activity(&mut self, heard: Result<Vec<Activity>>) {
        let heard = heard.unwrap_or_default();
        for each in self.actors.iter_mut().filter(|each| each.actor.is_background) {
            let now = heard.iter().find(|activity| Some(&activity.task) == each.task()).cloned();
            each.is_resting = each
                .activity
                .as_ref()
                .zip(now.as_ref())
                .is_some_and(|(then, now)| attribution::is_idle(then, now));
            each.has_moved |= !each.is_resting;
            each.activity = now;
        }
    }

    /// Those that left processes behind stay on, in the background.
    fn retire(&mut self, picks: impl Fn(&Watched) -> bool, lingering: bool) {
        self.actors.iter_mut().filter(|each| picks(each)).for_each(|each| each.actor.is_background = true);
        self.actors.retain(|each| lingering || !picks(each));
    }
}

impl Watched {
    fn new(actor: Actor, began: Option<Instant>) -> Self {
        Self { actor, expected: Instant::now(), began, activity: None, is_resting: false, has_moved: false }
    }

    fn task(&self) -> Option<&String> {
        self.actor.cause.task.as_ref()
    }

    fn is(&self, cause: &Cause) -> bool {
        (&self.actor.cause.key, &self.actor.cause.task) == (&cause.key, &cause.task)
    }

    /// As far as is known without asking.
    fn is_at_work(&self) -> bool {
        !self.actor.is_background || self.has_moved
    }
}
