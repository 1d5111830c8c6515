//! `jq`.

use std::sync::Arc;

use super::has_all_files;
use crate::commands::nested::View;
use crate::commands::run::{Outcome, Run};

pub async fn jq(run: &mut Run<'_>) -> Outcome {
    const EXIT_BAD_FILTER: i32 = 3;
    const EXIT_BAD_USE: i32 = 2;
    let mut view = View::default();
    let mut files = Vec::new();
    let mut words = run.arguments.operands.iter();
    while let Some(word) = words.next() {
        match word.as_str() {
            "--arg" | "--argjson" | "--slurpfile" | "--rawfile" => drop(words.nth(1)),
            "--indent" => drop(words.next()),
            "--args" | "--jsonargs" => break,
            _ if word.len() > 1 && word.starts_with('-') => {}
            _ => files.push(word.clone()),
        }
    }
    let files = files.get(1..).unwrap_or_default();
    let is_whole = has_all_files(run, files).await;
    if !is_whole && files.len() > 1 {
        return run.cannot("run `jq` on several files when one of them cannot be read");
    } else if files.iter().any(|name| name == "-") {
        view.overrides.insert(run.path("-").await?, run.input.to_vec());
    }
    let has = |letter, long| {
        run.words.iter().any(|word| {
            word == long || (word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
        })
    };
    if has('R', "--raw-input") && !has('s', "--slurp") {
        let alarm = Arc::clone(&run.shared.alarm);
        let watcher = move |content: &[u8]| {
            if content.contains(&b'\r') {
                alarm.cannot("keep carriage returns in `jq -R`; remove them with tr first");
            }
        };
        watcher(if files.is_empty() { run.input } else { &[] });
        view.watcher = Some(Box::new(watcher));
    }
    let has_failed = run.delegate(view).await?;
    // The real one replaces bytes that are not UTF-8 too.
    run.shared.alarm.see_input(&run.stdout);
    if has_failed && (run.exit_code == EXIT_BAD_FILTER || (run.exit_code == EXIT_BAD_USE && is_whole)) {
        run.rejected()
    } else {
        Ok(())
    }
}
