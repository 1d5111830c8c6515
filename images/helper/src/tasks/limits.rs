//! What the container's control groups say, in either version.

use std::fs;

/// Processes kept free for the helper, the keeper's exec and the next command.
const RESERVE: u64 = 24;

fn read(v2: &str, v1: &str) -> Option<String> {
    [v2, v1].iter().find_map(|file| fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok())
}

fn number(v2: &str, v1: &str) -> Option<u64> {
    read(v2, v1)?.trim().parse().ok()
}

/// The limit on processes, if they are eating into the reserve.
pub fn process_limit_if_near() -> Option<u64> {
    let limit = number("pids.max", "pids/pids.max")?;
    (number("pids.current", "pids/pids.current")? + RESERVE >= limit).then_some(limit)
}

/// How many processes the kernel has killed for lack of memory.
pub fn memory_kills() -> u64 {
    let events = read("memory.events", "memory/memory.oom_control").unwrap_or_default();
    events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

pub fn memory_note() -> String {
    let limit = number("memory.max", "memory/memory.limit_in_bytes");
    let limit = limit.map(|bytes| format!(" (its limit is {} MiB)", bytes >> 20)).unwrap_or_default();
    format!("The sandbox ran out of memory{limit} and a process was killed.")
}
