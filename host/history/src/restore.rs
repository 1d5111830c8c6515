//! A restore in the workspace: gathering what its [plan](crate::plan) needs, and carrying that out.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use dsh_base::{Code, Fault, Result};
use dsh_database::{Cause, Checkpoint, FileState, Record};
use dsh_sandbox::file_system::FileSystem;
use serde::{Deserialize, Serialize};

use crate::bundles::{self, Bundles, Store};
use crate::plan::{self, Situation};
use crate::{Group, History, summary};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RestoreRequest {
    /// An id or a label.
    pub checkpoint: String,
    /// In the sandbox. None means all.
    pub paths: Vec<String>,
    /// Whether to go ahead with changes whose author is in doubt.
    pub confirm: bool,
    pub dry_run: bool,
}

/// `wit/checkpoints.wit` documents the first fields.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Restoration {
    pub restored: u64,
    pub whole: bool,
    /// Each with the reason.
    pub exceptions: Vec<Group>,
    pub caches: Vec<Group>,
    pub ended_tasks: Vec<(String, String)>,
    pub undo: Option<String>,
    /// Of a dry run: what it would do, and the part of that which needs confirming.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub planned: Vec<Group>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubtful: Vec<Group>,
}

impl Restoration {
    /// Fails, and lists them, if it would take away changes whose author is in doubt.
    pub fn check_doubt(&self, request: &RestoreRequest) -> Result<()> {
        if self.doubtful.is_empty() || request.confirm {
            return Ok(());
        }
        let lines: String = self.doubtful.iter().map(|group| format!("\n{} {group}", group.word)).collect();
        let code = if request.paths.is_empty() { Code::DoubtfulChanges } else { Code::DoubtfulPaths };
        let message = format!(
            "Nothing was restored. Some of this may be the work of the user or of another call, or a last copy. \
             It would:{lines}"
        );
        Err(Fault::conflict(message).with_code(code, ""))
    }
}

impl History {
    /// Has the next save look at all that a restore would touch, since a watcher can miss a write.
    pub fn doubt_paths_of(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        if checkpoint.position.is_some() {
            self.doubt_everything();
            return Ok(());
        }
        for Record { path, .. } in self.database.records_of(checkpoint)? {
            bundles::with_journals(bundles::database_of(&path)).for_each(|path| self.dirty.add(path, false));
        }
        Ok(())
    }

    /// Changes nothing. With `ends_tasks`, a database that is open now is expected to be closed by then.
    pub fn preview(&self, request: &RestoreRequest, ends_tasks: bool) -> Result<Restoration> {
        let mut situation = self.situation(request)?;
        if !ends_tasks {
            situation.in_use = self.databases_in_use(&situation, true);
        }
        let plan = plan::plan(&situation);
        Ok(Restoration { planned: self.describe(&plan.steps), ..self.outcome(&plan, &situation) })
    }

    /// What is known must be up to date. `disk` is the checkpoint whose disk goes back too, with all tasks ended.
    pub fn restore(
        &mut self,
        request: &RestoreRequest,
        cause: &Cause,
        disk: Option<i64>,
    ) -> Result<Restoration> {
        let mut situation = self.situation(request)?;
        situation.in_use = self.databases_in_use(&situation, disk.is_none());
        let mut plan = plan::plan(&situation);
        self.outcome(&plan, &situation).check_doubt(request)?;
        if !plan.to_save.is_empty() {
            let target = self.database.checkpoint(&request.checkpoint)?;
            let newest = self.database.checkpoints(0, 1)?.pop().map_or(0, |newest| newest.number);
            self.save_large_files(&plan.to_save, if target.kept { newest } else { target.number })?;
            for path in plan.to_save {
                situation.present.extend(self.database.known(&path)?.map(|known| (path, known.state)));
            }
            situation.may_save = false;
            plan = plan::plan(&situation);
        }
        let mut outcome = self.outcome(&plan, &situation);
        let paths = plan.steps.iter().flat_map(|step| step.moves_to.iter().chain([&step.path]));
        let target = self.database.checkpoint(&request.checkpoint)?.number;
        self.access.will_restore(&self.project, target, &paths.map(PathBuf::as_path).collect())?;
        let failures = self.apply(plan.steps, cause, disk)?;
        outcome.restored = outcome.restored.saturating_sub(failures.len() as u64);
        outcome.exceptions.extend(summary::group(&self.project, failures, "for several reasons"));
        outcome.undo = self.database.checkpoint_with_key(&cause.key)?.map(|undo| undo.id());
        Ok(Restoration { doubtful: Vec::new(), ..outcome })
    }

