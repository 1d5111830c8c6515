//! Which hosts and addresses a sandbox may reach.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use dsh_protocol::sandbox::AddressRule;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::Deserialize;

use crate::security::Security;

/// Where nothing on the internet is: this machine, local networks, carriers, clouds' own services, and what is
/// reserved.
const PRIVATE: [([u8; 4], u8); 11] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([224, 0, 0, 0], 3),
];

const MAX_HOSTS: usize = 1000;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Network {
    Open,
    /// `none` is the empty list.
    Only(Vec<HostRule>),
}

/// `name`, `*.name`, `*` or an address, each with or without a port.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct HostRule {
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct AddressRange(IpNet);

impl Network {
    /// Nothing if it is open.
    pub fn hosts(&self) -> Option<&[HostRule]> {
        match self {
            Self::Open => None,
            Self::Only(hosts) => Some(hosts),
        }
    }

    /// The form in which hosts are compared and looked up. Nothing if it is neither a name nor an address.
    pub fn host(text: &str) -> Option<String> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Some(address.to_canonical().to_string());
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        (name.len() <= 253 && name.split('.').all(is_label)).then_some(name)
    }
}

impl HostRule {
    /// `host` is from [`Network::host`].
    pub(crate) fn matches(&self, host: &str, port: u16) -> bool {
        self.port.is_none_or(|only| only == port)
            && match self.host.strip_prefix('*') {
                Some("") => true,
                Some(suffix) => host.ends_with(suffix) && host.parse::<IpAddr>().is_err(),
                None => self.host == host,
            }
    }
}

impl Security {
    /// `host` is from [`Network::host`].
    pub fn lists(&self, host: &str, port: u16) -> bool {
        self.network().hosts().unwrap_or_default().iter().any(|rule| rule.matches(host, port))
    }

    /// Has an open network go through the proxy, which leads to every public host and to nothing else.
    pub fn route_through_proxy(&mut self) {
        if self.network().hosts().is_none() {
            self.network = Some(Network::Only(vec![HostRule { host: "*".to_owned(), port: None }]));
        }
    }

    /// The `private_addresses` of an open network. Nothing for a closed one.
    pub fn private_exceptions(&self) -> Option<Vec<String>> {
        self.network().hosts().is_none().then(|| self.exceptions().map(|range| range.to_string()).collect())
    }

    /// What an open network may reach.
    pub fn address_rules(&self) -> Vec<AddressRule> {
        let all = self.exceptions().map(|range| (range, true)).chain(kinds_of_address());
        all.map(|(range, is_allowed)| AddressRule {
            start: range.network(),
            bits: range.prefix_len(),
            is_allowed,
        })
        .collect()
    }

    pub fn admits_all(&self) -> bool {
        [true, false]
            .into_iter()
            .all(|v4| self.exceptions().any(|it| it.prefix_len() == 0 && it.addr().is_ipv4() == v4))
    }

    fn exceptions(&self) -> impl Iterator<Item = IpNet> {
        self.private_addresses.iter().flatten().map(|AddressRange(range)| range.trunc())
    }

    /// Whether a listed name may lead to this address.
    pub fn admits(&self, address: IpAddr, port: u16) -> bool {
        let address = address.to_canonical();
        !is_private(address)
            || self
                .network()
                .hosts()
                .unwrap_or_default()
                .iter()
                .any(|rule| rule.host == address.to_string() && rule.port.is_none_or(|only| only == port))
            || self.exceptions().any(|range| range.contains(&address))
    }
}

/// Ranges, each with whether it is public. The first that holds an address counts, and one in none is public.
fn kinds_of_address() -> Vec<(IpNet, bool)> {
    let v4 = PRIVATE.map(|(start, bits)| Ipv4Net::new_assert(start.into(), bits));
    let v6 = |start: u128, bits| IpNet::from(Ipv6Net::new_assert(Ipv6Addr::from_bits(start), bits));
    let nat64 = 0x64_ff9b << 96;
    // NAT64 and 6to4 lead to the IPv4 address inside them, and Teredo hides one.
    let embedded = v4.iter().flat_map(|range| {
        let start = u128::from(range.addr().to_bits());
        [v6(nat64 | start, 96 + range.prefix_len()), v6(0x2002 << 112 | start << 80, 16 + range.prefix_len())]
    });
    let private = v4.into_iter().map(IpNet::from).chain(embedded).chain(dsh_machine::local_networks());
    let unassigned = [v6(0x2001 << 112, 32), v6(0, 3), v6(1 << 126, 2), v6(1 << 127, 1)];
    let private = private.map(|range| (range, false));
    private.chain([(v6(nat64, 96), true)]).chain(unassigned.map(|range| (range, false))).collect()
}

