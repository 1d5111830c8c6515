//! Commands that tell of the sandbox or the session.

use std::sync::Arc;

use bashkit::{Builtin, BuiltinContext, ExecResult, async_trait};
use bytesize::ByteSize;
use dsh_embedded::worker::wire::{Question, Reply};
use dsh_sandbox::lock;

use super::Shared;

/// Takes the arguments, and gives the output or a complaint.
type Write = fn(&Shared, &[&str]) -> Result<String, String>;

pub struct Report(pub Write, pub Arc<Shared>);

#[async_trait]
impl Builtin for Report {
    async fn execute(&self, context: BuiltinContext<'_>) -> bashkit::Result<ExecResult> {
        let arguments: Vec<&str> = context.args.iter().map(String::as_str).collect();
        Ok(self.0(&self.1, &arguments).map_or_else(|why| ExecResult::err(why + "\n", 1), ExecResult::ok))
    }
}

/// What is used and what is allowed: of bytes, then of files.
fn measures(shared: &Shared) -> Result<[(u64, Option<u64>); 2], String> {
    match shared.connection.ask("/", Question::Quota).map_err(|error| error.to_string())? {
        Reply::Quota(usage, limits) => Ok([
            (usage.bytes, limits.get("max_total_size").copied()),
            (usage.files, limits.get("max_files").copied()),
        ]),
        _ => Err("The sandbox gave no count".to_owned()),
    }
}

fn has_flag(arguments: &[&str], letter: char) -> bool {
    arguments.iter().any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
}

/// In kilobytes, unless `-h` is given.
fn size(bytes: u64, arguments: &[&str]) -> String {
    if has_flag(arguments, 'h') {
        ByteSize(bytes).display().iec_short().to_string()
    } else {
        bytes.div_ceil(1024).to_string()
    }
}

pub fn quota(shared: &Shared, arguments: &[&str]) -> Result<String, String> {
    let [(bytes, most_bytes), (files, most_files)] = measures(shared)?;
    let none = || "none".to_owned();
    let unit = if has_flag(arguments, 'h') { "space" } else { "1K-blocks" };
    let used = size(bytes, arguments);
    let most_bytes = most_bytes.map_or_else(none, |most| size(most, arguments));
    let most_files = most_files.map_or_else(none, |most| most.to_string());
    Ok(format!(
        "{unit:>10} {:>10} {:>10} {:>10}\n{used:>10} {most_bytes:>10} {files:>10} {most_files:>10}\n",
        "limit", "files", "limit"
    ))
}

pub fn df(shared: &Shared, arguments: &[&str]) -> Result<String, String> {
    let counts_files = has_flag(arguments, 'i');
    let (used, most) = measures(shared)?[usize::from(counts_files)];
    let show = |number: u64| if counts_files { number.to_string() } else { size(number, arguments) };
    let unit = if counts_files {
        "Inodes"
    } else if has_flag(arguments, 'h') {
        "Size"
    } else {
        "1K-blocks"
    };
    let [total, free, share] = most.map_or(["-"; 3].map(str::to_owned), |most| {
        [show(most), show(most.saturating_sub(used)), format!("{}%", (used * 100).div_ceil(most.max(1)))]
    });
    Ok(format!(
        "Filesystem {unit:>10} {:>10} {:>10} Use% Mounted on\ndsh        {total:>10} {:>10} {free:>10} {share:>4} /\n",
        "Used",
        "Available",
        show(used)
    ))
}

pub fn history(shared: &Shared, arguments: &[&str]) -> Result<String, String> {
    let mut history = lock(&shared.history);
    let count =
        |text: &str| text.parse::<usize>().map_err(|_| format!("history: {text}: numeric argument required"));
    let shown = match *arguments {
        [] => history.len(),
        ["-c"] => {
            history.clear();
            0
        }
        ["-d", position] => {
            let index = count(position)?.checked_sub(1).filter(|index| *index < history.len());
            history.remove(index.ok_or(format!("history: {position}: history position out of range"))?);
            0
        }
        ["-s", ref words @ ..] => {
            history.push((words.join(" "), 0));
            0
        }
        [last] | ["-n", last] if !last.starts_with('-') => count(last)?,
        _ => return Err("usage: history [N | -c | -d POSITION | -s COMMAND]".to_owned()),
    };
    let numbered = (1..).zip(history.iter()).skip(history.len().saturating_sub(shown));
    Ok(numbered.map(|(number, (command, _))| format!("{number:>5}  {command}\n")).collect())
}

/// How long the session's commands took, by their first word. They are always timed, so `-e` and `-d` change nothing.
pub fn timings(shared: &Shared, arguments: &[&str]) -> Result<String, String> {
    let mut history = lock(&shared.history);
    if has_flag(arguments, 'c') {
        history.iter_mut().for_each(|(_, milliseconds)| *milliseconds = 0);
    }
    if ['c', 'e', 'd'].into_iter().any(|letter| has_flag(arguments, letter)) {
        return Ok(String::new());
    }
    let mut totals = std::collections::BTreeMap::<&str, (u64, u64)>::new();
    for (command, milliseconds) in history.iter() {
        let (count, total) = totals.entry(command.split_whitespace().next().unwrap_or_default()).or_default();
        *count += 1;
        *total += milliseconds;
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, (count, total))| {
        std::cmp::Reverse(if arguments.contains(&"count") { *count } else { *total })
    });
    let rows = totals.iter().map(|(name, (count, total))| format!("{count:>5} {total:>9} {name}\n"));
    Ok(std::iter::once("count  total ms command\n".to_owned()).chain(rows).collect())
}

/// Writes a line to the task's standard error at once, where a redirection or a pipe would hold it back until
/// its command ends. A shell tool's `dsh` function waits for the answer to one.
pub fn announce(shared: &Shared, words: &[&str]) -> Result<String, String> {
    shared.connection.print_error(words.join(" ") + "\n");
    Ok(String::new())
}
