//! Getting started: connecting a client, the references, the examples, and dsh as a library.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::{Backend, Client, World, eventually, http_get, run};

fn at_home() -> World {
    let mut world = World::on(Backend::Sqlite);
    let home = world.path("home").display().to_string();
    world.variables.extend(
        [("HOME", home)]
            .into_iter()
            .chain(["XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"].map(|name| (name, String::new()))),
    );
    world
}

#[test]
fn each_client_gets_an_entry_that_starts_the_server() {
    let world = at_home();
    for (client, file, list) in [
        ("claude-code", ".claude.json", "mcpServers"),
        ("claude-desktop", ".config/Claude/claude_desktop_config.json", "mcpServers"),
        ("codex", ".codex/config.toml", "mcp_servers"),
        ("cursor", ".cursor/mcp.json", "mcpServers"),
        ("vscode", ".config/Code/User/mcp.json", "servers"),
    ] {
        let path = world.path("home").join(file);
        let printed = world.ok(&["setup", client, "-p", "app"]);
        assert!(!path.exists());
        world.ok(&["setup", client, "-p", "app", "--write"]);
        let written = fs::read_to_string(&path).unwrap();
        assert_eq!(written.trim(), printed.trim());
        let settings: Value = serde_json::from_str(&written).or_else(|_| toml::from_str(&written)).unwrap();
        let entry = &settings[list]["dsh"];
        let mut server = world.command_for(entry["command"].as_str().unwrap());
        server.args(entry["args"].as_array().unwrap().iter().filter_map(Value::as_str));
        server.env("DSH_DATA_DIR", entry["env"]["DSH_DATA_DIR"].as_str().unwrap());
        assert_has!(Client::connect(server).ok("whoami", json!({})).text, "project app");
        assert_has!(world.ok(&["setup", client, "-p", "app", "--write"]), "has the entry already");
    }
}

#[test]
fn an_entry_has_the_terminal_s_engine_no_secret_and_nothing_of_an_older_one() {
    let mut world = at_home();
    world.variables.extend(
        [
            ("KUBECONFIG", "a:/b"),
            ("TOKEN", "the-secret-value"),
            ("https_proxy", "http://me:the-secret@proxy"),
        ]
        .map(|(name, value)| (name, value.to_owned())),
    );
    world.configure("security.secrets = { GH = { env = 'TOKEN' } }");
    world.ok(&["plugin", "new", "reader", "--language", "javascript"]);
    let mut manifest: Value =
        serde_json::from_slice(&fs::read(world.path("reader/plugin.json")).unwrap()).unwrap();
    manifest["capabilities"] = json!(["env:FOR_A_PLUGIN"]);
    world.write("reader/plugin.json", manifest.to_string());
    world.ok(&["plugin", "add", "reader", "--grant", "env:FOR_A_PLUGIN", "--yes"]);
    assert_has!(world.ok(&["setup", "codex"]), r#""FOR_A_PLUGIN", "#, r#""TOKEN", "#);
    let old = r#"{"mcpServers": {"dsh": {"command": "old", "args": ["serve", "-p", "gone"], "env": {"STALE": "1"}}}}"#;
    for (client, reference) in [("cursor", json!("${env:TOKEN}")), ("claude-desktop", json!(null))] {
        let file = world.write("settings.json", old);
        let ran = world.run(&["setup", client, "--write", "--file", &file]);
        assert_eq!(ran.stderr.contains("`file` or a `command`"), reference.is_null());
        assert_has!(ran.ok(), "Replaced", "STALE", "gone");
        let written = fs::read_to_string(file).unwrap();
        assert!(["the-secret", "STALE", "gone"].iter().all(|word| !written.contains(word)), "{written}");
        let variables = &serde_json::from_str::<Value>(&written).unwrap()["mcpServers"]["dsh"]["env"];
        assert_eq!(variables["TOKEN"], reference);
        assert_eq!(variables["DOCKER_HOST"], "unix:///nonexistent");
        assert_eq!(variables["KUBECONFIG"], format!("{}:/b", world.path("a").display()));
    }
    assert_has!(world.fails(&["setup", "cursor", "--exclusive", "--write"]), "claude-code and codex");
    assert!(!world.path("home/.cursor").exists());
}

#[test]
fn merging_harms_nothing_that_is_in_the_file() {
    let world = at_home();
    let json = "// mine\r\n{\r\n\t\"big\": 12345678901234567890123,\r\n\t\"servers\": {\r\n\t\t\"other\": { \"command\": \"é\" }, // kept\r\n\t},\r\n}\r\n";
    let toml = "# mine\nmodel = 'x'\n\n# above\n[mcp_servers.dsh]\ncommand = 'old'\n\n[mcp_servers.other]\ncommand = 'y' # kept\n";
    for (client, old) in [("vscode", json), ("codex", toml)] {
        let real = world.write(&format!("dotfiles/{client}"), old);
        let link = world.path(client);
        fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&real, &link).unwrap();
        world.ok(&["setup", client, "--write", "--file", client]);
        let new = fs::read_to_string(&real).unwrap();
        old.split_inclusive('\n')
            .filter(|line| !line.contains("'old'"))
            .for_each(|line| assert_has!(new, line));
        assert_has!(new, env!("CARGO_BIN_EXE_dsh"));
        assert!(link.is_symlink() && link.metadata().unwrap().mode() & 0o777 == 0o640);
    }
    world.write("inline", "mcp_servers = { other = { command = 'x' } }\n");
    world.ok(&["setup", "codex", "--write", "--file", "inline"]);
    let merged: toml::Table = fs::read_to_string(world.path("inline")).unwrap().parse().unwrap();
    assert_eq!(merged["mcp_servers"].as_table().unwrap().keys().collect::<Vec<_>>(), ["dsh", "other"]);

    for (client, old, complaint) in [
        ("cursor", "{\n\"a\": 1\n\"b\"}", "line 2"),
        ("cursor", "{\"mcpServers\": []}", "mcpServers is not"),
        ("cursor", "{\"mcpServers\": {\"dsh\": {\"url\": \"x\"}}}", "remote server"),
        ("codex", "\na = ", "line 2"),
    ] {
        let file = world.write("broken", old);
        assert_has!(world.fails(&["setup", client, "--write", "--file", &file]), complaint);
        assert_eq!(fs::read_to_string(file).unwrap(), old);
    }
}

