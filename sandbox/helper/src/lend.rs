//! Starting a native sandbox for root. It runs as a user who owns nothing, and to whom its folders are lent: through
//! an id-mapped mount, what their owner has is that user's, and what that user makes is their owner's.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use dsh_protocol::LENT_FOLDER;
use rustix::fs::{CWD, fstat};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_change, move_mount,
    open_tree,
};
use rustix::thread::UnshareFlags;

use crate::user::User;

const MOUNT_ATTR_IDMAP: u64 = 0x10_0000;

/// `words` are paths, then `--`, then the command. A path that starts with `+` is lent, and one with `=` only shown.
/// The command finds the first at `LENT_FOLDER/0`, and so on.
pub fn run(user: User, words: &[&str]) -> io::Result<()> {
    let mut parts = words.splitn(2, |word| *word == "--");
    let (Some(paths), Some([program, arguments @ ..])) = (parts.next(), parts.next()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    unshare(UnshareFlags::NEWNS)?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let mut maps = BTreeMap::new();
    let mut trees = Vec::new();
    for (kind, path) in paths.iter().filter_map(|word| word.split_at_checked(1)) {
        let tree = open_tree(
            CWD,
            path,
            OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE,
        )?;
        if kind == "+" {
            let owner = fstat(&tree).map(|status| (status.st_uid, status.st_gid))?;
            let map = maps.remove(&owner).map_or_else(|| map_of(owner, user), Ok)?;
            map_ids(&tree, &map).map_err(|error| {
                io::Error::other(format!("{path} cannot have an id-mapped mount: {error}"))
            })?;
            maps.insert(owner, map);
        }
        trees.push(tree);
    }
    mount("tmpfs", LENT_FOLDER, "tmpfs", MountFlags::empty(), c"mode=755")?;
    for (number, tree) in trees.into_iter().map(File::from).enumerate() {
        let place = format!("{LENT_FOLDER}/{number}");
        if tree.metadata()?.is_dir() { fs::create_dir(&place) } else { fs::write(&place, "") }?;
        move_mount(&tree, "", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }
    Err(std::process::Command::new(program).args(arguments).uid(user.uid).gid(user.gid).exec())
}

/// A mapping is given as a user namespace, and that needs a process.
pub fn hold_namespace() -> io::Result<()> {
    unshare(UnshareFlags::NEWUSER)?;
    io::stdout().write_all(b"\n")?;
    io::stdin().read(&mut [0]).map(drop)
}

fn map_of((uid, gid): (u32, u32), user: User) -> io::Result<File> {
    let mut holder =
        crate::myself("hold-namespace", user).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    holder.stdout.as_mut().map_or(Ok(()), |ready| ready.read_exact(&mut [0]))?;
    let folder = format!("/proc/{}", holder.id());
    fs::write(format!("{folder}/uid_map"), format!("{uid} {} 1", user.uid))?;
    fs::write(format!("{folder}/gid_map"), format!("{gid} {} 1", user.gid))?;
    let namespace = File::open(format!("{folder}/ns/user"));
    holder.wait().and(namespace)
}

#[allow(unsafe_code)]
fn unshare(namespace: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors is unsafe, and no caller asks for that.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespace) }?)
}

#[allow(unsafe_code)]
fn map_ids(tree: &OwnedFd, map: &File) -> io::Result<()> {
    // The fields of `struct mount_attr`: what to set, what to clear, the propagation and the namespace.
    let attributes: [u64; 4] = [MOUNT_ATTR_IDMAP, 0, 0, map.as_raw_fd() as u64];
    let flags = libc::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE.bits() as i32;
    // SAFETY: the kernel only reads the path and the attributes, whose size it is told.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            attributes.as_ptr(),
            size_of_val(&attributes),
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
