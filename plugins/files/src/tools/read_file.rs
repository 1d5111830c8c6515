//! `read_file`: a page of text, a picture, a listing or a description.

use dsh_sdk::files::{self, Contents, Kind};
use dsh_sdk::{Error, ErrorKind, Project, Reply, Result, json};
use serde::Deserialize;

use super::look_alike;
use crate::text::{Document, Encoding, Lines};
use crate::view::format::Format;
use crate::view::listing;
use crate::view::page::{Layout, Window};
use crate::wording::reply_bytes;

const DEFAULT_LINES: u64 = 1000;
/// More than a reply holds in any encoding, and enough that most files take one read.
const WINDOW_BYTES: u64 = 128 << 10;
/// In base64 this is the 5 MB that model APIs accept.
const IMAGE_BYTES: u64 = 3_750_000;

#[derive(Deserialize)]
pub struct Arguments {
    path: String,
    #[serde(default)]
    offset: i64,
    length: Option<u64>,
    #[serde(default)]
    line_numbers: bool,
}

impl Arguments {
    /// A line takes at least a byte, so no reply has room for more lines than bytes.
    fn length(&self) -> usize {
        self.length.unwrap_or(DEFAULT_LINES).clamp(1, reply_bytes() as u64) as usize
    }
}

pub fn run(arguments: Arguments, project: &Project) -> Result<Reply> {
    let path = &arguments.path;
    // Reading before asking what the path is saves a round trip for everything but folders.
    let head = match files::read(project, path, 0, WINDOW_BYTES) {
        Ok(head) => head,
        Err(error) if may_be_folder(&error) && is_folder(project, path) => return list(&arguments, project),
        Err(error) => return Err(look_alike::explain(project, path, error)),
    };
    files::mark_known(project, &head.info)?;
    let size = head.info.size;
    match Format::detect(&head.data) {
        Format::Text => page(&arguments, project, head),
        Format::Image(media_type) if size <= IMAGE_BYTES => {
            let image = if reaches_end(&head) { head } else { files::read(project, path, 0, IMAGE_BYTES)? };
            let text = format!("Image ({media_type}), {size} bytes.");
            Ok(describe("image", Some(media_type), size, &text).with_image(media_type, image.data))
        }
        Format::Image(media_type) => {
            let text = format!(
                "Image ({media_type}), {size} bytes: over the {IMAGE_BYTES} that can be shown. \
                 Read a smaller copy."
            );
            Ok(describe("binary", Some(media_type), size, &text))
        }
        Format::Binary(format) => {
            let kind = format.map(|format| format!(" ({format})")).unwrap_or_default();
            let text = format!("Binary file{kind}, {size} bytes. Use a command to inspect it.");
            Ok(describe("binary", format, size, &text))
        }
    }
}

fn may_be_folder(error: &Error) -> bool {
    !matches!(error.kind, ErrorKind::NotFound | ErrorKind::Unavailable)
}

fn is_folder(project: &Project, path: &str) -> bool {
    files::stat(project, path).is_ok_and(|info| info.kind == Kind::Folder)
}

/// Goes by the bytes read, because files in `/proc` and `/sys` misstate their size.
fn reaches_end(window: &Contents) -> bool {
    (window.data.len() as u64) < WINDOW_BYTES
}

fn describe(kind: &str, format: Option<&str>, size: u64, text: &str) -> Reply {
    Reply::new(text, json!({ "kind": kind, "content": "", "size": size, "format": format, "note": text }))
}

fn page(arguments: &Arguments, project: &Project, head: Contents) -> Result<Reply> {
    let Arguments { path, offset, .. } = arguments;
    let encoding = Encoding::detect(&head.data);
    let size = head.info.size;
    let full =
        Layout { lines: arguments.length(), bytes: reply_bytes(), is_numbered: arguments.line_numbers };
    // Nobody reads a file of more than a window from end to end, so the first look is a short one.
    let is_first_look = !reaches_end(&head) && *offset == 0 && arguments.length.is_none();
    let short = Layout { bytes: full.bytes / 8, ..full };
    let show = |window: Window| {
        let layout = if is_first_look && window.first_line_fits(short) { short } else { full };
        Ok(window.reply(layout, encoding, size))
    };
    if reaches_end(&head) {
        return show(Window::of_whole(&Document::decode(&head.data).text, *offset));
    }
    if encoding.is_utf16() && *offset != 0 {
        // The host finds lines by the byte 0x0A, which in UTF-16 is also half of other characters.
        let file = files::read_all(project, path)?.data;
        return show(Window::of_whole(&Document::decode(&file).text, *offset));
    }
    // A line that fills the window hides whether another follows. In UTF-16, a byte may be left of its break.
    let is_last_line = |text: &[u8], line: i64| -> Result<bool> {
        Ok(line >= 0
            && Lines::new(text).count() == 1
            && files::seek_line(project, path, line + 1)? + u64::from(encoding.is_utf16()) >= size)
    };
    let start = if *offset == 0 { 0 } else { files::seek_line(project, path, *offset)? };
    if start == 0 {
        let text = &Document::decode(&head.data).text;
        return show(Window { text, offset: 0, reaches_end: is_last_line(text, 0)?, total_lines: None });
    }
    let part = files::read(project, path, start, WINDOW_BYTES)?;
    let reaches_end = reaches_end(&part) || is_last_line(&part.data, *offset)?;
    show(Window { text: &part.data, offset: *offset, reaches_end, total_lines: None })
}

fn list(arguments: &Arguments, project: &Project) -> Result<Reply> {
    let Arguments { path, offset, .. } = arguments;
    let skip = match u64::try_from(*offset) {
        Ok(skip) => skip,
        Err(_) => files::list(project, path, 0, 1)?.total.saturating_add_signed(*offset),
    };
    Ok(listing::reply(&files::list(project, path, skip, arguments.length() as u32)?, skip))
}
