//! Finding the repositories in a host folder, and the files outside their git directories that tell git what to run.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use dsh_project::resolve;
use dsh_settings::expand_home;

use crate::config::{self, Config, Values};

/// How many folders are searched, the highest first.
const MAX_FOLDERS: usize = 100_000;

/// As in git.
const MAX_INCLUDE_DEPTH: usize = 10;

/// A repository in one of these is a tool's download.
const DOWNLOADS: [&str; 7] = ["node_modules", ".venv", "venv", ".tox", "target", "_deps", ".terraform"];

#[derive(Debug, Clone)]
pub struct Found {
    pub git_dir: PathBuf,
    /// Nothing for a bare repository, and for a submodule that is not checked out.
    pub work_tree: Option<PathBuf>,
}

/// What a repository's settings name.
#[derive(Default)]
pub struct Programs {
    /// Files of settings, and hooks that lie elsewhere than their folder.
    pub files: BTreeSet<PathBuf>,
    pub hook_folders: BTreeSet<PathBuf>,
    /// The hooks and settings that may run something from the work tree.
    pub active: BTreeSet<String>,
}

/// With the one that the folder is part of, if that begins above it.
pub fn repositories_at(top: &Path) -> Vec<Found> {
    let mut found = Vec::from_iter(top.ancestors().skip(1).find_map(of_work_tree));
    let mut waiting = VecDeque::from([top.to_owned()]);
    for _ in 0..MAX_FOLDERS {
        let Some(folder) = waiting.pop_front() else { break };
        let entries: Vec<_> = fs::read_dir(&folder).into_iter().flatten().flatten().collect();
        let has = |name: &str| entries.iter().any(|entry| entry.file_name() == name);
        if has("HEAD") && is_git_dir(&folder) {
            found.push(Found { git_dir: folder.clone(), work_tree: None });
            waiting.push_back(folder.join("modules"));
            continue;
        }
        found.extend(has(".git").then(|| of_work_tree(&folder)).flatten());
        let inner = entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let inner = inner.filter(|entry| {
            !DOWNLOADS.map(OsStr::new).contains(&&*entry.file_name()) || entry.path().join(".git").exists()
        });
        waiting.extend(inner.map(fs::DirEntry::path));
    }
    found
}

pub fn is_git_dir(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir() && folder.join("refs").is_dir()
}

fn of_work_tree(folder: &Path) -> Option<Found> {
    let entry = folder.join(".git");
    let git_dir = if entry.is_dir() { entry } else { folder.join(named_in(&entry, b"gitdir:")?) };
    git_dir
        .join("HEAD")
        .is_file()
        .then(|| Found { git_dir: resolve(&git_dir), work_tree: Some(folder.to_owned()) })
}

fn named_in(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    Some(OsStr::from_bytes(read_file(file)?.strip_prefix(prefix)?.trim_ascii()).into())
}

/// An agent may have left a pipe there, or a link to something endless.
pub fn read_file(file: &Path) -> Option<Vec<u8>> {
    read_up_to(file, 16 << 20)
}

fn read_up_to(file: &Path, most_bytes: u64) -> Option<Vec<u8>> {
    file.metadata().ok().filter(|it| it.is_file() && it.len() < most_bytes).and_then(|_| fs::read(file).ok())
}

/// The files and folders within `top` that tell git what to run there, in any repository that begins at the top, above
/// it, or at one of these folders. Paths are relative to it.
pub fn obeyed_in<'a>(top: &Path, folders: impl IntoIterator<Item = &'a Path>) -> Vec<PathBuf> {
    let top = resolve(top);
    let inner = folders.into_iter().filter_map(|folder| of_work_tree(&top.join(folder)));
    let programs = inner.chain(top.ancestors().find_map(of_work_tree)).map(|found| found.programs());
    let paths = programs.flat_map(|programs| programs.files.into_iter().chain(programs.hook_folders));
    paths
        .filter_map(|path| Some(path.strip_prefix(&top).ok()?.to_owned()))
        .filter(|it| it.file_name().is_some())
        .collect()
}

impl Found {
    /// The repository whose work tree begins here.
    pub fn at(folder: &Path) -> Option<Self> {
        of_work_tree(folder)
    }

    /// Where its objects and branches are. A linked worktree shares them with others.
    pub(crate) fn common_dir(&self) -> PathBuf {
        named_in(&self.git_dir.join("commondir"), b"")
            .map_or(self.git_dir.clone(), |it| resolve(&self.git_dir.join(it)))
    }

    /// The bytes of the index, and of its parts if it is split.
    pub fn indexes(&self) -> impl Iterator<Item = Vec<u8>> {
        self.index_files().filter_map(|name| read_up_to(&self.git_dir.join(name), crate::index::MAX_BYTES))
    }

