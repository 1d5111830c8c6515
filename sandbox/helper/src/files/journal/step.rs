//! One step of a commit: how it is staged, applied, undone and tidied away.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use dsh_protocol::Fault;
use dsh_protocol::files::SET_ID;
use dsh_sandbox::renames;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Method {
    MakeFolder,
    /// In the place of what an earlier step deletes.
    MakeFolderLate,
    Create,
    Link,
    /// By rename.
    Replace,
    /// In place, with a copy of the old content in the journal's folder.
    Overwrite,
    Append,
    Delete,
    Rename,
}

#[derive(Serialize, Deserialize)]
pub struct Step<'a> {
    pub(super) method: Method,
    pub(super) path: PathBuf,
    old: Option<Old>,
    /// The new content waits beside this, if not beside `path`.
    #[serde(default)]
    pub(super) beside: Option<PathBuf>,
    /// What a rename moves to `path`.
    #[serde(default)]
    source: Option<PathBuf>,
    #[serde(skip)]
    mode: Option<u32>,
    #[serde(skip)]
    data: &'a [u8],
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Old {
    size: u64,
    mode: u32,
    owner: (u32, u32),
    #[serde(skip)]
    modified: Option<SystemTime>,
}

/// A step with the places for its new and old content.
pub(super) struct Placed<'a> {
    pub(super) step: &'a Step<'a>,
    pub(super) staged: PathBuf,
    pub(super) backup: PathBuf,
}

impl<'a> Step<'a> {
    pub fn new(
        method: Method,
        path: PathBuf,
        old: Option<&Metadata>,
        mode: Option<u32>,
        data: &'a [u8],
    ) -> Self {
        let describe = |old: &Metadata| Old {
            size: old.len(),
            mode: old.mode() & 0o7777,
            owner: (old.uid(), old.gid()),
            modified: old.modified().ok(),
        };
        Self { method, path, old: old.map(describe), beside: None, source: None, mode, data }
    }

    pub fn rename(source: PathBuf, destination: PathBuf) -> Self {
        Self { source: Some(source), ..Self::new(Method::Rename, destination, None, None, &[]) }
    }

    pub fn staged_beside(self, beside: Option<PathBuf>) -> Self {
        Self { beside, ..self }
    }
}

