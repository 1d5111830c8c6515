//! What each release stored opens whole. The archives are data folders that those releases made.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::{BUSYBOX, World, docker, repository, run};

/// Each gets an id of its own, since containers are named by it.
fn format_1() -> World {
    let world = World::new();
    let archive = repository().join("tests/released/format-1.tar.gz");
    run(Command::new("tar").args(["--no-same-owner", "-xzf"]).arg(archive).current_dir(&world.folder)).ok();
    let id = format!("{:08x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) as u32);
    let path = world.path("data/data.json");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(&world.data_id().unwrap(), &id)).unwrap();
    world
}

#[test]
fn format_1_keeps_its_trail_files_tools_plugin_and_user() {
    let world = format_1();
    let mut client = world.serve_text();
    assert_eq!(client.sh("cat a node_modules/x/i.js ~/h"), "three\ndep\nlatest\n");
    assert_has!(client.ok("read_traces", json!({ "search": "quokka" })).text, "a quokka was here");
    assert_eq!(client.ok("twice", json!({})).text.trim(), "42");
    assert_eq!(client.ok("greet", json!({})).text.trim(), "hello");
    assert_eq!(client.ok("count_entries", json!({ "path": "." })).text, "Entries: 3");
    assert_has!(world.ok(&["user", "list"]), "ada");
    world.ok(&["audit", "verify"]);
}

#[test]
fn format_1_keeps_both_kinds_of_checkpoint() {
    let world = format_1();
    let mut client = world.serve_text();
    assert_eq!(client.sh("cat a"), "three\n");
    let listed = world.json(&["checkpoint", "--list", "--json"]);
    let ids: Vec<&Value> = listed.as_array().unwrap().iter().map(|each| &each["checkpoint_id"]).collect();
    assert_eq!(ids, ["c5", "c4", "c3", "c2", "c1"]);
    assert_has!(world.ok(&["diff", "c5"]), "-one\n+three");

    client.ok("restore_checkpoint", json!({ "checkpoint_id": "c5" }));
    assert_eq!(client.sh("cat a src/main.py ~/h"), "one\ncode\nlatest\n");
    client.ok("restore_checkpoint", json!({ "checkpoint_id": "c4" }));
    assert_eq!(client.sh("cat a ~/h; ls src"), "two\nlater\n");
    for _ in 0..21 {
        client.ok("restore_checkpoint", json!({ "checkpoint_id": "base" }));
    }
    assert_eq!(client.sh("cat a src/main.py node_modules/x/i.js ~/h"), "one\ncode\ndep\nhome\n");
}

#[test]
fn format_1_keeps_a_container_s_checkpoint() {
    let world = format_1();
    // The image that the engine had then is no part of the data folder.
    let path = world.path("data/projects/boxed/disks/2/disk.json");
    let image = format!("dsh-checkpoint:{}-released", world.data_id().unwrap());
    docker(&["tag", BUSYBOX, &image]);
    let mut disk: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    disk["image"] = json!(image);
    fs::write(path, disk.to_string()).unwrap();
    fs::remove_file(world.path("data/projects/boxed/sandbox.json")).unwrap();

    world.ok(&["restore", "base", "-p", "boxed", "--yes"]);
    assert_eq!(world.ok(&["exec", "-p", "boxed", "cat f ~/f"]), "one\none\n");
}
