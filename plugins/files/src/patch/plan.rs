//! Plays a patch's sections in order on drafts of the files, and yields one change for each file.

use std::collections::BTreeSet;
use std::path::Path;

use dsh_sdk::files::{Action, Change, Contents, Expect, Info, Kind};
use dsh_sdk::{Error, ErrorKind, Result};

use super::apply::apply;
use super::{Operation, Section};
use crate::text::Document;

/// The files as they are before the patch.
pub trait Disk {
    fn stat(&self, path: &str) -> Result<Info>;
    fn read(&self, path: &str) -> Result<Contents>;
}

/// The changes that `sections` make, each expecting its file to be as `disk` showed it.
pub fn plan(sections: &[Section], disk: &impl Disk) -> Result<Vec<Change>> {
    let mut drafts = Drafts { disk, drafts: Vec::new() };
    sections.iter().try_for_each(|section| drafts.play(section))?;
    // The commit would take this for another writer's doing, and be tried again and again.
    let files: BTreeSet<&Path> =
        drafts.drafts.iter().filter(|draft| draft.exists()).map(|draft| Path::new(&draft.path)).collect();
    if let Some(both) =
        files.iter().flat_map(|file| file.ancestors().skip(1)).find(|folder| files.contains(folder))
    {
        return Err(Error::invalid(format!(
            "The patch needs {} to be both a file and a folder.",
            both.display()
        )));
    }
    Ok(drafts.drafts.into_iter().filter_map(Draft::into_change).collect())
}

/// One path, as the sections so far have left it.
struct Draft {
    path: String,
    /// What was there at first. Its data is empty if no section needed it.
    original: Option<Contents>,
    content: Content,
    /// Permission bits to set.
    mode: Option<u32>,
}

enum Content {
    Absent,
    Original,
    Written(Vec<u8>),
}

impl Draft {
    fn bytes(&self) -> Result<&[u8]> {
        match (&self.content, &self.original) {
            (Content::Written(data), _) | (Content::Original, Some(Contents { data, .. })) => Ok(data),
            _ => Err(Error::new(
                ErrorKind::NotFound,
                format!("{} does not exist. Check the path, or add it as a new file.", self.path),
            )),
        }
    }

    fn exists(&self) -> bool {
        !matches!(self.content, Content::Absent)
    }

    fn info(&self) -> Option<&Info> {
        self.original.as_ref().map(|original| &original.info)
    }

    fn write(&mut self, bytes: Vec<u8>, mode: Option<u32>) {
        let unchanged = matches!(self.content, Content::Original)
            && mode.is_none()
            && self.original.as_ref().is_some_and(|original| original.data == bytes);
        if !unchanged {
            self.content = Content::Written(bytes);
            self.mode = mode.or(self.mode);
        }
    }

    fn into_change(self) -> Option<Change> {
        let (action, mode) = match self.content {
            Content::Written(bytes) => (Action::Write(bytes), self.mode),
            Content::Absent if self.original.is_some() => (Action::Delete, None),
            Content::Absent | Content::Original => return None,
        };
        let expect = self.original.map_or(Expect::Absent, |original| Expect::Version(original.info.version));
        Some(Change { path: self.path, expect, action, mode })
    }
}

/// What a section needs of a path.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// Only whether it exists, so a file of any size can be deleted.
    Presence,
    Content,
    /// Its content, to change in place: any name for the same file will do.
    SharedContent,
}

struct Drafts<'a, D> {
    disk: &'a D,
    drafts: Vec<Draft>,
}

