//! What an embedded project's files are held to: the `[limits]` table of its settings.

use std::io;
use std::path::Path;

use bytesize::ByteSize;
use regex::Regex;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The shell reads a file whole, so a larger one would be of little use to it.
const DEFAULT_FILE_SIZE: ByteSize = ByteSize::mib(256);
const DEFAULT_MEMORY: ByteSize = ByteSize::gib(1);

/// Below this a worker cannot start.
const MIN_MEMORY: ByteSize = ByteSize::mib(128);

/// The keys are chuk-virtual-shell's, but for `max_memory`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub read_only: bool,
    #[serde(serialize_with = "exactly")]
    pub max_file_size: Option<ByteSize>,
    #[serde(serialize_with = "exactly")]
    pub max_total_size: Option<ByteSize>,
    pub max_files: Option<u64>,
    pub max_path_depth: Option<usize>,
    pub max_memory: Option<ByteSize>,
    pub allowed_paths: Option<Vec<Prefix>>,
    pub denied_paths: Vec<Prefix>,
    pub denied_patterns: Vec<Pattern>,
}

/// An absolute path, and all that is below it.
#[derive(Debug, Clone)]
pub struct Prefix(String);

/// Tried on the whole path and on each of its names.
#[derive(Debug, Clone)]
pub struct Pattern(Regex);

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// The folders that lead to an allowed path can be looked at, but not read or changed.
    Look,
    Read,
    Change,
}

impl Limits {
    pub fn file_size(&self) -> ByteSize {
        self.max_file_size.unwrap_or(DEFAULT_FILE_SIZE)
    }

    /// For each command.
    pub fn memory(&self) -> ByteSize {
        self.max_memory.unwrap_or(DEFAULT_MEMORY).max(MIN_MEMORY)
    }

    pub(crate) fn has_path_rules(&self) -> bool {
        self.allowed_paths.is_some()
            || self.max_path_depth.is_some()
            || !(self.denied_paths.is_empty() && self.denied_patterns.is_empty())
    }

    /// `path` is absolute and has no `.` or `..`.
    pub(crate) fn check(&self, path: &str, access: Access) -> io::Result<()> {
        let deny = |why: String| Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        let within = |Prefix(prefix): &Prefix| Path::new(path).starts_with(prefix);
        let leads_to =
            |Prefix(prefix): &Prefix| access == Access::Look && Path::new(prefix).starts_with(path);
        let matches = |Pattern(regex): &&Pattern| {
            regex.is_match(path) || path.split('/').any(|name| !name.is_empty() && regex.is_match(name))
        };
        if access == Access::Change && self.read_only {
            return deny("Read-only file system (the limit read_only)".to_owned());
        }
        if let Some(Prefix(prefix)) = self.denied_paths.iter().find(|prefix| within(prefix)) {
            return deny(format!("Permission denied (denied_paths has {prefix})"));
        }
        if let Some(Pattern(regex)) = self.denied_patterns.iter().find(matches) {
            return deny(format!("Permission denied (denied_patterns has {regex})"));
        }
        match &self.allowed_paths {
            Some(prefixes) if !prefixes.iter().any(|prefix| within(prefix) || leads_to(prefix)) => {
                let prefixes: Vec<&str> = prefixes.iter().map(|Prefix(prefix)| prefix.as_str()).collect();
                deny(format!("Permission denied (allowed_paths has only: {})", prefixes.join(", ")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_depth(&self, path: &str) -> io::Result<()> {
        match self.max_path_depth {
            Some(most) if path.matches('/').count() > most => Err(reached("max_path_depth", most)),
            _ => Ok(()),
        }
    }
}

pub(crate) fn reached(limit: &str, value: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, format!("Over the limit {limit} ({value})"))
}

/// A size's own text form is rounded.
fn exactly<S: Serializer>(size: &Option<ByteSize>, serializer: S) -> Result<S::Ok, S::Error> {
    size.map(|size| size.0).serialize(serializer)
}

/// Checks a string while it is being read, so that a mistake is reported with its own line.
pub(crate) struct Checked<T>(pub fn(&str) -> Result<T, String>);

impl<T> Visitor<'_> for Checked<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}

impl<'de> Deserialize<'de> for Prefix {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Checked(|path| {
            match path.starts_with('/') && !path.contains(['*', '$']) {
                true => Ok(Self(crate::paths::tidy(path))),
                false => Err(format!("{path:?} is not a plain absolute path")),
            }
        }))
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Checked(|source| {
            Regex::new(source).map(Self).map_err(|error| {
                let error = error.to_string();
                let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                format!("{source:?} is not a valid regex: {reason}")
            })
        }))
    }
}

impl Serialize for Prefix {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}
