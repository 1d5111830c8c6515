pub use crate::bindings::dsh::plugin::types::{Error, ErrorKind};

/// The result of a tool or a capability. An error's message becomes the failed reply.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// An error that blames the arguments.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }
}

/// Lets `?` pass on the errors that tools meet most.
macro_rules! convert {
    ($($source:ty),+) => {$(
        impl From<$source> for Error {
            fn from(source: $source) -> Self {
                Self::new(ErrorKind::Failed, source.to_string())
            }
        }
    )+};
}

convert!(
    String,
    &str,
    serde_json::Error,
    std::fmt::Error,
    std::num::ParseFloatError,
    std::num::ParseIntError,
    std::str::Utf8Error,
    std::string::FromUtf8Error
);
