//! dsh gives AI agents persistent, isolated workspaces over MCP. `docs/architecture.md` maps this crate.
//!
//! The modules are listed from the edge inwards, and each imports only those after it.

pub mod cli;
mod library;

mod mcp;

mod dispatch;

mod runtime;

mod capability;

mod plugin;

mod import;

mod keeper;

mod history;

mod backend;

mod project;

mod database;

mod settings;

mod data;

mod surroundings;

mod embedded;
mod stored;
mod text;
mod typed;

pub use cli::internal_role;
pub use dispatch::Answer;
pub use dsh_protocol::{Fault, FaultKind};
pub use library::Dsh;

type Result<T, E = Fault> = std::result::Result<T, E>;

/// A lock whose holder panicked still guards sound data here, since no update spans a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs work that blocks on a thread of its own.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Fault::failed(error.to_string()))?
}

fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
