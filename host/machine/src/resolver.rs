//! Compose and Swarm leave no mark inside a container, but they name it, and Docker's resolver knows the name.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, TYPE};

use crate::Orchestrator;

/// On the container's own loopback.
const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);
const PATIENCE: Duration = Duration::from_millis(200);
const SWARM_ID_LENGTH: usize = 25;

pub fn ask() -> Option<Orchestrator> {
    let read = |path| std::fs::read_to_string(path).ok();
    read("/etc/resolv.conf").filter(|settings| settings.contains(&RESOLVER.to_string()))?;
    let hosts = read("/etc/hosts")?;
    let hostname = read("/etc/hostname")?;
    let own = hosts.lines().find(|line| line.split_whitespace().any(|name| name == hostname.trim()))?;
    let [a, b, c, d] = own.split_whitespace().next()?.parse::<Ipv4Addr>().ok()?.octets();

    let name = format!("{d}.{c}.{b}.{a}.in-addr.arpa");
    let mut query = Packet::new_query(1);
    query.questions.push(Question::new(Name::new(&name).ok()?, TYPE::PTR.into(), CLASS::IN.into(), false));
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
    socket.send_to(&query.build_bytes_vec().ok()?, (RESOLVER, 53)).ok()?;
    let mut reply = [0; 512];
    let size = socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.recv(&mut reply)).ok()?;
    Packet::parse(&reply[..size]).ok()?.answers.iter().find_map(|answer| match &answer.rdata {
        RData::PTR(name) => orchestrator_of(&name.to_string()),
        _ => None,
    })
}

/// Swarm's are `SERVICE.SLOT.TASK.NETWORK`, and Compose's `PROJECT-SERVICE-1.PROJECT_NETWORK`.
pub(crate) fn orchestrator_of(name: &str) -> Option<Orchestrator> {
    match name.split('.').collect::<Vec<_>>()[..] {
        [_, _, task, _, ..] if task.len() == SWARM_ID_LENGTH => Some(Orchestrator::Swarm),
        [container, network] => {
            let (project, _) = network.rsplit_once('_')?;
            let (service, number) = container.strip_prefix(project)?.rsplit_once(['-', '_'])?;
            (number.parse::<u32>().is_ok() || service.ends_with("run")).then_some(Orchestrator::Compose)
        }
        _ => None,
    }
}
