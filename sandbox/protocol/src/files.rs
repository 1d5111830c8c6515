//! Calls about files. Paths are absolute. `wit/files.wit` documents the types that both have.

use serde::{Deserialize, Serialize};

use crate::Fault;

/// The most data in one [`Read`] or [`Commit`].
pub const MAX_DATA: u64 = 32 << 20;

/// The mode of a [`Change`] that makes a symlink, as in git.
pub const SYMLINK_MODE: u32 = 0o120_000;

/// The mode bits that have a program run as its owner or its group.
pub const SET_ID: u32 = 0o6000;

/// The most hits of a [`Search`] and entries of a [`List`].
pub const MAX_RESULTS: u32 = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Folder,
    Symlink,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Info {
    pub path: String,
    pub kind: Kind,
    pub size: u64,
    pub mode: u32,
    pub modified_ms: u64,
    pub version: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stat {
    pub path: String,
}

/// The answer is nothing unless the path is a symlink.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReadLink {
    pub path: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Read {
    pub path: String,
    pub offset: u64,
    pub length: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Contents {
    pub info: Info,
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SeekLine {
    pub path: String,
    pub line: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct List {
    pub path: String,
    pub skip: u64,
    pub limit: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub kind: Kind,
    pub size: u64,
    pub target: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listing {
    pub entries: Vec<Entry>,
    pub total: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Search {
    pub path: String,
    pub pattern: Option<String>,
    pub glob: Option<String>,
    pub limit: u32,
    /// How many lines to give on each side of a hit.
    #[serde(default)]
    pub context: u32,
    /// Whether a file's first hit is its only one.
    #[serde(default)]
    pub first_only: bool,
    /// Names and values, to be masked before a long line is cut.
    #[serde(default)]
    pub secrets: Vec<(String, String)>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hit {
    pub path: String,
    pub line: u64,
    pub text: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Found {
    pub hits: Vec<Hit>,
    /// The lines around them.
    #[serde(default)]
    pub context: Vec<Hit>,
    pub complete: bool,
    pub unreadable: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Expect {
    Anything,
    Absent,
    Version(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Action {
    Write(#[serde(with = "serde_bytes")] Vec<u8>),
    Append(#[serde(with = "serde_bytes")] Vec<u8>),
    Delete,
    /// Moves what is at this path to the change's, where nothing may be.
    RenameFrom(String),
    /// With its parents, unless it is there.
    MakeFolder,
}

impl Action {
    /// The bytes that it writes.
    pub fn data(&self) -> &[u8] {
        match self {
            Self::Write(data) | Self::Append(data) => data,
            Self::Delete | Self::RenameFrom(_) | Self::MakeFolder => &[],
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    pub expect: Expect,
    pub action: Action,
    pub mode: Option<u32>,
}

impl Change {
    /// Whether it asks for a folder to go, if the commit leaves it empty.
    pub fn prunes_folder(&self) -> bool {
        matches!(self.action, Action::Delete) && self.path.ends_with('/')
    }

    pub fn makes_symlink(&self) -> bool {
        matches!(self.action, Action::Write(_)) && self.mode == Some(SYMLINK_MODE)
    }

    pub fn writes_file(&self) -> bool {
        matches!(self.action, Action::Write(_) | Action::Append(_)) && !self.makes_symlink()
    }

    /// Its own, and the source of a rename.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        let source = if let Action::RenameFrom(source) = &self.action { Some(source) } else { None };
        source.into_iter().chain([&self.path])
    }

    /// Fails unless a file of this version, or none, is what it expects.
    pub fn check(&self, version: Option<&str>) -> Result<(), Fault> {
        let problem = match (&self.expect, version) {
            (Expect::Absent, Some(_)) => return Err(self.in_the_way()),
            (Expect::Version(_), None) => "was deleted meanwhile",
            (Expect::Version(expected), Some(version)) if expected != version => "was changed meanwhile",
            _ => return Ok(()),
        };
        Err(Fault::conflict(format!("{} {problem}.", self.path)))
    }

    /// For when something is at its path that must not be.
    pub fn in_the_way(&self) -> Fault {
        Fault::conflict(format!("{} already exists.", self.path))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Commit {
    pub changes: Vec<Change>,
    /// Whether to answer with [`Written`].
    #[serde(default)]
    pub tell_written: bool,
}

/// For each change of a [`Commit`] that wrote a file, that file's real path and its version.
pub type Written = Vec<Option<(String, String)>>;

/// Copies out. After the answer comes an [`archive`](crate::archive) of the path.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pack {
    pub path: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Packing {
    /// The bytes in all files together, for a progress bar.
    pub size: u64,
}

/// Copies in. After the answer the caller sends an [`archive`](crate::archive), and gets an
/// [`Unpacked`]. It lands at `path`, or under `name` there if `path` is a folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unpack {
    pub path: String,
    pub name: String,
}

/// The bytes that were written.
pub type Unpacked = Result<u64, Fault>;

/// Opens a folder for the keeper's history, and watches it. `dsh_sandbox::file_system::remote` has what follows the
/// answer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Follow {
    pub path: String,
}

/// Asks for a number that changes whenever anything below a folder does, even if only root can look there.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fingerprint {
    pub path: String,
}

/// Makes what tasks have left in host folders harmless and the user's own, without waiting for a quiet moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reclaim {
    /// Whether the sandbox is about to stop, so that none of its servers needs its own files any more.
    pub is_final: bool,
}
