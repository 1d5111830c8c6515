//! What a plugin can ask of its sandbox: commands with input, variables and a folder, renames, and connections.

use std::fs;

use serde_json::{Value, json};

use super::program;
use crate::assert_has;
use crate::harness::{Backend, Client, World, eventually};

/// It answers a line with that line in capitals, many times over. To `wait` it says nothing.
const SERVER: &str = r#"
import socketserver
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        line = self.rfile.readline()
        if line == b"wait\n":
            open("waiting", "w")
            self.rfile.read()
            open("hung-up", "w")
        else:
            self.wfile.write(line.upper() * 500_000)
socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Handler).serve_forever()
"#;

/// The value of a JavaScript expression. Needs text replies.
#[track_caller]
fn evaluate(client: &mut Client, expression: &str) -> Value {
    let reply = client.ok("run_code", program(&format!("return JSON.stringify({expression})")));
    serde_json::from_str(reply.own_text()).unwrap()
}

#[track_caller]
fn failure(client: &mut Client, statement: &str) -> String {
    client.fails("run_code", program(statement))
}

#[test]
pub fn a_command_takes_arguments_input_variables_and_a_folder() {
    let world = World::new().patient().with_settings("security.blocked_commands = ['git push']");
    let mut client = world.serve_text();
    client.sh("mkdir 'a folder'; touch file");

    let odd = "it's $(touch ran) * ~ {a,b} \"\\\n";
    let printed =
        evaluate(&mut client, &format!(r#"dsh.exec(["printf", "%s|", {}, ""]).stdout"#, json!(odd)));
    assert_eq!(printed, format!("{odd}||"));
    assert_eq!(evaluate(&mut client, r#"dsh.exec(["if"]).exit_code"#), 127);

    let options = json!({ "env": { "WORD": odd }, "cwd": "a folder" });
    let output = evaluate(&mut client, &format!("dsh.exec('printenv WORD; pwd; exit 3', {options})"));
    assert_eq!(
        output,
        json!({ "stdout": format!("{odd}\n/workspace/a folder\n"), "stderr": "", "exit_code": 3 })
    );

    // It is more than any pipe holds, whether the command passes it on, or reads none of it.
    let large =
        r#"(input => [dsh.exec("cat", { input }).stdout === input, dsh.exec("true", { input }).exit_code])"#;
    assert_eq!(evaluate(&mut client, &format!(r#"{large}("é\0\r\n".repeat(100000))"#)), json!([true, 0]));
    assert_eq!(evaluate(&mut client, r#"dsh.exec("cat", { input: "" }).stdout"#), "");

    for (call, complaint) in [
        (r#""touch ran", { cwd: "missing" }"#, "/workspace/missing"),
        (r#""touch ran", { cwd: "file" }"#, "not a folder"),
        (r#""touch ran", { env: { "A;B": "" } }"#, "cannot name a variable"),
        (r#""touch ran", { env: { A: "\0" } }"#, "NUL"),
        (r#""touch ran", { env: { A: "x".repeat(200000) } }"#, "100 KiB"),
        (r#""touch ran", { input: "x".repeat(9 << 20) }"#, "8 MiB"),
        (r#"["touch", "ran", "\0"]"#, "NUL"),
        (r#"["git", "push"], { env: { A: "1" }, cwd: "." }"#, "blocked `git push`"),
    ] {
        assert_has!(failure(&mut client, &format!("dsh.exec({call})")), complaint);
    }
    assert_eq!(client.sh("ls; printenv WORD; pwd"), "a folder\nfile\n/workspace\n");

    // The program's source is in the trail, so it must not spell the token out.
    let token = r#"dsh.exec(": quiet", { env: { TOKEN: "to" + "ken-1" }, input: "to" + "ken-2", cwd: "." })"#;
    evaluate(&mut client, token);
    let trail = world.trail("default");
    assert!(!trail.concat().concat().contains("token-"));
    let is_start = |[phase, action, ..]: &&[String; 5]| phase == "intent" && action == "process.start";
    let [.., payload] = trail.iter().rfind(is_start).unwrap();
    let details: Value = serde_json::from_str(payload).unwrap();
    assert_eq!(
        json!(["command", "variables", "input_bytes", "directory"].map(|key| &details[key])),
        json!([": quiet", ["TOKEN"], 7, "/workspace"])
    );
}

#[test]
pub fn renames_folders_and_links_are_reported_and_undone() {
    let world = World::new().patient();
    let mut client = world.serve();
    client.sh("mkdir -p old/inner; echo one > old/inner/file; echo two > single");
    let look = "find . | sort";
    let before = client.sh(look);
    let steps = r#"dsh.rename("old", "new/home"); dsh.rename("single", "other"); dsh.mkdir("empty/deep");
        dsh.mkdir("empty"); dsh.symlink("link", "new/home/inner/file");"#;
    let reply = client.ok("run_code", program(steps));
    assert_has!(reply["changed_files"].to_string(), "new/home/inner/file", "other", "link");
    assert_eq!(client.sh("cat link other; ls empty; ls"), "one\ntwo\ndeep\nempty\nlink\nnew\nother\n");

    for (statement, complaint) in [
        (r#"dsh.rename("other", "link")"#, "already exists"),
        (r#"dsh.rename("new", "new/inside")"#, "into itself"),
        (r#"dsh.rename("old", "x")"#, "/workspace/old"),
        (r#"dsh.mkdir("other")"#, "already exists"),
        (r#"dsh.symlink("link", "other")"#, "already exists"),
        (r#"dsh.symlink("x", "")"#, "target"),
    ] {
        assert_has!(failure(&mut client, statement), complaint);
    }
    client.ok("restore_checkpoint", json!({ "checkpoint_id": reply.get("checkpoint_id") }));
    assert_eq!(client.sh(look), before);
    assert_eq!(client.sh("cat old/inner/file single"), "one\ntwo\n");
}

#[test]
fn no_step_changes_a_read_only_mount_or_copies_between_mounts() {
    for backend in [Backend::Docker, Backend::Folder] {
        let world = World::on(backend).patient();
        let book = world.write("shelf/book", "old");
        let shelf = world.path("shelf");
        let world = world.with_settings(&format!(
            "mounts = [{{ host = {shelf:?}, container = '/shelf', readonly = true }}]"
        ));
        let mut client = world.serve_text();
        for (statement, complaint) in [
            (r#"dsh.rename("/shelf/book", "/shelf/other")"#, "Read-only"),
            (r#"dsh.mkdir("/shelf/folder")"#, "Read-only"),
            (r#"dsh.symlink("/shelf/link", "book")"#, "Read-only"),
            (r#"dsh.rename("/shelf/book", "new/book")"#, "in one step"),
        ] {
            assert_has!(failure(&mut client, statement), complaint);
        }
        assert_eq!(client.sh("ls; ls /shelf"), "book\n");
        assert_eq!(fs::read_to_string(book).unwrap(), "old");
        if backend == Backend::Folder {
            assert_has!(failure(&mut client, r#"dsh.exchange(8000, "")"#), "has no ports");
        }
    }
}

#[test]
fn a_plugin_talks_to_a_server_and_its_connection_ends_with_the_call() {
    let world = World::on(Backend::Native).patient();
    let mut client = world.serve_text();
    assert_has!(failure(&mut client, r#"dsh.exchange(8000, "")"#), "Nothing is listening on port 8000");
    client.ok("write_file", json!({ "path": "server.py", "content": SERVER }));
    client.ok("bash", json!({ "command": "python3 server.py", "run_in_background": true }));
    eventually("it listens", || {
        evaluate(&mut client, "dsh.list_ports().some(each => each.listening)") == true
    });
    evaluate(&mut client, "[dsh.close_port(8000)]");

    let exchange = r#"dsh.exchange(8000, "ping\n", { timeout_ms: 600000 }) === "PING\n".repeat(500000)"#;
    assert_eq!(evaluate(&mut client, exchange), true);

    let call = client.begin("run_code", program(r#"dsh.exchange(8000, "wait\n", { timeout_ms: 600000 })"#));
    eventually("the server has the request", || world.workspace("waiting").exists());
    client.notify("notifications/cancelled", json!({ "requestId": call }));
    eventually("the server sees the end", || world.workspace("hung-up").exists());
    assert_has!(failure(&mut client, r#"dsh.exchange(8000, "wait\n", { timeout_ms: 200 })"#), "in time");
}
