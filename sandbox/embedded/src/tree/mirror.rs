//! Making one tree like another, whatever the limits of either.

use std::io;

use dsh_protocol::files::Kind;
use dsh_sandbox::file_system::Edit;

use super::Tree;
use super::change::COPY_BLOCK;
use crate::paths::{below, join};

impl Tree {
    /// What is at or below a `spared` path is neither copied nor removed.
    pub(crate) fn mirror_to(&self, other: &Self, folder: &str, spared: &[String]) -> io::Result<()> {
        let leads_to_spared = |path: &str| spared.iter().any(|spared| below(spared, path).is_some());
        for (name, _) in other.entries(folder)? {
            let path = join(folder, &name);
            if !leads_to_spared(&path) {
                other.edit(&path, Edit::RemoveAll)?;
            }
        }
        for (name, node) in self.entries(folder)? {
            let path = join(folder, &name);
            let (source, inner) = self.store_of(&path);
            let (destination, there) = other.store_of(&path);
            match (node.kind, &node.target) {
                _ if spared.contains(&path) => continue,
                (_, Some(target)) => other.edit(&path, Edit::Link(target.as_bytes()))?,
                (Kind::Folder, _) => {
                    if destination.node(there)?.is_none() {
                        other.edit(&path, Edit::MakeFolder)?;
                    }
                    self.mirror_to(other, &path, spared)?;
                }
                (Kind::File, _) => {
                    for offset in (0..node.size.max(1)).step_by(COPY_BLOCK as usize) {
                        other.edit(&path, Edit::Append(&source.read(inner, offset, COPY_BLOCK)?))?;
                    }
                }
                _ => continue,
            }
            if !leads_to_spared(&path) {
                other.edit(&path, Edit::SetMode(node.mode))?;
                other.edit(&path, Edit::SetTime(node.modified))?;
            }
        }
        Ok(())
    }
}
