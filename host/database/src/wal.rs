//! Copying SQLite's write-ahead log into the database, which SQLite calls a checkpoint. It waits for the disk twice,
//! and left to itself SQLite has a commit do it. Here a thread does, in a pause if there is one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use dsh_base::files::About;
use rusqlite::{Connection, OpenFlags};

/// After this many writes the log is copied in the next pause, and after this many even if there is none.
const SOON: u32 = 100;
const LATEST: u32 = 1200;

const PAUSE: Duration = Duration::from_millis(100);

/// For a log that grows by a few large writes, or by processes too short-lived to copy it: 10,000 pages are 40 MB.
pub const PRAGMAS: &str = "PRAGMA wal_autocheckpoint = 10000; PRAGMA journal_size_limit = 33554432";

/// Readers and writers keep the log from starting over, and are waited for this often, a millisecond each time.
const ATTEMPTS: usize = 20;

#[derive(Default)]
pub struct LogCopier {
    /// By this process, since the log was last copied.
    writes: AtomicU32,
    is_running: AtomicBool,
}

impl LogCopier {
    pub fn note_write(self: &Arc<Self>, database: &Path) {
        if self.writes.fetch_add(1, Relaxed) >= SOON && !self.is_running.swap(true, Relaxed) {
            let copier = self.clone();
            let database = database.to_owned();
            let thread =
                std::thread::Builder::new().name("wal".to_owned()).spawn(move || copier.run(database));
            self.is_running.fetch_and(thread.is_ok(), Relaxed);
        }
    }

    fn run(&self, database: PathBuf) {
        let mut before = 0;
        while let now = self.writes.load(Relaxed)
            && now != before
            && now < LATEST
        {
            before = now;
            std::thread::sleep(PAUSE);
        }
        // Whatever keeps it from working fails the next write too, which says so.
        let _ = copy(&database);
        self.writes.store(0, Relaxed);
        self.is_running.store(false, Relaxed);
    }
}

/// Waits until the log is on the disk. SQLite holds no lock on that file, so closing it here drops none.
pub fn sync_log(database: &Path) -> dsh_base::Result<()> {
    let log = database.with_extension("db-wal");
    match std::fs::File::open(&log) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        opened => opened.and_then(|file| file.sync_data()).about(log),
    }
}

fn copy(database: &Path) -> rusqlite::Result<()> {
    let connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(Duration::ZERO)?;
    connection.execute_batch(&format!("PRAGMA synchronous = NORMAL; {PRAGMAS}"))?;
    let is_busy = |mode| {
        connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get::<_, bool>(0))
    };
    // The bulk goes while others write on. They wait only for what they have added meanwhile.
    is_busy("PASSIVE")?;
    for _ in 0..ATTEMPTS {
        if !is_busy("RESTART")? {
            // The first write to a log that starts over waits for the disk once more.
            return crate::set_mark(&connection, "log_copied_ms", dsh_base::now_ms() as i64);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::Database;

    /// How many pages the log holds. A mere look copies none.
    fn logged(database: &Database) -> u32 {
        database
            .read(|connection| connection.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get(1)))
            .unwrap()
    }

    fn until(mut holds: impl FnMut() -> bool) {
        let started = Instant::now();
        while !holds() {
            assert!(started.elapsed() < Duration::from_secs(180));
            std::thread::yield_now();
        }
    }

    #[test]
    fn the_log_starts_over_in_a_pause_and_without_one() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::open(&folder.path().join("db")).unwrap();
        database.read(|connection| connection.execute_batch("PRAGMA wal_autocheckpoint = 0")).unwrap();
        let mut count = 0;
        let mut write = || {
            count += 1;
            database.set_mark("count", count).unwrap();
        };
        (0..=SOON).for_each(|_| write());
        until(|| logged(&database) < SOON);

        let mut longest = 0;
        until(|| {
            write();
            let now = logged(&database);
            now < std::mem::replace(&mut longest, now)
        });
        assert_eq!(database.mark("count").unwrap(), Some(count));
    }
}
