//! What `dsh rebuild` keeps of an environment.

use std::fs;

use serde_json::json;

use crate::harness::{BUSYBOX, World};

#[test]
fn a_rebuild_replaces_only_the_set_up_commands_that_are_given_anew() {
    let world = World::new();
    let describe = |command: &str| {
        let file = json!({ "image": BUSYBOX, "postCreateCommand": command });
        world.write("app/.devcontainer/devcontainer.json", file.to_string());
    };
    // A dev container's command may be wrapped, so each is known by a word in it.
    let setup = || {
        let text = fs::read_to_string(world.path("data/projects/default/project.toml")).unwrap();
        let settings: toml::Table = text.parse().unwrap();
        let words = ["files-1", "files-2", "own-1", "own-2"];
        let commands = settings["setup"].as_array().unwrap();
        let found =
            commands.iter().filter_map(|it| words.into_iter().find(|word| it.to_string().contains(word)));
        found.collect::<Vec<_>>().join(" ")
    };
    describe("echo files-1");
    world.copy("default", &["--devcontainer", "--setup", "echo own-1", "--yes"]);
    assert_eq!(setup(), "files-1 own-1");

    describe("echo files-2");
    world.ok(&["rebuild", "default", "--setup", "echo own-2", "--yes"]);
    assert_eq!(setup(), "files-1 own-2");
    world.ok(&["rebuild", "default", "--devcontainer", "--yes"]);
    assert_eq!(setup(), "files-2 own-2");
}
