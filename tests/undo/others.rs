//! Other people's work is not the caller's to undo.

use std::fs;

use serde_json::{Value, json};

use super::{Folder, changed, confirm, restore, undo};
use crate::assert_has;
use crate::harness::{BUSYBOX, Backend, World, eventually};

#[test]
pub fn one_call_is_taken_back_and_later_work_is_spared() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("for f in a b c; do echo old > $f; done");
    let mistake = client.bash("echo bad > a; echo bad > b; rm c; mkdir d; echo bad > d/new");
    client.sh("echo later > b; echo later > d/later");

    let restored = undo(&mut client, &mistake);
    assert_eq!(changed(&restored), "modified a, created c, deleted d/new");
    assert!(restored.is_error);
    assert_has!(restored["not_restored"], r#"[{"path":"b""#, "changed again since");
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
fn a_restore_destroys_nothing_that_is_written_meanwhile() {
    let world = World::on(Backend::Folder);
    let mut client = world.serve();
    client.sh("mkdir many; for i in $(seq 1500); do echo $i > many/$i; done; echo v1 > zz");
    let made = client.bash("rm -r many; echo v2 > zz");
    let call = client
        .begin("restore_checkpoint", json!({ "checkpoint_id": made["checkpoint_id"], "confirm": true }));
    while fs::read_dir(world.workspace("")).unwrap().count() < 2 {}
    fs::write(world.workspace("zz"), "precious").unwrap();
    client.finish(call);
    assert_eq!(client.sh("cat zz; ls -A | grep -v many"), "preciouszz\n");
}

#[test]
pub fn a_task_casts_doubt_only_while_it_is_at_work() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("touch a b");
    client.background_after("up", "sleep 600");
    assert_eq!(client.bash("rm a b")["changes_uncertain"], Value::Null);
    let made = client.bash("echo > new");
    assert!(made["changes_uncertain"].is_null() && !undo(&mut client, &made).is_error);

    let busy = client.background("while :; do echo >> log; sleep 0.01; done");
    // A very brief command is taken at its word for the files that it names.
    let mine = client.bash("echo > mine; : > log; until [ -s log ]; do sleep 0.01; done; sleep 0.02");
    assert_eq!(mine["changes_uncertain"], true);
    for number in 0..10 {
        let written = client.ok("write_file", json!({ "path": format!("f{number}"), "content": "" }));
        assert_eq!(
            (changed(&written), &written["changes_uncertain"]),
            (format!("created f{number}"), &Value::Null)
        );
    }
    assert!(world.trail("default").iter().any(|[.., payload]| payload.contains("/mine")
        && payload.contains(&format!(r#""other_tasks":["{busy}"]"#))));
    client.ok("cancel_task", json!({ "task_id": busy }));
    assert_eq!(client.bash("echo > after")["changes_uncertain"], Value::Null);
}

#[test]
fn a_server_that_only_polls_and_logs_casts_no_doubt_and_takes_no_blame() {
    let world = World::unprivileged();
    world.ok(&["create", "default"]);
    let mut client = world.serve();
    client.background("python3 -m http.server 8000");
    client.sh("touch page; until curl -s localhost:8000/page; do sleep 0.1; done; sleep 0.2");
    assert_eq!(
        client.bash("touch a b; curl -s localhost:8000/a; sleep 1.1")["changes_uncertain"],
        Value::Null
    );
    fs::write(world.workspace("by-hand"), "").unwrap();
    assert_eq!(client.bash("rm a b")["changes_uncertain"], Value::Null);
    assert_eq!(world.json(&["checkpoint", "--list", "--json"])[1]["label"], "changes outside any call");
}

#[test]
pub fn no_undo_takes_a_parallel_call_s_work_unasked() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("true");
    // None ends before all have written.
    let script =
        |number| format!("echo {number} > f{number}; until [ $(ls | wc -l) = 20 ]; do sleep 0.1; done");
    let calls: Vec<_> =
        (0..20).map(|number| client.begin("bash", json!({ "command": script(number) }))).collect();
    let replies: Vec<_> = calls.into_iter().map(|call| client.finish(call)).collect();
    for (number, reply) in replies.iter().enumerate() {
        assert_eq!(changed(reply), format!("created f{number}"));
    }
    let unsure = replies.iter().find(|reply| reply["changes_uncertain"] == true).unwrap();
    let name = unsure["changed_files"][0]["path"].as_str().unwrap();
    assert_has!(
        undo(&mut client, unsure).get("error"),
        "Nothing was restored",
        format!("\ndelete {name}\n"),
        "confirm=true"
    );
    assert_eq!(client.sh("ls | wc -l"), "20\n");
    assert_eq!(changed(&confirm(&mut client, unsure)), format!("deleted {name}"));
}

#[test]
pub fn an_edit_during_a_slow_command_survives_its_undo() {
    let world = World::new();
    let person = Folder::of(&world);
    person.sh("echo draft > notes; echo old > gone");
    let mut client = world.serve();
    let call = client.begin(
        "bash",
        json!({ "command": "touch out; until grep -q final notes; do sleep 0.1; done; sleep 1.1" }),
    );
    eventually("it runs", || person.1.join("out").exists());
    person.sh("echo final > notes");
    let slow = client.finish(call);
    assert_eq!(slow["changes_uncertain"], true);
    assert_has!(undo(&mut client, &slow).get("error"), "overwrite notes", "delete out", "confirm=true");
    assert_has!(
        world.ok(&["restore", slow.get("checkpoint_id"), "--dry-run"]),
        "may be your own work",
        "overwrite notes"
    );
    assert_eq!(person.sh("cat notes; ls"), "final\ngone\nnotes\nout\n");
    client.ok("restore_checkpoint", json!({ "checkpoint_id": slow["checkpoint_id"], "paths": ["out"] }));
    assert_eq!(person.sh("cat notes; ls"), "final\ngone\nnotes\n");

    let removal = client.bash("sleep 1.1; rm gone");
    assert_eq!(changed(&undo(&mut client, &removal)), "created gone");
}

#[test]
pub fn a_slow_command_in_a_workspace_that_dsh_made_is_undone_at_once() {
    let world = World::new();
    let mut client = world.serve();
    let slow = client.bash("sleep 1.1; touch out");
    assert_eq!(
        (changed(&undo(&mut client, &slow)), &slow["changes_uncertain"]),
        ("deleted out".to_owned(), &Value::Null)
    );
}

#[test]
fn a_whole_restore_spares_the_person_s_commits_and_edits() {
    let world = World::on(Backend::Native);
    let person = Folder::of(&world);
    person.sh(
        "git init -qb main; for f in agents mine; do echo old > $f; done; git add .; git commit -qm first",
    );
    let mut client = world.serve();
    let base = client.ok("checkpoint", json!({ "label": "base" }));
    client.sh("echo new > agents; echo > junk");
    person.sh("git checkout -qb idea; echo idea > mine; git commit -qm idea mine; echo note > notes");
    client.sh("mv notes moved");
    let history = "git fsck --no-dangling; git log --all --format=%s%d; git reflog";
    let before = person.sh(history);

    let restored = confirm(&mut client, &base);
    assert!(restored.is_error);
    assert_has!(
        restored["not_restored"],
        "the user has worked in this repository",
        r#""mine""#,
        r#""notes""#
    );
    assert_eq!(person.sh(history), before);
    assert_eq!(person.sh("ls; cat agents mine notes"), "agents\nmine\nnotes\nold\nidea\nnote\n");

    let outside = world.json(&["checkpoint", "--list", "--json"])[2]["checkpoint_id"].clone();
    assert_has!(restore(&mut client, outside.as_str().unwrap()).text, "the user");
    client.ok("restore_checkpoint", json!({ "checkpoint_id": "base", "paths": ["mine", ".git"] }));
    assert_eq!(person.sh("git fsck --no-dangling; git log --all --format=%s; cat mine"), "first\nold\n");
}

#[test]
fn the_person_s_edit_is_still_theirs_when_its_checkpoint_has_been_pruned() {
    let world = World::on(Backend::Folder);
    world.configure("checkpoints.max_count = 3");
    let mut client = world.serve();
    let base = client.ok("checkpoint", json!({}));
    client.sh("echo agent > f");
    fs::write(world.workspace("f"), "person\n").unwrap();
    client.sh("echo agent >> f");
    (0..12).for_each(|number| drop(client.sh(&format!("echo {number} > other"))));
    assert!(!client.ok("list_checkpoints", json!({})).text.contains("outside any call"));
    assert_has!(confirm(&mut client, &base)["not_restored"], "the user has changed it");
    assert_eq!(client.sh("ls; cat f"), "f\nperson\nagent\n");
}

#[test]
pub fn a_replaced_folder_is_noticed_at_the_next_call() {
    let world = World::new();
    let person = Folder::of(&world);
    if world.backend.runs_programs() {
        world.set("default", &format!("workspace = {:?}\nimage = {BUSYBOX:?}", person.1));
    }
    let mut client = world.serve();
    client.sh("echo 1 > first");
    client.background("sleep 600");
    person.sh("cd ..; mv app app.old; mkdir app; echo > app/theirs");
    let next = client.bash("ls; echo 2 > second");
    assert_eq!((next.get("stdout"), changed(&next)), ("theirs\n", "created second".to_owned()));
    assert_has!(next["notices"], "moved or replaced on the host");
    assert_eq!(person.sh("ls ../app.old"), "first\n");

    if world.backend.runs_programs() {
        world.kill_keeper("default");
    }
    person.sh("cd ..; rm -r app");
    assert_has!(client.fails("read_file", json!({ "path": "second" })), "is gone from the host");
    world.write("app/cloned", "afresh");
    assert_eq!(client.sh("cat *"), "afresh");
}
