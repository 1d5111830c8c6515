//! Checkpoints, and the log of changes that they are places in.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rusqlite::{Connection, OptionalExtension, Params};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::states::{self, Change, State};
use super::trail::{Author, Entry, Phase, Seq};
use super::{Database, query};
use crate::{Fault, Result, now_ms, text};

/// Paths in one entry of the trail.
const PATHS_PER_ENTRY: usize = 500;

/// What is held to have made some changes.
#[derive(Debug, Clone, Default)]
pub struct Cause {
    pub author: Author,
    /// Changes with the same key share a checkpoint.
    pub key: String,
    pub task: Option<String>,
    pub label: String,
    pub uncertain: bool,
    /// The other tasks that were running.
    pub others: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub number: i64,
    pub timestamp: String,
    pub label: String,
    pub uncertain: bool,
    /// Present if it is a whole one.
    pub position: Option<i64>,
    pub disk_bytes: i64,
}

/// What a run of changes did to one path in all.
pub struct Net {
    pub before: Option<State>,
    pub after: Option<State>,
    /// Whether something else changed it in between.
    pub interleaved: bool,
}

impl Cause {
    /// A call, or without one a deed of the operator's.
    pub fn of(author: Author, label: &str) -> Self {
        let alone = || format!("deed:{}", crate::stored::new_id().unwrap_or_default());
        let key = author.root.as_ref().map_or_else(alone, |(call, _)| Self::key_of_call(*call));
        Self { author, key, label: text::glimpse(label), ..Self::default() }
    }

    pub fn of_task(author: Author, id: &str, script: &str) -> Self {
        let key =
            author.root.as_ref().map_or_else(|| format!("task:{id}"), |(call, _)| Self::key_of_call(*call));
        Self { author, key, task: Some(id.to_owned()), label: text::glimpse(script), ..Self::default() }
    }

    fn key_of_call(call: Seq) -> String {
        format!("call:{call}")
    }
}

impl Checkpoint {
    pub fn id(&self) -> String {
        format!("c{}", self.number)
    }
}

impl Net {
    pub fn verb(&self) -> &'static str {
        verb(self.before.as_ref(), self.after.as_ref())
    }
}

impl Database {
    /// Writes changes to the trail, to their cause's checkpoint and to what is known, all at once.
    /// `workspace` is where the workspace is in the sandbox.
    pub fn record_changes(&self, cause: &Cause, workspace: &str, changes: &[Change]) -> Result<()> {
        let after = |change: &Change| change.after.as_ref().map(|known| known.state.clone());
        let real: Vec<_> = changes
            .iter()
            .map(|change| (change, after(change)))
            .filter(|(change, after)| change.before != *after)
            .collect();
        self.write(|connection| {
            states::learn(connection, changes)?;
            if real.is_empty() {
                return Ok(());
            }
            let number = checkpoint_of(connection, cause)?;
            let mut insert = connection.prepare_cached("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?)")?;
            for group in real.chunks(PATHS_PER_ENTRY) {
                let mut listed = Vec::new();
                for (Change { path, before, .. }, after) in group {
                    insert.execute((number, states::bytes(path), before, after))?;
                    let slash = if after.as_ref().or(before.as_ref()).is_some_and(State::is_folder) { "/" } else { "" };
                    listed.push(json!({ "path": format!("{workspace}/{}{slash}", path.display()), "change": verb(before.as_ref(), after.as_ref()) }));
                }
                let mut details = json!({ "changes": Value::Array(listed), "checkpoint": format!("c{number}"), "task": cause.task });
                if cause.uncertain {
                    (details["uncertain"], details["other_tasks"]) = (json!(true), json!(cause.others));
                }
                self.append(connection, Phase::Event, &cause.author, Entry { action: "files.change", subject: &cause.label, details }, false)?;
            }
            Ok(())
        })
    }

