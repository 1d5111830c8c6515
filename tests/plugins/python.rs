//! Python's side of the script API, and the runner that Python tools share.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::{Value, json};

use super::install;
use crate::assert_has;
use crate::harness::World;

const PLUGIN: &str = r#"
from dsh import Call, Error, Project, Verdict

def before_call(call: Call) -> Verdict | None:
    if call.tool == "write_file" and call.arguments["path"] == "locked":
        return Verdict(deny="It is locked.")

def after_call(call, dsh):
    return None

def error_of(method, *given, **named):
    try:
        method(*given, **named)
    except Error as error:
        return str(error)

def survey(args, dsh: Project):
    dsh.mkdir("a/empty")
    dsh.write_file("a/old", "one\ntwo\n")
    dsh.rename("a/old", "a/new")
    dsh.symlink("a/link", "new")
    dsh.progress("Half done")
    response = dsh.fetch(dsh.setting("url"), headers={"X-Key": dsh.env("API_TOKEN")}, body=[1])
    return {
        "list": [[entry.name, entry.kind, entry.target] for entry in dsh.list("a")],
        "stat": [dsh.stat("a/link").size, dsh.stat("a/old")],
        "search": dsh.search("^t", {"path": "a", "glob": "new"}),
        "words": dsh.exec(["printf", "%s", "$HOME; '"]).stdout,
        "options": dsh.exec("cat - new; echo $A", input="in\n", env={"A": "b c"}, cwd="a").stdout,
        "call": dsh.call("bash", {"command": "echo hi"}).stdout,
        "hooked": dsh.call("pair", {}),
        "status": [response.status, response.headers["x-twice"]],
        "request": response.body,
        "exchange": dsh.exchange(8123, "GET /a/new HTTP/1.0\r\n\r\n", timeout_ms=180_000),
        "errors": [
            error_of(dsh.exec, "ls", dir="a"),
            error_of(dsh.exec, ["ls", None]),
            error_of(dsh.exchange, 8123, "GET", timeout_ms=50),
        ],
        "failed_call": error_of(dsh.call, "read_file", {"path": "gone"}),
    }
"#;

/// Answers one request with itself.
fn mirror() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        let mut reader = BufReader::new(&stream);
        let head: Vec<String> =
            (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut request = head.join("\n") + "\n\n";
        reader.take(length.unwrap()).read_to_string(&mut request).unwrap();
        let head =
            format!("HTTP/1.1 404 No\r\nX-Twice: 1\r\nX-Twice: 2\r\ncontent-length: {}", request.len());
        (&stream).write_all(format!("{head}\r\n\r\n{request}").as_bytes()).unwrap();
    });
    address
}

