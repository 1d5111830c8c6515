//! Compose files. One of their services may be the sandbox, and the others run beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use dsh_backend::images::Build;
use dsh_base::{Fault, Result, variables};
use dsh_settings::{Command, Privileges, Service, expand_home};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::context;
use crate::dotenv::parse_variables;
use crate::plan::Plan;
use crate::repository::Repository;
use crate::terms::Terms;

/// Each either has no bearing on what runs, or is what dsh does anyway.
const UNIMPORTANT: &str = "container_name depends_on expose healthcheck hostname init labels links logging network_mode networks \
    ports profiles pull_policy restart stdin_open stop_grace_period stop_signal tty develop";

type Variables = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    image: Option<String>,
    build: Value,
    command: Option<Command>,
    entrypoint: Option<Command>,
    environment: Value,
    env_file: Value,
    working_dir: Option<String>,
    user: Value,
    volumes: Vec<Value>,
    privileged: bool,
    cap_add: Vec<String>,
    security_opt: Vec<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

struct Volume {
    /// On the host. Nothing for one of the engine's.
    source: Option<PathBuf>,
    target: String,
    read_only: bool,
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

impl<'a> Compose<'a> {
    /// A later file overrides an earlier one.
    pub fn read(repository: &'a Repository, files: &[PathBuf], terms: &mut Terms) -> Result<Self> {
        let folder = files.first().and_then(|file| file.parent()).unwrap_or(Path::new("")).to_owned();
        let dotenv = parse_variables(&repository.text(&folder.join(".env"))?.unwrap_or_default());
        let mut merged = Value::Null;
        for file in files {
            let wrong = |why: &dyn std::fmt::Display| {
                Fault::invalid(format!("{}: {why}.", repository.root.join(file).display()))
            };
            let mut yaml: serde_norway::Value =
                serde_norway::from_str(&repository.needed_text(file)?).map_err(|error| wrong(&error))?;
            yaml.apply_merge().map_err(|error| wrong(&error))?;
            let mut document = serde_json::to_value(yaml).map_err(|error| wrong(&error))?;
            if document.get("include").is_some() {
                terms.leave_out("the files under `include`");
            }
            let mut services = document
                .get_mut("services")
                .map(Value::take)
                .filter(Value::is_object)
                .ok_or_else(|| wrong(&"it has no services"))?;
            let mut value_of = |name: &str| {
                if name == "PWD" {
                    return Some(repository.absolute(&folder, PathBuf::from(".")).display().to_string());
                }
                terms
                    .allowed
                    .contains(&format!("env:{name}"))
                    .then(|| std::env::var(name).ok())
                    .flatten()
                    .or(dotenv.get(name).cloned())
                    .or_else(|| terms.host_variable(name, "the Compose file").flatten())
            };
            interpolate(&mut services, &mut value_of).map_err(|why| wrong(&why))?;
            merge(&mut merged, services, "");
        }
        let entry = |(name, entry): (String, Value)| match serde_json::from_value(entry) {
            Ok(entry) => Ok((name, entry)),
            Err(error) => {
                Err(Fault::invalid(format!("{}: the service {name}: {error}.", files[0].display())))
            }
        };
        let order = merged.as_object().into_iter().flat_map(Map::keys).cloned().collect();
        let entries = serde_json::from_value::<Map<_, _>>(merged)
            .unwrap_or_default()
            .into_iter()
            .map(entry)
            .collect::<Result<_>>()?;
        Ok(Self { repository, folder, dotenv, entries, order })
    }

    /// The first that has the repository mounted.
    pub fn likely_main(&self) -> Option<String> {
        let has_workspace =
            |entry: &Entry| self.volumes(entry).iter().any(|volume| self.workspace_in(volume).is_some());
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
            let build = self.build(entry, &mut plan.terms)?;
            if build.is_none() && entry.image.is_none() {
                return Err(Fault::invalid(format!(
                    "The Compose file's service `{name}` has no image and no build."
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
                self.become_sandbox(name, entry, service, runs_command, &mut plan.terms);
                continue;
            } else if privileges != Privileges::default() {
                plan.terms.leave_out(format!("the privileges of the service {name}"));
            }
            service.set_variables(variables);
            service.entrypoint = entry.entrypoint.clone().map(as_words);
            service.user = scalar(&entry.user);
            self.place_volumes(name, entry, &mut service, &mut plan.terms)?;
            plan.service_builds.extend(build.map(|build| (name.clone(), build)));
            plan.terms.services.insert(name.clone(), service);
        }
        Ok(())
    }

    /// With all that they depend on. One with a profile runs only if it is asked for.
    fn wanted<'b>(&'b self, main: Option<&'b str>, only: Option<&'b [String]>) -> BTreeSet<&'b str> {
        let mut waiting: Vec<&str> = match only {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => self
                .entries
                .iter()
                .filter(|(_, entry)| !entry.others.contains_key("profiles"))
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
        terms: &mut Terms,
    ) {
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
            terms.services.insert(name.to_owned(), service);
        }
    }

