//! The native backend's walls. The shared suite runs most of these, as whoever runs the tests and as a user who is not root.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::Command;

use serde_json::json;

use crate::assert_has;
use crate::harness::fixtures::FileServer;
use crate::harness::{BACKEND, Backend, Client, World, as_root, eventually, native_sandbox_of, run};

pub fn nothing_of_the_host_s_is_in_reach() {
    let mut world = World::new();
    world.variables.push(("HOST_SECRET", "hunter2".to_owned()));
    let name = world.folder.path().file_name().unwrap().to_str().unwrap();
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    let mut client = world.serve();
    let top = client.sh("ls -A / /home /run /var 2>/dev/null | xargs");
    assert!(
        ["root", "run", "mnt", "boot", "log"].iter().all(|name| !top.split(' ').any(|it| it == *name)),
        "{top}"
    );
    assert_has!(top, "/home: agent /var:");
    assert_eq!(
        client.sh("ls -A /tmp; cat /proc/net/unix | grep -c @; cat /proc/*/environ | grep -ac hunter2; true"),
        "0\n0\n"
    );
    assert_eq!(
        client.sh("cat /proc/[0-9]*/comm | sort -u | grep -v '^bash$\\|^cat$\\|^sort$\\|^grep$'"),
        "dsh-helper\n"
    );
    let writable = "for folder in / /usr /etc /dev /home /var /workspace ~ /tmp; do touch $folder/new 2>/dev/null && echo $folder; done | xargs";
    assert_eq!(client.sh(writable), "/workspace /home/agent /tmp\n");
    assert_eq!(
        std::os::unix::fs::MetadataExt::uid(&fs::metadata(world.workspace("new")).unwrap()),
        world.uid()
    );
    assert_has!(client.fails("bash", json!({ "command": "cat /etc/shadow" })), "Permission denied");
    assert_has!(client.fails("bash", json!({ "command": "echo > /dev/tty" })), "No such device");
}

/// Prints the error of each call that the filter is to refuse. Without it, each would give another or none.
const CALLS: &str = r#"#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
#define TRY(call) (errno = 0, call, printf("%d ", errno))
int main(void) {
    TRY(unshare(CLONE_NEWUSER)); TRY(ioctl(-1, TIOCSTI, "x")); TRY(socket(AF_VSOCK, -1, 0));
    TRY(syscall(SYS_keyctl, -1)); TRY(syscall(SYS_io_uring_enter, -1)); TRY(syscall(SYS_clone3, 0, 0));
}"#;

pub fn there_is_no_privilege_to_gain() {
    let world = World::new();
    let mut client = world.serve();
    let status = client.sh("grep -h 'CapEff\\|CapBnd\\|NoNewPrivs\\|Seccomp:' /proc/1/status /proc/self/status | sort -u | xargs");
    assert_eq!(status, "CapBnd: 0000000000000000 CapEff: 0000000000000000 NoNewPrivs: 1 Seccomp: 2\n");
    client.ok("write_file", json!({ "path": "calls.c", "content": CALLS }));
    assert_eq!(client.sh("cc calls.c && ./a.out"), "1 1 1 1 1 38 ");
}

pub fn the_only_network_is_the_proxy() {
    let world = World::new();
    let elsewhere = World::on(Backend::Sqlite);
    let server = FileServer::start(&elsewhere);
    let instructions = &Client::spawn(world.command(&["serve"])).initialize("2025-11-25")["instructions"];
    assert_has!(instructions, "its network is $https_proxy alone");
    let mut client = world.serve_text();
    assert_has!(client.ok("whoami", json!({})).text, "any public host", "Programs that ignore $https_proxy");
    let fetch = format!("curl -sSo /dev/null -w '%{{http_code}}' localhost:{}/missing", server.http);
    assert_has!(client.fails("bash", json!({ "command": fetch })), "Failed to connect");
    assert_has!(client.sh(&format!("{fetch} --noproxy ''")), "403", "dsh allow default 127.0.0.1");
    world.ok(&["allow", "default", "127.0.0.1"]);
    assert_has!(client.sh(&format!("{fetch} --noproxy ''")), "404");
}

pub fn memory_and_processes_are_limited() {
    let world = World::new().patient().with_settings("resources = { memory = '64MiB', processes = 100 }");
    let mut client = world.serve();
    let other = client.background("sleep 600");
    assert_has!(
        client.fails("bash", json!({ "command": "perl -e '$a = 1 x 100e6; sleep 600'" })),
        "ran out of memory",
        "64 MiB"
    );
    assert_has!(
        client.fails("bash", json!({ "command": "for i in $(seq 200); do sleep 600 & done; wait" })),
        "limit of 100 processes"
    );
    assert_eq!(client.call("get_task_output", json!({ "task_id": other }))["status"], "running");
    assert_has!(world.ok(&["status"]), "limits: default: memory");
}

