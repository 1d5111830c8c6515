//! `dsh plugin`, and what the runtime holds plugins to.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, getpriority_process};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wasm_encoder::{ComponentSection, CustomSection};

use crate::assert_has;
use crate::harness::fixtures::{self, FileServer};
use crate::harness::{Backend, World, eventually, kill, paths_in, repository};

fn how(mischief: &str) -> Value {
    json!({ "how": mischief })
}

/// The mischief plugin with another manifest.
fn relabelled(manifest: Value) -> Vec<u8> {
    let mut component = fs::read(fixtures::component("mischief")).unwrap();
    CustomSection { name: "dsh-manifest".into(), data: manifest.to_string().into_bytes().into() }
        .append_to_component(&mut component);
    component
}

#[test]
fn a_plugin_that_misbehaves_costs_one_call() {
    let world = World::on(Backend::Sqlite);
    world.ok(&["plugin", "add", &fixtures::component("mischief"), "--yes"]);
    let mut client = world.serve_text();
    for (mischief, limit, words) in [
        ("panic", "", "the sky fell"),
        ("spin", "plugins.time_limit = 1", "computing for 1 s"),
        ("sleep", "plugins.time_limit = 1", "computing for 1 s"),
        ("eat", "plugins.memory_limit = '64MiB'", "out of memory; its limit is 64.0 MiB"),
        ("recurse", "", "stack overflow"),
    ] {
        world.configure(limit);
        assert_has!(client.fails("misbehave", how(mischief)), words);
        world.configure("");
        assert_eq!(client.ok("misbehave", how("count")).text, "0");
    }
    let flood = client.ok("misbehave", how("flood")).text;
    assert!(flood.len() < 31_000 && flood.contains("bytes left out"));
    assert_eq!(
        client.ok("misbehave", how("look around")).text,
        r#"{"folders":0,"variables":0,"names":false}"#
    );
    assert_eq!(client.ok("misbehave", how("use process")).own_text(), "ran\n");

    world.configure("plugins.time_limit = 1000");
    let spinning = client.begin("misbehave", how("spin"));
    assert_eq!(client.sh("echo meanwhile"), "meanwhile\n");
    client.notify("notifications/cancelled", json!({ "requestId": spinning }));
    eventually("it is stopped", || {
        world.trail("default").iter().any(|[.., payload]| payload.contains("was cancelled"))
    });
}

#[test]
fn a_new_memory_limit_holds_for_an_instance_that_started_ahead() {
    let world = World::on(Backend::Sqlite);
    let mut client = world.serve_text();
    for _ in 0..3 {
        assert_eq!(client.sh("echo roomy"), "roomy\n");
        // A call to another plugin, during which the next instance for `bash` starts.
        client.ok("read_traces", json!({}));
        world.configure("plugins.memory_limit = '64KiB'");
        assert_has!(
            client.fails("bash", json!({ "command": "true" })),
            "out of memory; its limit is 64.0 KiB"
        );
        world.configure("");
    }
}

#[test]
fn a_capability_must_be_declared_and_granted() {
    let world = World::on(Backend::Folder);
    let mischief = fixtures::component("mischief");
    let mut client = world.serve_text();
    let asked = world.fails(&["plugin", "add", &mischief]);
    assert_has!(
        asked,
        "misbehave: Does one bad thing.",
        "Asks for: process, files, projects",
        "Granted:  process, files\n",
        "--yes"
    );
    assert!(client.tool("misbehave").is_none());

    world.ok(&["plugin", "add", &mischief, "--yes", "--grant", "files"]);
    client.await_notification("notifications/tools/list_changed");
    client.ok("misbehave", how("use files"));
    assert_has!(
        client.fails("misbehave", how("use process")),
        "`mischief` may not use the capability `process`",
        "not granted"
    );
    assert_has!(client.fails("misbehave", how("use store")), "capability `store`", "does not declare");
    assert_has!(client.fails("misbehave", how("use projects")), "capability `projects`");
    assert!(!world.workspace("ran").exists());
    assert_has!(client.ok("read_traces", json!({})).text, "[GATE.REFUSE]", "process.start");

    assert_has!(
        world.fails(&["plugin", "add", &mischief, "--yes", "--grant", "store"]),
        "does not declare `store`"
    );
    world.ok(&["plugin", "add", &mischief, "--yes", "--grant", "projects"]);
    assert_eq!(client.ok("misbehave", how("use projects")).text, "1");
    world.ok(&["plugin", "rollback", "mischief"]);
    assert_eq!(world.json(&["plugin", "inspect", "mischief", "--json"])["grants"], json!(["files"]));

    world.ok(&["plugin", "remove", "mischief", "--yes"]);
    assert_has!(client.lacks("misbehave", how("count")), "no tool");
    assert_eq!(fs::read_dir(world.path("data/plugins/blobs")).unwrap().count(), 0);
    assert_has!(world.fails(&["plugin", "remove", "shell", "--yes"]), "tools.disabled");
}

