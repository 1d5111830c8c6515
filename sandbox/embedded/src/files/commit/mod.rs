//! Several changes, made whole or not at all. What they replace is written to a journal first, and
//! put back if one of them fails or the process dies.

mod undo;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::{fs, io};

use dsh_protocol::Fault;
use dsh_protocol::files::{Action, Change, Commit, Expect, Kind, Written};
use dsh_sandbox::file_system::{Edit, Node};
use dsh_sandbox::renames::{self, Located};

use super::{Files, fault};
use crate::limits::Access;
use crate::paths::{join, parent, tidy};
use crate::tree::{Last, Place, Tree, require_file};
use undo::{Undo, undos};

pub const JOURNAL: &str = "journal";

/// A change and where it really is.
struct Step<'a> {
    /// Without one, an emptied folder makes way for a file.
    change: Option<&'a Change>,
    place: Place,
    /// Of a rename.
    source: Option<String>,
}

impl Files {
    pub fn commit(&self, Commit { changes, tell_written }: Commit) -> Result<Option<Written>, Fault> {
        let tree = &self.tree;
        let journal = self.folder.join(JOURNAL);
        let about_journal = |error| Fault::io("The journal of file changes", &error);
        let mut unfinished = self.take_turn().map_err(about_journal)?;
        let steps = plan(tree, &changes)?;
        let is_lone =
            |step: &Step<'_>| tree.is_atomic(&step.place.path) && is_folder(tree, parent(&step.place.path));
        let needs_journal = steps.len() > 1 || !steps.iter().all(is_lone);
        if needs_journal {
            let staged = journal.with_extension("new");
            let bytes = rmp_serde::to_vec_named(&undos(tree, &steps)?).map_err(io::Error::other);
            bytes
                .and_then(|bytes| fs::write(&staged, bytes))
                .and_then(|()| fs::rename(&staged, &journal))
                .map_err(about_journal)?;
        }
        let made = steps.iter().try_for_each(|step| step.apply(tree).map_err(|error| step.fault(&error)));
        match (&made, needs_journal) {
            (_, false) => {}
            (Ok(()), true) => fs::remove_file(&journal).map_err(about_journal)?,
            // A store that is out of reach is put right before its next use.
            (Err(_), true) => *unfinished = self.recover().is_err(),
        }
        made?;
        let to_prune: BTreeSet<_> =
            changes.iter().filter(|it| it.prunes_folder()).map(|it| tidy(&it.path)).collect();
        for folder in to_prune.iter().rev().filter(|folder| is_folder(tree, folder)) {
            let _ = tree.remove(folder, false);
        }
        let describe = |change: &Change| {
            let change = Some(change).filter(|change| change.writes_file())?;
            let (path, node) = tree.find(&change.path, Last::Follow, Access::Look).ok()?;
            (node.kind == Kind::File).then_some((path, node.version))
        };
        Ok(tell_written.then(|| changes.iter().map(describe).collect()))
    }

    pub(super) fn recover(&self) -> io::Result<()> {
        let journal = self.folder.join(JOURNAL);
        let undos: Vec<Undo> = rmp_serde::from_slice(&fs::read(&journal)?).unwrap_or_default();
        undos.iter().rev().try_for_each(|undo| undo.apply(&self.tree))?;
        fs::remove_file(journal)
    }
}

