//! Holding a project's checkpoints to their size and their count, and finding room for what must be saved.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use bytesize::ByteSize;
use dsh_base::{Fault, Result, ids};
use dsh_database::{Change, Checkpoint, FileState, Omission};
use dsh_sandbox::file_system::{FileSystem, PIECE};

use crate::bundles::Store;
use crate::contents::OVERHEAD;
use crate::{History, summary};

/// A keeper first counts the checkpoints after this many saves.
const SAVES_UNTIL_FIRST_COUNT: usize = 50;

/// Of the whole checkpoints that restores make.
const MAX_AUTOMATIC: usize = 20;

/// How many files or checkpoints a message names.
const NAMED: usize = 5;

pub struct Room {
    /// The size of the contents after the last pruning.
    pruned_to: u64,
    /// The size of the saved files that have been changed or deleted since.
    outdated: u64,
    saves_since_pruning: usize,
    saves_until_count: usize,
    /// A file that has just found no room.
    turned_away: Option<PathBuf>,
    has_warned: bool,
}

impl Default for Room {
    fn default() -> Self {
        Self {
            pruned_to: 0,
            outdated: 0,
            saves_since_pruning: 0,
            saves_until_count: SAVES_UNTIL_FIRST_COUNT,
            turned_away: None,
            has_warned: false,
        }
    }
}

impl Room {
    pub(crate) fn note(&mut self, change: &Change) {
        let is_full = |state: &FileState| state.omission() == Some(Omission::StorageFull);
        if change.state_after().is_some_and(is_full) {
            self.turned_away.get_or_insert_with(|| change.path.clone());
        }
        let saved = change.before.as_ref().filter(|state| state.omission().is_none() && change.is_real());
        self.outdated += saved.map_or(0, |state| state.size);
    }
}

impl History {
    /// After a save, which stands whatever happens here.
    pub(crate) fn keep_to_size(&mut self) {
        self.room.saves_since_pruning += 1;
        let most = self.policy.max_size.0;
        // If what must stay fills the store, pruning is not tried again until more is saved or deleted.
        let is_full = |size: u64| {
            size > most / 10 * 8 && size.abs_diff(self.room.pruned_to) + self.room.outdated > most / 50
        };
        let is_due = self.room.saves_since_pruning
            >= self.room.saves_until_count.min(self.policy.max_count.get())
            || self.contents.size().is_ok_and(is_full);
        let pruned = if is_due { self.prune() } else { Ok(()) };
        if let Err(fault) = pruned.and_then(|()| self.make_room_or_warn()) {
            tracing::warn!("cannot prune checkpoints: {fault}");
        }
    }

    /// Drops the oldest checkpoints of those that nobody asked for. Their disks are the caller's to remove.
    pub fn prune(&mut self) -> Result<()> {
        let most = self.policy.max_size.0;
        let count = self.policy.max_count.get();
        let all = self.database.checkpoints(0, u32::MAX)?;
        let (automatic, single): (Vec<&Checkpoint>, Vec<_>) =
            all.iter().filter(|each| !each.kept).partition(|each| each.position.is_some());
        let singles_left = if single.len() > count { count - count / 10 } else { single.len() };
        let doomed: Vec<_> =
            automatic.into_iter().skip(MAX_AUTOMATIC).chain(single.into_iter().skip(singles_left)).collect();
        if !doomed.is_empty() {
            self.drop_checkpoints(&doomed)?;
        }
        let mut can_shrink_later = false;
        if self.contents.size()? > most / 10 * 8 {
            // The newest stays too, so the others get a share of what is left.
            let newest = all.first().map_or(0, |newest| newest.number);
            let floor = self.size_without(|each| each.number < newest)?.min(most);
            let share = |tenths: u64| floor + ((most - floor) / 10 * tenths).max(most / 50);
            if self.contents.size()? > share(8) {
                self.shrink_to(share(6), newest)?;
            }
            can_shrink_later = floor.saturating_sub(self.size_without(|_| true)?) > most / 50;
        }
        // A save adds at most two.
        self.room.saves_until_count = (count - singles_left) / 2 + count / 100 + 1;
        self.room.saves_since_pruning = 0;
        self.room.outdated = 0;
        self.room.pruned_to = if can_shrink_later { 0 } else { self.contents.size()? };
        Ok(())
    }

    pub fn drop_checkpoints(&mut self, doomed: &[&Checkpoint]) -> Result<()> {
        self.database.drop_checkpoints(doomed)?;
        // Or a power cut could bring back a checkpoint whose content is gone.
        self.database.sync()?;
        let rest = self.database.checkpoints(0, u32::MAX)?;
        let size = self.contents.size()?;
        self.contents.keep_only(&self.database.needed_content(&rest.iter().collect::<Vec<_>>())?)?;
        if self.contents.size()? < size {
            // There may be room now for files that had none.
            let waiting = self.left_out(|why| why == Omission::StorageFull)?;
            self.room.has_warned &= !waiting.is_empty();
            waiting.into_iter().for_each(|(path, _)| self.dirty.add(path, false));
        }
        Ok(())
    }

