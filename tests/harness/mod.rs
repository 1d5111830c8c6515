//! A data folder of one's own, and ways to drive dsh in it.

pub mod browser;
mod client;
pub mod cluster;
pub mod engine;
pub mod fixtures;
pub mod registry;
pub mod remote;
mod repository;
pub mod s3;
pub mod terminal;

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub use client::{Client, Reply};

pub const BUSYBOX: &str = "dsh-test-busybox";
pub const SOCKET: &str = "/var/run/docker.sock";

/// Generous, since it only ever ends a test that has failed.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// The same for a call that compiles. A Python tool takes 90 CPU seconds on a slow machine, which the tests share.
const COMPILER_PATIENCE: Duration = Duration::from_secs(20 * 60);

/// The compiled built-in components, in the cache that all worlds share.
static BUILT_IN: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// What a world's default project runs on.
#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Docker,
    /// Virtual, with its files in SQLite.
    Sqlite,
    /// Virtual, with a host folder where Docker's would be.
    Folder,
    Kubernetes,
    Native,
}

impl Backend {
    pub fn is_container(self) -> bool {
        matches!(self, Self::Docker | Self::Kubernetes)
    }

    pub fn runs_programs(self) -> bool {
        self.is_container() || self == Self::Native
    }
}

thread_local! {
    /// For [`World::new`], so that the shared suite can run a test as a user who is not root.
    pub static IS_UNPRIVILEGED: Cell<bool> = const { Cell::new(false) };
    /// And on another backend.
    pub static BACKEND: Cell<Backend> = const { Cell::new(Backend::Docker) };
}

/// Removes the containers, volumes, images and keepers that were made for it when it is dropped.
pub struct World {
    pub folder: TempDir,
    pub variables: Vec<(&'static str, String)>,
    pub backend: Backend,
    pub program: PathBuf,
    user: Option<(u32, u32)>,
    /// How long its clients wait for a message.
    patience: Duration,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub fn new() -> Self {
        if IS_UNPRIVILEGED.get() { Self::unprivileged() } else { Self::on(BACKEND.get()) }
    }

    pub fn on(backend: Backend) -> Self {
        let folder = tempfile::Builder::new().prefix("dsh-test-").tempdir().unwrap();
        let cache = format!("{}/compiled", env!("CARGO_TARGET_TMPDIR"));
        let variables = vec![
            ("DSH_DATA_DIR", format!("{}/data", folder.path().display())),
            ("DSH_CACHE_DIR", cache.clone()),
        ];
        let program = env!("CARGO_BIN_EXE_dsh").into();
        let mut world = Self { folder, variables, backend, program, user: None, patience: PATIENCE };
        // Once for all tests, so that no server starts a compiler that would outlive its test.
        BUILT_IN.get_or_init(|| {
            let is_built_in = |path: &PathBuf| {
                dsh_bundle::BUNDLE.components().any(|binary| path.to_string_lossy().contains(binary.digest))
            };
            paths_in(cache.clone().into())
                .filter(|path| !is_built_in(path))
                .for_each(|path| drop(fs::remove_file(path)));
            run(world.command(&["compile", "--built-in"]).env("DSH_DATA_DIR", world.path("compiling"))).ok();
            paths_in(cache.into()).collect()
        });
        if backend != Backend::Docker {
            let kind = match backend {
                Backend::Kubernetes => "kubernetes",
                Backend::Native => "native",
                _ => "virtual",
            };
            world.variables.push(("DSH_BACKEND", kind.to_owned()));
            world.variables.push(("DOCKER_HOST", "unix:///nonexistent".to_owned()));
        }
        if backend == Backend::Kubernetes {
            let copy = world.write("kubeconfig", fs::read(cluster::kubeconfig()).unwrap());
            world.variables.push(("KUBECONFIG", copy));
        }
        if backend == Backend::Folder {
            world.ok(&["create", "default", "--workspace", "data/workspaces/default"]);
        }
        world
    }

    /// dsh runs as someone who is not root: user 1234 if we are, with the group of the engine's socket.
    pub fn unprivileged() -> Self {
        let mut world = Self::on(BACKEND.get());
        if rustix::process::getuid().is_root() {
            let user = (1234, fs::metadata(SOCKET).unwrap().gid());
            let program = world.path("dsh");
            fs::hard_link(&world.program, &program)
                .or_else(|_| fs::copy(&world.program, &program).map(drop))
                .unwrap();
            fs::set_permissions(&world.folder, fs::Permissions::from_mode(0o755)).unwrap();
            chown(&world.folder, Some(user.0), Some(user.1)).unwrap();
            world.variables[1].1 = world.copy_of_cache("1234");
            world.variables.push(("HOME", world.folder.path().display().to_string()));
            world.program = program;
            world.user = Some(user);
        }
        world
    }

    /// For a user who cannot reach the shared one.
    pub fn copy_of_cache(&self, owner: &str) -> String {
        let cache = self.path("cache");
        run(as_root("install").args(["-o", owner, "-d"]).arg(&cache)).ok();
        run(as_root("install").args(["-o", owner]).args(BUILT_IN.wait()).arg(&cache)).ok();
        cache.display().to_string()
    }

    /// What the engine says of a project's container.
    pub fn inspect(&self, project: &str) -> Value {
        let said = run(self.command_for("docker").args(["inspect", &self.container(project)])).ok();
        serde_json::from_str::<Value>(&said).unwrap()[0].take()
    }

    pub fn uid(&self) -> u32 {
        self.user.map_or(rustix::process::getuid().as_raw(), |(uid, _)| uid)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A path in the default project's workspace.
    pub fn workspace(&self, name: &str) -> PathBuf {
        self.path("data/workspaces/default").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        if let Some((uid, gid)) = self.user {
            path.ancestors()
                .take_while(|it| *it != self.folder.path())
                .for_each(|it| chown(it, Some(uid), Some(gid)).unwrap());
        }
        path.display().to_string()
    }

    pub fn configure(&self, toml: &str) {
        self.write("data/config.toml", toml);
    }

    /// Lets slow calls and compilers finish, so that a test's outcome does not depend on the machine's speed.
    pub fn patient(mut self) -> Self {
        self.patience = COMPILER_PATIENCE;
        let seconds = COMPILER_PATIENCE.as_secs();
        self.configure(&format!("reply_after = {seconds}\nplugins.build_time_limit = {seconds}"));
        self
    }

    /// Makes the default project with these settings.
    pub fn with_settings(self, toml: &str) -> Self {
        if self.backend == Backend::Folder {
            self.set("default", &format!("workspace = {:?}\n{toml}", self.workspace("")));
        } else {
            self.ok(&["create", "default"]);
            self.set("default", toml);
        }
        self
    }

    /// Makes the default project from this image, where there are images.
    pub fn with_image(self, image: &str) -> Self {
        if self.backend.is_container() { self.with_settings(&format!("image = {image:?}")) } else { self }
    }

    pub fn set(&self, project: &str, toml: &str) {
        self.write(&format!("data/projects/{project}/project.toml"), toml);
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command_for(&self.program);
        command.args(arguments);
        command
    }

    /// Any program, in the environment that dsh gets.
    pub fn command_for(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.envs(self.variables.iter().cloned()).current_dir(&self.folder).stdin(Stdio::null());
        if let Some((uid, gid)) = self.user {
            command.uid(uid).gid(gid);
        }
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments))
    }

