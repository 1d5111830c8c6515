//! 100,000 mixed calls. Whatever is still growing once every limit has been reached is a leak.

use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::bulk::processes;
use crate::harness::{self, Client, World, docker, memory_kib};
use crate::samples::{row, verdict};

const CALLS: usize = 100_000;
const WARM_UP: usize = 30_000;

pub fn run() {
    let world = World::new();
    world.configure("trail.max_size = '8MiB'\ncheckpoints = { max_count = 500, max_size = '8MiB' }");
    let mut client = world.serve();
    client.ok(
        "create_tool",
        json!({
            "name": "own",
            "description": "d",
            "language": "javascript",
            "source": "export default (_, dsh) => dsh.read_file('file')",
        }),
    );
    (0..WARM_UP).for_each(|number| call(&mut client, number));
    let before = figures(&world, &client);
    (WARM_UP..CALLS).for_each(|number| call(&mut client, number));
    let mut leaks = false;
    for ((what, slack, before), (_, _, after)) in before.into_iter().zip(figures(&world, &client)) {
        let is_flat = after <= before + slack;
        row(
            &format!("Soak: {what}"),
            &after.to_string(),
            "",
            &format!("{before} after {WARM_UP} calls; {}", verdict("flat", is_flat)),
        );
        leaks |= !is_flat;
    }
    world.ok(&["audit", "verify"]);
    assert!(!leaks);
}

fn call(client: &mut Client, number: usize) {
    let (tool, arguments) = match number % 10 {
        0 => {
            ("write_file", json!({ "path": "file", "content": format!("round {number}"), "overwrite": true }))
        }
        1 => ("edit_file", json!({ "path": "file", "old_string": "round", "new_string": "turn" })),
        2 => ("read_file", json!({ "path": "file" })),
        3 => ("bash", json!({ "command": format!("cd /tmp; export N={number}") })),
        4 => ("bash", json!({ "command": format!("echo {number} > made; cat made"), "session_id": "named" })),
        5 => ("bash", json!({ "command": "true", "run_in_background": true })),
        6 => ("search_files", json!({ "pattern": "turn" })),
        7 => ("own", json!({})),
        8 => ("read_traces", json!({ "limit": 3 })),
        _ => ("list_ports", json!({})),
    };
    client.ok(tool, arguments);
}

/// Each with how much it may vary.
fn figures(world: &World, client: &Client) -> [(&'static str, u64, u64); 7] {
    // The keeper prunes by the clock.
    std::thread::sleep(Duration::from_secs(15));
    let all = [vec![client.pid(), world.keeper("default").unwrap()], processes(world, "dsh-helper daemon")]
        .concat();
    let count = |folder: &str| {
        all.iter().map(|pid| fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap().count() as u64).sum()
    };
    let number = |du: String| du.split_whitespace().next().unwrap().parse().unwrap();
    let on_host = |options: &[&str]| {
        number(harness::run(Command::new("du").arg("-sk").args(options).arg(world.path("data"))).ok())
    };
    let beside_trail = on_host(&["--exclude=project.db*"]);
    let in_use = "SELECT (page_count - freelist_count) * page_size / 1024 \
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let trail = rusqlite::Connection::open(world.path("data/projects/default/project.db")).unwrap();
    [
        (
            "memory of server, keeper and helper, KiB",
            4096,
            all.iter().map(|pid| memory_kib(*pid, "RssAnon")).sum(),
        ),
        ("their descriptors", 4, count("fd")),
        ("processes in the container", 1, processes(world, "").len() as u64),
        (
            "what the trail's database holds, KiB",
            4096,
            trail.query_row(in_use, [], |row| row.get::<_, u32>(0)).unwrap().into(),
        ),
        // They keep the size of their fullest moment, and the log alone may have 32 MiB.
        ("its file and its log, KiB", 32 << 10, on_host(&[]) - beside_trail),
        ("the rest of the data folder, KiB", 2048, beside_trail),
        (
            "the helper's volume, KiB",
            512,
            number(docker(&["exec", &world.container("default"), "du", "-sk", "/.dsh"])),
        ),
    ]
}
