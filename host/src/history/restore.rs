//! Putting paths back as they were. Nothing is deleted or overwritten unless it has been saved.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use dsh_protocol::files::Kind;
use dsh_sandbox::workspace::{Edit, PIECE};
use serde::{Deserialize, Serialize};

use super::{Group, History, summary};
use crate::database::{Checkpoint, Content, Known, Net, State};
use crate::{Fault, Result, stored};

const CHANGED_SINCE: &str = "changed again since; name it in paths to restore it all the same";

/// What its owner needs in order to change what is in a folder.
const OPEN: u32 = 0o700;

/// `wit/checkpoints.wit` documents the fields.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Restoration {
    pub restored: u64,
    pub whole: bool,
    /// Each with the reason.
    pub exceptions: Vec<Group>,
    pub ended_tasks: Vec<(String, String)>,
    pub undo: Option<String>,
}

/// For each path, what is there and what should be.
pub struct Plan {
    steps: BTreeMap<PathBuf, (Option<Known>, Option<State>)>,
    exceptions: BTreeMap<PathBuf, String>,
}

impl Plan {
    /// All that it may change.
    pub fn paths(&self) -> HashSet<PathBuf> {
        self.steps.keys().flat_map(|path| path.ancestors()).map(Path::to_owned).collect()
    }
}

impl History {
    /// What is known must be up to date. `paths` are in the sandbox.
    pub fn plan(&self, checkpoint: &Checkpoint, paths: &[String]) -> Result<Plan> {
        let mut changes = self.database.changes_to_undo(checkpoint)?;
        let mut named = Vec::new();
        for path in paths {
            let inside = super::relative(&self.project, path).ok_or_else(|| {
                Fault::invalid(format!(
                    "{path} is outside the workspace, {}. Nothing was restored.",
                    self.project.workspace_path()
                ))
            })?;
            if !changes
                .range(inside.clone()..)
                .next()
                .is_some_and(|(changed, _)| changed.starts_with(&inside))
            {
                let when = if checkpoint.position.is_some() { "since" } else { "by the call of" };
                return Err(Fault::invalid(format!(
                    "{path} was not changed {when} {}. Nothing was restored.",
                    checkpoint.id()
                )));
            }
            named.push(inside);
        }
        changes.retain(|path, _| named.is_empty() || named.iter().any(|folder| path.starts_with(folder)));

        let is_forced = checkpoint.position.is_some() || !named.is_empty();
        let (mut steps, mut exceptions) = (BTreeMap::new(), BTreeMap::new());
        for (path, Net { before, after, interleaved }) in changes {
            let known = self.database.known(&path)?;
            let present = known.clone().map(|known| known.state);
            let omission = [&before, &present].into_iter().find_map(|state| state.as_ref()?.omission());
            if present == before || (!is_forced && before == after) {
                continue;
            } else if !is_forced && (interleaved || present != after) {
                exceptions.insert(path, CHANGED_SINCE.to_owned());
            } else if let Some(why) = omission {
                exceptions.insert(path, why.reason().to_owned());
            } else {
                steps.insert(path, (known, before));
            }
        }
        Ok(Plan { steps, exceptions })
    }

    /// A path that fails is reported, and the others go on. The caller saves what this changed.
    pub fn carry_out(&mut self, Plan { mut steps, mut exceptions }: Plan) -> Restoration {
        // The modes that folders are to have in the end. Until then they are open.
        let mut modes = BTreeMap::new();
        let mut attempt = |path: &Path, step: &mut dyn FnMut() -> Result<()>| {
            let Err(fault) = step() else { return true };
            // A folder that stays for the sake of what is in it needs no words of its own.
            if !exceptions.range(path.to_owned()..).next().is_some_and(|(other, _)| other.starts_with(path)) {
                exceptions.insert(path.to_owned(), fault.message.trim_end_matches('.').to_owned());
            }
            false
        };
        let in_the_way = |(present, wanted): &(Option<Known>, Option<State>)| {
            present.as_ref().is_some_and(|present| {
                wanted
                    .as_ref()
                    .is_none_or(|wanted| wanted.kind != present.state.kind || wanted.kind == Kind::Symlink)
            })
        };
        let doomed: Vec<PathBuf> =
            steps.iter().filter(|(_, step)| in_the_way(step)).map(|(path, _)| path.clone()).collect();
        for path in doomed.iter().rev() {
            let Some((present, _)) = steps.get_mut(path) else { continue };
            let present = present.take();
            if attempt(path, &mut || {
                self.reach(path, present.as_ref(), &mut modes).and_then(|()| self.edit(path, Edit::Remove))
            }) {
                modes.remove(path);
            } else {
                steps.remove(path);
            }
        }
        steps.retain(|path, (present, wanted)| {
            let Some(state) = wanted else { return true };
            let done = attempt(path, &mut || {
                self.reach(path, present.as_ref(), &mut modes).and_then(|()| self.put(path, state))
            });
            modes.extend((done && state.is_folder()).then(|| (path.clone(), state.mode)));
            done
        });
        for (path, mode) in modes.iter().rev() {
            attempt(path, &mut || self.edit(path, Edit::SetMode(*mode)));
        }

        self.doubt_everything();
        let exceptions = exceptions.into_iter().map(|(path, reason)| (path, false, reason)).collect();
        Restoration {
            restored: steps.len() as u64,
            exceptions: summary::group(&self.project, exceptions, "for several reasons"),
            ..Restoration::default()
        }
    }

