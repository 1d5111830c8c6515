//! Opening a sandbox, and answering the sandbox protocol.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use dsh_protocol::mux::{self, Channel};
use dsh_protocol::sandbox::{Event, Greeting};
use dsh_protocol::{Fault, Request, message};
use dsh_sandbox::file_system::{Edit, FileSystem, Folder};
use dsh_sandbox::search::Interest;
use dsh_sandbox::{answer, check_format, refuse};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::files::{Files, Workspace};
use crate::limits::{Access, Limits};
use crate::paths::{parent, tidy};
use crate::store::{S3, Sqlite, Storage};
use crate::tasks::Tasks;
use crate::tree::{Last, Mount, Tree};

/// Says that the seeds were sown, so that one which was deleted stays deleted.
const SOWN: &str = "sown";

/// What a sandbox is made of.
pub struct Plan {
    /// A host folder for tasks, sessions and the journal.
    pub state: PathBuf,
    /// The database for all files that are in no bind and no bucket, unless they are in memory.
    pub database: PathBuf,
    pub storage: Storage,
    /// Where a bucket is mounted.
    pub workspace: String,
    pub binds: Vec<Bind>,
    /// Paths that tell the person's git what to run. They cannot be changed, nor moved with a folder above them.
    pub guarded: Vec<String>,
    /// Folders that are made if they are missing.
    pub folders: Vec<String>,
    pub seeds: Vec<Seed>,
    /// Asked before each request. It gives the limits the first time, and whenever they have changed.
    pub limits: Box<dyn Fn() -> Option<Limits> + Send + Sync>,
    /// The program and arguments that run `dsh_interpreter::main`.
    pub worker: (PathBuf, Vec<String>),
}

/// A host folder in the sandbox.
pub struct Bind {
    pub source: PathBuf,
    pub target: String,
    pub read_only: bool,
}

/// A file, or without text a folder, that a new sandbox starts with. It replaces nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Seed {
    pub path: String,
    pub text: Option<String>,
}

pub struct Sandbox {
    files: Arc<Files>,
    tasks: Arc<Tasks>,
    limits: Box<dyn Fn() -> Option<Limits> + Send + Sync>,
    in_memory: bool,
}

impl Sandbox {
    /// Only one may be open on a plan's folders at a time.
    pub async fn open(plan: Plan) -> Result<Arc<Self>, Fault> {
        let (plan, files) =
            tokio::task::spawn_blocking(move || open_files(&plan).map(|files| (plan, Arc::new(files))))
                .await
                .map_err(|error| Fault::failed(error.to_string()))??;
        let tasks = Tasks::open(&plan.state, files.clone(), plan.worker);
        Ok(Arc::new(Self { files, tasks, limits: plan.limits, in_memory: plan.storage == Storage::Memory }))
    }

    /// The files at and below a path, for history. No limit binds it.
    pub fn workspace(&self, root: &str) -> impl FileSystem + use<> {
        Workspace::new(self.files.clone(), root)
    }

    /// Makes a database of all files but those at or below the `spared` paths. It blocks.
    pub fn export(&self, database: &Path, spared: &[String]) -> io::Result<()> {
        let copy = Tree::new(Box::new(Sqlite::open(Some(database))?));
        self.files.reading(|tree| tree.mirror_to(&copy, "/", spared))
    }

    /// The reverse of [`Self::export`].
    pub fn import(&self, database: &Path, spared: &[String]) -> io::Result<()> {
        database.metadata()?;
        let copy = Tree::new(Box::new(Sqlite::open(Some(database))?));
        self.files.changing(|tree| copy.mirror_to(tree, "/", spared))
    }