    /// How large the store would be without those checkpoints that may be dropped and are picked.
    fn size_without(&self, picks: impl Fn(&Checkpoint) -> bool) -> Result<u64> {
        let all = self.database.checkpoints(0, u32::MAX)?;
        let rest: Vec<_> = all.iter().filter(|each| each.kept || !picks(each)).collect();
        self.contents.size_of(&self.database.needed_content(&rest)?)
    }

    /// Drops checkpoints that are older than the one numbered `spared`, the older half at a time.
    fn shrink_to(&mut self, size: u64, spared: i64) -> Result<()> {
        let all = self.database.checkpoints(0, u32::MAX)?;
        let mut left: Vec<_> = all.iter().filter(|each| !each.kept && each.number < spared).collect();
        // A keeper that was killed may have left pieces that nothing needs.
        loop {
            self.drop_checkpoints(&left.split_off(left.len() / 2))?;
            if left.is_empty() || self.contents.size()? <= size {
                return Ok(());
            }
        }
    }

    /// Old checkpoints give way to a present file. If that is not enough, the next reply says so, once.
    fn make_room_or_warn(&mut self) -> Result<()> {
        let Some(example) = self.room.turned_away.take().filter(|_| !self.room.has_warned) else {
            return Ok(());
        };
        let newest = self.database.checkpoints(0, 1)?.pop().map_or(0, |newest| newest.number);
        let mut waiting = self.left_out(|why| why == Omission::StorageFull)?;
        waiting.retain(|(path, state)| !self.is_too_large(path, state.size));
        let paths: Vec<PathBuf> = waiting.into_iter().map(|(path, _)| path).collect();
        if self.make_room(&paths, newest)? {
            return Ok(());
        }
        self.room.has_warned = true;
        let notice = format!(
            "There is no room to save {} of the workspace's files for undo, such as {}, \
             so their loss could not be undone. {}",
            paths.len(),
            summary::shown(&self.project, &example, false),
            self.how_to_make_room()?
        );
        self.database.post_notice("room", &notice)
    }

    /// The present paths that are not saved for such a reason.
    fn left_out(&self, picks: fn(Omission) -> bool) -> Result<Vec<(PathBuf, FileState)>> {
        let mut all = self.database.left_out()?;
        all.retain(|(_, state)| state.omission().is_some_and(picks));
        Ok(all)
    }

    /// Drops checkpoints older than `spared` until these files fit. If they would not fit even then, it
    /// drops none. Returns whether they fit.
    fn make_room(&mut self, paths: &[PathBuf], spared: i64) -> Result<bool> {
        let room = self.room_for(u64::MAX);
        let files: Vec<_> =
            paths.iter().filter_map(|path| Some((path, self.workspace.node(path).ok()??))).collect();
        let with_overhead = |size: u64| size + size / 256 + OVERHEAD;
        let total = files.iter().fold(0, |sum, (_, node)| with_overhead(node.size).saturating_add(sum));
        if self.contents.size()?.saturating_add(total) <= room || files.is_empty() {
            return Ok(true);
        }
        let free = room.saturating_sub(self.size_without(|each| each.number < spared)?);
        // Much of a file that has changed may be in the store already.
        let mut new = HashSet::new();
        let mut needed = 0;
        for (path, node) in files {
            for offset in (0..node.size).step_by(PIECE as usize) {
                let Ok(piece) = self.workspace.read_piece(path, &node, offset) else { break };
                let digest = ids::digest(&piece);
                if !self.contents.has(&digest)? && new.insert(digest) {
                    needed += with_overhead(piece.len() as u64);
                }
                if needed > free || node.size > room {
                    return Ok(false);
                }
            }
        }
        if self.contents.size()? + needed > room {
            self.shrink_to(room - needed, spared)?;
        }
        Ok(true)
    }

    /// Saves these files whatever their size, if there is room. One that has changed since the last save
    /// is left for the next, which knows whose doing that is.
    pub(crate) fn save_large_files(&mut self, paths: &[PathBuf], spared: i64) -> Result<()> {
        if !self.make_room(paths, spared)? {
            return Ok(());
        }
        let mut changed = Vec::new();
        self.scan_only(paths.iter().cloned(), &mut |database, mut changes| {
            changed.extend(changes.extract_if(.., |change| change.is_real()).map(|change| change.path));
            database.learn(&changes)
        })?;
        changed.into_iter().for_each(|path| self.dirty.add(path, true));
        Ok(())
    }

