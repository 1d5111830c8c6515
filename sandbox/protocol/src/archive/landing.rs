//! Where a copy arrives. Each file waits beside its place under a temporary name until all have come, and what has
//! not been put in place is removed on a drop.

use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_std::fs::{Dir, File, MetadataExt, OpenOptions, OpenOptionsExt, Permissions};

use super::PART_SIZE;

pub struct Landing {
    folder: Dir,
    /// Where files wait, if that folder takes no new names.
    elsewhere: Option<Dir>,
    tag: String,
    /// Temporary names, each with its real one.
    waiting: Vec<(PathBuf, PathBuf)>,
    folder_modes: Vec<(PathBuf, u32)>,
    new_folders: Vec<PathBuf>,
    new_root: Option<PathBuf>,
    /// Whether an existing file keeps its owner and its other names, as under `cp`.
    keeps_identity: bool,
    size: u64,
}

impl Landing {
    pub fn in_folder(path: &Path) -> io::Result<Self> {
        let new_root = (!path.exists()).then(|| path.to_owned());
        std::fs::create_dir_all(path)?;
        Ok(Self {
            folder: Dir::open_ambient_dir(path, cap_std::ambient_authority())?,
            elsewhere: None,
            tag: format!("{:x}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()),
            waiting: Vec::new(),
            folder_modes: Vec::new(),
            new_folders: Vec::new(),
            new_root,
            keeps_identity: false,
            size: 0,
        })
    }

    pub fn of_file(path: &Path, data: &mut impl Read, mode: u32) -> io::Result<Self> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        let mut landing = Self::in_folder(folder)?;
        landing.keeps_identity = true;
        let file = landing.create(name.into()).or_else(|error| {
            path.exists().then_some(()).ok_or(error)?;
            landing.elsewhere =
                Some(Dir::open_ambient_dir(std::env::temp_dir(), cap_std::ambient_authority())?);
            landing.create(name.into())
        })?;
        landing.fill(&file, data, mode).map(|()| landing)
    }

    pub fn add_folder(&mut self, name: PathBuf, mode: u32) -> io::Result<()> {
        if !self.folder.is_dir(&name) {
            self.folder.create_dir(&name)?;
            self.new_folders.push(name.clone());
        }
        self.folder_modes.push((name, mode));
        Ok(())
    }

    pub fn add_file(&mut self, name: PathBuf, data: &mut impl Read, mode: u32) -> io::Result<()> {
        let file = self.create(name)?;
        self.fill(&file, data, mode)
    }

    pub fn add_link(&mut self, name: PathBuf, target: &Path) -> io::Result<()> {
        let temporary = self.temporary_name(&name)?;
        self.folder.symlink_contents(target, &temporary)?;
        self.waiting.push((temporary, name));
        Ok(())
    }

    /// Puts everything in place. Returns the bytes that arrived.
    pub fn finish(mut self) -> io::Result<u64> {
        self.waiting.iter().try_for_each(|(temporary, name)| self.put_in_place(temporary, name))?;
        self.waiting.clear();
        self.new_folders.clear();
        self.new_root = None;
        // Last, and deepest first, since a folder may be read-only.
        for (name, mode) in self.folder_modes.iter().rev() {
            self.folder.set_permissions(name, permissions(*mode))?;
        }
        Ok(self.size)
    }

    fn put_in_place(&self, temporary: &Path, name: &Path) -> io::Result<()> {
        let new = self.staging_folder().symlink_metadata(temporary)?;
        let old = self.folder.symlink_metadata(name).ok().filter(|_| self.keeps_identity);
        let is_more_than_a_name = old.is_some_and(|old| {
            !old.is_file() || old.nlink() > 1 || (old.uid(), old.gid()) != (new.uid(), new.gid())
        });
        if !is_more_than_a_name && self.elsewhere.is_none() {
            match self.folder.rename(temporary, &self.folder, name) {
                // A file that is mounted by itself.
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy && new.is_file() => {}
                renamed => return renamed,
            }
        }
        let mut target = self.folder.create(name)?;
        io::copy(&mut self.staging_folder().open(temporary)?, &mut target)?;
        if target.metadata()?.is_file() {
            // Only its owner may.
            let _ = target.set_permissions(new.permissions());
        }
        self.staging_folder().remove_file(temporary)
    }

    fn staging_folder(&self) -> &Dir {
        self.elsewhere.as_ref().unwrap_or(&self.folder)
    }

    fn temporary_name(&self, name: &Path) -> io::Result<PathBuf> {
        if self.folder.symlink_metadata(name).is_ok_and(|old| old.is_dir()) {
            return Err(io::Error::new(
                io::ErrorKind::IsADirectory,
                format!("{} is a folder", name.display()),
            ));
        }
        Ok(name.with_file_name(format!(".dsh-{}-{}.new", self.tag, self.waiting.len())))
    }

    fn create(&mut self, name: PathBuf) -> io::Result<File> {
        let temporary = self.temporary_name(&name)?;
        let file = self
            .staging_folder()
            .open_with(&temporary, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
        self.waiting.push((temporary, name));
        Ok(file)
    }

    fn fill(&mut self, file: &File, data: &mut impl Read, mode: u32) -> io::Result<()> {
        let mut writer = BufWriter::with_capacity(PART_SIZE, file);
        self.size += io::copy(data, &mut writer)?;
        writer.flush()?;
        file.set_permissions(permissions(mode))
    }
}

impl Drop for Landing {
    fn drop(&mut self) {
        self.waiting.iter().for_each(|(temporary, _)| drop(self.staging_folder().remove_file(temporary)));
        self.new_folders.iter().rev().for_each(|folder| drop(self.folder.remove_dir(folder)));
        self.new_root.iter().for_each(|root| drop(std::fs::remove_dir(root)));
    }
}

fn permissions(mode: u32) -> Permissions {
    Permissions::from_std(std::fs::Permissions::from_mode(mode))
}
