//! Facts about the running call. These need no grant.

pub use crate::bindings::dsh::plugin::context::{log, mask, now_ms, patience_ms, script};

impl crate::Project {
    /// Adds a line to this call's record in the trail.
    pub fn log(&self, message: &str) {
        log(message);
    }
}