    /// Returns standard output.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        self.run(arguments).ok()
    }

    /// Returns both outputs.
    #[track_caller]
    pub fn fails(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments);
        assert_ne!(ran.code, 0, "dsh {arguments:?} succeeded: {}", ran.stdout);
        ran.stdout + &ran.stderr
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(arguments)).unwrap()
    }

    /// A client that gets JSON replies.
    pub fn serve(&self) -> Client {
        self.connect(&["serve", "--replies", "json"])
    }

    pub fn serve_text(&self) -> Client {
        self.connect(&["serve"])
    }

    fn connect(&self, arguments: &[&str]) -> Client {
        let mut client = Client::connect(self.command(arguments));
        client.patience = self.patience;
        client
    }

    pub fn data_id(&self) -> Option<String> {
        id_of(&self.path("data"))
    }

    pub fn container(&self, project: &str) -> String {
        format!("dsh-{project}-{}", self.data_id().unwrap())
    }

    /// The ids of this world's containers, or the names of its volumes.
    pub fn made(&self, kind: &str) -> Vec<String> {
        let Some(id) = self.data_id() else { return Vec::new() };
        let list = [
            kind,
            "ls",
            if kind == "volume" { "-q" } else { "-qa" },
            "--filter",
            &format!("label=dsh.data={id}"),
        ];
        run(Command::new("docker").args(list)).stdout.lines().map(str::to_owned).collect()
    }

    /// The tags of this world's builds, set-ups and checkpoints. Each user's have an id of their own.
    pub fn image_tags(&self) -> Vec<String> {
        let ids = self.data_folders().filter_map(|folder| id_of(&folder));
        let tags_of = |id: String| {
            let filter = format!("reference=dsh-*:{id}-*");
            let list = ["image", "ls", "--format", "{{.Repository}}:{{.Tag}}", "--filter", &filter];
            // Podman lists every name of an image that has such a one.
            let names = run(Command::new("docker").args(list)).stdout;
            Vec::from_iter(names.lines().filter(|name| name.contains(&id)).map(str::to_owned))
        };
        ids.flat_map(tags_of).collect()
    }

    /// The keeper's process id, while it holds its lock.
    pub fn keeper(&self, project: &str) -> Option<i32> {
        keeper_of(&self.path("data/projects").join(project))
    }

    /// Those of every user's projects.
    pub fn keepers(&self) -> Vec<i32> {
        self.data_folders()
            .flat_map(|folder| paths_in(folder.join("projects")))
            .filter_map(|project| keeper_of(&project))
            .collect()
    }

    /// Each remote user's, and the local one's.
    fn data_folders(&self) -> impl Iterator<Item = PathBuf> {
        paths_in(self.path("data/users")).chain([self.path("data")])
    }

    pub fn kill_keeper(&self, project: &str) {
        let keeper = self.keeper(project).unwrap();
        kill(keeper);
        eventually("the keeper is gone", || self.keeper(project) != Some(keeper));
    }

    /// Kills the default project's keeper as soon as a call has got this far, or else when the call is over.
    pub fn kill_keeper_during(
        &self,
        client: &mut Client,
        (tool, arguments): (&str, Value),
        has_got_there: &(dyn Fn() -> bool + Sync),
    ) {
        let call = client.begin(tool, arguments);
        let keeper = self.keeper("default").unwrap();
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| client.finish(call));
            while !has_got_there() && !waiting.is_finished() {}
            kill(keeper);
        });
        eventually("the keeper is gone", || self.keeper("default") != Some(keeper));
    }

    /// The project's whole trail: phase, action, subject, plugin and payload.
    pub fn trail(&self, project: &str) -> Vec<[String; 5]> {
        let database =
            rusqlite::Connection::open(self.path(&format!("data/projects/{project}/project.db"))).unwrap();
        let mut all = database
            .prepare("SELECT phase, action, subject, plugin, payload FROM trail ORDER BY seq")
            .unwrap();
        all.query_map([], |row| Ok([0, 1, 2, 3, 4].map(|column| row.get(column).unwrap())))
            .unwrap()
            .flatten()
            .collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.keepers().into_iter().for_each(kill);
        let projects = self.data_folders().flat_map(|folder| paths_in(folder.join("projects")));
        projects.filter_map(|project| native_sandbox_of(&project)).for_each(kill);
        if self.backend == Backend::Kubernetes {
            self.delete_objects("pod,pvc,networkpolicy");
        }
        for kind in ["container", "volume", "image"] {
            let made = if kind == "image" { self.image_tags() } else { self.made(kind) };
            if !made.is_empty() {
                // Another test's build may just have found an image's parent in the engine's cache.
                let spare_parents = (kind == "image").then_some("--no-prune");
                run(Command::new("docker").args([kind, "rm", "-f"]).args(spare_parents).args(made));
            }
        }
    }
}

