//! Plugins: what they declare, where they come from and where they are kept. Nothing here runs one.

pub mod arguments;
mod capability;
pub mod download;
pub mod folder;
mod manifest;
pub mod oci;
mod registry;
pub mod scaffold;
mod schema;
pub mod sections;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

pub use capability::Capability;
use dsh_base::{Fault, Result, bundled, files, ids};
pub use manifest::{Example, Hook, Manifest, Setting, Tool};
pub use registry::{Registry, Stamp};
use serde::{Deserialize, Serialize};

/// The largest component or source archive.
pub const MAX_BYTES: u64 = 128 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plugin {
    pub manifest: Manifest,
    pub code: Code,
    /// What the operator allowed.
    pub grants: BTreeSet<Capability>,
    /// The operator's values for the manifest's settings.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    /// Counts from 1 for each name in a registry.
    pub number: u32,
    /// Where it was added from.
    pub provenance: String,
    /// Whether an update leaves it alone.
    #[serde(default)]
    pub pinned: bool,
    /// What an agent wrote, for a tool that was authored.
    pub source: Option<Source>,
    /// What the component is given to run, if it is a runner that is not built in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    script: Option<Source>,
    #[serde(skip)]
    pub origin: Origin,
    #[serde(skip)]
    blobs: Blobs,
}

