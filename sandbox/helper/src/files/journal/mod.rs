//! Makes several file changes all or nothing, even if the helper is killed among them.
//!
//! The steps are written to one file, whose name is the commit's phase:
//!
//! | Name | Meanwhile | Recovery |
//! |---|---|---|
//! | `staging` | new content is written beside its target | remove it |
//! | `applying` | targets change, and the old content is kept | put the old content back |
//! | `done` | the old content is removed | finish that |
//!
//! One file that is renamed into place is whole or absent by itself. For that, the usual case, the file
//! `scratch` only names the new content, up to a NUL, so that recovery can remove it.

mod step;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use dsh_protocol::Fault;
use serde::{Deserialize, Serialize};

use step::Placed;
pub use step::{Method, Step};

const STAGING: &str = "staging";
const APPLYING: &str = "applying";
const DONE: &str = "done";
const SCRATCH: &str = "scratch";

/// Called between any two effects, for tests to stop at.
type KillPoint<'a> = &'a mut dyn FnMut() -> Result<(), Fault>;

#[derive(Clone)]
pub struct Journal {
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Record<Steps> {
    /// Keeps the names of scratch files apart from those of a project that shares the folder.
    tag: String,
    steps: Steps,
}

impl Journal {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn run(&self, steps: &[Step<'_>]) -> Result<(), Fault> {
        let result = match steps {
            [Step { method: Method::Create | Method::Replace, .. }] => {
                let Err(fault) = self.swap(steps, &mut || Ok(())) else { return Ok(()) };
                Err(fault)
            }
            _ => self.attempt(steps, &mut || Ok(())),
        };
        match (result, self.recover()) {
            (Err(fault), Err(stuck)) => {
                Err(Fault::failed(format!("{fault} Undoing the rest failed too: {stuck}")))
            }
            (result, _) => result,
        }
    }

    /// Creates or replaces one file.
    fn swap(&self, only: &[Step<'_>], kill_point: KillPoint<'_>) -> Result<(), Fault> {
        let placed = &self.place(&new_tag(), only)[0];
        // Writing over the last name is far cheaper than making a file or cutting one.
        let note =
            OpenOptions::new().write(true).create(true).truncate(false).open(self.folder.join(SCRATCH));
        let name = [placed.staged.as_os_str().as_bytes(), b"\0"].concat();
        note.and_then(|mut note| note.write_all(&name)).map_err(journal_fault)?;
        placed.stage().map_err(|error| placed.fault(&error))?;
        kill_point()?;
        match placed.step.method {
            Method::Replace => fs::rename(&placed.staged, &placed.step.path),
            _ => placed.apply(),
        }
        .map_err(|error| placed.fault(&error))
    }

    /// Goes as far as `done`.
    fn attempt(&self, steps: &[Step<'_>], kill_point: KillPoint<'_>) -> Result<(), Fault> {
        let record = Record { tag: new_tag(), steps };
        let json = serde_json::to_vec(&record).map_err(io::Error::from).map_err(journal_fault)?;
        fs::write(self.folder.join(STAGING), json).map_err(journal_fault)?;
        let placed = self.place(&record.tag, steps);
        for (work, from, to) in
            [(Placed::stage as fn(&_) -> _, STAGING, APPLYING), (Placed::apply, APPLYING, DONE)]
        {
            for each in &placed {
                kill_point()?;
                work(each).map_err(|error| each.fault(&error))?;
            }
            kill_point()?;
            self.advance(from, to).map_err(journal_fault)?;
        }
        kill_point()
    }

    /// Brings the last commit, however far it got, to all or nothing, and clears the journal.
    pub fn recover(&self) -> Result<(), Fault> {
        let scratch = fs::read(self.folder.join(SCRATCH)).unwrap_or_default();
        if let Some(end) = scratch.iter().position(|&byte| byte == 0)
            && scratch[..end].ends_with(b"-0.new")
        {
            let _ = fs::remove_file(OsStr::from_bytes(&scratch[..end]));
        }
        // It may be from a time when the sandbox had another user, and then this one could not write to it.
        let _ = fs::remove_file(self.folder.join(SCRATCH));
        let stored = |phase| Some((phase, fs::read(self.folder.join(phase)).ok()?));
        let Some((mut phase, json)) = [DONE, APPLYING, STAGING].into_iter().find_map(stored) else {
            return Ok(());
        };
        // A record that is cut short was never acted on.
        let record =
            serde_json::from_slice(&json).unwrap_or(Record { tag: String::new(), steps: Vec::new() });
        let mut placed = self.place(&record.tag, &record.steps);
        let mut result = Ok(());
        if phase == APPLYING {
            // What cannot be put back keeps its backup.
            placed.reverse();
            placed.retain(|each| {
                let undone = each.undo().map_err(|error| each.fault(&error).message);
                let place = if each.step.method == Method::Rename { &each.step.path } else { &each.backup };
                let kept = |why| Fault::failed(format!("{why} The old content is in {}.", place.display()));
                undone.map_err(|why| result = Err(kept(why))).is_ok()
            });
            placed.reverse();
            phase = if self.advance(APPLYING, STAGING).is_ok() { STAGING } else { APPLYING };
        }
        placed.iter().rev().for_each(|each| each.tidy(phase == DONE));
        let _ = fs::remove_file(self.folder.join(phase));
        result
    }

    fn advance(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.folder.join(from), self.folder.join(to))
    }

    fn place<'a>(&self, tag: &str, steps: &'a [Step<'a>]) -> Vec<Placed<'a>> {
        let place = |(index, step): (usize, &'a Step<'a>)| {
            let name = |suffix| format!(".dsh-{tag}-{index}.{suffix}");
            let backup = match step.method {
                Method::Overwrite => self.folder.join(name("old")),
                _ => step.path.with_file_name(name("old")),
            };
            let staged = step.beside.as_ref().unwrap_or(&step.path).with_file_name(name("new"));
            Placed { step, staged, backup }
        };
        steps.iter().enumerate().map(place).collect()
    }
}

fn new_tag() -> String {
    format!("{:x}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos())
}

fn journal_fault(error: io::Error) -> Fault {
    Fault::io("Cannot write the sandbox's journal", &error)
}
