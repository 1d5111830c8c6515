//! Keeping a git directory and the sandbox's copy of it in step. Each side is compared with how it was after the last
//! pass. All that the person has changed goes to the copy, and of the agent's changes what the [rules](crate::rules)
//! let pass. Where both have changed one thing, the person's stands.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dsh_base::files::{self, About};
use dsh_base::versioned::Versioned;
use dsh_base::{Result, text};
use serde::{Deserialize, Serialize};

use crate::config::{Config, Values};
use crate::guard::{COPY, Guard, Repository};
use crate::index;
use crate::refs::{self, Refs};
use crate::rules::{self, Passage};
use crate::side::Side;

/// With this, git in the sandbox deletes no object. It cannot know which ones the person has just made, or holds
/// elsewhere.
const KEEPS_OBJECTS: &str = "extensions.preciousobjects";

pub struct Mirror {
    repository: Repository,
    /// Has the copy and [`Base`].
    folder: PathBuf,
    /// What is mounted over the copy, or mirrored by itself.
    skipped: Vec<PathBuf>,
    /// The work trees whose git directories are guarded.
    guarded: BTreeSet<PathBuf>,
    host: Side,
    copy: Side,
    is_due: bool,
}

/// `base.json`: both sides after the last pass. Each pair is the host's, then the copy's.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
struct Base {
    files: BTreeMap<PathBuf, [Option<String>; 2]>,
    /// These two are by the folder of the git directory or submodule that has them.
    refs: BTreeMap<PathBuf, Refs>,
    settings: BTreeMap<PathBuf, [Values; 2]>,
}

impl Versioned for Base {
    const VERSION: u32 = 1;
}

/// What the agent should hear of a pass.
#[derive(Default)]
pub struct Report {
    pub held_back: BTreeSet<String>,
    pub overruled: BTreeSet<String>,
}

type Survey = BTreeMap<PathBuf, String>;

struct Pass<'a> {
    mirror: &'a Mirror,
    base: &'a mut Base,
    on_host: &'a Survey,
    in_copy: &'a Survey,
    /// The git directory itself, and those of submodules that are mirrored with it.
    roots: BTreeSet<PathBuf>,
    report: &'a mut Report,
    /// The first thing that could not be done. The rest goes on, and the next pass tries again.
    failure: io::Result<()>,
}

impl Mirror {
    pub fn open(guard: &Guard, repository: &Repository, folder: PathBuf) -> Result<Self> {
        let path = &repository.git_dir;
        let inner = guard.repositories.iter().filter_map(|other| other.git_dir.strip_prefix(path).ok());
        let inner: Vec<_> = inner.filter(|inner| inner.file_name().is_some()).map(Path::to_owned).collect();
        let copy = folder.join(COPY);
        for needed in
            repository.shared.iter().chain(&inner).cloned().chain(["objects/info", "refs"].map(PathBuf::from))
        {
            std::fs::create_dir_all(&copy)
                .and_then(|()| Side::open(&copy)?.make_folder(&needed))
                .about(&copy)?;
        }
        Ok(Self {
            repository: repository.clone(),
            skipped: [inner, repository.shared.clone()].concat(),
            guarded: guard.repositories.iter().filter_map(|it| it.work_tree.clone()).collect(),
            host: Side::open(path).about(path)?,
            copy: Side::open(&copy).about(&copy)?,
            folder,
            is_due: true,
        })
    }

    /// It does not block.
    pub fn is_due(&mut self) -> bool {
        self.is_due |= self.host.take_changes() | self.copy.take_changes();
        self.is_due
    }

    pub fn run(&mut self, report: &mut Report) -> Result<()> {
        if !self.is_due() {
            return Ok(());
        }
        let _only_one = files::lock(&self.folder.join("mirror.lock"))?;
        let path = self.folder.join("base.json");
        let before = Base::load(&path)?.unwrap_or_default();
        let mut base = before.clone();
        let passed = self.pass(&mut base, report);
        if base != before {
            base.save(&path)?;
        }
        self.is_due = passed.is_err();
        match passed {
            // Git is at work there.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            passed => passed.about(&self.repository.git_dir),
        }
    }

    fn pass(&mut self, base: &mut Base, report: &mut Report) -> io::Result<()> {
        self.host.keep_open(Path::new("objects"))?;
        // The copy's own `objects/info` is mounted over the shared one.
        let skips = |path: &Path| {
            path != Path::new("objects")
                && !path.starts_with("objects/info")
                && self.skipped.iter().any(|folder| path.starts_with(folder))
        };
        let on_host = self.host.survey(&skips)?;
        let in_copy = self.copy.survey(&skips)?;
        let roots = roots(&on_host, &in_copy, base);
        let mut pass =
            Pass { mirror: self, base, on_host: &on_host, in_copy: &in_copy, roots, report, failure: Ok(()) };
        // Objects come before what refers to them.
        pass.files(true);
        for root in pass.roots.clone() {
            let done = pass.settings(&root).and(pass.refs(&root));
            pass.note(done);
        }
        pass.files(false);
        pass.failure
    }
}

