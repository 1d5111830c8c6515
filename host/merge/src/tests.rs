//! Merges between two plain folders, against the real git.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use dsh_project::{Place, Source};
use dsh_sandbox::file_system::{Edit as FileEdit, FileSystem, Folder, Node};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

use crate::{Merger, Outcome, Request, Role, Rules, Selection, Side, copy_folder};

/// The person's folder `dir`, its copy `copy`, and the project's folder `project`.
struct Pair {
    top: TempDir,
    source: Source,
}

impl Pair {
    fn new(hide: &[&str], with: &[&str], fill: impl FnOnce(&Path)) -> Self {
        let top = tempfile::tempdir().unwrap();
        let [dir, copy, project] = ["dir", "copy", "project"].map(|name| top.path().join(name));
        [&dir, &copy, &project].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        fill(&dir);
        let [hide, with] = [hide, with].map(|all| all.iter().map(|it| (*it).to_owned()).collect());
        let pair = Self { top, source: Source { place: Place::Folder(dir.clone()), hide, with } };
        copy_folder(&dir, &copy, &project, &pair.rules(), &|_| ()).unwrap();
        pair
    }

    fn by_script(script: &str) -> Self {
        Self::new(&[], &[], |dir| assert!(sh(dir, script)))
    }

    fn rules(&self) -> Rules {
        Rules::new(Some(&self.source), Default::default()).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.top.path().join(name)
    }

    fn merger(&self) -> Merger {
        Merger::open(&self.path("project"), self.rules()).unwrap()
    }

    fn sides(&self) -> [Side<'static>; 2] {
        let [copy, dir] = ["copy", "dir"].map(|name| Side::of_folder(&self.path(name)).unwrap());
        [Side { role: Role::Project, label: "app".to_owned(), persons_folder: None, ..copy }, dir]
    }

    fn merge(&self, request: &Request) -> Outcome {
        let [project, dir] = self.sides();
        self.merger().merge(&project, &dir, request).unwrap()
    }

    fn sync(&self) -> Outcome {
        let [project, dir] = self.sides();
        self.merger().merge(&dir, &project, &Request { markers: true, ..Request::default() }).unwrap()
    }

    fn undo(&self) -> Outcome {
        let [project, dir] = self.sides();
        self.merger().undo(&project, &dir, &Request::default()).unwrap()
    }

    #[track_caller]
    fn run(&self, script: &str) {
        assert!(sh(self.top.path(), script), "{script}");
    }
}

fn sh(folder: &Path, script: &str) -> bool {
    let identity = ["AUTHOR", "COMMITTER"]
        .map(|who| [(format!("GIT_{who}_NAME"), "T"), (format!("GIT_{who}_EMAIL"), "t@example.com")]);
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script])
        .current_dir(folder)
        .envs(identity.concat())
        .env("GIT_CONFIG_GLOBAL", "/dev/null");
    shell.output().unwrap().status.success()
}

/// Each file with its mode as git has it, and its content.
fn tree(top: &Path) -> BTreeMap<PathBuf, (u32, String)> {
    let mut all = BTreeMap::new();
    let mut waiting = vec![top.to_owned()];
    while let Some(folder) = waiting.pop() {
        for path in
            fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).filter(|it| !it.ends_with(".git"))
        {
            let metadata = path.symlink_metadata().unwrap();
            let state = match path.read_link() {
                Ok(target) => (0o120, target.display().to_string()),
                Err(_) if metadata.is_dir() => {
                    waiting.push(path);
                    continue;
                }
                Err(_) => (
                    metadata.permissions().mode() & 0o100,
                    fs::read(&path).unwrap().escape_ascii().to_string(),
                ),
            };
            all.insert(path.strip_prefix(top).unwrap().to_owned(), state);
        }
    }
    all
}

fn names(top: &Path) -> Vec<String> {
    tree(top).keys().map(|path| path.display().to_string()).collect()
}

fn conflicts(outcome: &Outcome) -> Vec<String> {
    outcome.conflicts.iter().map(|it| it.path.display().to_string()).collect()
}

