//! Comparing the dirty places with what is known of them, and saving what is new.
//!
//! In a cache, only these are looked at: what is known already, what git tracks, and what a file tool names.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use dsh_base::Result;
use dsh_base::files::About;
use dsh_database::{Change, Content, Database, FileState, Known, Omission};
use dsh_protocol::files::{Kind, SET_ID};
use dsh_sandbox::file_system::{Dirty, FileSystem, Node};

use crate::capture::{self, is_gone, known_as, left_out};
use crate::{History, bundles, caches};

/// Changes in one transaction, during which nothing else can be recorded.
const BATCH: usize = 2000;

/// How often a database that is being written to is read again.
const DATABASE_ATTEMPTS: usize = 3;

type Record<'a> = &'a mut dyn FnMut(&Database, Vec<Change>) -> Result<()>;

struct Pass<'a, 'b> {
    history: &'a mut History,
    record: Record<'b>,
    /// These are read again even if their stamps are the same.
    dirty: BTreeMap<PathBuf, bool>,
    /// Whether it keeps to them.
    is_partial: bool,
    waiting: Vec<Item>,
    /// Files that wait until the small ones have their room.
    large: Vec<Item>,
    changes: Vec<Change>,
    /// They are recorded after what was in them, so that no kill leaves a file known without its folder.
    gone_folders: Vec<Change>,
    /// The databases and journals that were read, each with the version that it had.
    databases: BTreeMap<PathBuf, String>,
    /// Places that turned out to need a look.
    further: Dirty,
}

struct Item {
    path: PathBuf,
    known: Option<Known>,
    node: Option<Node>,
    in_cache: bool,
    /// Whether it may have been there all along, unlisted. Then its coming into view is no change.
    was_hidden: bool,
}

enum Listing {
    Entries(Vec<(PathBuf, Node)>),
    Unreadable,
}

impl History {
    /// Hands over the differences. After a failure, the next scan looks everywhere.
    pub(crate) fn scan(&mut self, record: Record<'_>) -> Result<()> {
        self.workspace.take_changes(&mut self.dirty);
        std::mem::take(&mut self.unreadable).into_iter().for_each(|folder| self.dirty.add(folder, true));
        let dirty = std::mem::take(&mut self.dirty.0);
        self.pass(dirty, false, record)
    }

    /// Looks at these paths alone, and saves them whatever their size.
    pub(crate) fn scan_only(
        &mut self,
        paths: impl Iterator<Item = PathBuf>,
        record: Record<'_>,
    ) -> Result<()> {
        self.insisted = paths.collect();
        self.pass(self.insisted.iter().map(|path| (path.clone(), false)).collect(), true, record)
    }

    fn pass(&mut self, dirty: BTreeMap<PathBuf, bool>, is_partial: bool, record: Record<'_>) -> Result<()> {
        let mut pass = Pass {
            history: self,
            record,
            dirty,
            is_partial,
            waiting: Vec::new(),
            large: Vec::new(),
            changes: Vec::new(),
            gone_folders: Vec::new(),
            databases: BTreeMap::new(),
            further: Dirty::default(),
        };
        let scanned = pass.run();
        self.insisted.clear();
        self.included.values_mut().for_each(|was_looked_for| *was_looked_for = true);
        scanned.inspect_err(|_| self.dirty.everything())
    }
}

impl Pass<'_, '_> {
    fn run(&mut self) -> Result<()> {
        let places = self.anchored(&self.dirty)?;
        let was_everything = places.contains_key(Path::new(""));
        self.compare_all(places)?;
        let mut further = std::mem::take(&mut self.further).0;
        further.retain(|path, _| !was_everything || path.file_name().is_some());
        if !further.is_empty() {
            self.dirty.clear();
            self.compare_all(self.anchored(&further)?)?;
        }
        self.settle_databases()
    }

