//! Files in an ordinary folder. The agent can put anything there, so `cap-std` keeps every path inside.

use std::ffi::OsStr;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cap_std::fs::{Dir, File, Metadata, MetadataExt, OpenOptions, OpenOptionsExt, Permissions};
use dsh_protocol::files::{Kind, SET_ID};
use rustix::fs::OFlags;
use rustix::process::{FlockType, fcntl_getlk};

use super::watcher::Watcher;
use super::{Dirty, Edit, FileSystem, Node, PIECE};
use crate::{lock, now_ms};

/// A file system's clock moves in steps, so a file this fresh could change again and keep its times.
const CLOCK_STEP_MS: i64 = 30;

pub struct Folder {
    root: Dir,
    /// Without one, every save looks everywhere.
    watcher: Mutex<Option<Watcher>>,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            root: Dir::open_ambient_dir(path, cap_std::ambient_authority())?,
            watcher: Mutex::default(),
        })
    }

    pub fn watch(path: &Path) -> io::Result<Self> {
        Ok(Self { watcher: Watcher::new().inspect_err(warn_unwatched).ok().into(), ..Self::open(path)? })
    }

    /// The [`Node::version`] of a file in a folder.
    pub fn version(file: &Metadata) -> String {
        format!("{:x}-{:x}-{:x}.{:x}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
    }

    /// Whatever the path has become meanwhile, this does not wait on a pipe.
    fn file(&self, path: &Path, options: &mut OpenOptions) -> io::Result<File> {
        self.root
            .open_with(or_dot(path), options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32))
    }

    fn take_owner(&self, path: &Path, model: &Path) -> io::Result<()> {
        let [own, theirs] = [self.root.symlink_metadata(path)?, self.root.symlink_metadata(model)?];
        if !own.is_file() || (own.uid(), own.gid()) == (theirs.uid(), theirs.gid()) {
            return Ok(());
        }
        let file = self.file(path, OpenOptions::new().read(true))?;
        std::os::unix::fs::fchown(file, Some(theirs.uid()), Some(theirs.gid()))
    }
}

impl FileSystem for Folder {
    fn take_changes(&self, dirty: &mut Dirty) {
        match &mut *lock(&self.watcher) {
            Some(watcher) => watcher.take_changes(dirty),
            None => dirty.everything(),
        }
    }

    fn is_watched(&self) -> bool {
        lock(&self.watcher).is_some()
    }

    fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        node(&self.root, or_dot(path))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Node)>> {
        let opened = self.root.open_dir(or_dot(folder))?;
        let mut entries = Vec::new();
        // Opening a folder needs no right to read it, and watching does.
        let listing = opened.entries()?;
        lock(&self.watcher)
            .take_if(|watcher| watcher.add(&opened, folder).inspect_err(warn_unwatched).is_err());
        for entry in listing {
            let name = entry?.file_name();
            entries.extend(node(&opened, Path::new(&name))?.map(|node| (folder.join(name), node)));
        }
        Ok(entries)
    }

    fn read(&self, path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut file = self.file(path, OpenOptions::new().read(true))?;
        let expected = file.metadata()?.len().saturating_sub(offset).min(length);
        let mut data = Vec::with_capacity(expected.min(PIECE) as usize);
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut data).map(|_| data)
    }

    fn read_link(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.root.read_link_contents(path)?.into_os_string().into_vec())
    }

    fn edit(&self, path: &Path, edit: Edit<'_>) -> io::Result<()> {
        let mut options = OpenOptions::new();
        match edit {
            Edit::Write(data) => {
                fill(self.file(path, options.write(true).create(true).truncate(true))?, data)
            }
            Edit::WritePrivate(data) => {
                fill(self.file(path, options.write(true).create(true).truncate(true).mode(0o600))?, data)
            }
            Edit::Append(data) => fill(self.file(path, options.append(true).create(true))?, data),
            Edit::MakeFolder => self.root.create_dir(path),
            Edit::Link(target) => self.root.symlink_contents(OsStr::from_bytes(target), path),
            Edit::Remove if self.root.symlink_metadata(path)?.is_dir() => self.root.remove_dir(path),
            Edit::RemoveAll if self.root.symlink_metadata(path)?.is_dir() => self.root.remove_dir_all(path),
            Edit::Remove | Edit::RemoveAll => self.root.remove_file(path),
            Edit::Rename(to) => {
                let to = Path::new(OsStr::from_bytes(to));
                // Only root may.
                let _ = self.take_owner(path, to);
                self.root.rename(path, &self.root, to)
            }
            Edit::SetMode(mode) => {
                // A program that the sandbox wrote would run as the host's user.
                let path = or_dot(path);
                let mode = if self.root.symlink_metadata(path)?.is_dir() { mode } else { mode & !SET_ID };
                self.root.set_permissions(path, Permissions::from_std(std::fs::Permissions::from_mode(mode)))
            }
            Edit::SetTime(time) => self.file(path, options.read(true))?.into_std().set_modified(time),
        }
    }

    fn is_in_use(&self, path: &Path) -> bool {
        let Ok(file) = self.file(path, OpenOptions::new().read(true)) else { return false };
        matches!(fcntl_getlk(&file, &FlockType::WriteLock.into()), Ok(Some(_)))
            || file.metadata().is_ok_and(|metadata| is_open_elsewhere(path, &metadata))
    }
}

