//! The life cycle of projects. Privileged capability: `projects`.

pub use crate::bindings::dsh::plugin::projects::{State, Summary, create, list, start, status, stop};
