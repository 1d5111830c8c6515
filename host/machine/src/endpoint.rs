//! Finds the engine as the Docker CLI does. Whatever is configured is used or fails; the other
//! well-known sockets are tried only when nothing is configured and the standard one is absent.

use std::env;
use std::path::{Path, PathBuf};

use dsh_base::{Fault, Result, ids};
use serde_json::Value;

const NONE_FOUND: &str = "No Docker engine was found";

const STANDARD_SOCKET: &str = "/var/run/docker.sock";

/// Docker Desktop, Colima, OrbStack and Rancher Desktop.
const HOME_SOCKETS: [&str; 6] = [
    ".docker/run/docker.sock",
    ".docker/desktop/docker.sock",
    ".colima/default/docker.sock",
    ".config/colima/default/docker.sock",
    ".orbstack/run/docker.sock",
    ".rd/docker.sock",
];

/// Rootless Docker and rootless Podman.
const RUNTIME_SOCKETS: [&str; 2] = ["docker.sock", "podman/podman.sock"];

const PODMAN_SOCKET: &str = "/run/podman/podman.sock";

/// Those of the runtimes beneath engines.
const LOWER_SOCKETS: [&str; 3] =
    ["/run/containerd/containerd.sock", "/run/docker/containerd/containerd.sock", "/run/crio/crio.sock"];

/// Signs of an engine that has no socket while it is asleep. The `docker` command alone is only a client.
const ENGINE_PROGRAMS: [&str; 4] = ["dockerd", "colima", "orbctl", "rdctl"];
const ENGINE_FOLDERS: [&str; 2] = ["/Applications/Docker.app", "/opt/docker-desktop"];

#[derive(Debug, PartialEq)]
pub struct Endpoint {
    pub address: String,
    /// What chose it, for messages.
    pub origin: String,
    /// The folder with `ca.pem`, `cert.pem` and `key.pem`.
    pub certificates: Option<PathBuf>,
}

/// Whether an engine is configured or installed, running or not. It asks nothing of the engine.
pub fn has_engine() -> bool {
    let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    !Endpoint::find().is_err_and(|fault| fault.message.starts_with(NONE_FOUND))
        || ENGINE_FOLDERS.iter().any(|folder| Path::new(folder).exists())
        || ENGINE_PROGRAMS.iter().any(|name| folders.iter().any(|folder| folder.join(name).exists()))
}

/// Every socket on this machine that starts containers for whoever reaches it.
pub fn engine_sockets() -> Vec<PathBuf> {
    let chosen = Endpoint::find().ok().and_then(|found| Some(found.address.strip_prefix("unix://")?.into()));
    let all = usual_sockets(&crate::variable).chain(LOWER_SOCKETS.map(PathBuf::from));
    all.filter(|socket| socket.exists()).chain(chosen).collect()
}

fn usual_sockets(variable: &dyn Fn(&str) -> Option<String>) -> impl Iterator<Item = PathBuf> + use<> {
    let home = PathBuf::from(variable("HOME").unwrap_or_default());
    let runtime = variable("XDG_RUNTIME_DIR");
    std::iter::once(STANDARD_SOCKET.into())
        .chain(HOME_SOCKETS.map(|socket| home.join(socket)))
        .chain(
            runtime
                .into_iter()
                .flat_map(|runtime| RUNTIME_SOCKETS.map(|socket| Path::new(&runtime).join(socket))),
        )
        .chain([PODMAN_SOCKET.into()])
}

/// The Docker CLI's folder.
pub(crate) fn docker_config(variable: &dyn Fn(&str) -> Option<String>) -> PathBuf {
    let usual = || Path::new(&variable("HOME").unwrap_or_default()).join(".docker");
    variable("DOCKER_CONFIG").map_or_else(usual, PathBuf::from)
}

impl Endpoint {
    pub fn find() -> Result<Self> {
        Self::find_with(&crate::variable, &Path::exists)
    }