/// Checks the changes, and puts what is deleted before what is written.
fn plan<'a>(tree: &Tree, changes: &'a [Change]) -> Result<Vec<Step<'a>>, Fault> {
    let twice = |path| Fault::invalid(format!("{path} is changed twice, perhaps under two names."));
    let (deletes, writes): (Vec<_>, Vec<_>) =
        changes.iter().partition(|it| matches!(it.action, Action::Delete));
    let mut steps = Vec::new();
    // By the names that they were given, and by their real ones.
    let mut gone = HashMap::new();
    let mut to_prune = HashSet::new();
    for change in deletes {
        if change.prunes_folder() {
            to_prune.insert(tidy(&change.path));
            continue;
        }
        let place = locate(tree, change).map_err(|error| fault(&change.path, &error))?;
        check(change, place.node.as_ref())?;
        if gone.insert(place.path.clone(), place.path.clone()).is_some() {
            return Err(twice(&change.path));
        }
        gone.insert(tidy(&change.path), place.path.clone());
        steps.push(Step::new(Some(change), place));
    }
    let mut written = HashSet::new();
    for change in writes {
        let path = tidy(&change.path);
        let is_write = matches!(change.action, Action::Write(_) | Action::Append(_));
        if is_write && is_emptied(tree, &path, &gone, &to_prune) {
            let place =
                tree.locate(&path, Last::Keep, Access::Change).map_err(|error| fault(&path, &error))?;
            let mut inner: Vec<_> = to_prune.iter().filter(|it| it.starts_with(&join(&path, ""))).collect();
            inner.sort_by(|one, other| other.cmp(one));
            let emptied = inner.into_iter().filter_map(|it| tree.locate(it, Last::Keep, Access::Change).ok());
            steps.extend(emptied.filter(|place| place.node.is_some()).map(|place| Step::new(None, place)));
            gone.insert(path.clone(), place.path.clone());
            steps.push(Step::new(None, place));
        }
        let mut ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        let place = match ends.find_map(|end| Some(format!("{}{}", gone.get(&path[..end])?, &path[end..]))) {
            Some(_) if is_write && !matches!(change.expect, Expect::Absent) => {
                return Err(twice(&change.path));
            }
            Some(path) => Place { path, node: None },
            None => locate(tree, change).map_err(|error| fault(&change.path, &error))?,
        };
        match (&change.action, &place.node) {
            (Action::MakeFolder, Some(old)) if old.kind == Kind::Folder => {}
            (_, Some(_)) if !change.writes_file() => return Err(change.in_the_way()),
            (_, old) => check(change, old.as_ref())?,
        }
        let is_deleted = place.node.is_some() && gone.contains_key(&place.path);
        if is_write && (!written.insert(place.path.clone()) || is_deleted) {
            return Err(twice(&change.path));
        }
        let source = match &change.action {
            Action::RenameFrom(source) if gone.contains_key(&tidy(source)) => return Err(twice(source)),
            Action::RenameFrom(source) => Some(locate_source(tree, source, &place.path)?),
            _ => None,
        };
        steps.push(Step { change: Some(change), place, source });
    }
    renames::check_apart(&steps.iter().filter_map(Step::located).collect::<Vec<_>>())?;
    Ok(steps)
}

fn locate_source(tree: &Tree, source: &str, destination: &str) -> Result<String, Fault> {
    let (real, _) = tree.find(source, Last::Keep, Access::Change).map_err(|error| fault(source, &error))?;
    if tree.renames_by_copying(&real, destination) {
        return Err(renames::not_in_one_step(source, destination));
    }
    Ok(real)
}

fn is_folder(tree: &Tree, path: &str) -> bool {
    tree.find(path, Last::Keep, Access::Look).is_ok_and(|(_, node)| node.kind == Kind::Folder)
}

/// Whether it is a folder that is to be pruned, and nothing in it stays.
fn is_emptied(tree: &Tree, folder: &str, gone: &HashMap<String, String>, to_prune: &HashSet<String>) -> bool {
    let goes = |path: String| gone.contains_key(&path) || is_emptied(tree, &path, gone, to_prune);
    to_prune.contains(folder)
        && is_folder(tree, folder)
        && tree.list(folder).is_ok_and(|entries| entries.iter().all(|(name, _)| goes(join(folder, name))))
}

fn locate(tree: &Tree, change: &Change) -> io::Result<Place> {
    match change.action {
        Action::Delete => {
            let (path, node) = tree.find(&change.path, Last::Keep, Access::Change)?;
            node.target.as_ref().map_or_else(|| require_file(&node), |_| Ok(()))?;
            Ok(Place { path, node: Some(node) })
        }
        // The limits have their say on each folder that is really made.
        Action::MakeFolder => tree.locate(&change.path, Last::Follow, Access::Look),
        Action::RenameFrom(_) => tree.locate(&change.path, Last::Keep, Access::Change),
        _ if change.path.ends_with('/') => Err(io::ErrorKind::IsADirectory.into()),
        _ if change.makes_symlink() => tree.locate(&change.path, Last::Keep, Access::Change),
        _ => {
            let place = tree.locate(&change.path, Last::Follow, Access::Change)?;
            place.node.as_ref().map_or(Ok(()), require_file).map(|()| place)
        }
    }
}

fn check(change: &Change, old: Option<&Node>) -> Result<(), Fault> {
    // A version that was read through a symlink is its target's.
    match old.filter(|old| old.target.is_some()) {
        Some(_) => Ok(()),
        None => change.check(old.map(|old| old.version.as_str())),
    }
}

impl<'a> Step<'a> {
    fn new(change: Option<&'a Change>, place: Place) -> Self {
        Self { change, place, source: None }
    }

