//! Projects, their settings and their life cycle.

use std::fs;

use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::{BUSYBOX, Backend, World, docker, eventually};

#[test]
fn a_project_from_creation_to_removal() {
    let world = World::new();
    let mut client = world.serve();
    client.ok("create_project", json!({ "project_name": "web" }));
    let web = json!({ "project_name": "web" });
    assert_eq!(client.ok("project_status", web.clone())["status"], "missing");
    let id = client.ok("start_project", web.clone())["container_id"].clone();
    world.ok(&[
        "exec",
        "-p",
        "web",
        "echo work > kept; echo 'echo mine' > ~/bin/tool; chmod +x ~/bin/tool; touch /tmp/layer",
    ]);

    let arguments = json!({ "project_name": "web", "command": "touch waiting; sleep 600" });
    let waiting = client.begin_with_progress("bash", arguments);
    eventually("it runs", || world.path("data/workspaces/web/waiting").exists());
    // A call that has not yet begun to wait learns only that the sandbox stopped, and gets no note.
    client.await_notification("notifications/progress");
    assert_eq!(client.ok("stop_project", web.clone())["status"], "stopped");
    assert_eq!(client.finish(waiting)["note"], "The project was stopped.");
    eventually("the keeper leaves", || world.keeper("web").is_none());
    assert_eq!(client.ok("list_projects", json!({}))["projects"][0]["status"], "stopped");
    assert_eq!(
        client.ok("bash", json!({ "project_name": "web", "command": "ls /tmp" }))["stdout"],
        "layer\n"
    );
    assert_eq!(client.ok("project_status", web.clone())["container_id"], id);

    assert_has!(world.fails(&["rebuild", "web"]), "--yes");
    world.ok(&["rebuild", "web", "--yes"]);
    assert_ne!(client.ok("project_status", web.clone())["container_id"], id);
    assert_eq!(world.ok(&["exec", "-p", "web", "cat kept; tool; ls /tmp"]), "work\nmine\n");

    assert_has!(world.fails(&["rm", "web"]), "--yes");
    world.ok(&["rm", "web", "--yes"]);
    assert_eq!([world.made("container"), world.made("volume")].concat(), Vec::<String>::new());
    assert_has!(client.fails("project_status", web), "no project `web`");
    assert!(world.path("data/workspaces/web/kept").exists());
    world.ok(&["create", "web"]);
    world.ok(&["rm", "web", "--yes", "--delete-workspace"]);
    assert!(!world.path("data/workspaces/web").exists());
}

#[test]
fn settings_take_effect() {
    let world = World::new();
    world.write("code/existing", "here");
    world.ok(&["create", "default", "--workspace", "code", "--description", "A demo"]);
    let settings = fs::read_to_string(world.path("data/projects/default/project.toml")).unwrap();
    let mut client = world.serve();
    assert_eq!(client.sh("cat existing"), "here");
    let limits = |world: &World| {
        docker(&[
            "inspect",
            "-f",
            "{{with .HostConfig}}{{.Memory}} {{.PidsLimit}} {{.NanoCpus}}{{end}}",
            &world.container("default"),
        ])
    };
    assert!(limits(&world).starts_with("4294967296 1024 ") && !limits(&world).ends_with(" 0"));

    world.set(
        "default",
        &format!(
            "{settings}working_dir = '/workspace/sub'\nshell = 'sh'\nenvironment = {{ GREETING = 'a $b' }}\n"
        ),
    );
    assert_eq!(client.sh("pwd; echo \"$GREETING ${BASH_VERSION-sh}\""), "/workspace/sub\na $b sh\n");
    assert_eq!(client.ok("project_status", json!({}))["warnings"], json!([]));

    world.set(
        "default",
        &format!("{settings}resources = {{ memory = '256MiB', cpus = 0.5, processes = 100 }}"),
    );
    let status = client.ok("project_status", json!({}));
    assert_has!(status.text, "dsh rebuild default", "A demo");
    world.ok(&["rebuild", "default", "--yes"]);
    assert_eq!(limits(&world), "268435456 100 500000000");

    let id = world.made("container");
    world.set("default", "image = '127.0.0.1:1/absent'");
    assert_has!(world.fails(&["rebuild", "default", "--yes"]), "127.0.0.1:1/absent");
    assert_eq!(world.made("container"), id);
}