    /// A whole checkpoint at the present end of the log. With a key, it also collects that cause's changes.
    pub fn add_whole_checkpoint(
        &self,
        label: &str,
        key: Option<&str>,
        disk_bytes: u64,
        name_disk: impl FnOnce(i64) -> Result<()>,
    ) -> Result<Checkpoint> {
        let added = self.write(|connection| {
            connection.execute("UPDATE checkpoints SET cause = NULL WHERE cause = ?", [key])?;
            connection.execute(
                "INSERT INTO checkpoints (time_ms, label, cause, disk_bytes, position)
                 VALUES (?, ?, ?, ?, coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'changes'), 0))",
                (now_ms() as i64, label, key, disk_bytes as i64),
            )?;
            let number = connection.last_insert_rowid();
            if let Err(fault) = name_disk(number) {
                return connection
                    .execute("DELETE FROM checkpoints WHERE id = ?", [number])
                    .map(|_| Err(fault));
            }
            Ok(Ok(number))
        })??;
        self.checkpoint(&format!("c{added}"))
    }

    /// By its id, or the newest whole one with this label.
    pub fn checkpoint(&self, name: &str) -> Result<Checkpoint> {
        let number = name.strip_prefix('c').unwrap_or(name).parse::<i64>().ok();
        let found = self.select(
            "WHERE id = ?1 OR (position IS NOT NULL AND label = ?2) ORDER BY label = ?2 AND position IS NOT NULL DESC, id DESC LIMIT 1",
            (number, name),
        )?;
        found.into_iter().next().ok_or_else(|| {
            Fault::not_found(format!("There is no checkpoint `{}` in this project. Old ones are dropped; list_checkpoints shows the rest.", text::glimpse(name)))
        })
    }

    /// The one that holds a call's changes, or else a task's.
    pub fn checkpoint_of(&self, call: Option<Seq>, task: Option<&str>) -> Result<Option<Checkpoint>> {
        let mut found = self.select("WHERE cause = ?1 OR task = ?2", (call.map(Cause::key_of_call), task))?;
        Ok(found.pop())
    }

    pub fn checkpoint_with_key(&self, key: &str) -> Result<Option<Checkpoint>> {
        Ok(self.select("WHERE cause = ?", [key])?.pop())
    }

    /// Newest first.
    pub fn checkpoints(&self, skip: u32, limit: u32) -> Result<Vec<Checkpoint>> {
        self.select("ORDER BY id DESC LIMIT ? OFFSET ?", (limit, skip))
    }

    fn select(&self, rest: &str, values: impl Params) -> Result<Vec<Checkpoint>> {
        let sql = format!(
            "SELECT id, {}, label, uncertain, position, disk_bytes FROM checkpoints {rest}",
            query::timestamp("time_ms")
        );
        let checkpoint = |(number, timestamp, label, uncertain, position, disk_bytes)| Checkpoint {
            number,
            timestamp,
            label,
            uncertain,
            position,
            disk_bytes,
        };
        self.read(|connection| {
            connection
                .prepare_cached(&sql)?
                .query_map(values, |row| row.try_into().map(checkpoint))?
                .collect()
        })
    }

    /// What its cause changed.
    pub fn changes_in(&self, checkpoint: &Checkpoint) -> Result<BTreeMap<PathBuf, Net>> {
        self.net("checkpoint = ?", checkpoint.number)
    }

    /// What restoring it would take back: for a whole one, everything since.
    pub fn changes_to_undo(&self, checkpoint: &Checkpoint) -> Result<BTreeMap<PathBuf, Net>> {
        checkpoint
            .position
            .map_or_else(|| self.changes_in(checkpoint), |position| self.net("seq > ?", position))
    }

    fn net(&self, condition: &str, value: i64) -> Result<BTreeMap<PathBuf, Net>> {
        self.read(|connection| {
            let mut changes = connection.prepare_cached(&format!(
                "SELECT path, before, after FROM changes WHERE {condition} ORDER BY seq"
            ))?;
            let (mut rows, mut all) = (changes.query([value])?, BTreeMap::<PathBuf, Net>::new());
            while let Some(row) = rows.next()? {
                let before: Option<State> = row.get(1)?;
                let net = all.entry(states::path(row, 0)?).or_insert_with(|| Net {
                    before: before.clone(),
                    after: before.clone(),
                    interleaved: false,
                });
                net.interleaved |= net.after != before;
                net.after = row.get(2)?;
            }
            Ok(all)
        })
    }

    /// Of their changes, those stay that say how a path stood at a whole checkpoint.
    pub fn drop_checkpoints(&self, doomed: &[&Checkpoint]) -> Result<()> {
        self.write(|connection| {
            for Checkpoint { number, .. } in doomed {
                connection.prepare_cached("DELETE FROM checkpoints WHERE id = ?")?.execute([number])?;
                connection.prepare_cached("UPDATE changes SET checkpoint = NULL, after = NULL WHERE checkpoint = ?")?.execute([number])?;
            }
            connection.execute_batch(
                "DELETE FROM changes WHERE checkpoint IS NULL AND seq NOT IN (
                     SELECT min(seq) FROM changes JOIN checkpoints ON seq > position GROUP BY checkpoints.id, path)",
            )
        })
    }
}

fn checkpoint_of(connection: &Connection, cause: &Cause) -> rusqlite::Result<i64> {
    let mut update = connection.prepare_cached("UPDATE checkpoints SET uncertain = uncertain OR ?2, task = coalesce(?3, task) WHERE cause = ?1 RETURNING id")?;
    if let Some(number) =
        update.query_row((&cause.key, cause.uncertain, &cause.task), |row| row.get(0)).optional()?
    {
        return Ok(number);
    }
    let mut insert = connection.prepare_cached(
        "INSERT INTO checkpoints (time_ms, label, cause, task, uncertain) VALUES (?, ?, ?, ?, ?)",
    )?;
    insert.insert((now_ms() as i64, &cause.label, &cause.key, &cause.task, cause.uncertain))
}

fn verb(before: Option<&State>, after: Option<&State>) -> &'static str {
    match (before, after) {
        (None, _) => "created",
        (_, None) => "deleted",
        _ => "modified",
    }
}