    fn place_volumes(
        &self,
        name: &str,
        entry: &Entry,
        service: &mut Service,
        terms: &mut Terms,
    ) -> Result<()> {
        for volume in self.volumes(entry) {
            let place = volume.source.as_ref().map(|source| self.repository.place(Path::new(""), source));
            match (self.workspace_in(&volume), place) {
                (Some(path), _) => service.workspace = Some(path),
                (_, Some(None)) => terms.leave_out(format!(
                    "the mount of a host folder at {} in the service {name}",
                    volume.target
                )),
                // Such files may not be the person's to read.
                (_, Some(Some(place)))
                    if !volume.read_only && holds_state(&volume.target) && !self.is_file(&place) =>
                {
                    if self.has_content(&place) == Ok(true) {
                        let what = format!("the files of {} in the service {name}", place.display());
                        terms.leave_out(format!(
                            "{what}, whose {} starts empty. `:ro` copies them",
                            volume.target
                        ));
                    }
                    service.data.get_or_insert_default().push(volume.target)
                }
                (_, Some(Some(place))) if self.has_content(&place)? => {
                    drop(service.files.insert(volume.target, place))
                }
                _ => service.data.get_or_insert_default().push(volume.target),
            }
        }
        Ok(())
    }

    fn is_file(&self, place: &Path) -> bool {
        self.repository.folder.is_file(Path::new(".").join(place))
    }

    /// Whether it is a file, or a folder with something in it.
    fn has_content(&self, place: &Path) -> Result<bool> {
        let Some(real) = self.repository.resolve(place)? else { return Ok(false) };
        Ok(self.repository.folder.read_dir(real).map_or(true, |mut entries| entries.next().is_some()))
    }

    /// Where the repository is, if the volume is of it or of the folder above it.
    fn workspace_in(&self, volume: &Volume) -> Option<String> {
        let inside = self
            .repository
            .root
            .strip_prefix(volume.source.as_ref()?)
            .ok()
            .filter(|inside| inside.iter().count() <= 1)?;
        Some(Path::new(&volume.target).iter().chain(inside).collect::<PathBuf>().display().to_string())
    }

    fn volumes(&self, entry: &Entry) -> Vec<Volume> {
        let volume = |value: &Value| {
            let (source, target, read_only) = match value
                .as_str()
                .map(|text| text.split(':').collect::<Vec<_>>())
                .as_deref()
            {
                Some([target]) => (None, *target, false),
                Some([source, target, options @ ..]) => {
                    let read_only = options.iter().flat_map(|it| it.split(',')).any(|option| option == "ro");
                    (Some(*source).filter(|source| source.starts_with(['.', '/', '~'])), *target, read_only)
                }
                _ if value["type"] == "tmpfs" => return None,
                _ => (
                    value["source"].as_str().filter(|_| value["type"] == "bind"),
                    value["target"].as_str()?,
                    value["read_only"] == true,
                ),
            };
            let source =
                source.map(|source| self.repository.absolute(&self.folder, expand_home(Path::new(source))));
            Some(Volume { source, target: target.trim_end_matches('/').to_owned(), read_only })
        };
        entry.volumes.iter().filter_map(volume).collect()
    }

    fn variables(&self, name: &str, entry: &Entry, terms: &mut Terms) -> Result<Variables> {
        let mut variables = Variables::new();
        let files = entry.env_file.as_array().map_or(std::slice::from_ref(&entry.env_file), Vec::as_slice);
        for file in files.iter().filter_map(|file| file.as_str().or(file["path"].as_str())) {
            match self.repository.text(&self.repository.require(&self.folder, file)?)? {
                Some(text) => variables.extend(parse_variables(&text)),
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
        as_map(pairs.clone()).iter().filter_map(pair).collect()
    }

    fn build(&self, Entry { build, .. }: &Entry, terms: &mut Terms) -> Result<Option<Build>> {
        if build.is_null() {
            return Ok(None);
        }
        let folder = self
            .repository
            .require(&self.folder, build.as_str().or(build["context"].as_str()).unwrap_or("."))?;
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

/// From a list of names, or a map.
fn depends_on(entry: &Entry) -> impl Iterator<Item = &str> {
    let needs = entry.others.get("depends_on");
    let listed = needs.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    listed.chain(needs.and_then(Value::as_object).into_iter().flat_map(Map::keys).map(String::as_str))
}

/// A database keeps its files in such a folder.
fn holds_state(target: &str) -> bool {
    ["/var/lib", "/bitnami", "/data"].iter().any(|top| Path::new(target).starts_with(top))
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

/// From a map, or a list of `NAME=value`.
fn as_map(pairs: Value) -> Map<String, Value> {
    let pair = |text: &str| {
        text.split_once('=')
            .map_or((text.to_owned(), Value::Null), |(name, value)| (name.to_owned(), value.into()))
    };
    match pairs {
        Value::Object(map) => map,
        list => list.as_array().into_iter().flatten().filter_map(Value::as_str).map(pair).collect(),
    }
}

fn interpolate(value: &mut Value, value_of: &mut dyn FnMut(&str) -> Option<String>) -> Result<(), String> {
    match value {
        Value::String(text) => variables::expand(text, value_of).map(|expanded| *text = expanded),
        Value::Array(items) => items.iter_mut().try_for_each(|item| interpolate(item, value_of)),
        Value::Object(fields) => fields.values_mut().try_for_each(|field| interpolate(field, value_of)),
        _ => Ok(()),
    }
}

/// Maps are merged and lists joined, but a command is replaced.
fn merge(old: &mut Value, new: Value, key: &str) {
    if ["environment", "args"].contains(&key) && !old.is_null() {
        *old = as_map(old.take()).into_iter().chain(as_map(new)).collect();
        return;
    }
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            new.into_iter()
                .for_each(|(key, value)| merge(old.entry(&key).or_insert(Value::Null), value, &key));
        }
        (Value::Array(old), Value::Array(new)) if !["command", "entrypoint", "test"].contains(&key) => {
            old.extend(new)
        }
        (old, new) => *old = new,
    }
}
