//! Bringing commits from a sandbox into the person's repository, as a fetch from a stranger would: every object is
//! checked before any is let in, and only a branch that nobody has checked out moves, and only forwards.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dsh_base::files::About;
use dsh_base::{Fault, Result, text};
use tempfile::TempDir;

use crate::discover::Found;
use crate::lfs::{self, LargeFile};
use crate::rules::{is_ref_name, is_ref_value};
use crate::view::View;

pub struct Branch {
    found: Found,
    view: View,
    reference: String,
    /// Where it is now, if it exists.
    pub commit: Option<String>,
}

/// Commits that have passed every check. The repository has none of them until they are accepted.
pub struct Incoming {
    branch: Branch,
    quarantine: TempDir,
    commit: String,
    /// Of those that are on no branch yet.
    pub count: usize,
    /// What they keep in Git LFS, and the repository lacks.
    pub large_files: Vec<LargeFile>,
}

impl Branch {
    /// Fails if it could not be moved.
    pub fn open(folder: &Path, name: &str) -> Result<Self> {
        let found = Found::at(folder).ok_or_else(|| {
            Fault::invalid(format!(
                "{} is not the top of a git repository, so it has no branches.",
                folder.display()
            ))
        })?;
        let view = View::of(&found)?;
        let reference = format!("refs/heads/{name}");
        let is_sound = is_ref_name(&reference) && !name.starts_with('-') && name != "HEAD";
        if !is_sound || view.ask(&["check-ref-format", &reference])?.is_none() {
            return Err(Fault::invalid(format!("`{}` cannot be a branch's name.", text::glimpse(name))));
        }
        let linked = fs::read_dir(found.common_dir().join("worktrees")).into_iter().flatten().flatten();
        let is_bare =
            view.settings.get("core.bare").is_some_and(|values| values.last().is_some_and(|it| it == "true"));
        let git_dirs = linked.map(|entry| entry.path()).chain((!is_bare).then(|| found.common_dir()));
        for git_dir in git_dirs.filter(|git_dir| git_dir.join("HEAD").is_file()) {
            let head = View::of(&Found { git_dir, work_tree: None })?.ask(&["symbolic-ref", "-q", "HEAD"])?;
            if head.as_ref() == Some(&reference) {
                return Err(Fault::conflict(format!(
                    "The branch `{name}` is checked out, and moving it would leave its files behind. Name another."
                )));
            }
        }
        let commit = view.ask(&["rev-parse", "-q", "--verify", &reference])?;
        Ok(Self { found, view, reference, commit })
    }

    pub fn has_commit(&self, id: &str) -> Result<bool> {
        Ok(self.view.ask(&["cat-file", "-e", &format!("{id}^{{commit}}")])?.is_some())
    }

    /// Checks a move to a commit whose objects are in the pack, or here already. No new commit may have a path that
    /// `refuses` picks. Returns nothing if it is there already.
    pub fn receive(
        mut self,
        pack: &Path,
        commit: &str,
        refuses: impl Fn(&Path) -> bool,
    ) -> Result<Option<Incoming>> {
        if !is_ref_value(commit) || commit.starts_with("ref") {
            return Err(Fault::failed("The sandbox's git named no commit."));
        }
        if self.commit.as_deref() == Some(commit) {
            return Ok(None);
        }
        let objects = self.found.common_dir().join("objects");
        // `git gc` knows this prefix, and clears away what a kill leaves.
        let quarantine =
            tempfile::Builder::new().prefix("tmp_objdir-").tempdir_in(&objects).about(&objects)?;
        let packs = quarantine.path().join("pack");
        fs::create_dir(&packs).about(&packs)?;
        self.view.quarantine = Some(quarantine.path().to_owned());
        let input = File::open(pack).about(pack)?.into();
        self.view.stream(&["index-pack", "--strict", "--stdin"], input, |out| {
            out.read_to_end(&mut Vec::new()).map(drop)
        })??;
        self.view.run(
            &["rev-list", "--quiet", "--objects", &format!("{commit}^{{commit}}"), "--not", "--all"],
            b"",
        )?;

        if let Some(old) = &self.commit
            && self.view.ask(&["merge-base", "--is-ancestor", old, commit])?.is_none()
        {
            return Err(Fault::conflict(
                "That branch has commits that the project lacks. Name another, or delete it.",
            ));
        }
        let known =
            self.view.run(&["for-each-ref", "--format=^%(objectname)", "refs/heads", "refs/remotes"], b"")?;
        let range = format!("{commit}\n{}", String::from_utf8_lossy(&known));
        if let Some(name) =
            self.view.find_in_history(&range, |name| refuses(Path::new(OsStr::from_bytes(name))))?
        {
            return Err(Fault::conflict(format!(
                "The commits hold {}, which is hidden, and checking them out would overwrite yours. Have the agent take \
                 it out of them.",
                text::glimpse(&String::from_utf8_lossy(&name))
            )));
        }
        let count = self.view.run(&["rev-list", "--count", "--stdin"], range.as_bytes())?;
        let count = String::from_utf8_lossy(&count).trim().parse().unwrap_or_default();
        let large_files = lfs::missing(&self.view, &self.found, &range)?;
        Ok(Some(Incoming { branch: self, quarantine, commit: commit.to_owned(), count, large_files }))
    }
}

impl Incoming {
    /// Moves the branch.
    pub fn accept(self) -> Result<()> {
        let Branch { found, mut view, reference, commit: old } = self.branch;
        let packs = self.quarantine.path().join("pack");
        // git sees a pack once its index is there.
        let mut names: Vec<_> =
            fs::read_dir(&packs).about(&packs)?.flatten().map(|it| it.file_name()).collect();
        names.sort_by_key(|name| name.as_bytes().ends_with(b".idx"));
        let place = found.common_dir().join("objects/pack");
        fs::create_dir_all(&place).about(&place)?;
        names.iter().try_for_each(|name| fs::rename(packs.join(name), place.join(name))).about(&place)?;
        view.quarantine = None;
        let old = old.unwrap_or_default();
        view.run(&["update-ref", "--no-deref", &reference, &self.commit, &old], b"").map(drop)
    }
}

/// Those of these commits that the repository in the person's folder has, if there is one.
pub fn known_commits<'a>(folder: &Path, ids: impl Iterator<Item = &'a String>) -> Result<BTreeSet<String>> {
    let Some(found) = Found::at(folder) else { return Ok(BTreeSet::new()) };
    let lines: String = ids.flat_map(|id| [id.as_str(), "\n"]).collect();
    let listed = View::of(&found)?.run(&["cat-file", "--batch-check"], lines.as_bytes())?;
    let listed = String::from_utf8_lossy(&listed);
    Ok(listed.lines().filter_map(|line| Some(line.split_once(" commit ")?.0.to_owned())).collect())
}
