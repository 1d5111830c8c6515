//! Changing the tree, with the rules and the errors of a POSIX file system.

use std::io;

use dsh_protocol::files::Kind;
use dsh_sandbox::file_system::{Edit, Node};
use dsh_sandbox::lock;
use rustix::io::Errno;

use super::{Last, Place, Tree, require_file};
use crate::limits::Access;
use crate::paths::{below, join, parent};

pub(super) const COPY_BLOCK: u64 = 8 << 20;

/// More changed paths than this are noted as a change of everything.
const MAX_NOTED: usize = 100_000;

impl Tree {
    pub(crate) fn write(&self, path: &str, data: &[u8], append: bool) -> io::Result<()> {
        let place = self.locate(path, Last::Follow, Access::Change)?;
        match &place.node {
            Some(node) => require_file(node)?,
            None => self.check_new(&place.path)?,
        }
        let old = place.node.map(|node| node.size);
        let new = data.len() as u64 + old.filter(|_| append).unwrap_or_default();
        self.charge(old, new)?;
        self.edit(&place.path, if append { Edit::Append(data) } else { Edit::Write(data) })
    }

    pub(crate) fn make_folder(&self, path: &str, with_parents: bool) -> io::Result<()> {
        let last = if with_parents { Last::Follow } else { Last::Keep };
        match self.locate(path, last, Access::Look)? {
            Place { node: Some(node), .. } if with_parents && node.kind == Kind::Folder => Ok(()),
            Place { node: Some(_), .. } => Err(Errno::EXIST.into()),
            Place { path, .. } => {
                self.limits().check(&path, Access::Change)?;
                self.limits().check_depth(&path)?;
                if with_parents {
                    self.make_folder(parent(&path), true)?;
                }
                self.check_new(&path)?;
                self.edit(&path, Edit::MakeFolder)
            }
        }
    }

    pub(crate) fn link(&self, path: &str, target: &str) -> io::Result<()> {
        let place = self.locate(path, Last::Keep, Access::Change)?;
        if place.node.is_some() {
            return Err(Errno::EXIST.into());
        }
        if target.is_empty() || target.len() > super::MAX_PATH_BYTES {
            return Err(Errno::INVAL.into());
        }
        self.check_new(&place.path)?;
        self.charge(None, target.len() as u64)?;
        self.edit(&place.path, Edit::Link(target.as_bytes()))
    }

    pub(crate) fn remove(&self, path: &str, recursive: bool) -> io::Result<()> {
        let (path, node) = self.find(path, Last::Keep, Access::Change)?;
        let must_be_empty = node.kind == Kind::Folder && !recursive;
        if must_be_empty && !self.is_empty(&path)? {
            return Err(Errno::NOTEMPTY.into());
        }
        self.check_leaving(&path, &node, None)?;
        self.edit(&path, if must_be_empty { Edit::Remove } else { Edit::RemoveAll })
    }

    /// Hidden names count.
    fn is_empty(&self, folder: &str) -> io::Result<bool> {
        let (store, inner) = self.store_of(folder);
        Ok(store.list(inner)?.is_empty())
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let (from, node) = self.find(from, Last::Keep, Access::Change)?;
        let Place { path: to, node: old } = self.locate(to, Last::Keep, Access::Change)?;
        match (below(&to, &from), node.kind == Kind::Folder, old.as_ref().map(|old| old.kind == Kind::Folder))
        {
            (Some(""), ..) => return Ok(()),
            (Some(_), ..) => return Err(Errno::INVAL.into()),
            (_, true, Some(false)) => return Err(Errno::NOTDIR.into()),
            (_, false, Some(true)) => return Err(Errno::ISDIR.into()),
            (_, true, Some(true)) if !self.is_empty(&to)? => return Err(Errno::NOTEMPTY.into()),
            _ => self.check_new(&to)?,
        }
        self.check_leaving(&from, &node, Some(&to))?;
        if !self.share_mount(&from, &to) {
            self.check_copyable(&from, &node)?;
            // A file is written over only once the limits allow it, and a symlink would be written through.
            if old.is_some_and(|old| old.kind == Kind::Symlink) {
                self.edit(&to, Edit::RemoveAll)?;
            }
            return self.copy_all(&from, self, &to).and_then(|_| self.edit(&from, Edit::RemoveAll));
        }
        self.rename_unchecked(&from, &to)
    }

