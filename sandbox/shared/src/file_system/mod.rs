//! Files, wherever they are kept: in a host folder, a database, a bucket, or at the far end of a channel.

mod folder;
pub mod remote;
mod tree;
mod watcher;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dsh_protocol::files::Kind;
pub use folder::Folder;
use serde::{Deserialize, Serialize};
pub use tree::{clear_below, copy, remove_folder};

/// Content is read, saved and written in pieces of this size, so a log that grows shares most of them.
pub const PIECE: u64 = 1 << 20;

/// With more places than this to look, looking everywhere is as quick.
const MAX_DIRTY: usize = 50_000;

/// A file, folder or symlink.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub modified: SystemTime,
    /// Differs after any write, as long as it is settled.
    pub version: String,
    /// False if it is so fresh that it could change again within one step of the clock.
    pub is_settled: bool,
    /// Whether it has other names, which no watcher speaks of.
    pub is_linked: bool,
    /// Where a symlink points, as text. [`FileSystem::read_link`] has the very bytes.
    pub target: Option<String>,
}

/// Whoever asks for one has checked that it fits what is at the path.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Edit<'a> {
    /// In place, so that a file keeps its owner, mode and hard links. Makes the file if need be.
    Write(#[serde(with = "serde_bytes")] &'a [u8]),
    /// The same, and no other user can read a new file until its mode is set.
    WritePrivate(#[serde(with = "serde_bytes")] &'a [u8]),
    Append(#[serde(with = "serde_bytes")] &'a [u8]),
    MakeFolder,
    Link(#[serde(with = "serde_bytes")] &'a [u8]),
    /// A folder must be empty.
    Remove,
    /// With all that is in it.
    RemoveAll,
    /// To this path, in place of any file or empty folder there. It gets that file's owner if it can.
    Rename(#[serde(with = "serde_bytes")] &'a [u8]),
    SetMode(u32),
    SetTime(SystemTime),
}

/// Paths are relative to the root, which is the empty path, and no method follows a symlink at the end of one.
/// All of them may block.
pub trait FileSystem: Send + Sync {
    fn node(&self, path: &Path) -> io::Result<Option<Node>>;

    /// Each entry with its whole path. Where there is a watcher, the folder is watched from before it is listed.
    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Node)>>;

    fn read(&self, path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>>;

    fn edit(&self, path: &Path, edit: Edit<'_>) -> io::Result<()>;

    fn read_link(&self, path: &Path) -> io::Result<Vec<u8>> {
        let target = self.node(path)?.and_then(|node| node.target);
        target.map(String::into_bytes).ok_or(io::ErrorKind::NotFound.into())
    }

    /// One [`PIECE`] of a file, or a symlink's target.
    fn read_piece(&self, path: &Path, node: &Node, offset: u64) -> io::Result<Vec<u8>> {
        if node.kind == Kind::Symlink { self.read_link(path) } else { self.read(path, offset, PIECE) }
    }

    /// Stores what was held back. What it fails to store is dropped.
    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    /// Adds the places that may have changed, with all that has happened up to now.
    fn take_changes(&self, dirty: &mut Dirty) {
        dirty.everything();
    }

    /// Whether [`Self::take_changes`] adds nothing while nothing happens, at no cost.
    fn is_watched(&self) -> bool {
        false
    }

    /// Whether even [`Self::take_changes`] waits for another process.
    fn is_remote(&self) -> bool {
        false
    }

    /// Whether a crash leaves each edit done or not done.
    fn is_atomic(&self) -> bool {
        false
    }

    /// Whether a rename copies and deletes, and so can be cut off halfway.
    fn renames_by_copying(&self) -> bool {
        false
    }

    fn has_symlinks(&self) -> bool {
        true
    }

    /// Whether another program has the file open or locked, as far as this user can see. It may be slow.
    fn is_in_use(&self, _: &Path) -> bool {
        false
    }
}

impl Node {
    /// In a store whose versions do not depend on a clock.
    pub fn new(kind: Kind, mode: u32, size: u64, modified_ms: u64, version: String) -> Self {
        let modified = UNIX_EPOCH + Duration::from_millis(modified_ms);
        Self { kind, mode, size, modified, version, is_settled: true, is_linked: false, target: None }
    }

    /// A folder of which nothing more is known.
    pub fn folder() -> Self {
        Self::new(Kind::Folder, 0o755, 0, 0, String::new())
    }

    /// The version, if it will differ after the next write. Otherwise it is empty.
    pub fn stamp(&self) -> &str {
        if self.is_settled { &self.version } else { "" }
    }

    pub fn modified_ns(&self) -> u64 {
        self.modified.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
    }
}

/// Places to look at, each with whether to look at all below it too.
#[derive(Default)]
pub struct Dirty(pub BTreeMap<PathBuf, bool>);

impl Dirty {
    pub fn add(&mut self, path: PathBuf, deep: bool) {
        if self.0.len() < MAX_DIRTY { *self.0.entry(path).or_default() |= deep } else { self.everything() }
    }

    pub fn everything(&mut self) {
        self.0.insert(PathBuf::new(), true);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
