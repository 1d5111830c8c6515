//! A page of a folder.

use dsh_sdk::files::{Entry, Kind, Listing};
use dsh_sdk::{Reply, Value, json};

use crate::wording::{fitting, reply_bytes, visible, with_notes};

/// Shows a listing that begins after `skipped` entries.
pub fn reply(listing: &Listing, skipped: u64) -> Reply {
    let mut lines: Vec<String> = listing.entries.iter().map(line).collect();
    lines.truncate(fitting(&lines, reply_bytes()).max(1));
    let total = listing.total;
    let end = skipped + lines.len() as u64;
    let next_offset = (end < total).then_some(end);
    let note = if total == 0 {
        Some("The folder is empty.".to_owned())
    } else if skipped >= total {
        Some(format!("The offset is past the end: the last entry is at offset={}.", total - 1))
    } else {
        next_offset
            .map(|next| format!("Entries {}-{end} of {total}. Continue with offset={next}.", skipped + 1))
    };
    let content = lines.join("\n");
    let entries: Vec<_> = listing.entries[..lines.len()].iter().map(fields).collect();
    Reply::new(
        with_notes(&content, note.as_slice()),
        json!({
            "kind": "folder",
            "content": content,
            "entries": entries,
            "total_entries": total,
            "next_offset": next_offset,
            "note": note,
        }),
    )
}

fn line(entry: &Entry) -> String {
    let name = visible(&entry.name);
    match entry.kind {
        Kind::File => format!("{name} ({} B)", entry.size),
        Kind::Folder => format!("{name}/"),
        Kind::Symlink => format!("{name} -> {}", visible(entry.target.as_deref().unwrap_or("?"))),
        Kind::Other => format!("{name} (special)"),
    }
}

fn fields(entry: &Entry) -> Value {
    let name = &entry.name;
    match entry.kind {
        Kind::File => json!({ "name": name, "kind": "file", "size": entry.size }),
        Kind::Folder => json!({ "name": name, "kind": "folder" }),
        Kind::Symlink => json!({ "name": name, "kind": "symlink", "target": entry.target }),
        Kind::Other => json!({ "name": name, "kind": "other" }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_a_page() {
        let entry = |name: &str, kind| Entry { name: name.into(), kind, size: 5, target: Some("src".into()) };
        let three = [entry("a\nb", Kind::File), entry("link", Kind::Symlink), entry("src", Kind::Folder)];
        for (entries, skipped, total, expected) in [
            (&three[..], 0, 3, "a\\nb (5 B)\nlink -> src\nsrc/"),
            (&three[2..], 2, 9, "src/\n[Entries 3-3 of 9. Continue with offset=3.]"),
            (&[], 0, 0, "[The folder is empty.]"),
            (&[], 7, 3, "[The offset is past the end: the last entry is at offset=2.]"),
        ] {
            assert_eq!(reply(&Listing { entries: entries.to_vec(), total }, skipped).text, expected);
        }
    }

    #[test]
    fn an_entry_larger_than_a_reply_has_a_page_of_its_own() {
        let target = Some("x".repeat(reply_bytes()));
        let link = Entry { name: "link".into(), kind: Kind::Symlink, size: 0, target };
        let text = reply(&Listing { entries: vec![link; 2], total: 2 }, 0).text;
        assert!(text.ends_with("x\n[Entries 1-1 of 2. Continue with offset=1.]"));
    }
}