    /// Each place is moved up until its parent is a known folder, or its path could lead through a symlink.
    /// It also goes up to a cache that holds it, or to a parent that it could turn into one.
    fn anchored(&self, places: &BTreeMap<PathBuf, bool>) -> Result<BTreeMap<PathBuf, bool>> {
        let mut anchored = BTreeMap::<PathBuf, bool>::new();
        let mut is_anchor = HashMap::from([(Path::new(""), true)]);
        for (path, deep) in places {
            let mut path = path.as_path();
            let mut deep = *deep;
            while let Some(parent) = path.parent() {
                if !is_anchor.contains_key(parent) {
                    let state = self.history.database.known(parent)?.map(|known| known.state);
                    let is_plain = state.is_some_and(|state| state.is_folder() && !is_unlisted(&state));
                    is_anchor.insert(parent, is_plain && !caches::is_candidate(&self.history.policy, parent));
                }
                if is_anchor[parent] {
                    break;
                }
                path = parent;
                deep = true;
            }
            *anchored.entry(path.to_owned()).or_default() |= deep;
        }
        Ok(anchored)
    }

    fn compare_all(&mut self, places: BTreeMap<PathBuf, bool>) -> Result<()> {
        // A place that has been looked at whole. What is below it follows it in order.
        let mut covered: Option<PathBuf> = None;
        for (path, deep) in places {
            if !covered.as_ref().is_some_and(|covered| path.starts_with(covered))
                && self.compare(&path, deep)?
            {
                covered = Some(path);
            }
        }
        let mut large = std::mem::take(&mut self.large);
        large.sort_by_key(|item| item.node.as_ref().map(|node| node.size));
        large.into_iter().try_for_each(|item| self.save_file(item))?;
        self.changes.extend(self.gone_folders.drain(..).rev());
        self.hand_over()
    }

    /// Returns whether it dealt with all below the path too.
    fn compare(&mut self, top: &Path, deep: bool) -> Result<bool> {
        let mut item =
            Item { path: top.to_owned(), known: None, node: None, in_cache: false, was_hidden: false };
        if top.as_os_str().is_empty() {
            if let Listing::Entries(entries) = self.list(top)? {
                self.descend(&item, entries, None)?;
            }
        } else {
            item.node = match self.history.workspace.node(top) {
                Err(error) if is_out_of_reach(&error) => return Ok(true),
                node => node.about(top)?,
            };
            item.known = self.history.database.known(top)?;
            let is_as_known = |(known, node): (&Known, &Node)| {
                node.kind == Kind::Folder
                    && known.state.is_folder()
                    && known.state.mode == node.mode
                    && !is_unlisted(&known.state)
            };
            if !deep && item.known.as_ref().zip(item.node.as_ref()).is_some_and(is_as_known) {
                return Ok(false);
            }
            self.waiting.push(item);
        }
        while let Some(item) = self.waiting.pop() {
            self.visit(item)?;
        }
        Ok(true)
    }

    fn visit(&mut self, item: Item) -> Result<()> {
        if let Some(node) = item.node.as_ref().filter(|node| node.kind == Kind::Folder) {
            let now = self.enter(&item, node)?;
            return self.note(item, Some(now));
        }
        if item.known.as_ref().is_some_and(|known| known.state.is_folder()) {
            self.descend(&item, Vec::new(), None)?;
        }
        match (&item.known, &item.node) {
            (_, None) => self.note(item, None),
            (Some(known), Some(node)) if self.is_up_to_date(&item.path, known, node)? => Ok(()),
            (_, Some(node)) if self.history.is_small(node.size) => self.save_file(item),
            _ => {
                self.large.push(item);
                Ok(())
            }
        }
    }

    fn is_up_to_date(&self, path: &Path, known: &Known, node: &Node) -> Result<bool> {
        let history = &*self.history;
        let is_dirty = self.dirty.contains_key(path);
        let is_too_large = history.is_too_large(path, node.size);
        Ok(!node.stamp().is_empty()
            && known.stamp == node.stamp()
            && match known.state.omission() {
                // A write through a memory map may leave the stamp as it was.
                None => {
                    (!is_dirty || is_too_large)
                        && (!history.doubts_contents || history.contents.holds(&known.state)?)
                }
                Some(_) if is_dirty => false,
                Some(Omission::StorageFull) => {
                    history.contents.size()? + node.size > history.room_for(node.size)
                }
                Some(Omission::TooLarge) => is_too_large,
                Some(Omission::Mounted) => history.workspace.is_mounted(path),
                Some(Omission::Cache | Omission::Changing) => false,
                Some(Omission::Unreadable | Omission::Special) => true,
            })
    }

