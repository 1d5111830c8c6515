//! A service with an image is a container of the Pod. It is an init container that goes on running, since only such a one
//! is started again in a Pod that is not. That needs Kubernetes 1.29.

use dsh_backend::ServiceState;
use dsh_backend::container::CAPABILITIES;
use dsh_base::ids;
use dsh_project::Project;
use dsh_settings::{Command, Service};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

pub fn objection(service: &Service) -> Option<&'static str> {
    service.image.as_ref()?;
    Some(if service.data.is_none() {
        "a service with an image needs `data`, its folders that must last, since dsh cannot look into the image. It may be []"
    } else if !service.files.is_empty() || service.once {
        "a service with an image has no `files` or `once`"
    } else if service.user.as_ref().is_some_and(|user| user.parse::<u32>().is_err()) {
        "a service's `user` must be a number"
    } else {
        return None;
    })
}

/// Kubernetes allows fewer characters than a service's name may have.
pub fn container_name(service: &str) -> String {
    format!(
        "service-{}-{}",
        service.to_lowercase().replace(['_', '.'], "-"),
        &ids::digest(service.as_bytes())[..4]
    )
}

/// Where a folder of data is in the project's volume.
fn data_part(project: &Project, service: &str, folder: &str) -> String {
    format!("{}/services/{service}/{}", project.record.id, &ids::digest(folder.as_bytes())[..8])
}

/// For the init container to make, each as `OWNER:PART`. The kubelet would make them for root alone.
pub fn data_folders(project: &Project) -> impl Iterator<Item = String> {
    project.settings.services.iter().flat_map(move |(name, service)| {
        let owner = service.user.as_deref().unwrap_or_default();
        service
            .data
            .iter()
            .flatten()
            .map(move |folder| format!("{owner}:{}", data_part(project, name, folder)))
    })
}

pub fn containers(project: &Project, resources: &Value) -> Vec<Value> {
    // Kubernetes would fill in `$(NAME)`.
    let literal = |text: &String| text.replace('$', "$$");
    let words = |command: &Option<Command>| {
        command.as_ref().map(|it| it.words().iter().map(literal).collect::<Value>())
    };
    let container = |(name, service): (&String, &Service)| {
        let data = service.data.iter().flatten().map(|folder| (data_part(project, name, folder), folder));
        let mounts = data.chain(service.workspace.iter().map(|folder| ("workspace".to_owned(), folder)));
        Some(json!({
            "name": container_name(name),
            "image": service.image.as_ref()?,
            "imagePullPolicy": "IfNotPresent",
            "restartPolicy": "Always",
            "command": words(&service.entrypoint),
            "args": words(&service.command),
            "workingDir": service.working_dir,
            "env": service.variables().iter().map(|(name, value)| json!({ "name": name, "value": literal(value) })).collect::<Value>(),
            "volumeMounts": mounts.map(|(part, path)| json!({ "name": "files", "subPath": part, "mountPath": path })).collect::<Value>(),
            "resources": resources,
            "securityContext": {
                "runAsUser": service.user.as_ref().and_then(|user| user.parse::<u32>().ok()),
                "allowPrivilegeEscalation": false,
                "capabilities": { "drop": ["ALL"], "add": CAPABILITIES },
            },
        }))
    };
    project.settings.services.iter().filter_map(container).collect()
}

pub fn state(pod: &Pod, service: &str) -> ServiceState {
    let mut statuses = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
    let Some(status) = statuses.find(|status| status.name == container_name(service)) else {
        return ServiceState::NotStarted;
    };
    let ending = status.state.iter().chain(&status.last_state).find_map(|state| state.terminated.as_ref());
    match (status.state.as_ref().is_some_and(|state| state.running.is_some()), ending) {
        (true, _) => ServiceState::Running { check: None, ports: Vec::new() },
        (false, Some(ending)) => ServiceState::Exited(ending.exit_code.into()),
        (false, None) => ServiceState::NotStarted,
    }
}
