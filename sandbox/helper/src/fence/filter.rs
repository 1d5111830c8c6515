//! The fence as an nftables chain, which is replaced in one transaction. The numbers are those of
//! `linux/netfilter/nf_tables.h`.

use std::io;

use super::{DNS_PORT, IPV4, IPV6, Rule, TCP_AND_UDP, octets};
use crate::netlink::{ACKNOWLEDGE, APPEND, CREATE, Kernel, attribute, message, nested};

const SUBSYSTEM: u8 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
const NEW_TABLE: u16 = 0;
const DELETE_TABLE: u16 = 2;
const NEW_CHAIN: u16 = 3;
const NEW_RULE: u16 = 6;

const NAME: &[u8] = b"dsh\0";
const BOTH_FAMILIES: u8 = 1;
const OUTPUT_HOOK: u32 = 3;

/// What `meta` can load.
const OUTPUT_INTERFACE: u32 = 5;
const USER: u32 = 10;
const FAMILY: u32 = 15;
const PROTOCOL: u32 = 16;

const NETWORK_HEADER: u32 = 1;
const TRANSPORT_HEADER: u32 = 2;

const EQUAL: u32 = 0;
const AT_LEAST: u32 = 5;

const LOOPBACK: u32 = 1;
const ICMPV6: u8 = 58;

/// From this type on, ICMPv6 finds neighbours and routers.
const FIRST_DISCOVERY_TYPE: u8 = 130;

type Expression = Vec<u8>;

pub fn replace(rules: &[Rule]) -> io::Result<()> {
    let table = attribute(1, NAME);
    let request = |kind: u16, flags, attributes: &[u8]| {
        message(u16::from(SUBSYSTEM) << 8 | kind, flags, &[&[BOTH_FAMILIES, 0, 0, 0], &table, attributes])
    };
    let add = |expressions: &[Expression]| {
        request(NEW_RULE, CREATE | APPEND, &[attribute(2, NAME), nested(4, expressions)].concat())
    };
    let marker = |kind| message(kind, 0, &[&[0, 0, 0, SUBSYSTEM]]);
    let hook = nested(4, &[number(1, OUTPUT_HOOK), number(2, 0)]);
    let mut batch = vec![
        marker(BATCH_BEGIN),
        request(NEW_TABLE, CREATE, &[]),
        request(DELETE_TABLE, 0, &[]),
        request(NEW_TABLE, CREATE, &[]),
        request(NEW_CHAIN, CREATE, &[attribute(3, NAME), hook, attribute(7, b"filter\0")].concat()),
        add(&[meta(OUTPUT_INTERFACE), compare(EQUAL, &LOOPBACK.to_ne_bytes()), verdict(true)]),
        add(&[
            meta(PROTOCOL),
            compare(EQUAL, &[ICMPV6]),
            payload(TRANSPORT_HEADER, 0, 1),
            compare(AT_LEAST, &[FIRST_DISCOVERY_TYPE]),
            verdict(true),
        ]),
    ];
    batch.extend(rules.iter().flat_map(expressions).map(|expressions| add(&expressions)));
    batch.extend([request(NEW_TABLE, CREATE | ACKNOWLEDGE, &[]), marker(BATCH_END)]);
    Kernel::open(Some(rustix::net::netlink::NETFILTER))?.ask(&batch.concat())
}

/// A rule about DNS becomes one for each protocol.
fn expressions(Rule { range, is_for_dns, is_for_root }: &Rule) -> Vec<Vec<Expression>> {
    let start = octets(range.start);
    let size = start.len() as u32;
    let (family, destination_offset) = if range.start.is_ipv4() { (IPV4, 16) } else { (IPV6, 24) };
    let mask = u128::MAX.checked_shl(128 - u32::from(range.bits)).unwrap_or(0).to_be_bytes();
    let keep_prefix = [
        number(1, 1),
        number(2, 1),
        number(3, size),
        data(4, &mask[..start.len()]),
        data(5, &vec![0; start.len()]),
    ];
    let mut matches = vec![
        meta(FAMILY),
        compare(EQUAL, &[family]),
        payload(NETWORK_HEADER, destination_offset, size),
        expression("bitwise", &keep_prefix),
        compare(EQUAL, &start),
    ];
    if *is_for_root {
        matches.extend([meta(USER), compare(EQUAL, &[0; 4])]);
    }
    let of_dns = |protocol| {
        vec![
            meta(PROTOCOL),
            compare(EQUAL, &[protocol]),
            payload(TRANSPORT_HEADER, 2, 2),
            compare(EQUAL, &DNS_PORT.to_be_bytes()),
        ]
    };
    let narrowings = if *is_for_dns { TCP_AND_UDP.map(of_dns).into() } else { vec![Vec::new()] };
    narrowings
        .into_iter()
        .map(|narrowing| [matches.clone(), narrowing, vec![verdict(range.is_allowed)]].concat())
        .collect()
}

/// All of them work on register 1.
fn expression(name: &str, attributes: &[Vec<u8>]) -> Expression {
    nested(1, &[attribute(1, format!("{name}\0").as_bytes()), nested(2, attributes)])
}

fn meta(key: u32) -> Expression {
    expression("meta", &[number(1, 1), number(2, key)])
}

fn payload(header: u32, offset: u32, length: u32) -> Expression {
    expression("payload", &[number(1, 1), number(2, header), number(3, offset), number(4, length)])
}

fn compare(operator: u32, value: &[u8]) -> Expression {
    expression("cmp", &[number(1, 1), number(2, operator), data(3, value)])
}

fn verdict(accepts: bool) -> Expression {
    expression("immediate", &[number(1, 0), nested(2, &[nested(2, &[number(1, accepts.into())])])])
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn data(kind: u16, value: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, value)])
}