#[test]
fn completions_complete_and_the_man_page_covers_every_command() {
    let world = at_home();
    world.write("dsh.bash", world.ok(&["completions", "bash"]));
    let complete = |words: &str| {
        let script = format!(
            ". ./dsh.bash; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _dsh dsh ${{COMP_WORDS[@]: -1}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        run(world.command_for("bash").args(["-c", &script])).ok()
    };
    assert_eq!(
        [complete("dsh doc"), complete("dsh create --allow-"), complete("dsh kee")],
        ["doctor\n", "--allow-host\n", "\n"]
    );
    let page = world.ok(&["man"]);
    assert_has!(page, ".TH dsh 1", ".SH \"dsh plugin add\"", r"allow\-host");
    assert!(!page.contains("keeper") && !world.path("data").exists());
}

#[test]
fn the_example_projects_do_what_they_say() {
    let world = World::new();
    let serve = |name: &str, backend: &str| {
        world.ok(&["create", name, "--example", name, "--backend", backend]);
        let mut client = Client::connect(world.command(&["serve", "--replies", "json", "-p", name]));
        assert_eq!(client.ok("start_project", json!({}))["agents_md"], true);
        client
    };
    let mut client = serve("data-analysis", "docker");
    assert_has!(client.sh("python3 analyse.py 2>&1"), "skipped line", "wrote 14 readings");
    assert_eq!(
        client.ok("read_file", json!({ "path": "out/rainfall.png" })).result["content"][1]["mimeType"],
        "image/png"
    );

    let mut client = serve("web-app", "docker");
    assert_has!(client.bash("node --test").get("stdout"), "# fail 1");
    let fix = "(this.lastId = (this.lastId ?? 0) + 1)";
    client.ok(
        "edit_file",
        json!({ "path": "todos.js", "old_string": "this.#items.size + 1", "new_string": fix }),
    );
    client.sh("node --test");
    client.background("node server.js");
    let port = client.ok("expose_port", json!({ "port": 3000 }))["host_port"].as_u64().unwrap() as u16;
    eventually("it serves", || http_get(port).is_ok_and(|page| page.contains("<h1>To do</h1>")));

    assert_eq!(serve("research-notes", "virtual").sh("grep -cF '[ ]' questions.md"), "3\n");
    world.write("mine/AGENTS.md", "mine");
    assert_has!(
        world.fails(&["create", "x", "--example", "web-app", "--workspace", "mine"]),
        "AGENTS.md already"
    );
    assert_eq!(fs::read_dir(world.path("mine")).unwrap().count(), 1);
}

#[test]
fn the_library_example_runs_on_its_own() {
    let example = Path::new(env!("CARGO_BIN_EXE_dsh")).with_file_name("examples/embed");
    for backend in [Backend::Docker, Backend::Sqlite] {
        assert_has!(run(&mut World::on(backend).command_for(&example)).ok(), "created words.txt", "bash: 3");
    }
}