impl<D: Disk> Drafts<'_, D> {
    fn play(&mut self, section: &Section) -> Result<()> {
        let Section { path, operation, mode, hunks } = section;
        match operation {
            Operation::Add => self.create(path, apply(path, b"", hunks)?, *mode),
            Operation::Delete => self.delete(section),
            Operation::Update => {
                let draft = self.open(path, Need::SharedContent)?;
                let before =
                    if !draft.exists() && starts_from_nothing(section) { b"" } else { draft.bytes()? };
                draft.write(apply(path, before, hunks)?, *mode);
                Ok(())
            }
            Operation::Move { to } => {
                let draft = self.open(path, Need::Content)?;
                let bytes = apply(path, draft.bytes()?, hunks)?;
                let mode = mode.or(draft.mode.take()).or(draft.info().map(|info| info.mode));
                draft.content = Content::Absent;
                self.create(to, bytes, mode)
            }
            Operation::Copy { to } => {
                // Git describes a copy by the source as it was before the whole patch.
                let source = self.disk.read(path)?;
                self.create(to, apply(path, &source.data, hunks)?, mode.or(Some(source.info.mode)))
            }
        }
    }

    fn create(&mut self, path: &str, bytes: Vec<u8>, mode: Option<u32>) -> Result<()> {
        let draft = self.open(path, Need::Presence)?;
        if draft.exists() {
            return Err(Error::invalid(format!(
                "{path} already exists. Update it instead, or delete it earlier in the patch."
            )));
        }
        draft.write(bytes, mode);
        Ok(())
    }

    fn delete(&mut self, Section { path, hunks, .. }: &Section) -> Result<()> {
        let draft = self.open(path, if hunks.is_empty() { Need::Presence } else { Need::Content })?;
        if !draft.exists() {
            return Err(Error::new(ErrorKind::NotFound, format!("Cannot delete {path}: it does not exist.")));
        }
        if !hunks.is_empty()
            && !Document::decode(&apply(path, draft.bytes()?, hunks)?).text.trim_ascii().is_empty()
        {
            return Err(Error::invalid(format!(
                "{path} has more lines than the patch deletes. List them all, or none."
            )));
        }
        (draft.content, draft.mode) = (Content::Absent, None);
        Ok(())
    }

    fn open(&mut self, path: &str, need: Need) -> Result<&mut Draft> {
        if let Some(index) = self.drafts.iter().position(|draft| same_spelling(&draft.path, path)) {
            return Ok(&mut self.drafts[index]);
        }
        let original = self.load(path, need)?;
        let real_path =
            original.as_ref().filter(|_| need == Need::SharedContent).map(|found| &found.info.path);
        let is_alias =
            |draft: &Draft| draft.exists() && draft.info().is_some_and(|info| Some(&info.path) == real_path);
        if let Some(index) = self.drafts.iter().position(is_alias) {
            return Ok(&mut self.drafts[index]);
        }
        let content = if original.is_some() { Content::Original } else { Content::Absent };
        Ok(self.drafts.push_mut(Draft { path: path.to_owned(), original, content, mode: None }))
    }

    fn load(&self, path: &str, need: Need) -> Result<Option<Contents>> {
        let found = match need {
            Need::Presence => self.disk.stat(path).map(|info| Contents { info, data: Vec::new() }),
            Need::Content | Need::SharedContent => self.disk.read(path),
        };
        match found {
            Ok(found) if found.info.kind == Kind::Folder => {
                Err(Error::invalid(format!("{path} is a folder, and a patch changes only files.")))
            }
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }
}

/// `@@ -0,0 +1,2 @@` under ordinary labels is how `diff -N` adds a file.
fn starts_from_nothing(section: &Section) -> bool {
    let [hunk] = &section.hunks[..] else { return false };
    hunk.numbers.is_some_and(|numbers| numbers.start == 0 && numbers.counts.0 == 0)
}

/// Whether two paths differ only by `./` and doubled slashes. `..` is left to the sandbox, since
/// its meaning depends on symlinks.
fn same_spelling(a: &str, b: &str) -> bool {
    let is_name = |part: &&str| !matches!(*part, "" | ".");
    a.starts_with('/') == b.starts_with('/')
        && a.rsplit('/').filter(is_name).eq(b.rsplit('/').filter(is_name))
}
