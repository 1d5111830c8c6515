//! Which entries of the trail each `type` of `read_traces` stands for.

use dsh_sdk::trace::Selector;

const FILE_TOOLS: [&str; 3] = ["write_file", "edit_file", "apply_patch"];

/// Beside the file tools, what is shown when no type is asked for: whatever changed something.
const NOTABLE: [&str; 16] = [
    "process.start",
    "trace.note",
    "files.copy",
    "ports.expose",
    "ports.close",
    "projects.start",
    "projects.stop",
    "projects.rebuild",
    "plugins.create",
    "plugins.remove",
    "checkpoints.create",
    "checkpoints.drop",
    "checkpoints.restore",
    "checkpoints.fork",
    "network.refuse",
    "gate.refuse",
];

/// Changed files show with the call that changed them, so their own entries are only there to be found.
pub fn of_type(kind: Option<&str>, searching: bool) -> Vec<Selector> {
    let select = |action: &str, subject: Option<&str>| Selector {
        action: action.into(),
        subject: subject.map(Into::into),
    };
    match kind {
        None => {
            let file_tools = FILE_TOOLS.map(|tool| select("tool.call", Some(tool)));
            let actions = NOTABLE.into_iter().chain(searching.then_some("files.change"));
            actions.map(|action| select(action, None)).chain(file_tools).collect()
        }
        Some("all") => Vec::new(),
        Some("command") => vec![select("process.start", None)],
        Some("change") => vec![select("files.change", None)],
        Some("tool") => vec![select("tool.call", None)],
        Some("note") => vec![select("trace.note", None)],
        Some(tool) if FILE_TOOLS.contains(&tool) => vec![select("tool.call", Some(tool))],
        Some(note) => vec![select("trace.note", Some(note))],
    }
}
