//! A project's first files, and its first base.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cap_std::fs::{Dir, Metadata};
use dsh_base::files::About;
use dsh_base::{Fault, Result};
use dsh_git::Found;
use dsh_protocol::files::{Kind, SET_ID};
use dsh_sandbox::file_system::{Folder, Node};

use crate::base::{Base, Listing, Shared};
use crate::entry::Entry;
use crate::git_view::OuterRules;
use crate::review::{self, HEAD_MARK};
use crate::rules::Rules;
use crate::side::{Role, Side};
use crate::store::Store;
use crate::walk::{Visit, Walk};

/// A file as it was copied.
struct Copied {
    entry: Entry,
    text: Option<Vec<u8>>,
    version: String,
}

/// What the person should hear of a copy.
#[derive(Debug, Clone)]
pub struct CopyReport {
    pub warnings: Vec<String>,
    /// The patterns to hide that matched nothing.
    pub unmatched: Vec<String>,
}

/// Copies the person's folder to an empty one, and writes the base into the folder of the project that is to have it.
/// `advance` hears of each file's size.
pub fn copy_folder(
    from: &Path,
    to: &Path,
    project_folder: &Path,
    rules: &Rules,
    advance: &(dyn Fn(u64) + Sync),
) -> Result<CopyReport> {
    let source = Side::of_folder(from)?;
    let mut warnings = Vec::new();
    let hides = |inside: &Path| rules.hides(inside);
    let copy_repository = |folder: &Path| {
        let hidden = |path: &Path| hides(&folder.join(path));
        let hidden = rules.hides_any().then_some(&hidden as &dyn Fn(&Path) -> bool);
        dsh_git::copy_repository(from, folder, &to.join(folder), hidden, advance)
    };
    // A refusal comes before the long part.
    if from.join(".git").exists() {
        warnings.extend(copy_repository(Path::new(""))?);
    } else if let Some(root) = from.ancestors().find(|folder| Found::at(folder).is_some()) {
        warnings
            .push(format!("the copy has no git history, since the repository begins at {}.", root.display()));
    }
    let mut hidden = Vec::new();
    Store::create(project_folder, |store| {
        let walk = Walk {
            side: &source,
            rules,
            base: &Base::default(),
            outer: OuterRules::default(),
            enters_caches: true,
        };
        let visited = walk.run(|visit| {
            if visit.is_ignored && visit.files.is_empty() && visit.cached.is_empty() {
                return Ok((None, visit.hidden));
            }
            copy_files(&visit, [from, to], store, advance)?;
            let is_inner = visit.is_repository && !visit.is_ignored && visit.folder.file_name().is_some();
            let warning = if is_inner { copy_repository(&visit.folder)? } else { None };
            Ok((warning, visit.hidden))
        })?;
        for (warning, paths) in visited {
            warnings.extend(warning);
            hidden.extend(paths.iter().map(|path| (path.clone(), from.join(path).is_dir())));
        }
        store.set_mark(OuterRules::MARK, Some(OuterRules::of(&source)))?;
        store.set_mark(HEAD_MARK, review::head(&Side::of_folder(to)?))
    })?;
    Ok(CopyReport { warnings, unmatched: rules.unmatched(&hidden)? })
}

fn copy_files(visit: &Visit, tops: [&Path; 2], store: &Store, advance: &(dyn Fn(u64) + Sync)) -> Result<()> {
    let [from, to] = tops.map(|top| top.join(&visit.folder));
    fs::create_dir_all(&to).about(&to)?;
    if visit.folder.file_name().is_some() {
        fs::set_permissions(&to, Permissions::from_mode(visit.mode & 0o777 | 0o700)).about(&to)?;
    }
    let top = Dir::open_ambient_dir(tops[0], cap_std::ambient_authority()).about(tops[0])?;
    let original = top.open_dir(Path::new(".").join(&visit.folder)).about(&from)?;
    let copy = Dir::open_ambient_dir(&to, cap_std::ambient_authority()).about(&to)?;
    let mut listing = Listing::default();
    for (index, (path, node)) in visit.files.iter().chain(&visit.cached).enumerate() {
        let name = path.file_name().unwrap_or_default();
        match copy_file(&original, &copy, Path::new(name), node, index < visit.files.len()) {
            Ok(Some(Copied { entry, text, version })) => {
                text.map(|text| store.put(&entry.digest, &text)).transpose()?;
                // Nothing writes to the copy for far longer than a step of the clock.
                let shared = Shared::new(entry, 0).seen_in(Role::Project, &version);
                listing.set(name, Some(shared.seen_in(Role::Source, node.stamp())));
            }
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                let fault = Fault::io(format_args!("Cannot copy {}", from.join(name).display()), &error);
                let advice =
                    if error.kind() == ErrorKind::PermissionDenied { " --hide leaves it out." } else { "" };
                return Err(Fault { message: fault.message + advice, ..fault });
            }
        }
        advance(node.size);
    }
    store.set_listing(&visit.folder, &listing)
}

/// The library's copy shares the file's blocks where the file system can. Times are kept, so that nothing is built again.
fn copy_file(from: &Dir, to: &Dir, name: &Path, node: &Node, is_merged: bool) -> io::Result<Option<Copied>> {
    let (read, metadata) = if node.kind == Kind::Symlink {
        let target = from.read_link_contents(name)?;
        to.symlink_contents(&target, name)?;
        (is_merged.then(|| Entry::read(node, target.as_os_str().as_bytes())), to.symlink_metadata(name)?)
    } else {
        from.copy(name, to, name)?;
        let file = to.open(name)?.into_std();
        if node.mode & SET_ID != 0 {
            file.set_permissions(Permissions::from_mode(node.mode & !SET_ID))?;
        }
        file.set_modified(node.modified)?;
        // The original may be changing, so the base is what has arrived.
        (is_merged.then(|| Entry::read(node, &file)), Metadata::from_just_metadata(file.metadata()?))
    };
    let version = Folder::version(&metadata);
    Ok(read.transpose()?.map(|(entry, text)| Copied { entry, text, version }))
}

/// Makes a fork's base from its files as they are, which are the same as its parent's.
pub fn begin_base(side: &Side<'_>, project_folder: &Path, rules: &Rules) -> Result<()> {
    Store::create(project_folder, |store| {
        Walk { side, rules, base: &Base::default(), outer: OuterRules::default(), enters_caches: false }
            .run(|visit| {
                let mut listing = Listing::default();
                for (path, node) in &visit.files {
                    let Some((entry, text)) = side.read(path, node)? else { continue };
                    text.map(|text| store.put(&entry.digest, &text)).transpose()?;
                    let shared = Shared::new(entry, 0).seen_in(side.role, node.stamp());
                    listing.set(path.file_name().unwrap_or_default(), Some(shared));
                }
                store.set_listing(&visit.folder, &listing)
            })?;
        store.set_mark(HEAD_MARK, review::head(side))
    })
}
