//! A project's unmerged work, with what the trail and the sandbox's git know about it.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use dsh_base::{Fault, Result, blocking, text};
use dsh_database::{Checkpoint, Filter, Page};
use dsh_merge::{Remark, Review, ReviewedFile, Role, Selection};

use super::sides;
use crate::Scope;

const MAX_CALLS: usize = 5;
const MAX_PATHS: usize = 1000;
const SUMMARY_BYTES: usize = 8000;

pub struct Work {
    pub summary: Option<String>,
    /// Or why they are not known.
    pub commits: Result<Vec<String>>,
    pub files: Vec<WorkedFile>,
    pub left_out: Vec<Remark>,
}

pub struct WorkedFile {
    pub file: ReviewedFile,
    /// The last few that changed it, oldest first.
    pub calls: Vec<Checkpoint>,
}

impl Scope {
    /// The diffs together have at most `room` bytes.
    pub async fn review_work(&self, selection: Selection, room: usize) -> Result<Work> {
        let Review { files, left_out, first_commit, may_have_commits } =
            self.review_files(selection, room).await?;
        let database = &self.call.database;
        let mut numbers: HashMap<&Path, Vec<i64>> =
            files.iter().flat_map(|file| file.change.paths()).map(|path| (path, Vec::new())).collect();
        for record in database.records_about(|path| numbers.contains_key(path))? {
            numbers.get_mut(record.path.as_path()).into_iter().for_each(|its| its.extend(record.checkpoint));
        }
        let calls_of = |file: &ReviewedFile| -> Vec<Checkpoint> {
            let mut its: Vec<i64> = file.change.paths().flat_map(|path| numbers[path].clone()).collect();
            its.retain(|number| *number >= file.since);
            its.sort_unstable();
            its.dedup();
            let last = its[its.len().saturating_sub(MAX_CALLS)..].iter();
            last.filter_map(|number| database.checkpoint(&format!("c{number}")).ok()).collect()
        };
        let calls: Vec<_> = files.iter().map(calls_of).collect();

        let selectors = vec![("trace.note".to_owned(), Some("summary".to_owned()))];
        let note = database
            .entries(Filter { selectors, search: None, except: None }, Page::Newest { skip: 0, limit: 1 })?;
        let summary = note.first().and_then(|note| note.details["text"].as_str());
        Ok(Work {
            summary: summary.map(|summary| text::abridge(summary, SUMMARY_BYTES).into_owned()),
            commits: if may_have_commits { self.commits_since(first_commit).await } else { Ok(Vec::new()) },
            files: files.into_iter().zip(calls).map(|(file, calls)| WorkedFile { file, calls }).collect(),
            left_out,
        })
    }

    /// This starts no sandbox whose workspace is on the host.
    pub async fn review_files(&self, selection: Selection, room: usize) -> Result<Review> {
        let project = self.project()?.clone();
        sides::recover_merge(&project).await?;
        let side = sides::open(&project, Role::Project, None).await?;
        blocking(move || sides::merger(&project)?.review(&side, &selection, room)).await
    }

    /// Names the branches, stash or detached HEAD whose commits the source lacks. No git runs in the project, so this
    /// too starts no sandbox whose workspace is on the host.
    pub async fn unmerged_tips(&self) -> Result<Vec<String>> {
        let project = self.project()?.clone();
        if !project.record.backend.runs_programs() {
            return Ok(Vec::new());
        }
        let side = sides::open(&project, Role::Project, None).await?;
        let tips = blocking(move || dsh_merge::tips(&side)).await?;
        if tips.is_empty() {
            return Ok(Vec::new());
        }
        let source = sides::open(&project, Role::Source, None).await?;
        blocking(move || {
            let known: BTreeSet<String> = match project.original() {
                Some(folder) => dsh_git::known_commits(folder, tips.values())?,
                // The host's git may not look into a parent's history.
                None => {
                    let first = sides::merger(&project)?.first_commit()?;
                    dsh_merge::tips(&source)?.into_values().chain(first).collect()
                }
            };
            Ok(tips.into_iter().filter(|(_, id)| !known.contains(id)).map(|(name, _)| name).collect())
        })
        .await
    }

    /// From paths in the sandbox. None means all.
    pub(crate) fn selection(&self, paths: &[String]) -> Result<Selection> {
        if paths.len() > MAX_PATHS {
            return Err(Fault::limit(format!("Name at most {MAX_PATHS} paths, or their folders.")));
        }
        let project = self.project()?;
        let place = |path: &String| -> Result<PathBuf> {
            dsh_history::relative(project, &project.sandbox_path(path)?)
                .ok_or_else(|| Fault::invalid(format!("{} is outside the workspace.", text::glimpse(path))))
        };
        Ok(if paths.is_empty() {
            Selection::All
        } else {
            Selection::Paths(paths.iter().map(place).collect::<Result<_>>()?)
        })
    }
}
