//! Changed files, checkpoints, restores and forks.

mod disks;
mod kills;
mod machines;
mod others;
mod properties;
mod replies;
mod saving;
mod together;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{Client, Reply, World, run};
pub use {disks::*, kills::*, others::*, properties::*, replies::*, saving::*, together::*};

/// Lets git commit, on the host and in the sandbox.
const GIT: &str =
    "export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@b GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@b";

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
    restore(client, reply.get("checkpoint_id"))
}

fn restore(client: &mut Client, checkpoint: &str) -> Reply {
    client.call("restore_checkpoint", json!({ "checkpoint_id": checkpoint }))
}

fn undo_paths(client: &mut Client, reply: &Reply, paths: &[&str]) -> Reply {
    client.call("restore_checkpoint", json!({ "checkpoint_id": reply.get("checkpoint_id"), "paths": paths }))
}

/// On a busy machine any command may take over a second, so tests on a person's folder cannot count on none doing so.
fn confirm(client: &mut Client, reply: &Reply) -> Reply {
    client.call("restore_checkpoint", json!({ "checkpoint_id": reply.get("checkpoint_id"), "confirm": true }))
}

/// A person's own folder, which is the default project's workspace.
struct Folder<'a>(&'a World, PathBuf);

impl<'a> Folder<'a> {
    fn of(world: &'a World) -> Self {
        world.ok(&["create", "default", "--workspace", "app"]);
        Self(world, world.path("app"))
    }

    /// Runs a script there, on the host.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let mut shell = self.0.command_for("bash");
        // A `python3` on the PATH may be a version manager's script, which is slow to start.
        let script = format!(r#"python3() {{ "$DSH_TEST_PYTHON" "$@"; }}; {GIT}; {script}"#);
        run(shell.args(["-ec", &script]).current_dir(&self.1)).ok()
    }
}
