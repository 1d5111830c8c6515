//! Shows bytes as text, writing NUL and whatever is not UTF-8 like `\xA3`.

pub fn needs_escape(bytes: &[u8]) -> bool {
    bytes.contains(&0) || str::from_utf8(bytes).is_err()
}

pub fn escape(bytes: &[u8]) -> String {
    escape_within(bytes, usize::MAX).0
}

/// Escapes as much as fits in `room` bytes, never splitting a character or an escape.
/// Also returns how many of `bytes` that is.
pub fn escape_within(bytes: &[u8], room: usize) -> (String, usize) {
    let units = bytes.utf8_chunks().flat_map(|chunk| {
        let valid =
            chunk.valid().chars().map(|character| if character == '\0' { Err(0) } else { Ok(character) });
        valid.chain(chunk.invalid().iter().copied().map(Err))
    });
    let mut shown = String::new();
    let mut taken = 0;
    for unit in units {
        let before = shown.len();
        match unit {
            Ok(character) => shown.push(character),
            Err(byte) => shown.push_str(&format!("\\x{byte:02X}")),
        }
        if shown.len() > room {
            shown.truncate(before);
            break;
        }
        taken += unit.map_or(1, char::len_utf8);
    }
    (shown, taken)
}
