//! Where engines and their set-ups differ from plain Docker.

use std::path::Path;

use bollard::models::{HostConfig, SystemInfo, SystemInfoCgroupVersionEnum};
use dsh_base::{Fault, Result};
use dsh_project::Bind;

fn has_option(engine: &SystemInfo, name: &str) -> bool {
    engine
        .security_options
        .iter()
        .flatten()
        .any(|option| option.split(',').any(|part| part.strip_prefix("name=") == Some(name)))
}

pub fn is_rootless(engine: &SystemInfo) -> bool {
    has_option(engine, "rootless")
}

pub fn remaps_users(engine: &SystemInfo) -> bool {
    has_option(engine, "userns")
}

/// The container's user who is the host's user.
pub fn user(engine: &SystemInfo) -> String {
    if maps_user_to_root(engine) {
        return "0:0".to_owned();
    }
    format!("{}:{}", rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw())
}

fn maps_user_to_root(engine: &SystemInfo) -> bool {
    // Under WSL, Docker Desktop keeps the owners as they are.
    let is_desktop_for_linux = engine.operating_system.as_deref() == Some("Docker Desktop")
        && cfg!(target_os = "linux")
        && !engine.kernel_version.as_ref().is_some_and(|version| version.contains("microsoft"));
    is_rootless(engine) || is_desktop_for_linux
}

/// Lets a container write the workspace. Remapped ids would not own it, and a label for SELinux would stay on the
/// person's folder and keep their other containers out. Containers that share a network or a volume must all have this.
pub fn reaching_workspace(mut host: HostConfig, engine: &SystemInfo) -> HostConfig {
    if remaps_users(engine) {
        host.userns_mode = Some("host".to_owned());
    }
    if has_option(engine, "selinux") {
        host.security_opt.get_or_insert_default().push("label=disable".to_owned());
    }
    host
}

/// Before version 26 Docker turns `::1` off. A kernel without IPv6 would refuse to turn it on.
pub fn lacks_ipv6_loopback(engine: &SystemInfo) -> bool {
    let major =
        engine.server_version.as_deref().and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    major.is_some_and(|major| major < 26) && Path::new("/proc/sys/net/ipv6").exists()
}

/// Puts right what Podman says of itself. `socket_owner` is known if it runs on this machine.
pub fn correct_podman(engine: &mut SystemInfo, socket_owner: Option<u32>) {
    // Version 4.3 says so only in a field that Docker's API lacks.
    if socket_owner.is_some_and(|uid| uid != 0) {
        engine.security_options.get_or_insert_default().push("name=rootless".to_owned());
    }
    // It looks for a file of cgroup v1 to say whether it can limit CPU time.
    if engine.cgroup_version == Some(SystemInfoCgroupVersionEnum::_2) {
        let uid = rustix::process::getuid().as_raw();
        let delegated =
            format!("/sys/fs/cgroup/user.slice/user-{uid}.slice/user@{uid}.service/cgroup.controllers");
        let has_cpu =
            std::fs::read_to_string(delegated).is_ok_and(|all| all.split_whitespace().any(|it| it == "cpu"));
        engine.cpu_cfs_quota = Some(has_cpu || !is_rootless(engine));
    } else if is_rootless(engine) {
        [engine.memory_limit, engine.cpu_cfs_quota, engine.pids_limit] = [Some(false); 3];
    }
}

/// Refuses what Podman's imitation of Docker's API would drop or misread in silence.
pub fn check_for_podman(
    engine: &SystemInfo,
    runtime: Option<&str>,
    has_gpus: bool,
    binds: &[Bind],
) -> Result<()> {
    let has_comma = |bind: &&Bind| bind.source.to_string_lossy().contains(',') || bind.target.contains(',');
    let why =
        if let Some(runtime) = runtime.filter(|wanted| engine.default_runtime.as_deref() != Some(wanted)) {
            format!("choose the runtime {runtime} for one container. Make it the default in containers.conf")
        } else if has_gpus {
            "be given `gpus` by dsh. Take that out of the project's settings, or use Docker".to_owned()
        } else if let Some(bind) = binds.iter().find(has_comma) {
            format!("mount {} at {}, for the comma. Rename it", bind.source.display(), bind.target)
        } else {
            return Ok(());
        };
    Err(Fault::unsupported(format!("Podman cannot {why}.")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn engine(info: Value) -> SystemInfo {
        serde_json::from_value(info).unwrap()
    }

    #[test]
    fn selinux_is_asked_for_no_label_and_other_options_stay() {
        let host =
            HostConfig { security_opt: Some(vec!["no-new-privileges".to_owned()]), ..HostConfig::default() };
        assert_eq!(
            reaching_workspace(host.clone(), &engine(json!({ "SecurityOptions": ["name=cgroupns"] }))),
            host
        );
        let labelling =
            engine(json!({ "SecurityOptions": ["name=seccomp,profile=builtin", "name=selinux"] }));
        assert_eq!(
            reaching_workspace(host, &labelling).security_opt.unwrap(),
            ["no-new-privileges", "label=disable"]
        );
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn docker_desktop_maps_the_user_to_root_but_under_wsl() {
        let desktop =
            |kernel| engine(json!({ "OperatingSystem": "Docker Desktop", "KernelVersion": kernel }));
        assert!(maps_user_to_root(&desktop("6.10.14-linuxkit")));
        assert!(!maps_user_to_root(&desktop("5.15.167.4-microsoft-standard-WSL2")));
        assert!(!maps_user_to_root(&engine(json!({ "OperatingSystem": "Debian" }))));
    }

    #[test]
    fn podman_limits_cpu_time_on_cgroup_v2() {
        for (version, expected) in [("1", false), ("2", true)] {
            let mut engine = engine(json!({ "CgroupVersion": version, "CpuCfsQuota": false }));
            correct_podman(&mut engine, Some(0));
            assert_eq!(engine.cpu_cfs_quota, Some(expected));
        }
    }

    #[test]
    fn what_podman_would_drop_is_refused() {
        let engine = engine(json!({ "DefaultRuntime": "crun" }));
        let bind =
            Bind { source: "/a,ro".into(), target: "/b".to_owned(), read_only: false, dangerous: false };
        assert_eq!(check_for_podman(&engine, Some("crun"), false, &[]), Ok(()));
        for (runtime, has_gpus, binds, word) in [
            (Some("runsc"), false, vec![], "runsc"),
            (None, true, vec![], "gpus"),
            (None, false, vec![bind], "comma"),
        ] {
            assert!(check_for_podman(&engine, runtime, has_gpus, &binds).unwrap_err().message.contains(word));
        }
    }
}
