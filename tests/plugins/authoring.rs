//! Tools that agents write.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::{Backend, Client, World, docker, eventually};

fn tool(name: &str, language: &str, source: &str) -> Value {
    json!({ "name": name, "description": "A test.", "language": language, "source": source })
}

fn guide_example(client: &mut Client, language: &str) -> String {
    let guide = client.ok("describe_tools", json!({})).text;
    guide.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap().to_owned()
}

#[test]
fn the_guide_s_examples_work_and_last() {
    let world = World::new().patient();
    let mut client = world.serve_text();
    let mut other = world.serve_text();
    client.sh("seq 3 > \"it's $.txt\"");
    let path = json!({ "path": "it's $.txt" });
    for language in ["javascript", "shell", "rust"] {
        let source = &*guide_example(&mut client, language);
        let mut draft = tool(language, language, source);
        draft["input_schema"] =
            json!({ "type": "object", "properties": { "path": { "type": "string" } }, "required": ["path"] });
        draft["examples"] = json!([{ "arguments": path, "expect": "3" }]);
        assert_has!(client.ok("create_tool", draft).text, "version 1");
        assert_eq!(client.ok(language, path.clone()).text.trim(), "3");
        assert_eq!(client.ok("call_tool", json!({ "name": language, "arguments": path })).text.trim(), "3");
        assert_has!(
            client.ok("describe_tools", json!({ "name": language })).text,
            source,
            "version 1",
            "\"required\""
        );
        assert_has!(client.fails(language, json!({})), "`path` is required");
    }
    client.await_notification("notifications/tools/list_changed");
    other.await_notification("notifications/tools/list_changed");
    assert!(other.tool("rust").is_some());
    assert_eq!(world.serve_text().ok("rust", path).text, "3");

    let builder = world.made("container").into_iter().map(|id| docker(&["inspect", "-f", "{{.Name}} {{.HostConfig.NetworkMode}} {{len .Mounts}} {{.HostConfig.ReadonlyRootfs}} {{.HostConfig.PidsLimit}}", &id]));
    assert_eq!(
        builder.filter(|facts| facts.contains("builder") && facts.ends_with(" none 0 true 512")).count(),
        1
    );
}

#[test]
fn every_language_has_the_same_api() {
    let world = World::new().patient();
    let mut client = world.serve_text();
    let javascript = r#"export default async function (args, dsh) {
        dsh.write_file("note", args.word);
        dsh.store_set("runs", (dsh.store_get("runs") ?? 0) + 1);
        dsh.write_trace("agent", "traced " + args.word);
        dsh.log("logged " + args.word);
        const port = dsh.expose_port(7000).port; dsh.close_port(7000);
        const ran = await dsh.exec("cat note; exit 3");
        return [ran.stdout, ran.exit_code, dsh.read_file("note"), dsh.store_get("runs"), port, dsh.list_ports().length, dsh.read_traces("traced " + args.word, 1).length, dsh.environment().backend].join(" ");
    }"#;
    let shell = r#"printf %s "$ARG_word" > note
        runs=$(dsh store_get runs); case $runs in [0-9]*) ;; *) runs=0;; esac; dsh store_set runs $((runs + 1))
        dsh write_trace agent "traced $ARG_word"; dsh log "logged $ARG_word"
        port=$(dsh expose_port 7000 | jq .port); dsh close_port 7000
        printf '%s ' "$(cat note)" 3 "$(dsh read_file note)" "$(dsh store_get runs)" $port $(dsh list_ports | jq length) $(dsh read_traces "traced $ARG_word" 1 | jq length) $(dsh environment | jq -r .backend)"#;
    let rust = r#"pub fn run(args: serde_json::Value, dsh: &dsh_sdk::Project) -> dsh_sdk::Result<serde_json::Value> {
        let word = args["word"].as_str().ok_or("no word")?;
        dsh.write_file("note", word)?;
        let runs = dsh.store_get("runs")?.and_then(|runs| runs.as_u64()).unwrap_or(0) + 1;
        dsh.store_set("runs", runs)?;
        dsh.write_trace("agent", &format!("traced {word}"))?;
        dsh.log(&format!("logged {word}"));
        let port = dsh.expose_port(7000, None)?.port;
        dsh.close_port(7000)?;
        let ran = dsh.exec("cat note; exit 3")?;
