//! One project's sandbox: starting it, finding it again, and ending it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use dsh_backend::packed::{self, PackedFolder, PackedFolders};
use dsh_backend::{Disk, Extent, Helper, Inspection, Progress, Sandbox, SandboxRecord, SandboxState, Stream};
use dsh_base::files::About;
use dsh_base::versioned::Versioned;
use dsh_base::{Fault, Result, blocking, bundled, ids};
use dsh_project::Project;
use dsh_protocol::NATIVE_LIMITS;
use dsh_sandbox::file_system::remove_folder;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::bubblewrap::{self, Access, Bubblewrap};
use crate::{control_group, layout, toolchains, trial};

pub const SAVED: &[PackedFolder] = &[packed::HOME, ("tmp.pack", "/tmp")];

const PATIENCE: Duration = Duration::from_secs(20);

pub struct NativeSandbox {
    pub project: Project,
}

/// `native/process.json`: the sandbox's first process, whose end is the end of all.
#[derive(Serialize, Deserialize)]
struct Process {
    pid: i32,
    /// Tells it from a later one with its id.
    birth: String,
    /// Digests of what it was started with.
    settings: String,
    guards: String,
    control_group: Option<PathBuf>,
}

impl Versioned for Process {
    const VERSION: u32 = 1;
}

/// Nothing unless it is alive.
fn birth_of(pid: i32) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = status.rsplit(')').next()?.split_whitespace().collect();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some(format!("{} {}", boot.trim(), fields.get(19)?)).filter(|_| fields[0] != "Z")
}

impl Process {
    fn is_alive(&self) -> bool {
        birth_of(self.pid).as_ref() == Some(&self.birth)
    }
}

impl NativeSandbox {
    fn path(&self, name: &str) -> PathBuf {
        layout::folder_of(&self.project).join(name)
    }

    fn process(&self) -> Result<Option<Process>> {
        Process::load(&self.path("process.json"))
    }

    fn running(&self) -> Result<Option<Process>> {
        Ok(self.process()?.filter(Process::is_alive))
    }

    fn processes(&self) -> u32 {
        self.project.settings.resources.most_processes()
    }

    fn digest_of_settings(&self) -> String {
        let resources = &self.project.settings.resources;
        ids::digest(
            json!([self.project.wanted_binds(), resources.memory.as_u64(), resources.cpus, self.processes()])
                .to_string()
                .as_bytes(),
        )
    }

    fn digest_of_guards(&self) -> Result<String> {
        Ok(ids::digest(json!(layout::guards(&self.project)?).to_string().as_bytes()))
    }

    /// The folder, and a path through it that is short enough for a socket.
    fn socket(&self) -> io::Result<(File, String)> {
        let folder = File::open(self.path(""))?;
        let path = format!("/proc/self/fd/{}/helper.sock", folder.as_raw_fd());
        Ok((folder, path))
    }

    /// The helper sends a byte when it has taken the connection.
    async fn connect(&self) -> io::Result<UnixStream> {
        let (_folder, path) = self.socket()?;
        let mut stream = UnixStream::connect(path).await?;
        timeout(PATIENCE, stream.read_u8()).await?.map(|_| stream)
    }

    fn failure(&self) -> Fault {
        let mut log = Vec::new();
        let _ = File::open(self.path("log")).and_then(|file| file.take(4096).read_to_end(&mut log));
        trial::explain(
            Some(&*String::from_utf8_lossy(&log))
                .filter(|log| !log.is_empty())
                .unwrap_or("its helper does not answer"),
        )
    }

    fn bubblewrap(&self, helper: &Path, group: Option<&Path>) -> Result<Bubblewrap> {
        let mut bubblewrap = Bubblewrap::new();
        if let Some(group) = group {
            bubblewrap.bind(group, control_group::ROOT, Access::Read);
        }
        layout::mount_all(&self.project, helper, &mut bubblewrap)?;
        let limits = format!("{}:{}", self.processes(), self.project.settings.resources.memory.as_u64());
        for (name, value) in toolchains::variables(&self.project)
            .into_iter()
            .chain([("LANG", "C.UTF-8".to_owned()), (NATIVE_LIMITS, limits)])
        {
            bubblewrap.add(["--setenv", name, &value]);
        }
        let (uid, gid) = bubblewrap::ids();
        bubblewrap.add([
            "--hostname",
            self.project.name.as_str(),
            "--info-fd",
            "1",
            layout::HELPER,
            "init",
            &format!("{uid}:{gid}"),
        ]);
        Ok(bubblewrap)
    }

    /// Returns the id of its first process.
    async fn spawn(&self, group: Option<&Path>) -> Result<i32> {
        let helper = layout::install_helper(&self.project)?;
        let mut command = self.bubblewrap(&helper, group)?.command(&helper)?;
        if let Some(group) = group {
            // Only the first process can be moved before there are others.
            let mut joining = std::process::Command::new("/bin/sh");
            joining.args(["-c", "{ echo $$ > \"$0\"/cgroup.procs; } 2>/dev/null; exec \"$@\""]).arg(group);
            joining.arg(command.get_program()).args(command.get_args()).env_clear().current_dir("/");
            command = joining;
        }
        let _ = fs::remove_file(self.path("helper.sock"));
        let listener = self
            .socket()
            .and_then(|(_folder, path)| UnixListener::bind(path))
            .about(self.path("helper.sock"))?;
        let log = File::create(self.path("log")).about(self.path("log"))?;
        command.stdin(OwnedFd::from(listener)).stdout(Stdio::piped()).stderr(log).process_group(0);
        let mut child = tokio::process::Command::from(command).spawn().about("bubblewrap")?;
        let mut info = Vec::new();
        if let Some(output) = child.stdout.take() {
            let _ = timeout(PATIENCE, output.take(4096).read_to_end(&mut info)).await;
        }
        tokio::spawn(async move { child.wait().await });
        let pid = serde_json::from_slice(&info)
            .ok()
            .and_then(|info: Value| info["child-pid"].as_i64()?.try_into().ok());
        pid.ok_or_else(|| self.failure())
    }
}

