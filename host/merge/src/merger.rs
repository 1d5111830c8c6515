//! A merge from start to end. Its steps go into a journal before the first is taken, and the base moves in the same
//! transaction that ends the journal. So a merge that has a journal has not happened, and is taken back.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use dsh_base::{Fault, Result, files, ids};
use dsh_project::Project;
use serde::{Deserialize, Serialize};

use crate::Remark;
use crate::apply::{Applier, STAGING};
use crate::base::{Base, Shared};
use crate::changes::{self, Change, Differences};
use crate::plan::{Plan, Planner, Step, Steps};
use crate::rules::Rules;
use crate::selection::Selection;
use crate::side::{Role, Side};
use crate::store::{self, Amendment, Store};

const JOURNAL_MARK: &str = "journal";
const LAST_MARK: &str = "last";

/// Only one at a time works on a project's base.
pub struct Merger {
    pub(crate) store: Store,
    pub(crate) rules: Rules,
    _lock: File,
}

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub selection: Selection,
    /// Whether to go ahead in spite of conflicts, and leave both versions.
    pub markers: bool,
    pub dry_run: bool,
}

#[derive(Default)]
pub struct Outcome {
    /// The giver's changes that it is about.
    pub changes: Vec<Change>,
    /// What that comes to in the taker.
    pub written: Vec<Written>,
    pub conflicts: Vec<Remark>,
    pub left_out: Vec<Remark>,
    /// False for a dry run, and where conflicts have stopped it.
    pub is_done: bool,
}

pub struct Written {
    pub path: PathBuf,
    pub verb: &'static str,
}

/// Paths are kept as `OsString`s, since serde refuses a `PathBuf` that is not UTF-8.
#[derive(Serialize, Deserialize)]
struct Journal {
    taker: Role,
    staging: PathBuf,
    steps: Vec<(OsString, Step)>,
}

/// The last merge into the source.
#[derive(Serialize, Deserialize)]
struct Last {
    steps: Vec<(OsString, Step)>,
    former_base: Vec<(OsString, Option<Shared>)>,
}

impl Merger {
    /// `folder` is the project's. It waits for any other.
    pub fn open(folder: &Path, rules: Rules) -> Result<Self> {
        let lock = files::lock(&folder.join("base.lock"))?;
        Ok(Self { store: Store::open(folder)?, rules, _lock: lock })
    }

    /// Takes back a merge into this side that was cut off, if there is one.
    pub fn recover(&self, taker: &Side<'_>) -> Result<()> {
        let journal = self.store.mark::<Journal>(JOURNAL_MARK)?.filter(|journal| journal.taker == taker.role);
        let Some(Journal { staging, steps, .. }) = journal else { return Ok(()) };
        Applier { side: taker, store: &self.store, staging: &staging }
            .take_back(&with_paths(steps).collect())?;
        self.store.set_mark(JOURNAL_MARK, None::<Journal>)
    }

    pub(crate) fn differences(&self, side: &Side<'_>, base: &Base) -> Result<Differences> {
        let mut found = changes::find(side, base, &self.rules, &self.store)?;
        let stamp = |(entry, version): (_, String), shared: Option<Shared>| {
            shared.map(|it| if it.entry == entry { it.seen_in(side.role, &version) } else { it })
        };
        self.store.amend(std::mem::take(&mut found.unchanged), stamp).map(|_| found)
    }

    pub fn merge(&self, giver: &Side<'_>, taker: &Side<'_>, request: &Request) -> Result<Outcome> {
        let (mut outcome, steps) = self.store.atomically(|| {
            let base = self.store.base()?;
            let Differences { mut changes, .. } = self.differences(giver, &base)?;
            request.selection.narrow(&mut changes)?;
            let mut left_out = request.selection.hold_back(&mut changes, giver, taker)?;
            let mounted = changes.extract_if(.., |change| change.paths().any(|path| taker.is_mounted(path)));
            left_out.extend(
                mounted.map(|it| Remark::new(it.path, format!("it is in a mount of {}", taker.name()))),
            );

            let mut planner = Planner::new(giver, taker, &self.store);
            planner.note_unresolved(&changes, &base)?;
            let Plan { steps, conflicts } =
                planner.plan(&changes, || Ok(self.differences(taker, &base)?.changes))?;
            let is_done = !request.dry_run && (request.markers || conflicts.is_empty());
            for change in changes.iter().filter(|_| is_done) {
                change.after.map(|entry| self.store.keep(giver, &change.path, &entry)).transpose()?;
            }
            Ok((Outcome { changes, written: written(&steps), conflicts, left_out, is_done }, steps))
        })?;
        if outcome.is_done && !outcome.changes.is_empty() {
            let since =
                [giver, taker].iter().find(|it| it.role == Role::Project).and_then(|it| it.checkpoints);
            let shared = |entry| Shared::new(entry, since.map_or(0, |(_, next)| next));
            let gone = outcome.changes.iter().filter_map(|change| Some((change.from.clone()?, None)));
            let moves = gone.chain(outcome.changes.iter().map(|it| (it.path.clone(), it.after.map(shared))));
            self.carry_out(taker, &steps, moves.collect(), |former| {
                let last = Last { steps: with_names(steps.clone()), former_base: with_names(former) };
                if taker.role == Role::Source { self.store.set_mark(LAST_MARK, Some(last)) } else { Ok(()) }
            })?;
        }
        outcome.conflicts.sort_by(|one, other| one.path.cmp(&other.path));
        outcome.conflicts.dedup_by(|one, other| one.path == other.path);
        Ok(outcome)
    }

