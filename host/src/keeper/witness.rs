//! Deciding whose doing each change is.
//!
//! The workspace is saved whenever a task or a commit begins or ends, so between two saves the same
//! ones are at work. If that is one, the changes are its own. If it is several, the one that is being
//! waited for gets them, and they are marked uncertain. If it is none, they were made on the host.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use dsh_protocol::process::{Running, Status, Task, Wait};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::link::Helper;
use crate::database::Cause;
use crate::history::{self, History};
use crate::project::Project;
use crate::settings::CheckpointPolicy;
use crate::{Fault, Result, now_ms};

/// Edits on the host share a checkpoint for this long, unless a call comes between.
const OUTSIDE_SPAN_MS: u64 = 5 * 60 * 1000;

pub struct Witness(Arc<Mutex<Scribe>>);

/// While it is held, nothing else is saved and no task or commit begins.
pub struct Turn(OwnedMutexGuard<Scribe>);

struct Scribe {
    project: Project,
    /// With the connection that it was opened under. Under another, the workspace may be another folder.
    history: Option<(History, Instant)>,
    /// Why the last save failed.
    failure: Option<Fault>,
    /// Whether things may have happened that nobody saw.
    lost_track: bool,
    /// Oldest first.
    actors: Vec<Actor>,
    /// When a call last began or ended.
    stirred_ms: u64,
}

struct Actor {
    cause: Cause,
    background: bool,
    /// When the helper took it on. Until then it is missing from the running tasks.
    began: Option<Instant>,
}

impl Witness {
    pub fn new(project: &Project) -> Self {
        let scribe = Scribe {
            project: project.clone(),
            history: None,
            failure: None,
            lost_track: false,
            actors: Vec::new(),
            stirred_ms: now_ms(),
        };
        Self(Arc::new(Mutex::new(scribe)))
    }

    /// With all changes so far saved.
    pub async fn turn(&self, helper: &Helper) -> Turn {
        self.lock().await.save(helper, None).await
    }

    async fn lock(&self) -> Turn {
        Turn(self.0.clone().lock_owned().await)
    }

    /// Ahead of a task or a copy.
    pub async fn expect(&self, helper: &Helper, cause: Cause, background: bool) {
        let Turn(mut scribe) = self.turn(helper).await;
        scribe.actors.retain(|actor| !actor.is(&cause));
        scribe.actors.push(Actor { cause, background, began: None });
        scribe.stirred_ms = now_ms();
    }

    pub async fn began(&self, cause: &Cause, accepted: bool) {
        let Turn(mut scribe) = self.lock().await;
        scribe.actors.retain(|actor| accepted || !actor.is(cause));
        scribe
            .actors
            .iter_mut()
            .filter(|actor| actor.is(cause))
            .for_each(|actor| actor.began = Some(Instant::now()));
    }

    /// Ahead of telling someone how a task stands.
    pub async fn saw(&self, helper: &Helper, task: &Task) {
        let Turn(mut scribe) = self.lock().await.save(helper, Some(&task.id)).await;
        if task.status != Status::Running {
            scribe.retire(|actor| actor.cause.task.as_ref() == Some(&task.id), task.lingering);
        }
    }

    /// The caller of an attached task or a copy has left.
    pub async fn end_stream(&self, helper: &Helper, cause: &Cause) {
        if cause.task.is_some() {
            drop(self.follow_tasks(helper).await);
        } else {
            self.turn(helper).await.0.retire(|actor| actor.is(cause), false);
        }
    }

    /// Saves the last changes of the tasks that have ended. Returns those that still have processes.
    pub async fn follow_tasks(&self, helper: &Helper) -> Result<Vec<Task>> {
        let (asked, running) = (Instant::now(), helper.call(Running {}).await?);
        let state = |actor: &Actor| {
            running.iter().find(|task| Some(&task.id) == actor.cause.task.as_ref()).map(|task| task.status)
        };
        let is_gone = |actor: &Actor| {
            actor.cause.task.is_some()
                && actor.began.is_some_and(|began| began < asked)
                && state(actor).is_none()
        };
        let mut turn = self.lock().await;
        let gone =
            turn.0.actors.iter().find(|actor| is_gone(actor)).and_then(|actor| actor.cause.task.clone());
        if gone.is_some() || !turn.0.is_open(helper) {
            turn = turn.save(helper, gone.as_deref()).await;
        }
        turn.0.retire(is_gone, false);
        turn.0.retire(|actor| state(actor).is_some_and(|status| status != Status::Running), true);
        Ok(running)
    }

