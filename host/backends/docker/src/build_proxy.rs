//! The host's proxy, for a build. A step can read its proxy's address and leave it in the image, so one with a password
//! is reached through a relay, whose own password ends with the build. So is one on loopback, which a container cannot reach.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use dsh_base::files::About;
use dsh_base::{Fault, Result, ids};
use dsh_data::DataDir;
use dsh_machine::{Proxies, Proxy};
use dsh_settings::Config;
use ipnet::Ipv4Net;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::engine::Engine;

const MAX_HEAD_BYTES: u64 = 64 << 10;

/// The relays end when this is dropped.
#[derive(Default)]
pub struct BuildProxy {
    /// The builder knows these names, and keeps them out of the image's history.
    pub arguments: BTreeMap<String, String>,
    relays: JoinSet<()>,
}

impl Engine {
    pub(crate) async fn proxy_for_build(&self, data: &DataDir) -> Result<BuildProxy> {
        let Proxies { http, https, exceptions } =
            Config::load(data)?.security.proxies_for_builds(&self.address)?;
        let mut built = BuildProxy::default();
        let mut values = Vec::from_iter(exceptions.map(|hosts| ("no_proxy", hosts)));
        for (name, proxy) in [("http_proxy", http), ("https_proxy", https)] {
            let Some(proxy) = proxy else { continue };
            if proxy.authorization.is_none() && !proxy.is_on_loopback() {
                values.push((name, proxy.url.as_str().trim_end_matches('/').to_owned()));
                continue;
            } else if proxy.url.scheme() != "http" {
                return Err(Fault::unsupported(format!(
                    "A proxy with a password, or on loopback, must be an http:// one, and {name} is not."
                )));
            }
            let (listener, host) = self.listen_for_containers().await?;
            let login = format!("dsh:{}", ids::new_token()?);
            values.push((
                name,
                format!("http://{login}@{host}:{}", listener.local_addr().about("A relay")?.port()),
            ));
            built.relays.spawn(serve(listener, format!("Basic {}", STANDARD.encode(login)), proxy));
        }
        for (name, value) in values {
            built.arguments.extend([(name.to_uppercase(), value.clone()), (name.to_owned(), value)]);
        }
        Ok(built)
    }

    /// At the default network's gateway if that is this machine. An engine in a virtual machine has a name for its host.
    async fn listen_for_containers(&self) -> Result<(TcpListener, String)> {
        let ranges =
            self.api.inspect_network("bridge", None).await.ok().and_then(|network| network.ipam?.config);
        // An engine that has just made the network names no gateway.
        let gateway = ranges.into_iter().flatten().find_map(|range| match range.gateway {
            Some(gateway) => gateway.parse().ok(),
            None => range.subnet?.parse::<Ipv4Net>().ok()?.hosts().next(),
        });
        if let Some(gateway) = gateway
            && let Ok(listener) = TcpListener::bind((gateway, 0)).await
        {
            return Ok((listener, gateway.to_string()));
        }
        Ok((
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.about("A relay")?,
            "host.docker.internal".to_owned(),
        ))
    }
}

async fn serve(listener: TcpListener, expected: String, proxy: Proxy) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(relay(client, expected.clone(), proxy.clone()));
    }
}

/// Only a connection's first request is changed, so the proxy is told to take no other.
async fn relay(client: TcpStream, expected: String, proxy: Proxy) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let mut lines = (&mut client).take(MAX_HEAD_BYTES).lines();
    let mut head = String::new();
    let mut is_ours = false;
    while let Some(line) = lines.next_line().await?.filter(|line| !line.is_empty()) {
        let (name, value) = line.split_once(':').unwrap_or_default();
        match &*name.to_lowercase() {
            "proxy-authorization" => is_ours = ids::is_same_secret(value.trim(), &expected),
            "connection" | "proxy-connection" => {}
            _ => head += &format!("{line}\r\n"),
        }
    }
    if !is_ours {
        let refusal = "HTTP/1.1 407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"dsh\"\r\nConnection: close\r\n\r\n";
        return client.write_all(refusal.as_bytes()).await;
    }
    head.extend(proxy.authorization.iter().map(|value| format!("Proxy-Authorization: {value}\r\n")));
    head += if head.starts_with("CONNECT ") { "\r\n" } else { "Connection: close\r\n\r\n" };
    let address = format!("{}:{}", proxy.url.host_str().unwrap_or_default(), proxy.url.port().unwrap_or(80));
    let mut upstream = TcpStream::connect(address).await?;
    upstream.write_all(head.as_bytes()).await?;
    tokio::io::copy_bidirectional(&mut client, &mut upstream).await.map(drop)
}
