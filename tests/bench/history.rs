//! Change tracking and the trail, against their own size.

use std::fs;

use serde_json::json;

use crate::Samples;
use crate::harness::{Backend, World};

/// Commands with their outcomes, and near the start one note with a rare word. The chain is not needed here.
pub const FILL: &str = "
    WITH RECURSIVE numbers(n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1 + 99)
    INSERT INTO trail SELECT n, n, iif(n % 2, 'outcome', 'intent'), 'process.start', printf('%08x', n / 2), NULL,
        iif(n % 2, n - 1, NULL), 'local', 'bench', 'shell', 0, hex(zeroblob(32)), hex(zeroblob(32)),
        iif(n % 2, json_object('status', 'completed', 'stdout', 'test result: ok. ' || n % 977 || ' passed'),
                   json_object('command', 'cargo test module_' || n % 500))
    FROM numbers";

pub fn run() {
    let worlds = [World::new(), World::new()];
    for number in 0..100_000 {
        let path = worlds[1].workspace(&format!("{}/{}/{number}.txt", number % 20, number % 2000));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, number.to_string()).unwrap();
    }
    let mut clients = worlds.each_ref().map(World::serve);
    let [empty, full] = Samples::in_turns(500, |kind, round| {
        assert_eq!(clients[kind].bash(&format!("echo {round} > file"))["changed_files"][0]["path"], "file");
    });
    empty.print("W: a command that writes a file, empty workspace", "baseline");
    full.compare("The same among 100,000 files", ("W", &empty), Some(1.5));

    let worlds = [10_000, 1_000_000].map(|entries| {
        let world = World::on(Backend::Sqlite);
        world.ok(&["call", "write_trace", r#"{"type": "agent", "text": "a quokka"}"#]);
        rusqlite::Connection::open(world.path("data/projects/default/project.db"))
            .unwrap()
            .execute(FILL, [entries])
            .unwrap();
        // This builds the index, as the keeper would have done along the way.
        world.ok(&["call", "read_traces", r#"{"search": "quokka"}"#]);
        world
    });
    let mut clients = worlds.each_ref().map(World::serve);
    for (letter, work, arguments, found) in
        [("N", "the newest 20", json!({}), 20), ("Q", "a rare word", json!({ "search": "quokka" }), 1)]
    {
        let [few, many] = Samples::in_turns(200, |kind, _| {
            assert_eq!(
                clients[kind].ok("read_traces", arguments.clone())["entries"].as_array().unwrap().len(),
                found
            );
        });
        few.print(&format!("{letter}: `read_traces`, {work}, 10,000 entries"), "baseline");
        many.compare("The same among 1,000,000 entries", (letter, &few), Some(2.0));
    }
}
