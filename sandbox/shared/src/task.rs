//! One task's state, in memory and on disk.
//!
//! `ID.json` gets a line whenever the state changes, and its last whole line counts. Failing to
//! write it is not an error: on a full disk a command must still run, or nothing could free it.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dsh_protocol::process::{self as wire, Channel, Chunk, EXCERPT, Progress, Status};
use dsh_protocol::secrets::{Filter, Mask};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::log::Log;
use crate::{lock, now_ms};

/// How long a kill waits for processes that are stuck in the kernel.
const KILL_PATIENCE: Duration = Duration::from_secs(10);

/// `C` is the handle on whatever runs it.
pub struct Task<C> {
    pub id: String,
    record_path: PathBuf,
    state: Mutex<Inner<C>>,
    /// Marked on every change. Its receivers are the callers that wait for this task.
    changes: watch::Sender<()>,
    /// Why the task is to be killed. The first reason stands.
    pub kill_reason: watch::Sender<Option<KillReason>>,
}

#[derive(Clone)]
pub struct KillReason {
    pub status: Status,
    pub note: Option<String>,
}

struct Inner<C> {
    info: wire::Task,
    log: Log,
    /// By channel.
    filters: [Filter; 2],
    /// Present while the task has processes.
    control: Option<C>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    info: wire::Task,
    /// Whether the sizes in `info` are final.
    output_closed: bool,
}

impl<C: Clone> Task<C> {
    pub(crate) fn create(folder: &Path, info: wire::Task, mask: &Mask, control: C) -> Arc<Self> {
        let log = Log::new(folder.join(&info.id));
        let filters = [mask.filter(), mask.filter()];
        let task = Self::new(folder, Inner { info, log, filters, control: Some(control) });
        task.save(false);
        task
    }

    fn new(folder: &Path, state: Inner<C>) -> Arc<Self> {
        Arc::new(Self {
            id: state.info.id.clone(),
            record_path: folder.join(format!("{}.json", state.info.id)),
            state: Mutex::new(state),
            changes: watch::Sender::default(),
            kill_reason: watch::Sender::default(),
        })
    }

    pub fn info(&self) -> wire::Task {
        let Inner { info, log, control, .. } = &*lock(&self.state);
        let mut info = wire::Task { output_size: log.size(), stderr_size: log.stderr_size(), ..info.clone() };
        info.lingering &= control.is_some();
        if info.status == Status::Running {
            info.duration_ms = now_ms().saturating_sub(info.started_ms);
        }
        info
    }

    pub fn progress(&self) -> Progress {
        let task = self.info();
        let excerpt = match (task.status, task.output_size) {
            (Status::Running, _) => Vec::new(),
            (_, size) if size <= 2 * EXCERPT => self.read(0..size, None),
            (_, size) => [self.read(0..EXCERPT, None), self.read(size - EXCERPT..size, None)].concat(),
        };
        Progress { task, excerpt }
    }

    pub fn read(&self, range: Range<u64>, only: Option<Channel>) -> Vec<Chunk> {
        lock(&self.state).log.read(range, only)
    }

    pub fn control(&self) -> Option<C> {
        lock(&self.state).control.clone()
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        lock(&self.state).log.stored_bytes()
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.changes.receiver_count() > 0
    }

    pub(crate) async fn ended_or_beyond(&self, beyond: Option<u64>) {
        let grown = |state: &Inner<C>| beyond.is_some_and(|size| state.log.size() > size);
        self.until(|state| state.info.status != Status::Running || grown(state)).await;
    }

    async fn until(&self, reached: impl Fn(&Inner<C>) -> bool) {
        let _ = self.changes.subscribe().wait_for(|()| reached(&lock(&self.state))).await;
    }

    /// Has the task killed, without waiting for that.
    pub fn request_kill(&self, status: Status, note: Option<String>) {
        self.kill_reason.send_modify(|kill_reason| {
            kill_reason.get_or_insert(KillReason { status, note });
        });
    }

