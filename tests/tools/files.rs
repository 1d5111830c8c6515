//! The files plugin.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use base64::Engine;
use serde_json::json;

use crate::assert_has;
use crate::harness::{BUSYBOX, Backend, World};

#[test]
pub fn an_edit_changes_nothing_outside_its_match() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("true");
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let literal = r"kill $$ ${x} $1 $& D:\new\\x";
    for (before, old, new, after) in [
        (&b"a\r\nb\r\n"[..], "a\nb", "a\nx\nb", &b"a\r\nx\r\nb\r\n"[..]),
        (b"\xef\xbb\xbfa\nb\r\nc", "b", "B", b"\xef\xbb\xbfa\nB\r\nc"),
        (b"n=1\n# \xa3\n", "n=1", "n=2", b"n=2\n# \xa3\n"),
        (&utf16("\u{feff}é=1\r\n"), "é=1", "é=2\nx", &utf16("\u{feff}é=2\r\nx\r\n")),
        (b"run\n", "run", literal, format!("{literal}\n").as_bytes()),
    ] {
        let name = "-rf $(odd) 'name'.txt";
        fs::write(world.workspace(name), before).unwrap();
        client.ok("edit_file", json!({ "path": name, "old_string": old, "new_string": new }));
        assert_eq!(fs::read(world.workspace(name)).unwrap(), after);
    }

    fs::write(world.workspace("wide"), utf16("\u{feff}héllo\n")).unwrap();
    let read = client.ok("read_file", json!({ "path": "wide" }));
    assert_eq!(read["content"], "héllo\n");
    assert_has!(read.get("encoding").to_lowercase(), "utf-16");

    fs::write(world.workspace("twice"), "let total = 1;\nx\nx\n").unwrap();
    let edit = |old: &str| json!({ "path": "twice", "old_string": old, "new_string": "y" });
    assert_has!(client.fails("edit_file", edit("x")), "2", "replace_all");
    assert_has!(client.fails("edit_file", edit("let totl = 1;")), "let total = 1;");
}

#[test]
fn reading_pages_lists_shows_and_describes() {
    let world = World::on(Backend::Native);
    let mut client = world.serve();
    client.sh("seq 1 3000 > numbers; mkdir folder; ln -s numbers link; mkfifo pipe; cp /bin/true program; : > empty");
    let mut read = |arguments| client.call("read_file", arguments);
    assert_eq!(read(json!({ "path": "numbers", "offset": 10, "length": 2 }))["content"], "11\n12\n");
    assert_eq!(read(json!({ "path": "link", "offset": -2 }))["content"], "2999\n3000\n");
    assert_eq!(read(json!({ "path": "/workspace/numbers" }))["next_offset"], 1000);
    assert_eq!(read(json!({ "path": "empty" }))["content"], "");
    assert_has!(read(json!({ "path": "." })).get("content"), "folder/", "link", "numbers");
    assert_has!(read(json!({ "path": "~" })).get("content"), "bin/");
    assert_has!(read(json!({ "path": "/proc/self/status" })).get("content"), "Name:");
    let program = read(json!({ "path": "program" }));
    assert!(program["kind"] == "binary" && program.text.len() < 400, "{}", program.text);
    for endless in ["pipe", "/dev/zero"] {
        assert!(read(json!({ "path": endless })).text.len() < 400);
    }

    let png = [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &[7; 300_000]].concat();
    fs::write(world.workspace("chart.png"), &png).unwrap();
    let image = &read(json!({ "path": "chart.png" })).result["content"][1];
    assert_eq!((&image["type"], &image["mimeType"]), (&json!("image"), &json!("image/png")));
    assert!(
        base64::engine::general_purpose::STANDARD.decode(image["data"].as_str().unwrap()).unwrap() == png
    );
}

#[test]
fn a_first_look_does_not_cut_a_line_that_a_page_holds() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("true");
    // It is within an eighth of a reply until its \xE9s are spelt out.
    let first = b"caf\xe9 au lait ".repeat(280);
    fs::write(world.workspace("latin"), [first, b"\nmore".repeat(40_000)].concat()).unwrap();
    let page = client.ok("read_file", json!({ "path": "latin" }));
    assert!(page.get("content").starts_with(&(r"caf\xE9 au lait ".repeat(280) + "\nmore\n")));
}

#[test]
fn an_enormous_line_leads_on_only_if_another_follows() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("true");
    let line = "x".repeat(200_000);
    for (before, offset) in [("", 0), ("a\n", 1)] {
        for (after, next) in [("", None), ("\n", None), ("\nb", Some(offset + 1))] {
            fs::write(world.workspace("wide"), format!("{before}{line}{after}")).unwrap();
            let page = client.ok("read_file", json!({ "path": "wide", "offset": offset }));
            assert_eq!(page["next_offset"].as_i64(), next, "{before:?} {after:?}");
        }
    }
}

