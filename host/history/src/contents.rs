//! `contents.db`: the pieces of every saved file, each once, by digest.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::PathBuf;

use dsh_base::{Fault, Result, ids, versioned};
use dsh_database::{Content, FileState};
use dsh_project::Project;
use rusqlite::{Connection, OptionalExtension};

const VERSION: u32 = 1;

const SCHEMA: &str = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; BEGIN;
    CREATE TABLE IF NOT EXISTS pieces (digest TEXT PRIMARY KEY, data BLOB NOT NULL) STRICT; PRAGMA user_version = 1; \
    COMMIT";

const PAGE: u64 = 4096;

/// What a piece takes beside its data, about.
pub(crate) const OVERHEAD: u64 = 200;

/// The write-ahead log holds a whole transaction, and counts towards the cap.
const MAX_BATCH: u64 = 4 << 20;

pub struct Contents {
    path: PathBuf,
    connection: Connection,
    /// How many bytes may wait in one transaction, and how many do.
    max_batch: u64,
    waiting: Cell<u64>,
}

/// What became of a piece.
pub(crate) enum Put {
    Known(String),
    New(String),
    NoRoom,
}

impl Contents {
    pub fn open(project: &Project) -> Result<Self> {
        let path = project.folder().join("contents.db");
        let connection = Connection::open(&path).map_err(|error| fault(&path, &error))?;
        let contents = Self { path, connection, max_batch: MAX_BATCH, waiting: Cell::new(0) };
        let found = contents
            .with(|connection| connection.pragma_query_value(None, "user_version", |row| row.get(0)))?;
        versioned::check_version(&contents.path, found, VERSION)?;
        contents.with(|connection| {
            connection.execute_batch(if found == 0 { SCHEMA } else { "" })?;
            connection.execute_batch("PRAGMA synchronous = NORMAL")
        })?;
        Ok(contents)
    }

    /// Keeps the write-ahead log small beside a store of this size.
    pub(crate) fn fit_log_to(&mut self, max_size: u64) -> Result<()> {
        let batch = (max_size / 32).clamp(16 * PAGE, MAX_BATCH);
        self.max_batch = batch;
        let pragmas = format!(
            "PRAGMA wal_autocheckpoint = {}; PRAGMA journal_size_limit = {}",
            batch / PAGE,
            2 * batch
        );
        self.with(|connection| connection.execute_batch(&pragmas))
    }

    /// All of a saved file's bytes, unless it has more pieces than this.
    pub fn whole(&self, state: &FileState, most_pieces: usize) -> Result<Option<Vec<u8>>> {
        match &state.content {
            Content::Saved(pieces) if pieces.len() <= most_pieces => {
                Ok(Some(pieces.iter().map(|digest| self.get(digest)).collect::<Result<Vec<_>>>()?.concat()))
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn get(&self, digest: &str) -> Result<Vec<u8>> {
        let data: Option<Vec<u8>> = self.with(|connection| {
            connection
                .prepare_cached("SELECT data FROM pieces WHERE digest = ?")?
                .query_row([digest], |row| row.get(0))
                .optional()
        })?;
        data.filter(|data| ids::digest(data) == digest)
            .ok_or_else(|| Fault::failed("its saved copy is missing or damaged"))
    }

    pub(crate) fn has(&self, digest: &str) -> Result<bool> {
        self.with(|connection| {
            connection.prepare_cached("SELECT 1 FROM pieces WHERE digest = ?")?.exists([digest])
        })
    }

    pub(crate) fn holds(&self, state: &FileState) -> Result<bool> {
        let Content::Saved(pieces) = &state.content else { return Ok(true) };
        pieces.iter().try_fold(true, |so_far, digest| Ok(so_far && self.has(digest)?))
    }

    /// A commit alone does not wait for the disk.
    pub(crate) fn sync(&self) -> Result<()> {
        self.commit().and_then(|()| dsh_database::sync_log(&self.path))
    }

    /// A new piece lasts once it is committed.
    pub(crate) fn put(&self, data: &[u8], max_size: u64) -> Result<Put> {
        let digest = ids::digest(data);
        if self.has(&digest)? {
            return Ok(Put::Known(digest));
        }
        if self.size()? + data.len() as u64 > max_size {
            return Ok(Put::NoRoom);
        }
        self.with(|connection| {
            if connection.is_autocommit() {
                connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
            }
            connection.prepare_cached("INSERT INTO pieces VALUES (?, ?)")?.execute((&digest, data))
        })?;
        self.waiting.update(|waiting| waiting + data.len() as u64 + OVERHEAD);
        if self.waiting.get() >= self.max_batch {
            self.commit()?;
        }
        Ok(Put::New(digest))
    }

    /// For pieces that nothing refers to.
    pub(crate) fn take_back(&self, digests: &[String]) -> Result<()> {
        self.with(|connection| {
            let mut delete = connection.prepare_cached("DELETE FROM pieces WHERE digest = ?")?;
            digests.iter().try_for_each(|digest| delete.execute([digest]).map(drop))
        })
    }

    pub(crate) fn commit(&self) -> Result<()> {
        self.waiting.set(0);
        self.with(|connection| {
            if connection.is_autocommit() { Ok(0) } else { connection.prepare_cached("COMMIT")?.execute([]) }
        })
        .map(drop)
    }

    /// The bytes in use.
    pub(crate) fn size(&self) -> Result<u64> {
        let pages = |pragma: &str| -> Result<u32> {
            self.with(|connection| connection.prepare_cached(pragma)?.query_row([], |row| row.get(0)))
        };
        Ok(u64::from(pages("PRAGMA page_count")? - pages("PRAGMA freelist_count")?) * PAGE)
    }

    pub(crate) fn size_of(&self, digests: &HashSet<String>) -> Result<u64> {
        self.with(|connection| {
            let mut size =
                connection.prepare("SELECT coalesce(sum(length(data)), 0) FROM pieces WHERE digest = ?")?;
            let of = |digest| {
                size.query_row([digest], |row| row.get::<_, u32>(0)).map(|size| u64::from(size) + OVERHEAD)
            };
            digests.iter().map(of).sum()
        })
    }

    pub(crate) fn keep_only(&self, needed: &HashSet<String>) -> Result<()> {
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
