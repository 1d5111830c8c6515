//! `contents.db`: the pieces of every saved file, each once, by digest.

use std::collections::HashSet;
use std::path::PathBuf;

use rusqlite::{Connection, OptionalExtension};

use crate::database::{Content, State};
use crate::project::Project;
use crate::{Fault, Result, stored};

const VERSION: u32 = 1;

const SCHEMA: &str = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; BEGIN;
    CREATE TABLE IF NOT EXISTS pieces (digest TEXT PRIMARY KEY, data BLOB NOT NULL) STRICT; PRAGMA user_version = 1; COMMIT";

pub struct Contents {
    path: PathBuf,
    connection: Connection,
}

impl Contents {
    pub fn open(project: &Project) -> Result<Self> {
        let path = project.folder().join("contents.db");
        let contents =
            Self { connection: Connection::open(&path).map_err(|error| fault(&path, &error))?, path };
        let found = contents
            .with(|connection| connection.pragma_query_value(None, "user_version", |row| row.get(0)))?;
        stored::check_version(&contents.path, found, VERSION)?;
        contents.with(|connection| {
            connection.execute_batch(if found == 0 { SCHEMA } else { "" })?;
            connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216")
        })?;
        Ok(contents)
    }

    /// All of a saved file's bytes, unless it has more pieces than this.
    pub fn whole(&self, state: &State, most_pieces: usize) -> Result<Option<Vec<u8>>> {
        match &state.content {
            Content::Saved(pieces) if pieces.len() <= most_pieces => {
                Ok(Some(pieces.iter().map(|digest| self.get(digest)).collect::<Result<Vec<_>>>()?.concat()))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn get(&self, digest: &str) -> Result<Vec<u8>> {
        let data: Option<Vec<u8>> = self.with(|connection| {
            connection
                .prepare_cached("SELECT data FROM pieces WHERE digest = ?")?
                .query_row([digest], |row| row.get(0))
                .optional()
        })?;
        data.filter(|data| stored::digest(data) == digest)
            .ok_or_else(|| Fault::failed("its saved copy is missing or damaged"))
    }

    /// Returns its digest, unless it is new and there is no room for it. It lasts once it is committed.
    pub(super) fn put(&self, data: &[u8], max_size: u64) -> Result<Option<String>> {
        let digest = stored::digest(data);
        if self.with(|connection| {
            connection.prepare_cached("SELECT 1 FROM pieces WHERE digest = ?")?.exists([&digest])
        })? {
            return Ok(Some(digest));
        }
        self.with(|connection| {
            if connection.is_autocommit() {
                connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])
            } else {
                Ok(0)
            }
        })?;
        if self.size()? + data.len() as u64 > max_size {
            return Ok(None);
        }
        self.with(|connection| {
            connection.prepare_cached("INSERT INTO pieces VALUES (?, ?)")?.execute((&digest, data))
        })?;
        Ok(Some(digest))
    }

    pub(super) fn commit(&self) -> Result<()> {
        self.with(|connection| {
            if connection.is_autocommit() { Ok(0) } else { connection.prepare_cached("COMMIT")?.execute([]) }
        })
        .map(drop)
    }

    /// In bytes. SQLite's pages have 4 KiB unless it is told otherwise.
    pub(super) fn size(&self) -> Result<u64> {
        let pages: u32 = self.with(|connection| {
            connection.prepare_cached("PRAGMA page_count")?.query_row([], |row| row.get(0))
        })?;
        Ok(u64::from(pages) * 4096)
    }

    /// With what each takes beside its data.
    pub(super) fn size_of(&self, digests: &HashSet<String>) -> Result<u64> {
        self.with(|connection| {
            let mut size = connection
                .prepare("SELECT coalesce(sum(length(data) + 200), 0) FROM pieces WHERE digest = ?")?;
            digests
                .iter()
                .map(|digest| size.query_row([digest], |row| row.get::<_, u32>(0)).map(u64::from))
                .sum()
        })
    }

    pub(super) fn keep_only(&self, needed: &HashSet<String>) -> Result<()> {
        self.commit()?;
        self.with(|connection| {
            let transaction = connection.unchecked_transaction()?;
            let all: Vec<String> = transaction
                .prepare("SELECT digest FROM pieces")?
                .query_map([], |row| row.get(0))?
                .collect::<Result<_, _>>()?;
            for digest in all.iter().filter(|digest| !needed.contains(*digest)) {
                transaction.prepare_cached("DELETE FROM pieces WHERE digest = ?")?.execute([digest])?;
            }
            transaction.commit()?;
            // It frees a page for each row that is asked of it.
            connection
                .prepare("PRAGMA incremental_vacuum")?
                .query_map([], |_| Ok(()))?
                .try_for_each(|row| row)?;
            connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        })
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&self.connection).map_err(|error| fault(&self.path, &error))
    }
}

fn fault(path: &std::path::Path, error: &rusqlite::Error) -> Fault {
    Fault::failed(format!("Cannot use {}: {error}.", path.display()))
}
