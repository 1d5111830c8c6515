//! Finds the sandbox's TCP listeners, and connects tunnels to them.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use dsh_protocol::mux::Channel;
use dsh_protocol::{Fault, message};
use dsh_sandbox::refuse;
use tokio::net::TcpStream;
use tokio::sync::watch;

/// Docker's own resolver listens here in every container on a user-defined network.
const DOCKER_DNS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);

const STATE_LISTEN: &str = "0A";
const BUFFER: usize = 64 << 10;

#[derive(Default)]
pub struct Ports {
    listeners: watch::Sender<Vec<SocketAddr>>,
}

impl Ports {
    pub fn subscribe(&self) -> watch::Receiver<Vec<SocketAddr>> {
        self.scan();
        self.listeners.subscribe()
    }

    /// Whether the last scan found any.
    pub fn any(&self) -> bool {
        !self.listeners.borrow().is_empty()
    }

    /// The listeners now. Subscribers hear of any change.
    pub fn scan(&self) -> Vec<SocketAddr> {
        let mut found = [listeners("tcp", "sockstat"), listeners("tcp6", "sockstat6")].concat();
        found.retain(|address| {
            address.ip() != DOCKER_DNS
                && *address != crate::proxy::ADDRESS
                && !crate::forwards::listens_at(address)
        });
        found.sort_unstable();
        found.dedup();
        self.listeners.send_if_modified(|known| std::mem::replace(known, found.clone()) != found);
        found
    }

    pub async fn connect(&self, port: u16, mut channel: Channel) -> io::Result<()> {
        let Some(mut server) = self.dial(port).await else {
            let fault = Fault::not_found(format!("Nothing is listening on port {port}."));
            return refuse(&mut channel, fault).await;
        };
        server.set_nodelay(true)?;
        message::write(&mut channel, &Ok::<(), Fault>(())).await?;
        tokio::io::copy_bidirectional_with_sizes(&mut channel, &mut server, BUFFER, BUFFER).await.map(drop)
    }

    async fn dial(&self, port: u16) -> Option<TcpStream> {
        // The proxy is the way out for commands, and none of the sandbox's servers.
        if port == crate::proxy::ADDRESS.port() {
            return None;
        }
        let loopbacks =
            [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].map(|ip| SocketAddr::new(ip, port));
        if let Ok(server) = TcpStream::connect(&loopbacks[..]).await {
            return Some(server);
        }
        let mut bound = self.scan();
        bound.retain(|address| address.port() == port);
        TcpStream::connect(&bound[..]).await.ok()
    }
}

fn listeners(table: &str, counts: &str) -> Vec<SocketAddr> {
    // Reading a table walks the whole machine's sockets, so ask first whether we have any.
    let counts = fs::read_to_string(format!("/proc/net/{counts}")).unwrap_or_default();
    if counts.lines().any(|line| line.starts_with("TCP") && line.split(' ').nth(2) == Some("0")) {
        return Vec::new();
    }
    let Ok(table) = File::open(format!("/proc/net/{table}")) else { return Vec::new() };
    BufReader::new(table).lines().map_while(Result::ok).filter_map(|line| parse_listener(&line)).collect()
}

fn parse_listener(line: &str) -> Option<SocketAddr> {
    let mut fields = line.split_ascii_whitespace();
    let (ip, port) = fields.nth(1)?.split_once(':')?;
    let state = fields.nth(1)?;
    if state != STATE_LISTEN {
        return None;
    }
    // The kernel prints the address as 32-bit words in the machine's byte order.
    let word = |at: usize| Some(u32::from_str_radix(ip.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..ip.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_listener_is_found_until_it_closes() {
        let listener = std::net::TcpListener::bind("127.0.0.77:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert!(Ports::default().scan().contains(&address));
        drop(listener);
        // A child of another test holds the socket between its fork and its exec.
        let is_gone = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            !Ports::default().scan().contains(&address)
        };
        assert!((0..1000).any(is_gone));
    }
}
