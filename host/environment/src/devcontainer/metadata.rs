//! What an image's label, a feature and `devcontainer.json` can all say, and how those are merged, in that order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dsh_base::{ids, text};
use dsh_settings::{Command, Privileges, Service};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::compose::scalar;
use crate::repository::Repository;
use crate::terms::{Terms, add_port};

pub const LABEL: &str = "devcontainer.metadata";

pub const KEYS: [&str; 16] = [
    "containerEnv",
    "remoteEnv",
    "containerUser",
    "remoteUser",
    "forwardPorts",
    "appPort",
    "mounts",
    "privileged",
    "capAdd",
    "securityOpt",
    "runArgs",
    "onCreateCommand",
    "updateContentCommand",
    "postCreateCommand",
    "postStartCommand",
    "postAttachCommand",
];

type Variables = BTreeMap<String, String>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Metadata {
    pub container_env: Map<String, Value>,
    remote_env: Map<String, Value>,
    pub container_user: Option<String>,
    remote_user: Option<String>,
    forward_ports: Vec<Value>,
    app_port: Value,
    mounts: Vec<Value>,
    privileged: bool,
    cap_add: Vec<String>,
    security_opt: Vec<String>,
    run_args: Vec<String>,
    entrypoint: Option<String>,
    on_create_command: Value,
    update_content_command: Value,
    post_create_command: Value,
    post_start_command: Value,
    post_attach_command: Value,
}

/// The repository on the host, for `${…}`.
pub struct Substitutions {
    root: PathBuf,
    name: String,
}

pub struct Mount {
    /// Nothing for one of the engine's volumes.
    pub source: Option<String>,
    pub target: String,
    read_only: bool,
}

impl Metadata {
    /// A label holds one or a list. What cannot be read there is passed over, as other tools do.
    pub fn of_label(label: &str) -> Vec<Self> {
        let value: Value = serde_json::from_str(label).unwrap_or_default();
        let entries = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let entry = |entry: &Value| {
            let read: Self = serde_json::from_value(entry.clone()).ok()?;
            Some(if entry.get("id").is_some() { read.of_feature() } else { read })
        };
        entries.iter().filter_map(entry).collect()
    }

    /// Its variables are in the image.
    pub fn of_feature(&self) -> Self {
        Self { container_env: Map::new(), ..self.clone() }
    }
}

/// `image` has the image's variables, once they are known.
pub fn apply(all: &[&Metadata], place: &Substitutions, image: Option<&Variables>, terms: &mut Terms) {
    for each in all {
        place.set_variables(&each.container_env, terms, image);
        each.apply_to_container(place, terms);
    }
    let container: Option<Variables> =
        image.map(|image| image.clone().into_iter().chain(terms.environment.clone()).collect());
    all.iter().for_each(|each| place.set_variables(&each.remote_env, terms, container.as_ref()));
    let last = |user: fn(&Metadata) -> &Option<String>| all.iter().rev().find_map(|each| user(each).clone());
    let user = last(|each| &each.remote_user).or(last(|each| &each.container_user));
    terms.user =
        user.and_then(|user| place.fill(&user, "the user", terms, container.as_ref())).or(terms.user.take());

    let mut scripts = |key: &str, of: fn(&Metadata) -> &Value| -> Vec<String> {
        all.iter().filter_map(|each| place.script(of(each), key, terms, container.as_ref())).collect()
    };
    let setup = [
        scripts("onCreateCommand", |each| &each.on_create_command),
        scripts("updateContentCommand", |each| &each.update_content_command),
        scripts("postCreateCommand", |each| &each.post_create_command),
    ];
    let at_start = [
        ("entrypoint", all.iter().filter_map(|each| each.entrypoint.clone()).collect()),
        ("postStartCommand", scripts("postStartCommand", |each| &each.post_start_command)),
        ("postAttachCommand", scripts("postAttachCommand", |each| &each.post_attach_command)),
    ];
    terms.setup.splice(..0, setup.concat());
    for (name, scripts) in at_start.into_iter().filter(|(_, scripts)| !scripts.is_empty()) {
        let line = match &scripts[..] {
            [only] => only.clone(),
            _ => Vec::from_iter(scripts.iter().map(|script| format!("({script}\n)"))).join(" && "),
        };
        let mut service = Service::default();
        service.command = Some(Command::Line(line));
        service.once = true;
        terms.services.insert(name.to_owned(), service);
    }
}

