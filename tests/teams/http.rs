//! The HTTP server: who gets in, and how it starts and stops.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::remote::bearer;
use crate::harness::{Backend, World, eventually, run};

fn team() -> (World, String) {
    let world = World::on(Backend::Sqlite);
    let token = world.add_user("ada");
    (world, token)
}

#[test]
fn nothing_is_served_without_a_token_and_a_revoked_one_stops_at_once() {
    let (world, token) = team();
    let server = world.serve_http(&["--replies", "json"]);
    assert!(server.url.starts_with("http://127.0.0.1:"));
    let wrong = [
        "",
        "Bearer",
        "Bearer ",
        "Bearer dsh_0",
        &bearer(&token[..token.len() - 1]),
        &token,
        &format!("Basic {token}"),
    ]
    .map(str::to_owned);
    for response in wrong
        .iter()
        .map(|wrong| server.knock(&[("authorization", wrong)]))
        .chain([server.knock(&[]), server.get("/mcp", &[])])
    {
        assert_eq!(response.status, 401);
        assert_has!(response.header("www-authenticate"), "Bearer");
    }
    for mut client in [server.connect(&token), server.connect_stateless(&token)] {
        assert_eq!(client.ok("whoami", json!({}))["user_id"], "ada");
    }
    assert_eq!(run(world.command_for("grep").args(["-rlF", &token[4..], "data"])).stdout, "");
    assert_has!(world.fails(&["user", "add", "ada"]), "--replace");
    assert_has!(world.fails(&["user", "add", "../x"]), "a user name");

    let new = world.ok(&["user", "add", "ada", "--replace"]).trim().to_owned();
    assert_has!(server.knock(&[("authorization", &bearer(&token))]).body, "revoked");
    let mut client = server.connect(&new);
    client.sh("echo kept > f");
    let task = client.background("sleep 600");
    let waiting = client.begin("get_task_output", json!({ "task_id": task, "wait": true }));
    eventually("the call is under way", || server.get("/metrics", &[]).body.contains("dsh_running_calls 1"));
    world.ok(&["user", "remove", "ada", "--yes"]);
    assert_eq!(server.knock(&[("authorization", &bearer(&new))]).status, 401);
    client.response(waiting);
    assert_eq!(world.json(&["user", "list", "--json"]), json!([]));
    assert_eq!(world.ok(&["--user", "ada", "exec", "cat f"]), "kept\n");
    assert_has!(world.fails(&["--user", "nobody", "status"]), "no user `nobody`");
}

#[test]
fn a_web_page_cannot_borrow_a_browser_to_reach_it() {
    let (world, token) = team();
    world.configure("http = { allowed_hosts = ['dsh.test'], allowed_origins = ['https://app.test'] }");
    let server = world.serve_http(&[]);
    let token = bearer(&token);
    for (name, value, status) in [
        ("host", "localhost:1", 200),
        ("host", "DSH.test", 200),
        ("host", "other.test", 403),
        ("host", "dsh.test.other.test", 403),
        ("origin", &server.url, 200),
        ("origin", "https://app.test", 200),
        ("origin", "https://other.test", 403),
        ("origin", "null", 403),
    ] {
        let response = server.knock(&[("authorization", &token), (name, value)]);
        assert_eq!(response.status, status, "{name}: {value}");
        assert_eq!(response.body.contains(&format!("http.allowed_{name}s")), status == 403);
        assert_eq!(response.header("access-control-allow-origin") == value, value == "https://app.test");
    }
}