pub fn tasks_and_services_outlive_the_keeper_and_end_with_the_sandbox() {
    let world = World::new().with_settings(
        "services.web = { command = 'echo >> /tmp/up; exec sleep 601', health = 'grep -qa 60[1] /proc/*/cmdline' }",
    );
    let mut client = world.serve();
    let task = client.background("sleep 600");
    let first = native_sandbox_of(&world.path("data/projects/default")).unwrap();
    world.kill_keeper("default");
    assert_eq!(client.call("get_task_output", json!({ "task_id": task }))["status"], "running");
    eventually("the service runs once", || client.count("sleep 601") == 1);
    let saved = client.ok("checkpoint", json!({}));
    client.ok("restore_checkpoint", json!({ "checkpoint_id": saved["checkpoint_id"] }));
    assert_eq!(client.sh("wc -l < /tmp/up"), "2\n");
    client.sh("echo kept > ~/file; mkdir -p ~/locked/in; chmod 500 ~/locked");
    world.ok(&["stop", "default"]);
    eventually("its processes are gone", || !fs::exists(format!("/proc/{first}")).unwrap());
    assert_eq!(client.sh("cat ~/file"), "kept\n");
    world.ok(&["rm", "default", "--yes"]);
    assert_eq!(fs::read_dir(world.path("data/projects")).unwrap().count(), 0);
}

pub fn mounts_are_as_set_and_follow_no_symlink() {
    let world = World::new();
    let tools = world.write("tools/bin/greet", "#!/bin/sh\necho hello").replace("/bin/greet", "");
    run(world.command_for("chmod").args(["+x", "tools/bin/greet"])).ok();
    let mount =
        |target: &str| format!("mounts = [{{ host = {tools:?}, container = {target:?}, readonly = true }}]");
    let world = world.with_settings(&mount("/tools"));
    assert_has!(
        world.fails(&["exec", "/tools/bin/greet; ln -s /elsewhere link; touch /tools/new"]),
        "hello",
        "Read-only"
    );
    world.set("default", &mount("/workspace/link/tools"));
    assert_has!(world.ok(&["status"]), "`dsh stop default` applies them");
    world.ok(&["stop", "default"]);
    assert_has!(world.fails(&["exec", "true"]), "a symlink is in the way");
    world.set("default", &mount("/home/agent/tools"));
    assert_has!(world.fails(&["exec", "true"]), "nothing can be mounted in /home/agent");
}

/// dsh with no engine in sight: its `/run` is empty, and its `PATH` has only bubblewrap and these folders.
fn without_an_engine(world: &World, path: &str, arguments: &[&str]) -> Command {
    let mut command = as_root("unshare");
    let user = format!("--reuid={} --regid=0 --clear-groups", world.uid());
    let variables =
        world.variables.iter().filter(|(name, _)| name.starts_with("DSH_") && *name != "DSH_BACKEND");
    command.args([
        "--mount",
        "sh",
        "-c",
        &format!("mount -t tmpfs none /run && exec setpriv {user} env -i \"$@\""),
        "sh",
    ]);
    command.args(variables.map(|(name, value)| format!("{name}={value}"))).current_dir(&world.folder);
    command
        .arg(format!("HOME={}", world.folder.path().display()))
        .arg(format!("PATH={path}"))
        .arg(&world.program)
        .args(arguments);
    command
}

#[test]
fn with_no_engine_a_client_builds_and_tests_a_c_project() {
    BACKEND.set(Backend::Native);
    let world = World::unprivileged().patient();
    assert_has!(
        run(&mut without_an_engine(&world, "/nowhere", &["doctor"])).stdout,
        "native: A native sandbox needs bubblewrap",
        "apt install"
    );

    world.write(".cargo/bin/cargo", "");
    run(world.command_for("sh").args(["-c", "mkdir bin; ln -s \"$(command -v bwrap)\" bin"])).ok();
    let path = format!("{}:{}", world.path("bin").display(), world.path(".cargo/bin").display());
    assert_has!(
        run(&mut without_an_engine(&world, &path, &["doctor"])).stdout,
        "bubblewrap works",
        ".cargo/bin\", readonly = true"
    );
    assert_has!(
        run(&mut without_an_engine(&world, &path, &["create", "small", "--storage", "memory"])).ok(),
        "as a virtual project"
    );

    let mut client = Client::connect(without_an_engine(&world, &path, &["serve"]));
    let source = "#include <stdio.h>\nint main(void) { printf(\"%d\\n\", 6 + 7); }\n";
    assert_has!(
        client.ok("write_file", json!({ "path": "answer.c", "content": source })).text,
        "created as native",
        "$https_proxy"
    );
    client.ok(
        "write_file",
        json!({ "path": "Makefile", "content": "test: answer\n\ttest $$(./answer) = 42 && echo passed\n" }),
    );
    assert_has!(client.fails("bash", json!({ "command": "make -s test" })), "Error 1");
    client.sh("sed -i 's/6 + 7/6 * 7/' answer.c");
    assert_has!(client.sh("make -sB test"), "passed");
    client.leave();
}

#[test]
fn the_virtual_backend_s_worker_is_confined() {
    let world = World::on(Backend::Sqlite);
    world.serve().background_after("begun", "sleep 600");
    let keeper = world.keeper("default").unwrap().to_string();
    let statuses = run(Command::new("sh").args([
        "-c",
        "for pid in $(pgrep -P \"$0\"); do cat /proc/$pid/status; done",
        &keeper,
    ]))
    .ok();
    assert_has!(statuses, "Seccomp:\t2", "NoNewPrivs:\t1");
}
