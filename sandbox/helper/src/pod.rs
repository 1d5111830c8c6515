//! What a Pod's init container does, which Docker's engine would otherwise: it lays out the volume,
//! and cuts the Pod off.

use std::net::UdpSocket;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use dsh_protocol::{POD_SETUP_DIR, POD_VOLUME_DIR};

use crate::netlink::{ACKNOWLEDGE, Kernel, message};
use crate::user::User;

/// The workspace outlives a project. The rest is under the project's id, and goes when another takes the volume.
pub fn lay_out(user: User, id: &str, services_data: &[&str]) -> io::Result<()> {
    let volume = Path::new(POD_VOLUME_DIR);
    for entry in fs::read_dir(volume)?.flatten() {
        if entry.file_name() != id && entry.path().join("state").is_dir() && entry.file_name() != "workspace"
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    for folder in [volume.join("workspace"), volume.join(id).join("home"), volume.join(id).join("state")] {
        fs::create_dir_all(&folder).and_then(|()| user.give(&folder))?;
    }
    for (owner, part) in services_data.iter().filter_map(|each| each.split_once(':')) {
        let folder = volume.join(part);
        if !folder.exists() {
            fs::create_dir_all(&folder)?;
            // The image's own user is not known. Only that service has the folder.
            fs::set_permissions(&folder, fs::Permissions::from_mode(0o777))?;
            // A strict Pod's init container may not, and a database that insists on it says so.
            let _ = std::os::unix::fs::chown(&folder, owner.parse().ok(), None);
        }
    }
    user.write_accounts(Path::new(POD_SETUP_DIR))
}

/// Takes down every interface but loopback. The Pod's other container lacks the right to bring one up.
pub fn seal() -> io::Result<()> {
    let taken_down = take_links_down();
    // Some runtimes, such as gVisor, accept the request and ignore it. Choosing a route sends nothing.
    let has_route =
        |(own, far)| UdpSocket::bind(own).and_then(|socket: UdpSocket| socket.connect(far)).is_ok();
    if [("0.0.0.0:0", "192.0.2.1:9"), ("[::]:0", "[2001:db8::1]:9")].into_iter().any(has_route) {
        return Err(io::Error::other(
            "this runtime does not let dsh close the network; use a cluster that enforces network policies, \
             and set kubernetes.enforces_network_policy",
        ));
    }
    taken_down
}

fn take_links_down() -> io::Result<()> {
    const SET_LINK: u16 = 19;
    const UP: u32 = 1;
    let kernel = Kernel::open(None)?;
    for interface in fs::read_dir("/sys/class/net")?
        .flatten()
        .filter(|each| each.file_name() != "lo" && each.path().is_dir())
    {
        let index: u32 =
            fs::read_to_string(interface.path().join("ifindex"))?.trim().parse().map_err(io::Error::other)?;
        // An `ifinfomsg` that clears one flag.
        let request = message(SET_LINK, ACKNOWLEDGE, &[&[0, index, 0, UP].map(u32::to_ne_bytes).concat()]);
        kernel
            .ask(&request)
            .map_err(|error| io::Error::other(format!("cannot close the network: {error}")))?;
    }
    Ok(())
}
