//! A preset's `security` section: a profile, and what overrides it.

use std::str::FromStr;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer};

use crate::limits::{Checked, Limits, Pattern, Prefix};

const KEYS: [&str; 9] = [
    "profile",
    "read_only",
    "max_file_size",
    "max_total_size",
    "max_files",
    "max_path_depth",
    "allowed_paths",
    "denied_paths",
    "denied_patterns",
];

/// An unknown key here is an error, since it may be a limit that was misspelt.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Security {
    profile: Option<Profile>,
    read_only: Option<Loose<bool>>,
    max_file_size: Option<Loose<ByteSize>>,
    max_total_size: Option<Loose<ByteSize>>,
    max_files: Option<Loose<u64>>,
    max_path_depth: Option<Loose<usize>>,
    allowed_paths: Option<Vec<Prefix>>,
    denied_paths: Option<Vec<Prefix>>,
    denied_patterns: Option<Vec<Pattern>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Profile {
    Default,
    Strict,
    Readonly,
    Untrusted,
    Testing,
}

/// A value as YAML 1.1 allows it, which chuk-virtual-shell reads: `yes`, or `10_000`.
struct Loose<T>(T);

impl<T> Loose<T> {
    fn value(self) -> T {
        self.0
    }
}

impl<'de, T: FromStr> Deserialize<'de> for Loose<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Checked(|text| {
            let plain = match text.to_lowercase().as_str() {
                "yes" | "on" => "true".to_owned(),
                "no" | "off" => "false".to_owned(),
                other => other.replace('_', ""),
            };
            plain.parse().map(Self).map_err(|_| format!("{text:?} is not a value that this can have"))
        }))
    }
}

impl Profile {
    fn limits(&self) -> &'static str {
        match self {
            Self::Default => {
                r"{ max_file_size: 10MiB, max_total_size: 100MiB, max_files: 1000, max_path_depth: 10,
                    denied_paths: [/etc/passwd, /etc/shadow, /etc/ssh],
                    denied_patterns: ['\.\.', '^\.(env|ssh|aws|config)'] }"
            }
            Self::Strict => {
                r"{ max_file_size: 1MiB, max_total_size: 20MiB, max_files: 100, max_path_depth: 5,
                    allowed_paths: [/home, /tmp],
                    denied_paths: [/etc, /bin, /sbin, /usr, /var, /root],
                    denied_patterns: ['\.\.', '^\.', '\.(exe|sh)$'] }"
            }
            Self::Readonly => {
                "{ read_only: true,
                    max_file_size: 10MiB, max_total_size: 100MiB, max_files: 5000, max_path_depth: 15 }"
            }
            Self::Untrusted => {
                r"{ max_file_size: 512KiB, max_total_size: 5MiB, max_files: 50, max_path_depth: 3,
                    allowed_paths: [/sandbox],
                    denied_paths: [/etc, /bin, /home, /usr],
                    denied_patterns: ['\.\.', '^\.', '\.(exe|sh|bat|cmd|py|rb|pl)$'] }"
            }
            Self::Testing => {
                r"{ max_file_size: 100MiB, max_total_size: 1GiB, max_files: 10000, max_path_depth: 20,
                    denied_patterns: ['\.malicious$'] }"
            }
        }
    }
}

impl Security {
    pub fn into_limits(self) -> serde_norway::Result<Limits> {
        let base: Limits = serde_norway::from_str(self.profile.as_ref().map_or("{}", Profile::limits))?;
        Ok(Limits {
            read_only: self.read_only.map(Loose::value).unwrap_or(base.read_only),
            max_file_size: self.max_file_size.map(Loose::value).or(base.max_file_size),
            max_total_size: self.max_total_size.map(Loose::value).or(base.max_total_size),
            max_files: self.max_files.map(Loose::value).or(base.max_files),
            max_path_depth: self.max_path_depth.map(Loose::value).or(base.max_path_depth),
            max_memory: None,
            allowed_paths: self.allowed_paths.or(base.allowed_paths),
            denied_paths: self.denied_paths.unwrap_or(base.denied_paths),
            denied_patterns: self.denied_patterns.unwrap_or(base.denied_patterns),
        })
    }
}

/// Whether a key at the top of a preset was meant to set a limit.
pub fn is_misplaced(key: &str) -> bool {
    KEYS.contains(&key)
        || key == "limits"
        || strsim::damerau_levenshtein(&key.to_lowercase(), "security") <= 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_profile_sets_limits_that_a_key_overrides() {
        for profile in ["default", "strict", "readonly", "untrusted", "testing"] {
            let security: Security =
                serde_norway::from_str(&format!("{{ profile: {profile}, max_files: 7 }}")).unwrap();
            let limits = security.into_limits().unwrap();
            assert!(limits.max_total_size.is_some() && limits.max_files == Some(7), "{profile}");
        }
    }
}
