//! Whole jobs, from start to end.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use crate::assert_has;
use crate::harness::{World, eventually, http_get, run};

#[test]
fn the_official_client_analyses_a_csv_across_a_killed_server() {
    for (mode, revision) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let world = World::new();
        let printed = run(world.python("analyse.py").args([env!("CARGO_BIN_EXE_dsh"), mode])).ok();
        assert_eq!(printed.trim(), revision);
        assert_eq!(std::fs::read_to_string(world.workspace("total.txt")).unwrap(), "total=42");
        assert_eq!(world.made("container").len(), 1);
        assert_has!(world.ok(&["audit", "verify", "default"]), "intact");
    }
}

#[test]
pub fn the_official_client_does_the_same_over_http() {
    let world = World::new();
    for (mode, revision) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let token = world.add_user(mode);
        let server = world.serve_http(&[]);
        let mut python = world.python("analyse.py");
        python.args(["", mode, &format!("{}/mcp", server.url), &token]);
        let mut python = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let printed = BufReader::new(python.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(printed.take(2).collect::<Vec<_>>(), [revision, "kill it"]);

        let address = server.address().to_owned();
        drop(server);
        let _next = world.serve_http(&["--http", &address]);
        python.stdin.take().unwrap().write_all(b"\n").unwrap();
        assert!(python.wait().unwrap().success());
        assert_eq!(world.ok(&["--user", mode, "exec", "cat total.txt"]), "total=42");
        assert_has!(world.ok(&["--user", mode, "audit", "verify", "default"]), "intact");
    }
}

#[test]
pub fn a_web_developer_s_loop() {
    let world = World::new();
    // Other tests would take turns with it at the host's port 3000.
    world.configure("ports.allowed = []");
    let mut client = world.serve();
    let server = "const greeting = 'version one';\nrequire('http').createServer((_, \
        out) => out.end(greeting)).listen(3000, '127.0.0.1');\n";
    client.ok("write_file", json!({ "path": "app/server.js", "content": server }));
    let first = client.background("node app/server.js");
    let mut notices = String::new();
    eventually("a reply names the port", || {
        notices += &client.bash("true")["notices"].to_string();
        notices.contains("Port 3000 is listening")
    });
    let port = client.ok("list_ports", json!({}))["ports"][0]["host_port"].as_u64().unwrap() as u16;
    assert_has!(notices, format!("http://127.0.0.1:{port}"));
    assert_eq!(http_get(port).unwrap(), "version one");

    client.ok(
        "edit_file",
        json!({ "path": "app/server.js", "old_string": "'version one'", "new_string": "versionTwo" }),
    );
    client.ok("cancel_task", json!({ "task_id": first }));
    let broken = client.background("node app/server.js");
    let crash = client.call("get_task_output", json!({ "task_id": broken, "wait": true }));
    assert!(crash.is_error && crash["exit_code"] == 1);
    assert_has!(crash.get("stderr"), "ReferenceError: versionTwo is not defined");
    assert!(http_get(port).is_err());

    let patch = "*** Begin Patch\n*** Update File: app/server.js\n@@\n-const greeting = versionTwo;\n+const greeting \
        = 'version two';\n*** End Patch";
    client.ok("apply_patch", json!({ "patch": patch }));
    let fixed = client.background("node app/server.js");
    eventually("it is back at the same port", || http_get(port).is_ok_and(|page| page == "version two"));

    assert!(client.leave().success());
    assert_eq!(http_get(port).unwrap(), "version two");
    assert_eq!(world.serve().ok("get_task_output", json!({ "task_id": fixed }))["status"], "running");
}
