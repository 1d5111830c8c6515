//! Generated from the WIT package.

use dsh_base::{Fault, FaultKind};

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "plugin",
    imports: { default: async },
    exports: { default: async },
});

pub use dsh::plugin::types::{Error, ErrorKind, Image, Reply};
pub use dsh::plugin::*;

/// The version in `wit/world.wit`.
pub const VERSION: (u32, u32) = (1, 4);

/// A call has one project and cannot name another, so the handle carries nothing.
pub type Handle = wasmtime::component::Resource<types::Project>;

/// What a guest gets from a capability.
pub type Outcome<T> = Result<T, Error>;

impl From<Fault> for Error {
    fn from(Fault { kind, message, .. }: Fault) -> Self {
        let kind = match kind {
            FaultKind::Denied => ErrorKind::Denied,
            FaultKind::NotFound => ErrorKind::NotFound,
            FaultKind::Invalid => ErrorKind::Invalid,
            FaultKind::Conflict => ErrorKind::Conflict,
            FaultKind::Unsupported => ErrorKind::Unsupported,
            FaultKind::Unavailable | FaultKind::Preparing | FaultKind::Interrupted => ErrorKind::Unavailable,
            FaultKind::Limit => ErrorKind::Limit,
            FaultKind::Failed => ErrorKind::Failed,
        };
        Self { kind, message }
    }
}

impl From<Fault> for Reply {
    fn from(fault: Fault) -> Self {
        Self { text: fault.message, json: None, images: Vec::new(), is_error: true }
    }
}