impl Metadata {
    fn apply_to_container(&self, place: &Substitutions, terms: &mut Terms) {
        let published = self.app_port.as_array().map_or(std::slice::from_ref(&self.app_port), Vec::as_slice);
        for port in self.forward_ports.iter().chain(published).filter_map(scalar) {
            match port_pair(&port, terms) {
                Some(pair) => add_port(&mut terms.ports, pair),
                None => terms.leave_out(format!("the port {port}, which is not one of this container's")),
            }
        }
        let mut mounts = self.mounts.clone();
        let mut privileges = Privileges {
            privileged: self.privileged,
            cap_add: self.cap_add.clone(),
            security_opt: self.security_opt.clone(),
        };
        let mut arguments = self.run_args.iter().peekable();
        while let Some(argument) = arguments.next() {
            let (flag, value) = match argument.split_once('=') {
                Some((flag, value)) => (flag, value),
                None => {
                    (&**argument, arguments.next_if(|next| !next.starts_with('-')).map_or("", String::as_str))
                }
            };
            match (flag, value.split_once('='), value.split(':').collect::<Vec<_>>().as_slice()) {
                ("--privileged", ..) => privileges.privileged |= value != "false",
                ("--cap-add", ..) => privileges.cap_add.push(value.to_owned()),
                ("--security-opt", ..) => privileges.security_opt.push(value.to_owned()),
                ("-e" | "--env", Some((name, value)), _) => {
                    place.set_variables(&Map::from_iter([(name.to_owned(), value.into())]), terms, None)
                }
                ("--mount", ..) => mounts.push(value.into()),
                ("-v" | "--volume", _, [source, target, options @ ..]) if source.starts_with('/') => {
                    mounts.push(
                        format!("type=bind,source={source},target={target},{}", options.join(",")).into(),
                    );
                }
                ("--init" | "--rm" | "--name", ..) => {}
                _ => terms.leave_out(format!("`{}` of runArgs", format!("{flag} {value}").trim_end())),
            }
        }
        terms.ask_for_privileges(privileges);
        for Mount { source, target, read_only } in mounts.iter().filter_map(Mount::parse) {
            let target = place.fill(&target, "a mount", terms, None).unwrap_or(target);
            match source.map(|source| place.fill(&source, &format!("the mount at {target}"), terms, None)) {
                Some(Some(source)) => terms.ask_for_mount(&place.root.join(source), &target, read_only),
                Some(None) => {}
                None => {
                    terms.leave_out(format!("the volume at {target}. The workspace and the home folder last"))
                }
            }
        }
    }
}

impl Mount {
    /// From an object, or the text of Docker's `--mount`.
    pub fn parse(value: &Value) -> Option<Self> {
        let fields: BTreeMap<&str, &str> = match value {
            Value::String(text) => text
                .split(',')
                .map(|field| field.trim().split_once('=').unwrap_or((field.trim(), "true")))
                .collect(),
            other => {
                other.as_object()?.iter().filter_map(|(key, value)| Some((&**key, value.as_str()?))).collect()
            }
        };
        let field =
            |names: &[&str]| names.iter().find_map(|name| fields.get(name)).map(|value| (*value).to_owned());
        Some(Self {
            source: field(&["source", "src"]).filter(|_| fields.get("type") == Some(&"bind")),
            target: field(&["target", "dst", "destination"])?.trim_end_matches('/').to_owned(),
            read_only: field(&["readonly", "ro"]).is_some_and(|value| value != "false" && value != "0"),
        })
    }
}

impl Substitutions {
    pub fn of(repository: &Repository) -> Self {
        Self { root: repository.root.clone(), name: repository.name() }
    }

