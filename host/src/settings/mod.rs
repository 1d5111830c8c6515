//! What the operator sets, in TOML. Files are read again for every call, so edits need no restart.

mod config;
mod project;
mod retention;

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Fault, Result, stored, text};
pub use config::{BackendKind, Config, PluginLimits};
pub use project::{FixedPort, Resources, Settings};
pub use retention::CheckpointPolicy;

/// The format of both files.
const VERSION: u32 = 1;

const MAX_BYTES: usize = 1 << 20;

/// A missing file gives the defaults.
fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let bytes = stored::read(path)?.unwrap_or_default();
    let unreadable = |why: &str| Fault::invalid(format!("{} {why}.", path.display()));
    if bytes.len() > MAX_BYTES {
        return Err(unreadable("is larger than 1 MiB, the limit for settings"));
    }
    let source =
        text::decode_file(&bytes).ok_or_else(|| unreadable("is not UTF-8 text. Save it as UTF-8"))?;
    if let Ok(Header { version }) = toml::from_str(&source) {
        stored::check_version(path, version, VERSION)?;
    }
    toml::from_str(&source).map_err(|error| {
        let line = error.span().map_or(1, |span| source[..span.start].matches('\n').count() + 1);
        let shown = source.lines().nth(line - 1).and_then(|line| line.split_once('='));
        let key = shown.map(|(key, _)| format!(" ({})", text::glimpse(key.trim()))).unwrap_or_default();
        Fault::invalid(format!("{}, line {line}{key}: {}", path.display(), explain(error.message())))
    })
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into advice.
fn explain(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().filter(|_| message.starts_with("unknown field")) {
        Some(wrong) => {
            let known: Vec<&str> = quoted.collect();
            let advice =
                Some(text::did_you_mean(wrong, known.iter().copied())).filter(|advice| !advice.is_empty());
            let advice = advice.unwrap_or_else(|| format!(" The settings here are: {}.", known.join(", ")));
            format!("there is no setting `{wrong}`.{advice}")
        }
        None => format!(
            "{}.",
            message
                .trim_end()
                .replace("a nonzero u64", "a number above 0")
                .replace("a nonzero u16", "a port")
        ),
    }
}
