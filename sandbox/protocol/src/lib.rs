//! The sandbox protocol, spoken from server to keeper and from keeper to helper.
//!
//! Each call has a byte stream of its own: a Unix connection to the keeper, or a [`mux`] channel to
//! the helper. It carries one [`Request`] and one [`Answer`] as [`message`]s. A streaming call then
//! goes on, on the same stream. Closing the stream abandons the call.
//!
//! A helper that has tasks outlives an upgrade, so the protocol only grows: add requests, and
//! fields that have a default. Never rename or remove.

pub mod archive;
mod call;
mod code;
mod fault;
pub mod files;
pub mod message;
pub mod mux;
pub mod process;
pub mod sandbox;
pub mod secrets;

pub use call::{Answer, Call, Request};
pub use code::Code;
pub use fault::{Fault, FaultKind, reason, root_cause};

/// Where the helper's volume is mounted. It holds the helper, task logs, sessions and the journal.
pub const STATE_DIR: &str = "/.dsh";

/// The helper's path in the sandbox.
pub const HELPER_PATH: &str = "/.dsh/dsh-helper";

/// The home folder of the project's user.
pub const HOME_DIR: &str = "/home/agent";

/// Where the workspace is mounted.
pub const WORKSPACE_DIR: &str = "/workspace";

/// The `PATH` of an image that sets none.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// In a Pod: the folder with the helper and the accounts, and where the init container has the whole volume.
pub const POD_SETUP_DIR: &str = "/.dsh-setup";
pub const POD_VOLUME_DIR: &str = "/.dsh-volume";

/// Each points some programs at a file of trusted certificates, in place of one that they bring along.
pub const CERTIFICATE_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
];

/// The variable that tells the helper that its sandbox is a native one, and its limits as `PROCESSES:BYTES`.
pub const NATIVE_LIMITS: &str = "DSH_NATIVE_LIMITS";

/// Where root's folders are put for a native sandbox, in a mount namespace of its own.
pub const LENT_FOLDER: &str = "/tmp";

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 96,
        ..Default::default()
    }
}
