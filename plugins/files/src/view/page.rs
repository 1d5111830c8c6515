//! A page of a text file.

use dsh_sdk::{Reply, json};

use crate::text::{Encoding, Lines, escape_within, masked, needs_escape};
use crate::wording::{count, with_notes};

/// Decoded text from the start of a line. It reaches the end of the file or well past what a reply
/// holds, so a page never meets a line or a character that the window has cut.
pub struct Window<'a> {
    pub text: &'a [u8],
    /// The first line's offset: from 0, or negative if only its distance from the end is known.
    pub offset: i64,
    /// Whether it has the file's last line, or the start of that.
    pub reaches_end: bool,
    pub total_lines: Option<usize>,
}

/// What a page may hold, and how it looks.
#[derive(Clone, Copy)]
pub struct Layout {
    pub lines: usize,
    pub bytes: usize,
    pub is_numbered: bool,
}

impl<'a> Window<'a> {
    /// The window at `offset` of a text that is here in full.
    pub fn of_whole(text: &'a [u8], offset: i64) -> Self {
        let lines = Lines::new(text);
        let offset = if offset < 0 { (lines.count() as i64 + offset).max(0) } else { offset };
        let start = lines.start(usize::try_from(offset).unwrap_or(usize::MAX));
        Self { text: &text[start..], offset, reaches_end: true, total_lines: Some(lines.count()) }
    }

    /// Whether a page has room for the first line, as that is shown.
    pub fn first_line_fits(&self, layout: Layout) -> bool {
        !Page::fill(&masked(self.text), Layout { lines: 1, ..layout }, self.first_number()).is_cut()
    }

    /// Shows a page of a file of `size` bytes.
    pub fn reply(&self, layout: Layout, encoding: Encoding, size: u64) -> Reply {
        let text = masked(self.text);
        let window = Window { text: &text, ..*self };
        let page = Page::fill(window.text, layout, window.first_number());
        let next_offset = window.next_offset(&page);
        let mut notes = Vec::new();
        if encoding.is_utf16() {
            notes.push(format!("Encoding: {}.", encoding.name()));
        }
        if needs_escape(&window.text[..page.shown_bytes]) {
            notes.push("Bytes that are not valid text are shown as \\xNN.".to_owned());
        }
        notes.extend(window.extent(&page, next_offset.is_some()));
        notes.extend(next_offset.map(|next| format!("Continue with offset={next}.")));
        Reply::new(
            with_notes(&page.content, &notes),
            json!({
                "kind": "text",
                "content": page.content,
                "size": size,
                "encoding": encoding.name(),
                "offset": window.offset,
                "lines": page.lines,
                "total_lines": window.total_lines,
                "next_offset": next_offset,
                "line_cut": page.is_cut(),
                "note": (!notes.is_empty()).then(|| notes.join(" ")),
            }),
        )
    }

    /// Lines are numbered from 1, or back from -1 if only their distance from the end is known.
    fn first_number(&self) -> i64 {
        if self.offset < 0 { self.offset } else { self.offset.saturating_add(1) }
    }

    fn next_offset(&self, page: &Page) -> Option<i64> {
        let next = self.offset + page.lines as i64;
        let more = page.spanned_bytes < self.text.len() || !self.reaches_end;
        // Counting from the end, 0 is the end and not the first line.
        (more && next != 0).then_some(next)
    }

    /// Says which part of the file the page is, unless it simply runs to the end.
    fn extent(&self, page: &Page, has_more: bool) -> Option<String> {
        if page.lines == 0 {
            return Some(match self.total_lines {
                Some(0) => "The file is empty.".to_owned(),
                Some(total) => format!("The offset is past the end: the file has {}.", count(total, "line")),
                None => "The offset is past the end. A negative offset reads the last lines.".to_owned(),
            });
        }
        let first = self.first_number();
        let last = first + page.lines as i64 - 1;
        let of = match self.total_lines {
            _ if first < 0 => " from the end".to_owned(),
            Some(total) => format!(" of {total}"),
            None => String::new(),
        };
        let [first, last] = if first < 0 { [-first, -last] } else { [first, last] };
        if page.is_cut() {
            let shown = page.shown_bytes;
            return Some(format!(
                "Line {first}{of} is cut after {shown} bytes; a command such as cut -b shows the rest."
            ));
        }
        has_more.then(|| format!("Lines {first}-{last}{of}."))
    }
}

#[derive(Default)]
struct Page {
    content: String,
    lines: usize,
    /// How much of the window `content` stands for.
    shown_bytes: usize,
    /// The same, with the rest of a cut line.
    spanned_bytes: usize,
}

