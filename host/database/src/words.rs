//! The index of words, which is made from the trail and kept off the path of every call.

use std::collections::BTreeSet;

use dsh_base::Result;
use rusqlite::OptionalExtension;
use serde_json::Value;

use crate::{Database, Seq};

const MARK: &str = "words";

/// Few enough that other writers are not held up.
const BATCH: Seq = 300;

/// A longer word is found by its start.
const MAX_WORD_BYTES: usize = 64;

/// A shorter word must match whole; a longer one may be the start of a word.
const MIN_PREFIX_BYTES: usize = 3;

const MAX_QUERY_WORDS: usize = 32;

impl Database {
    /// Brings the index up to the entries that there are now.
    pub fn index_words(&self) -> Result<()> {
        let last: Seq = self.read(|connection| {
            connection
                .prepare_cached("SELECT coalesce(max(seq), 0) FROM trail")?
                .query_row([], |row| row.get(0))
        })?;
        while let done = self.mark::<Seq>(MARK)?.unwrap_or(0)
            && done < last
        {
            let through = last.min(done + BATCH);
            let documents = self.documents(done, through)?;
            self.write(|connection| {
                // Another process may have got there first.
                if crate::mark(connection, MARK)?.unwrap_or(0) != done {
                    return Ok(());
                }
                let mut insert =
                    connection.prepare_cached("INSERT OR REPLACE INTO words (rowid, text) VALUES (?, ?)")?;
                documents.iter().try_for_each(|(seq, text)| insert.execute((seq, text)).map(drop))?;
                crate::set_mark(connection, MARK, through)
            })?;
        }
        Ok(())
    }

    /// The words of each entry that began or ended in this range. A change's subject is its command, which has an entry
    /// of its own.
    fn documents(&self, after: Seq, through: Seq) -> Result<Vec<(Seq, String)>> {
        self.read(|connection| {
            let mut touched = connection.prepare_cached(
                "SELECT DISTINCT coalesce(intent, seq) FROM trail WHERE seq > ? AND seq <= ? ORDER BY 1",
            )?;
            let mut texts = connection.prepare_cached(
                "SELECT iif(e.action = 'files.change', '', e.subject), e.payload, \
                 o.payload FROM trail e LEFT JOIN trail o ON o.intent = e.seq
                 WHERE e.seq = ? AND e.action NOT IN ('process.wait', 'process.read')",
            )?;
            let mut documents = Vec::new();
            for seq in touched.query_map([after, through], |row| row.get::<_, Seq>(0))? {
                let seq = seq?;
                let found: Option<(String, Option<String>, Option<String>)> =
                    texts.query_row([seq], |row| row.try_into()).optional()?;
                let Some((subject, details, outcome)) = found else { continue };
                let mut all: BTreeSet<String> = split(&subject).collect();
                for payload in [details, outcome].into_iter().flatten() {
                    strings(&serde_json::from_str(&payload).unwrap_or_default(), &mut |text| {
                        all.extend(split(text))
                    });
                }
                documents.push((seq, Vec::from_iter(all).join(" ")));
            }
            Ok(documents)
        })
    }
}

/// The index's query for a search, unless it has no words, or is in a script that does not part them.
pub(crate) fn query(search: &str) -> Option<String> {
    let term = |word: String| format!("\"{word}\"{}", if word.len() < MIN_PREFIX_BYTES { "" } else { "*" });
    let unspaced = |letter: char| matches!(letter, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}');
    let terms: Vec<String> = split(search).take(MAX_QUERY_WORDS).map(term).collect();
    (!terms.is_empty() && !search.contains(unspaced)).then(|| terms.join(" "))
}

/// Visits the text of a payload. Field names, and words such as `completed`, would match every entry.
pub(crate) fn strings(value: &Value, visit: &mut dyn FnMut(&str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter().for_each(|item| strings(item, visit)),
        Value::Object(fields) => {
            let telling =
                fields.iter().filter(|(name, _)| !["status", "change", "sha256"].contains(&name.as_str()));
            telling.for_each(|(_, field)| strings(field, visit));
        }
        _ => {}
    }
}

fn split(text: &str) -> impl Iterator<Item = String> {
    let words = dsh_base::text::between_escapes(text)
        .flat_map(|piece| piece.split(|letter: char| !letter.is_alphanumeric()))
        .filter(|word| !word.is_empty());
    words.map(|word| word[..word.floor_char_boundary(MAX_WORD_BYTES)].to_lowercase())
}
