//! Applies hunks to one file. Lines that no hunk changes keep their own bytes, context included.

use std::ops::Range;

use dsh_sdk::{Error, Result};

use super::git_rule::is_exactly_at;
use super::hunk::{Hunk, Line, Role};
use super::locate::Locator;
use crate::text::{Document, Encoding, Ending, Lines};

/// The content of `file` after `hunks`. `path` names it in errors.
pub fn apply(path: &str, file: &[u8], hunks: &[Hunk]) -> Result<Vec<u8>> {
    let blame = |problem| Error::invalid(format!("{path}, {problem}"));
    // To `diff`, a byte order mark is part of the first line.
    let quotes_mark = hunks.iter().flat_map(|hunk| &hunk.lines).any(|line| line.text.starts_with('\u{FEFF}'));
    if quotes_mark && Encoding::detect(file) == Encoding::Utf8Bom {
        return apply_to_text(file, hunks).map_err(blame);
    }
    let document = Document::decode(file);
    Ok(document.encode(&apply_to_text(&document.text, hunks).map_err(blame)?))
}

/// One run of removed and added lines.
struct Splice<'a> {
    /// The hunk's number, from 1.
    hunk: usize,
    removed: Range<usize>,
    added: Vec<(&'a str, Ending)>,
}

fn apply_to_text(text: &[u8], hunks: &[Hunk]) -> Result<Vec<u8>, String> {
    let lines = Lines::new(text);
    let mut locator = Locator::new(&lines);
    let mut final_newline = text.last().is_none_or(|&byte| byte == b'\n');
    let mut splices = Vec::new();
    for (number, hunk) in (1..).zip(hunks) {
        let place = locator.locate(hunk).map_err(|problem| format!("hunk {number}: {problem}"))?;
        if place + hunk.old_lines().count() == lines.count() {
            final_newline = hunk.final_newline.unwrap_or(final_newline);
        }
        splices.extend(split(hunk, number, place, &lines));
    }
    // Hunks may come in any order and share context, as long as their changes stay apart.
    splices.sort_by_key(|splice| (splice.removed.start, splice.removed.end));
    if let Some([first, second]) =
        splices.array_windows().find(|[first, second]| first.removed.end > second.removed.start)
    {
        let line = second.removed.start + 1;
        return Err(format!(
            "hunk {}: it changes line {line}, as hunk {} does. Merge them.",
            second.hunk, first.hunk
        ));
    }
    Ok(join(&lines, &splices, final_newline))
}

fn split<'a>(hunk: &Hunk<'a>, number: usize, place: usize, lines: &Lines) -> Vec<Splice<'a>> {
    // A hunk that is right about the file's endings decides its own, if it shows any sign of knowing of them.
    let is_right = |(line, index): (&Line, usize)| line.has_cr == (lines.ending(index) == Some(Ending::CrLf));
    let has_quoted =
        hunk.numbers.is_some() && hunk.old_lines().next().is_some() && is_exactly_at(hunk, lines, place);
    let knows = hunk.is_from_git || has_quoted || hunk.lines.iter().any(|line| line.has_cr);
    let spells_endings = knows && hunk.old_lines().zip(place..).all(is_right);

    let mut splices = Vec::new();
    let mut start = place;
    for run in hunk.lines.chunk_by(|a, b| (a.role == Role::Context) == (b.role == Role::Context)) {
        let end = start + run.iter().filter(|line| line.role != Role::Added).count();
        if run[0].role != Role::Context {
            let ending = |line: &Line, index: usize| match (spells_endings, line.has_cr) {
                (true, true) => Ending::CrLf,
                (true, false) => Ending::Lf,
                (false, _) => lines.ending_near(index.min(end.saturating_sub(1))),
            };
            let added = run.iter().filter(|line| line.role == Role::Added).zip(start..);
            let added = added.map(|(line, index)| (line.text, ending(line, index))).collect();
            splices.push(Splice { hunk: number, removed: start..end, added });
        }
        start = end;
    }
    splices
}

fn join(lines: &Lines, splices: &[Splice], final_newline: bool) -> Vec<u8> {
    let kept = |range: Range<usize>| range.map(|index| (lines.content(index), lines.ending_near(index)));
    let mut text = Vec::with_capacity(lines.text().len());
    let mut content_end = 0;
    let mut push = |(content, ending): (&[u8], Ending)| {
        text.extend_from_slice(content);
        content_end = text.len();
        text.extend_from_slice(ending.bytes());
    };
    let mut done = 0;
    for splice in splices {
        kept(done..splice.removed.start).for_each(&mut push);
        splice.added.iter().for_each(|&(content, ending)| push((content.as_bytes(), ending)));
        done = splice.removed.end;
    }
    kept(done..lines.count()).for_each(push);
    if !final_newline {
        text.truncate(content_end);
    }
    text
}
