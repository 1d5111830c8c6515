//! Sending requests on, over connections that are kept for as long as the sandbox keeps its own.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use dsh_base::{Fault, Result};
use futures_util::future::BoxFuture;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::origin::Origin;
use crate::response::Body;
use crate::visit::{Target, Visit};
use crate::{PATIENCE, Session, Stream};

pub const HTTP1: &[u8] = b"http/1.1";
pub const HTTP2: &[u8] = b"h2";

#[derive(Clone)]
pub struct Client(legacy::Client<Connector, Body>);

#[derive(Clone)]
struct Connector {
    session: Arc<Session>,
    offers_http2: bool,
}

struct Wire {
    stream: TokioIo<Box<dyn Stream>>,
    is_http2: bool,
    is_proxy: bool,
}

/// Carries a fault through hyper.
#[derive(Debug)]
struct NotConnected(Fault);

impl Client {
    /// HTTP/2 is offered only for a sandbox that speaks it, since a WebSocket needs HTTP/1.
    pub fn new(session: Arc<Session>, offers_http2: bool) -> Self {
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).http1_preserve_header_case(true).http1_title_case_headers(true);
        Self(builder.build(Connector { session, offers_http2 }))
    }

    pub async fn send(&self, target: &Target, request: Request<Body>) -> Result<Response<Incoming>> {
        self.0.request(request).await.map_err(|error| {
            match std::error::Error::source(&error).and_then(|it| it.downcast_ref()) {
                Some(NotConnected(fault)) => fault.clone(),
                None => Fault::unavailable(format!(
                    "The request to {target} failed: {}.",
                    dsh_protocol::root_cause(&error)
                )),
            }
        })
    }
}

impl Connector {
    async fn connect(self, uri: Uri) -> Result<Wire> {
        let is_plain = uri.scheme_str() == Some("http");
        let target = uri
            .authority()
            .and_then(|authority| Target::parse(authority, Some(if is_plain { 80 } else { 443 })));
        let visit =
            Visit::begin(self.session, target.ok_or_else(|| Fault::invalid("The request names no host."))?)?;
        let origin = Origin::connect(&visit, is_plain).await?;
        if is_plain {
            return Ok(Wire {
                is_proxy: origin.is_proxy,
                stream: TokioIo::new(Box::new(origin)),
                is_http2: false,
            });
        }
        let failed = |why: &dyn std::fmt::Display| {
            let fault = Fault::unavailable(format!(
                "There is no secure connection to {}: {why}. If its authority is a private one, ask the user to add that \
                 to security.ca_files.",
                visit.target
            ));
            visit.tell(&fault);
            fault
        };
        let roots = roots(&visit.security().own_certificates()?);
        #[expect(deprecated, reason = "ring is the only provider that dsh links")]
        let mut config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols =
            self.offers_http2.then_some(HTTP2).into_iter().chain([HTTP1]).map(Vec::from).collect();
        let name = ServerName::try_from(visit.target.host.clone()).map_err(|error| failed(&error))?;
        let handshake = timeout(PATIENCE, TlsConnector::from(Arc::new(config)).connect(name, origin)).await;
        let stream = handshake.unwrap_or_else(|late| Err(late.into())).map_err(|error| failed(&error))?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
        Ok(Wire { stream: TokioIo::new(Box::new(stream)), is_http2, is_proxy: false })
    }
}

/// The system's, and these in PEM.
fn roots(more: &str) -> RootCertStore {
    fn with(mut roots: RootCertStore, pem: &str) -> RootCertStore {
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        roots
    }
    static OF_SYSTEM: LazyLock<RootCertStore> =
        LazyLock::new(|| with(RootCertStore::empty(), dsh_machine::trusted_certificates()));
    with(OF_SYSTEM.clone(), more)
}

impl tower::Service<Uri> for Connector {
    type Response = Wire;
    type Error = NotConnected;
    type Future = BoxFuture<'static, Result<Wire, NotConnected>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), NotConnected>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async { connector.connect(uri).await.map_err(NotConnected) })
    }
}

impl std::fmt::Display for NotConnected {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for NotConnected {}

impl Connection for Wire {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.is_proxy);
        if self.is_http2 { connected.negotiated_h2() } else { connected }
    }
}

impl Read for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.stream).poll_read(context, buffer) {
            // Many servers close without TLS's farewell. HTTP itself notices a message that is cut short.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl Write for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
