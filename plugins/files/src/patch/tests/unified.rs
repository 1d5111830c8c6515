use super::{Memory, Tree, assert_patches, assert_refuses};

fn diff(hunks: &str) -> String {
    format!("--- a/f\n+++ b/f\n{hunks}\n")
}

#[test]
fn hunks_survive_wrong_numbers_and_surroundings() {
    for (before, hunks, after) in [
        ("a\nb\n", "@@ -40,9 +40,1 @@ fn main\n a\n-b\n+c", "a\nc\n"),
        ("a\n\nb\n", "@@ -1 +1 @@\n-a\n+A\n\n-b\n+B", "A\n\nB\n"),
        ("a\nm\nb\n", "@@ -1 +1 @@\n-a\n+A\nm\n-b\n+B", "A\nm\nB\n"),
        ("a\n", "@@ ... @@\n-a\n+b", "b\n"),
        ("a\n", "@@ -x,y +x,y @@\n-a\n+b", "b\n"),
        ("a\n", "-a\n+b", "b\n"),
        ("x\nx\nx\n", "@@ -2 +2 @@\n-x\n+y", "x\ny\nx\n"),
        ("n\na\nx\nx\n", "@@ -1 +1 @@\n-a\n+A\n@@ -3 +3 @@\n-x\n+y", "n\nA\nx\ny\n"),
        ("a\nb\n", "@@ -0,0 +1 @@\n+0\n@@ -1,0 +3 @@\n+1", "0\na\n1\nb\n"),
        ("a", "@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+a", "a\n"),
        ("a\n", "@@ -1 +1 @@\n-a\n+a\n\\ No newline at end of file", "a"),
        ("-- x\nb\n", "@@ -1 +1 @@\n--- x\n+++ y\n@@ -2 +2 @@\n-b\n+c", "++ y\nc\n"),
        ("a\n", "@@ -1 +1 @@\n-a\n+b\n-- \n2.43.0\n", "b\n"),
        ("a\n", "@@ -1 +1 @@\n-a\n+b\n\nThis does:\n- one thing", "b\n"),
        ("a\n", "@@\n-a\n+b\n```\n\n- one thing", "b\n"),
        ("a\r\nb\r\n", "@@ -1,2 +1,2 @@\n a\r\n-b\r\n+c\r", "a\r\nc\r\n"),
        ("a\r\n", "@@ -1 +1 @@\n-a\r\n+a", "a\n"),
        ("a\n", "@@ -1 +1 @@\n-a\r\n+b\r", "b\n"),
        ("\u{FEFF}a\n", "@@ -1 +1 @@\n-\u{FEFF}a\n+\u{FEFF}b", "\u{FEFF}b\n"),
        (
            "*** End Patch\n",
            "@@ -1 +1,2 @@\n+*** Add File: g\n *** End Patch",
            "*** Add File: g\n*** End Patch\n",
        ),
    ] {
        assert_patches(&[("f", before)], &diff(hunks), &[("f", after)]);
    }
}