    /// Of real paths in one mount.
    pub(crate) fn rename_unchecked(&self, from: &str, to: &str) -> io::Result<()> {
        self.note(to);
        self.edit(from, Edit::Rename(self.mount(to).1.as_os_str().as_encoded_bytes()))
    }

    /// Whether a move between these real paths can be cut off halfway.
    pub(crate) fn renames_by_copying(&self, from: &str, to: &str) -> bool {
        !self.share_mount(from, to) || self.mount(from).0.store.renames_by_copying()
    }

    fn share_mount(&self, one: &str, other: &str) -> bool {
        self.mount(one).0.at == self.mount(other).0.at
    }

    /// Of what a symlink leads to.
    pub(crate) fn set(&self, path: &str, edit: Edit<'_>) -> io::Result<()> {
        self.edit(&self.find(path, Last::Follow, Access::Change)?.0, edit)
    }

    /// Copies a file's content, and its mode if the copy is new.
    pub(crate) fn copy_file(&self, from: &str, other: &Self, to: &str) -> io::Result<u64> {
        let (from, node, first) = self.read(from, 0, COPY_BLOCK)?;
        let place = other.locate(to, Last::Follow, Access::Change)?;
        if std::ptr::eq(self, other) && place.path == from {
            return Ok(0);
        }
        if node.size > COPY_BLOCK {
            // A limit must refuse it before the old content is gone.
            other.charge(place.node.as_ref().map(|old| old.size), node.size)?;
        }
        other.write(to, &first, false)?;
        for offset in (COPY_BLOCK..node.size).step_by(COPY_BLOCK as usize) {
            other.write(to, &self.read(&from, offset, COPY_BLOCK)?.2, true)?;
        }
        if place.node.is_none() {
            other.set(to, Edit::SetMode(node.mode))?;
        }
        Ok(node.size)
    }

    /// Copies a file, a symlink or a folder to a path in this tree or another. Returns the bytes copied.
    pub(crate) fn copy_all(&self, from: &str, other: &Self, to: &str) -> io::Result<u64> {
        let mut waiting = vec![(from.to_owned(), to.to_owned())];
        let mut bytes = 0;
        while let Some((from, to)) = waiting.pop() {
            let (_, node) = self.find(&from, Last::Keep, Access::Look)?;
            match (node.kind, node.target) {
                (Kind::File, _) => bytes += self.copy_file(&from, other, &to)?,
                (Kind::Folder, _) => {
                    self.check_names(&from)?;
                    other.make_folder(&to, true)?;
                    waiting.extend(
                        self.list(&from)?.iter().map(|(name, _)| (join(&from, name), join(&to, name))),
                    );
                }
                (_, Some(target)) => {
                    if other.locate(&to, Last::Keep, Access::Change)?.node.is_some() {
                        other.remove(&to, false)?;
                    }
                    other.link(&to, &target)?;
                }
                (_, None) => {}
            }
        }
        Ok(bytes)
    }

    /// A listing leaves out what the shell cannot name.
    fn check_names(&self, folder: &str) -> io::Result<()> {
        let (store, inner) = self.store_of(folder);
        let Some((path, _)) = store.list(inner)?.into_iter().find(|(path, _)| path.to_str().is_none()) else {
            return Ok(());
        };
        let message = format!("{} has a name that is not UTF-8, and cannot be copied", path.display());
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }

