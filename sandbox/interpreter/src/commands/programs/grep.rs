//! `grep`.

use std::sync::Arc;

use super::{exist, has_all_files};
use crate::commands::delegated::NO_FILE;
use crate::commands::escape::Escape;
use crate::commands::nested::{View, Watcher};
use crate::commands::run::{IS_A_FOLDER, Outcome, Run, globs, last_name};

pub async fn grep(run: &mut Run<'_>) -> Outcome {
    let first = run.tool.first_file(&run.arguments);
    let mut patterns: Vec<String> =
        run.arguments.operands[..first].iter().cloned().chain(run.arguments.values("e")).collect();
    let lists = Vec::from_iter(run.arguments.values("f"));
    let is_recursive = run.has("r") || run.has("R");
    if run.value("color").as_deref() == Some("always") {
        return run.cannot("colour what `grep` finds");
    } else if patterns.iter().any(|pattern| pattern.contains("(?R)") || (pattern == ".*" && run.has("v"))) {
        return run
            .cannot("run `grep` with a pattern that recurses, or that looks for bytes which are not UTF-8");
    }
    let mut files = run.arguments.operands.split_off(first);
    let is_whole = has_all_files(run, &lists).await
        && (has_all_files(run, &files).await || (is_recursive && exist(run, &files).await));
    let mut view = View::escaping(Escape::Invalid);
    let count = files.len();
    if count > 1 && !run.has("h") {
        run.arguments.set("H", None);
    }
    let included = globs(run.arguments.values("include"))?;
    let excluded = globs(run.arguments.values("exclude"))?;
    let is_left_out = |name: &str| {
        let [is_included, is_excluded] =
            [&included, &excluded].map(|all| all.iter().any(|glob| glob.is_match(last_name(name))));
        is_excluded || !(is_included || included.is_empty())
    };
    let mut kept = Vec::new();
    let mut folders = Vec::new();
    for name in files.drain(..) {
        let found = run.find(&name, true).await.ok().filter(|_| name != "-");
        match found.map(|found| found.file_type.is_dir()) {
            Some(false) if is_left_out(&name) => continue,
            Some(true) if !is_recursive => folders.push(name.clone()),
            _ => {}
        }
        kept.push(if name.is_empty() { NO_FILE.to_owned() } else { name });
    }
    if kept.is_empty() && count > 0 {
        run.exit_code = 1;
        return Ok(());
    }
    for name in &folders {
        view.overrides.insert(run.resolve(name.as_ref(), false).await?, Vec::new());
    }
    // So that a pattern may start with a dash.
    for pattern in std::mem::replace(&mut run.arguments.operands, kept) {
        run.arguments.set("e", Some(pattern));
    }
    if !run.has("F") && run.name != "fgrep" {
        let is_basic = !run.has("E") && !run.has("P") && run.name == "grep";
        patterns.iter_mut().filter(|_| is_basic).for_each(|pattern| *pattern = extended_from_basic(pattern));
        view.watcher = backtracking_watcher(run, &patterns);
        view.watcher.iter().for_each(|watcher| watcher(&Escape::Invalid.apply(run.input)));
    }
    if run.delegate(view).await? && is_whole && run.exit_code == 2 {
        return run.rejected();
    }
    leave_out_binary_lines(run);
    for name in folders.iter().filter(|_| !(run.has("q") && run.exit_code == 0)).collect::<Vec<_>>() {
        run.exit_code = 2;
        if !run.has("s") {
            run.complain(&format!("{name}: {IS_A_FOLDER}"));
        }
    }
    Ok(())
}

fn leave_out_binary_lines(run: &mut Run<'_>) {
    if !run.has("a") && str::from_utf8(&run.stdout).is_err() {
        let lines = run.stdout.split_inclusive(|byte| *byte == b'\n');
        run.stdout = lines.filter(|line| str::from_utf8(line).is_ok()).flatten().copied().collect();
        run.stderr.extend(b"grep: binary file matches; -a shows the lines that are not UTF-8\n");
    }
}

/// The interpreter's `grep` takes a search that it gave up on for one that found nothing.
fn backtracking_watcher(run: &Run<'_>, patterns: &[String]) -> Option<Watcher> {
    let case = if run.has("i") { "(?i)" } else { "" };
    let needs_backtracking =
        |pattern: &&String| pattern.contains(['\\', '(', '+']) && regex::Regex::new(pattern).is_err();
    let regexes: Vec<_> = patterns
        .iter()
        .filter(needs_backtracking)
        .filter_map(|it| fancy_regex::Regex::new(&format!("{case}{it}")).ok())
        .collect();
    let alarm = Arc::clone(&run.shared.alarm);
    if regexes.is_empty() {
        return None;
    }
    Some(Box::new(move |content| {
        let gives_up =
            |line: &str| regexes.iter().any(|regex| regex.find_iter(line).any(|found| found.is_err()));
        if String::from_utf8_lossy(content).lines().any(gives_up) {
            alarm.cannot("finish a `grep` that takes over a million steps of backtracking on one line");
        }
    }))
}

/// In a basic regular expression, a backslash makes these operators and its lack makes them plain.
pub fn extended_from_basic(pattern: &str) -> String {
    let is_operator = |each: char| "(){}|+?".contains(each);
    let mut extended = String::new();
    let mut characters = pattern.chars().peekable();
    while let Some(each) = characters.next() {
        match each {
            '\\' => match characters.next_if(|next| is_operator(*next)) {
                Some(operator) => extended.push(operator),
                None => extended.extend(['\\'].into_iter().chain(characters.next())),
            },
            _ if is_operator(each) => extended.extend(['\\', each]),
            _ => extended.push(each),
        }
    }
    extended
}
