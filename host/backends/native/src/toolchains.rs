//! Programs outside the system's folders, such as rustup's and nvm's.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use dsh_project::Project;
use dsh_protocol::DEFAULT_PATH;

use crate::bubblewrap::SYSTEM;

/// In the home folder: a part of a folder on `PATH`, and what its programs need. None of those holds a login.
const NEEDS: [(&str, &[&str]); 6] = [
    (".cargo/bin", &[".cargo/bin", ".rustup"]),
    (".nvm", &[".nvm/versions"]),
    (".pyenv", &[".pyenv"]),
    (".rbenv", &[".rbenv"]),
    (".sdkman", &[".sdkman/candidates"]),
    (".local/share/mise", &[".local/share/mise/installs"]),
];

/// Variables that lead a toolchain to its folder, since the home folder is another.
const HOMES: [(&str, &str); 3] =
    [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv"), ("RBENV_ROOT", ".rbenv")];

fn host_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute() && folder.is_dir())
        .collect()
}

fn is_system(folder: &Path) -> bool {
    SYSTEM.iter().any(|system| folder.starts_with(system))
}

/// `PATH` has those of the host's folders that the sandbox sees in the same place.
pub fn variables(project: &Project) -> Vec<(&'static str, String)> {
    let in_place: Vec<_> = project
        .wanted_binds()
        .into_iter()
        .filter(|bind| bind.source == Path::new(&bind.target))
        .map(|bind| bind.source)
        .collect();
    let is_usual = |folder: &PathBuf| env::split_paths(DEFAULT_PATH).any(|usual| usual == *folder);
    // A client that a desktop has started may have a shorter `PATH` than the person's terminal.
    let known = in_place.iter().filter_map(|folder| {
        if folder.ends_with("bin") { Some(folder.clone()) } else { chosen_version(folder) }
    });
    let on_host = host_path().into_iter().filter(|folder| !folder.ends_with("shims"));
    let mut seen: Vec<PathBuf> = Vec::new();
    for folder in on_host
        .filter(|folder| is_system(folder) || in_place.iter().any(|it| folder.starts_with(it)))
        .chain(known)
    {
        if !is_usual(&folder) && !seen.contains(&folder) {
            seen.push(folder);
        }
    }
    let path: String =
        seen.iter().map(|folder| format!("{}:", folder.display())).chain([DEFAULT_PATH.to_owned()]).collect();
    let home = |(name, end): (&'static str, &str)| {
        Some((name, in_place.iter().find(|it| it.ends_with(end))?.display().to_string()))
    };
    HOMES.into_iter().filter_map(home).chain([("PATH", path)]).collect()
}

/// The programs of pyenv's or rbenv's general choice. Their shims fail where they cannot write.
fn chosen_version(manager: &Path) -> Option<PathBuf> {
    let version = std::fs::read_to_string(manager.join("version")).ok()?;
    Some(manager.join("versions").join(version.split_whitespace().next()?).join("bin"))
        .filter(|folder| folder.is_dir())
}

/// For `dsh doctor`.
pub fn advice() -> String {
    let mount =
        |folder: &PathBuf| format!("{{ host = {folder:?}, container = {folder:?}, readonly = true }}");
    let mounts: Vec<_> = wanted(&host_path(), &env::home_dir().unwrap_or_default())
        .iter()
        .filter(|it| it.is_dir())
        .map(mount)
        .collect();
    if mounts.is_empty() {
        String::new()
    } else {
        format!(" For the toolchains on your PATH, add to config.toml: mounts = [{}]", mounts.join(", "))
    }
}

fn wanted(path: &[PathBuf], home: &Path) -> BTreeSet<PathBuf> {
    let needs = NEEDS.iter().filter(|(part, _)| {
        path.iter().any(|folder| folder.starts_with(home.join(part)) && !is_system(folder))
    });
    let optional =
        path.iter().filter(|folder| folder.starts_with("/opt")).map(|folder| folder.iter().take(3).collect());
    needs.flat_map(|(_, needs)| needs.iter().map(|need| home.join(need))).chain(optional).collect()
}

#[test]
fn a_toolchain_is_suggested_without_its_logins() {
    let path = [
        "/usr/bin",
        "/home/a/.cargo/bin",
        "/home/a/.nvm/versions/node/v22/bin",
        "/home/a/bin",
        "/opt/go/bin",
    ]
    .map(PathBuf::from);
    let expected =
        ["/home/a/.cargo/bin", "/home/a/.nvm/versions", "/home/a/.rustup", "/opt/go"].map(PathBuf::from);
    assert_eq!(wanted(&path, Path::new("/home/a")), expected.into());
}