const FILES: [&str; 6] = ["a", "b c", "d/e", "d/f", "d/g/h", "crlf"];
const NEW_NAMES: [&str; 6] = ["n", "d/n", "m/n", "m", "a/x", "é\t\"q"];
const LINES: usize = 12;

/// The first number is the file's.
#[derive(Debug, Clone)]
enum Edit {
    Replace(usize, usize, u8),
    Insert(usize, usize, u8),
    RemoveLine(usize, usize),
    Delete(usize),
    Rename(usize, usize),
    MakeExecutable(usize),
    Create(usize, u8),
    Binary(u8),
    Link(u8),
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let file = || 0..FILES.len();
    let edit = prop_oneof![
        8 => (file(), 0..LINES, 0..2u8).prop_map(|(file, line, word)| Edit::Replace(file, line, word)),
        4 => (file(), 0..LINES, 0..2u8).prop_map(|(file, line, word)| Edit::Insert(file, line, word)),
        4 => (file(), 0..LINES).prop_map(|(file, line)| Edit::RemoveLine(file, line)),
        1 => file().prop_map(Edit::Delete),
        3 => (file(), 0..NEW_NAMES.len()).prop_map(|(file, name)| Edit::Rename(file, name)),
        1 => file().prop_map(Edit::MakeExecutable),
        2 => (0..NEW_NAMES.len(), 0..2u8).prop_map(|(name, word)| Edit::Create(name, word)),
        1 => (0..2u8).prop_map(Edit::Binary),
        1 => (0..2u8).prop_map(Edit::Link),
    ];
    prop::collection::vec(edit, 1..5)
}

fn put(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// An edit that makes no sense where it comes is left out.
fn make(top: &Path, edits: &[Edit]) {
    let mut places = FILES.map(|name| top.join(name));
    let is_free = |path: &Path| !path.exists() && !path.ancestors().any(Path::is_file);
    let rewrite = |path: &Path, at: usize, removed: usize, new: Option<String>| {
        let Ok(text) = fs::read_to_string(path) else { return };
        let ending = if text.contains('\r') { "\r\n" } else { "\n" };
        let mut lines: Vec<String> = text.split_inclusive('\n').map(str::to_owned).collect();
        let at = at.min(lines.len() - 1);
        let new = new.map(|line| line + ending).filter(|line| !lines.contains(line));
        lines.splice(at..at + removed, new);
        put(path, lines.concat());
    };
    for edit in edits {
        match *edit {
            Edit::Replace(file, at, word) => rewrite(&places[file], at, 1, Some(format!("new {at} {word}"))),
            Edit::Insert(file, at, word) => rewrite(&places[file], at, 0, Some(format!("more {at} {word}"))),
            Edit::RemoveLine(file, at) => rewrite(&places[file], at, 1, None),
            Edit::Delete(file) => drop(fs::remove_file(&places[file])),
            Edit::Rename(file, name) => {
                let new = top.join(NEW_NAMES[name]);
                if places[file].is_file() && is_free(&new) {
                    fs::create_dir_all(new.parent().unwrap())
                        .and_then(|()| fs::rename(&places[file], &new))
                        .unwrap();
                    places[file] = new;
                }
            }
            Edit::MakeExecutable(file) => {
                drop(fs::set_permissions(&places[file], fs::Permissions::from_mode(0o755)))
            }
            Edit::Create(name, word) => {
                let path = top.join(NEW_NAMES[name]);
                if is_free(&path) && !places.contains(&path) {
                    put(&path, format!("created {word}\n"));
                }
            }
            Edit::Binary(word) => put(&top.join("binary"), [0, 1, word]),
            Edit::Link(word) => {
                let link = top.join("link");
                fs::remove_file(&link).and_then(|()| symlink(format!("elsewhere {word}"), link)).unwrap();
            }
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(17), failure_persistence: None, max_shrink_iters: 100, ..Config::default() })]

    #[test]
    fn a_merge_agrees_with_git_and_can_be_taken_back(persons in edits(), agents in edits()) {
        let pair = Pair::new(&[], &[], |dir| {
            for name in FILES {
                let ending = if name == "crlf" { "\r\n" } else { "\n" };
                put(&dir.join(name), (0..LINES).map(|line| format!("line {line} of {name}{ending}")).collect::<String>());
            }
            put(&dir.join("binary"), [0, 0]);
            symlink("nowhere", dir.join("link")).unwrap();
        });
        let commit = |folder: &str| format!("git --git-dir=git/.git --work-tree={folder} add -A; git -C git commit -q --allow-empty -m {folder}");
        pair.run(&format!("git init -q git; {}; git -C git tag base", commit("dir")));
        make(&pair.path("dir"), &persons);
        make(&pair.path("copy"), &agents);
        pair.run(&format!("{}; git -C git tag agent; git -C git reset -q base; {}; git -C git reset -q --hard", commit("copy"), commit("dir")));
        let is_clean = sh(&pair.path("git"), "git -c merge.directoryRenames=false merge -q --no-edit agent");

        let before = tree(&pair.path("dir"));
        let outcome = pair.merge(&Request::default());
        prop_assert_eq!(outcome.is_done, is_clean, "{:?}", outcome.conflicts);
        if is_clean {
            prop_assert_eq!(tree(&pair.path("dir")), tree(&pair.path("git")));
            prop_assert!(pair.merge(&Request::default()).changes.is_empty());
            prop_assert!(outcome.changes.is_empty() || pair.undo().is_done);
            prop_assert_eq!(tree(&pair.path("dir")), before);
            prop_assert!(pair.merge(&Request::default()).is_done);
            prop_assert!(pair.sync().conflicts.is_empty());
            prop_assert_eq!(tree(&pair.path("copy")), tree(&pair.path("git")));
        } else {
            prop_assert_eq!(tree(&pair.path("dir")), before);
            prop_assert!(!pair.sync().conflicts.is_empty());
        }
    }
}