#[test]
fn ten_lines_of_a_huge_log_read_little_of_it() {
    let world = World::new();
    let mut client = world.serve();
    let bytes_read = "sudo awk '/^rchar/ { print $2 }' /proc/$(pgrep -f '^dsh-helper daemon')/io";
    let before: u64 = client.sh(bytes_read).trim().parse().unwrap();
    let lines: String = (1..=100_000).map(|number| format!("line {number}\n")).collect();
    let log = fs::File::create(world.workspace("huge.log")).unwrap();
    log.write_all_at(lines.as_bytes(), 0).unwrap();
    log.write_all_at(lines.as_bytes(), 5 << 30).unwrap();
    for (offset, first) in [(0, 1), (500, 501), (-10, 99_991)] {
        let page = client.ok("read_file", json!({ "path": "huge.log", "offset": offset, "length": 10 }));
        assert_eq!(
            page["content"],
            (first..first + 10).map(|number| format!("line {number}\n")).collect::<String>()
        );
    }
    assert!(client.sh(bytes_read).trim().parse::<u64>().unwrap() - before < 8 << 20);
}

#[test]
pub fn writing_takes_both_predecessors_arguments() {
    let world = World::new();
    let mut client = world.serve();
    client.ok("write_file", json!({ "path": "a/b/c.txt", "content": "one" }));
    assert_has!(client.fails("write_file", json!({ "path": "a/b/c.txt", "content": "lost" })), "overwrite");
    client.ok("write_file", json!({ "path": "a/b/c.txt", "content": "+", "mode": "append" }));
    assert_eq!(client.sh("cat a/b/c.txt"), "one+");
    client.ok("write_file", json!({ "path": "a/b/c.txt", "content": "[1]", "mode": "rewrite" }));
    assert_eq!(client.sh("cat a/b/c.txt"), "[1]");
    client
        .ok("write_file", json!({ "path": "a/b/c.txt", "content": "x".repeat(20 << 20), "overwrite": true }));
    assert_eq!(client.sh("stat -c '%s %a' a/b/c.txt; ls -A a/b"), "20971520 644\nc.txt\n");
    assert_has!(
        client.fails("write_file", json!({ "path": "a", "content": "", "overwrite": true })),
        "folder"
    );
    assert_has!(
        client.fails("write_file", json!({ "path": "a/b/c.txt/d", "content": "" })),
        "Not a directory"
    );
}

#[test]
pub fn a_patch_applies_whole_or_not_at_all() {
    let world = World::new();
    let mut client = world.serve();
    client.sh(r"echo doomed > gone; echo here > exists; printf '[a]\nx=1\n[b]\nx=1\n' > conf; printf 'one\r\ntwo\r\n' > dos; echo 'echo hi' > run; chmod 750 run");
    let state = "ls -A; cat gone exists conf";
    let before = client.sh(state);
    for (body, complaint) in [
        ("*** Delete File: gone\n*** Add File: exists\n+new\n", &["exists"][..]),
        ("*** Delete File: gone\n*** Update File: conf\n@@\n-x=2\n+x=3\n", &["conf", "unk 1", "x=1"]),
        ("*** Update File: conf\n@@\n-x=1\n+x=3\n", &["conf", "2"]),
        ("*** Update File: conf\n@@ [c]\n+y=2\n", &["conf", "@@ line is not in the file"]),
        (
            "*** Delete File: gone\n*** Add File: new/folder/file\n+x\n*** Add File: new/folder/file/below\n+x\n",
            &["new/folder/file to be both a file and a folder"],
        ),
    ] {
        let error =
            client.fails("apply_patch", json!({ "patch": format!("*** Begin Patch\n{body}*** End Patch") }));
        complaint.iter().for_each(|part| assert_has!(error, *part));
        assert_eq!(client.sh(state), before);
    }

    let patch = "*** Begin Patch\n*** Update File: conf\n@@ [a]\n+y=2\n*** Delete File: gone\n*** Update File: \
        run\n*** Move to: bin/run\n@@\n-echo hi\n+echo ho\n*** End Patch";
    client.ok("apply_patch", json!({ "patch": patch }));
    assert_eq!(
        client.sh("cat conf; ls; stat -c %a bin/run"),
        "[a]\ny=2\nx=1\n[b]\nx=1\nbin\nconf\ndos\nexists\n750\n"
    );
    let sloppy = "```diff\r\n--- a/dos\r\n+++ b/dos\r\n@@ -7,9 +7,1 @@\r\n one\r\n-two\r\n+three\r\n```\r\n";
    client.ok("apply_patch", json!({ "patch": sloppy }));
    assert_eq!(client.sh("cat dos"), "one\r\nthree\r\n");
}

