//! The `audit` plugin: notes and the audit trail.

mod event;
mod selectors;
mod stats;

use dsh_sdk::trace::{self, Query};
use dsh_sdk::{Error, Project, Reply, Result, json};
use serde::Deserialize;

use event::{Event, Shown};

dsh_sdk::plugin!("../plugin.json", {
    "write_trace" => write_trace,
    "read_traces" => read_traces,
    "trace_stats" => stats::trace_stats,
});

/// One fewer than the host allows, since one extra entry is fetched to learn whether there are more.
const MAX_LIMIT: u64 = 199;

#[derive(Deserialize)]
struct WriteTrace {
    r#type: String,
    text: String,
}

fn write_trace(args: WriteTrace, project: &Project) -> Result<Reply> {
    if args.text.trim().is_empty() {
        return Err(Error::invalid("text is empty, so nothing was recorded."));
    }
    project.write_trace(&args.r#type, &args.text)?;
    Ok(Reply::new("Trace recorded", json!({ "recorded": true })))
}

#[derive(Deserialize)]
struct ReadTraces {
    r#type: Option<String>,
    search: Option<String>,
    #[serde(default)]
    skip: u32,
    limit: Option<u64>,
    fields: Option<Vec<String>>,
    output_max_len: Option<u64>,
}

fn read_traces(args: ReadTraces, project: &Project) -> Result<Reply> {
    let limit = args.limit.unwrap_or(20).min(MAX_LIMIT) as u32;
    let search = args.search.filter(|search| !search.trim().is_empty());
    let words = search.iter().flat_map(|search| search.split_whitespace()).map(str::to_lowercase).collect();
    let selectors = selectors::of_type(args.r#type.as_deref(), search.is_some());
    let found = trace::read(project, &Query { selectors, search, skip: args.skip, limit: limit + 1 })?;

    let asked = |field: &str| args.fields.as_ref().map(|fields| fields.iter().any(|each| each == field));
    let budget = dsh_sdk::context::reply_bytes() as usize * 29 / 30;
    let output_chars = args.output_max_len.unwrap_or(1000).min(budget as u64 / 4) as usize;
    let shown = Shown {
        content: asked("content").unwrap_or(true),
        exit_code: asked("exit_code").unwrap_or(false),
        duration: asked("duration").unwrap_or(false),
        output_chars: asked("output").unwrap_or(false).then_some(output_chars),
        words,
    };
    let mut texts = Vec::new();
    let mut entries = Vec::new();
    let mut used = 0;
    for entry in found.iter().take(limit as usize) {
        let (text, fields) = Event::from(entry).show(&shown);
        used += text.len();
        if used > budget && !texts.is_empty() {
            break;
        }
        texts.push(text);
        entries.push(fields);
    }

    let next_skip = (found.len() > entries.len()).then(|| args.skip as usize + entries.len());
    texts.extend(next_skip.map(|skip| format!("[older entries: skip={skip}]")));
    let text = if texts.is_empty() { "No trace entries found".to_owned() } else { texts.join("\n\n") };
    Ok(Reply::new(text, json!({ "entries": entries, "next_skip": next_skip })))
}