    fn save_file(&mut self, item: Item) -> Result<()> {
        let Some(node) = &item.node else { return Ok(()) };
        let version = capture::version(node);
        // A large file that is saved stays so until it is written to.
        let is_saved = item.known.as_ref().is_some_and(|Known { state, .. }| {
            state.omission().is_none() && state.version().as_ref() == Some(&version)
        });
        let at_any_size = is_saved || self.history.insisted.contains(&item.path);
        let captured = self.history.capture(&item.path, node, at_any_size)?;
        if captured.as_ref().is_some_and(|captured| captured.is_database) {
            self.databases.insert(item.path.clone(), version);
        }
        self.note(item, captured.map(|captured| captured.known))
    }

    /// Has what is in a folder wait its turn, and returns the folder's own state.
    fn enter(&mut self, item: &Item, node: &Node) -> Result<Known> {
        let Listing::Entries(entries) = self.list(&item.path)? else {
            let history = &mut *self.history;
            history.unreadable.insert(item.path.clone());
            let place = Path::new(history.project.workspace_path()).join(&item.path);
            let inside = history.access.fingerprint(&place.to_string_lossy()).unwrap_or_default();
            let version = format!("{}-{inside:x}", capture::version(node));
            return Ok(known_as(Content::LeftOut(Omission::Unreadable, version), node));
        };
        let History { workspace, policy, tracked, .. } = &mut *self.history;
        let is_cache = item.in_cache
            || (caches::is_candidate(policy, &item.path) && {
                let names: Vec<&OsStr> = entries.iter().filter_map(|(path, _)| path.file_name()).collect();
                caches::is_cache(policy, &item.path, &names, |path| {
                    matches!(workspace.node(&path), Ok(Some(_)))
                })
            });
        let only = is_cache.then(|| tracked.names_in(workspace, policy, &item.path)).flatten();
        let content = match only {
            Some(_) => Content::LeftOut(Omission::Cache, String::new()),
            None if workspace.is_mounted(&item.path) => Content::LeftOut(Omission::Mounted, String::new()),
            None => Content::Saved(Vec::new()),
        };
        self.descend(item, entries, only).map(|()| known_as(content, node))
    }

    fn list(&mut self, folder: &Path) -> Result<Listing> {
        match self.history.workspace.list(folder) {
            Err(error) if is_out_of_reach(&error) => Ok(Listing::Unreadable),
            Err(error) if is_gone(&error) => Ok(Listing::Entries(Vec::new())),
            listed => listed.map(Listing::Entries).about(folder),
        }
    }

    /// `tracked` is given for a cache.
    fn descend(
        &mut self,
        folder: &Item,
        entries: Vec<(PathBuf, Node)>,
        tracked: Option<BTreeSet<PathBuf>>,
    ) -> Result<()> {
        let mut known: BTreeMap<PathBuf, Known> =
            self.history.database.known_in(&folder.path)?.into_iter().collect();
        let hid = folder.known.as_ref().map_or(folder.was_hidden, |known| is_unlisted(&known.state));
        let in_cache = tracked.is_some();
        for (path, node) in entries {
            let known = known.remove(&path);
            let included =
                (in_cache || hid).then(|| self.history.included.range(path.clone()..).next()).flatten();
            let was_looked_for = included.filter(|(first, _)| first.starts_with(&path)).map(|(_, was)| *was);
            if tracked
                .as_ref()
                .is_none_or(|tracked| known.is_some() || was_looked_for.is_some() || tracked.contains(&path))
            {
                let was_hidden = hid && known.is_none() && was_looked_for != Some(true);
                self.waiting.push(Item { path, known, node: Some(node), in_cache, was_hidden });
            }
        }
        let gone = |(path, known)| Item { path, known: Some(known), node: None, in_cache, was_hidden: false };
        self.waiting.extend(known.into_iter().map(gone));
        Ok(())
    }

