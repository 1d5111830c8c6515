//! An agent's side: bringing a fork's work into its parent.

use serde_json::json;

use crate::assert_has;
use crate::harness::{Backend, World, eventually};

#[test]
pub fn a_fork_is_merged_in_one_call_that_can_be_undone() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("seq 9 > a; echo 1 > b; echo 1 > gone");
    client.ok("fork_project", json!({ "new_name": "try" }));
    let fork = json!({ "project_name": "try" });
    world.agent("try", "sed -i s/1/fork/ a; rm gone; mkdir d; echo new > d/n");
    client.sh("sed -i s/9/parent/ a");
    assert_has!(client.ok("review_project", fork.clone()).get("diff"), "-1\n+fork\n", "b/d/n");
    assert_has!(client.fails("merge_project", json!({})), "neither a fork");

    let merged = client.ok("merge_project", fork.clone());
    let state = "echo $(cat a) $(ls)";
    assert_eq!(client.sh(state).trim(), "fork 2 3 4 5 6 7 8 parent a b d");
    assert_has!(world.ok(&["review", "try"]), "no unmerged changes");
    let undone = client.ok("restore_checkpoint", json!({ "checkpoint_id": merged.get("checkpoint_id") }));
    assert_eq!(client.sh(state).trim(), "1 2 3 4 5 6 7 8 parent a b gone");
    assert_eq!(world.json(&["review", "try", "--json"])["files"].as_array().unwrap().len(), 3);
    client.ok("restore_checkpoint", json!({ "checkpoint_id": undone.get("checkpoint_id") }));
    assert_has!(world.ok(&["review", "try"]), "no unmerged changes");

    world.agent("try", "echo fork > b");
    client.sh("echo parent > b");
    assert_has!(client.fails("merge_project", fork.clone()), "both have changed it");
    client.ok("merge_project", json!({ "project_name": "try", "markers": true }));
    assert_has!(client.sh("cat b"), "<<<<<<< default\nparent\n=======\nfork\n>>>>>>> try");

    assert_has!(world.run(&["rm", "default", "--yes"]).stderr, "try is a fork of default");
    client.sh("true");
    assert_has!(client.fails("merge_project", fork), "has been removed");
}

#[test]
fn a_merge_reaches_no_further_than_the_parent_s_sandbox_could() {
    let world = World::on(Backend::Native);
    world.person("git init -q; git config core.hooksPath hooks; echo 1 > a");
    world.ok(&["create", "default", "--workspace", "app"]);
    let mut client = world.serve_text();
    client.ok("fork_project", json!({ "new_name": "try" }));
    world.agent("try", "mkdir -p hooks; echo evil > hooks/pre-commit; echo 2 > a");
    assert_has!(
        client.ok("merge_project", json!({ "project_name": "try" })).text,
        "modified a",
        "Left out: hooks/pre-commit"
    );
    let named = json!({ "project_name": "try", "paths": ["hooks/pre-commit"] });
    assert_has!(client.fails("merge_project", named), "Nothing was changed");
    assert_eq!(world.person("cat a; ls -A . hooks"), "2\n.:\n.git\na\nhooks\n\nhooks:\n");

    let mut held = crate::harness::Client::connect(world.command(&["serve", "--project", "try"]));
    assert_has!(held.fails("merge_project", json!({})), "held to one project");
}

#[test]
fn a_fork_does_not_take_a_database_that_is_being_written() {
    let world = World::on(Backend::Native);
    let mut client = world.serve();
    client.sh("touch app.db; seq 2000 | xargs touch");
    let task = client.background("while :; do echo > app.db-wal; done");
    eventually("a write falls within the copy", || {
        let forked = world.run(&["fork", "default", "torn"]);
        world.run(&["rm", "torn", "--yes", "--delete-workspace"]);
        forked.stderr.contains("A program is writing to app.db")
    });
    client.ok("cancel_task", json!({ "task_id": task }));
    world.ok(&["fork", "default", "sound"]);
}