#[test]
pub fn a_patch_from_git_gives_git_s_tree() {
    let world = World::new();
    let mut client = world.serve();
    client.sh(r"printf '[a]\nx=1\n[b]\nx=1\n' > conf; echo here > exists; printf 'one\r\ntwo\r\n' > dos");
    let git = "git -c user.name=a -c user.email=a@b";
    let diff = client.sh(&format!(
        "git init -q; git add .; {git} commit -qm a; git mv conf 'é f'; printf z >> 'é f'; \
        git rm -q exists; echo n > new; chmod +x dos; git add .; git diff --cached"
    ));
    let tree = client.sh("git write-tree; git reset -q --hard");
    client.ok("apply_patch", json!({ "patch": diff.replace("\r\n", "\n") }));
    assert_eq!(client.sh("git add .; git write-tree"), tree);
}

#[test]
pub fn simultaneous_edits_all_land() {
    let world = World::new();
    let mut clients = [world.serve(), world.serve()];
    clients[0].sh("for i in $(seq 0 99); do echo \"old $i;\"; done > shared");
    let edit = |line: usize| {
        json!({
            "path": "shared",
            "old_string": format!("old {line};"),
            "new_string": format!("new {line};"),
        })
    };
    let calls: Vec<u64> = (0..100).map(|line| clients[line % 2].begin("edit_file", edit(line))).collect();
    for (line, call) in calls.into_iter().enumerate() {
        assert!(!clients[line % 2].finish(call).is_error);
    }
    assert_eq!(
        clients[0].sh("cat shared"),
        (0..100).map(|line| format!("new {line};\n")).collect::<String>()
    );
    let attempts =
        world.trail("default").iter().filter(|entry| entry[..2] == ["intent", "files.commit"]).count();
    assert!(attempts <= 400, "{attempts}");
}

#[test]
pub fn a_write_keeps_the_file_s_encoding() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("true");
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| text.into(),
    ];
    for (name, encode) in ["little", "big", "marked"].into_iter().zip(encodings) {
        fs::write(world.workspace(name), encode("\u{feff}é\n")).unwrap();
        for (mode, content, whole) in [("append", "ü\n", "\u{feff}é\nü\n"), ("rewrite", "ß", "\u{feff}ß")]
        {
            client.ok("write_file", json!({ "path": name, "content": content, "mode": mode }));
            assert_eq!(fs::read(world.workspace(name)).unwrap(), encode(whole));
        }
    }
}

#[test]
pub fn what_the_person_changed_is_not_overwritten_unread() {
    let world = World::new();
    let mut client = world.serve();
    let write = json!({ "path": "notes", "content": "agent\n", "overwrite": true });
    client.ok("write_file", write.clone());
    for _ in 0..2 {
        fs::write(world.workspace("notes"), "agent\nperson\n").unwrap();
        client.ok("edit_file", json!({ "path": "notes", "old_string": "agent", "new_string": "edit" }));
        assert_has!(client.fails("write_file", write.clone()), "changed since you read it", "read_file");
        assert_eq!(client.ok("read_file", json!({ "path": "notes" }))["content"], "edit\nperson\n");
        // Its own changes are no news to it.
        client.sh("echo more >> notes");
        client.ok("write_file", write.clone());
        client.ok("write_file", write.clone());
    }
}

