//! The embedded sandbox: a shell and a file system that need no container.
//!
//! A [`Sandbox`] answers the sandbox protocol, inside the project's keeper. It holds the files, the
//! tasks and the sessions. Each command runs in a [`worker`] process, which reaches files only by
//! asking the sandbox, so killing a worker costs that command and nothing else.

mod files;
mod limits;
mod paths;
pub mod preset;
mod sandbox;
mod store;
mod tasks;
mod tree;
pub mod worker;

pub use limits::Limits;
pub use sandbox::{Bind, Plan, Sandbox, Seed, keep_only};
pub use store::{Bucket, Storage};
pub use tree::Usage;

/// How every message about what the embedded shell cannot do ends.
pub const USE_DOCKER: &str = "For that, use a project on Docker: `dsh create NAME --backend docker`.";
