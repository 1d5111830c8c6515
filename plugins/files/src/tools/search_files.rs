//! `search_files`: matching lines, or matching files.

use std::collections::{BTreeMap, BTreeSet};

use dsh_sdk::files::{self, Found, Hit, Query, SearchOptions};
use dsh_sdk::{Project, Reply, Result, Value, json};
use serde::Deserialize;

use super::look_alike;
use crate::wording::{count, fitting, reply_bytes, visible, with_notes};

const DEFAULT_HITS: u32 = 200;

#[derive(Deserialize)]
pub struct Arguments {
    pattern: Option<String>,
    glob: Option<String>,
    path: Option<String>,
    #[serde(default)]
    context: u32,
    limit: Option<u32>,
    #[serde(default)]
    files_only: bool,
    #[serde(default, rename = "-i")]
    ignores_case: bool,
    #[serde(default, rename = "-A")]
    after: u32,
    #[serde(default, rename = "-B")]
    before: u32,
    output_mode: Option<String>,
}

/// A hit, with the lines of context that go with it.
struct Passage<'a> {
    hit: &'a Hit,
    before: Vec<&'a Hit>,
    after: Vec<&'a Hit>,
}

pub fn run(arguments: Arguments, project: &Project) -> Result<Reply> {
    let Arguments {
        pattern,
        glob,
        path,
        context,
        limit,
        files_only,
        ignores_case,
        after,
        before,
        output_mode,
    } = arguments;
    let context = context.max(after).max(before);
    let files_only = files_only || output_mode.as_deref() == Some("files_with_matches");
    // Some clients fill every optional argument, with an empty string for "none".
    let given = |argument: Option<String>| argument.filter(|text| !text.is_empty());
    let query = Query {
        path: given(path).unwrap_or_else(|| ".".to_owned()),
        pattern: given(pattern).map(|pattern| if ignores_case { format!("(?i){pattern}") } else { pattern }),
        glob: given(glob),
        limit: limit.unwrap_or(DEFAULT_HITS),
    };
    let options = SearchOptions { context: if files_only { 0 } else { context }, first_only: files_only };
    let (mut found, around) = files::search_with(project, &query, options)
        .map_err(|error| look_alike::explain(project, &query.path, error))?;
    if files_only {
        // Line 0 stands for the file itself, as in a search with no pattern.
        found.hits.iter_mut().for_each(|hit| hit.line = 0);
    }
    let may_sample = limit.is_none() && context == 0 && !files_only;
    Ok(reply(&found, &passages(&found.hits, &around, options.context.into()), may_sample))
}

/// A line between two hits goes with the first, if it is near enough.
fn passages<'a>(hits: &'a [Hit], around: &'a [Hit], reach: u64) -> Vec<Passage<'a>> {
    let mut around: BTreeMap<_, _> = around.iter().map(|near| ((&near.path, near.line), near)).collect();
    let passage = |hit: &'a Hit| {
        let mut take = |line| around.remove(&(&hit.path, line));
        let before = (hit.line.saturating_sub(reach)..hit.line).filter_map(&mut take).collect();
        let after = (hit.line + 1..=hit.line + reach).map_while(&mut take).collect();
        Passage { hit, before, after }
    };
    hits.iter().map(passage).collect()
}

fn reply(found: &Found, passages: &[Passage], may_sample: bool) -> Reply {
    let texts: Vec<String> = passages.iter().map(Passage::text).collect();
    let within = |room: usize| fitting(&texts, room).max(1).min(texts.len());
    let kept = within(reply_bytes());
    // A search that finds this much is mostly made again, more narrowly, so a sample will do.
    let is_flood = may_sample && within(reply_bytes() / 4) < texts.len();
    let shown = if is_flood { within(reply_bytes() / 10) } else { kept };

    let for_programs = notes(found, kept, may_sample);
    Reply::new(
        with_notes(&texts[..shown].join("\n"), &notes(found, shown, may_sample)),
        json!({
            "hits": passages[..kept].iter().map(Passage::fields).collect::<Value>(),
            "complete": found.complete && kept == texts.len(),
            "unreadable": found.unreadable,
            "note": (!for_programs.is_empty()).then(|| for_programs.join(" ")),
        }),
    )
}

