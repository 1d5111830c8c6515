//! `$NAME` and `${NAME:-default}`, as Compose files and Dockerfiles have them.

const MAX_DEPTH: usize = 16;

/// `$$` is a dollar sign. Fails with the message of a `${NAME:?message}` that has no value.
pub fn expand(text: &str, value_of: &mut dyn FnMut(&str) -> Option<String>) -> Result<String, String> {
    expand_within(text, value_of, MAX_DEPTH)
}

fn expand_within(
    text: &str,
    value_of: &mut dyn FnMut(&str) -> Option<String>,
    depth: usize,
) -> Result<String, String> {
    let depth = depth.checked_sub(1).ok_or("its variables are nested too deeply")?;
    let name_length =
        |text: &str| text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(text.len());
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        if let Some(inner) = after.strip_prefix('{') {
            let mut open = 1;
            let end = inner.find(|each| {
                open += i32::from(each == '{') - i32::from(each == '}');
                open == 0
            });
            let end = end.ok_or("a ${ has no }")?;
            let (name, operation) = inner[..end].split_at(name_length(&inner[..end]));
            let value = value_of(name).filter(|value| !(value.is_empty() && operation.starts_with(':')));
            expanded += &match (operation.trim_start_matches(':').split_at_checked(1), value) {
                (Some(("-", word)), None) | (Some(("+", word)), Some(_)) => {
                    expand_within(word, value_of, depth)?
                }
                (Some(("?", why)), None) => return Err(format!("{name} has no value: {why}")),
                (_, value) => value.unwrap_or_default(),
            };
            rest = &inner[end + 1..];
        } else if after.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
            let length = name_length(after);
            expanded += &value_of(&after[..length]).unwrap_or_default();
            rest = &after[length..];
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_form_is_read() {
        let expand = |text| {
            super::expand(text, &mut |name| {
                [("A", "a"), ("E", "")].iter().find(|it| it.0 == name).map(|it| it.1.into())
            })
        };
        assert_eq!(expand("$A.${A}$$A $ ${E:-${N:-x}}${E-y}${A:+z}${N+z}$N$").unwrap(), "a.a$A $ xz$");
        assert_eq!(expand("${N:?set it}").unwrap_err(), "N has no value: set it");
        assert_eq!(expand("pa$5word").unwrap(), "pa$5word");
        assert!(expand("${A").is_err());
    }
}
