//! Telling a script that is not finished from one that is wrong.

use bashkit::parser::Parser;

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

/// The parser lets the end of a script close one.
fn has_open_heredoc(script: &str) -> bool {
    script.contains("<<") && Parser::new(&format!("{script}\n)")).parse().is_ok()
}

/// The same goes for a last `&&` or `||`. In a comment, anything could follow it.
fn has_open_list(script: &str) -> bool {
    ["&&", "||"].iter().any(|operator| script.trim_end().ends_with(operator))
        && Parser::new(&format!("{} ) ", script.trim_end())).parse().is_err()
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
}
