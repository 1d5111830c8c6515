//! Bringing a fork's work back.

use dsh_sdk::checkpoints::{self, MergeReport, Remark, ReviewedFile, Work};
use dsh_sdk::{Error, Project, Reply, Result, Value, json};
use serde::Deserialize;

const MAX_FILES: usize = 100;
const MAX_REMARKS: usize = 30;
const MAX_COMMITS: usize = 20;

#[derive(Deserialize)]
pub struct Arguments {
    paths: Option<Vec<String>>,
    markers: Option<bool>,
}

pub fn review_project(args: Arguments, project: &Project) -> Result<Reply> {
    let Work { summary, commits, files, left_out } =
        checkpoints::review(project, &args.paths.unwrap_or_default(), dsh_sdk::context::reply_bytes() / 2)?;
    let mut lines = Vec::from_iter(summary.iter().map(|summary| format!("Summary: {summary}")));
    lines.extend(first(&commits, MAX_COMMITS, |commit| format!("commit {commit}")));
    lines.extend(first(&files, MAX_FILES, stat));
    lines.extend(files.is_empty().then(|| "No unmerged changes to files.".to_owned()));
    lines.extend(remarks("Left out", &left_out));
    let shown = &files[..files.len().min(MAX_FILES)];
    let diff: String = shown.iter().filter_map(|file| file.diff.as_deref()).collect();
    lines.extend((!diff.is_empty()).then(|| diff.trim_end_matches('\n').to_owned()));
    let missing = files.len() - shown.iter().filter(|file| file.diff.is_some()).count();
    lines.extend((missing > 0).then(|| format!("[diffs not shown: {missing}; name fewer files in paths]")));
    let file = |file: &ReviewedFile| {
        json!({
            "path": file.path,
            "change": file.change,
            "renamed_from": file.renamed_from,
            "added": file.lines.map(|lines| lines.0),
            "removed": file.lines.map(|lines| lines.1),
            "risks": file.risks,
        })
    };
    let fields = json!({
        "summary": summary,
        "commits": commits,
        "files": shown.iter().map(file).collect::<Value>(),
        "file_count": files.len(),
        "left_out": to_json(&left_out),
        "diff": diff,
    });
    Ok(Reply::new(lines.join("\n"), fields))
}

fn stat(ReviewedFile { path, change, renamed_from, lines, risks, .. }: &ReviewedFile) -> String {
    let from = renamed_from.as_ref().map(|from| format!("{from} -> ")).unwrap_or_default();
    let lines = lines.map_or("binary".to_owned(), |(added, removed)| format!("+{added} -{removed}"));
    let risks: String = risks.iter().map(|risk| format!("; {risk}")).collect();
    format!("{change} {from}{path} ({lines}{risks})")
}

pub fn merge_project(args: Arguments, project: &Project) -> Result<Reply> {
    if args.paths.as_ref().is_some_and(Vec::is_empty) {
        return Err(Error::invalid(
            "paths is empty, so nothing was merged. Leave it out to merge everything.",
        ));
    }
    let MergeReport { parent, done, conflicts, left_out, undo } =
        checkpoints::merge(project, &args.paths.unwrap_or_default(), args.markers.unwrap_or(false))?;
    let mut lines = vec![match &undo {
        _ if !done => format!(
            "Nothing was merged. Pass markers=true and resolve the conflicts in `{parent}`, \
             or name the other files in paths."
        ),
        None => format!("No file in `{parent}` had to change."),
        Some(undo) => format!("Merged into `{parent}`. To undo it there: checkpoint_id={}", undo.id),
    }];
    lines.extend(undo.iter().flat_map(|undo| &undo.changes).map(|each| match each.count {
        1 => format!("{} {}", each.change, each.path),
        count => format!("{} {} ({count} files)", each.change, each.path),
    }));
    lines.extend(remarks(if done { "To resolve" } else { "Conflict" }, &conflicts));
    lines.extend(remarks("Left out", &left_out));
    let mut fields = json!({
        "parent": parent,
        "merged": done,
        "conflicts": to_json(&conflicts),
        "left_out": to_json(&left_out),
    });
    if let Some(undo) = &undo {
        fields["checkpoint_id"] = json!(undo.id);
        fields["changed_files"] = undo.to_json()["changed_files"].take();
    }
    Ok(Reply::new(lines.join("\n"), fields).failed_if(!done))
}

fn first<T>(all: &[T], most: usize, line: impl Fn(&T) -> String) -> Vec<String> {
    let more = (all.len() > most).then(|| format!("[and {} more]", all.len() - most));
    all.iter().take(most).map(line).chain(more).collect()
}

fn remarks(heading: &str, all: &[Remark]) -> Vec<String> {
    first(all, MAX_REMARKS, |Remark { path, why }| format!("{heading}: {path}: {why}"))
}

fn to_json(all: &[Remark]) -> Value {
    all.iter().take(MAX_FILES).map(|Remark { path, why }| json!({ "path": path, "reason": why })).collect()
}
