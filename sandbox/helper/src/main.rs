//! The program that dsh keeps resident in each container. It needs nothing from the image.
//!
//! | Role | Runs as | Job |
//! |---|---|---|
//! | `init UID:GID` | PID 1 | Restarts the daemon |
//! | `daemon UID:GID` | its child | Answers the sandbox protocol |
//! | `supervise UID:GID …` | one per running task | Keeps the task's processes findable |
//! | `prepare UID:GID` | root, once | Readies the volumes and the account for a container that has no root |
//! | `lay-out UID:GID ID sealed\|open OWNER:FOLDER…` | a Pod's init container | Lays out the volume, and closes the network |
//! | `lend UID:GID …`, `hold-namespace` | root, on the host | Starts a native sandbox as another user |
//! | `attach` | an exec from the keeper | Hands the exec's stream to the daemon |
//! | `fence RULES` | a short-lived container | Keeps an open network from private addresses |
//! | `save-disk`, `load-disk` | an exec from the keeper | Writes what differs from the image to stdout; applies that from stdin |

#[cfg(not(target_os = "linux"))]
compile_error!("the helper runs in Linux containers; build it for a Linux target");

mod attach;
mod daemon;
mod descriptors;
mod disk;
mod fence;
mod files;
mod forwards;
mod furnish;
mod init;
mod lend;
mod native;
mod netlink;
mod pod;
mod ports;
mod proxy;
mod reclaim;
mod sessions;
mod tasks;
mod user;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, io};

use dsh_sandbox::{epoch_ms, lock};
use user::User;

fn main() -> ExitCode {
    // Started through /proc/self/exe, it would show as "exe".
    let _ = rustix::thread::set_name(c"dsh-helper");
    let arguments: Vec<String> = env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["init", user] => user.parse().and_then(init::run),
        ["daemon", user] => user.parse().and_then(|user| daemon::run(user, None)),
        ["daemon", user, fate] => user.parse().and_then(|user| daemon::run(user, Some(fate))),
        ["supervise", user, shell] => user.parse().and_then(|user| tasks::supervise(user, shell)),
        ["prepare", user] => user.parse().and_then(User::take_over),
        ["lay-out", user, id, "open", ref data @ ..] => {
            user.parse().and_then(|user| pod::lay_out(user, id, data))
        }
        ["lay-out", user, id, "sealed", ref data @ ..] => {
            pod::seal().and(user.parse()).and_then(|user| pod::lay_out(user, id, data))
        }
        ["lend", user, ref words @ ..] => user.parse().and_then(|user| lend::run(user, words)),
        ["hold-namespace", _] => lend::hold_namespace(),
        ["attach"] => attach::hand_over(),
        ["fence", rules] => fence::run(rules),
        ["save-disk"] => disk::save(),
        // The daemon edits the accounts as it starts, and must be done with that.
        ["load-disk"] => attach::connect().and_then(|_| disk::load()),
        _ => Err(io::Error::other("this program is dsh's own and has no commands for people")),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("dsh-helper: {error}");
            ExitCode::FAILURE
        }
    }
}

/// This program in another role. It works even if the file has been deleted.
fn myself(role: &str, user: User) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("dsh-helper").arg(role).arg(user.to_string());
    command
}
