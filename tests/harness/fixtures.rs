//! The components in `tests/fixtures`, and the Python programs in `tests/python`.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Once;

use super::{World, repository, run};

/// The path of a built fixture.
pub fn component(name: &str) -> String {
    static BUILD: Once = Once::new();
    let target_dir = format!("{}/fixtures", env!("CARGO_TARGET_TMPDIR"));
    BUILD.call_once(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "build",
            "--profile=embedded",
            "--target=wasm32-unknown-unknown",
            "--target-dir",
            &target_dir,
        ]);
        cargo
            .args(["--package=dsh-fixture-mischief", "--package=dsh-fixture-foreign"])
            .current_dir(repository());
        run(for_wasm(&mut cargo)).ok();
    });
    format!("{target_dir}/wasm32-unknown-unknown/embedded/dsh_fixture_{name}.wasm")
}

/// Sets a cargo command up as `host/build.rs` does.
pub fn for_wasm(cargo: &mut Command) -> &mut Command {
    if let Some(rustc) = env::var_os("DSH_WASM_RUSTC") {
        cargo.env("RUSTC", rustc).env_remove("LD_LIBRARY_PATH");
    }
    cargo.env("CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_LINKER", "wasm-component-ld")
}

impl World {
    pub fn python(&self, program: &str) -> Command {
        let mut python =
            self.command_for(env::var_os("DSH_TEST_PYTHON").expect("run the tests with `make test`"));
        python.arg(repository().join("tests/python").join(program));
        python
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
        let mut process =
            world.python("serve_files.py").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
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