#[test]
fn labels_name_the_file() {
    for (path, old, new) in [
        ("f", "f", "f"),
        ("f", "f.orig\t2024-01-01 10:00:00 +0000", "f\t2024-01-02 10:00:00 +0000"),
        ("f", "f", "f.new"),
        ("d/f", "old/d/f", "new/d/f"),
        ("a/f", "a/f", "a/f"),
        ("my f", "a/my f\t", "b/my f\t"),
        ("my f", "my f  2024-01-01 10:00:00", "my f  2024-01-01 10:00:00"),
        ("é\t\"", r#""a/\303\251\t\"""#, r#""b/\303\251\t\"""#),
    ] {
        assert_patches(
            &[(path, "a\n")],
            &format!("--- {old}\n+++ {new}\n@@ -1 +1 @@\n-a\n+b"),
            &[(path, "b\n")],
        );
    }
}

#[test]
fn files_are_added_deleted_renamed_and_copied() {
    let cases: &[(&str, Tree)] = &[
        ("--- /dev/null\n+++ b/g\n@@ -0,0 +1 @@\n+x\r\n", &[("f", "a\n"), ("g", "x\r\n")]),
        ("--- /dev/null\r\n+++ b/g\r\n@@ -0,0 +1 @@\r\n+x\r\n", &[("f", "a\n"), ("g", "x\n")]),
        ("--- a/g\n+++ b/g\n@@ -0,0 +1 @@\n+x\n", &[("f", "a\n"), ("g", "x\n")]),
        ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", &[]),
        ("--- a/f\n+++ b/f\t1970-01-01 00:00:00 +0000\n@@ -1 +0,0 @@\n-a\n", &[]),
        (
            "diff --git a/g h b/g h\nnew file mode 100644\nindex 0000000..e69de29\n",
            &[("f", "a\n"), ("g h", "")],
        ),
        (
            "```\ndiff --git a/f b/long\nsimilarity index 100%\nrename from f\nrename to long\n```",
            &[("long", "a\n")],
        ),
        (
            "diff --git a/f b/g\nrename from f\nrename to g\n--- a/f\n+++ b/g\n@@ -1 +1 @@\n-a\n+b\n",
            &[("g", "b\n")],
        ),
        ("diff --git a/f b/g\ncopy from f\ncopy to g\n", &[("f", "a\n"), ("g", "a\n")]),
        (
            "--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n-a\n+b\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n-b\n+c\n",
            &[("f", "c\n")],
        ),
    ];
    for (patch, after) in cases {
        assert_patches(&[("f", "a\n")], patch, after);
    }
}

#[test]
fn a_file_deleted_without_its_lines_has_no_made_up_content() {
    let delete = "diff --git a/f b/f\ndeleted file mode 100644\n";
    let copy = format!("{delete}diff --git a/f b/g\ncopy from f\ncopy to g\n");
    assert_patches(&[("f", "a\n")], &copy, &[("g", "a\n")]);

    let replace = format!("{delete}diff --git a/g b/f\nrename from g\nrename to f\n");
    for content in [vec![], vec![0xFF]] {
        let mut disk = Memory::new(&[("f", "a\n")]);
        disk.0.insert("g".to_owned(), content.clone());
        assert_eq!(disk.patched(&replace).unwrap().0["f"], content);
    }
}

#[test]
fn a_mode_can_change_alone() {
    let patch = "diff --git a/f b/f\nold mode 100644\nnew mode 100755\n";
    assert_eq!(Memory::new(&[("f", "a\n")]).changes(patch).unwrap()[0].mode, Some(0o755));
}

#[test]
fn what_cannot_be_applied_is_refused() {
    for (patch, expected) in [
        (diff("@@ -2 +2 @@\n-x\n+z").as_str(), "fits 2 places (lines 1, 3)"),
        (&diff("@@ -9,0 +10 @@\n+z"), "past the file's 3 lines"),
        (&diff("@@@ -1 -1 +1 @@@\n  x"), "combined diff"),
        (&diff("@@\n-y\n+z\n*** Delete File: f"), "one format"),
        ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n", "more lines than the patch deletes"),
        ("diff --git a/f b/f\nindex 1..2 100644\nGIT binary patch\nliteral 1\n", "binary diff for f"),
        ("Binary files a/f and b/f differ\n", "binary diff"),
        ("diff --git a/l b/l\nnew file mode 160000\n", "a submodule for l"),
        ("diff --git a/f b/f\ndeleted file mode 120000\n", "for a symlink, but it is a file"),
        ("diff --cc f\nindex 1,2..3\n", "combined diff"),
        ("@@ -1 +1 @@\n-x\n+y\n", "names no file"),
    ] {
        assert_refuses(&[("f", "x\ny\nx\n")], patch, expected);
    }
}

#[test]
fn a_mail_s_signature_is_no_change() {
    let mail = format!(
        "From {} Mon Sep 17 00:00:00 2001\nSubject: s\n\n--- quoted\n+++ in prose\n---\n f => g | 0\n\n\
         diff --git a/f b/g\nsimilarity index 100%\nrename from f\nrename to g\n-- \n2.39.5\n\n",
        "0".repeat(40)
    );
    assert_patches(&[("f", "a\n-\nb\n")], &mail, &[("g", "a\n-\nb\n")]);
}

#[test]
fn a_hunk_that_git_takes_goes_where_git_puts_it() {
    for (before, hunks, after) in [
        ("a\nx\nb\nm\na\nx\nb\n", "@@ -4,3 +4,3 @@\n a\n-x\n+y\n b", "a\nx\nb\nm\na\ny\nb\n"),
        ("a\nx\nb\nm\na\nx\nb\n", "@@ -3,3 +3,3 @@\n a\n-x\n+y\n b", "a\nx\nb\nm\na\ny\nb\n"),
        ("a\nx\nb\nm\na\nx\nb\n", "@@ -2,3 +2,3 @@\n a\n-x\n+y\n b", "a\ny\nb\nm\na\nx\nb\n"),
        ("a\r\nb\nc\r\n", "@@ -2 +2,2 @@\n b\n+x", "a\r\nb\nx\nc\r\n"),
    ] {
        assert_patches(&[("f", before)], &diff(hunks), &[("f", after)]);
    }
}
