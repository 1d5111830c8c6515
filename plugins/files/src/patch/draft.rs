//! The files as a patch has left them so far, and the changes that it takes to make them so.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use dsh_sdk::files::{Action, Change, Contents, Expect, Info, Kind, MAX_BYTES, SYMLINK_MODE};
use dsh_sdk::{Error, ErrorKind, Result};

const MAX_FILES: usize = 1000;

/// The files as they are before the patch.
pub trait Disk {
    fn stat(&self, path: &str) -> Result<Info>;
    fn read(&self, path: &str) -> Result<Contents>;
    fn read_link(&self, path: &str) -> Result<Option<String>>;

    fn explain_absence(&self, _path: &str, error: Error) -> Error {
        error
    }
}

#[derive(Clone, PartialEq)]
pub struct File {
    /// A symlink's is its target.
    pub data: Vec<u8>,
    /// 0 leaves it to the sandbox.
    pub mode: u32,
}

/// What a section needs of a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// Only whether it exists, so a file of any size can be deleted. Its draft has no data, whoever opens it next.
    Presence,
    /// What is at this very name.
    Entry,
    /// The content, to change in place: any name for the same file will do.
    SharedContent,
}

enum Original {
    Absent,
    Folder,
    File { file: File, version: Option<String>, has_data: bool },
}

pub struct Draft {
    path: String,
    original: Original,
    pub now: Option<File>,
    /// Whether an emptied folder above it goes too, as under git.
    pub prunes: bool,
}

pub struct Drafts<'a, D> {
    pub disk: &'a D,
    all: Vec<Draft>,
    by_spelling: BTreeMap<String, usize>,
    by_real_path: HashMap<String, usize>,
    bytes_read: u64,
}

impl File {
    pub fn is_symlink(&self) -> bool {
        self.mode == SYMLINK_MODE
    }
}

impl Draft {
    pub fn was_folder(&self) -> bool {
        matches!(self.original, Original::Folder)
    }

    fn changes(self) -> Vec<Change> {
        let change = |expect, action, mode| Change { path: self.path.clone(), expect, action, mode };
        let create = |file: File| {
            change(Expect::Absent, Action::Write(file.data), Some(file.mode).filter(|it| *it != 0))
        };
        let Original::File { file: old, version, has_data } = self.original else {
            return self.now.map(create).into_iter().collect();
        };
        let expect = version.map_or(Expect::Anything, Expect::Version);
        match self.now {
            Some(new) if has_data && new == old => Vec::new(),
            Some(new) if !new.is_symlink() && !old.is_symlink() => {
                vec![change(
                    expect,
                    Action::Write(new.data),
                    Some(new.mode).filter(|it| *it != old.mode && *it != 0),
                )]
            }
            new => [change(expect, Action::Delete, None)].into_iter().chain(new.map(create)).collect(),
        }
    }
}

impl<'a, D: Disk> Drafts<'a, D> {
    pub fn new(disk: &'a D) -> Self {
        Self {
            disk,
            all: Vec::new(),
            by_spelling: BTreeMap::new(),
            by_real_path: HashMap::new(),
            bytes_read: 0,
        }
    }