pub fn paths_in(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn id_of(data_folder: &Path) -> Option<String> {
    let identity: Value = serde_json::from_slice(&fs::read(data_folder.join("data.json")).ok()?).ok()?;
    Some(identity["id"].as_str()?.to_owned())
}

/// The id of its first process, while that is alive.
pub fn native_sandbox_of(project: &Path) -> Option<i32> {
    let record: Value = serde_json::from_slice(&fs::read(project.join("native/process.json")).ok()?).ok()?;
    let status = fs::read_to_string(format!("/proc/{}/stat", record["pid"])).ok()?;
    let began = status.rsplit(')').next()?.split_whitespace().nth(19)?;
    record["birth"].as_str()?.ends_with(&format!(" {began}")).then_some(record["pid"].as_i64()? as i32)
}

fn keeper_of(project: &Path) -> Option<i32> {
    let path = project.join("keeper.lock");
    File::open(&path).ok()?.try_lock_shared().err()?;
    fs::read_to_string(&path).ok()?.parse().ok()
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

pub fn as_root(program: &str) -> Command {
    let mut command = Command::new(if rustix::process::getuid().is_root() { "env" } else { "sudo" });
    command.arg(program);
    command
}

#[track_caller]
pub fn docker(arguments: &[&str]) -> String {
    run(Command::new("docker").args(arguments)).ok().trim().to_owned()
}

pub fn kill(pid: i32) {
    let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The body of `GET /` from a port on loopback.
pub fn http_get(port: u16) -> std::io::Result<String> {
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    let mut response = String::new();
    server.set_read_timeout(Some(PATIENCE))?;
    server.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    server.read_to_string(&mut response)?;
    Ok(response.split_once("\r\n\r\n").ok_or(std::io::ErrorKind::UnexpectedEof)?.1.to_owned())
}

/// A field of a process's `/proc` status, in KiB.
pub fn memory_kib(pid: i32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok()).unwrap()
}

#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&*$part), "{:?} is not in:\n{text}", $part);)+
    }};
}
