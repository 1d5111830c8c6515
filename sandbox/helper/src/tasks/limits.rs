//! What the container's control groups say, in either version. A native sandbox may have none, and then the
//! helper counts.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Signal, getpid, kill_process};

use super::tree::{Process, Snapshot};
use crate::native::LIMITS;

/// Processes kept free for the helper, the keeper's exec and the next command.
const RESERVE: u64 = 24;

static MOST_PROCESSES: Gauge = Gauge::new("pids.max", "pids/pids.max");
static PROCESSES: Gauge = Gauge::new("pids.current", "pids/pids.current");
static MOST_MEMORY: Gauge = Gauge::new("memory.max", "memory/memory.limit_in_bytes");
static MEMORY_EVENTS: Gauge = Gauge::new("memory.events", "memory/memory.oom_control");
static OOM_GROUP: Gauge = Gauge::new("memory.oom.group", "memory.oom.group");
static OWN_MEMORY_KILLS: AtomicU64 = AtomicU64::new(0);

/// One of their files. It stays open, since every command reads it.
struct Gauge {
    names: [&'static str; 2],
    file: OnceLock<Option<File>>,
}

impl Gauge {
    const fn new(v2: &'static str, v1: &'static str) -> Self {
        Self { names: [v2, v1], file: OnceLock::new() }
    }

    /// The number after `label`, at the start of a line.
    fn read(&self, label: &str) -> Option<u64> {
        let open = |name| File::open(format!("/sys/fs/cgroup/{name}")).ok();
        let file = self.file.get_or_init(|| self.names.into_iter().find_map(open)).as_ref()?;
        let mut text = [0; 512];
        let size = file.read_at(&mut text, 0).ok()?;
        str::from_utf8(&text[..size]).ok()?.lines().find_map(|line| line.strip_prefix(label)?.parse().ok())
    }
}

/// The limit on processes, if they are eating into the reserve.
pub fn process_limit_if_near() -> Option<u64> {
    let limit = MOST_PROCESSES.read("").or(LIMITS.map(|limits| limits.processes))?;
    let counted = || Snapshot::take().all().map(|process| process.threads).sum();
    (PROCESSES.read("").filter(|count| *count > 0).unwrap_or_else(counted) + RESERVE >= limit)
        .then_some(limit)
}

/// How many processes have been killed for lack of memory.
pub fn memory_kills() -> u64 {
    MEMORY_EVENTS.read("oom_kill ").unwrap_or(0) + OWN_MEMORY_KILLS.load(Ordering::Relaxed)
}

/// Kills the largest process if all together are over a native sandbox's limit, or near one at which the kernel would
/// kill the whole container, as Kubernetes has it do.
pub fn watch_memory() {
    let early_limit =
        || OOM_GROUP.read("").filter(|is_on| *is_on == 1).and(MOST_MEMORY.read("")).map(|most| most / 8 * 7);
    let Some(limit) = LIMITS.map(|limits| limits.memory).or_else(early_limit) else { return };
    let processes = Snapshot::take();
    // This counts shared pages again for each process, and the true figure takes longer.
    if processes.all().map(resident_bytes).sum::<u64>() <= limit {
        return;
    }
    let sizes: Vec<_> = processes.all().map(|process| (own_bytes(process), process.pid)).collect();
    let total: u64 = sizes.iter().map(|(bytes, _)| bytes).sum();
    let largest = sizes.iter().filter(|(_, pid)| *pid != getpid()).max_by_key(|(bytes, _)| *bytes);
    if total > limit
        && let Some((_, pid)) = largest
    {
        OWN_MEMORY_KILLS.fetch_add(1, Ordering::Relaxed);
        let _ = kill_process(*pid, Signal::KILL);
    }
}

fn resident_bytes(process: &Process) -> u64 {
    process.resident_pages * rustix::param::page_size() as u64
}

/// Its share of the memory that no file backs. A process can forbid that look, and then all that is resident counts.
fn own_bytes(process: &Process) -> u64 {
    let path = format!("/proc/{}/smaps_rollup", process.pid.as_raw_pid());
    let totals = std::fs::read_to_string(path).unwrap_or_default();
    let kib = |line: &str| {
        ["Pss_Anon:", "Pss_Shmem:"]
            .iter()
            .find_map(|label| line.strip_prefix(label)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    totals.lines().filter_map(kib).reduce(|a, b| a + b).map_or(resident_bytes(process), |kib| kib << 10)
}

pub fn memory_note() -> String {
    let limit = MOST_MEMORY.read("").or(LIMITS.map(|limits| limits.memory));
    let limit = limit.map(|bytes| format!(" (its limit is {} MiB)", bytes >> 20)).unwrap_or_default();
    format!("The sandbox ran out of memory{limit} and a process was killed.")
}
