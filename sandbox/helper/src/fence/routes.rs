//! The fence as routing rules, like those of ip-rule(8). They name TCP and UDP, or the kernel would also apply them
//! when it checks where an ARP request came from, and the gateway would lose sight of the container.

use std::io;

use super::{DNS_PORT, IPV4, IPV6, Rule, TCP_AND_UDP, octets};
use crate::netlink::{ACKNOWLEDGE, CREATE, Kernel, attribute, message};

const NEW_RULE: u16 = 32;
const DELETE_RULE: u16 = 33;

const MAIN_TABLE: u8 = 254;
const LOOK_UP: u8 = 1;
const UNREACHABLE: u8 = 7;

const DESTINATION: u16 = 1;
const PRIORITY: u16 = 6;
const USERS: u16 = 20;
const IP_PROTOCOL: u16 = 22;
const DESTINATION_PORTS: u16 = 24;

/// After the container's own addresses, and before the main table. Rules of one priority keep their order.
const OWN_PRIORITY: u32 = 100;

pub fn replace(rules: &[Rule]) -> io::Result<()> {
    let kernel = Kernel::open(None)?;
    let priority = attribute(PRIORITY, &OWN_PRIORITY.to_ne_bytes());
    let header = |family, bits, table, action| [family, bits, 0, 0, table, 0, 0, action, 0, 0, 0, 0];
    for family in [IPV4, IPV6] {
        while kernel.ask(&message(DELETE_RULE, ACKNOWLEDGE, &[&header(family, 0, 0, 0), &priority])).is_ok() {
        }
    }
    let has_ipv6 = std::path::Path::new("/proc/net/if_inet6").exists();
    for Rule { range, is_for_dns, is_for_root } in
        rules.iter().filter(|rule| has_ipv6 || rule.range.start.is_ipv4())
    {
        let family = if range.start.is_ipv4() { IPV4 } else { IPV6 };
        let (table, action) = if range.is_allowed { (MAIN_TABLE, LOOK_UP) } else { (0, UNREACHABLE) };
        let mut conditions = priority.clone();
        if range.bits > 0 {
            conditions.extend(attribute(DESTINATION, &octets(range.start)));
        }
        if *is_for_dns {
            conditions.extend(attribute(DESTINATION_PORTS, &[DNS_PORT.to_ne_bytes(); 2].concat()));
        }
        if *is_for_root {
            conditions.extend(attribute(USERS, &[0; 8]));
        }
        for protocol in TCP_AND_UDP {
            let parts = [
                &header(family, range.bits, table, action)[..],
                &conditions,
                &attribute(IP_PROTOCOL, &[protocol]),
            ];
            match kernel.ask(&message(NEW_RULE, ACKNOWLEDGE | CREATE, &parts)) {
                // Not every kernel has them for IPv6, and the filter does without.
                Err(_) if family == IPV6 => {}
                added => added?,
            }
        }
    }
    Ok(())
}
