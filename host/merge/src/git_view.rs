//! What git would ignore, and what it tracks all the same.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use dsh_git::{Found, index};
use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::side::Side;

type TrackedPaths = OnceLock<Vec<Vec<u8>>>;

const MAX_IGNORE_BYTES: u64 = 1 << 20;

pub const IGNORE_FILE: &str = ".gitignore";

/// Whether some file system would take the name for `.git`.
pub fn is_git_name(name: &OsStr) -> bool {
    let is_invisible = |it: &char| matches!(it, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let is_git = |name: &str| {
        [".git", "git~1"].iter().any(|git| name.trim_end_matches(['.', ' ']).eq_ignore_ascii_case(git))
    };
    match name.to_str() {
        Some(name) if name.is_ascii() => is_git(name),
        Some(name) => is_git(&name.chars().filter(|it| !is_invisible(it)).collect::<String>()),
        None => false,
    }
}

/// What git knows in one folder.
#[derive(Clone, Default)]
pub struct GitView {
    /// The weakest first.
    ignores: Vec<Arc<Anchored<Gitignore>>>,
    /// The index's paths, in order. It is read only if something is ignored.
    tracked: Option<Arc<Anchored<TrackedPaths>>>,
}

/// Something whose paths start at a folder of the side, or above its top.
struct Anchored<T> {
    value: T,
    folder: PathBuf,
    /// From an anchor above the top down to there.
    lead: PathBuf,
}

impl<T> Anchored<T> {
    fn at(folder: &Path, value: T) -> Arc<Self> {
        Arc::new(Self { value, folder: folder.to_owned(), lead: PathBuf::new() })
    }

    fn place(&self, path: &Path) -> PathBuf {
        self.lead.join(path.strip_prefix(&self.folder).unwrap_or(path))
    }
}

/// The ignore files of a repository that begins above a folder, the weakest first, each with the way down to that folder.
#[derive(Default, Serialize, Deserialize)]
pub struct OuterRules(Vec<(PathBuf, ByteBuf)>);

impl OuterRules {
    pub const MARK: &str = "outer rules";

    pub fn of(side: &Side<'_>) -> Self {
        around(side).map(|(_, rules)| rules).unwrap_or_default()
    }
}

/// What such a repository tracks and ignores. One that tracks nothing in the side has no say: a home folder's often
/// ignores everything.
fn around(side: &Side<'_>) -> Option<(GitView, OuterRules)> {
    let top = side.persons_folder.as_deref().filter(|top| Found::at(top).is_none())?;
    let (root, found) = top.ancestors().find_map(|folder| Some((folder, Found::at(folder)?)))?;
    let lead = |folder: &Path| top.strip_prefix(folder).unwrap_or(top).to_owned();
    let tracked =
        Anchored { value: paths_in(found.indexes()).into(), folder: PathBuf::new(), lead: lead(root) };
    let view = GitView { ignores: Vec::new(), tracked: Some(Arc::new(tracked)) };
    let mut files = vec![(root, general_excludes()), (root, Some(found.excludes()))];
    let folders: Vec<_> = top.ancestors().skip(1).take_while(|it| it.starts_with(root)).collect();
    files.extend(folders.into_iter().rev().map(|it| (it, dsh_git::read_file(&it.join(IGNORE_FILE)))));
    let rules = files.into_iter().filter_map(|(folder, bytes)| Some((lead(folder), bytes?.into()))).collect();
    view.tracks_within(side, Path::new("")).then_some((view, OuterRules(rules)))
}

impl GitView {
    /// Of a side's top. One that is not the person's folder has only the rules that lay around that when it was copied.
    pub fn above(side: &Side<'_>, copied: &OuterRules) -> Self {
        match &side.persons_folder {
            Some(_) => around(side).map(|(view, rules)| view.under(&rules)).unwrap_or_default(),
            None => Self::default().under(copied),
        }
    }

    fn under(self, OuterRules(files): &OuterRules) -> Self {
        let anchored = |(lead, bytes): &(PathBuf, ByteBuf)| {
            Arc::new(Anchored { value: parse_ignores(bytes), folder: PathBuf::new(), lead: lead.clone() })
        };
        Self { ignores: files.iter().map(anchored).collect(), ..self }
    }

    /// Of a folder in this one. A repository knows nothing of the one around it.
    pub fn enter(&self, side: &Side<'_>, folder: &Path, is_repository: bool, has_ignore_file: bool) -> Self {
        let mut view = self.clone();
        let mut files = Vec::new();
        if is_repository {
            view = Self { ignores: Vec::new(), tracked: Some(Anchored::at(folder, OnceLock::new())) };
            files = match &side.persons_folder {
                Some(top) => {
                    vec![general_excludes(), Found::at(&top.join(folder)).map(|it| it.excludes())]
                }
                None => vec![side.small_file(&folder.join(".git/info/exclude"), MAX_IGNORE_BYTES)],
            };
        }
        files.extend(has_ignore_file.then(|| side.small_file(&folder.join(IGNORE_FILE), MAX_IGNORE_BYTES)));
        view.ignores.extend(files.iter().flatten().map(|bytes| Anchored::at(folder, parse_ignores(bytes))));
        view
    }

    pub fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let mut matches = self.ignores.iter().rev().map(|it| it.value.matched(it.place(path), is_folder));
        matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
    }

    /// A file, or a submodule.
    pub fn tracks(&self, side: &Side<'_>, path: &Path) -> bool {
        self.first_tracked_from(side, path, b"").is_some_and(|rest| rest.is_empty())
    }

    pub fn tracks_within(&self, side: &Side<'_>, folder: &Path) -> bool {
        self.first_tracked_from(side, folder, b"/").is_some()
    }

    /// The rest of the first tracked path that starts so.
    fn first_tracked_from(&self, side: &Side<'_>, path: &Path, end: &[u8]) -> Option<&[u8]> {
        let tracked = self.tracked.as_ref()?;
        let all = tracked.value.get_or_init(|| match &side.persons_folder {
            Some(top) => paths_in(Found::at(&top.join(&tracked.folder)).iter().flat_map(Found::indexes)),
            None => paths_in(side.small_file(&tracked.folder.join(".git/index"), index::MAX_BYTES)),
        });
        let place: PathBuf = tracked.place(path).components().collect();
        let start = [place.as_os_str().as_bytes(), end].concat();
        all.get(all.partition_point(|each| *each < start))?.strip_prefix(&start[..])
    }
}

fn paths_in(indexes: impl IntoIterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    let parsed = indexes.into_iter().filter_map(|bytes| index::parse(&bytes, |path| !path.is_empty()));
    let mut paths: Vec<_> = parsed.flat_map(|index| index.paths).collect();
    paths.sort();
    paths
}

fn general_excludes() -> Option<Vec<u8>> {
    dsh_git::read_file(&gitconfig_excludes_path()?)
}

/// Git, too, passes over a line that makes no sense.
pub fn parse_ignores(bytes: &[u8]) -> Gitignore {
    let mut builder = GitignoreBuilder::new(".");
    for line in String::from_utf8_lossy(bytes).lines() {
        let _ = builder.add_line(None, line.trim_start_matches('\u{feff}'));
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
