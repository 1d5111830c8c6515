//! Plays a patch's sections on drafts of the files.
//!
//! The sections of one git commit all speak of the files as they were before it, so two files can swap their names,
//! and a file can become a folder. They form a step, which takes effect as a whole. Any other section is a step by
//! itself.

use std::collections::HashSet;

use dsh_sdk::files::{Change, MAX_BYTES, SYMLINK_MODE};
use dsh_sdk::{Error, ErrorKind, Result};

use super::apply::apply;
use super::draft::{Disk, Drafts, File, Need, spelling};
use super::{Operation, Section};
use crate::text::Document;

/// Every section works on its whole file, so one file named a thousand times would cost a thousand copies.
const MAX_WORK_BYTES: u64 = 16 * MAX_BYTES;

/// The changes that `sections` make, each expecting its file to be as `disk` showed it.
pub fn plan(sections: &[Section], disk: &impl Disk) -> Result<Vec<Change>> {
    let copies = sections.iter().filter(|section| matches!(section.operation, Operation::Copy { .. }));
    let copied = copies.map(|section| spelling(&section.path)).collect();
    let mut planner = Planner { drafts: Drafts::new(disk), copied, step: Step::default(), work_bytes: 0 };
    for section in sections {
        if !planner.continues_step(section) {
            planner.end_step()?;
        }
        planner.step.commit = section.commit;
        planner.play(section)?;
    }
    planner.end_step()?;
    planner.drafts.into_changes()
}

struct Planner<'a, D> {
    drafts: Drafts<'a, D>,
    /// The spellings of what is copied from. Only a copy can read a file that its own step deletes.
    copied: HashSet<String>,
    step: Step,
    work_bytes: u64,
}

#[derive(Default)]
struct Step {
    commit: Option<usize>,
    removals: Vec<String>,
    updates: Vec<(String, File)>,
    creations: Vec<(String, File)>,
    /// The spellings of what is updated, added or deleted in place, and of what is moved or copied to.
    changed: HashSet<String>,
    arrived: HashSet<String>,
}

impl<D: Disk> Planner<'_, D> {
    /// Diffs that were simply put one after another show their seams by touching a file twice.
    fn continues_step(&mut self, section: &Section) -> bool {
        let path = spelling(&section.path);
        let is_changed = self.step.changed.contains(&path);
        let has_arrived = self.step.arrived.contains(&path);
        let mut was_there =
            || self.drafts.open(&section.path, Need::Entry).is_ok_and(|draft| draft.now.is_some());
        let is_apart = match section.operation {
            Operation::Add => true,
            Operation::Update | Operation::Delete => !is_changed && !has_arrived,
            Operation::Move { .. } => !is_changed && (!has_arrived || was_there()),
            Operation::Copy { .. } => !(is_changed || has_arrived) || was_there(),
        };
        section.commit.is_some() && section.commit == self.step.commit && is_apart
    }

    fn play(&mut self, section: &Section) -> Result<()> {
        let Section { path, operation, mode, hunks, .. } = section;
        let old = self.source(section)?;
        self.work_bytes += old.data.len() as u64;
        if self.work_bytes > MAX_WORK_BYTES {
            let message =
                format!("The patch names {path} too often. Put each file's hunks under one header.");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let data = if hunks.is_empty() { old.data } else { apply(path, &old.data, hunks)? };
        let new = File { data, mode: mode.unwrap_or(old.mode) };
        let step = &mut self.step;
        match operation {
            Operation::Add => step.creations.push((path.clone(), new)),
            Operation::Update => step.updates.push((path.clone(), new)),
            Operation::Delete
                if !hunks.is_empty() && !Document::decode(&new.data).text.trim_ascii().is_empty() =>
            {
                return Err(Error::invalid(format!(
                    "{path} has more lines than the patch deletes. List them all, or none."
                )));
            }
            Operation::Delete => step.removals.push(path.clone()),
            Operation::Move { to } | Operation::Copy { to } => {
                step.removals.extend(matches!(operation, Operation::Move { .. }).then(|| path.clone()));
                step.creations.push((to.clone(), new));
                step.arrived.insert(spelling(to));
                return Ok(());
            }
        }
        step.changed.insert(spelling(path));
        Ok(())
    }

    /// What a section starts from.
    fn source(&mut self, section: &Section) -> Result<File> {
        let Section { path, operation, hunks, is_symlink, .. } = section;
        let nothing = File { data: Vec::new(), mode: 0 };
        let need = match operation {
            Operation::Add => return Ok(nothing),
            Operation::Delete if hunks.is_empty() && !self.copied.contains(&spelling(path)) => Need::Presence,
            Operation::Update if !is_symlink => Need::SharedContent,
            _ => Need::Entry,
        };
        let draft = self.drafts.open(path, need)?;
        match &draft.now {
            Some(file) if *is_symlink && file.mode != SYMLINK_MODE => {
                Err(Error::invalid(format!("The patch takes {path} for a symlink, but it is a file.")))
            }
            Some(file) if file.is_symlink() && !is_symlink && !hunks.is_empty() => {
                Err(Error::invalid(format!(
                    "{path} is a symlink. Move or delete it with no lines, and change the file that it leads to."
                )))
            }
            Some(file) => Ok(file.clone()),
            None if draft.was_folder() => {
                Err(Error::invalid(format!("{path} is a folder, and a patch changes only files.")))
            }
            None if *operation == Operation::Update && starts_from_nothing(section) => Ok(nothing),
            None => {
                let message = match operation {
                    Operation::Delete => format!("Cannot delete {path}: it does not exist."),
                    _ => format!("{path} does not exist. Check the path, or add it as a new file."),
                };
                Err(self.drafts.disk.explain_absence(path, Error::new(ErrorKind::NotFound, message)))
            }
        }
    }

    fn end_step(&mut self) -> Result<()> {
        let step = std::mem::take(&mut self.step);
        for (path, file) in step.updates {
            self.drafts.open(&path, Need::SharedContent)?.now = Some(file);
        }
        for path in step.removals {
            let draft = self.drafts.open(&path, Need::Presence)?;
            draft.now = None;
            draft.prunes = step.commit.is_some();
        }
        for (path, file) in step.creations {
            let draft = self.drafts.open(&path, Need::Presence)?;
            if draft.now.replace(file).is_some() {
                return Err(Error::invalid(format!(
                    "{path} already exists. Update it instead, or delete it earlier in the patch."
                )));
            }
        }
        Ok(())
    }
}

/// `@@ -0,0 +1,2 @@` under ordinary labels is how `diff -N` adds a file.
fn starts_from_nothing(section: &Section) -> bool {
    let [hunk] = &section.hunks[..] else { return false };
    hunk.numbers.is_some_and(|numbers| numbers.start == 0 && numbers.counts.0 == 0)
}
