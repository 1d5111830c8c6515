//! Reading Compose files, filling in their variables, and merging them.

use std::path::{Path, PathBuf};

use dsh_base::{Fault, Result, variables};
use serde_json::{Map, Value, json};

use super::{Compose, Variables};
use crate::dotenv::add_variables;
use crate::repository::Repository;
use crate::terms::Terms;

impl<'a> Compose<'a> {
    /// A later file overrides an earlier one.
    pub fn read(repository: &'a Repository, files: &[PathBuf], terms: &mut Terms) -> Result<Self> {
        let folder = files.first().and_then(|file| file.parent()).unwrap_or(Path::new("")).to_owned();
        let dotenv_file = folder.join(".env");
        let mut dotenv = Variables::new();
        // A folder of that name is a virtual environment of Python's.
        if !repository.root.join(&dotenv_file).is_dir() {
            add_variables(
                &repository.text(&dotenv_file)?.unwrap_or_default(),
                &Variables::new(),
                &mut dotenv,
            );
        }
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
            interpolate(&mut services, &mut value_of)
                .map_err(|why| wrong(&with_advice(why, repository, &dotenv_file)))?;
            merge(&mut merged, services, &[]);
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
}

/// If a variable has no value, says where it can get one.
fn with_advice(why: String, repository: &Repository, dotenv: &Path) -> String {
    let Some((name, _)) = why.split_once(" has no value") else { return why };
    let cause = if repository.is_hidden(dotenv) { "is hidden" } else { "does not set it" };
    let why = why.trim_end_matches([':', ' ', '.']);
    format!("{why}. {} {cause}. `--allow env:{name}` takes it from the host", dotenv.display())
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

/// `path` is the keys that lead to the value, from the service's name.
fn long_form(value: Value, path: &[&str]) -> Value {
    match (path, value) {
        ([_, "environment"] | [_, "build", "args"], pairs) => Value::Object(as_map(pairs)),
        ([_, "build"], Value::String(context)) => json!({ "context": context }),
        ([_, "env_file"], Value::Null) => json!([]),
        ([_, "env_file"], Value::String(file)) => json!([file]),
        ([_, "depends_on" | "networks"], Value::Array(names)) => Value::Object(
            names.iter().filter_map(Value::as_str).map(|name| (name.to_owned(), json!({}))).collect(),
        ),
        (_, value) => value,
    }
}

/// Maps are merged and lists joined, but a command is replaced. A YAML tag has become a map, with the tag as its key.
fn merge(old: &mut Value, mut new: Value, path: &[&str]) {
    if let Some(whole) = new.get_mut("!override").map(Value::take) {
        *old = Value::Null;
        new = whole;
    }
    let is_command = matches!(path, [.., "command" | "entrypoint" | "test"]);
    *old = match (old.take(), long_form(new, path)) {
        (earlier, Value::Object(fields)) => {
            let mut all = if let Value::Object(all) = earlier { all } else { Map::new() };
            for (key, value) in fields {
                if value.get("!reset").is_some() {
                    all.shift_remove(&key);
                } else {
                    let mut path = path.to_vec();
                    path.push(key.as_str());
                    merge(all.entry(&key).or_insert(Value::Null), value, &path);
                }
            }
            Value::Object(all)
        }
        (Value::Array(earlier), Value::Array(items)) if !is_command => {
            Value::Array([earlier, items].concat())
        }
        (_, value) => value,
    };
}
