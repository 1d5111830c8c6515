//! The person's side: review, merge, sync and their limits.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::assert_has;
use crate::harness::{Backend, World, eventually, kill, run};

#[test]
pub fn three_agents_work_while_the_person_does() {
    let world = World::new();
    world.person("git init -q; seq 20 > a; seq 30 50 > b; echo .env > .gitignore; git add .; git commit -qm first; echo key > .env");
    ["one", "two", "three"].iter().for_each(|name| world.copy(name, &[]));
    let mut client = world.serve_text();
    let scripts = [
        ("one", "sed -i 's/^2$/one/' a; echo new > c"),
        ("two", "mv b moved"),
        ("three", "sed -i 's/^10$/three/' a"),
    ];
    let calls = scripts
        .map(|(name, script)| client.begin("bash", json!({ "project_name": name, "command": script })));
    world.person("sed -i 's/^10$/person/' a; sed -i 's/^40$/person/' b");
    calls.map(|call| client.finish(call)).iter().for_each(|reply| assert!(!reply.is_error, "{}", reply.text));
    client.ok(
        "write_trace",
        json!({ "project_name": "one", "type": "summary", "text": "Spelt out a number." }),
    );

    let review = world.ok(&["review", "one"]);
    assert_has!(
        review,
        "Spelt out a number.",
        "modified a  +1 -1\n           by c1 (sed -i",
        "created  c  +1 -0",
        "-2\n+one\n"
    );
    assert!(!review.contains("person"));
    assert_has!(world.ok(&["merge", "one", "--yes"]), "modified a\ncreated  c\nMerged one");
    assert_has!(world.ok(&["merge", "two", "--yes"]), "deleted  b\ncreated  moved");
    assert_has!(world.ok(&["merge", "one", "--yes"]), "nothing new");
    assert_eq!(world.person("grep -c person a moved; grep -c one a; cat .env"), "a:1\nmoved:1\n1\nkey\n");

    let before = world.person("cat a");
    let refused = world.run(&["merge", "three", "--yes"]);
    assert_eq!((refused.code, world.person("cat a")), (1, before));
    assert_has!(refused.stderr, "a: both have changed it", "dsh sync three");
    assert_has!(world.ok(&["sync", "three"]), "a: both have changed it");
    let seen = client.ok("bash", json!({ "project_name": "three", "command": "ls; cat a" })).text;
    assert_has!(
        seen,
        "a\nc\nmoved\n",
        "<<<<<<< three\nthree\n=======\nperson\n>>>>>>> user\n",
        "Resolve these conflicts: a"
    );
    assert_has!(world.fails(&["merge", "three", "--yes"]), "a: it still has conflict markers");
    let marked = "<<<<<<< three\nthree\n=======\nperson\n>>>>>>> user";
    client.ok(
        "edit_file",
        json!({ "project_name": "three", "path": "a", "old_string": marked, "new_string": "both" }),
    );
    world.ok(&["merge", "three", "--yes"]);
    assert_eq!(
        world.person("echo $(head -11 a); git status --short"),
        "1 one 3 4 5 6 7 8 9 both 11\n M a\n D b\n?? c\n?? moved\n"
    );
}

#[test]
pub fn a_merge_asks_takes_paths_and_is_taken_back() {
    let world = World::new();
    world.person("mkdir d; echo 1 > d/a; echo 2 > b");
    world.copy("p", &[]);
    world.agent("p", "echo agent > d/a; rm b; echo 'echo hi' > run.sh; chmod +x run.sh");
    let review = world.json(&["review", "p", "run.sh", "--json"]);
    assert_eq!(
        (&review["files"][0]["risks"], &review["files"][1]),
        (&json!(["a new executable"]), &json!(null))
    );
    assert_has!(world.ok(&["merge", "p", "--dry-run"]), "deleted  b");
    assert_has!(world.fails(&["merge", "p"]), "run.sh: a new executable", "Nothing was changed");
    assert_has!(world.fails(&["merge", "p", "typo", "--yes"]), "typo has no unmerged change");
    assert_has!(world.fails(&["merge", "p", "../x", "--yes"]), "outside the workspace");
    assert_has!(world.fails(&["merge", "p", "--undo", "--yes"]), "no merge to take back");
    assert_eq!(world.person("cat d/a b"), "1\n2\n");

    let yes = fs::File::open(world.write("yes", "y\n")).unwrap();
    run(world.command(&["merge", "p", "./d/"]).stdin(yes)).ok();
    assert_eq!(world.person("cat d/a b"), "agent\n2\n");
    world.ok(&["merge", "p", "--yes"]);
    assert_eq!(world.person("./run.sh; ls"), "hi\nd\nrun.sh\n");
    world.ok(&["merge", "p", "--undo", "--yes"]);
    assert_eq!(world.person("cat d/a b; ls"), "agent\n2\nb\nd\n");

    world.person("echo person > b");
    assert_has!(
        world.fails(&["merge", "p", "--yes", "--markers"]),
        "Merged p",
        "b: deleted in `p`, changed in the user's folder"
    );
    world.agent("p", "echo more > late");
    assert_has!(world.fails(&["rm", "p"]), "p has unmerged work: late");
    assert_has!(
        world.fails(&["call", "-p", "p", "merge_project"]),
        "Only the user can merge",
        "dsh review p"
    );
    assert_has!(world.ok(&["call", "-p", "p", "review_project"]), "created late (+1 -0)", "+more");
}

