//! Reading the audit trail.

use rusqlite::functions::FunctionFlags;
use rusqlite::named_params;
use serde_json::{Value, json};

use super::{Database, Seq};
use crate::Result;

pub struct Filter {
    /// Actions, each with the subject that it must have, if any. None means all.
    pub selectors: Vec<(String, Option<String>)>,
    pub search: Option<String>,
    /// The tool call that is asking, which would otherwise find its own search.
    pub except: Option<Seq>,
    pub skip: u32,
    pub limit: u32,
}

/// An intent or event, together with its outcome.
pub struct Happening {
    pub seq: Seq,
    pub timestamp: String,
    pub action: String,
    pub subject: String,
    pub plugin: String,
    pub details: String,
    pub outcome: Option<String>,
    pub failed: bool,
}

const NEWEST_FIRST: &str = "
    SELECT e.seq, strftime('%Y-%m-%dT%H:%M:%fZ', e.time_ms / 1000.0, 'unixepoch'), e.action, e.subject, e.plugin,
           coalesce(e.payload, '{}'), o.payload, e.failed OR coalesce(o.failed, 0)
    FROM trail e LEFT JOIN trail o ON o.intent = e.seq
    WHERE e.intent IS NULL AND e.seq IS NOT :except AND selected(e.action, e.subject)
      AND (:everything OR mentions(e.subject) OR mentions(e.payload) OR mentions(o.payload))
    ORDER BY e.seq DESC LIMIT :limit OFFSET :skip";

impl Database {
    /// Newest first.
    pub fn happenings(&self, filter: Filter) -> Result<Vec<Happening>> {
        let Filter { selectors, search, except, skip, limit } = filter;
        let (everything, needle) = (search.is_none(), search.unwrap_or_default().to_lowercase());
        self.scan(|connection| {
            connection.create_scalar_function("selected", 2, FunctionFlags::SQLITE_DETERMINISTIC, move |call| {
                let (action, subject) = (call.get_raw(0).as_str()?, call.get_raw(1).as_str()?);
                let fits = |(wanted, only): &(String, Option<String>)| wanted == action && only.as_ref().is_none_or(|only| only == subject);
                Ok(selectors.is_empty() || selectors.iter().any(fits))
            })?;
            connection.create_scalar_function("mentions", 1, FunctionFlags::SQLITE_DETERMINISTIC, move |call| {
                let text = call.get_raw(0).as_str().unwrap_or_default();
                Ok(mentions(&serde_json::from_str(text).ok().filter(Value::is_object).unwrap_or_else(|| json!(text)), &needle))
            })?;
            let parameters = named_params! { ":except": except, ":everything": everything, ":limit": limit, ":skip": skip };
            let happening = |(seq, timestamp, action, subject, plugin, details, outcome, failed)| {
                Happening { seq, timestamp, action, subject, plugin, details, outcome, failed }
            };
            connection.prepare(NEWEST_FIRST)?.query_map(parameters, |row| row.try_into().map(happening))?.collect()
        })
    }
}

/// Looks in the strings only: field names, and words such as `completed`, would match every entry.
fn mentions(value: &Value, needle: &str) -> bool {
    match value {
        Value::String(text) => text.to_lowercase().contains(needle),
        Value::Array(items) => items.iter().any(|item| mentions(item, needle)),
        Value::Object(fields) => {
            fields.iter().any(|(name, field)| name != "status" && mentions(field, needle))
        }
        _ => false,
    }
}