    /// Ahead of a checkpoint that was asked for: has the next save take the large files too, or fails for lack of room.
    pub fn insist_on_everything(&mut self) -> Result<()> {
        let unsaved = self.left_out(Omission::is_curable)?;
        let paths: Vec<PathBuf> = unsaved.iter().map(|(path, _)| path.clone()).collect();
        if !self.make_room(&paths, i64::MAX)? {
            return Err(self.no_room_for(unsaved)?);
        }
        paths.iter().for_each(|path| self.dirty.add(path.clone(), false));
        self.insisted = paths.into_iter().collect();
        Ok(())
    }

    /// After that save: a file or a database that did not hold still for it, if there is one.
    pub fn find_unsettled(&mut self) -> Result<Option<String>> {
        let crowded_out = self.left_out(|why| why == Omission::StorageFull)?;
        if !crowded_out.is_empty() {
            return Err(self.no_room_for(crowded_out)?);
        }
        // A database that is a folder is sound only if all of it was read at one moment.
        self.workspace.take_changes(&mut self.dirty);
        let stores = self.bundles_of(self.dirty.0.keys().map(PathBuf::as_path), &BTreeSet::new())?.0;
        let folder =
            stores.into_iter().find(|(_, store)| *store == Store::Other).map(|(folder, _)| (folder, true));
        let file = self.left_out(Omission::is_curable)?.pop().map(|(path, _)| (path, false));
        Ok(file.or(folder).map(|(path, is_folder)| summary::shown(&self.project, &path, is_folder)))
    }

    fn no_room_for(&self, mut files: Vec<(PathBuf, FileState)>) -> Result<Fault> {
        files.sort_by_key(|(_, state)| std::cmp::Reverse(state.size));
        let name = |(path, state): &(PathBuf, FileState)| {
            format!("{} ({})", summary::shown(&self.project, path, false), ByteSize(state.size))
        };
        Ok(Fault::limit(format!(
            "There is no room for {}{}. {}",
            files.iter().take(NAMED).map(name).collect::<Vec<_>>().join(", "),
            if files.len() > NAMED { " and more" } else { "" },
            self.how_to_make_room()?
        )))
    }

    /// Has the next reply name what no checkpoint can hold.
    pub fn tell_of_gaps(&self) -> Result<()> {
        let gaps = self.left_out(|why| why == Omission::Unreadable)?;
        let items = gaps.into_iter().map(|(path, state)| (path, state.is_folder(), String::new())).collect();
        let names: Vec<String> =
            summary::group(&self.project, items, "").iter().map(ToString::to_string).collect();
        if names.is_empty() {
            return Ok(());
        }
        self.database
            .post_notice("gaps", &format!("The checkpoint lacks what dsh cannot read: {}", names.join(", ")))
    }

    /// How many bytes a new disk may take. Those of restores give way to it.
    pub fn room_for_disk(&self, spared: Option<i64>) -> Result<u64> {
        let all = self.database.checkpoints(0, u32::MAX)?;
        let staying = all.iter().filter(|each| each.kept || Some(each.number) == spared);
        Ok(self.policy.max_size.0.saturating_sub(staying.map(|each| each.disk_bytes.unsigned_abs()).sum()))
    }

    /// Drops the oldest disks of restores until one more of this size fits.
    pub fn make_room_for_disk(&mut self, size: u64, spared: Option<i64>) -> Result<()> {
        let mut left = self.room_for_disk(spared)?.checked_sub(size);
        let all = self.database.checkpoints(0, u32::MAX)?;
        let automatic =
            all.iter().filter(|each| !each.kept && each.position.is_some() && Some(each.number) != spared);
        let doomed: Vec<_> = automatic
            .filter(|each| {
                left = left.and_then(|left| left.checked_sub(each.disk_bytes.unsigned_abs()));
                left.is_none()
            })
            .collect();
        if doomed.is_empty() { Ok(()) } else { self.drop_checkpoints(&doomed) }
    }

    pub fn how_to_make_room(&self) -> Result<String> {
        let all = self.database.checkpoints(0, u32::MAX)?;
        let oldest: Vec<String> =
            all.iter().rev().filter(|each| each.kept).take(NAMED).map(Checkpoint::to_string).collect();
        let drop = match &oldest[..] {
            [] => String::new(),
            _ => format!("drop a checkpoint (the oldest: {}), ", oldest.join(", ")),
        };
        let most = self.policy.max_size;
        Ok(format!(
            "To make room, {drop}delete large files, or ask the user to raise checkpoints.max_size from {most}."
        ))
    }
}