/// Content is named by its SHA-256, and checked against that whenever it is read.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Code {
    /// A component of the `dsh:plugin` world.
    Component { digest: String },
    /// Source for a built-in runner.
    Script(Source),
    /// A component that knows nothing of dsh, with the path to each tool's function.
    Foreign { digest: String, exports: BTreeMap<String, Vec<String>> },
    /// An MCP server that this command starts in the sandbox. The digest is of the tool list that was agreed to.
    Hosted { digest: String, command: Vec<String> },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Source {
    pub language: Language,
    pub digest: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    #[value(alias = "js")]
    Javascript,
    #[value(alias = "sh")]
    Shell,
    Rust,
    Python,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Origin {
    BuiltIn,
    #[default]
    Installed,
    Authored,
}

/// Where a plugin's content is: in memory until it is put in a registry.
#[derive(Debug, Clone, Default)]
struct Blobs {
    held: BTreeMap<String, Arc<[u8]>>,
    /// A file with the same content as the code.
    original: Option<PathBuf>,
    registry: Option<Registry>,
}

static BUILT_IN: LazyLock<Vec<Arc<Plugin>>> = LazyLock::new(|| {
    let load = |(binary, json): (&bundled::Binary, &&[u8])| {
        let manifest = Manifest::parse(json).expect("every built-in plugin is built with a valid manifest");
        let plugin = Plugin::new(manifest, Code::Component { digest: binary.digest.to_owned() });
        Arc::new(Plugin { grants: plugin.manifest.capabilities.clone(), origin: Origin::BuiltIn, ..plugin })
    };
    bundled::get().plugins.iter().zip(bundled::get().manifests).map(load).collect()
});

impl Plugin {
    pub fn built_in() -> &'static [Arc<Self>] {
        &BUILT_IN
    }

    /// With no grants and no content yet.
    pub fn new(manifest: Manifest, code: Code) -> Self {
        Self {
            manifest,
            code,
            grants: Default::default(),
            settings: BTreeMap::new(),
            number: 0,
            provenance: Default::default(),
            pinned: false,
            source: None,
            script: None,
            origin: Default::default(),
            blobs: Default::default(),
        }
    }

    /// With the one blob that `code` is about, given that blob's digest.
    pub fn with_content(manifest: Manifest, bytes: &[u8], code: impl FnOnce(String) -> Code) -> Self {
        let digest = ids::digest(bytes);
        let mut plugin = Self::new(manifest, code(digest.clone()));
        plugin.blobs.held.insert(digest, bytes.into());
        plugin
    }

    /// Keeps what the plugin was made from.
    pub fn set_source(&mut self, language: Language, source: &str) {
        self.source = Some(self.hold(language, source));
    }

    /// Pairs a component that is a runner with what it is to run.
    pub fn set_script(&mut self, language: Language, source: &str) {
        self.script = Some(self.hold(language, source));
    }

    /// Names a file that holds its code and never changes, so that a registry need not keep a copy.
    pub fn link_to(&mut self, original: PathBuf) {
        self.blobs.original = Some(original);
    }

    fn hold(&mut self, language: Language, source: &str) -> Source {
        let digest = ids::digest(source.as_bytes());
        self.blobs.held.insert(digest.clone(), source.as_bytes().into());
        Source { language, digest }
    }

    pub fn name(&self) -> &str {
        &self.manifest.name
    }

    /// Its name in the trail and in the store, where an authored tool must not pass for a plugin.
    pub fn identity(&self) -> String {
        if self.origin == Origin::Authored {
            format!("authored:{}", self.name())
        } else {
            self.name().to_owned()
        }
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.manifest.tools.iter().find(|tool| tool.name == name)
    }

    /// The name of a tool that both have, or else their own, with which they would share a store.
    pub fn name_shared_with(&self, other: &Self) -> Option<&str> {
        let mut tools = self.manifest.tools.iter().map(|tool| tool.name.as_str());
        let own = (self.identity() == other.identity()).then_some(self.name());
        tools.find(|name| other.tool(name).is_some()).or(own)
    }

    /// Each declared setting that has a value or a default.
    pub fn effective_settings(&self) -> Vec<(String, String)> {
        let value_of = |(name, setting): (&String, &Setting)| {
            Some((name.clone(), self.settings.get(name).or(setting.default.as_ref())?.clone()))
        };
        self.manifest.settings.iter().filter_map(value_of).collect()
    }

    /// What the plugin is pinned by.
    pub fn digest(&self) -> &str {
        let (Code::Component { digest }
        | Code::Script(Source { digest, .. })
        | Code::Foreign { digest, .. }
        | Code::Hosted { digest, .. }) = &self.code;
        digest
    }

    /// The digest of the component that runs it.
    pub fn component(&self) -> &str {
        match &self.code {
            Code::Script(source) => source.language.runner().map_or(&source.digest, |runner| runner.digest),
            _ => self.digest(),
        }
    }

    pub fn script(&self) -> Result<Option<String>> {
        self.script_source().map(|source| self.text(source)).transpose()
    }

    fn script_source(&self) -> Option<&Source> {
        match &self.code {
            Code::Script(source) => Some(source),
            _ => self.script.as_ref(),
        }
    }

    pub fn text(&self, source: &Source) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.blob(&source.digest)?).into_owned())
    }

    pub fn blob(&self, digest: &str) -> Result<Cow<'_, [u8]>> {
        let built_in =
            bundled::get().components().find(|binary| binary.digest == digest).map(|binary| binary.bytes);
        if let Some(bytes) = built_in.or(self.blobs.held.get(digest).map(|bytes| &**bytes)) {
            return Ok(bytes.into());
        }
        let bytes = self
            .blobs
            .registry
            .as_ref()
            .map(|registry| files::read(&registry.blob_path(digest)))
            .transpose()?
            .flatten();
        bytes.filter(|bytes| ids::digest(bytes) == digest).map(Cow::from).ok_or_else(|| {
            Fault::failed(format!(
                "The stored code of `{}` is missing or does not match its digest. Add or create it again.",
                self.name()
            ))
        })
    }

    /// Puts a blob in a file, by a hard link where there is an original on the same filesystem.
    fn save_blob(&self, digest: &str, path: &Path) -> Result<()> {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let is_linked = |original: &PathBuf| {
            fs::hard_link(original, path).is_ok()
                || identity(original).is_some_and(|file| identity(path) == Some(file))
        };
        if digest == self.digest() && self.blobs.original.as_ref().is_some_and(is_linked) {
            return Ok(());
        }
        files::replace(path, &self.blob(digest)?)
    }

    fn digests(&self) -> impl Iterator<Item = &str> {
        let sources = self.source.iter().chain(&self.script).map(|source| source.digest.as_str());
        std::iter::once(self.digest()).chain(sources)
    }
}

impl Language {
    /// The built-in component that runs its source, for a language that needs no compiler.
    pub fn runner(self) -> Option<&'static bundled::Binary> {
        match self {
            Self::Javascript => Some(&bundled::get().javascript_runner),
            Self::Shell => Some(&bundled::get().shell_runner),
            Self::Rust | Self::Python => None,
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Javascript => "javascript",
            Self::Shell => "shell",
            Self::Rust => "rust",
            Self::Python => "python",
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BuiltIn => "built-in",
            Self::Installed => "installed",
            Self::Authored => "authored",
        })
    }
}