    /// Answers until the stream closes, and then ends every task.
    pub async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite) {
        let (input, output) = tokio::io::split(stream);
        mux::serve(input, output, |channel| drop(tokio::spawn(self.clone().handle(channel)))).await;
        let _ = self.tasks.table.end_all("The sandbox stopped.".to_owned()).await;
    }

    async fn handle(self: Arc<Self>, mut channel: Channel) -> io::Result<()> {
        let request = message::read(&mut channel).await?;
        let Self { files, tasks, .. } = &*self;
        if let Some(limits) = (self.limits)() {
            files.tree.set_limits(limits);
        }
        match request {
            Request::Hello(call) => {
                // Making way for a newer dsh would lose files that are in memory.
                let busy = tasks.table.is_busy() || self.in_memory;
                answer(channel, call, async |_| Ok(Greeting { busy })).await
            }
            Request::Watch(_) => self.watch(channel).await,
            Request::Listeners(call) => answer(channel, call, async |_| Ok(Vec::new())).await,
            Request::Measure(call) => answer(channel, call, |_| files.run(Files::measure)).await,

            Request::Start(call) => answer(channel, call, |call| tasks.start(call)).await,
            Request::StartWith(call) => answer(channel, call, |call| tasks.start(call.start)).await,
            Request::Run(call) => tasks.run(call, channel).await,
            Request::Activities(call) => answer(channel, call, async |_| Ok(tasks.activities())).await,
            Request::Write(_) => refuse(&mut channel, crate::tasks::no_terminal()).await,

            Request::Stat(call) => answer(channel, call, |call| files.run(|files| files.stat(call))).await,
            Request::ReadLink(call) => {
                answer(channel, call, |call| files.run(|files| files.read_link(call))).await
            }
            Request::Read(call) => answer(channel, call, |call| files.run(|files| files.read(call))).await,
            Request::SeekLine(call) => {
                answer(channel, call, |call| files.run(|files| files.seek_line(call))).await
            }
            Request::List(call) => answer(channel, call, |call| files.run(|files| files.list(call))).await,
            Request::Search(call) => {
                let interest = Interest::default();
                let stop = interest.stop();
                answer(channel, call, |call| files.run(|files| files.search(call, stop))).await
            }
            Request::Commit(call) => {
                answer(channel, call, |call| files.run(|files| files.commit(call))).await
            }
            Request::Pack(call) => files.pack(call, channel).await,
            Request::Unpack(call) => files.unpack(call, channel).await,

            request => tasks.table.serve(request, channel).await,
        }
    }

    async fn watch(&self, mut channel: Channel) -> io::Result<()> {
        let mut endings = self.tasks.table.subscribe();
        message::write(&mut channel, &Ok::<(), Fault>(())).await?;
        loop {
            tokio::select! {
                _ = endings.changed() => message::write(&mut channel, &Event::TasksEnded).await?,
                () = message::closed(&mut channel) => return Ok(()),
            }
        }
    }
}

/// Erases all from a database of files but this folder and what is in it.
pub fn keep_only(database: &Path, folder: &str) -> io::Result<()> {
    let store = Sqlite::open(Some(database))?;
    store.erase_what_is_removed()?;
    let mut above = PathBuf::new();
    for name in tidy(folder).split('/').filter(|name| !name.is_empty()) {
        let kept = above.join(name);
        for (path, _) in store.list(&above)?.into_iter().filter(|(path, _)| *path != kept) {
            store.edit(&path, Edit::RemoveAll)?;
        }
        above = kept;
    }
    store.empty_log()
}

fn open_files(plan: &Plan) -> Result<Files, Fault> {
    let about = |path: &Path| {
        let path = path.display().to_string();
        move |error| Fault::io(path, &error)
    };
    fs::create_dir_all(&plan.state).map_err(about(&plan.state))?;
    check_format(&plan.state)?;
    let on_disk = plan.storage != Storage::Memory;
    let root = Sqlite::open(on_disk.then_some(&plan.database)).map_err(about(&plan.database))?;

    let mut mounts = Vec::new();
    for Bind { source, target, read_only } in &plan.binds {
        let store = Box::new(Folder::open(source).map_err(about(source))?);
        mounts.push(Mount { at: tidy(target), store, read_only: *read_only });
    }
    if let Storage::S3(bucket) = &plan.storage {
        let store = Box::new(S3::open(bucket).map_err(|error| Fault::io(bucket, &error))?);
        mounts.push(Mount { at: tidy(&plan.workspace), store, read_only: false });
    }
    // A mount shows in a listing through the folder that it covers.
    let bare = Tree::new(Box::new(root));
    for folder in mounts.iter().map(|mount| &mount.at).chain(&plan.folders) {
        // A file in the way is the agent's own doing, and must not keep it from putting that right.
        let _ = bare.make_folder(folder, true);
    }
    let tree = bare.with_mounts(mounts).guarding(&plan.guarded);

    let sown = plan.state.join(SOWN);
    if !on_disk || !sown.exists() {
        plan.seeds
            .iter()
            .try_for_each(|seed| sow(&tree, seed).map_err(|error| Fault::io(&seed.path, &error)))?;
        fs::write(&sown, "").map_err(about(&sown))?;
    }
    Ok(Files::new(tree, plan.state.clone()))
}

fn sow(tree: &Tree, Seed { path, text }: &Seed) -> io::Result<()> {
    match (tree.locate(path, Last::Keep, Access::Look)?.node, text) {
        (Some(_), _) => Ok(()),
        (None, None) => tree.make_folder(path, true),
        (None, Some(text)) => {
            tree.make_folder(parent(path), true).and_then(|()| tree.write(path, text.as_bytes(), false))
        }
    }
}
