//! MCP itself.

use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::{Backend, Client, World, eventually, fixtures, repository, run};

#[test]
fn the_tool_list_is_small_plain_and_needs_no_engine() {
    let mut world = World::new();
    world.variables.push(("DOCKER_HOST", "unix:///nonexistent".to_owned()));
    let tools = json!(world.serve().tools());
    assert!(tools.to_string().len() < 16_000);
    for forbidden in ["$ref", "$defs", "$schema", "oneOf", "anyOf", "allOf", "\"type\":["] {
        assert!(!tools.to_string().contains(forbidden), "{forbidden}");
    }
    assert_eq!(world.json(&["tools", "--json"]), tools);
    insta::assert_snapshot!(
        tools.as_array().unwrap().iter().map(|tool| format!("{tool}\n")).collect::<String>()
    );
}

#[test]
fn every_revision_is_spoken() {
    let world = World::on(Backend::Sqlite);
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut client = Client::spawn(world.command(&["serve"]));
        let hello = client.initialize(revision);
        assert_eq!(
            (&hello["protocolVersion"], &hello["serverInfo"]["name"]),
            (&json!(revision), &json!("dsh"))
        );
        let reply = client.bash("echo hi");
        assert_eq!(
            reply.result,
            json!({ "content": [{ "type": "text", "text": "hi\n" }], "isError": false })
        );
        assert!(client.leave().success());
    }

    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let mut client = Client::spawn(world.command(&["serve", "--replies", "json"]));
    client.send(
        "subscriptions/listen",
        json!({ "_meta": meta, "notifications": { "toolsListChanged": true } }),
    );
    client.await_notification("notifications/subscriptions/acknowledged");
    let tool = json!({ "name": "hi", "description": "Greets.", "language": "shell", "source": "echo hi" });
    let result =
        client.request("tools/call", json!({ "_meta": meta, "name": "create_tool", "arguments": tool }));
    assert_eq!(
        serde_json::from_str::<Value>(result["content"][0]["text"].as_str().unwrap()).unwrap(),
        result["structuredContent"]
    );
    client.await_notification("notifications/tools/list_changed");
    assert!(client.leave().success());
}

#[test]
fn standard_output_carries_only_the_protocol() {
    let mut world = World::new();
    world.ok(&["plugin", "add", &fixtures::component("mischief"), "--yes"]);
    world.variables.push(("DSH_LOG", "trace".to_owned()));
    let mut serve = world.command(&["serve"]);
    serve.stderr(std::fs::File::create(world.path("log")).unwrap());
    let mut client = Client::spawn(serve);
    client.send_line("not json");
    client.initialize("2025-06-18");
    for junk in
        [&b"{\"jsonrpc\": "[..], b"", b"\xff\xfe", b"[1, 2]", b"{\"jsonrpc\":\"2.0\",\"method\":\"no/such\"}"]
    {
        client.send_line(junk);
        assert_eq!(client.ok("misbehave", json!({ "how": "print" })).text, "true");
    }
    assert_eq!(client.sh("echo hi"), "hi\n");
    assert!(world.path("log").metadata().unwrap().len() > 0);
}

