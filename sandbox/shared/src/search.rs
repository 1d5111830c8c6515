//! Searching, with the libraries that ripgrep is made of. The caller walks the files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dsh_protocol::Fault;
use dsh_protocol::files::{Found, Hit, Kind, MAX_RESULTS, Search};
use dsh_protocol::secrets::Mask;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex_syntax::hir::{Hir, HirKind};

use crate::lock;

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// A file with a line longer than this counts as unreadable.
const MAX_LINE_BYTES: usize = 16 << 20;

/// The most characters and classes in a pattern, with its counted repeats written out.
const MAX_PATTERN_SIZE: usize = 10_000;

/// Nothing can stop the matcher within a line, where it takes at worst the pattern's size in steps for each byte.
/// So a large pattern gets shorter lines.
const MAX_STEPS_PER_LINE: usize = 1 << 30;

/// A longer line is cut to this much around its first match.
const SHOWN_BYTES: usize = 300;

const MAX_CONTEXT: u32 = 20;

struct Glob {
    base: PathBuf,
    rule: Gitignore,
    inverted: bool,
}

/// One search, which several threads may share.
pub struct SearchJob {
    pattern: Option<RegexMatcher>,
    glob: Option<Glob>,
    limit: usize,
    context_lines: usize,
    first_only: bool,
    max_line_bytes: usize,
    mask: Mask,
    deadline: Instant,
    hits: Mutex<Vec<Hit>>,
    context: Mutex<Vec<Hit>>,
    cut_short: Arc<AtomicBool>,
    unreadable: AtomicU64,
}

/// One thread's part in a [`SearchJob`].
pub struct SearchThread<'a> {
    job: &'a SearchJob,
    searcher: Searcher,
    pattern: Option<RegexMatcher>,
}

/// Ends a search when it is dropped, as it is when the caller leaves.
#[derive(Default)]
pub struct Interest(Arc<AtomicBool>);

/// What a search gets of an [`Interest`].
pub struct Stop(Arc<AtomicBool>);

/// A file that ends early when its search is over.
struct Until<'a, R>(&'a SearchJob, R);

/// Takes what is found in one file.
struct Collector<'a> {
    job: &'a SearchJob,
    pattern: &'a RegexMatcher,
    path: &'a Path,
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        let text = excerpt(self.pattern, &self.job.mask, found.bytes());
        Ok(self.job.add(self.path, found.line_number().unwrap_or_default(), text) && !self.job.first_only)
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext<'_>) -> io::Result<bool> {
        let mut context = lock(&self.job.context);
        if context.len() >= MAX_RESULTS as usize {
            self.job.cut_short.store(true, Ordering::Relaxed);
            return Ok(false);
        }
        context.push(Hit {
            path: self.path.to_string_lossy().into_owned(),
            line: near.line_number().unwrap_or_default(),
            text: excerpt(self.pattern, &self.job.mask, near.bytes()),
        });
        Ok(true)
    }
}

impl Interest {
    pub fn stop(&self) -> Stop {
        Stop(self.0.clone())
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl<R: io::Read> io::Read for Until<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_over() { Err(io::ErrorKind::TimedOut.into()) } else { self.1.read(buffer) }
    }
}

fn size_of_pattern(pattern: &Hir) -> usize {
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => size_of_pattern(&group.sub),
        HirKind::Repetition(repeat) => {
            size_of_pattern(&repeat.sub).saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(size_of_pattern).fold(0, usize::saturating_add)
        }
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
    }
}