    pub fn open(&mut self, path: &str, need: Need) -> Result<&mut Draft> {
        let spelling = spelling(path);
        if let Some(&index) = self.by_spelling.get(&spelling) {
            return Ok(&mut self.all[index]);
        }
        if self.all.len() == 2 * MAX_FILES || self.bytes_read > 4 * MAX_BYTES {
            let message = format!("A patch covers at most {MAX_FILES} files and 32 MiB. Send it in parts.");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let (original, real_path) =
            if self.is_below_a_file(&spelling) { (Original::Absent, None) } else { self.load(path, need)? };
        let alias = real_path.as_ref().and_then(|real_path| self.by_real_path.get(real_path)).copied();
        if let Some(index) =
            alias.filter(|index| need == Need::SharedContent && self.all[*index].now.is_some())
        {
            return Ok(&mut self.all[index]);
        }
        let now = match &original {
            Original::File { file, .. } => Some(file.clone()),
            Original::Absent | Original::Folder => None,
        };
        self.bytes_read += now.as_ref().map_or(0, |file| file.data.len() as u64);
        self.by_real_path
            .extend(real_path.filter(|_| need != Need::Presence).map(|path| (path, self.all.len())));
        self.by_spelling.insert(spelling, self.all.len());
        Ok(self.all.push_mut(Draft { path: path.to_owned(), original, now, prunes: false }))
    }

    /// One that the patch has met. The disk could only say that it is no folder.
    fn is_below_a_file(&self, spelling: &str) -> bool {
        let was_file = |index: &usize| matches!(self.all[*index].original, Original::File { .. });
        folders_of(spelling).any(|folder| self.by_spelling.get(folder).is_some_and(was_file))
    }

    fn load(&self, path: &str, need: Need) -> Result<(Original, Option<String>)> {
        if need != Need::SharedContent
            && let Some(target) = self.disk.read_link(path)?
        {
            let file = File { data: target.into(), mode: SYMLINK_MODE };
            return Ok((Original::File { file, version: None, has_data: true }, None));
        }
        let found = match need {
            Need::Presence => self.disk.stat(path).map(|info| Contents { info, data: Vec::new() }),
            Need::Entry | Need::SharedContent => self.disk.read(path),
        };
        let has_data = need != Need::Presence;
        match found {
            Ok(found) if found.info.kind == Kind::Folder => Ok((Original::Folder, None)),
            Ok(Contents { info, data }) => Ok((
                Original::File {
                    file: File { data, mode: info.mode },
                    version: Some(info.version),
                    has_data,
                },
                Some(info.path),
            )),
            Err(error) if error.kind == ErrorKind::NotFound => Ok((Original::Absent, None)),
            Err(error) => Err(error),
        }
    }

    /// Each expects its file to be as the disk showed it.
    pub fn into_changes(self) -> Result<Vec<Change>> {
        let exists = |spelling: &str| {
            self.by_spelling.get(spelling).is_some_and(|index| self.all[*index].now.is_some())
        };
        let mut emptied = BTreeSet::new();
        for (spelling, draft) in
            self.by_spelling.iter().map(|(spelling, index)| (spelling, &self.all[*index]))
        {
            // The commit would take this for another writer's doing, and be tried again and again.
            if let Some(both) = folders_of(spelling).find(|folder| draft.now.is_some() && exists(folder)) {
                return Err(Error::invalid(format!(
                    "The patch needs {both} to be both a file and a folder."
                )));
            }
            if draft.now.is_none() && matches!(draft.original, Original::File { .. }) {
                let is_plain =
                    !spelling.starts_with(['/', '~']) && !spelling.split('/').any(|name| name == "..");
                let prunes = (draft.prunes && is_plain) || folders_of(spelling).any(exists);
                emptied.extend(folders_of(spelling).filter(|_| prunes).map(|folder| format!("{folder}/")));
            }
        }
        let prune = |path| Change { path, expect: Expect::Anything, action: Action::Delete, mode: None };
        Ok(self.all.into_iter().flat_map(Draft::changes).chain(emptied.into_iter().map(prune)).collect())
    }
}

/// Without `./` and doubled slashes. `..` is left to the sandbox, since its meaning depends on symlinks.
pub fn spelling(path: &str) -> String {
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let start = ["/", "./~"].into_iter().find(|start| path.starts_with(start)).unwrap_or_default();
    format!("{}{}", start.trim_end_matches('~'), names.join("/"))
}

fn folders_of(spelling: &str) -> impl Iterator<Item = &str> {
    spelling.match_indices('/').map(|(at, _)| &spelling[..at]).filter(|folder| !matches!(*folder, "" | "."))
}
