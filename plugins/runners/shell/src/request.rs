//! Translates between the words of a `dsh` command and the API's values.

use dsh_runner_api::to_text;
use dsh_sdk::{Result, Value, serde_json};

/// Makes the call that `request`, words ended by NUL, asks for, and returns what to print.
pub fn perform(request: &[u8], call: impl FnOnce(&str, &[Value]) -> Result<Value>) -> Result<String> {
    let mut words =
        str::from_utf8(request).map_err(|_| "Arguments must be UTF-8 text.")?.split_terminator('\0');
    let method = words.next().unwrap_or_default();
    let value = |(index, word): (usize, &str)| {
        if (method, index) == ("store_set", 1) { stored(word) } else { word.into() }
    };
    Ok(match call(method, &words.enumerate().map(value).collect::<Vec<_>>())? {
        Value::Null => String::new(),
        Value::String(content) if method == "read_file" => content,
        result => to_text(&result) + "\n",
    })
}

/// A word is stored as JSON if `store_get` would then print the same word, and otherwise as text.
fn stored(word: &str) -> Value {
    let json = serde_json::from_str::<Value>(word).ok();
    json.filter(|json| !json.is_null() && to_text(json) == word).unwrap_or_else(|| word.into())
}

#[cfg(test)]
mod tests {
    use dsh_sdk::json;

    use super::*;

    #[test]
    fn words_become_values() {
        let echo = |request: &str| {
            perform(request.as_bytes(), |method, values| Ok(json!([method, values]))).unwrap()
        };
        assert_eq!(echo("log\0a b\0\0"), "[\"log\",[\"a b\",\"\"]]\n");
        assert_eq!(echo("store_set\0true\0[1]\0"), "[\"store_set\",[\"true\",[1]]]\n");
    }

    #[test]
    fn a_stored_word_comes_back_unchanged() {
        for word in ["42", "1.10", "null", "\"quoted\"", "{\"a\": 1}", "{\"a\":1}", "plain", ""] {
            assert_eq!(perform(b"store_get\0k\0", |_, _| Ok(stored(word))).unwrap(), format!("{word}\n"));
        }
    }

    #[test]
    fn files_and_empty_results_get_no_line_break() {
        assert_eq!(perform(b"read_file\0a\0", |_, _| Ok(json!("text"))).unwrap(), "text");
        assert_eq!(perform(b"store_get\0k\0", |_, _| Ok(Value::Null)).unwrap(), "");
    }
}
