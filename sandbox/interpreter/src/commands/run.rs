//! One run of a command from the [table](super::table): its arguments, its files and what it prints.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bashkit::{Error, FileSystem, Metadata, normalize_path};
use jiff::tz::TimeZone;

use super::Shared;
use super::options::Arguments;
use super::table::Tool;

pub const MISSING: &str = "No such file or directory";
pub const IS_A_FOLDER: &str = "Is a directory";
pub const NOT_A_FOLDER: &str = "Not a directory";

const MAX_LINKS: usize = 40;

/// An error is the complaint, without the command's name.
pub type Outcome<T = ()> = Result<T, String>;

pub struct Run<'a> {
    pub name: &'static str,
    pub tool: &'static Tool,
    pub shared: &'a Arc<Shared>,
    pub files: Arc<dyn FileSystem>,
    pub directory: &'a Path,
    pub environment: &'a HashMap<String, String>,
    /// As they were given, and as they were understood.
    pub words: &'a [String],
    pub arguments: Arguments,
    pub input: &'a [u8],
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub exit_code: i32,
}

impl Run<'_> {
    pub fn has(&self, key: &str) -> bool {
        self.arguments.has(key)
    }

    pub fn value(&self, key: &str) -> Option<String> {
        self.arguments.value(key)
    }

    /// Fails if there is none.
    pub fn operands(&self) -> Outcome<Vec<String>> {
        Some(self.arguments.operands.clone())
            .filter(|all| !all.is_empty())
            .ok_or("missing operand".to_owned())
    }

    pub fn operands_or(&self, default: &str) -> Vec<String> {
        self.operands().unwrap_or_else(|_| vec![default.to_owned()])
    }

    pub fn print_line(&mut self, line: &str) {
        self.stdout.extend(line.bytes().chain([b'\n']));
    }

    pub fn print_if_verbose(&mut self, line: &str) {
        if self.has("v") {
            self.print_line(line);
        }
    }

    /// The command goes on, and fails at its end.
    pub fn complain(&mut self, why: &str) {
        self.stderr.extend(format!("{}: {why}\n", self.name).bytes());
        self.exit_code = self.tool.error_code;
    }

    /// Complains of a failure.
    pub fn report<T>(&mut self, about: &str, outcome: Outcome<T>) -> Option<T> {
        outcome.map_err(|why| self.complain(&format!("{about}: {why}"))).ok()
    }

    /// Stops the whole script.
    pub fn cannot<T>(&self, what: &str) -> Outcome<T> {
        self.shared.alarm.cannot(what);
        Err(format!("cannot {what}"))
    }

    /// For where GNU's tool makes something of a folder that is not worth copying.
    pub async fn stop_at_folder(&self, name: &str) -> Outcome {
        if self.is_folder(name).await { self.cannot("read a folder as input") } else { Ok(()) }
    }

    pub async fn path(&self, name: &str) -> Outcome<PathBuf> {
        let whole = self.directory.join(name);
        match whole.parent().zip(whole.file_name()) {
            _ if name.is_empty() => Err(MISSING.to_owned()),
            _ if !name.contains("..") => Ok(normalize_path(&whole)),
            // After a symlink, `..` is the parent of where it leads.
            Some((parent, last)) => Ok(self.resolve(parent, false).await?.join(last)),
            None => self.resolve(&whole, false).await,
        }
    }

    /// Without symlinks. Unless it is strict, names on the way may be missing; the last always may.
    pub async fn resolve(&self, path: &Path, is_strict: bool) -> Outcome<PathBuf> {
        let parts = |path: &Path| -> Vec<PathBuf> {
            path.components().rev().map(|part| part.as_os_str().into()).collect()
        };
        let mut waiting = parts(&self.directory.join(path));
        let mut resolved = PathBuf::new();
        let mut links = 0;
        while let Some(part) = waiting.pop() {
            if part.components().next() == Some(Component::ParentDir) {
                resolved.pop();
                continue;
            }
            let next = normalize_path(&resolved.join(part));
            let must_be_folder = is_strict && !waiting.is_empty();
            match self.files.lstat(&next).await {
                Ok(found) if found.file_type.is_symlink() && links < MAX_LINKS => {
                    links += 1;
                    waiting.extend(parts(&self.files.read_link(&next).await.map_err(reason)?));
                }
                Ok(found) if found.file_type.is_symlink() => {
                    return Err("Too many levels of symbolic links".to_owned());
                }
                Ok(found) if must_be_folder && !found.file_type.is_dir() => {
                    return Err(NOT_A_FOLDER.to_owned());
                }
                Err(error) if must_be_folder => return Err(reason(error)),
                _ => resolved = next,
            }
        }
        Ok(resolved)
    }

    /// A slash at the end asks for a folder, and so follows a symlink.
    pub async fn find(&self, name: &str, follow: bool) -> Outcome<Metadata> {
        let path = self.path(name).await?;
        let wants_folder = name.ends_with('/');
        let found =
            if follow || wants_folder { self.files.stat(&path).await } else { self.files.lstat(&path).await };
        let found = found.map_err(reason)?;
        if wants_folder && !found.file_type.is_dir() { Err(NOT_A_FOLDER.to_owned()) } else { Ok(found) }
    }

    pub async fn is_folder(&self, name: &str) -> bool {
        self.find(name, true).await.is_ok_and(|found| found.file_type.is_dir())
    }

    /// Whether the two lead to one file.
    pub async fn is_same_file(&self, one: &str, other: &str) -> bool {
        let exist = self.find(one, true).await.is_ok() && self.find(other, true).await.is_ok();
        exist && self.resolve(one.as_ref(), false).await == self.resolve(other.as_ref(), false).await
    }

    /// By name.
    pub async fn list(&self, name: &str) -> Outcome<Vec<(String, Metadata)>> {
        let entries = self.files.read_dir(&self.path(name).await?).await.map_err(reason)?;
        let mut entries: Vec<_> = entries.into_iter().map(|entry| (entry.name, entry.metadata)).collect();
        entries.sort_by(|one, other| one.0.cmp(&other.0));
        Ok(entries)
    }

    pub async fn link_target(&self, name: &str) -> Outcome<String> {
        let target = self.files.read_link(&self.path(name).await?).await.map_err(reason)?;
        Ok(target.to_string_lossy().into_owned())
    }

    /// `-` is standard input.
    pub async fn read(&self, name: &str) -> Outcome<Vec<u8>> {
        match name {
            "-" | "/dev/stdin" => Ok(self.input.to_vec()),
            _ => self.files.read_file(&self.path(name).await?).await.map_err(reason),
        }
    }

    /// Complains of what cannot be read. A folder can be opened, and so counts as an empty file.
    pub async fn read_or_complain(&mut self, name: &str) -> Option<Vec<u8>> {
        let content = self.read(name).await;
        let is_folder = content.is_err() && self.is_folder(name).await;
        self.report(name, content).or(is_folder.then(Vec::new))
    }

    pub async fn write(&self, name: &str, content: &[u8]) -> Outcome {
        self.files.write_file(&self.path(name).await?, content).await.map_err(reason)
    }

    /// A script of this command's name, in a folder that was put at the front of `PATH`.
    pub async fn shadowing_script(&self) -> Option<String> {
        let first = self.environment.get("PATH")?.split(':').next()?;
        let is_usual =
            ["/bin", "/usr/bin", "/usr/local/bin", &format!("{}/bin", self.environment.get("HOME")?)]
                .contains(&first);
        let path = inside(first, self.name);
        (!is_usual
            && self
                .find(&path, true)
                .await
                .is_ok_and(|found| found.file_type.is_file() && found.mode & 0o111 != 0))
        .then_some(path)
    }

    /// The zone in `TZ`. Named ones come from the host's database.
    pub fn zone(&self) -> Outcome<TimeZone> {
        let Some(name) =
            self.environment.get("TZ").filter(|name| !["", "UTC", "GMT"].contains(&name.as_str()))
        else {
            return Ok(TimeZone::UTC);
        };
        TimeZone::get(name)
            .or_else(|_| TimeZone::posix(name))
            .or_else(|_| self.cannot(&format!("find the time zone {name}")))
    }

    pub fn format_time(&self, time: std::time::SystemTime, format: &str) -> Outcome<String> {
        let time = jiff::Timestamp::try_from(time).unwrap_or_default().to_zoned_datetime(self.zone()?);
        jiff::fmt::strtime::format(format, &time)
            .or_else(|_| self.cannot(&format!("print a date as {format}")))
    }
}

