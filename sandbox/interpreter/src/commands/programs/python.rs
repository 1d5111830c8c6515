//! `python`.

use crate::commands::nested::View;
use crate::commands::run::{Outcome, Run};

pub async fn python(run: &mut Run<'_>) -> Outcome {
    // The interpreter prints the value of the last line.
    const LAST_LINE: &str = "\nNone";
    let mut words = run.arguments.operands.clone();
    let mut view = View::default();
    let mut input = run.input.to_vec();
    let flags = words.iter().take_while(|word| ["-u", "-B"].contains(&word.as_str())).count();
    words.drain(..flags);
    match &mut words[..] {
        [option, code, ..] if option == "-c" => *code += LAST_LINE,
        [name, ..] if !name.starts_with('-') => {
            let code = run.read(name).await.map_err(|why| format!("can't open file '{name}': {why}"))?;
            view.overrides.insert(run.path(name).await?, [&code, LAST_LINE.as_bytes()].concat());
        }
        _ => input.extend(LAST_LINE.bytes()),
    }
    words.insert(0, run.name.to_owned());
    run.exit_code = run.call(words, &input, view).await?;
    let complaint = run.last_complaint();
    let lacks = match complaint.split_once(": ").unwrap_or_default() {
        ("AttributeError", what) => !what.contains("'NoneType'"),
        (kind, _) => {
            ["ModuleNotFoundError", "ImportError", "NotImplementedError", "NameError"].contains(&kind)
        }
    };
    let is_refused = run.stderr.starts_with(b"python");
    if run.exit_code != 0 && (lacks || is_refused) {
        return run.cannot(&format!(
            "run this Python, which is either wrong or beyond its subset ({complaint}). That has functions, \
             comprehensions, f-strings, open, pathlib, math, datetime, json.loads and json.dumps; and no re, \
             csv, sys.argv, sys.stdin, sys.exit, class inheritance or packages"
        ));
    }
    Ok(())
}
