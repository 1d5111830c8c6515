//! The engine's archives of a folder, whose paths start with that folder's name.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// Writes it again as an archive of the folder's contents.
pub fn without_top_folder(archive: File, scratch: File) -> io::Result<File> {
    rewrite(archive, scratch, |path| Path::new(".").iter().chain(path.iter().skip(1)).collect(), |_| true)
}

/// Writes it again without the entries that would replace somebody's work: what is `present`, and as in none of `originals`.
pub fn sparing(mut archive: File, present: &File, originals: &[File], scratch: File) -> io::Result<File> {
    let originals = originals.iter().map(digests).collect::<io::Result<Vec<_>>>()?;
    let new = digests(&archive)?;
    let mut spared = digests(present)?;
    spared.retain(|path, digest| {
        new.get(path).is_some_and(|new| new != digest)
            && originals.iter().all(|it| it.get(path) != Some(digest))
    });
    archive.rewind()?;
    rewrite(archive, scratch, Path::to_owned, |path| !path.ancestors().any(|it| spared.contains_key(it)))
}

/// Of each entry's type, and its content or target.
fn digests(archive: &File) -> io::Result<HashMap<PathBuf, Vec<u8>>> {
    let mut all = HashMap::new();
    let mut buffer = vec![0; 64 << 10];
    for entry in tar::Archive::new(BufReader::new(archive)).entries()? {
        let mut entry = entry?;
        let mut hasher = Sha256::new_with_prefix([entry.header().entry_type().as_byte()]);
        hasher.update(entry.link_name_bytes().unwrap_or_default());
        while let count @ 1.. = entry.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
        }
        all.insert(entry.path()?.into_owned(), hasher.finalize().to_vec());
    }
    Ok(all)
}

/// Returns the new one from its start.
fn rewrite(
    archive: File,
    scratch: File,
    rename: impl Fn(&Path) -> PathBuf,
    keeps: impl Fn(&Path) -> bool,
) -> io::Result<File> {
    let mut new = tar::Builder::new(scratch);
    for entry in tar::Archive::new(BufReader::new(archive)).entries()? {
        let entry = entry?;
        if !keeps(&entry.path()?) {
            continue;
        }
        let mut header = entry.header().clone();
        let path = rename(&entry.path()?);
        match entry.link_name()?.map(|target| target.into_owned()) {
            Some(target) if header.entry_type().is_hard_link() => {
                new.append_link(&mut header, path, rename(&target))?
            }
            Some(target) => new.append_link(&mut header, path, target)?,
            None => {
                header.set_size(entry.size());
                new.append_data(&mut header, path, entry)?;
            }
        }
    }
    let mut scratch = new.into_inner()?;
    scratch.rewind().map(|()| scratch)
}
