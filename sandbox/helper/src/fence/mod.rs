//! Keeping the container's network from private addresses.
//!
//! Routing rules make a connection fail at once, and the kernel counts that, so a task can be told why. But a socket
//! that is bound to an interface needs no route, and so a packet filter stands behind them.

mod filter;
mod routes;

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use dsh_protocol::message;
use dsh_protocol::sandbox::{AddressRule, Fence};

/// Address families.
const IPV4: u8 = 2;
const IPV6: u8 = 10;

const DNS_PORT: u16 = 53;
const TCP_AND_UDP: [u8; 2] = [6, 17];

pub const REFUSAL_NOTE: &str = "A connection to a private address was refused: \
    the network reaches only the public internet. \
    If it is needed, ask the user to add the address to security.private_addresses in this project's settings.";

struct Rule {
    range: AddressRule,
    /// Whether it is only about DNS, and only about root.
    is_for_dns: bool,
    is_for_root: bool,
}

/// Replaces the rules with those of a message in hexadecimal.
pub fn run(encoded: &str) -> io::Result<()> {
    let Fence { ranges, resolvers } = message::decode(&hex::decode(encoded).map_err(io::Error::other)?)?;
    let for_dns = |start, bits, is_for_root| Rule {
        range: AddressRule { start, bits, is_allowed: true },
        is_for_dns: true,
        is_for_root,
    };
    let anywhere = [IpAddr::from([0; 4]), IpAddr::from([0; 16])].map(|start| for_dns(start, 0, true));
    let mut rules = Vec::from_iter(anywhere.into_iter().filter(|_| resolvers.is_none()));
    for address in resolvers.into_iter().flatten() {
        rules.push(for_dns(address, if address.is_ipv4() { 32 } else { 128 }, false));
    }
    rules.extend(ranges.into_iter().map(|range| Rule { range, is_for_dns: false, is_for_root: false }));
    let about =
        |what: &'static str| move |error| io::Error::other(format!("the kernel takes no {what}: {error}"));
    filter::replace(&rules).map_err(about("nftables rules"))?;
    routes::replace(&rules).map_err(about("routing rules"))
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// Whether a connection has found no route since this was last asked.
pub fn has_refused() -> bool {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let counters = fs::read_to_string("/proc/net/snmp").unwrap_or_default();
    let mut lines = counters.lines().map(str::split_whitespace);
    let mut pairs = lines.next().into_iter().flatten().zip(lines.next().into_iter().flatten());
    let count = pairs.find(|(name, _)| *name == "OutNoRoutes").and_then(|(_, count)| count.parse().ok());
    count.is_some_and(|count| SEEN.swap(count, Ordering::Relaxed) < count)
}
