//! The connection to a Docker engine.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, SystemInfo, SystemVersion};
use bollard::query_parameters::StopContainerOptionsBuilder;
use bollard::{API_DEFAULT_VERSION, Docker};
use dsh_base::{Fault, Result, lock};
use dsh_machine::{Endpoint, Machine};
use tokio::sync::OnceCell;

use crate::quirks;

/// Docker 20.10.
const OLDEST_API: (usize, usize) = (1, 41);

const REQUEST_TIMEOUT_SECONDS: u64 = 120;
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
const GREETING_LIFE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Engine {
    pub(crate) api: Docker,
    pub address: String,
    pub version: String,
    /// It does not report a network's options as Docker does.
    pub(crate) is_podman: bool,
    info: Arc<OnceCell<SystemInfo>>,
}

impl Engine {
    pub async fn connect() -> Result<Self> {
        let endpoint = Endpoint::find()?;
        let unreachable = |error: Error| diagnose(&endpoint, &error);
        let api = client(&endpoint)?.map_err(unreachable)?;
        let greeting = greet(&api, &endpoint.address).await.map_err(unreachable)?;

        let parse = |version: &Option<String>| {
            let (major, minor) = version.as_ref()?.split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        };
        let address = endpoint.address;
        let version = greeting.version.unwrap_or_default();
        let Some(newest) = parse(&greeting.api_version).filter(|newest| *newest >= OLDEST_API) else {
            return Err(Fault::unsupported(format!(
                "The Docker engine at {address} is too old: it offers API {}, and dsh needs 1.41 (Docker 20.10). \
                 Upgrade it.",
                greeting.api_version.unwrap_or_default()
            )));
        };
        let ours = (API_DEFAULT_VERSION.major_version, API_DEFAULT_VERSION.minor_version);
        let (major, minor) = newest.min(ours).max(parse(&greeting.min_api_version).unwrap_or_default());

        // bollard leaves the version out of its paths, which lets the engine assume any.
        let api = api.with_request_modifier(move |mut request| {
            let mut parts = request.uri().clone().into_parts();
            let path = parts.path_and_query.take().map(|path| format!("/v{major}.{minor}{path}"));
            parts.path_and_query = path.and_then(|path| path.parse().ok());
            if let Ok(uri) = parts.try_into() {
                *request.uri_mut() = uri;
            }
            request
        });
        let is_podman =
            greeting.components.iter().flatten().any(|component| component.name.contains("Podman"));
        Ok(Self { api, address, version, is_podman, info: Arc::default() })
    }

    pub(crate) async fn info(&self) -> Result<&SystemInfo> {
        let ask = async || {
            let mut info = self.api.info().await.doing("describe itself")?;
            if self.is_podman {
                let socket = self.address.strip_prefix("unix://").filter(|_| cfg!(target_os = "linux"));
                let owner = socket.and_then(|path| std::fs::metadata(path).ok()).map(|socket| socket.uid());
                quirks::correct_podman(&mut info, owner);
            }
            Ok(info)
        };
        self.info.get_or_try_init(ask).await
    }

    pub(crate) async fn find_container(&self, name: &str) -> Result<Option<ContainerInspectResponse>> {
        settled(|| self.api.inspect_container(name, None))
            .await
            .unless(&[NOT_FOUND])
            .doing("inspect a container")
    }

    pub(crate) async fn stop_container(&self, name: &str, grace_seconds: i32) -> Result<()> {
        let options = StopContainerOptionsBuilder::new().t(grace_seconds).build();
        self.api
            .stop_container(name, Some(options))
            .await
            .unless(&[NOT_FOUND])
            .doing("stop a container")
            .map(drop)
    }

    /// Fails unless the helper can run there. Returns the platform's name.
    pub async fn check_platform(&self) -> Result<String> {
        let SystemInfo { os_type, architecture, .. } = self.info().await?.clone();
        let theirs = format!("{} on {}", os_type.unwrap_or_default(), architecture.unwrap_or_default());
        let ours = format!("linux on {}", std::env::consts::ARCH);
        if theirs.replace("arm64", "aarch64").replace("amd64", "x86_64") == ours {
            return Ok(ours);
        }
        Err(Fault::unsupported(format!(
            "The engine runs {theirs}, and this dsh's helper needs {ours}. Use such an engine, or the dsh for that one."
        )))
    }

    /// Whether commands would run as the engine's real root.
    pub async fn gives_root(&self) -> Result<bool> {
        Ok(rustix::process::getuid().is_root() && !quirks::is_rootless(self.info().await?))
    }
}

/// An engine runs programs to learn its version, so one that has just told it is only asked whether it is there.
async fn greet(api: &Docker, address: &str) -> Result<SystemVersion, Error> {
    static LAST: Mutex<Option<(String, Instant, SystemVersion)>> = Mutex::new(None);
    let api = api.clone().with_timeout(GREETING_TIMEOUT);
    let last = lock(&LAST).clone().filter(|(of, time, _)| of == address && time.elapsed() < GREETING_LIFE);
    if let Some((.., version)) = last {
        return api.ping().await.map(|_| version);
    }
    let version = api.version().await?;
    *lock(&LAST) = Some((address.to_owned(), Instant::now(), version.clone()));
    Ok(version)
}

