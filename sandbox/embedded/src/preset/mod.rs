//! Presets, in the YAML of chuk-virtual-shell's sandboxes. One is read once, when a project is made.

mod security;
mod seeds;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::limits::{Access, Checked};
use crate::paths::tidy;
use crate::{Bucket, Limits, Seed, Storage};

pub const BUILT_IN: [(&str, &str); 5] = [
    ("ai_sandbox", include_str!("ai_sandbox.yaml")),
    ("default", include_str!("default.yaml")),
    ("e2b", include_str!("e2b.yaml")),
    ("readonly", include_str!("readonly.yaml")),
    ("tigris", include_str!("tigris.yaml")),
];

/// What chuk-virtual-shell lays a sandbox's environment over.
const USUAL_ENVIRONMENT: [(&str, &str); 2] = [("HOME", "/sandbox"), ("USER", "ai")];

pub struct Preset {
    pub description: Option<String>,
    /// The working directory too, and the place of a bucket or a host folder.
    pub home: String,
    pub environment: BTreeMap<String, String>,
    pub limits: Limits,
    /// An error here counts only if no other storage is chosen.
    pub storage: Result<Storage, String>,
    pub host_folder: Option<PathBuf>,
    pub seeds: Vec<Seed>,
    /// What the file asks for and dsh does not do.
    pub ignored: Vec<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "a mapping with keys such as `security` and `environment`")]
struct Source {
    name: Option<String>,
    description: Option<String>,
    security: Option<security::Security>,
    filesystem: Option<FileSystem>,
    environment: Option<BTreeMap<String, String>>,
    initialization: Option<Vec<String>>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct FileSystem {
    provider: Option<Provider>,
    provider_args: Option<BTreeMap<String, Option<String>>>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

enum Provider {
    Memory,
    Sqlite,
    S3,
    Folder,
    /// One of chuk's that dsh does not have.
    Foreign(String),
}

impl<'de> Deserialize<'de> for Provider {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Checked(|name| match name {
            "memory" => Ok(Self::Memory),
            "sqlite" => Ok(Self::Sqlite),
            "s3" => Ok(Self::S3),
            "filesystem" => Ok(Self::Folder),
            "e2b" | "pyodide" | "git" | "google_drive" | "gdrive" => Ok(Self::Foreign(name.to_owned())),
            _ => Err(format!("there is no provider `{name}`; there are memory, sqlite, s3 and filesystem")),
        }))
    }
}

impl Preset {
    /// The error starts with the line, as in `line 3: …`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let at_key = |key: &str, why: String| {
            let line =
                text.lines().position(|line| line.trim_start_matches([' ', '"', '\'']).starts_with(key));
            format!("line {}: {why}", line.map_or(1, |index| index + 1))
        };
        // Only this pass notices a repeated key, which would let one limit undo another.
        let whole: serde_norway::Value = serde_norway::from_str(text).map_err(explain)?;
        if whole.is_null() {
            return Err("line 1: the preset is empty".to_owned());
        }
        let source: Source = serde_norway::from_str(text).map_err(explain)?;
        if let Some(key) = source
            .others
            .keys()
            .chain(source.filesystem.iter().flat_map(|section| section.others.keys()))
            .find(|key| security::is_misplaced(key))
        {
            return Err(at_key(key, format!("`{key}` would be ignored here. Limits go under `security`")));
        }
        let mut ignored: Vec<String> = source.others.into_keys().map(|key| format!("`{key}`")).collect();

        let mut environment: BTreeMap<_, _> =
            USUAL_ENVIRONMENT.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        environment.extend(source.environment.unwrap_or_default());
        let home = environment
            .get("HOME")
            .filter(|home| home.starts_with('/'))
            .map(|home| tidy(home))
            .filter(|home| home != "/");
        let home = home.ok_or_else(|| at_key("HOME", "HOME must be an absolute path below /".to_owned()))?;
        if environment.remove("PWD").is_some_and(|directory| tidy(&directory) != home) {
            ignored.push("`environment.PWD`: commands start in HOME".to_owned());
        }

        let FileSystem { provider, provider_args, others } = source.filesystem.unwrap_or_default();
        let mut arguments = provider_args.unwrap_or_default();
        for key in ["prefix", "root_path"] {
            if arguments
                .get(key)
                .is_some_and(|value| value.as_deref().is_some_and(|value| expand(value).is_none()))
            {
                return Err(at_key(key, format!("`{key}` names a variable that is not set")));
            }
        }
        let mut take = |key: &str| arguments.remove(key).flatten().and_then(|value| expand(&value));
        let mut host_folder = None;
        let storage = match provider {
            Some(Provider::Memory) => Ok(Storage::Memory),
            Some(Provider::S3) => {
                // There the bucket is the whole tree, so these are the keys that HOME's files had.
                let prefix = format!("{}{home}", take("prefix").unwrap_or_default());
                let [name, endpoint, region] = ["bucket_name", "endpoint_url", "region_name"].map(take);
                let bucket = Bucket::new(name.as_deref(), &prefix, endpoint.as_deref(), region.as_deref());
                bucket.map(Storage::S3).map_err(|why| at_key("provider", why))
            }
            Some(Provider::Folder) => {
                host_folder =
                    Some(format!("{}{home}", take("root_path").unwrap_or("./virtual_fs".to_owned())).into());
                Ok(Storage::Sqlite)
            }
            Some(Provider::Foreign(name)) => {
                ignored.push(format!("the provider `{name}`: files are kept in SQLite"));
                Ok(Storage::Sqlite)
            }
            Some(Provider::Sqlite) | None => Ok(Storage::Sqlite),
        };
        ignored.extend(others.into_keys().map(|key| format!("`filesystem.{key}`")));
        ignored.extend(arguments.into_keys().map(|key| format!("`filesystem.provider_args.{key}`")));

        let mut seeds = Vec::new();
        for step in source.initialization.unwrap_or_default() {
            if seeds::add(&mut seeds, &step, &home).is_none() {
                ignored.push(format!(
                    "the initialization {step:?}: only mkdir and echo TEXT > FILE are understood"
                ));
            }
        }
        let limits = source
            .security
            .map(security::Security::into_limits)
            .transpose()
            .map_err(explain)?
            .unwrap_or_default();
        if let Err(why) = limits.check(&home, Access::Look) {
            return Err(at_key(
                "security",
                format!("HOME, {home}, could not be used: {why}. Set another under `environment`"),
            ));
        }
        let is_below_a_file = |seed: &&Seed| {
            seeds.iter().any(|file| file.text.is_some() && seed.path.starts_with(&format!("{}/", file.path)))
        };
        if let Some(seed) = seeds.iter().find(is_below_a_file) {
            return Err(at_key("initialization", format!("{} would be inside a file", seed.path)));
        }
        let description = source.description.or(source.name);
        Ok(Self { description, home, environment, limits, storage, host_folder, seeds, ignored })
    }
}

