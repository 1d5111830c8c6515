//! The project's audit trail. Capability: `trace`.

use crate::{Project, Result, Value, json};

pub use crate::bindings::dsh::plugin::trace::{Entry, Query, Selector, Tally, note, read, tallies};

impl Project {
    /// Adds a note of type `user`, `agent` or `summary`.
    pub fn write_trace(&self, note_type: &str, text: &str) -> Result<()> {
        note(self, note_type, text)
    }

    /// The newest notes and commands, optionally only those that contain `search`.
    pub fn read_traces(&self, search: Option<&str>, limit: u32) -> Result<Vec<Entry>> {
        let selectors = ["trace.note", "process.start"]
            .map(|action| Selector { action: action.to_owned(), subject: None })
            .to_vec();
        read(self, &Query { selectors, search: search.map(str::to_owned), skip: 0, limit })
    }
}

impl Entry {
    /// The entry with its details and outcome parsed.
    pub fn to_json(&self) -> Value {
        let parse = |text: &String| serde_json::from_str::<Value>(text).unwrap_or_default();
        json!({
            "timestamp": self.timestamp,
            "action": self.action,
            "subject": self.subject,
            "details": parse(&self.details),
            "outcome": self.outcome.as_ref().map(parse),
            "failed": self.failed,
        })
    }
}
