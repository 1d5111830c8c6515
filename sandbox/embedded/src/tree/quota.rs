//! Holding the tree to its sizes and its count of files.

use std::io;
use std::time::{Duration, Instant};

use dsh_protocol::files::Kind;
use dsh_sandbox::lock;
use serde::{Deserialize, Serialize};

use super::Tree;
use crate::limits::reached;

/// Others can write to a host folder or a bucket, so a count goes stale.
const RECOUNT_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub bytes: u64,
    /// Symlinks count as files.
    pub files: u64,
    pub folders: u64,
}

/// A count, with what was written since. Removals are not taken off, so it is made afresh before it refuses anything.
#[derive(Default)]
pub(super) struct Count(Option<(Usage, Instant)>);

impl Tree {
    pub(crate) fn usage(&self) -> io::Result<Usage> {
        let mut usage = Usage::default();
        self.walk("/", &mut |_, node| {
            match node.kind {
                Kind::Folder => usage.folders += 1,
                _ => {
                    usage.bytes += node.size;
                    usage.files += 1;
                }
            }
            Ok(())
        })?;
        Ok(usage)
    }

    pub(crate) fn check_file_size(&self, size: u64) -> io::Result<()> {
        let most = self.limits().file_size();
        if size > most.0 { Err(reached("max_file_size", most)) } else { Ok(()) }
    }

    /// Allows a file to go from one size, or from not being there, to another.
    pub(super) fn charge(&self, old: Option<u64>, new: u64) -> io::Result<()> {
        self.check_file_size(new)?;
        let limits = self.limits();
        let growth = new.saturating_sub(old.unwrap_or_default());
        if limits.max_total_size.is_none() && limits.max_files.is_none() {
            return Ok(());
        }
        let after = |usage: Usage| {
            let usage =
                Usage { bytes: usage.bytes + growth, files: usage.files + u64::from(old.is_none()), ..usage };
            match (limits.max_total_size, limits.max_files) {
                (Some(most), _) if growth > 0 && usage.bytes > most.0 => Err(reached("max_total_size", most)),
                (_, Some(most)) if old.is_none() && usage.files > most => Err(reached("max_files", most)),
                _ => Ok(usage),
            }
        };
        let Count(count) = &mut *lock(&self.quota);
        let fresh = count.filter(|(_, counted)| counted.elapsed() < RECOUNT_AFTER);
        *count = Some(match fresh.and_then(|(usage, counted)| Some((after(usage).ok()?, counted))) {
            Some(count) => count,
            None => (after(self.usage()?)?, Instant::now()),
        });
        Ok(())
    }
}
