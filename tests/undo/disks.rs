//! Whole checkpoints and forks, which take in the sandbox's disk.

use serde_json::json;

use super::{TREE, restore, undo};
use crate::assert_has;
use crate::harness::engine::PrivateEngine;
use crate::harness::{BACKEND, BUSYBOX, Backend, World, docker};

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
    assert!(!client.ok("project_status", json!({}))["warnings"].to_string().contains("dsh rebuild"));
    assert!(!undo(&mut client, &restored).is_error);
    assert_eq!(client.sh(look), "two\ntwo\ntwo\n3\n600\n");

    client.ok("restore_checkpoint", json!({ "checkpoint_id": "good", "paths": ["f"] }));
    assert_eq!(client.sh(look), "one\ntwo\ntwo\n3\n600\n");
    world.ok(&["rm", "default", "--yes"]);
    assert_eq!(world.image_tags(), [""; 0]);
}

#[test]
fn a_checkpoint_whose_image_is_gone_changes_nothing() {
    let world = World::new().with_image(BUSYBOX);
    let mut client = world.serve();
    let saved = client.ok("checkpoint", json!({}));
    client.sh("echo kept > f");
    docker(&["image", "rm", &world.image_tags()[0]]);
    assert_has!(undo(&mut client, &saved).text, "has been removed from Docker");
    assert_eq!(client.sh("cat f"), "kept\n");
}

#[test]
pub fn a_fork_is_a_whole_and_independent_copy() {
    let image = if BACKEND.get().is_container() { format!("image = {BUSYBOX:?}") } else { String::new() };
    let world = World::new().with_settings(&format!("environment = {{ COLOUR = 'red' }}\n{image}"));
    let mut client = world.serve();
    let disk = on_the_disk(&world);
    client.sh(&format!(
        "mkdir -p node_modules {disk}; for d in . node_modules ~ {disk}; do echo one > $d/f; done; \
        ln -s f link; chmod 750 f"
    ));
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
    assert_eq!(world.image_tags(), [""; 0]);
}

#[test]
fn of_two_forks_to_one_name_one_wins_whole() {
    let world = World::on(Backend::Sqlite);
    let fork = json!({ "new_name": "twin" });
    let mut client = world.serve();
    client.sh("for i in $(seq 300); do echo > $i; done");
    let calls = [(); 2].map(|()| client.begin("fork_project", fork.clone()));
    assert_eq!(calls.into_iter().filter(|call| client.finish(*call).is_error).count(), 1);
    assert_eq!(world.ok(&["exec", "-p", "twin", "ls | wc -l"]), "300\n");
}

/// Every kind of change to what came with the image, and a way to see them all.
const ODD_CHANGES: &str = "
    mkdir -p /opt/a/b /opt/empty; echo deep > /opt/a/b/f; ln /opt/a/b/f /opt/twin; ln -s a /opt/link; mkfifo /opt/pipe
    chown 7:8 /opt/a/b/f; chmod 4750 /opt/a/b/f; chmod 1777 /opt/empty; printf x > /opt/$(printf 'odd\\377')
    rm /bin/yes /bin/tac /bin/od; mkdir /bin/tac; echo > /bin/od; echo > /opt/$(printf %0200d 0)";
const ODD_LOOK: &str =
    "find /opt /bin/tac /bin/od | sort | xargs stat -c '%N %F %a %u:%g %h'; cat /opt/twin; ls /bin | md5sum";

fn odd_changes_come_back(world: &World, more: &str, look: &str) {
    let mut client = world.serve();
    let pristine = client.sh("ls /bin | md5sum");
    client.ok("checkpoint", json!({ "label": "pristine" }));
    let as_root = |script: String| format!("$(command -v sudo) sh -e <<'END'\n{script}\nEND");
    client.sh(&as_root(format!("{ODD_CHANGES}\n{more}")));
    let look = as_root(format!("{ODD_LOOK}; {look}"));
    let changed = client.sh(&look);
    // The second round saves a disk that was itself loaded.
    for _ in 0..2 {
        client.ok("checkpoint", json!({ "label": "odd" }));
        assert!(!restore(&mut client, "pristine").is_error);
        assert_eq!(client.sh("ls /bin | md5sum; test ! -e /opt/a"), pristine);
        assert!(!restore(&mut client, "odd").is_error);
        assert_eq!(client.sh(&look), changed);
    }
}

#[test]
fn every_kind_of_change_to_the_image_comes_back() {
    let world = World::new();
    let more = "echo more >> /usr/share/perl5/Git.pm; mv /usr/share/git-core /usr/share/renamed; \
        rm -r /usr/include/linux/netfilter";
    let look = "tail -1 /usr/share/perl5/Git.pm; find /usr/share/renamed /usr/include/linux | sort | md5sum; \
        ls /usr/share";
    odd_changes_come_back(&world, more, look);
}

#[test]
fn the_same_holds_where_the_engine_lists_the_changes() {
    let mut world = World::unprivileged();
    let _engine = PrivateEngine::rootless(&mut world);
    world.ok(&["create", "default", "--image", BUSYBOX, "--network", "none"]);
    odd_changes_come_back(&world, "", "true");
}

#[test]
fn rounds_of_checkpoint_and_restore_pile_up_no_layers() {
    let world = World::new().with_image(BUSYBOX);
    let mut client = world.serve();
    let image = docker(&["image", "inspect", "--format", "{{.Id}}", BUSYBOX]);
    for round in 0..3 {
        client.sh(&format!("echo {round} >> /tmp/rounds"));
        let saved = client.ok("checkpoint", json!({}));
        assert!(!undo(&mut client, &saved).is_error);
        client.ok("checkpoint", json!({ "drop": saved["checkpoint_id"] }));
        assert_eq!(world.inspect("default")["Image"], image);
    }
    assert_eq!((client.sh("cat /tmp/rounds"), world.image_tags().len()), ("0\n1\n2\n".to_owned(), 3));
}

#[test]
fn a_mount_in_the_home_folder_is_neither_saved_nor_written_back() {
    let world = World::new();
    let file = world.write("keys/key", "old\n");
    let mount = format!("{{ host = '{}', container = '/home/agent/.keys' }}", world.path("keys").display());
    let world = world.with_settings(&format!("image = '{BUSYBOX}'\nmounts = [{mount}]"));
    let mut client = world.serve();
    client.sh("echo one > ~/own");
    let saved = client.ok("checkpoint", json!({}));
    client.sh("echo two > ~/own");
    std::fs::write(file, "new\n").unwrap();
    assert!(!undo(&mut client, &saved).is_error);
    assert_eq!(client.sh("cat ~/own ~/.keys/key"), "one\nnew\n");
}

#[test]
fn a_fork_that_is_rebuilt_before_it_has_started_keeps_its_home_folder() {
    let world = World::new().with_image(BUSYBOX);
    world.agent("default", "echo kept > ~/f");
    world.ok(&["fork", "default", "other"]);
    world.ok(&["rebuild", "other", "--yes"]);
    assert_eq!(world.agent("other", "cat ~/f"), "kept\n");
}
