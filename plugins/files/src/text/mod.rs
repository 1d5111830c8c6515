//! Text as files hold it: bytes that are mostly UTF-8, and that must survive where they are not.

mod encoding;
mod escape;
mod lines;
mod nearest;
mod secrets;

pub use encoding::{Document, Encoding};
pub use escape::{escape, escape_within, needs_escape};
pub use lines::{Ending, Lines, line_number};
pub use nearest::describe_nearest;
pub use secrets::masked;
