//! The parent of a task's shell. As a subreaper it inherits whatever the task orphans, so every
//! process of the task stays below it, however it detaches.
//!
//! It reports three native-endian `i32`s: the shell's pid; then its exit code, and whether it left
//! other processes behind.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::io::{Errno, FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::{Pid, WaitOptions, getpid, getuid, ioctl_tiocsctty, set_child_subreaper, setsid, wait};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stdin};

use crate::sessions::script::{COMMAND_FD, DRIVER_FD, DUMP_FD, PRELUDE_FD};
use crate::user::User;

/// Where the shell finds what the daemon opened for it.
const SHELL_FDS: [RawFd; 4] = [DRIVER_FD, PRELUDE_FD, DUMP_FD, COMMAND_FD];

/// What shells answer when a command cannot be started.
const CANNOT_EXECUTE: i32 = 126;

const OOM_SCORE: &str = "/proc/self/oom_score_adj";

/// `descriptors` are the numbers of the report's pipe and of [`SHELL_FDS`], as they were inherited.
pub fn supervise(user: User, shell: &str, descriptors: &[&str]) -> io::Result<()> {
    // All leave their numbers before any takes a new one.
    let mut moved = Vec::new();
    for number in descriptors {
        let number: RawFd = number.parse().map_err(io::Error::other)?;
        #[allow(unsafe_code)]
        // SAFETY: the daemon opens this descriptor for us, and nothing else here uses its number.
        let inherited = unsafe { OwnedFd::from_raw_fd(number) };
        moved.push(fcntl_dupfd_cloexec(inherited, COMMAND_FD + 1)?);
    }
    let mut moved = moved.into_iter();
    let mut report = File::from(moved.next().ok_or(io::ErrorKind::InvalidInput)?);
    let mut placed = Vec::new();
    for (fd, number) in moved.zip(SHELL_FDS) {
        let fd = fcntl_dupfd_cloexec(fd, number)?;
        fcntl_setfd(&fd, FdFlags::empty())?;
        placed.push(fd);
    }
    set_child_subreaper(Some(getpid()))?;

    // The shell inherits the raised score: short of memory, the kernel kills a task and not the helper.
    let own_score = fs::read(OOM_SCORE).unwrap_or_default();
    let _ = fs::write(OOM_SCORE, "1000");
    let spawned = spawn(user, shell);
    let _ = fs::write(OOM_SCORE, own_score);
    let shell = match spawned {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            eprintln!("dsh: cannot start {shell}: {error}");
            return report.write_all(&[0, CANNOT_EXECUTE, 0].map(i32::to_ne_bytes).concat());
        }
    };
    // The task's output ends when the task's own processes have closed it.
    let null = File::open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?;
    report.write_all(&shell.as_raw_pid().to_ne_bytes())?;

    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == shell => {
                let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
                let others = wait(WaitOptions::NOHANG).is_ok();
                report.write_all(
                    &[code.unwrap_or(CANNOT_EXECUTE), others.into()].map(i32::to_ne_bytes).concat(),
                )?;
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return Ok(()),
        }
    }
}

fn spawn(user: User, shell: &str) -> io::Result<Child> {
    let mut command = Command::new(shell);
    command.arg(format!("/dev/fd/{DRIVER_FD}"));
    if getuid().is_root() {
        command.uid(user.uid).gid(user.gid);
    }
    #[allow(unsafe_code)]
    // SAFETY: the hook makes two system calls and touches no lock or allocator.
    unsafe {
        command.pre_exec(|| {
            setsid()?;
            // Fails, harmlessly, unless standard input is a terminal.
            let _ = ioctl_tiocsctty(stdin());
            Ok(())
        });
    }
    // Out of processes: the daemon is about to free some.
    for _ in 0..40 {
        match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(50))
            }
            spawned => return spawned,
        }
    }
    command.spawn()
}
