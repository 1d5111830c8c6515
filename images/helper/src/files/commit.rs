//! Checks a commit's expectations and picks a safe way to make each change.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dsh_protocol::Fault;
use dsh_protocol::files::{Action, Change};
use rustix::fs::{Access, AtFlags, CWD, StatxAttributes, StatxFlags, accessat, statx};
use rustix::process::{getegid, geteuid};

use super::journal::{Journal, Method, Step};
use super::read::{require_regular, version};

pub fn commit(changes: &[Change], journal: &Journal) -> Result<(), Fault> {
    let mut steps = Vec::new();
    let (mut paths, mut inodes, mut folders) = (HashSet::new(), HashSet::new(), HashSet::new());
    for change in changes {
        let fault = |error| Fault::io(&change.path, &error);
        let path = target(change).map_err(fault)?;
        let old = match fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            old => Some(old.map_err(fault)?),
        };
        let method = choose(change, &path, old.as_ref()).map_err(fault)?;
        change.check(old.as_ref().map(version).as_deref())?;

        let written_inode =
            old.as_ref().filter(|_| method != Method::Delete).map(|old| (old.dev(), old.ino()));
        if !paths.insert(path.clone()) || written_inode.is_some_and(|inode| !inodes.insert(inode)) {
            return Err(Fault::invalid(format!(
                "{} is changed twice, perhaps under two names.",
                change.path
            )));
        }
        let missing: Vec<&Path> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
        for folder in missing.into_iter().rev().filter(|folder| folders.insert(folder.to_path_buf())) {
            steps.push(Step::new(Method::MakeFolder, folder.to_owned(), None, None, &[]));
        }
        steps.push(Step::new(method, path, old.as_ref(), change.mode, change.action.data()));
    }
    journal.run(&steps)
}

/// The file that a change is really about: where a symlink leads, unless it is being deleted.
fn target(change: &Change) -> io::Result<PathBuf> {
    let path = Path::new(&change.path);
    match (&change.action, path.parent().zip(path.file_name())) {
        (Action::Delete, Some((parent, name))) => Ok(fs::canonicalize(parent)?.join(name)),
        _ if change.path.ends_with('/') => Err(io::Error::new(io::ErrorKind::IsADirectory, "Names a folder")),
        _ => resolve(path),
    }
}

/// Like `canonicalize`, for a path whose last parts need not exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (fs::canonicalize(path), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            let parent = resolve(parent)?;
            match fs::read_link(parent.join(name)) {
                Ok(dangling) => resolve(&parent.join(dangling)),
                Err(_) => Ok(parent.join(name)),
            }
        }
        (resolved, _) => resolved,
    }
}

fn choose(change: &Change, path: &Path, old: Option<&Metadata>) -> io::Result<Method> {
    if let Action::Delete = change.action {
        let entry = fs::symlink_metadata(path)?;
        return if entry.is_symlink() { Ok(()) } else { require_regular(&entry) }.map(|()| Method::Delete);
    }
    let Some(old) = old else { return Ok(Method::Create) };
    require_regular(old)?;
    // A rename would get around a read-only file; a shell's `>` would not.
    may(path, Access::WRITE_OK)?;
    Ok(match change.action {
        Action::Append(_) => Method::Append,
        _ if survives_rename(path, old) => Method::Replace,
        _ => Method::Overwrite,
    })
}

/// Whether a new file renamed into place would be all that the old one was.
fn survives_rename(path: &Path, old: &Metadata) -> bool {
    let ours = geteuid().is_root() || (old.uid(), old.gid()) == (geteuid().as_raw(), getegid().as_raw());
    let surely_no_mount = statx(CWD, path, AtFlags::empty(), StatxFlags::empty()).is_ok_and(|status| {
        status.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT)
            && !status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
    });
    let has_attributes = rustix::fs::listxattr(path, &mut [0u8; 0]).is_ok_and(|size| size > 0);
    let folder_writable = path.parent().is_some_and(|folder| may(folder, Access::WRITE_OK).is_ok());
    old.nlink() == 1 && ours && surely_no_mount && !has_attributes && folder_writable
}

fn may(path: &Path, access: Access) -> io::Result<()> {
    match accessat(CWD, path, access, AtFlags::EACCESS) {
        // Kernels before 5.8 cannot answer for the effective user; the write itself will.
        Err(rustix::io::Errno::NOSYS) => Ok(()),
        answer => Ok(answer?),
    }
}
