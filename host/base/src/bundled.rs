//! What the binary carries. The crate `dsh-bundle` builds it, so that this one waits for no plugin.

use std::sync::OnceLock;

static INSTALLED: OnceLock<&'static Bundle> = OnceLock::new();

pub struct Bundle {
    pub helper: Binary,
    /// In the order of the tool list.
    pub plugins: &'static [Binary],
    /// One for each plugin. They stand apart, so that listing tools pages in no component.
    pub manifests: &'static [&'static [u8]],
    pub shell_runner: Binary,
    /// Also the last of `plugins`.
    pub javascript_runner: Binary,
    /// Files of the repository, by their paths in it.
    pub sources: &'static [(&'static str, &'static [u8])],
}

/// A built file and its SHA-256 in hex.
pub struct Binary {
    pub bytes: &'static [u8],
    pub digest: &'static str,
}

impl Bundle {
    /// Must come before [`get`] and [`sources`].
    pub fn install(&'static self) {
        INSTALLED.get_or_init(|| self);
    }

    /// The most needed first.
    pub fn components(&self) -> impl Iterator<Item = &Binary> {
        self.plugins.iter().chain([&self.shell_runner])
    }
}

pub fn get() -> &'static Bundle {
    INSTALLED.get().expect("every entry point of the crate `dsh` installs the bundle")
}

/// The source files at or below a path of the repository, with that path replaced by `new_prefix`.
pub fn sources(path: &str, new_prefix: &str) -> Vec<(String, &'static [u8])> {
    let rename = |&(name, bytes): &(&str, &'static [u8])| {
        Some((format!("{new_prefix}{}", name.strip_prefix(path)?), bytes))
    };
    get().sources.iter().filter_map(rename).collect()
}
