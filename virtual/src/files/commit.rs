//! Several changes, made whole or not at all. What they replace is written to a journal first, and
//! put back if one of them fails or the process dies.

use std::collections::HashSet;
use std::{fs, io};

use dsh_protocol::Fault;
use dsh_protocol::files::{Action, Change, Commit, Kind};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Files, fault};
use crate::limits::Access;
use crate::store::{Edit, Node};
use crate::tree::{Last, Place, Tree, parent, require_file};

pub const JOURNAL: &str = "journal";

/// How to take back the change of one path.
#[derive(Serialize, Deserialize)]
struct Undo {
    path: String,
    old: Option<Node>,
    /// How many bytes at the start the change leaves alone. The old and the new bytes come after them.
    kept: u64,
    old_bytes: ByteBuf,
    new_bytes: ByteBuf,
}

impl Files {
    pub fn commit(&self, Commit { changes }: Commit) -> Result<(), Fault> {
        let (tree, journal) = (&self.tree, self.folder.join(JOURNAL));
        let about_journal = |error| Fault::io("The journal of file changes", &error);
        let mut unfinished = self.take_turn().map_err(about_journal)?;
        let (mut places, mut seen) = (Vec::new(), HashSet::new());
        for change in &changes {
            let place = locate(tree, change).map_err(|error| fault(&change.path, &error))?;
            check(change, place.node.as_ref())?;
            if !seen.insert(place.path.clone()) {
                return Err(Fault::invalid(format!(
                    "{} is changed twice, perhaps under two names.",
                    change.path
                )));
            }
            places.push(place);
        }
        let steps = || changes.iter().zip(&places);
        let mut undos = Vec::new();
        for (change, place) in steps() {
            missing_folders(tree, &place.path, &mut undos).map_err(|error| fault(&change.path, &error))?;
        }
        let needs_journal =
            changes.len() > 1 || !undos.is_empty() || places.iter().any(|place| !tree.is_atomic(&place.path));
        if needs_journal {
            for (change, place) in steps() {
                undos.push(Undo::of(tree, change, place).map_err(|error| fault(&change.path, &error))?);
            }
            let staged = journal.with_extension("new");
            let bytes = rmp_serde::to_vec_named(&undos).map_err(io::Error::other);
            bytes
                .and_then(|bytes| fs::write(&staged, bytes))
                .and_then(|()| fs::rename(&staged, &journal))
                .map_err(about_journal)?;
        }
        let made = steps().try_for_each(|(change, place)| {
            apply(tree, change, &place.path).map_err(|error| fault(&change.path, &error))
        });
        match (&made, needs_journal) {
            (_, false) => {}
            (Ok(()), true) => fs::remove_file(&journal).map_err(about_journal)?,
            // A store that is out of reach is put right before its next use.
            (Err(_), true) => *unfinished = self.recover().is_err(),
        }
        made
    }

    pub(super) fn recover(&self) -> io::Result<()> {
        let journal = self.folder.join(JOURNAL);
        let undos: Vec<Undo> = rmp_serde::from_slice(&fs::read(&journal)?).unwrap_or_default();
        undos.iter().rev().try_for_each(|undo| undo.apply(&self.tree))?;
        fs::remove_file(journal)
    }
}

fn locate(tree: &Tree, change: &Change) -> io::Result<Place> {
    if let Action::Delete = change.action {
        let (path, node) = tree.find(&change.path, Last::Keep, Access::Change)?;
        node.target.as_ref().map_or_else(|| require_file(&node), |_| Ok(()))?;
        return Ok(Place { path, node: Some(node) });
    }
    if change.path.ends_with('/') {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let place = tree.locate(&change.path, Last::Follow, Access::Change)?;
    place.node.as_ref().map_or(Ok(()), require_file).map(|()| place)
}

fn check(change: &Change, old: Option<&Node>) -> Result<(), Fault> {
    // A version that was read through a symlink is its target's.
    match old.filter(|old| old.target.is_some()) {
        Some(_) => Ok(()),
        None => change.check(old.map(|old| old.version.as_str())),
    }
}

fn missing_folders(tree: &Tree, path: &str, undos: &mut Vec<Undo>) -> io::Result<()> {
    let folder = parent(path);
    if tree.locate(folder, Last::Keep, Access::Look)?.node.is_none() {
        missing_folders(tree, folder, undos)?;
        let (old_bytes, new_bytes) = Default::default();
        undos.push(Undo { path: folder.to_owned(), old: None, kept: 0, old_bytes, new_bytes });
    }
    Ok(())
}

fn apply(tree: &Tree, change: &Change, path: &str) -> io::Result<()> {
    if let Action::Delete = change.action {
        return tree.remove(path, false);
    }
    tree.make_folder(parent(path), true)?;
    tree.write(path, change.action.data(), matches!(change.action, Action::Append(_)))?;
    change.mode.map_or(Ok(()), |mode| tree.edit(path, Edit::SetMode(mode)))?;
    tree.flush()
}

impl Undo {
    fn of(tree: &Tree, change: &Change, Place { path, node }: &Place) -> io::Result<Self> {
        let (kept, old_bytes) = match (node, &change.action) {
            (Some(old), Action::Append(_)) => (old.size, Vec::new()),
            (Some(old), _) if old.kind == Kind::File => {
                tree.check_file_size(old.size)?;
                (0, tree.read(path, 0, old.size)?.2)
            }
            _ => (0, Vec::new()),
        };
        let new_bytes = change.action.data().to_vec().into();
        Ok(Self { path: path.clone(), old: node.clone(), kept, old_bytes: old_bytes.into(), new_bytes })
    }

    /// Leaves alone whatever is not the change's own work, whole or in part: someone else has been there since.
    fn apply(&self, tree: &Tree) -> io::Result<()> {
        let (path, (store, inner)) = (&self.path, tree.store_of(&self.path));
        let present = store.node(inner)?;
        let is_ours = match &present {
            None => self.kept == 0,
            Some(node) if self.old.as_ref().is_some_and(|old| old.version == node.version) => false,
            Some(node) if node.kind == Kind::Folder => self.old.is_none() && store.list(inner)?.is_empty(),
            Some(node) if node.kind == Kind::File => {
                self.new_bytes.starts_with(&store.read(inner, self.kept, self.new_bytes.len() as u64 + 1)?)
            }
            Some(_) => false,
        };
        match (&self.old, present) {
            _ if !is_ours => Ok(()),
            (None, None) => Ok(()),
            (None, Some(_)) => tree.edit(path, Edit::Remove),
            (Some(_), None) if tree.locate(parent(path), Last::Keep, Access::Look)?.node.is_none() => Ok(()),
            (Some(Node { target: Some(target), .. }), _) => tree.edit(path, Edit::Link(target)),
            (Some(old), _) => {
                let start = if self.kept > 0 { store.read(inner, 0, self.kept)? } else { Vec::new() };
                tree.edit(path, Edit::Write(&[&start[..], &self.old_bytes].concat()))?;
                tree.edit(path, Edit::SetMode(old.mode))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use dsh_protocol::files::Expect;

    use super::*;
    use crate::store::Folder;

    #[test]
    fn a_crash_is_undone_but_later_edits_are_kept() {
        let (state, files) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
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
            Undo::of(&tree, &change, &locate(&tree, &change).unwrap()).unwrap()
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
}
