//! Where a text may be in a file, so that no hunk needs to read all of it.

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hasher};

use super::likeness::loose_form;
use crate::text::Lines;

/// Each part is made when it is first needed, which for a hunk at its stated line is never.
pub struct Index<'a> {
    lines: &'a Lines<'a>,
    /// In order: the hash of each line's loose form, and the line.
    by_hash: OnceCell<Vec<(u32, u32)>>,
    /// The lines in the order of their text, without indentation.
    by_text: OnceCell<Vec<usize>>,
}

impl<'a> Index<'a> {
    pub fn new(lines: &'a Lines<'a>) -> Self {
        Self { lines, by_hash: OnceCell::new(), by_text: OnceCell::new() }
    }

    /// In order, every place at which these lines are, however loosely, and maybe more.
    pub fn places(&self, wanted: &[&str]) -> Vec<usize> {
        let all = self.by_hash.get_or_init(|| {
            let entry = |index: usize| (hash(self.lines.content(index)), index as u32);
            let mut all: Vec<_> = (0..self.lines.count()).map(entry).collect();
            all.sort_unstable();
            all
        });
        let alike = |text: &&str| {
            let hash = hash(text.as_bytes());
            &all[all.partition_point(|entry| entry.0 < hash)..all.partition_point(|entry| entry.0 <= hash)]
        };
        let rarest = wanted.iter().map(alike).enumerate().min_by_key(|(_, alike)| alike.len());
        let (offset, alike) = rarest.unwrap_or_default();
        alike.iter().filter_map(|(_, line)| (*line as usize).checked_sub(offset)).collect()
    }

    /// In order, the lines that begin with this text.
    pub fn beginning_with(&self, wanted: &str) -> Vec<usize> {
        let text = |index: &usize| self.lines.content(*index).trim_ascii();
        let all = self.by_text.get_or_init(|| {
            let mut all: Vec<_> = (0..self.lines.count()).collect();
            all.sort_unstable_by_key(text);
            all
        });
        let wanted = wanted.trim().as_bytes();
        let from = all[all.partition_point(|index| text(index) < wanted)..].iter();
        let mut found: Vec<_> = from.take_while(|index| text(index).starts_with(wanted)).copied().collect();
        found.sort_unstable();
        found
    }
}

fn hash(line: &[u8]) -> u32 {
    let mut hasher = DefaultHasher::new();
    hasher.write(&loose_form(line));
    hasher.finish() as u32
}
