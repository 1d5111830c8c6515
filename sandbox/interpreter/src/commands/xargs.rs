//! `xargs`.

use super::nested::View;
use super::run::{Outcome, Run, count};
use crate::mend::as_tool;

const EXIT_SOME_FAILED: i32 = 123;

pub async fn xargs(run: &mut Run<'_>) -> Outcome {
    let input = as_tool("cat", run.read(&run.value("a").unwrap_or("-".to_owned()))).await?;
    let text = String::from_utf8_lossy(&input);
    let command = run.operands_or("echo");
    let mark = run.value("I").or_else(|| run.has("i").then(|| run.value("i").unwrap_or("{}".to_owned())));
    let delimiter = match run.value("d").as_deref() {
        _ if run.has("0") => Some('\0'),
        Some("\\n") => Some('\n'),
        Some("\\t") => Some('\t'),
        Some("\\0") => Some('\0'),
        Some(other) => Some(other.parse().map_err(|_| format!("invalid delimiter '{other}'"))?),
        None => None,
    };
    if run.has("L") && text.contains(" \n") {
        return run.cannot("run `xargs -L` on lines that end in a blank");
    }
    let lines: Vec<Vec<String>> = match delimiter {
        Some(delimiter) => text.split_terminator(delimiter).map(|item| vec![item.to_owned()]).collect(),
        None => text.split('\n').map(|line| items(line, mark.is_none())).collect::<Outcome<_>>()?,
    };
    let lines: Vec<Vec<String>> = lines.into_iter().filter(|items| !items.is_empty()).collect();
    let most = |key| {
        count(&run.value(key).unwrap_or_default())
            .ok()
            .filter(|most| *most > 0)
            .ok_or(format!("invalid number for -{key}"))
    };
    let batches: Vec<Vec<String>> = match run.arguments.last_of(&["n", "L"]) {
        _ if mark.is_some() => lines,
        _ if lines.is_empty() => Vec::from_iter((!run.has("r")).then(Vec::new)),
        Some("n") => lines.concat().chunks(most("n")?).map(<[String]>::to_vec).collect(),
        Some(_) => lines.chunks(most("L")?).map(<[Vec<String>]>::concat).collect(),
        None => vec![lines.concat()],
    };
    for batch in batches {
        let words: Vec<String> = match &mark {
            Some(mark) => command.iter().map(|word| word.replace(mark, &batch.concat())).collect(),
            None => [command.clone(), batch].concat(),
        };
        if run.has("t") {
            run.stderr.extend(words.join(" ").bytes().chain([b'\n']));
        }
        match run.call(words, &[], View::default()).await? {
            0 => {}
            code @ (126 | 127 | 255) => {
                run.exit_code = if code == 255 { 124 } else { code };
                break;
            }
            _ => run.exit_code = EXIT_SOME_FAILED,
        }
    }
    Ok(())
}

/// Of a line, with its quotes and backslashes taken off.
fn items(line: &str, splits_at_blanks: bool) -> Outcome<Vec<String>> {
    let mut items = Vec::new();
    let mut item = None::<String>;
    let mut quote = None;
    let mut characters = line.trim_start_matches([' ', '\t']).chars();
    while let Some(each) = characters.next() {
        match (each, quote) {
            (_, Some(open)) if each == open => quote = None,
            ('\'' | '"', None) => {
                quote = Some(each);
                item.get_or_insert_default();
            }
            ('\\', None) => item.get_or_insert_default().extend(characters.next()),
            (' ' | '\t', None) if splits_at_blanks => items.extend(item.take()),
            _ => item.get_or_insert_default().push(each),
        }
    }
    match quote {
        Some(_) => {
            Err("unmatched quote; by default quotes are special to xargs unless you use the -0 option"
                .to_owned())
        }
        None => Ok(items.into_iter().chain(item).collect()),
    }
}
