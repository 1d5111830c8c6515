//! dsh's tools for another Rust program. `examples/embed.rs` shows the whole of it.

use std::sync::Arc;

use serde_json::Value;

use crate::data::DataDir;
use crate::dispatch::{Answer, Caller, Host};
use crate::{Fault, mcp};

/// The same projects, tools and trail as `dsh serve` has.
#[derive(Clone)]
pub struct Dsh(Arc<Host>);

impl Dsh {
    /// Opens the data folder that `DSH_DATA_DIR` names, or the platform's.
    pub fn open() -> Result<Self, Fault> {
        Ok(Self(Host::new(DataDir::open()?, None)))
    }

    /// The tools and their schemas, as MCP lists them.
    pub fn tools(&self) -> Value {
        mcp::tool_list(&self.0)
    }

    /// Calls a tool, on a Tokio runtime. A failure is an answer too, in words for a model to act on.
    pub async fn call(&self, tool: &str, arguments: Value) -> Answer {
        match arguments {
            Value::Object(arguments) => {
                self.0
                    .call(tool, arguments, Caller { client: "library".to_owned(), ..Caller::default() })
                    .await
            }
            _ => Fault::invalid("A tool's arguments are one JSON object.").into(),
        }
    }
}
