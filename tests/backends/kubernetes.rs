//! What only the Kubernetes backend has. The shared suite covers the rest.

use serde_json::{Value, json};

use crate::assert_has;
use crate::harness::cluster::kubectl;
use crate::harness::remote::Site;
use crate::harness::{BUSYBOX, Backend, World, eventually, repository, run};

fn world() -> World {
    let world = World::on(Backend::Kubernetes);
    world.configure(&format!("image = {BUSYBOX:?}"));
    world
}

fn counts(world: &World) -> [usize; 3] {
    ["pod", "pvc", "networkpolicy"].map(|kind| world.objects(kind).len())
}

#[test]
#[ignore = "needs `make test-cluster`"]
fn a_stop_deletes_the_pod_and_keeps_the_volume() {
    let world = world();
    world.ok(&["exec", "echo kept | tee f ~/f"]);
    assert_eq!(counts(&world), [1, 1, 1]);
    world.ok(&["stop", "default"]);
    assert_eq!(counts(&world)[..2], [0, 1]);
    assert_eq!(world.ok(&["exec", "cat f ~/f"]), "kept\nkept\n");
    assert_has!(world.ok(&["status"]), "kubernetes", "running");
    assert_has!(world.ok(&["doctor"]), "cluster: https://");

    world.ok(&["rm", "default", "--yes"]);
    assert_eq!(counts(&world), [0, 1, 0]);
    assert_eq!(world.ok(&["exec", "cat f; ls ~/f 2>/dev/null; true"]), "kept\n");
    world.ok(&["rm", "default", "--yes", "--delete-workspace"]);
    eventually("nothing is left", || counts(&world) == [0, 0, 0]);
}

#[test]
#[ignore = "needs `make test-cluster`"]
fn an_evicted_pod_comes_back_with_its_files_and_its_tasks_are_lost() {
    let world = world();
    let mut client = world.serve();
    client.ok("bash", json!({ "command": "echo kept > f; export V=set", "session_id": "s" }));
    let task = client.background_after("began", "sleep 600");
    let name = world.objects("pod")[0]["metadata"]["name"].as_str().unwrap().to_owned();
    let eviction = world.write(
        "eviction",
        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name } }).to_string(),
    );
    run(kubectl().args([
        "create",
        "--raw",
        &format!("/api/v1/namespaces/default/pods/{name}/eviction"),
        "-f",
        &eviction,
    ]))
    .ok();
    eventually("it is gone", || world.objects("pod").is_empty());

    let lost = client.call("get_task_output", json!({ "task_id": task }));
    assert_eq!((lost.get("status"), lost.get("stdout")), ("lost", "began\n"));
    assert_has!(lost["notices"], "fresh");
    assert_eq!(
        client.ok("bash", json!({ "command": "cat f; echo $V", "session_id": "s" }))["stdout"],
        "kept\nset\n"
    );
    world.ok(&["audit", "verify"]);
}

#[test]
#[ignore = "needs `make test-cluster`"]
fn a_pod_that_cannot_start_gives_the_cluster_s_reason() {
    let world = world().with_settings("");
    for (settings, reason) in [
        ("image = 'Not An Image'".to_owned(), "InvalidImageName"),
        (format!("image = {BUSYBOX:?}\nsecurity.runtime = 'absent'"), "RuntimeClass \"absent\" not found"),
        (format!("image = {BUSYBOX:?}\ngpus = 1"), "Insufficient nvidia.com/gpu"),
    ] {
        world.set("default", &settings);
        assert_has!(world.fails(&["exec", "true"]), reason);
    }
    world.set("default", &format!("image = {BUSYBOX:?}"));
    world.ok(&["exec", "true"]);
}

#[test]
#[ignore = "needs `make test-cluster`"]
fn limits_and_walls_carry_over_and_a_pod_gets_no_token() {
    let walls = "security = { profile = 'strict', runtime = 'alternative', network = 'none' }";
    let world = world().with_settings(&format!(
        "image = {BUSYBOX:?}\nresources = {{ memory = '128MiB', cpus = 0.5 }}\n{walls}"
    ));
    let mut client = world.serve();
    let look = "id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status | cut -f2; ip route; touch f ~/f /tmp/f; \
        ! touch /f && ! ls /var/run/secrets";
    assert_eq!(client.sh(look), "1000\n0000000000000000\n1\n");
    let spec: &Value = &world.objects("pod")[0]["spec"];
    assert_eq!(
        spec["containers"][0]["resources"]["limits"],
        json!({ "cpu": "500m", "memory": "134217728", "ephemeral-storage": "10737418240" })
    );
    assert_eq!(spec["runtimeClassName"], "alternative");
    assert_eq!(world.objects("networkpolicy")[0]["spec"]["policyTypes"], json!(["Ingress", "Egress"]));

    world.set("default", &format!("image = {BUSYBOX:?}"));
    assert_has!(client.fails("bash", json!({ "command": "true" })), "dsh rebuild");
    world.ok(&["rebuild", "default", "--yes"]);
    assert_has!(client.sh("ls f ~/f; ip route; ! ls /var/run/secrets"), "eth0");
}

