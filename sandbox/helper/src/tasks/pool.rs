//! Starting shells. A few are started ahead of need, since starting takes longer than most commands do.

use std::collections::{BTreeMap, VecDeque};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use dsh_protocol::process::Launch;
use dsh_protocol::{DEFAULT_PATH, Fault, HOME_DIR};

use super::shell::{Mode, Shell};
use super::supervisor::Supervisor;
use crate::user::User;
use crate::{forwards, furnish, lock, proxy};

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

pub struct ShellPool {
    user: User,
    user_name: String,
    /// Oldest first.
    spares: Mutex<VecDeque<(Launch, Shell)>>,
    /// Those whose last task had [`Mode::Pipes`].
    idle: Mutex<Vec<(Launch, Supervisor)>>,
    last_prepared: Mutex<Option<Instant>>,
}

impl ShellPool {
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
        // For each command, since a port may have come free. One that is open costs no system call.
        forwards::open(&launch.forwards)?;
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
