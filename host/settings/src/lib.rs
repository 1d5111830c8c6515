//! What the operator sets, in TOML. Files are read again for every call, so edits need no restart.

mod allow;
mod backend;
mod config;
mod host_sets;
mod network;
mod project;
mod retention;
mod routes;
mod rules;
mod secret_source;
mod secrets;
mod security;
mod services;
mod team;

use std::path::{Path, PathBuf};

pub use allow::Allowance;
pub use backend::{BackendKind, DefaultWorkspace, Features, NoPrograms};
pub use config::{Config, PluginLimits, PortPolicy, ReplySize};
use dsh_base::{Fault, Result, text, user_files, versioned};
pub use host_sets::hosts_in;
pub use network::{HostRule, Network};
pub use project::{DEFAULT_IMAGE, FixedPort, Gpus, Resources, Settings};
pub use retention::CheckpointPolicy;
pub use routes::PROXY_VARIABLES;
pub use rules::RequestPath;
pub use secrets::{Secret, Secrets};
pub use security::{BlockedCommand, Isolation, Privileges, Profile, Security};
use serde::Deserialize;
use serde::de::DeserializeOwned;
pub use services::{Command, Service};
pub use team::{ClusterPolicy, HttpPolicy, OAuthPolicy, Quotas};

/// The format of both files.
const VERSION: u32 = 1;

/// A missing file gives the defaults.
fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let source = user_files::read(path)?.unwrap_or_default();
    if let Ok(Header { version }) = toml::from_str(&source) {
        versioned::check_version(path, version, VERSION)?;
    }
    toml::from_str(&source).map_err(|error| {
        let line = user_files::line_at(&source, error.span().map_or(0, |span| span.start));
        let shown = source.lines().nth(line - 1).and_then(|line| line.split_once('='));
        let key = shown.map(|(key, _)| format!(" ({})", text::glimpse(key.trim()))).unwrap_or_default();
        Fault::invalid(format!("{}, line {line}{key}: {}", path.display(), explain(error.message())))
    })
}

pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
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
