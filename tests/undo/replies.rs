//! What replies and the command line say of changes.

use std::fs;

use serde_json::{Value, json};

use super::changed;
use crate::assert_has;
use crate::harness::{BUSYBOX, Backend, World};

#[test]
pub fn a_reply_says_what_changed() {
    let world = World::new();
    let mut client = world.serve();
    assert_eq!(
        changed(&client.bash("mkdir -p a/b empty; echo 1 > a/b/f; echo 2 > g; echo 3 > h")),
        "created a/b/f, created empty/, created g, created h"
    );
    assert_eq!(
        changed(
            &client.bash("echo 4 >> g; mv h i; chmod 600 a/b/f; echo > gone; rm gone; echo > /tmp/x; exit 1")
        ),
        "modified a/b/f, modified g, deleted h, created i"
    );
    assert_eq!(changed(&client.ok("write_file", json!({ "path": "new/f", "content": "" }))), "created new/f");
    let unchanged = client.bash("touch g; cat i");
    assert_eq!((changed(&unchanged), &unchanged["checkpoint_id"]), (String::new(), &Value::Null));

    let many = client.bash("mkdir -p x/y; for i in $(seq 600); do echo > x/y/$i; done; rm i");
    assert_eq!(
        many["changed_files"],
        json!([{ "path": "i", "change": "deleted" }, { "path": "x/y/", "change": "created", "count": 600 }])
    );
    let recorded: String = world
        .trail("default")
        .into_iter()
        .filter(|[_, action, ..]| action == "files.change")
        .map(|[.., payload]| payload)
        .collect();
    assert!((1..=600).all(|number| {
        recorded.contains(&format!(r#"{{"path":"/workspace/x/y/{number}","change":"created"}}"#))
    }));

    let task = client.background("until [ -e /tmp/go ]; do sleep 0.05; done; echo > late");
    client.ok("write_file", json!({ "path": "/tmp/go", "content": "" }));
    assert_eq!(
        changed(&client.ok("get_task_output", json!({ "task_id": task, "wait": true }))),
        "created late"
    );
    assert_has!(
        world.serve_text().bash("rm late; echo > next").text,
        "[created next; deleted late; checkpoint_id=c"
    );
}

#[test]
fn when_saving_fails_the_reply_says_so_and_offers_no_checkpoint() {
    let world = World::on(Backend::Folder);
    let mut client = world.serve();
    client.sh("true");
    let contents = rusqlite::Connection::open(world.path("data/projects/default/contents.db")).unwrap();
    contents
        .execute(
            "CREATE TRIGGER broken BEFORE INSERT ON pieces BEGIN SELECT RAISE(ROLLBACK, 'disk trouble'); END",
            [],
        )
        .unwrap();
    let reply = client.bash("echo 1 > f");
    assert_eq!(reply["checkpoint_id"], Value::Null);
    assert_has!(reply["notices"], "cannot be undone", "disk trouble");
    contents.execute("DROP TRIGGER broken", []).unwrap();
    assert_eq!(changed(&client.bash("echo 2 > f")), "modified f");
    assert_has!(
        client.ok("read_traces", json!({ "type": "change" })).text,
        "not watching (uncertain): created /workspace/f"
    );
}

#[test]
pub fn people_review_and_undo_from_the_command_line() {
    let world = World::new().with_image(BUSYBOX);
    world.ok(&["exec", "seq 3 > f; printf '\\0' > binary"]);
    for command in ["diff", "restore"] {
        assert_has!(world.fails(&[command, "default", "c1"]), "add `-p default`");
    }
    let whole = world.ok(&["checkpoint", "first"]);
    world.ok(&["exec", "sed -i s/2/two/ f; printf new > g; chmod +x g; printf '\\0\\0' > binary"]);
    let diff = "diff --git a/binary b/binary\nBinary or large files a/binary and b/binary differ\n\
        diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n 1\n-2\n+two\n 3\n\
        diff --git a/g b/g\nnew file mode 100755\n--- /dev/null\n+++ b/g\n@@ -0,0 +1 @@\n+new\n\\ No newline at end \
        of file\n";
    assert_eq!(world.ok(&["diff"]), diff);
    assert_eq!(world.ok(&["diff", whole.trim()]), diff);
    assert!(world.ok(&["diff", "first", "g"]).starts_with("diff --git a/g"));

    assert_has!(world.ok(&["checkpoint", "--list"]), "whole  first", "3      sed -i");
    let latest = world.json(&["checkpoint", "--list", "--json"])[0]["checkpoint_id"].clone();
    assert_has!(world.fails(&["restore", latest.as_str().unwrap()]), "overwrite f", "Nothing was changed");
    assert_eq!(
        world.ok(&["restore", latest.as_str().unwrap(), "--dry-run"]),
        "It would:\n  overwrite binary\n  overwrite f\n  delete g\n"
    );
    assert_has!(
        world.ok(&["restore", latest.as_str().unwrap(), "--yes"]),
        "Paths restored: 3",
        "To take this back: dsh restore c"
    );
    assert_eq!(world.ok(&["diff", "first"]), "");
}

#[test]
pub fn a_command_or_a_copy_has_its_checkpoint_by_the_time_it_returns() {
    let world = World::new();
    let newest = || world.ok(&["checkpoint", "--list"]).lines().nth(1).unwrap_or_default().to_owned();
    // Enough that saving it takes longer than starting the next dsh.
    world.ok(&["exec", "for n in $(seq 300); do seq $n 2000 > $n; done"]);
    assert_has!(newest(), "300    for n in");
    for number in 0..300 {
        world.write(&format!("tree/{number}"), format!("{number}\n").repeat(2000));
    }
    world.ok(&["cp", world.path("tree").to_str().unwrap(), ":tree"]);
    assert_has!(newest(), "300    copy to");
}

#[test]
fn odd_files_and_a_dead_keeper_do_not_spoil_the_history() {
    let world = World::on(Backend::Native);
    let mut client = world.serve();
    client.sh(
        "echo 1 > a; mkdir .git; truncate -s 1T .git/sparse; for i in $(seq 22); do n=$(printf %0200d 0); \
        mkdir $n; cd $n; done; touch deep",
    );
    assert_eq!(changed(&client.bash("ln a b; echo 2 >> b")), "modified a, created b");
    world.kill_keeper("default");
    fs::write(world.workspace("by-hand"), "").unwrap();
    assert_eq!(changed(&client.bash("rm b")), "deleted b");
}

#[test]
fn a_test_run_s_caches_are_not_passed_off_as_source_and_hide_no_edit() {
    let world = World::on(Backend::Native);
    let mut client = world.serve_text();
    client.sh("for n in $(seq 23); do mkdir -p src/app/p$n; echo > src/app/p$n/m.py; done");
    client.sh("echo 'x = 1' > src/app/p1/m.py");
    assert_eq!(
        client.bash("python3 -m compileall -q src").text.lines().last().unwrap(),
        "[caches created: src/app/p1/__pycache__/, src/app/p10/__pycache__/, src/app/p11/__pycache__/, and more; \
         checkpoint_id=c3]"
    );
    let diff = world.run(&["diff"]);
    assert_eq!(diff.stderr, "Before and after c2 (echo 'x = 1' > src/app/p1/m.py):\n");
    assert_has!(diff.stdout, "+x = 1");
    assert_has!(world.run(&["diff", "c3"]).stderr, "no differences outside caches and .git");
    assert!(!client.bash("echo >> src/app/p1/m.py; python3 -m compileall -q src").text.contains("cache"));
}

#[test]
fn a_diff_takes_a_range() {
    let world = World::on(Backend::Sqlite);
    for script in ["echo 1 > f", "echo 2 > f", "echo 3 > f; echo > g", "echo 4 > f"] {
        world.ok(&["exec", script]);
    }
    let lines = |range: &str| {
        world
            .ok(&["diff", range, "f"])
            .lines()
            .skip_while(|line| !line.starts_with("@@"))
            .skip(1)
            .collect::<String>()
    };
    assert_eq!(["c1..c3", "c2..c3", "c3..", "c2..c2"].map(lines), ["+3", "-1+3", "-2+4", "-1+2"]);
    assert_has!(world.run(&["diff", "c2..c3"]).stderr, "From before c2 (echo 2 > f) to after c3");
    assert_has!(world.fails(&["diff", "c3..c1"]), "older one first");
    assert_has!(world.fails(&["diff", "c1..c9"]), "no checkpoint `c9`");
}
