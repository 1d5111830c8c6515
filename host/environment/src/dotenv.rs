//! Files like `.env`, as Compose reads them. Their `$NAME` never stands for a variable of the host's.

use std::collections::BTreeMap;

use dsh_base::variables;

/// `$NAME` is looked up in `project`, which is its `.env`, and then in what `all` has so far.
pub fn add_variables(text: &str, project: &BTreeMap<String, String>, all: &mut BTreeMap<String, String>) {
    let text = text.replace("\r\n", "\n");
    let mut rest = &*text;
    while !rest.is_empty() {
        let line = rest.split_inclusive('\n').next().unwrap_or(rest);
        let Some((name, _)) = line.split_once('=').filter(|_| !line.trim_start().starts_with('#')) else {
            rest = &rest[line.len()..];
            continue;
        };
        let start = rest[name.len() + 1..].trim_start_matches([' ', '\t']);
        let expand = |text: &str| {
            variables::expand(text, &mut |name| project.get(name).or(all.get(name)).cloned())
                .unwrap_or(text.to_owned())
        };
        let (value, after) = match quoted(start) {
            Some((literal, after)) if start.starts_with('\'') => (literal.to_owned(), after),
            Some((inner, after)) => (expand(&unescape(inner)), after),
            None => (
                expand(
                    start
                        .split('\n')
                        .next()
                        .unwrap_or_default()
                        .split(" #")
                        .next()
                        .unwrap_or_default()
                        .trim_end(),
                ),
                start,
            ),
        };
        all.insert(name.trim().trim_start_matches("export ").trim().to_owned(), value);
        rest = after.split_once('\n').unwrap_or_default().1;
    }
}

/// What is between the quotes that the text starts with, over any number of lines, and what follows.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let quote = text.bytes().next().filter(|first| b"'\"".contains(first))?;
    let mut is_escaped = false;
    let length = text.bytes().skip(1).position(|byte| {
        let closes = byte == quote && !is_escaped;
        is_escaped = quote == b'"' && byte == b'\\' && !is_escaped;
        closes
    })?;
    Some((&text[1..=length], &text[length + 2..]))
}

fn unescape(text: &str) -> String {
    Vec::from_iter(text.split(r"\\").map(|part| part.replace(r"\n", "\n").replace("\\\"", "\""))).join("\\")
}

#[test]
fn quotes_end_where_they_close() {
    let mut read = BTreeMap::new();
    add_variables(
        "# X=1\r\nA=\"x\" # say \"hi\"\r\nexport B=\"1\r\n\\\"$A\\\\\"\nC='$A'\nD=$A # c\nE=\nF=''",
        &BTreeMap::new(),
        &mut read,
    );
    let expected = [("A", "x"), ("B", "1\n\"x\\"), ("C", "$A"), ("D", "x"), ("E", ""), ("F", "")];
    assert_eq!(read, expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
}
