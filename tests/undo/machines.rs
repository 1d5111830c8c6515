//! Undo where a machine does not keep its word: on a shared file system, and after a power cut.

use std::fs;

use serde_json::json;

use crate::harness::{Backend, World, as_root, eventually, run};

#[test]
fn what_is_written_to_a_share_from_elsewhere_is_saved() {
    struct Share(std::path::PathBuf);
    impl Drop for Share {
        fn drop(&mut self) {
            run(as_root("umount").arg("--lazy").arg(&self.0));
        }
    }
    let world = World::on(Backend::Sqlite);
    world.write("server/old", "");
    let share = Share(world.path("share"));
    fs::create_dir(&share.0).unwrap();
    run(as_root("bindfs").arg(world.path("server")).arg(&share.0)).ok();
    world.ok(&["create", "default", "--workspace", "share"]);
    let mut client = world.serve();
    client.sh("true");

    world.write("server/new", "from elsewhere");
    let removal = client.bash("rm new");
    client.ok("restore_checkpoint", json!({ "checkpoint_id": removal["checkpoint_id"] }));
    assert_eq!(fs::read_to_string(world.path("server/new")).unwrap(), "from elsewhere");
}

#[test]
fn a_file_whose_saved_content_was_lost_is_saved_again() {
    let world = World::on(Backend::Folder);
    world.ok(&["exec", "echo precious > file"]);
    world.ok(&["stop", "default"]);
    eventually("the keeper is gone", || world.keeper("default").is_none());
    let contents = rusqlite::Connection::open(world.path("data/projects/default/contents.db")).unwrap();
    assert_eq!(contents.execute("DELETE FROM pieces", []), Ok(1));
    drop(contents);

    let mut client = world.serve();
    let removal = client.bash("rm file");
    client.ok("restore_checkpoint", json!({ "checkpoint_id": removal["checkpoint_id"] }));
    assert_eq!(client.sh("cat file"), "precious\n");
}
