//! Limits and kills on a kernel with cgroup v2, in the machine that `make test-cgroup-v2` emulates.

use std::fs;

use serde_json::json;

use crate::assert_has;
use crate::harness::{BACKEND, BUSYBOX, Backend, Client, World, eventually};

const LIMITS: &str = "resources = { memory = '96MiB', processes = 100, cpus = 0.5 }";

fn in_a_container(socket: &str) -> World {
    let mut world = World::new().patient();
    world.variables.push(("DOCKER_HOST", format!("unix://{socket}")));
    world.with_settings(&format!("image = {BUSYBOX:?}\nsecurity.network = 'none'\n{LIMITS}"))
}

fn check_limits_and_kills(world: &World) -> Client {
    let mut client = world.serve();
    let limits = client.sh("cd /sys/fs/cgroup; cat memory.max memory.swap.max pids.max cpu.max");
    assert_eq!(limits, "100663296\n0\n100\n50000 100000\n");
    client.background("sleep 6000");

    let greedy = client.bash("dd if=/dev/zero of=/dev/null bs=300M count=1");
    assert_eq!(greedy["exit_code"], 137);
    assert_has!(greedy.get("note"), "out of memory", "96 MiB");
    assert_has!(client.bash("while :; do sleep 7000 & done; wait").get("note"), "limit of 100 processes");

    let stubborn = client.background("setsid sleep 7001 & (sleep 7001 &); trap '' TERM; sleep 7001; :");
    eventually("all three run", || client.count("sleep 7001") == 3);
    client.ok("cancel_task", json!({ "task_id": stubborn }));
    assert_eq!(
        [client.count("sleep 7000"), client.count("sleep 7001"), client.count("sleep 6000")],
        [0, 0, 1]
    );
    client
}

#[test]
#[ignore = "needs `make test-cgroup-v2`"]
fn docker_holds_its_limits_and_saves_a_disk_on_overlay2() {
    let world = in_a_container("/run/docker.sock");
    let mut client = check_limits_and_kills(&world);
    client.sh("echo kept > /added; rm /bin/vi");
    let saved = client.ok("checkpoint", json!({}));
    client.sh("rm /added; touch /later /bin/vi");
    client.ok("restore_checkpoint", json!({ "checkpoint_id": saved["checkpoint_id"] }));
    assert_eq!(client.sh("cat /added; test ! -e /later -a ! -e /bin/vi"), "kept\n");
}

#[test]
#[ignore = "needs `make test-cgroup-v2`"]
fn podman_holds_its_limits() {
    check_limits_and_kills(&in_a_container("/run/podman.sock"));
}

#[test]
#[ignore = "needs `make test-cgroup-v2`"]
fn a_native_sandbox_holds_its_limits_for_root_and_for_a_user() {
    BACKEND.set(Backend::Native);
    for world in [World::new(), World::unprivileged()] {
        let world = world.patient().with_settings(LIMITS);
        check_limits_and_kills(&world);
        assert_has!(world.ok(&["status"]), "memory, processes and CPU, by a cgroup");
    }
}

#[test]
#[ignore = "needs `make test-cgroup-v2`"]
fn where_the_kernel_would_kill_everything_one_task_goes_first() {
    let world = in_a_container("/run/docker.sock");
    let mut client = world.serve();
    let bystander = client.background("sleep 6000");
    // As Kubernetes does.
    let id = world.inspect("default")["Id"].as_str().unwrap().to_owned();
    fs::write(format!("/sys/fs/cgroup/docker/{id}/memory.oom.group"), "1").unwrap();
    let greedy = client.bash("mkfifo /tmp/p; exec 3<> /tmp/p; dd if=/dev/zero of=/tmp/p bs=86M count=1");
    assert_has!(greedy.get("note"), "out of memory");
    assert_eq!(client.call("get_task_output", json!({ "task_id": bystander }))["status"], "running");
}
