//! What belongs together goes back together, or not at all.

use serde_json::{Value, json};

use super::{Folder, GIT, TREE, changed, confirm, undo, undo_paths};
use crate::assert_has;
use crate::harness::{Backend, World};

#[test]
pub fn a_deleted_repository_comes_back_and_git_is_left_alone() {
    let world = World::unprivileged();
    world.ok(&["create", "default"]);
    world.configure("checkpoints.max_file_size = '1MiB'");
    let mut client = world.serve();
    client.sh(
        r"git init -q; head -c 3M /dev/urandom > big; git add .; git -c user.name=a -c user.email=a@b commit -qm first; git gc -q; rm big
          echo 1 > one; ln one two; printf x > $'odd\377'; mkdir -p empty shut/in; echo > shut/in/f; chmod 555 shut/in shut; ln -s /etc/passwd link",
    );
    let look = format!("git log --format=%s; git fsck; git for-each-ref; export LC_ALL=C; {TREE}");
    let before = client.sh(&look);
    let wiped = client.bash("chmod -R u+w .; rm -rf ./* .git");
    assert_has!(changed(&wiped), "deleted .git/,");
    assert_eq!(undo(&mut client, &wiped)["not_restored"], json!([]));
    assert_eq!(client.sh(&look), before);

    client.sh("ln -f one two");
    let twins = client.bash("echo 2 >> one");
    assert_eq!(changed(&twins), "modified one, modified two");
    undo(&mut client, &twins);
    assert_eq!(client.sh("cat one two; chmod -R u+w ."), "1\n1\n");
}

#[test]
pub fn a_commit_goes_back_only_while_it_is_the_newest() {
    let world = World::new();
    let mut client = world.serve();
    client.sh(&format!(
        "{GIT}; git init -q --bare bare.git; git init -qb main; git init -qb main lib/inner; \
        echo 'lib\nbare.git' > .gitignore"
    ));
    for (work_tree, git) in [(".", ".git"), ("lib/inner", "lib/inner/.git"), (".", "bare.git")] {
        let mut commit = |name: &str| {
            let push = if git == "bare.git" { "git push -qf bare.git main" } else { "true" };
            let made = client.bash(&format!(
                "{GIT}; cd {work_tree}; echo {name} $RANDOM > {name}; git add {name}; git commit -qm {name}"
            ));
            Some(client.bash(push)).filter(|_| git == "bare.git").unwrap_or(made)
        };
        let [_, older, newer] = ["a", "b", "c"].map(&mut commit);
        let log = format!(
            "git --git-dir={git} fsck --no-dangling 2>&1 | grep -v notice; git --git-dir={git} log --format=%s -2 main"
        );
        let before = client.sh(TREE);
        let refused = undo(&mut client, &older);
        assert!(refused.is_error);
        assert_has!(refused["not_restored"], format!("{git}/"), "the repository has changed since");
        assert_eq!((client.sh(TREE), client.sh(&log)), (before, "c\nb\n".to_owned()));
        let partial = undo_paths(&mut client, &newer, &[&format!("{git}/refs")]);
        assert_eq!(partial.is_error, git != "bare.git", "{}", partial.text);

        client.sh(&format!("cd {work_tree}; touch -t 200101010000 a; git status"));
        assert!(!undo(&mut client, &newer).is_error);
        assert_eq!(client.sh(&log), "b\na\n");
        assert!(!undo(&mut client, &older).is_error);
        assert_eq!(client.sh(&format!("cd {work_tree}; git status --short -uno")), "");
    }
}

#[test]
fn no_restore_takes_an_object_from_under_the_person_s_commit() {
    let world = World::on(Backend::Native);
    let person = Folder::of(&world);
    person.sh("git init -qb main; git commit -q --allow-empty -m first");
    let mut client = world.serve();
    let agents = client.bash(&format!("{GIT}; echo a > a; git add a; git commit -qm agent"));
    let theirs =
        person.sh("git commit -q --allow-empty -m person; git gc -q --prune=now; git rev-parse HEAD");
    for refused in [confirm(&mut client, &agents), undo_paths(&mut client, &agents, &["."])] {
        assert!(refused.is_error);
        assert_eq!(person.sh("git fsck; git log --format=%s; cat a"), "person\nagent\nfirst\na\n");
    }
    assert!(!undo_paths(&mut client, &agents, &[".git"]).is_error);
    assert_eq!(
        person.sh(&format!("git fsck --no-dangling; git log --format=%s; git cat-file -t {theirs}")),
        "first\ncommit\n"
    );
}

