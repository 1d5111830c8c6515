//! Taking secrets out of a stream. Each byte of one becomes `*`, so that lengths and offsets stay right.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use dsh_protocol::secrets::{HELD_FROM, open_end};
use hyper::body::Bytes;
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Default)]
pub struct Scrubber {
    forms: Arc<[Vec<u8>]>,
    /// The end of the stream so far, as it came, if that may be the start of a secret.
    tail: Vec<u8>,
    /// The part of `tail` that has not been passed on, as far as it is scrubbed.
    held: Vec<u8>,
}

impl Scrubber {
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let mut forms: Vec<_> =
            secrets.into_iter().flat_map(|secret| forms_of(&secret)).map(String::into_bytes).collect();
        forms.sort();
        forms.dedup();
        Self { forms: forms.into(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    /// A header's name has no case.
    pub fn is_in_name(&self, name: &str) -> bool {
        self.forms
            .iter()
            .any(|form| name.as_bytes().windows(form.len()).any(|part| part.eq_ignore_ascii_case(form)))
    }

    /// For a text that is complete.
    pub fn apply(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut scrubbed = None;
        for form in self.forms.iter() {
            for start in memmem::find_iter(bytes, form) {
                scrubbed.get_or_insert_with(|| bytes.to_vec())[start..start + form.len()].fill(b'*');
            }
        }
        scrubbed
    }

    /// Returns what can be passed on now.
    pub fn push(&mut self, piece: Bytes) -> Bytes {
        let passed = self.tail.len() - self.held.len();
        let whole = if self.tail.is_empty() { piece } else { [&self.tail[..], &piece].concat().into() };
        let mut scrubbed = self.apply(&whole);
        // What was held may be the end of an earlier secret too.
        for (index, _) in self.held.iter().enumerate().filter(|(_, byte)| **byte == b'*') {
            scrubbed.get_or_insert_with(|| whole.to_vec())[passed + index] = b'*';
        }
        let scrubbed = scrubbed.map_or(whole.clone(), Bytes::from);
        let open = open_end(self.forms.iter().map(Vec::as_slice), &whole);
        let until = if open < HELD_FROM { whole.len() } else { passed.max(whole.len() - open) };
        self.tail = whole[whole.len() - open..].to_vec();
        self.held = scrubbed[until..].to_vec();
        scrubbed.slice(passed..until)
    }

    /// Returns what was waiting.
    pub fn finish(&mut self) -> Bytes {
        self.tail.clear();
        std::mem::take(&mut self.held).into()
    }
}

/// As it is, in a URL, in JSON, and at each of the three offsets that it can have within base64.
fn forms_of(secret: &str) -> Vec<String> {
    let quoted = secret.replace('\\', r"\\").replace('"', "\\\"");
    let mut forms = vec![
        secret.to_owned(),
        utf8_percent_encode(secret, RESERVED).to_string(),
        quoted.replace('/', r"\/"),
        quoted,
    ];
    for offset in 0..3_usize {
        let shifted = [&[0; 2][..offset], secret.as_bytes()].concat();
        // The characters that depend on the secret alone.
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        forms.extend(
            [STANDARD_NO_PAD, URL_SAFE_NO_PAD]
                .map(|alphabet| alphabet.encode(&shifted)[own.clone()].to_owned()),
        );
    }
    forms
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    const SECRET: &str = "open/sesame-open";

    fn scrubbed(text: &str, size: usize) -> String {
        let mut scrubber = Scrubber::new([SECRET.to_owned()]);
        let mut all: Vec<u8> =
            text.as_bytes().chunks(size).flat_map(|piece| scrubber.push(piece.to_vec().into())).collect();
        all.extend(scrubber.finish());
        String::from_utf8(all).unwrap()
    }

    #[test]
    fn however_it_is_cut_no_more_than_three_bytes_show_and_the_length_stays() {
        let text =
            format!("a {SECRET} b {SECRET}{SECRET} open/ses, open%2Fsesame-open open\\/sesame-open open");
        for size in 1..=text.len() {
            let seen = scrubbed(&text, size);
            assert_eq!((seen.len(), seen.matches("open").count()), (text.len(), 2), "{seen}");
            assert!(
                !seen.contains("sesame") && seen.contains(" open/ses, ") && seen.ends_with("* open"),
                "{seen}"
            );
        }
    }

    #[test]
    fn it_is_found_in_base64_at_any_offset() {
        for user in ["a", "ab", "abc"] {
            let seen = scrubbed(&STANDARD.encode(format!("{user}:{SECRET}")), 100);
            assert!(seen.contains(&"*".repeat(20)), "{seen}");
        }
    }

    #[test]
    fn a_message_that_ends_in_a_little_of_it_is_not_held_up() {
        assert_eq!(Scrubber::new([SECRET.to_owned()]).push("we hope".into()), "we hope");
    }
}
