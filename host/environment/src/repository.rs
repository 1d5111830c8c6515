//! Reading a repository's files. No path or symlink leads out of it, and what the project hides is not there.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;
use dsh_base::files::About;
use dsh_base::{Fault, Result, ids, user_files};
use dsh_merge::Rules;

pub const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct Repository {
    /// With no symlink in it.
    pub root: PathBuf,
    pub folder: Dir,
    pub rules: Rules,
    /// Whether the project has a copy of it. Then every `.git` is hidden, for its logins and stashes.
    pub is_copy: bool,
    /// The digest of each file that says what the environment is.
    pub read: RefCell<BTreeMap<PathBuf, String>>,
}

impl Repository {
    pub fn open(root: &Path, rules: Rules) -> Result<Self> {
        let root = root.canonicalize().about(root)?;
        let folder = Dir::open_ambient_dir(&root, cap_std::ambient_authority()).about(&root)?;
        Ok(Self { root, folder, rules, is_copy: false, read: RefCell::default() })
    }

    /// Of a path that a file in the folder `base` names, by its text alone. Nothing if it is outside.
    pub fn place(&self, base: &Path, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.absolute(base, path).strip_prefix(&self.root).ok().map(Path::to_owned)
    }

    pub fn absolute(&self, base: &Path, path: impl AsRef<Path>) -> PathBuf {
        let mut absolute = PathBuf::new();
        for part in self.root.join(base).join(path).components() {
            if part == Component::ParentDir { _ = absolute.pop() } else { absolute.push(part) }
        }
        absolute
    }

    pub fn require(&self, base: &Path, path: impl AsRef<Path>) -> Result<PathBuf> {
        self.place(base, &path).ok_or_else(|| self.outside(&self.absolute(base, &path)))
    }

    fn hides(&self, path: &Path) -> bool {
        self.hides_git(path) || self.rules.hides(path)
    }

    pub fn hides_git(&self, path: &Path) -> bool {
        self.is_copy && path.iter().any(|name| name.eq_ignore_ascii_case(".git"))
    }

    /// Whether it is there, and hidden.
    pub fn is_hidden(&self, path: &Path) -> bool {
        let found = self.folder.symlink_metadata(Path::new(".").join(path));
        found.is_ok_and(|found| self.hides(path) || self.rules.hides_itself(path, found.is_dir()))
    }

    /// With no symlink in it. Nothing if it is missing or hidden.
    pub fn resolve(&self, path: &Path) -> Result<Option<PathBuf>> {
        match self.folder.canonicalize(Path::new(".").join(path)) {
            Ok(real) => {
                Ok(self.place(Path::new(""), real).filter(|real| !self.hides(real) && !self.hides(path)))
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok(None)
            }
            Err(error) if error.raw_os_error().is_none() => Err(self.outside(&self.root.join(path))),
            Err(error) => Err(Fault::io(self.root.join(path).display(), &error)),
        }
    }

    /// Nothing if it is missing or hidden.
    pub fn text(&self, path: &Path) -> Result<Option<String>> {
        let Some(real) = self.resolve(path)? else { return Ok(None) };
        let shown = self.root.join(path);
        let unreadable = |why: &str| Fault::invalid(format!("{} {why}.", shown.display()));
        let metadata = self.folder.metadata(Path::new(".").join(&real)).about(&shown)?;
        if !metadata.is_file() {
            return Err(unreadable("is not an ordinary file"));
        } else if metadata.len() > MAX_FILE_BYTES {
            return Err(unreadable("is larger than 1 MiB, the limit for such a file"));
        }
        let mut bytes = Vec::new();
        self.folder
            .open(&real)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
            .about(&shown)?;
        self.read.borrow_mut().insert(path.to_owned(), ids::digest(&bytes));
        user_files::decode(&bytes).map(Some).ok_or_else(|| unreadable("is not UTF-8 text. Save it as UTF-8"))
    }

    pub fn needed_text(&self, path: &Path) -> Result<String> {
        self.text(path)?
            .ok_or_else(|| Fault::not_found(format!("There is no {}.", self.root.join(path).display())))
    }

    pub fn name(&self) -> String {
        self.root.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn outside(&self, path: &Path) -> Fault {
        Fault::invalid(format!(
            "{} leads out of its folder, {}, so it was not read.",
            path.display(),
            self.root.display()
        ))
    }
}