fn is_private(address: IpAddr) -> bool {
    kinds_of_address()
        .into_iter()
        .find(|(range, _)| range.contains(&address))
        .is_some_and(|(_, is_public)| !is_public)
}

impl TryFrom<toml::Value> for Network {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let rule =
            |item: &toml::Value| crate::hosts_in(item.as_str().ok_or(format!("put {item} in quotes"))?);
        match (value.as_str(), value.as_array()) {
            (Some("open"), _) => Ok(Self::Open),
            (Some("none"), _) => Ok(Self::Only(Vec::new())),
            (_, Some(hosts)) if hosts.len() > MAX_HOSTS => Err(format!("list at most {MAX_HOSTS} hosts")),
            (_, Some(hosts)) => {
                hosts.iter().map(rule).collect::<Result<Vec<_>, _>>().map(|all| Self::Only(all.concat()))
            }
            _ => Err(r#"the network is "open", "none" or a list of hosts such as ["pypi.org"]"#.to_owned()),
        }
    }
}

impl TryFrom<String> for HostRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |text: &str| {
            let (host, port) = match text.rsplit_once(':') {
                Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                    (host, Some(port.parse().ok().filter(|port| *port != 0)?))
                }
                _ => (text, None),
            };
            if host == "*" {
                return Some(Self { host: host.to_owned(), port });
            }
            let (wildcard, host) = host.strip_prefix("*.").map_or(("", host), |rest| ("*.", rest));
            Some(Self { host: format!("{wildcard}{}", Network::host(host)?), port })
        };
        parse(text.trim()).ok_or_else(|| {
            format!("{text:?} is not a host such as pypi.org, *.debian.org or example.com:8443, in ASCII")
        })
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

impl TryFrom<String> for AddressRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        range.map(Self).map_err(|_| format!("{text:?} is not an address or a range such as 10.0.0.0/8"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_listed_matches() {
        let security: Security = toml::from_str(
            r#"network = ["PyPI.org.", "*.debian.org", "git.example:22", "[2600::1]:80", "*.2.3"]"#,
        )
        .unwrap();
        for (host, port, listed) in [
            ("pypi.org", 443, true),
            ("PYPI.ORG.", 1, true),
            ("files.pypi.org", 443, false),
            ("pypi.org.evil.example", 443, false),
            ("a.b.debian.org", 80, true),
            ("debian.org", 80, false),
            ("notdebian.org", 80, false),
            ("evil.example\0.debian.org", 80, false),
            ("evil.example/.debian.org", 80, false),
            ("git.example", 22, true),
            ("git.example", 23, false),
            ("[2600:0::1]", 80, true),
            ("1.1.2.3", 80, false),
        ] {
            assert_eq!(Network::host(host).is_some_and(|host| security.lists(&host, port)), listed, "{host}");
        }
        for wrong in ["https://pypi.org", "pypi.org/simple", "**", "a.*.org", "a:0", "", "bücher.example"] {
            assert!(wrong.parse::<HostRule>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn private_addresses_need_the_operator_s_word() {
        let security: Security = toml::from_str(
            "network = ['*', '192.168.1.5:80']\nprivate_addresses = ['10.1.0.0/16', 'fd00::7']",
        )
        .unwrap();
        let refused = "0.0.0.0 127.9.9.9 10.2.0.1 172.31.0.1 192.168.1.6 169.254.169.254 100.100.100.200 224.0.0.1 \
            255.255.255.255 :: ::1 fe80::1 fd00::8 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a9fe:a9fe \
            2002:7f00:1::";
        let admitted = "93.184.216.34 172.32.0.1 2606:4700::1 64:ff9b::5db8:d822 10.1.2.3 ::ffff:10.1.2.3 fd00::7 \
            192.168.1.5";
        for (addresses, expected) in [(refused, false), (admitted, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(security.admits(address.parse().unwrap(), 80), expected, "{address}");
            }
        }
        assert!(!security.admits("192.168.1.5".parse().unwrap(), 81));
    }
}
