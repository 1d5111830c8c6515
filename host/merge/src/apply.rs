//! Taking steps in a side. All new content waits in one folder before anything changes, and then there are only
//! removals and renames. The store has every version that is involved, so any part of that can be taken back.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dsh_base::{Fault, Result};
use dsh_protocol::files::Kind;
use dsh_sandbox::file_system::{self, Edit, PIECE};
use sha2::{Digest, Sha256};

use crate::entry::Entry;
use crate::patch;
use crate::plan::{Step, Steps};
use crate::side::{Probe, Side};
use crate::store::Store;
use crate::walk::parents;

/// The start of that folder's name, at the side's top.
pub const STAGING: &str = ".dsh-merge-";

pub struct Applier<'a> {
    pub side: &'a Side<'a>,
    pub store: &'a Store,
    pub staging: &'a Path,
}

impl Applier<'_> {
    /// After a failure, some of the steps may have been taken.
    pub fn apply(&self, steps: &Steps) -> Result<()> {
        if steps.is_empty() {
            return Ok(());
        }
        let mut writes = Vec::new();
        self.edit(self.staging, Edit::MakeFolder)?;
        for (path, entry) in steps.iter().filter_map(|(path, step)| Some((path, step.after?))) {
            let staged = self.staging.join(writes.len().to_string());
            self.stage(&staged, path, &entry)?;
            writes.push((path, staged, entry.is_link));
        }
        // People and programs go on writing, so this comes as late as it can.
        let mut probe = Probe::new(self.side);
        let mut versions = BTreeMap::new();
        for (path, step) in steps {
            if probe.entry(path)? != step.before {
                return Err(self.side.changed_meanwhile(path));
            }
            versions
                .insert(path, probe.node(path)?.filter(|_| step.before.is_some()).map(|node| node.version));
        }

        for path in steps.iter().filter(|(_, step)| step.after.is_none()).map(|(path, _)| path) {
            self.check(path, versions[path].as_ref())?;
            self.edit(path, Edit::Remove)?;
        }
        // Before the writes, or where case is ignored an emptied folder would be taken for its new spelling.
        let filled: HashSet<&Path> = writes.iter().flat_map(|(path, ..)| parents(path)).collect();
        let emptied =
            steps.iter().filter(|(_, step)| step.after.is_none()).flat_map(|(path, _)| parents(path));
        self.remove_if_empty(emptied.filter(|folder| !filled.contains(folder)).collect());
        let mut folders = HashSet::new();
        // Where case is ignored, a symlink could otherwise stand in for a folder that is yet to be made.
        writes.sort_by_key(|(_, _, is_link)| *is_link);
        for (path, staged, _) in &writes {
            let above: Vec<_> = parents(path).take_while(|folder| folders.insert(*folder)).collect();
            above.into_iter().rev().try_for_each(|folder| self.make_folder(folder))?;
            self.clear_empty_folders(path)?;
            self.check(path, versions[path].as_ref())?;
            let renamed = self.side.files.edit(staged, Edit::Rename(path.as_os_str().as_bytes()));
            renamed.map_err(|error| self.side.fault(path, &error))?;
        }
        self.edit(self.staging, Edit::Remove)
    }

    /// Takes back whatever part of the steps has been taken. A file that somebody has changed since stays as it is.
    pub fn take_back(&self, steps: &Steps) -> Result<()> {
        self.remove_staging()?;
        let mut probe = Probe::new(self.side);
        let mut reverse = Steps::new();
        for (path, Step { before, after }) in steps {
            if probe.entry(path)? == *after {
                reverse.insert(path.clone(), Step { before: *after, after: *before });
            }
        }
        self.apply(&reverse)?;
        let made = steps.iter().filter(|(_, step)| step.before.is_none());
        self.remove_if_empty(made.flat_map(|(path, _)| parents(path)).collect());
        Ok(())
    }

    fn remove_staging(&self) -> Result<()> {
        match self.side.files.node(self.staging) {
            Ok(Some(node)) if node.kind == Kind::Folder => {
                file_system::clear_below(&*self.side.files, self.staging)?;
                self.edit(self.staging, Edit::Remove)
            }
            other => other.map(drop).map_err(|error| self.side.fault(self.staging, &error)),
        }
    }

    fn stage(&self, staged: &Path, path: &Path, entry: &Entry) -> Result<()> {
        let edit = |edit: Edit<'_>| {
            self.side.files.edit(staged, edit).map_err(|error| self.side.fault(path, &error))
        };
        let mut hasher = Sha256::new();
        for number in 0..entry.size.div_ceil(PIECE).max(1) {
            let piece = self.store.piece(&entry.digest, number)?;
            hasher.update(&piece);
            edit(match number {
                0 if entry.is_link => Edit::Link(&piece),
                0 => Edit::WritePrivate(&piece),
                _ => Edit::Append(&piece),
            })?;
        }
        if hasher.finalize()[..] != entry.digest {
            return Err(Fault::failed(format!("The saved copy of {} is damaged.", patch::name(path))));
        }
        if entry.is_link { Ok(()) } else { edit(Edit::SetMode(entry.mode)) }
    }

    fn check(&self, path: &Path, version: Option<&String>) -> Result<()> {
        let node = self.side.files.node(path).map_err(|error| self.side.fault(path, &error))?;
        match (node, version) {
            (None, None) => Ok(()),
            (Some(node), Some(version)) if node.version == *version => Ok(()),
            (Some(_), None) => Err(self.taken(path)),
            _ => Err(self.side.changed_meanwhile(path)),
        }
    }

    fn make_folder(&self, path: &Path) -> Result<()> {
        match self.side.files.node(path).map_err(|error| self.side.fault(path, &error))? {
            None => self.edit(path, Edit::MakeFolder),
            Some(node) if node.kind == Kind::Folder => Ok(()),
            Some(_) => Err(self.taken(path)),
        }
    }

    /// Makes way for a file, where there is a folder with nothing but folders in it.
    fn clear_empty_folders(&self, path: &Path) -> Result<()> {
        let is_folder = |path: &Path| {
            self.side.files.node(path).is_ok_and(|it| it.is_some_and(|it| it.kind == Kind::Folder))
        };
        if !is_folder(path) {
            return Ok(());
        }
        let inside = self.side.files.list(path).map_err(|error| self.side.fault(path, &error))?;
        inside.iter().try_for_each(|(inner, _)| self.clear_empty_folders(inner))?;
        self.remove_folder(path).map_err(|error| self.side.fault(path, &error))
    }

    fn remove_if_empty(&self, folders: BTreeSet<&Path>) {
        let mut probe = Probe::new(self.side);
        let real = folders
            .into_iter()
            .filter(|it| probe.node(it).is_ok_and(|it| it.is_some_and(|it| it.kind == Kind::Folder)));
        real.collect::<Vec<_>>().into_iter().rev().for_each(|folder| drop(self.remove_folder(folder)));
    }

    /// Not every store looks whether it is empty.
    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        match self.side.files.list(path)?.is_empty() {
            true => self.side.files.edit(path, Edit::Remove),
            false => Err(ErrorKind::DirectoryNotEmpty.into()),
        }
    }

    fn taken(&self, path: &Path) -> Fault {
        Fault::conflict(format!(
            "{} has just appeared in {}, or differs only in case from another name there.",
            patch::name(path),
            self.side.name()
        ))
    }

    fn edit(&self, path: &Path, edit: Edit<'_>) -> Result<()> {
        self.side.files.edit(path, edit).map_err(|error| self.side.fault(path, &error))
    }
}