    fn note(&mut self, Item { path, known, node, was_hidden, .. }: Item, now: Option<Known>) -> Result<()> {
        let is_news = match (&known, &now) {
            (Some(known), Some(now)) => known.state != now.state || known.stamp != now.stamp,
            (known, now) => known.is_some() || now.is_some(),
        };
        if !is_news {
            return Ok(());
        }
        let before = match (known, &now) {
            // What is saved at last, or has become a cache, has not changed.
            (Some(Known { state, .. }), Some(now))
                if state.mode == now.state.mode && state.has_content_of(&now.state) =>
            {
                Some(now.state.clone())
            }
            (None, Some(now)) if was_hidden => Some(now.state.clone()),
            (known, _) => known.map(|known| known.state),
        };
        let change = Change { path, before, after: now };
        self.history.room.note(&change);
        if change.is_real() {
            self.history.has_set_id |=
                node.as_ref().is_some_and(|it| it.kind == Kind::File && it.mode & SET_ID != 0);
            let History { workspace, policy, tracked, .. } = &mut *self.history;
            tracked
                .follow(workspace, policy, &change.path)
                .into_iter()
                .for_each(|path| self.further.add(path, false));
            // No watcher speaks of a file's other names.
            if !self.is_partial && node.is_some_and(|node| node.is_linked) {
                self.further.everything();
            }
        }
        if change.after.is_none() && change.before.as_ref().is_some_and(FileState::is_folder) {
            self.gone_folders.push(change);
        } else {
            self.changes.push(change);
        }
        if self.changes.len() >= BATCH { self.hand_over() } else { Ok(()) }
    }

    /// A database from one moment under a journal from another is no database. So they are read until
    /// none of them has changed since it was read, and otherwise count as not saved.
    fn settle_databases(&mut self) -> Result<()> {
        let databases: BTreeSet<PathBuf> =
            self.databases.keys().map(|path| bundles::database_of(path).to_owned()).collect();
        for database in databases {
            for attempt in 1..=DATABASE_ATTEMPTS {
                let items: Vec<Item> = bundles::with_journals(&database)
                    .map(|path| self.item_at(path))
                    .collect::<Result<_>>()?;
                if items.iter().all(|item| self.is_settled(item)) {
                    break;
                }
                for item in items {
                    match &item.node {
                        None => self.note(item, None)?,
                        Some(node) if node.kind != Kind::File => {}
                        Some(node) if attempt == DATABASE_ATTEMPTS => {
                            let known = left_out(Omission::Changing, node);
                            self.history.dirty.add(item.path.clone(), false);
                            // Not through `note`, which would take it for the version that was saved.
                            self.changes.push(Change {
                                path: item.path,
                                before: item.known.map(|it| it.state),
                                after: Some(known),
                            });
                        }
                        Some(_) if self.is_settled(&item) => {}
                        Some(node) => {
                            self.databases.insert(item.path.clone(), capture::version(node));
                            self.save_file(item)?;
                        }
                    }
                }
                self.hand_over()?;
            }
        }
        Ok(())
    }

    fn item_at(&self, path: PathBuf) -> Result<Item> {
        let node = self.history.workspace.node(&path).unwrap_or_default();
        Ok(Item {
            known: self.history.database.known(&path)?,
            path,
            node,
            in_cache: false,
            was_hidden: false,
        })
    }

    fn is_settled(&self, Item { path, known, node, .. }: &Item) -> bool {
        match (known, node) {
            (_, Some(node)) if node.kind != Kind::File => true,
            (Some(known), Some(node)) => match self.databases.get(path) {
                Some(version) => *version == capture::version(node),
                None => !node.stamp().is_empty() && known.stamp == node.stamp(),
            },
            (known, node) => known.is_none() && node.is_none(),
        }
    }

    /// Content lasts before anything refers to it.
    fn hand_over(&mut self) -> Result<()> {
        self.history.contents.commit()?;
        if self.changes.is_empty() {
            return Ok(());
        }
        (self.record)(&self.history.database, std::mem::take(&mut self.changes))
    }
}

/// Whether it is a folder of which not all that it holds is known.
fn is_unlisted(state: &FileState) -> bool {
    state.is_folder() && matches!(state.omission(), Some(Omission::Cache | Omission::Unreadable))
}

/// One such path must not end the history of all others.
fn is_out_of_reach(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidFilename)
        || error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error())
}
