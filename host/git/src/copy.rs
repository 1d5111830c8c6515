//! Giving a copy of a work tree a repository of its own: with the history, branches and index of the person's, and none
//! of its hooks, stashes, logs or credentials. A linked worktree and a submodule each become a whole repository.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dsh_base::files::About;
use dsh_base::{Fault, Result, text};

use crate::config::{Config, Values};
use crate::discover::{Found, read_file};
use crate::view::View;

/// These say how to read the files, and name no program. The second part of a key with three is left out.
const KEPT_SETTINGS: [&str; 21] = [
    "core.repositoryformatversion",
    "core.filemode",
    "core.autocrlf",
    "core.eol",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "index.sparse",
    "extensions.objectformat",
    "extensions.partialclone",
    "remote.url",
    "remote.pushurl",
    "remote.fetch",
    "remote.promisor",
    "remote.partialclonefilter",
    "branch.remote",
    "branch.merge",
    "submodule.url",
    "submodule.active",
    "submodule.branch",
    "user.name",
    "user.email",
];

/// `folder` is the work tree's place within `top`, and `to` its copy. `hides` is given paths within the work tree.
/// `advance` hears of each file's size. Returns a warning if the repository is left out.
pub fn copy_repository(
    top: &Path,
    folder: &Path,
    to: &Path,
    hides: Option<&dyn Fn(&Path) -> bool>,
    advance: &dyn Fn(u64),
) -> Result<Option<String>> {
    let tree: std::path::PathBuf = top.iter().chain(folder).collect();
    let is_trusted =
        |found: &Found| tree == top || found.git_dir.starts_with(top) || found.points_back_to(&tree);
    let Some(found) = Found::at(&tree).filter(is_trusted) else {
        return Ok(Some(format!(
            "{} leads to no repository of that folder, so it is left out.",
            tree.join(".git").display()
        )));
    };
    let mut view = View::of(&found)?;
    let git_dir = to.join(".git");
    for folder in ["objects/pack", "objects/info", "refs/heads", "refs/tags", "info"] {
        fs::create_dir_all(git_dir.join(folder)).about(&git_dir)?;
    }
    // Before the objects, so that all that they name is there.
    let tips = copy_references(&view, &git_dir)?;
    for name in found.index_files() {
        fs::copy(found.git_dir.join(&name), git_dir.join(&name)).about(found.git_dir.join(&name))?;
    }

    let objects = found.common_dir().join("objects");
    if let Some(hides) = hides {
        let picks = |name: &[u8]| hides(Path::new(OsStr::from_bytes(name)));
        let held = match view.find_name(&["ls-files", "-z"], b"", picks)? {
            None => view.find_in_history(&tips, picks)?,
            held => held,
        };
        if let Some(name) = held {
            return Err(Fault::invalid(format!(
                "Cannot hide {}: git's history or index holds it, so the agent could read it there. Remove it from the \
                 history, or do not hide it.",
                text::glimpse(&folder.join(OsStr::from_bytes(&name)).to_string_lossy())
            )));
        }
    }
    // A stash or an abandoned `git add` may hold a hidden file, and borrowed objects would be out of the sandbox's reach.
    if hides.is_some() || objects.join("info/alternates").exists() {
        let pack = git_dir.join("objects/pack/pack");
        let arguments = [
            "pack-objects",
            "-q",
            "--revs",
            "--indexed-objects",
            "--delta-base-offset",
            "--missing=allow-any",
        ];
        view.quarantine = Some(git_dir.join("objects"));
        view.run(&[&arguments[..], &[&*pack.to_string_lossy()]].concat(), tips.as_bytes())?;
    } else {
        copy_objects(&objects, &git_dir.join("objects"), advance).about(&objects)?;
    }

    let small_files = [
        ("config", Some(kept_settings(&found.settings()))),
        ("shallow", read_file(&found.common_dir().join("shallow"))),
        ("info/exclude", read_file(&found.common_dir().join("info/exclude"))),
        ("info/sparse-checkout", read_file(&found.git_dir.join("info/sparse-checkout"))),
    ];
    let write =
        |(name, bytes): (&str, Option<Vec<u8>>)| bytes.map_or(Ok(()), |it| fs::write(git_dir.join(name), it));
    small_files.into_iter().try_for_each(write).about(&git_dir).map(|()| None)
}

