//! Searching, with the libraries that ripgrep is made of. The caller walks the files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use dsh_protocol::Fault;
use dsh_protocol::files::{Found, Hit, Kind, MAX_RESULTS, Search};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::lock;

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// A file with a line longer than this counts as unreadable.
const MAX_LINE_BYTES: usize = 16 << 20;

/// A longer line is cut to this much around its first match.
const SHOWN_BYTES: usize = 300;

struct Glob {
    base: PathBuf,
    rule: Gitignore,
    inverted: bool,
}

/// One search, which several threads may share.
pub struct Hunt {
    pattern: Option<RegexMatcher>,
    glob: Option<Glob>,
    limit: usize,
    deadline: Instant,
    hits: Mutex<Vec<Hit>>,
    cut_short: AtomicBool,
    unreadable: AtomicU64,
}

/// One thread's part in a [`Hunt`].
pub struct Hunter<'a> {
    hunt: &'a Hunt,
    searcher: Searcher,
    pattern: Option<RegexMatcher>,
}

fn compile_pattern(pattern: &str) -> Result<RegexMatcher, Fault> {
    let invalid = |error: &dyn std::fmt::Display| {
        let error = error.to_string();
        let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Fault::invalid(format!(
            "The pattern is not a valid regex: {reason}. Put \\ before ( [ {{ and the like to match them literally."
        ))
    };
    // The matcher wraps the pattern in a group, which would let `a)(b` through.
    regex_syntax::ast::parse::Parser::new().parse(pattern).map_err(|error| invalid(&error))?;
    RegexMatcherBuilder::new()
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .build(pattern)
        .map_err(|error| invalid(&error))
}

fn compile_glob(glob: &str, base: &Path) -> Result<Glob, Fault> {
    let (inverted, rule) = glob.strip_prefix('!').map_or((false, glob), |rule| (true, rule));
    let rule = match (rule.strip_prefix("./"), Path::new(rule).strip_prefix(base)) {
        (Some(rest), _) => format!("/{rest}"),
        (_, Ok(rest)) => format!("/{}", rest.display()),
        _ if rule.starts_with('#') => format!("\\{rule}"),
        _ => rule.to_owned(),
    };
    let rule = GitignoreBuilder::new(".").add_line(None, &rule).and_then(|builder| builder.build());
    Ok(Glob {
        base: base.to_owned(),
        rule: rule.map_err(|error| Fault::invalid(format!("The glob is not valid: {error}.")))?,
        inverted,
    })
}

impl Hunter<'_> {
    /// Looks at one entry of the tree, which is opened only if its content matters.
    pub fn visit<R: io::Read>(&mut self, path: &Path, kind: Kind, open: impl FnOnce() -> io::Result<R>) {
        let hunt = self.hunt;
        match &self.pattern {
            // A symlink has a name to find, but is not followed for its content.
            None if matches!(kind, Kind::File | Kind::Symlink) && hunt.wants(path) => {
                _ = hunt.add(path, 0, String::new())
            }
            Some(pattern) if kind == Kind::File && hunt.wants(path) => {
                let sink = sinks::Bytes(|line, text| Ok(hunt.add(path, line, excerpt(pattern, text))));
                if open().and_then(|file| self.searcher.search_reader(pattern, file, sink)).is_err() {
                    hunt.count_unreadable();
                }
            }
            _ => {}
        }
    }
}

impl Hunt {
    pub fn new(Search { path, pattern, glob, limit }: &Search, is_folder: bool) -> Result<Self, Fault> {
        let root = Path::new(path);
        let base = root.parent().filter(|_| !is_folder).unwrap_or(root);
        Ok(Self {
            pattern: pattern.as_deref().map(compile_pattern).transpose()?,
            glob: glob.as_deref().map(|glob| compile_glob(glob, base)).transpose()?,
            limit: MAX_RESULTS.min(*limit) as usize,
            deadline: Instant::now() + TIME_LIMIT,
            hits: Mutex::default(),
            cut_short: AtomicBool::new(false),
            unreadable: AtomicU64::new(0),
        })
    }

    pub fn hunter(&self) -> Hunter<'_> {
        let mut builder = SearcherBuilder::new();
        builder.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_LINE_BYTES));
        Hunter { hunt: self, searcher: builder.build(), pattern: self.pattern.clone() }
    }

    pub fn count_unreadable(&self) {
        self.unreadable.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether there is no more room or time.
    pub fn is_over(&self) -> bool {
        if Instant::now() > self.deadline {
            self.cut_short.store(true, Ordering::Relaxed);
        }
        self.cut_short.load(Ordering::Relaxed)
    }

    pub fn finish(self) -> Found {
        let mut hits = std::mem::take(&mut *lock(&self.hits));
        hits.sort_unstable();
        Found { hits, complete: !self.cut_short.into_inner(), unreadable: self.unreadable.into_inner() }
    }

    fn wants(&self, path: &Path) -> bool {
        self.glob.as_ref().is_none_or(|glob| {
            // The matcher panics on a path that it cannot make relative.
            let below =
                path.strip_prefix(&glob.base).unwrap_or(Path::new(path.file_name().unwrap_or_default()));
            glob.rule.matched_path_or_any_parents(below, false).is_ignore() != glob.inverted
        })
    }

    /// Returns whether there was room.
    fn add(&self, path: &Path, line: u64, text: String) -> bool {
        let mut hits = lock(&self.hits);
        let room = hits.len() < self.limit;
        if room {
            hits.push(Hit { path: path.to_string_lossy().into_owned(), line, text });
        } else {
            self.cut_short.store(true, Ordering::Relaxed);
        }
        room
    }
}

fn excerpt(pattern: &RegexMatcher, line: &[u8]) -> String {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(line));
    if line.len() <= SHOWN_BYTES {
        return line.into_owned();
    }
    let at = pattern.find(line.as_bytes()).ok().flatten().map_or(0, |found| found.start());
    let start = line.floor_char_boundary(at.saturating_sub(SHOWN_BYTES / 3));
    let end = line.floor_char_boundary(start + SHOWN_BYTES);
    let mark = |cut: bool| if cut { "…" } else { "" };
    format!("{}{}{}", mark(start > 0), &line[start..end], mark(end < line.len()))
}
