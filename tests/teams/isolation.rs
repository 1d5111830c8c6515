//! What the users of one server can see of each other.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use base64::Engine as _;
use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::remote::bearer;
use crate::harness::{BUSYBOX, Backend, World, eventually, run};

const MARK: &str = "only-for-ada";

/// It answers with the request that it got, and then echoes lines if it was asked to upgrade.
const MIRROR: &str = r#"
import socketserver
class Mirror(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        if b"upgrade" not in head.lower():
            return self.wfile.write(b"HTTP/1.0 200 OK\r\nLocation: http://localhost:8000/next\r\n\r\n" + head)
        self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n")
        for line in self.rfile: self.wfile.write(line)
socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Mirror).serve_forever()
"#;

#[test]
pub fn another_user_s_ids_give_nothing() {
    let world = World::new();
    world.configure(&format!("image = {BUSYBOX:?}"));
    let server = world.serve_http(&["--replies", "json"]);
    let tokens = ["ada", "bob"].map(|name| world.add_user(name));
    let [mut ada, mut bob] = tokens.each_ref().map(|token| server.connect(token));

    ada.ok("create_project", json!({ "project_name": "hers" }));
    let work = ada.ok(
        "bash",
        json!({
            "command": format!("export V={MARK}; echo $V | tee index.html; busybox httpd -p 8000"),
            "session_id": "s",
        }),
    );
    let task = ada.background(&format!("echo {MARK}; sleep 600"));
    ada.ok("expose_port", json!({ "port": 8000 }));
    ada.ok("write_trace", json!({ "type": "summary", "text": MARK }));
    ada.ok(
        "create_tool",
        json!({ "name": "own", "description": MARK, "language": "shell", "source": format!("echo {MARK}") }),
    );
    let trail =
        || world.ok(&["--user", "ada", "logs", "default"]) + &world.ok(&["--user", "ada", "logs", "hers"]);
    let before = trail();

    let ids = json!({
        "task_id": task, "session_id": "s", "checkpoint_id": work["checkpoint_id"], "name": "own", "port": 8000, "path": "index.html",
    });
    let rest = json!({
        "command": "echo $V; cat index.html", "input": "x", "content": "x", "old_string": "only", "new_string": "x", "pattern": "only",
        "patch": "*** Begin Patch\n*** Delete File: index.html\n*** End Patch", "search": "only", "text": "x", "new_name": "twin",
        "description": "d", "language": "shell", "source": "true",
    });
    // These make bob an id or a name that is like hers, so they come last.
    let makers = ["bash", "checkpoint", "write_file", "expose_port", "create_tool", "search_files"];
    let mut tools = ada.tools();
    assert_eq!(tools.len(), bob.tools().len() + 1);
    tools.sort_by_key(|tool| makers.contains(&tool["name"].as_str().unwrap()));
    for project in ["hers", "../../ada/projects/default", "ada/default", "default"] {
        for tool in &tools {
            let name = tool["name"].as_str().unwrap();
            let parameters = tool["inputSchema"]["properties"].as_object().unwrap();
            let known = |parameter: &String| {
                Some((parameter.clone(), ids.get(parameter).or(rest.get(parameter))?.clone()))
            };
            let mut arguments: Value = parameters.keys().filter_map(known).collect();
            if name == "write_trace" {
                arguments["type"] = json!("agent");
            }
            if name == "create_project" && project == "hers" {
                continue;
            }
            if parameters.contains_key("project_name") {
                arguments["project_name"] = json!(project);
            }
            if name == "own" && project == "default" {
                assert_has!(bob.lacks(name, arguments), "no tool");
                continue;
            }
            let reply = bob.call(name, arguments);
            let takes_id = parameters.keys().any(|parameter| ids.get(parameter).is_some());
            let must_fail =
                name != "list_projects" && (project != "default" || (takes_id && !makers.contains(&name)));
            assert!(
                !reply.text.contains(MARK) && (reply.is_error || !must_fail),
                "{name} in {project}: {}",
                reply.text
            );
            assert!(!reply.text.contains("hers") || project == "hers", "{name}: {}", reply.text);
        }
    }
    bob.ok("create_project", json!({ "project_name": "hers" }));

    assert_eq!(trail(), before);
    assert_eq!(
        ada.ok("bash", json!({ "command": "echo $V; cat index.html", "session_id": "s" }))["stdout"],
        format!("{MARK}\n{MARK}\n")
    );
    assert_eq!(ada.ok("get_task_output", json!({ "task_id": task }))["status"], "running");
    assert_has!(ada.ok("own", json!({})).text, MARK);

    let session = server.knock(&[("authorization", &bearer(&tokens[0]))]).header("mcp-session-id").to_owned();
    let ping = |token: &str| {
        let headers = [("authorization", &*bearer(token)), ("mcp-session-id", &session)];
        server.post(&json!({ "jsonrpc": "2.0", "id": 2, "method": "ping" }), &headers).status
    };
    assert_eq!([ping(&tokens[1]), ping(&tokens[0])], [404, 200]);

    let address = ada.sh("hostname -i");
    let fetch = format!("http_proxy= timeout 2 wget -qO- http://{}:8000/", address.trim());
    assert!(bob.bash(&fetch).is_error);
    if world.backend == Backend::Docker {
        assert_has!(ada.sh(&fetch), MARK);
    }
}

