//! Finding the engine, and outliving everything that restarts.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::assert_has;
use crate::harness::engine::PrivateEngine;
use crate::harness::{BUSYBOX, SOCKET, World, docker, eventually, run};

/// The real engine behind a socket in the world's folder, claiming other API versions and holding
/// clients to them. Returns its address and the request lines that it has seen.
fn disguise(world: &World, oldest: &'static str, newest: &'static str) -> (String, Arc<Mutex<Vec<String>>>) {
    let real = docker(&["version", "--format", "{{.Server.APIVersion}} {{.Server.MinAPIVersion}}"]);
    let (real_newest, real_oldest) = real.split_once(' ').unwrap();
    let to_engine = [(format!(" /v{newest}/"), format!(" /v{real_newest}/"))];
    let to_client = [("ApiVersion", real_newest, newest), ("MinAPIVersion", real_oldest, oldest)]
        .map(|(key, real, claimed)| (format!("\"{key}\":\"{real}\""), format!("\"{key}\":\"{claimed}\"")));
    let path = world.path(&format!("engine-{newest}.sock"));
    let seen = Arc::<Mutex<Vec<String>>>::default();
    let listener = UnixListener::bind(&path).unwrap();
    let log = seen.clone();

    let relay = |mut from: UnixStream,
                 mut to: UnixStream,
                 swaps: Vec<(String, String)>,
                 log: Arc<Mutex<Vec<String>>>| {
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(size @ 1..) = from.read(&mut buffer) {
                let first_line = String::from_utf8_lossy(&buffer[..size.min(300)])
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .to_owned();
                log.lock().unwrap().extend(first_line.ends_with(" HTTP/1.1").then_some(first_line));
                for (old, new) in &swaps {
                    while let Some(at) = buffer[..size.min(4096)]
                        .windows(old.len())
                        .position(|window| window == old.as_bytes())
                        .filter(|_| old != new)
                    {
                        buffer[at..at + new.len()].copy_from_slice(new.as_bytes());
                    }
                }
                if to.write_all(&buffer[..size]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Write);
        })
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let engine = UnixStream::connect(SOCKET).unwrap();
            relay(client.try_clone().unwrap(), engine.try_clone().unwrap(), to_engine.to_vec(), log.clone());
            relay(engine, client, to_client.to_vec(), log.clone());
        }
    });
    (format!("unix://{}", path.display()), seen)
}

#[test]
fn old_and_new_engines_get_a_version_that_they_offer() {
    for (oldest, newest) in [("1.41", "1.41"), ("1.44", "1.47")] {
        let mut world = World::new();
        let (address, seen) = disguise(&world, oldest, newest);
        world.variables.push(("DOCKER_HOST", address));
        assert_eq!(world.ok(&["exec", "echo hi"]), "hi\n");
        let seen = seen.lock().unwrap().clone();
        assert!(seen.iter().any(|line| line.contains("/containers/create")));
        assert!(
            seen.iter()
                .all(|line| line.contains(&format!(" /v{newest}/")) || line.starts_with("GET /version ")),
            "{seen:#?}"
        );
    }
}

