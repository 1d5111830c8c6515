//! Where on the host a tunnel listens, and how that is written.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use dsh_settings::PortPolicy;
use tokio::net::{TcpListener, TcpStream};

/// A server whose queue is full does not answer.
const PATIENCE: Duration = Duration::from_millis(200);

/// At the host port that it had last time, or else at the sandbox's own number, or else anywhere.
pub async fn listen_near(policy: &PortPolicy, port: u16, last_time: Option<u16>) -> io::Result<TcpListener> {
    for wanted in last_time.into_iter().chain(policy.allows(port).then_some(port)) {
        if !is_in_use(wanted).await
            && let Ok(listener) = TcpListener::bind((policy.bind, wanted)).await
        {
            return Ok(listener);
        }
    }
    TcpListener::bind((policy.bind, 0)).await
}

/// Binding can succeed beside the person's own server, on `::1` or on a Mac, and would take `localhost` from it.
async fn is_in_use(port: u16) -> bool {
    let answers = async |address: IpAddr| {
        let connected = tokio::time::timeout(PATIENCE, TcpStream::connect((address, port))).await;
        !matches!(connected, Ok(Err(_)))
    };
    answers(Ipv4Addr::LOCALHOST.into()).await || answers(Ipv6Addr::LOCALHOST.into()).await
}

/// Of a tunnel at `address`, to this port in the sandbox.
pub fn url(address: SocketAddr, port: u16) -> String {
    let scheme = match port {
        5432..=5439 | 26257 => "postgresql",
        3306 | 3307 => "mysql",
        6379 | 6380 => "redis",
        27017..=27019 => "mongodb",
        5672 => "amqp",
        7687 => "bolt",
        1433 | 1521 | 4222 | 9042 | 9092 | 11211 => "tcp",
        _ => "http",
    };
    let host = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() };
    format!("{scheme}://{}", SocketAddr::new(host, address.port()))
}
