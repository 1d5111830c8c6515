//! Patches, from text to the changes of one commit.
//!
//! `envelope` and `unified` parse the two formats into the same [`Section`]s. `locate` finds each
//! hunk's place, by `git_rule` if that gives one. `apply` makes a file's new content, and `plan`
//! does so for every file, on a `draft` of it.

mod apply;
mod draft;
mod envelope;
mod git_header;
mod git_rule;
mod hunk;
mod index;
mod likeness;
mod locate;
mod names;
mod plan;
#[cfg(test)]
mod tests;
mod unified;

use dsh_sdk::{Error, Result};

pub use draft::Disk;
use hunk::Hunk;
pub use plan::plan;

/// What a patch does to one file.
#[derive(Debug)]
pub struct Section<'a> {
    pub path: String,
    pub operation: Operation,
    /// Permission bits to set.
    mode: Option<u32>,
    hunks: Vec<Hunk<'a>>,
    /// Whether it is about a symlink, whose content is its target.
    is_symlink: bool,
    /// Which commit of a series it is from, if it is in git's format. There, the order within a commit means nothing.
    commit: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub enum Operation {
    Add,
    Delete,
    Update,
    Move { to: String },
    Copy { to: String },
}

/// Parses either format, ignoring whatever surrounds it: prose, a code fence, a heredoc.
pub fn parse(patch: &str) -> Result<Vec<Section<'_>>> {
    let patch = patch.strip_prefix('\u{FEFF}').unwrap_or(patch);
    let mut lines: Vec<_> = patch.split_terminator('\n').collect();
    let opens = |at: &usize| {
        envelope::opens(lines[*at]) || unified::opens(&lines[*at..]) || unified::starts_commit(lines[*at])
    };
    let first = (0..lines.len()).find(opens);
    let Some(first) = first
        .filter(|first| (*first..lines.len()).any(|at| opens(&at) && !unified::starts_commit(lines[at])))
    else {
        return Err(Error::invalid(
            "The patch names no file. Start each with `*** Update File: path` (or Add, or Delete) between \
             `*** Begin Patch` and `*** End Patch`, or with the `--- a/path` and `+++ b/path` \
             of a unified diff.",
        ));
    };
    // A CR on a header is the patch's own ending. On hunk lines alone, it belongs to the file.
    if lines[first].ends_with('\r') {
        lines.iter_mut().for_each(|line| *line = line.strip_suffix('\r').unwrap_or(line));
    }
    let lines = &lines[first..];
    let sections = if envelope::opens(lines[0]) { envelope::parse(lines) } else { unified::parse(lines) }?;
    sections.iter().try_for_each(Section::check)?;
    Ok(sections)
}

impl Section<'_> {
    fn check(&self) -> Result<()> {
        let path = &self.path;
        let no_target =
            matches!(&self.operation, Operation::Move { to } | Operation::Copy { to } if to.is_empty());
        if path.is_empty() || no_target {
            return Err(Error::invalid("A file header in the patch has no path. Add it."));
        }
        if self.operation == Operation::Update && self.mode.is_none() && !self.hunks.iter().any(Hunk::changes)
        {
            return Err(Error::invalid(format!(
                "The patch has no changes for {path}. Mark lines with - and +."
            )));
        }
        if self.operation == Operation::Add && self.hunks.iter().any(|hunk| hunk.old_lines().next().is_some())
        {
            return Err(Error::invalid(format!("{path} is a new file, so start each of its lines with +.")));
        }
        Ok(())
    }
}
