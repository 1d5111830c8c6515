//! A Docker engine of a test's own, in its own network and mount namespaces.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::{BUSYBOX, World, docker, eventually, run};

const DAEMON: &str = "dockerd --storage-driver=vfs --iptables=false --bridge=none --config-file=$PWD/daemon.json \
    --pidfile=$PWD/engine.pid --data-root=$PWD/engine/data --exec-root=$PWD/engine/run --host=unix://$PWD/engine.sock \
    --containerd-namespace=dsh-test --containerd-plugins-namespace=dsh-test-plugins";

/// Stopped, and its files removed, when it is dropped.
pub struct PrivateEngine {
    folder: PathBuf,
    script: String,
    process: Option<Child>,
    server: Option<Child>,
}

impl PrivateEngine {
    pub fn rootful(world: &mut World) -> Self {
        Self::new(world, format!("exec unshare --net {DAEMON}"))
    }

    /// It gives containers other ids than the host's, and few descriptors.
    pub fn remapping(world: &mut World) -> Self {
        world.write("subids", "daemon:500000:65536\n");
        let script = format!(
            "mount --bind subids /etc/subuid && mount --bind subids /etc/subgid &&
             exec unshare --net {DAEMON} --userns-remap=daemon --default-ulimit=nofile=1024:4096"
        );
        Self::new(world, script)
    }

    /// Run by the world's user, who gets an account and a range of ids that only this namespace sees.
    pub fn rootless(world: &mut World) -> Self {
        let (uid, gid) = world.user.unwrap_or((world.uid(), rustix::process::getgid().as_raw()));
        world.write("passwd", format!("root:x:0:0::/:/bin/sh\ntester:x:{uid}:{gid}::/:/bin/sh\n"));
        world.write("subids", "tester:500000:65536\n");
        world
            .write("rootless.sh", format!("rm -rf /run/docker /run/containerd; exec unshare --net {DAEMON}"));
        let script = format!(
            "mount --bind passwd /etc/passwd && mount --bind subids /etc/subuid && mount --bind subids /etc/subgid &&
             HOME=$PWD XDG_RUNTIME_DIR=$PWD exec setpriv --reuid={uid} --regid={gid} --clear-groups \
             rootlesskit --state-dir=$PWD/engine-kit --copy-up=/run sh rootless.sh"
        );
        Self::new(world, script)
    }

    /// Points the world at the engine, which has the busybox image.
    fn new(world: &mut World, script: String) -> Self {
        world.write("daemon.json", r#"{"runtimes": {"another": {"path": "runc"}}}"#);
        world.variables.push(("DOCKER_HOST", format!("unix://{}", world.path("engine.sock").display())));
        let mut engine = Self { folder: world.folder.path().to_owned(), script, process: None, server: None };
        engine.start();
        docker(&["save", "-o", &world.path("image.tar").display().to_string(), BUSYBOX]);
        run(engine.as_root("docker -H unix://$PWD/engine.sock load -i image.tar").stdin(Stdio::null())).ok();
        engine
    }

    pub fn start(&mut self) {
        let log = self.folder.join("engine.log");
        let mut process = self
            .as_root(&self.script)
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        eventually("the engine answers", || {
            assert!(process.try_wait().unwrap().is_none(), "{}", std::fs::read_to_string(&log).unwrap());
            run(&mut self.as_root("docker -H unix://$PWD/engine.sock info")).code == 0
        });
        self.process = Some(process);
    }

    /// Gives the engine's namespace these addresses, and serves a folder of the world's on port 8000 there.
    pub fn serve_in_own_network(&mut self, addresses: &[&str], folder: &str) {
        let add: String =
            addresses.iter().map(|address| format!("ip address add {address} dev lo; ")).collect();
        let python = std::env::var("DSH_TEST_PYTHON").unwrap();
        // It would look up its own name, and each client's.
        let serve = "import http.server as h, socketserver as s; s.TCPServer((str(), 8000), \
            h.SimpleHTTPRequestHandler).serve_forever()";
        let inside = format!("ip link set lo up; {add}cd {folder}; exec {python} -c \"{serve}\"");
        let script = format!("echo $$ > server.pid; exec nsenter -n -t $(cat engine.pid) sh -ec '{inside}'");
        self.server = Some(self.as_root(&script).stderr(Stdio::null()).spawn().unwrap());
    }

    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            run(&mut self.as_root("kill $(cat server.pid)"));
            let _ = server.wait();
        }
        if let Some(mut process) = self.process.take() {
            run(&mut self.as_root("kill $(cat engine.pid)"));
            let _ = process.wait();
        }
    }

    fn as_root(&self, script: &str) -> Command {
        let mut command = super::as_root("unshare");
        command.args(["--mount", "sh", "-c", script]).current_dir(&self.folder);
        command
    }
}

impl Drop for PrivateEngine {
    fn drop(&mut self) {
        self.stop();
        run(&mut self.as_root("rm -rf --one-file-system engine"));
    }
}
