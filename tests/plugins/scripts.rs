//! The script API, `run_code`, and the hooks in `plugins/examples`.

use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::{Backend, Client, World, eventually, repository, run};

fn code(body: &str) -> Value {
    json!({ "source": format!("export default function (args, dsh) {{ {body} }}") })
}

fn author(client: &mut Client, name: &str, language: &str, source: &str) {
    let description = format!("The {language} tool of a test.");
    client.ok(
        "create_tool",
        json!({ "name": name, "description": description, "language": language, "source": source }),
    );
}

fn with_patient_hooks(backend: Backend) -> World {
    let world = World::on(backend).patient();
    world.configure("reply_after = 1200\nplugins.build_time_limit = 1200\nplugins.hook_time_limit = 1200");
    world
}

fn add_example(world: &World, name: &str, settings: &[&str]) {
    let folder = repository().join("plugins/examples").join(name);
    let mut command =
        world.command(&["plugin", "add", folder.to_str().unwrap(), "--grant", "hooks", "--yes"]);
    run(command.args(settings.iter().flat_map(|setting| ["--set", setting]))).ok();
}

#[test]
fn run_code_reaches_files_commands_and_other_tools() {
    let world = World::on(Backend::Sqlite).patient();
    let mut client = world.serve();
    author(&mut client, "echo", "javascript", "export default ({ value }) => value");
    let reply = client.ok(
        "run_code",
        code(
            r#"
            dsh.mkdir("a/empty");
            dsh.write_file("a/old", "one\ntwo\n");
            dsh.rename("a/old", "a/new");
            dsh.symlink("a/link", "new");
            dsh.progress("Half done");
            return {
                list: dsh.list("a").map(({ name, kind, target }) => [name, kind, target]),
                stat: [dsh.stat("a/link").size, dsh.stat("a/old")],
                search: dsh.search("^t", { path: "a", glob: "new" }),
                words: dsh.exec(["printf", "%s", "$HOME; '"]).stdout,
                options: dsh.exec("cat - new; echo $A", { input: "in\n", env: { A: "b c" }, cwd: "a" }).stdout,
                bash: dsh.call("bash", { command: "echo hi" }).stdout,
                values: ["text", [1], { a: 1 }, 2].map((value) => dsh.call("echo", { value })),
                setting: dsh.setting("none"),
            };"#,
        ),
    );
    assert_eq!(
        reply["list"],
        json!([["empty", "folder", null], ["link", "symlink", "new"], ["new", "file", null]])
    );
    assert_eq!(reply["stat"], json!([8, null]));
    assert_eq!(
        reply["search"],
        json!({ "hits": [{ "path": "a/new", "line": 2, "text": "two" }], "complete": true })
    );
    assert_eq!(reply["words"], "$HOME; '");
    assert_eq!(reply["options"], "in\none\ntwo\nb c\n");
    assert_eq!(reply["bash"], "hi\n");
    assert_eq!(reply["values"], json!(["text", [1], { "a": 1 }, 2]));

    assert_has!(
        client.fails("run_code", code("dsh.call('read_file', { path: 'gone' })")),
        "gone",
        "tool.js:1:"
    );
    assert_has!(client.fails("run_code", code("dsh.env('HOME')")), "env:HOME");
    assert_has!(client.fails("run_code", json!({ "source": "1 + 1" })), "export default function");
    world.configure("tools.authoring = false");
    assert_has!(client.fails("run_code", code("")), "authoring off");
}

#[test]
fn a_script_talks_to_a_server_in_its_sandbox() {
    let world = World::on(Backend::Native).patient();
    let mut client = world.serve();
    client.sh("echo served > page");
    client.background("python3 -m http.server 8123 --bind 127.0.0.1");
    client.sh("until curl -so /dev/null 127.0.0.1:8123; do sleep 0.05; done");
    let whole = r#"return dsh.exchange(8123, "GET /page HTTP/1.0\r\n\r\n", { timeout_ms: 180000 })"#;
    assert_has!(client.ok("run_code", code(whole)).get("text"), "200 OK", "\r\n\r\nserved\n");
    let unfinished = r#"dsh.exchange(8123, "GET", { timeout_ms: 50 })"#;
    assert_has!(client.fails("run_code", code(unfinished)), "did not close the connection in time");
}