#[test]
pub fn a_port_is_reached_only_through_the_server_and_only_by_its_owner() {
    let world = World::new();
    let server = world.serve_http(&["--replies", "json"]);
    let [ada, bob] = ["ada", "bob"].map(|name| world.add_user(name));
    let mut client = server.connect(&ada);
    client.ok("write_file", json!({ "path": "mirror.py", "content": MIRROR }));
    client.background("python3 mirror.py");
    eventually("it listens", || client.ok("list_ports", json!({}))["ports"][0]["listening"] == true);
    let exposed = client.ok("expose_port", json!({ "port": 8000 }));
    assert_eq!(exposed["url"], format!("{}/ports/default/8000/", server.url));
    assert_has!(client.fails("expose_port", json!({ "port": 8000, "host_port": 8001 })), "host_port");
    let listeners = run(world.command_for("ss").arg("-Hltnp")).ok();
    assert_has!(listeners, format!("pid={},", server.pid()));
    assert!(!listeners.contains(&format!("pid={},", world.keepers()[0])));

    let get = |path: &str, authorization: &str| server.get(path, &[("authorization", authorization)]);
    let password =
        format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("anyone:{ada}")));
    for authorization in [&bearer(&ada), &password] {
        let page = get("/ports/default/8000/a%20b?c=d", authorization);
        assert_has!(page.body, "GET /a%20b?c=d HTTP/1.1", "localhost:8000");
        assert!(!page.body.to_lowercase().contains("authorization"));
        assert_eq!(page.header("location"), "/ports/default/8000/next");
    }
    assert_eq!(get("/mcp", &password).status, 401);
    assert_has!(get("/ports/default/8000/", "").header("www-authenticate"), "Basic");
    assert_eq!(get("/ports/default/8000", &password).header("location"), "/ports/default/8000/");
    assert_eq!(
        [get("/ports/default/8000/", &bearer(&bob)).status, get("/ports/default/9/", &password).status],
        [404, 404]
    );

    let opened =
        server.get("/ports/default/8000/a?b", &[("authorization", &password), ("accept", "text/html")]);
    let keyed = opened.header("location").to_owned();
    assert!(keyed.starts_with("/ports/default/8000/.dsh-") && keyed.ends_with("/a?b"), "{keyed}");
    let from_page = |path: &str| server.get(path, &[("origin", "null"), ("authorization", &password)]);
    let own = from_page(&keyed);
    assert_has!(own.body, "GET /a?b HTTP/1.1");
    assert_eq!(own.header("access-control-allow-origin"), "null");
    for page in [&own, &get("/ports/default/8000/", &password)] {
        let policy = page.header("content-security-policy");
        assert!(policy.starts_with("sandbox ") && !policy.contains("same-origin"), "{policy}");
    }
    assert_eq!(from_page("/ports/default/8000/").status, 403);
    assert_eq!(from_page(&keyed.replace("/8000/", "/8001/")).header("location"), "/ports/default/8001/a?b");

    let mut socket = TcpStream::connect(server.address()).unwrap();
    let head = "GET /ports/default/8000/ HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\nUpgrade: echo";
    write!(socket, "{head}\r\nAuthorization: {password}\r\n\r\n").unwrap();
    let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok);
    assert_has!(lines.by_ref().take_while(|line| !line.is_empty()).collect::<String>(), "101");
    writeln!(socket, "both ways").unwrap();
    assert_eq!(lines.next().unwrap(), "both ways");
    client.ok("close_port", json!({ "port": 8000 }));
    assert_eq!((lines.next(), get("/ports/default/8000/", &password).status), (None, 404));
}
