//! A preset's `filesystem` section: where the files are kept.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::at_key;
use crate::limits::Checked;
use crate::{Bucket, Storage};

/// As in [`Preset`](super::Preset).
pub struct Location {
    pub storage: Result<Storage, String>,
    pub host_folder: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
pub struct FileSystem {
    provider: Option<Provider>,
    provider_args: Option<BTreeMap<String, Option<String>>>,
    #[serde(flatten)]
    pub others: BTreeMap<String, IgnoredAny>,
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

impl FileSystem {
    /// `text` is the whole preset, in which an error's line is looked up.
    pub fn into_location(
        self,
        home: &str,
        text: &str,
        ignored: &mut Vec<String>,
    ) -> Result<Location, String> {
        let Self { provider, provider_args, others } = self;
        let mut arguments = provider_args.unwrap_or_default();
        for key in ["prefix", "root_path"] {
            if arguments
                .get(key)
                .is_some_and(|value| value.as_deref().is_some_and(|value| expand(value).is_none()))
            {
                return Err(at_key(text, key, format!("`{key}` names a variable that is not set")));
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
                bucket.map(Storage::S3).map_err(|why| at_key(text, "provider", why))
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
        Ok(Location { storage, host_folder })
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
