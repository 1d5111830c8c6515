//! How closely a line of a patch must match a line of a file.

use std::borrow::Cow;

use crate::text::escape;

#[derive(Clone, Copy, PartialEq)]
pub enum Likeness {
    Exact,
    /// But for trailing whitespace.
    TrimmedEnd,
    /// But for surrounding whitespace and typographic punctuation.
    Loose,
    /// Up to the end of a word, as `class A` is to `class A(Base):`.
    Beginning,
}

impl Likeness {
    /// For a hunk's lines, strictest first.
    pub const FOR_CONTEXT: &[Self] = &[Self::Exact, Self::TrimmedEnd, Self::Loose];
    /// Anchors are usually written without their indentation, so an exact match proves nothing.
    pub const FOR_ANCHORS: &[Self] = &[Self::Loose, Self::Beginning];

    pub fn holds(self, line: &[u8], wanted: &str) -> bool {
        match self {
            Self::Exact => line == wanted.as_bytes(),
            Self::TrimmedEnd => line.trim_ascii_end() == wanted.as_bytes().trim_ascii_end(),
            Self::Loose => loose_form(line) == loose_form(wanted.as_bytes()),
            Self::Beginning => {
                let rest = line.trim_ascii().strip_prefix(wanted.trim().as_bytes());
                rest.is_some_and(|rest| !rest.first().is_some_and(|&byte| is_word(byte)))
            }
        }
    }
}

pub fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// What lines that are loosely alike have in common.
pub fn loose_form(line: &[u8]) -> Cow<'_, [u8]> {
    match line.is_ascii() && !line.contains(&0) {
        true => line.trim_ascii().into(),
        // Escaping lets a patch quote a stray byte in the way that `read_file` showed it.
        false => plain(&escape(line)).collect::<String>().into_bytes().into(),
    }
}

fn plain(line: &str) -> impl Iterator<Item = char> {
    line.trim().chars().map(|character| match character {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{2018}'..='\u{201B}' => '\'',
        '\u{201C}'..='\u{201F}' | '«' | '»' => '"',
        '\u{A0}' | '\u{2002}'..='\u{200A}' | '\u{202F}' => ' ',
        other => other,
    })
}
