//! What may pass from the sandbox's git directory to the person's. All else stays in the sandbox, so that a
//! setting or a file which a later git gives a meaning to is safe too.

use std::path::{Component, Path};

use crate::config::Values;

/// Records of work. Not among them is the state of a rebase or a bisection, which can hold commands.
const RECORDS: [&str; 20] = [
    "AUTO_MERGE",
    "CHERRY_PICK_HEAD",
    "COMMIT_EDITMSG",
    "FETCH_HEAD",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "ORIG_HEAD",
    "REBASE_HEAD",
    "REVERT_HEAD",
    "SQUASH_MSG",
    "shallow",
    "logs",
    "reftable",
    "info/exclude",
    "info/refs",
    "lfs/objects",
    "objects/info/packs",
    "objects/info/commit-graph",
    "objects/info/commit-graphs",
];

/// An agent may finish what the person began.
const PROGRESS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];

#[derive(Clone, Copy, PartialEq)]
pub enum Passage {
    Free,
    /// If it is sound. Without a sound one, git would look for a repository among the work tree's files.
    Head,
    /// Through [`crate::index::for_host`].
    Index,
    OnlyRemoval,
    None,
}

/// `path` is within a git directory.
pub fn passage(path: &Path) -> Passage {
    let is_among = |names: &[&str]| names.iter().any(|name| path.starts_with(name));
    match path.to_str() {
        Some("HEAD") => Passage::Head,
        Some("index") => Passage::Index,
        _ if is_among(&RECORDS) || is_object(path) => Passage::Free,
        _ if is_among(&PROGRESS) => Passage::OnlyRemoval,
        _ => Passage::None,
    }
}

/// Whether its name says what is in it.
pub fn is_object(path: &Path) -> bool {
    (path.starts_with("objects") && !path.starts_with("objects/info")) || path.starts_with("lfs/objects")
}

pub fn is_ref_name(name: &str) -> bool {
    let is_sound = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.starts_with("refs/")
        && name.split('/').all(is_sound)
        && !name.contains(|it: char| it.is_ascii_control() || " ~^:?*[\\".contains(it))
        && !name.contains("..")
}

pub fn is_ref_value(value: &str) -> bool {
    match value.strip_prefix("ref: ") {
        // The second is what a repository with reference tables has.
        Some(name) => is_ref_name(name) || name == "refs/heads/.invalid",
        None => matches!(value.len(), 40 | 64) && value.bytes().all(|byte| byte.is_ascii_hexdigit()),
    }
}

/// `host` has the person's settings, with the addresses that have passed already. A remote that is a path, or a name
/// without an address, which git takes for a path, could lead to a repository of the agent's, with its hooks.
pub fn may_pass(key: &str, values: &[String], host: &Values) -> bool {
    let Some((section, subsection, name)) = split(key) else { return false };
    let is_remote = |name: &str| host.contains_key(&format!("remote.{name}.url"));
    let all = |is_sound: &dyn Fn(&str) -> bool| values.iter().all(|value| is_sound(value));
    match (section, name) {
        ("remote", "url") => !values.is_empty() && all(&is_network_address),
        ("remote", "pushurl") | ("submodule", "url") => all(&is_network_address),
        ("remote", "fetch") => {
            is_remote(subsection) && all(&|refspec| refspec.trim_start_matches('+').starts_with("refs/"))
        }
        ("branch", "remote" | "pushremote") => all(&|name| name == "." || is_remote(name)),
        ("branch", "merge") => all(&is_ref_name),
        ("branch", "description") | ("submodule", "active") => true,
        _ => false,
    }
}

/// What a submodule's git directory needs in order to be one, when the agent has made it. It lies this many
/// folders below the work tree's top.
pub fn may_set_in_new_submodule(key: &str, values: &[String], depth: usize) -> bool {
    let stays_inside = |path: &String| {
        let below = Path::new(path).components().skip_while(|part| *part == Component::ParentDir);
        let is_plain = |part: Component<'_>| match part {
            Component::Normal(name) => !name.eq_ignore_ascii_case(".git"),
            _ => false,
        };
        Path::new(path).components().count() - below.clone().count() == depth
            && below.into_iter().all(is_plain)
    };
    match key {
        "core.worktree" => values.iter().all(stays_inside),
        _ => [
            "core.repositoryformatversion",
            "core.filemode",
            "core.bare",
            "core.logallrefupdates",
            "extensions.objectformat",
            "extensions.refstorage",
        ]
        .contains(&key),
    }
}

fn split(key: &str) -> Option<(&str, &str, &str)> {
    let (section, rest) = key.split_once('.')?;
    rest.rsplit_once('.').map(|(subsection, name)| (section, subsection, name))
}

/// `https://…` and its like, or `user@host:path`. `helper::…` names a program, and so does an unknown scheme.
fn is_network_address(url: &str) -> bool {
    let host = match url.split_once("://") {
        Some((scheme, rest)) => {
            ["http", "https", "ssh", "git"].contains(&scheme).then(|| rest.split('/').next()).flatten()
        }
        None => url.split_once(':').filter(|(_, path)| !path.starts_with([':', '-'])).map(|(host, _)| host),
    };
    let is_plain = |host: &str| {
        host.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[')
            && host.chars().all(|it| it.is_ascii_alphanumeric() || "-._@:[]".contains(it))
            && !host.contains("@-")
    };
    host.is_some_and(is_plain) && !url.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_settings_that_lead_to_no_program_pass() {
        let host = Values::from([("remote.origin.url".to_owned(), Vec::new())]);
        for (key, value, passes) in [
            ("remote.up.url", "https://example.com:8443/a.git", true),
            ("remote.up.url", "git@example.com:a/b.git", true),
            ("branch.a.b.remote", "origin", true),
            ("branch.x.merge", "refs/heads/x", true),
            ("remote.up.url", "ext::sh -c id", false),
            ("remote.up.url", "helper://x", false),
            ("remote.up.url", "ssh://-oProxyCommand=id/x", false),
            ("remote.up.url", "ssh://`id`/x", false),
            ("remote.up.url", "./evil:1", false),
            ("remote.up.url", "/workspace/evil.git", false),
            ("remote.origin.receivepack", "id", false),
            ("branch.x.remote", "evil", false),
            ("branch.x.mergeoptions", "-s evil", false),
            ("submodule.x.update", "!id", false),
            ("core.fsmonitor", "id", false),
        ] {
            assert_eq!(may_pass(key, &[value.to_owned()], &host), passes, "{key} = {value}");
        }
        assert!(!may_pass("remote.origin.url", &[], &host));
        for (path, passes) in [
            ("../../../lib", true),
            ("../../../../x", false),
            ("../../../.git/hooks", false),
            ("/etc", false),
        ] {
            assert_eq!(may_set_in_new_submodule("core.worktree", &[path.to_owned()], 3), passes, "{path}");
        }
    }
}
