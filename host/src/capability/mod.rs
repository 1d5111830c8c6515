//! The capability API: all that a plugin can do, and the only way to do it.
//!
//! Each file implements one WIT interface on [`Scope`]. Every function goes through
//! [`Scope::effect`] or [`Scope::query`], which ask the [`gate`] and write the trail.

pub mod bindings;
mod checkpoints;
mod context;
mod environment;
mod files;
mod gate;
mod operator;
mod plugins;
mod ports;
mod process;
mod projects;
mod scope;
mod store;
mod trace;
mod wasi;

pub use gate::Grants;
pub use plugins::Toolbox;
pub use scope::{Call, Scope, Status};