#[test]
pub fn a_database_goes_back_with_its_journal_and_never_under_a_program() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("sqlite3 app.db 'pragma journal_mode = wal; create table t as select randomblob(3000) x from \
        generate_series(1, 50)'; mkfifo /tmp/sql");
    let program = client.background("sqlite3 app.db 0<> /tmp/sql");
    let tell = |sql: &str| {
        format!(
            "rm -f /tmp/done; printf '%s\\n' '{sql}' '.shell touch /tmp/done' > /tmp/sql; until [ -e /tmp/done ]; \
             do sleep 0.05; done"
        )
    };
    let look = "rm -rf /tmp/copy; mkdir /tmp/copy; cp app.db* /tmp/copy; \
        sqlite3 /tmp/copy/app.db 'pragma integrity_check; select count(*) from t'";
    client.sh(&tell("insert into t values (1);"));
    let emptied = client.bash("sqlite3 app.db 'delete from t; pragma wal_checkpoint(truncate)'");
    assert_has!(confirm(&mut client, &emptied)["not_restored"], "a program has this database open");

    client.sh(&tell("insert into t values (2), (3);"));
    assert!(
        confirm(&mut client, &emptied).is_error && undo_paths(&mut client, &emptied, &["app.db"]).is_error
    );
    client.ok("cancel_task", json!({ "task_id": program }));
    assert_has!(confirm(&mut client, &emptied)["not_restored"], "app.db-wal", "changed again since");
    assert_eq!(client.sh(look), "ok\n2\n");
    assert!(!undo_paths(&mut client, &emptied, &["app.db"]).is_error);
    assert_eq!(client.sh(look), "ok\n51\n");
}

#[test]
fn a_database_without_a_journal_is_not_replaced_under_an_idle_program() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("sqlite3 app.db 'create table t as select 1'");
    let emptied = client.bash("sqlite3 app.db 'delete from t'");
    let program = client
        .background("(echo 'select * from t;'; echo '.shell touch /tmp/open'; sleep 600) | sqlite3 app.db");
    client.sh("until [ -e /tmp/open ]; do sleep 0.05; done");
    assert_has!(undo(&mut client, &emptied)["not_restored"], "a program has this database open");
    client.ok("cancel_task", json!({ "task_id": program }));
    assert!(!undo(&mut client, &emptied).is_error);
    assert_eq!(client.sh("sqlite3 app.db 'select * from t'"), "1\n");
}

#[test]
fn a_checkpoint_beside_a_busy_database_holds_a_sound_one_or_is_refused() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("sqlite3 app.db 'pragma journal_mode = wal; create table t (x)'");
    let write = "insert into t values (randomblob(20000)); delete from t where rowid < last_insert_rowid() - 50; \
        pragma wal_checkpoint(truncate);";
    for pause in ["0", "0.02", "0.2"] {
        let task = client.background(&format!(
            "while :; do echo '{write}'; sleep {pause}; done | sqlite3 app.db > /dev/null"
        ));
        client.sh("until [ -e app.db-wal ]; do sleep 0.01; done");
        let saved = client.call("checkpoint", json!({}));
        if saved.is_error {
            assert_has!(saved.text, "keeps writing to app.db");
            client.ok("cancel_task", json!({ "task_id": task }));
        } else {
            assert!(!undo(&mut client, &saved).is_error);
        }
        assert_eq!(client.sh("sqlite3 app.db 'pragma integrity_check'"), "ok\n");
    }
}

#[test]
fn undoing_gzip_of_a_large_file_leaves_one_of_the_two() {
    let world = World::on(Backend::Native);
    let mut client = world.serve();
    client.sh("yes a,b,c | head -c 38M > data.csv");
    let zipped = client.bash("gzip data.csv");
    assert_eq!(
        zipped["unsaved_files"],
        json!([{ "path": "data.csv", "count": 1, "reason": "it is over the size that is saved" }])
    );
    let refused = undo(&mut client, &zipped);
    assert!(refused.is_error);
    assert_has!(refused["not_restored"], "cannot come back", "what is left of data.csv");
    assert_has!(undo_paths(&mut client, &zipped, &["data.csv.gz"]).text, "last copy");
    assert_eq!(client.sh("gunzip < data.csv.gz | wc -c"), format!("{}\n", 38 << 20));
}

#[test]
pub fn a_renamed_folder_is_whole_under_one_name() {
    let world = World::new();
    world.configure("checkpoints.max_file_size = '1KiB'");
    let mut client = world.serve();
    client.sh("mkdir -p proj/src proj/node_modules/x; cd proj; seq 1000 > large; echo {} > package.json; \
        echo 1 > src/a; echo > node_modules/x/i.js");
    let before = client.sh(TREE);
    for script in [
        "mv proj app",
        "mkdir old; mv proj old/app; echo 2 >> old/app/src/a; rm old/app/package.json",
        "mv proj/large huge",
        "mv proj/large t; mv proj/src/a proj/large; mv t proj/src/a",
        "mv proj/large proj/package.json",
        "mv proj/node_modules modules",
    ] {
        let moved = client.bash(script);
        assert_eq!(moved["changes_unsaved"], Value::Null, "{script}");
        let restored = undo(&mut client, &moved);
        assert_eq!(
            (client.sh(TREE), restored.is_error),
            (before.clone(), false),
            "{script}: {}",
            restored.text
        );
    }

    let moved = client.bash("mv proj app");
    client.sh("echo later > app/src/b");
    let after = client.sh(TREE);
    assert_has!(undo(&mut client, &moved)["not_restored"], "holds files that came later");
    assert_eq!(client.sh(TREE), after);
}
