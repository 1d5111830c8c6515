//! Keeping the values of secrets out of text. It guards against accidents: a value that has been
//! encoded or split is not recognised.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use memchr::memmem;

/// A shorter value would turn up by chance, and its mask would give it away.
pub const MIN_LENGTH: usize = 8;

/// A value of several lines is also known by each line this long, since line ends get changed and numbered.
const MIN_LINE_LENGTH: usize = 16;

/// Output that ends in this much of a secret waits for what follows. Less is passed on, so that a
/// prompt or an echoed key is not kept waiting.
pub const HELD_FROM: usize = 4;

/// Each value with what stands in for it.
#[derive(Clone, Default)]
pub struct Mask(Arc<[(String, String)]>);

/// Masks a stream, in which a secret may span pieces.
#[derive(Default)]
pub struct Filter {
    mask: Mask,
    /// The end of the stream so far, which may be the start of a secret.
    tail: Vec<u8>,
    /// How much of `tail` has been passed on, as it is or masked.
    passed: usize,
}

impl Mask {
    /// From names and values.
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut forms = Vec::new();
        for (name, value) in secrets.into_iter().filter(|(_, value)| !value.is_empty()) {
            let escaped = value.replace('\\', r"\\").replace('"', "\\\"");
            let values = parts(value).chain([escaped.as_str()]);
            forms.extend(values.map(|value| (value.to_owned(), format!("[secret {name}]"))));
        }
        forms.sort();
        forms.dedup_by(|a, b| a.0 == b.0);
        Self(forms.into())
    }

    /// Masks what either does.
    pub fn and(&self, other: &Self) -> Self {
        if other.is_empty() { self.clone() } else { Self([&*self.0, &*other.0].concat().into()) }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.0.iter().all(|(value, _)| !text.contains(value)) {
            return text.into();
        }
        String::from_utf8_lossy(&self.render(text.as_bytes(), 0, text.len()).0).into_owned().into()
    }

    /// For part of a file, ahead of cutting or numbering it: every line stays a line, and the start of a secret
    /// at the very end counts as one. Nothing if there is nothing to mask.
    pub fn apply_by_line(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut found = self.find(bytes, bytes.len());
        let open = self.open_end(bytes);
        if open >= MIN_LINE_LENGTH {
            let start = bytes.len() - open;
            let (_, stand_in) =
                self.0.iter().find(|(value, _)| value.as_bytes().starts_with(&bytes[start..]))?;
            found.push((start, Reverse(bytes.len()), stand_in));
            found.sort();
        }
        found.first()?;
        let mut masked = Vec::with_capacity(bytes.len());
        let mut from = 0;
        for (start, Reverse(end), stand_in) in found {
            if end > from {
                let start = start.max(from);
                masked.extend(&bytes[from..start]);
                let lines = memchr::memchr_iter(b'\n', &bytes[start..end]).count() + 1;
                masked.extend(vec![stand_in; lines].join("\n").bytes());
                from = end;
            }
        }
        masked.extend(&bytes[from..]);
        Some(masked)
    }

    /// A mask that stands in these bytes, as it does in text that was copied from a reply.
    pub fn stand_in_within(&self, bytes: &[u8]) -> Option<&str> {
        let mut stand_ins = self.0.iter().map(|(_, stand_in)| stand_in.as_str());
        self.0.first().and_then(|_| memmem::find(bytes, b"[secret "))?;
        stand_ins.find(|stand_in| memmem::find(bytes, stand_in.as_bytes()).is_some())
    }

    pub fn filter(&self) -> Filter {
        Filter { mask: self.clone(), ..Filter::default() }
    }

    /// Masks `bytes[from..until]`, and on to the end of a secret that starts before `until`. Returns where it stopped.
    fn render(&self, bytes: &[u8], mut from: usize, until: usize) -> (Vec<u8>, usize) {
        let mut masked = Vec::with_capacity(bytes.len());
        for (start, Reverse(end), stand_in) in self.find(bytes, until) {
            if end > from {
                masked.extend(&bytes[from..start.max(from)]);
                masked.extend(stand_in.bytes());
                from = end;
            }
        }
        masked.extend(&bytes[from..until.max(from)]);
        (masked, until.max(from))
    }

    /// The secrets that start before `until`, in order, and the longer first.
    fn find(&self, bytes: &[u8], until: usize) -> Vec<(usize, Reverse<usize>, &str)> {
        let mut found = Vec::new();
        for (value, stand_in) in self.0.iter() {
            let starts = memmem::find_iter(bytes, value).take_while(|start| *start < until);
            found.extend(starts.map(|start| (start, Reverse(start + value.len()), stand_in.as_str())));
        }
        found.sort();
        found
    }

    fn open_end(&self, bytes: &[u8]) -> usize {
        open_end(self.0.iter().map(|(value, _)| value.as_bytes()), bytes)
    }
}

