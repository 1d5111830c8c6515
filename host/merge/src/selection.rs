//! Which of the giver's changes a merge takes.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use dsh_base::{Fault, Result};

use crate::changes::Change;
use crate::side::{Probe, Side};
use crate::walk::parents;
use crate::{Remark, patch};

/// In a folder that has a `HEAD`, git would take these for a repository's own.
const IN_GIT_DIR: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];

#[derive(Debug, Clone, Default)]
pub enum Selection {
    #[default]
    All,
    /// Files and folders.
    Paths(Vec<PathBuf>),
    /// Just what somebody has looked at, by [`Change::id`].
    Versions(Vec<String>),
}

impl Selection {
    /// Fails if it names what is not among the changes.
    pub(crate) fn narrow(&self, changes: &mut Vec<Change>) -> Result<()> {
        match self {
            Self::All => {}
            Self::Paths(paths) => {
                let changed: HashSet<&Path> =
                    changes.iter().flat_map(Change::paths).flat_map(Path::ancestors).collect();
                if let Some(path) =
                    paths.iter().find(|it| it.file_name().is_some() && !changed.contains(it.as_path()))
                {
                    return Err(Fault::not_found(format!(
                        "{} has no unmerged change. Paths start at the top of the workspace.",
                        patch::name(path)
                    )));
                }
                let paths: HashSet<&Path> = paths.iter().map(PathBuf::as_path).collect();
                changes
                    .retain(|change| change.paths().flat_map(Path::ancestors).any(|it| paths.contains(it)));
            }
            Self::Versions(ids) => {
                let ids: HashSet<&String> = ids.iter().collect();
                changes.retain(|change| ids.contains(&change.id()));
                if changes.len() < ids.len() {
                    return Err(Fault::conflict(
                        "Nothing was merged: some of these files have changed since they were shown. Look again.",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Takes out the changes that would tell the person's git what to run, unless they are named one by one.
    pub(crate) fn hold_back(
        &self,
        changes: &mut Vec<Change>,
        giver: &Side<'_>,
        taker: &Side<'_>,
    ) -> Result<Vec<Remark>> {
        let mut held = Vec::new();
        let Some(top) = &taker.persons_folder else { return Ok(held) };
        let folders: BTreeSet<&Path> = changes.iter().flat_map(Change::paths).flat_map(parents).collect();
        let obeyed = dsh_git::obeyed_in(top, folders);
        let mut probes = [giver, taker].map(Probe::new);
        let mut has = |path: PathBuf| {
            Ok::<_, Fault>(probes[0].node(&path)?.is_some() || probes[1].node(&path)?.is_some())
        };
        for change in std::mem::take(changes) {
            let mut is_git_setting = change.paths().any(|path| obeyed.iter().any(|it| path.starts_with(it)));
            for path in change.path.ancestors().filter(|_| change.after.is_some()) {
                match path.file_name().and_then(|name| name.to_str()).map(str::to_lowercase).as_deref() {
                    Some("head") => {
                        for name in IN_GIT_DIR {
                            is_git_setting |=
                                has(path.with_file_name("refs"))? && has(path.with_file_name(name))?;
                        }
                    }
                    Some(name) if IN_GIT_DIR.contains(&name) => {
                        is_git_setting |= has(path.with_file_name("HEAD"))?
                    }
                    _ => {}
                }
            }
            let is_named = match self {
                Self::All => false,
                Self::Paths(paths) => paths.contains(&change.path),
                Self::Versions(_) => true,
            };
            if is_git_setting && !is_named {
                held.push(Remark::new(
                    change.path,
                    "it tells git what to run, so it is merged only when named",
                ));
            } else {
                changes.push(change);
            }
        }
        Ok(held)
    }
}
