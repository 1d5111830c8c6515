//! The files that a build gets.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;
use dsh_backend::dockerfile::Dockerfile;
use dsh_backend::images::{Build, Context};
use dsh_base::files::About;
use dsh_base::{Fault, Result, text};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use crate::repository::Repository;

const MAX_BYTES: u64 = 4 << 30;
const IGNORE_FILE: &str = ".dockerignore";

/// Two blocks of zeros.
const ARCHIVE_END: u64 = 1024;

/// Times and owners are left out, so that the same files give the same digest.
pub struct Packer(tar::Builder<Hashing>);

struct Hashing {
    file: BufWriter<File>,
    hasher: Sha256,
    size: u64,
}

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.size += bytes.len() as u64;
        if self.size > MAX_BYTES {
            return Err(io::Error::other(
                "a build takes at most 4 GiB of files. Leave some out with .dockerignore",
            ));
        }
        self.hasher.update(bytes);
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Packer {
    pub fn new() -> Result<Self> {
        let file = BufWriter::new(tempfile::tempfile().about(std::env::temp_dir())?);
        Ok(Self(tar::Builder::new(Hashing { file, hasher: Sha256::new(), size: 0 })))
    }

    pub fn add_file(&mut self, path: &Path, mode: u32, size: u64, content: impl Read) -> io::Result<()> {
        // A file that shrinks meanwhile must not shift all that follows.
        self.0.append_data(
            &mut header(EntryType::Regular, mode, size),
            path,
            content.chain(io::repeat(0)).take(size),
        )
    }

    pub fn add_link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        self.0.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)
    }

    pub fn finish(self) -> Result<Context> {
        let finish = || {
            let Hashing { file, hasher, size } = self.0.into_inner()?;
            let mut archive = file.into_inner()?;
            archive.set_len(size - ARCHIVE_END)?;
            io::Seek::seek(&mut archive, io::SeekFrom::End(0))?;
            io::Result::Ok(Context { archive, digest: hex::encode(hasher.finalize()) })
        };
        finish().about("The build's files")
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o777);
    header.set_size(size);
    header
}

/// `dockerfile` and `folder`, the context, are places in the repository.
pub fn build_of(repository: &Repository, dockerfile: &Path, folder: &Path) -> Result<Build> {
    let own_ignores = PathBuf::from(format!("{}{IGNORE_FILE}", dockerfile.display()));
    let text = repository.needed_text(dockerfile)?;
    build_from(repository, &text, repository.text(&own_ignores)?, folder)
}

pub fn build_from(
    repository: &Repository,
    text: &str,
    own_ignores: Option<String>,
    folder: &Path,
) -> Result<Build> {
    let dockerfile = Dockerfile::parse(text);
    let mut packer = Packer::new()?;
    if dockerfile.copies_files() {
        let missing = || {
            Fault::not_found(format!(
                "There is no folder {} to build in.",
                repository.root.join(folder).display()
            ))
        };
        let folder = repository.resolve(folder)?.ok_or_else(missing)?;
        let ignores = own_ignores.or(repository.text(&folder.join(IGNORE_FILE))?).unwrap_or_default();
        pack(repository, &folder, &Ignores::parse(&ignores)?, &mut packer)?;
    }
    Ok(Build { dockerfile, context: packer.finish()?, arguments: Default::default(), target: None })
}

fn pack(repository: &Repository, top: &Path, ignores: &Ignores, packer: &mut Packer) -> Result<()> {
    let files = &repository.folder;
    let mut waiting = vec![PathBuf::new()];
    while let Some(path) = waiting.pop() {
        let place = Path::new(".").join(top).join(&path);
        let is_top = path.file_name().is_none();
        let is_ignored = !is_top && (path == Path::new(IGNORE_FILE) || ignores.excludes(&path));
        let mut add = || {
            let metadata = files.symlink_metadata(&place)?;
            let inside = top.join(&path);
            if repository.hides_git(&inside)
                || (!is_top && repository.rules.hides_itself(&inside, metadata.is_dir()))
            {
                Ok(())
            } else if metadata.is_dir() && (!is_ignored || ignores.may_include_within(&path)) {
                let mut names = files
                    .read_dir(&place)?
                    .map(|entry| Ok(entry?.file_name()))
                    .collect::<io::Result<Vec<_>>>()?;
                names.sort();
                waiting.extend(names.into_iter().rev().map(|name| path.join(name)));
                let mut header = header(EntryType::Directory, metadata.mode(), 0);
                if is_top || is_ignored {
                    Ok(())
                } else {
                    packer.0.append_data(&mut header, &path, io::empty())
                }
            } else if metadata.is_symlink() && !is_ignored {
                packer.add_link(&path, &files.read_link_contents(&place)?)
            } else if metadata.is_file() && !is_ignored {
                packer.add_file(&path, metadata.mode(), metadata.len(), files.open(&place)?)
            } else {
                Ok(())
            }
        };
        add().about(repository.root.join(top).join(&path))?;
    }
    Ok(())
}

/// Unlike git's, a pattern starts at the top, and an exception can reach into a folder that is left out.
struct Ignores {
    globs: GlobSet,
    /// For each glob, its text if it is an exception.
    exceptions: Vec<Option<String>>,
}

impl Ignores {
    fn parse(text: &str) -> Result<Self> {
        let mut globs = GlobSetBuilder::new();
        let mut exceptions = Vec::new();
        for line in
            text.lines().filter(|line| !line.starts_with('#')).map(str::trim).filter(|line| !line.is_empty())
        {
            let parts =
                line.trim_start_matches('!').trim().split('/').filter(|part| !["", "."].contains(part));
            let pattern = Vec::from_iter(parts).join("/").replace('{', "[{]").replace('}', "[}]");
            // Docker's `**.pem` matches at any depth, and globset's `**` does only as a whole name.
            let pattern = match pattern.strip_prefix("**") {
                Some(rest) if !rest.starts_with('/') => format!("**/*{}", rest.trim_start_matches('*')),
                _ => pattern,
            };
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
            globs.add(glob.map_err(|error| {
                Fault::invalid(format!("{IGNORE_FILE}: `{}`: {}.", text::glimpse(line), error.kind()))
            })?);
            exceptions.push(line.starts_with('!').then_some(pattern));
        }
        Ok(Self {
            globs: globs.build().map_err(|error| Fault::invalid(format!("{IGNORE_FILE}: {error}.")))?,
            exceptions,
        })
    }

    fn excludes(&self, path: &Path) -> bool {
        let matches =
            path.ancestors().filter(|it| it.file_name().is_some()).flat_map(|it| self.globs.matches(it));
        matches.max().is_some_and(|last| self.exceptions[last].is_none())
    }

    fn may_include_within(&self, folder: &Path) -> bool {
        self.exceptions.iter().flatten().any(|pattern| {
            let plain = pattern.split(['*', '?', '[']).next().unwrap_or_default().as_bytes();
            let folder = [folder.as_os_str().as_bytes(), b"/"].concat();
            plain.starts_with(&folder) || (plain.len() < pattern.len() && folder.starts_with(plain))
        })
    }
}