    /// Nothing if it needs a variable of the host's that is not allowed, and has no default. Until the container's are
    /// known, those stay as they are written. So does what is for a shell, such as `${PATH}`.
    pub fn fill(
        &self,
        text: &str,
        purpose: &str,
        terms: &mut Terms,
        container: Option<&Variables>,
    ) -> Option<String> {
        let mut filled = String::new();
        // It goes on after a refusal, so that all are named at once.
        let mut is_whole = true;
        let mut rest = text;
        while let Some((before, (inner, after))) =
            rest.split_once("${").and_then(|(before, it)| Some((before, it.split_once('}')?)))
        {
            let folder = terms.working_dir.clone().unwrap_or(terms.workspace().to_owned());
            let parts: Vec<&str> = inner.splitn(3, ':').collect();
            let default = parts.get(2).map(|default| (*default).to_owned());
            filled += before;
            filled += &match (&parts[..], container) {
                (["localEnv" | "env", name, ..], _) => match terms.host_variable(name, purpose) {
                    Some(value) => value.or(default).unwrap_or_default(),
                    None => default.unwrap_or_else(|| {
                        is_whole = false;
                        String::new()
                    }),
                },
                (["containerEnv", name, ..], Some(variables)) => {
                    variables.get(*name).cloned().or(default).unwrap_or_default()
                }
                (["localWorkspaceFolder"], _) => self.root.display().to_string(),
                (["localWorkspaceFolderBasename"], _) => self.name.clone(),
                (["containerWorkspaceFolder"], _) => folder,
                (["containerWorkspaceFolderBasename"], _) => {
                    Path::new(&folder).file_name().unwrap_or_default().display().to_string()
                }
                (["devcontainerId"], _) => {
                    ids::digest(self.root.as_os_str().as_encoded_bytes())[..16].to_owned()
                }
                _ => format!("${{{inner}}}"),
            };
            rest = after;
        }
        is_whole.then(|| filled + rest)
    }

    fn set_variables(
        &self,
        variables: &Map<String, Value>,
        terms: &mut Terms,
        container: Option<&Variables>,
    ) {
        for (name, value) in variables {
            match scalar(value).map(|text| self.fill(&text, name, terms, container)) {
                Some(value) => terms.environment.extend(value.map(|value| (name.clone(), value))),
                None => drop(terms.environment.remove(name)),
            }
        }
    }

    /// A command is a line for a shell, a list of words, or an object of those, which run at once.
    pub fn script(
        &self,
        command: &Value,
        key: &str,
        terms: &mut Terms,
        container: Option<&Variables>,
    ) -> Option<String> {
        let script = match command {
            Value::String(line) => self.fill(line, key, terms, container)?,
            Value::Array(words) => {
                let word = |word: String| {
                    Some(text::shell_word(&self.fill(&word, key, terms, container)?).into_owned())
                };
                words.iter().filter_map(scalar).map(word).collect::<Option<Vec<_>>>()?.join(" ")
            }
            Value::Object(all) => {
                let scripts: Vec<_> =
                    all.values().filter_map(|each| self.script(each, key, terms, container)).collect();
                match &scripts[..] {
                    [] | [_] => scripts.concat(),
                    _ => {
                        let jobs: String = scripts
                            .iter()
                            .map(|script| format!("({script}\n) & jobs=\"$jobs $!\"; "))
                            .collect();
                        format!(
                            "jobs=; {jobs}code=0; for job in $jobs; do wait $job || code=$?; done; exit $code"
                        )
                    }
                }
            }
            _ => String::new(),
        };
        Some(script).filter(|script| !script.trim().is_empty())
    }
}

/// From `3000`, `localhost:3000`, `db:5432`, `8080:80` or `127.0.0.1:8080:80`. Services share the sandbox's ports.
fn port_pair(text: &str, terms: &Terms) -> Option<(u16, u16)> {
    let number = |text: &str| text.trim().parse().ok().filter(|port| *port != 0);
    match text.split(':').collect::<Vec<_>>()[..] {
        [port] | ["localhost" | "127.0.0.1", port] => number(port).zip(number(port)),
        [service, port] if terms.services.contains_key(service) => number(port).zip(number(port)),
        [host, container] | [_, host, container] => number(host).zip(number(container)),
        _ => None,
    }
}
