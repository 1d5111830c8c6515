//! Shells that wait for their command. A few are started ahead of need, since starting takes longer
//! than most commands do.

use std::collections::{BTreeMap, VecDeque};
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use dsh_protocol::process::{Launch, WindowSize};
use dsh_protocol::{Fault, HOME_DIR};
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
use crate::{forwards, furnish, lock, proxy};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// One spare is enough, until commands follow each other faster than shells can start.
const RUSH: Duration = Duration::from_millis(50);
const SPARES_IN_A_RUSH: usize = 2;

/// An answer has this long to reach the client before a new shell competes with it for the processors. In a rush the
/// shell would then start just as the next command does.
const HEAD_START: Duration = Duration::from_millis(2);

const IDLE_SUPERVISORS: usize = 2;

/// For output that a program reads: no pager, no decoration, nothing held back in a buffer.
const PLAIN_OUTPUT: &[(&str, &str)] =
    &[("TERM", "dumb"), ("PAGER", "cat"), ("GIT_PAGER", "cat"), ("PYTHONUNBUFFERED", "1")];

/// For commands that nobody can answer.
const NO_PROMPTS: &[(&str, &str)] = &[
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("DEBIAN_FRONTEND", "noninteractive"),
];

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

pub struct Shells {
    user: User,
    user_name: String,
    /// Oldest first.
    spares: Mutex<VecDeque<(Launch, Shell)>>,
    /// Those whose last task had [`Mode::Pipes`].
    idle: Mutex<Vec<(Launch, Supervisor)>>,
    last_prepared: Mutex<Option<Instant>>,
}

pub struct Shell {
    supervisor: Supervisor,
    mode: Mode,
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

impl Shells {
    pub fn new(user: User, user_name: String) -> Self {
        Self {
            user,
            user_name,
            spares: Mutex::default(),
            idle: Mutex::default(),
            last_prepared: Mutex::default(),
        }
    }

    pub fn take(&self, launch: &Launch, mode: Mode) -> Result<Shell, Fault> {
        while mode == Mode::Pipes
            && let Some((prepared_for, mut shell)) = lock(&self.spares).pop_front()
        {
            if prepared_for == *launch && shell.is_waiting() {
                return Ok(shell);
            }
        }
        self.spawn(launch, mode)
    }

    pub async fn prepare_spare(&self, launch: &Launch) {
        let is_rush =
            lock(&self.last_prepared).replace(Instant::now()).is_some_and(|last| last.elapsed() < RUSH);
        if !is_rush {
            tokio::time::sleep(HEAD_START).await;
        }
        let mut spares = lock(&self.spares);
        while spares.len() < if is_rush { SPARES_IN_A_RUSH } else { 1 }
            && let Ok(shell) = self.spawn(launch, Mode::Pipes)
        {
            spares.push_back((launch.clone(), shell));
        }
    }

    /// Keeps the supervisor of a task that ended in good order, for another.
    pub fn recycle(&self, launch: Launch, shell: Shell) {
        let mut idle = lock(&self.idle);
        if shell.mode == Mode::Pipes && idle.len() < IDLE_SUPERVISORS {
            idle.push((launch, shell.supervisor));
        }
    }

    fn spawn(&self, launch: &Launch, mode: Mode) -> Result<Shell, Fault> {
        // One that a command has killed meanwhile refuses the shell.
        while mode == Mode::Pipes
            && let Some((used_for, supervisor)) = lock(&self.idle).pop()
        {
            if used_for == *launch
                && let Ok(shell) = Shell::open(self.user, supervisor, mode)
            {
                return Ok(shell);
            }
        }
        let image_path = env::var("PATH").unwrap_or_else(|_| DEFAULT_PATH.to_owned());
        let program = find_shell(launch.shell.as_deref(), &image_path)?;
        let path = launch.environment.get("PATH").unwrap_or(&image_path);

        let mut environment = BTreeMap::<&str, OsString>::new();
        let defaults = match mode {
            Mode::Pipes | Mode::PipesWithInput => [PLAIN_OUTPUT, NO_PROMPTS].concat(),
            Mode::Terminal(_) => PLAIN_OUTPUT.to_vec(),
            Mode::Console(_) => Vec::new(),
        };
        let identity = [("HOME", HOME_DIR), ("USER", &self.user_name), ("LOGNAME", &self.user_name)];
        environment.extend(defaults.into_iter().chain(identity).map(|(name, value)| (name, value.into())));
        environment.insert("SHELL", program.clone().into());
        environment.extend(furnish::variables().into_iter().map(|(name, path)| (name, path.into())));
        forwards::open(&launch.forwards)?;
        if launch.proxy {
            proxy::listener()?;
            environment.extend(proxy::variables().map(|(name, value)| (name, value.into())));
        }
        environment.extend(launch.environment.iter().map(|(name, value)| (name.as_str(), value.into())));
        environment.insert("PATH", format!("{HOME_DIR}/bin:{HOME_DIR}/.local/bin:{path}").into());

        Supervisor::start(self.user, &program, environment)
            .and_then(|supervisor| Shell::open(self.user, supervisor, mode))
            .map_err(|error| Fault::io("Cannot start a shell", &error))
    }
}

fn find_shell(wanted: Option<&str>, path: &str) -> Result<PathBuf, Fault> {
    // Joining an absolute name gives that name.
    let find =
        |name: &str| path.split(':').map(|folder| Path::new(folder).join(name)).find(|file| file.is_file());
    match wanted {
        Some(name) => find(name).ok_or_else(|| {
            Fault::not_found(format!(
                "The image has no shell {name}. Change `shell` in the project's settings."
            ))
        }),
        None => find("bash").or_else(|| find("sh")).or_else(|| find("/bin/sh")).ok_or_else(|| {
            Fault::unsupported(
                "The image has neither bash nor sh, so it cannot run commands. File tools still work.",
            )
        }),
    }
}

impl Shell {
    fn open(user: User, supervisor: Supervisor, mode: Mode) -> io::Result<Self> {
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
        let script = memory_file()?;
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
            script.try_clone()?.into(),
        ])?;
        let pid =
            supervisor.process.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
        let control =
            Control { supervisor: pid, shell: Arc::default(), terminal, input: Arc::new(input.into()) };
        let report = Stream::new(report)?;
        let prelude = Some(Stream::new(prelude)?);
        Ok(Self { supervisor, mode, report, outputs, dialect, control, prelude, command: script, dump })
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// False if a command has killed this spare, as `pkill bash` does.
    fn is_waiting(&mut self) -> bool {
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
