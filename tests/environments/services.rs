//! Services, of a command and of an image.

use serde_json::json;

use crate::assert_has;
use crate::harness::{BUSYBOX, Client, World, docker, eventually};

pub const SERVICES: &str = r#"
[services.counter]
image = "dsh-test-busybox"
command = "echo $WORD >> /data/index.html; echo serving; trap exit TERM; httpd -f -p 8001 -h /data & wait"
environment = { WORD = "start" }
health = "wget -qO- localhost:8001"
data = ["/data"]

[services.web]
command = "echo $$ > /tmp/web; echo page > index.html; exec httpd -f -p 8002"
health = "wget -qO- localhost:8002"
"#;

fn world_with(security: &str) -> World {
    World::new().patient().with_settings(&format!("image = '{BUSYBOX}'\n{security}\n{SERVICES}"))
}

#[test]
fn services_start_and_stop_with_the_project_and_come_back_after_a_crash() {
    let world = world_with("");
    let mut client = world.serve();
    let both = "wget -qO- counter:8001 && wget -qO- web:8002";
    assert_eq!(client.sh(both), "start\npage\n");
    let status = client.ok("project_status", json!({}));
    assert_eq!(
        (&status["services"][0]["state"], &status["services"][0]["log"]),
        (&json!("running"), &json!("serving\n"))
    );
    assert_has!(world.ok(&["status"]), "counter (dsh-test-busybox): running\n    serving");

    let container = format!("{}.service.counter", world.container("default"));
    docker(&["kill", &container]);
    client.sh("kill -9 $(cat /tmp/web)");
    eventually("both are back", || client.bash(both).get("stdout") == "start\nstart\npage\n");

    world.ok(&["stop", "default"]);
    assert_eq!(docker(&["inspect", "--format", "{{.State.Running}}", &container]), "false");
    assert_has!(world.ok(&["status"]), "counter (dsh-test-busybox): stopped");
    assert_eq!(client.sh(both), "start\nstart\nstart\npage\n");
    world.ok(&["rebuild", "default", "--yes"]);
    assert_eq!(client.sh(both), "start\nstart\nstart\nstart\npage\n");

    let address = world.inspect("default")["NetworkSettings"]["IPAddress"].as_str().unwrap().to_owned();
    world.ok(&["create", "other", "--image", BUSYBOX]);
    let reach = format!("timeout 2 wget -qO- {address}:8001 || echo closed");
    assert_eq!(world.ok(&["exec", "-p", "other", &reach]), "closed\n");
}

#[test]
fn a_closed_network_is_closed_for_services_too() {
    let world = world_with("security.network = 'none'");
    assert_eq!(world.serve().sh("wget -Y off -qO- counter:8001"), "start\n");
    let container = format!("{}.service.counter", world.container("default"));
    assert_eq!(docker(&["exec", &container, "cat", "/proc/net/route"]).lines().count(), 1);
}

#[test]
fn a_service_that_cannot_start_is_told_of_with_its_log() {
    let world = World::new()
        .with_settings(&format!("image = '{BUSYBOX}'\nservices.web.command = 'echo no such module; exit 7'"));
    let mut client = world.serve();
    client.sh("true");
    eventually("it is shown as down", || {
        let service = &client.ok("project_status", json!({}))["services"][0];
        service["state"] == "down: exit 7" && service["log"] == "no such module\n"
    });
}

#[test]
pub fn a_service_s_data_goes_back_with_a_checkpoint() {
    let world = world_with("");
    let mut client = world.serve();
    client.sh("true");
    let service = format!("{}.service.counter", world.container("default"));
    let in_data = |script: &str| docker(&["exec", "-w", "/data", &service, "sh", "-ec", script]);
    in_data("l=$(seq -s_ 50); mkdir $l; echo a > $l/f; ln $l/f hard; ln -s $l/f soft; chmod 750 .");
    let look = "stat -c '%n %a %h' . hard; cat hard soft";
    let before = in_data(look);
    let saved = client.ok("checkpoint", json!({}));
    world.ok(&["stop", "default"]);
    assert_eq!(client.sh("wget -qO- counter:8001"), "start\nstart\n");
    client.ok("restore_checkpoint", json!({ "checkpoint_id": saved["checkpoint_id"] }));
    assert_eq!(client.sh("wget -qO- counter:8001"), "start\nstart\n");
    assert_eq!(in_data(look), before);
}

#[test]
fn a_service_starts_after_those_that_it_needs() {
    let world = World::new().patient().with_settings(&format!(
        r#"image = '{BUSYBOX}'
        [services]
        a = {{ command = 'wget -qO got d:8001', once = true, after = ['b'] }}
        b = {{ image = '{BUSYBOX}', command = 'wget -qO- d:8001', once = true, after = ['d'] }}
        c = {{ command = 'touch ran', after = ['e'] }}
        e = {{ command = 'false', once = true }}
        [services.d]
        image = '{BUSYBOX}'
        command = 'echo up > /tmp/index.html; trap exit TERM; httpd -f -p 8001 -h /tmp & wait'
        health = 'wget -qO- localhost:8001'"#
    ));
    let mut client = world.serve();
    let states = |client: &mut Client| {
        let status = client.ok("project_status", json!({}));
        [0, 1, 2].map(|index| status["services"][index]["state"].clone())
    };
    client.sh("true");
    eventually("all have had their turn", || states(&mut client) == ["done", "done", "waiting for e"]);
    assert_eq!(client.sh("cat got; ls"), "up\ngot\n");
    let container = format!("{}.service.b", world.container("default"));
    assert_eq!(docker(&["logs", &container]), "up");
}

#[test]
pub fn a_command_s_files_are_saved_as_of_one_moment() {
    // Its two files are never more than a line apart. Each start notes how far apart they are.
    let world = World::new().with_settings(
        r#"[services.count]
        command = """touch ~/count count; echo $(( $(wc -l < ~/count) - $(wc -l < count) )) >> ~/apart
        while :; do echo >> ~/count; echo >> count; done"""
        health = 'test -s count'"#,
    );
    let mut client = world.serve();
    client.sh("true");
    let saved = client.ok("checkpoint", json!({}));
    world.ok(&["fork", "default", "fork"]);
    let count = client.sh("wc -l < count");
    eventually("it goes on", || client.sh("wc -l < count") != count);
    client.ok("restore_checkpoint", json!({ "checkpoint_id": saved["checkpoint_id"], "confirm": true }));
    for project in ["default", "fork"] {
        let apart = || world.agent(project, "sed -n 2p ~/apart");
        eventually("it has started again", || !apart().is_empty());
        assert!(["0\n", "1\n"].contains(&&*apart()), "{project}: {}", apart());
    }
}
