//! The sandbox's file system: its stores joined by mounts, with symlinks followed and limits enforced.
//! The shell and the file tools both come through here. Its methods block.

mod change;
mod mirror;
mod quota;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use dsh_protocol::files::Kind;
use dsh_sandbox::file_system::{FileSystem, Node};
use dsh_sandbox::lock;
use rustix::io::Errno;

use crate::limits::{Access, Limits};
use crate::paths::{below, join, parent, tidy};
pub use quota::Usage;

/// As on Linux.
const MAX_SYMLINKS: usize = 40;
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4096;

pub struct Tree {
    /// The deepest first, and the root last.
    mounts: Vec<Mount>,
    /// In lower case, since a host folder may ignore case.
    guarded: Vec<String>,
    limits: Mutex<Arc<Limits>>,
    quota: Mutex<quota::Count>,
    /// The paths changed since they were last taken, once anyone has asked.
    changed: Mutex<Option<BTreeSet<String>>>,
}

pub(crate) struct Mount {
    pub at: String,
    pub store: Box<dyn FileSystem>,
    pub read_only: bool,
}

/// A path with no symlink in it, but for its last name, and what is there.
pub struct Place {
    pub path: String,
    pub node: Option<Node>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Last {
    Follow,
    Keep,
}

impl Tree {
    pub(crate) fn new(root: Box<dyn FileSystem>) -> Self {
        let mounts = vec![Mount { at: "/".to_owned(), store: root, read_only: false }];
        Self {
            mounts,
            guarded: Vec::new(),
            limits: Mutex::default(),
            quota: Mutex::default(),
            changed: Mutex::default(),
        }
    }

    pub(crate) fn with_mounts(mut self, mounts: Vec<Mount>) -> Self {
        self.mounts.extend(mounts);
        self.mounts.sort_by_key(|mount| std::cmp::Reverse(mount.at.len()));
        self
    }

    pub(crate) fn guarding(self, paths: &[String]) -> Self {
        Self { guarded: paths.iter().map(|path| path.to_lowercase()).collect(), ..self }
    }