/// Fails every edit from some point on, which is all that is left of a process that was killed there.
struct Dying<'a>(Folder, &'a AtomicUsize);

impl FileSystem for Dying<'_> {
    fn node(&self, path: &Path) -> std::io::Result<Option<Node>> {
        self.0.node(path)
    }

    fn list(&self, folder: &Path) -> std::io::Result<Vec<(PathBuf, Node)>> {
        self.0.list(folder)
    }

    fn read(&self, path: &Path, offset: u64, length: u64) -> std::io::Result<Vec<u8>> {
        self.0.read(path, offset, length)
    }

    fn edit(&self, path: &Path, edit: FileEdit<'_>) -> std::io::Result<()> {
        let left = self.1.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        left.map_err(|_| std::io::Error::other("killed")).and_then(|_| self.0.edit(path, edit))
    }
}

#[test]
fn a_merge_that_is_cut_off_at_any_step_is_taken_back_whole() {
    let pair = Pair::by_script("mkdir -p d/e; echo 1 > a; echo 2 > d/e/b; echo 3 > c; ln -s a l");
    pair.run("cd copy; echo x >> a; rm -r d c l; echo file > d; mkdir -p c/n; echo 4 > c/n/m; ln -s d l");
    let before = tree(&pair.path("dir"));
    for edits in 0.. {
        let left = AtomicUsize::new(edits);
        let [project, dir] = pair.sides();
        let dying = Side { files: Box::new(Dying(Folder::open(&pair.path("dir")).unwrap(), &left)), ..dir };
        if pair.merger().merge(&project, &dying, &Request::default()).is_ok() {
            assert!(edits > 15);
            break;
        }
        pair.merger().recover(&pair.sides()[1]).unwrap();
        assert_eq!(tree(&pair.path("dir")), before, "after {edits} edits");
        assert_eq!(fs::read_dir(pair.path("dir")).unwrap().count(), 4);
        assert_eq!(crate::interrupted(&pair.path("project")).unwrap(), None);
    }
    assert_eq!(tree(&pair.path("dir")), tree(&pair.path("copy")));
}

