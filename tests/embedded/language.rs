//! The embedded shell against real bash.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use crate::assert_has;
use crate::harness::{Backend, World, repository};

/// Each script in `tests/scripts`, by its name.
fn scripts() -> Vec<(String, String)> {
    let files = fs::read_dir(repository().join("tests/scripts")).unwrap();
    let cases = |text: String| -> Vec<_> {
        let named = text.split("\n### ").skip(1).map(|case| case.split_once('\n').unwrap());
        named.map(|(name, script)| (name.to_owned(), script.to_owned())).collect()
    };
    files.flat_map(|file| cases(fs::read_to_string(file.unwrap().path()).unwrap())).collect()
}

#[test]
fn everyday_scripts_do_what_they_do_in_bash() {
    let (real, embedded) = (World::on(Backend::Docker), World::on(Backend::Sqlite).patient());
    let mut clients = [real.serve(), embedded.serve()];
    let manual = fs::read_to_string(repository().join("docs/virtual.md")).unwrap();
    let (mut alike, mut surprises) = (BTreeSet::new(), Vec::new());
    for (number, (name, script)) in scripts().into_iter().enumerate() {
        let [theirs, ours] = clients.each_mut().map(|client| {
            client.call(
                "bash",
                json!({ "command": format!("mkdir {number}; cd {number}\n{script}"), "timeout": 60_000 }),
            )
        });
        let same = (&theirs["stdout"], &theirs["exit_code"]) == (&ours["stdout"], &ours["exit_code"]);
        if same == manual.contains(&format!("<!-- {name} -->")) {
            surprises.push(format!(
                "### {name}\n{script}\nbash: {} {}\nours: {} {} {} {}",
                theirs["exit_code"],
                theirs["stdout"],
                ours["exit_code"],
                ours["stdout"],
                ours["stderr"],
                ours["note"]
            ));
        }
        alike.extend(same.then_some(name));
    }
    assert!(
        surprises.is_empty(),
        "{} differ from what the manual says:\n{}",
        surprises.len(),
        surprises.join("\n")
    );
    assert!(alike.len() >= 150, "{}", alike.len());
}

#[test]
fn all_of_chuk_s_commands_are_there() {
    let world = World::on(Backend::Sqlite);
    let mut client = world.serve();
    let names = "cd pwd ls tree cat cp df du echo find mkdir more mv quota rm rmdir touch awk diff grep head tail patch sed sort uniq wc \
        alias unalias env export [ test true false clear date exit help history python python3 script sh sleep time timings uptime which whoami";
    assert_eq!(names.split(' ').count(), 50);
    assert_eq!(
        client.sh(&format!(
            "set -f; for name in {names} gcc; do type $name >/dev/null 2>&1 || echo $name; done"
        )),
        "gcc\n"
    );
    let mut run = |command: &str| {
        client.ok("bash", json!({ "command": command, "session_id": "s" })).get("stdout").to_owned()
    };
    for (command, expected) in [
        ("mkdir d; echo 'echo ran' > d/f; script d/f d/f", "ran\nran\n"),
        ("history", "    1  mkdir d;"),
        ("sleep 0.1", ""),
        ("timings | awk '$3 == \"sleep\" { print $1, ($2 >= 100) }'", "1 1\n"),
        (
            "timings | awk 'NR > 2 && $2 > last { n++ } { last = $2 } END { print \"unsorted\", n + 0 }'",
            "unsorted 0",
        ),
        ("history -c", ""),
        ("history | wc -l", "1\n"),
        ("tree --noreport", "── f\n"),
        ("more d/f", "echo ran\n"),
        ("quota", " 1       none\n"),
        ("df -h", "9B"),
        ("du -b d/f", "9\td/f"),
        ("whoami; which ls", "agent\n/usr/bin/ls\n"),
        ("uptime", " up "),
        ("{ time true; } 2>&1", "real"),
        ("help cd", "cd"),
        ("python -c 'print(6 * 7)'; env | grep -c BASHKIT; true", "42\n0\n"),
    ] {
        assert_has!(run(command), expected);
    }
}

#[test]
fn what_it_cannot_do_points_to_docker() {
    let world = World::on(Backend::Sqlite);
    let mut client = world.serve_text();
    for command in ["gcc a.c", "curl localhost", "git status", "pip install x"] {
        assert_has!(
            client.fails("bash", json!({ "command": command })),
            "command not found",
            "exit 127",
            "--backend docker"
        );
    }
    for (tool, arguments) in [
        ("expose_port", json!({ "port": 8000 })),
        ("list_ports", json!({})),
        ("bash", json!({ "command": "read x", "tty": true })),
    ] {
        assert_has!(client.fails(tool, arguments), "--backend docker");
    }
}
