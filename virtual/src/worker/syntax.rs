//! What can be told of a script before it runs.

use bashkit::parser::Parser;
use serde_json::Value;

/// Beyond this the interpreter leaves a range unexpanded, or cuts a product short, in silence.
const MAX_WORDS: u128 = 10_000;

/// Whether another line could make a script of it.
pub fn is_unfinished(script: &str) -> bool {
    let trailing_backslashes = script.len() - script.trim_end_matches('\\').len();
    let hints = ["unterminated", "end of file", "end of input", "EOF", "expected"];
    let wants_more = |error: bashkit::Error| {
        let message = error.to_string();
        !message.contains("unexpected token") && hints.iter().any(|hint| message.contains(hint))
    };
    trailing_backslashes % 2 == 1
        || Parser::new(script).parse().is_err_and(wants_more)
        || has_open_heredoc(script)
        || has_open_list(script)
}

/// The same goes for a last `&&` or `||`. In a comment, anything could follow it.
fn has_open_list(script: &str) -> bool {
    ["&&", "||"].iter().any(|operator| script.trim_end().ends_with(operator))
        && Parser::new(&format!("{} ) ", script.trim_end())).parse().is_err()
}

/// The parser lets the end of a script close one.
fn has_open_heredoc(script: &str) -> bool {
    script.contains("<<") && Parser::new(&format!("{script}\n)")).parse().is_ok()
}

/// Whether it pipes `yes` into a command that asks questions.
pub fn yes_answers(script: &str) -> bool {
    let feeds_an_asker = |(at, _)| {
        let reader = script[at..].split('|').nth(1).and_then(|rest| rest.split_whitespace().next());
        reader.is_some_and(|name| ["cp", "ln", "mv", "patch", "rm", "unzip"].contains(&name))
    };
    let mut uses = script.match_indices("yes").peekable();
    uses.peek().is_some() && uses.all(feeds_an_asker)
}

/// Refuses a script whose brace expansions would come out wrong.
pub fn check_braces(script: &str) -> Result<(), String> {
    if !is_too_wide(script) {
        return Ok(());
    }
    let tree = serde_json::to_value(Parser::new(script).parse_recovering().0).unwrap_or_default();
    match has_wide_word(&tree) {
        true => Err(format!(
            "Nothing ran: a brace expansion is over the embedded shell's limit of {MAX_WORDS} words. Use $(seq …) or for ((…))."
        )),
        false => Ok(()),
    }
}

fn is_too_wide(text: &str) -> bool {
    let words = |word: &str| {
        word.split('{')
            .skip(1)
            .filter_map(|rest| Some(choices(rest.split_once('}')?.0)))
            .fold(1, u128::saturating_mul)
    };
    text.split_whitespace().any(|word| words(word) > MAX_WORDS)
}

/// Of what is between two braces.
fn choices(inside: &str) -> u128 {
    let number = |text: &str| {
        text.parse::<i64>().ok().or_else(|| text.parse::<char>().ok().map(|letter| u32::from(letter).into()))
    };
    match inside.split("..").map(number).collect::<Vec<_>>()[..] {
        [Some(first), Some(last)] => u128::from(first.abs_diff(last)) + 1,
        [Some(first), Some(last), Some(step)] => {
            u128::from(first.abs_diff(last) / step.unsigned_abs().max(1)) + 1
        }
        _ => inside.split(',').count() as u128,
    }
}

/// Quoted text and here-documents are not expanded.
fn has_wide_word(node: &Value) -> bool {
    match node {
        Value::Array(items) => items.iter().any(has_wide_word),
        Value::Object(fields)
            if fields.get("kind").and_then(Value::as_str).is_some_and(|kind| kind.starts_with("Here")) =>
        {
            false
        }
        Value::Object(fields) => {
            let parts = fields.get("parts").and_then(Value::as_array).filter(|_| node["quoted"] == false);
            let literal: String =
                parts.into_iter().flatten().filter_map(|part| part["Literal"].as_str()).collect();
            is_too_wide(&literal) || fields.values().any(has_wide_word)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unfinished_scripts_are_told_from_wrong_ones() {
        for script in [
            "if true; then",
            "for i in 1; do echo",
            "echo 'a",
            "f() {",
            "a |",
            "a &&",
            "echo \\",
            "cat <<E\nx",
            "echo $(",
            "case a in",
        ] {
            assert!(is_unfinished(script), "{script}");
        }
        for script in ["echo a", "", "fi", "echo )", "echo \\\\", "cat <<E\nx\nE", "cat <<< a", "a # &&"] {
            assert!(!is_unfinished(script), "{script}");
        }
    }

    #[test]
    fn only_braces_that_would_be_expanded_wrongly_are_refused() {
        for script in [
            "echo {1..10001}",
            "for i in x{0..20000}; do :; done",
            "a=({1..300}{1..300})",
            "echo {a..z}{a..z}{a..z}{0,1}",
            "echo $(echo {-9000..9000})",
        ] {
            assert!(check_braces(script).is_err(), "{script}");
        }
        for script in [
            "echo {1..10000}",
            "echo {1..90000..10}",
            "echo '{1..20000}' \"{1..20000}\"",
            "cat <<E\n{1..20000}\nE",
        ] {
            assert_eq!(check_braces(script), Ok(()), "{script}");
        }
    }
}
