//! What a project has changed since the base, for somebody to read. It does not look at the source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dsh_base::{Fault, Result};
use dsh_protocol::files::Kind;

use crate::Remark;
use crate::changes::{Change, Differences, text_of};
use crate::entry::Entry;
use crate::merger::Merger;
use crate::patch::{self, Patch, Version};
use crate::risks::Risks;
use crate::selection::Selection;
use crate::side::Side;

/// The commit that was checked out when the project was made.
pub const HEAD_MARK: &str = "head";

const MAX_REFS_BYTES: u64 = 64 << 20;
const MAX_LOOSE_BRANCHES: usize = 10_000;

pub struct Review {
    pub files: Vec<ReviewedFile>,
    pub left_out: Vec<Remark>,
    pub first_commit: Option<String>,
    /// Whether the project's repository may have another commit checked out than that.
    pub may_have_commits: bool,
}

pub struct ReviewedFile {
    pub change: Change,
    /// Those added and those removed, if it is text.
    pub lines: Option<(u64, u64)>,
    /// Nothing if there was no room for it.
    pub diff: Option<Vec<u8>>,
    pub risks: Vec<String>,
    /// The project's checkpoints from this number on may have made the change.
    pub since: i64,
}

impl Merger {
    /// The diffs together have at most `room` bytes.
    pub fn review(&self, project: &Side<'_>, selection: &Selection, mut room: usize) -> Result<Review> {
        let base = self.store.base()?;
        let Differences { mut changes, hidden, .. } =
            self.store.atomically(|| self.differences(project, &base))?;
        selection.narrow(&mut changes)?;
        let risks = Risks::new();
        let mut files = Vec::new();
        for change in changes {
            let is_same = change
                .before
                .zip(change.after)
                .is_some_and(|(old, new)| old.has_content_of(&new) && !new.is_link);
            let version = |path, entry: Option<Entry>| -> Result<Option<Version<'_>>> {
                let Some(entry) = entry else { return Ok(None) };
                let text =
                    if is_same { Some(Vec::new()) } else { text_of(project, &self.store, path, &entry)? };
                Ok(Some(Version { path, mode: entry.git_mode(), text }))
            };
            let old = version(change.old_path(), change.before)?;
            let new = version(&change.path, change.after)?;
            let risks =
                risks.of(&change, [&old, &new].map(|it| it.as_ref().and_then(|it| it.text.as_deref())));
            let Patch { bytes, lines } = patch::between(old, new);
            let diff = Some(bytes).filter(|bytes| bytes.len() <= room);
            room -= diff.as_ref().map_or(0, Vec::len);
            let since = base.get(change.old_path()).map_or(0, |shared| shared.since);
            files.push(ReviewedFile { change, lines, diff, risks, since });
        }
        let first_commit = self.first_commit()?;
        let has_repository = matches!(project.files.node(Path::new(".git")), Ok(Some(_)));
        Ok(Review {
            files,
            left_out: hidden
                .into_iter()
                .map(|path| Remark::new(path, "the name is hidden, so it is never merged"))
                .collect(),
            may_have_commits: has_repository && head(project).is_none_or(|now| Some(now) != first_commit),
            first_commit,
        })
    }

    pub fn first_commit(&self) -> Result<Option<String>> {
        self.store.mark(HEAD_MARK)
    }

    pub fn rules(&self) -> &crate::Rules {
        &self.rules
    }
}

/// The commit that is checked out at a side's top, if its files say so plainly.
pub fn head(side: &Side<'_>) -> Option<String> {
    dsh_git::head(|name| git_text(side, name))
}

/// Those of the repository at a side's top, as [`dsh_git::tips`] gives them.
pub fn tips(side: &Side<'_>) -> Result<BTreeMap<String, String>> {
    let heads = PathBuf::from(".git/refs/heads");
    let has_heads = matches!(side.files.node(&heads), Ok(Some(node)) if node.kind == Kind::Folder);
    let mut folders = Vec::from_iter(has_heads.then_some(heads));
    let mut loose = Vec::new();
    while let Some(folder) = folders.pop() {
        for (path, node) in side.files.list(&folder).map_err(|error| side.fault(&folder, &error))? {
            if node.kind == Kind::Folder {
                folders.push(path);
            } else {
                loose.extend(path.to_str().and_then(|path| path.strip_prefix(".git/")).map(str::to_owned));
            }
        }
        if loose.len() + folders.len() > MAX_LOOSE_BRANCHES {
            return Err(Fault::limit(format!("{} has too many branches to look through.", side.name())));
        }
    }
    Ok(dsh_git::tips(&loose, |name| git_text(side, name)))
}

fn git_text(side: &Side<'_>, name: &str) -> Option<String> {
    String::from_utf8(side.small_file(&Path::new(".git").join(name), MAX_REFS_BYTES)?).ok()
}
