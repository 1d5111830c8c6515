//! Presets, in the YAML of chuk-virtual-shell's sandboxes. One is read once, when a project is made.

mod filesystem;
mod security;
mod seeds;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::limits::Access;
use crate::paths::tidy;
use crate::{Limits, Seed, Storage};
use filesystem::{FileSystem, Location};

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

impl Preset {
    /// The error starts with the line, as in `line 3: …`.
    pub fn parse(text: &str) -> Result<Self, String> {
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
            return Err(at_key(
                text,
                key,
                format!("`{key}` would be ignored here. Limits go under `security`"),
            ));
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
        let home =
            home.ok_or_else(|| at_key(text, "HOME", "HOME must be an absolute path below /".to_owned()))?;
        if environment.remove("PWD").is_some_and(|directory| tidy(&directory) != home) {
            ignored.push("`environment.PWD`: commands start in HOME".to_owned());
        }

        let location = source.filesystem.unwrap_or_default().into_location(&home, text, &mut ignored)?;
        let Location { storage, host_folder } = location;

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
                text,
                "security",
                format!("HOME, {home}, could not be used: {why}. Set another under `environment`"),
            ));
        }
        let is_below_a_file = |seed: &&Seed| {
            seeds.iter().any(|file| file.text.is_some() && seed.path.starts_with(&format!("{}/", file.path)))
        };
        if let Some(seed) = seeds.iter().find(is_below_a_file) {
            return Err(at_key(text, "initialization", format!("{} would be inside a file", seed.path)));
        }
        let description = source.description.or(source.name);
        Ok(Self { description, home, environment, limits, storage, host_folder, seeds, ignored })
    }
}

/// Puts the number of the first line that starts with the key before a complaint.
fn at_key(text: &str, key: &str, why: String) -> String {
    let line = text.lines().position(|line| line.trim_start_matches([' ', '"', '\'']).starts_with(key));
    format!("line {}: {why}", line.map_or(1, |index| index + 1))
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
