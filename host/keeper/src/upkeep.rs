//! What the keeper does unasked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use dsh_base::{Fault, FaultKind, Result, blocking, lock, now_ms};
use dsh_database::{Author, Entry};
use dsh_protocol::message;
use dsh_protocol::process::{Status, Wait};
use dsh_protocol::sandbox::{Event, Measure, Watch};
use dsh_settings::Config;
use serde_json::json;

use crate::egress;
use crate::link::Connection;
use crate::process::{CHECK_INTERVAL, Process};
use crate::requests::AfterStop;

/// A task that the helper has not heard of this long after its intent will never start.
const NEVER_STARTED_MS: i64 = 2 * 60 * 1000;

/// After a count of stored bytes, the next waits this many times as long as it took.
const MEASURING_PAUSE: u32 = 20;

/// How many checks go by between prunings of the trail. It waits longer after a slow one.
const CHECKS_PER_PRUNING: u32 = 5;

impl Process {
    /// Acts on what the helper reports, over one connection after another.
    pub(crate) async fn follow_helper(self: Arc<Self>) {
        let mut phase = self.link.phase.subscribe();
        while phase.changed().await.is_ok() {
            let Some(connection) = self.link.current() else { continue };
            let Ok(((), mut events)) = connection.open(Watch {}).await else { continue };
            if self.project.record.backend.runs_programs() {
                tokio::spawn(egress::serve(
                    self.project.clone(),
                    self.database.clone(),
                    connection.clone(),
                    self.callers.clone(),
                ));
            }
            let mut handled = self.settle_tasks(&connection).await;
            loop {
                if let Err(fault) = handled {
                    self.may_owe_outcomes.store(true, Relaxed);
                    tracing::warn!("{fault}");
                }
                let Ok(event) = message::read_raw(&mut events).await else { break };
                handled = match message::decode(&event) {
                    Ok(Event::Listeners(listeners)) => self.ports.update(listeners).await,
                    Ok(Event::TasksEnded) => {
                        self.note_activity();
                        self.settle_tasks(&connection).await
                    }
                    // A newer helper's.
                    Err(_) => Ok(()),
                };
            }
        }
    }

    pub(crate) async fn watch_services(self: Arc<Self>) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if let Some(connection) = self.link.current().filter(|_| self.caught_up.initialized()) {
                self.tend_services(&connection).await;
            }
        }
    }

    /// Does what no call waits for: saves edits made on the host, indexes the trail, and prunes.
    pub(crate) async fn run_upkeep(self: Arc<Self>) -> Result<()> {
        // A connection of its own, so that the calls do not queue behind it.
        let database = self.project.open_database()?;
        let mut next_pruning = Instant::now();
        let mut measured = None;
        let mut next_measuring = Instant::now();
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let Some(connection) = self.link.current() else { continue };
            if self.may_owe_outcomes.swap(false, Relaxed) && self.settle_tasks(&connection).await.is_err() {
                self.may_owe_outcomes.store(true, Relaxed);
            }
            if let Ok(project) = self.project.reopen() {
                // The next command hears of a failure.
                let _ = self
                    .link
                    .follow_private_addresses(project.settings.security.private_exceptions().as_deref())
                    .await;
            }
            self.stop_removed_servers(&connection).await;
            let Ok(config) = Config::load(&self.project.data) else { continue };
            self.recorder.save_if_quiet(&connection, config.checkpoints).await;
            let last_active = Some(*lock(&self.last_active))
                .filter(|_| self.database.open_tasks().is_ok_and(|open| open.is_empty()));
            if Instant::now() >= next_measuring && (last_active.is_none() || last_active != measured) {
                let started = Instant::now();
                measured = self.measure(&connection).await.ok().and(last_active);
                next_measuring = Instant::now() + started.elapsed() * MEASURING_PAUSE;
            }
            let database = database.clone();
            let trail = config.trail;
            let started = Instant::now();
            let prunes = Instant::now() >= next_pruning;
            let upkeep = blocking(move || {
                database.index_words()?;
                if prunes { database.prune(trail.max_size, trail.max_age()).map(drop) } else { Ok(()) }
            });
            let mut kept_up = upkeep.await;
            if let Ok(_nothing_is_staged) = self.undoing.try_lock() {
                kept_up = kept_up.and(self.remove_dropped_disks().await);
            }
            if let Err(fault) = kept_up {
                tracing::warn!("{fault}");
            }
            if prunes {
                next_pruning = Instant::now() + CHECK_INTERVAL.max(started.elapsed()) * CHECKS_PER_PRUNING;
            }
        }
    }

    /// Writes the changes, and then the outcome, of every task that has ended without one.
    pub(crate) async fn settle_tasks(&self, connection: &Connection) -> Result<()> {
        let open = self.database.open_tasks()?;
        let mut running = self.recorder.follow_tasks(connection).await?;
        running.retain(|task| !task.lingering);
        for (id, intended_ms) in open.into_iter().filter(|(id, _)| running.iter().all(|task| task.id != *id))
        {
            match connection.call(Wait::now(id.clone())).await {
                Ok(progress) if progress.task.status != Status::Running => {
                    self.database.close_unattended_task(&progress)?
                }
                Err(fault)
                    if fault.kind == FaultKind::NotFound
                        && now_ms() as i64 - intended_ms > NEVER_STARTED_MS =>
                {
                    self.database
                        .abandon_task(&id, &Fault::not_found("The sandbox has no record of this command."))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Only a quota needs it.
    pub(crate) async fn measure(&self, connection: &Connection) -> Result<()> {
        if self.project.data.is_remote() {
            self.project.note_usage(connection.call(Measure {}).await?)
        } else {
            Ok(())
        }
    }

    /// Puts off the idle stop.
    pub(crate) fn note_activity(&self) {
        *lock(&self.last_active) = Instant::now();
    }

    /// Stops a sandbox that has had no call and no task for long enough. No caller may be taken meanwhile.
    pub(crate) async fn stop_if_idle(&self) -> Result<()> {
        let project = self.project.reopen()?;
        let quiet = lock(&self.last_active).elapsed();
        let is_due = project.settings.idle_stop().is_some_and(|limit| quiet >= limit);
        if !is_due || project.is_in_memory() {
            return Ok(());
        }
        self.note_activity();
        if !self.is_idle().await {
            return Ok(());
        }
        let author = Author { user: project.record.owner, client: "dsh".to_owned(), ..Author::default() };
        let entry = Entry {
            action: "projects.stop",
            subject: "",
            details: json!({ "idle_seconds": quiet.as_secs() }),
        };
        let intent = self.database.intend(&author, entry)?;
        let Ok(_turn) = self.begin_closing().await else { return Ok(()) };
        intent.conclude_with(&self.shut_down(AfterStop::Keep).await)
    }
}