/// With its size.
fn compile_pattern(pattern: &str) -> Result<(RegexMatcher, usize), Fault> {
    let too_large = || {
        Fault::limit(format!(
            "The pattern is too large: with its {{n}} repeats written out, it may have {MAX_PATTERN_SIZE} characters. \
             Use + or *."
        ))
    };
    if pattern.len() > 4 * MAX_PATTERN_SIZE {
        return Err(too_large());
    }
    let invalid = |error: &dyn std::fmt::Display| {
        let error = error.to_string();
        let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Fault::invalid(format!(
            "The pattern is not a valid regex: {reason}. Put \\ before ( [ {{ and the like to match them literally."
        ))
    };
    // The matcher wraps the pattern in a group, which would let `a)(b` through.
    let parsed = regex_syntax::ParserBuilder::new().utf8(false).build().parse(pattern);
    let size = size_of_pattern(&parsed.map_err(|error| invalid(&error))?);
    if size > MAX_PATTERN_SIZE {
        return Err(too_large());
    }
    RegexMatcherBuilder::new()
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .size_limit(16 << 20)
        .dfa_size_limit(16 << 20)
        .build(pattern)
        .map(|matcher| (matcher, size))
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

impl SearchThread<'_> {
    /// Looks at one entry of the tree, which is opened only if its content matters.
    pub fn visit<R: io::Read>(&mut self, path: &Path, kind: Kind, open: impl FnOnce() -> io::Result<R>) {
        let job = self.job;
        match &self.pattern {
            // A symlink has a name to find, but is not followed for its content.
            None if matches!(kind, Kind::File | Kind::Symlink) && job.wants(path) => {
                _ = job.add(path, 0, String::new())
            }
            Some(pattern) if kind == Kind::File && job.wants(path) => {
                let sink = Collector { job, pattern, path };
                let searched =
                    open().and_then(|file| self.searcher.search_reader(pattern, Until(job, file), sink));
                if searched.is_err() && !job.is_over() {
                    job.count_unreadable();
                }
            }
            _ => {}
        }
    }
}

impl SearchJob {
    pub fn new(search: &Search, is_folder: bool, Stop(cut_short): Stop) -> Result<Self, Fault> {
        let Search { path, pattern, glob, limit, context, first_only, secrets } = search;
        let root = Path::new(path);
        let base = root.parent().filter(|_| !is_folder).unwrap_or(root);
        let (pattern, size) = pattern.as_deref().map(compile_pattern).transpose()?.unzip();
        Ok(Self {
            pattern,
            max_line_bytes: MAX_LINE_BYTES.min(MAX_STEPS_PER_LINE / size.unwrap_or(1).max(1)),
            mask: Mask::new(secrets.iter().map(|(name, value)| (&**name, &**value))),
            glob: glob.as_deref().map(|glob| compile_glob(glob, base)).transpose()?,
            limit: MAX_RESULTS.min(*limit) as usize,
            deadline: Instant::now() + TIME_LIMIT,
            context_lines: MAX_CONTEXT.min(*context) as usize,
            first_only: *first_only,
            hits: Mutex::default(),
            context: Mutex::default(),
            cut_short,
            unreadable: AtomicU64::new(0),
        })
    }

    pub fn thread(&self) -> SearchThread<'_> {
        let mut builder = SearcherBuilder::new();
        builder.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(self.max_line_bytes));
        builder.before_context(self.context_lines).after_context(self.context_lines);
        SearchThread { job: self, searcher: builder.build(), pattern: self.pattern.clone() }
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
        let [hits, context] = [&self.hits, &self.context].map(|lines| {
            let mut lines = std::mem::take(&mut *lock(lines));
            lines.sort_unstable();
            lines
        });
        Found {
            hits,
            context,
            complete: !self.cut_short.load(Ordering::Relaxed),
            unreadable: self.unreadable.into_inner(),
        }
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

fn excerpt(pattern: &RegexMatcher, mask: &Mask, line: &[u8]) -> String {
    let masked = mask.apply_by_line(line);
    let line = masked.as_deref().unwrap_or(line);
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(line));
    if line.len() <= SHOWN_BYTES {
        return line.into_owned();
    }
    let found = pattern.find(line.as_bytes()).ok().flatten().map(|found| found.start());
    let at = found.or_else(|| line.find("[secret ")).unwrap_or(0);
    let start = line.floor_char_boundary(at.saturating_sub(SHOWN_BYTES / 3));
    let end = line.floor_char_boundary(start + SHOWN_BYTES);
    let mark = |cut: bool| if cut { "…" } else { "" };
    format!("{}{}{}", mark(start > 0), &line[start..end], mark(end < line.len()))
}
