//! Parses the `*** Begin Patch` format.

use dsh_sdk::{Error, Result};

use super::hunk::{self, Hunk, Role, take_while};
use super::{Operation, Section, unified};
use crate::text::escape_within;

const END_OF_PATCH: &str = "*** End Patch";
const END_OF_FILE: &str = "*** End of File";
const MOVE: &str = "*** Move to:";
const QUOTED_BYTES: usize = 120;

/// Whether `line` begins a file's section.
pub fn opens(line: &str) -> bool {
    header(line).is_some()
}

fn header(line: &str) -> Option<(Operation, &str)> {
    let (verb, path) = line.strip_prefix("*** ")?.split_once(" File:")?;
    let operation = match verb {
        "Add" => Operation::Add,
        "Delete" => Operation::Delete,
        "Update" => Operation::Update,
        _ => return None,
    };
    Some((operation, path.trim()))
}

pub fn parse<'a>(mut lines: &[&'a str]) -> Result<Vec<Section<'a>>> {
    let mut sections = Vec::new();
    while let Some((operation, path)) = lines.split_off_first().and_then(|line| header(line)) {
        let body = take_while(&mut lines, |line| !opens(line) && !line.starts_with(END_OF_PATCH));
        if lines.is_empty() {
            return Err(Error::invalid(format!(
                "The patch stops in {path} without `{END_OF_PATCH}`, so it may be cut short. Send all of it."
            )));
        }
        sections.push(section(operation, path, body)?);
        // Another envelope may follow the end of this one.
        let between = take_while(&mut lines, |line| !opens(line));
        if (0..between.len()).any(|at| unified::opens(&between[at..])) {
            return Err(Error::invalid(format!(
                "A unified diff follows `{END_OF_PATCH}`. Use one format in a call."
            )));
        }
    }
    Ok(sections)
}

fn section<'a>(mut operation: Operation, path: &str, mut body: &[&'a str]) -> Result<Section<'a>> {
    if operation == Operation::Update {
        take_while(&mut body, hunk::is_empty);
        if let Some(to) = body.first().and_then(|line| line.strip_prefix(MOVE)) {
            operation = Operation::Move { to: to.trim().to_owned() };
            body = &body[1..];
        }
    }
    // Some models repeat the file's name as a unified diff would give it.
    if let [old, new, next, ..] = body
        && old.starts_with("--- ")
        && new.starts_with("+++ ")
        && new.trim_end().ends_with(path)
        && hunk::is_header(next)
    {
        body = &body[2..];
    }
    let mut hunks = hunks(path, body)?;
    if operation == Operation::Add {
        // An empty line in a new file can only be one that lost its `+`.
        let lines = hunks.iter_mut().flat_map(|hunk| &mut hunk.lines);
        lines
            .filter(|line| line.role == Role::Context && line.text.is_empty())
            .for_each(|line| line.role = Role::Added);
    }
    Ok(Section { path: path.to_owned(), operation, mode: None, hunks, is_symlink: false, commit: None })
}

fn hunks<'a>(path: &str, mut lines: &[&'a str]) -> Result<Vec<Hunk<'a>>> {
    let mut hunks = Vec::new();
    while !lines.is_empty() {
        let headers = take_while(&mut lines, hunk::is_header);
        let body = take_while(&mut lines, |line| !hunk::is_header(line) && !line.starts_with("*** "));
        let mut hunk = Hunk::parse(headers, body);
        match lines.first() {
            Some(line) if line.trim_end() == END_OF_FILE => {
                hunk.at_end = true;
                lines = &lines[1..];
            }
            Some(line) if !hunk::is_header(line) => {
                let (line, _) = escape_within(line.as_bytes(), QUOTED_BYTES);
                return Err(Error::invalid(format!(
                    "{path}: `{line}` is not a marker that belongs here. \
                     Start file content with a space, - or +."
                )));
            }
            _ => {}
        }
        if !hunk.lines.is_empty() {
            hunks.push(hunk);
        }
    }
    Ok(hunks)
}
