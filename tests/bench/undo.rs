//! Undo against the size of the workspace, and whole checkpoints against starting a container.

use std::fs;

use serde_json::json;

use crate::Samples;
use crate::harness::{World, docker};

/// More than the layers that an image can have.
const ROUNDS: usize = 130;

pub fn run() {
    one_file();
    whole();
}

fn one_file() {
    let worlds = [1000, 100_000].map(|files| {
        let world = World::new();
        for number in 0..files {
            let path = world.workspace(&format!("{}/{}/{number}.txt", number % 20, number % (files / 50)));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, number.to_string()).unwrap();
        }
        world
    });
    let mut clients = worlds.each_ref().map(World::serve);
    let mut samples = [Samples::default(), Samples::default()];
    for round in 0..200 {
        for (client, samples) in clients.iter_mut().zip(&mut samples) {
            let edit = client.bash(&format!("echo edit {round} > 0/0/0.txt"));
            let undo = json!({ "checkpoint_id": edit["checkpoint_id"] });
            samples
                .extend([Samples::time(|| assert_eq!(client.ok("restore_checkpoint", undo)["restored"], 1))]);
        }
    }
    samples[0].print("U: undoing one file among 1,000", "baseline");
    samples[1].compare("The same among 100,000 files", ("U", &samples[0]), Some(2.0));
}

fn whole() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("for folder in . ~ /tmp; do seq 1000 > $folder/f; done; sudo touch /usr/share/doc/mine");
    let [start, checkpoint, fork] = Samples::in_turns(20, |kind, round| match kind {
        0 => drop(docker(&["run", "--rm", "--network=none", "dsh-default", "true"])),
        1 => drop(client.ok("checkpoint", json!({}))),
        _ => drop(client.ok("fork_project", json!({ "new_name": format!("fork-{round}") }))),
    });
    start.print("D: `docker run` of the default image", "baseline");
    checkpoint.compare("A whole checkpoint on it, with little changed", ("D", &start), Some(10.0));
    fork.compare("A fork of the same", ("D", &start), Some(10.0));

    let rounds = Samples::of(ROUNDS, |round| {
        client.sh(&format!("echo {round} > /tmp/round"));
        let saved = client.ok("checkpoint", json!({}));
        client.sh("rm /tmp/round");
        client.ok("restore_checkpoint", json!({ "checkpoint_id": saved["checkpoint_id"] }));
        assert_eq!(client.sh("cat /tmp/round"), format!("{round}\n"));
    });
    rounds.compare(&format!("A checkpoint and its restore, {ROUNDS} times over"), ("D", &start), None);
}
