//! Keeping the person's git from running what an agent writes.
//!
//! A sandbox never gets a git directory of the person's. It gets a copy in that place, with only the objects shared,
//! and a [mirror](mirror) carries the work across. Read-only files would not do: git replaces its settings by rename,
//! which undoes a mount, and a new file such as `commondir` can point it elsewhere.
//!
//! What tells git what to run from outside that directory is read-only, and the folders above are held in place.

mod branch;
mod config;
mod copy;
mod discover;
mod guard;
pub mod index;
mod lfs;
mod mirror;
mod refs;
mod rules;
mod side;
mod view;
mod warnings;

pub use branch::{Branch, Incoming, known_commits};
pub use copy::copy_repository;
pub use discover::{Found, obeyed_in, read_file};
pub use guard::{Guard, Repository, guarded_binds};
pub use lfs::LargeFile;
pub use mirror::{Mirror, Report};
pub use refs::{head, tips};
pub use view::identity;
pub use warnings::warnings;
