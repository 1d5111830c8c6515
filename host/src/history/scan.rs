//! Comparing the dirty places with what is known of them, and saving what is new.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use dsh_protocol::files::Kind;
use dsh_sandbox::workspace::{PIECE, Seen};

use super::History;
use crate::database::{Change, Content, Database, Known, Omission, State};
use crate::stored::About;
use crate::{Fault, Result};

/// Changes in one transaction, during which nothing else can be recorded.
const BATCH: usize = 2000;

type Record<'a> = &'a mut dyn FnMut(&Database, Vec<Change>) -> Result<()>;

struct Pass<'a, 'b> {
    history: &'a mut History,
    record: Record<'b>,
    /// These are read again even if their stamps are the same.
    dirty: BTreeMap<PathBuf, bool>,
    changes: Vec<Change>,
    /// Whether a file changed that has other names.
    saw_links: bool,
}

impl History {
    /// Hands over the differences, parents first. After a failure, the next scan looks everywhere.
    pub(super) fn scan(&mut self, record: Record<'_>) -> Result<()> {
        self.workspace.take_news(&mut self.dirty);
        let dirty = std::mem::take(&mut self.dirty.0);
        let mut pass = Pass { history: self, record, dirty, changes: Vec::new(), saw_links: false };
        let scanned = pass.run();
        scanned.inspect_err(|_| self.dirty.everything())
    }
}

impl Pass<'_, '_> {
    fn run(&mut self) -> Result<()> {
        // A place that has been looked at whole. What is below it follows it in order.
        let mut covered: Option<PathBuf> = None;
        for (path, deep) in self.anchored()? {
            if covered.as_ref().is_some_and(|covered| path.starts_with(covered)) {
                continue;
            }
            if self.compare(path.clone(), deep)? {
                covered = Some(path);
            }
        }
        self.hand_over()?;
        if self.saw_links && covered.as_deref() != Some(Path::new("")) {
            self.dirty.clear();
            self.compare(PathBuf::new(), true)?;
            self.hand_over()?;
        }
        Ok(())
    }

    /// The dirty places, each moved up until its parent is a known folder. Otherwise its path could lead through a symlink.
    fn anchored(&self) -> Result<BTreeMap<PathBuf, bool>> {
        let (mut anchored, mut is_known) =
            (BTreeMap::<PathBuf, bool>::new(), HashMap::from([(Path::new(""), true)]));
        for (path, deep) in &self.dirty {
            let (mut path, mut deep) = (path.as_path(), *deep);
            while let Some(parent) = path.parent() {
                if !is_known.contains_key(parent) {
                    is_known.insert(
                        parent,
                        self.history.database.known(parent)?.is_some_and(|known| known.state.is_folder()),
                    );
                }
                if is_known[parent] {
                    break;
                }
                (path, deep) = (parent, true);
            }
            *anchored.entry(path.to_owned()).or_default() |= deep;
        }
        Ok(anchored)
    }

    /// Returns whether it dealt with all below the path too.
    fn compare(&mut self, top: PathBuf, deep: bool) -> Result<bool> {
        let mut waiting = Vec::new();
        if top.as_os_str().is_empty() {
            self.descend(&top, true, &mut waiting)?;
        } else {
            let seen = match self.history.workspace.look(&top) {
                Err(error) if is_out_of_reach(&error) => return Ok(true),
                seen => seen.about(&top)?,
            };
            let known = self.history.database.known(&top)?;
            if !self.visit(top, known, seen, deep, &mut waiting)? {
                return Ok(false);
            }
        }
        while let Some((path, known, seen)) = waiting.pop() {
            self.visit(path, known, seen, true, &mut waiting)?;
        }
        Ok(true)
    }

    /// Returns whether all below the path is dealt with, or is waiting.
    fn visit(
        &mut self,
        path: PathBuf,
        known: Option<Known>,
        seen: Option<Seen>,
        deep: bool,
        waiting: &mut Vec<Pair>,
    ) -> Result<bool> {
        let now = match (&known, &seen) {
            (Some(known), Some(seen))
                if !seen.stamp.is_empty()
                    && known.stamp == seen.stamp
                    && !self.dirty.contains_key(&path)
                    && !self.may_be_saved_now(known, seen)? =>
            {
                Some(known.clone())
            }
            (_, Some(seen)) => self.capture(&path, seen)?,
            (_, None) => None,
        };
        // The same file, saved at last, has not changed. An unlike stamp has its new state written down.
        let known = match (known, &now, &seen) {
            (
                Some(Known { state: State { content: Content::LeftOut(_, old), mode, kind }, .. }),
                Some(now),
                Some(seen),
            ) if (kind, mode) == (seen.kind, seen.mode)
                && old == version(seen)
                && now.state.omission().is_none() =>
            {
                Some(Known { state: now.state.clone(), stamp: "?".to_owned() })
            }
            (known, ..) => known,
        };
        let [before, after] = [&known, &now].map(|each| each.as_ref().map(|each| &each.state));
        let [was_folder, is_folder] = [before, after].map(|state| state.is_some_and(State::is_folder));
        self.saw_links |= before != after && seen.is_some_and(|seen| seen.linked);
        // A folder's new mode may have made it readable.
        let goes_below = deep || before != after;
        if goes_below && (was_folder || is_folder) {
            self.descend(&path, is_folder, waiting)?;
        }
        if before != after || known.as_ref().map(|known| &known.stamp) != now.as_ref().map(|now| &now.stamp) {
            self.changes.push(Change { path, before: known.map(|known| known.state), after: now });
        }
        if self.changes.len() >= BATCH {
            self.hand_over()?;
        }
        Ok(goes_below || !is_folder)
    }

