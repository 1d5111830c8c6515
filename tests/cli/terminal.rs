//! `dsh exec`, `dsh shell`, `dsh cp` and `dsh call`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, tcgetattr};
use serde_json::json;

use crate::assert_has;
use crate::harness::terminal::{Terminal, resize};
use crate::harness::{Backend, World, eventually, run};

fn noise(size: usize) -> Vec<u8> {
    (0..size).map(|at| (at.wrapping_mul(2_654_435_761) >> 11) as u8).collect()
}

#[test]
pub fn exec_passes_arguments_streams_and_the_exit_code() {
    let world = World::new();
    assert_eq!(world.ok(&["exec", "--", "printf", "%s|", "a b", "$HOME", "it's", ""]), "a b|$HOME|it's||");
    let ran = world.run(&["exec", "echo out; echo err >&2; exit 42"]);
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (42, "out\n", "err\n"));

    // More than a task's log keeps.
    let data = noise(40 << 20);
    let piped = world
        .command(&["exec", "cat"])
        .stdin(File::open(world.write("in", &data)).unwrap())
        .output()
        .unwrap();
    assert!(piped.status.success() && piped.stdout == data);

    let mut live = world
        .command(&["exec", "echo first; sleep 600"])
        .stdin(File::open(if world.backend.runs_programs() { "/dev/zero" } else { "/dev/null" }).unwrap())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(BufReader::new(live.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "first");
    kill_process(Pid::from_child(&live), Signal::TERM).unwrap();
    live.wait().unwrap();
    let mut client = world.serve();
    eventually("ending dsh ends the command", || client.ok("list_sessions", json!({}))["tasks"] == json!([]));
    assert_has!(world.ok(&["call", "read_traces", r#"{"search": "exit 42"}"#]), "echo out", "exit_code=42");
}

#[test]
pub fn call_takes_the_path_of_mcp() {
    let world = World::new();
    assert_eq!(world.ok(&["call", "bash", r#"{"command": "echo hi"}"#]), "hi\n");
    let failed = world.run(&["call", "bash", r#"{"command": "exit 3"}"#, "--json"]);
    assert_eq!(
        (failed.code, &serde_json::from_str::<serde_json::Value>(&failed.stdout).unwrap()["exit_code"]),
        (1, &json!(3))
    );
    assert_has!(world.fails(&["call", "bash", "ls"]), "JSON object");
    world.ok(&["exec", r"printf '\033]0;pwned\007 text\n' > trap"]);
    assert!(!world.run(&["call", "search_files", r#"{"pattern": "text"}"#]).stdout.contains('\x1b'));
}

#[test]
pub fn shell_is_a_real_terminal() {
    let world = World::new();
    let mut terminal = Terminal::open(world.command(&["shell"]), 31, 101);
    terminal.wait_for("/workspace");
    terminal.press("stty size; echo pager=$PAGER.$TERM\r");
    terminal.wait_for("31 101");
    terminal.wait_for("pager=.xterm");
    resize(&terminal.side, 40, 120);
    kill_process(Pid::from_child(&terminal.process), Signal::WINCH).unwrap();
    eventually("the new size", || {
        terminal.press("stty size\r");
        terminal.text().contains("40 120")
    });
    terminal.press("sh -c 'echo sleep$((1+1)); exec sleep 600'\r");
    terminal.wait_for("sleep2");
    terminal.press("\x03");
    terminal.wait_for("^C");
    terminal.press("exit 7\r");

    assert_eq!(terminal.process.wait().unwrap().code(), Some(7));
    assert!(tcgetattr(&terminal.side).unwrap().local_modes.contains(LocalModes::ECHO));
    assert_has!(world.ok(&["call", "read_traces", r#"{"search": "stty size"}"#]), "$SHELL", "exit_code=7");
}

#[test]
pub fn cp_carries_folders_and_binaries_both_ways() {
    let world = World::new();
    let data = noise(30 << 20);
    world.write("tree/deep/big file.bin", &data);
    fs::set_permissions(world.write("tree/run.sh", "echo ran"), fs::Permissions::from_mode(0o750)).unwrap();
    fs::create_dir(world.path("tree/empty")).unwrap();
    std::os::unix::fs::symlink("/etc/passwd", world.path("tree/link")).unwrap();

    world.ok(&["cp", "tree", "default:~"]);
    assert_eq!(
        world.ok(&["exec", "cd ~/tree; ./run.sh; ls; readlink link; mkfifo pipe 2>/dev/null; true"]),
        "ran\ndeep\nempty\nlink\nrun.sh\n/etc/passwd\n"
    );
    world.ok(&["cp", ":~/tree", "back"]);
    run(world.command_for("diff").args(["-r", "--no-dereference", "tree", "back"])).ok();
    assert_eq!(world.path("back/run.sh").metadata().unwrap().permissions().mode() & 0o777, 0o750);

    world.ok(&["cp", "tree/run.sh", ":new/folder/"]);
    world.ok(&["cp", "tree/deep/.", ":."]);
    world.ok(&["cp", ":big file.bin", "renamed"]);
    assert!(
        world.workspace("new/folder/run.sh").exists() && fs::read(world.path("renamed")).unwrap() == data
    );

    assert_has!(world.fails(&["cp", ":missing", "."]), "/workspace/missing");
    assert_has!(world.fails(&["cp", "missing", ":"]), "missing");
    assert_has!(world.fails(&["cp", "tree", ":big file.bin/nope"]), "file.bin/nope");
    assert_has!(world.fails(&["cp", "tree", "back"]), "PROJECT:PATH");
    assert_has!(
        world.ok(&["call", "read_traces"]),
        "[FILES.COPY]",
        "\"direction\":\"in\"",
        "\"direction\":\"out\""
    );
}

#[test]
fn an_interrupted_copy_leaves_the_old_file() {
    let world = World::on(Backend::Native);
    world.ok(&["exec", "truncate -s 4G /tmp/huge; mkdir in; echo old > in/file"]);
    File::create(world.path("huge")).unwrap().set_len(4 << 30).unwrap();
    world.write("out/file", "old\n");
    for (from, to, folder) in
        [(":/tmp/huge", "out/file", world.path("out")), ("huge", ":in/file", world.workspace("in"))]
    {
        let mut copy = world.command(&["cp", from, to]).spawn().unwrap();
        let files = || fs::read_dir(&folder).unwrap().count();
        eventually("it has begun", || files() == 2);
        // An interrupt is ignored by what a shell has started in the background.
        kill_process(Pid::from_child(&copy), if from == "huge" { Signal::TERM } else { Signal::INT })
            .unwrap();
        assert!(!copy.wait().unwrap().success());
        eventually("nothing is left of it", || files() == 1);
        assert_eq!(fs::read_to_string(folder.join("file")).unwrap(), "old\n");
    }
}

#[test]
pub fn shell_runs_a_script_file() {
    let world = World::new();
    world.write("job.sh", "\u{feff}read -r name\r\necho \"hello $name\" > said\r\ncat said; exit 3");
    for arguments in [&["shell", "--script", "job.sh"][..], &["shell", "default", "job.sh"]] {
        let ran = run(world.command(arguments).stdin(File::open(world.write("in", "Ada\n")).unwrap()));
        assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (3, "hello Ada\n", ""));
    }
    assert_eq!(
        run(world.command(&["shell"]).stdin(File::open(world.write("in", "cat said")).unwrap())).ok(),
        "hello Ada\n"
    );
    assert_has!(world.fails(&["shell", "--script", "none.sh"]), "none.sh: No such file");
}
