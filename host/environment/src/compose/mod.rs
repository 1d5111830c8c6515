//! Compose files. One of their services may be the sandbox, and the others run beside it.

mod files;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use dsh_backend::images::Build;
use dsh_base::{Fault, Result};
use dsh_settings::{Command, Privileges, Service};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::context;
use crate::dotenv::add_variables;
use crate::plan::Plan;
use crate::repository::Repository;
use crate::terms::Terms;

/// Each either has no bearing on what runs, or is what dsh does anyway.
const UNIMPORTANT: &str = "container_name depends_on expose healthcheck hostname init labels links logging network_mode networks \
    ports profiles pull_policy restart stdin_open stop_grace_period stop_signal tty develop";

type Variables = BTreeMap<String, String>;

/// With the long form of each key that has two.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    image: Option<String>,
    build: Value,
    command: Option<Command>,
    entrypoint: Option<Command>,
    environment: Value,
    env_file: Vec<Value>,
    working_dir: Option<String>,
    user: Value,
    volumes: Vec<Value>,
    privileged: bool,
    cap_add: Vec<String>,
    security_opt: Vec<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

pub struct Compose<'a> {
    repository: &'a Repository,
    /// That of the first file, from which all paths start.
    folder: PathBuf,
    dotenv: Variables,
    entries: BTreeMap<String, Entry>,
    /// Their names, as the files have them.
    order: Vec<String>,
}

