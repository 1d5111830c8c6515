//! `[services.NAME]`: what runs for as long as the project does.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use dsh_base::text;
use serde::{Deserialize, Serialize};

use crate::project::Scalar;

const MAX_SERVICES: usize = 20;
const MAX_NAME_BYTES: usize = 40;

/// With an image it runs in a container of its own, and otherwise its command runs in the sandbox.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Service {
    pub image: Option<String>,
    pub command: Option<Command>,
    pub(crate) environment: BTreeMap<String, Scalar>,
    pub working_dir: Option<String>,
    /// It succeeds once the service is ready.
    pub health: Option<Command>,
    /// Whether it runs once at each start, and is not started again when it has succeeded.
    pub once: bool,
    /// The services that must be ready or done before it starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// This and the rest are for an image.
    pub entrypoint: Option<Command>,
    pub user: Option<String>,
    /// The folders that last, beside the image's own volumes.
    pub data: Option<Vec<String>>,
    /// Where the workspace is mounted.
    pub workspace: Option<String>,
    /// From each place in the container to what is copied there from the workspace.
    pub files: BTreeMap<String, PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "a command, or a list of a program and its arguments")]
pub enum Command {
    Line(String),
    Words(Vec<String>),
}

impl Command {
    pub fn script(&self) -> String {
        match self {
            Self::Line(line) => line.clone(),
            Self::Words(words) => Vec::from_iter(words.iter().map(|word| text::shell_word(word))).join(" "),
        }
    }

    /// A shell runs it only if it needs one, since an image's entry point looks at the first word.
    pub fn words(&self) -> Vec<String> {
        match self {
            Self::Words(words) => words.clone(),
            Self::Line(line) => shlex::split(line)
                .filter(|words| {
                    !line.contains(['&', '|', ';', '<', '>', '$', '`', '\n'])
                        && words.first().is_some_and(|it| !it.contains('='))
                })
                .unwrap_or_else(|| ["sh", "-c", line].map(str::to_owned).into()),
        }
    }
}

impl Service {
    pub fn variables(&self) -> BTreeMap<String, String> {
        self.environment.iter().map(|(name, Scalar(value))| (name.clone(), value.clone())).collect()
    }

    pub fn set_variables(&mut self, variables: BTreeMap<String, String>) {
        self.environment = variables.into_iter().map(|(name, value)| (name, Scalar(value))).collect();
    }

    /// Its image, or else its command.
    pub fn what(&self) -> String {
        self.image.clone().or(self.command.as_ref().map(Command::script)).unwrap_or_default()
    }

    fn problem(&self) -> Option<&'static str> {
        let Self { image, command, entrypoint, user, data, workspace, files, working_dir, .. } = self;
        let needs_image = entrypoint.is_some()
            || user.is_some()
            || data.is_some()
            || workspace.is_some()
            || !files.is_empty();
        let is_plain = |path: &Path| {
            path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        let is_place = |path: &String| {
            Path::new(path).strip_prefix("/").is_ok_and(|it| is_plain(it) && it.file_name().is_some())
        };
        Some(if image.is_none() && command.is_none() {
            "needs an `image` or a `command`"
        } else if image.is_none() && needs_image {
            "runs in the sandbox, so it has no entrypoint, user, data, workspace or files"
        } else if !data.iter().flatten().chain(workspace).chain(files.keys()).all(is_place)
            || working_dir.as_ref().is_some_and(|folder| !folder.starts_with('/'))
        {
            "needs absolute paths in working_dir, data, workspace and the keys of files"
        } else if !files.values().all(|path| is_plain(path)) {
            "can take files only from within the workspace"
        } else if self.environment.iter().any(|variable| crate::project::is_bad_variable(&variable)) {
            "has a variable with an impossible name or value"
        } else {
            return None;
        })
    }
}

pub(crate) fn problem(services: &BTreeMap<String, Service>) -> Option<String> {
    let is_host_name = |name: &str| {
        name.len() <= MAX_NAME_BYTES
            && name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|each| each.is_ascii_alphanumeric() || "-_.".contains(each))
            && name != "localhost"
    };
    if services.len() > MAX_SERVICES {
        return Some(format!("a project has at most {MAX_SERVICES} services"));
    }
    services.iter().find_map(|(name, service)| {
        let bad_name = (!is_host_name(name))
            .then_some("needs a name of up to 40 letters, digits, -, _ and ., with a letter first");
        let problem = bad_name.or(service.problem()).or_else(|| order_problem(name, services))?;
        Some(format!("the service `{}` {problem}", text::glimpse(name)))
    })
}

fn order_problem(name: &str, services: &BTreeMap<String, Service>) -> Option<&'static str> {
    let service = &services[name];
    let mut waiting = Vec::from_iter(&service.after);
    let mut seen = BTreeSet::new();
    while let Some(earlier) = waiting.pop() {
        match services.get(earlier) {
            None => return Some("would wait for a service that is not there. Check `after`"),
            Some(_) if earlier == name => return Some("would wait for itself, by way of `after`"),
            Some(other) if service.image.is_some() && other.image.is_none() => {
                return Some("has an image, and those start before any command. Check `after`");
            }
            Some(other) if seen.insert(earlier) => waiting.extend(&other.after),
            Some(_) => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gets_a_shell_only_if_it_needs_one() {
        let words = |line: &str| Command::Line(line.to_owned()).words();
        assert_eq!(words("postgres -c 'a=b c'"), ["postgres", "-c", "a=b c"]);
        ["a && b", "A=1 run", "echo $X", "it's"]
            .iter()
            .for_each(|line| assert_eq!(words(line), ["sh", "-c", line]));
    }

    #[test]
    fn mistakes_are_named() {
        for (source, message) in [
            ("[db]", "needs an `image` or a `command`"),
            ("['a b']\nimage = 'x'", "needs a name"),
            ("[web]\ncommand = 'x'\ndata = []", "runs in the sandbox"),
            ("[db]\nimage = 'x'\ndata = ['/a/../b']", "absolute paths"),
            ("[db]\nimage = 'x'\nfiles = { '/a' = '../b' }", "within the workspace"),
            ("a = { image = 'x', after = ['b'] }", "is not there"),
            ("a = { image = 'x', after = ['b'] }\nb = { image = 'x', after = ['a'] }", "wait for itself"),
            ("a = { image = 'x', after = ['b'] }\nb.command = 'x'", "before any command"),
        ] {
            assert!(problem(&toml::from_str(source).unwrap()).unwrap().contains(message), "{source}");
        }
    }
}
