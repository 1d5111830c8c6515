//! What every kind of sandbox does alike, whether its commands are processes in a container or run
//! in the embedded shell: it keeps tasks, their logs and sessions, it searches, and it shows
//! its files through one trait.

pub mod attached;
pub mod file_system;
pub mod lines;
mod log;
pub mod renames;
pub mod search;
pub mod sessions;
mod task;
mod task_table;

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use dsh_protocol::mux::Channel;
use dsh_protocol::{Answer, Call, Fault, message};
use tokio::io::AsyncWriteExt;

pub use task::{KillReason, Task};
pub use task_table::{Ending, TaskTable};

/// The version of a sandbox's state folder.
const FORMAT: u32 = 1;

/// Every task and tunnelled connection takes descriptors. macOS starts with 256, and containerd 2 with 1,024.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(10_000);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// Does the work and sends its answer. Work that is waiting is dropped if the caller leaves.
pub async fn answer<C: Call, F: Future<Output = Answer<C>>>(
    mut channel: Channel,
    call: C,
    work: impl FnOnce(C) -> F,
) -> io::Result<()> {
    let answer = tokio::select! {
        biased;
        answer = work(call) => message::encode(&answer),
        () = message::closed(&mut channel) => return Ok(()),
    };
    channel.write_all(&answer?).await
}

/// Answers any request with a failure.
pub async fn refuse(channel: &mut (impl AsyncWriteExt + Unpin), fault: Fault) -> io::Result<()> {
    message::write(channel, &Err::<(), _>(fault)).await
}

/// Refuses a state folder from a newer dsh, and marks a new one.
pub fn check_format(state: &Path) -> Result<(), Fault> {
    let path = state.join("format");
    match fs::read_to_string(&path).ok().and_then(|text| text.trim().parse::<u32>().ok()) {
        Some(found) if found > FORMAT => Err(Fault::unsupported(format!(
            "This project's tasks and sessions were stored by a newer dsh (format {found}; this one reads {FORMAT}). \
             Upgrade dsh."
        ))),
        Some(_) => Ok(()),
        None => {
            // On a full disk commands must still run, or nothing could free it.
            let _ = fs::write(path, format!("{FORMAT}\n"));
            Ok(())
        }
    }
}

/// A lock whose holder panicked still guards sound data here, since no update spans a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn epoch_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub fn now_ms() -> u64 {
    epoch_ms(SystemTime::now())
}
