//! What a project's sandbox sees, and where on the host that is.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use dsh_base::files::About;
use dsh_base::{Fault, Result, bundled};
use dsh_data::make_private;
use dsh_git::Guard;
use dsh_project::{Bind, Project, resolve};
use dsh_protocol::{HOME_DIR, STATE_DIR};
use dsh_sandbox::file_system::remove_folder;

use crate::bubblewrap::{Access, Bubblewrap, SYSTEM, ids};

pub const HELPER: &str = "/.dsh-helper";

/// Each has a mount of its own, so that the sandbox cannot put a symlink in its place. What is in memory would
/// count against no limit, so `/dev/shm` is a folder too.
const OWN_FOLDERS: [(&str, &str); 5] =
    [("home", HOME_DIR), ("state", STATE_DIR), ("tmp", "/tmp"), ("tmp", "/var/tmp"), ("shm", "/dev/shm")];

pub fn folder_of(project: &Project) -> PathBuf {
    project.folder().join("native")
}

/// Those that keep the person's git from the agent.
pub fn guards(project: &Project) -> Result<Vec<Bind>> {
    Guard::of(project)?.unwrap_or_default().mounts(project)
}

/// One file for all sandboxes, which so share its memory.
pub fn install_helper(project: &Project) -> Result<PathBuf> {
    let path = project.data.top().join("helpers").join(bundled::get().helper.digest);
    if !path.exists() {
        make_private(&path.with_file_name(""))?;
        write_helper(&path)?;
        let is_old = |entry: &fs::DirEntry| {
            entry
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|it| it.elapsed().is_ok_and(|age| age.as_secs() > 3600))
        };
        fs::read_dir(path.with_file_name(""))
            .into_iter()
            .flatten()
            .flatten()
            .filter(is_old)
            .for_each(|old| drop(fs::remove_file(old.path())));
    }
    Ok(path)
}

/// One that is there stays, since another start may be mounting it.
pub fn write_helper(path: &Path) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        file.write_all(bundled::get().helper.bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(0o755))?;
        // A program cannot start while it is open for writing, as it is in any child that is just being started.
        file.as_file().lock()?;
        let closed = file.into_temp_path();
        fs::File::open(&closed)?.lock_shared()?;
        closed
            .persist_noclobber(path)
            .or_else(|failure| if path.exists() { Ok(()) } else { Err(failure.error) })
    };
    write().about(path)
}

/// Makes what is missing on the host.
pub fn mount_all(project: &Project, helper: &Path, bubblewrap: &mut Bubblewrap) -> Result<()> {
    let folder = folder_of(project);
    let home = std::env::home_dir().filter(|home| home.iter().count() > 2 && home.is_dir());
    for private in [project.data.top(), project.data.cache()]
        .map(Path::to_owned)
        .into_iter()
        .chain(home)
        .map(|it| resolve(&it))
    {
        if SYSTEM.iter().any(|system| private.starts_with(system) && private != Path::new(system)) {
            bubblewrap.add(["--tmpfs".as_ref(), private.as_os_str()]);
        }
    }
    remove_folder(&folder.join("shm"))?;
    bubblewrap.bind(helper, HELPER, Access::Read);
    for (name, target) in OWN_FOLDERS {
        make_private(&folder.join(name))?;
        bubblewrap.bind(&folder.join(name), target, Access::Write);
    }
    let (uid, gid) = ids();
    let names: String =
        project.settings.host_names().iter().map(|(name, address)| format!("{address}\t{name}\n")).collect();
    for (name, text, access) in [
        (
            "passwd",
            format!("agent:*:{uid}:{gid}::{HOME_DIR}:/bin/sh\nnobody:*:65534:65534::/:/bin/false\n"),
            Access::ReadOwn,
        ),
        ("group", format!("agent:*:{gid}:\nnogroup:*:65534:\n"), Access::ReadOwn),
        (
            "hosts",
            format!("127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\t{}\n{names}", project.name),
            Access::Write,
        ),
    ] {
        let _ = fs::remove_file(folder.join(name));
        fs::write(folder.join(name), text).about(folder.join(name))?;
        // On NixOS they are symlinks, on which bubblewrap mounts nothing.
        if let Ok(real) = Path::new("/etc").join(name).canonicalize() {
            bubblewrap.bind(&folder.join(name), &real.to_string_lossy(), access);
        }
    }

    let mut binds = dsh_git::guarded_binds(project, guards(project)?)?;
    binds.sort_by(|a, b| Path::new(&a.target).cmp(Path::new(&b.target)));
    for (index, bind) in binds.iter().enumerate() {
        check_place(bind, &binds[..index])?;
        let is_a_mount = project.settings.mounts.iter().any(|mount| mount.container == bind.target);
        let access = match (bind.read_only, is_a_mount) {
            (false, _) => Access::Write,
            (true, false) => Access::ReadOwn,
            (true, true) => Access::Read,
        };
        bubblewrap.bind(&bind.source, &bind.target, access);
    }
    bubblewrap.add(["--remount-ro", "/", "--remount-ro", "/dev"]);
    Ok(())
}

/// bubblewrap makes a missing mount point, and an older one would follow an agent's symlink onto the host for that.
fn check_place(bind: &Bind, earlier: &[Bind]) -> Result<()> {
    let within = earlier
        .iter()
        .rev()
        .find_map(|outer| Some((outer, Path::new(&bind.target).strip_prefix(&outer.target).ok()?)));
    match within {
        Some((outer, rest)) if rest.ancestors().any(|part| outer.source.join(part).is_symlink()) => {
            Err(Fault::invalid(format!(
                "Cannot mount {} at {}, since a symlink is in the way.",
                bind.source.display(),
                bind.target
            )))
        }
        _ => Ok(()),
    }
}