/// As plain files, however the person's are kept. Returns the objects that they name, a line each.
fn copy_references(view: &View, git_dir: &Path) -> Result<String> {
    let listed = view.run(&["for-each-ref", "--format=%(objectname) %(refname) %(symref)"], b"")?;
    let mut packed = Vec::new();
    let mut tips = String::new();
    for line in listed.split(|byte| *byte == b'\n') {
        match line.split(|byte| *byte == b' ').collect::<Vec<_>>()[..] {
            [_, b"refs/stash", _] => {}
            [id, name, b""] => {
                packed.extend([id, b" ", name, b"\n"].concat());
                tips += &format!("{}\n", String::from_utf8_lossy(id));
            }
            [_, name, target] => {
                let path = git_dir.join(OsStr::from_bytes(name));
                let content = [b"ref: ", target, b"\n"].concat();
                fs::create_dir_all(path.with_file_name(""))
                    .and_then(|()| fs::write(&path, content))
                    .about(&path)?;
            }
            _ => {}
        }
    }
    let commit = view.ask(&["rev-parse", "-q", "--verify", "HEAD"])?;
    tips.extend(commit.iter().map(|id| format!("{id}\n")));
    let branch = view.ask(&["symbolic-ref", "-q", "HEAD"])?.map(|name| format!("ref: {name}"));
    let head = branch.or(commit).ok_or_else(|| Fault::failed("git cannot read the repository's HEAD."))?;
    fs::write(git_dir.join("packed-refs"), packed)
        .and_then(|()| fs::write(git_dir.join("HEAD"), head + "\n"))
        .about(git_dir)?;
    Ok(tips)
}

/// Never by hard links, through which the sandbox could write to the person's own.
fn copy_objects(from: &Path, to: &Path, advance: &dyn Fn(u64)) -> io::Result<()> {
    let is_wanted = |name: &OsStr| name == "pack" || name.len() == 2;
    for folder in fs::read_dir(from)?.flatten().filter(|folder| is_wanted(&folder.file_name())) {
        let copy = to.join(folder.file_name());
        fs::create_dir_all(&copy)?;
        for file in fs::read_dir(folder.path())? {
            let file = file?;
            if file.file_type()?.is_file() && !file.file_name().as_bytes().starts_with(b"tmp_") {
                advance(fs::copy(file.path(), copy.join(file.file_name()))?);
            }
        }
    }
    Ok(())
}

fn kept_settings(all: &Values) -> Vec<u8> {
    let mut config = Config::default();
    for (key, values) in all {
        let section = key.split('.').next().unwrap_or_default();
        let name = key.rsplit('.').next().unwrap_or_default();
        if KEPT_SETTINGS.contains(&&*format!("{section}.{name}")) && !key.contains("://") {
            let values: Vec<_> = values.iter().map(|value| without_login(value)).collect();
            config.set(key, &values);
        }
    }
    config.to_bytes()
}

/// A token may stand in the place of the user's name too, except over SSH.
fn without_login(value: &str) -> String {
    let Some((scheme, rest)) = value.split_once("://") else { return value.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    match authority.rsplit_once('@') {
        Some((login, _)) if !scheme.contains("ssh") || login.contains(':') => {
            format!("{scheme}://{}", &rest[login.len() + 1..])
        }
        _ => value.to_owned(),
    }
}

impl View {
    /// Among all the paths that these commits, and those before them, have ever had. `^` excludes, as in git.
    pub(crate) fn find_in_history(
        &self,
        commits: &str,
        picks: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let log = [
            "log",
            "--stdin",
            "--root",
            "-m",
            "--no-renames",
            "--diff-filter=d",
            "--name-only",
            "--format=",
            "-z",
        ];
        if commits.is_empty() { Ok(None) } else { self.find_name(&log, commits.as_bytes(), picks) }
    }
}
