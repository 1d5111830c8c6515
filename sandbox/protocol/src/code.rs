//! Situations in which an agent needs advice. The host names no tool, so it gives a code, and the tool that helps words
//! the advice in its plugin's manifest. `{}` in that text stands for the code's subject.

use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($(#[$about:meta])* $code:ident = $name:literal,)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Code {
            $($(#[$about])* #[serde(rename = $name)] $code,)+
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$code),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$code => $name,)+
                }
            }
        }
    };
}

codes! {
    /// This and the next two are for the server's instructions.
    WorkBegins = "work-begins",
    WorkEnds = "work-ends",
    Undo = "undo",
    /// The subject is its name.
    NoProject = "no-project",
    NoTool = "no-tool",
    NoCheckpoint = "no-checkpoint",
    /// A restore would take back changes whose author is in doubt.
    DoubtfulChanges = "doubtful-changes",
    /// The same, though its paths were named.
    DoubtfulPaths = "doubtful-paths",
    /// A whole restore cannot save the present disk first.
    NoWayBack = "no-way-back",
    /// A whole checkpoint's disk cannot be loaded.
    DiskUnusable = "disk-unusable",
    WorkspaceLost = "workspace-lost",
    PortNotExposed = "port-not-exposed",
    NoHostPorts = "no-host-ports",
    HostPortRefused = "host-port-refused",
    TooManyTasks = "too-many-tasks",
    TooManySandboxes = "too-many-sandboxes",
    /// The subject is the secret's name.
    MaskInText = "mask-in-text",
    /// The subject is the task's id.
    StillRunning = "still-running",
    /// The sandbox stopped after it had been sent the request.
    StoppedMidCall = "stopped-mid-call",
    NoticesDropped = "notices-dropped",
}