#[test]
fn what_is_ignored_hidden_or_a_cache_stays_where_it_is() {
    let script = r"git init -q; printf '\357\273\277*.log\r\nout/\r\n!keep.log\r\n' > .gitignore; mkdir -p out/deep secrets
        touch a.log keep.log forced.log out/x out/deep/wanted.cfg .env secrets/key plain; git add -f forced.log";
    let pair = Pair::new(&["./.env", "secrets/"], &["*.cfg"], |dir| assert!(sh(dir, script)));
    assert_eq!(
        names(&pair.path("copy")),
        [".gitignore", "forced.log", "keep.log", "out/deep/wanted.cfg", "plain"]
    );

    pair.run(
        "cd copy; echo agent > .env; echo 1 > b.log; echo 1 > forced.log; echo plain >> .gitignore; mkdir __pycache__
         touch __pycache__/a.pyc; mkdir -p x/.GIT; touch x/.GIT/config; echo 1 > out/deep/wanted.cfg",
    );
    let written = pair.merge(&Request::default()).written;
    let written: Vec<_> = written.iter().map(|it| format!("{} {}", it.verb, it.path.display())).collect();
    assert_eq!(written, ["modified .gitignore", "modified forced.log", "modified out/deep/wanted.cfg"]);
    pair.run("cd dir; test ! -s .env; test -f secrets/key; echo secret > .env; touch secrets/new");
    assert!(pair.sync().changes.is_empty());
}

#[test]
fn nothing_is_written_through_a_symlink_or_over_what_git_ignores() {
    let pair = Pair::by_script("git init -q; echo local > .gitignore; echo mine > local; mkdir d; touch d/a");
    pair.run("rm -r dir/d; ln -s .git/hooks dir/d; cd copy; echo evil > d/pre-commit; : > .gitignore; echo agent > local");
    let before = tree(&pair.path("dir"));
    assert_eq!(conflicts(&pair.merge(&Request::default())), ["d", "local"]);
    assert_eq!(tree(&pair.path("dir")), before);
    assert!(pair.merge(&Request { markers: true, ..Request::default() }).is_done);
    pair.run("cd dir; test ! -e .git/hooks/pre-commit; test -f d~app/pre-commit; grep mine local");
}

#[test]
fn what_git_obeys_is_merged_only_by_name() {
    let pair = Pair::by_script(
        "git init -q; git config core.hooksPath tools/hooks; git config include.path ../extra; touch extra",
    );
    pair.run("cd copy; mkdir -p tools/hooks bare/refs; echo 1 | tee tools/hooks/pre-commit tools/other extra bare/HEAD bare/config bare/refs/x");
    let outcome = pair.merge(&Request::default());
    let left_out: Vec<_> = outcome.left_out.iter().map(|it| it.path.to_str().unwrap()).collect();
    assert_eq!(left_out, ["bare/HEAD", "bare/config", "extra", "tools/hooks/pre-commit"]);
    let named = |path: &str| {
        pair.merge(&Request { selection: Selection::Paths(vec![path.into()]), ..Request::default() })
    };
    assert_eq!([named("tools").written.len(), named("tools/hooks/pre-commit").written.len()], [0, 1]);
}

#[test]
fn a_conflict_that_a_sync_left_must_be_resolved_before_a_merge() {
    let pair = Pair::by_script(r"echo base > text; printf '\0' > binary");
    pair.run(r"echo person > dir/text; printf '\0p' > dir/binary; echo agent > copy/text; printf '\0a' > copy/binary");
    assert_eq!(conflicts(&pair.sync()), ["binary", "text"]);
    assert_eq!(conflicts(&pair.merge(&Request::default())), ["binary~user", "text"]);
    pair.run("cd copy; echo both > text; rm binary~user");
    assert!(pair.merge(&Request::default()).is_done);
    assert_eq!(tree(&pair.path("dir")), tree(&pair.path("copy")));
}

