//! The `checkpoints` plugin: undo, checkpoints, forks and merges.

mod merging;

use dsh_sdk::checkpoints::{self, Change, Checkpoint, Exception, Restoration, RestoreReport};
use dsh_sdk::{Error, Project, Reply, Result, Value, json};
use serde::Deserialize;

dsh_sdk::plugin!("../plugin.json", {
    "checkpoint" => checkpoint,
    "list_checkpoints" => list_checkpoints,
    "restore_checkpoint" => restore_checkpoint,
    "fork_project" => fork_project,
    "review_project" => merging::review_project,
    "merge_project" => merging::merge_project,
});

const PAGE: u32 = 20;

#[derive(Deserialize)]
struct Create {
    label: Option<String>,
    drop: Option<String>,
}

fn checkpoint(args: Create, project: &Project) -> Result<Reply> {
    let [label, drop] = [args.label, args.drop].map(|text| text.filter(|text| !text.trim().is_empty()));
    if let Some(name) = drop {
        if label.is_some() {
            return Err(Error::invalid("Pass label or drop, not both. Nothing was saved or dropped."));
        }
        let dropped = checkpoints::remove(project, &name)?;
        return Ok(Reply::new(format!("Dropped {}.", dropped.join(", ")), json!({ "dropped": dropped })));
    }
    let made = checkpoints::create(project, label.as_deref())?;
    Ok(Reply::new(
        format!("Saved: checkpoint_id={}", made.id),
        json!({ "checkpoint_id": made.id, "label": made.label }),
    ))
}

#[derive(Deserialize)]
struct List {
    #[serde(default)]
    skip: u32,
}

fn list_checkpoints(List { skip }: List, project: &Project) -> Result<Reply> {
    let mut found = checkpoints::list(project, skip, PAGE + 1)?;
    let next_skip = (found.len() > PAGE as usize).then_some(skip + PAGE);
    found.truncate(PAGE as usize);
    let mut lines: Vec<String> = found.iter().map(Checkpoint::to_text).collect();
    lines.extend(next_skip.map(|skip| format!("[older ones: skip={skip}]")));
    let text = if lines.is_empty() {
        "No checkpoints. Any call that changes a file makes one.".to_owned()
    } else {
        lines.join("\n")
    };
    Ok(Reply::new(
        text,
        json!({ "checkpoints": found.iter().map(Checkpoint::to_json).collect::<Value>(), "next_skip": next_skip }),
    ))
}

#[derive(Deserialize)]
struct Restore {
    checkpoint_id: String,
    paths: Option<Vec<String>>,
    confirm: Option<bool>,
}

fn restore_checkpoint(args: Restore, project: &Project) -> Result<Reply> {
    if args.paths.as_ref().is_some_and(Vec::is_empty) {
        return Err(Error::invalid(
            "paths is empty, so nothing was restored. Leave it out to restore everything.",
        ));
    }
    let RestoreReport { restoration, caches } = checkpoints::restore_with(
        project,
        &args.checkpoint_id,
        &args.paths.unwrap_or_default(),
        args.confirm.unwrap_or(false),
    )?;
    let Restoration { restored, whole, exceptions, ended_tasks, undo } = restoration;
    let paths = format!("{restored} path{}", if restored == 1 { "" } else { "s" });
    let mut lines = vec![match (whole, restored, exceptions.is_empty()) {
        (true, ..) => format!("Restored {paths} in the workspace, and the sandbox's disk and home folder."),
        (false, 0, true) if caches.is_empty() => {
            "Nothing to restore: the files are as they were then.".to_owned()
        }
        (false, 0, _) => "Nothing was restored.".to_owned(),
        (false, ..) => format!("Restored {paths}."),
    }];
    lines.extend(exceptions.iter().map(|Exception { path, count, reason }| match count {
        1 => format!("Not restored: {path}: {reason}"),
        _ => format!("Not restored: {path} ({count} paths): {reason}"),
    }));
    for (change, words) in [("created", "Caches left in place"), ("deleted", "Caches to make again")] {
        let paths: Vec<&str> =
            caches.iter().filter(|each| each.change == change).map(|each| &*each.path).collect();
        lines.extend((!paths.is_empty()).then(|| format!("{words}: {}", paths.join(", "))));
    }
    lines.extend(ended_tasks.iter().map(|(id, command)| format!("Ended task {id}: {command}")));
    // dsh itself names it beside any changed files.
    lines.extend(
        undo.iter().filter(|_| restored == 0).map(|id| format!("To take this back: checkpoint_id={id}")),
    );

    let exception = |Exception { path, count, reason }: &Exception| {
        json!({
            "path": path,
            "count": count,
            "reason": reason,
        })
    };
    let cache = |Change { path, change, .. }: &Change| json!({ "path": path, "change": change });
    let tasks = ended_tasks.iter().map(|(id, command)| json!({ "task_id": id, "command": command }));
    let fields = json!({
        "restored": restored,
        "whole": whole,
        "not_restored": exceptions.iter().map(exception).collect::<Value>(),
        "caches_not_restored": caches.iter().map(cache).collect::<Value>(),
        "ended_tasks": tasks.collect::<Value>(),
        "checkpoint_id": undo,
    });
    Ok(Reply::new(lines.join("\n"), fields).failed_if(!exceptions.is_empty()))
}

#[derive(Deserialize)]
struct Fork {
    new_name: String,
}

fn fork_project(Fork { new_name }: Fork, project: &Project) -> Result<Reply> {
    checkpoints::fork(project, &new_name)?;
    Ok(Reply::new("Forked. Pass the new name as project_name to other tools.", json!({ "name": new_name })))
}