#[test]
#[ignore = "needs `make test-cluster`"]
fn what_a_cluster_cannot_do_is_refused() {
    let mut world = world().with_settings("");
    for (key, value) in [
        ("mounts", "[{ host = '/tmp', container = '/data' }]"),
        ("workspace", "'/tmp'"),
        ("resources.processes", "500"),
        ("gpus", "'all'"),
    ] {
        world.set("default", &format!("{key} = {value}"));
        assert_has!(world.fails(&["exec", "true"]), key, "kubernetes");
    }
    assert_has!(world.fails(&["create", "other", "--workspace", "."]), "dsh cp");
    assert_eq!(counts(&world), [0, 0, 0]);

    world.set("default", "");
    let unreachable = std::fs::read_to_string(crate::harness::cluster::kubeconfig())
        .unwrap()
        .replace("10.213.0.1", "127.0.0.1:1");
    world.variables.push(("KUBECONFIG", world.write("kubeconfig", unreachable)));
    assert_has!(world.fails(&["exec", "true"]), "Cannot reach Kubernetes at https://127.0.0.1:1");
}

/// What the manifests made.
struct Deployed;

impl Drop for Deployed {
    fn drop(&mut self) {
        run(kubectl().args(["delete", "--now", "-f"]).arg(repository().join("docs/kubernetes.yaml")));
    }
}

#[test]
#[ignore = "needs `make test-cluster`"]
fn the_manifests_run_dsh_in_the_cluster_with_few_rights() {
    let world = world();
    let _deployed = Deployed;
    let manifests = std::fs::read_to_string(repository().join("docs/kubernetes.yaml")).unwrap();
    let manifests = world.write(
        "manifests",
        manifests.replace("dsh-default:latest", BUSYBOX).replace("dsh:latest", "dsh-test-server:latest"),
    );
    run(kubectl().args(["apply", "-f", &manifests])).ok();
    let ask = |arguments: &[&str]| run(kubectl().args(["-n", "dsh"]).args(arguments));
    let connect = |token: &str| {
        ask(&["rollout", "status", "deployment/dsh", "--timeout=170s"]).ok();
        let site = Site::at(&format!(
            "http://{}:8080",
            ask(&["get", "pod", "-o", "jsonpath={.items[0].status.podIP}"]).ok()
        ));
        eventually("it is healthy", || site.get("/health", &[]).status == 200);
        site.connect(token)
    };
    ask(&["rollout", "status", "deployment/dsh", "--timeout=170s"]).ok();
    let token = ask(&["exec", "deployment/dsh", "--", "dsh", "user", "add", "ada"]).ok().trim().to_owned();
    let mut client = connect(&token);
    eventually("it has compiled its tools, and the Pod runs", || {
        client.bash("echo kept > f; echo ran").text.starts_with("ran")
    });
    client.ok("bash", json!({ "command": "sleep 600", "run_in_background": true }));

    ask(&["delete", "pod", "--all"]).ok();
    let mut client = connect(&token);
    assert_eq!(client.sh("cat f"), "kept\n");
    assert_has!(client.ok("list_sessions", json!({})).text, "sleep 600");
    client.ok("stop_project", json!({}));

    let on_the_node = [
        "-n",
        "dsh-sandboxes",
        "run",
        "p",
        "--image",
        BUSYBOX,
        r#"--overrides={"spec": {"hostPID": true}}"#,
        "--dry-run=server",
    ];
    assert_has!(run(kubectl().args(on_the_node)).stderr, "A sandbox");
    for (right, namespace) in [
        ("get secrets", "dsh-sandboxes"),
        ("create pods", "dsh"),
        ("create pods", "default"),
        ("list nodes", "dsh"),
    ] {
        let mut can = kubectl();
        can.args(["auth", "can-i", "--as=system:serviceaccount:dsh:dsh", "-n", namespace])
            .args(right.split(' '));
        assert_eq!(run(&mut can).stdout, "no\n");
    }
}

#[test]
#[ignore = "needs `make test-cluster`"]
fn a_service_is_a_container_of_the_pod_whose_data_lasts_and_which_comes_back() {
    let world = world()
        .patient()
        .with_settings(&format!("image = {BUSYBOX:?}\n{}", crate::environments::services::SERVICES));
    let mut client = world.serve();
    let both = "wget -qO- counter:8001 && wget -qO- web:8002";
    assert_eq!(client.sh(both), "start\npage\n");
    assert_has!(world.ok(&["status"]), "counter (dsh-test-busybox): running\n    serving");

    let pod = world.objects("pod").remove(0);
    let mut containers =
        pod["spec"]["initContainers"].as_array().unwrap().iter().filter_map(|it| it["name"].as_str());
    let service = containers.find(|name| name.starts_with("service-counter")).unwrap();
    run(kubectl().args([
        "exec",
        pod["metadata"]["name"].as_str().unwrap(),
        "-c",
        service,
        "--",
        "kill",
        "1",
    ]));
    eventually("it is back", || client.bash(both).get("stdout") == "start\nstart\npage\n");
    world.ok(&["stop", "default"]);
    assert_eq!(client.sh(both), "start\nstart\nstart\npage\n");
}

#[test]
#[ignore = "needs `make test-cluster`"]
fn a_service_s_user_owns_its_data() {
    let command = "stat -c %u /data > /data/index.html; trap exit TERM; httpd -f -p 8001 -h /data & wait";
    let world = world().patient().with_settings(&format!(
        "image = {BUSYBOX:?}\n[services.db]\nimage = {BUSYBOX:?}\nuser = '999'\ndata = ['/data']\n\
         command = '{command}'\nhealth = 'wget -qO- localhost:8001'"
    ));
    assert_eq!(world.serve().sh("wget -qO- db:8001"), "999\n");
}

#[test]
#[ignore = "needs `make test-cluster`"]
fn no_proxy_is_honoured() {
    let mut world = world();
    world.variables.extend([("HTTPS_PROXY", "http://127.0.0.1:1".to_owned()), ("NO_PROXY", "*".to_owned())]);
    assert_eq!(world.ok(&["exec", "echo hi"]), "hi\n");
}
