//! Phrases that read the same in every reply.

/// The most line numbers in one phrase.
pub const LISTED_LINES: usize = 10;

/// The most bytes of content in one reply.
pub fn reply_bytes() -> usize {
    // Unit tests have no host.
    if cfg!(test) { 30_000 } else { dsh_sdk::context::reply_bytes() as usize }
}

/// `1 line`, `2 lines`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `line 3`, `lines 3, 8`, given the first few of `total` line numbers.
pub fn line_numbers(first: &[usize], total: usize) -> String {
    let listed: Vec<_> = first.iter().take(LISTED_LINES).map(usize::to_string).collect();
    let noun = if total == 1 { "line" } else { "lines" };
    let more = if total > listed.len() { ", ..." } else { "" };
    format!("{noun} {}{more}", listed.join(", "))
}

/// Escapes control characters, so that a file's name cannot pass for two lines of a reply.
pub fn visible(name: &str) -> String {
    let mut shown = String::with_capacity(name.len());
    for character in name.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Puts any notes under `body`, together on one bracketed line.
pub fn with_notes(body: &str, notes: &[String]) -> String {
    if notes.is_empty() {
        return body.to_owned();
    }
    let gap = if body.is_empty() || body.ends_with('\n') { "" } else { "\n" };
    format!("{body}{gap}[{}]", notes.join(" "))
}

/// How many of `lines` fit in `room` bytes, each with its line break.
pub fn fitting(lines: &[String], room: usize) -> usize {
    let mut used = 0;
    let fits = |line: &&String| {
        used += line.len() + 1;
        used <= room
    };
    lines.iter().take_while(fits).count()
}