    /// `is_leaving` if what is at the path would go, with all that is in it.
    fn check_guard(&self, path: &str, is_leaving: bool) -> io::Result<()> {
        if self.guarded.is_empty() {
            return Ok(());
        }
        let path = path.to_lowercase();
        let touches = |guarded: &String| {
            below(&path, guarded).is_some() || (is_leaving && below(guarded, &path).is_some())
        };
        match self.guarded.iter().any(touches) {
            true => Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "Read-only: it belongs to the user's git",
            )),
            false => Ok(()),
        }
    }

    pub(crate) fn limits(&self) -> Arc<Limits> {
        lock(&self.limits).clone()
    }

    pub(crate) fn set_limits(&self, limits: Limits) {
        *lock(&self.limits) = Arc::new(limits);
        *lock(&self.quota) = quota::Count::default();
    }

    /// The mount that holds a path, and the path in its store.
    fn mount<'a>(&self, path: &'a str) -> (&Mount, &'a Path) {
        let holder = self.mounts.iter().find_map(|mount| Some((mount, below(path, &mount.at)?)));
        let (mount, inner) = holder.unwrap_or_else(|| (&self.mounts[self.mounts.len() - 1], path));
        (mount, Path::new(inner))
    }

    pub(crate) fn is_atomic(&self, path: &str) -> bool {
        self.mount(path).0.store.is_atomic()
    }

    /// Follows symlinks. The last names need not exist.
    pub(crate) fn locate(&self, path: &str, last: Last, access: Access) -> io::Result<Place> {
        if path.len() > MAX_PATH_BYTES || path.split('/').any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(Errno::NAMETOOLONG.into());
        }
        let limits = self.limits();
        limits.check(&tidy(path), access)?;
        let names = |path: &str| -> Vec<String> {
            path.split('/').filter(|name| !["", "."].contains(name)).rev().map(str::to_owned).collect()
        };
        let mut ahead = names(path);
        let mut links = 0;
        let mut place = Place { path: "/".to_owned(), node: Some(Node::folder()) };
        while let Some(name) = ahead.pop() {
            if place.node.as_ref().is_some_and(|node| node.kind != Kind::Folder) {
                return Err(Errno::NOTDIR.into());
            }
            let path = if name == ".." { parent(&place.path).to_owned() } else { join(&place.path, &name) };
            let (mount, inner) = self.mount(&path);
            // Without symlinks only the last name matters, and each look may be a request.
            let passing = !ahead.is_empty() && !mount.store.has_symlinks();
            let node = if passing { Some(Node::folder()) } else { mount.store.node(inner)? };
            match node.as_ref().and_then(|node| node.target.as_ref()) {
                Some(_) if links == MAX_SYMLINKS => return Err(Errno::LOOP.into()),
                Some(target) if !ahead.is_empty() || last == Last::Follow => {
                    links += 1;
                    ahead.extend(names(target));
                    if target.starts_with('/') {
                        place.path = "/".to_owned();
                    }
                }
                _ => place = Place { path, node },
            }
        }
        limits.check(&place.path, access).map(|()| place)
    }

    /// Fails if nothing is there.
    pub(crate) fn find(&self, path: &str, last: Last, access: Access) -> io::Result<(String, Node)> {
        let Place { path, node } = self.locate(path, last, access)?;
        Ok((path, node.ok_or(Errno::NOENT)?))
    }

    /// Returns the file's real path and its node too.
    pub(crate) fn read(&self, path: &str, offset: u64, length: u64) -> io::Result<(String, Node, Vec<u8>)> {
        let (path, node) = self.find(path, Last::Follow, Access::Read)?;
        require_file(&node)?;
        let (mount, inner) = self.mount(&path);
        let data = mount.store.read(inner, offset, length)?;
        Ok((path, node, data))
    }

    /// In order of name, and without what the limits hide.
    pub(crate) fn list(&self, path: &str) -> io::Result<Vec<(String, Node)>> {
        let (path, node) = self.find(path, Last::Follow, Access::Look)?;
        if node.kind != Kind::Folder {
            return Err(Errno::NOTDIR.into());
        }
        let mut entries = self.entries(&path)?;
        let limits = self.limits();
        entries.retain(|(name, _)| limits.check(&join(&path, name), Access::Look).is_ok());
        entries.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        Ok(entries)
    }

    /// Names that are not UTF-8 are left out, since the shell could not name them.
    fn entries(&self, path: &str) -> io::Result<Vec<(String, Node)>> {
        let (mount, inner) = self.mount(path);
        let name =
            |(path, node): (std::path::PathBuf, Node)| Some((path.file_name()?.to_str()?.to_owned(), node));
        Ok(mount.store.list(inner)?.into_iter().filter_map(name).collect())
    }

    /// Visits all that is below a folder, whatever the limits say. Folders come before their contents.
    fn walk(&self, path: &str, visit: &mut dyn FnMut(&str, &Node) -> io::Result<()>) -> io::Result<()> {
        let mut folders = vec![path.to_owned()];
        while let Some(folder) = folders.pop() {
            for (name, node) in self.entries(&folder)? {
                let path = join(&folder, &name);
                visit(&path, &node)?;
                folders.extend((node.kind == Kind::Folder).then_some(path));
            }
        }
        Ok(())
    }

    pub(crate) fn flush(&self) -> io::Result<()> {
        self.mounts.iter().try_for_each(|mount| mount.store.flush())
    }

    /// The store that holds a path, and the path in it, for a caller that no limit binds.
    pub fn store_of<'a>(&self, path: &'a str) -> (&dyn FileSystem, &'a Path) {
        let (mount, inner) = self.mount(path);
        (&*mount.store, inner)
    }

    /// The paths that were changed since the last call. A folder stands for all that is in it.
    pub fn take_changed(&self) -> BTreeSet<String> {
        lock(&self.changed).replace(BTreeSet::new()).unwrap_or_default()
    }
}

pub(crate) fn require_file(node: &Node) -> io::Result<()> {
    match node.kind {
        Kind::File => Ok(()),
        Kind::Folder => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "Is a device, pipe or socket, not a file")),
    }
}