let ports = dsh.list_ports()?.len();
let traces = dsh.read_traces(Some(&format!("traced {word}")), 1)?.len();
        Ok(format!("{} {} {} {runs} {port} {ports} {traces} {}", ran.stdout, ran.exit_code, dsh.read_text("note")?, dsh.environment()?.backend).into())
    }"#;
    for (language, source) in [("javascript", javascript), ("shell", shell), ("rust", rust)] {
        author_and_check_the_api(&world, &mut client, language, source);
    }
}

/// A Python tool takes long to compile, so one serves for all that the other languages show apart.
#[test]
fn python_has_its_example_the_same_api_and_the_author_s_lines() {
    let world = World::new().patient();
    let mut client = world.serve_text();
    let rest = r#"
example = run
def run(args, dsh):
    if "word" not in args:
        return example(args, dsh) // args.get("divisor", 1)
    word = args["word"]
    dsh.write_file("note", word)
    dsh.store_set("runs", (dsh.store_get("runs") or 0) + 1)
    dsh.write_trace("agent", "traced " + word)
    print("logged " + word)
    port = dsh.expose_port(7000).port
    dsh.close_port(7000)
    ran = dsh.exec("cat note; exit 3")
    facts = [ran.stdout, ran.exit_code, dsh.read_file("note"), dsh.store_get("runs"), port, len(dsh.list_ports()), len(dsh.read_traces("traced " + word, 1)), dsh.environment().backend]
    return " ".join(map(str, facts))
"#;
    let source = guide_example(&mut client, "python") + rest;
    author_and_check_the_api(&world, &mut client, "python", &source);

    client.sh("seq 3 > lines");
    assert_eq!(world.serve_text().ok("python", json!({ "path": "lines" })).text, "3");
    let error = client.fails("python", json!({ "path": "lines", "divisor": 0 }));
    let line = source.lines().position(|line| line.contains("divisor")).unwrap() + 1;
    assert_has!(error, "ZeroDivisionError", format!("tool.py:{line}"));
    assert!(error.len() < 900 && !error.contains("/opt/") && !error.contains("dsh-build"), "{error}");
}

fn author_and_check_the_api(world: &World, client: &mut Client, language: &str, source: &str) {
    client.ok("create_tool", tool(language, language, source));
    let word = format!("$({language})'");
    for run in 1..=2 {
        assert_eq!(
            client.ok(language, json!({ "word": word })).own_text().trim_end(),
            format!("{word} 3 {word} {run} 7000 0 1 docker")
        );
    }
    let trail = world.trail("default");
    let did = |action: &str, text: &str| {
        trail.iter().any(|entry| {
            entry[1] == action && entry[3] == format!("authored:{language}") && entry[4].contains(text)
        })
    };
    assert!(
        did("plugin.log", &format!("logged {word}"))
            && did("store.set", "bytes")
            && did("process.start", "note"),
        "{language}"
    );
    assert!(trail.iter().any(|entry| entry[1] == "plugins.create"
        && serde_json::from_str::<Value>(&entry[4]).unwrap()["source"] == source));
}

#[test]
fn errors_are_short_and_use_the_author_s_lines() {
    let world = World::new().patient();
    let mut client = world.serve_text();
    let rust = |line: &str| {
        format!(
            "pub fn run(args: serde_json::Value, _: &dsh_sdk::Project) -> dsh_sdk::Result<serde_json::Value> \
             {{\n\n{line}\nOk(args) }}"
        )
    };
    let secret = world.write("secret", "on the host");
    for (language, source, words) in [
        ("javascript", "export default function () {\n\n  return 1 +* 2;\n}", "tool.js:3:"),
        ("javascript", "const x = 1;", "export"),
        ("javascript", "export default function () {\n\n  throw new Error('boom');\n}", "tool.js:3:"),
        ("javascript", "export default function () {\n\n  throw 'plain';\n}", "tool.js:3:"),
        ("shell", "true\n\nno_such_program", "line 3"),
        ("python", "def run(args, dsh):\n\n    return (", "3"),
        ("rust", &rust("let x: u8 = \"\";"), ":3:"),
        ("rust", &rust("None::<u8>.unwrap();"), ":3:"),
        ("rust", &rust(&format!("let _ = include_str!({secret:?});")), "No such file"),
    ] {
        let mut draft = tool("broken", language, source);
        draft["examples"] = json!([{}]);
        let error = client.fails("create_tool", draft);
        assert!(
            error.contains(words)
                && error.len() < 900
                && !error.contains("/opt/")
                && !error.contains("dsh-build"),
            "{source}\n{error}"
        );
    }
    assert!(client.tool("broken").is_none());

    world.configure("plugins.build_time_limit = 3");
    let endless = "#[allow(long_running_const_eval)] const X: \
        u64 = { let mut x = 0u64; while x < u64::MAX { x += 1 } x }; let _ = X;";
    assert_has!(
        client.fails("create_tool", tool("broken", "rust", &rust(endless))),
        "stopped at its limit of 3 s"
    );
    world.configure("plugins.time_limit = 1");
    assert_has!(
        client.fails("create_tool", tool("broken", "javascript", "while (true) {}\nexport default () => 1")),
        "computing for 1 s"
    );
    let _world = world.patient();
    assert_has!(client.ok("create_tool", tool("fine", "rust", &rust(""))).text, "version 1");
}