    /// Makes a commit, whose changes are known by their paths even while tasks run.
    pub async fn commit<T>(
        &self,
        helper: &Helper,
        cause: Cause,
        paths: &[String],
        commit: impl Future<Output = T>,
    ) -> T {
        let turn = self.turn(helper).await;
        let result = commit.await;
        let paths: Vec<_> =
            paths.iter().filter_map(|path| history::relative(&turn.0.project, path)).collect();
        turn.save_as(helper, cause, move |changed| paths.iter().any(|path| path.starts_with(changed))).await;
        result
    }

    /// For a quiet moment. What tasks write waits for their next reply, or each version would be saved.
    pub async fn look_around(&self, helper: &Helper, policy: CheckpointPolicy) {
        let Ok(mut scribe) = self.0.clone().try_lock_owned() else { return };
        if let Some((history, _)) = &mut scribe.history {
            history.set_policy(policy);
            history.has_news();
        }
        if !scribe.actors.is_empty() {
            drop(scribe);
            drop(self.follow_tasks(helper).await);
        } else if scribe.failure.is_none()
            && scribe.history.as_ref().is_some_and(|(history, _)| history.is_watched())
        {
            Turn(scribe).save(helper, None).await;
        }
    }
}

impl Turn {
    /// Fails if the last save did.
    pub fn history(&mut self) -> Result<&mut History> {
        self.0.history()
    }

    /// Runs blocking work on the history.
    pub async fn work<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut History) -> Result<T> + Send + 'static,
    ) -> (Self, Result<T>) {
        self.off_thread(|scribe| work(scribe.history()?)).await
    }

    /// Looks at every file, trusting no watcher.
    pub async fn save_thoroughly(mut self, helper: &Helper) -> Self {
        self.0.history.iter_mut().for_each(|(history, _)| history.doubt_everything());
        self.save(helper, None).await
    }

    /// `subject` is the task that is being asked about.
    async fn save(self, helper: &Helper, subject: Option<&str>) -> Self {
        let subject = subject.map(str::to_owned);
        self.save_with(helper, move |scribe, history| {
            history.save(&[scribe.suspect(subject.as_deref())], |_| 0)
        })
        .await
    }

    /// The changes are the cause's, but for those that it does not claim while a task could have made them.
    pub async fn save_as(
        mut self,
        helper: &Helper,
        cause: Cause,
        claims: impl Fn(&Path) -> bool + Send + 'static,
    ) -> Self {
        self.0.stirred_ms = now_ms();
        self.save_with(helper, move |scribe, history| {
            let others = Cause { uncertain: true, ..scribe.suspect(None) };
            history.save(&[cause, others], |path| {
                usize::from(scribe.lost_track || !(scribe.actors.is_empty() || claims(path)))
            })
        })
        .await
    }

    async fn save_with(
        mut self,
        helper: &Helper,
        save: impl FnOnce(&Scribe, &mut History) -> Result<()> + Send + 'static,
    ) -> Self {
        if self.0.is_open(helper) && !self.0.history.as_mut().is_some_and(|(history, _)| history.has_news()) {
            self.0.lost_track = false;
            return self;
        }
        let (helper, known_tasks) = (helper.clone(), self.0.tasks_to_adopt(helper).await);
        let (mut turn, saved) = self
            .off_thread(move |scribe| {
                let mut history = scribe.take_history(&helper, &known_tasks)?;
                let saved = save(scribe, &mut history);
                if saved.is_ok()
                    && history.is_crowded()
                    && let Err(fault) = history.prune()
                {
                    tracing::warn!("cannot prune checkpoints: {fault}");
                }
                scribe.history = Some((history, helper.since));
                saved
            })
            .await;
        turn.0.lost_track = saved.is_err();
        // The way to a remote workspace may be what failed.
        if saved.is_err() {
            turn.0.history.take_if(|(history, _)| history.is_remote());
        }
        turn.0.failure = saved.err();
        if let Some(fault) = &turn.0.failure {
            let notice =
                format!("Changes to files could not be recorded, so this call cannot be undone. {fault}");
            let _ =
                turn.0.project.open_database().and_then(|database| database.post_notice("history", &notice));
        }
        turn
    }

    async fn off_thread<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut Scribe) -> Result<T> + Send + 'static,
    ) -> (Self, Result<T>) {
        let (mutex, Self(mut scribe)) = (OwnedMutexGuard::mutex(&self.0).clone(), self);
        match tokio::task::spawn_blocking(move || (work(&mut scribe), Self(scribe))).await {
            Ok((result, turn)) => (turn, result),
            Err(error) => (Self(mutex.lock_owned().await), Err(Fault::failed(error.to_string()))),
        }
    }
}

