//! Requests from the host machine. Each hop needs the plugin's grant and the project's network settings.

use std::net::SocketAddr;
use std::time::Duration;

use dsh_base::{Fault, Result, text};
use dsh_database::Entry;
use dsh_plugin::Capability;
use dsh_settings::{Network, RequestPath};
use reqwest::header::{
    CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderMap, HeaderName, LOCATION, TRANSFER_ENCODING,
};
use reqwest::{Client, Method, StatusCode, Url, redirect};
use serde_json::json;

use crate::Scope;
use crate::bindings::http::{Host, Request, Response};
use crate::bindings::{Handle, Outcome};
use crate::scope::{cancelled, entry};

const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_HEADERS: usize = 100;
const MAX_REDIRECTS: usize = 10;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// One request, of the several that redirects make.
struct Hop {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Option<Vec<u8>>,
}

/// Where a request goes.
pub(crate) struct Destination {
    /// In lower case. An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
}

impl Host for Scope {
    async fn fetch(&mut self, _: Handle, request: Request) -> Outcome<Response> {
        let timeout = request.timeout_ms.map_or(DEFAULT_TIMEOUT, Duration::from_millis).min(MAX_TIMEOUT);
        let deadline = tokio::time::Instant::now() + timeout;
        let mut hop = Hop::first(request)?;
        let _waiting = self.stop_clock();
        for _ in 0..=MAX_REDIRECTS {
            let destination = hop.destination()?;
            let exchange = async {
                let send = async {
                    hop.send(&self.addresses_of(&destination, &hop.method, hop.url.path()).await?).await
                };
                let late = |_| Fault::limit(format!("{} did not answer in {timeout:?}.", destination.host));
                let ended =
                    self.call.cancel.run_until_cancelled(tokio::time::timeout_at(deadline, send)).await;
                ended.ok_or_else(cancelled)?.map_err(late)?
            };
            let entry = destination.entry(&hop.method, hop.url.path());
            let status = |response: &Response| json!({ "http_status": response.status });
            let response = self.effect(self.grant_for(&destination), entry, exchange, status).await?;
            match hop.redirected(&response) {
                Some(next) => hop = next,
                None => return Ok(response),
            }
        }
        Err(Fault::limit(format!("The request was redirected more than {MAX_REDIRECTS} times.")).into())
    }
}

impl Scope {
    /// That of the one port if the plugin has it, so that a refusal names the host.
    pub(crate) fn grant_for(&self, Destination { host, port }: &Destination) -> Capability {
        let one_port = Capability::Http(format!("{host}:{port}"));
        if self.grants.held().any(|held| held.covers(&one_port)) {
            one_port
        } else {
            Capability::Http(host.clone())
        }
    }

    /// Those that the network settings allow. There is at least one.
    pub(crate) async fn addresses_of(
        &self,
        Destination { host, port }: &Destination,
        method: &Method,
        path: &str,
    ) -> Result<Vec<SocketAddr>> {
        let security = self.call.security();
        let host = &Network::host(host)
            .ok_or_else(|| Fault::invalid(format!("{:?} is no host.", text::glimpse(host))))?;
        dsh_gate::check_plugin_host(security, host, *port)?;
        dsh_gate::check_request(security, host, *port, method.as_str(), &RequestPath::new(path))?;
        let mut fault = Fault::unavailable(format!("There is no address for {host}."));
        let mut allowed = Vec::new();
        for address in tokio::net::lookup_host((&**host, *port)).await.into_iter().flatten() {
            match dsh_gate::check_plugin_address(security, host, address) {
                Ok(()) => allowed.push(address),
                Err(refusal) => fault = refusal,
            }
        }
        if allowed.is_empty() { Err(fault) } else { Ok(allowed) }
    }
}

