//! The components in `tests/fixtures`, and the Python programs in `tests/harness/python`.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use super::{World, repository, run};

/// The path of a built fixture.
pub fn component(name: &str) -> String {
    static BUILT: OnceLock<String> = OnceLock::new();
    let packages = [
        "--target=wasm32-unknown-unknown",
        "--package=dsh-fixture-mischief",
        "--package=dsh-fixture-foreign",
    ];
    format!("{}/dsh_fixture_{name}.wasm", BUILT.get_or_init(|| build_for_wasm(repository(), &packages)))
}

/// Builds as `host/bundle/build.rs` does and in its folder, where the dependencies are compiled already.
/// Returns the folder of the results.
pub fn build_for_wasm(source: &Path, arguments: &[&str]) -> String {
    let target_dir = concat!(env!("CARGO_TARGET_TMPDIR"), "/../nested/guests");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(source).args(["build", "--profile=quick", "--target-dir", target_dir]).args(arguments);
    cargo.arg("--config").arg(repository().join("host/bundle/profiles.toml"));
    if let Some(rustc) = env::var_os("DSH_WASM_RUSTC") {
        cargo.env("RUSTC", rustc).env_remove("LD_LIBRARY_PATH");
    }
    run(cargo.env("CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_LINKER", "wasm-component-ld")).ok();
    format!("{target_dir}/wasm32-unknown-unknown/quick")
}

impl World {
    pub fn python(&self, program: &str) -> Command {
        // As whoever runs the tests, since another user may not reach it.
        let mut python =
            Command::new(env::var_os("DSH_TEST_PYTHON").expect("run the tests with `make test`"));
        python.envs(self.variables.iter().cloned()).current_dir(&self.folder).stdin(Stdio::null());
        python.arg(repository().join("tests/harness/python").join(program));
        python
    }
}

/// One of the harness's Python programs that prints its port. It ends when this is dropped.
pub struct Mock {
    process: Child,
    pub url: String,
}

impl Mock {
    pub fn start(world: &World, program: &str, arguments: &[&str]) -> Self {
        let mut process = world.python(program).args(arguments).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, url: format!("http://127.0.0.1:{port}") }
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Serves the world's folder on loopback until it is dropped. Its certificate's issuer is `authority.pem`.
pub struct FileServer {
    process: Child,
    pub http: u16,
    pub https: u16,
}

impl FileServer {
    pub fn start(world: &World) -> Self {
        Self::of(world, "serve_files.py")
    }

    /// A git server, a package index and an API, which want a password.
    pub fn private(world: &World) -> Self {
        Self::of(world, "private_services.py")
    }

    fn of(world: &World, program: &str) -> Self {
        let mut process = world.python(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (http, https) = line.split_once(' ').unwrap();
        Self { process, http: http.parse().unwrap(), https: https.parse().unwrap() }
    }
}

impl Drop for FileServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
