//! `dsh exec`, `dsh shell`, `dsh cp` and `dsh call`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use serde_json::json;

use crate::assert_has;
use crate::harness::{World, eventually, run};

fn noise(size: usize) -> Vec<u8> {
    (0..size).map(|at| (at.wrapping_mul(2_654_435_761) >> 11) as u8).collect()
}

#[test]
fn exec_passes_arguments_streams_and_the_exit_code() {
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
        .stdin(File::open("/dev/zero").unwrap())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(BufReader::new(live.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "first");
    kill_process(Pid::from_child(&live), Signal::INT).unwrap();
    live.wait().unwrap();
    let mut client = world.serve();
    eventually("Ctrl-C ends the command", || client.count("sleep 600") == 0);
    assert_has!(world.ok(&["call", "read_traces", r#"{"search": "exit 42"}"#]), "echo out", "exit_code=42");
}

#[test]
fn call_takes_the_path_of_mcp() {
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
fn shell_is_a_real_terminal() {
    let world = World::new();
    let mut terminal =
        File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
    unlockpt(&terminal).unwrap();
    let path = ptsname(&terminal, Vec::new()).unwrap().into_string().unwrap();
    let side = File::options().read(true).write(true).open(path).unwrap();
    let resize = |rows, columns| {
        tcsetwinsize(&side, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap()
    };
    resize(31, 101);
    let end = || side.try_clone().unwrap();
    let mut shell = world
        .command(&["shell"])
        .env("TERM", "xterm")
        .stdin(end())
        .stdout(end())
        .stderr(end())
        .spawn()
        .unwrap();

    let (screen, mut reader) = (Arc::<Mutex<Vec<u8>>>::default(), terminal.try_clone().unwrap());
    let shown = screen.clone();
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(size @ 1..) = reader.read(&mut buffer) {
            shown.lock().unwrap().extend(&buffer[..size]);
        }
    });
    let shows = |text: &str| String::from_utf8_lossy(&screen.lock().unwrap()).contains(text);
    eventually("a prompt", || shows("/workspace"));
    terminal.write_all(b"stty size; echo pager=$PAGER.$TERM\r").unwrap();
    eventually("the size", || shows("31 101") && shows("pager=.xterm"));
    resize(40, 120);
    kill_process(Pid::from_child(&shell), Signal::WINCH).unwrap();
    eventually("the new size", || terminal.write_all(b"stty size\r").is_ok() && shows("40 120"));
    terminal.write_all(b"sh -c 'echo sleep$((1+1)); exec sleep 600'\r").unwrap();
    eventually("it sleeps", || shows("sleep2"));
    terminal.write_all(b"\x03").unwrap();
    eventually("Ctrl-C", || shows("^C"));
    terminal.write_all(b"exit 7\r").unwrap();

    assert_eq!(shell.wait().unwrap().code(), Some(7));
    assert!(tcgetattr(&side).unwrap().local_modes.contains(LocalModes::ECHO));
    assert_has!(world.ok(&["call", "read_traces", r#"{"search": "stty size"}"#]), "$SHELL", "exit_code=7");
}

#[test]
fn cp_carries_folders_and_binaries_both_ways() {
    let world = World::new();
    let data = noise(30 << 20);
    world.write("tree/deep/big file.bin", &data);
    fs::set_permissions(world.write("tree/run.sh", "echo ran"), fs::Permissions::from_mode(0o750)).unwrap();
    fs::create_dir(world.path("tree/empty")).unwrap();
    std::os::unix::fs::symlink("/etc/passwd", world.path("tree/link")).unwrap();

    world.ok(&["cp", "tree", "default:~"]);
    assert_eq!(
        world.ok(&["exec", "cd ~/tree; ./run.sh; ls; readlink link; mkfifo pipe"]),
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
    assert_has!(world.fails(&["cp", "tree", ":/proc/nope"]), "/proc/nope");
    assert_has!(world.fails(&["cp", "tree", "back"]), "PROJECT:PATH");
    assert_has!(
        world.ok(&["call", "read_traces"]),
        "[FILES.COPY]",
        "\"direction\":\"in\"",
        "\"direction\":\"out\""
    );
}
