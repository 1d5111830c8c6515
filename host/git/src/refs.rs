//! Branches and tags by their values, whether they are loose or packed. Each side packs its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::rules::{is_ref_name, is_ref_value};
use crate::side::Side;

pub const PACKED: &str = "packed-refs";

pub type Refs = BTreeMap<String, String>;

/// `files` is a survey, which must come first: packing writes the packed file before it removes the loose ones.
pub fn read(side: &Side, root: &Path, files: &BTreeMap<PathBuf, String>) -> io::Result<Refs> {
    let packed = side.read_if_there(&root.join(PACKED))?;
    let packed = String::from_utf8_lossy(&packed);
    let packed = packed.lines().filter_map(|line| line.split_once(' ')).map(|(value, name)| (name, value));
    let loose =
        files.iter().filter_map(|(path, value)| Some((path.strip_prefix(root).ok()?.to_str()?, &**value)));
    let sound = packed.chain(loose).filter(|(name, value)| is_ref_name(name) && is_ref_value(value));
    Ok(sound.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

/// The loose ones that hold no value.
pub fn damaged<'a>(root: &'a Path, files: &'a BTreeMap<PathBuf, String>) -> impl Iterator<Item = &'a str> {
    let unsound = files.iter().filter(|(_, value)| !is_ref_value(value));
    unsound
        .filter_map(move |(path, _)| path.strip_prefix(root).ok()?.to_str())
        .filter(|name| is_ref_name(name))
}

/// Fails if the reference is no longer as it was read.
pub fn write(side: &Side, root: &Path, name: &str, old: Option<&String>, new: &str) -> io::Result<()> {
    let path = root.join(name);
    let lock = side.lock(&path)?;
    if side.read(&path).is_ok_and(|now| old.is_none_or(|old| now.trim_ascii_end() != old.as_bytes())) {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    lock.commit(&mut format!("{new}\n").as_bytes(), None)
}

pub fn remove(side: &Side, root: &Path, names: &BTreeSet<&str>) -> io::Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let path = root.join(PACKED);
    let lock = side.lock(&path)?;
    let packed = side.read_if_there(&path)?;
    let mut goes = false;
    let mut kept = Vec::new();
    for line in packed.split_inclusive(|byte| *byte == b'\n') {
        // Such a line belongs to the tag above it.
        if !line.starts_with(b"^") {
            let name = str::from_utf8(line).ok().and_then(|line| line.trim_end().split_once(' '));
            goes = name.is_some_and(|(_, name)| names.contains(name));
        }
        kept.extend(line.iter().filter(|_| !goes));
    }
    if kept.len() < packed.len() {
        lock.commit(&mut &kept[..], None)?;
    }
    let folders = ["refs", "refs/heads", "refs/tags"].map(|folder| root.join(folder)).into();
    names.iter().try_for_each(|name| side.remove(&root.join(name), &folders))
}

/// Writes many at once, for a side that has none.
pub fn pack(side: &Side, root: &Path, refs: &Refs) -> io::Result<()> {
    let (symbolic, direct): (Vec<_>, Vec<_>) = refs.iter().partition(|(_, value)| value.starts_with("ref: "));
    let lines: String = direct.iter().map(|(name, value)| format!("{value} {name}\n")).collect();
    side.lock(&root.join(PACKED))?.commit(&mut lines.as_bytes(), None)?;
    symbolic.into_iter().try_for_each(|(name, value)| write(side, root, name, None, value))
}

/// The commit that is checked out, given the text of the git directory's files. Nothing if there is none yet, or if the
/// references are kept in tables.
pub fn head(text_of: impl Fn(&str) -> Option<String>) -> Option<String> {
    let head = text_of("HEAD")?;
    let value = match head.trim().strip_prefix("ref: ") {
        None => head.clone(),
        Some(name) if !is_ref_name(name) => return None,
        Some(name) => text_of(name).or_else(|| {
            text_of(PACKED)?
                .lines()
                .find_map(|line| Some(line.strip_suffix(name)?.strip_suffix(' ')?.to_owned()))
        })?,
    };
    Some(value.trim().to_owned()).filter(|id| !id.starts_with("ref") && is_ref_value(id))
}

/// The commits at which work may be kept, by how a sentence names them: the branches, the stash and a detached HEAD.
/// `loose` names the files in `refs/heads`, and `text_of` is as for [`head`].
pub fn tips(loose: &[String], text_of: impl Fn(&str) -> Option<String>) -> BTreeMap<String, String> {
    let packed = text_of(PACKED).unwrap_or_default();
    let packed =
        packed.lines().filter_map(|line| line.split_once(' ')).map(|(id, name)| (name, id.to_owned()));
    let loose = loose.iter().map(String::as_str).chain(["HEAD", "refs/stash"]);
    let loose = loose.filter_map(|name| Some((name, text_of(name)?.trim().to_owned())));
    let all = packed.chain(loose).filter(|(_, id)| !id.starts_with("ref") && is_ref_value(id));
    all.filter_map(|(name, id)| {
        let label = match name {
            "HEAD" => "a detached HEAD".to_owned(),
            "refs/stash" => "the stash".to_owned(),
            _ => format!("the branch {}", name.strip_prefix("refs/heads/")?),
        };
        Some((label, id))
    })
    .collect()
}
