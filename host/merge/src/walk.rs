//! Going through all the files of a side that count, on every core. What the base has always counts, so the rules
//! decide only about new paths, and no change to them can make a file look deleted.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use dsh_base::{Fault, Result};
use dsh_history::caches;
use dsh_protocol::files::Kind;
use dsh_sandbox::file_system::Node;
use rayon::prelude::*;

use crate::apply::STAGING;
use crate::base::Base;
use crate::git_view::{GitView, IGNORE_FILE, OuterRules, is_git_name};
use crate::patch;
use crate::rules::Rules;
use crate::side::{Side, has_content};

const MAX_DEPTH: usize = 256;

pub struct Walk<'a> {
    pub side: &'a Side<'a>,
    pub rules: &'a Rules,
    pub base: &'a Base,
    pub outer: OuterRules,
    /// Whether to go into caches that git does not ignore, or that are wanted.
    pub enters_caches: bool,
}

/// One folder.
#[derive(Default)]
pub struct Visit {
    pub folder: PathBuf,
    pub mode: u32,
    pub is_repository: bool,
    /// Whether it was entered only for what may be wanted or tracked in it.
    pub is_ignored: bool,
    pub files: Vec<(PathBuf, Node)>,
    /// These are copied, and never merged.
    pub cached: Vec<(PathBuf, Node)>,
    pub hidden: Vec<PathBuf>,
}

/// What a folder passes on to all that is in it.
#[derive(Clone, Copy, Default)]
struct Standing {
    is_ignored: bool,
    is_wanted: bool,
    in_cache: bool,
}

struct Waiting {
    folder: PathBuf,
    mode: u32,
    standing: Standing,
    git: GitView,
}

impl Walk<'_> {
    /// A folder is visited before those in it.
    pub fn run<T: Send>(&self, visit: impl Fn(Visit) -> Result<T> + Sync) -> Result<Vec<T>> {
        let git = GitView::above(self.side, &self.outer);
        let mut level = vec![Waiting { folder: PathBuf::new(), mode: 0, standing: Standing::default(), git }];
        let mut results = Vec::new();
        for _ in 0..MAX_DEPTH {
            let step = |waiting| self.list(waiting).and_then(|(seen, below)| Ok((visit(seen)?, below)));
            let (done, below): (Vec<T>, Vec<_>) = level.into_par_iter().map(step).collect::<Result<_>>()?;
            results.extend(done);
            level = below.into_iter().flatten().collect();
            if level.is_empty() {
                return Ok(results);
            }
        }
        let top: PathBuf = level[0].folder.iter().take(2).collect();
        Err(Fault::limit(format!(
            "{} in {} has folders over {MAX_DEPTH} deep. Remove or ignore them.",
            patch::name(&top),
            self.side.name()
        )))
    }

    fn list(&self, Waiting { folder, mode, mut standing, git }: Waiting) -> Result<(Visit, Vec<Waiting>)> {
        let Self { side, rules, base, .. } = self;
        let entries = match side.files.list(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound && folder.file_name().is_some() => Vec::new(),
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied
                    && standing.is_ignored
                    && !base.has_folder(&folder) =>
            {
                Vec::new()
            }
            listed => listed.map_err(|error| side.fault(&folder, &error))?,
        };
        let names: Vec<&OsStr> = entries.iter().filter_map(|(path, _)| path.file_name()).collect();
        let is_repository = names.contains(&OsStr::new(".git"));
        let git = git.enter(side, &folder, is_repository, names.contains(&OsStr::new(IGNORE_FILE)));
        let exists = |path: PathBuf| matches!(side.files.node(&path), Ok(Some(_)));
        standing.in_cache |= caches::is_cache(&rules.policy, &folder, &names, exists);

        let known = base.listing(&folder);
        let is_ignored = standing.is_ignored && !standing.is_wanted;
        let mut visit = Visit { folder, mode, is_repository, is_ignored, ..Visit::default() };
        let mut below = Vec::new();
        for (path, node) in entries {
            let name = path.file_name().unwrap_or_default();
            let is_folder = node.kind == Kind::Folder;
            if side.is_mounted(&path) || !(is_folder || has_content(&node)) {
                continue;
            } else if !is_folder && known.is_some_and(|known| known.get(name).is_some()) {
                visit.files.push((path, node));
                continue;
            } else if is_git_name(name) || name.as_encoded_bytes().starts_with(STAGING.as_bytes()) {
                continue;
            } else if rules.hides_itself(&path, is_folder) {
                visit.hidden.push(path);
                continue;
            }
            let mut own = Standing {
                is_ignored: standing.is_ignored || git.ignores(&path, is_folder),
                is_wanted: rules.wants(&path, is_folder).unwrap_or(standing.is_wanted),
                ..standing
            };
            if (own.is_ignored || own.in_cache) && git.tracks(side, &path) {
                own = Standing { is_wanted: own.is_wanted, ..Standing::default() };
            }
            let is_taken = (own.is_wanted || !own.is_ignored) && (self.enters_caches || !own.in_cache);
            if !is_folder {
                let list = if own.in_cache { &mut visit.cached } else { &mut visit.files };
                list.extend(is_taken.then_some((path, node)));
            } else if is_taken
                || base.has_folder(&path)
                || ((self.enters_caches || !own.in_cache) && rules.may_want_within(&path))
                || git.tracks_within(side, &path)
            {
                below.push(Waiting { folder: path, mode: node.mode, standing: own, git: git.clone() });
            }
        }
        Ok((visit, below))
    }
}

/// The folders above a path, from the nearest, without the top.
pub fn parents(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|folder| folder.file_name().is_some())
}

/// The files of a workspace on the host that are neither ignored nor in a cache, in order.
pub fn source_files(workspace: &Path, rules: &Rules) -> Result<Vec<(PathBuf, Node)>> {
    let side = Side { persons_folder: None, ..Side::of_folder(workspace)? };
    let walk = Walk {
        side: &side,
        rules,
        base: &Base::default(),
        outer: OuterRules::default(),
        enters_caches: false,
    };
    let mut files = walk.run(|visit| Ok(visit.files))?.concat();
    files.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(files)
}
