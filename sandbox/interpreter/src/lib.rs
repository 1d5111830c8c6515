//! The process that runs commands, one after another. It can be killed at any moment.
//!
//! Its standard output is a socket to the sandbox. Its standard error is read only if it dies.

mod alarm;
mod commands;
mod file_system;
mod mend;
mod shell;
mod state;
mod syntax;

use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use dsh_embedded::worker::InterpreterState;
use dsh_embedded::worker::wire::{Answer, Job, Question, Reply, Report};
use dsh_protocol::message;
use dsh_protocol::process::Channel;
use dsh_sandbox::lock;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use shell::Shell;
pub use syntax::is_unfinished;

/// The interpreter recurses deeply, and only the pages that it touches cost anything.
const STACK_BYTES: usize = 32 << 20;

/// The worker's end of the socket.
struct Connection(Mutex<BufReader<UnixStream>>);

/// Returns when the sandbox hangs up, even in the middle of a command.
pub fn main() -> io::Result<()> {
    let socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let connection = Arc::new(Connection(Mutex::new(BufReader::new(socket.try_clone()?))));
    set_limit(Resource::Core, 0);
    // Files come over the socket. Should a script get out of the interpreter, it finds nothing else.
    #[cfg(target_os = "linux")]
    dsh_confine::allow_only_computing(&[
        "/dev/urandom",
        "/proc/self",
        "/etc/localtime",
        "/usr/share/zoneinfo",
    ])?;
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&connection)));
        std::process::exit(1);
    })?;
    // On macOS, data that arrives can use up the wait for a hang-up.
    let again = cfg!(target_os = "macos").then_some(rustix::event::Timespec { tv_sec: 1, tv_nsec: 0 });
    while let Ok(0) | Err(rustix::io::Errno::INTR) =
        poll(&mut [PollFd::new(&socket, PollFlags::HUP)], again.as_ref())
    {}
    Ok(())
}

fn work(connection: &Arc<Connection>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .thread_stack_size(STACK_BYTES / 4)
        .build()?;
    let mut spare: Option<Shell> = None;
    loop {
        let job: Job = message::read_blocking(&mut *lock(&connection.0))?;
        set_limit(Resource::Data, job.max_memory);
        let mut shell = spare
            .take()
            .filter(|shell| shell.launch == job.launch)
            .unwrap_or_else(|| Shell::new(connection, &job.launch));
        connection.tell(&Report::Ended(runtime.block_on(shell.run(&job)).into()))?;
        // No shell runs twice, and making one takes longer than most commands do. The reply goes first.
        std::thread::yield_now();
        drop(shell);
        spare = Some(Shell::new(connection, &job.launch));
    }
}

fn set_limit(resource: Resource, most: u64) {
    let maximum = getrlimit(resource).maximum;
    let _ = setrlimit(resource, Rlimit { current: Some(most.min(maximum.unwrap_or(u64::MAX))), maximum });
}

impl Connection {
    fn tell(&self, report: &Report) -> io::Result<()> {
        lock(&self.0).get_mut().write_all(&message::encode(report)?)
    }

    /// Writes to the task's standard error. If that fails, there is nobody left to tell.
    fn print_error(&self, text: String) {
        let _ = self.tell(&Report::Output(Channel::Stderr, text.into_bytes().into()));
    }

    fn ask(&self, path: &str, question: Question) -> io::Result<Reply> {
        let mut connection = lock(&self.0);
        connection.get_mut().write_all(&message::encode(&Report::Ask(path.to_owned(), question))?)?;
        Ok(message::read_blocking::<Answer>(&mut *connection)??)
    }
}
