//! Which paths count, by the operator's patterns.

use std::path::{Path, PathBuf};

use dsh_base::{Fault, Result, text};
use dsh_project::Source;
use dsh_settings::CheckpointPolicy;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

const MAX_PATTERNS: usize = 1000;

pub struct Rules {
    hide: Gitignore,
    hide_patterns: Vec<String>,
    with: Gitignore,
    with_patterns: Vec<String>,
    /// Says what a cache is.
    pub(crate) policy: CheckpointPolicy,
}

impl Rules {
    pub fn new(source: Option<&Source>, policy: CheckpointPolicy) -> Result<Self> {
        let with_patterns = source.map(|source| source.with.clone()).unwrap_or_default();
        let hide_patterns = source.map(|source| source.hide.clone()).unwrap_or_default();
        let hide = patterns("--hide", &hide_patterns)?;
        Ok(Self { hide, hide_patterns, with: patterns("--with", &with_patterns)?, with_patterns, policy })
    }

    pub fn hides_any(&self) -> bool {
        !self.hide.is_empty()
    }

    /// Of a file, by its own name or that of a folder above it.
    pub fn hides(&self, path: &Path) -> bool {
        path.ancestors().filter(|it| it.file_name().is_some()).any(|it| self.hides_itself(it, it != path))
    }

    pub fn hides_itself(&self, path: &Path, is_folder: bool) -> bool {
        self.hide.matched(path, is_folder).is_ignore()
    }

    /// The patterns that hide none of these paths, each of which comes with whether it is a folder. An exception is
    /// not meant to hide any.
    pub(crate) fn unmatched(&self, hidden: &[(PathBuf, bool)]) -> Result<Vec<String>> {
        let mut unmatched = Vec::new();
        for pattern in self.hide_patterns.iter().filter(|pattern| !pattern.starts_with('!')) {
            let alone = patterns("--hide", std::slice::from_ref(pattern))?;
            if !hidden.iter().any(|(path, is_folder)| alone.matched(path, *is_folder).is_ignore()) {
                unmatched.push(pattern.clone());
            }
        }
        Ok(unmatched)
    }

    /// Whether it is wanted though git ignores it. Nothing if no pattern speaks of it.
    pub(crate) fn wants(&self, path: &Path, is_folder: bool) -> Option<bool> {
        let found = self.with.matched(path, is_folder);
        (!found.is_none()).then(|| found.is_ignore())
    }

    /// Whether an ignored folder is searched for what is wanted. One like `node_modules` is only if a pattern names it.
    pub(crate) fn may_want_within(&self, folder: &Path) -> bool {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let is_plain = !dsh_history::caches::is_candidate(&self.policy, folder);
        self.with_patterns.iter().any(|pattern| is_plain || pattern.contains(&*name))
    }
}

fn patterns(option: &str, all: &[String]) -> Result<Gitignore> {
    if all.len() > MAX_PATTERNS {
        return Err(Fault::limit(format!("{option} can be given {MAX_PATTERNS} times.")));
    }
    let mut builder = GitignoreBuilder::new(".");
    builder.allow_unclosed_class(false);
    for pattern in all {
        let bad = |why: &str| Fault::invalid(format!("{option} `{}`: {why}.", text::glimpse(pattern)));
        // A shell completes `./.env`, which as a line of a .gitignore would match nothing.
        let line = pattern.strip_prefix("./").map_or(pattern.clone(), |rest| format!("/{rest}"));
        if line.trim().is_empty() || line.starts_with('#') || line.contains('\n') || line.starts_with("../") {
            return Err(bad(
                "that matches nothing. Write it like a line of a .gitignore at the folder's top",
            ));
        }
        builder.add_line(None, &line).map_err(|error| bad(&error.to_string()))?;
    }
    builder.build().map_err(|error| Fault::invalid(format!("{option}: {error}.")))
}
