//! What one side has changed since the base.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dsh_base::{Result, ids};

use crate::base::Base;
use crate::entry::{Entry, MAX_TEXT_BYTES};
use crate::git_view::OuterRules;
use crate::renames;
use crate::rules::Rules;
use crate::side::Side;
use crate::store::Store;
use crate::walk::{Visit, Walk};

#[derive(Debug, Clone)]
pub struct Change {
    pub path: PathBuf,
    /// The path that it had, if it was renamed.
    pub from: Option<PathBuf>,
    pub(crate) before: Option<Entry>,
    pub(crate) after: Option<Entry>,
}

#[derive(Default)]
pub struct Differences {
    /// In the order of their paths.
    pub changes: Vec<Change>,
    pub hidden: Vec<PathBuf>,
    /// Files that had to be read and are as in the base, each with the version that will say so next time.
    pub unchanged: Vec<(PathBuf, (Entry, String))>,
}

impl Change {
    pub fn verb(&self) -> &'static str {
        match self {
            Self { from: Some(_), .. } => "renamed",
            Self { before: None, .. } => "created",
            Self { after: None, .. } => "deleted",
            _ => "modified",
        }
    }

    /// Differs for any other change, and once the file changes again.
    pub fn id(&self) -> String {
        let paths = self.paths().map(|path| hex::encode(path.as_os_str().as_bytes()));
        let states = [self.before, self.after].map(|it| it.map(|it| (it.git_mode(), it.digest)));
        ids::digest(format!("{:?}{states:?}", paths.collect::<Vec<_>>()).as_bytes())[..32].to_owned()
    }

    /// Where the base has it.
    pub(crate) fn old_path(&self) -> &Path {
        self.from.as_ref().unwrap_or(&self.path)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.from.iter().chain([&self.path]).map(PathBuf::as_path)
    }
}

/// It trusts no watcher: every file that counts is looked at, and read if it may have changed.
pub fn find(side: &Side<'_>, base: &Base, rules: &Rules, store: &Store) -> Result<Differences> {
    let outer = store.mark(OuterRules::MARK)?.unwrap_or_default();
    let walk = Walk { side, rules, base, outer, enters_caches: false };
    let mut all = Differences::default();
    let mut visited = HashSet::new();
    for (folder, its) in walk.run(|visit| compare(side, base, visit))? {
        visited.insert(folder);
        all.changes.extend(its.changes);
        all.hidden.extend(its.hidden);
        all.unchanged.extend(its.unchanged);
    }
    for (folder, listing) in base.listings().filter(|(folder, _)| !visited.contains(*folder)) {
        all.changes.extend(listing.iter().map(|(name, shared)| deletion(folder.join(name), shared.entry)));
    }
    all.changes.retain(|change| !side.is_mounted(&change.path));
    all.changes.sort_by(|one, other| one.path.cmp(&other.path));
    all.hidden.sort();
    all.changes = renames::pair_up(all.changes, |path, entry| text_of(side, store, path, entry))?;
    Ok(all)
}

fn compare(side: &Side<'_>, base: &Base, visit: Visit) -> Result<(PathBuf, Differences)> {
    let Visit { folder, files, hidden, .. } = visit;
    let mut found = Differences { hidden, ..Differences::default() };
    let listing = base.listing(&folder);
    let mut still_there = Vec::new();
    for (path, node) in &files {
        let name = path.file_name().unwrap_or_default();
        let shared = listing.and_then(|listing| listing.get(name));
        if !shared.is_some_and(|shared| shared.was_seen_in(side.role, &node.version)) {
            let Some((entry, _)) = side.read(path, node)? else { continue };
            let before = shared.map(|shared| shared.entry);
            if before != Some(entry) {
                found.changes.push(Change { path: path.clone(), from: None, before, after: Some(entry) });
            } else if node.is_settled {
                found.unchanged.push((path.clone(), (entry, node.version.clone())));
            }
        }
        still_there.extend(shared.map(|_| name));
    }
    if let Some(listing) = listing.filter(|listing| listing.iter().len() > still_there.len()) {
        let still_there: HashSet<_> = still_there.into_iter().collect();
        let gone = listing.iter().filter(|(name, _)| !still_there.contains(name));
        found.changes.extend(gone.map(|(name, shared)| deletion(folder.join(name), shared.entry)));
    }
    Ok((folder, found))
}

fn deletion(path: PathBuf, entry: Entry) -> Change {
    Change { path, from: None, before: Some(entry), after: None }
}

/// From the store, or else from this path. Nothing if it is no text, or no longer there.
pub fn text_of(side: &Side<'_>, store: &Store, path: &Path, entry: &Entry) -> Result<Option<Vec<u8>>> {
    if let Some(text) = store.text(entry)? {
        return Ok(Some(text));
    }
    let node = side.files.node(path).ok().flatten().filter(|node| node.size == entry.size);
    let Some(node) = node.filter(|node| node.size <= MAX_TEXT_BYTES && crate::side::has_content(node)) else {
        return Ok(None);
    };
    Ok(side.read(path, &node)?.and_then(|(found, text)| text.filter(|_| found.has_content_of(entry))))
}