    fn situation(&self, request: &RestoreRequest) -> Result<Situation> {
        let checkpoint = self.database.checkpoint(&request.checkpoint)?;
        let undone = match checkpoint.position {
            Some(position) => self.database.records_between(position, None)?,
            None => self.database.records_of(&checkpoint)?,
        };
        let paths: BTreeSet<&Path> = undone.iter().map(|record| record.path.as_path()).collect();
        let named = self.named(&checkpoint, &request.paths, &paths)?;
        let bundles = self.bundles_of(paths.iter().copied(), &paths)?;
        let keys: HashSet<&Path> = paths.iter().map(|path| bundles.key(path)).collect();
        let later = match checkpoint.position {
            Some(_) => Vec::new(),
            None => self.database.records_after(&checkpoint, |path| keys.contains(bundles.key(path)))?,
        };

        let all = || undone.iter().chain(&later);
        let mut present = BTreeMap::new();
        for path in all().flat_map(|record| record.path.ancestors()).collect::<BTreeSet<_>>() {
            present.extend(self.database.known(path)?.map(|known| (path.to_owned(), known.state)));
        }
        let were_no_folders =
            all().filter(|record| !record.before.as_ref().is_some_and(FileState::is_folder));
        for folder in were_no_folders.map(|record| &record.path).collect::<BTreeSet<_>>() {
            if present.get(folder).is_some_and(FileState::is_folder) {
                present.extend(
                    self.database.known_in(folder)?.into_iter().map(|(path, known)| (path, known.state)),
                );
            }
        }
        for head in bundles.0.keys().map(|root| root.join("HEAD")) {
            present.extend(self.database.known(&head)?.map(|known| (head, known.state)));
        }
        let is_whole = checkpoint.position.is_some();
        Ok(Situation {
            is_whole,
            undone,
            later,
            present,
            bundles,
            named,
            may_save: true,
            guarded: self.mirrors.guarded.clone(),
            in_use: BTreeSet::new(),
        })
    }

    /// The caller's paths, as places in the workspace. Each must have something to restore.
    fn named(
        &self,
        checkpoint: &Checkpoint,
        paths: &[String],
        changed: &BTreeSet<&Path>,
    ) -> Result<BTreeSet<PathBuf>> {
        let has_changes = |place: PathBuf| {
            changed.range::<&Path, _>(place.as_path()..).next().is_some_and(|it| it.starts_with(&place))
        };
        let place_of = |path: &String| {
            let workspace = self.project.workspace_path();
            let place = crate::relative(&self.project, path).ok_or_else(|| {
                Fault::invalid(format!("{path} is outside the workspace, {workspace}. Nothing was restored."))
            })?;
            if !bundles::with_journals(bundles::database_of(&place)).any(has_changes) {
                let when = if checkpoint.position.is_some() { "since" } else { "by the call of" };
                return Err(Fault::invalid(format!(
                    "{path} was not changed {when} {}. Nothing was restored.",
                    checkpoint.id()
                )));
            }
            Ok(place)
        };
        paths.iter().map(place_of).collect()
    }

    /// The folders above these paths that are bundles, or were: a name counts if it is known, or is among `past`.
    pub(crate) fn bundles_of<'a>(
        &self,
        paths: impl Iterator<Item = &'a Path>,
        past: &BTreeSet<&Path>,
    ) -> Result<Bundles> {
        let mut bundles = Bundles::default();
        let mut failure = Ok(());
        for folder in paths.flat_map(|path| path.ancestors().skip(1)).collect::<BTreeSet<_>>() {
            let store = Store::recognise(|name| {
                let path = folder.join(name);
                past.contains(path.as_path())
                    || self
                        .database
                        .known(&path)
                        .map_err(|fault| failure = Err(fault))
                        .is_ok_and(|it| it.is_some())
            });
            bundles.0.extend(store.map(|store| (folder.to_owned(), store)));
        }
        failure.map(|()| bundles)
    }

    /// A program would go on with its own idea of such a database, and write that over what was restored.
    fn databases_in_use(&self, situation: &Situation, tasks_run: bool) -> BTreeSet<PathBuf> {
        let is_known = |path: &PathBuf| matches!(self.database.known(path), Ok(Some(_)));
        let is_open = |path: PathBuf| is_known(&path) && self.workspace.is_in_use(&path);
        let is_in_use = |key: &&Path| match situation.bundles.0.get(*key) {
            Some(Store::Git) => false,
            Some(store) => {
                store.signs().into_iter().map(|name| key.join(name)).any(is_open)
                    || (tasks_run && is_known(&key.join(bundles::SERVER_FILE)))
            }
            None => {
                let has_journal = bundles::with_journals(key).skip(1).any(|it| is_known(&it));
                (has_journal || self.looks_like_database(key, situation)) && is_open(key.to_path_buf())
            }
        };
        let keys: BTreeSet<&Path> =
            situation.undone.iter().map(|record| situation.bundles.key(&record.path)).collect();
        keys.into_iter().filter(is_in_use).map(Path::to_owned).collect()
    }

    /// A database is made of whole pages, so most files need no reading.
    fn looks_like_database(&self, path: &Path, situation: &Situation) -> bool {
        let start = || self.workspace.read_piece(path, &self.workspace.node(path).ok()??, 0).ok();
        situation.present.get(path).is_some_and(|state| state.size > 0 && state.size % 512 == 0)
            && start().is_some_and(|start| bundles::is_database(&start))
    }
}
