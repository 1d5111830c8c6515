//! A project's SQLite database, or the host's, which servers, commands and the keeper all write at once.

mod changes;
mod checkpoints;
mod imports;
mod integrity;
mod known_files;
mod notices;
mod query;
mod restores;
mod states;
mod store;
mod suspended;
mod tasks;
mod trail;
mod tunnels;
mod wal;
mod words;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use changes::{Cause, Net, Origin, Record};
pub use checkpoints::Checkpoint;
use dsh_base::{Fault, Result, lock, versioned};
use dsh_protocol::secrets::Mask;
pub use imports::PastEntry;
pub use notices::Notice;
pub use query::{Filter, NOTE_TYPES, Page, RecordedEntry, Tally};
pub use restores::{Journal, Step};
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, ToSql, TransactionBehavior};
pub use states::{Change, Content, FileState, Known, Omission};
pub use trail::{Author, Entry, Intent, Seq};
pub use tunnels::{Exposure, Tunnel};
pub use wal::sync_log;

const VERSION: u32 = 2;

/// How long to wait for another writer.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_micros(200);

/// How often, while waiting, to look whether that writer has been suspended.
const ATTEMPTS_PER_LOOK: i32 = 250;

#[derive(Clone)]
pub struct Database {
    file: Arc<DatabaseFile>,
    /// For all text that goes in through this handle.
    mask: Mask,
}

struct DatabaseFile {
    path: PathBuf,
    connection: Mutex<Connection>,
    /// Events that go in ahead of the next write, in its transaction.
    backlog: Mutex<Vec<trail::Event>>,
    log: Arc<wal::LogCopier>,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = connect(path, OpenFlags::default()).map_err(|error| fault(path, &error))?;
        let connection = Mutex::new(connection);
        let backlog = Mutex::default();
        let file = Arc::new(DatabaseFile { path: path.to_owned(), connection, backlog, log: Arc::default() });
        let database = Self { file, mask: Mask::default() };
        let version =
            |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get(0));
        let found: u32 = database.read(version)?;
        versioned::check_version(path, found, VERSION)?;
        // Safe against a kill; a power cut may cost the last entries.
        database.read(|connection| {
            connection.execute_batch(&format!("PRAGMA synchronous = NORMAL; {}", wal::PRAGMAS))
        })?;
        if found < VERSION {
            database.read(enter_wal_mode)?;
            // Another process may have got there first.
            database.write(|transaction| {
                let script = match version(transaction)? {
                    0 => include_str!("schema.sql"),
                    1 => include_str!("upgrade-from-1.sql"),
                    _ => return Ok(()),
                };
                transaction.execute_batch(&format!("{script}PRAGMA user_version = {VERSION}"))
            })?;
        }
        Ok(database)
    }

    /// Has all that is written outlast a power cut.
    pub fn sync(&self) -> Result<()> {
        sync_log(&self.file.path)
    }

    pub fn masking(self, mask: &Mask) -> Self {
        Self { mask: mask.clone(), ..self }
    }

    pub fn mark<T: FromSql>(&self, name: &str) -> Result<Option<T>> {
        self.read(|connection| mark(connection, name))
    }

    pub fn set_mark(&self, name: &str, value: impl ToSql) -> Result<()> {
        self.write(|connection| set_mark(connection, name, value))
    }

    fn read<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        suspended::will_use(&self.file.path);
        work(&lock(&self.file.connection)).map_err(|error| fault(&self.file.path, &error))
    }

    /// For a read that may be slow, on a connection of its own so that it holds up no write.
    fn scan<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let connection = connect(&self.file.path, OpenFlags::SQLITE_OPEN_READ_ONLY);
        connection.and_then(|connection| work(&connection)).map_err(|error| fault(&self.file.path, &error))
    }

    fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        suspended::will_use(&self.file.path);
        let attempt = || {
            let mut connection = lock(&self.file.connection);
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut backlog = lock(&self.file.backlog);
            backlog.iter().try_for_each(|event| event.append(&transaction))?;
            let value = work(&transaction)?;
            transaction.commit()?;
            backlog.clear();
            self.file.log.note_write(&self.file.path);
            Ok(value)
        };
        attempt().map_err(|error| fault(&self.file.path, &error))
    }
}

fn mark<T: FromSql>(connection: &Connection, name: &str) -> rusqlite::Result<Option<T>> {
    connection
        .prepare_cached("SELECT value FROM marks WHERE name = ?")?
        .query_row([name], |row| row.get(0))
        .optional()
}

fn set_mark(connection: &Connection, name: &str, value: impl ToSql) -> rusqlite::Result<()> {
    connection.prepare_cached("INSERT OR REPLACE INTO marks VALUES (?, ?)")?.execute((name, value)).map(drop)
}

fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    suspended::will_use(path);
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.set_prepared_statement_cache_capacity(48);
    // SQLite's own handler sleeps for milliseconds, and a write takes microseconds.
    connection.busy_handler(Some(|attempts: i32| {
        std::thread::sleep(RETRY_PAUSE);
        if attempts % ATTEMPTS_PER_LOOK == ATTEMPTS_PER_LOOK - 1 {
            suspended::let_holder_finish();
        }
        RETRY_PAUSE * attempts.unsigned_abs() < PATIENCE
    }))?;
    Ok(connection)
}

/// SQLite does not wait for others when it changes the mode.
fn enter_wal_mode(connection: &Connection) -> rusqlite::Result<()> {
    let started = Instant::now();
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && started.elapsed() < PATIENCE =>
            {
                std::thread::sleep(RETRY_PAUSE);
            }
            done => return done,
        }
    }
}

fn fault(path: &Path, error: &rusqlite::Error) -> Fault {
    Fault::failed(format!(
        "Cannot use the trail in {}: {error}. dsh does nothing that it cannot record.",
        path.display()
    ))
}
