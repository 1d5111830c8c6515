//! Process trees, as `/proc` shows them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

/// A process that is stuck in the kernel heeds a signal when it can; we do not wait beyond this many rounds.
const SIGNAL_ROUNDS: usize = 400;
const ROUND_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    pub cpu_ticks: u64,
    /// The page faults of the children that it has waited for. Every program has some.
    pub faults_of_children: u64,
    pub threads: u64,
    pub resident_pages: u64,
    dead: bool,
    stopped: bool,
}

/// All processes, by parent.
pub struct Snapshot(HashMap<i32, Vec<Process>>);

impl Snapshot {
    pub fn take() -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let pid = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
            if let Some((parent, process)) = pid.and_then(inspect) {
                children.entry(parent).or_default().push(process);
            }
        }
        Self(children)
    }

    pub fn all(&self) -> impl Iterator<Item = &Process> {
        self.0.values().flatten()
    }

    pub fn below(&self, root: Pid) -> Vec<Process> {
        let mut found = Vec::new();
        let mut pending = vec![root];
        let mut seen = HashSet::new();
        while let Some(parent) = pending.pop() {
            let children = self.0.get(&parent.as_raw_pid()).into_iter().flatten();
            for child in children.filter(|child| seen.insert(child.pid)) {
                pending.push(child.pid);
                found.push(*child);
            }
        }
        found
    }

    pub fn threads_below(&self, root: Pid) -> u64 {
        self.below(root).iter().map(|process| process.threads).sum()
    }
}

/// With its parent's id.
pub fn inspect(pid: Pid) -> Option<(i32, Process)> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    // The name before the last parenthesis can be anything.
    let fields = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    let fields: Vec<&str> = fields.split_ascii_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    let threads = number(17)?;
    let process = Process {
        pid,
        cpu_ticks: number(11)? + number(12)?,
        faults_of_children: number(8)?,
        threads,
        resident_pages: number(21)?,
        dead: *fields.first()? == "Z" && threads <= 1,
        stopped: ["T", "t", "Z"].contains(fields.first()?),
    };
    Some((fields.get(1)?.parse().ok()?, process))
}

/// Kills every descendant of `root`. All are stopped before any is killed, so none can fork into
/// the room that a death makes, or react to one by running its next command.
pub async fn kill_below(root: Pid) {
    let mut stopped = HashSet::new();
    for _ in 0..SIGNAL_ROUNDS {
        let mut alive = Snapshot::take().below(root);
        alive.retain(|process| !process.dead);
        if alive.is_empty() {
            return;
        }
        let known = stopped.len();
        stopped.extend(alive.iter().map(|process| process.pid));
        let signal = if stopped.len() > known { Signal::STOP } else { Signal::KILL };
        alive.iter().for_each(|process| _ = kill_process(process.pid, signal));
        if signal == Signal::KILL {
            tokio::time::sleep(ROUND_INTERVAL).await;
        }
    }
}

/// Stopped processes, which go on when it is dropped.
pub struct Paused(HashSet<Pid>);

impl Drop for Paused {
    fn drop(&mut self) {
        self.0.iter().for_each(|pid| _ = kill_process(*pid, Signal::CONT));
    }
}

/// Stops every descendant of `roots`. One that is stopped already stays so afterwards.
pub async fn pause_below(roots: &[Pid]) -> Paused {
    let mut paused = Paused(HashSet::new());
    for _ in 0..SIGNAL_ROUNDS {
        let all = Snapshot::take();
        let running: Vec<_> =
            roots.iter().flat_map(|root| all.below(*root)).filter(|process| !process.stopped).collect();
        if running.is_empty() {
            break;
        }
        running.iter().for_each(|process| _ = kill_process(process.pid, Signal::STOP));
        paused.0.extend(running.iter().map(|process| process.pid));
        tokio::time::sleep(ROUND_INTERVAL).await;
    }
    paused
}
