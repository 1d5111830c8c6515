//! Where a virtual project's files are kept.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::assert_has;
use crate::harness::fixtures::Mock;
use crate::harness::s3::S3;
use crate::harness::{Backend, World, eventually, run};

const FILE_WORK: &str = "mkdir -p a/b empty; echo one > a/b/f; echo two >> a/b/f; seq 30000 > 'é #1+%'; cp -r a c; \
    mv c/b d; rm a/b/f; mv 'é #1+%' /tmp/n; mv /tmp/n 'ö ?'";
const LOOK: &str = "find . | sort; cat d/f; tail -1 ö*";
const SEEN: &str = ".\n./a\n./a/b\n./c\n./d\n./d/f\n./empty\n./ö ?\none\ntwo\n30000\n";

#[test]
fn sqlite_outlives_its_project_and_memory_only_its_keeper() {
    let world = World::on(Backend::Sqlite);
    world.ok(&["exec", FILE_WORK]);
    world.kill_keeper("default");
    assert_eq!(world.ok(&["exec", LOOK]), SEEN);
    world.ok(&["rm", "default", "--yes"]);
    assert_eq!(world.ok(&["exec", LOOK]), SEEN);
    world.ok(&["rm", "default", "--yes", "--delete-workspace"]);

    world.ok(&["create", "default", "--storage", "memory"]);
    world.ok(&["exec", FILE_WORK]);
    assert_eq!(world.ok(&["exec", LOOK]), SEEN);
    assert_eq!(world.serve().ok("whoami", json!({}))["environment"]["persistent"], false);
    assert_has!(world.ok(&["call", "stop_project"]), "in memory");
    assert_eq!(world.json(&["status", "--json"])["projects"][0]["state"], "stopped");
    assert_eq!(world.ok(&["exec", "ls"]), "");
}