#[test]
fn what_could_not_work_is_refused_at_once() {
    let world = World::on(Backend::Sqlite);
    let whole = fs::read(fixtures::component("mischief")).unwrap();
    let wat = |source: &str| wat::parse_str(source).unwrap();
    let tool = |name: &str, schema| {
        relabelled(json!({
            "version": 1,
            "name": "p",
            "tools": [{ "name": name, "description": "d", "input_schema": schema }],
        }))
    };
    for (bytes, words) in [
        (b"#!/bin/sh".to_vec(), "not a WebAssembly component"),
        (Vec::new(), "not a WebAssembly component"),
        (wat("(module)"), "core WebAssembly module"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (wat("(component (core module (func (result i32))))"), "not valid"),
        (wat("(component)"), "exports no function"),
        (wat(r#"(component (import "acme:disk/raw" (instance (export "wipe" (func)))))"#), "acme:disk/raw"),
        (wat(r#"(component (import "dsh:plugin/files@1.7.0" (instance)))"#), "built for dsh:plugin@1.7.0"),
        (relabelled(json!({ "version": 2, "novel": true })), "newer dsh"),
        (tool("bash", json!({})), "`bash` belongs to the built-in plugin `shell`"),
        (tool("has space", json!({})), "cannot be a tool's name"),
        (tool(&"long".repeat(20), json!({})), "cannot be a tool's name"),
        (tool("t", json!({ "oneOf": [{ "required": ["a"] }, { "required": ["b"] }] })), "oneOf at the top"),
    ] {
        assert_has!(world.fails(&["plugin", "add", &world.write("p.wasm", bytes), "--yes"]), words);
    }
    fs::File::create(world.path("p.wasm")).unwrap().set_len(1 << 32).unwrap();
    assert_has!(world.fails(&["plugin", "add", "p.wasm", "--yes"]), "larger than 128 MiB");
    assert!(
        world
            .json(&["plugin", "list", "--json"])
            .as_array()
            .unwrap()
            .iter()
            .all(|plugin| plugin["origin"] == "built-in")
    );

    world.ok(&["plugin", "add", &fixtures::component("mischief"), "--yes"]);
    assert_has!(
        world.fails(&["plugin", "add", &world.write("p.wasm", tool("misbehave", json!({}))), "--yes"]),
        "installed plugin `mischief`"
    );

    let body =
        "(drop (i64.mul (local.get 0) (i64.div_u (local.get 0) (i64.load (i32.const 0))))) (if (i64.eqz \
        (local.get 0)) (then (call 0 (local.get 0))))"
            .repeat(3000);
    let slow = wat(&format!(
        "(component (core module (memory 1) {}))",
        format!("(func (param i64) {body})").repeat(60)
    ));
    world.configure("plugins.build_time_limit = 1");
    assert_has!(
        world.fails(&["plugin", "add", &world.write("p.wasm", slow), "--yes"]),
        "stopped at its limit of 1 s"
    );
}

#[test]
fn the_compiler_in_the_background_gives_way_and_holds_up_no_call() {
    let mut world = World::on(Backend::Sqlite);
    world.variables.retain(|(name, _)| *name != "DSH_CACHE_DIR");
    let client = world.serve();
    let server = client.pid();
    eventually("an entry is being made, and a call's compiler could take its lock", || {
        paths_in(world.path("data/cache")).any(|path| {
            path.extension().is_some_and(|end| end == "lock")
                && !path.ends_with("built-in.lock")
                && fs::File::open(&path).unwrap().try_lock().is_ok()
                && !path.with_extension("cwasm").exists()
        })
    });
    let children: String = paths_in(format!("/proc/{server}/task").into())
        .filter_map(|thread| fs::read_to_string(thread.join("children")).ok())
        .collect();
    let compiler = children.trim().parse().unwrap();
    eventually("the compiler has the lowest priority", || {
        getpriority_process(Pid::from_raw(compiler)) == Ok(19)
    });
    kill(compiler);
}

#[test]
fn damage_on_disk_is_mended_or_named() {
    let mut world = World::on(Backend::Native);
    world.variables.truncate(1);
    world.ok(&["plugin", "add", &fixtures::component("mischief"), "--yes"]);
    let only = |folder: &str, ending: &str| {
        let mut files = fs::read_dir(world.path(folder)).unwrap().map(|file| file.unwrap().path());
        files.find(|path| path.to_string_lossy().ends_with(ending)).unwrap()
    };
    let entry = only("data/cache", ".cwasm");
    let blob = only("data/plugins/blobs", "");
    let compiled = fs::read(&entry).unwrap();
    let mut flipped = compiled.clone();
    flipped[compiled.len() / 2] ^= 1;
    for damaged in [&flipped[..], &compiled[..100], &[]] {
        fs::write(&entry, damaged).unwrap();
        assert_eq!(world.ok(&["call", "echo_arguments"]), "{}\n");
        assert!(fs::read(&entry).unwrap() == compiled);
    }

    fs::remove_file(entry).and_then(|()| fs::write(blob, relabelled(json!({})))).unwrap();
    assert_has!(world.fails(&["call", "echo_arguments"]), "does not match its digest");
    world.write("data/plugins/index.json", "{");
    assert_has!(world.fails(&["call", "echo_arguments"]), "index.json is damaged");
    // It may list a guard, so not even a built-in tool runs.
    assert_has!(world.fails(&["call", "list_projects"]), "index.json is damaged");
}

#[test]
fn plugins_come_from_https_and_registries() {
    let mut world = World::on(Backend::Sqlite);
    let component = fs::read(fixtures::component("mischief")).unwrap();
    let digest = hex::encode(Sha256::digest(&component));
    let descriptor = |kind: &str| {
        json!({
            "mediaType": kind,
            "digest": format!("sha256:{digest}"),
            "size": component.len(),
        })
    };
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": descriptor("application/vnd.wasm.config.v0+json"),
        "layers": [descriptor("application/wasm")],
    });
    world.write("mischief.wasm", &component);
    world.write("v2/tools/mischief/manifests/1.0", manifest.to_string());
    let blob = world.write(&format!("v2/tools/mischief/blobs/sha256:{digest}"), &component);
    world.variables.push(("DOCKER_CONFIG", world.path("docker").display().to_string()));
    let server = FileServer::start(&world);
    let url = format!("https://localhost:{}/mischief.wasm", server.https);
    let reference = format!("localhost:{}/tools/mischief:1.0", server.http);

    assert_has!(world.fails(&["plugin", "add", &url, "--yes"]), "certificate");
    world.variables.push(("SSL_CERT_FILE", world.path("authority.pem").display().to_string()));
    assert_has!(world.fails(&["plugin", "add", &format!("{url}x"), "--yes"]), "404");
    assert_has!(world.fails(&["plugin", "add", &url, "--yes", "--sha256", "00"]), digest);
    assert_has!(
        world.fails(&["plugin", "add", &format!("http://localhost:{}/mischief.wasm", server.http), "--yes"]),
        "https://"
    );
    for source in [&url, &reference, &format!("oci://{reference}")] {
        world.ok(&["plugin", "add", source, "--yes", "--sha256", &digest]);
        let installed = world.json(&["plugin", "inspect", "mischief", "--json"]);
        let from = if source.contains("://") { source.clone() } else { format!("oci://{source}") };
        assert_eq!((&installed["from"], &installed["digest"]), (&json!(from), &json!(digest)));
    }
    for (query, outcome) in [("?token=hush", "is pinned"), ("", "is unchanged")] {
        assert!(!world.ok(&["plugin", "add", &format!("{url}{query}"), "--yes"]).contains("hush"));
        assert_has!(world.ok(&["plugin", "update"]), outcome);
    }

    let inner = format!("sha256:{}", hex::encode(Sha256::digest(manifest.to_string())));
    let index = json!({ "manifests": [{ "mediaType": manifest["mediaType"], "digest": inner, "size": 1 }] });
    world.write("v2/tools/mischief/manifests/latest", index.to_string());
    let by_digest = world.write(&format!("v2/tools/mischief/manifests/{inner}"), manifest.to_string());
    let latest = reference.replace(":1.0", "");
    let pinned = format!("{reference}@{inner}");
    for source in [&latest, &pinned] {
        world.ok(&["plugin", "add", source, "--yes", "--sha256", &digest]);
    }
    assert_has!(world.fails(&["plugin", "add", &format!("{latest}:2.0"), "--yes"]), "404");
    fs::write(by_digest, format!("{manifest} ")).unwrap();
    assert_has!(world.fails(&["plugin", "add", &pinned, "--yes"]), "does not match its digest");
    fs::write(blob, relabelled(json!({}))).unwrap();
    assert_has!(world.fails(&["plugin", "add", &reference, "--yes"]), "does not match its digest");
    drop(server);
    assert_eq!(world.ok(&["call", "echo_arguments"]), "{}\n");
}

#[test]
fn a_new_plugin_in_any_language_builds_tests_and_installs() {
    let world = World::new().patient();
    for language in ["javascript", "shell", "rust", "python"] {
        let name = format!("my-{language}");
        world.ok(&["plugin", "new", &name, "--language", language]);
        if language == "python" {
            add_the_python_example(&world, &name);
        }
        assert_has!(world.ok(&["plugin", "build", &name]), format!("{name}.wasm"));
        let file = format!("{name}/{name}.wasm");
        assert_has!(world.ok(&["plugin", "test", &file]), " passed, 0 failed");
        world.ok(&["plugin", "add", if language == "rust" { &name } else { &file }, "--yes"]);
        let tool = world.json(&["plugin", "inspect", &name, "--json"])["tools"][0].clone();
        let example = &tool["examples"][0];
        assert_has!(
            world.ok(&["call", tool["name"].as_str().unwrap(), &example["arguments"].to_string()]),
            example["expect"].as_str().unwrap()
        );
    }
    assert_eq!(world.json(&["status", "--json"])["projects"].as_array().unwrap().len(), 1);
    assert_has!(world.fails(&["plugin", "new", "my-shell"]), "not empty");
    world.write("my-shell/tool.sh", "echo something else");
    assert_has!(world.fails(&["plugin", "test", "my-shell"]), "something else", "1 failed");

    // Plain Cargo builds it too, by the folder's own settings.
    fs::copy(repository().join("Cargo.lock"), world.path("my-rust/Cargo.lock")).unwrap();
    let built = fixtures::build_for_wasm(&world.path("my-rust"), &[]);
    world.ok(&["plugin", "test", &format!("{built}/my_rust.wasm")]);
}

/// A Python plugin takes long to compile, so the example in Python shares the new one's.
fn add_the_python_example(world: &World, folder: &str) {
    let read = |path: PathBuf| fs::read_to_string(path).unwrap();
    let example = repository().join("plugins/examples/python-outline");
    let own = world.path(folder);
    let [theirs, mut manifest] = [&example, &own]
        .map(|folder| serde_json::from_str::<Value>(&read(folder.join("plugin.json"))).unwrap());
    for list in ["tools", "capabilities"] {
        manifest[list].as_array_mut().unwrap().extend(theirs[list].as_array().unwrap().clone());
    }
    world.write(&format!("{folder}/plugin.json"), manifest.to_string());
    world.write(&format!("{folder}/outline.py"), read(example.join("tool.py")));
    let source = read(own.join("tool.py")).replace("def run(", "def my_python(");
    world.write(&format!("{folder}/tool.py"), source + "from outline import run as python_outline\n");
}

#[test]
fn the_script_examples_pass_their_own_tests() {
    let world = World::on(Backend::Native);
    let examples = repository().join("plugins/examples");
    assert_eq!(fs::read_dir(&examples).unwrap().count(), 6);
    for example in ["csv-summary", "project-overview"] {
        assert_has!(
            world.ok(&["plugin", "test", examples.join(example).to_str().unwrap()]),
            " passed, 0 failed"
        );
    }
}