    fn find_with(variable: &dyn Fn(&str) -> Option<String>, exists: &dyn Fn(&Path) -> bool) -> Result<Self> {
        let config = docker_config(variable);
        if let Some(address) = variable("DOCKER_HOST") {
            let folder = || variable("DOCKER_CERT_PATH").map_or(config, PathBuf::from);
            let certificates = variable("DOCKER_TLS_VERIFY").map(|_| folder());
            return Ok(Self { address, origin: "DOCKER_HOST".to_owned(), certificates });
        }
        let current = || Some(read_json(&config.join("config.json"))?["currentContext"].as_str()?.to_owned());
        if let Some(name) = variable("DOCKER_CONTEXT")
            .or_else(current)
            .filter(|name| !["", "default"].contains(&name.as_str()))
        {
            return Self::of_context(&config, &name);
        }

        let socket = usual_sockets(variable).find(|socket| exists(socket)).ok_or_else(|| {
            Fault::unavailable(format!(
                "{NONE_FOUND}: {STANDARD_SOCKET} does not exist, and neither DOCKER_HOST nor a Docker context names \
                 another. Install or start Docker."
            ))
        })?;
        Ok(Self {
            address: format!("unix://{}", socket.display()),
            origin: "the default".to_owned(),
            certificates: None,
        })
    }

    fn of_context(config: &Path, name: &str) -> Result<Self> {
        let contexts = config.join("contexts");
        let id = ids::digest(name.as_bytes());
        let meta = read_json(&contexts.join("meta").join(&id).join("meta.json")).unwrap_or_default();
        let address = meta["Endpoints"]["docker"]["Host"].as_str().ok_or_else(|| {
            Fault::unavailable(format!(
                "The Docker context {name:?} does not exist. Choose another with `docker context use`."
            ))
        })?;
        let certificates =
            Some(contexts.join("tls").join(id).join("docker")).filter(|folder| folder.is_dir());
        Ok(Self { address: address.to_owned(), origin: format!("the Docker context {name:?}"), certificates })
    }
}

fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_cli_s_order_is_followed() {
        let config = tempfile::tempdir().unwrap();
        for name in ["current", "named"] {
            let folder = config.path().join("contexts/meta").join(ids::digest(name.as_bytes()));
            fs::create_dir_all(&folder).unwrap();
            fs::write(
                folder.join("meta.json"),
                format!(r#"{{"Endpoints":{{"docker":{{"Host":"unix:///{name}"}}}}}}"#),
            )
            .unwrap();
        }
        fs::write(config.path().join("config.json"), r#"{"currentContext":"current"}"#).unwrap();
        let configured = ("DOCKER_CONFIG", config.path().to_str().unwrap());
        let colima = "/h/.colima/default/docker.sock";
        let rootless = "/r/docker.sock";
        let podman = "/r/podman/podman.sock";

        for (variables, sockets, expected) in [
            (
                &[configured, ("DOCKER_CONTEXT", "named"), ("DOCKER_HOST", "unix:///host")][..],
                &[STANDARD_SOCKET][..],
                "unix:///host",
            ),
            (&[configured, ("DOCKER_CONTEXT", "named")], &[STANDARD_SOCKET], "unix:///named"),
            (&[configured], &[STANDARD_SOCKET], "unix:///current"),
            (&[configured, ("DOCKER_CONTEXT", "default")], &[STANDARD_SOCKET, colima], STANDARD_SOCKET),
            (&[configured, ("DOCKER_CONTEXT", "gone")], &[STANDARD_SOCKET], "\"gone\" does not exist"),
            (&[], &["/h/.docker/run/docker.sock", colima], "/h/.docker/run/docker.sock"),
            (&[], &[colima, rootless], colima),
            (&[], &[rootless, podman], rootless),
            (&[], &[podman], podman),
            (&[], &[], "No Docker engine was found"),
        ] {
            let all = [variables, &[("HOME", "/h"), ("XDG_RUNTIME_DIR", "/r")]].concat();
            let variable =
                |name: &str| all.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
            let found = Endpoint::find_with(&variable, &|path| {
                sockets.iter().any(|socket| path == Path::new(socket))
            });
            let found = found.map_or_else(|fault| fault.message, |endpoint| endpoint.address);
            assert!(found.contains(expected), "{variables:?} {sockets:?}: {found}");
        }
    }
}
