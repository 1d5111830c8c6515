//! `make bench`: each figure beside a baseline from the same run. Arguments pick groups by name.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

#[allow(dead_code, unused_imports)]
#[path = "../harness/mod.rs"]
mod harness;

mod bulk;
mod calls;
mod copies;
mod embedded;
mod environments;
mod history;
mod hooks;
mod jobs;
mod load;
mod native;
mod proxy;
mod samples;
mod scripts;
mod soak;
mod undo;

use std::fs;

use serde_json::json;

use harness::World;
use samples::Samples;

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let groups: [(&str, fn()); 17] = [
        ("calls", calls::run),
        ("hooks", hooks::run),
        ("life", calls::life_cycle),
        ("bulk", bulk::run),
        ("search", search),
        ("virtual", embedded::run),
        ("native", native::run),
        ("history", history::run),
        ("undo", undo::run),
        ("copies", copies::run),
        ("environments", environments::run),
        ("proxy", proxy::run),
        ("tools", tools),
        ("scripts", scripts::run),
        ("jobs", jobs::run),
        ("load", load::run),
        ("soak", soak::run),
    ];
    // What a build left to write would otherwise fall on the first group.
    rustix::fs::sync();
    samples::heading();
    for (name, run) in groups {
        if wanted.iter().any(|each| each == name) || (wanted.is_empty() && name != "soak") {
            run();
        }
    }
}

fn search() {
    let world = World::new();
    let mut client = world.serve_text();
    let text: String =
        (0..60).map(|line| format!("let value_{line} = compute({line}, &mut state);\n")).collect();
    for number in 0..50_000 {
        let path = world.workspace(&format!("tree/{}/{}/{number}.rs", number % 20, number % 500));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, if number % 5000 == 0 { format!("{text}needle_{number}\n") } else { text.clone() })
            .unwrap();
    }
    let ripgrep = Samples::of(15, |_| assert_eq!(client.sh(r"rg -n 'needle_\d+' tree").lines().count(), 10));
    ripgrep.print("R: ripgrep in the sandbox, 50,000 files", "baseline");
    let query = json!({ "pattern": r"needle_\d+", "path": "tree" });
    let ours =
        Samples::of(15, |_| assert_eq!(client.ok("search_files", query.clone()).text.lines().count(), 10));
    ours.compare("`search_files`, the same tree", ("R", &ripgrep), Some(2.0));
}

fn tools() {
    let world = World::new();
    let mut client = world.serve_text();
    client.sh("true");
    let start_up = || -> Samples {
        let once = |_| {
            // Ending the server and freeing its list are no part of it.
            let mut server = None;
            let mut tools = Vec::new();
            let time = Samples::time(|| tools = server.insert(world.serve_text()).tools());
            assert!(!tools.is_empty());
            time
        };
        (0..200).map(once).collect()
    };
    let bare = start_up();
    bare.print("S: process start to `tools/list` answered", "baseline");

    let mut author = |name: &str, language: &str, source: String, expected: usize| {
        let schema = json!({
            "type": "object",
            "properties": { "path": { "type": "string", "description": "The file to look at." } },
        });
        let description = "Gives back a number that differs with every version of this tool.";
        client.ok(
            "create_tool",
            json!({
                "name": name,
                "description": description,
                "language": language,
                "source": source,
                "input_schema": schema,
            }),
        );
        assert_eq!(client.ok(name, json!({})).text.trim(), expected.to_string());
    };
    let javascript =
        Samples::of(30, |round| author("js", "javascript", format!("export default () => {round}"), round));
    javascript.print("JavaScript tool, source to first result", "");
    let shell = Samples::of(30, |round| author("sh", "shell", format!("echo {round}"), round));
    shell.print("Shell tool, source to first result", "");
    let signature =
        "pub fn run(_: serde_json::Value, _: &dsh_sdk::Project) -> dsh_sdk::Result<serde_json::Value>";
    let rust =
        Samples::of(10, |round| author("rs", "rust", format!("{signature} {{ Ok({round}.into()) }}"), round));
    rust.print(
        "Rust tool, source to first result, warm builder",
        if rust.median() <= 1500.0 { "target 1,500 ms: met" } else { "target 1,500 ms: MISSED" },
    );

    (3..200).for_each(|number| {
        author(&format!("tool_{number}"), "javascript", format!("export default () => {number}"), number)
    });
    start_up().compare("The same start-up with 200 more tools", ("S", &bare), Some(2.0));
}