#[test]
pub fn a_hidden_file_is_nowhere_and_is_never_taken_for_deleted() {
    let world = World::new();
    world.person("git init -q; echo 1 > a; echo old > was.key; git add .; git commit -qm one; git rm -q was.key; git commit -qm two");
    world.person("echo s3cr3t-value > .env; git add .env; git stash -q; echo s3cr3t-value > .env");
    assert_has!(
        world.fails(&["create", "p", "--copy", "app", "--hide", "*.key"]),
        "Cannot hide was.key: git's history"
    );
    assert_has!(world.fails(&["create", "p", "--copy", "app", "--hide", "[a"]), "--hide `[a`");
    assert_has!(world.fails(&["create", "p", "--copy", "."]), "dsh's own settings");
    assert_eq!(
        world.person("find ../data/projects ../data/workspaces -mindepth 1 -not -name p 2>/dev/null || true"),
        ""
    );

    world.copy("p", &["--hide", ".env"]);
    assert_eq!(world.agent("p", "ls -A; echo 2 > a"), ".git\na\n");
    if world.backend.runs_programs() {
        assert!(!world.agent("p", "git fsck; git cat-file --batch-all-objects --batch").contains("s3cr3t"));
    }
    world.ok(&["merge", "p", "--yes"]);
    world.ok(&["sync", "p"]);
    world.agent("p", "echo fake > .env");
    assert_has!(world.ok(&["review", "p"]), ".env: the name is hidden");
    world.ok(&["merge", "p", "--yes"]);
    assert_eq!(world.person("cat a .env; grep -rl s3cr3t ../data || true"), "2\ns3cr3t-value\n");
}

#[test]
pub fn going_back_before_a_sync_does_not_undo_the_person_s_work() {
    let world = World::new();
    world.person("echo 1 > a");
    world.copy("p", &[]);
    world.ok(&["checkpoint", "-p", "p", "early"]);
    world.person("echo person > a; echo new > b");
    world.ok(&["sync", "p"]);
    world.ok(&["restore", "-p", "p", "early", "a", "b", "--yes"]);
    assert_eq!(world.agent("p", "cat a; ls"), "1\na\n");
    assert_has!(world.ok(&["merge", "p", "--yes"]), "nothing new");
    world.ok(&["sync", "p"]);
    assert_eq!(world.agent("p", "cat a b"), "person\nnew\n");
}

#[test]
fn a_merge_that_is_killed_is_taken_back_by_itself() {
    let world = World::on(Backend::Sqlite);
    world.person("for n in $(seq 1000 1999); do echo old > $n; done");
    world.copy("p", &[]);
    (1000..2000).for_each(|number| drop(world.write(&format!("data/workspaces/p/{number}"), "new\n")));
    let mut merge = world.command(&["merge", "p", "--yes"]).stdout(Stdio::null()).spawn().unwrap();
    while fs::read(world.path("app/1000")).unwrap() != b"new\n" && merge.try_wait().unwrap().is_none() {}
    if merge.try_wait().unwrap().is_none() {
        kill(merge.id() as i32);
    }
    merge.wait().unwrap();
    let is_whole = || world.person("ls -A | wc -l; cat [12]* 2>&1 | sort -u | wc -l") == "1000\n1\n";
    eventually("the folder is all old or all new", is_whole);
    world.ok(&["merge", "p", "--yes"]);
    assert_eq!(world.person("cat * | sort -u; ls -A | wc -l"), "new\n1000\n");
}

#[test]
fn a_newer_base_is_refused_and_a_missing_folder_is_named() {
    let world = World::on(Backend::Sqlite);
    world.person("echo 1 > a");
    world.copy("p", &[]);
    world.ok(&["create", "plain"]);
    assert_has!(world.fails(&["review", "plain"]), "neither a fork nor made with --copy");
    fs::rename(world.path("app"), world.path("elsewhere")).unwrap();
    assert_has!(world.fails(&["merge", "p", "--yes"]), "is gone");
    let base = rusqlite::Connection::open(world.path("data/projects/p/base.db")).unwrap();
    base.pragma_update(None, "user_version", 99).unwrap();
    assert_has!(world.fails(&["review", "p"]), "newer dsh");
}

#[test]
fn a_path_is_hidden_as_a_shell_completes_it_and_a_miss_is_told_of() {
    let world = World::on(Backend::Sqlite);
    let absolute = world.write("app/deep/key", "secret");
    world.write("app/.env", "secret");
    world.write("app/plain", "");
    world.ok(&["create", "p", "--copy", "app", "--hide", "app/.env", "--hide", &absolute]);
    assert_eq!(world.ok(&["exec", "-p", "p", "find . -type f"]), "./plain\n");
    assert_has!(
        world.run(&["create", "q", "--copy", "app", "--hide", ".evn"]).stderr,
        "--hide `.evn` matches no file"
    );
}

#[test]
fn each_pattern_that_hides_nothing_is_told_of_once() {
    let world = World::on(Backend::Sqlite);
    world.person("mkdir keys; touch .env secrets.json keys/a b.pem");
    let patterns = ["app/.env", "secret.json", "keys/", "*.pem", "b.pem", "!c.pem", "app/absent"];
    let options = patterns.map(|pattern| ["--hide", pattern]).concat();
    let said = world.run(&[&["create", "p", "--copy", "app"], &options[..]].concat()).stderr;
    assert_has!(said, "`secret.json` matches no file", "`app/absent` matches no file");
    assert_eq!(said.matches("matches no file").count(), 2, "{said}");
}
