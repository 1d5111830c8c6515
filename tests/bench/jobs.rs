//! What five jobs cost an agent, in calls and in the bytes that it reads. The calls are fixed, and use no argument that an
//! earlier build lacks, so `DSH_BENCH_BASELINE` can name another `dsh` to set beside this one.

use serde_json::{Value, json};

use crate::harness::{Client, Reply, World};
use crate::samples;

/// A client that counts the text of its replies.
struct Agent {
    client: Client,
    calls: usize,
    bytes: usize,
}

type Job = fn(&World, &mut Agent);

const JOBS: [(&str, Job); 5] = [
    ("An analysis with a chart", analysis),
    ("A web application", web_application),
    ("Notes overnight", notes),
    ("Building a tool", tool),
    ("Recovering a deletion", recovery),
];

pub fn run() {
    let baseline = std::env::var("DSH_BENCH_BASELINE").ok().map(|program| measure(Some(&program)));
    for (index, (name, calls, bytes)) in measure(None).into_iter().enumerate() {
        let ratio = baseline.as_ref().map(|all| all[index].2);
        let ratio =
            ratio.map(|before| format!("{:.2} of the baseline's {before}", bytes as f64 / before as f64));
        samples::row(name, &format!("{calls} calls"), &format!("{bytes} bytes"), &ratio.unwrap_or_default());
    }
}

/// Each job, all of them, and what is read before any.
fn measure(program: Option<&str>) -> Vec<(&'static str, usize, usize)> {
    let world = || {
        let mut world = World::new();
        program.iter().for_each(|program| world.program = program.into());
        world
    };
    let mut rows = Vec::new();
    for (name, job) in JOBS {
        let world = world();
        let mut agent = Agent { client: world.serve_text(), calls: 0, bytes: 0 };
        job(&world, &mut agent);
        rows.push((name, agent.calls, agent.bytes));
    }
    rows.push(("All five", rows.iter().map(|row| row.1).sum(), rows.iter().map(|row| row.2).sum()));
    let world = world();
    let mut client = Client::spawn(world.command(&["serve"]));
    let instructions = client.initialize("2025-11-25")["instructions"].to_string().len();
    let seen =
        |tool: &Value| json!([tool["name"], tool["description"], tool["inputSchema"]]).to_string().len();
    rows.push((
        "The instructions and the tool list",
        0,
        instructions + client.tools().iter().map(seen).sum::<usize>(),
    ));
    rows
}

impl Agent {
    /// The reply must have what the agent needs for its next step.
    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value, needed: &str) -> Reply {
        let reply = self.client.call(tool, arguments);
        assert!(reply.text.contains(needed), "{needed:?} is not in: {}", reply.text);
        self.calls += 1;
        self.bytes += reply.text.len();
        reply
    }

    #[track_caller]
    fn bash(&mut self, command: &str, needed: &str) -> Reply {
        self.call("bash", json!({ "command": command }), needed)
    }

    fn begin(&mut self, needed: &str) {
        self.call("start_project", json!({}), needed);
    }

    fn end(&mut self, summary: &str) {
        self.call("write_trace", json!({ "type": "summary", "text": summary }), "recorded");
    }
}

fn analysis(world: &World, agent: &mut Agent) {
    world.ok(&["create", "default", "--example", "data-analysis"]);
    let row = |day: usize| {
        format!(
            "2026-{:02}-{:02},station-{},{}.{}\n",
            day % 12 + 1,
            day % 28 + 1,
            day % 7,
            day % 31,
            day % 10
        )
    };
    world.write(
        "data/workspaces/default/year.csv",
        "date,station,mm\n".to_owned() + &(0..20_000).map(row).collect::<String>(),
    );
    agent.begin("AGENTS.md");
    agent.call("read_file", json!({ "path": "AGENTS.md" }), "analyse.py");
    agent.call("read_file", json!({ "path": "year.csv" }), "date,station,mm");
    agent.call("read_file", json!({ "path": "analyse.py" }), "import");
    agent.bash(
        "awk -F, 'NR > 1 { mm[$2] += $3 } END { for (s in mm) print s, mm[s] }' year.csv | sort",
        "station-6",
    );
    agent.bash("python3 analyse.py", "rainfall.png");
    agent.call("read_file", json!({ "path": "out/rainfall.png" }), "image/png");
    agent.end("Totals by station are done, and the chart is out/rainfall.png.");
}