impl Scribe {
    fn is_open(&self, helper: &Helper) -> bool {
        self.history.as_ref().is_some_and(|(_, since)| *since >= helper.since)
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
    fn tasks_to_adopt(&self, helper: &Helper) -> impl Future<Output = Vec<String>> + use<> {
        let open = self
            .history
            .is_none()
            .then(|| self.project.open_database().and_then(|database| database.open_tasks()).ok());
        let helper = helper.clone();
        async move {
            let mut known = Vec::new();
            for (id, _) in open.into_iter().flatten().flatten() {
                known.extend(
                    helper
                        .call(Wait { id: id.clone(), timeout_ms: Some(0), beyond: None })
                        .await
                        .ok()
                        .map(|_| id),
                );
            }
            known
        }
    }

    fn take_history(&mut self, helper: &Helper, known_tasks: &[String]) -> Result<History> {
        let (is_open, is_first) = (self.is_open(helper), self.history.is_none() && self.failure.is_none());
        if let Some((history, _)) = self.history.take().filter(|_| is_open) {
            return Ok(history);
        }
        let (history, died) =
            History::open(self.project.reopen()?, helper.embedded.clone(), |path| helper.follow(path))?;
        self.project = history.project.clone();
        if is_first {
            self.lost_track = died;
            let mut open = history.database.open_causes()?;
            open.retain(|(cause, _)| cause.task.as_ref().is_some_and(|id| known_tasks.contains(id)));
            let began = helper.since.checked_sub(std::time::Duration::from_nanos(1));
            self.actors.extend(open.into_iter().map(|(cause, background)| Actor {
                cause,
                background,
                began,
            }));
        }
        Ok(history)
    }

    /// The likeliest cause of what has changed since the last save.
    fn suspect(&self, subject: Option<&str>) -> Cause {
        let rank =
            |actor: &&Actor| (!actor.background, subject.is_some() && actor.cause.task.as_deref() == subject);
        let likeliest = self.actors.iter().max_by_key(rank).filter(|_| self.failure.is_none());
        let others =
            self.actors.iter().filter(|actor| likeliest.is_none_or(|likeliest| !actor.is(&likeliest.cause)));
        let others: Vec<_> = others
            .filter(|actor| likeliest.is_none_or(|likeliest| likeliest.cause.key != actor.cause.key))
            .collect();
        // People go on editing while a server runs.
        let may_be_a_person =
            self.project.workspace().is_some() && likeliest.is_some_and(|actor| actor.background);
        let cause = likeliest.map_or_else(|| self.nobody(), |actor| actor.cause.clone());
        Cause {
            uncertain: self.lost_track || !others.is_empty() || may_be_a_person,
            others: others.iter().filter_map(|actor| actor.cause.task.clone()).collect(),
            ..cause
        }
    }

    fn nobody(&self) -> Cause {
        let label =
            if self.lost_track { "changes while dsh was not watching" } else { "changes outside any call" };
        let key = format!("outside:{}:{}", self.stirred_ms, now_ms() / OUTSIDE_SPAN_MS);
        Cause { key, label: label.to_owned(), ..Cause::default() }
    }

    /// Those that left processes behind stay on, in the background.
    fn retire(&mut self, picks: impl Fn(&Actor) -> bool, lingering: bool) {
        self.actors.iter_mut().filter(|actor| picks(actor)).for_each(|actor| actor.background = true);
        self.actors.retain(|actor| lingering || !picks(actor));
    }
}

impl Actor {
    fn is(&self, cause: &Cause) -> bool {
        (&self.cause.key, &self.cause.task) == (&cause.key, &cause.task)
    }
}
