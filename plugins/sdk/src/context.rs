//! Facts about the running call. These need no grant.

pub use crate::bindings::dsh::plugin::context::{
    log, mask, now_ms, patience_ms, progress, reply_bytes, script, settings,
};

impl crate::Project {
    /// Adds a line to this call's record in the trail.
    pub fn log(&self, message: &str) {
        log(message);
    }

    /// Tells a client that is waiting what the call is doing now.
    pub fn progress(&self, message: &str) {
        progress(message);
    }

    /// A setting that the manifest declares: the operator's value, or else its default.
    pub fn setting(&self, name: &str) -> Option<String> {
        settings().into_iter().find(|(each, _)| each == name).map(|(_, value)| value)
    }
}
