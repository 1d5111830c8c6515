//! Finding out whether a native sandbox works here, by starting one, and why not.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use dsh_base::files::About;
use dsh_base::{Fault, Result, text};
use dsh_machine::Machine;

use crate::bubblewrap::{Access, Bubblewrap};
use crate::layout;

/// Settings of the kernel's, each with the value that forbids a sandbox and the fix.
const OBSTACLES: [(&str, &str, &str); 3] = [
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor keeps bubblewrap from user namespaces. To allow them: `echo 'profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' \
         | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap`.",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "User namespaces are off. Run `sudo sysctl kernel.unprivileged_userns_clone=1`.",
    ),
    (
        "user/max_user_namespaces",
        "0",
        "User namespaces are off. Run `sudo sysctl user.max_user_namespaces=10000`.",
    ),
];

const IN_A_CONTAINER: &str = "In a container, run dsh as a user other than root, and start that container with `--security-opt seccomp=unconfined \
    --security-opt apparmor=unconfined --security-opt systempaths=unconfined`.";
const FOR_ROOT: &str =
    "For root it takes Linux 5.12 and a file system such as ext4, XFS or Btrfs. Run dsh as another user.";

/// It is tried once in each process.
pub fn outcome() -> Result<()> {
    static OUTCOME: LazyLock<Result<()>> = LazyLock::new(attempt);
    OUTCOME.clone()
}

fn attempt() -> Result<()> {
    if !cfg!(target_os = "linux") {
        return Err(Fault::unsupported("A native sandbox needs Linux."));
    }
    let folder = tempfile::tempdir().about("A temporary folder")?;
    let helper = folder.path().join("helper");
    let mut bubblewrap = Bubblewrap::new();
    let mut command = bubblewrap
        .bind(folder.path(), "/tmp", Access::Write)
        .add(["/bin/sh", "-c", ": > /tmp/written"])
        .command(&helper)?;
    if command.get_program() == helper {
        layout::write_helper(&helper)?;
    }
    let ran = command.output().about("bubblewrap")?;
    if ran.status.success() { Ok(()) } else { Err(explain(&String::from_utf8_lossy(&ran.stderr))) }
}

/// From what a failed start printed.
pub fn explain(complaint: &str) -> Fault {
    let setting = |name: &str| fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default();
    let advice = advice(complaint, setting, Machine::here().container.is_some());
    Fault::unavailable(
        format!(
            "The native sandbox did not start: {}. {advice}",
            text::abridge(complaint.trim().trim_end_matches('.'), 400)
        )
        .trim_end(),
    )
}

fn advice(complaint: &str, setting: impl Fn(&str) -> String, is_in_container: bool) -> &'static str {
    let is_refusal = ["ermission", "not permitted", "namespace"].iter().any(|word| complaint.contains(word));
    match OBSTACLES.iter().find(|(name, value, _)| setting(name).trim() == *value) {
        _ if is_in_container && is_refusal => IN_A_CONTAINER,
        _ if complaint.starts_with("dsh-helper") && complaint.contains("id-mapped") => FOR_ROOT,
        Some((_, _, fix)) if is_refusal => fix,
        _ => "",
    }
}

#[test]
fn each_obstacle_has_its_fix() {
    let denied = "bwrap: setting up uid map: Permission denied";
    for (name, value, fix) in OBSTACLES {
        assert_eq!(
            advice(denied, |asked| if asked == name { format!("{value}\n") } else { String::new() }, false),
            fix
        );
    }
    assert_eq!(advice(denied, |_| String::new(), true), IN_A_CONTAINER);
    assert_eq!(
        advice("dsh-helper: /a cannot have an id-mapped mount: Invalid argument", |_| String::new(), false),
        FOR_ROOT
    );
    assert_eq!(advice("bwrap: Can't find source path /a", |_| "0".to_owned(), true), "");
}