    /// For want of room, or under other settings, it was not.
    fn may_be_saved_now(&self, known: &Known, seen: &Seen) -> Result<bool> {
        Ok(match known.state.omission() {
            Some(Omission::StorageFull) => {
                self.history.contents.size()? + seen.size < self.history.policy.max_size.0
            }
            why => matches!(why, Some(Omission::Skipped | Omission::TooLarge)),
        })
    }

    fn descend(&mut self, folder: &Path, exists: bool, waiting: &mut Vec<Pair>) -> Result<()> {
        let present = match exists.then(|| self.history.workspace.list(folder)) {
            Some(Ok(present)) => present,
            Some(Err(error)) if is_out_of_reach(&error) => return Ok(()),
            Some(Err(error)) if !is_gone(&error) => return Err(error).about(folder),
            _ => Vec::new(),
        };
        let mut known: BTreeMap<PathBuf, Known> =
            self.history.database.known_in(folder)?.into_iter().collect();
        waiting
            .extend(present.into_iter().map(|(path, seen)| (path.clone(), known.remove(&path), Some(seen))));
        waiting.extend(known.into_iter().map(|(path, known)| (path, Some(known), None)));
        Ok(())
    }

    /// Nothing if it has gone meanwhile.
    fn capture(&self, path: &Path, seen: &Seen) -> Result<Option<Known>> {
        let (policy, is_folder) = (&self.history.policy, seen.kind == Kind::Folder);
        // A repository with a piece missing is of no use.
        let in_repository = path.iter().any(|name| name == ".git");
        let mut folders = path.ancestors().skip(usize::from(!is_folder));
        let saved = match seen.kind {
            _ if !in_repository && folders.any(|folder| policy.skips(folder)) => Err(Omission::Skipped),
            Kind::Other => Err(Omission::Special),
            Kind::Folder => Ok(Vec::new()),
            _ if seen.size > if in_repository { policy.max_size.0 } else { policy.max_file_size.0 } => {
                Err(Omission::TooLarge)
            }
            _ => match self.save_pieces(path, seen)? {
                Some(saved) => saved,
                None => return Ok(None),
            },
        };
        let content = saved.map_or_else(|why| Content::LeftOut(why, version(seen)), Content::Saved);
        let stamp = if is_folder { String::new() } else { seen.stamp.clone() };
        Ok(Some(Known { state: State { kind: seen.kind, mode: seen.mode, content }, stamp }))
    }

    fn save_pieces(&self, path: &Path, seen: &Seen) -> Result<Option<Result<Vec<String>, Omission>>> {
        let History { workspace, contents, policy, .. } = &*self.history;
        let mut pieces = Vec::new();
        for offset in (0..seen.size).step_by(PIECE as usize) {
            let piece = match workspace.read(path, seen, offset) {
                Ok(piece) => piece,
                Err(error) if is_gone(&error) => return Ok(None),
                // A store that is out of reach says nothing about the file.
                Err(error) if error.kind() == ErrorKind::Other => {
                    return Err(Fault::io(path.display(), &error));
                }
                Err(_) => return Ok(Some(Err(Omission::Unreadable))),
            };
            match contents.put(&piece, policy.max_size.0)? {
                Some(digest) => pieces.push(digest),
                None => return Ok(Some(Err(Omission::StorageFull))),
            }
        }
        Ok(Some(Ok(pieces)))
    }

    /// Content lasts before anything refers to it.
    fn hand_over(&mut self) -> Result<()> {
        self.history.contents.commit()?;
        (self.record)(&self.history.database, std::mem::take(&mut self.changes))
    }
}

/// A path, what was known of it, and what is there.
type Pair = (PathBuf, Option<Known>, Option<Seen>);

fn is_gone(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// One such path must not end the history of all others.
fn is_out_of_reach(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidFilename)
        || error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error())
}

/// What tells one version from another of a file that is not saved.
fn version(seen: &Seen) -> String {
    let modified = seen.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    if seen.kind == Kind::Folder { String::new() } else { format!("{:x}-{modified:x}", seen.size) }
}
