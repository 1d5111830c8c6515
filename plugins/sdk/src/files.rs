//! Files in the sandbox. Capability: `files`.
//!
//! [`Project`] has the everyday operations; the functions here are the whole interface.

use crate::{Error, ErrorKind, Project, Result};

pub use crate::bindings::dsh::plugin::files::{
    Action, Change, Contents, Entry, Expect, Found, Hit, Info, Kind, Listing, Query, commit,
    has_unknown_changes, list, mark_known, read, read_link, search, seek_line, stat,
};

/// The most bytes that one read returns, and that one commit carries.
pub const MAX_BYTES: u64 = 32 << 20;

/// The mode with which a write makes a symlink.
pub const SYMLINK_MODE: u32 = 0o120_000;

/// Reads a whole file together with the version to expect when committing a change to it.
pub fn read_all(project: &Project, path: &str) -> Result<Contents> {
    let contents = read(project, path, 0, MAX_BYTES)?;
    if contents.info.size > MAX_BYTES {
        let message = format!(
            "{path} has {} bytes; the limit for handling a whole file is {MAX_BYTES}. Use a command instead.",
            contents.info.size
        );
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok(contents)
}

impl Project {
    /// Reads a whole file.
    pub fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        Ok(read_all(self, path)?.data)
    }

    /// Reads a whole UTF-8 file.
    pub fn read_text(&self, path: &str) -> Result<String> {
        String::from_utf8(self.read_file(path)?)
            .map_err(|_| Error::invalid(format!("{path} is not UTF-8 text.")))
    }

    /// Creates or replaces a file, making its parent folders.
    pub fn write_file(&self, path: &str, content: impl Into<Vec<u8>>) -> Result<()> {
        let action = Action::Write(content.into());
        commit(self, &[Change { path: path.to_owned(), expect: Expect::Anything, action, mode: None }])
    }
}