pub fn reason(error: Error) -> String {
    match error {
        Error::Io(error) if error.kind() == std::io::ErrorKind::NotFound => MISSING.to_owned(),
        Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}

pub fn last_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

pub fn inside(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

/// A count such as `5`, `2K` or `3MB`, with GNU's units: `b` is a block, and `M` is `MiB`, not `MB`.
pub fn count(text: &str) -> Outcome<usize> {
    let invalid = || format!("invalid number: '{text}'");
    let digits = text.trim_end_matches(char::is_alphabetic);
    let power = |letter: &str| ["kK", "mM", "G", "T", "P", "E"].iter().position(|it| it.contains(letter));
    let unit = match text[digits.len()..].split_at_checked(1) {
        None if digits == text => Some(1),
        Some(("b", "")) => Some(512),
        Some((letter, "" | "iB")) => power(letter).map(|at| 1024_usize.saturating_pow(at as u32 + 1)),
        Some((letter, "B")) => power(letter).map(|at| 1000_usize.saturating_pow(at as u32 + 1)),
        _ => None,
    };
    let number = digits.parse::<usize>().map_err(|_| invalid())?;
    unit.map(|unit| number.saturating_mul(unit)).ok_or_else(invalid)
}

pub fn globs(patterns: impl Iterator<Item = String>) -> Outcome<Vec<globset::GlobMatcher>> {
    patterns
        .map(|it| Ok(globset::Glob::new(&it).map_err(|error| error.to_string())?.compile_matcher()))
        .collect()
}
