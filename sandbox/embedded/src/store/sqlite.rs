//! Files in a SQLite database, on disk or in memory. Each edit is one transaction.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use bytesize::ByteSize;
use dsh_protocol::files::Kind;
use dsh_sandbox::file_system::{Edit, FileSystem, Node};
use dsh_sandbox::{epoch_ms, lock, now_ms};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, params};

use super::{require_empty, text, text_of};
use crate::paths::split;

const VERSION: u32 = 1;

const PIECE: usize = 256 << 10;

/// So that a runaway command cannot fill the host's disk or memory.
const MAX_ON_DISK: ByteSize = ByteSize::gib(16);
const MAX_IN_MEMORY: ByteSize = ByteSize::mib(512);
const PAGE: u64 = 4096;

const NODE: &str = "SELECT kind, size, mode, modified_ms, id, writes, target, name FROM nodes";

/// The nodes below the folder `?1`. The character `0` is the one after `/`.
const BELOW: &str = "(folder = ?1 OR (folder >= ?1 || '/' AND folder < ?1 || '0'))";

pub struct Sqlite {
    connection: Mutex<Connection>,
    capacity: ByteSize,
}

impl Sqlite {
    /// Without a path, in memory.
    pub fn open(path: Option<&Path>) -> io::Result<Self> {
        let connection =
            path.map_or_else(Connection::open_in_memory, Connection::open).map_err(io::Error::other)?;
        let capacity = if path.is_some() { MAX_ON_DISK } else { MAX_IN_MEMORY };
        let store = Self { connection: Mutex::new(connection), capacity };
        let found: u32 =
            store.with(|connection| connection.pragma_query_value(None, "user_version", |row| row.get(0)))?;
        if found > VERSION {
            return Err(io::Error::other(format!(
                "It is from a newer dsh (format {found}; this one reads {VERSION}). Upgrade dsh"
            )));
        }
        store.with(|connection| {
            // Safe against a kill; a power cut may cost the last edits.
            connection.execute_batch(&format!(
                "PRAGMA page_size = {PAGE}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; \
                 PRAGMA foreign_keys = ON;
                 PRAGMA journal_size_limit = 16777216; PRAGMA max_page_count = {}",
                capacity.0 / PAGE
            ))?;
            match found {
                0 => connection.execute_batch(&format!(
                    "BEGIN; {} PRAGMA user_version = {VERSION}; COMMIT",
                    include_str!("schema.sql")
                )),
                _ => Ok(()),
            }
        })?;
        Ok(store)
    }

    /// Has this connection write zeros over what it deletes.
    pub fn erase_what_is_removed(&self) -> io::Result<()> {
        self.with(|connection| connection.execute_batch("PRAGMA secure_delete = ON"))
    }

