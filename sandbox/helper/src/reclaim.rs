//! What tasks leave in host folders must be harmless there, and the person's to delete: no set-id programs, and no
//! files of other users. Only what has changed while tasks ran is touched.
//!
//! Root's files in the person's folders are given back at once. A server in the sandbox may need to own its data, so
//! all others wait until the sandbox stops.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use dsh_protocol::files::SET_ID;
use dsh_protocol::process::{HostFolder, Start};
use dsh_sandbox::now_ms;
use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Gid, Mode, OFlags, Uid, chownat, fchmod, inotify, openat, statat,
};

use crate::lock;
use crate::user::User;

/// The ways to root.
const PRIVILEGED: [&str; 3] = ["/usr/bin/sudo", "/usr/bin/doas", "/bin/su"];

/// A file system's clock lags behind the real one.
const CLOCK_SLACK_MS: u64 = 50;

/// A walk that nobody waits for comes this long after the last, or this many times as long as that one took.
const MIN_PAUSE: Duration = Duration::from_secs(2);
const PAUSE_FACTOR: u32 = 50;

/// No path that the host can name is deeper.
const MAX_DEPTH: usize = 2048;
const STACK_BYTES: usize = 16 << 20;

pub struct Reclaimer {
    user: User,
    /// Has an event when one of [`PRIVILEGED`] is run.
    watch: Option<OwnedFd>,
    pending: Mutex<PendingWalk>,
    /// Folders and files of other users, which wait for the stop. Held for the length of a walk.
    waiting: tokio::sync::Mutex<BTreeSet<PathBuf>>,
}

#[derive(Clone, Default)]
struct PendingWalk {
    folders: Vec<HostFolder>,
    /// When the oldest task that has not been checked on began, and when the newest did.
    since_ms: Option<u64>,
    latest_ms: u64,
    /// When a task was last seen to become root.
    root_ms: Option<u64>,
    next_walk: Option<Instant>,
}

struct Walk {
    user: User,
    since_ms: u64,
    has_been_root: bool,
    is_final: bool,
    is_persons: bool,
    waiting: BTreeSet<PathBuf>,
}

impl Reclaimer {
    pub fn new(user: User) -> Self {
        let watch = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok();
        for (watch, program) in watch.iter().flat_map(|watch| PRIVILEGED.map(|program| (watch, program))) {
            let _ = inotify::add_watch(watch, program, inotify::WatchFlags::OPEN);
        }
        Self { user, watch, pending: Mutex::default(), waiting: Default::default() }
    }

    pub fn note_start(&self, start: &Start) {
        if !start.launch.host_folders.is_empty() {
            let mut pending = lock(&self.pending);
            pending.folders.clone_from(&start.launch.host_folders);
            pending.latest_ms = now_ms();
            pending.since_ms.get_or_insert(now_ms() - CLOCK_SLACK_MS);
            pending.next_walk.get_or_insert(Instant::now() + MIN_PAUSE);
            // Not every file system can be watched.
            if self.user.uid == 0 || start.script.contains("sudo") {
                pending.root_ms = Some(now_ms());
            }
        }
    }

    /// Ahead of a task's reply. Without root a task can only make a set-id file, and the keeper says when it sees one.
    pub async fn after_task(&self, took: Duration) {
        self.note_root();
        let began_ms = now_ms().saturating_sub(took.as_millis() as u64 + CLOCK_SLACK_MS);
        if self.user.uid != 0 && lock(&self.pending).root_ms >= Some(began_ms) {
            self.walk(false, true).await;
        }
    }

    /// When the next walk that nobody waits for should be.
    pub fn due(&self) -> Option<Instant> {
        lock(&self.pending).next_walk
    }

    fn note_root(&self) {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        if let Some(mut events) = self.watch.as_ref().map(|watch| inotify::Reader::new(watch, &mut buffer)) {
            while events.next().is_ok() {
                lock(&self.pending).root_ms = Some(now_ms());
            }
        }
    }

