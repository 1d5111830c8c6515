//! Listening for the project's forwards. Each connection goes to the keeper as a tunnel through the proxy.

use std::collections::BTreeSet;
use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Mutex;

use dsh_protocol::Fault;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::{furnish, lock, proxy};

/// One stays when it leaves the settings, and the keeper then refuses its connections.
static OPEN: Mutex<BTreeSet<SocketAddrV4>> = Mutex::new(BTreeSet::new());

pub fn open(forwards: &[(String, SocketAddrV4)]) -> Result<(), Fault> {
    for (name, address) in forwards {
        let mut open = lock(&OPEN);
        if !open.contains(address) {
            proxy::listener()?;
            // A server of the sandbox's own may have the port on all addresses. A later command tries again.
            let Ok(listener) = proxy::bind((*address).into()) else { continue };
            furnish::add_to_hosts(name, *address.ip());
            tokio::spawn(serve(listener, format!("{name}:{}", address.port())));
            open.insert(*address);
        }
    }
    Ok(())
}

pub fn listens_at(address: &SocketAddr) -> bool {
    matches!(address, SocketAddr::V4(address) if lock(&OPEN).contains(address))
}

async fn serve(listener: TcpListener, target: String) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(carry(client, target.clone()))),
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
        }
    }
}

async fn carry(mut client: TcpStream, target: String) -> io::Result<()> {
    let mut tunnel = BufReader::new(TcpStream::connect(proxy::ADDRESS).await?);
    client.set_nodelay(true).and(tunnel.get_ref().set_nodelay(true))?;
    tunnel.write_all(format!("CONNECT {target} HTTP/1.1\r\n\r\n").as_bytes()).await?;
    let mut head = String::new();
    while tunnel.read_line(&mut head).await? > "\r\n".len() {}
    if head.starts_with("HTTP/1.1 200 ") {
        tokio::io::copy_bidirectional(&mut client, &mut tunnel).await?;
    }
    Ok(())
}