    /// A move between mounts removes its source, so the copy must leave nothing out.
    fn check_copyable(&self, path: &str, node: &Node) -> io::Result<()> {
        let (store, inner) = self.store_of(path);
        let mut waiting = vec![(inner.to_owned(), node.clone())];
        while let Some((path, node)) = waiting.pop() {
            let why = match node.kind {
                _ if path.to_str().is_none() => "has a name that is not UTF-8",
                Kind::Symlink if String::from_utf8(store.read_link(&path)?).is_err() => {
                    "leads to a name that is not UTF-8"
                }
                Kind::Other => "is a device, pipe or socket",
                Kind::Folder => {
                    waiting.extend(store.list(&path)?);
                    continue;
                }
                Kind::File | Kind::Symlink => continue,
            };
            let message = format!("Nothing was moved: {} {why}, and cannot leave its mount", path.display());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    fn check_new(&self, path: &str) -> io::Result<()> {
        self.limits().check_depth(path)?;
        let (mount, inner) = self.mount(parent(path));
        match mount.store.node(inner)? {
            Some(node) if node.kind == Kind::Folder => Ok(()),
            Some(_) => Err(Errno::NOTDIR.into()),
            None => Err(Errno::NOENT.into()),
        }
    }

    /// Moving or removing a folder must not get around a rule about something in it.
    fn check_leaving(&self, path: &str, node: &Node, to: Option<&str>) -> io::Result<()> {
        if self.mounts.iter().any(|mount| below(&mount.at, path).is_some()) {
            return Err(Errno::BUSY.into());
        }
        self.check_guard(path, true)?;
        to.map_or(Ok(()), |to| self.check_guard(to, true))?;
        let limits = self.limits();
        if node.kind != Kind::Folder || !limits.has_path_rules() {
            return Ok(());
        }
        self.walk(path, &mut |inside, _| {
            limits.check(inside, Access::Change)?;
            let Some(new) = to.map(|to| format!("{to}{}", &inside[path.len()..])) else { return Ok(()) };
            limits.check(&new, Access::Change).and_then(|()| limits.check_depth(&new))
        })
    }

    /// Unchecked, but for a read-only mount.
    pub(crate) fn edit(&self, path: &str, edit: Edit<'_>) -> io::Result<()> {
        let (mount, inner) = self.mount(path);
        if mount.read_only {
            return Err(Errno::ROFS.into());
        }
        self.check_guard(path, false)?;
        // Even a failed edit may have changed something.
        let edited = mount.store.edit(inner, edit);
        self.note(path);
        edited
    }

    fn note(&self, path: &str) {
        if let Some(changed) = &mut *lock(&self.changed) {
            changed.insert(if changed.len() < MAX_NOTED { path } else { "/" }.to_owned());
        }
    }
}

// macOS has no names that are not UTF-8.
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::ffi::OsStr;
    use std::fs;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::net::UnixListener;

    use dsh_sandbox::file_system::Folder;

    use crate::tree::{Mount, Tree};

    #[test]
    fn what_the_shell_cannot_name_or_copy_is_not_lost() {
        let root = tempfile::tempdir().unwrap();
        let other = tempfile::tempdir().unwrap();
        let store = Box::new(Folder::open(other.path()).unwrap());
        let tree = Tree::new(Box::new(Folder::open(root.path()).unwrap())).with_mounts(vec![Mount {
            at: "/other".to_owned(),
            store,
            read_only: false,
        }]);
        for folder in ["/named/deep", "/linked", "/served", "/other/plain/deep"] {
            tree.make_folder(folder, true).unwrap();
        }
        let latin1 = OsStr::from_bytes(b"caf\xe9");
        let hidden = root.path().join("named/deep").join(latin1);
        fs::write(&hidden, "kept").unwrap();
        std::os::unix::fs::symlink(latin1, root.path().join("linked/link")).unwrap();
        UnixListener::bind(root.path().join("served/socket")).unwrap();

        assert!(tree.remove("/named/deep", false).is_err());
        assert!(tree.rename("/other/plain", "/named/deep").is_err());
        for path in ["/named", "/linked", "/served", "/served/socket"] {
            let error = tree.rename(path, "/other/new").unwrap_err();
            assert!(error.to_string().contains("Nothing was moved"), "{path}: {error}");
        }
        assert_eq!(fs::read_to_string(&hidden).unwrap(), "kept");
        assert!(!other.path().join("new").exists());
        assert!(tree.copy_all("/named", &tree, "/copy").unwrap_err().to_string().contains("not UTF-8"));

        tree.rename("/other/plain", "/plain").unwrap();
        tree.remove("/plain/deep", false).unwrap();
        tree.remove("/named", true).unwrap();
    }
}
