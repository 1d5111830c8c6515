use dsh_base::{Fault, Result, lock, text};
use dsh_database::Omission;
use dsh_history::{Changes, Group, RestoreRequest};
use dsh_keeper::requests;
use dsh_merge::{Request, patch};
use dsh_plugin::Capability::Checkpoints;
use serde_json::json;

use crate::Scope;
use crate::bindings::checkpoints::{
    Change, Checkpoint, Exception, Host, MergeReport, Remark, Restoration, RestoreReport, ReviewedFile, Work,
};
use crate::bindings::{Handle, Outcome};
use crate::copies::{Direction, Merge, WorkedFile};
use crate::scope::{done, entry};

const MAX_LISTED: u32 = 100;
const MAX_PATHS: usize = 1000;
const MAX_DIFF_BYTES: u32 = 1 << 20;

const SAVING: &str = "saving the sandbox's disk";

impl Host for Scope {
    async fn create(&mut self, _: Handle, label: Option<String>) -> Outcome<Checkpoint> {
        Ok(Changes::none(self.checkpoint(label).await?).into())
    }

    async fn list(&mut self, _: Handle, skip: u32, limit: u32) -> Outcome<Vec<Checkpoint>> {
        let list = async {
            let project = self.project()?;
            let database = &self.call.database;
            let found = database.checkpoints(skip, limit.min(MAX_LISTED))?.into_iter();
            found.map(|checkpoint| Changes::of(project, database, checkpoint).map(Checkpoint::from)).collect()
        };
        self.query(Checkpoints, entry("checkpoints.list", "", json!({})), list).await
    }

    async fn restore(&mut self, project: Handle, id: String, paths: Vec<String>) -> Outcome<Restoration> {
        let RestoreReport { mut restoration, caches } = self.restore_with(project, id, paths, false).await?;
        let exception = |Change { path, count, .. }| Exception {
            path,
            count,
            reason: Omission::Cache.reason().to_owned(),
        };
        restoration.exceptions.extend(caches.into_iter().map(exception));
        Ok(restoration)
    }

    async fn restore_with(
        &mut self,
        _: Handle,
        id: String,
        paths: Vec<String>,
        confirm: bool,
    ) -> Outcome<RestoreReport> {
        let dsh_history::Restoration { restored, whole, exceptions, caches, ended_tasks, undo, .. } =
            self.restore_checkpoint(&id, &paths, confirm).await?;
        let exceptions = exceptions
            .into_iter()
            .map(|Group { path, count, word }| Exception { path, count, reason: word })
            .collect();
        let restoration = Restoration { restored, whole, exceptions, ended_tasks, undo };
        Ok(RestoreReport { restoration, caches: caches.into_iter().map(Change::from).collect() })
    }

    async fn remove(&mut self, _: Handle, id: String) -> Outcome<Vec<String>> {
        Ok(self.drop_checkpoint(&id).await?)
    }

    async fn fork(&mut self, _: Handle, name: String) -> Outcome<()> {
        Ok(self.fork_project(&name).await?)
    }

    async fn review(&mut self, _: Handle, paths: Vec<String>, diff_bytes: u32) -> Outcome<Work> {
        let room = diff_bytes.min(MAX_DIFF_BYTES) as usize;
        let review = async { self.review_work(self.selection(&paths)?, room).await };
        let work = self.query(Checkpoints, entry("checkpoints.review", "", json!({})), review).await?;
        Ok(Work {
            summary: work.summary,
            commits: work.commits.unwrap_or_else(|fault| vec![format!("unknown: {fault}")]),
            files: work.files.into_iter().map(ReviewedFile::from).collect(),
            left_out: work.left_out.into_iter().map(Remark::from).collect(),
        })
    }

    async fn merge(&mut self, _: Handle, paths: Vec<String>, markers: bool) -> Outcome<MergeReport> {
        let request = Request { selection: self.selection(&paths)?, markers, dry_run: false };
        let Merge { outcome, recorded } = self.merge_work(Direction::ToSource, request).await?;
        Ok(MergeReport {
            parent: self.project()?.source()?.place.to_string(),
            done: outcome.is_done,
            conflicts: outcome.conflicts.into_iter().map(Remark::from).collect(),
            left_out: outcome.left_out.into_iter().map(Remark::from).collect(),
            undo: recorded.map(Checkpoint::from),
        })
    }
}