/// Asks again while Podman has a container in a passing state that Docker's API lacks.
pub(crate) async fn settled<T, F: Future<Output = Result<T, Error>>>(
    ask: impl Fn() -> F,
) -> Result<T, Error> {
    for _ in 0..100 {
        match ask().await {
            Err(Error::JsonDataError { message, .. }) if message.contains("unknown variant") => {}
            answer => return answer,
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    ask().await
}

fn client(endpoint: &Endpoint) -> Result<Result<Docker, Error>> {
    let Endpoint { address, origin, certificates } = endpoint;
    let timeout = REQUEST_TIMEOUT_SECONDS;
    let version = API_DEFAULT_VERSION;
    Ok(match (address.split_once("://").map(|(scheme, _)| scheme), certificates) {
        (Some("unix"), _) => Docker::connect_with_unix(address, timeout, version),
        (Some("tcp" | "https"), Some(folder)) => {
            let [key, certificate, authority] =
                ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
            Docker::connect_with_ssl(address, &key, &certificate, &authority, timeout, version)
        }
        (Some("tcp" | "http"), None) => Docker::connect_with_http(address, timeout, version),
        _ => {
            return Err(Fault::unsupported(format!(
                "dsh cannot reach a Docker engine at {address} (from {origin}). Use a unix:// or tcp:// address; \
                 for SSH, forward the socket with `ssh -L`."
            )));
        }
    })
}

fn diagnose(Endpoint { address, origin, .. }: &Endpoint, error: &Error) -> Fault {
    let cause = dsh_protocol::root_cause(error);
    let engine = format!("the Docker engine at {address} (from {origin})");
    let socket = address.strip_prefix("unix://").and_then(|path| std::fs::metadata(path).err());
    match socket.as_ref().or(cause.downcast_ref()).map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) if Machine::here().container.is_some() => {
            Fault::denied(format!(
                "Permission denied for {engine}. Start dsh's container with `--group-add` and the id of that socket's \
                 group."
            ))
        }
        Some(io::ErrorKind::PermissionDenied) => Fault::denied(format!(
            "Permission denied for {engine}. Add this user to the `docker` group and log in again, \
             or use rootless Docker."
        )),
        Some(io::ErrorKind::NotFound) => Fault::unavailable(format!(
            "There is no socket for {engine}. Start Docker, or correct the address."
        )),
        Some(io::ErrorKind::ConnectionRefused) => {
            Fault::unavailable(format!("Nothing answers for {engine}. Start Docker."))
        }
        _ => Fault::unavailable(format!("Cannot talk to {engine}: {cause}. Start or restart Docker.")),
    }
}

/// The engine's own words, without bollard's.
pub(crate) fn reason(error: &Error) -> String {
    let words = match error {
        Error::DockerResponseServerError { message, .. } => message.clone(),
        Error::DockerStreamError { error } => error.clone(),
        other => other.to_string(),
    };
    if words.contains("cannot restrict inter-container communication") {
        // The engine's own advice, to ignore the error, would let sandboxes reach each other.
        return "it needs the kernel's br_netfilter to keep containers apart. Run `sudo modprobe br_netfilter`, and add that \
            name to /etc/modules-load.d/docker.conf"
            .to_owned();
    }
    words.trim().trim_end_matches('.').to_owned()
}

/// Turns the engine's answers into ours.
pub(crate) trait Answer<T>: Sized {
    /// `doing` completes "Docker could not …".
    fn doing(self, doing: &str) -> Result<T>;

    /// Nothing, rather than an error, if the answer has one of these statuses.
    fn unless(self, statuses: &[u16]) -> Result<Option<T>, Error>;
}

pub(crate) const NOT_FOUND: u16 = 404;
pub(crate) const CONFLICT: u16 = 409;

impl<T> Answer<T> for Result<T, Error> {
    fn doing(self, doing: &str) -> Result<T> {
        self.map_err(|error| Fault::unavailable(format!("Docker could not {doing}: {}.", reason(&error))))
    }

    fn unless(self, statuses: &[u16]) -> Result<Option<T>, Error> {
        match self {
            Err(Error::DockerResponseServerError { status_code, .. }) if statuses.contains(&status_code) => {
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }
}

#[test]
fn the_advice_to_do_without_isolation_is_not_passed_on() {
    let message = "cannot restrict inter-container communication or run without the userland proxy: stat \
        /proc/sys/net/bridge/bridge-nf-call-iptables: no such file or directory: set environment variable \
        DOCKER_IGNORE_BR_NETFILTER_ERROR=1 to ignore";
    let told = reason(&Error::DockerResponseServerError { status_code: 500, message: message.to_owned() });
    assert!(told.contains("modprobe br_netfilter") && !told.contains("IGNORE"), "{told}");
}

#[tokio::test]
async fn a_state_that_docker_lacks_is_waited_out() {
    let states = Mutex::new(vec!["exited", "stopped"]);
    let inspect = async || {
        let answer = serde_json::json!({ "State": { "Status": lock(&states).pop() } });
        serde_json::from_value::<ContainerInspectResponse>(answer)
            .map_err(|error| Error::JsonDataError { message: error.to_string(), column: 0 })
    };
    let status = settled(inspect).await.unwrap().state.unwrap().status.unwrap();
    assert_eq!(status.to_string(), "exited");
}
