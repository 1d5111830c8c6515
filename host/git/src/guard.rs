//! Which of the person's git files a sandbox gets a copy of, and which it may only read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dsh_base::files::About;
use dsh_base::versioned::Versioned;
use dsh_base::{Fault, Result, ids};
use dsh_project::{Bind, Project};
use serde::{Deserialize, Serialize};

use crate::discover::{self, Found};
use crate::mirror::{Mirror, Report};

/// In a repository's folder of the project.
pub(crate) const COPY: &str = "copy";

/// Each takes several mounts.
const MAX_REPOSITORIES: usize = 500;

/// Named by their content, and large.
const SHARED: [&str; 3] = ["objects", "lfs/objects", "annex/objects"];

/// `git/guard.json`: what the sandbox was last started with. Paths are the host's.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub(crate) repositories: Vec<Repository>,
    read_only: BTreeSet<PathBuf>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub(crate) git_dir: PathBuf,
    pub(crate) work_tree: Option<PathBuf>,
    /// Those of [`SHARED`] that it has.
    pub(crate) shared: Vec<PathBuf>,
}

impl Versioned for Guard {
    const VERSION: u32 = 1;
}

fn folder(project: &Project) -> PathBuf {
    project.folder().join("git")
}

impl Guard {
    /// Nothing before the first start.
    pub fn of(project: &Project) -> Result<Option<Self>> {
        Self::load(&folder(project).join("guard.json"))
    }

    /// For a sandbox that is about to start. A repository that the agent made below the top is left to it.
    pub fn update(project: &Project) -> Result<()> {
        let old = Self::of(project)?;
        let binds = project.persons_binds()?;
        let was_guarded = |found: &Found| {
            old.as_ref()
                .is_none_or(|old| old.repositories.iter().any(|it| found.git_dir.starts_with(&it.git_dir)))
        };
        let database = project.open_database()?;
        let is_made_by_agent = |found: &Found| {
            let entry = found.work_tree.as_ref().map_or(found.git_dir.clone(), |tree| tree.join(".git"));
            let workspace = binds.first().filter(|_| project.is_in_persons_folder());
            let inside = workspace.and_then(|bind| entry.strip_prefix(&bind.source).ok());
            inside.is_some_and(|path| {
                path != Path::new(".git") && database.was_made_by_a_call(path).unwrap_or(false)
            })
        };
        let mut found: Vec<_> =
            binds.iter().flat_map(|bind| discover::repositories_at(&bind.source)).collect();
        found.retain(|found| was_guarded(found) || !is_made_by_agent(found));
        let guard = Self::over(&found, &binds)?;

        dsh_data::make_private(&folder(project))?;
        // The sandbox may have ended with work that the person's git has not got yet.
        for mut mirror in old.iter().flat_map(|old| old.mirrors(project)).flatten() {
            let _ = mirror.run(&mut Report::default());
        }
        for gone in old.iter().flat_map(|old| &old.repositories).filter(|it| !guard.is_guarding(&it.git_dir))
        {
            let _ = fs::remove_dir_all(gone.folder(project));
        }
        guard.mirrors(project).try_for_each(|mirror| mirror?.run(&mut Report::default()))?;
        if old.as_ref() == Some(&guard) { Ok(()) } else { guard.save(&folder(project).join("guard.json")) }
    }

    /// What must be read-only is made if it is missing, or the agent could make it.
    fn over(found: &[Found], binds: &[Bind]) -> Result<Self> {
        let is_writable = |path: &Path| binds.iter().any(|bind| path.starts_with(&bind.source));
        let mut repositories = BTreeMap::<&Path, Repository>::new();
        for Found { git_dir, work_tree } in
            found.iter().filter(|it| is_writable(&it.git_dir) && discover::is_git_dir(&it.git_dir))
        {
            let info = git_dir.join("objects/info");
            fs::create_dir_all(&info).about(info)?;
            let shared =
                SHARED.map(PathBuf::from).into_iter().filter(|name| git_dir.join(name).is_dir()).collect();
            let repository = Repository { git_dir: git_dir.clone(), work_tree: None, shared };
            let repository = repositories.entry(git_dir).or_insert(repository);
            repository.work_tree = repository.work_tree.take().or(work_tree.clone());
        }
        if repositories.len() > MAX_REPOSITORIES {
            return Err(Fault::limit(format!(
                "The project's folders hold over {MAX_REPOSITORIES} git repositories, which dsh cannot guard. \
                 Choose a smaller folder, or mount it read-only."
            )));
        }
        let is_exposed = |path: &PathBuf| {
            is_writable(path)
                && binds.iter().all(|bind| bind.source != *path)
                && !repositories.keys().any(|it| path.starts_with(it))
        };
        let mut read_only = BTreeSet::new();
        for found in found {
            let programs = found.programs();
            let pointer = found
                .work_tree
                .iter()
                .map(|tree| tree.join(".git"))
                .filter(|it| it.symlink_metadata().is_ok_and(|it| it.is_file()));
            for path in programs.hook_folders.into_iter().filter(is_exposed) {
                if !path.exists() {
                    fs::create_dir_all(&path).about(&path)?;
                }
                read_only.insert(path);
            }
            for path in programs.files.into_iter().chain(pointer).filter(is_exposed) {
                if !path.exists() {
                    fs::create_dir_all(path.with_file_name(""))
                        .and_then(|()| fs::write(&path, ""))
                        .about(&path)?;
                }
                read_only.insert(path);
            }
        }
        let outermost =
            read_only.iter().filter(|path| !path.ancestors().skip(1).any(|above| read_only.contains(above)));
        Ok(Self {
            read_only: outermost.cloned().collect(),
            repositories: repositories.into_values().collect(),
        })
    }

