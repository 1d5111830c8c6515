//! The built-in `files` plugin: read, write, edit, patch and search.
//!
//! Only `tools` calls the host. The rest works on bytes in memory and is tested natively:
//!
//! - `view` decides what a reader is shown of a file or a folder;
//! - `replace` finds and replaces exact text;
//! - `patch` parses patches and works out the changes that they make;
//! - `text` holds what those share: encodings, lines and the search for the nearest text.

mod patch;
mod replace;
#[cfg(test)]
mod seeded;
mod text;
mod tools;
mod view;
mod wording;

dsh_sdk::plugin!("../plugin.json", {
    "read_file" => tools::read_file::run,
    "write_file" => tools::write_file::run,
    "edit_file" => tools::edit_file::run,
    "apply_patch" => tools::apply_patch::run,
    "search_files" => tools::search_files::run,
});
