//! Changed files, checkpoints, restores and forks. Saving a disk can take an engine as long as
//! reading the whole image, so those tests use a small one.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::{BACKEND, BUSYBOX, Backend, Client, Reply, World, docker, eventually};

/// Every path with its kind, mode and content.
const TREE: &str = r#"find . -mindepth 1 | sort | while IFS= read -r p; do
    if [ -L "$p" ]; then echo "$p -> $(readlink "$p")"; elif [ -d "$p" ]; then echo "$p/ $(stat -c %a "$p")"
    else echo "$p $(stat -c %a "$p") $(md5sum < "$p")"; fi; done"#;

fn changed(reply: &Reply) -> String {
    let words =
        |each: &Value| format!("{} {}", each["change"].as_str().unwrap(), each["path"].as_str().unwrap());
    reply["changed_files"].as_array().unwrap().iter().map(words).collect::<Vec<_>>().join(", ")
}

fn undo(client: &mut Client, reply: &Reply) -> Reply {
    client.call("restore_checkpoint", json!({ "checkpoint_id": reply.get("checkpoint_id") }))
}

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

    let task = client.background("sleep 0.3; echo > late");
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
pub fn parallel_commands_make_a_cause_uncertain_but_a_file_tool_is_sure() {
    let world = World::new();
    let mut client = world.serve();
    assert_eq!(client.bash("echo > alone")["changes_uncertain"], Value::Null);
    let task = client.background("while :; do echo >> log; sleep 0.01; done");
    assert_eq!(client.bash("echo > mine")["changes_uncertain"], true);
    for number in 0..10 {
        let written = client.ok("write_file", json!({ "path": format!("f{number}"), "content": "" }));
        assert_eq!(
            (changed(&written), &written["changes_uncertain"]),
            (format!("created f{number}"), &Value::Null)
        );
    }
    assert!(world.trail("default").iter().any(|[.., payload]| payload.contains("/mine")
        && payload.contains(&format!(r#""other_tasks":["{task}"]"#))));
    client.ok("cancel_task", json!({ "task_id": task }));
    assert_eq!(client.bash("echo > after")["changes_uncertain"], Value::Null);
}

#[test]
pub fn one_call_is_taken_back_and_later_work_is_spared() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("for f in a b c; do echo old > $f; done");
    let mistake = client.bash("echo bad > a; echo bad > b; rm c; mkdir d; echo bad > d/new");
    client.sh("echo later > b; echo later > d/later");

    let restored = undo(&mut client, &mistake);
    assert_eq!(changed(&restored), "modified a, created c, deleted d/new");
    assert_has!(
        restored["not_restored"],
        r#""path":"b""#,
        "changed again since",
        r#""path":"d""#,
        "files from other calls"
    );
    assert_eq!(client.sh("cat a b c d/*"), "old\nlater\nold\nlater\n");
    assert!(undo(&mut client, &mistake).is_error);

    let by_path = |paths: Value| json!({ "checkpoint_id": mistake["checkpoint_id"], "paths": paths });
    assert_has!(
        client.fails("restore_checkpoint", by_path(json!(["b", "d/later"]))),
        "d/later was not changed"
    );
    assert_has!(client.fails("restore_checkpoint", by_path(json!(["../etc"]))), "outside the workspace");
    let forced = client.ok("restore_checkpoint", by_path(json!(["./b"])));
    assert_eq!(client.sh("cat b"), "old\n");
    assert!(!undo(&mut client, &forced).is_error && !undo(&mut client, &restored).is_error);
    assert_eq!(client.sh("ls; cat a b"), "a\nb\nd\nbad\nlater\n");
    assert_has!(
        client.fails("restore_checkpoint", json!({ "checkpoint_id": "c999" })),
        "no checkpoint `c999`"
    );
}

#[test]
pub fn a_deleted_repository_comes_back_and_git_is_left_alone() {
    let world = World::unprivileged();
    world.ok(&["create", "default"]);
    world.configure("checkpoints.max_file_size = '1MiB'");
    let mut client = world.serve();
    client.sh(
        r"git init -q; head -c 3M /dev/urandom > big; git add .; git -c user.name=a -c user.email=a@b commit -qm first; git gc -q; rm big
          echo 1 > one; ln one two; printf x > $'odd\377'; mkdir -p empty shut/in; echo > shut/in/f; chmod 555 shut/in shut; ln -s /etc/passwd link",
    );
    let look = format!("git log --format=%s; git fsck; git for-each-ref; export LC_ALL=C; {TREE}");
    let before = client.sh(&look);
    let wiped = client.bash("chmod -R u+w .; rm -rf ./* .git");
    assert_has!(changed(&wiped), "deleted .git/,");
    assert_eq!(undo(&mut client, &wiped)["not_restored"], json!([]));
    assert_eq!(client.sh(&look), before);

    client.sh("ln -f one two");
    let twins = client.bash("echo 2 >> one");
    assert_eq!(changed(&twins), "modified one, modified two");
    undo(&mut client, &twins);
    assert_eq!(client.sh("cat one two; chmod -R u+w ."), "1\n1\n");
}

#[test]
pub fn edits_on_the_host_are_captured_and_a_restore_stays_in_the_workspace() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("true");
    fs::write(world.workspace("mine"), "by hand").unwrap();
    let clobbered = client.bash("echo agent > mine");
    assert_eq!(changed(&clobbered), "modified mine");
    undo(&mut client, &clobbered);
    assert_eq!(fs::read_to_string(world.workspace("mine")).unwrap(), "by hand");

    world.ok(&["stop", "default"]);
    fs::write(world.workspace("mine"), "at night").unwrap();
    let deleted = client.bash("rm mine");
    assert_eq!((changed(&deleted), &deleted["changes_uncertain"]), ("deleted mine".to_owned(), &Value::Null));
    undo(&mut client, &deleted);
    assert_eq!(client.sh("cat mine"), "at night");
    assert_has!(client.ok("list_checkpoints", json!({})).text, "changes outside any call");

    let secret = world.write("outside/f", "secret");
    client.sh("mkdir d; echo old > d/f");
    let emptied = client.bash("rm d/f");
    assert_eq!(
        changed(&client.bash(&format!("rmdir d; ln -s {} d", world.path("outside").display()))),
        "modified d"
    );
    assert_has!(undo(&mut client, &emptied).text, "no longer a folder");
    assert_eq!(fs::read_to_string(secret).unwrap(), "secret");
}

#[test]
pub fn what_was_not_saved_is_named_and_never_deleted() {
    let world = World::new();
    world.configure("checkpoints.max_file_size = '1KiB'");
    let mut client = world.serve();
    let made =
        client.bash("mkdir -p node_modules/x; echo > node_modules/x/i.js; seq 1000 > large; echo > small");
    assert_eq!(changed(&made), "created large, created node_modules/x/i.js, created small");
    assert_has!(undo(&mut client, &made)["not_restored"], "over the size", "dependency and build folders");
    assert_eq!(client.sh("ls . node_modules/x"), ".:\nlarge\nnode_modules\n\nnode_modules/x:\ni.js\n");

    let lost = client.bash("rm -r large node_modules");
    assert_eq!(lost["changes_unsaved"], 1);
    let restored = undo(&mut client, &lost);
    assert!(restored.is_error && restored.text.contains("large"), "{}", restored.text);
}

#[test]
fn storage_is_capped_and_a_whole_checkpoint_outlasts_the_others() {
    let world = World::on(Backend::Sqlite);
    world.configure("checkpoints = { max_size = '4MiB', max_count = 30 }");
    let mut client = world.serve();
    let fill = "head -c 300K /dev/urandom > f";
    client.sh(fill);
    let before = client.sh(TREE);
    client.ok("checkpoint", json!({ "label": "start" }));
    let first = client.bash(fill);
    (0..40).for_each(|_| drop(client.sh(fill)));
    assert_has!(undo(&mut client, &first).text, "Old ones are dropped");
    let (latest, last) = (client.sh(TREE), client.bash(fill));
    undo(&mut client, &last);
    assert_eq!(client.sh(TREE), latest);
    (0..100).for_each(|number| drop(client.sh(&format!("echo {number} > n"))));
    assert!(world.json(&["checkpoint", "--list", "--json"]).as_array().unwrap().len() < 65);
    client.ok("restore_checkpoint", json!({ "checkpoint_id": "start" }));
    assert_eq!(client.sh(TREE), before);

    client.sh("head -c 5M /dev/urandom > huge");
    assert_eq!(client.bash("rm huge")["changes_unsaved"], 1);
    world.ok(&["stop", "default"]);
    eventually("the keeper is gone", || world.keeper("default").is_none());
    assert!(world.path("data/projects/default/contents.db").metadata().unwrap().len() < (4 << 20) + 100_000);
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

/// A folder that only a whole checkpoint saves. A Pod's own disk is not saved.
fn on_the_disk(world: &World) -> &'static str {
    if world.backend == Backend::Kubernetes { "~/deep" } else { "/tmp" }
}

#[test]
pub fn a_whole_checkpoint_brings_back_the_disk_and_the_home_folder() {
    let world = World::new().with_image(BUSYBOX);
    let mut client = world.serve();
    let disk = on_the_disk(&world);
    let look = &format!("cat f ~/f {disk}/f; ls . ~ {disk} | grep -c extra; stat -c %a ~/f");
    client.sh(&format!("mkdir -p {disk}; for d in . ~ {disk}; do echo one > $d/f; done; chmod 640 ~/f"));
    let saved = client.ok("checkpoint", json!({ "label": "good" }));
    assert_eq!(saved.text.contains("not /tmp"), world.backend == Backend::Kubernetes);
    client.sh(&format!("for d in . ~ {disk}; do echo two > $d/f; echo > $d/extra; done; chmod 600 ~/f"));
    let task = client.background("sleep 600");

    let restored = undo(&mut client, &saved);
    assert_eq!(
        (&restored["whole"], &restored["ended_tasks"][0]["task_id"]),
        (&json!(true), &json!(task)),
        "{}",
        restored.text
    );
    assert_eq!(client.sh(look), "one\none\none\n0\n640\n");
    assert_eq!(client.call("get_task_output", json!({ "task_id": task }))["status"], "cancelled");
    assert_eq!(client.ok("project_status", json!({}))["warnings"], json!([]));
    assert!(!undo(&mut client, &restored).is_error);
    assert_eq!(client.sh(look), "two\ntwo\ntwo\n3\n600\n");

    client.ok("restore_checkpoint", json!({ "checkpoint_id": "good", "paths": ["f"] }));
    assert_eq!(client.sh(look), "one\ntwo\ntwo\n3\n600\n");
    world.ok(&["rm", "default", "--yes"]);
    assert_eq!(world.made("image"), [""; 0]);
}

#[test]
fn a_checkpoint_whose_image_is_gone_changes_nothing() {
    let world = World::new().with_image(BUSYBOX);
    let mut client = world.serve();
    let saved = client.ok("checkpoint", json!({}));
    client.sh("echo kept > f");
    docker(&["image", "rm", &world.made("image")[0]]);
    assert_has!(undo(&mut client, &saved).text, "has been removed from Docker");
    assert_eq!(client.sh("cat f"), "kept\n");
}

#[test]
pub fn a_fork_is_a_whole_and_independent_copy() {
    let image = if BACKEND.get().is_container() { format!("image = {BUSYBOX:?}") } else { String::new() };
    let world = World::new().with_settings(&format!("environment = {{ COLOUR = 'red' }}\n{image}"));
    let mut client = world.serve();
    let disk = on_the_disk(&world);
    client.sh(&format!("mkdir -p node_modules {disk}; for d in . node_modules ~ {disk}; do echo one > $d/f; done; ln -s f link; chmod 750 f"));
    client.ok(
        "create_tool",
        json!({ "name": "mine", "description": "d", "language": "shell", "source": "echo tool" }),
    );
    let before = client.sh(TREE);
    client.ok("fork_project", json!({ "new_name": "twin" }));
    assert_has!(client.fails("fork_project", json!({ "new_name": "twin" })), "exists already");
    assert_has!(client.fails("fork_project", json!({ "new_name": "../x" })), "name");
    client.sh("for d in . ~ /tmp; do echo two > $d/f; done");
    world.ok(&["rm", "default", "--yes"]);

    let in_twin = |command: &str| world.ok(&["exec", "-p", "twin", command]);
    assert_eq!(in_twin(TREE), before);
    assert_eq!(in_twin(&format!("cat f ~/f {disk}/f; echo $COLOUR")), "one\none\none\nred\n");
    assert_eq!(world.ok(&["call", "mine", "-p", "twin"]), "tool\n");
    if world.backend != Backend::Folder {
        assert_has!(world.fails(&["fork", "twin", "default"]), "still kept");
    }
    world.ok(&["rm", "twin", "--yes"]);
    assert_eq!(world.made("image"), [""; 0]);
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
        diff --git a/g b/g\nnew file mode 100755\n--- /dev/null\n+++ b/g\n@@ -0,0 +1 @@\n+new\n\\ No newline at end of file\n";
    assert_eq!(world.ok(&["diff"]), diff);
    assert_eq!(world.ok(&["diff", whole.trim()]), diff);
    assert!(world.ok(&["diff", "first", "g"]).starts_with("diff --git a/g"));

    assert_has!(world.ok(&["checkpoint", "--list"]), "whole  first", "3      sed -i");
    let latest = world.json(&["checkpoint", "--list", "--json"])[0]["checkpoint_id"].clone();
    assert_has!(world.fails(&["restore", latest.as_str().unwrap()]), "Nothing was changed");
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
pub fn any_operations_and_then_a_restore_give_back_the_tree() {
    let path = || {
        prop::collection::vec(prop::sample::select(&["a", "b", "c d", ".git"][..]), 1..4)
            .prop_map(|names| names.join("/"))
    };
    let operation = (0..13, path(), path(), 0..1000u32).prop_map(|(kind, one, other, number)| match kind {
        0 | 1 => format!("mkdir -p \"$(dirname '{one}')\"; echo {number} > '{one}'"),
        2 => format!("echo {number} >> '{one}'"),
        3 => format!(": > '{one}'"),
        4 => format!("mkdir -p '{one}'"),
        5 => format!("rm -rf '{one}'"),
        6 | 7 => format!("mv '{one}' '{other}'"),
        8 => format!("[ -f '{one}' ] && cp '{one}' '{other}'"),
        9 => format!("ln -s '{other}' '{one}'"),
        10 => format!("chmod 7{}{} '{one}'", number % 8, number / 8 % 8),
        11 => format!("rm -rf '{one}'; ln -s '{other}' '{one}'"),
        _ => format!("mv '{one}' moving; mv '{other}' '{one}'; mv moving '{other}'"),
    });
    let calls = prop::collection::vec(
        prop::collection::vec(operation, 1..8).prop_map(|lines| lines.join("\n")),
        1..4,
    );

    let world = World::new();
    let client = std::cell::RefCell::new(world.serve());
    let restored = std::cell::Cell::new(0);
    let config = Config {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&calls, |calls| {
        let client = &mut *client.borrow_mut();
        client.sh(
            "rm -rf ./* .git; mkdir -p a/b b/a; echo 1 > a/a; echo 2 > b/b; echo 3 > a/b/a; ln -s a 'c d'",
        );
        let mut done: Vec<(String, Reply)> =
            calls.iter().map(|script| (client.sh(TREE), client.bash(script))).collect();
        let (end, mut restores) = (client.sh(TREE), Vec::new());
        done.retain(|(_, reply)| !reply["checkpoint_id"].is_null());
        for (before, reply) in done.iter().rev() {
            restores.push(undo(client, reply));
            prop_assert_eq!(&client.sh(TREE), before, "{}", restores[restores.len() - 1].text);
        }
        restored.set(restored.get() + restores.len());
        restores.iter().rev().for_each(|restore| drop(undo(client, restore)));
        prop_assert_eq!(client.sh(TREE), end);
        Ok(())
    });
    outcome.unwrap();
    assert!(restored.get() > 30, "{}", restored.get());
}

#[test]
fn a_restore_destroys_nothing_that_is_written_meanwhile() {
    let world = World::on(Backend::Folder);
    let mut client = world.serve();
    client.sh("echo v1 > zz");
    let made = client.bash("mkdir many; for i in $(seq 1500); do echo > many/$i; done; echo v2 > zz");
    let call = client.begin("restore_checkpoint", json!({ "checkpoint_id": made["checkpoint_id"] }));
    // It deletes from the end, and then writes.
    while world.workspace("many/999").exists() {}
    fs::write(world.workspace("zz"), "precious").unwrap();
    client.finish(call);
    assert_eq!(client.sh("cat zz"), "precious");
}

#[test]
fn odd_files_and_a_dead_keeper_do_not_spoil_the_history() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("echo 1 > a; mkdir .git; truncate -s 1T .git/sparse; for i in $(seq 22); do n=$(printf %0200d 0); mkdir $n; cd $n; done; touch deep");
    assert_eq!(changed(&client.bash("ln a b; echo 2 >> b")), "modified a, created b");
    world.kill_keeper("default");
    fs::write(world.workspace("by-hand"), "").unwrap();
    assert_eq!(changed(&client.bash("rm b")), "deleted b");
}

#[test]
fn pruning_spares_history_that_takes_no_room_and_makes_room_for_a_file() {
    let world = World::on(Backend::Sqlite);
    world.configure("checkpoints.max_size = '10MiB'");
    let mut client = world.serve();
    for label in ["1", "two", "three"] {
        client.sh(&format!("echo {label} > f"));
        client.ok("checkpoint", json!({ "label": label }));
    }
    assert_has!(client.fails("checkpoint", json!({ "label": "c2" })), "taken for an id");
    client.sh("head -c 8700K /dev/urandom > large");
    client.ok("restore_checkpoint", json!({ "checkpoint_id": "1", "paths": ["f"] }));
    assert_eq!(client.sh("cat f"), "1\n");

    client.sh("rm large; head -c 4M /dev/urandom > new");
    client.sh("echo > g");
    let removed = client.bash("rm new");
    assert_eq!((changed(&removed), &removed["changes_unsaved"]), ("deleted new".to_owned(), &Value::Null));
}

#[test]
fn of_two_forks_to_one_name_one_wins_whole() {
    let (world, fork) = (World::on(Backend::Sqlite), json!({ "new_name": "twin" }));
    let mut client = world.serve();
    client.sh("for i in $(seq 300); do echo > $i; done");
    let calls = [(); 2].map(|()| client.begin("fork_project", fork.clone()));
    assert_eq!(calls.into_iter().filter(|call| client.finish(*call).is_error).count(), 1);
    assert_eq!(world.ok(&["exec", "-p", "twin", "ls | wc -l"]), "300\n");
}