impl Placed<'_> {
    pub(super) fn fault(&self, error: &io::Error) -> Fault {
        let path = self.step.path.to_string_lossy();
        match (error.kind(), self.step.source.as_deref().map(Path::to_string_lossy)) {
            (io::ErrorKind::AlreadyExists, _) => Fault::conflict(format!("{path} already exists.")),
            (io::ErrorKind::CrossesDevices, Some(source)) => renames::not_in_one_step(&source, &path),
            (_, Some(source)) => Fault::io(format!("Cannot move {source} to {path}"), error),
            (_, None) => Fault::io(path, error),
        }
    }

    pub(super) fn stage(&self) -> io::Result<()> {
        let Step { method, path, old, mode, .. } = self.step;
        match method {
            Method::MakeFolder => fs::create_dir_all(path),
            Method::Create | Method::Replace => {
                let private_at_first = if old.is_some() { 0o600 } else { 0o666 };
                let file = OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(private_at_first)
                    .open(&self.staged)?;
                if let Some(Old { owner: (uid, gid), .. }) = old {
                    fchown(&file, Some(*uid), Some(*gid))?;
                }
                self.fill(file, mode.or(old.map(|old| old.mode)))
            }
            Method::Overwrite => {
                let mut backup =
                    OpenOptions::new().write(true).create_new(true).mode(0o600).open(&self.backup)?;
                io::copy(&mut File::open(path)?, &mut backup).map(drop)
            }
            Method::Link => std::os::unix::fs::symlink(OsStr::from_bytes(self.step.data), &self.staged),
            Method::MakeFolderLate | Method::Append | Method::Delete | Method::Rename => Ok(()),
        }
    }

    pub(super) fn apply(&self) -> io::Result<()> {
        let Step { method, path, source, mode, data, .. } = self.step;
        match method {
            Method::MakeFolder => Ok(()),
            Method::MakeFolderLate => fs::create_dir(path),
            Method::Create | Method::Link | Method::Rename => {
                rename_to_new(source.as_ref().unwrap_or(&self.staged), path)
            }
            Method::Replace => {
                // With a link the path never stops existing, but not every filesystem has links.
                fs::hard_link(path, &self.backup).or_else(|_| fs::rename(path, &self.backup))?;
                fs::rename(&self.staged, path)
            }
            Method::Overwrite => {
                // Cut after writing, so that a full disk still has the room to undo it.
                let file = OpenOptions::new().write(true).open(path)?;
                (&file).write_all(data)?;
                file.set_len(data.len() as u64)?;
                self.finish(&file, *mode)
            }
            Method::Append => self.fill(OpenOptions::new().append(true).open(path)?, *mode),
            Method::Delete => fs::rename(path, &self.backup),
        }
    }

    fn fill(&self, mut file: File, mode: Option<u32>) -> io::Result<()> {
        file.write_all(self.step.data)?;
        self.finish(&file, mode)
    }

    fn finish(&self, file: &File, mode: Option<u32>) -> io::Result<()> {
        let set_id =
            self.step.old.map(|old| old.mode).filter(|mode| mode & SET_ID != 0 && geteuid().is_root());
        if let Some(mode) = mode.or(set_id) {
            file.set_permissions(Permissions::from_mode(mode & !SET_ID))?;
        }
        // The kernel's clock ticks slower than commits come, and a version must never repeat.
        if let Some(before) = self.step.old.and_then(|old| old.modified)
            && file.metadata()?.modified()? <= before
        {
            let _ = file.set_modified(before + Duration::from_micros(1));
        }
        Ok(())
    }

    /// Right whether or not the step was applied, and however often it is repeated.
    pub(super) fn undo(&self) -> io::Result<()> {
        let Step { method, path, old, source, .. } = self.step;
        let undone = match (method, old) {
            (Method::Rename, _) => match source {
                Some(source) if source.symlink_metadata().is_err() => rename_to_new(path, source),
                _ => Ok(()),
            },
            (Method::Create | Method::Link, _) if self.staged.symlink_metadata().is_err() => {
                fs::rename(path, &self.staged)
            }
            (Method::MakeFolderLate, _) if !path.is_symlink() => fs::remove_dir(path).or(Ok(())),
            (Method::Replace | Method::Delete, _) => fs::rename(&self.backup, path),
            (Method::Overwrite | Method::Append, Some(old)) => restore(path, &self.backup, old),
            _ => Ok(()),
        };
        let is_absent = |kind| matches!(kind, io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
        undone.or_else(|error| if is_absent(error.kind()) { Ok(()) } else { Err(error) })
    }

    pub(super) fn tidy(&self, committed: bool) {
        let _ = fs::remove_file(&self.staged);
        // A folder that made way for a file holds only the backups of its own files.
        let _ = fs::remove_file(&self.backup).or_else(|_| fs::remove_dir_all(&self.backup));
        if self.step.method == Method::MakeFolder && !committed {
            let _ = fs::remove_dir(&self.step.path);
        }
    }
}

/// Replaces nothing, on a file system that can promise that.
fn rename_to_new(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Err(Errno::INVAL | Errno::NOSYS) => fs::rename(from, to),
        renamed => Ok(renamed?),
    }
}

/// Undoes a change in place. An append has no backup: cutting it off is enough.
fn restore(path: &Path, backup: &Path, old: &Old) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).open(path)?;
    if let Ok(mut backup) = File::open(backup) {
        io::copy(&mut backup, &mut file)?;
    }
    if file.metadata()?.len() > old.size {
        file.set_len(old.size)?;
    }
    let _ = file.set_permissions(Permissions::from_mode(old.mode));
    Ok(())
}