    pub fn empty_log(&self) -> io::Result<()> {
        self.with(|connection| connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"))
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> io::Result<T> {
        work(&mut lock(&self.connection)).map_err(|error| match error.sqlite_error_code() {
            _ if matches!(error, rusqlite::Error::QueryReturnedNoRows) => io::ErrorKind::NotFound.into(),
            Some(ErrorCode::DiskFull) => io::Error::new(
                io::ErrorKind::StorageFull,
                format!("No space left: this storage holds {} at most, if the host has room", self.capacity),
            ),
            _ => io::Error::other(format!("The file store failed: {error}")),
        })
    }
}

impl FileSystem for Sqlite {
    fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        let path = text_of(path)?;
        if path.is_empty() {
            return Ok(Some(Node::folder()));
        }
        self.with(|connection| {
            let mut find = connection.prepare_cached(&format!("{NODE} WHERE folder = ? AND name = ?"))?;
            find.query_row(split(path), node).optional()
        })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Node)>> {
        let path = text_of(folder)?;
        self.with(|connection| {
            let mut all = connection.prepare_cached(&format!("{NODE} WHERE folder = ?"))?;
            all.query_map([path], |row| Ok((folder.join(row.get_ref("name")?.as_str()?), node(row)?)))?
                .collect()
        })
    }

    fn read(&self, path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let path = text_of(path)?;
        let clamp = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        let first = clamp(offset);
        let end = clamp(offset.saturating_add(length));
        self.with(|connection| {
            let mut pieces = connection.prepare_cached(
                "SELECT start, data FROM pieces WHERE node = ?1 AND start < ?3
                 AND start >= (SELECT max(start) FROM pieces WHERE node = ?1 AND start <= ?2) ORDER BY start",
            )?;
            let mut rows = pieces.query((id_of(connection, path)?, first, end))?;
            let mut data = Vec::new();
            while let Some(row) = rows.next()? {
                let start: i64 = row.get(0)?;
                let piece = row.get_ref(1)?.as_blob()?;
                let within = |at: i64| (at - start).clamp(0, piece.len() as i64) as usize;
                data.extend(&piece[within(first)..within(end)]);
            }
            Ok(data)
        })
    }

    fn edit(&self, path: &Path, edit: Edit<'_>) -> io::Result<()> {
        match edit {
            Edit::Remove => require_empty(self, path)?,
            Edit::Link(other) | Edit::Rename(other) => _ = text(other)?,
            _ => {}
        }
        let path = text_of(path)?;
        self.with(|connection| {
            let transaction = connection.transaction()?;
            apply(&transaction, path, edit)?;
            transaction.commit()
        })
    }

    fn is_atomic(&self) -> bool {
        true
    }
}

fn apply(connection: &Connection, path: &str, edit: Edit<'_>) -> rusqlite::Result<()> {
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| {
        connection.prepare_cached(sql)?.execute(values).map(drop)
    };
    let (folder, name) = split(path);
    let now = now_ms() as i64;
    let make = |kind: &str, mode: u32, target: Option<&str>| {
        let size = target.map_or(0, str::len) as i64;
        run(
            "INSERT INTO nodes VALUES (NULL, ?, ?, ?, ?, ?, ?, 0, ?)",
            params![folder, name, kind, size, mode, now, target],
        )
    };
    match edit {
        Edit::Write(data) | Edit::WritePrivate(data) | Edit::Append(data) => {
            let id = match id_of(connection, path).optional()? {
                Some(id) => id,
                None => make("file", 0o644, None).map(|()| connection.last_insert_rowid())?,
            };
            let mut size: i64 = 0;
            match edit {
                Edit::Write(_) | Edit::WritePrivate(_) => {
                    run("DELETE FROM pieces WHERE node = ?", params![id])?
                }
                _ => {
                    size = connection
                        .prepare_cached("SELECT size FROM nodes WHERE id = ?")?
                        .query_row([id], |row| row.get(0))?
                }
            }
            for piece in data.chunks(PIECE) {
                run("INSERT INTO pieces VALUES (?, ?, ?)", params![id, size, piece])?;
                size += piece.len() as i64;
            }
            run(
                "UPDATE nodes SET size = ?, modified_ms = ?, writes = writes + 1 WHERE id = ?",
                params![size, now, id],
            )
        }
        Edit::MakeFolder => make("folder", 0o755, None),
        Edit::Link(target) => make("symlink", 0o777, Some(&String::from_utf8_lossy(target))),
        Edit::Remove | Edit::RemoveAll => {
            run(&format!("DELETE FROM nodes WHERE {BELOW}"), params![path])?;
            run("DELETE FROM nodes WHERE folder = ? AND name = ?", params![folder, name])
        }
        Edit::Rename(to) => {
            let to = &*String::from_utf8_lossy(to);
            apply(connection, to, Edit::RemoveAll)?;
            let (new_folder, new_name) = split(to);
            run(
                &format!("UPDATE nodes SET folder = ?2 || substr(folder, length(?1) + 1) WHERE {BELOW}"),
                params![path, to],
            )?;
            run(
                "UPDATE nodes SET folder = ?, name = ? WHERE folder = ? AND name = ?",
                params![new_folder, new_name, folder, name],
            )
        }
        Edit::SetMode(mode) => {
            run("UPDATE nodes SET mode = ? WHERE folder = ? AND name = ?", params![mode, folder, name])
        }
        Edit::SetTime(time) => run(
            "UPDATE nodes SET modified_ms = ? WHERE folder = ? AND name = ?",
            params![epoch_ms(time) as i64, folder, name],
        ),
    }
}

fn id_of(connection: &Connection, path: &str) -> rusqlite::Result<i64> {
    connection
        .prepare_cached("SELECT id FROM nodes WHERE folder = ? AND name = ?")?
        .query_row(split(path), |row| row.get(0))
}

fn node(row: &Row<'_>) -> rusqlite::Result<Node> {
    let number = |column: usize| row.get::<_, i64>(column).map(|number| number as u64);
    let kind = match row.get_ref(0)?.as_str()? {
        "file" => Kind::File,
        "folder" => Kind::Folder,
        _ => Kind::Symlink,
    };
    let version = format!("{:x}-{:x}-{:x}", number(4)?, number(5)?, number(3)?);
    Ok(Node { target: row.get(6)?, ..Node::new(kind, row.get(2)?, number(1)?, number(3)?, version) })
}