/// With each `$NAME` and `${NAME}` replaced. Nothing if one is not set.
fn expand(value: &str) -> Option<String> {
    let mut parts = value.split('$');
    let start = parts.next()?.to_owned();
    parts.try_fold(start, |done, part| {
        let bare = || {
            part.split_at(
                part.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
                    .unwrap_or(part.len()),
            )
        };
        let (name, rest) =
            part.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or_else(bare);
        Some(done + &std::env::var(name).ok()? + rest)
    })
}

fn explain(error: serde_norway::Error) -> String {
    let message = error.to_string();
    let line = error.location().map_or(1, |location| location.line());
    format!("line {line}: {}", message.split(" at line ").next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_presets_are_honoured_whole() {
        for (name, text) in BUILT_IN {
            let preset = Preset::parse(text).unwrap();
            assert_eq!(preset.ignored, [""; 0], "{name}");
            assert!(preset.limits.max_files.is_some() && !preset.seeds.is_empty(), "{name}");
        }
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        for (text, complaint) in [
            ("", "line 1: the preset is empty"),
            ("just words", "line 1: invalid type"),
            ("name: a\nsecurity:\n  profile: lax", "line 3: security.profile: unknown variant `lax`"),
            (
                "security:\n  read_only: true\n  max_file_sise: 1",
                "line 3: security: unknown field `max_file_sise`",
            ),
            ("security:\n  max_files: many", "line 2: security.max_files: "),
            ("security:\n  max_files: -1", "line 2"),
            ("security:\n  denied_patterns:\n    - ok\n    - '('", "line 4"),
            ("security:\n  allowed_paths:\n    - /a\n    - b", "line 4"),
            ("name: a\nsecurty:\n  read_only: true", "line 2: `securty` would be ignored"),
            ("security:\nread_only: true", "line 2: `read_only` would be ignored"),
            ("security:\n  read_only: true\nsecurity:\n  max_files: 1", "duplicate"),
            ("name: a\nfilesystem:\n  provider: floppy", "line 3"),
            ("environment:\n  HOME: here", "line 2: HOME must"),
            ("filesystem:\n  security:\n    read_only: true", "line 2: `security` would be ignored"),
            ("limits:\n  read_only: true", "line 1: `limits` would be ignored"),
            ("name: a\nsecurity: {profile: strict}", "line 2: HOME, /sandbox, could not be used"),
            ("filesystem:\n  provider_args:\n    root_path: ${DSH_UNSET}/a", "line 3"),
            ("initialization: [echo a > x, mkdir x/y]", "inside a file"),
            ("a: [1\nb: 2", "line 2"),
        ] {
            let error = Preset::parse(text).err().unwrap_or_default();
            assert!(error.contains(complaint), "{text:?}: {error}");
        }
    }

    #[test]
    fn older_yaml_is_read_and_odd_steps_are_not_guessed_at() {
        let steps =
            r#"[mkdir -m 755 z, 'mkdir "my docs"', echo a > a 2>/dev/null, echo -e a > b, "echo '<b>' > c"]"#;
        let preset = Preset::parse(&format!(
            "security: {{read_only: yes, max_file_size: 10_485_760}}\ninitialization: {steps}"
        ))
        .unwrap();
        assert_eq!(
            (preset.limits.read_only, preset.limits.file_size().0, preset.ignored.len()),
            (true, 10 << 20, 4)
        );
        assert_eq!(preset.seeds, [Seed { path: "/sandbox/c".to_owned(), text: Some("<b>".to_owned()) }]);
    }

    #[test]
    fn what_is_not_honoured_is_listed() {
        let text = "mcp_servers: []\nenvironment: {PORT: 80, V: 3.10}\nfilesystem: \
            {provider: sqlite, provider_args: {db_path: x}}\ninitialization: [rm -r /]";
        let preset = Preset::parse(text).unwrap();
        assert_eq!(preset.ignored[..2], ["`mcp_servers`", "`filesystem.provider_args.db_path`"]);
        assert!(preset.ignored[2].contains("rm -r /"));
        assert_eq!((&*preset.environment["PORT"], &*preset.environment["V"]), ("80", "3.10"));
    }
}
