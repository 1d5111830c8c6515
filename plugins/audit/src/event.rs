//! Trail entries in the terms that an agent thinks in, which are DockaShell's.

use dsh_sdk::trace::Entry;
use dsh_sdk::{Value, json};

const CONTENT_CHARS: usize = 2000;
const MATCH_CHARS: usize = 200;

/// Which fields to show, beside the time and the type.
pub struct Shown {
    pub content: bool,
    pub exit_code: bool,
    pub duration: bool,
    pub output_chars: Option<usize>,
    /// What was searched for, in lower case.
    pub words: Vec<String>,
}

pub struct Event<'a> {
    entry: &'a Entry,
    kind: &'a str,
    content: String,
    outcome: Value,
}

impl<'a> From<&'a Entry> for Event<'a> {
    fn from(entry: &'a Entry) -> Self {
        let mut parsed = entry.to_json();
        let details = parsed["details"].take();
        let outcome = parsed["outcome"].take();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let arguments = &details["arguments"];
        let subject = entry.subject.as_str();
        let (kind, content) = match (entry.action.as_str(), subject) {
            ("process.start", _) => ("command", text(&details["command"])),
            // A note is what an agent chose to remember, so it comes back whole.
            ("trace.note", _) => {
                return Self { entry, kind: subject, content: text(&details["text"]), outcome };
            }
            ("files.change", _) => {
                let doubt = if details["uncertain"] == true { " (uncertain)" } else { "" };
                ("change", format!("by {subject}{doubt}: {}", changes(&details["changes"])))
            }
            ("tool.call", "apply_patch") => (subject, text(&arguments["patch"])),
            ("tool.call", "write_file") => {
                (subject, format!("{}\n{}", text(&arguments["path"]), text(&arguments["content"])))
            }
            ("tool.call", _) => (subject, arguments.to_string()),
            (action, _) if details == json!({}) => (action, subject.to_owned()),
            (action, _) => (action, format!("{subject} {details}").trim_start().to_owned()),
        };
        // A call that another made is drawn below that one.
        let depth = details["depth"].as_u64().filter(|_| entry.action == "tool.call");
        let content = format!("{}{content}", "└ ".repeat(depth.unwrap_or_default() as usize));
        Self { entry, kind, content: shorten(&content, CONTENT_CHARS), outcome }
    }
}

impl Event<'_> {
    /// As text and as JSON. A failure always shows as one, whichever fields were asked for.
    pub fn show(self, shown: &Shown) -> (String, Value) {
        let Self { entry, kind, content, outcome } = self;
        let mut lines = vec![format!("## {} [{}]", entry.timestamp, kind.to_uppercase())];
        let mut fields = json!({ "timestamp": entry.timestamp, "type": kind, "failed": entry.failed });
        let mut add = |name: &str, value: Value, words: String| {
            lines[0] += &format!(" {words}");
            fields[name] = value;
        };

        match outcome["status"].as_str() {
            Some("completed" | "failed") => {}
            Some(status) => add("status", json!(status), status.to_owned()),
            None if entry.failed => add("status", json!("failed"), "failed".to_owned()),
            None if kind == "command" => add("status", json!("running"), "running".to_owned()),
            None if entry.outcome.is_none()
                && (entry.action == "tool.call" || entry.action.starts_with("checkpoints.")) =>
            {
                add("status", json!("unfinished"), "unfinished".to_owned());
            }
            None => {}
        }
        if let Some(code) = outcome["exit_code"].as_i64().filter(|_| shown.exit_code || entry.failed) {
            add("exit_code", json!(code), format!("exit_code={code}"));
        }
        if let Some(seconds) =
            outcome["duration_ms"].as_f64().filter(|_| shown.duration).map(|ms| ms / 1000.0)
        {
            add("duration", json!(seconds), format!("duration={seconds:.2}s"));
        }
        if kind == "command" {
            fields["task_id"] = json!(entry.subject);
        }

        let output: String =
            ["stdout", "stderr", "reply"].iter().filter_map(|part| outcome[part].as_str()).collect();
        let matched = matching_line(&shown.words, &content, &output);
        if shown.content && !content.is_empty() {
            fields["content"] = json!(content);
            lines.push(content);
        }
        if let Some(id) = outcome["checkpoint_id"].as_str() {
            lines.push(format!(
                "[{}; checkpoint_id={id}]",
                shorten(&changes(&outcome["changed_files"]), CONTENT_CHARS / 4)
            ));
            fields["changed_files"] = outcome["changed_files"].clone();
            fields["checkpoint_id"] = json!(id);
        }
        if let Some(error) = outcome["error"].as_str().map(|error| shorten(error, CONTENT_CHARS / 4)) {
            lines.push(format!("error: {error}"));
            fields["error"] = json!(error);
        }
        if let Some(limit) = shown.output_chars {
            let output = shorten(&output, limit);
            lines.extend((!output.is_empty()).then(|| format!("output:\n{output}")));
            fields["output"] = json!(output);
        } else if let Some(line) = matched {
            lines.push(format!("in its output: {line}"));
            fields["matching_output"] = json!(line);
        }
        (lines.join("\n").trim_end().to_owned(), fields)
    }
}

/// Why an entry was found, if its content does not tell.
fn matching_line(words: &[String], content: &str, output: &str) -> Option<String> {
    let word = words.iter().find(|word| !content.to_lowercase().contains(*word))?;
    output.lines().find(|line| line.to_lowercase().contains(word)).map(|line| shorten(line, MATCH_CHARS))
}

fn changes(list: &Value) -> String {
    let words = |each: &Value| {
        format!(
            "{} {}",
            each["change"].as_str().unwrap_or_default(),
            each["path"].as_str().unwrap_or_default()
        )
    };
    list.as_array().into_iter().flatten().map(words).collect::<Vec<_>>().join(", ")
}

/// Keeps the first `limit` characters, with control characters made visible.
pub fn shorten(text: &str, limit: usize) -> String {
    let mut short = String::new();
    for character in text.chars().take(limit) {
        match character {
            '\n' | '\t' => short.push(character),
            _ if character.is_control() => short.extend(character.escape_default()),
            _ => short.push(character),
        }
    }
    match text.chars().skip(limit).count() {
        0 => short,
        left => format!("{short}… [{left} more characters]"),
    }
}