impl Compose<'_> {
    /// The first that has the repository mounted, and no profile.
    pub fn likely_main(&self) -> Option<String> {
        let has_workspace = |entry: &Entry| {
            !has_profile(entry)
                && self.volumes(entry).iter().any(|volume| self.workspace_in(volume).is_some())
        };
        self.order.iter().find(|name| self.entries.get(*name).is_some_and(has_workspace)).cloned()
    }

    /// `main` becomes the sandbox, and with `runs_command` its command a service. `only` names the others that are wanted.
    pub fn apply(
        &self,
        main: Option<&str>,
        runs_command: bool,
        only: Option<&[String]>,
        plan: &mut Plan,
    ) -> Result<()> {
        if let Some(name) = main.filter(|name| !self.entries.contains_key(*name)) {
            let names = Vec::from_iter(self.entries.keys().map(String::as_str)).join(", ");
            return Err(Fault::not_found(format!(
                "The Compose file has no service `{name}`, only: {names}."
            )));
        }
        let dependencies =
            self.entries.values().filter_map(|entry| entry.others.get("depends_on")?.as_object());
        let one_shots: BTreeSet<&String> = dependencies
            .flatten()
            .filter(|(_, how)| how["condition"] == "service_completed_successfully")
            .map(|(name, _)| name)
            .collect();
        let wanted = self.wanted(main, only);
        for (name, entry) in self.entries.iter().filter(|(name, _)| wanted.contains(name.as_str())) {
            let unknown = entry
                .others
                .keys()
                .filter(|key| !key.starts_with("x-") && !UNIMPORTANT.split_whitespace().any(|it| it == *key));
            unknown.for_each(|key| plan.terms.leave_out(format!("`{key}` of the service {name}")));
            let mut service = Service::default();
            service.image = entry.image.clone();
            service.command = entry.command.clone().map(as_words);
            service.working_dir = entry.working_dir.clone();
            service.health = health(entry);
            service.once = one_shots.contains(name);
            // The main one is the sandbox, which is there before all others.
            let is_beside = |other: &&str| main != Some(other) && self.entries.contains_key(*other);
            service.after = depends_on(entry).filter(is_beside).map(str::to_owned).collect();
            let variables = self.variables(name, entry, &mut plan.terms)?;
            let build = self.build(self.builder_of(entry), &mut plan.terms)?;
            if build.is_none() && entry.image.is_none() {
                let cause = if entry.others.contains_key("extends") {
                    " of its own, and dsh does not follow `extends`. Write its settings out"
                } else {
                    ""
                };
                return Err(Fault::invalid(format!(
                    "The Compose file's service `{name}` has no image and no build{cause}."
                )));
            }
            let privileges = Privileges {
                privileged: entry.privileged,
                cap_add: entry.cap_add.clone(),
                security_opt: entry.security_opt.clone(),
            };
            for other in other_names(entry).filter(|other| other != name) {
                plan.terms.leave_out(format!("the host name {other}. Use {name}"));
            }
            if main == Some(name) {
                plan.build = build;
                plan.terms.environment = variables;
                plan.terms.ask_for_privileges(privileges);
                self.become_sandbox(name, entry, service, runs_command, plan);
                continue;
            } else if privileges != Privileges::default() {
                plan.terms.leave_out(format!("the privileges of the service {name}"));
            }
            service.set_variables(variables);
            service.entrypoint = entry.entrypoint.clone().map(as_words);
            service.user = scalar(&entry.user);
            self.place_volumes(name, entry, &mut service, &mut plan.terms)?;
            plan.service_builds.extend(build.map(|build| (name.clone(), build)));
            add_service(name, entry, service, &mut plan.terms);
        }
        self.name_ignored_files(&mut plan.terms)
    }

    /// The entry that builds its image, which may be another that has the same `image`.
    fn builder_of<'b>(&'b self, entry: &'b Entry) -> &'b Entry {
        let image = |it: &Entry| Some(it.image.as_deref()?.trim_end_matches(":latest").to_owned());
        let mut builders = self.entries.values().filter(|other| !other.build.is_null());
        let borrows = entry.build.is_null() && entry.image.is_some();
        builders.find(|other| borrows && image(other) == image(entry)).unwrap_or(entry)
    }

    /// With all that they depend on. One with a profile runs only if it is asked for.
    fn wanted<'b>(&'b self, main: Option<&'b str>, only: Option<&'b [String]>) -> BTreeSet<&'b str> {
        let mut waiting: Vec<&str> = match only {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => self
                .entries
                .iter()
                .filter(|(_, entry)| !has_profile(entry))
                .map(|(name, _)| &**name)
                .collect(),
        };
        waiting.extend(main);
        let mut wanted = BTreeSet::new();
        while let Some(name) = waiting.pop() {
            let Some(entry) = self.entries.get(name).filter(|_| wanted.insert(name)) else { continue };
            waiting.extend(depends_on(entry));
            waiting.extend(
                entry.others.get("network_mode").and_then(|mode| mode.as_str()?.strip_prefix("service:")),
            );
        }
        wanted
    }

    fn become_sandbox(
        &self,
        name: &str,
        entry: &Entry,
        mut service: Service,
        runs_command: bool,
        plan: &mut Plan,
    ) {
        let terms = &mut plan.terms;
        terms.image = service.image.take();
        terms.working_dir = service.working_dir.take();
        terms.user = scalar(&entry.user);
        for volume in self.volumes(entry) {
            match (self.workspace_in(&volume), volume.source) {
                (Some(path), _) if terms.workspace_path.is_none() => terms.workspace_path = Some(path),
                (_, Some(source)) => terms.ask_for_mount(&source, &volume.target, volume.read_only),
                (_, None) => terms.leave_out(format!(
                    "the volume at {}. The workspace and the home folder last",
                    volume.target
                )),
            }
        }
        if !runs_command {
            return;
        }
        let entrypoint = entry.entrypoint.clone().map(|it| as_words(it).words()).unwrap_or_default();
        let words = [entrypoint, service.command.iter().flat_map(Command::words).collect()].concat();
        if words.is_empty() {
            terms.leave_out(format!("the image's own command, in the service {name}. Give it a `command`"));
        } else if !only_waits(&words) {
            service.command = Some(Command::Words(words));
            add_service(name, entry, service, terms);
            plan.takes_entrypoint = entry.entrypoint.is_none().then(|| name.to_owned());
        }
    }

    fn variables(&self, name: &str, entry: &Entry, terms: &mut Terms) -> Result<Variables> {
        let mut variables = Variables::new();
        for file in entry.env_file.iter().filter_map(|file| file.as_str().or(file["path"].as_str())) {
            match self.repository.text(&self.repository.require(&self.folder, file)?)? {
                Some(text) => add_variables(&text, &self.dotenv, &mut variables),
                None => terms.leave_out(format!("{file} of the service {name}, which is missing or hidden")),
            }
        }
        variables.extend(self.fill_in(&entry.environment, &format!("the service {name}"), terms));
        Ok(variables)
    }

    /// A name with no value stands for the host's variable.
    fn fill_in(&self, pairs: &Value, purpose: &str, terms: &mut Terms) -> Variables {
        let pair = |(name, value): (&String, &Value)| {
            let value = scalar(value)
                .or(self.dotenv.get(name).cloned())
                .or_else(|| terms.host_variable(name, purpose).flatten());
            Some((name.clone(), value?))
        };
        pairs.as_object().into_iter().flatten().filter_map(pair).collect()
    }

    fn build(&self, Entry { build, .. }: &Entry, terms: &mut Terms) -> Result<Option<Build>> {
        if build.is_null() {
            return Ok(None);
        }
        let folder = self.repository.require(&self.folder, build["context"].as_str().unwrap_or("."))?;
        let built = match build["dockerfile_inline"].as_str() {
            Some(text) => context::build_from(self.repository, text, None, &folder)?,
            None => {
                let dockerfile =
                    self.repository.require(&folder, build["dockerfile"].as_str().unwrap_or("Dockerfile"))?;
                context::build_of(self.repository, &dockerfile, &folder)?
            }
        };
        Ok(Some(Build {
            arguments: self.fill_in(&build["args"], "a build", terms),
            target: scalar(&build["target"]),
            ..built
        }))
    }
}

