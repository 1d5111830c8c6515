//! A connection to the host that was asked for, directly or through the machine's own proxy.

use std::future::ready;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use dsh_base::{Fault, Result};
use dsh_database::Intent;
use dsh_settings::Allowance;
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::ServiceExt;

use crate::PATIENCE;
use crate::visit::{Target, Visit};

/// Its entry in the trail is concluded when it is dropped.
pub struct Origin {
    stream: TcpStream,
    /// Whether it ends at a proxy, which takes plain HTTP requests.
    pub is_proxy: bool,
    intent: Option<Intent>,
    address: Option<IpAddr>,
    sent: usize,
    received: usize,
}

/// The machine's own proxy, if the host is reached through it.
pub fn upstream_proxy(visit: &Visit, is_plain: bool) -> Result<Option<Intercept>> {
    let Target { host, port } = &visit.target;
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let (proxy, exceptions) = visit.security().upstream_proxy(is_plain);
    let Some(proxy) = proxy.filter(|_| !is_local && visit.security().forward(host, *port).is_none()) else {
        return Ok(None);
    };
    let uri = uri_of(&visit.target)?;
    let intercept =
        |exceptions: String| Matcher::builder().all(proxy.clone()).no(exceptions).build().intercept(&uri);
    match intercept(String::new()) {
        Some(usable) if usable.uri().scheme_str() == Some("http") => {
            // The matcher's own `*` leaves addresses out.
            Ok(Some(exceptions).filter(|hosts| hosts != "*").and_then(intercept))
        }
        // The text may hold a password.
        _ => Err(Fault::invalid(
            "The host's proxy must be given as http://HOST:PORT. Ask the user to set security.proxy.",
        )),
    }
}

fn uri_of(target: &Target) -> Result<Uri> {
    format!("https://{target}").parse().map_err(|_| Fault::invalid(format!("{target} is no host.")))
}

impl Origin {
    /// Waits until it has, or has closed.
    pub async fn has_spoken(&self) -> bool {
        self.stream.peek(&mut [0]).await.is_ok_and(|size| size > 0)
    }

    /// `is_plain` is for requests in plain HTTP, for which a proxy needs no tunnel.
    pub async fn connect(visit: &Visit, is_plain: bool) -> Result<Self> {
        let proxy = upstream_proxy(visit, is_plain).inspect_err(|fault| visit.tell(fault))?;
        let intent = visit.intend("network.connect", json!({}))?;
        let connected = match (addresses_of(visit).await, &proxy) {
            (Err(refusal), _) => Err(refusal),
            // Behind a proxy, this machine may not be able to look names up.
            (Ok(_), Some(proxy)) => {
                through(proxy, &visit.target, is_plain).await.inspect_err(|fault| visit.tell(fault))
            }
            (Ok(addresses), None) => directly(addresses, &visit.target).await,
        };
        match connected {
            Ok(stream) => {
                let _ = stream.set_nodelay(true);
                let address = stream.peer_addr().ok().map(|address| address.ip());
                Ok(Self {
                    stream,
                    is_proxy: is_plain && proxy.is_some(),
                    intent: Some(intent),
                    address,
                    sent: 0,
                    received: 0,
                })
            }
            Err(fault) => intent.conclude(json!({ "error": fault.message }), true).and(Err(fault)),
        }
    }
}

/// Those that are allowed. The name is looked up once, so that it cannot lead elsewhere after it has been checked.
async fn addresses_of(visit: &Visit) -> Result<Vec<SocketAddr>> {
    let Target { host, port } = &visit.target;
    if let Some(forward) = visit.security().forward(host, *port) {
        return Ok(tokio::net::lookup_host((&*forward.host, forward.port))
            .await
            .into_iter()
            .flatten()
            .collect());
    }
    let found: Vec<_> = tokio::net::lookup_host((&**host, *port)).await.into_iter().flatten().collect();
    let check = |address: &SocketAddr| dsh_gate::check_address(visit.security(), host, *address);
    let allowed: Vec<_> = found.iter().copied().filter(|address| check(address).is_ok()).collect();
    match found.iter().min_by_key(|address| address.is_ipv6()).filter(|_| allowed.is_empty()) {
        Some(first) => check(first)
            .map(|()| allowed)
            .map_err(|fault| visit.refuse(fault, Some(Allowance::of_host(first.to_string())))),
        None => Ok(allowed),
    }
}

/// The connector races IPv6 against IPv4, since some networks drop the first in silence.
async fn directly(addresses: Vec<SocketAddr>, target: &Target) -> Result<TcpStream> {
    if addresses.is_empty() {
        return Err(Fault::unavailable(format!("There is no address for {}.", target.host)));
    }
    let resolver = tower::service_fn(move |_: Name| ready(io::Result::Ok(addresses.clone().into_iter())));
    let mut connector = HttpConnector::new_with_resolver(resolver);
    connector.set_connect_timeout(Some(PATIENCE));
    // With no port here, each address keeps its own.
    let connected = connector.oneshot(Uri::from_static("http://resolved")).await;
    connected.map(hyper_util::rt::TokioIo::into_inner).map_err(|error| {
        let cause = dsh_protocol::root_cause(&error).downcast_ref::<io::Error>();
        Fault::unavailable(format!(
            "Cannot reach {target}: {}.",
            cause.map_or(io::ErrorKind::Other, io::Error::kind)
        ))
    })
}

async fn through(proxy: &Intercept, target: &Target, is_plain: bool) -> Result<TcpStream> {
    let failed =
        |why: String| Fault::unavailable(format!("Cannot reach {target} through the host's proxy: {why}."));
    let uri = uri_of(target)?;
    let connect = async {
        if is_plain {
            return HttpConnector::new()
                .oneshot(proxy.uri().clone())
                .await
                .map_err(|error| dsh_protocol::root_cause(&error).to_string());
        }
        let tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
        let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
        tunnel.oneshot(uri).await.map_err(|error| dsh_protocol::root_cause(&error).to_string())
    };
    let connected = timeout(PATIENCE, connect).await.unwrap_or_else(|_| Err("it does not answer".to_owned()));
    connected.map(hyper_util::rt::TokioIo::into_inner).map_err(failed)
}

impl Drop for Origin {
    fn drop(&mut self) {
        let outcome = json!({ "address": self.address, "sent": self.sent, "received": self.received });
        let _ = self.intent.take().map(|intent| intent.conclude(outcome, false));
    }
}

impl AsyncRead for Origin {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.received += buffer.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Origin {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes).map_ok(|size| {
            self.sent += size;
            size
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