#[test]
pub fn versions_are_kept_and_the_operator_rolls_back_or_promotes() {
    let world = World::new();
    world.ok(&["create", "other"]);
    let mut client = world.serve_text();
    let version = |text: &str| {
        let mut draft = tool("say", "javascript", &format!("export default () => {text:?}"));
        draft["examples"] = json!([{ "expect": "good" }]);
        draft
    };
    client.ok("create_tool", version("good one"));
    assert_has!(
        client.fails("create_tool", version("bad")),
        "Example 1 expected \"good\", but the reply was: bad"
    );
    assert_eq!(client.ok("say", json!({})).text, "good one");
    assert_has!(client.ok("create_tool", version("good two")).text, "version 2");
    world.ok(&["plugin", "rollback", "say"]);
    assert_eq!(client.ok("say", json!({})).text, "good one");
    client.ok("remove_tool", json!({ "name": "say" }));
    assert_has!(client.lacks("say", json!({})), "no tool");
    world.ok(&["plugin", "rollback", "say", "--version", "2"]);

    let elsewhere = json!({ "project_name": "other" });
    assert_has!(client.lacks("say", elsewhere.clone()), "no tool");
    assert_has!(
        world.fails(&["plugin", "promote", "say", "--version", "1"]),
        "export default () => \"good one\"",
        "--yes"
    );
    world.ok(&["plugin", "promote", "say", "--version", "1", "--yes"]);
    assert_eq!(client.ok("say", elsewhere).text, "good one");
    assert_has!(client.fails("create_tool", version("good three")), "installed plugin `say`");
    assert_has!(client.fails("remove_tool", json!({ "name": "say" })), "not a tool that was authored");
}

#[test]
fn an_authored_tool_stays_within_its_project() {
    let world = World::new().patient();
    let mut client = world.serve_text();
    world.ok(&["create", "other"]);
    assert_has!(client.fails("create_tool", tool("bash", "shell", "true")), "built-in plugin `shell`");
    assert_has!(client.fails("create_tool", tool("../x", "shell", "true")), "cannot be a tool's name");
    let reach = r#"use dsh_sdk::{plugins, projects};
    pub fn run(_: serde_json::Value, dsh: &dsh_sdk::Project) -> dsh_sdk::Result<serde_json::Value> {
        let draft = plugins::Draft { name: "x".into(), description: "x".into(), language: plugins::Language::Shell, source: "true".into(), input_schema: None, examples: vec![] };
        let errors = [plugins::create(dsh, &draft).err(), plugins::call(dsh, "whoami", "{}").err(), projects::list(dsh).err()];
        Ok(errors.map(|error| error.map_or("allowed".into(), |error| error.message)).join("\n").into())
    }"#;
    client.ok("create_tool", tool("reach", "rust", reach));
    let refusals = client.ok("reach", json!({})).text;
    assert_eq!(refusals.matches("authored tools never have it").count(), 3, "{refusals}");

    let mut theirs = tool("theirs", "shell", "hostname");
    theirs["project_name"] = json!("other");
    client.ok("create_tool", theirs);
    assert!(client.tool("theirs").is_none());
    assert_eq!(
        client.ok("call_tool", json!({ "name": "theirs", "project_name": "other" })).text.trim(),
        "other"
    );

    world.configure("tools.authoring = false");
    assert!(client.tool("create_tool").is_none() && client.tool("reach").is_some());
    assert_has!(
        client.fails("call_tool", json!({ "name": "create_tool", "arguments": tool("x", "shell", "true") })),
        "authoring off"
    );
}

