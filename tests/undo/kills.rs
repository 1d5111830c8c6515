//! A kill during a restore, a checkpoint or a fork leaves the old state or the new one.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{Folder, GIT, confirm, restore};
use crate::assert_has;
use crate::harness::{BUSYBOX, Backend, World};

const FILL: &str = "mkdir d; for i in $(seq 600); do seq $i 999 > d/$i; done; echo old > ~/h";
const SPOIL: &str = "for i in $(seq 600); do echo new > d/$i; done; echo new > ~/h; mkdir made";
const LOOK: &str = "ls -A . d | md5sum; cat d/* | md5sum";

fn has_name(folder: &Path, start: &str) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name().to_string_lossy().starts_with(start))
}

#[test]
pub fn a_killed_restore_leaves_old_or_new_and_a_second_try_finishes() {
    let world = World::new().with_image(BUSYBOX);
    let mut client = world.serve();
    client.sh(FILL);
    let old = client.sh(LOOK);
    let base = client.ok("checkpoint", json!({}));
    let folder = world.workspace("d");
    let is_staging = || has_name(&folder, ".dsh-restore");
    let is_renaming = || fs::read(folder.join("1")).unwrap() != b"new\n";
    for (is_whole, moment) in [
        (false, &is_staging as &(dyn Fn() -> bool + Sync)),
        (false, &is_renaming),
        (true, &is_staging),
        (true, &is_renaming),
    ] {
        let spoilt = client.bash(SPOIL);
        let new = client.sh(LOOK);
        let target = if is_whole { &base } else { &spoilt };
        let arguments = json!({ "checkpoint_id": target["checkpoint_id"], "confirm": true });
        world.kill_keeper_during(&mut client, ("restore_checkpoint", arguments), moment);
        for number in 1..=600 {
            let text = fs::read_to_string(folder.join(number.to_string())).unwrap();
            assert!(text == "new\n" || text.ends_with("999\n"), "{number}: {text}");
        }
        let found = client.sh(LOOK);
        let home = client.sh("cat ~/h");
        assert!(found == old || found == new);
        assert_eq!(home, if is_whole && found == old { "old\n" } else { "new\n" });
        let again = confirm(&mut client, target);
        assert_eq!((again.is_error, client.sh(LOOK)), (false, old.clone()), "{}", again.text);
    }
}

#[test]
fn a_restore_that_is_finished_later_spares_a_commit_made_meanwhile() {
    let world = World::on(Backend::Native);
    let person = Folder::of(&world);
    let mut client = world.serve();
    let made = client.bash(&format!(
        "{GIT}; mkdir z; touch z/{{1000..9999}}; git init -q r; cd r; echo > a; \
        git add a; git commit -qm agent"
    ));
    let arguments = json!({ "checkpoint_id": made["checkpoint_id"], "confirm": true });
    // It deletes from the end.
    world.kill_keeper_during(&mut client, ("restore_checkpoint", arguments), &|| {
        !person.1.join("z/9999").exists()
    });
    // On a busy machine the kill may come too late, and the person finds nothing to work on.
    person.sh("git init -q r; cd r; echo > b; git add b; git commit -qm person");
    let look = "cd r; git fsck; git log --format=%s; git status --short";
    let before = person.sh(look);
    client.sh("true");
    assert_eq!(person.sh(look), before);
}

#[test]
fn a_stop_waits_for_a_restore() {
    let world = World::on(Backend::Folder);
    let mut client = world.serve();
    client.sh(FILL);
    let old = client.sh(LOOK);
    let spoilt = client.bash(SPOIL);
    let call = client
        .begin("restore_checkpoint", json!({ "checkpoint_id": spoilt["checkpoint_id"], "confirm": true }));
    while !has_name(&world.workspace("d"), ".dsh-restore") && world.workspace("made").exists() {}
    world.ok(&["stop", "default"]);
    assert!(!has_name(&world.workspace("d"), ".dsh-restore") && !world.workspace("made").exists());
    assert!(!client.finish(call).is_error);
    assert_eq!(client.sh(LOOK), old);
}

#[test]
pub fn a_killed_checkpoint_or_fork_leaves_nothing_in_the_way() {
    let world = World::new().with_image(BUSYBOX);
    let mut client = world.serve();
    client.sh(FILL);
    let old = client.sh(LOOK);
    let disks = world.path("data/projects/default/disks");
    world.kill_keeper_during(&mut client, ("checkpoint", json!({ "label": "base" })), &|| {
        has_name(&disks, "staged")
    });
    client.ok("checkpoint", json!({ "label": "base" }));
    assert!(!has_name(&disks, "staged") && !restore(&mut client, "base").is_error);

    let places = ["data/workspaces", "data/stores", "data/projects"].map(|place| world.path(place));
    let is_copying = || places.iter().any(|place| has_name(place, ".arriving"));
    world.kill_keeper_during(&mut client, ("fork_project", json!({ "new_name": "twin" })), &is_copying);
    let again = client.call("fork_project", json!({ "new_name": "twin" }));
    if again.is_error {
        assert_has!(again.text, "exists already");
    }
    assert_eq!(world.ok(&["exec", "-p", "twin", LOOK]), old);
    assert!(!places.iter().any(|place| has_name(place, ".")));
}
