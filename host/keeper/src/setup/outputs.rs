//! What set-up commands put in the workspace: finding it, and giving it to a project.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use cap_std::fs::Dir;
use dsh_base::files::About;
use dsh_base::versioned::Versioned;
use dsh_base::{Result, ids};
use dsh_history::caches;
use dsh_project::Project;
use dsh_protocol::files::{Kind, SET_ID};
use dsh_sandbox::file_system::{self, Edit, FileSystem, Folder, Node, PIECE};
use dsh_settings::Config;
use serde::{Deserialize, Serialize};

use super::key::Sources;

/// In a result's folder. It has only what was made or changed.
pub const WORKSPACE: &str = "workspace";

#[derive(Default, Serialize, Deserialize)]
pub struct Kept {
    pub image: String,
    /// The outermost paths that are new.
    pub created: BTreeSet<String>,
    /// Source files, with their digests before and after.
    pub changed: BTreeMap<String, [String; 2]>,
}

impl Versioned for Kept {
    const VERSION: u32 = 1;
}

impl Kept {
    pub const FILE: &str = "result.json";
}

/// Each source file's digest.
pub struct Originals(HashMap<PathBuf, String>);

/// Two folders. What is in either may be an agent's doing, so no path leaves them.
struct Copier {
    from: Folder,
    to: Folder,
    handles: [Dir; 2],
}

impl Copier {
    fn open(from: &Path, to: &Path) -> Result<Self> {
        let handle = |path| Dir::open_ambient_dir(path, cap_std::ambient_authority()).about(path);
        Ok(Self {
            from: Folder::open(from).about(from)?,
            to: Folder::open(to).about(to)?,
            handles: [handle(from)?, handle(to)?],
        })
    }

    /// With all that is in it, to a free place. Blocks are shared where the file system can.
    fn copy(&self, path: &Path, node: &Node) -> Result<()> {
        let mut waiting = vec![(path.to_owned(), node.clone())];
        while let Some((path, node)) = waiting.pop() {
            let mut copy = || match node.kind {
                Kind::Folder => self
                    .to
                    .edit(&path, Edit::MakeFolder)
                    .and_then(|()| self.from.list(&path))
                    .map(|it| waiting.extend(it)),
                Kind::Symlink => self.to.edit(&path, Edit::Link(&self.from.read_link(&path)?)),
                Kind::File => {
                    self.handles[0].copy(&path, &self.handles[1], &path)?;
                    if node.mode & SET_ID != 0 {
                        self.to.edit(&path, Edit::SetMode(node.mode))?;
                    }
                    self.to.edit(&path, Edit::SetTime(node.modified))
                }
                Kind::Other => Ok(()),
            };
            copy()
                .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
                .about(&path)?;
        }
        Ok(())
    }
}

/// Fills the workspace in which the commands run. Many of them ask git for a version.
pub fn lay_out(sources: &Sources, to: &Path) -> Result<Originals> {
    let copier = Copier::open(&sources.workspace, to)?;
    let mut originals = HashMap::new();
    for (path, node) in &sources.files {
        copier.handles[1].create_dir_all(Path::new(".").join(path).with_file_name("")).about(path)?;
        copier.copy(path, node)?;
        originals.extend(digest_at(&copier.to, path).map(|digest| (path.clone(), digest)));
    }
    let folders = sources.files.iter().flat_map(|(path, _)| path.ancestors().skip(1));
    for repository in folders.chain([Path::new("")]).map(|it| it.join(".git")).collect::<BTreeSet<_>>() {
        // A submodule's may be a file. One at the top would lead out of the workspace.
        let is_usable = |node: &Node| node.kind == Kind::Folder || repository != Path::new(".git");
        if let Some(node) = copier.from.node(&repository).about(&repository)?.filter(is_usable) {
            copier.copy(&repository, &node)?;
        }
    }
    Ok(Originals(originals))
}

/// Takes the sources out of that workspace again, and moves the rest to the result's folder.
pub fn keep(workspace: &Path, Originals(originals): Originals, image: String, folder: &Path) -> Result<Kept> {
    let files = Folder::open(workspace).about(workspace)?;
    if matches!(files.node(Path::new(".git/modules")), Ok(Some(_))) {
        unlink_submodules(&files)?;
    }
    let mut kept = Kept { image, ..Kept::default() };
    let folders: HashSet<&Path> = originals.keys().flat_map(|path| path.ancestors().skip(1)).collect();
    let mut waiting = vec![PathBuf::new()];
    let mut visited = Vec::new();
    while let Some(parent) = waiting.pop() {
        for (path, node) in files.list(&parent).about(&parent)? {
            let name = path.to_string_lossy().into_owned();
            match originals
                .get(&path)
                .map(|before| [before.clone(), digest(&files, &path, &node).unwrap_or_default()])
            {
                _ if path.ends_with(".git") => files.edit(&path, Edit::RemoveAll).about(&path)?,
                Some([before, after]) if before == after => files.edit(&path, Edit::Remove).about(&path)?,
                Some(digests) => drop(kept.changed.insert(name, digests)),
                None if node.kind == Kind::Folder && folders.contains(path.as_path()) => waiting.push(path),
                None => drop(kept.created.insert(name)),
            }
        }
        visited.push(parent);
    }
    // Those that hold something stay.
    visited.iter().skip(1).rev().for_each(|path| drop(files.edit(path, Edit::Remove)));
    fs::rename(workspace, folder.join(WORKSPACE)).about(workspace)?;
    kept.save(&folder.join(Kept::FILE)).map(|()| kept)
}

