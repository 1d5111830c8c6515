//! What the journal holds: how to take back each step of a commit.

use std::io;

use dsh_protocol::Fault;
use dsh_protocol::files::{Action, Kind};
use dsh_sandbox::file_system::{Edit, Node};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Step, is_folder};
use crate::files::fault;
use crate::limits::Access;
use crate::paths::parent;
use crate::tree::{Last, Place, Tree};

/// How to take back the change of one path.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Undo {
    path: String,
    /// Where a rename takes it from.
    #[serde(default)]
    source: Option<String>,
    old: Option<Old>,
    /// How many bytes at the start the change leaves alone. The old and the new bytes come after them.
    kept: u64,
    old_bytes: ByteBuf,
    new_bytes: ByteBuf,
}

/// What the journal keeps of a [`Node`].
#[derive(Serialize, Deserialize)]
struct Old {
    kind: Kind,
    mode: u32,
    version: String,
    target: Option<String>,
}

pub(super) fn undos(tree: &Tree, steps: &[Step<'_>]) -> Result<Vec<Undo>, Fault> {
    let mut undos = Vec::new();
    for step in steps {
        missing_folders(tree, &step.place.path, &mut undos);
        undos.push(Undo::of(tree, step).map_err(|error| fault(&step.place.path, &error))?);
    }
    Ok(undos)
}

fn missing_folders(tree: &Tree, path: &str, undos: &mut Vec<Undo>) {
    let folder = parent(path);
    if folder != "/" && !is_folder(tree, folder) {
        missing_folders(tree, folder, undos);
        undos.push(Undo { path: folder.to_owned(), ..Undo::default() });
    }
}

impl Undo {
    pub(super) fn of(
        tree: &Tree,
        Step { change, place: Place { path, node }, source }: &Step<'_>,
    ) -> io::Result<Self> {
        let action = change.map_or(&Action::Delete, |change| &change.action);
        let (kept, old_bytes) = match (node, action) {
            (Some(old), Action::Append(_)) => (old.size, Vec::new()),
            (Some(old), _) if old.kind == Kind::File => {
                tree.check_file_size(old.size)?;
                (0, tree.read(path, 0, old.size)?.2)
            }
            _ => (0, Vec::new()),
        };
        let new_bytes = action.data().to_vec().into();
        let old =
            node.clone().map(|Node { kind, mode, version, target, .. }| Old { kind, mode, version, target });
        Ok(Self {
            path: path.clone(),
            source: source.clone(),
            old,
            kept,
            old_bytes: old_bytes.into(),
            new_bytes,
        })
    }

    /// Leaves alone whatever is not the change's own work, whole or in part: someone else has been there since.
    pub(super) fn apply(&self, tree: &Tree) -> io::Result<()> {
        let path = &self.path;
        let (store, inner) = tree.store_of(&self.path);
        let present = store.node(inner)?;
        if let Some(source) = &self.source {
            let (store, inner) = tree.store_of(source);
            let has_moved = present.is_some() && store.node(inner)?.is_none();
            let can_go_back = has_moved && is_folder(tree, parent(source));
            return if can_go_back { tree.rename_unchecked(path, source) } else { Ok(()) };
        }
        let is_ours = match &present {
            None => self.kept == 0,
            Some(node) if self.old.as_ref().is_some_and(|old| old.version == node.version) => false,
            Some(node) if node.kind == Kind::Folder => self.old.is_none() && store.list(inner)?.is_empty(),
            Some(node) if node.kind == Kind::File => {
                self.new_bytes.starts_with(&store.read(inner, self.kept, self.new_bytes.len() as u64 + 1)?)
            }
            Some(node) => {
                self.old.is_none()
                    && node.target.as_ref().is_some_and(|it| it.as_bytes() == &self.new_bytes[..])
            }
        };
        match (&self.old, present) {
            _ if !is_ours => Ok(()),
            (None, None) => Ok(()),
            (None, Some(_)) => tree.edit(path, Edit::RemoveAll),
            (Some(_), None) if tree.locate(parent(path), Last::Keep, Access::Look)?.node.is_none() => Ok(()),
            (Some(Old { target: Some(target), .. }), _) => tree.edit(path, Edit::Link(target.as_bytes())),
            (Some(old), None) if old.kind == Kind::Folder => tree.edit(path, Edit::MakeFolder),
            (Some(old), _) => {
                let start = if self.kept > 0 { store.read(inner, 0, self.kept)? } else { Vec::new() };
                tree.edit(path, Edit::Write(&[&start[..], &self.old_bytes].concat()))?;
                tree.edit(path, Edit::SetMode(old.mode))
            }
        }
    }
}