impl Destination {
    /// The query and the headers often hold keys, so the trail gets neither.
    pub(crate) fn entry(&self, method: &Method, path: &str) -> Entry<'_> {
        entry(
            "http.request",
            &self.host,
            json!({ "method": method.as_str(), "port": self.port, "path": path }),
        )
    }
}

impl Hop {
    fn first(Request { method, url, headers, body, .. }: Request) -> Result<Self> {
        if headers.len() > MAX_HEADERS || body.as_ref().is_some_and(|body| body.len() > MAX_BODY_BYTES) {
            return Err(Fault::limit(format!(
                "A request has at most {MAX_HEADERS} headers and a body of 32 MiB."
            )));
        }
        let mut checked = HeaderMap::new();
        for (name, value) in headers {
            // The value may be a key, so the error leaves it out.
            let unusable =
                || Fault::invalid(format!("The header {:?} cannot be sent.", text::glimpse(&name)));
            let key = name.parse::<HeaderName>().ok();
            // With these, a request could reach another site at the same address.
            let key = key.filter(|key| ![HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(key));
            checked.append(key.ok_or_else(unusable)?, value.parse().map_err(|_| unusable())?);
        }
        let no_method = |_| Fault::invalid(format!("{:?} is not an HTTP method.", text::glimpse(&method)));
        Ok(Self {
            method: method.to_uppercase().parse().map_err(no_method)?,
            url: url.parse().map_err(|error| Fault::invalid(format!("The URL is not valid: {error}.")))?,
            headers: checked,
            body,
        })
    }

    fn destination(&self) -> Result<Destination> {
        match (self.url.scheme(), self.url.host_str(), self.url.port_or_known_default()) {
            ("http" | "https", Some(host), Some(port)) => Ok(Destination { host: host.to_owned(), port }),
            _ => Err(Fault::invalid("A URL must start with http:// or https://.")),
        }
    }

    /// The name is not looked up again, so that it cannot lead elsewhere after it has been checked.
    async fn send(&self, addresses: &[SocketAddr]) -> Result<Response> {
        let host = self.url.host_str().unwrap_or_default();
        let failed = |error: reqwest::Error| {
            let error = error.without_url();
            let cause = dsh_protocol::root_cause(&error);
            Fault::unavailable(format!("The request to {host} failed: {cause}."))
        };
        let client = Client::builder()
            .user_agent(concat!("dsh/", env!("CARGO_PKG_VERSION")))
            .tls_built_in_root_certs(self.url.scheme() == "https")
            .redirect(redirect::Policy::none())
            .no_proxy()
            .resolve_to_addrs(host, addresses)
            .build()
            .map_err(failed)?;
        let mut request = client.request(self.method.clone(), self.url.clone()).headers(self.headers.clone());
        if let Some(body) = &self.body {
            request = request.body(body.clone());
        }
        let mut response = request.send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(piece) = response.chunk().await.map_err(failed)? {
            body.extend(piece);
            if body.len() > MAX_BODY_BYTES {
                return Err(Fault::limit(format!("The response from {host} is larger than 32 MiB.")));
            }
        }
        let headers = response.headers().iter();
        let headers =
            headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
        Ok(Response {
            status: response.status().as_u16(),
            url: self.url.to_string(),
            headers: headers.collect(),
            body,
        })
    }

    fn redirected(mut self, response: &Response) -> Option<Self> {
        let status = StatusCode::from_u16(response.status).ok()?;
        let (_, location) = response.headers.iter().find(|(name, _)| name == LOCATION.as_str())?;
        let url = self.url.join(location).ok()?;
        let becomes_get = match status {
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.method == Method::POST,
            StatusCode::SEE_OTHER => self.method != Method::HEAD,
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => false,
            _ => return None,
        };
        if becomes_get {
            self.method = Method::GET;
            self.body = None;
            self.headers.remove(CONTENT_TYPE);
        }
        // Any of them may be a key.
        if url.origin() != self.url.origin() {
            self.headers.clear();
        }
        Some(Self { url, ..self })
    }
}