#[test]
fn the_default_image_has_the_usual_tools() {
    let world = World::new();
    world.ok(&[
        "exec",
        "set -e; for tool in git curl gcc g++ make python3 pip node npm rg jq sqlite3 sudo; \
        do $tool --version; done",
    ]);
    let whoami = world.json(&["call", "whoami", "--json"]);
    assert_eq!((&whoami["user_id"], &whoami["backend"]), (&json!("local"), &json!("docker")));
    assert!(
        whoami["environment"]["in_container"].is_boolean()
            && whoami["environment"]["persistent"].is_boolean()
    );
}

#[test]
fn projects_cannot_reach_each_other() {
    let world = World::new();
    for name in ["one", "two"] {
        world.ok(&["create", name, "--image", BUSYBOX]);
    }
    let address = world.ok(&[
        "exec",
        "-p",
        "one",
        "echo secret > index.html; httpd -p 8000; hostname -i | awk '{print $NF}'",
    ]);
    let fetch = format!("wget -qO- http://{}:8000/", address.trim());
    assert_eq!(world.ok(&["exec", "-p", "one", &fetch]), "secret\n");
    assert!(!world.fails(&["exec", "-p", "two", &format!("timeout 2 {fetch}")]).contains("secret"));
}

#[test]
fn bad_input_gets_one_clear_message_and_changes_nothing() {
    let world = World::new();
    world.ok(&["create", "web", "--image", "127.0.0.1:1/absent"]);
    let mut client = world.serve();
    for (tool, arguments, words) in [
        (
            "bash",
            json!({ "command": "true", "project_name": "wep" }),
            "no project `wep`. Did you mean `web`?",
        ),
        ("bash", json!({ "command": "true", "project_name": "../x" }), "not a project name"),
        ("read_traces", json!({ "project_name": "../../etc" }), "not a project name"),
        ("create_project", json!({ "project_name": "My App" }), "Try `my-app`"),
        ("create_project", json!({ "project_name": "web" }), "exists already"),
        ("bash", json!({ "comand": "true" }), "Did you mean `command`?"),
        ("bash", json!({ "command": "true", "timeout": "soon" }), "`timeout` must be an integer"),
        (
            "bash",
            json!({ "command": "true", "project_name": "web" }),
            "127.0.0.1:1/absent is not on this machine",
        ),
    ] {
        assert_has!(client.fails(tool, arguments), words);
    }
    for (settings, words) in [
        (
            "\n\nimgae = 'x'",
            "project.toml, line 3 (imgae): there is no setting `imgae`. Did you mean `image`?".to_owned(),
        ),
        (
            "mounts = [{ host = '/nowhere', container = '/x' }]",
            "/nowhere at /x: it does not exist".to_owned(),
        ),
        (
            &format!("mounts = [{{ host = {:?}, container = '/x' }}]", world.folder.path()),
            "dsh's own settings".to_owned(),
        ),
    ] {
        world.set("web", settings);
        assert_has!(client.fails("bash", json!({ "command": "true", "project_name": "web" })), words);
    }
    std::os::unix::fs::symlink("/etc", world.path("data/workspaces/web/link")).unwrap();
    world.set(
        "web",
        &format!("mounts = [{{ host = {:?}, container = '/x' }}]", world.path("data/workspaces/web/link")),
    );
    assert_has!(world.fails(&["start", "web"]), "symlink");
    assert_has!(world.fails(&["create", "home", "--workspace", "."]), "dsh's own settings");
    assert_has!(world.fails(&["create", "x", "--backend", "lxd"]), "it has: docker");
    world.configure("reply_after = 'soon'");
    assert_has!(client.fails("list_projects", json!({})), "config.toml, line 1");
    world.configure("");

    assert_eq!(client.ok("list_projects", json!({}))["projects"].as_array().unwrap().len(), 1);
    assert_eq!([world.made("container"), world.made("volume")].concat(), Vec::<String>::new());
}

