//! Private copies: making one, seeing what differs, and merging in either direction.
//!
//! A project and its *source*, a folder or a parent project, share a *base*: for each path, the last version that both
//! have had. A merge takes what the *giver* has changed since the base to the *taker*, and the giver's version becomes
//! the base. All of it blocks.
//!
//! | Module | Job |
//! |---|---|
//! | `entry`, `side`, `rules`, `walk` | Looking at the files that count |
//! | `base`, `store` | The base, and `base.db` |
//! | `copy` | The first base |
//! | `changes`, `renames`, `selection` | What one side has changed, and which of that is wanted |
//! | `plan`, `text` | What a merge does |
//! | `apply`, `merger` | Doing it whole or not at all, and taking it back |
//! | `review`, `risks`, `patch` | Showing it |

mod apply;
mod base;
mod changes;
mod copy;
mod entry;
mod git_view;
mod merger;
pub mod patch;
mod plan;
mod renames;
mod review;
mod risks;
mod rules;
mod selection;
mod side;
mod store;
#[cfg(test)]
mod tests;
mod text;
mod walk;

use std::path::PathBuf;

pub use changes::Change;
pub use copy::{CopyReport, begin_base, copy_folder};
pub use merger::{Merger, Outcome, Request, Written, follow_restore, interrupted};
pub use review::{Review, ReviewedFile, tips};
pub use rules::Rules;
pub use selection::Selection;
pub use side::{Role, Side};
pub use walk::source_files;

/// What is to be said of a path.
#[derive(Debug, Clone, PartialEq)]
pub struct Remark {
    pub path: PathBuf,
    pub why: String,
}

impl Remark {
    fn new(path: impl Into<PathBuf>, why: impl Into<String>) -> Self {
        Self { path: path.into(), why: why.into() }
    }
}

impl std::fmt::Display for Remark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", patch::name(&self.path), self.why)
    }
}