/// `restart` does not tell a job from a server, and one with `once` is not ready until it has ended.
fn add_service(name: &str, entry: &Entry, service: Service, terms: &mut Terms) {
    let restart = entry.others.get("restart").and_then(scalar);
    if !service.once && restart.is_some_and(|policy| policy == "no" || policy.starts_with("on-failure")) {
        terms.leave_out(format!(
            "`restart` of the service {name}, which starts again whenever it ends. For a job, set `once` in project.toml"
        ));
    }
    terms.services.insert(name.to_owned(), service);
}

fn has_profile(entry: &Entry) -> bool {
    entry.others.get("profiles").and_then(Value::as_array).is_some_and(|profiles| !profiles.is_empty())
}

fn depends_on(entry: &Entry) -> impl Iterator<Item = &str> {
    let needs = entry.others.get("depends_on").and_then(Value::as_object);
    needs.into_iter().flat_map(Map::keys).map(String::as_str)
}

/// Those by which other services could reach it under Compose.
fn other_names(entry: &Entry) -> impl Iterator<Item = &str> {
    let networks = entry.others.get("networks").and_then(Value::as_object).into_iter().flat_map(Map::values);
    let aliases = networks.filter_map(|network| network["aliases"].as_array()).flatten();
    ["container_name", "hostname"]
        .into_iter()
        .filter_map(|key| entry.others.get(key))
        .chain(aliases)
        .filter_map(Value::as_str)
}

/// Such a command is there only to keep its container running.
fn only_waits(command: &[String]) -> bool {
    let is_idle = |word: &str| {
        "sh bash /bin/sh /bin/bash -c while true do done : exec sleep infinity inf tail -f -F /dev/null"
            .split(' ')
            .any(|idle| idle == word)
            || word.starts_with(|first: char| first.is_ascii_digit())
    };
    command.join(" ").split([' ', ';']).filter(|word| !word.is_empty()).all(is_idle)
}

fn health(entry: &Entry) -> Option<Command> {
    match serde_json::from_value(entry.others.get("healthcheck")?.get("test")?.clone()).ok()? {
        Command::Line(line) => Some(Command::Line(line)),
        Command::Words(words) => match words.split_first()? {
            (kind, [line]) if kind == "CMD-SHELL" => Some(Command::Line(line.clone())),
            (kind, words) => (kind == "CMD").then(|| Command::Words(words.to_vec())),
        },
    }
}

/// Compose splits a line into words, and runs no shell.
fn as_words(command: Command) -> Command {
    match &command {
        Command::Line(line) => shlex::split(line).map_or(command.clone(), Command::Words),
        Command::Words(_) => command,
    }
}

pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
