//! What spares an agent calls and bytes.

use serde_json::json;

use crate::assert_has;
use crate::harness::{Backend, World};

#[test]
fn a_reply_keeps_to_its_size_and_ends_in_the_way_to_the_rest() {
    let world = World::on(Backend::Sqlite);
    world.configure("reply_size = '4KB'");
    let mut client = world.serve_text();
    client.sh("seq 5000 > numbers");
    for (tool, arguments, hint) in [
        ("bash", json!({ "command": "cat numbers" }), "get_task_output task_id="),
        ("read_file", json!({ "path": "numbers", "length": 5000 }), "Continue with offset="),
        ("search_files", json!({ "pattern": "1", "limit": 5000 }), "Narrow"),
    ] {
        let text = client.ok(tool, arguments).text;
        assert!((3000..4400).contains(&text.len()), "{tool}: {}", text.len());
        assert_has!(text.lines().last().unwrap(), hint);
    }
    world.configure("reply_size = 10");
    assert_has!(client.fails("whoami", json!({})), "line 1", "2,000 to 60,000");
}

#[test]
pub fn a_search_has_context_a_limit_and_a_form_for_files() {
    let world = World::new();
    let mut client = world.serve_text();
    client.sh("seq 30 > a; seq 20 21 > b; seq 9000 > many");
    let mut search = |arguments| client.ok("search_files", arguments).text;
    assert_eq!(
        search(json!({ "pattern": "^2[01]$", "path": "a", "context": 1 })),
        "a-19-19\na:20:20\na:21:21\na-22-22"
    );
    assert_eq!(search(json!({ "pattern": "^2[01]$", "files_only": true })), "a\nb\nmany");
    assert!(
        search(json!({ "pattern": "1", "path": "a", "limit": 2 }))
            .starts_with("a:1:1\na:10:10\n[Stopped after 2")
    );
    assert_eq!(search(json!({ "pattern": "^1...$", "limit": 1000 })).lines().count(), 1000);
}

#[test]
fn other_tools_argument_names_work_and_the_trail_has_ours() {
    let world = World::on(Backend::Sqlite);
    let mut client = world.serve_text();
    client.ok("write_file", json!({ "file_path": "a", "content": "one\ntwo\nthree\n" }));
    client.ok("edit_file", json!({ "filePath": "a", "oldString": "two", "newString": "2" }));
    let page = client.ok("read_file", json!({ "file_path": "a", "limit": 2, "line_numbers": true })).text;
    assert!(page.starts_with("1\tone\n2\t2\n[Lines 1-2"), "{page}");
    assert_eq!(client.ok("bash", json!({ "cmd": "wc -l < a" })).text, "3\n");
    assert_has!(client.fails("read_file", json!({ "file_path": "a", "path": "b" })), "`file_path`");

    let folder = "it's $(a) folder";
    client.ok("write_file", json!({ "path": format!("{folder}/b"), "content": "inside\n" }));
    assert_eq!(client.ok("bash", json!({ "cmd": "cat b", "workdir": folder })).text, "inside\n");
    let in_session = json!({ "cmd": "cat b", "workdir": folder, "session_id": "s" });
    assert_has!(client.ok("bash", in_session).text, "inside\n", "session is unchanged");
    assert_has!(client.fails("bash", json!({ "cmd": "echo ran > /workspace/a", "workdir": "gone" })), "gone");

    let mut search = |arguments| client.ok("search_files", arguments).text;
    assert_eq!(
        search(json!({ "pattern": "ONE", "-i": true, "-n": false, "output_mode": "content" })),
        "a:1:one"
    );
    assert_eq!(search(json!({ "pattern": "one", "-A": 2, "-C": 1 })), "a:1:one\na-2-2\na-3-three");
    assert_eq!(search(json!({ "pattern": "three", "-B": 1 })), "a-2-2\na:3:three");
    assert_eq!(search(json!({ "pattern": "one", "output_mode": "files_with_matches" })), "a");

    let trail = world.trail("default");
    let [.., payload] = trail.iter().find(|[_, _, subject, ..]| subject == "write_file").unwrap();
    assert!(payload.contains(r#""path":"a""#) && !payload.contains("file_path"), "{payload}");
}