    fn is_guarding(&self, git_dir: &Path) -> bool {
        self.repositories.iter().any(|it| it.git_dir == git_dir)
    }

    /// None for a sandbox that has no git.
    pub fn mirrors<'a>(&'a self, project: &'a Project) -> impl Iterator<Item = Result<Mirror>> + 'a {
        let repositories = self.repositories.iter().filter(|_| project.record.backend.runs_programs());
        repositories.map(|repository| Mirror::open(self, repository, repository.folder(project)))
    }

    /// All that the sandbox may not change directly.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.repositories.iter().map(|it| &*it.git_dir).chain(self.read_only.iter().map(|path| &**path))
    }

    /// The same, as the sandbox names them.
    pub fn places(&self, binds: &[Bind]) -> Vec<String> {
        let places = |path| binds.iter().filter_map(move |bind: &Bind| place(bind, path));
        self.paths().flat_map(places).collect()
    }

    /// If one of these is replaced on the host, a running sandbox loses its mount there.
    pub fn anchors(&self) -> impl Iterator<Item = PathBuf> {
        self.repositories.iter().map(|it| it.git_dir.join("objects")).chain(self.read_only.iter().cloned())
    }

    /// What a container mounts over the person's folders.
    pub fn mounts(&self, project: &Project) -> Result<Vec<Bind>> {
        let binds = project.persons_binds()?;
        let mut over = BTreeMap::<PathBuf, (PathBuf, bool)>::new();
        for above in self.paths().flat_map(|path| path.ancestors().skip(1)) {
            if binds.iter().all(|bind| bind.source != above)
                && !self.paths().any(|path| above.starts_with(path))
            {
                over.insert(above.to_owned(), (above.to_owned(), false));
            }
        }
        over.extend(self.read_only.iter().map(|path| (path.clone(), (path.clone(), true))));
        for repository in &self.repositories {
            let copy = repository.folder(project).join(COPY);
            let shared = repository.shared.iter().map(|name| repository.git_dir.join(name));
            over.extend(shared.map(|path| (path.clone(), (path, false))));
            over.insert(repository.git_dir.join("objects/info"), (copy.join("objects/info"), false));
            over.insert(repository.git_dir.clone(), (copy, false));
        }
        let mut mounts = BTreeMap::new();
        for bind in &binds {
            for (path, (source, read_only)) in &over {
                let mount = |target: String| {
                    (
                        target.clone(),
                        Bind { source: source.clone(), target, read_only: *read_only, dangerous: false },
                    )
                };
                mounts.extend(place(bind, path).map(mount));
            }
        }
        Ok(mounts.into_values().collect())
    }
}

/// The project's own mounts, with these from [`Guard::mounts`] over them.
pub fn guarded_binds(project: &Project, guards: Vec<Bind>) -> Result<Vec<Bind>> {
    let mut binds = project.binds()?;
    binds.retain(|bind| guards.iter().all(|guard| guard.target != bind.target));
    binds.extend(guards);
    Ok(binds)
}

impl Repository {
    fn folder(&self, project: &Project) -> PathBuf {
        folder(project).join(&ids::digest(self.git_dir.as_os_str().as_bytes())[..16])
    }
}

/// Where a host path is in the sandbox, by way of this bind.
fn place(bind: &Bind, path: &Path) -> Option<String> {
    let inside = path.strip_prefix(&bind.source).ok()?;
    Some(Path::new(&bind.target).iter().chain(inside).collect::<PathBuf>().display().to_string())
}
