//! Where a secret's value comes from, and what this process remembers of it.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use dsh_base::{lock, user_files};
use dsh_protocol::secrets::MIN_LENGTH;
use rustix::process::{Pid, Signal, kill_process_group};

/// Linux starts no program with a variable of 128 KiB.
const MAX_BYTES: usize = 64 << 10;
const COMMAND_PATIENCE: Duration = Duration::from_secs(30);
const REMEMBERED_VALUES: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Variable(String),
    File(PathBuf),
    Command(String),
}

#[derive(Default)]
struct Memory {
    /// The newest last.
    values: Vec<String>,
    read_at: Option<Instant>,
}

static MEMORIES: Mutex<BTreeMap<Source, Memory>> = Mutex::new(BTreeMap::new());

impl Source {
    /// Nothing if a command would have to run.
    pub fn at_hand(&self, max_age: Duration) -> Option<Result<String, String>> {
        let read = match self {
            Self::Variable(name) => dsh_machine::variables::get(name).ok_or_else(|| {
                format!("dsh's environment has no variable {name}. Ask the user to start the client with it after a new `dsh setup CLIENT --write`, or to give the secret a `file` or a `command`.")
            }),
            Self::File(path) => user_files::read(&crate::expand_home(path))
                .map_err(|fault| fault.message)
                .and_then(|text| text.ok_or_else(|| format!("{} does not exist.", path.display())))
                .map(|text| text.trim_end_matches(['\r', '\n']).to_owned()),
            Self::Command(_) => {
                let memories = lock(&MEMORIES);
                let fresh = memories.get(self).filter(|memory| memory.read_at.is_some_and(|time| time.elapsed() < max_age))?;
                return fresh.values.last().cloned().map(Ok);
            }
        };
        Some(read.and_then(|value| self.remember(value)))
    }

    pub fn read(&self, max_age: Duration) -> Result<String, String> {
        static ONE_COMMAND_AT_A_TIME: Mutex<()> = Mutex::new(());
        self.at_hand(max_age).unwrap_or_else(|| {
            let _turn = lock(&ONE_COMMAND_AT_A_TIME);
            match (self.at_hand(max_age), self) {
                (None, Self::Command(command)) => {
                    run(command).and_then(|value| self.remember(value)).inspect_err(|_| self.expire())
                }
                (read_meanwhile, _) => read_meanwhile.unwrap_or(Err("it has no value.".to_owned())),
            }
        })
    }

    pub fn was_tried(&self) -> bool {
        lock(&MEMORIES).contains_key(self)
    }

    pub fn expire(&self) {
        lock(&MEMORIES).entry(self.clone()).or_default().read_at = None;
    }

    pub fn seen(&self) -> Vec<String> {
        lock(&MEMORIES).get(self).map(|memory| memory.values.clone()).unwrap_or_default()
    }

    fn remember(&self, value: String) -> Result<String, String> {
        if !(MIN_LENGTH..=MAX_BYTES).contains(&value.len()) || value.contains('\0') {
            return Err(format!("to be masked, a value must have {MIN_LENGTH} bytes to 64 KiB, and no NUL."));
        }
        let mut memories = lock(&MEMORIES);
        let Memory { values, read_at } = memories.entry(self.clone()).or_default();
        values.retain(|other| *other != value);
        values.push(value.clone());
        values.drain(..values.len().saturating_sub(REMEMBERED_VALUES));
        *read_at = Some(Instant::now());
        Ok(value)
    }
}

/// In the home folder, since a workspace has settings that an agent wrote. No error repeats what it printed.
fn run(command: &str) -> Result<String, String> {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", command])
        .current_dir(std::env::home_dir().filter(|home| home.is_dir()).unwrap_or("/".into()));
    let started =
        shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0).spawn();
    let mut child = started.map_err(|error| format!("its command did not start: {error}."))?;
    let group = Pid::from_child(&child);
    let (sender, ended) = mpsc::channel();
    std::thread::spawn(move || {
        let printed = child.stdout.take().map(|it| std::io::read_to_string(it.take(MAX_BYTES as u64 + 3)));
        sender.send(child.wait().and_then(|status| Ok((status, printed.transpose()?.unwrap_or_default()))))
    });
    match ended.recv_timeout(COMMAND_PATIENCE) {
        Ok(Ok((status, text))) if status.success() => Ok(text.trim().to_owned()),
        Ok(Ok((status, _))) => {
            Err(format!("its command failed ({status}). Ask the user to run it, and see why."))
        }
        Ok(Err(error)) => Err(format!("its command failed: {error}.")),
        Err(_) => {
            let _ = kill_process_group(group, Signal::KILL);
            Err(format!("its command did not end within {COMMAND_PATIENCE:?}."))
        }
    }
}