#[test]
pub fn a_missing_name_s_look_alike_is_named() {
    let world = World::new();
    let mut client = world.serve();
    let real = "cafe\u{301}/9.41\u{202f}AM.txt";
    client.ok("write_file", json!({ "path": real, "content": "a\n" }));
    let typed = "café/9.41 AM.txt";
    for (tool, arguments) in [
        ("read_file", json!({ "path": typed })),
        ("search_files", json!({ "path": typed })),
        ("edit_file", json!({ "path": typed, "old_string": "a", "new_string": "b" })),
        ("apply_patch", json!({ "patch": format!("*** Update File: {typed}\n-a\n+b\n*** End Patch") })),
    ] {
        assert_has!(client.fails(tool, arguments), r#"look-alike: "cafe\u0301/9.41\u202fAM.txt""#);
    }
    assert!(!client.fails("read_file", json!({ "path": "other" })).contains("look-alike"));
}

#[test]
pub fn a_search_ends_at_a_repository_s_edge_and_has_its_limits() {
    let world = World::new();
    let mut client = world.serve();
    client.sh("mkdir -p repos/app/.git; echo '*' > repos/.gitignore; cd repos/app; echo out > .gitignore; \
        echo needle | tee a out");
    let found = client.ok("search_files", json!({ "pattern": "needle", "path": "repos/app" }));
    assert_eq!(found["hits"], json!([{ "path": "repos/app/a", "line": 1, "text": "needle" }]));

    client.ok("write_file", json!({ "path": "long", "content": "a".repeat(5 << 20) }));
    let search = |pattern: &str| json!({ "pattern": pattern, "path": "long" });
    assert_has!(client.fails("search_files", search("((a{100}){100}){100}")), "too large", "10000");
    assert_has!(client.ok("search_files", search("(a{90}){100}b")).get("note"), "too long a line");
    assert_eq!(client.ok("search_files", search("a{100}$"))["hits"][0]["line"], 1);
}

#[test]
fn links_modes_owners_and_mounts_survive_a_write() {
    let world = World::new();
    let single = world.write("single.conf", "old");
    let read_only = world.write("shelf/book", "old");
    let mounts = format!(
        "mounts = [{{ host = {single:?}, container = \"/etc/single.conf\" }}, \
         {{ host = {:?}, container = \"/shelf\", readonly = true }}]",
        world.path("shelf")
    );
    let world = world.with_settings(&mounts);
    let mut client = world.serve();
    client.sh("echo old > file; echo old > lone; chmod 750 file lone; ln file twin; ln -s file link; \
        ln -s later dangling; sudo chown $UID:77 file lone");
    for path in ["link", "lone", "dangling", "/etc/single.conf"] {
        client.ok("write_file", json!({ "path": path, "content": "new", "overwrite": true }));
    }
    client.ok("edit_file", json!({ "path": "link", "old_string": "new", "new_string": "newer" }));
    assert_eq!(
        client.sh("readlink link dangling; stat -c '%a %g %h' file lone; cat twin lone later"),
        "file\nlater\n750 77 2\n750 77 1\nnewernewnew"
    );
    assert_eq!(fs::read_to_string(single).unwrap(), "new");
    assert_has!(
        client.fails("write_file", json!({ "path": "/shelf/book", "content": "new", "overwrite": true })),
        "Read-only"
    );
    assert_eq!(fs::read_to_string(read_only).unwrap(), "old");
}

#[test]
pub fn searching_needs_nothing_from_the_image() {
    let world = World::new().with_image(BUSYBOX);
    let mut client = world.serve_text();
    client.sh("mkdir src build .git; for f in src/a.rs src/b.py .env build/out .git/config; \
        do echo 'use --dry-run' > $f; done; echo build > .gitignore; printf 'dry-run\\0' > binary; seq 100000 > many");
    let mut search = |arguments| client.call("search_files", arguments);
    assert_eq!(
        search(json!({ "pattern": "--dry-run" })).text.trim_end(),
        ".env:1:use --dry-run\nsrc/a.rs:1:use --dry-run\nsrc/b.py:1:use --dry-run"
    );
    assert_eq!(
        search(json!({ "pattern": "^use.*n$", "glob": "*.{rs,c}" })).text.trim_end(),
        "src/a.rs:1:use --dry-run"
    );
    assert_eq!(search(json!({ "glob": "!*.rs", "path": "src" })).text.trim_end(), "src/b.py");
    assert_has!(search(json!({ "glob": "*.rs", "path": ".//src//a.rs" })).text, "a.rs");
    assert!(!search(json!({ "glob": "out" })).text.contains("build/out"));
    assert!(search(json!({ "pattern": "\\d" })).text.len() < 30_000);
    for (arguments, complaint) in [
        (json!({ "pattern": "(" }), "regex"),
        (json!({ "pattern": "a)(b" }), "regex"),
        (json!({ "glob": "{a" }), "glob"),
        (json!({ "path": "nowhere" }), "nowhere"),
    ] {
        let reply = search(arguments);
        assert!(reply.is_error && reply.text.contains(complaint), "{}", reply.text);
    }
}

#[test]
fn the_host_s_user_is_one_identity_throughout() {
    let world = World::unprivileged();
    let mut client = world.serve();
    client.ok("write_file", json!({ "path": "made/by-tool", "content": "1" }));
    assert_eq!(
        client.sh("echo 2 > made/by-shell; id -u; whoami >/dev/null; touch ~/bin/x; echo err >/dev/stderr"),
        format!("{}\n", world.uid())
    );
    for name in ["", "made", "made/by-tool", "made/by-shell"] {
        assert_eq!(fs::metadata(world.workspace(name)).unwrap().uid(), world.uid());
    }
    let mut on_host = world.command_for("sh");
    crate::harness::run(on_host.args(["-c", "echo host > data/workspaces/default/made/by-shell"])).ok();
    client.ok("edit_file", json!({ "path": "made/by-shell", "old_string": "host", "new_string": "tool" }));
    assert_eq!(client.sh("cat made/by-shell; rm -r made; sudo id -u"), "tool\n0\n");
    assert_has!(
        client.fails("write_file", json!({ "path": "/etc/hostname", "content": "", "overwrite": true })),
        "Permission denied"
    );
    assert_has!(client.fails("read_file", json!({ "path": "/etc/shadow" })), "Permission denied");
}