    /// `is_busy` if a task may go on writing.
    pub async fn walk(&self, is_final: bool, is_busy: bool) {
        let mut waiting = self.waiting.lock().await;
        self.note_root();
        let began_ms = now_ms();
        let PendingWalk { folders, since_ms, root_ms, .. } = lock(&self.pending).clone();
        if since_ms.is_none() && (!is_final || waiting.is_empty()) {
            return;
        }
        let since_ms = since_ms.unwrap_or(u64::MAX);
        let mut walk = Walk {
            user: self.user,
            since_ms,
            has_been_root: root_ms.is_some(),
            is_final,
            is_persons: false,
            waiting: waiting.clone(),
        };
        // The runtime's own threads act as the user.
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            folders.iter().for_each(|folder| walk.top(folder));
            sender.send(walk.waiting)
        });
        let Ok(still_waiting) = receiver.await else { return };
        *waiting = still_waiting;
        let mut pending = lock(&self.pending);
        if is_busy || pending.latest_ms >= began_ms {
            let took = Duration::from_millis(now_ms().saturating_sub(began_ms));
            pending.next_walk = Some(Instant::now() + MIN_PAUSE.max(took * PAUSE_FACTOR));
        } else {
            *pending =
                PendingWalk { folders: std::mem::take(&mut pending.folders), ..PendingWalk::default() };
        }
    }
}

impl Walk {
    fn top(&mut self, folder: &HostFolder) {
        self.is_persons = folder.is_persons;
        if let Ok(name) = std::ffi::CString::new(folder.path.as_str()) {
            self.visit(
                CWD,
                &name,
                Path::new(&folder.path),
                Parent { depth: 0, is_ours: false, is_waiting: false },
            );
        }
    }

    /// By descriptors and with no symlink followed, since a task may swap any name meanwhile.
    fn visit(&mut self, folder: BorrowedFd<'_>, name: &CStr, path: &Path, parent: Parent) {
        let Ok(status) = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) else { return };
        let kind = FileType::from_raw_mode(status.st_mode);
        let is_fresh =
            (status.st_ctime as u64).saturating_mul(1000) + status.st_ctime_nsec / 1_000_000 >= self.since_ms;
        let open = |flags| {
            openat(folder, name, flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
        };
        if is_fresh && kind == FileType::RegularFile && status.st_mode & SET_ID != 0 {
            let _ = open(OFlags::RDONLY)
                .and_then(|file| fchmod(file, Mode::from_raw_mode(status.st_mode & 0o1777)));
        }
        let mut is_ours = status.st_uid == self.user.uid;
        let is_made_here = !is_ours && is_fresh && self.has_been_root && parent.is_ours;
        let is_waiting = parent.is_waiting || (!is_ours && self.waiting.contains(path));
        if !is_ours
            && ((is_made_here && status.st_uid == 0 && self.is_persons)
                || (self.is_final && (is_made_here || is_waiting)))
        {
            let uid = Uid::from_raw(self.user.uid);
            let gid = Gid::from_raw(self.user.gid);
            is_ours = chownat(folder, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW).is_ok();
        } else if is_made_here {
            self.waiting.insert(path.to_owned());
        }
        if kind != FileType::Directory || parent.depth == MAX_DEPTH {
            return;
        }
        let Ok(opened) = open(OFlags::RDONLY | OFlags::DIRECTORY) else { return };
        let inner = Parent { depth: parent.depth + 1, is_ours: is_ours || parent.depth == 0, is_waiting };
        for entry in Dir::read_from(&opened).into_iter().flatten().map_while(Result::ok) {
            let name = entry.file_name();
            if name != c"." && name != c".." {
                self.visit(opened.as_fd(), name, &path.join(OsStr::from_bytes(name.to_bytes())), inner);
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Parent {
    depth: usize,
    is_ours: bool,
    is_waiting: bool,
}
