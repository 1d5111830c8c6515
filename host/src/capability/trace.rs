use serde_json::json;

use super::Scope;
use super::bindings::trace::{Entry, Host, Query};
use super::bindings::{Handle, Outcome};
use super::scope::entry;
use crate::Fault;
use crate::database::{Filter, Happening};
use crate::plugin::Capability::Trace;

const NOTE_TYPES: [&str; 3] = ["user", "agent", "summary"];

/// Any note fits in one reply.
const MAX_NOTE_BYTES: usize = 28_000;

const MAX_ENTRIES: u32 = 200;

impl Host for Scope {
    async fn note(&mut self, _: Handle, note_type: String, text: String) -> Outcome<()> {
        let note = async {
            if !NOTE_TYPES.contains(&note_type.as_str()) {
                return Err(Fault::invalid(format!("A note's type is one of {}.", NOTE_TYPES.join(", "))));
            }
            if text.len() > MAX_NOTE_BYTES {
                return Err(Fault::limit(format!(
                    "A note has at most {MAX_NOTE_BYTES} bytes. Split it, or write a file."
                )));
            }
            self.call.database.observe(
                &self.call.author,
                entry("trace.note", &note_type, json!({ "text": text })),
                false,
            )
        };
        Ok(self.admitted(&Trace, "trace.note", text.len(), note).await?)
    }

    async fn read(
        &mut self,
        _: Handle,
        Query { selectors, search, skip, limit }: Query,
    ) -> Outcome<Vec<Entry>> {
        let selectors = selectors.into_iter().map(|selector| (selector.action, selector.subject)).collect();
        let filter =
            Filter { selectors, search, except: self.call.author.call, skip, limit: limit.min(MAX_ENTRIES) };
        let read = async {
            self.project()?;
            let database = self.call.database.clone();
            tokio::task::spawn_blocking(move || database.happenings(filter))
                .await
                .map_err(|error| Fault::failed(error.to_string()))?
        };
        Ok(self
            .query(Trace, entry("trace.read", "", json!({})), read)
            .await?
            .into_iter()
            .map(Entry::from)
            .collect())
    }
}

impl From<Happening> for Entry {
    fn from(
        Happening { seq, timestamp, action, subject, plugin, details, outcome, failed }: Happening,
    ) -> Self {
        Self { id: seq.unsigned_abs(), timestamp, action, subject, plugin, details, outcome, failed }
    }
}
