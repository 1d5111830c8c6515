//! Making text fit for its reader.

use std::borrow::Cow;

use dsh_protocol::secrets::Mask;
use serde_json::Value;

/// At most about `limit` bytes of `text`: its start and its end.
pub fn abridge(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let head = text.floor_char_boundary(limit / 2);
    let tail = text.ceil_char_boundary(text.len() - limit / 2);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..]).into()
}

/// The start of `text` on one line, to name it in a message.
pub fn glimpse(text: &str) -> String {
    const CHARS: usize = 70;
    let mut line: String =
        text.chars().take(CHARS).map(|each| if each.is_control() { ' ' } else { each }).collect();
    line.extend(text.chars().nth(CHARS).map(|_| '…'));
    line
}

/// `text` with nothing in it that a terminal would act on.
pub fn inert(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let is_layout =
            matches!(character, '\n' | '\t') || (character == '\r' && characters.peek() == Some(&'\n'));
        if character.is_control() && !is_layout {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The pieces of a text between the escapes that colour it. Such an escape ends in a letter.
pub fn between_escapes(text: &str) -> impl Iterator<Item = &str> {
    text.split("\x1b[").enumerate().map(|(index, piece)| match index {
        0 => piece,
        _ => piece.split_once(|letter: char| letter.is_ascii_alphabetic()).map_or(piece, |(_, rest)| rest),
    })
}

/// Masks every string and key.
pub fn mask_json(mask: &Mask, value: &mut Value) {
    match value {
        _ if mask.is_empty() => {}
        Value::String(text) => *text = mask.apply(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_json(mask, item)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| mask_json(mask, field));
            let masked = |(key, field): (String, Value)| (mask.apply(&key).into_owned(), field);
            *fields = std::mem::take(fields).into_iter().map(masked).collect();
        }
        Value::Number(number) => {
            if let Cow::Owned(masked) = mask.apply(&number.to_string()) {
                *value = masked.into();
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}

/// " Did you mean `x`?" for the candidate closest to `wrong`, if one is close.
pub fn did_you_mean<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let wrong = glimpse(wrong).to_lowercase();
    let scored =
        candidates.into_iter().map(|each| (strsim::jaro_winkler(&wrong, &each.to_lowercase()), each));
    let best = scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, best)| format!(" Did you mean `{best}`?")).unwrap_or_default()
}

/// Quotes text so that a shell reads it as one literal word.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./:@+,".contains(&byte);
    if !text.is_empty() && text.bytes().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''")).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abridging_never_splits_a_character() {
        assert_eq!(abridge("ééééé", 6), "é\n[6 bytes left out]\né");
    }

    #[test]
    fn escapes_become_text() {
        assert_eq!(inert("a\x1b[2J\rb\r\n\u{9b}"), "a\\u001b[2J\\u000db\r\n\\u009b");
    }
}