    /// The names of the index, and of its parts if it is split.
    pub(crate) fn index_files(&self) -> impl Iterator<Item = OsString> {
        let entries = fs::read_dir(&self.git_dir).into_iter().flatten().flatten();
        let names = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_file())).map(|it| it.file_name());
        names.filter(|name| name == "index" || name.as_bytes().starts_with(b"sharedindex."))
    }

    /// What it ignores beside its `.gitignore` files. Where its settings name several lists, all count.
    pub fn excludes(&self) -> Vec<u8> {
        let top = self.work_tree.as_ref().unwrap_or(&self.git_dir);
        let named = self.all_settings().0.remove("core.excludesfile").unwrap_or_default();
        let files = named
            .iter()
            .map(|value| top.join(path_of(value)))
            .chain([self.common_dir().join("info/exclude")]);
        files.filter_map(|file| read_file(&file)).collect::<Vec<_>>().join(&b'\n')
    }

    /// The system's, the person's and its own, with what they include, and the files that they are from.
    fn all_settings(&self) -> (Values, BTreeSet<PathBuf>) {
        let general =
            dsh_data::xdg_folder("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("git/config"));
        let own = [self.common_dir().join("config"), self.git_dir.join("config.worktree")];
        let usual = ["/etc/gitconfig".into(), expand_home(Path::new("~/.gitconfig"))];
        let mut values = Values::new();
        let mut files = BTreeSet::new();
        for file in usual.into_iter().chain(general).chain(own).filter(|file| file.exists()) {
            read_settings(&file, 0, &mut values, &mut files);
        }
        (values, files)
    }

    /// Anyone can write a `.git` file that names any repository. One that is meant knows its work tree.
    pub(crate) fn points_back_to(&self, tree: &Path) -> bool {
        let of_worktree = named_in(&self.git_dir.join("gitdir"), b"").map(|file| file.with_file_name(""));
        let of_submodule =
            self.settings().remove("core.worktree").and_then(|mut all| all.pop()).map(|it| path_of(&it));
        of_worktree.or(of_submodule).is_some_and(|named| resolve(&self.git_dir.join(named)) == resolve(tree))
    }

    pub(crate) fn programs(&self) -> Programs {
        let common = self.common_dir();
        let (mut values, files) = self.all_settings();
        let mut programs = Programs { files, ..Programs::default() };
        let top = self.work_tree.as_ref().unwrap_or(&self.git_dir);
        let named = values.get("core.hookspath").into_iter().flatten().map(|value| top.join(path_of(value)));
        let folders: Vec<_> =
            [common.join("hooks")].into_iter().chain(named).map(|folder| resolve(&folder)).collect();
        for hook in
            folders.last().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten()
        {
            programs
                .active
                .extend(is_active(&hook.path()).then(|| hook.file_name().to_string_lossy().into_owned()));
        }
        for folder in folders {
            let hooks = fs::read_dir(&folder).into_iter().flatten().flatten().map(|hook| hook.path());
            programs.files.extend(
                hooks
                    .filter(|hook| hook.is_symlink())
                    .filter_map(|hook| Some(resolve(&folder.join(hook.read_link().ok()?)))),
            );
            // Husky's hooks only pass the call on to those above them.
            programs
                .hook_folders
                .insert(folder.parent().filter(|_| folder.ends_with("_")).unwrap_or(&folder).to_owned());
        }
        let names_a_file = |value: &String| {
            let words = value.split([' ', '"', '\'', '!']).filter(|word| word.contains(['/', '.']));
            words
                .map(|word| resolve(&top.join(path_of(word))))
                .any(|path| path.starts_with(top) && path.is_file())
        };
        values.retain(|key, values| {
            !key.starts_with("include")
                && !key.ends_with("file")
                && !key.ends_with("template")
                && values.iter().any(names_a_file)
        });
        programs.active.extend(values.into_keys());
        programs
    }
}

/// Whatever the condition of an include, it may hold later.
fn read_settings(file: &Path, depth: usize, values: &mut Values, files: &mut BTreeSet<PathBuf>) {
    if !files.insert(resolve(file)) || depth > MAX_INCLUDE_DEPTH {
        return;
    }
    for (key, its) in read_file(file).and_then(|bytes| Config::parse(&bytes)).unwrap_or_default().values() {
        if key.starts_with("include") && key.ends_with(".path") {
            its.iter().for_each(|value| {
                read_settings(&file.with_file_name("").join(path_of(value)), depth + 1, values, files)
            });
        }
        values.entry(key).or_default().extend(its);
    }
}

fn path_of(value: &str) -> PathBuf {
    expand_home(Path::new(&OsString::from_vec(config::bytes_of(value))))
}

/// Git LFS's own hooks run only that program.
fn is_active(hook: &Path) -> bool {
    let is_of_lfs = |text: Vec<u8>| {
        String::from_utf8_lossy(&text)
            .lines()
            .all(|line| ["#", "command -v git-lfs", "git lfs "].iter().any(|it| line.starts_with(it)))
    };
    hook.extension().is_none()
        && hook.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        && !read_file(hook).is_some_and(is_of_lfs)
}
