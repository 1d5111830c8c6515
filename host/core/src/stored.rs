//! The small files that dsh keeps. Each is JSON with a `version`, and is replaced whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Fault, Result};

/// A type with a stored format.
pub trait Stored: Serialize + DeserializeOwned {
    const VERSION: u32;

    /// Nothing if the file does not exist.
    fn load(path: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let Some(bytes) = read(path)? else { return Ok(None) };
        let damaged = |error| Fault::failed(format!("{} is damaged: {error}.", path.display()));
        check_version(
            path,
            serde_json::from_slice::<Header>(&bytes).map_err(damaged)?.version,
            Self::VERSION,
        )?;
        serde_json::from_slice(&bytes).map(Some).map_err(damaged)
    }

    fn save(&self, path: &Path) -> Result<()> {
        #[derive(Serialize)]
        struct Versioned<'a, T> {
            version: u32,
            #[serde(flatten)]
            value: &'a T,
        }
        let json = serde_json::to_vec(&Versioned { version: Self::VERSION, value: self });
        replace(path, &json.map_err(io::Error::from).about(path)?)
    }
}

pub fn check_version(path: &Path, found: u32, known: u32) -> Result<()> {
    if found <= known {
        return Ok(());
    }
    let path = path.display();
    Err(Fault::unsupported(format!(
        "{path} is from a newer dsh (format {found}; this one reads {known}). Upgrade dsh."
    )))
}

/// Nothing if the file does not exist.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).about(path),
    }
}

/// Writes a file so that readers see the old one or the new one, even after a power cut.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut staged = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        staged.write_all(bytes)?;
        staged.as_file().sync_data()?;
        staged.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().about(path)
}

/// Opens a file that exists only to be locked.
pub fn lock_file(path: &Path) -> Result<File> {
    File::options().create(true).append(true).open(path).about(path)
}

/// Waits for an exclusive lock among processes, which lasts until the file is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let file = lock_file(path)?;
    file.lock().about(path)?;
    Ok(file)
}

/// SHA-256 in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Eight random hex digits.
pub fn new_id() -> Result<String> {
    let number = getrandom::u32().map_err(|error| Fault::failed(format!("No random numbers: {error}.")))?;
    Ok(format!("{number:08x}"))
}

/// Names the path in an operating-system error.
pub trait About<T> {
    fn about(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> About<T> for io::Result<T> {
    fn about(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| Fault::io(path.as_ref().display(), &error))
    }
}
