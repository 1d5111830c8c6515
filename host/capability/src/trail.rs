use dsh_base::{Fault, blocking};
use dsh_database::{Filter, NOTE_TYPES, Page, RecordedEntry};
use dsh_plugin::Capability::Trail;
use serde_json::json;

use crate::Scope;
use crate::bindings::trace::{Entry, Host, Query, Tally};
use crate::bindings::{Handle, Outcome};
use crate::scope::entry;

const MAX_ENTRIES: u32 = 200;

impl Host for Scope {
    async fn note(&mut self, _: Handle, note_type: String, text: String) -> Outcome<()> {
        let note = async {
            if !NOTE_TYPES.contains(&note_type.as_str()) {
                return Err(Fault::invalid(format!("A note's type is one of {}.", NOTE_TYPES.join(", "))));
            }
            // It must fit in a reply.
            let most = self.call.config.reply_size.bytes() * 28 / 30;
            if text.len() > most {
                return Err(Fault::limit(format!(
                    "A note has at most {most} bytes. Split it, or write a file."
                )));
            }
            self.call.database.observe(
                &self.call.author,
                entry("trace.note", &note_type, json!({ "text": text })),
                false,
            )
        };
        Ok(self.admitted(&Trail, "trace.note", text.len(), note).await?)
    }

    async fn read(
        &mut self,
        _: Handle,
        Query { selectors, search, skip, limit }: Query,
    ) -> Outcome<Vec<Entry>> {
        let selectors = selectors.into_iter().map(|selector| (selector.action, selector.subject)).collect();
        let filter = Filter { selectors, search, except: self.call.author.call };
        let page = Page::Newest { skip, limit: limit.min(MAX_ENTRIES) };
        let read = async {
            let project = self.project()?.clone();
            let database = self.call.database.clone();
            blocking(move || dsh_history::entries(&project, &database, filter, page)).await
        };
        Ok(self
            .query(Trail, entry("trace.read", "", json!({})), read)
            .await?
            .into_iter()
            .map(Entry::from)
            .collect())
    }

    async fn tallies(&mut self, _: Handle, action: String) -> Outcome<Vec<Tally>> {
        let count = async {
            let (database, action) = self.project().map(|_| (self.call.database.clone(), action.clone()))?;
            blocking(move || database.tallies(&action)).await
        };
        Ok(self
            .query(Trail, entry("trace.tallies", &action, json!({})), count)
            .await?
            .into_iter()
            .map(Tally::from)
            .collect())
    }
}

impl From<RecordedEntry> for Entry {
    fn from(
        RecordedEntry { seq, timestamp, action, subject, plugin, details, outcome, failed, .. }: RecordedEntry,
    ) -> Self {
        let details = details.to_string();
        let outcome = outcome.map(|outcome| outcome.to_string());
        Self { id: seq.unsigned_abs(), timestamp, action, subject, plugin, details, outcome, failed }
    }
}

impl From<dsh_database::Tally> for Tally {
    fn from(dsh_database::Tally { text, figures, last_error }: dsh_database::Tally) -> Self {
        let [count, failures, total_ms, longest_ms] = figures.map(i64::unsigned_abs);
        Self { text, count, failures, total_ms, longest_ms, last_error }
    }
}
