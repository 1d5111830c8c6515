//! How much of each project's past is kept: the `trail` and `checkpoints` tables of `config.toml`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

const SKIPPED: [&str; 13] = [
    "node_modules",
    ".venv",
    "venv",
    "__pycache__",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".next",
    ".gradle",
    "target/debug",
    "target/release",
    "target/classes",
];

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrailPolicy {
    pub max_size: ByteSize,
    max_age_days: Option<NonZeroU32>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointPolicy {
    pub max_size: ByteSize,
    pub max_file_size: ByteSize,
    pub max_count: NonZeroUsize,
    skip: Vec<PathBuf>,
}

impl TrailPolicy {
    pub fn max_age(&self) -> Option<Duration> {
        self.max_age_days.map(|days| Duration::from_secs(u64::from(days.get()) * 24 * 60 * 60))
    }
}

impl CheckpointPolicy {
    /// Whether it is a folder whose content is not saved, at any depth.
    pub fn skips(&self, folder: &Path) -> bool {
        self.skip.iter().any(|names| !names.as_os_str().is_empty() && folder.ends_with(names))
    }
}

impl Default for TrailPolicy {
    fn default() -> Self {
        Self { max_size: ByteSize::gib(2), max_age_days: None }
    }
}

impl Default for CheckpointPolicy {
    fn default() -> Self {
        Self {
            max_size: ByteSize::gib(4),
            max_file_size: ByteSize::mib(32),
            max_count: NonZeroUsize::new(5000).unwrap_or(NonZeroUsize::MIN),
            skip: SKIPPED.map(PathBuf::from).into(),
        }
    }
}
