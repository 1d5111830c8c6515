//! Copying and removing whole trees.

use std::io;
use std::path::{Path, PathBuf};

use dsh_protocol::Fault;
use dsh_protocol::files::Kind;

use super::{Edit, FileSystem, Folder, PIECE};

/// Keeps modes and times, so that nothing is built again. Pipes, sockets and devices are left out.
pub fn copy(from: &dyn FileSystem, to: &dyn FileSystem) -> Result<(), Fault> {
    let mut waiting = vec![PathBuf::new()];
    let mut folders = Vec::new();
    while let Some(folder) = waiting.pop() {
        for (path, node) in from.list(&folder).map_err(about(&folder))? {
            let copy_file = || {
                to.edit(&path, Edit::WritePrivate(&from.read_piece(&path, &node, 0)?))?;
                for offset in (PIECE..node.size).step_by(PIECE as usize) {
                    to.edit(&path, Edit::Append(&from.read_piece(&path, &node, offset)?))?;
                }
                to.edit(&path, Edit::SetTime(node.modified))
                    .and_then(|()| to.edit(&path, Edit::SetMode(node.mode)))
            };
            let copied = match node.kind {
                Kind::File => copy_file(),
                Kind::Symlink => {
                    from.read_piece(&path, &node, 0).and_then(|target| to.edit(&path, Edit::Link(&target)))
                }
                Kind::Folder => {
                    waiting.push(path.clone());
                    folders.push((path.clone(), node.mode));
                    to.edit(&path, Edit::MakeFolder)
                }
                Kind::Other => Ok(()),
            };
            // A running task may delete a file meanwhile.
            copied
                .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
                .map_err(about(&path))?;
        }
    }
    folders
        .into_iter()
        .rev()
        .try_for_each(|(path, mode)| to.edit(&path, Edit::SetMode(mode)).map_err(about(&path)))
}

/// Removes all that is in a folder.
pub fn clear_below(files: &dyn FileSystem, top: &Path) -> Result<(), Fault> {
    let mut waiting = vec![top.to_owned()];
    let mut to_remove = Vec::new();
    while let Some(folder) = waiting.pop() {
        for (path, node) in files.list(&folder).map_err(about(&folder))? {
            if node.kind == Kind::Folder {
                files.edit(&path, Edit::SetMode(0o700)).map_err(about(&path))?;
                waiting.push(path.clone());
            }
            to_remove.push(path);
        }
    }
    to_remove.iter().rev().try_for_each(|path| files.edit(path, Edit::Remove).map_err(about(path)))
}

fn about(path: &Path) -> impl FnOnce(io::Error) -> Fault {
    move |error| Fault::io(path.display(), &error)
}

/// Of the host's, with all that a sandbox may have put there, such as folders that are read-only.
pub fn remove_folder(folder: &Path) -> Result<(), Fault> {
    let Ok(files) = Folder::open(folder) else { return Ok(()) };
    clear_below(&files, Path::new(""))?;
    std::fs::remove_dir(folder).map_err(|error| Fault::io(folder.display(), &error))
}
