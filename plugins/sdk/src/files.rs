//! Files in the sandbox. Capability: `files`.
//!
//! [`Project`] has the everyday operations; the functions here are the whole interface.

use crate::{Error, ErrorKind, Project, Result, Value, json};

pub use crate::bindings::dsh::plugin::files::{
    Action, Change, Contents, Entry, Expect, Found, Hit, Info, Kind, Link, Listing, Query, Renaming,
    SearchOptions, Step, commit, commit_steps, has_unknown_changes, list, mark_known, read, read_link,
    search, search_with, seek_line, stat,
};

/// The most bytes that one read returns, and that one commit carries.
pub const MAX_BYTES: u64 = 32 << 20;

/// The mode with which a write makes a symlink.
pub const SYMLINK_MODE: u32 = 0o120_000;

/// The most names that [`Project::list`] gives.
pub const MAX_ENTRIES: u64 = 100_000;

const ENTRIES_PER_PAGE: u32 = 10_000;
const DEFAULT_HITS: u32 = 1000;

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

    /// Lists a whole folder, by name. Symlinks are not followed.
    pub fn list(&self, path: &str) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        loop {
            let page = list(self, path, entries.len() as u64, ENTRIES_PER_PAGE)?;
            if page.total > MAX_ENTRIES {
                let message = format!("{path} has more than {MAX_ENTRIES} names. Use a command instead.");
                return Err(Error::new(ErrorKind::Limit, message));
            }
            let is_exhausted = page.entries.is_empty();
            entries.extend(page.entries);
            if is_exhausted || entries.len() as u64 >= page.total {
                return Ok(entries);
            }
        }
    }

    /// Describes what a path leads to, if it exists.
    pub fn stat(&self, path: &str) -> Result<Option<Info>> {
        match stat(self, path) {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// Searches by content, by name or both.
    pub fn search(&self, query: &Query) -> Result<Found> {
        search(self, query)
    }

    /// Moves a file, a symlink or a folder to a path that does not exist.
    pub fn rename(&self, source: &str, destination: &str) -> Result<()> {
        let renaming = Renaming { source: source.to_owned(), destination: destination.to_owned() };
        commit_steps(self, &[Step::Rename(renaming)])
    }

    /// Makes a folder and its parents, unless it is there.
    pub fn mkdir(&self, path: &str) -> Result<()> {
        commit_steps(self, &[Step::MakeFolder(path.to_owned())])
    }

    /// Makes a symlink at `path` that points to `target`.
    pub fn symlink(&self, path: &str, target: &str) -> Result<()> {
        commit_steps(self, &[Step::MakeLink(Link { path: path.to_owned(), target: target.to_owned() })])
    }
}

impl Query {
    /// Up to 1,000 lines in the working directory that match a regular expression, or files if it is empty.
    pub fn new(pattern: &str) -> Self {
        let pattern = (!pattern.is_empty()).then(|| pattern.to_owned());
        Self { path: ".".to_owned(), pattern, glob: None, limit: DEFAULT_HITS }
    }
}

impl Kind {
    /// The word that scripts get.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Folder => "folder",
            Self::Symlink => "symlink",
            Self::Other => "other",
        }
    }
}

impl Entry {
    /// The entry as scripts get it.
    pub fn to_json(&self) -> Value {
        json!({ "name": self.name, "kind": self.kind.as_str(), "size": self.size, "target": self.target })
    }
}

impl Info {
    /// The facts as scripts get them.
    pub fn to_json(&self) -> Value {
        json!({
            "path": self.path,
            "kind": self.kind.as_str(),
            "size": self.size,
            "mode": self.mode,
            "modified_ms": self.modified_ms,
        })
    }
}

impl Found {
    /// The hits as scripts get them.
    pub fn to_json(&self) -> Value {
        let hit = |hit: &Hit| json!({ "path": hit.path, "line": hit.line, "text": hit.text });
        json!({ "hits": self.hits.iter().map(hit).collect::<Value>(), "complete": self.complete })
    }
}
