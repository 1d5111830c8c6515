//! Worker processes. A few wait between commands, since starting one takes longer than most commands do.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Mutex;

use bytesize::ByteSize;
use dsh_sandbox::lock;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

const MAX_IDLE: usize = 2;
const LAST_WORDS_BYTES: u64 = 4096;

pub struct Workers {
    command: (PathBuf, Vec<String>),
    idle: Mutex<Vec<Worker>>,
}

/// Killed when it is dropped.
pub struct Worker {
    pub process: Child,
    pub socket: BufReader<UnixStream>,
    pub has_input: bool,
}

impl Workers {
    pub fn new(command: (PathBuf, Vec<String>)) -> Self {
        Self { command, idle: Mutex::default() }
    }

    pub fn take(&self, has_input: bool) -> io::Result<Worker> {
        while !has_input && let Some(mut worker) = lock(&self.idle).pop() {
            if let Ok(None) = worker.process.try_wait() {
                return Ok(worker);
            }
        }
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // Nothing of the host's environment, where the keys to a bucket are.
        let process = Command::new(&self.command.0)
            .args(&self.command.1)
            .env_clear()
            .stdin(if has_input { Stdio::piped() } else { Stdio::null() })
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Worker { process, socket: BufReader::new(UnixStream::from_std(ours)?), has_input })
    }

    pub fn put_back(&self, worker: Worker) {
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE && !worker.has_input {
            idle.push(worker);
        }
    }
}

impl Worker {
    /// Why a worker that stopped answering did.
    pub async fn cause_of_death(mut self, max_memory: ByteSize) -> String {
        let _ = self.process.start_kill();
        let mut last_words = Vec::new();
        if let Some(stderr) = self.process.stderr.take() {
            let _ = stderr.take(LAST_WORDS_BYTES).read_to_end(&mut last_words).await;
        }
        let last_words = String::from_utf8_lossy(&last_words);
        if last_words.contains("overflowed its stack") {
            "Killed for nesting deeper than the shell's stack allows.".to_owned()
        } else if ["memory allocation", "capacity overflow"].iter().any(|words| last_words.contains(words)) {
            format!("Killed for going over the limit max_memory ({max_memory}).")
        } else {
            let reason = last_words.lines().skip_while(|line| !line.contains("panicked")).nth(1);
            format!(
                "The shell running this command {}.",
                reason.map_or("was killed".to_owned(), |reason| format!("crashed: {reason}"))
            )
        }
    }
}
