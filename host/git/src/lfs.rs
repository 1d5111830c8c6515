//! Git LFS commits a small pointer in place of a file, and keeps the content in a store of its own.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use dsh_base::files::About;
use dsh_base::{Fault, Result};
use sha2::{Digest, Sha256};

use crate::discover::Found;
use crate::view::{View, piped};

/// The format has every pointer below this size.
const MAX_POINTER_BYTES: usize = 1024;
const MAX_FILES: usize = 100_000;

/// Content that a repository's store lacks.
pub struct LargeFile {
    store: PathBuf,
    /// Its SHA-256, in hex.
    id: String,
}

impl LargeFile {
    /// Within any store.
    pub fn path(&self) -> String {
        format!("objects/{}/{}/{}", &self.id[..2], &self.id[2..4], self.id)
    }

    /// Puts a copy of a file into the store, if it is this content.
    pub fn store(&self, source: &Path) -> Result<()> {
        let wrong = || Fault::failed(format!("The project's Git LFS object {} is damaged.", self.id));
        if !source.symlink_metadata().about(source)?.is_file() {
            return Err(wrong());
        }
        let target = self.store.join(self.path());
        let folder = target.parent().unwrap_or(&self.store);
        let copy = || {
            fs::create_dir_all(folder)?;
            let permissions = fs::Permissions::from_mode(0o666);
            let mut draft = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
            let mut content = File::open(source)?;
            let mut hasher = Sha256::new();
            let mut buffer = vec![0; 256 << 10];
            while let count @ 1.. = content.read(&mut buffer)? {
                hasher.update(&buffer[..count]);
                draft.write_all(&buffer[..count])?;
            }
            draft.as_file().sync_all().map(|()| (draft, hex::encode(hasher.finalize())))
        };
        let (draft, id) = copy().about(&target)?;
        if id != self.id {
            return Err(wrong());
        }
        draft.persist(&target).map(drop).map_err(|failure| failure.error).about(&target)
    }
}

/// Of those that the commits point to. The range is as `git rev-list --stdin` reads it.
pub(crate) fn missing(view: &View, found: &Found, range: &str) -> Result<Vec<LargeFile>> {
    let filter = format!("--filter=blob:limit={MAX_POINTER_BYTES}");
    let small =
        view.run(&["rev-list", "--objects", "--no-object-names", &filter, "--stdin"], range.as_bytes())?;
    let mut ids = BTreeSet::new();
    view.stream(&["cat-file", "--batch"], piped(&small)?, |objects| {
        for line in objects.split(b'\n') {
            ids.extend(id_in(&line?).filter(|_| ids.len() <= MAX_FILES));
        }
        Ok(())
    })??;
    if ids.len() > MAX_FILES {
        return Err(Fault::limit(format!(
            "The commits add more than {MAX_FILES} files to Git LFS. Push them."
        )));
    }
    let storage = view.settings.get("lfs.storage").and_then(|values| values.last());
    let store = found.common_dir().join(storage.map_or("lfs", String::as_str));
    let files = ids.into_iter().map(|id| LargeFile { store: store.clone(), id });
    Ok(files.filter(|file| !store.join(file.path()).exists()).collect())
}

fn id_in(line: &[u8]) -> Option<String> {
    let id = str::from_utf8(line.strip_prefix(b"oid sha256:")?).ok()?;
    (id.len() == 64 && id.bytes().all(|digit| digit.is_ascii_hexdigit())).then(|| id.to_owned())
}
