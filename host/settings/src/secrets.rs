//! Secrets. One with `hosts` stays on this machine, and commands get a placeholder. Any other is a variable that is masked.

use std::time::Duration;

use dsh_base::{Fault, Result, ids};
use dsh_protocol::secrets::Mask;
use serde::Deserialize;

use crate::network::HostRule;
use crate::routes::PROXY_VARIABLES;
use crate::secret_source::Source;
use crate::security::Security;

const USUAL_LIFE: Duration = Duration::from_secs(5 * 60);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Secret {
    source: Source,
    /// The remote users who get it from `config.toml`. `*` is all of them.
    users: Vec<String>,
    pub hosts: Vec<HostRule>,
    /// Whether it may be sent with no encryption.
    pub plain_http: bool,
    /// How long what a command printed is used.
    expires_after: Duration,
}

/// What commands get, as it is now.
#[derive(Clone, Default)]
pub struct Secrets {
    values: Vec<(String, Result<String>)>,
    placeholders: Vec<(String, String)>,
    /// It leaves out those with `hosts`, or an agent could test guesses against it.
    pub mask: Mask,
}

impl Security {
    pub fn all_secrets(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.secrets.iter().flatten().map(|(Name(name), secret)| (&**name, secret))
    }

    pub fn secrets_for(&self, host: &str, port: u16) -> impl Iterator<Item = (&str, &Secret)> {
        self.all_secrets().filter(move |(_, secret)| secret.hosts.iter().any(|rule| rule.matches(host, port)))
    }

    /// The names of those that secrets are read from.
    pub fn secret_variables(&self) -> impl Iterator<Item = &str> {
        self.all_secrets().filter_map(|(_, secret)| match &secret.source {
            Source::Variable(name) => Some(&**name),
            _ => None,
        })
    }

    /// Those of this process that the keeper needs. Another process may have started it, with others.
    pub fn variables_for_keeper(&self) -> Vec<(String, String)> {
        self.secret_variables()
            .chain(PROXY_VARIABLES)
            .filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)))
            .collect()
    }
}

impl Secrets {
    pub fn read(security: &Security) -> Self {
        let (given, kept): (Vec<_>, Vec<_>) =
            security.all_secrets().partition(|(_, secret)| secret.hosts.is_empty());
        let values: Vec<_> =
            given.into_iter().map(|(name, secret)| (name.to_owned(), secret.value(name))).collect();
        let mask =
            Mask::new(values.iter().filter_map(|(name, value)| Some((&**name, value.as_deref().ok()?))));
        Self {
            values,
            placeholders: kept
                .into_iter()
                .map(|(name, _)| (name.to_owned(), Secret::placeholder(name)))
                .collect(),
            mask,
        }
    }

    /// A value that is not known cannot be masked, so nothing may be shown or recorded without it.
    pub fn check(&self) -> Result<()> {
        self.values.iter().try_for_each(|(_, value)| value.as_ref().map(drop).map_err(Clone::clone))
    }

    /// Of those that are masked.
    pub fn names(&self) -> Vec<String> {
        self.values.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Those that are masked.
    pub fn variables(&self) -> Result<Vec<(String, String)>> {
        self.values.iter().map(|(name, value)| Ok((name.clone(), value.clone()?))).collect()
    }

    pub(crate) fn placeholders(&self) -> Vec<(String, String)> {
        self.placeholders.clone()
    }
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.names().fmt(f)
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_name { Ok(Self(name)) } else { Err(format!("{name:?} cannot be a variable's name")) }
    }
}

impl Secret {
    /// It depends on the name alone, so that one in a file still works in a fork, and after the value has changed.
    pub fn placeholder(name: &str) -> String {
        format!("dsh-placeholder-{name}-{}", &ids::digest(name.as_bytes())[..8])
    }

    /// It may wait for a command.
    pub fn value(&self, name: &str) -> Result<String> {
        self.source.read(self.expires_after).map_err(|why| unusable(name, &why))
    }

    /// Nothing if it would have to wait.
    pub fn at_hand(&self, name: &str) -> Option<Result<String>> {
        Some(self.source.at_hand(self.expires_after)?.map_err(|why| unusable(name, &why)))
    }

    pub fn was_tried(&self) -> bool {
        self.source.was_tried()
    }

    pub fn expire(&self) {
        self.source.expire();
    }

    /// The last few values that this process has read.
    pub fn seen(&self) -> Vec<String> {
        self.source.seen()
    }

    pub(crate) fn is_for(&self, remote_user: &str) -> bool {
        self.users.iter().any(|user| user == remote_user || user == "*")
    }
}

fn unusable(name: &str, why: &str) -> Fault {
    Fault::invalid(format!("The secret {name} is not available: {why}"))
}

impl TryFrom<toml::Value> for Secret {
    type Error = &'static str;

    /// The error never quotes the value, which may be the secret itself.
    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        fn take<T: serde::de::DeserializeOwned>(
            table: &mut toml::Table,
            key: &str,
            why: &'static str,
        ) -> Result<Option<T>, &'static str> {
            table.remove(key).map(toml::Value::try_into).transpose().map_err(|_| why)
        }
        const HOSTS: &str =
            r#"a secret's hosts are a list of one or more, such as ["github.com"], and "*" is none"#;
        let mut table = value.as_table().cloned().unwrap_or_default();
        let users = take(&mut table, "users", r#"a secret's users are a list of names, or ["*"]"#)?
            .unwrap_or_default();
        let hosts: Option<Vec<HostRule>> = take(&mut table, "hosts", HOSTS)?;
        if hosts.as_ref().is_some_and(|hosts| hosts.is_empty() || hosts.iter().any(|rule| rule.host == "*")) {
            return Err(HOSTS);
        }
        let plain_http =
            take(&mut table, "plain_http", "a secret's plain_http is true or false")?.unwrap_or_default();
        let expires_after =
            take(&mut table, "expires_after", "a secret's expires_after is a number of seconds")?;
        let only = table.iter().next().filter(|_| table.len() == 1);
        let source = match only.map(|(key, value)| (key.as_str(), value.as_str())) {
            Some(("env", Some(name))) => Source::Variable(name.to_owned()),
            Some(("file", Some(path))) if path.starts_with(['/', '~']) => Source::File(path.into()),
            Some(("command", Some(command))) => Source::Command(command.to_owned()),
            _ => {
                return Err(
                    r#"a secret is { env = "VARIABLE" }, { file = "/absolute/path" } or { command = "…" }, perhaps with hosts, plain_http, expires_after and users"#,
                );
            }
        };
        let expires_after = expires_after.map_or(USUAL_LIFE, Duration::from_secs);
        Ok(Self { source, users, hosts: hosts.unwrap_or_default(), plain_http, expires_after })
    }
}
