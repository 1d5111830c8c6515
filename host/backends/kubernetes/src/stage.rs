//! How far a Pod has got, by its status.

use k8s_openapi::api::core::v1::Pod;

use crate::objects::{INIT, MAIN};

/// A container that waits for another reason will not start by itself.
const PASSING: [&str; 3] = ["PodInitializing", "ContainerCreating", "CrashLoopBackOff"];

#[derive(Debug, PartialEq)]
pub enum Stage {
    Pending,
    AwaitsHelper,
    Running,
    /// With the cluster's own words.
    Over(String),
}

impl Stage {
    pub fn of(pod: &Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let words = |reason: &Option<String>, message: &Option<String>| {
            let parts: Vec<&str> = reason.iter().chain(message).map(|part| part.trim()).collect();
            Self::Over(parts.join(": "))
        };
        let all: Vec<_> =
            status.init_container_statuses.iter().chain(&status.container_statuses).flatten().collect();
        let state = |name: &str| {
            all.iter().find(|it| it.name == name).and_then(|it| it.state.clone()).unwrap_or_default()
        };
        let setup = state(INIT);
        let main = state(MAIN);
        let stuck = all
            .iter()
            .filter(|_| main.running.is_none())
            .filter_map(|it| it.state.as_ref()?.waiting.as_ref())
            .find(|wait| wait.reason.as_deref().is_some_and(|reason| !PASSING.contains(&reason)));
        if pod.metadata.deletion_timestamp.is_some() {
            Self::Over("it is being deleted".to_owned())
        } else if status.phase.as_deref() == Some("Failed") && status.reason.is_some() {
            words(&status.reason, &status.message)
        } else if let Some(ended) = setup.terminated.filter(|ended| ended.exit_code != 0).or(main.terminated)
        {
            words(&ended.reason, &ended.message)
        } else if let Some(stuck) = stuck {
            words(&stuck.reason, &stuck.message)
        } else if main.running.is_some() {
            Self::Running
        } else if setup.running.is_some() {
            Self::AwaitsHelper
        } else {
            Self::Pending
        }
    }
}

#[test]
fn a_sidecar_s_state_is_not_taken_for_ours() {
    let stage = |sidecar, ours| {
        let status = |name, state| serde_json::json!({ "name": name, "state": state, "image": "", "imageID": "", "ready": true, "restartCount": 0 });
        let statuses = [status("istio-proxy", sidecar), status(MAIN, ours)];
        Stage::of(
            &serde_json::from_value(serde_json::json!({ "status": { "containerStatuses": statuses } }))
                .unwrap(),
        )
    };
    let running = serde_json::json!({ "running": {} });
    let killed = serde_json::json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } });
    assert_eq!(stage(killed.clone(), running.clone()), Stage::Running);
    assert_eq!(stage(running, killed), Stage::Over("OOMKilled".to_owned()));
}