impl Page {
    /// Takes whole lines while they fit. Only a line too long for a page of its own is cut.
    fn fill(text: &[u8], layout: Layout, first_number: i64) -> Self {
        let mut page = Self::default();
        for line in text.split_inclusive(|&byte| byte == b'\n').take(layout.lines) {
            let number = first_number + page.lines as i64;
            let margin = if layout.is_numbered { format!("{number}\t") } else { String::new() };
            let (shown, taken) =
                escape_within(line, layout.bytes.saturating_sub(page.content.len() + margin.len()));
            if taken < line.len() && page.lines > 0 {
                break;
            }
            page.content += &margin;
            page.content += &shown;
            page.lines += 1;
            page.shown_bytes += taken;
            page.spanned_bytes += line.len();
            if page.is_cut() {
                break;
            }
        }
        page
    }

    fn is_cut(&self) -> bool {
        self.shown_bytes < self.spanned_bytes
    }
}

#[cfg(test)]
mod tests {
    use dsh_sdk::{Value, serde_json};

    use super::*;
    use crate::text::Document;

    const PLAIN: Layout = Layout { lines: 1000, bytes: 30_000, is_numbered: false };

    fn read(file: &[u8], offset: i64, lines: usize) -> Reply {
        Window::of_whole(&Document::decode(file).text, offset).reply(
            Layout { lines, ..PLAIN },
            Encoding::detect(file),
            0,
        )
    }

    #[test]
    fn numbers_count_from_one_and_take_their_share_of_the_room() {
        let layout = Layout { bytes: 9, is_numbered: true, ..PLAIN };
        let text = Window::of_whole(b"a\nb\nc\nd\n", 1).reply(layout, Encoding::Utf8, 0).text;
        assert_eq!(text, "2\tb\n3\tc\n[Lines 2-3 of 4. Continue with offset=3.]");
    }

    #[test]
    fn shows_the_lines_asked_for() {
        let cases: &[(&[u8], i64, usize, &str)] = &[
            (b" a\r\n\nb ", 0, 9, " a\r\n\nb "),
            (b"a\nb\n", 0, 2, "a\nb\n"),
            (b"a\nb\nc\n", 1, 1, "b\n[Lines 2-2 of 3. Continue with offset=2.]"),
            (b"a\nb\nc\n", -2, 9, "b\nc\n"),
            (b"a\nb\nc", -1, 9, "c"),
            (b"a\nb\n", i64::MIN, 1, "a\n[Lines 1-1 of 2. Continue with offset=1.]"),
            (b"a\nb\n", 2, 9, "[The offset is past the end: the file has 2 lines.]"),
            (b"a\n", i64::MAX, 9, "[The offset is past the end: the file has 1 line.]"),
            (b"", 0, 9, "[The file is empty.]"),
            (b"\xEF\xBB\xBFa\n", 0, 9, "a\n"),
            (b"\xFF\xFE\x0A\x4E\n\0b\0", 0, 9, "上\nb\n[Encoding: UTF-16LE.]"),
            (b"\xFE\xFF\0a\0\n\0b", 1, 9, "b\n[Encoding: UTF-16BE.]"),
            (b"# \xA3\n", 0, 9, "# \\xA3\n[Bytes that are not valid text are shown as \\xNN.]"),
        ];
        for &(file, offset, length, expected) in cases {
            assert_eq!(read(file, offset, length).text, expected);
        }
    }

    #[test]
    fn counts_from_the_end_of_a_large_file() {
        let window = Window { text: b"a\nb\nc\n", offset: -3, reaches_end: true, total_lines: None };
        let text = window.reply(Layout { lines: 2, ..PLAIN }, Encoding::Utf8, 0).text;
        assert_eq!(text, "a\nb\n[Lines 3-2 from the end. Continue with offset=-1.]");
    }

    #[test]
    fn cuts_an_enormous_line_between_characters() {
        let text = read(format!("a{}\nb\n", "é".repeat(20_000)).as_bytes(), 0, 9).text;
        assert!(text.contains("é\n[Line 1 of 2 is cut after 29999 bytes"));
        assert!(text.ends_with("Continue with offset=1.]"));
    }

    #[test]
    fn pages_add_up_to_the_file() {
        let file: String = (0..900).map(|number| format!("{}\n", "é".repeat(number % 97))).collect();
        let mut joined = String::new();
        let mut next = Some(0);
        while let Some(offset) = next {
            let page: Value =
                serde_json::from_str(&read(file.as_bytes(), offset, 1000).json.unwrap()).unwrap();
            let content = page["content"].as_str().unwrap();
            assert!(content.len() <= PLAIN.bytes);
            joined += content;
            next = page["next_offset"].as_i64();
        }
        assert_eq!(joined, file);
    }
}