    /// Readies a path for a change. Tasks and people go on writing, so it must still hold what was saved of it.
    fn reach(&self, path: &Path, known: Option<&Known>, modes: &mut BTreeMap<PathBuf, u32>) -> Result<()> {
        self.open_parents(path, modes)?;
        let Some(seen) = self.workspace.look(path).map_err(reason)? else { return Ok(()) };
        let pieces = || {
            let digest =
                |offset| self.workspace.read(path, &seen, offset).map(|piece| stored::digest(&piece));
            (0..seen.size)
                .step_by(PIECE as usize)
                .map(digest)
                .collect::<std::io::Result<_>>()
                .map(Content::Saved)
                .ok()
        };
        let is_saved = |known: &Known| {
            (!seen.stamp.is_empty() && known.stamp == seen.stamp)
                || pieces().as_ref() == Some(&known.state.content)
        };
        if seen.kind == Kind::Folder || known.is_some_and(is_saved) {
            Ok(())
        } else {
            Err(Fault::conflict("it was changed during the restore"))
        }
    }

    /// Makes the folders above a path, or opens them, and sees that none is a symlink.
    fn open_parents(&self, path: &Path, modes: &mut BTreeMap<PathBuf, u32>) -> Result<()> {
        let parents: Vec<&Path> =
            path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()).collect();
        for parent in parents.into_iter().rev() {
            match self.workspace.look(parent).map_err(reason)? {
                None => self.edit(parent, Edit::MakeFolder)?,
                Some(seen) if seen.kind != Kind::Folder => {
                    return Err(Fault::conflict(format!("{} is no longer a folder", parent.display())));
                }
                Some(seen) if seen.mode & OPEN != OPEN => {
                    modes.entry(parent.to_owned()).or_insert(seen.mode);
                    self.edit(parent, Edit::SetMode(seen.mode | OPEN))?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    fn put(&self, path: &Path, state: &State) -> Result<()> {
        let Content::Saved(pieces) = &state.content else { return Ok(()) };
        // All of it must be sound before any of it is written.
        let first = pieces.first().map(|digest| self.contents.get(digest)).transpose()?.unwrap_or_default();
        pieces.iter().skip(1).try_for_each(|digest| self.contents.get(digest).map(drop))?;
        match (state.kind, self.workspace.look(path).map_err(reason)?) {
            (kind, Some(seen)) if seen.kind != kind => {
                return Err(Fault::conflict("something else was put there meanwhile"));
            }
            (Kind::Folder, Some(_)) => return Ok(()),
            (Kind::Folder, None) => return self.edit(path, Edit::MakeFolder),
            (Kind::Symlink, _) => return self.edit(path, Edit::Link(&first)),
            // In place, so that it keeps its owner. One with other names may share them with files that are not to change.
            (_, Some(seen)) if seen.linked || seen.mode & 0o200 == 0 => self.edit(path, Edit::Remove)?,
            _ => {}
        }
        match self.workspace.edit(path, Edit::Write(&first)) {
            // Root in the sandbox may have made it, in a folder that is ours.
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                self.edit(path, Edit::Remove).and_then(|()| self.edit(path, Edit::Write(&first)))?;
            }
            written => written.map_err(reason)?,
        }
        pieces
            .iter()
            .skip(1)
            .try_for_each(|digest| self.edit(path, Edit::Append(&self.contents.get(digest)?)))?;
        self.edit(path, Edit::SetMode(state.mode))
    }

    fn edit(&self, path: &Path, edit: Edit<'_>) -> Result<()> {
        self.workspace.edit(path, edit).map_err(reason)
    }
}

fn reason(error: std::io::Error) -> Fault {
    match error.kind() {
        std::io::ErrorKind::DirectoryNotEmpty => Fault::conflict("it holds files from other calls"),
        _ => Fault::failed(dsh_protocol::reason(&error)),
    }
}
