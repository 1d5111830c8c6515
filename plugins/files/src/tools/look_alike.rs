//! Names that look the same and are not, such as macOS's screenshots with their narrow space.

use dsh_sdk::{Error, ErrorKind, Project, files};
use unicode_normalization::UnicodeNormalization;

/// How much of a folder is searched.
const ENTRIES: u32 = 10_000;

/// How many names at the end of a path may be wrong.
const DEPTH: usize = 8;

/// Adds the look-alike of a missing path to its error.
pub fn explain(project: &Project, path: &str, error: Error) -> Error {
    let found = (error.kind == ErrorKind::NotFound).then(|| find(project, path, DEPTH)).flatten();
    match found.filter(|found| found != path) {
        Some(found) => {
            let message = format!("{} There is a look-alike: \"{}\".", error.message, spelt_out(&found));
            Error::new(error.kind, message)
        }
        None => error,
    }
}

fn find(project: &Project, path: &str, depth: usize) -> Option<String> {
    let (folder, name) = path.split_at(path.trim_end_matches('/').rfind('/').map_or(0, |at| at + 1));
    let (folder, listing) = match files::list(project, folder, 0, ENTRIES) {
        Ok(listing) => (folder.to_owned(), listing),
        Err(_) if folder.is_empty() => return None,
        Err(_) => {
            let folder = find(project, folder, depth.checked_sub(1)?)? + "/";
            let listing = files::list(project, &folder, 0, ENTRIES).ok()?;
            (folder, listing)
        }
    };
    let name = name.trim_end_matches('/');
    let wanted = appearance(name);
    let alike = listing.entries.into_iter().map(|entry| entry.name).filter(|each| appearance(each) == wanted);
    Some(folder + &alike.min_by_key(|each| each != name)?)
}

fn appearance(name: &str) -> String {
    let plain = |character| match character {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        '\u{2018}'..='\u{201B}' => Some('\''),
        '\u{201C}'..='\u{201F}' => Some('"'),
        '\u{AD}' | '\u{200B}'..='\u{200F}' | '\u{FEFF}' => None,
        other => Some(other),
    };
    name.trim().nfkd().filter_map(plain).flat_map(char::to_lowercase).collect()
}

/// As in JSON, so that the difference shows and can be copied.
fn spelt_out(name: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    name.encode_utf16().map(unit).collect()
}