#[test]
fn a_context_is_followed() {
    let mut world = World::new();
    let (address, seen) = disguise(&world, "1.41", "1.41");
    let meta = format!("docker/contexts/meta/{}/meta.json", hex::encode(Sha256::digest("mine")));
    world.write(&meta, json!({ "Name": "mine", "Endpoints": { "docker": { "Host": address } } }).to_string());
    world.write("docker/config.json", r#"{"currentContext": "mine"}"#);
    world.variables.extend([
        ("DOCKER_CONFIG", world.path("docker").display().to_string()),
        ("DOCKER_HOST", String::new()),
    ]);
    assert_eq!(world.json(&["status", "--json"])["docker"]["address"], address);
    assert!(!seen.lock().unwrap().is_empty());
}

#[test]
fn missing_asleep_denied_and_too_old_are_told_apart() {
    let mut world = World::unprivileged();
    let socket = |name: &str| format!("unix://{}", world.path(name).display());
    drop(UnixListener::bind(world.path("asleep")).unwrap());
    let _denied = UnixListener::bind(world.path("denied")).unwrap();
    let (old, _) = disguise(&world, "1.12", "1.30");
    for (name, mode) in [("asleep", 0o777), ("denied", 0), ("engine-1.30.sock", 0o777)] {
        fs::set_permissions(world.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    for (address, words) in [
        (socket("missing"), ["no socket", "Start Docker"]),
        (socket("asleep"), ["Nothing answers", "Start Docker"]),
        (socket("denied"), ["Permission denied", "`docker` group"]),
        (old, ["too old", "1.30"]),
    ] {
        world.variables.push(("DOCKER_HOST", address.clone()));
        let mut client = world.serve();
        assert_has!(client.fails("bash", json!({ "command": "true" })), words[0], words[1], address);
        assert!(client.tool("bash").is_some());
        assert_eq!(world.json(&["status", "--json"])["projects"], json!([]));
    }
}

#[test]
fn restarts_keep_the_container_and_run_nothing_twice() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("echo kept > /var/tmp/layer");
    let containers = world.made("container");
    let name = world.container("default");
    for (round, restart) in ["server", "keeper", "container"].into_iter().enumerate() {
        let call = client.begin(
            "bash",
            json!({ "command": format!("echo {restart} >> runs; until [ -e go{round} ]; \
            do sleep 0.05; done; echo done") }),
        );
        eventually("it runs", || {
            fs::read_to_string(world.workspace("runs")).is_ok_and(|runs| runs.contains(restart))
        });
        match restart {
            "server" => client = world.serve(),
            "keeper" => world.kill_keeper("default"),
            _ => drop(docker(&["restart", &name])),
        }
        fs::write(world.workspace(&format!("go{round}")), "").unwrap();
        match restart {
            "server" => {}
            "keeper" => assert_eq!(client.finish(call)["stdout"], "done\n"),
            _ => assert!(client.finish(call).is_error),
        }
    }
    assert_eq!(client.sh("cat runs /var/tmp/layer"), "server\nkeeper\ncontainer\nkept\n");
    assert_eq!(world.made("container"), containers);

    docker(&["pause", &name]);
    assert!(client.bash("true").is_error);
    client.sh("true");
    docker(&["rm", "-f", &name]);
    assert_eq!(client.sh("wc -l < runs"), "3\n");
}

#[test]
fn an_engine_may_restart_but_is_never_swapped_for_another() {
    let mut world = World::new();
    let mut engine = PrivateEngine::rootful(&mut world);
    world.ok(&["create", "default", "--image", BUSYBOX]);

    let mut client = world.serve();
    let id = client.ok("start_project", json!({}))["container_id"].clone();
    let call = client.begin("bash", json!({ "command": "echo kept > /layer; echo once >> runs; sleep 600" }));
    eventually("it runs", || world.workspace("runs").exists());
    engine.stop();
    assert!(client.finish(call).is_error);
    assert_has!(client.fails("bash", json!({ "command": "true" })), "Docker");

    engine.start();
    assert_eq!(client.sh("cat runs /layer"), "once\nkept\n");
    assert_eq!(client.ok("project_status", json!({}))["container_id"], id);
    let outcome = || {
        let mut outcomes = world
            .trail("default")
            .into_iter()
            .filter(|[phase, action, ..]| phase == "outcome" && action == "process.start");
        outcomes.find(|[.., payload]| !payload.contains("kept") && !payload.contains("Docker"))
    };
    eventually("the command has its outcome", || outcome().is_some());
    assert_has!(outcome().unwrap()[4], r#""status":"lost""#);

    // Pruning takes the network from under a stopped container.
    world.ok(&["stop", "default"]);
    run(world.command_for("docker").args(["network", "prune", "-f"])).ok();
    assert_eq!(client.sh("cat /layer"), "kept\n");

    world.ok(&["stop", "default"]);
    eventually("the keeper is gone", || world.keeper("default").is_none());
    let (_, private) = world.variables.pop().unwrap();
    assert_has!(world.fails(&["exec", "true"]), private, "dsh rebuild default");
    assert_eq!(world.made("container"), Vec::<String>::new());
}

#[test]
fn under_a_rootless_engine_the_host_s_user_owns_the_files() {
    let mut world = World::unprivileged();
    let _engine = PrivateEngine::rootless(&mut world);
    world.ok(&["create", "default", "--image", BUSYBOX]);
    let mut client = world.serve();
    client.ok("write_file", json!({ "path": "by-tool", "content": "1" }));
    assert_eq!(client.sh("echo 2 > by-shell; id -u"), "0\n");
    for name in ["by-tool", "by-shell"] {
        assert_eq!(fs::metadata(world.workspace(name)).unwrap().uid(), world.uid());
    }
    assert_eq!(client.sh("rm by-tool; ls"), "by-shell\n");
    world.ok(&["rm", "default", "--yes"]);
}

#[test]
fn under_an_engine_that_remaps_users_and_spares_descriptors_all_is_as_usual() {
    let mut world = World::unprivileged();
    let _engine = PrivateEngine::remapping(&mut world);
    world.ok(&["create", "default", "--image", BUSYBOX]);
    assert_eq!(world.ok(&["exec", "touch by-shell ~/own; ulimit -n"]), "4096\n");
    assert_eq!(fs::metadata(world.workspace("by-shell")).unwrap().uid(), world.uid());
    assert_has!(world.ok(&["doctor"]), "remaps users");
    world.ok(&["rm", "default", "--yes"]);
}

#[test]
pub fn a_mount_that_now_leads_elsewhere_stops_a_restart() {
    let world = World::new().with_settings("");
    world.write("shared/file", "");
    world.write("private/file", "");
    let settings = format!("image = {BUSYBOX:?}");
    let mount = format!("mounts = [{{ host = {:?}, container = '/shared' }}]", world.path("shared"));
    world.set("default", &format!("{settings}\n{mount}"));
    world.ok(&["exec", "true"]);
    world.ok(&["stop", "default"]);
    world.set("default", &settings);
    fs::remove_dir_all(world.path("shared")).unwrap();
    std::os::unix::fs::symlink("private", world.path("shared")).unwrap();
    assert_has!(world.fails(&["exec", "ls /shared"]), "leads elsewhere", "dsh rebuild");
}

#[test]
fn killed_clients_leave_one_container_one_keeper_and_no_server() {
    let world = World::new();
    // Each client is a `cat` that holds its server's input.
    let mut clients: Vec<(Child, Child)> = (0..10)
        .map(|_| {
            let mut client =
                Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let server = world
                .command(&["serve"])
                .stdin(client.stdout.take().unwrap())
                .stdout(Stdio::null())
                .spawn()
                .unwrap();
            (client, server)
        })
        .collect();
    for (number, (client, _)) in clients.iter_mut().enumerate() {
        let hello = json!({
            "protocolVersion": "2024-11-05",
            "capabilities": {},
            "clientInfo": { "name": "cat", "version": "1" },
        });
        let call =
            json!({ "name": "bash", "arguments": { "command": format!("touch {number}; sleep 600") } });
        for (id, (method, params)) in [("initialize", hello), ("tools/call", call)].into_iter().enumerate() {
            writeln!(
                client.stdin.as_mut().unwrap(),
                "{}",
                json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
            )
            .unwrap();
        }
    }
    eventually("all ten commands run", || {
        (0..10).all(|number| world.workspace(&number.to_string()).exists())
    });
    clients.iter_mut().for_each(|(client, _)| client.kill().unwrap());
    for (mut client, mut server) in clients {
        client.wait().unwrap();
        eventually("the server exits", || server.try_wait().unwrap().is_some());
    }

    let ours = format!("DSH_DATA_DIR={}\0", world.path("data").display());
    let is_keeper = |process: &fs::DirEntry| {
        let read = |name| {
            String::from_utf8_lossy(&fs::read(process.path().join(name)).unwrap_or_default()).into_owned()
        };
        read("environ").contains(&ours) && read("cmdline").contains("\0keeper\0")
    };
    assert_eq!(
        (fs::read_dir("/proc").unwrap().flatten().filter(is_keeper).count(), world.made("container").len()),
        (1, 1)
    );
    assert_eq!(world.serve().count("sleep 600"), 10);
}

#[test]
#[ignore = "needs `make test-podman`"]
fn on_podman_a_remote_user_goes_through_the_proxy_and_the_fence_holds() {
    let world = World::unprivileged();
    assert_has!(world.ok(&["doctor"]), "Podman");
    let reply =
        world.serve().bash("exec 3<> /dev/tcp/$(hostname -i | awk '{ print $NF }' | sed 's/[0-9]*$/1/')/1");
    assert_has!(reply.get("note"), "private address was refused");

    world.add_user("ada");
    assert_has!(world.fails(&["--user", "ada", "exec", "true"]), r#"security.network = ["*"]"#);
    world.configure("security.network = ['*']");
    assert_eq!(world.ok(&["--user", "ada", "exec", "echo hi"]), "hi\n");
}