    fn located(&self) -> Option<Located<'a>> {
        let source = self.source.as_ref().map(Into::into);
        Some(Located { change: self.change?, path: self.place.path.clone().into(), source })
    }

    fn apply(&self, tree: &Tree) -> io::Result<()> {
        let path = &self.place.path;
        let Some(change) = self.change.filter(|change| !matches!(change.action, Action::Delete)) else {
            return tree.remove(path, false);
        };
        if let Action::MakeFolder = change.action {
            return tree.make_folder(path, true);
        }
        tree.make_folder(parent(path), true)?;
        if let Some(source) = &self.source {
            return tree.rename(source, path);
        }
        if change.makes_symlink() {
            return tree.link(path, &String::from_utf8_lossy(change.action.data()));
        }
        tree.write(path, change.action.data(), matches!(change.action, Action::Append(_)))?;
        change.mode.map_or(Ok(()), |mode| tree.edit(path, Edit::SetMode(mode)))?;
        tree.flush()
    }

    fn fault(&self, error: &io::Error) -> Fault {
        let path = self.change.map_or(&self.place.path, |change| &change.path);
        match &self.source {
            Some(source) => fault(&format!("Cannot move {source} to {path}"), error),
            None => fault(path, error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use dsh_sandbox::file_system::Folder;

    #[test]
    fn a_crash_is_undone_but_later_edits_are_kept() {
        let state = tempfile::tempdir().unwrap();
        let files = tempfile::tempdir().unwrap();
        let open =
            || Files::new(Tree::new(Box::new(Folder::open(files.path()).unwrap())), state.path().into());
        let write = |name: &str, text: &str| fs::write(files.path().join(name), text).unwrap();
        ["half", "log", "gone", "edited"].iter().for_each(|name| write(name, "old"));
        let new = || Action::Write(b"written".to_vec());
        let actions = [
            ("/half", new()),
            ("/log", Action::Append(b"+more".to_vec())),
            ("/gone", Action::Delete),
            ("/edited", new()),
            ("/made", new()),
        ];
        let tree = open().tree;
        let undos = actions.map(|(path, action)| {
            let change = Change { path: path.to_owned(), expect: Expect::Anything, action, mode: None };
            Undo::of(&tree, &Step::new(Some(&change), locate(&tree, &change).unwrap())).unwrap()
        });
        fs::write(state.path().join(JOURNAL), rmp_serde::to_vec_named(&undos[..]).unwrap()).unwrap();
        [("half", "wr"), ("log", "old+m"), ("edited", "by a person"), ("made", "written")]
            .iter()
            .for_each(|(name, text)| write(name, text));
        fs::remove_file(files.path().join("gone")).unwrap();

        let contents = |tree: &Tree| -> io::Result<Vec<String>> {
            let read = |(name, _): (String, Node)| {
                format!("{name}={}", String::from_utf8_lossy(&tree.read(&name, 0, 99).unwrap().2))
            };
            Ok(tree.list("/")?.into_iter().map(read).collect())
        };
        assert_eq!(
            open().reading(contents).unwrap(),
            ["edited=by a person", "gone=old", "half=old", "log=old"]
        );
        assert!(!state.path().join(JOURNAL).exists());
    }

    #[test]
    fn a_crash_after_any_step_takes_renames_and_folders_back() {
        let changes = [
            ("/replaced", Action::Delete),
            ("/replaced", Action::RenameFrom("/file".to_owned())),
            ("/new/home", Action::RenameFrom("/folder".to_owned())),
            ("/made/deep", Action::MakeFolder),
            ("/there", Action::MakeFolder),
        ]
        .map(|(path, action)| Change {
            path: path.to_owned(),
            expect: Expect::Anything,
            action,
            mode: None,
        });
        for applied in 0..=changes.len() {
            let state = tempfile::tempdir().unwrap();
            let root = tempfile::tempdir().unwrap();
            let path = |name: &str| root.path().join(name);
            let names = ["file", "folder/inner", "replaced"];
            ["folder", "there"].iter().for_each(|name| fs::create_dir(path(name)).unwrap());
            names.iter().for_each(|name| fs::write(path(name), name).unwrap());
            let files =
                Files::new(Tree::new(Box::new(Folder::open(root.path()).unwrap())), state.path().into());
            let steps = plan(&files.tree, &changes).unwrap();
            let journal = rmp_serde::to_vec_named(&undos(&files.tree, &steps).unwrap()).unwrap();
            steps[..applied].iter().for_each(|step| step.apply(&files.tree).unwrap());
            // Recovery can be cut off too, and then it starts over.
            for _ in 0..2 {
                fs::write(state.path().join(JOURNAL), &journal).unwrap();
                files.recover().unwrap();
                assert_eq!(names.map(|name| fs::read_to_string(path(name)).unwrap()), names, "{applied}");
                let top: Vec<_> = files.tree.list("/").unwrap().into_iter().map(|(name, _)| name).collect();
                assert_eq!(top, ["file", "folder", "replaced", "there"], "{applied}");
            }
        }
    }
}