#[test]
fn a_slow_image_is_fetched_in_the_background() {
    // A registry that accepts connections and never answers.
    let registry = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/slow", registry.local_addr().unwrap());
    let world = World::new().with_settings(&format!("image = {image:?}"));
    let mut client = world.serve();
    assert_has!(
        client.fails("bash", json!({ "command": "touch ran" })),
        format!("Getting the image {image}"),
        "nothing ran",
        "try again"
    );
    drop(registry);
    eventually("the outcome is told", || {
        client.fails("bash", json!({ "command": "touch ran" })).contains("pulling it failed")
    });
    assert!(!world.workspace("ran").exists());
}

#[test]
fn a_server_can_be_held_to_one_project() {
    let world = World::on(Backend::Native);
    world.ok(&["create", "other"]);
    let mut client = crate::harness::Client::connect(world.command(&["serve", "--project", "mine"]));
    assert!(client.tool("create_project").is_none());
    assert_has!(client.ok("list_projects", json!({})).text, "mine: not started");
    assert_eq!(client.sh("hostname"), "mine\n");
    assert_eq!(client.ok("list_projects", json!({})).text, "mine: running, native");
    assert_has!(
        client.fails("bash", json!({ "command": "true", "project_name": "other" })),
        "no project `other`"
    );
    assert_has!(
        client.fails("call_tool", json!({ "name": "create_project", "arguments": { "project_name": "x" } })),
        "one project"
    );
    assert_has!(
        client.fails("call_tool", json!({ "name": "whoami", "arguments": { "project_name": "other" } })),
        "project_name"
    );
}

#[test]
fn a_deep_data_folder_still_has_a_keeper() {
    let world = World::new();
    fs::create_dir(world.path(&"deep".repeat(30))).unwrap();
    std::os::unix::fs::symlink(world.path(&"deep".repeat(30)), world.path("data")).unwrap();
    assert_eq!(world.ok(&["exec", "echo hi"]), "hi\n");
    world.ok(&["stop", "default"]);
}

#[test]
fn what_a_newer_dsh_stored_is_refused_untouched() {
    let world = World::new();
    world.ok(&["exec", "true"]);
    world.ok(&[
        "call",
        "create_tool",
        r#"{"name": "t", "description": "d", "language": "shell", "source": "true"}"#,
    ]);
    world.ok(&["stop", "default"]);
    eventually("the keeper leaves", || world.keeper("default").is_none());
    let refused = |name: &str, newer: &[u8]| {
        let path = world.path(name);
        let original = fs::read(world.path(name)).unwrap_or_default();
        fs::write(&path, newer).unwrap();
        assert_has!(world.fails(&["call", "t"]), "newer dsh");
        assert!(fs::read(&path).unwrap() == newer);
        fs::write(&path, original).unwrap();
    };
    for name in [
        "data.json",
        "projects/default/project.json",
        "projects/default/sandbox.json",
        "projects/default/tools/index.json",
    ] {
        let mut stored: Value =
            serde_json::from_slice(&fs::read(world.path("data").join(name)).unwrap()).unwrap();
        stored["version"] = json!(stored["version"].as_u64().unwrap() + 1);
        refused(&format!("data/{name}"), stored.to_string().as_bytes());
    }
    refused("data/config.toml", b"version = 2\nnovel = true");
    refused("data/projects/default/project.toml", b"version = 2");

    world.ok(&["exec", "echo 2 | sudo tee /.dsh/format"]);
    world.ok(&["stop", "default"]);
    assert_has!(world.fails(&["call", "t"]), "newer dsh");

    let database = rusqlite::Connection::open(world.path("data/projects/default/project.db")).unwrap();
    database.pragma_update(None, "user_version", 99).unwrap();
    let entries = world.trail("default").len();
    assert_has!(world.fails(&["call", "read_traces"]), "newer dsh");
    assert_eq!(world.trail("default").len(), entries);
}