fn web_application(world: &World, agent: &mut Agent) {
    world.ok(&["create", "default", "--example", "web-app"]);
    for number in 0..60 {
        let line = |step| {
            format!(
                "export const view{step} = (request) => render(request.items, {{ id: request.params.id }});\n"
            )
        };
        world.write(
            &format!("data/workspaces/default/views/page{number}.js"),
            (0..4).map(line).collect::<String>(),
        );
    }
    agent.begin("AGENTS.md");
    agent.bash("node --test", "# fail 1");
    agent.call("search_files", json!({ "pattern": r"\bid\b" }), "Narrow");
    agent.call("read_file", json!({ "path": "todos.js" }), "size + 1");
    let fix = "(this.lastId = (this.lastId ?? 0) + 1)";
    agent.call(
        "edit_file",
        json!({ "path": "todos.js", "old_string": "this.#items.size + 1", "new_string": fix }),
        "Replaced",
    );
    agent.bash("node --test", "# fail 0");
    agent.call("bash", json!({ "command": "node server.js", "run_in_background": true }), "task_id");
    agent.bash("until curl -s localhost:3000; do sleep 0.1; done", "To do");
    agent.call("list_ports", json!({}), "http://");
    agent.end("Ids are unique now. The server runs on port 3000.");
}

fn notes(world: &World, agent: &mut Agent) {
    world.ok(&["create", "default", "--example", "research-notes"]);
    agent.begin("AGENTS.md");
    agent.call("read_file", json!({ "path": "questions.md" }), "[ ]");
    for number in 1..=5 {
        let text = format!(
            "Source {number} says that the effect is small, and names two studies that disagree about its cause."
        );
        agent.call("write_file", json!({ "path": format!("notes/{number}.md"), "content": text }), "Wrote");
        agent.call("write_trace", json!({ "type": "agent", "text": text }), "recorded");
    }
    agent.end("Five sources are read. The second question is next.");
    world.ok(&["stop", "default"]);
    agent.client = world.serve_text();
    agent.begin("second question");
    agent.call("read_traces", json!({ "search": "studies" }), "Source 1");
}

fn tool(world: &World, agent: &mut Agent) {
    let line = |number| {
        format!(
            "2026-03-01T10:00:00Z {} request {number} served\n",
            if number % 500 == 0 { "ERROR" } else { "INFO" }
        )
    };
    world.write("data/workspaces/default/app.log", (1..=5000).map(line).collect::<String>());
    agent.begin("default");
    agent.bash("cat app.log", "request 5000");
    agent.call("describe_tools", json!({}), "read_file(path)");
    let source = "export default (args, dsh) => dsh.read_file(args.path).split('\\n').filter(line => line.includes('ERROR')).length";
    let draft = json!({ "name": "errors", "description": "Count a log's errors.", "language": "javascript", "source": source });
    agent.call("create_tool", draft, "Registered");
    agent.call("errors", json!({ "path": "app.log" }), "10");
    agent.end("The tool `errors` counts a log's errors.");
}

fn recovery(world: &World, agent: &mut Agent) {
    for number in 0..300 {
        world.write(&format!("data/workspaces/default/src/module{}/file{number}.py", number % 20), "pass\n");
    }
    agent.begin("default");
    agent.bash("rm -r src", "checkpoint_id=c1");
    agent.call("list_checkpoints", json!({}), "rm -r src");
    agent.call("restore_checkpoint", json!({ "checkpoint_id": "c1" }), "Restored");
    agent.bash("find src -type f | wc -l", "300");
    agent.end("src was deleted by mistake, and is back.");
}
