//! Searching, with the libraries that ripgrep is made of.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io};

use dsh_protocol::Fault;
use dsh_protocol::files::{Found, Hit, MAX_RESULTS, Search};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use ignore::{DirEntry, WalkBuilder, WalkState};

use crate::lock;

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Few enough to fit the reserve of processes.
const MAX_THREADS: usize = 8;

/// A file with a line longer than this counts as unreadable.
const MAX_LINE_BYTES: usize = 16 << 20;

/// A longer line is cut to this much around its first match.
const SHOWN_BYTES: usize = 300;

struct Glob {
    base: PathBuf,
    rule: Gitignore,
    inverted: bool,
}

struct Hunt {
    pattern: Option<RegexMatcher>,
    glob: Option<Glob>,
    limit: usize,
    deadline: Instant,
    hits: Mutex<Vec<Hit>>,
    cut_short: AtomicBool,
    unreadable: AtomicU64,
}

pub fn search(Search { path, pattern, glob, limit }: Search) -> Result<Found, Fault> {
    let root = Path::new(&path);
    let is_folder = fs::metadata(root).map_err(|error| Fault::io(&path, &error))?.is_dir();
    let base = root.parent().filter(|_| !is_folder).unwrap_or(root);
    let hunt = Hunt {
        pattern: pattern.as_deref().map(compile_pattern).transpose()?,
        glob: glob.as_deref().map(|glob| compile_glob(glob, base)).transpose()?,
        limit: limit.min(MAX_RESULTS) as usize,
        deadline: Instant::now() + TIME_LIMIT,
        hits: Mutex::default(),
        cut_short: AtomicBool::new(false),
        unreadable: AtomicU64::new(0),
    };
    WalkBuilder::new(root)
        .hidden(false)
        .require_git(false)
        .git_global(false)
        .filter_entry(|entry| {
            entry.file_name() != ".git" && !["/proc", "/sys"].map(Path::new).contains(&entry.path())
        })
        .threads(std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS))
        .build_parallel()
        .run(|| {
            let mut builder = SearcherBuilder::new();
            builder.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_LINE_BYTES));
            let (hunt, mut searcher, pattern) = (&hunt, builder.build(), hunt.pattern.clone());
            Box::new(move |entry| hunt.visit(entry, &mut searcher, pattern.as_ref()))
        });
    let mut hits = std::mem::take(&mut *lock(&hunt.hits));
    hits.sort_unstable();
    Ok(Found { hits, complete: !hunt.cut_short.into_inner(), unreadable: hunt.unreadable.into_inner() })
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

impl Hunt {
    fn visit(
        &self,
        entry: Result<DirEntry, ignore::Error>,
        searcher: &mut Searcher,
        pattern: Option<&RegexMatcher>,
    ) -> WalkState {
        let searched = match entry {
            Ok(entry) if self.wants(&entry) => self.search_file(entry.path(), searcher, pattern).is_ok(),
            Ok(_) => true,
            Err(error) => !error.is_io(),
        };
        self.unreadable.fetch_add(u64::from(!searched), Ordering::Relaxed);
        if Instant::now() > self.deadline {
            self.cut_short.store(true, Ordering::Relaxed);
        }
        if self.cut_short.load(Ordering::Relaxed) { WalkState::Quit } else { WalkState::Continue }
    }

    fn wants(&self, entry: &DirEntry) -> bool {
        // A symlink has a name to find, but is not followed for its content.
        let searchable = |kind: fs::FileType| kind.is_file() || (kind.is_symlink() && self.pattern.is_none());
        let matches = |glob: &Glob| {
            // The matcher panics on a path that it cannot make relative.
            let below = entry.path().strip_prefix(&glob.base).unwrap_or(Path::new(entry.file_name()));
            glob.rule.matched_path_or_any_parents(below, false).is_ignore() != glob.inverted
        };
        entry.file_type().is_some_and(searchable) && self.glob.as_ref().is_none_or(matches)
    }

    fn search_file(
        &self,
        path: &Path,
        searcher: &mut Searcher,
        pattern: Option<&RegexMatcher>,
    ) -> io::Result<()> {
        let Some(pattern) = pattern else {
            self.add(path, 0, String::new());
            return Ok(());
        };
        searcher.search_path(
            pattern,
            path,
            sinks::Bytes(|line, text| Ok(self.add(path, line, excerpt(pattern, text)))),
        )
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
