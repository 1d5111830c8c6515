//! One module per tool: its arguments, its calls to the host and its reply.

pub mod apply_patch;
pub mod edit_file;
mod look_alike;
pub mod read_file;
mod retry;
pub mod search_files;
pub mod write_file;