    /// Takes the last merge out of the source, as a merge of its reverse: what has been edited there since stays.
    pub fn undo(&self, project: &Side<'_>, source: &Side<'_>, request: &Request) -> Result<Outcome> {
        let last = self.store.mark(LAST_MARK)?;
        let Last { steps, former_base } =
            last.ok_or_else(|| Fault::not_found("There is no merge to take back."))?;
        let reverse =
            |(path, Step { before, after })| Change { path, from: None, before: after, after: before };
        let changes: Vec<Change> = with_paths(steps).map(reverse).collect();
        let planner = Planner::new(project, source, &self.store);
        let Plan { mut steps, conflicts } =
            self.store.atomically(|| planner.plan(&changes, || Ok(Vec::new())))?;
        for change in &changes {
            // What comes back as it was gets the very mode that it had.
            steps
                .get_mut(&change.path)
                .into_iter()
                .filter(|it| it.after == change.after)
                .for_each(|it| it.after = change.after);
        }
        let is_done = !request.dry_run && (request.markers || conflicts.is_empty());
        if is_done {
            let moves = with_paths(former_base).collect();
            self.carry_out(source, &steps, moves, |_| self.store.set_mark(LAST_MARK, None::<Last>))?;
        }
        Ok(Outcome { changes, written: written(&steps), conflicts, left_out: Vec::new(), is_done })
    }

    /// `conclude` gets what the base had, within the last transaction.
    fn carry_out(
        &self,
        taker: &Side<'_>,
        steps: &Steps,
        moves: Vec<Amendment>,
        conclude: impl FnOnce(Vec<Amendment>) -> Result<()>,
    ) -> Result<()> {
        let store = &self.store;
        let staging = PathBuf::from(format!("{STAGING}{}", ids::new_id()?));
        let begin = || {
            if store.mark::<Journal>(JOURNAL_MARK)?.is_some() {
                return Err(Fault::conflict("Another merge has just been cut off. Try again."));
            }
            for (path, step) in steps {
                step.before.map(|entry| store.keep(taker, path, &entry)).transpose()?;
            }
            let journal =
                Journal { taker: taker.role, staging: staging.clone(), steps: with_names(steps.clone()) };
            store.set_mark(JOURNAL_MARK, Some(journal))
        };
        let end = || {
            let former = store.amend(moves, |new, _| new)?;
            taker.checkpoints.map(|numbers| store.add_receipts(taker.role, numbers, &former)).transpose()?;
            conclude(former).and_then(|()| store.set_mark(JOURNAL_MARK, None::<Journal>))
        };
        let prefixed = |start: &str, fault: Fault| Fault { message: format!("{start} {fault}"), ..fault };
        store.atomically(begin).map_err(|fault| prefixed("Nothing was changed.", fault))?;
        let applied = Applier { side: taker, store, staging: &staging }.apply(steps);
        if let Err(fault) = applied.and_then(|()| store.atomically(end)) {
            return Err(match self.recover(taker) {
                Ok(()) => prefixed("Nothing was changed.", fault),
                Err(second) => prefixed(
                    &format!("{fault} Taking it back failed too, and the next merge or review tries again."),
                    second,
                ),
            });
        }
        let last = store.mark::<Last>(LAST_MARK)?;
        let undoable =
            last.iter().flat_map(|last| &last.steps).flat_map(|(_, step)| [step.before, step.after]);
        let former =
            last.iter().flat_map(|last| &last.former_base).map(|(_, shared)| shared.map(|it| it.entry));
        // It has happened, whether or not there is room to tidy up.
        let _ = store.sweep(undoable.chain(former).flatten());
        Ok(())
    }
}

/// The taker of a merge that has not ended, because it was cut off or is under way. `folder` is the project's.
pub fn interrupted(folder: &Path) -> Result<Option<Role>> {
    Ok(Store::open(folder)?.mark::<Journal>(JOURNAL_MARK)?.map(|journal| journal.taker))
}

/// Has the bases that a project shares, with its source and with its forks, go back where its files are about to.
/// Otherwise the next merge would take the restore for work, and undo the other side's changes too.
pub fn follow_restore(project: &Project, checkpoint: i64, paths: &HashSet<&Path>) -> Result<()> {
    let forks = project.forks().into_iter().map(|fork| (fork.folder(), Role::Source));
    let pairs = forks.chain([(project.folder(), Role::Project)]);
    for (folder, role) in pairs.filter(|(folder, _)| folder.join(store::FILE).exists()) {
        let store = Store::open(&folder)?;
        let mut earlier = store.base_before(role, checkpoint)?;
        earlier.retain(|path, _| paths.contains(path.as_path()));
        if !earlier.is_empty() {
            let numbers = project.open_database()?.checkpoint_numbers()?;
            store.atomically(|| store.add_receipts(role, numbers, &store.amend(earlier, |was, _| was)?))?;
        }
    }
    Ok(())
}

fn written(steps: &Steps) -> Vec<Written> {
    let verb = |step: &Step| match (step.before, step.after) {
        (None, _) => "created",
        (_, None) => "deleted",
        _ => "modified",
    };
    steps.iter().map(|(path, step)| Written { path: path.clone(), verb: verb(step) }).collect()
}

fn with_names<T>(all: impl IntoIterator<Item = (PathBuf, T)>) -> Vec<(OsString, T)> {
    all.into_iter().map(|(path, value)| (path.into(), value)).collect()
}

fn with_paths<T>(all: Vec<(OsString, T)>) -> impl Iterator<Item = (PathBuf, T)> {
    all.into_iter().map(|(name, value)| (name.into(), value))
}