/// A database's program may hold no lock while it is idle. Without `/proc` this finds nothing.
fn is_open_elsewhere(path: &Path, file: &Metadata) -> bool {
    let entries = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let is_other = |process: &std::fs::DirEntry| {
        process
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok())
            .is_some_and(|id: u32| id != std::process::id())
    };
    let mut descriptors =
        entries("/proc".into()).filter(is_other).flat_map(|process| entries(process.path().join("fd")));
    descriptors.any(|descriptor| {
        // The name first, since looking at a file on a dead mount would hang.
        descriptor.path().read_link().is_ok_and(|target| target.file_name() == path.file_name())
            && descriptor.path().metadata().is_ok_and(|open| {
                let open = Metadata::from_just_metadata(open);
                (open.dev(), open.ino()) == (file.dev(), file.ino())
            })
    })
}

/// The kernel drops set-id bits on a write, but not on root's.
fn fill(mut file: File, data: &[u8]) -> io::Result<()> {
    let mode = file.metadata()?.mode();
    if mode & SET_ID != 0 {
        let _ = file
            .set_permissions(Permissions::from_std(std::fs::Permissions::from_mode(mode & 0o7777 & !SET_ID)));
    }
    file.write_all(data)
}

/// The root is the empty path, which `cap-std` does not take.
fn or_dot(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

fn node(folder: &Dir, path: &Path) -> io::Result<Option<Node>> {
    let metadata = match folder.symlink_metadata(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        metadata => metadata?,
    };
    let kind = match metadata.file_type() {
        each if each.is_file() => Kind::File,
        each if each.is_dir() => Kind::Folder,
        each if each.is_symlink() => Kind::Symlink,
        _ => Kind::Other,
    };
    let changed_ms = metadata.ctime() * 1000 + metadata.ctime_nsec() / 1_000_000;
    let is_settled = now_ms() as i64 - changed_ms > CLOCK_STEP_MS;
    // It may have been replaced meanwhile.
    let target = metadata.is_symlink().then(|| folder.read_link_contents(path).ok());
    Ok(Some(Node {
        kind,
        mode: metadata.mode() & 0o7777,
        size: metadata.len(),
        modified: metadata.modified()?.into_std().max(std::time::UNIX_EPOCH),
        version: Folder::version(&metadata),
        is_settled,
        target: target.flatten().map(|target| target.to_string_lossy().into_owned()),
        is_linked: kind == Kind::File && metadata.nlink() > 1,
    }))
}

fn warn_unwatched(error: &io::Error) {
    eprintln!("cannot watch the workspace, so each call scans it: {error}");
}