impl Scope {
    pub async fn checkpoint(&self, label: Option<String>) -> Result<dsh_database::Checkpoint> {
        let label = label.as_deref().map(text::glimpse).unwrap_or_default();
        lock(&self.call.status).activity = Some(SAVING.to_owned());
        let create = async {
            if label.strip_prefix('c').is_some_and(|rest| rest.parse::<u64>().is_ok()) {
                return Err(Fault::invalid(format!(
                    "The label `{label}` would be taken for an id. Choose another."
                )));
            }
            self.make_sure_of_room(0).await?;
            self.keeper()?.call(requests::MakeCheckpoint { label: label.clone() }).await
        };
        self.effect(
            Checkpoints,
            entry("checkpoints.create", &label, json!({})),
            create,
            |made| json!({ "checkpoint": made.id() }),
        )
        .await
    }

    pub async fn drop_checkpoint(&self, name: &str) -> Result<Vec<String>> {
        let drop = async { self.keeper()?.call(requests::DropCheckpoint { name: name.to_owned() }).await };
        self.effect(
            Checkpoints,
            entry("checkpoints.drop", name, json!({})),
            drop,
            |ids| json!({ "dropped": ids }),
        )
        .await
    }

    pub async fn restore_checkpoint(
        &self,
        id: &str,
        paths: &[String],
        confirm: bool,
    ) -> Result<dsh_history::Restoration> {
        let restore = async {
            let request = RestoreRequest { confirm, ..self.restore_request(id, paths)? };
            lock(&self.call.status).touched_files = true;
            self.keeper()?.call(requests::Restore { request }).await
        };
        let entry = entry("checkpoints.restore", id, json!({ "paths": paths, "confirm": confirm }));
        self.effect(Checkpoints, entry, restore, |done| json!(done)).await
    }

    /// Says what a restore would do.
    pub async fn preview_restore(&self, id: &str, paths: &[String]) -> Result<dsh_history::Restoration> {
        self.keeper()?
            .call(requests::Restore {
                request: RestoreRequest { dry_run: true, ..self.restore_request(id, paths)? },
            })
            .await
    }

    fn restore_request(&self, id: &str, paths: &[String]) -> Result<RestoreRequest> {
        if paths.len() > MAX_PATHS {
            return Err(Fault::limit(format!(
                "A restore names at most {MAX_PATHS} paths. Name their folders."
            )));
        }
        let paths = paths.iter().map(|path| self.project()?.sandbox_path(path)).collect::<Result<_>>()?;
        Ok(RestoreRequest { checkpoint: id.to_owned(), paths, ..RestoreRequest::default() })
    }

    pub async fn fork_project(&self, name: &str) -> Result<()> {
        let fork = async {
            dsh_gate::check_not_pinned(self.call.pinned.as_ref())?;
            lock(&self.call.status).activity = Some(SAVING.to_owned());
            self.keeper()?.call(requests::Fork { name: name.to_owned() }).await
        };
        self.effect(Checkpoints, entry("checkpoints.fork", name, json!({})), fork, done).await
    }
}

impl From<Changes> for Checkpoint {
    fn from(Changes { checkpoint, files, caches, .. }: Changes) -> Self {
        Self {
            id: checkpoint.id(),
            whole: checkpoint.position.is_some(),
            timestamp: checkpoint.timestamp,
            label: checkpoint.label,
            uncertain: checkpoint.uncertain,
            changes: files.into_iter().chain(caches).map(Change::from).collect(),
        }
    }
}

impl From<Group> for Change {
    fn from(Group { path, count, word }: Group) -> Self {
        Self { path, change: word, count }
    }
}

impl From<dsh_merge::Remark> for Remark {
    fn from(dsh_merge::Remark { path, why }: dsh_merge::Remark) -> Self {
        Self { path: patch::name(&path), why }
    }
}

impl From<WorkedFile> for ReviewedFile {
    fn from(WorkedFile { file, calls }: WorkedFile) -> Self {
        Self {
            path: patch::name(&file.change.path),
            change: file.change.verb().to_owned(),
            renamed_from: file.change.from.as_deref().map(patch::name),
            lines: file.lines,
            diff: file.diff.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
            risks: file.risks,
            calls: calls.into_iter().map(|call| (call.id(), call.label)).collect(),
        }
    }
}
