//! The settings that say how the proxy reaches a host.

use std::net::{Ipv4Addr, SocketAddrV4};

use dsh_base::{Fault, Result, ids, user_files};
use dsh_machine::variables;
use serde::Deserialize;

use crate::network::{HostRule, Network};
use crate::security::Security;

pub const PROXY_VARIABLES: [&str; 8] = [
    "http_proxy",
    "HTTP_PROXY",
    "https_proxy",
    "HTTPS_PROXY",
    "all_proxy",
    "ALL_PROXY",
    "no_proxy",
    "NO_PROXY",
];

/// What the sandbox calls a forward.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ForwardName(String);

/// Where a forward leads, as the host sees it.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Forward {
    pub host: String,
    pub port: u16,
}

impl Security {
    /// Whether commands are pointed at the keeper's proxy.
    pub fn uses_proxy(&self) -> bool {
        self.network().hosts().is_some()
            || self.rules.as_ref().is_some_and(|rules| !rules.is_empty())
            || self.all_secrets().any(|(_, secret)| !secret.hosts.is_empty())
            || [true, false].into_iter().any(|is_plain| self.upstream_proxy(is_plain).0.is_some())
    }

    /// Whether the proxy looks into the requests to this host.
    pub fn inspects(&self, host: &str, port: u16) -> bool {
        self.rules_for(host, port).next().is_some() || self.secrets_for(host, port).next().is_some()
    }

    /// The machine's own proxy for plain HTTP or for tunnels, and the hosts that need none, as in `NO_PROXY`.
    pub fn upstream_proxy(&self, is_plain: bool) -> (Option<String>, String) {
        let first = |names: &[&str]| {
            names.iter().filter_map(|name| variables::get(name)).find(|value| !value.is_empty())
        };
        // The proxy speaks no SOCKS, which is what these mostly name.
        let general = || first(&["all_proxy", "ALL_PROXY"]).filter(|url| !url.starts_with("socks"));
        let usual = || {
            first(if is_plain { &["http_proxy", "HTTP_PROXY"] } else { &["https_proxy", "HTTPS_PROXY"] })
                .or_else(general)
        };
        let exceptions =
            self.no_proxy.as_ref().map(|hosts| hosts.join(",")).or_else(|| first(&["no_proxy", "NO_PROXY"]));
        (
            self.proxy.clone().or_else(usual).filter(|url| url != "none"),
            exceptions.unwrap_or_default().replace("*.", "."),
        )
    }

    pub fn proxies_for_builds(&self, engine: &str) -> Result<dsh_machine::Proxies> {
        let exceptions = self.no_proxy.as_ref().map(|hosts| hosts.join(","));
        dsh_machine::Proxies::for_builds(engine, self.proxy.as_deref(), exceptions)
    }

    /// Those of `ca_files`, in PEM, and nothing else that the files hold.
    pub fn own_certificates(&self) -> Result<String> {
        let read = |path: &std::path::PathBuf| {
            let text = user_files::read(&crate::expand_home(path))?.unwrap_or_default();
            let none = || {
                Fault::unavailable(format!(
                    "{} of security.ca_files is missing, or has no certificate in PEM.",
                    path.display()
                ))
            };
            Some(dsh_machine::certificates_in(&text)).filter(|found| !found.is_empty()).ok_or_else(none)
        };
        self.ca_files.iter().flatten().map(read).collect()
    }

    /// The one that the sandbox means by this name and port.
    pub fn forward(&self, host: &str, port: u16) -> Option<&Forward> {
        self.forwards.as_ref()?.get(&ForwardName(host.to_owned())).filter(|forward| forward.port == port)
    }

    /// Where each listens in the sandbox. With an address of its own, it leaves the port free on `localhost`.
    pub fn forward_addresses(&self) -> Vec<(String, SocketAddrV4)> {
        let address = |name: &str| {
            let [high, low] =
                u16::from_str_radix(&ids::digest(name.as_bytes())[..4], 16).unwrap_or_default().to_be_bytes();
            Ipv4Addr::new(127, 77, high, low)
        };
        self.forwards
            .iter()
            .flatten()
            .map(|(ForwardName(name), to)| (name.clone(), SocketAddrV4::new(address(name), to.port)))
            .collect()
    }
}

impl TryFrom<String> for ForwardName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = Network::host(&text).filter(|name| {
            name.starts_with(|first: char| first.is_ascii_alphabetic()) && !name.contains(':')
        });
        name.filter(|name| name != "localhost")
            .map(Self)
            .ok_or_else(|| format!("{text:?} cannot be a forward's host name"))
    }
}

impl TryFrom<String> for Forward {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse() {
            Ok(HostRule { host, port: Some(port) }) if !host.starts_with('*') => Ok(Self { host, port }),
            _ => Err(format!("{text:?} is not a host and a port, such as 127.0.0.1:5432")),
        }
    }
}