#[test]
fn shell_has_options_as_words_and_can_be_a_hook() {
    let world = with_patient_hooks(Backend::Sqlite);
    let mut client = world.serve_text();
    let source = r#"dsh call write_file --path a/note --content "$ARG_word" > /dev/null
        dsh exec 'cat note; echo $A' --cwd a --env A=b=c
        dsh call read_file '{"path": "gone"}' 2>&1 || echo failed"#;
    author(&mut client, "steps", "shell", source);
    let reply = client.ok("steps", json!({ "word": "it's " }));
    assert_has!(reply.text, r#""stdout":"it's b=c\n""#, "gone", "failed");

    let manifest = json!({
        "version": 1,
        "name": "guard",
        "capabilities": ["process"],
        "hooks": ["before_call", "after_call"],
    });
    world.write("guard/plugin.json", manifest.to_string());
    world.write(
        "guard/tool.sh",
        r#"[ "$TOOL_NAME $ARG_tool" != "before_call whoami" ] || echo '{"deny": "Private."}'"#,
    );
    world.ok(&["plugin", "add", "guard", "--grant", "hooks", "--yes"]);
    assert_has!(client.fails("whoami", json!({})), "Private.");
    assert_eq!(client.bash("echo hi").text, "hi\n");
}

#[test]
fn describe_tools_searches_names_and_descriptions() {
    let world = World::on(Backend::Sqlite);
    let mut client = world.serve();
    author(&mut client, "weather_report", "javascript", "export default () => 1");
    let mut search = |words: &str| client.ok("describe_tools", json!({ "search": words }));
    assert_eq!(search("Weather test")["tools"][0]["name"], "weather_report");
    assert_eq!(search("zebra")["tools"], json!([]));
    let many = search("e");
    assert!(many["tools"].as_array().unwrap().len() == 10 && many["omitted"].is_u64());
}

#[test]
fn a_new_plugin_has_declarations_of_the_whole_api() {
    let world = World::on(Backend::Sqlite);
    let api: Value = serde_json::from_str(include_str!("../../plugins/runners/api/api.json")).unwrap();
    for (language, file) in [("javascript", "dsh.d.ts"), ("python", "dsh.pyi")] {
        world.ok(&["plugin", "new", language, "--language", language]);
        let declarations = std::fs::read_to_string(world.path(language).join(file)).unwrap();
        for name in api["functions"].as_object().unwrap().keys() {
            assert_has!(declarations, format!(" {name}("));
        }
    }
}

#[test]
fn ask_before_push_asks_about_pushes_alone() {
    let world = with_patient_hooks(Backend::Sqlite);
    add_example(&world, "ask-before-push", &[]);
    let mut client = world.serve_text();
    // With `true ||` in front, none of these would run even if the hook let it through.
    let bash = |command: &str| ("bash", json!({ "command": format!("true || {command}") }));
    for (tool, arguments) in
        [bash("git stash push"), bash("git commit -m 'push it'"), bash("git log; echo push")]
    {
        client.ok(tool, arguments);
    }
    for (tool, arguments) in [
        bash("git push"),
        bash("/usr/bin/git -C 'my site' \\\n push origin"),
        bash("sh -c 'cargo +nightly publish'"),
        bash("python -m twine upload dist/*"),
        ("run_code", code(r#"true || dsh.exec(["docker", "image", "push", "x"])"#)),
    ] {
        let call = client.begin(tool, arguments);
        eventually("the hook asks", || world.json(&["approve", "--json"]) != json!([]));
        assert_has!(world.ok(&["approve", "--deny"]), format!("Allow {tool} to run this?"));
        assert!(client.finish(call).is_error);
    }
}

#[test]
fn format_after_edit_formats_what_an_edit_changed() {
    let world = with_patient_hooks(Backend::Sqlite);
    add_example(&world, "format-after-edit", &["command=sed -i s/ugly/pretty/", "extensions=txt"]);
    let mut client = world.serve_text();
    let mut write = |path: &str| client.ok("write_file", json!({ "path": path, "content": "ugly\n" })).text;
    assert_has!(write("-it's $(a).txt"), "Formatted -it's $(a).txt");
    assert!(!write("other.md").contains("Formatted"));
    client.sh("echo ugly > command.txt");
    assert_eq!(client.sh("cat ./-it* other.md command.txt"), "pretty\nugly\nugly\n");
}

#[test]
fn protect_paths_refuses_every_spelling_of_a_path() {
    let world = with_patient_hooks(Backend::Docker);
    add_example(&world, "protect-paths", &["paths=.env, *.lock, db/**/fixed, ~/.ssh"]);
    let mut client = world.serve_text();
    client.sh(
        "mkdir -p db/fixed; echo old > .env; ln -s .env alias; ln -s db/fixed door; ln -s new.lock dangling",
    );
    let absolute = format!("{}/db/a/b/fixed/c", client.sh("pwd").trim());
    for path in
        [".env", "x/../.env", "deep/a.lock", "alias", "door/new/file", "dangling", "~/.ssh/config", &absolute]
    {
        let arguments = json!({ "path": path, "content": "new", "overwrite": true });
        assert_has!(client.fails("write_file", arguments), "is protected");
    }
    let edit = json!({ "path": "./.env", "old_string": "old", "new_string": "new" });
    assert_has!(client.fails("edit_file", edit), "is protected by `.env`");
    for patch in [
        "*** Begin Patch\n*** Delete File: .env\n*** End Patch\n",
        "*** Begin Patch\n*** Update File: free\n*** Move to: db/fixed/free\n*** End Patch\n",
        "--- /dev/null\n+++ b/db/fixed/a b\t2020-01-01 00:00:00\n@@ -0,0 +1 @@\n+new\n",
        "diff --git a/.env b/.env\nold mode 100644\nnew mode 100755\n",
    ] {
        assert_has!(client.fails("apply_patch", json!({ "patch": patch })), "is protected");
    }
    client.ok("write_file", json!({ "path": "other/db/fixed/.envy", "content": "new" }));
    client.ok("apply_patch", json!({ "patch": "--- /dev/null\n+++ b/free\n@@ -0,0 +1 @@\n+.env\n" }));
    assert_eq!(client.sh("cat .env free"), "old\n.env\n");
}
