use super::{Memory, Tree, assert_patches, assert_refuses};

const CLASSES: &str = "class A:\n  def f():\n    a\n    x\nclass B:\n  def f():\n    a\n    x\n";

fn envelope(sections: &str) -> String {
    format!("*** Begin Patch\n{sections}\n*** End Patch")
}

fn update(hunks: &str) -> String {
    envelope(&format!("*** Update File: f\n{hunks}"))
}

#[test]
fn hunks_land_in_their_one_place() {
    for (before, hunks, after) in [
        ("a\nb\n", " a\n-b\n+c", "a\nc\n"),
        ("[z]\n[a]\nk\n", "@@ [a]\n+new", "[z]\n[a]\nnew\nk\n"),
        ("[a]\nj\nk\n[b]\nk\n", "@@ [a]\n-k\n+K", "[a]\nj\nK\n[b]\nk\n"),
        (CLASSES, "@@ class A:\n@@ def f():\n-    x\n+    y", &CLASSES.replacen('x', "y", 1)),
        (
            CLASSES,
            "@@ class B\n@@ def f\n+    y",
            &CLASSES.replace("B:\n  def f():\n", "B:\n  def f():\n    y\n"),
        ),
        ("def a():\n  x\n", "@@ def a():\n def a():\n-  x\n+  y", "def a():\n  y\n"),
        ("x\nm\nx\n", "-m\n+M\n@@\n-x\n+y", "x\nM\ny\n"),
        ("a\nb\nc\n", "@@\n b\n-c\n+C\n@@\n-a\n+A\n b", "A\nb\nC\n"),
        ("x\nx\n", "-x\n+y\n*** End of File", "x\ny\n"),
        ("a", "+b\n*** End of File", "a\nb"),
        ("x\nx\n", "@@ -2,1 +2,1 @@\n-x\n+y", "x\ny\n"),
        ("a\n\nb\n", "\n@@\na\n\n-b\n+c\n\n", "a\n\nc\n"),
        ("x \nx\n", "-x\n+y", "x \ny\n"),
        ("\ta  \n“b” – c\nd\n", " a\n \"b\" - c\n-d\n+e", "\ta  \n“b” – c\ne\n"),
        ("a\r\nb\r\nc\n", " a\n+x\n b\n-c\n+d", "a\r\nx\r\nb\r\nd\n"),
        ("\u{FEFF}a\n", "-a\n+b", "\u{FEFF}b\n"),
        ("", "+a", "a\n"),
        ("a\n", "--- a/f\n+++ b/f\n@@\n-a\n+b", "b\n"),
    ] {
        assert_patches(&[("f", before)], &update(hunks), &[("f", after)]);
    }
}

#[test]
fn what_is_missing_or_ambiguous_is_an_error() {
    for (before, hunks, expected) in [
        ("a\n", "@@ [a]\n+x", "f, hunk 1: its @@ line is not in the file"),
        ("def foobar():\n", "@@ def foo\n+x", "1:def foobar():"),
        ("a\nlimit = 10\n", "-a\n+b\n@@\n-limit = 20\n+c", "f, hunk 2: its context"),
        ("a\nlimit = 10\n", "-limit = 20\n+c", "2:limit = 10"),
        ("x\ny\nx\n", "-x\n+z", "fits 2 places (lines 1, 3)"),
        ("[a]\n[a]\n", "@@ [a]\n+x", "fits 2 places (lines 1, 2)"),
        (CLASSES, "@@ def f():\n-    x\n+    y", "fits 2 places (lines 4, 8)"),
        ("[a]\nj\nk\nk\n", "@@ [a]\n-k\n+K", "fits 2 places"),
        ("x\n[a]\n", "@@ [a]\n-x\n+y", "at line 1, not below"),
        ("a\n", "@@\n+x", "nothing says where"),
        ("a\n", "-a\n+b\n@@\n-a\n+c", "hunk 2: it changes line 1, as hunk 1 does"),
        ("a\n", " a", "no changes for f"),
        ("a\n", "*** Rename File: g", "not a marker"),
    ] {
        assert_refuses(&[("f", before)], &update(hunks), expected);
    }
}

#[test]
fn sections_apply_in_sequence() {
    let cases: &[(&str, Tree)] = &[
        ("*** Add File: g\n+1\n\n+2\n", &[("f", "a\n"), ("g", "1\n\n2\n")]),
        ("*** Add File: g", &[("f", "a\n"), ("g", "")]),
        ("*** Delete File: f", &[]),
        ("*** Delete File: f\n*** Add File: ./f\n+b", &[("f", "b\n")]),
        ("*** Add File: g\n+1\n*** Delete File: g", &[("f", "a\n")]),
        ("*** Update File: f\n*** Move to: g", &[("g", "a\n")]),
        ("*** Update File: f\n*** Move to: g\n-a\n+b\n*** Update File: g\n-b\n+c", &[("g", "c\n")]),
        ("*** Update File: f\n-a\n+b\n*** Update File: /work/f\n-b\n+c", &[("f", "c\n")]),
        ("*** Delete File: f\n*** End Patch\nThen:\n*** Begin Patch\n*** Add File: g", &[("g", "")]),
    ];
    for (sections, after) in cases {
        assert_patches(&[("f", "a\n")], &envelope(sections), after);
    }
}

#[test]
fn one_bad_section_stops_them_all() {
    for (patch, expected) in [
        (envelope("*** Delete File: f\n*** Add File: g\n+x"), "g already exists"),
        (envelope("*** Update File: f\n*** Move to: g"), "g already exists"),
        (envelope("*** Delete File: h"), "Cannot delete h"),
        (envelope("*** Update File: h\n-a\n+b"), "h does not exist"),
        (envelope("*** Add File: h\nx"), "start each of its lines with +"),
        (envelope("*** Add File:\n+x"), "has no path"),
        (envelope("*** Delete File: f") + "\n--- a/g\n+++ b/g\n", "one format"),
        (envelope(""), "names no file"),
        ("*** Begin Patch\n*** Add File: h\n+x".into(), "cut short"),
    ] {
        assert_refuses(&[("f", "a\n"), ("g", "b\n")], &patch, expected);
    }
}

#[test]
fn wrappers_are_ignored() {
    let patch = update("-a\n+b");
    for wrapped in [
        format!("Here it is:\n```patch\n{patch}\n```\n- done"),
        format!("apply_patch <<'EOF'\n{patch}\nEOF\n"),
        format!("\u{FEFF}{}", patch.replace('\n', "\r\n")),
    ] {
        assert_patches(&[("f", "a\n")], &wrapped, &[("f", "b\n")]);
    }
}

#[test]
fn encodings_survive() {
    let cases: &[(&[u8], &str, &[u8])] = &[
        (b"n=1\n# \xA3\n", "-n=1\n+n=2\n # \\xA3", b"n=2\n# \xA3\n"),
        (b"\xFF\xFEa\0\r\0\n\0", "-a\n+b", b"\xFF\xFEb\0\r\0\n\0"),
    ];
    for &(before, hunks, after) in cases {
        let disk = Memory([("f".to_owned(), before.to_vec())].into());
        assert_eq!(disk.patched(&update(hunks)).unwrap().0["f"], after);
    }
}

#[test]
fn a_moved_file_keeps_its_mode() {
    let changes = Memory::new(&[("f", "a\n")]).changes(&update("*** Move to: g")).unwrap();
    assert_eq!((changes[1].path.as_str(), changes[1].mode), ("g", Some(0o750)));
}