/// Their repositories are in the `.git` that is not kept, and git stops at a file that points to a missing one.
fn unlink_submodules(files: &Folder) -> Result<()> {
    let mut waiting = vec![PathBuf::new()];
    while let Some(folder) = waiting.pop() {
        for (path, node) in files.list(&folder).unwrap_or_default() {
            match (path.ends_with(".git"), node.kind) {
                (true, Kind::File) => files.edit(&path, Edit::Remove).about(&path)?,
                (false, Kind::Folder) => waiting.push(path),
                _ => {}
            }
        }
    }
    Ok(())
}

/// A cache is replaced whole. Any other file is replaced only if it is as the commands got it, or as the `former` set-up
/// left it, so nobody's work is lost.
pub fn bring(project: &Project, folder: &Path, former: Option<&Path>) -> Result<()> {
    let (Some(workspace), Some(kept)) = (project.workspace(), Kept::load(&folder.join(Kept::FILE))?) else {
        return Ok(());
    };
    let copier = Copier::open(&folder.join(WORKSPACE), &workspace)?;
    let former = former.and_then(|former| Folder::open(&former.join(WORKSPACE)).ok());
    let policy = Config::load(&project.data)?.checkpoints;
    let made = kept.created.iter().chain(kept.changed.keys()).flat_map(|path| Path::new(path).ancestors());
    let obeyed = if project.is_in_persons_folder() {
        dsh_git::obeyed_in(&workspace, made.collect::<BTreeSet<_>>())
    } else {
        Vec::new()
    };
    let mut waiting = copier.from.list(Path::new("")).about(folder)?;
    while let Some((path, node)) = waiting.pop() {
        if obeyed.iter().any(|it| path.starts_with(it)) {
            continue;
        }
        let name = path.to_string_lossy();
        let holds_obeyed = node.kind == Kind::Folder && obeyed.iter().any(|it| it.starts_with(&path));
        match copier.to.node(&path).about(&path)? {
            None if holds_obeyed => {
                copier.to.edit(&path, Edit::MakeFolder).about(&path)?;
                waiting.push((path, node));
                continue;
            }
            None => {}
            Some(present) if present.kind == Kind::Folder && node.kind == Kind::Folder => {
                let inside = copier.to.list(&path).about(&path)?;
                let names: Vec<_> = inside.iter().filter_map(|(inner, _)| inner.file_name()).collect();
                let is_cache =
                    caches::is_cache(&policy, &path, &names, |it| matches!(copier.to.node(&it), Ok(Some(_))));
                if !is_cache || holds_obeyed || !kept.created.contains(&*name) {
                    waiting.extend(copier.from.list(&path).about(&path)?);
                    continue;
                }
                file_system::clear_below(&copier.to, &path)?;
                copier.to.edit(&path, Edit::Remove).about(&path)?;
            }
            Some(_) => {
                let replaceable = [
                    kept.changed.get(&*name).map(|[before, _]| before.clone()),
                    former.as_ref().and_then(|it| digest_at(it, &path)),
                ];
                if digest_at(&copier.to, &path).is_none_or(|present| !replaceable.contains(&Some(present))) {
                    continue;
                }
                copier.to.edit(&path, Edit::Remove).about(&path)?;
            }
        }
        copier.copy(&path, &node)?;
    }
    Ok(())
}

/// Of a file's content, or a symlink's target.
pub fn digest(files: &Folder, path: &Path, node: &Node) -> io::Result<String> {
    if !matches!(node.kind, Kind::File | Kind::Symlink) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let piece = |offset| files.read_piece(path, node, offset).map(|piece| ids::digest(&piece));
    Ok(ids::digest(
        (0..node.size).step_by(PIECE as usize).map(piece).collect::<io::Result<String>>()?.as_bytes(),
    ))
}

pub fn digest_at(files: &Folder, path: &Path) -> Option<String> {
    digest(files, path, &files.node(path).ok()??).ok()
}
