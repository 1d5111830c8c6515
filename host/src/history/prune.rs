//! Holding a project's checkpoints to their size and their count.

use super::History;
use crate::Result;
use crate::database::Checkpoint;

/// A keeper first counts the checkpoints after this many saves.
pub(super) const SAVES_UNTIL_FIRST_COUNT: usize = 50;

/// Each may be an image, and the undoing of a restore needs two.
const MAX_WHOLE: usize = 20;
const MIN_WHOLE: usize = 2;

impl History {
    /// Whether [`Self::prune`] could do something. If the present files alone fill the storage it
    /// cannot, and is not tried again until more is saved.
    pub fn is_crowded(&self) -> bool {
        let ((pruned_to, saves), most) = (self.since_pruning, self.policy.max_size.0);
        let is_full = |size: u64| size > most / 10 * 8 && size.abs_diff(pruned_to) > most / 50;
        saves >= self.saves_until_count.min(self.policy.max_count.get())
            || (saves > 0 && self.contents.size().is_ok_and(is_full))
    }

    /// Drops the oldest checkpoints, those of single calls first. Their disks are the caller's to remove.
    pub fn prune(&mut self) -> Result<()> {
        let (most, all) = (self.policy.max_size.0, self.database.checkpoints(0, u32::MAX)?);
        let (mut whole, mut single): (Vec<&Checkpoint>, Vec<_>) =
            all.iter().partition(|each| each.position.is_some());
        let mut doomed = Vec::new();
        let disks =
            |whole: &[&Checkpoint]| whole.iter().map(|each| each.disk_bytes.unsigned_abs()).sum::<u64>();
        while whole.len() > MAX_WHOLE || (whole.len() > MIN_WHOLE && disks(&whole) > most) {
            doomed.extend(whole.pop());
        }
        let count = self.policy.max_count.get();
        if single.len() > count {
            doomed.extend(single.split_off(count - count / 10));
        }
        // The present files and the newest checkpoint stay, so the others get a share of what those leave.
        let size = self.contents.size()?;
        let size_from = |number| match size > most / 10 * 8 {
            true => self.contents.size_of(&self.database.needed_content(number)?).map(|size| size.min(most)),
            false => Ok(0),
        };
        let (files, present) =
            (size_from(i64::MAX)?, size_from(all.first().map_or(0, |newest| newest.number))?);
        let share = |tenths: u64| present + ((most - present) / 10 * tenths).max(most / 50);
        let target = if size > share(8) { share(6) } else { u64::MAX };
        while !doomed.is_empty() || self.contents.size()? > target {
            self.database.drop_checkpoints(&doomed)?;
            for whole in doomed.iter().filter(|each| each.position.is_some()) {
                let notice =
                    format!("The checkpoint {} ({}) was dropped to make room.", whole.id(), whole.label);
                self.database.post_notice(&whole.id(), &notice)?;
            }
            self.contents.keep_only(&self.database.needed_content(0)?)?;
            doomed = match (single.len(), whole.len()) {
                _ if self.contents.size()? <= target => break,
                (length @ 2.., _) => single.split_off(length / 2),
                (_, length) if length > MIN_WHOLE => whole.split_off(length - 1),
                _ => break,
            };
        }
        if target != u64::MAX {
            // There may be room now for files that had none.
            self.doubt_everything();
        }
        // A save adds at most two.
        self.saves_until_count = count.saturating_sub(single.len()) / 2 + count / 100 + 1;
        // What the newest one holds can go once it is no longer the newest.
        self.since_pruning = (if present - files > most / 50 { 0 } else { self.contents.size()? }, 0);
        Ok(())
    }
}
