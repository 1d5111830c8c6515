//! Authoring and calling tools. Privileged capability: `plugins`.

pub use crate::bindings::dsh::plugin::plugins::{
    Draft, Example, Language, Tool, call, create, list, remove, source,
};