/// The length of the longest end of `bytes` that more bytes could make a secret of.
pub fn open_end<'a>(secrets: impl IntoIterator<Item = &'a [u8]>, bytes: &[u8]) -> usize {
    let longest = |value: &[u8]| {
        let first = *value.first()?;
        let end = &bytes[bytes.len().saturating_sub(value.len() - 1)..];
        memchr::memchr_iter(first, end).find(|&at| value.starts_with(&end[at..])).map(|at| end.len() - at)
    };
    secrets.into_iter().filter_map(longest).max().unwrap_or(0)
}

/// All by which a secret is known: the whole, and then its long lines.
pub fn parts(value: &str) -> impl Iterator<Item = &str> {
    let lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_LENGTH);
    std::iter::once(value).chain(lines)
}

/// It shows no value.
impl std::fmt::Debug for Mask {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(_, stand_in)| stand_in)).finish()
    }
}

impl Filter {
    /// What can be passed on now.
    pub fn push(&mut self, data: Vec<u8>) -> Vec<u8> {
        if self.mask.is_empty() {
            return data;
        }
        self.tail.extend(data);
        let open = self.mask.open_end(&self.tail);
        let closed = self.tail.len() - open;
        let until = if open < HELD_FROM { self.tail.len() } else { closed };
        let (masked, passed) = self.mask.render(&self.tail, self.passed, until);
        self.tail.drain(..closed);
        self.passed = passed - closed;
        masked
    }

    /// What was waiting.
    pub fn flush(&mut self) -> Vec<u8> {
        let masked;
        (masked, self.passed) = self.mask.render(&self.tail, self.passed, self.tail.len());
        masked
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_form_of_a_secret_is_masked() {
        let key = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nend";
        let mask =
            Mask::new([("A", "hunter22"), ("LONG", "hunter22-and-more"), ("Q", r#"a"b\cdefg"#), ("K", key)]);
        for (text, masked) in [
            ("é hunter22hunter22.", "é [secret A][secret A]."),
            ("hunter22-and-more", "[secret LONG]"),
            ("hunter2", "hunter2"),
            (r#"{"q":"a\"b\\cdefg"}"#, r#"{"q":"[secret Q]"}"#),
            (key, "[secret K]"),
            ("2: MIIEvQIBADANBgkqhkiG9w0B\r\n", "2: [secret K]\r\n"),
        ] {
            assert_eq!(mask.apply(text), masked);
        }
    }

    #[test]
    fn a_file_keeps_its_lines_and_a_cut_secret_stays_hidden() {
        let mask = Mask::new([("K", "first-line-of-the-key\nend")]);
        let masked =
            |text: &str| mask.apply_by_line(text.as_bytes()).map(|it| String::from_utf8(it).unwrap());
        assert_eq!(masked("k=first-line-of-the-key\nend\nb").unwrap(), "k=[secret K]\n[secret K]\nb");
        assert_eq!(masked("k=first-line-of-the-").unwrap(), "k=[secret K]");
        assert_eq!(masked("first"), None);
    }

    #[test]
    fn the_longest_open_end_counts_and_an_empty_secret_has_none() {
        assert_eq!(open_end(["", "ntfs", "hunter22"].map(str::as_bytes), b"a hunt"), 4);
        assert_eq!(open_end(["hunter22".as_bytes()], b"hunter22"), 0);
    }

    #[test]
    fn a_prompt_is_not_kept_waiting() {
        let mut filter = Mask::new([("A", "hunter22")]).filter();
        assert_eq!(filter.push(b"$ hun".to_vec()), b"$ hun");
        assert_eq!(filter.push(b"ter".to_vec()), b"");
        assert_eq!(filter.push(b"22 hunt".to_vec()), b"[secret A] ");
        assert_eq!(filter.flush(), b"hunt");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn however_a_stream_is_cut_no_secret_passes_and_nothing_else_is_lost(
            parts in prop::collection::vec("(abab|ab|c|abababcc|x)", 0..30),
            size in 1..12_usize,
        ) {
            let text = parts.concat();
            let mask = Mask::new([("S", "abababcc")]);
            let mut filter = mask.filter();
            let pieces = text.as_bytes().chunks(size);
            let mut passed: Vec<u8> = pieces.flat_map(|piece| filter.push(piece.to_vec())).collect();
            passed.extend(filter.flush());
            let passed = String::from_utf8(passed).unwrap();
            let ours = passed.split("[secret S]");
            let whole = text.split("abababcc");
            prop_assert_eq!(ours.clone().count(), whole.clone().count());
            for (ours, whole) in ours.zip(whole) {
                prop_assert!(ours.strip_prefix(whole).is_some_and(|shown| "aba".starts_with(shown)));
            }
        }
    }
}