    pub async fn kill(&self, status: Status, note: Option<String>) {
        self.request_kill(status, note);
        let _ = tokio::time::timeout(KILL_PATIENCE, self.until(|state| state.control.is_none())).await;
    }

    /// Logs output, less any secrets, and returns what was logged.
    pub fn append(&self, channel: Channel, data: Vec<u8>) -> Chunk {
        self.log(channel, |filter| filter.push(data))
    }

    /// Logs what was held back as the possible start of a secret, now that no more is coming.
    pub fn flush(&self) -> impl Iterator<Item = Chunk> + use<C> {
        let held = [Channel::Stdout, Channel::Stderr].map(|channel| self.log(channel, Filter::flush));
        held.into_iter().filter(|chunk| !chunk.data.is_empty())
    }

    fn log(&self, channel: Channel, take: impl FnOnce(&mut Filter) -> Vec<u8>) -> Chunk {
        let mut state = lock(&self.state);
        let data = take(&mut state.filters[channel as usize]);
        let offset = if data.is_empty() { state.log.size() } else { state.log.append(channel, &data) };
        drop(state);
        self.changes.send_replace(());
        Chunk { channel, offset, data }
    }

    pub fn set_lingering(&self, lingering: bool) {
        lock(&self.state).info.lingering = lingering;
    }

    pub(crate) fn log_failure(&self) -> Option<String> {
        lock(&self.state).log.failure().map(str::to_owned)
    }

    pub fn update(&self, output_closed: bool, change: impl FnOnce(&mut wire::Task)) {
        change(&mut lock(&self.state).info);
        self.save(output_closed);
        self.changes.send_replace(());
    }

    /// Notes that the last process is gone.
    pub(crate) fn retire(&self) {
        let mut state = lock(&self.state);
        state.control = None;
        state.log.close();
        drop(state);
        self.changes.send_replace(());
    }

    pub(crate) fn delete(&self) {
        let _ = fs::remove_file(&self.record_path);
        lock(&self.state).log.delete();
    }

    fn save(&self, output_closed: bool) {
        let Ok(json) = serde_json::to_string(&Record { info: self.info(), output_closed }) else { return };
        let file = OpenOptions::new().create(true).append(true).open(&self.record_path);
        // The newline comes first, to end whatever a failed write left.
        let _ = file.and_then(|mut file| file.write_all(format!("\n{json}").as_bytes()));
    }
}

/// The stored tasks, oldest first. Those that were running are lost, with `lost_note`.
pub fn load_all<C: Clone>(folder: &Path, lost_note: &str) -> Vec<Arc<Task<C>>> {
    let _ = fs::create_dir_all(folder);
    let mut files = HashMap::<String, Vec<PathBuf>>::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let id = entry.file_name().to_string_lossy().split('.').next().unwrap_or_default().to_owned();
        files.entry(id).or_default().push(entry.path());
    }
    let mut tasks = Vec::new();
    for (id, paths) in files {
        let lines = fs::read(folder.join(format!("{id}.json"))).unwrap_or_default();
        let record = lines.rsplit(|&byte| byte == b'\n').find_map(|line| serde_json::from_slice(line).ok());
        let Some(Record { info, output_closed }) = record else {
            paths.iter().for_each(|path| drop(fs::remove_file(path)));
            continue;
        };
        let sizes = output_closed.then_some((info.output_size, info.stderr_size));
        let was_running = info.status == Status::Running;
        let log = Log::reopen(folder.join(id), &paths, sizes);
        let task = Task::new(folder, Inner { info, log, filters: Default::default(), control: None });
        if was_running {
            task.update(true, |info| {
                info.status = Status::Lost;
                info.note = Some(lost_note.to_owned());
            });
        }
        tasks.push(task);
    }
    tasks.sort_by_cached_key(|task| task.info().started_ms);
    tasks
}
