//! Parses unified diffs, with git's extensions.
//!
//! Hunk counts are often wrong, so the lines themselves decide where a hunk ends. The counts are
//! asked only about a line that could be read in two ways.

use dsh_sdk::{Error, Result};

use super::hunk::{self, Hunk, Numbers, Role, take_while};
use super::{Operation, Section, envelope, names};

const GIT: &str = "diff --git ";

/// Whether `lines` begin with a file's section.
pub fn opens(lines: &[&str]) -> bool {
    labels(lines).is_some() || lines.first().is_some_and(|line| line.starts_with(GIT) || is_binary(line))
}

/// What follows `---` and `+++`.
fn labels<'a>(lines: &[&'a str]) -> Option<(&'a str, &'a str)> {
    let [old, new, ..] = lines else { return None };
    Some((old.strip_prefix("--- ")?, new.strip_prefix("+++ ")?))
}

fn is_binary(line: &str) -> bool {
    line.starts_with("GIT binary patch")
        || (line.starts_with("Binary files ") && line.trim_end().ends_with(" differ"))
}

pub fn parse<'a>(mut lines: &[&'a str]) -> Result<Vec<Section<'a>>> {
    let mut sections = Vec::new();
    while !lines.is_empty() {
        let header = Header::parse(&mut lines)?;
        sections.push(header.into_section(hunks(&mut lines)?));
    }
    Ok(sections)
}

/// What the lines above a file's hunks say.
#[derive(Default)]
struct Header {
    old: Option<String>,
    new: Option<String>,
    /// From git's own lines, which outrank the labels.
    operation: Option<Operation>,
    source: Option<String>,
    mode: Option<u32>,
    new_is_dated_epoch: bool,
}

impl Header {
    /// Takes at least one line from `lines`, which must open a section, or fails.
    fn parse(lines: &mut &[&str]) -> Result<Self> {
        let mut header = Self::default();
        if let Some(pair) = lines.first().and_then(|line| line.strip_prefix(GIT)) {
            (header.old, header.new) = names::git_pair(pair);
            *lines = &lines[1..];
            while let Some(line) = lines.first()
                && header.read_git_line(line.trim_end())?
            {
                *lines = &lines[1..];
            }
        }
        if lines.first().is_some_and(|line| is_binary(line)) {
            return Err(header.unsupported("a binary diff"));
        }
        if let Some((old, new)) = labels(lines) {
            (header.old, header.new) = (names::labelled(old), names::labelled(new));
            header.new_is_dated_epoch = names::is_dated_epoch(new);
            *lines = &lines[2..];
        }
        if lines.first().is_some_and(|line| line.starts_with("@@@ ")) {
            return Err(header.unsupported("the combined diff of a merge"));
        }
        Ok(header)
    }

    /// Returns whether `line` is one of git's header lines.
    fn read_git_line(&mut self, line: &str) -> Result<bool> {
        let after = |prefix| line.strip_prefix(prefix);
        if let Some(mode) = after("new file mode ") {
            self.mode = Some(self.permissions(mode)?);
            self.operation = Some(Operation::Add);
        } else if let Some(mode) = after("new mode ") {
            self.mode = Some(self.permissions(mode)?);
        } else if let Some(mode) = after("deleted file mode ") {
            self.permissions(mode)?;
            self.operation = Some(Operation::Delete);
        } else if let Some(hashes) = after("index ") {
            hashes.split_once(' ').map(|(_, mode)| self.permissions(mode)).transpose()?;
        } else if let Some(name) = after("rename from ").or(after("copy from ")) {
            self.source = Some(names::unquote(name));
        } else if let Some(name) = after("rename to ") {
            self.operation = Some(Operation::Move { to: names::unquote(name) });
        } else if let Some(name) = after("copy to ") {
            self.operation = Some(Operation::Copy { to: names::unquote(name) });
        } else {
            return Ok(["old mode ", "similarity ", "dissimilarity "]
                .into_iter()
                .any(|name| after(name).is_some()));
        }
        Ok(true)
    }

    fn permissions(&self, git_mode: &str) -> Result<u32> {
        match u32::from_str_radix(git_mode, 8) {
            Ok(mode @ (0..=0o777 | 0o100_000..=0o100_777)) => Ok(mode & 0o777),
            _ => Err(self.unsupported("a symlink, a submodule or an unknown file mode")),
        }
    }

    fn unsupported(&self, what: &str) -> Error {
        let (path, _) = self.target();
        let place = if path.is_empty() { String::new() } else { format!(" for {path}") };
        Error::invalid(format!(
            "The patch has {what}{place}, which cannot be applied. Use `git apply` for that."
        ))
    }

