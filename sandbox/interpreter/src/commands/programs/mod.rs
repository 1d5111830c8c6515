//! The interpreter's own tools that take a program: `awk`, `sed`, `grep`, `find`, `jq` and Python.
//!
//! A program that one of them rejects may be one that the real tool takes. So that stops the script.

mod awk;
mod find;
mod grep;
mod jq;
mod python;
mod sed;

use super::run::Run;
pub use awk::awk;
pub use find::find;
pub use grep::{extended_from_basic, grep};
pub use jq::jq;
pub use python::python;
pub use sed::sed;

/// Whether all its input files are there, and are files.
async fn has_all_files(run: &Run<'_>, names: &[String]) -> bool {
    for name in names.iter().filter(|name| *name != "-" && !name.starts_with("/dev/")) {
        if !run.find(name, true).await.is_ok_and(|found| !found.file_type.is_dir()) {
            return false;
        }
    }
    true
}

async fn exist(run: &Run<'_>, names: &[String]) -> bool {
    for name in names {
        if run.find(name, true).await.is_err() {
            return false;
        }
    }
    true
}
