//! Telling of many paths in a few lines.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Result;
use crate::database::{Checkpoint, Database, Omission, State};
use crate::project::Project;
use crate::text;

const MAX_LINES: usize = 20;

/// A path as an agent would write it, or a folder that stands for several, and what is said of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Group {
    pub path: String,
    pub count: u64,
    pub word: String,
}

/// The files that a call changed.
pub struct Changes {
    pub checkpoint: Checkpoint,
    pub files: Vec<Group>,
    /// How many files it cannot bring back, other than those in skipped folders.
    pub unsaved: usize,
}

/// A path, whether it is a folder, and what is said of it.
type Item = (PathBuf, bool, String);

impl Changes {
    pub fn of(project: &Project, database: &Database, checkpoint: Checkpoint) -> Result<Self> {
        let mut all = database.changes_in(&checkpoint)?;
        all.retain(|_, net| net.before != net.after);
        let is_lost = |state: &Option<State>| {
            state.as_ref().and_then(State::omission).is_some_and(|why| why != Omission::Skipped)
        };
        let unsaved = all.values().filter(|net| is_lost(&net.before)).count();
        let (mut items, mut rest) = (Vec::new(), all.iter().peekable());
        while let Some((path, net)) = rest.next() {
            let is_folder = net.after.as_ref().or(net.before.as_ref()).is_some_and(State::is_folder);
            // A folder goes without saying if something in it is listed.
            if !is_folder || !rest.peek().is_some_and(|(next, _)| next.starts_with(path)) {
                items.push((path.clone(), is_folder, net.verb().to_owned()));
            }
        }
        Ok(Self { checkpoint, files: group(project, items, "modified"), unsaved })
    }

    /// Those of a call, or else of a task. Nothing if it changed nothing.
    pub fn find(
        project: &Project,
        database: &Database,
        call: Option<i64>,
        task: Option<&str>,
    ) -> Result<Option<Self>> {
        let found =
            database.checkpoint_of(call, task)?.map(|checkpoint| Self::of(project, database, checkpoint));
        Ok(found.transpose()?.filter(|changes| !changes.files.is_empty()))
    }

    pub fn add_to(&self, fields: &mut Value) {
        let file = |Group { path, count, word }: &Group| match count {
            1 => json!({ "path": path, "change": word }),
            _ => json!({ "path": path, "change": word, "count": count }),
        };
        fields["changed_files"] = self.files.iter().map(file).collect();
        fields["checkpoint_id"] = json!(self.checkpoint.id());
        if self.checkpoint.uncertain {
            fields["changes_uncertain"] = json!(true);
        }
        if self.unsaved > 0 {
            fields["changes_unsaved"] = json!(self.unsaved);
        }
    }
}

impl std::fmt::Display for Changes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for verb in ["created", "modified", "deleted"] {
            let paths: Vec<String> =
                self.files.iter().filter(|group| group.word == verb).map(Group::to_string).collect();
            if !paths.is_empty() {
                write!(f, "{verb} {}; ", paths.join(", "))?;
            }
        }
        if self.checkpoint.uncertain {
            f.write_str("perhaps not all by this call; ")?;
        }
        if self.unsaved > 0 {
            write!(f, "{} of them could not be saved for undo; ", self.unsaved)?;
        }
        write!(f, "checkpoint_id={}", self.checkpoint.id())
    }
}

impl std::fmt::Display for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&text::abridge(&self.path, 200).replace(char::is_control, "?"))?;
        if self.count > 1 { write!(f, " ({} files)", self.count) } else { Ok(()) }
    }
}

/// Folds `.git`, and then the top-level folders with the most paths, until the lines are few. `mixed` is said of a fold whose paths differ.
pub(super) fn group(project: &Project, items: Vec<Item>, mixed: &str) -> Vec<Group> {
    let fold = |items: &[Item]| {
        let mut folders = items[0].0.ancestors().skip(usize::from(items.len() > 1));
        let common = folders
            .find(|folder| items.iter().all(|(path, ..)| path.starts_with(folder)))
            .unwrap_or(Path::new(""));
        let word = if items.iter().all(|(.., word)| *word == items[0].2) { &items[0].2 } else { mixed };
        Group {
            path: shown(project, common, items.len() > 1 || items[0].1),
            count: items.len() as u64,
            word: word.to_owned(),
        }
    };
    let mut lines = items.len();
    let mut by_top = BTreeMap::<(PathBuf, String), Vec<Item>>::new();
    for item in items {
        let in_repository = item.0.ancestors().filter(|folder| folder.ends_with(".git")).last();
        let top = in_repository.map_or_else(
            || (item.0.iter().take(1).collect(), item.2.clone()),
            |git| (git.to_owned(), String::new()),
        );
        by_top.entry(top).or_default().push(item);
    }
    let mut tops: Vec<(bool, Vec<Item>)> =
        by_top.into_iter().map(|((_, word), items)| (word.is_empty(), items)).collect();
    tops.sort_by_key(|(is_repository, items)| (!is_repository, std::cmp::Reverse(items.len())));
    let mut groups: Vec<&[Item]> = Vec::new();
    for (is_repository, items) in &tops {
        let size = if *is_repository || lines > MAX_LINES { items.len() } else { 1 };
        lines -= size - 1;
        groups.extend(items.chunks(size));
    }
    let rest = if groups.len() > MAX_LINES { groups.split_off(MAX_LINES - 1).concat() } else { Vec::new() };
    groups.sort_by_key(|items| &items[0].0);
    groups.into_iter().chain((!rest.is_empty()).then_some(&rest[..])).map(fold).collect()
}

fn shown(project: &Project, path: &Path, is_folder: bool) -> String {
    let absolute = Path::new(project.workspace_path()).join(path);
    let path = absolute
        .strip_prefix(project.settings.working_directory())
        .unwrap_or(&absolute)
        .display()
        .to_string();
    match (path.trim_end_matches('/'), is_folder) {
        ("", _) => "./".to_owned(),
        (path, true) => format!("{path}/"),
        (path, false) => path.to_owned(),
    }
}