#[async_trait]
impl Sandbox for NativeSandbox {
    async fn inspect(&self) -> Result<Inspection> {
        let process = self.process()?;
        let Some(process) = process.as_ref().filter(|process| process.is_alive()) else {
            let state = if process.is_some() { SandboxState::Stopped } else { SandboxState::Missing };
            return Ok(Inspection { state, id: None, warnings: Vec::new() });
        };
        let outdated = format!(
            "The mounts or resources in its settings have changed; `dsh stop {}` applies them.",
            self.project.name
        );
        let warnings = Vec::from_iter((process.settings != self.digest_of_settings()).then_some(outdated));
        Ok(Inspection { state: SandboxState::Running, id: None, warnings })
    }

    fn limits(&self) -> Option<&'static str> {
        let Process { pid, control_group, .. } = self.running().ok()??;
        let joined =
            control_group::of_process(&pid.to_string()).map(|own| Path::new(control_group::ROOT).join(own));
        Some(match control_group.filter(|group| Some(group) == joined.as_ref()) {
            Some(group) if group.join("cpu.max").exists() => "memory, processes and CPU, by a cgroup",
            Some(_) => "memory and processes, by a cgroup. CPU is not limited",
            None => {
                "memory and processes, by dsh's own watch, since there is no cgroup v2 to be had. CPU is not limited"
            }
        })
    }

    async fn fetch(&self, _: Progress<'_>) -> Result<()> {
        Ok(())
    }

    async fn start(&self) -> Result<()> {
        if self.running()?.is_some() {
            return Ok(());
        } else if let Some(runtime) = self.project.settings.security.isolation().runtime {
            return Err(Fault::unsupported(format!(
                "security.runtime asks for {runtime}, which a native sandbox cannot have."
            )));
        } else if let Some(objection) = (self.project.record.backend.objection)(&self.project.settings) {
            return Err(Fault::invalid(format!(
                "{}: on the native backend, {objection}.",
                self.project.data.config().display()
            )));
        }
        let name = format!("dsh-{}-{}", self.project.data.id(), self.project.record.id);
        let control_group = control_group::make(&name, &self.project.settings.resources, self.processes());
        let settings = self.digest_of_settings();
        let guards = self.digest_of_guards()?;
        let pid = self.spawn(control_group.as_deref()).await?;
        let process =
            Process { pid, birth: birth_of(pid).unwrap_or_default(), settings, guards, control_group };
        let record = SandboxRecord {
            engine: "bubblewrap".to_owned(),
            helper_digest: bundled::get().helper.digest.to_owned(),
            isolation: None,
        };
        // One that nobody could find again must not run.
        process
            .save(&self.path("process.json"))
            .and_then(|()| record.note(&self.project))
            .inspect_err(|_| kill(&process))
    }

    async fn must_restart(&self) -> Result<bool> {
        let Some(process) = self.running()? else { return Ok(false) };
        Ok(process.settings == self.digest_of_settings() && process.guards != self.digest_of_guards()?)
    }

    fn has_old_helper(&self) -> Result<bool> {
        SandboxRecord::has_old_helper(&self.project)
    }

    async fn attach(&self) -> Result<Stream> {
        let (from_helper, to_helper) = self.connect().await.map_err(|_| self.failure())?.into_split();
        Ok(Stream { from_helper: Box::new(from_helper), to_helper: Box::new(to_helper) })
    }

    async fn finish_start(&self, helper: &Helper) -> Result<()> {
        packed::load_staged(helper, &self.project, SAVED).await
    }

    async fn disk(&self, _: &Project, helper: &Helper) -> Result<Box<dyn Disk>> {
        Ok(Box::new(PackedFolders { helper: helper.clone(), saved: SAVED, forked: SAVED, gaps: None }))
    }

    async fn stop(&self) -> Result<()> {
        let Some(process) = self.process()? else { return Ok(()) };
        kill(&process);
        let ended = async {
            while process.is_alive() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(PATIENCE, ended).await.map_err(|_| {
            Fault::unavailable("The sandbox's processes are stuck in the kernel, and do not end.")
        })?;
        process.control_group.iter().for_each(|group| drop(fs::remove_dir(group)));
        Ok(())
    }

    async fn remove(&self, extent: Extent) -> Result<()> {
        self.stop().await?;
        let folder = self.path(if extent == Extent::Everything { "" } else { "tmp" });
        blocking(move || remove_folder(&folder)).await
    }
}

fn kill(process: &Process) {
    Pid::from_raw(process.pid)
        .filter(|_| process.is_alive())
        .into_iter()
        .for_each(|pid| _ = kill_process(pid, Signal::KILL));
}