#[test]
fn a_plugin_has_the_whole_api_and_hooks() {
    let mut world = World::new().patient();
    world.configure("reply_after = 1200\nplugins.build_time_limit = 1200\nplugins.hook_time_limit = 1200");
    world.variables.push(("API_TOKEN", "correct-horse-battery".to_owned()));
    let address = mirror();
    let host = format!("http:{address}");
    let capabilities = ["process", "files", "ports", "calls", "env:API_TOKEN", &host];
    let manifest = json!({
        "version": 1,
        "name": "survey",
        "capabilities": capabilities,
        "hooks": ["before_call", "after_call"],
        "settings": { "url": { "description": "What to fetch.", "default": format!("http://{address}/") } },
        "tools": [{ "name": "survey", "description": "A test." }],
    });
    world.write("survey/plugin.json", manifest.to_string());
    world.write("survey/tool.py", PLUGIN);
    let mut add = vec!["plugin", "add", "survey", "--yes", "--grant", "hooks"];
    add.extend(capabilities.iter().flat_map(|capability| ["--grant", capability]));
    world.ok(&add);
    let pair = r#"export const pair = () => [1, 2];
        export const after_call = call => call.tool === "pair" ? "A line more." : undefined;"#;
    install(
        &world,
        "pair",
        json!({ "tools": ["pair"], "hooks": ["after_call"] }),
        pair,
        &["--grant", "hooks"],
    );

    let mut client = world.serve();
    client.background("python3 -m http.server 8123 --bind 127.0.0.1");
    client.sh("until curl -so /dev/null 127.0.0.1:8123; do sleep 0.05; done");
    let reply = client.ok("survey", json!({}));
    let expected = json!({
        "list": [["empty", "folder", null], ["link", "symlink", "new"], ["new", "file", null]],
        "stat": [8, null],
        "search": { "hits": [{ "path": "a/new", "line": 2, "text": "two" }], "complete": true },
        "words": "$HOME; '",
        "options": "in\none\ntwo\nb c\n",
        "call": "hi\n",
        "hooked": [1, 2],
        "status": [404, "1, 2"],
        "errors": [
            "exec: dir is not an option. They are input, env, cwd, timeout_ms.",
            "exec: command[1] must be text.",
            "The server did not close the connection in time. Ask it to close, or raise timeout_ms.",
        ],
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(reply[field.as_str()], *value, "{field}");
    }
    assert_has!(reply.get("request"), "POST / ", "x-key: [secret API_TOKEN]", "application/json", "\n\n[1]");
    assert_has!(reply.get("exchange"), "200 OK", "\r\n\r\none\ntwo\n");
    assert_has!(reply.get("failed_call"), "gone");

    assert_has!(client.fails("write_file", json!({ "path": "locked", "content": "" })), "It is locked.");
    assert!(!world.serve_text().ok("whoami", json!({})).text.contains("survey:"));
}

#[test]
fn authored_tools_share_a_runner_unless_it_lacks_a_module() {
    let world = World::new().patient();
    world.ok(&["create", "other"]);
    let mut client = world.serve_text();
    let draft = |name: &str, project: &str, source: &str| {
        json!({
            "name": name,
            "project_name": project,
            "description": "A test.",
            "language": "python",
            "source": source,
        })
    };
    let counter = "import dataclasses, re
@dataclasses.dataclass
class Count:
    calls: int = 0
COUNT = Count()
def run(args, dsh):
    COUNT.calls += 1
    return re.sub('C', 'c', repr(COUNT))";
    let optional = "try:\n    import numpy\nexcept ImportError:\n    run = lambda args: 'plain'";
    let rare = "def run(args, dsh):\n    import wave\n    return wave.WAVE_FORMAT_PCM";
    client.ok("create_tool", draft("counter", "default", counter));
    client.ok("create_tool", draft("optional", "other", optional));
    client.ok("create_tool", draft("rare", "default", rare));

    let digests = |project: &str| -> Vec<Value> {
        let payloads = world.trail(project).into_iter().filter(|entry| entry[1] == "plugins.create");
        let payloads = payloads.map(|entry| serde_json::from_str::<Value>(&entry[4]).unwrap());
        payloads.filter_map(|payload| payload.get("digest").cloned()).collect()
    };
    let [shared, own] = digests("default").try_into().unwrap();
    assert_ne!(shared, own);
    assert_eq!(digests("other"), [shared]);

    for (source, words) in [
        ("def run(args, dsh):\n\n    return (", "tool.py:3"),
        ("\nimport numpy", "No module named 'numpy'\n    at <module> (tool.py:2)"),
        ("x = 1", "must define run(args, dsh)"),
    ] {
        assert_has!(client.fails("create_tool", draft("broken", "default", source)), words);
    }
    assert_eq!(client.ok("rare", json!({})).text, "1");
    let elsewhere = json!({ "name": "optional", "project_name": "other" });
    assert_eq!(client.ok("call_tool", elsewhere).text, "plain");
    assert_eq!(client.ok("counter", json!({})).text, "count(calls=1)");

    world.ok(&["plugin", "promote", "counter", "--yes"]);
    fs::remove_dir_all(world.path("data/projects/default/tools")).unwrap();
    assert_eq!(world.ok(&["call", "counter"]).trim(), "count(calls=1)");
}