#[test]
fn an_undo_spares_later_edits_and_a_stale_choice_is_refused() {
    let pair =
        Pair::by_script("seq 9 > a; seq 3 > private; chmod 600 private; head -c 5000000 /dev/zero > large");
    pair.run("cd copy; sed -i s/1/agent/ a; rm private; echo x >> large");
    let shown = pair.merge(&Request { dry_run: true, ..Request::default() });
    let selection = Selection::Versions(shown.changes.iter().map(crate::Change::id).collect());
    pair.run("sed -i s/2/later/ copy/a");
    let [project, dir] = pair.sides();
    let stale = pair.merger().merge(&project, &dir, &Request { selection, ..Request::default() });
    assert!(stale.is_err_and(|fault| fault.message.contains("changed since they were shown")));

    assert!(pair.merge(&Request::default()).is_done);
    pair.run("sed -i s/9/person/ dir/a");
    assert!(pair.undo().is_done);
    pair.run("cd dir; test \"$(echo $(cat a))\" = '1 2 3 4 5 6 7 8 person'; test $(wc -c < large) = 5000000; ls -l private | grep ^-rw-------");
}

#[test]
fn a_review_points_out_what_may_run_or_lead_outside() {
    let pair =
        Pair::by_script(r#"echo '{"scripts": {"a": "b"}}' | tee package.json > composer.json; seq 20 > old"#);
    pair.run(
        r#"cd copy; mkdir -p .github/workflows .VSCode d; touch .github/workflows/ci.yml .VSCode/tasks.json; echo 1 > run; chmod +x run
        ln -s ../../x d/out; ln -s ../run d/in; echo '{"scripts": {"postinstall": "x"}}' > package.json
        echo '{"scripts": {"a": "b"}, "name": "x"}' > composer.json; mv old new; echo 21 >> new"#,
    );
    let review = pair.merger().review(&pair.sides()[0], &Selection::All, usize::MAX).unwrap();
    let line = |file: &crate::ReviewedFile| {
        format!("{} {}: {}", file.change.verb(), file.change.path.display(), file.risks.join("; "))
    };
    assert_eq!(
        review.files.iter().map(line).collect::<Vec<_>>(),
        [
            "created .VSCode/tasks.json: your editor or agent may run it",
            "created .github/workflows/ci.yml: CI runs it, with your secrets",
            "modified composer.json: ",
            "created d/in: a symlink to ../run",
            "created d/out: a symlink to ../../x, outside the folder",
            "renamed new: ",
            "modified package.json: its scripts have changed, and some run when you install",
            "created run: a new executable",
        ]
    );
    put(
        &pair.path("patch"),
        review.files.iter().flat_map(|file| file.diff.clone().unwrap()).collect::<Vec<u8>>(),
    );
    pair.run("cd dir; git apply ../patch");
    assert_eq!(tree(&pair.path("dir")), tree(&pair.path("copy")));
}

#[test]
fn a_version_left_beside_holds_a_merge_back_though_it_is_not_chosen_ignored_or_like_a_rename() {
    let binaries = r"printf '\0p' > dir/d/bin; printf '\0a' > copy/d/bin";
    for (start, edits, selection, left) in [
        ("", binaries, Selection::Paths(vec!["d/bin".into()]), "d/bin~user"),
        ("git init -q; git add .; echo d > .gitignore", binaries, Selection::All, "d/bin~user"),
        ("", "mkdir dir/n; seq 9 > dir/n/x; echo file > copy/n", Selection::All, "n~user"),
    ] {
        let pair = Pair::by_script(&format!(r"mkdir d; printf '\0' > d/bin; {start}"));
        pair.run(edits);
        pair.sync();
        let outcome = pair.merge(&Request { selection, ..Request::default() });
        assert_eq!((conflicts(&outcome), outcome.is_done), (vec![left.to_owned()], false));
    }
}

#[test]
fn git_s_settings_say_what_is_ignored_and_tracked() {
    let pair = Pair::by_script(
        "git init -q; git config include.path more; git config -f .git/more core.excludesFile '.git/my list'
         echo '*.key' > '.git/my list'; touch private.key public.key
         git config core.splitIndex true; git add -f public.key; git update-index --split-index",
    );
    assert_eq!(names(&pair.path("copy")), ["public.key"]);
}

#[test]
fn a_copy_of_part_of_a_repository_keeps_to_the_rules_above_it() {
    let pair = Pair::by_script("touch a; cd ..; git init -q; echo /dir/dist/ > .gitignore; git add dir");
    pair.run("cd copy; mkdir dist; touch dist/built new");
    pair.merge(&Request::default());
    assert_eq!(names(&pair.path("dir")), ["a", "new"]);
}
