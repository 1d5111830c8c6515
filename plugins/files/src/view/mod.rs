//! What a reader is shown of a file or a folder.

pub mod format;
pub mod listing;
pub mod page;
