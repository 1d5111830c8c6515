//! Turns a call's arguments into shell variables.

use std::collections::BTreeMap;

use dsh_runner_api::to_text;
use dsh_sdk::{Error, Result, Value, quote};

/// Linux starts no program if one variable in its environment has 128 KiB, or all of them together
/// a quarter of the stack limit. Values beyond these sizes are set but not exported.
const MAX_EXPORTED_VALUE: usize = 120 << 10;
const MAX_EXPORTED_TOTAL: usize = 512 << 10;

/// POSIX has no escape for a line break, so values take theirs from a variable.
const DEFINE_NEWLINE: &str = r"__dsh_n=$(printf '\n.'); __dsh_n=${__dsh_n%.}; ";
const QUOTED_NEWLINE: &str = r#"'"$__dsh_n"'"#;

/// Shell source, with no line break, that sets `ARGS` and each `ARG_name`.
pub fn assign(arguments: &Value) -> Result<String> {
    let mut variables = BTreeMap::from([("ARGS".to_owned(), arguments.to_string())]);
    for (name, value) in arguments.as_object().into_iter().flatten() {
        let text = to_text(value);
        if text.contains('\0') {
            return Err(Error::invalid(format!("{name} has a NUL character, which a shell cannot hold.")));
        }
        let word = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let variable = format!("ARG_{word}");
        // Of `a-b` and `a_b`, the variable goes to the one that it spells.
        if word == *name || !variables.contains_key(&variable) {
            variables.insert(variable, text);
        }
    }

    let mut source = String::new();
    if variables.values().any(|text| text.contains('\n')) {
        source += DEFINE_NEWLINE;
    }
    let mut room = MAX_EXPORTED_TOTAL;
    for (variable, text) in variables {
        let size = variable.len() + text.len();
        if size <= room.min(MAX_EXPORTED_VALUE) {
            room -= size;
            source += "export ";
        } else {
            // It would stay exported if the environment had one of that name.
            source += &format!("unset {variable}; ");
        }
        source += &format!("{variable}={}; ", quote(&text).replace('\n', QUOTED_NEWLINE));
    }
    Ok(source)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use dsh_sdk::json;

    use super::*;

    fn assert_prints(arguments: &Value, script: &str, expected: &str) {
        let preamble = assign(arguments).unwrap();
        assert!(!preamble.contains('\n'));
        for shell in ["bash", "sh"] {
            let mut child = Command::new(shell)
                .env("ARGS", "inherited")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            child.stdin.take().unwrap().write_all(format!("{preamble}{script}").as_bytes()).unwrap();
            let stdout = child.wait_with_output().unwrap().stdout;
            assert_eq!(String::from_utf8_lossy(&stdout), expected, "{shell}: {script}");
        }
    }

    #[test]
    fn values_stay_text() {
        for text in ["", "it's", "$(echo no) `echo no` $HOME \\n \"*\"", "\na\n\nb\n", "é\r\t!"] {
            assert_prints(&json!({ "a": text }), r#"printf %s "$ARG_a""#, text);
        }
    }

    #[test]
    fn other_values_are_json_and_programs_see_them() {
        let arguments = json!({ "n": 1, "list": ["a"] });
        assert_prints(&arguments, "printenv ARG_n ARG_list ARGS", &format!("1\n[\"a\"]\n{arguments}\n"));
    }

    #[test]
    fn odd_names_are_made_plain() {
        let arguments = json!({ "a-b": 1, "a_b": 2, "a.b": 3, "x; y": 4 });
        assert_prints(&arguments, "echo $ARG_a_b $ARG_x__y", "2 4\n");
    }

    #[test]
    fn programs_start_despite_large_values() {
        let many: Value = (0..30).map(|index| (format!("v{index}"), "x".repeat(100_000))).collect();
        assert_prints(&many, "env echo ${#ARG_v9}", "100000\n");
        assert_prints(&json!({ "a": "x".repeat(200_000) }), "env echo ${#ARG_a}", "200000\n");
    }

    #[test]
    fn nul_is_refused() {
        assert!(assign(&json!({ "a": "\0" })).unwrap_err().message.starts_with("a has a NUL"));
    }
}
