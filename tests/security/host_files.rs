//! What a sandbox leaves in the person's folder is harmless, and theirs to delete.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::{Backend, World, as_root, eventually, run};

fn find(world: &World, condition: &str) -> String {
    run(as_root("find").arg("app").args(condition.split(' ')).current_dir(&world.folder)).ok()
}

#[test]
fn no_set_id_file_is_left_and_the_person_owns_what_sudo_made() {
    let world = World::unprivileged();
    world.ok(&["create", "default", "--workspace", "app"]);
    run(as_root("sh")
        .args([
            "-c",
            "mkdir app/theirs; chown 77 app/theirs; install -m 4755 /dev/null app/theirs/tool; sleep 0.1",
        ])
        .current_dir(&world.folder))
    .ok();
    let mut client = world.serve();
    let foreign =
        format!("-path app/theirs -prune -o ( ! -uid {} -o -type f -perm /6000 ) -print", world.uid());
    client.sh("echo 'sudo mkdir -p deep/er; sudo touch deep/er/f' > /tmp/script; touch package.json");
    for command in [
        "cp /bin/sh own; chmod 6755 own",
        "sudo cp /bin/sh x; sudo chmod 4755 x",
        "sudo mkdir -m 700 d; sudo touch d/f",
        "sh /tmp/script",
        "sudo install -D -m 4755 /bin/sh node_modules/a/sh",
    ] {
        client.sh(command);
        assert_eq!(find(&world, &foreign), "", "{command}");
    }
    client.sh("cp /bin/sh node_modules/a/own; chmod 4755 node_modules/a/own");
    eventually("a cache is checked too", || find(&world, &foreign).is_empty());

    // A server's data is its own for as long as the sandbox runs.
    client
        .sh("sudo install -d -o 99 data; sudo -u '#99' touch data/f || sudo install -o 99 /dev/null data/f");
    assert_eq!(find(&world, &foreign), "app/data\napp/data/f\n");
    world.ok(&["stop", "default"]);
    assert_eq!(find(&world, &foreign), "");
    assert_eq!(find(&world, "-perm 4755 -o -uid 77"), "app/theirs\napp/theirs/tool\n");
}

#[test]
fn a_workspace_that_dsh_made_can_be_deleted_after_sudo() {
    let world = World::unprivileged();
    world.ok(&["exec", "sudo mkdir -p d/e; sudo touch d/e/f"]);
    world.ok(&["rm", "default", "--delete-workspace", "--yes"]);
    assert!(!world.workspace("").exists());
}

#[test]
fn neither_an_undo_nor_a_file_tool_makes_a_set_id_file() {
    let world = World::on(Backend::Native);
    world.ok(&["create", "default", "--workspace", "app"]);
    for name in ["app/deleted", "app/rewritten"] {
        fs::set_permissions(world.write(name, "theirs"), fs::Permissions::from_mode(0o4755)).unwrap();
    }
    let mut client = world.serve();
    client.ok("write_file", json!({ "path": "rewritten", "content": "mine", "overwrite": true }));
    let removal = client.bash("rm deleted");
    client.ok("restore_checkpoint", json!({ "checkpoint_id": removal["checkpoint_id"], "confirm": true }));
    assert_eq!(find(&world, "-type f -perm 755 -printf x"), "xx");
}
