//! `project.toml`: one project's settings. The keys are DockaShell's where it has them.

use std::collections::{BTreeMap, HashSet};
use std::num::{NonZeroU16, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use dsh_base::{Fault, Result, files, user_files};
use dsh_embedded::Limits;
use dsh_protocol::process::Launch;
use dsh_protocol::{HOME_DIR, STATE_DIR, WORKSPACE_DIR};
use serde::{Deserialize, Serialize};

use crate::security::Security;
use crate::{BackendKind, Config, Network, Secrets, Service};

pub const DEFAULT_IMAGE: &str = "dsh-default:latest";

const IDLE_STOP_SECONDS: u64 = 60 * 60;

/// Below these the helper and a shell do not fit.
const MIN_MEMORY: ByteSize = ByteSize::mib(32);
const DEFAULT_PROCESSES: u32 = 1024;
const MIN_PROCESSES: u32 = 64;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    version: Option<u32>,
    pub description: String,
    pub image: Option<String>,
    pub workspace: Option<PathBuf>,
    pub workspace_readonly: bool,
    workspace_path: Option<String>,
    pub mounts: Vec<Mount>,
    pub ports: Vec<FixedPort>,
    environment: BTreeMap<String, Scalar>,
    working_dir: Option<String>,
    shell: Option<String>,
    max_execution_time: Option<NonZeroU64>,
    idle_stop: Option<u64>,
    pub resources: Resources,
    pub gpus: Option<Gpus>,
    pub security: Security,
    pub limits: Option<Limits>,
    pub setup: Vec<String>,
    pub services: BTreeMap<String, Service>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub host: PathBuf,
    pub container: String,
    #[serde(default)]
    pub readonly: bool,
    /// The operator knows that this hands the agent the host.
    #[serde(default)]
    pub dangerous: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Gpus {
    All,
    Count(i64),
    Named(Vec<String>),
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FixedPort {
    pub host: NonZeroU16,
    pub container: NonZeroU16,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    pub memory: ByteSize,
    /// Never more than the engine has.
    pub cpus: f64,
    /// Threads count too.
    pub processes: Option<u32>,
}

impl Resources {
    pub fn most_processes(&self) -> u32 {
        self.processes.unwrap_or(DEFAULT_PROCESSES)
    }
}

/// People write `PORT = 8000` as readily as `PORT = "8000"`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct Scalar(pub String);

pub(crate) fn is_bad_variable((name, Scalar(value)): &(&String, &Scalar)) -> bool {
    name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
}

impl Settings {
    pub fn load(path: &Path, backend: BackendKind) -> Result<Self> {
        crate::load::<Self>(path)?.checked(path, backend)
    }

    fn checked(self, path: &Path, backend: BackendKind) -> Result<Self> {
        match self.problem().or_else(|| self.unsupported_setting(backend)) {
            Some(problem) => Err(Fault::invalid(format!("{}: {problem}.", path.display()))),
            None => Ok(self),
        }
    }

    /// Takes what the project leaves open from the settings for all projects.
    pub fn under(mut self, config: &Config, backend: BackendKind) -> Self {
        let is_free = |general: &&Mount| {
            self.mounts.iter().all(|own| Path::new(&own.container) != Path::new(&general.container))
        };
        let mounts: Vec<_> =
            config.mounts.iter().filter(|_| backend.mounts_host_folders).filter(is_free).cloned().collect();
        self.mounts.extend(mounts);
        Self {
            idle_stop: self.idle_stop.or(config.idle_stop),
            security: self.security.or(config.security.clone()),
            environment: config.environment.clone().into_iter().chain(self.environment).collect(),
            ..self
        }
    }

    /// Of the keys that both files have.
    pub(crate) fn general_problem(config: &Config) -> Option<String> {
        Self { environment: config.environment.clone(), mounts: config.mounts.clone(), ..Self::default() }
            .problem()
    }

    /// Takes the `former` keys out of a file and sets the `given` ones, and keeps the rest of it as it is. Of a table,
    /// only the keys in it are touched.
    pub fn amend(path: &Path, backend: BackendKind, former: &toml::Table, given: &toml::Table) -> Result<()> {
        let invalid = |error| Fault::invalid(format!("{}: {error}", path.display()));
        let parse = |text: String| text.parse::<toml_edit::DocumentMut>().map_err(invalid);
        let mut document = parse(user_files::read(path)?.unwrap_or_default())?;
        for (key, value) in former {
            match (document.get_mut(key).and_then(toml_edit::Item::as_table_like_mut), value.as_table()) {
                (Some(old), Some(names)) => names.keys().for_each(|name| drop(old.remove(name))),
                // Removing a key would take the comments above it along.
                _ if given.contains_key(key) => {}
                _ => drop(document.remove(key)),
            }
        }
        let inline = |item: &toml_edit::Item| item.clone().into_value().map_or_else(|same| same, Into::into);
        for (key, item) in parse(given.to_string())?.iter() {
            match (document.get_mut(key).and_then(toml_edit::Item::as_table_like_mut), item.as_table_like()) {
                (Some(old), Some(new)) => {
                    new.iter().for_each(|(name, value)| drop(old.insert(name, inline(value))))
                }
                _ => document[key] = inline(item),
            }
        }
        let text = document.to_string();
        let amended: Self = toml::from_str(&text).map_err(|error| Fault::invalid(error.message()))?;
        amended.checked(path, backend).and_then(|_| files::replace(path, text.as_bytes()))
    }

    /// The file for a new project: the given settings, and the others as comments.
    pub fn template(backend: BackendKind, given: &toml::Table) -> String {
        let line = |line: &str| {
            let key = line.strip_prefix("# ").and_then(|rest| rest.split_once(" = ")).map(|(key, _)| key);
            match key.and_then(|key| given.get_key_value(key)) {
                Some((key, toml::Value::Table(table))) => table
                    .iter()
                    .map(|(name, value)| format!("{key}.{} = {value}\n", toml_edit::Key::new(name)))
                    .collect(),
                Some((key, value)) => format!("{key} = {value}\n"),
                None => format!("{line}\n"),
            }
        };
        let is_listed = |key: &String| key == "version" || backend.template.contains(&format!("# {key} = "));
        let others =
            given.iter().filter(|(key, _)| !is_listed(key)).map(|(key, value)| format!("{key} = {value}\n"));
        backend.template.lines().map(line).chain(others).collect()
    }

    pub fn image(&self) -> &str {
        self.image.as_deref().unwrap_or(DEFAULT_IMAGE)
    }

    pub fn workspace_path(&self) -> &str {
        self.workspace_path.as_deref().map_or(WORKSPACE_DIR, |path| path.trim_end_matches('/'))
    }

    /// The folder that `~` stands for.
    pub fn home(&self) -> &str {
        self.environment
            .get("HOME")
            .map(|Scalar(home)| home.as_str())
            .filter(|home| home.starts_with('/'))
            .unwrap_or(HOME_DIR)
    }

    pub fn working_directory(&self) -> &str {
        match self.working_dir.as_deref() {
            None => self.workspace_path(),
            Some("/") => "/",
            Some(directory) => directory.trim_end_matches('/'),
        }
    }

    /// Those of the services and the forwards, with their addresses in the sandbox.
    pub fn host_names(&self) -> Vec<(String, std::net::Ipv4Addr)> {
        let forwards =
            self.security.forward_addresses().into_iter().map(|(name, address)| (name, *address.ip()));
        self.services
            .keys()
            .map(|name| (name.clone(), std::net::Ipv4Addr::LOCALHOST))
            .chain(forwards)
            .collect()
    }

    pub fn time_limit(&self) -> Duration {
        crate::config::seconds(self.max_execution_time, 60 * 60)
    }

    /// How long the sandbox runs with nothing to do. Nothing means for ever.
    pub fn idle_stop(&self) -> Option<Duration> {
        let seconds = NonZeroU64::new(self.idle_stop.unwrap_or(IDLE_STOP_SECONDS))?;
        Some(Duration::from_secs(seconds.get()))
    }

    /// Fails if a secret cannot be read.
    pub fn launch(&self, secrets: &Secrets) -> Result<Launch> {
        let plain = self.environment.iter().map(|(name, Scalar(value))| (name.clone(), value.clone()));
        Ok(Launch {
            shell: self.shell.clone(),
            directory: self.working_directory().to_owned(),
            environment: plain.chain(secrets.variables()?).chain(secrets.placeholders()).collect(),
            secrets: secrets.names(),
            proxy: self.security.uses_proxy(),
            forwards: self.security.forward_addresses(),
            private_addresses: self.security.private_exceptions(),
            host_folders: Vec::new(),
        })
    }

    /// A setting that this backend could only ignore.
    fn unsupported_setting(&self, backend: BackendKind) -> Option<String> {
        let Security { profile, runtime, network, privileges, forwards, .. } = &self.security;
        let keys = [
            ("image", self.image.is_some()),
            ("limits", self.limits.is_some()),
            ("workspace", self.workspace.is_some() || self.workspace_readonly),
            ("mounts", !self.mounts.is_empty()),
            ("workspace_path", self.workspace_path.is_some()),
            ("setup", !self.setup.is_empty()),
            ("services", !self.services.is_empty()),
            ("security.privileges", privileges.is_some()),
            ("security.forwards", forwards.is_some()),
            ("ports", !self.ports.is_empty()),
            ("shell", self.shell.is_some()),
            ("resources", self.resources != Resources::default()),
            ("resources.processes", self.resources.processes.is_some()),
            ("gpus", self.gpus.is_some()),
            ("security.profile", profile.is_some()),
            ("security.runtime", runtime.is_some()),
            (
                "security.network",
                network.as_ref().is_some_and(|network| *network != Network::Only(Vec::new())),
            ),
        ];
        let lacking = keys.into_iter().find(|(key, is_set)| *is_set && backend.lacks.contains(key));
        let objection =
            (backend.objection)(self).map(|why| format!("on the {} backend, {why}", backend.name));
        objection
            .or(lacking.map(|(key, _)| format!("the {} backend has no `{key}`. Remove it", backend.name)))
    }

    fn problem(&self) -> Option<String> {
        let Resources { memory, cpus, processes } = self.resources;
        let mut targets =
            HashSet::from([Path::new("/"), Path::new(self.workspace_path()), Path::new(HOME_DIR)]);
        let workspace = Path::new(self.workspace_path());
        let bad_target = |mount: &&Mount| {
            !mount.container.starts_with('/') || Path::new(&mount.container).starts_with(STATE_DIR)
        };
        let mut hosts = HashSet::new();
        let mut containers = HashSet::new();

        Some(
            if !workspace.has_root()
                || self.workspace_path().contains("/..")
                || [STATE_DIR, HOME_DIR]
                    .iter()
                    .any(|own| workspace.starts_with(own) || Path::new(own).starts_with(workspace))
            {
                format!("workspace_path must be an absolute path apart from {STATE_DIR} and {HOME_DIR}")
            } else if let Some(problem) = crate::services::problem(&self.services) {
                problem
            } else if !self.working_directory().starts_with('/') {
                "working_dir must be an absolute path".to_owned()
            } else if let Some((name, _)) = self.environment.iter().find(is_bad_variable) {
                format!("{name:?} cannot be an environment variable")
            } else if let Some(mount) = self.mounts.iter().find(bad_target) {
                format!(
                    "the mount at {:?} needs an absolute container path outside {STATE_DIR}",
                    mount.container
                )
            } else if let Some(mount) =
                self.mounts.iter().find(|mount| !targets.insert(Path::new(&mount.container)))
            {
                format!(
                    "something is mounted at {} already (the folder at {} is set by `workspace`)",
                    mount.container,
                    workspace.display()
                )
            } else if let Some(port) =
                self.ports.iter().find(|port| !hosts.insert(port.host) || !containers.insert(port.container))
            {
                format!("host port {} or container port {} is listed twice", port.host, port.container)
            } else if memory < MIN_MEMORY {
                format!(
                    "resources.memory is {memory}; it must be at least {MIN_MEMORY}, written like \"4GiB\""
                )
            } else if cpus.is_nan() || cpus < 0.01 {
                "resources.cpus must be at least 0.01".to_owned()
            } else if processes.is_some_and(|most| most < MIN_PROCESSES) {
                format!("resources.processes must be at least {MIN_PROCESSES}")
            } else {
                return None;
            },
        )
    }
}

impl Default for Resources {
    fn default() -> Self {
        Self { memory: ByteSize::gib(4), cpus: 4.0, processes: None }
    }
}

impl TryFrom<toml::Value> for Gpus {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let gpus = match value {
            toml::Value::String(all) if all == "all" => Some(Self::All),
            toml::Value::Integer(count @ 1..) => Some(Self::Count(count)),
            named => named.try_into().ok().filter(|ids: &Vec<_>| !ids.is_empty()).map(Self::Named),
        };
        gpus.ok_or(r#"gpus is "all", a number, or a list of ids such as ["0", "2"]"#)
    }
}

impl TryFrom<toml::Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Integer(_) | toml::Value::Boolean(_) => Ok(Self(value.to_string())),
            // 3.10 would turn into 3.1.
            _ => Err("put this variable's value in quotes"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DefaultWorkspace, Features};

    const PLAIN: BackendKind = BackendKind(&Features {
        name: "plain",
        no_programs: None,
        has_images: true,
        has_own_network: true,
        mounts_host_folders: true,
        default_workspace: DefaultWorkspace::HostFolder,
        outlives_keeper: true,
        template: "# description = \"\"\n",
        lacks: &["limits"],
        objection: |_| None,
        shares_network: |_| false,
    });

    fn load(source: impl AsRef<[u8]>) -> Result<Settings> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, source).unwrap();
        Settings::load(file.path(), PLAIN)
    }

    #[test]
    fn a_setting_that_the_backend_lacks_is_refused() {
        assert!(load("shell = 'sh'").is_ok());
        let error = load("limits.max_files = 3").unwrap_err().message;
        assert!(error.ends_with("the plain backend has no `limits`. Remove it."), "{error}");
    }

    #[test]
    fn given_values_stay_text() {
        let description = "x\"\nshell = \"evil";
        let settings = load(Settings::template(PLAIN, &toml::toml! { description = description })).unwrap();
        assert_eq!((settings.description.as_str(), settings.shell), (description, None));
    }

    #[test]
    fn any_editor_s_encoding_reads_the_same() {
        let source = "\u{feff}description = \"é\"\r\n\r\n\tenvironment = { PORT = 80 }\r\n";
        for bytes in [source.into(), source.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()] {
            let settings = load(bytes).unwrap();
            assert_eq!((settings.description.as_str(), settings.environment["PORT"].0.as_str()), ("é", "80"));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (source, message) in [
            ("\nimgae = \"x\"", "line 2 (imgae): there is no setting `imgae`. Did you mean `image`?"),
            (
                "max_execution_time = \"soon\"",
                "line 1 (max_execution_time): invalid type: string \"soon\", expected a number above 0",
            ),
            ("resources.memory = 512", "at least 32.0 MiB"),
            ("environment = { V = 3.10 }", "in quotes"),
            ("mounts = [{ host = \"/a\", container = \"/workspace/\" }]", "already"),
            ("ports = [{ host = 1, container = 2 }, { host = 1, container = 3 }]", "twice"),
            ("security.network = [\"https://a\"]", "line 1 (security.network): \"https://a\" is not a host"),
            ("\n[security.secrets]\nKEY = \"value\"", "line 3 (KEY): a secret is"),
            ("gpus = 0", "gpus is"),
            ("version = 2\nnovel = 1", "from a newer dsh"),
        ] {
            let error = load(source).unwrap_err().message;
            assert!(error.contains(message), "{error}");
        }
    }
}
