//! The lines above a file's hunks in a unified diff, with git's extensions.

use dsh_sdk::files::SYMLINK_MODE;
use dsh_sdk::{Error, Result};

use super::hunk::{Hunk, Role};
use super::{Operation, Section, names};

pub const GIT: &str = "diff --git ";

#[derive(Default)]
pub struct Header {
    old: Option<String>,
    new: Option<String>,
    /// From git's own lines, which outrank the labels.
    path: Option<String>,
    operation: Option<Operation>,
    mode: Option<u32>,
    is_symlink: bool,
    is_git: bool,
    /// Whether it names the blobs, as only git itself can do rightly.
    pub has_index: bool,
    pub has_labels: bool,
    new_is_dated_epoch: bool,
}

/// What follows `---` and `+++`.
pub fn labels<'a>(lines: &[&'a str]) -> Option<(&'a str, &'a str)> {
    let [old, new, ..] = lines else { return None };
    Some((old.strip_prefix("--- ")?, new.strip_prefix("+++ ")?))
}

pub fn is_binary(line: &str) -> bool {
    line.starts_with("GIT binary patch")
        || (line.starts_with("Binary files ") && line.trim_end().ends_with(" differ"))
}

pub fn is_combined(line: &str) -> bool {
    line.starts_with("diff --cc ") || line.starts_with("diff --combined ")
}

impl Header {
    /// Takes at least one line from `lines`, which must open a section, or fails.
    pub fn parse(lines: &mut &[&str]) -> Result<Self> {
        let mut header = Self::default();
        if let Some(pair) = lines.first().and_then(|line| line.strip_prefix(GIT)) {
            header.is_git = true;
            header.path = names::of_git_pair(pair);
            *lines = &lines[1..];
            while let Some(line) = lines.first()
                && header.read_git_line(line)?
            {
                *lines = &lines[1..];
            }
        }
        if lines.first().is_some_and(|line| is_binary(line)) {
            return Err(header.unsupported("a binary diff"));
        }
        if let Some((old, new)) = labels(lines) {
            header.old = names::labelled(old);
            header.new = names::labelled(new);
            header.new_is_dated_epoch = names::is_dated_epoch(new);
            header.has_labels = true;
            *lines = &lines[2..];
        }
        if lines.first().is_some_and(|line| line.starts_with("@@@ ") || is_combined(line)) {
            return Err(header.unsupported("the combined diff of a merge"));
        }
        let is_text = |name: &String| !name.contains(char::REPLACEMENT_CHARACTER);
        if ![&header.path, &header.old, &header.new].into_iter().flatten().all(is_text) {
            return Err(header.unsupported("a name that is not UTF-8"));
        }
        Ok(header)
    }

    /// Returns whether `line` is one of git's header lines.
    fn read_git_line(&mut self, line: &str) -> Result<bool> {
        let after = |prefixes: &[&str]| prefixes.iter().find_map(|prefix| line.strip_prefix(prefix));
        if let Some(mode) = after(&["new file mode "]) {
            self.mode = Some(self.read_mode(mode)?);
            self.operation = Some(Operation::Add);
        } else if let Some(mode) = after(&["new mode "]) {
            self.mode = Some(self.read_mode(mode)?);
        } else if let Some(mode) = after(&["deleted file mode "]) {
            self.read_mode(mode)?;
            self.operation = Some(Operation::Delete);
        } else if let Some(hashes) = after(&["index "]) {
            self.has_index = true;
            hashes.trim_end().split_once(' ').map(|(_, mode)| self.read_mode(mode)).transpose()?;
        } else if let Some(name) = after(&["rename from ", "rename old ", "copy from "]) {
            self.path = Some(names::unquote(name));
        } else if let Some(name) = after(&["rename to ", "rename new "]) {
            self.operation = Some(Operation::Move { to: names::literal(names::unquote(name)) });
        } else if let Some(name) = after(&["copy to "]) {
            self.operation = Some(Operation::Copy { to: names::literal(names::unquote(name)) });
        } else {
            return Ok(after(&["old mode ", "similarity ", "dissimilarity "]).is_some());
        }
        Ok(true)
    }

    fn read_mode(&mut self, git_mode: &str) -> Result<u32> {
        match u32::from_str_radix(git_mode.trim_end(), 8) {
            Ok(mode @ (0..=0o777 | 0o100_000..=0o100_777)) => Ok(mode & 0o777),
            Ok(SYMLINK_MODE) => {
                self.is_symlink = true;
                Ok(SYMLINK_MODE)
            }
            Ok(0o160_000) => Err(self.unsupported("a submodule")),
            _ => Err(self.unsupported("an unknown file mode")),
        }
    }

    fn unsupported(&self, what: &str) -> Error {
        let path = self.path.as_deref().unwrap_or(self.target().0);
        let place = if path.is_empty() { String::new() } else { format!(" for {path}") };
        Error::invalid(format!(
            "The patch has {what}{place}, which cannot be applied. Use `git apply` for that."
        ))
    }

    /// The file and the operation that the labels imply.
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

    pub fn into_section(mut self, hunks: Vec<Hunk<'_>>, commit: usize) -> Section<'_> {
        let stated = self.operation.take();
        let (labelled, implied) = self.target();
        let only_removes = |hunk: &Hunk| hunk.lines.iter().all(|line| line.role == Role::Removed);
        let operation = match (stated, &hunks[..]) {
            (Some(stated), _) => stated,
            (None, [hunk]) if self.new_is_dated_epoch && only_removes(hunk) => Operation::Delete,
            (None, _) => implied,
        };
        let path = self.path.as_deref().unwrap_or(labelled).to_owned();
        Section {
            path: if self.is_git { names::literal(path) } else { path },
            operation,
            mode: self.mode,
            hunks,
            is_symlink: self.is_symlink,
            commit: self.is_git.then_some(commit),
        }
    }
}
