//! The last version of each path that a project and its source have both had.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::hash::Hasher;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use crate::entry::Entry;
use crate::side::Role;
use crate::walk::parents;

/// By folder. It has each folder above a file too.
#[derive(Default)]
pub struct Base(HashMap<PathBuf, Listing>);

#[derive(Default, Serialize, Deserialize)]
pub struct Listing(HashMap<ByteBuf, Shared>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Shared {
    pub entry: Entry,
    /// For each [`Role`], the [`stamp`] of a file that was found to be this version, or 0.
    stamps: [u64; 2],
    /// The project's checkpoints from this number on are newer.
    pub since: i64,
}

impl Base {
    pub fn add(&mut self, folder: PathBuf, listing: Listing) {
        let missing: Vec<_> = parents(&folder).take_while(|it| !self.0.contains_key(*it)).collect();
        self.0.extend(missing.into_iter().map(|parent| (parent.to_owned(), Listing::default())));
        self.0.insert(folder, listing);
    }

    pub fn listing(&self, folder: &Path) -> Option<&Listing> {
        self.0.get(folder)
    }

    pub fn listings(&self) -> impl Iterator<Item = (&PathBuf, &Listing)> {
        self.0.iter()
    }

    pub fn has_folder(&self, folder: &Path) -> bool {
        self.0.contains_key(folder)
    }

    pub fn get(&self, path: &Path) -> Option<&Shared> {
        self.0.get(path.parent()?)?.get(path.file_name()?)
    }
}

impl Listing {
    pub fn get(&self, name: &OsStr) -> Option<&Shared> {
        self.0.get(Bytes::new(name.as_bytes()))
    }

    pub fn set(&mut self, name: &OsStr, shared: Option<Shared>) {
        match shared {
            Some(shared) => self.0.insert(ByteBuf::from(name.as_bytes()), shared),
            None => self.0.remove(Bytes::new(name.as_bytes())),
        };
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&OsStr, &Shared)> {
        self.0.iter().map(|(name, shared)| (OsStr::from_bytes(name), shared))
    }
}

impl Shared {
    pub fn new(entry: Entry, since: i64) -> Self {
        Self { entry, stamps: [0; 2], since }
    }

    /// `version` is empty if it cannot be trusted to change with the next write.
    pub fn seen_in(mut self, role: Role, version: &str) -> Self {
        self.stamps[role as usize] = stamp(version);
        self
    }

    pub fn was_seen_in(&self, role: Role, version: &str) -> bool {
        !version.is_empty() && self.stamps[role as usize] == stamp(version)
    }
}

/// FNV-1a, since the standard library's hash may change from one release to the next.
fn stamp(version: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(version.as_bytes());
    if version.is_empty() { 0 } else { hasher.finish() }
}

#[test]
fn a_stored_stamp_keeps_its_meaning() {
    assert_eq!(["", "a"].map(stamp), [0, 0xaf63_dc4c_8601_ec8c]);
}
