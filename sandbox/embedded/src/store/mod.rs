//! Where files are kept. A store knows nothing of limits, mounts or following symlinks.

mod s3;
mod sqlite;

use std::io;
use std::path::Path;

use dsh_sandbox::file_system::FileSystem;
pub use s3::Bucket;
pub(crate) use s3::S3;
use serde::{Deserialize, Serialize};
pub(crate) use sqlite::Sqlite;

/// What holds a project's workspace, unless a host folder does.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Storage {
    #[default]
    Sqlite,
    Memory,
    S3(Bucket),
}

impl std::str::FromStr for Storage {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("s3://")) {
            ("sqlite", _) => Ok(Self::Sqlite),
            ("memory", _) => Ok(Self::Memory),
            (_, Some(place)) => {
                let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
                Bucket::new(Some(name).filter(|name| !name.is_empty()), prefix, None, None).map(Self::S3)
            }
            _ => Err("the storages are sqlite, memory and s3://BUCKET/PREFIX".to_owned()),
        }
    }
}

impl std::fmt::Display for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sqlite => f.write_str("sqlite"),
            Self::Memory => f.write_str("memory"),
            Self::S3(bucket) => bucket.fmt(f),
        }
    }
}

/// Whatever the shell and the tools make has a name in UTF-8.
fn text(path: &[u8]) -> io::Result<&str> {
    str::from_utf8(path).map_err(|_| io::ErrorKind::InvalidFilename.into())
}

fn text_of(path: &Path) -> io::Result<&str> {
    text(path.as_os_str().as_encoded_bytes())
}

/// For `Edit::Remove`, which takes nothing with it.
fn require_empty(store: &impl FileSystem, path: &Path) -> io::Result<()> {
    if store.list(path)?.is_empty() { Ok(()) } else { Err(io::ErrorKind::DirectoryNotEmpty.into()) }
}
