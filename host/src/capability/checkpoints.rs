use serde_json::json;

use super::Scope;
use super::bindings::checkpoints::{Change, Checkpoint, Exception, Host, Restoration};
use super::bindings::{Handle, Outcome};
use super::scope::{done, entry};
use crate::history::{self, Changes, Group};
use crate::plugin::Capability::Checkpoints;
use crate::{Fault, Result, database, lock, text};

const MAX_LISTED: u32 = 100;
const MAX_PATHS: usize = 1000;

const SAVING: &str = "saving the sandbox's disk";

impl Host for Scope {
    async fn create(&mut self, _: Handle, label: Option<String>) -> Outcome<Checkpoint> {
        let checkpoint = self.checkpoint(label).await?;
        Ok(Changes { checkpoint, files: Vec::new(), unsaved: 0 }.into())
    }

    async fn list(&mut self, _: Handle, skip: u32, limit: u32) -> Outcome<Vec<Checkpoint>> {
        let list = async {
            let (project, database) = (self.project()?, &self.call.database);
            let found = database.checkpoints(skip, limit.min(MAX_LISTED))?.into_iter();
            found.map(|checkpoint| Changes::of(project, database, checkpoint).map(Checkpoint::from)).collect()
        };
        self.query(Checkpoints, entry("checkpoints.list", "", json!({})), list).await
    }

    async fn restore(&mut self, _: Handle, id: String, paths: Vec<String>) -> Outcome<Restoration> {
        let history::Restoration { restored, whole, exceptions, ended_tasks, undo } =
            self.restore_checkpoint(&id, &paths).await?;
        let exceptions = exceptions
            .into_iter()
            .map(|Group { path, count, word }| Exception { path, count, reason: word })
            .collect();
        Ok(Restoration { restored, whole, exceptions, ended_tasks, undo })
    }

    async fn fork(&mut self, _: Handle, name: String) -> Outcome<()> {
        Ok(self.fork_project(&name).await?)
    }
}

impl Scope {
    pub async fn checkpoint(&self, label: Option<String>) -> Result<database::Checkpoint> {
        let label = label.as_deref().map(text::glimpse).unwrap_or_default();
        lock(&self.call.status).activity = Some(SAVING.to_owned());
        let create = async {
            if label.strip_prefix('c').is_some_and(|rest| rest.parse::<u64>().is_ok()) {
                return Err(Fault::invalid(format!(
                    "The label `{label}` would be taken for an id. Choose another."
                )));
            }
            self.make_sure_of_room(0).await?;
            self.keeper()?.checkpoint(label.clone()).await
        };
        self.effect(
            Checkpoints,
            entry("checkpoints.create", &label, json!({})),
            create,
            |made| json!({ "checkpoint": made.id() }),
        )
        .await
    }

    pub async fn restore_checkpoint(&self, id: &str, paths: &[String]) -> Result<history::Restoration> {
        let restore = async {
            if paths.len() > MAX_PATHS {
                return Err(Fault::limit(format!(
                    "A restore names at most {MAX_PATHS} paths. Name their folders."
                )));
            }
            let paths = paths.iter().map(|path| self.project()?.sandbox_path(path)).collect::<Result<_>>()?;
            lock(&self.call.status).touched_files = true;
            self.keeper()?.restore(id.to_owned(), paths).await
        };
        self.effect(
            Checkpoints,
            entry("checkpoints.restore", id, json!({ "paths": paths })),
            restore,
            |done| json!(done),
        )
        .await
    }

    pub async fn fork_project(&self, name: &str) -> Result<()> {
        let fork = async {
            self.may_create_projects()?;
            lock(&self.call.status).activity = Some(SAVING.to_owned());
            self.keeper()?.fork(name.to_owned()).await
        };
        self.effect(Checkpoints, entry("checkpoints.fork", name, json!({})), fork, done).await
    }
}

impl From<Changes> for Checkpoint {
    fn from(Changes { checkpoint, files, .. }: Changes) -> Self {
        Self {
            id: checkpoint.id(),
            whole: checkpoint.position.is_some(),
            timestamp: checkpoint.timestamp,
            label: checkpoint.label,
            uncertain: checkpoint.uncertain,
            changes: files
                .into_iter()
                .map(|Group { path, count, word }| Change { path, change: word, count })
                .collect(),
        }
    }
}
