//! The cluster that `make test-cluster` starts.

use std::process::Command;

use serde_json::Value;

use super::{World, run};

pub fn kubeconfig() -> String {
    std::env::var("DSH_TEST_KUBECONFIG").expect("run these tests with `make test-cluster`")
}

pub fn kubectl() -> Command {
    let mut kubectl = Command::new(std::env::var_os("DSH_TEST_KUBECTL").unwrap());
    kubectl.args([
        "--kubeconfig",
        &kubeconfig(),
        "--cache-dir",
        concat!(env!("CARGO_TARGET_TMPDIR"), "/kubectl"),
    ]);
    kubectl
}

impl World {
    /// This world's objects of a kind.
    pub fn objects(&self, kind: &str) -> Vec<Value> {
        let listed = run(kubectl().args(["get", kind, "-o", "json", "-l", &self.label()])).ok();
        serde_json::from_value(serde_json::from_str::<Value>(&listed).unwrap()["items"].take()).unwrap()
    }

    /// Deletes those, and waits until they are gone.
    pub fn delete_objects(&self, kinds: &str) {
        run(kubectl().args(["delete", kinds, "--now", "-l", &self.label()]));
    }

    fn label(&self) -> String {
        format!("dsh.data={}", self.data_id().unwrap_or_default())
    }
}
