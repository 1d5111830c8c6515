//! Turns a task's bytes into text that a model can read.
//!
//! Terminal escapes are dropped, a line that was redrawn with `\r` keeps only its last state, and
//! bytes that are not text show as `\xFF`. Every piece of text remembers where its bytes were, so
//! that a reply can be cut and still say where to go on.

use dsh_sdk::process::{Channel, Chunk};

/// A longer line is split, which gives a reply somewhere to be cut.
const PIECE_BYTES: usize = 1024;

/// Binary data can look like the start of an escape; this bounds how much of it is swallowed.
const MAX_ESCAPE_BYTES: usize = 512;

const BELL: u8 = 0x07;
const BACKSPACE: u8 = 0x08;
const ESCAPE: u8 = 0x1b;

/// A line, or part of a long one.
#[derive(Debug, Clone, PartialEq)]
pub struct Piece {
    pub channel: Channel,
    /// The offsets of its first byte and just past its last.
    pub start: u64,
    pub end: u64,
    pub text: String,
}

#[derive(Clone, Copy)]
pub struct Options {
    /// A terminal turns each `\n` into `\r\n`; this turns it back.
    pub terminal: bool,
    /// More bytes may follow, so half a character or escape at the end is held back. Not so if the other channel
    /// has written since: one offset serves both, and reading on from it would repeat that.
    pub open_ended: bool,
}

/// The pieces in order of their start, and the offset of the first byte held back, if any.
pub fn decode(chunks: &[Chunk], options: Options) -> (Vec<Piece>, Option<u64>) {
    let mut pieces = Vec::new();
    let mut held = None;
    let end = chunks.last().map_or(0, |last| last.offset + last.data.len() as u64);
    for channel in [Channel::Stdout, Channel::Stderr] {
        let stream = Stream::new(chunks.iter().filter(|chunk| chunk.channel == channel));
        let used = stream.decode(channel, options, end, &mut pieces);
        held = held.or((used < stream.bytes.len()).then(|| stream.offset(used)));
    }
    pieces.sort_by_key(|piece| piece.start);
    (pieces, held)
}

/// One channel's bytes, joined.
struct Stream {
    bytes: Vec<u8>,
    /// For each chunk, its index in `bytes` and its offset in the task's output.
    origins: Vec<(usize, u64)>,
}

enum Token {
    Text(char),
    Unprintable(u8),
    Return,
    Backspace,
    Escape,
}

impl Stream {
    fn new<'a>(chunks: impl Iterator<Item = &'a Chunk>) -> Self {
        let mut stream = Self { bytes: Vec::new(), origins: Vec::new() };
        for chunk in chunks {
            stream.origins.push((stream.bytes.len(), chunk.offset));
            stream.bytes.extend(&chunk.data);
        }
        stream
    }

    fn offset(&self, index: usize) -> u64 {
        let (first, offset) = self.origins[self.origins.partition_point(|&(first, _)| first <= index) - 1];
        offset + (index - first) as u64
    }

    /// Returns how many bytes were used. `end` is the offset past the last byte of either channel.
    fn decode(&self, channel: Channel, options: Options, end: u64, pieces: &mut Vec<Piece>) -> usize {
        let mut at = 0;
        let mut start = 0;
        let mut text = String::new();
        // The index of the first piece of the present line, which a redraw takes back.
        let mut line = pieces.len();
        let mut line_start = 0;
        let mut returns = 0;
        let piece = |start, end: usize, text| Piece {
            channel,
            start: self.offset(start),
            end: self.offset(end - 1) + 1,
            text,
        };
        while at < self.bytes.len() {
            let cut_short = || {
                let is_last = self.offset(at) + (self.bytes.len() - at) as u64 == end;
                let is_held = options.open_ended && is_last;
                (!is_held).then_some((Token::Unprintable(self.bytes[at]), 1))
            };
            let Some((token, length)) = next_token(&self.bytes[at..]).or_else(cut_short) else { break };
            at += length;
            if returns > 0 && matches!(token, Token::Text(_) | Token::Unprintable(_)) {
                if !matches!(token, Token::Text('\n')) {
                    pieces.truncate(line);
                    text.clear();
                    start = line_start;
                } else if returns > usize::from(options.terminal) {
                    text.push('\r');
                }
                returns = 0;
            }
            match token {
                Token::Text(character) => text.push(character),
                Token::Unprintable(byte) => text.push_str(&format!("\\x{byte:02X}")),
                Token::Return => returns += 1,
                Token::Backspace => drop(text.pop()),
                Token::Escape => {}
            }
            let ends_line = matches!(token, Token::Text('\n'));
            if ends_line || text.len() >= PIECE_BYTES {
                pieces.push(piece(start, at, std::mem::take(&mut text)));
                start = at;
            }
            if ends_line {
                line = pieces.len();
                line_start = at;
            }
        }
        if at > start {
            pieces.push(piece(start, at, text));
        }
        at
    }
}