/// A submodule's git directory is known by its `HEAD` and `config`. One inside another's own files is none.
fn roots(on_host: &Survey, in_copy: &Survey, base: &Base) -> BTreeSet<PathBuf> {
    let found = [on_host, in_copy].into_iter().flat_map(|files| {
        let heads = files.keys().filter(|path| path.starts_with("modules") && path.ends_with("HEAD"));
        heads.filter_map(|head| head.parent()).filter(|root| files.contains_key(&root.join("config")))
    });
    let mut roots: BTreeSet<PathBuf> = base.settings.keys().cloned().chain([PathBuf::new()]).collect();
    for root in found.collect::<BTreeSet<_>>() {
        let outer = root.ancestors().skip(1).find(|outer| roots.contains(*outer));
        let name = outer.and_then(|outer| root.strip_prefix(outer).ok()?.strip_prefix("modules").ok());
        let holds_another = roots.iter().any(|other| other.starts_with(root));
        roots.extend(
            name.filter(|name| name.file_name().is_some() && !holds_another).map(|_| root.to_owned()),
        );
    }
    roots
}

impl Pass<'_> {
    fn note(&mut self, done: io::Result<()>) {
        if self.failure.is_ok() {
            self.failure = done;
        }
    }

    /// The git directory that a path is in, and the path there.
    fn locate<'p>(&self, path: &'p Path) -> (&'p Path, &'p Path) {
        let root = path.ancestors().skip(1).find(|root| self.roots.contains(*root)).unwrap_or(Path::new(""));
        (root, path.strip_prefix(root).unwrap_or(path))
    }

    /// The same, in the folder that one of the person's linked work trees has for its `HEAD` and index.
    fn in_work_tree<'p>(&self, path: &'p Path) -> Option<(&'p Path, &'p Path)> {
        let folder =
            path.ancestors().skip(1).find(|folder| folder.parent() == Some(Path::new("worktrees")))?;
        self.on_host.contains_key(&folder.join("gitdir")).then_some((folder, path.strip_prefix(folder).ok()?))
    }

    /// Either the objects or the rest, but for references and settings. Removals come last, as reference tables need.
    fn files(&mut self, objects: bool) {
        let all: BTreeSet<&PathBuf> =
            self.on_host.keys().chain(self.in_copy.keys()).chain(self.base.files.keys()).collect();
        let is_meant = |path: &&PathBuf| {
            let (_, inside) = self.locate(path);
            let has_own_rule =
                inside.starts_with("refs") || [refs::PACKED, "config"].map(Path::new).contains(&inside);
            !has_own_rule && rules::is_object(inside) == objects
        };
        let mut paths: Vec<PathBuf> = all.into_iter().filter(is_meant).cloned().collect();
        paths.sort_by_key(|path| {
            let was_on = |side: usize| self.base.files.get(path).is_some_and(|was| was[side].is_some());
            was_on(0) && !self.on_host.contains_key(path) || was_on(1) && !self.in_copy.contains_key(path)
        });
        // Tables make sense only together.
        let is_table = |path: &Path| path.parent().is_some_and(|folder| folder.ends_with("reftable"));
        let changed_by_person = |path: &PathBuf| {
            self.on_host.get(path) != self.base.files.get(path).and_then(|was| was[0].as_ref())
        };
        let has_new_tables = paths.iter().any(|path| is_table(path) && changed_by_person(path));
        for path in paths {
            let done = self.file(&path, has_new_tables && is_table(&path));
            self.note(done);
        }
    }

    fn file(&mut self, path: &Path, is_person_s: bool) -> io::Result<()> {
        let [on_host, in_copy] = [self.on_host, self.in_copy].map(|files| files.get(path).cloned());
        let [was_on_host, was_in_copy] = self.base.files.get(path).cloned().unwrap_or_default();
        // Only writes count there, since git in the sandbox prunes a work tree that it cannot see.
        let (root, inside) =
            self.in_work_tree(path).filter(|_| in_copy.is_some()).unwrap_or(self.locate(path));
        let passage = rules::passage(inside);
        let shown = || text::glimpse(&path.to_string_lossy());
        let now = if on_host == in_copy {
            [on_host, in_copy]
        } else if on_host != was_on_host || is_person_s || (passage == Passage::Head && in_copy.is_none()) {
            let is_lost = in_copy != was_in_copy && in_copy.is_some();
            self.give_to_copy(path, on_host.is_some())?;
            let matters =
                matches!(passage, Passage::Head | Passage::Index) || inside.ends_with("tables.list");
            self.report.overruled.extend((is_lost && matters).then(shown));
            [on_host.clone(), on_host]
        } else if in_copy == was_in_copy {
            return Ok(());
        } else if let Some(now_on_host) = self.give_to_host(path, root, passage, in_copy.as_ref())? {
            [now_on_host, in_copy]
        } else {
            self.report.held_back.extend(
                (inside.starts_with("hooks")
                    || passage != Passage::None && in_copy.is_some() && passage != Passage::OnlyRemoval)
                    .then(shown),
            );
            [on_host, in_copy]
        };
        match now {
            [None, None] => self.base.files.remove(path),
            now => self.base.files.insert(path.to_owned(), now),
        };
        Ok(())
    }

    fn give_to_copy(&self, path: &Path, is_there: bool) -> io::Result<()> {
        let Mirror { host, copy, .. } = self.mirror;
        if !is_there {
            return copy.remove(path, &self.kept_folders());
        }
        if let Some(target) = host.read_link(path) {
            return copy.link(path, &target);
        }
        match host.open_file(path) {
            Ok(mut file) => {
                let mode = cap_std::fs::MetadataExt::mode(&file.metadata()?);
                copy.lock(path)?.commit(&mut file, Some(mode))
            }
            // Such as a daemon's socket.
            Err(_) if self.on_host.get(path).is_some_and(|summary| summary == "size 0") => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Returns what the host has then. Nothing if it may not pass.
    fn give_to_host(
        &self,
        path: &Path,
        root: &Path,
        passage: Passage,
        summary: Option<&String>,
    ) -> io::Result<Option<Option<String>>> {
        let Mirror { host, copy, repository, guarded, .. } = self.mirror;
        let Some(summary) = summary else {
            let goes = !matches!(passage, Passage::None | Passage::Head);
            return goes.then(|| host.remove(path, &self.kept_folders()).map(|()| None)).transpose();
        };
        let Some(mut file) = copy.open_file(path).ok().filter(|_| copy.read_link(path).is_none()) else {
            return Ok(None);
        };
        let mut summary = summary.clone();
        match passage {
            Passage::Free => host.lock(path)?.commit(&mut file, None)?,
            Passage::Head if rules::is_ref_value(&summary) => {
                host.lock(path)?.commit(&mut format!("{summary}\n").as_bytes(), None)?
            }
            Passage::Index => {
                let top = repository.work_tree.as_ref().filter(|_| root.as_os_str().is_empty());
                let is_guarded = |name: &[u8]| {
                    top.is_some_and(|top| guarded.contains(&top.join(std::ffi::OsStr::from_bytes(name))))
                };
                let Some(bytes) = index::for_host(copy.read(path)?, is_guarded) else { return Ok(None) };
                host.lock(path)?.commit(&mut &bytes[..], None)?;
                summary = format!(
                    "file {} false",
                    index::parse(&bytes, |_| false).and_then(|it| it.staged).unwrap_or_default()
                );
            }
            _ => return Ok(None),
        }
        Ok(Some(Some(summary.replace(" true", " false"))))
    }

    fn kept_folders(&self) -> BTreeSet<PathBuf> {
        self.roots
            .iter()
            .flat_map(|root| ["", "objects", "objects/info", "hooks", "info"].map(|name| root.join(name)))
            .collect()
    }

    fn refs(&mut self, root: &Path) -> io::Result<()> {
        let Mirror { host, copy, .. } = self.mirror;
        let on_host = refs::read(host, root, self.on_host)?;
        let mut in_copy = refs::read(copy, root, self.in_copy)?;
        // One that is damaged, as by a power cut, was not deleted.
        for name in refs::damaged(root, self.in_copy) {
            if let Some(value) = self.base.refs.get(root).and_then(|base| base.get(name)) {
                copy.lock(&root.join(name))?.commit(&mut format!("{value}\n").as_bytes(), None)?;
                in_copy.insert(name.to_owned(), value.clone());
            }
        }
        if self.on_host.contains_key(&root.join("HEAD")) || self.in_copy.contains_key(&root.join("HEAD")) {
            [host, copy].into_iter().try_for_each(|side| {
                side.make_folder(&root.join("refs")).and(side.make_folder(&root.join("objects")))
            })?;
        }
        if !self.base.refs.contains_key(root) && in_copy.is_empty() {
            refs::pack(copy, root, &on_host)?;
            self.base.refs.insert(root.to_owned(), on_host);
            return Ok(());
        }
        let base = self.base.refs.entry(root.to_owned()).or_default();
        let names: BTreeSet<String> =
            on_host.keys().chain(in_copy.keys()).chain(base.keys()).cloned().collect();
        let (by_person, by_agent): (Vec<_>, Vec<_>) =
            names.iter().partition(|name| on_host.get(*name) != base.get(*name));
        for name in &by_person {
            let overruled = in_copy
                .get(*name)
                .filter(|value| ![base.get(*name), on_host.get(*name)].contains(&Some(value)));
            if let Some(value) = overruled.filter(|value| !value.starts_with("ref: ")) {
                let aside = format!("refs/dsh/{}", &value[..12]);
                refs::write(host, root, &aside, on_host.get(&aside), value)?;
                self.report.overruled.insert(format!("{} (yours is now {aside})", text::glimpse(name)));
            }
        }
        let mut failure = Ok(());
        for (names, from, side, to) in
            [(by_person, &on_host, copy, &in_copy), (by_agent, &in_copy, host, &on_host)]
        {
            let gone = names.iter().filter(|name| !from.contains_key(**name) && to.contains_key(**name));
            let removed = refs::remove(side, root, &gone.map(|name| name.as_str()).collect());
            for name in names {
                match from.get(name) {
                    None if removed.is_ok() => drop(base.remove(name)),
                    None => {}
                    Some(value) if to.get(name) == Some(value) => {
                        drop(base.insert(name.clone(), value.clone()))
                    }
                    Some(value) => match refs::write(side, root, name, to.get(name), value) {
                        Ok(()) => drop(base.insert(name.clone(), value.clone())),
                        failed => failure = failed,
                    },
                }
            }
            failure = failure.and(removed);
        }
        failure
    }

    fn settings(&mut self, root: &Path) -> io::Result<()> {
        let Mirror { host, copy, repository, .. } = self.mirror;
        let path = root.join("config");
        let host_bytes = host.read_if_there(&path)?;
        let copy_bytes = copy.read_if_there(&path)?;
        let Some(mut on_host) = Config::parse(&host_bytes) else { return Ok(()) };
        let Some(mut in_copy) = Config::parse(&copy_bytes).filter(|_| !copy_bytes.is_empty()) else {
            if !host_bytes.is_empty() {
                let as_on_host = on_host.values();
                on_host.set(KEEPS_OBJECTS, &["true".to_owned()]);
                copy.lock(&path)?.commit(&mut &on_host.to_bytes()[..], None)?;
                self.base.settings.insert(root.to_owned(), [as_on_host, on_host.values()]);
            }
            return Ok(());
        };
        let [was_on_host, was_in_copy] = self.base.settings.get(root).cloned().unwrap_or_default();
        let mut by_person = changes(&was_on_host, &on_host.values());
        if !in_copy.values().contains_key(KEEPS_OBJECTS) {
            by_person.insert(KEEPS_OBJECTS.to_owned(), vec!["true".to_owned()]);
        }
        let mut by_agent = Vec::from_iter(changes(&was_in_copy, &in_copy.values()));
        by_agent.retain(|(key, _)| !by_person.contains_key(key));
        // A remote's address comes before what needs it.
        by_agent.sort_by_key(|(key, _)| !key.ends_with(".url"));
        let depth = repository.work_tree.as_ref().and_then(|top| repository.git_dir.strip_prefix(top).ok());
        let depth = depth
            .map(|inside| inside.join(root).iter().count())
            .filter(|_| host_bytes.is_empty() && root.file_name().is_some());

        let mut host_values = on_host.values();
        let mut is_changed = false;
        for (key, values) in by_agent {
            if rules::may_pass(&key, &values, &host_values)
                || depth.is_some_and(|depth| rules::may_set_in_new_submodule(&key, &values, depth))
            {
                on_host.set(&key, &values);
                host_values.insert(key, values);
                is_changed = true;
            } else if !key.starts_with("user.") {
                self.report.held_back.insert(text::glimpse(&key));
            }
        }
        by_person.iter().for_each(|(key, values)| in_copy.set(key, values));
        for (side, config, old, is_changed) in
            [(copy, &in_copy, &copy_bytes, !by_person.is_empty()), (host, &on_host, &host_bytes, is_changed)]
        {
            if is_changed {
                let lock = side.lock(&path)?;
                if side.read_if_there(&path)? != *old {
                    return Err(io::ErrorKind::AlreadyExists.into());
                }
                lock.commit(&mut &config.to_bytes()[..], None)?;
            }
        }
        self.base.settings.insert(root.to_owned(), [on_host.values(), in_copy.values()]);
        Ok(())
    }
}

/// What was unset has no values.
fn changes(old: &Values, new: &Values) -> Values {
    let differing = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    differing.map(|key| (key.clone(), new.get(key).cloned().unwrap_or_default())).collect()
}