fn notes(found: &Found, shown: usize, may_sample: bool) -> Vec<String> {
    const NARROW: &str = "Narrow the pattern, glob or path";
    let mut notes = Vec::new();
    if shown < found.hits.len() {
        let files: BTreeSet<&str> = found.hits.iter().map(|hit| &*hit.path).collect();
        let more = if found.complete { "" } else { "over " };
        let advice = if may_sample { ", or pass files_only or limit" } else { "" };
        let total = format!("{} in {}", count(found.hits.len(), "hit"), count(files.len(), "file"));
        notes.push(format!("Showing {shown} of {more}{total}. {NARROW}{advice}."));
    } else if !found.complete {
        notes.push(format!("Stopped after {}; there may be more. {NARROW}.", count(shown, "hit")));
    } else if shown == 0 {
        notes.push("No matches. Files named in .gitignore or .ignore are not searched.".to_owned());
    }
    if found.unreadable > 0 {
        let paths = count(found.unreadable as usize, "path");
        notes.push(format!("{paths} could not be read, or had too long a line."));
    }
    notes
}

impl Passage<'_> {
    /// As grep has it.
    fn text(&self) -> String {
        let path = visible(&self.hit.path);
        if self.hit.line == 0 {
            return path;
        }
        let line = |each: &Hit| {
            let mark = if each.line == self.hit.line { ':' } else { '-' };
            format!("{path}{mark}{}{mark}{}", each.line, each.text)
        };
        let all = self.before.iter().chain([&self.hit]).chain(&self.after);
        all.map(|each| line(each)).collect::<Vec<_>>().join("\n")
    }

    fn fields(&self) -> Value {
        let Hit { path, line, text } = self.hit;
        let mut fields = match line {
            0 => json!({ "path": path }),
            _ => json!({ "path": path, "line": line, "text": text }),
        };
        for (name, lines) in [("before", &self.before), ("after", &self.after)] {
            if !lines.is_empty() {
                fields[name] = lines.iter().map(|near| near.text.clone()).collect();
            }
        }
        fields
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hit(line: u64, text: &str) -> Hit {
        Hit { path: "a.sh".into(), line, text: text.into() }
    }

    #[test]
    fn says_what_was_found_and_what_was_not_searched() {
        let flood = vec![hit(1, &"x".repeat(992)); 200];
        for (hits, complete, unreadable, may_sample, expected) in [
            (vec![hit(3, "x --dry-run"), hit(4, "y")], true, 0, true, "a.sh:3:x --dry-run\na.sh:4:y"),
            (vec![hit(0, "")], true, 2, true, "a.sh\n[2 paths could not be read"),
            (vec![], true, 0, true, "[No matches."),
            (vec![], false, 0, true, "[Stopped after 0 hits;"),
            (flood.clone(), true, 0, false, "x\n[Showing 30 of 200 hits in 1 file."),
            (flood, false, 0, true, "x\n[Showing 3 of over 200 hits in 1 file."),
        ] {
            let found = Found { hits, complete, unreadable };
            let text = reply(&found, &passages(&found.hits, &[], 0), may_sample).text;
            assert!(text.contains(expected), "{text}");
        }
    }

    #[test]
    fn each_line_of_context_is_shown_once_and_only_beside_a_hit() {
        let hits = [hit(2, "A"), hit(4, "B"), hit(10, "C")];
        let around = [1, 3, 5, 6, 8, 9, 11, 12, 20].map(|line| hit(line, ""));
        let texts: Vec<_> =
            passages(&hits, &around, 2).iter().map(|it| it.text().replace("a.sh", "")).collect();
        assert_eq!(texts, ["-1-\n:2:A\n-3-", ":4:B\n-5-\n-6-", "-8-\n-9-\n:10:C\n-11-\n-12-"]);
    }
}