    /// The file and the operation that the old and new names imply.
    fn target(&self) -> (&str, Operation) {
        match (self.old.as_deref(), self.new.as_deref()) {
            (None, None) => ("", Operation::Update),
            (None, Some(new)) => (new.strip_prefix("b/").unwrap_or(new), Operation::Add),
            (Some(old), None) => (old.strip_prefix("a/").unwrap_or(old), Operation::Delete),
            (Some(old), Some(new)) => match names::without_prefixes(old, new) {
                Some((old, new)) if old == new || old.strip_suffix(".orig") == Some(new) => {
                    (new, Operation::Update)
                }
                Some((old, new)) => (old, Operation::Move { to: new.to_owned() }),
                // Of `x.orig` and `x`, or of `x` and `x.new`, the file meant is `x`.
                None => (if new.starts_with(old) { old } else { new }, Operation::Update),
            },
        }
    }

    fn into_section(mut self, hunks: Vec<Hunk<'_>>) -> Section<'_> {
        let (stated, source) = (self.operation.take(), self.source.take());
        let (path, implied) = self.target();
        let only_removes = |hunk: &Hunk| hunk.lines.iter().all(|line| line.role == Role::Removed);
        let operation = match (stated, &hunks[..]) {
            (Some(stated), _) => stated,
            (None, [hunk]) if self.new_is_dated_epoch && only_removes(hunk) => Operation::Delete,
            (None, _) => implied,
        };
        Section { path: source.unwrap_or_else(|| path.to_owned()), operation, mode: self.mode, hunks }
    }
}

/// Takes the hunks, and any prose, up to the next section.
fn hunks<'a>(lines: &mut &[&'a str]) -> Result<Vec<Hunk<'a>>> {
    let mut hunks = Vec::new();
    while !lines.is_empty() && !opens(lines) {
        let headers = take_while(lines, hunk::is_header);
        let counts = headers.last().and_then(|header| Numbers::parse(header)).map(|numbers| numbers.counts);
        let (block, rest) = lines.split_at(block_length(lines, counts));
        *lines = rest;
        if block.iter().any(|line| envelope::opens(line)) {
            return Err(Error::invalid(
                "The patch mixes a unified diff with `***` sections. Use one format in a call.",
            ));
        }
        let hunk = Hunk::parse(headers, &block[..body_length(block, counts)]);
        if !hunk.lines.is_empty() {
            hunks.push(hunk);
        }
    }
    Ok(hunks)
}

/// Adds `line` to a tally of old and new lines.
fn tally((old, new): (usize, usize), line: &str) -> (usize, usize) {
    let counts_unless = |sign| usize::from(!line.starts_with(sign) && !hunk::is_newline_marker(line));
    (old + counts_unless('+'), new + counts_unless('-'))
}

/// How many lines come before the next hunk or section.
fn block_length(lines: &[&str], counts: Option<(usize, usize)>) -> usize {
    let mut seen = (0, 0);
    for (at, line) in lines.iter().enumerate() {
        let rest = &lines[at..];
        let room = counts.is_some_and(|(old, new)| seen.0 < old && seen.1 < new);
        if hunk::is_header(line) || (opens(rest) && !is_disguised_change(rest, room)) {
            return at;
        }
        seen = tally(seen, line);
    }
    lines.len()
}

/// Replacing `-- x` with `++ y` looks like a pair of labels. It is taken for a change if the counts
/// have room for it or no hunk follows, unless the names are related as labels are.
fn is_disguised_change(lines: &[&str], room: bool) -> bool {
    let Some((Some(old), Some(new))) =
        labels(lines).map(|(old, new)| (names::labelled(old), names::labelled(new)))
    else {
        return false;
    };
    let heads_hunk = lines.get(2).is_some_and(|line| hunk::is_header(line));
    let related =
        names::without_prefixes(&old, &new).is_some() || old.starts_with(&new) || new.starts_with(&old);
    if heads_hunk { room && !related } else { room || !related }
}

/// How many lines of `block` are the hunk, and not the prose, fence or signature after it.
///
/// An unmarked line with changes below it is context that lost its space. In doubt a line is kept:
/// stray context fails to match and is reported, while a dropped change would go unnoticed.
fn body_length(block: &[&str], counts: Option<(usize, usize)>) -> usize {
    let is_change = |line: &&str| line.starts_with(['+', '-']);
    let is_bullet = |line: &str| line.strip_prefix("- ").is_some_and(|text| !text.starts_with(' '));
    let last_change = block.iter().rposition(is_change);
    let last_sure_change =
        block.iter().rposition(|line| is_change(line) && !is_bullet(line) && *line != "---");

    let (mut seen, mut fulfilled) = ((0, 0), false);
    for (at, line) in block.iter().enumerate() {
        fulfilled = Some(seen) == counts || (fulfilled && block[at - 1].is_empty());
        let is_unmarked =
            !line.starts_with([' ', '+', '-']) && !hunk::is_empty(line) && !hunk::is_newline_marker(line);
        let last = if fulfilled || line.starts_with("```") { last_sure_change } else { last_change };
        let is_signature = fulfilled && *line == "-- ";
        if is_signature || (is_unmarked && last < Some(at)) {
            return at;
        }
        seen = tally(seen, line);
    }
    block.len()
}
