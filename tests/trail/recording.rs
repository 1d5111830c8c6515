//! The audit trail.

use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::{Backend, World, eventually};

#[test]
fn every_capability_call_is_recorded_intent_first() {
    let world = World::on(Backend::Native);
    let mut client = world.serve();
    client.bash("echo out; echo err >&2; exit 3");
    client.ok("write_file", json!({ "path": "a", "content": "text" }));
    client.ok("read_file", json!({ "path": "a" }));
    let trail = world.trail("default");
    let steps: Vec<String> =
        trail.iter().map(|[phase, action, _, plugin, _]| format!("{plugin} {action} {phase}")).collect();
    let expected = [
        "shell tool.call intent",
        "shell process.start intent",
        "shell process.start outcome",
        "shell process.wait event",
        "shell process.read event",
        "shell tool.call outcome",
        "files tool.call intent",
        "files files.commit intent",
        "files files.change event",
        "files files.commit outcome",
        "files tool.call outcome",
        "files tool.call intent",
        "files files.read event",
        "files tool.call outcome",
    ];
    assert_eq!(steps, expected);
    let outcome: Value = serde_json::from_str(&trail[2][4]).unwrap();
    assert_eq!(
        (&outcome["stdout"], &outcome["stderr"], &outcome["exit_code"]),
        (&json!("out\n"), &json!("err\n"), &json!(3))
    );

    assert_has!(world.ok(&["audit", "verify"]), "default: 14 entries, intact");
    let database = rusqlite::Connection::open(world.path("data/projects/default/project.db")).unwrap();
    database.execute("UPDATE trail SET payload = replace(payload, 'exit 3', 'exit 0')", []).unwrap();
    assert_has!(world.fails(&["audit", "verify", "default"]), "entry 1 has altered content");
}

#[test]
pub fn what_cannot_be_recorded_does_not_happen() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("true");
    let database = rusqlite::Connection::open(world.path("data/projects/default/project.db")).unwrap();
    let refuse = "CREATE TRIGGER broken BEFORE INSERT ON trail WHEN NEW.action != 'tool.call' BEGIN SELECT \
        RAISE(FAIL, 'disk trouble'); END";
    database.execute(refuse, []).unwrap();
    assert_has!(client.fails("bash", json!({ "command": "touch ran" })), "disk trouble");
    assert_has!(client.fails("write_file", json!({ "path": "ran", "content": "" })), "disk trouble");
    database.execute("DROP TRIGGER broken", []).unwrap();
    assert_eq!(client.sh("ls"), "");
}

#[test]
pub fn a_command_that_outlives_its_server_gets_its_outcome() {
    let world = World::new();
    let mut client = world.serve();
    client.begin(
        "bash",
        json!({ "command": "touch began; until [ -e go ]; do sleep 0.05; done; echo unseen; exit 6" }),
    );
    eventually("it runs", || world.workspace("began").exists());
    drop(client);
    std::fs::write(world.workspace("go"), "").unwrap();
    let is_outcome = |[phase, action, .., payload]: &[String; 5]| {
        phase == "outcome" && action == "process.start" && payload.contains("unseen")
    };
    eventually("the keeper records it", || world.trail("default").iter().any(is_outcome));
}

#[test]
pub fn traces_are_filtered_searched_and_paged() {
    let world = World::new();
    let mut client = world.serve();
    client.ok("write_trace", json!({ "type": "user", "text": "Wants a \"CAFÉ\" 100% done" }));
    client.bash("echo needle >&2; exit 2");
    client.ok("write_file", json!({ "path": "a", "content": "text" }));
    client.ok("write_trace", json!({ "type": "summary", "text": "Done" }));
    let mut kinds = |arguments: Value| {
        let entries = client.ok("read_traces", arguments)["entries"].clone();
        entries
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["type"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(kinds(json!({})), "summary write_file command user");
    assert_eq!(kinds(json!({ "skip": 1, "limit": 2 })), "write_file command");
    assert_eq!(kinds(json!({ "type": "note" })), "summary user");
    assert_eq!(kinds(json!({ "type": "write_file" })), "write_file");
    assert_eq!(kinds(json!({ "search": "\"café\" 100%" })), "user");
    assert_eq!(kinds(json!({ "search": "NEEDLE" })), "command");
    assert_eq!(kinds(json!({ "search": "' OR 1=1 --" })), "");

    let failure = client
        .ok("read_traces", json!({ "type": "command", "fields": ["output"], "output_max_len": 4 }))["entries"]
        [0]
    .clone();
    assert_eq!(
        (&failure["failed"], &failure["exit_code"], &failure["content"]),
        (&json!(true), &json!(2), &Value::Null)
    );
    assert!(failure["output"].as_str().unwrap().starts_with("need…"));
    assert_has!(client.fails("write_trace", json!({ "type": "agent", "text": " " })), "empty");
}
