//! `search_files`: matching lines, or matching files.

use dsh_sdk::files::{self, Found, Hit, Query};
use dsh_sdk::{Project, Reply, Result, Value, json};
use serde::Deserialize;

use super::look_alike;
use crate::wording::{count, fitting, visible, with_notes};

const HITS: u32 = 200;

#[derive(Deserialize)]
pub struct Arguments {
    pattern: Option<String>,
    glob: Option<String>,
    path: Option<String>,
}

pub fn run(arguments: Arguments, project: &Project) -> Result<Reply> {
    // Some clients fill every optional argument, with an empty string for "none".
    let given = |argument: Option<String>| argument.filter(|text| !text.is_empty());
    let query = Query {
        path: given(arguments.path).unwrap_or_else(|| ".".to_owned()),
        pattern: given(arguments.pattern),
        glob: given(arguments.glob),
        limit: HITS,
    };
    let found =
        files::search(project, &query).map_err(|error| look_alike::explain(project, &query.path, error))?;
    Ok(reply(&found))
}

fn reply(found: &Found) -> Reply {
    let lines = fitting(found.hits.iter().map(line));
    let complete = found.complete && lines.len() == found.hits.len();
    let mut notes = Vec::new();
    if !complete {
        let shown = count(lines.len(), "hit");
        notes.push(format!("Stopped after {shown}; there may be more. Narrow the pattern, glob or path."));
    } else if lines.is_empty() {
        notes.push("No matches. Files named in .gitignore or .ignore are not searched.".to_owned());
    }
    if found.unreadable > 0 {
        notes.push(format!(
            "{} could not be read, or had too long a line.",
            count(found.unreadable as usize, "path")
        ));
    }
    let hits: Vec<_> = found.hits[..lines.len()].iter().map(fields).collect();
    Reply::new(
        with_notes(&lines.join("\n"), &notes),
        json!({
            "hits": hits,
            "complete": complete,
            "unreadable": found.unreadable,
            "note": (!notes.is_empty()).then(|| notes.join(" ")),
        }),
    )
}

fn line(hit: &Hit) -> String {
    match hit.line {
        0 => visible(&hit.path),
        number => format!("{}:{number}:{}", visible(&hit.path), hit.text),
    }
}

fn fields(hit: &Hit) -> Value {
    match hit.line {
        0 => json!({ "path": hit.path }),
        number => json!({ "path": hit.path, "line": number, "text": hit.text }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn says_what_was_found_and_what_was_not_searched() {
        let hit = |line, text: &str| Hit { path: "a.sh".into(), line, text: text.into() };
        for (hits, complete, unreadable, expected) in [
            (vec![hit(3, "x --dry-run"), hit(4, "y")], true, 0, "a.sh:3:x --dry-run\na.sh:4:y"),
            (vec![hit(0, "")], true, 2, "a.sh\n[2 paths could not be read"),
            (vec![], true, 0, "[No matches."),
            (vec![], false, 0, "[Stopped after 0 hits;"),
            (vec![hit(1, &"x".repeat(992)); 200], true, 0, "x\n[Stopped after 30 hits;"),
        ] {
            let text = reply(&Found { hits, complete, unreadable }).text;
            assert!(text.contains(expected), "{text}");
        }
    }
}
