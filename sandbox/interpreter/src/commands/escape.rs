//! Getting any bytes through a tool that takes text.
//!
//! The interpreter's text tools replace bytes that are not UTF-8. So on their way in such bytes become characters for
//! private use, and on their way out bytes again.

use std::borrow::Cow;
use std::ops::RangeInclusive;

/// One for each byte.
const STAND_INS: RangeInclusive<char> = '\u{10fe00}'..='\u{10feff}';

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Escape {
    #[default]
    Nothing,
    /// For a tool that counts characters.
    Invalid,
    /// For one that counts bytes.
    AllButAscii,
    /// For one that would also drop a carriage return.
    ReturnsToo,
}

fn stand_in(byte: u8) -> char {
    char::from_u32(u32::from(*STAND_INS.start()) + u32::from(byte)).unwrap_or_default()
}

impl Escape {
    pub fn apply(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        if self == Self::Nothing || (bytes.is_ascii() && self != Self::ReturnsToo) {
            return bytes.into();
        }
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            for each in chunk.valid().chars() {
                let is_kept = if each.is_ascii() {
                    each != '\r' || self != Self::ReturnsToo
                } else {
                    self == Self::Invalid
                };
                if !is_kept || STAND_INS.contains(&each) {
                    text.extend(each.encode_utf8(&mut [0; 4]).bytes().map(stand_in));
                } else {
                    text.push(each);
                }
            }
            text.extend(chunk.invalid().iter().copied().map(stand_in));
        }
        text.into_bytes().into()
    }

    pub fn apply_to_text(self, text: &str) -> String {
        String::from_utf8_lossy(&self.apply(text.as_bytes())).into_owned()
    }

    pub fn undo(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        if self == Self::Nothing || bytes.is_ascii() {
            return bytes.into();
        }
        let mut plain = Vec::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            for each in chunk.valid().chars() {
                if STAND_INS.contains(&each) {
                    plain.push(each as u8);
                } else {
                    plain.extend(each.encode_utf8(&mut [0; 4]).bytes());
                }
            }
            plain.extend(chunk.invalid());
        }
        plain.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_become_text_and_come_back() {
        let pairs = (0..=255).flat_map(|first| (0..=255).map(move |second| vec![first, second]));
        for bytes in pairs.chain(["é\u{10fe80}\u{10feff}\u{fffd}".into()]) {
            for escape in [Escape::Invalid, Escape::AllButAscii, Escape::ReturnsToo] {
                let text = escape.apply(&bytes);
                assert!(str::from_utf8(&text).is_ok());
                assert_eq!(escape.undo(&text), &bytes[..]);
            }
        }
    }
}
