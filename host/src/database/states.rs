//! The workspace as it was last seen, and recording how it has changed. Paths are relative to it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dsh_protocol::files::Kind;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Row, ToSql};
use serde::{Deserialize, Serialize};

use super::Database;
use crate::Result;

/// What is at a path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub kind: Kind,
    pub mode: u32,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// The digests of its pieces. A symlink's content is its target, and a folder has none.
    Saved(Vec<String>),
    /// With what tells one version of it from another.
    LeftOut(Omission, String),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    Skipped,
    TooLarge,
    StorageFull,
    Unreadable,
    Special,
}

#[derive(Clone)]
pub struct Known {
    pub state: State,
    pub stamp: String,
}

/// The states may be equal, if only the stamp is new.
pub struct Change {
    pub path: PathBuf,
    pub before: Option<State>,
    pub after: Option<Known>,
}

impl State {
    pub fn omission(&self) -> Option<Omission> {
        match self.content {
            Content::Saved(_) => None,
            Content::LeftOut(why, _) => Some(why),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }
}

impl Omission {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Skipped => "dependency and build folders are not saved",
            Self::TooLarge => "it is over the size that is saved",
            Self::StorageFull => "there was no room to save it",
            Self::Unreadable => "dsh could not read it",
            Self::Special => "pipes, sockets and devices are not saved",
        }
    }
}

impl Database {
    pub fn known(&self, path: &Path) -> Result<Option<Known>> {
        self.read(|connection| {
            let mut find =
                connection.prepare_cached("SELECT state, stamp FROM files WHERE folder = ? AND name = ?")?;
            find.query_row(key(path), known).optional()
        })
    }

    pub fn known_in(&self, folder: &Path) -> Result<Vec<(PathBuf, Known)>> {
        self.read(|connection| {
            let mut all =
                connection.prepare_cached("SELECT state, stamp, name FROM files WHERE folder = ?")?;
            all.query_map([bytes(folder)], |row| Ok((folder.join(path(row, 2)?), known(row)?)))?.collect()
        })
    }

    /// Takes in what was seen, and records no change.
    pub fn learn(&self, changes: &[Change]) -> Result<()> {
        self.write(|connection| learn(connection, changes))
    }

    /// The digests of the present files' content, and of what the checkpoints from this number on need.
    pub fn needed_content(&self, from: i64) -> Result<HashSet<String>> {
        self.scan(|connection| {
            let mut states = connection.prepare("SELECT state FROM files UNION ALL SELECT before FROM changes WHERE coalesce(checkpoint, 0) >= ?1 UNION ALL SELECT after FROM changes WHERE coalesce(checkpoint, 0) >= ?1")?;
            let mut needed = HashSet::new();
            for state in states.query_map([from], |row| row.get(0))? {
                if let Some(State { content: Content::Saved(pieces), .. }) = state? {
                    needed.extend(pieces);
                }
            }
            Ok(needed)
        })
    }
}

pub(super) fn learn(connection: &Connection, changes: &[Change]) -> rusqlite::Result<()> {
    for Change { path, after, .. } in changes {
        let (folder, name) = key(path);
        match after {
            Some(Known { state, stamp }) => connection
                .prepare_cached("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)")?
                .execute((folder, name, state, stamp))?,
            None => connection
                .prepare_cached("DELETE FROM files WHERE folder = ? AND name = ?")?
                .execute((folder, name))?,
        };
    }
    Ok(())
}

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub(super) fn path(row: &Row<'_>, column: usize) -> rusqlite::Result<PathBuf> {
    Ok(OsStr::from_bytes(row.get_ref(column)?.as_blob()?).into())
}

fn key(path: &Path) -> (&[u8], &[u8]) {
    (path.parent().map(bytes).unwrap_or_default(), path.file_name().unwrap_or_default().as_bytes())
}

fn known(row: &Row<'_>) -> rusqlite::Result<Known> {
    Ok(Known { state: row.get(0)?, stamp: row.get(1)? })
}

impl ToSql for State {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        let json = serde_json::to_string(self)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        parameter.assign_transient_text(json)
    }
}

impl FromSql for State {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map_err(|error| FromSqlError::Other(error.into()))
    }
}
