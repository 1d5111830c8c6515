//! What is saved, what is not, and the room that it takes.

use std::fs;

use serde_json::{Value, json};

use super::{GIT, TREE, changed, restore, undo};
use crate::assert_has;
use crate::harness::{BUSYBOX, Backend, World, eventually};

#[test]
pub fn what_was_not_saved_is_named_and_never_deleted() {
    let world = World::new();
    world.configure("checkpoints = { max_file_size = '1KiB', max_size = '1MiB' }");
    let mut client = world.serve();
    let made = client.bash(
        "mkdir -p node_modules/x; echo > node_modules/x/i.js; seq 1000 > large; echo {} > package.json",
    );
    assert_eq!(changed(&made), "created large, created package.json");
    assert_eq!(made["changed_caches"], json!([{ "path": "node_modules/", "change": "created" }]));
    let restored = undo(&mut client, &made);
    assert!(
        !restored.is_error && restored["caches_not_restored"] == made["changed_caches"],
        "{}",
        restored.text
    );
    assert_eq!(client.sh("ls . node_modules/x"), ".:\nnode_modules\n\nnode_modules/x:\ni.js\n");
    undo(&mut client, &restored);
    assert_eq!(client.sh("wc -l < large"), "1000\n");

    let huge = client.bash("head -c 2M /dev/urandom > huge");
    assert_has!(undo(&mut client, &huge)["not_restored"], "would be lost for good");
    let lost = world.serve_text().bash("rm -r huge node_modules package.json").text;
    assert_has!(
        lost,
        "caches deleted: node_modules/; cannot be undone: huge: it is over the size that is saved"
    );
    let restored = restore(&mut client, lost.rsplit_once('=').unwrap().1.trim_end_matches(']'));
    assert!(restored.is_error && restored["not_restored"][0]["path"] == "huge", "{}", restored.text);
    assert_eq!(client.sh("ls"), "large\npackage.json\n");
}

#[test]
pub fn a_folder_is_left_out_on_evidence_and_never_a_file_that_git_tracks() {
    let world = World::new();
    let mut client = world.serve();
    client.sh(&format!(
        "{GIT}; mkdir -p src/venv src/node_modules src/target/debug web/node_modules/{{patched,plain}}
         for f in src/venv/a.py src/node_modules/b.js src/target/debug/c web/node_modules/{{patched,plain}}/i.js \
         web/package.json; do echo $f > $f; done
         python3 -m venv --without-pip .venv; git init -q"
    ));
    client.sh("git add -f web/node_modules/patched");
    let edit = client
        .ok("write_file", json!({ "path": "web/node_modules/plain/i.js", "content": "", "overwrite": true }));
    assert_eq!(changed(&undo(&mut client, &edit)), "modified web/node_modules/plain/i.js");
    client.sh("echo > web/node_modules/plain/other.js");

    let wiped = client.bash("rm -rf src web .venv");
    let restored = undo(&mut client, &wiped);
    assert!(!restored.is_error, "{}", restored.text);
    assert_has!(restored["caches_not_restored"], ".venv/", "web/node_modules/");
    assert_eq!(
        client.sh("find src web -type f | sort | xargs cat"),
        "src/node_modules/b.js\nsrc/target/debug/c\nsrc/venv/a.py\nweb/node_modules/patched/i.js\nweb/node_modules/plain/i.js\nweb/package.json\n"
    );
}

#[test]
fn installing_dependencies_costs_a_row_and_not_one_for_each_file() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("echo {} > package.json");
    for _ in 0..3 {
        client.sh("mkdir -p node_modules/{1..30}/lib; touch node_modules/{1..30}/lib/{1..100}.js");
        client.sh("rm -r node_modules");
    }
    let database = rusqlite::Connection::open(world.path("data/projects/default/project.db")).unwrap();
    assert_eq!(database.query_row("SELECT count(*) FROM changes", [], |row| row.get(0)), Ok(7));
}

#[test]
pub fn a_loss_in_a_mount_is_named_by_the_call_and_by_its_undo() {
    let world = World::new();
    world.write("data set/deep/rows.csv", "1");
    let world = {
        let host = world.path("data set");
        world.with_settings(&format!("mounts = [{{ host = {host:?}, container = '/workspace/data' }}]"))
    };
    let mut client = world.serve();
    let lost = client.bash("cat data/deep/rows.csv > copy; rm data/deep/rows.csv");
    assert_eq!(
        lost["unsaved_files"],
        json!([{ "path": "data/deep/rows.csv", "count": 1, "reason": "mounts are not saved" }])
    );
    let refused = undo(&mut client, &lost);
    assert!(refused.is_error);
    assert_has!(refused["not_restored"], "data/deep/rows.csv", "mounts are not saved");
    assert_eq!(client.sh("cat copy"), "1");
}

#[test]
fn a_loss_in_a_folder_that_only_root_can_read_is_named_by_the_call_and_by_its_undo() {
    let world = World::unprivileged();
    world.ok(&["create", "default"]);
    let mut client = world.serve();
    client.sh("sudo sh -c 'mkdir -p vault/deep; echo 1 | tee vault/deep/a vault/b; chmod 700 vault'");
    assert_eq!(changed(&client.bash("true")), "");
    assert_has!(client.ok("checkpoint", json!({}))["notices"], "cannot read: vault/");
    for script in ["sudo rm vault/deep/a", "sudo rm -r vault"] {
        let lost = client.bash(script);
        assert_eq!(
            lost["unsaved_files"],
            json!([{ "path": "vault/", "count": 1, "reason": "dsh could not read it" }])
        );
        let refused = undo(&mut client, &lost);
        assert!(refused.is_error && refused["not_restored"][0]["path"] == "vault/", "{}", refused.text);
    }
}

