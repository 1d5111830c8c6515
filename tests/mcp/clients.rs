//! Claude Code and Codex, from `dsh setup` on, with a mock model on loopback.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::fixtures::Mock;
use crate::harness::{Backend, Client, World, run};

const TOKEN: &str = "a-token-of-the-terminal";

/// It works on a copy of `app`, deletes a file by mistake and undoes that.
fn model(world: &World) -> Mock {
    let calls = json!([
        { "name": "start_project", "arguments": {} },
        { "name": "edit_file", "arguments": { "file_path": "prices", "old_string": "4", "new_string": "5" } },
        { "name": "bash", "arguments": { "command": "rm prices" } },
        { "name": "restore_checkpoint", "arguments": { "checkpoint_id": "c2" } },
        { "name": "bash", "arguments": { "command": "echo ${#TOKEN} > length; seq 100000" } },
    ]);
    Mock::start(world, "mock_model.py", &[&calls.to_string(), "requests"])
}

/// It has none of dsh's variables. Whatever it would send elsewhere goes to the model too, as its proxy.
fn client(world: &World, model: &Mock, program: &str) -> Command {
    let clients = std::env::var("DSH_TEST_CLIENTS").expect("run the tests with `make test`");
    let mut client = Command::new("timeout");
    client.arg("300").arg(Path::new(&clients).join(program));
    client.env_clear().env("HOME", world.path("home")).env("PATH", "/usr/bin:/bin").env("TOKEN", TOKEN);
    client.env("HTTPS_PROXY", &model.url).env("HTTP_PROXY", &model.url).env("NO_PROXY", "127.0.0.1");
    client.current_dir(world.path("app/src")).stdin(Stdio::null());
    client
}

fn with_a_copy() -> World {
    let mut world = World::new();
    world.variables.extend([("HOME", world.path("home").display().to_string()), ("TOKEN", TOKEN.to_owned())]);
    world.variables.extend(["CODEX_HOME", "CLAUDE_CONFIG_DIR"].map(|name| (name, String::new())));
    world.configure("security.secrets = { TOKEN = { env = 'TOKEN' } }");
    world.write("app/prices", "tea,4\n");
    world.write("app/src/main", "");
    world.ok(&["create", "shop", "--copy", "app"]);
    world
}

/// Runs the job, and returns the model's last request.
fn work(world: &World, client: &mut Command) -> Value {
    assert_has!(run(client).ok(), "Done.");
    let requests = fs::read_to_string(world.path("requests")).unwrap();
    let last = requests.lines().last().unwrap();
    assert_has!(last, "project is `shop`", "Restored 1 path", "100000\\n[the middle: get_task_output");
    assert!(!requests.contains(TOKEN) && !world.path("data/projects/default").exists());
    world.ok(&["merge", "shop", "--yes"]);
    let merged = ["app/prices", "app/length"].map(|name| fs::read_to_string(world.path(name)).unwrap());
    assert_eq!(merged, ["tea,5\n".to_owned(), format!("{}\n", TOKEN.len())]);
    serde_json::from_str(last).unwrap()
}

#[test]
fn claude_code_does_the_job_unattended() {
    for flags in [&[][..], &["--exclusive"]] {
        let world = with_a_copy();
        let model = model(&world);
        let said = world.ok(&[&["setup", "claude-code", "--write"], flags].concat());
        let mut claude = client(&world, &model, "claude_agent_sdk/_bundled/claude");
        claude.env("ANTHROPIC_BASE_URL", &model.url).env("ANTHROPIC_API_KEY", "mock");
        let request =
            work(&world, claude.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").args(["-p", "Go."]));
        for own in ["Bash", "Read", "Edit", "Write"] {
            let is_offered = request["tools"].as_array().unwrap().iter().any(|tool| tool["name"] == own);
            assert_eq!((is_offered, said.contains(own)), (flags.is_empty(), !flags.is_empty()), "{own}");
        }
    }
}

#[test]
fn codex_does_the_job_unattended() {
    for flags in [&[][..], &["--exclusive"]] {
        let world = with_a_copy();
        let model = model(&world);
        let provider = format!("model_providers.mock = {{ name = 'mock', base_url = '{}/v1' }}", model.url);
        let settings = world.write(
            "home/.codex/config.toml",
            format!("sandbox_mode = 'workspace-write'\nmodel_provider = 'mock'\n{provider}\n"),
        );
        let said = world.ok(&[&["setup", "codex", "--write"], flags].concat());
        assert!(!fs::read_to_string(settings).unwrap().contains(TOKEN));
        let mut codex = client(&world, &model, "codex_cli_bin/bin/codex");
        let request = work(&world, codex.args(["exec", "--skip-git-repo-check", "Go."])).to_string();
        assert_eq!(request.contains("### `exec_command`"), flags.is_empty());
        let way_back = r#"set sandbox_mode = "workspace-write", remove features.shell_tool"#;
        assert_eq!(said.contains(way_back), !flags.is_empty(), "{said}");
    }
}

#[test]
fn the_instructions_name_the_projects_of_the_client_s_folder() {
    let world = World::on(Backend::Sqlite);
    let start_in = |folder: &str| {
        let mut server = world.command(&["serve", "--replies", "json"]);
        server.current_dir(world.path(folder));
        let mut client = Client::spawn(server);
        let instructions = client.initialize("2025-11-25")["instructions"].to_string();
        (instructions, client)
    };
    world.write("code/app/file", "");
    world.ok(&["create", "all", "--workspace", "code"]);
    world.ok(&["create", "one", "--copy", "code/app"]);
    for (folder, project) in [("code", "all"), ("code/app", "one"), ("", "default")] {
        let (instructions, mut client) = start_in(folder);
        assert_has!(instructions, project);
        assert_eq!(client.ok("whoami", json!({}))["project"], project);
    }

    let (_, mut earlier) = start_in("code/app");
    world.ok(&["create", "two", "--copy", "code/app"]);
    let (instructions, mut undecided) = start_in("code/app");
    assert_has!(instructions, "`one`, `two`: pass project_name");
    assert_has!(undecided.fails("whoami", json!({})), "`one`, `two`");
    undecided.ok("list_projects", json!({}));
    world.ok(&["rm", "one", "--yes"]);
    assert_has!(earlier.fails("bash", json!({ "command": "true" })), "no project `one`");
}
