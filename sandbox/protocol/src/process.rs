//! Calls about tasks and sessions. `wit/process.wit` documents the types that both have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::secrets::Mask;

/// The most output that one [`ReadOutput`] returns.
pub const MAX_READ: u64 = 4 << 20;

/// How much of each end of the output a [`Progress`] carries.
pub const EXCERPT: u64 = 32 << 10;

/// The project's settings for commands. They travel with each one, so an edit needs no restart.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// The default is `bash`, or `sh` without it.
    pub shell: Option<String>,
    pub directory: String,
    pub environment: BTreeMap<String, String>,
    /// The variables whose values are masked in the output.
    pub secrets: Vec<String>,
    /// Whether the way out is the helper's proxy.
    pub proxy: bool,
    /// The names of the forwards, and where the helper is to listen for each.
    #[serde(default)]
    pub forwards: Vec<(String, std::net::SocketAddrV4)>,
    /// Those that an open network may reach. Nothing if it is closed.
    #[serde(default)]
    pub private_addresses: Option<Vec<String>>,
    /// Those that the sandbox can write.
    #[serde(default)]
    pub host_folders: Vec<HostFolder>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostFolder {
    pub path: String,
    /// Whether the person works in it, as they do not in a workspace that dsh made.
    pub is_persons: bool,
}

impl Launch {
    /// Names and values.
    pub fn secret_values(&self) -> impl Iterator<Item = (&str, &str)> {
        let named = |name| self.environment.get_key_value(name);
        self.secrets.iter().filter_map(named).map(|(name, value)| (&**name, &**value))
    }

    pub fn mask(&self) -> Mask {
        Mask::new(self.secret_values())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// Starts a task. The caller picks the id, so a repeat finds the task there and runs nothing.
/// The answer to a foreground task that ends at once has its end, which spares a [`Wait`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Start {
    pub id: String,
    pub script: String,
    pub session: Option<String>,
    pub timeout_ms: Option<u64>,
    pub background: bool,
    pub terminal: Option<WindowSize>,
    pub launch: Launch,
    /// All of standard input, for a task that has no terminal. It needs [`StartWith`].
    #[serde(default, with = "serde_bytes")]
    pub input: Option<Vec<u8>>,
    /// They need [`StartWith`].
    #[serde(default)]
    pub overrides: Overrides,
}

/// What holds for one task only. A task that has any leaves its session as it was.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Overrides {
    /// To be exported. The sender has checked that a shell takes these names, and that no value has a NUL.
    pub variables: BTreeMap<String, String>,
    /// An absolute path.
    pub directory: Option<String>,
}

impl Overrides {
    pub fn is_empty(&self) -> bool {
        self.variables.is_empty() && self.directory.is_none()
    }
}

/// A [`Start`] with input or overrides. An older helper would pass over those fields, but refuses this request.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StartWith {
    pub start: Start,
}

/// Starts a task and stays attached: [`Input`] goes in and [`Output`] comes out, none of it
/// dropped. Closing the stream early cancels the task. With a terminal, pagers and prompts stay on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub start: Start,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Input {
    Data(#[serde(with = "serde_bytes")] Vec<u8>),
    End,
    Resize(WindowSize),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Output {
    Data(Chunk),
    Ended(Box<Progress>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wait {
    pub id: String,
    pub timeout_ms: Option<u64>,
    pub beyond: Option<u64>,
}

impl Wait {
    /// Asks how a task stands, without waiting.
    pub fn now(id: String) -> Self {
        Self { id, timeout_ms: Some(0), beyond: None }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReadOutput {
    pub id: String,
    pub offset: u64,
    pub end: u64,
    pub only: Option<Channel>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Write {
    pub id: String,
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kill {
    pub id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Running {}

/// Stops the processes of the tasks whose ids start with one of these. They go on when the stream closes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pause {
    pub prefixes: Vec<String>,
}

/// Asks what the tasks that still have processes have done so far.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Activities {}

/// Counters that stand still while a task is idle. Only their differences mean anything.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub task: String,
    /// Moves whenever the task writes other than to its output, or a program that it ran ends.
    pub writes: u64,
    pub cpu_ms: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sessions {}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetSession {
    pub id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DestroySession {
    pub id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Running,
    Completed,
    Failed,
    TimedOut,
    Cancelled,
    Lost,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: String,
    pub command: String,
    pub status: Status,
    pub exit_code: Option<i32>,
    pub session: String,
    pub state_changed: bool,
    pub lingering: bool,
    pub directory: String,
    pub background: bool,
    pub tty: bool,
    pub started_ms: u64,
    pub duration_ms: u64,
    pub output_size: u64,
    pub stderr_size: u64,
    pub note: Option<String>,
}

/// A task and, once it has ended, both ends of its output.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Progress {
    pub task: Task,
    pub excerpt: Vec<Chunk>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    Stdout,
    Stderr,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub channel: Channel,
    pub offset: u64,
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
}

impl Chunk {
    /// The offset just past this chunk.
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.data.len() as u64)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    /// Absent while the session is still in the project's working directory.
    pub directory: Option<String>,
    pub variables: Vec<(String, String)>,
    pub last_command: String,
    pub created_ms: u64,
    pub used_ms: u64,
}