#[test]
pub fn a_checkpoint_holds_large_files_and_stays_until_it_is_dropped() {
    let world = World::new().with_image(BUSYBOX);
    let size = if matches!(world.backend, Backend::Docker | Backend::Native) { "40M" } else { "3M" };
    if !matches!(world.backend, Backend::Docker | Backend::Native) {
        world.configure("checkpoints.max_file_size = '1MiB'");
    }
    let mut client = world.serve();
    let before = client.sh(&format!("head -c {size} /dev/urandom > app.db; md5sum app.db"));
    let base = client.ok("checkpoint", json!({ "label": "base" }));
    for damage in ["rm app.db", "echo >> app.db"] {
        assert_eq!(client.bash(damage)["changes_unsaved"], Value::Null);
        assert!(!restore(&mut client, "base").is_error);
        assert_eq!(client.sh("md5sum app.db"), before);
    }
    assert_has!(client.fails("checkpoint", json!({ "label": "a", "drop": "base" })), "not both");
    assert_has!(client.fails("checkpoint", json!({ "drop": "c1" })), "Only whole ones");
    assert_eq!(client.ok("checkpoint", json!({ "drop": "base" }))["dropped"], json!([base["checkpoint_id"]]));
    assert_has!(restore(&mut client, "base").text, "no checkpoint `base`");
    let id = world.ok(&["checkpoint", "again"]);
    assert_eq!(world.ok(&["checkpoint", "--drop", "again"]), format!("Dropped {}.\n", id.trim()));
}

#[test]
fn restores_push_out_no_checkpoint_that_was_asked_for() {
    let world = World::on(Backend::Sqlite);
    let mut client = world.serve();
    for label in 0..25 {
        client.sh(&format!("echo {label} > f"));
        client.ok("checkpoint", json!({ "label": format!("at {label}") }));
    }
    for _ in 0..25 {
        client.sh("echo changed > f");
        assert!(!restore(&mut client, "at 0").is_error);
        assert_eq!(client.sh("cat f"), "0\n");
    }
    assert_eq!(fs::read_dir(world.path("data/projects/default/disks")).unwrap().count(), 25 + 20);
}

#[test]
fn without_room_a_new_checkpoint_fails_and_says_how_to_make_some() {
    let world = World::on(Backend::Sqlite);
    world.configure("checkpoints = { max_size = '8MiB', max_file_size = '1MiB' }");
    let mut client = world.serve();
    let first = client.sh("head -c 5M /dev/urandom > model; md5sum model");
    client.ok("checkpoint", json!({ "label": "first" }));
    client.sh("head -c 5M /dev/urandom > model");
    assert_has!(
        client.fails("checkpoint", json!({ "label": "second" })),
        "No checkpoint was made",
        "model (5.0 MiB)",
        "drop a checkpoint",
        "(first)"
    );
    client.sh("rm model");
    restore(&mut client, "first");
    assert_eq!(client.sh("md5sum model"), first);

    client.sh("head -c 5M /dev/urandom > model");
    client.ok("checkpoint", json!({ "drop": "first" }));
    client.ok("checkpoint", json!({ "label": "second" }));
    client.sh("head -c 9500000 /dev/urandom > /tmp/junk");
    assert_has!(client.fails("checkpoint", json!({})), "no room for the sandbox's disk");
    assert_has!(restore(&mut client, "second").text, "could not be taken back", "confirm=true");
    client.ok("restore_checkpoint", json!({ "checkpoint_id": "second", "confirm": true }));
    assert_eq!(client.sh("ls /tmp"), "");
}

#[test]
fn in_a_workspace_over_the_cap_small_files_come_first_and_the_first_reply_warns() {
    let world = World::on(Backend::Folder);
    world.configure("checkpoints.max_size = '8MiB'");
    for number in 0..60 {
        let noise: Vec<u8> = (0..50_000u32).flat_map(|word| (word + number * 50_000).to_le_bytes()).collect();
        world.write(&format!("data/workspaces/default/{number}/blob"), noise);
        world.write(&format!("data/workspaces/default/{number}/source.py"), number.to_string());
    }
    let mut client = world.serve();
    assert_has!(client.bash("true")["notices"], "no room to save", "checkpoints.max_size");
    let size = |name: &str| world.path("data/projects/default").join(name).metadata().unwrap().len();
    assert!(size("contents.db") + size("contents.db-wal") < (8 << 20) + (8 << 20) / 16);
    client.sh("echo edited >> 1/source.py");
    let removed = client.bash("rm */source.py");
    assert!(removed["notices"].is_null() && !undo(&mut client, &removed).is_error);
    assert_eq!(client.sh("ls */source.py | wc -l; cat 1/source.py"), "60\n1edited\n");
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
    let latest = client.sh(TREE);
    let last = client.bash(fill);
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
fn confirming_files_in_doubt_does_not_give_up_the_disk() {
    let world = World::new();
    world.configure("checkpoints.max_size = '8MiB'");
    world.write("app/f", "one");
    world.ok(&["create", "default", "--workspace", "app", "--image", BUSYBOX]);
    let mut client = world.serve();
    client.ok("checkpoint", json!({ "label": "good" }));
    // A change is in doubt once its command has run for a second.
    client.sh("sleep 1.1; echo two > f; head -c 9500000 /dev/urandom > /tmp/junk");
    assert_has!(restore(&mut client, "good").text, "may be the work of the user");
    let confirmed = json!({ "checkpoint_id": "good", "confirm": true });
    assert_has!(client.fails("restore_checkpoint", confirmed.clone()), "could not be taken back");
    client.ok("restore_checkpoint", confirmed);
    assert_eq!(client.sh("cat f; ls /tmp"), "one");
}
