//! What a merge does at each path of the taker. It agrees with `git merge`, which is not run. Nothing is written here
//! but to the store.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dsh_base::Result;
use dsh_protocol::files::Kind;
use serde::{Deserialize, Serialize};

use crate::base::Base;
use crate::changes::{Change, text_of};
use crate::entry::Entry;
use crate::side::{Probe, Side, has_content};
use crate::store::Store;
use crate::walk::parents;
use crate::{Remark, patch, text};

const LEFT_OVER: &str = "it is left from a conflict; put the right version in place, and delete it";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Step {
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

pub type Steps = BTreeMap<PathBuf, Step>;

/// Where there are conflicts, the steps keep both versions: between markers, or else the giver's beside the taker's.
#[derive(Default)]
pub struct Plan {
    pub steps: Steps,
    pub conflicts: Vec<Remark>,
}

pub struct Planner<'a> {
    giver: &'a Side<'a>,
    taker: &'a Side<'a>,
    store: &'a Store,
    probe: Probe<'a>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    pub fn new(giver: &'a Side<'a>, taker: &'a Side<'a>, store: &'a Store) -> Self {
        Self { giver, taker, store, probe: Probe::new(taker), plan: Plan::default() }
    }

    /// `takers_changes` is asked only if the taker lacks a file that the giver has changed.
    pub fn plan(
        mut self,
        changes: &[Change],
        takers_changes: impl FnOnce() -> Result<Vec<Change>>,
    ) -> Result<Plan> {
        let mut is_any_missing = false;
        for change in changes.iter().filter(|change| change.before.is_some()) {
            is_any_missing |= !self.probe.node(change.old_path())?.is_some_and(|node| has_content(&node));
        }
        let renames = if is_any_missing { takers_changes()? } else { Vec::new() }.into_iter();
        let renamed: HashMap<_, _> = renames.filter_map(|it| Some((it.from?, it.path))).collect();
        for change in changes {
            let old_path = change.old_path();
            let place = renamed.get(old_path).map_or(old_path, PathBuf::as_path);
            match (change.before, change.after) {
                (None, None) => {}
                (None, Some(new)) => self.create(&change.path, new)?,
                (Some(old), None) => self.delete(old_path, old, place)?,
                (Some(old), Some(new)) => self.modify(change, [old, new], place)?,
            }
        }
        self.make_way()?;
        self.plan.steps.retain(|_, step| step.before != step.after);
        Ok(self.plan)
    }

    /// Finds what an earlier merge has left for the giver to resolve.
    pub fn note_unresolved(&mut self, changes: &[Change], base: &Base) -> Result<()> {
        let suffix = format!("~{}", self.taker.label);
        for path in self.left_beside(changes, base, &suffix)? {
            self.conflict(&path, LEFT_OVER);
        }
        for change in changes {
            let count = |path: &Path, entry: Option<Entry>| -> Result<usize> {
                let text =
                    entry.map(|entry| text_of(self.giver, self.store, path, &entry)).transpose()?.flatten();
                Ok(text.map_or(0, |text| text::count_conflicts(&text, &self.giver.label)))
            };
            let is_beside = change.path.iter().any(|name| name.as_bytes().ends_with(suffix.as_bytes()));
            if is_beside && change.before.is_none() {
                self.conflict(&change.path, LEFT_OVER);
            } else if count(&change.path, change.after)? > count(change.old_path(), change.before)? {
                self.conflict(&change.path, "it still has conflict markers");
            }
        }
        Ok(())
    }

    /// The taker's versions that stand beside these changes. They need not be among them: one may be ignored, or not chosen.
    fn left_beside(&self, changes: &[Change], base: &Base, suffix: &str) -> Result<Vec<PathBuf>> {
        let changed: HashSet<&Path> =
            changes.iter().flat_map(Change::paths).flat_map(Path::ancestors).collect();
        let folders: HashSet<&Path> = changed.iter().filter_map(|path| path.parent()).collect();
        let mut probe = Probe::new(self.giver);
        let mut found = Vec::new();
        for folder in folders {
            for name in probe.listing(folder)?.keys() {
                let Some(stem) = name.as_bytes().strip_suffix(suffix.as_bytes()) else { continue };
                let mut originals = std::iter::successors(Some(stem), |stem| stem.strip_suffix(b"~"));
                let path = folder.join(name);
                let is_new = base.get(&path).is_none() && !base.has_folder(&path);
                if is_new && originals.any(|it| changed.contains(&*folder.join(OsStr::from_bytes(it)))) {
                    found.push(path);
                }
            }
        }
        Ok(found)
    }

    fn create(&mut self, path: &Path, new: Entry) -> Result<()> {
        match self.probe.entry(path)? {
            None => self.write(path, new_file(new)),
            Some(present) if present == new => Ok(()),
            Some(present) => {
                self.conflict(path, "both have created it");
                let (merged, _) = self.merge_content(None, (path, present), (path, new))?;
                self.write_merged(path, merged, new)
            }
        }
    }

    /// `place` is where the taker has the file.
    fn delete(&mut self, path: &Path, old: Entry, place: &Path) -> Result<()> {
        match self.probe.entry(place)? {
            None => {}
            Some(present) if present == old && place == path => self.remove(path, present),
            Some(_) => {
                let deed = if place == path { "changed" } else { "renamed" };
                self.conflict(
                    place,
                    format!("deleted in {}, {deed} in {}", self.giver.name(), self.taker.name()),
                );
            }
        }
        Ok(())
    }

    fn modify(&mut self, change: &Change, [old, new]: [Entry; 2], place: &Path) -> Result<()> {
        let path = change.path.as_path();
        let Some(present) = self.probe.entry(place)? else {
            if change.from.is_none() || self.probe.entry(path)? != Some(new) {
                let deed = if change.from.is_some() { "renamed" } else { "changed" };
                self.conflict(
                    path,
                    format!("{deed} in {}, deleted in {}", self.giver.name(), self.taker.name()),
                );
                self.write_unless_taken(path, new_file(new))?;
            }
            return Ok(());
        };
        if change.from.is_some() && place != path && place != change.old_path() {
            let why = format!("{} has renamed the same file to {}", self.taker.name(), patch::name(place));
            self.conflict(path, why);
            return self.write_unless_taken(path, new_file(new));
        }
        let destination = if change.from.is_some() { path } else { place };
        let (merged, has_conflict) = self.merge_content(Some(old), (place, present), (path, new))?;
        if has_conflict {
            self.conflict(destination, "both have changed it");
        }
        if destination == place {
            return self.write_merged(place, merged, new);
        }
        match self.probe.entry(destination)? {
            Some(other) if Some(other) != merged => {
                self.conflict(
                    destination,
                    format!("renamed in {} to a name that is taken", self.giver.name()),
                );
                self.write_beside(destination, new)
            }
            _ => {
                self.remove(place, present);
                self.write(destination, merged.unwrap_or(present))?;
                if merged.is_none() { self.write_beside(destination, new) } else { Ok(()) }
            }
        }
    }

    /// Returns the merged file, unless there is no way to mark a conflict in it, and whether there is a conflict.
    fn merge_content(
        &self,
        old: Option<Entry>,
        (place, present): (&Path, Entry),
        (path, new): (&Path, Entry),
    ) -> Result<(Option<Entry>, bool)> {
        if present == new || old == Some(new) {
            return Ok((Some(present), false));
        } else if present.is_link || new.is_link || old.is_some_and(|old| old.is_link) {
            return Ok(if old == Some(present) { (Some(new_file(new)), false) } else { (None, true) });
        }
        let keeps_mode = old.is_none_or(|old| old.is_executable() == new.is_executable());
        let merged = if keeps_mode { present } else { present.executable(new.is_executable()) };
        if present.has_content_of(&new) || old.is_some_and(|old| old.has_content_of(&new)) {
            return Ok((Some(merged), false));
        } else if old.is_some_and(|old| old.has_content_of(&present)) {
            return Ok((Some(Entry { mode: merged.mode, ..new }), false));
        }
        let texts = [
            old.map_or(Ok(Some(Vec::new())), |old| self.store.text(&old))?,
            text_of(self.taker, self.store, place, &present)?,
            text_of(self.giver, self.store, path, &new)?,
        ];
        let [Some(base), Some(takers), Some(givers)] = texts else { return Ok((None, true)) };
        let text::Merged { text, has_conflict } =
            text::merge(&base, &takers, &givers, [&self.taker.label, &self.giver.label]);
        let merged = merged.holding(&text);
        self.store.put(&merged.digest, &text).map(|()| (Some(merged), has_conflict))
    }

    fn write_merged(&mut self, path: &Path, merged: Option<Entry>, givers: Entry) -> Result<()> {
        match merged {
            Some(merged) => self.write(path, merged),
            None => self.write_beside(path, givers),
        }
    }

    fn write_unless_taken(&mut self, path: &Path, entry: Entry) -> Result<()> {
        if self.probe.entry(path)?.is_some() {
            self.write_beside(path, entry)
        } else {
            self.write(path, entry)
        }
    }

    fn write(&mut self, path: &Path, entry: Entry) -> Result<()> {
        if self.plan.steps.get(path).is_some_and(|step| step.after.is_some_and(|other| other != entry)) {
            self.conflict(path, "two files would get this name");
            return self.write_beside(path, entry);
        }
        let step = Step { before: self.probe.entry(path)?, after: Some(entry) };
        self.plan.steps.insert(path.to_owned(), step);
        Ok(())
    }

    fn remove(&mut self, path: &Path, present: Entry) {
        self.plan.steps.entry(path.to_owned()).or_insert(Step { before: Some(present), after: None });
    }

    fn write_beside(&mut self, path: &Path, entry: Entry) -> Result<()> {
        let beside = self.free_name_beside(path, |planner, name| planner.plan.steps.contains_key(name))?;
        self.write(&beside, new_file(entry))
    }

    /// `PATH~GIVER`, with more tildes if need be.
    fn free_name_beside(
        &mut self,
        path: &Path,
        is_planned: impl Fn(&Self, &Path) -> bool,
    ) -> Result<PathBuf> {
        let mut start = path.as_os_str().to_owned();
        loop {
            start.push("~");
            let mut name = start.clone();
            name.push(&self.giver.label);
            if self.probe.node(Path::new(&name))?.is_none() && !is_planned(self, Path::new(&name)) {
                return Ok(name.into());
            }
        }
    }

    /// Moves aside each new file whose place, or a folder's above it, holds something that stays.
    fn make_way(&mut self) -> Result<()> {
        let is_new = |step: &Step| step.before.is_none();
        let new_paths: Vec<PathBuf> =
            self.plan.steps.iter().filter(|it| is_new(it.1)).map(|it| it.0.clone()).collect();
        for path in new_paths {
            let mut obstacle = self.keeps_something_at(&path)?.then_some(path.as_path());
            for folder in parents(&path) {
                let is_file = match self.plan.steps.get(folder) {
                    Some(step) => step.after.is_some(),
                    None => self.probe.node(folder)?.is_some_and(|node| node.kind != Kind::Folder),
                };
                obstacle = is_file.then_some(folder).or(obstacle);
            }
            let Some(obstacle) = obstacle else { continue };
            self.conflict(obstacle, "it is a folder on one side, and not on the other");
            let beside =
                self.free_name_beside(obstacle, |planner, name| planner.plan.steps.contains_key(name))?;
            let moved: PathBuf = beside.iter().chain(path.strip_prefix(obstacle).unwrap_or(&path)).collect();
            if let Some(step) = self.plan.steps.remove(&path) {
                self.plan.steps.insert(moved, step);
            }
        }
        Ok(())
    }

    /// Empty folders do not count.
    fn keeps_something_at(&mut self, top: &Path) -> Result<bool> {
        let mut waiting = vec![top.to_owned()];
        while let Some(path) = waiting.pop() {
            match self.probe.node(&path)? {
                Some(node) if node.kind == Kind::Folder => {
                    waiting.extend(self.probe.listing(&path)?.keys().map(|name| path.join(name)));
                }
                Some(_) if self.plan.steps.get(&path).is_none_or(|step| step.after.is_some()) => {
                    return Ok(true);
                }
                _ => {}
            }
        }
        Ok(false)
    }

    fn conflict(&mut self, path: &Path, why: impl Into<String>) {
        if self.plan.conflicts.last().is_none_or(|last| last.path != path) {
            self.plan.conflicts.push(Remark::new(path, why));
        }
    }
}

/// The taker can read it, and strangers cannot write it.
fn new_file(entry: Entry) -> Entry {
    Entry { mode: entry.mode & 0o775 | 0o400, ..entry }
}
