//! The MCP front, on stdio and over HTTP. `rmcp`'s types go no further than this crate.

mod elicitation;
mod http;
mod lines;
mod server;
mod stdio;

pub use http::{HttpServer, Listener};
pub use server::{Replies, tool_list};
pub use stdio::serve_stdio;