#[test]
fn it_serves_tls_from_files() {
    let (world, token) = team();
    let make = "import trustme; ca = trustme.CA(); ca.cert_pem.write_to_path('ca.pem'); c = \
        ca.issue_cert('127.0.0.1'); c.cert_chain_pems[0].write_to_path('cert.pem'); \
        c.private_key_pem.write_to_path('key.pem')";
    run(world.command_for(std::env::var_os("DSH_TEST_PYTHON").unwrap()).args(["-c", make])).ok();
    let server = world.serve_http(&["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let curl = |url: &str| {
        let options = ["-sS", "--noproxy", "*", "--cacert", "ca.pem", "--oauth2-bearer", &token, url];
        run(world.command_for("curl").args(options))
    };
    assert!(server.url.starts_with("https://"));
    assert_has!(curl(&format!("{}/ports/none/1/", server.url)).ok(), "no project `none`");
    assert_ne!(curl(&format!("http://{}/health", server.address())).code, 0);
    for (certificate, key, blamed) in [
        ("gone.pem", "key.pem", "gone.pem"),
        ("cert.pem", "ca.pem", "ca.pem"),
        ("ca.pem", "key.pem", "ca.pem"),
    ] {
        assert_has!(
            world.fails(&["serve", "--http", "0", "--tls-cert", certificate, "--tls-key", key]),
            "TLS",
            blamed
        );
    }
    assert_has!(world.fails(&["serve", "--http", server.address()]), "Cannot listen on");
}

#[test]
fn an_issuer_s_token_needs_its_signature_audience_time_and_scope() {
    let world = World::on(Backend::Sqlite);
    let mut issuer = world.python("issuer.py").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut orders = issuer.stdin.take().unwrap();
    let mut tokens = BufReader::new(issuer.stdout.take().unwrap()).lines();
    let url = tokens.next().unwrap().unwrap();
    let mut sign = |audience: &str, changes: Value| {
        let mut claims = json!({ "sub": "s-1", "aud": format!("{audience}/mcp"), "scope": "openid dsh" });
        changes.as_object().unwrap().iter().for_each(|(claim, value)| claims[claim] = value.clone());
        writeln!(orders, "{claims}").unwrap();
        tokens.next().unwrap().unwrap()
    };
    world.configure(&format!("http.oauth = {{ issuer = {url:?}, scope = 'dsh' }}"));
    world.ok(&["user", "add", "ada", "--subject", "s-1"]);
    let server = world.serve_http(&["--replies", "json"]);

    let path = "/.well-known/oauth-protected-resource/mcp";
    assert_has!(
        server.knock(&[]).header("www-authenticate"),
        format!("resource_metadata=\"{}{path}\"", server.url)
    );
    let metadata: Value = serde_json::from_str(&server.get(path, &[]).body).unwrap();
    assert_eq!(
        (&metadata["resource"], &metadata["authorization_servers"]),
        (&json!(format!("{}/mcp", server.url)), &json!([url]))
    );
    assert_eq!(server.connect(&sign(&server.url, json!({}))).ok("whoami", json!({}))["user_id"], "ada");
    for (changes, status) in [
        (json!({ "key": "stranger" }), 401),
        (json!({ "key": "shared" }), 401),
        (json!({ "key": "none" }), 401),
        (json!({ "iss": "https://other.test" }), 401),
        (json!({ "aud": "https://other.test/mcp" }), 401),
        (json!({ "aud": null }), 401),
        (json!({ "exp": 1 }), 401),
        (json!({ "exp": null }), 401),
        (json!({ "nbf": 1_u64 << 40 }), 401),
        (json!({ "scope": "openid dsh-other" }), 403),
        (json!({ "scope": null, "scp": ["dsh"] }), 200),
        (json!({ "sub": "s-2" }), 403),
    ] {
        let token = bearer(&sign(&server.url, changes.clone()));
        assert_eq!(server.knock(&[("authorization", &token)]).status, status, "{changes}");
    }
    for algorithm in ["RS384", "RS512", "PS256", "PS384", "PS512", "ES384", "EdDSA"] {
        let [own, other] = ["a", "b"].map(|id| sign(&server.url, json!({ "key": algorithm, "jti": id })));
        let forged = format!("{}.{}", own.rsplit_once('.').unwrap().0, other.rsplit_once('.').unwrap().1);
        let statuses = [own, forged].map(|token| server.knock(&[("authorization", &bearer(&token))]).status);
        assert_eq!(statuses, [200, 401], "{algorithm}");
    }
    let rotated = bearer(&sign(&server.url, json!({ "key": "second" })));
    eventually("a new key is taken up", || server.knock(&[("authorization", &rotated)]).status == 200);

    world.configure(&format!("http.oauth = {{ issuer = {url:?}, scope = 'api://app/dsh' }}"));
    let server = world.serve_http(&[]);
    for (claim, scope, status) in [("scp", "other dsh", 200), ("scp", "app", 403), ("scope", "dsh", 403)] {
        let token = bearer(&sign(&server.url, json!({ claim: scope })));
        assert_eq!(server.knock(&[("authorization", &token)]).status, status, "{claim}: {scope}");
    }
    let refusal: Value = serde_json::from_str(&server.knock(&[]).body).unwrap();
    assert!(refusal["error"].is_object() && refusal.get("id").is_none(), "{refusal}");

    world.configure(&format!("http.oauth = {{ issuer = {url:?}, enrol = true }}"));
    let server = world.serve_http(&["--replies", "json"]);
    let newcomer = sign(&server.url, json!({ "sub": "s-2" }));
    let name = server.connect(&newcomer).ok("whoami", json!({})).get("user_id").to_owned();
    world.ok(&["user", "remove", &name, "--yes"]);
    assert_eq!(server.knock(&[("authorization", &bearer(&newcomer))]).status, 403);
    drop(orders);
    issuer.wait().unwrap();

    world.configure("http.oauth.issuer = 'http://issuer.test'");
    assert_has!(world.fails(&["serve", "--http", "0"]), "https://");
}

#[test]
fn health_and_metrics_are_open_and_name_nobody() {
    let (world, token) = team();
    let server = world.serve_http(&[]);
    let mut client = server.connect(&token);
    client.ok(
        "create_tool",
        json!({ "name": "private", "description": "d", "language": "shell", "source": "true" }),
    );
    client.ok("private", json!({}));
    client.bash("false");
    server.knock(&[]);
    assert_eq!(server.get("/health", &[("host", "probe.test")]).body, r#"{"status":"ok"}"#);
    let metrics = server.get("/metrics", &[]).body;
    assert_has!(
        metrics,
        r#"dsh_tool_calls_total{tool="bash",outcome="error"} 1"#,
        r#"dsh_tool_calls_total{tool="other",outcome="ok"} 1"#,
        r#"dsh_http_responses_total{status="401"} 1"#,
        "dsh_tool_call_seconds_count 3",
    );
    assert!(!metrics.contains("ada") && !metrics.contains("private"));
}

#[test]
fn a_stop_lets_calls_finish_and_tasks_go_on() {
    let (world, token) = team();
    world.ok(&["--user", "ada", "create", "default", "--workspace", "folder"]);
    let mut server = world.serve_http(&["--replies", "json"]);
    let mut clients = [server.connect(&token), server.connect_stateless(&token)];
    let task = clients[0].background("sleep 600");
    let command = json!({ "command": "until [ -e go ]; do sleep 0.05; done; echo finished" });
    let calls = clients.each_mut().map(|client| client.begin("bash", command.clone()));
    eventually("both are under way", || server.get("/metrics", &[]).body.contains("dsh_running_calls 2"));
    server.terminate();
    eventually("it takes no more", || TcpStream::connect(server.address()).is_err());
    fs::write(world.path("folder/go"), "").unwrap();
    for (client, call) in clients.iter_mut().zip(calls) {
        assert_eq!(client.finish(call)["stdout"], "finished\n");
    }
    assert!(server.wait().success());
    let server = world.serve_http(&["--replies", "json"]);
    assert_eq!(server.connect(&token).ok("get_task_output", json!({ "task_id": task }))["status"], "running");
}

#[test]
fn a_cancelled_call_s_command_ends() {
    let (world, token) = team();
    let server = world.serve_http(&["--replies", "json"]);
    let mut client = server.connect(&token);
    let tasks = |client: &mut crate::harness::Client| {
        client.ok("list_sessions", json!({}))["tasks"].as_array().unwrap().len()
    };
    let call = client.begin("bash", json!({ "command": "sleep 600" }));
    eventually("it runs", || tasks(&mut client) == 1);
    client.notify("notifications/cancelled", json!({ "requestId": call }));
    eventually("it is gone", || tasks(&mut client) == 0);
}