#[test]
fn a_newer_store_is_refused_untouched() {
    let world = World::on(Backend::Sqlite);
    world.ok(&["exec", "true"]);
    world.kill_keeper("default");
    let path = world.path("data/stores/default/files.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&path).unwrap();
    assert_has!(world.fails(&["exec", "touch a"]), "newer dsh");
    assert!(fs::read(&path).unwrap() == before);
}

#[test]
fn a_crash_leaves_a_patch_whole_or_absent_and_two_servers_lose_nothing() {
    for backend in [Backend::Sqlite, Backend::Folder] {
        let world = World::on(backend);
        let mut clients = [world.serve(), world.serve()];
        let appends = clients.each_mut().map(|client| {
            client.begin("bash", json!({ "command": "for i in $(seq 200); do echo $i >> log; done" }))
        });
        clients.iter_mut().zip(appends).for_each(|(client, call)| assert!(!client.finish(call).is_error));
        let [client, _] = &mut clients;
        assert_eq!(client.sh("wc -l < log"), "400\n");

        let files: String =
            (0..300).map(|number| format!("*** Add File: new/{number}\n+{}\n", "x".repeat(2000))).collect();
        let patch = json!({ "patch": format!("*** Begin Patch\n{files}*** End Patch") });
        let journal = world.path("data/projects/default/sandbox/journal");
        // Each look takes a microsecond or two, which spreads the kills over the commit.
        for looks in [1, 2000, 10_000, 40_000, 100_000] {
            client.sh("rm -rf new");
            let seen = AtomicUsize::new(0);
            let has_got_there = || journal.exists() && seen.fetch_add(1, Ordering::Relaxed) + 1 == looks;
            world.kill_keeper_during(client, ("apply_patch", patch.clone()), &has_got_there);
            assert!(["0\n", "600300\n"].contains(&&*client.sh("cat new/* 2>/dev/null | wc -c")));
        }
    }
}

#[test]
fn a_host_folder_is_shared_with_the_host() {
    let world = World::on(Backend::Folder);
    let shelf = world.write("shelf/book", "old");
    let world = world.with_settings(&format!(
        "mounts = [{{ host = {:?}, container = '/shelf', readonly = true }}]",
        shelf.trim_end_matches("/book")
    ));
    world.ok(&["exec", FILE_WORK]);
    assert_eq!(world.ok(&["exec", LOOK]), SEEN);
    assert_eq!(fs::read_to_string(world.workspace("d/f")).unwrap(), "one\ntwo\n");
    fs::write(world.workspace("d/f"), "host ").unwrap();
    assert_eq!(world.ok(&["exec", "cat d/f /shelf/book"]), "host old");
    assert_has!(world.fails(&["exec", "echo new > /shelf/book"]), "Read-only");
}

#[test]
fn s3_holds_plain_objects_lists_in_pages_and_survives_an_outage() {
    let mut world = World::on(Backend::Sqlite);
    assert_has!(world.fails(&["create", "default", "--storage", "s3://work/p"]), "no credentials");
    let s3 = S3::start(&mut world);
    assert_has!(world.fails(&["create", "default", "--storage", "s3://absent"]), "NoSuchBucket");
    world.ok(&["create", "default", "--storage", "s3://work/my/prefix"]);
    world.ok(&["exec", FILE_WORK]);
    world.ok(&["stop", "default"]);
    assert_eq!(world.ok(&["exec", LOOK]), SEEN);
    assert_eq!(s3.get("my/prefix/d/f"), "one\ntwo\n");

    world.ok(&["exec", "rm -r d a"]);
    let removal = world.json(&["checkpoint", "--list", "--json"])[0]["checkpoint_id"].clone();
    world.ok(&["restore", removal.as_str().unwrap(), "--yes"]);
    assert_eq!(world.ok(&["exec", LOOK]), SEEN);

    s3.put_many("my/prefix/many", 1100);
    let mut client = world.serve();
    assert_eq!(client.sh("ls many | wc -l; cat many/1100; mv many/1 first; cat first"), "1100\nxx");
    assert_has!(client.ok("search_files", json!({ "pattern": "two", "path": "d" })).text, "d/f");

    let old = json!({ "path": "kept", "content": "old", "overwrite": true });
    let big = "x".repeat(2 << 20);
    let patch = format!(
        "*** Begin Patch\n*** Update File: kept\n@@\n-old\n+new\n*** Add File: big\n+{big}\n*** End Patch"
    );
    for (tool, arguments) in [
        ("write_file", json!({ "path": "kept", "content": big, "overwrite": true })),
        ("apply_patch", json!({ "patch": patch })),
        ("bash", json!({ "command": "seq 400000 > big" })),
    ] {
        client.ok("write_file", old.clone());
        s3.fail_after(1 << 20);
        assert_has!(client.call(tool, arguments).text, "S3 failed");
        assert!(client.bash("cat kept").is_error);
        s3.recover();
        assert_eq!(client.sh("cat kept"), "old");
    }
    assert_eq!(client.sh("rm -r many; ls"), "a\nbig\nc\nd\nempty\nfirst\nkept\nö ?\n");

    world.variables.retain(|(name, _)| !name.ends_with("_KEY") && !name.ends_with("_KEY_ID"));
    world.variables.extend(
        [
            ("TIGRIS_BUCKET_NAME", "work"),
            ("TIGRIS_ACCESS_KEY_ID", S3::ID),
            ("TIGRIS_SECRET_ACCESS_KEY", S3::SECRET),
        ]
        .map(|(name, value)| (name, value.to_owned())),
    );
    world.ok(&["create", "tigris", "--preset", "tigris"]);
    assert_eq!(
        world.ok(&["exec", "-p", "tigris", "ls; env | grep -c KEY; true"]),
        "README.txt\ndocuments\nproject\n0\n"
    );
    eventually("the seeds are objects", || s3.get("home/user/README.txt").contains("your home"));
}

#[test]
fn a_console_s_folders_can_be_moved_and_removed_and_an_empty_page_is_not_the_last() {
    let mut world = World::on(Backend::Sqlite);
    let keys = ["p/gone/", "p/gone/a b/", "p/gone/file", "p/moved/", "p/moved/empty/", "p/moved/file"];
    let bucket = Mock::start(&world, "flat_bucket.py", &keys);
    world.variables.push(("AWS_ENDPOINT_URL_S3", bucket.url.clone()));
    world
        .variables
        .extend(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, "any".to_owned())));
    world.ok(&["create", "default", "--storage", "s3://work/p"]);
    assert_eq!(world.ok(&["exec", "rm -r gone; mv moved new; ls . new"]), ".:\nnew\n\nnew:\nempty\nfile\n");
    let left = run(Command::new("curl").args(["-s", "--noproxy", "*", &format!("{}/keys", bucket.url)])).ok();
    assert_eq!(left, "p/new/.dsh-folder\np/new/empty/.dsh-folder\np/new/file");
}
