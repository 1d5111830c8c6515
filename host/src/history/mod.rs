//! The history of a workspace: noticing what changed, saving it, and putting it back.
//!
//! A watcher only says where to look, and says it after the old bytes are gone. So every file is
//! saved when it is first seen and whenever it changes, and a change is the difference between what
//! was known and what is there. Only the keeper writes history. All of it blocks.

mod contents;
mod embedded;
mod prune;
mod restore;
mod scan;
mod summary;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_sandbox::workspace::remote::Remote;
use dsh_sandbox::workspace::{self, Dirty, Folder, Workspace};
use dsh_virtual::Sandbox;

use crate::Result;
use crate::database::{Cause, Database, Filter, Happening, Page};
use crate::project::Project;
use crate::settings::{CheckpointPolicy, Config};
use crate::stored::About;
pub use contents::Contents;
pub use restore::Restoration;
pub use summary::{Changes, Group};

/// Marks: whether all of the workspace has been seen, and whether a keeper was watching when it last left.
const BASELINE_MARK: &str = "baseline";
const WATCHED_MARK: &str = "watched";

pub struct History {
    pub project: Project,
    pub database: Database,
    contents: Contents,
    workspace: Box<dyn Workspace>,
    policy: CheckpointPolicy,
    dirty: Dirty,
    /// The size of the contents after the last pruning, and the saves since.
    since_pruning: (u64, usize),
    saves_until_count: usize,
}

impl History {
    /// Takes a baseline if there is none. Also returns whether the last keeper died while it was watching.
    pub fn open(
        project: Project,
        embedded: Option<Arc<Sandbox>>,
        remote: impl FnOnce(&str) -> Result<Remote>,
    ) -> Result<(Self, bool)> {
        let workspace: Box<dyn Workspace> = match (project.workspace(), embedded) {
            (Some(_), _) => {
                let path = project.binds()?.swap_remove(0).source;
                Box::new(Folder::watch(&path).about(&path)?)
            }
            (None, Some(sandbox)) => Box::new(embedded::Embedded::new(sandbox, project.workspace_path())),
            (None, None) => Box::new(remote(project.workspace_path())?),
        };
        let (database, contents) = (project.open_database()?, Contents::open(&project)?);
        let policy = Config::load(&project.data)?.checkpoints;
        let mut history = Self {
            project,
            database,
            contents,
            workspace,
            policy,
            dirty: Dirty::default(),
            since_pruning: (0, 0),
            saves_until_count: prune::SAVES_UNTIL_FIRST_COUNT,
        };
        history.dirty.everything();
        let died = history.database.mark(WATCHED_MARK)? == Some(true);
        if history.database.mark(BASELINE_MARK)? != Some(true) {
            history.scan(&mut |database, changes| database.learn(&changes))?;
            history.database.set_mark(BASELINE_MARK, true)?;
        }
        history.database.set_mark(WATCHED_MARK, true)?;
        Ok((history, died))
    }

    /// Says that whatever changes from now on is no task's doing.
    pub fn close(&self) -> Result<()> {
        self.database.set_mark(WATCHED_MARK, false)
    }

    /// Whether [`Self::save`] may have anywhere to look. It does not block.
    pub fn has_news(&mut self) -> bool {
        if self.workspace.is_remote() {
            return true;
        }
        self.workspace.take_news(&mut self.dirty);
        !self.dirty.is_empty()
    }

    /// Whether a save with nothing to save costs nothing.
    pub fn is_watched(&self) -> bool {
        self.workspace.is_watched()
    }

    pub fn is_remote(&self) -> bool {
        self.workspace.is_remote()
    }

    /// Has the next save trust no watcher.
    pub fn doubt_everything(&mut self) {
        self.dirty.everything();
    }

    pub fn set_policy(&mut self, policy: CheckpointPolicy) {
        self.policy = policy;
    }

    /// Records what has changed. `blame` picks one of the causes for each path.
    pub fn save(&mut self, causes: &[Cause], blame: impl Fn(&Path) -> usize) -> Result<()> {
        let workspace = self.project.workspace_path().to_owned();
        self.scan(&mut |database, mut changes| {
            for (index, cause) in causes.iter().enumerate() {
                let its: Vec<_> = changes.extract_if(.., |change| blame(&change.path) == index).collect();
                if !its.is_empty() {
                    database.record_changes(cause, &workspace, &its)?;
                }
            }
            Ok(())
        })?;
        self.since_pruning.1 += 1;
        Ok(())
    }

    /// Copies a workspace that is a host folder, skipped folders and all.
    pub fn copy_to(&mut self, destination: &Path) -> Result<()> {
        let copy = Folder::open(destination).about(destination)?;
        workspace::copy(&mut *self.workspace, &copy)
    }
}

/// Where a whole checkpoint keeps the sandbox's disk.
pub fn disk_folder(project: &Project, number: i64) -> PathBuf {
    disks_folder(project).join(number.to_string())
}

pub fn disks_folder(project: &Project) -> PathBuf {
    project.folder().join("disks")
}

/// A sandbox path's place in the workspace.
pub fn relative(project: &Project, path: &str) -> Option<PathBuf> {
    let mut tidy = PathBuf::new();
    for part in Path::new(path).components() {
        if part == std::path::Component::ParentDir { _ = tidy.pop() } else { tidy.push(part) }
    }
    tidy.strip_prefix(project.workspace_path()).ok().map(Path::to_owned)
}

/// Entries of the trail, with the files that each call or command changed in its outcome.
pub fn happenings(
    project: &Project,
    database: &Database,
    filter: Filter,
    page: Page,
) -> Result<Vec<Happening>> {
    database
        .happenings(filter, page)?
        .into_iter()
        .map(|happening| with_changes(project, database, happening))
        .collect()
}

pub fn with_changes(project: &Project, database: &Database, mut happening: Happening) -> Result<Happening> {
    let (call, task) = match happening.action.as_str() {
        "tool.call" => (Some(happening.seq), None),
        "process.start" => (None, Some(happening.subject.as_str())),
        _ => return Ok(happening),
    };
    if let Some((changes, outcome)) = Changes::find(project, database, call, task)?
        .zip(happening.outcome.as_mut().filter(|outcome| outcome.is_object()))
    {
        changes.add_to(outcome);
    }
    Ok(happening)
}