#[test]
fn javascript_has_a_clock_and_room_and_names_its_limits() {
    let world = World::on(Backend::Sqlite);
    let mut client = world.serve_text();
    client.ok("create_tool", tool("js", "javascript", "export default ({ code }, dsh) => eval(code)"));
    let mut run = |code: &str| client.call("js", json!({ "code": code })).text;

    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
    let before = now();
    let theirs = run("Date.now()").parse().unwrap();
    let after = now();
    assert!((before..=after).contains(&theirs));
    assert_ne!(run("Math.random()"), run("Math.random()"));
    for (code, expected) in [
        ("(function down(n) { return n && 1 + down(n - 1) })(2000)", "2000"),
        ("(function down(n) { return n && 1 + [n - 1].map(down)[0] })(1000)", "1000"),
        ("'a,b\\n'.repeat(200000).split('\\n').flatMap(line => line.split(',')).length", "400001"),
        (
            "[0.1 + 0.2, 2n ** 70n, 'é'.normalize('NFD').length, new Date(0).toJSON()].join()",
            "0.30000000000000004,1180591620717411303424,2,1970-01-01T00:00:00.000Z",
        ),
    ] {
        assert_eq!(run(code), expected, "{code}");
    }
    for endless in [
        "(function down() { return 1 + down() })()",
        "(function down() { return [1].map(down) })()",
        "JSON.parse('['.repeat(1e6))",
        "eval('('.repeat(1e6))",
        "eval('!'.repeat(1e6))",
        "Array(1e5).fill().reduce(inner => [inner], []).flat(Infinity)",
    ] {
        let error = run(endless);
        assert!(error.starts_with("RangeError: Maximum call stack"), "{endless}: {error}");
    }
    world.configure("plugins.memory_limit = '32MiB'");
    assert_has!(run("const all = []; for (;;) all.push({ all })"), "out of memory; its limit is 32.0 MiB");
}

#[test]
fn scripts_need_no_engine() {
    let mut world = World::new();
    world.variables.push(("DOCKER_HOST", "unix:///nonexistent".to_owned()));
    let mut client = world.serve_text();
    client.ok("create_tool", tool("add", "javascript", "export default ({ a, b }) => ({ sum: a + b })"));
    assert_eq!(client.ok("add", json!({ "a": 1, "b": 2 })).text, r#"{"sum":3}"#);
    client.ok("create_tool", tool("later", "shell", "true"));
    assert_has!(
        client.fails("create_tool", tool("x", "rust", "")),
        "compiled in Docker",
        "JavaScript and shell tools need no compiler"
    );
}

#[test]
pub fn a_slow_tool_replies_in_time_and_its_result_follows() {
    let world = World::new();
    let mut client = world.serve();
    client.ok("create_tool", tool("slow", "shell", "until [ -e go ]; do sleep 0.05; done; echo at last"));
    client.sh("true");
    world.configure("reply_after = 1");
    let reply = client.ok("slow", json!({}));
    assert_eq!(reply["status"], "running");
    assert_eq!(client.ok("get_task_output", json!({ "task_id": reply["task_id"] }))["status"], "running");
    eventually("a reply carries it", || {
        client.bash("touch go")["notices"].to_string().contains("slow finished: at last")
    });
}

#[test]
pub fn script_tools_reach_commands_files_and_their_store() {
    let world = World::new();
    let mut client = world.serve_text();
    let javascript = r#"export default (args, dsh) => { dsh.write_file("note", args.word); return dsh.exec("cat note").stdout }"#;
    let shell = r#"dsh write_file note "$ARG_word"; dsh store_set kept "$(cat note)"; dsh store_get kept"#;
    for (language, source) in [("javascript", javascript), ("shell", shell)] {
        client.ok("create_tool", tool(language, language, source));
        let word = format!("$({language})'\nx");
        assert_eq!(client.ok(language, json!({ "word": word })).own_text().trim_end(), word);
    }
}
