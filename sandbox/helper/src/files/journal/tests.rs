use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::*;

fn tree(root: &Path) -> BTreeMap<PathBuf, String> {
    let entries = ignore::WalkBuilder::new(root).standard_filters(false).build().skip(1);
    let paths = entries.map(|entry| entry.unwrap().into_path());
    paths
        .map(|path| (path.strip_prefix(root).unwrap().into(), fs::read_to_string(&path).unwrap_or_default()))
        .collect()
}

#[test]
fn one_file_that_is_cut_off_leaves_nothing_behind() {
    let root = tempfile::tempdir().unwrap();
    let state = tempfile::tempdir().unwrap();
    let journal = Journal::new(state.path().into());
    let path = root.path().join("file");
    // Its longer name stays in the note, behind the next.
    journal.run(&[Step::new(Method::Create, root.path().join("a/../file"), None, None, b"old")]).unwrap_err();
    journal.run(&[Step::new(Method::Create, path.clone(), None, None, b"old")]).unwrap();
    let old = tree(root.path());
    let step = Step::new(Method::Replace, path.clone(), path.metadata().ok().as_ref(), None, b"new");
    journal.swap(&[step], &mut || Err(Fault::failed("killed"))).unwrap_err();
    assert_eq!(tree(root.path()).len(), 2);
    journal.recover().unwrap();
    assert_eq!(tree(root.path()), old);
    assert_eq!(tree(state.path()), BTreeMap::new());
}

#[test]
fn the_backup_for_an_overwrite_is_private() {
    let root = tempfile::tempdir().unwrap();
    let journal = Journal::new(root.path().into());
    let path = root.path().join("file");
    fs::write(&path, "old").unwrap();
    let steps = [Step::new(Method::Overwrite, path, None, None, b"new")];
    let placed = journal.place("tag", &steps);
    placed[0].stage().unwrap();
    assert_eq!(placed[0].backup.metadata().unwrap().mode() & 0o777, 0o600);
}

/// Stops a commit of every kind of step at each point in turn, as a kill would.
#[test]
fn recovery_leaves_the_old_files_or_the_new_ones() {
    let new = [
        ("appended", "old+"),
        ("folder", ""),
        ("folder/created", "+"),
        ("overwritten", "+"),
        ("replaced", "+"),
        ("was-file", ""),
        ("was-file/inner", "+"),
        ("was-folder", "+"),
    ];
    let new: BTreeMap<PathBuf, String> = new.map(|(name, text)| (name.into(), text.into())).into();
    let mut outcomes = Vec::new();
    for stop_at in 0.. {
        let root = tempfile::tempdir().unwrap();
        let state = tempfile::tempdir().unwrap();
        let steps = [
            (Method::Replace, "replaced"),
            (Method::MakeFolder, "folder"),
            (Method::Create, "folder/created"),
            (Method::Overwrite, "overwritten"),
            (Method::Delete, "deleted"),
            (Method::Append, "appended"),
            (Method::Delete, "was-file"),
            (Method::MakeFolderLate, "was-file"),
            (Method::Create, "was-file/inner"),
            (Method::Delete, "was-folder/inner"),
            (Method::Delete, "was-folder"),
            (Method::Create, "was-folder"),
        ]
        .map(|(method, name)| {
            let path = root.path().join(name);
            if !matches!(method, Method::MakeFolder | Method::Create) && !path.exists() {
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(&path, "old").unwrap();
            }
            let beside = (name == "was-file/inner").then(|| root.path().join("was-file"));
            let old = path.metadata().ok().filter(|_| method != Method::Create);
            Step::new(method, path, old.as_ref(), None, b"+").staged_beside(beside)
        });
        let old = tree(root.path());
        let journal = Journal::new(state.path().into());
        let mut passed = 0..;
        let mut kill_point =
            || if passed.next() == Some(stop_at) { Err(Fault::failed("killed")) } else { Ok(()) };
        let finished = journal.attempt(&steps, &mut kill_point).is_ok();

        journal.recover().unwrap();
        let recovered = tree(root.path());
        assert!(recovered == old || recovered == new, "stopped at {stop_at}: {recovered:?}");
        assert_eq!(tree(state.path()), BTreeMap::new());
        outcomes.push(recovered == new);
        if finished {
            break;
        }
    }
    assert_eq!(outcomes, [[false; 26].as_slice(), &[true; 2]].concat());
}

#[test]
fn recovery_leaves_what_is_renamed_whole_under_one_name() {
    let new = [("made", ""), ("made/home", ""), ("made/home/inner", "folder/inner"), ("replaced", "file")];
    let new: BTreeMap<PathBuf, String> = new.map(|(name, text)| (name.into(), text.into())).into();
    for stop_at in 0.. {
        let root = tempfile::tempdir().unwrap();
        let state = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        fs::create_dir(path("folder")).unwrap();
        ["file", "folder/inner", "replaced"].iter().for_each(|name| fs::write(path(name), name).unwrap());
        let old = tree(root.path());
        let steps = [
            Step::new(Method::Delete, path("replaced"), None, None, &[]),
            Step::rename(path("file"), path("replaced")),
            Step::new(Method::MakeFolder, path("made"), None, None, &[]),
            Step::rename(path("folder"), path("made/home")),
        ];
        let journal = Journal::new(state.path().into());
        let mut passed = 0..;
        let mut kill_point =
            || if passed.next() == Some(stop_at) { Err(Fault::failed("killed")) } else { Ok(()) };
        let finished = journal.attempt(&steps, &mut kill_point).is_ok();
        let is_done = state.path().join(DONE).exists();

        journal.recover().unwrap();
        assert_eq!(&tree(root.path()), if is_done { &new } else { &old }, "stopped at {stop_at}");
        if finished {
            break;
        }
    }
}

#[test]
fn a_journal_from_before_renames_is_recovered() {
    let root = tempfile::tempdir().unwrap();
    let state = tempfile::tempdir().unwrap();
    let step = serde_json::json!({ "method": "Delete", "path": root.path().join("file"), "old": null });
    fs::write(state.path().join(APPLYING), serde_json::json!({ "tag": "1", "steps": [step] }).to_string())
        .unwrap();
    fs::write(root.path().join(".dsh-1-0.old"), "old").unwrap();
    Journal::new(state.path().into()).recover().unwrap();
    assert_eq!(tree(root.path()), [("file".into(), "old".into())].into());
}