/// The first token and its length, or nothing if the bytes end inside it.
fn next_token(bytes: &[u8]) -> Option<(Token, usize)> {
    Some(match *bytes.first()? {
        byte @ (b' '..=b'~' | b'\n' | b'\t') => (Token::Text(byte.into()), 1),
        b'\r' => (Token::Return, 1),
        BACKSPACE => (Token::Backspace, 1),
        BELL => (Token::Escape, 1),
        ESCAPE => return escape(bytes),
        byte => {
            let window = &bytes[..bytes.len().min(4)];
            match window.utf8_chunks().next()?.valid().chars().next() {
                Some(character) if !character.is_control() => (Token::Text(character), character.len_utf8()),
                None if str::from_utf8(window).is_err_and(|error| error.error_len().is_none()) => {
                    return None;
                }
                _ => (Token::Unprintable(byte), 1),
            }
        }
    })
}

/// Follows ECMA-48: control sequences, control strings, and the short escapes.
fn escape(bytes: &[u8]) -> Option<(Token, usize)> {
    let stray = Some((Token::Unprintable(ESCAPE), 1));
    let kind = *bytes.get(1)?;
    let (from, is_inside): (usize, fn(&u8) -> bool) = match kind {
        b'[' => (2, |byte| (0x20..0x40).contains(byte)),
        b']' | b'P' | b'_' | b'^' => (2, |byte| *byte >= 0x20),
        _ => (1, |byte| (0x20..0x30).contains(byte)),
    };
    let last = from + bytes[from..].iter().take(MAX_ESCAPE_BYTES).take_while(|byte| is_inside(byte)).count();
    match (kind, *bytes.get(last)?) {
        (b']' | b'P' | b'_' | b'^', BELL) => Some((Token::Escape, last + 1)),
        (b']' | b'P' | b'_' | b'^', ESCAPE) if *bytes.get(last + 1)? == b'\\' => {
            Some((Token::Escape, last + 2))
        }
        (b']' | b'P' | b'_' | b'^', _) => stray,
        // Moving to the first column is how many progress bars redraw.
        (b'[', b'G') if matches!(&bytes[2..last], b"" | b"0" | b"1") => Some((Token::Return, last + 1)),
        (_, 0x30..0x7f) => Some((Token::Escape, last + 1)),
        _ => stray,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const CLOSED: Options = Options { terminal: false, open_ended: false };

    fn stdout(offset: usize, data: &[u8]) -> Chunk {
        Chunk { channel: Channel::Stdout, offset: offset as u64, data: data.to_vec() }
    }

    fn text(chunks: &[Chunk], options: Options) -> String {
        decode(chunks, options).0.into_iter().map(|piece| piece.text).collect()
    }

    #[test]
    fn bytes_become_readable_text() {
        let long_bar = [&[b'#'; 3000][..], b"\rdone\n"].concat();
        for (bytes, expected) in [
            (&b"a\xff\x00b"[..], r"a\xFF\x00b"),
            (b"  \tkept \n\n", "  \tkept \n\n"),
            (b"one\r\ntwo\r\n", "one\r\ntwo\r\n"),
            (b"\x1b[32m 10%\x1b[0m\r\x1b[K\x1b[32m100%\x1b[0m\r", "100%"),
            (b"first\n1/2\x1b[2K\x1b[1G2/2\n", "first\n2/2\n"),
            (b"\x1b]0;title\x07a\x1b]8;;url\x1b\\b\x1b(Bc\x1b=", "abc"),
            (b"\x1b]never ends\nnext", "\\x1B]never ends\nnext"),
            (b"ab\x08c", "ac"),
            (b"cut \xc3", r"cut \xC3"),
            ("\u{9b}é".as_bytes(), r"\xC2\x9Bé"),
            (&long_bar, "done\n"),
        ] {
            assert_eq!(text(&[stdout(0, bytes)], CLOSED), expected);
        }
    }

    #[test]
    fn a_terminal_s_line_endings_are_undone() {
        assert_eq!(text(&[stdout(0, b"a\r\nb\r\r\n")], Options { terminal: true, ..CLOSED }), "a\nb\r\n");
    }

    #[test]
    fn a_character_survives_the_other_channel_interrupting_it() {
        let chunks =
            [stdout(0, b"\xc3"), Chunk { channel: Channel::Stderr, ..stdout(1, b"!") }, stdout(2, b"\xa9")];
        assert_eq!(text(&chunks, CLOSED), "é!");
    }

    #[test]
    fn nothing_is_held_back_behind_the_other_channel() {
        let open = Options { open_ended: true, ..CLOSED };
        let error = Chunk { channel: Channel::Stderr, ..stdout(1, b"!") };
        for (chunks, expected, held) in [
            (vec![stdout(0, b"\xc3"), error.clone()], r"\xC3!", None),
            (vec![stdout(0, b"\xe2"), error.clone(), stdout(2, b"\x82")], r"\xE2\x82!", None),
            (vec![error, stdout(2, b"\xc3")], "!", Some(2)),
        ] {
            assert_eq!(text(&chunks, open), expected);
            assert_eq!(decode(&chunks, open).1, held);
        }
    }

    fn noise() -> impl Strategy<Value = Vec<u8>> {
        let common = prop::sample::select(&b"ab\n\r\x1b[]m;1G\x07\x08\\\xc3\xa9\xe2\x82\xac\x00"[..]);
        prop::collection::vec(prop_oneof![4 => common, 1 => any::<u8>()], 0..80)
    }

    fn config() -> Config {
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
    }

    fn is_unsafe(character: char) -> bool {
        character.is_control() && character != '\n' && character != '\t'
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn any_bytes_give_safe_text_that_covers_them_all(bytes in noise()) {
            let (pieces, held) = decode(&[stdout(0, &bytes)], CLOSED);
            let mut offset = 0;
            for piece in &pieces {
                prop_assert_eq!(piece.start, offset);
                prop_assert!(!piece.text.replace("\r\n", "").contains(is_unsafe));
                offset = piece.end;
            }
            prop_assert_eq!((offset, held), (bytes.len() as u64, None));
        }

        #[test]
        fn where_chunks_break_makes_no_difference(bytes in noise(), cut: prop::sample::Index) {
            let (first, second) = bytes.split_at(cut.index(bytes.len() + 1));
            let split = [stdout(0, first), stdout(first.len(), second)];
            prop_assert_eq!(decode(&split, CLOSED), decode(&[stdout(0, &bytes)], CLOSED));
        }

        #[test]
        fn reading_on_from_any_cut_loses_no_character(
            source in "[a \n\té€😀]{0,1500}",
            cut: prop::sample::Index
        ) {
            let bytes = source.as_bytes();
            let open = Options { open_ended: true, ..CLOSED };
            let first = [stdout(0, &bytes[..cut.index(bytes.len() + 1)])];
            let next = decode(&first, open).1.map_or(first[0].data.len(), |held| held as usize);
            prop_assert_eq!(text(&first, open) + &text(&[stdout(next, &bytes[next..])], CLOSED), source);
        }
    }
}
