//! Copying and removing whole trees.

use std::io;
use std::path::{Path, PathBuf};

use dsh_protocol::Fault;
use dsh_protocol::files::Kind;

use super::{Edit, FileSystem, Folder, Node, PIECE};

/// Keeps modes and times, so that nothing is built again. Pipes, sockets and devices are left out.
pub fn copy(from: &dyn FileSystem, to: &dyn FileSystem) -> Result<(), Fault> {
    let mut waiting = vec![PathBuf::new()];
    let mut folders = Vec::new();
    while let Some(folder) = waiting.pop() {
        for (path, node) in list(from, &folder, Path::new(""))? {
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
            unless_gone(copied, &path)?;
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
        for (path, node) in list(files, &folder, top)? {
            if node.kind == Kind::Folder {
                unless_gone(files.edit(&path, Edit::SetMode(0o700)), &path)?;
                waiting.push(path.clone());
            }
            to_remove.push(path);
        }
    }
    to_remove.iter().rev().try_for_each(|path| unless_gone(files.edit(path, Edit::Remove), path))
}

/// Only `top` has to be there still.
fn list(files: &dyn FileSystem, folder: &Path, top: &Path) -> Result<Vec<(PathBuf, Node)>, Fault> {
    let listed = files.list(folder);
    if folder == top { listed.map_err(about(folder)) } else { unless_gone(listed, folder) }
}

/// A running task may delete a file or a folder meanwhile, or put a file in a folder's place.
fn unless_gone<T: Default>(result: io::Result<T>, path: &Path) -> Result<T, Fault> {
    let is_gone = |kind| matches!(kind, io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
    result.or_else(|error| if is_gone(error.kind()) { Ok(T::default()) } else { Err(about(path)(error)) })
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Loses `gone` just after it has been listed.
    struct Shrinking(Folder);

    impl FileSystem for Shrinking {
        fn node(&self, path: &Path) -> io::Result<Option<Node>> {
            self.0.node(path)
        }

        fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Node)>> {
            let listed = self.0.list(folder);
            let _ = self.0.edit(Path::new("gone"), Edit::RemoveAll);
            listed
        }

        fn read(&self, path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
            self.0.read(path, offset, length)
        }

        fn edit(&self, path: &Path, edit: Edit<'_>) -> io::Result<()> {
            self.0.edit(path, edit)
        }
    }

    #[test]
    fn a_folder_that_is_deleted_meanwhile_is_passed_over() {
        let [source, target] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let files = Shrinking(Folder::open(source.path()).unwrap());
        fs::write(source.path().join("kept"), "text").unwrap();
        fs::create_dir(source.path().join("gone")).unwrap();
        copy(&files, &Folder::open(target.path()).unwrap()).unwrap();
        assert_eq!(fs::read(target.path().join("kept")).unwrap(), b"text");

        fs::create_dir(source.path().join("gone")).unwrap();
        clear_below(&files, Path::new("")).unwrap();
        assert_eq!(fs::read_dir(source.path()).unwrap().count(), 0);
        clear_below(&files, Path::new("gone")).unwrap_err();
    }
}
