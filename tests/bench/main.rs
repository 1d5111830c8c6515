//! `make bench`: each figure beside a baseline from the same run. Arguments pick groups by name.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

#[allow(dead_code, unused_imports)]
#[path = "../harness/mod.rs"]
mod harness;

mod embedded;
mod history;

use std::fs;
use std::time::Instant;

use bollard::Docker;
use bollard::exec::{CreateExecOptions, StartExecResults};
use futures_util::TryStreamExt;
use serde_json::json;

use harness::{Client, World};

/// Milliseconds, sorted.
struct Samples(Vec<f64>);

impl Samples {
    /// The first round warms up and is not counted.
    fn of(rounds: usize, mut work: impl FnMut(usize)) -> Self {
        let time = |round| {
            let started = Instant::now();
            work(round);
            started.elapsed().as_secs_f64() * 1000.0
        };
        let mut samples: Vec<f64> = (0..=rounds).map(time).skip(1).collect();
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }

    /// Of several kinds of work that take turns, so that a slow spell of the machine falls on all alike.
    fn in_turns<const N: usize>(rounds: usize, mut work: impl FnMut(usize, usize)) -> [Self; N] {
        const TURNS: usize = 10;
        let mut all = [(); N].map(|()| Vec::new());
        for turn in 0..TURNS {
            for (kind, samples) in all.iter_mut().enumerate() {
                let each = rounds / TURNS;
                samples.extend(Self::of(each, |round| work(kind, turn * (each + 1) + round)).0);
            }
        }
        all.map(|mut samples| {
            samples.sort_by(f64::total_cmp);
            Self(samples)
        })
    }

    fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    fn print(&self, work: &str, comparison: &str) {
        let p99 = self.0[(self.0.len() * 99).div_ceil(100) - 1];
        println!("| {work:<56} | {:>5} | {:>9.2} | {p99:>9.2} | {comparison} |", self.0.len(), self.median());
    }

    /// `most` is the target, as a multiple of the baseline.
    fn compare(&self, work: &str, (name, baseline): (&str, &Self), most: Option<f64>) {
        let relative = |ratio: f64| {
            if ratio < 0.5 { format!("{name}/{:.1}", 1.0 / ratio) } else { format!("{ratio:.2} {name}") }
        };
        let ratio = self.median() / baseline.median();
        let verdict = most.map(|most| {
            format!("; target {}: {}", relative(most), if ratio <= most { "met" } else { "MISSED" })
        });
        self.print(work, &(relative(ratio) + &verdict.unwrap_or_default()));
    }
}

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wants = |group: &str| wanted.is_empty() || wanted.iter().any(|name| name == group);
    let world = World::new();
    let mut client = world.serve_text();
    client.sh("true");

    println!(
        "| {:<56} | {:>5} | {:>9} | {:>9} | Median, relative |\n|---|--:|--:|--:|---|",
        "Work", "Runs", "Median ms", "p99 ms"
    );
    let exec = engine_exec(&world.container("default"));
    exec.print("E: one Docker Engine exec of `echo hi`", "baseline");
    if wants("calls") {
        calls(&mut client, &exec);
    }
    if wants("search") {
        search(&world, &mut client);
    }
    if wants("virtual") {
        embedded::run();
    }
    if wants("history") {
        history::run();
    }
    if wants("tools") {
        tools(&world, &mut client, &exec);
    }
}

/// Create, start, read to the end and fetch the exit code, over a connection that is already open.
fn engine_exec(container: &str) -> Samples {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let docker = Docker::connect_with_defaults().unwrap();
    let once = async || {
        let options = CreateExecOptions {
            cmd: Some(vec!["bash", "-c", "echo hi"]),
            attach_stdout: Some(true),
            ..Default::default()
        };
        let id = docker.create_exec(container, options).await.unwrap().id;
        let StartExecResults::Attached { output, .. } = docker.start_exec(&id, None).await.unwrap() else {
            unreachable!()
        };
        assert_eq!(output.map_ok(|part| part.to_string()).try_collect::<String>().await.unwrap(), "hi\n");
        docker.inspect_exec(&id).await.unwrap();
    };
    Samples::of(40, |_| runtime.block_on(once()))
}

fn calls(client: &mut Client, exec: &Samples) {
    Samples::of(1000, |_| assert_eq!(client.sh("echo hi"), "hi\n")).compare(
        "`bash`, `echo hi`",
        ("E", exec),
        Some(1.0 / 15.0),
    );
    let write =
        json!({ "path": "file", "content": "filler line\n".repeat(341) + "round 0.", "overwrite": true });
    Samples::of(500, |_| drop(client.ok("write_file", write.clone()))).compare(
        "`write_file`, 4 KB",
        ("E", exec),
        None,
    );
    let edit = |round: usize| json!({ "path": "file", "old_string": format!("round {round}."), "new_string": format!("round {}.", round + 1) });
    Samples::of(500, |round| drop(client.ok("edit_file", edit(round)))).compare(
        "`edit_file`, 4 KB",
        ("E", exec),
        None,
    );
}

fn search(world: &World, client: &mut Client) {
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

fn tools(world: &World, client: &mut Client, exec: &Samples) {
    let start_up = || Samples::of(60, |_| assert!(!world.serve_text().tools().is_empty()));
    let bare = start_up();
    bare.print("S: process start to `tools/list` answered", "baseline");

    let mut author = |name: &str, language: &str, source: String, expected: usize| {
        let schema = json!({ "type": "object", "properties": { "path": { "type": "string", "description": "The file to look at." } } });
        let description = "Gives back a number that differs with every version of this tool.";
        client.ok("create_tool", json!({ "name": name, "description": description, "language": language, "source": source, "input_schema": schema }));
        assert_eq!(client.ok(name, json!({})).text.trim(), expected.to_string());
    };
    let javascript =
        Samples::of(30, |round| author("js", "javascript", format!("export default () => {round}"), round));
    javascript.compare("JavaScript tool, source to first result", ("E", exec), Some(1.0));
    let shell = Samples::of(30, |round| author("sh", "shell", format!("echo {round}"), round));
    shell.compare("Shell tool, source to first result", ("E", exec), Some(1.0));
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
