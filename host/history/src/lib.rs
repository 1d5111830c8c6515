//! The history of a workspace: noticing what changed, saving it, and putting it back.
//!
//! A watcher only says where to look, and says it after the old bytes are gone. So every file is
//! saved when it is first seen and whenever it changes, and a change is the difference between what
//! was known and what is there. Only the keeper writes history. All of it blocks.

mod apply;
mod bundles;
pub mod caches;
mod capture;
mod contents;
mod explain;
mod lend;
mod mirrors;
mod mounts;
mod plan;
mod restore;
mod resume;
mod room;
mod scan;
mod summary;
mod tracked;
mod trail;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

pub use contents::Contents;
use dsh_base::files::About;
use dsh_base::{Fault, Result};
use dsh_database::{Cause, Change, Database};
use dsh_project::Project;
use dsh_sandbox::file_system::{self, Dirty, FileSystem, Folder};
use dsh_settings::{CheckpointPolicy, Config};
pub use restore::{Restoration, RestoreRequest};
pub use summary::{Changes, Group};
pub use trail::{entries, with_changes};

/// Marks: whether all of the workspace has been seen, and whether a keeper was watching when it last left.
const BASELINE_MARK: &str = "baseline";
const WATCHED_MARK: &str = "watched";

/// The ways to a sandbox's files other than the host's own folders, and to what else depends on them.
pub trait Access: Send {
    /// The workspace, if it is not a host folder.
    fn workspace(&self, project: &Project) -> Result<Box<dyn FileSystem>>;

    /// Of a folder that only root in the sandbox can read.
    fn fingerprint(&self, path: &str) -> Option<u64>;

    /// Takes the set-id bits from what tasks have left on the host.
    fn reclaim(&self);

    /// Says that these paths are about to go back to how they were before a checkpoint.
    fn will_restore(&self, project: &Project, checkpoint: i64, paths: &HashSet<&Path>) -> Result<()>;
}

pub struct History {
    pub project: Project,
    pub database: Database,
    contents: Contents,
    workspace: mounts::WithMounts,
    access: Box<dyn Access>,
    policy: CheckpointPolicy,
    dirty: Dirty,
    tracked: tracked::Tracked,
    /// Paths that are followed even in a cache, each with whether it has been looked for already.
    included: BTreeMap<PathBuf, bool>,
    /// Files that the next scan saves whatever their size.
    insisted: BTreeSet<PathBuf>,
    /// Folders that cannot be listed, and so cannot be watched.
    unreadable: BTreeSet<PathBuf>,
    /// Whether the journal may hold a restore.
    is_restoring: bool,
    room: room::Room,
    mirrors: mirrors::Mirrors,
    /// Whether a file has just been seen with a set-id bit.
    has_set_id: bool,
    /// Until the first save. A power cut can leave a file's row without its content, which is in another database.
    doubts_contents: bool,
}

impl History {
    /// Takes a baseline if there is none. Also returns whether the last keeper died while it was watching.
    pub fn open(project: Project, access: Box<dyn Access>) -> Result<(Self, bool)> {
        let binds = project.binds()?;
        let own: Box<dyn FileSystem> = match binds.first().filter(|_| project.workspace().is_some()) {
            Some(bind) => Box::new(Folder::watch(&bind.source).about(&bind.source)?),
            None => access.workspace(&project)?,
        };
        let mut history = Self {
            database: project.open_database()?,
            contents: Contents::open(&project)?,
            workspace: mounts::WithMounts::new(own, &project, &binds)?,
            access,
            policy: Config::load(&project.data)?.checkpoints,
            dirty: Dirty::default(),
            tracked: tracked::Tracked::new(&project, &binds),
            included: BTreeMap::new(),
            insisted: BTreeSet::new(),
            unreadable: BTreeSet::new(),
            is_restoring: true,
            room: room::Room::default(),
            mirrors: mirrors::Mirrors::open(&project, &binds)?,
            has_set_id: false,
            doubts_contents: true,
            project,
        };
        history.contents.fit_log_to(history.policy.max_size.0)?;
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
    pub fn has_changes(&mut self) -> bool {
        if self.workspace.is_remote()
            || self.is_restoring
            || self.mirrors.are_due()
            || !self.unreadable.is_empty()
        {
            return true;
        }
        self.workspace.take_changes(&mut self.dirty);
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
        self.tracked.forget();
        self.dirty.everything();
    }

    /// Has the next save take in those of these paths that are in caches, so that a change to them can be undone.
    pub fn include(&mut self, paths: &[PathBuf]) {
        let in_caches = paths.iter().filter(|path| caches::may_hold(&self.policy, path));
        self.included = in_caches.map(|path| (path.clone(), false)).collect();
        self.included.keys().for_each(|path| self.dirty.add(path.clone(), false));
    }

    pub fn set_policy(&mut self, policy: CheckpointPolicy) {
        if policy != self.policy {
            // A store that cannot be used fails the next save.
            let _ = self.contents.fit_log_to(policy.max_size.0);
            self.policy = policy;
            self.doubt_everything();
        }
    }

    /// Brings the person's git directories and the sandbox's copies into step.
    pub fn mirror_git(&mut self) {
        self.mirrors.run(&self.database);
    }

    /// Records what has changed. `blame` shares the changes out among their causes.
    pub fn save(&mut self, mut blame: impl FnMut(Vec<Change>) -> Vec<(Cause, Vec<Change>)>) -> Result<()> {
        self.finish_restore()?;
        self.mirror_git();
        let workspace = self.project.workspace_path().to_owned();
        let mut record = |database: &Database, changes: Vec<Change>| {
            if !changes.iter().any(Change::is_real) {
                return database.learn(&changes);
            }
            blame(changes).iter().try_for_each(|(cause, its)| database.record_changes(cause, &workspace, its))
        };
        self.scan(&mut record)?;
        self.doubts_contents = false;
        if std::mem::take(&mut self.has_set_id) {
            self.access.reclaim();
            self.scan(&mut record)?;
        }
        self.keep_to_size();
        Ok(())
    }

    /// Has what is saved outlast a power cut.
    pub fn sync(&self) -> Result<()> {
        self.contents.sync().and_then(|()| self.database.sync())
    }

    /// Copies a workspace that is a host folder, with its caches and without its mounts.
    pub fn copy_to(&mut self, destination: &Path) -> Result<Folder> {
        let copy = Folder::open(destination).about(destination)?;
        file_system::copy(self.workspace.without_mounts(), &copy)?;
        // The caller has just saved, so what has changed did so during the copy.
        let mut written = Dirty::default();
        self.workspace.take_changes(&mut written);
        written.0.iter().for_each(|(path, deep)| self.dirty.add(path.clone(), *deep));
        let changed = || written.0.keys().map(PathBuf::as_path);
        let stores = self.bundles_of(changed(), &BTreeSet::new())?.0;
        let folder =
            stores.iter().find(|(_, store)| **store == bundles::Store::Other).map(|(folder, _)| &**folder);
        let file = changed().find(|path| bundles::database_of(path) != *path).map(bundles::database_of);
        match file.or(folder) {
            None => Ok(copy),
            Some(path) => Err(Fault::conflict(format!(
                "A program is writing to {}, so a copy might not be sound. Stop it or let it rest, and try again.",
                summary::shown(&self.project, path, file.is_none())
            ))),
        }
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
    tidy(Path::new(path)).strip_prefix(project.workspace_path()).ok().map(Path::to_owned)
}

/// Without `..`, by its text alone.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part == std::path::Component::ParentDir { _ = tidy.pop() } else { tidy.push(part) }
    }
    tidy
}