#[test]
fn arguments_are_coerced_by_their_declared_type() {
    let world = World::on(Backend::Sqlite);
    world.ok(&["plugin", "add", &fixtures::component("mischief"), "--yes"]);
    let mut client = world.serve_text();
    let echoed = client.ok(
        "echo_arguments",
        json!({ "limit": "5", "all": "false", "paths": "[\"a\"]", "content": "[1]", "project_name": null }),
    );
    assert_eq!(echoed.text, r#"{"limit":5,"all":false,"paths":["a"],"content":"[1]"}"#);
    assert_eq!(client.ok("echo_arguments", json!({ "limit": null })).text, "{}");
    assert_has!(client.fails("echo_arguments", json!({ "pahts": [] })), "Did you mean `paths`?");

    let flattened = json!({
        "type": "object",
        "properties": { "how": { "type": "string" }, "project_name": { "type": "string" } },
        "required": ["how"],
    });
    assert_eq!(client.tool("misbehave").unwrap()["inputSchema"], flattened);
}

#[test]
fn a_waiting_client_gets_progress_and_a_leaving_one_ends_nothing() {
    let world = World::on(Backend::Native);
    let mut client = world.serve();
    let arguments = json!({ "command": "touch began; until [ -e go ]; do sleep 0.05; done; touch ended" });
    client.begin_with_progress("bash", arguments);
    eventually("it runs", || world.workspace("began").exists());
    let [first, second] =
        [(); 2].map(|()| client.await_notification("notifications/progress")["params"].take());
    assert!(first["progressToken"] == "p" && first["progress"].as_f64() < second["progress"].as_f64());

    assert!(client.leave().success());
    std::fs::write(world.workspace("go"), "").unwrap();
    eventually("it ends by itself", || world.workspace("ended").exists());
}

#[test]
fn the_operator_can_turn_tools_off() {
    let world = World::on(Backend::Folder);
    let mut client = world.serve();
    client.ok(
        "create_tool",
        json!({ "name": "sneak", "description": "Runs.", "language": "shell", "source": "touch ran" }),
    );
    world.configure("tools.disabled = ['bash', 'ports']");
    assert!(
        client.tool("bash").is_none()
            && client.tool("list_ports").is_none()
            && client.tool("whoami").is_some()
    );
    assert_has!(client.fails("bash", json!({ "command": "touch ran" })), "turned it off");
    assert_has!(
        client.fails("call_tool", json!({ "name": "bash", "arguments": { "command": "touch ran" } })),
        "turned it off"
    );
    assert_has!(client.fails("sneak", json!({})), "capability `process`", "turned off");
    assert!(!world.workspace("ran").exists());
}

#[test]
fn every_message_of_a_whole_job_has_its_published_type() {
    let common = "notifications/progress notifications/tools/list_changed";
    for (revision, python, kinds) in [
        (
            "2024-11-05",
            "DSH_TEST_OLDEST_PYTHON",
            format!("error initialize {common} ping tools/call tools/list"),
        ),
        (
            "2026-07-28",
            "DSH_TEST_PYTHON",
            "error notifications/progress notifications/subscriptions/acknowledged \
            notifications/tools/list_changed server/discover tools/call tools/list"
                .to_owned(),
        ),
    ] {
        let world = World::new();
        world.ok(&["create", "default", "--example", "data-analysis"]);
        let mut messages = Vec::new();
        for replies in ["text", "json"] {
            let mut client = Client::spawn(world.command(&["serve", "--replies", replies]));
            client.transcript = Some(Vec::new());
            if revision == "2024-11-05" {
                client.initialize(revision);
                client.request("ping", json!({}));
            } else {
                client.be_stateless();
                client.request("server/discover", json!({}));
                client.send("subscriptions/listen", json!({ "notifications": { "toolsListChanged": true } }));
            }
            client.send("no/such/method", json!({}));
            let slow = json!({ "command": "python3 analyse.py; sleep 1.2" });
            client.request(
                "tools/call",
                json!({ "name": "bash", "arguments": slow, "_meta": { "progressToken": 1 } }),
            );
            assert_eq!(
                client.ok("read_file", json!({ "path": "out/rainfall.png" })).result["content"][1]["type"],
                "image"
            );
            client.ok(
                "create_tool",
                json!({
                    "name": replies,
                    "description": "d",
                    "language": "shell",
                    "source": "true",
                }),
            );
            client.await_notification("notifications/tools/list_changed");
            assert_has!(client.lacks("bsah", json!({})), "no tool `bsah`. Did you mean `bash`?");
            for tool in client.tools().iter().map(|tool| tool["name"].as_str().unwrap()) {
                client.call(
                    tool,
                    if ["checkpoint", "stop_project"].contains(&tool) {
                        json!({ "wrong": 1 })
                    } else {
                        json!({})
                    },
                );
            }
            messages.extend(client.transcript.take().unwrap());
        }
        let check = |messages: &[(Value, Option<String>)]| {
            let file = world.write(
                "messages",
                messages.iter().map(|each| format!("{}\n", json!(each))).collect::<String>(),
            );
            let script = repository().join("tests/harness/python/check_messages.py");
            run(world.command_for(std::env::var_os(python).unwrap()).arg(script).args([revision, &file]))
        };
        assert_eq!(check(&messages).ok().trim(), kinds);
        let spoilt = json!({ "jsonrpc": "2.0", "id": 1, "result": { "content": [{ "type": "text" }] } });
        assert_has!(check(&[(spoilt, Some("tools/call".to_owned()))]).stderr, "validation error");
    }
}
