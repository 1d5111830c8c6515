//! The virtual backend, against chuk-virtual-shell and against its own size.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::Samples;
use crate::harness::{Backend, Client, World};

pub fn run() {
    let (small, large) = (World::on(Backend::Sqlite), World::on(Backend::Sqlite));
    let mut python =
        small.command_for(std::env::var("DSH_BENCH_PYTHON").expect("`make bench` sets DSH_BENCH_PYTHON"));
    python.args(["-m", "chuk_virtual_shell.mcp_server"]).stderr(Stdio::null());
    let (mut chuk, mut ours) = (Client::connect(python), small.serve_text());
    // It is quickest in a session that it has already.
    let first: Value = serde_json::from_str(&chuk.bash("true").text).unwrap();
    let in_session = json!({ "command": "echo hi", "session_id": first["session_id"] });
    let [theirs, mine] = Samples::in_turns(3000, |kind, _| match kind {
        0 => assert!(chuk.ok("bash", in_session.clone()).text.contains("hi")),
        _ => assert_eq!(ours.sh("echo hi"), "hi\n"),
    });
    theirs.print("C: chuk-virtual-shell, `echo hi`", "baseline");
    mine.compare("`bash`, `echo hi`, virtual, SQLite", ("C", &theirs), Some(1.0));

    large.configure("reply_after = 170");
    let mut clients = [ours, large.serve_text()];
    for (client, folders) in clients.iter_mut().zip([1, 1000]) {
        client.sh(&format!("mkdir 1; for f in $(seq 100); do echo $f > 1/$f; done; for d in $(seq 2 {folders}); do cp -r 1 $d; done"));
    }
    let [few, many] =
        Samples::in_turns(500, |kind, _| assert_eq!(clients[kind].sh("ls 1 | wc -l; cat 1/7"), "100\n7\n"));
    few.print("F: list a folder and read a file, 100 files stored", "baseline");
    many.compare("The same with 100,000 files stored", ("F", &few), Some(1.2));
}
