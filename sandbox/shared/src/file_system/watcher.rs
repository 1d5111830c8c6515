//! Watching folders. This is inotify and no library over it, since a reply must know that it has
//! every event so far: the kernel queues them before the call that causes them returns.

#[cfg(target_os = "linux")]
pub use linux::Watcher;
#[cfg(not(target_os = "linux"))]
pub use other::Watcher;

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::HashMap;
    use std::ffi::OsStr;
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use cap_std::fs::Dir;
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use crate::file_system::Dirty;

    /// More than the queue holds by default. A writer that keeps ahead of this cannot hold the reader for ever.
    const MAX_EVENTS: usize = 100_000;

    /// On these inotify misses what is written elsewhere.
    const SHARED_FILE_SYSTEMS: [u32; 13] = [
        0x6969,      // NFS
        0x517B,      // SMB
        0xFF53_4D42, // CIFS
        0xFE53_4D42, // SMB 2
        0x00C3_6400, // Ceph
        0x0102_1997, // 9p
        0x5346_414F, // AFS
        0x6B41_4653, // kAFS
        0x7461_636F, // OCFS2
        0x0116_1970, // GFS2
        0x0BD0_0BD0, // Lustre
        0x786F_4256, // VirtualBox
        0x6573_5546, // FUSE, as in sshfs and virtiofs
    ];

    pub struct Watcher {
        queue: OwnedFd,
        /// A folder that is moved keeps its watch, and gets its new path when it is listed again.
        folders: HashMap<i32, PathBuf>,
    }

    impl Watcher {
        pub fn new() -> io::Result<Self> {
            Ok(Self {
                queue: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
                folders: HashMap::new(),
            })
        }

        pub fn add(&mut self, folder: &Dir, path: &Path) -> io::Result<()> {
            if SHARED_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(folder)?.f_type as u32)) {
                return Err(io::Error::other("others may write to its file system unseen"));
            }
            let wanted = WatchFlags::CREATE
                | WatchFlags::DELETE
                | WatchFlags::MOVE
                | WatchFlags::MODIFY
                | WatchFlags::ATTRIB
                | WatchFlags::CLOSE_WRITE;
            // By its descriptor, so that no symlink can lead the watch elsewhere.
            let watch = inotify::add_watch(
                &self.queue,
                format!("/proc/self/fd/{}", folder.as_raw_fd()),
                wanted | WatchFlags::EXCL_UNLINK,
            )?;
            self.folders.insert(watch, path.to_owned());
            Ok(())
        }

        pub fn take_changes(&mut self, dirty: &mut Dirty) {
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut events = inotify::Reader::new(&self.queue, &mut buffer);
            for _ in 0..MAX_EVENTS {
                let Ok(event) = events.next() else { return };
                let flags = event.events();
                if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                    dirty.everything();
                } else if flags.contains(ReadFlags::IGNORED) {
                    self.folders.remove(&event.wd());
                } else if let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) {
                    let is_another_folder =
                        flags.contains(ReadFlags::ISDIR) && !flags.contains(ReadFlags::ATTRIB);
                    dirty.add(folder.join(OsStr::from_bytes(name.to_bytes())), is_another_folder);
                }
            }
            dirty.everything();
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    use std::io;

    pub enum Watcher {}

    impl Watcher {
        pub fn new() -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn add(&mut self, _: &cap_std::fs::Dir, _: &std::path::Path) -> io::Result<()> {
            match *self {}
        }

        pub fn take_changes(&mut self, _: &mut crate::file_system::Dirty) {
            match *self {}
        }
    }
}
