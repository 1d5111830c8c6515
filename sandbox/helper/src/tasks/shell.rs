//! One shell that waits for its command, and the daemon's ends of its descriptors.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, fchown};
use std::sync::{Arc, Mutex, OnceLock};

use dsh_protocol::process::WindowSize;
use dsh_sandbox::sessions::MAX_STATE_BYTES;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::stream::Stream;
use super::supervisor::Supervisor;
use crate::sessions::ShellState;
use crate::sessions::script::{self, Dialect};
use crate::user::User;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Standard input is closed.
    Pipes,
    PipesWithInput,
    /// A terminal that an agent drives.
    Terminal(WindowSize),
    /// A terminal with a person at it.
    Console(WindowSize),
}

pub struct Shell {
    pub supervisor: Supervisor,
    pub mode: Mode,
    pub report: Stream,
    /// Standard output and standard error. A terminal has only the first.
    pub outputs: [Option<Arc<Stream>>; 2],
    pub dialect: Dialect,
    control: Control,
    prelude: Option<Stream>,
    command: File,
    dump: File,
}

/// The handles on a task's processes.
#[derive(Clone)]
pub struct Control {
    pub supervisor: Pid,
    /// Known once the supervisor has reported it.
    pub shell: Arc<OnceLock<Pid>>,
    pub terminal: Option<Arc<Stream>>,
    /// The other end of standard input, for [`Mode::PipesWithInput`]. Taking and dropping it is end-of-file.
    pub input: Arc<Mutex<Option<Stream>>>,
}

impl Control {
    /// Signals the shell's process group, which is usually all of the task.
    pub fn signal_group(&self, signal: Signal) {
        if let Some(&shell) = self.shell.get() {
            let _ = kill_process_group(shell, signal);
        }
    }
}

impl Shell {
    pub fn open(user: User, supervisor: Supervisor, mode: Mode) -> io::Result<Self> {
        // Reopening a descriptor, as `> /dev/stderr` does, takes owning it.
        let owned = |fd: OwnedFd| fchown(&fd, Some(user.uid), None).map(|()| fd);
        let pipe =
            || pipe_with(PipeFlags::CLOEXEC).map_err(io::Error::from).and_then(|(r, w)| Ok((owned(r)?, w)));
        let memory_file = || memfd_create("dsh", MemfdFlags::CLOEXEC).map(File::from);

        let mut input = None;
        let mut terminal = None;
        let (outputs, [stdin, stdout, stderr]) = if let Mode::Terminal(size) | Mode::Console(size) = mode {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = openpt(flags)?;
            unlockpt(&master)?;
            let slave = owned(ioctl_tiocgptpeer(&master, flags)?)?;
            let master = terminal.insert(Arc::new(Stream::new(master)?));
            master.resize(size)?;
            ([Some(master.clone()), None], [slave.try_clone()?, slave.try_clone()?, slave])
        } else {
            let (stdout, stdout_end) = pipe()?;
            let (stderr, stderr_end) = pipe()?;
            let stdin_end = if mode == Mode::PipesWithInput {
                let (stdin_end, stdin) = pipe()?;
                input = Some(Stream::new(stdin)?);
                stdin_end
            } else {
                File::open("/dev/null")?.into()
            };
            (
                [Some(Arc::new(Stream::new(stdout)?)), Some(Arc::new(Stream::new(stderr)?))],
                [stdin_end, stdout_end, stderr_end],
            )
        };

        let dialect = supervisor.dialect;
        let (report, report_end) = pipe_with(PipeFlags::CLOEXEC)?;
        let (prelude_end, prelude) = pipe()?;
        let driver = memory_file()?;
        let command = memory_file()?;
        let dump = memory_file()?;
        driver.write_all_at(script::driver(dialect).as_bytes(), 0)?;
        supervisor.assign(&[
            report_end,
            stdin,
            stdout,
            stderr,
            driver.into(),
            prelude_end,
            dump.try_clone()?.into(),
            command.try_clone()?.into(),
        ])?;
        let pid =
            supervisor.process.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
        let control =
            Control { supervisor: pid, shell: Arc::default(), terminal, input: Arc::new(input.into()) };
        let report = Stream::new(report)?;
        let prelude = Some(Stream::new(prelude)?);
        Ok(Self { supervisor, mode, report, outputs, dialect, control, prelude, command, dump })
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// False if a command has killed this spare, as `pkill bash` does.
    pub fn is_waiting(&mut self) -> bool {
        let exit_reported = rustix::io::ioctl_fionread(&self.report).is_ok_and(|bytes| bytes > 4);
        !exit_reported && matches!(self.supervisor.process.try_wait(), Ok(None))
    }

    /// Gives the shell its command and the state to run it in.
    pub fn release(&mut self, command: &str, state: &ShellState, directory: &str) -> io::Result<()> {
        self.command.write_all(command.as_bytes())?;
        // A shell that runs a script supplies a missing last newline; one that sources it does not.
        if !command.ends_with('\n') {
            self.command.write_all(b"\n")?;
        }
        let Some(pipe) = self.prelude.take() else { return Ok(()) };
        let mut prelude = script::prelude(self.dialect, state, directory);
        // It nearly always fits the pipe, and the shell starts when the pipe closes.
        let rest = prelude.split_off(rustix::io::write(&pipe, &prelude)?);
        if !rest.is_empty() {
            tokio::spawn(async move { pipe.write_all(&rest).await });
        }
        Ok(())
    }

    /// What the shell wrote about its state, or nothing if that is too large to keep.
    pub fn dump(&self) -> Option<Vec<u8>> {
        let size = self.dump.metadata().ok()?.len();
        let mut dump = vec![0; usize::try_from(size).ok().filter(|&size| size <= MAX_STATE_BYTES)?];
        self.dump.read_exact_at(&mut dump, 0).ok()?;
        Some(dump)
    }
}
