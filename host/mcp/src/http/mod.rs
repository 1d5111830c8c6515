//! MCP over streamable HTTP, for many users.
//!
//! | Route | Needs | Is |
//! |---|---|---|
//! | `/mcp` | a token | MCP |
//! | `/ports/PROJECT/PORT/…` | a token | A server in one of that user's sandboxes |
//! | `/.well-known/oauth-protected-resource` | | Where to sign in |
//! | `/health`, `/metrics` | | For the operator's machines |

mod access;
mod listener;
mod metrics;
mod oauth;
mod pages;
mod ports;
mod signatures;
mod tenant;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use dsh_base::files::About;
use dsh_base::{Fault, Result};
use dsh_data::DataDir;
use dsh_dispatch::Host;
use dsh_keeper::{Gateway, Keeper};
use dsh_project::Project;
use dsh_protocol::sandbox::Hello;
use dsh_settings::{Config, HttpPolicy};
use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_http::cors::{AllowHeaders, AllowMethods, Any, CorsLayer};

use crate::Replies;
use access::UserCache;
pub use listener::Listener;
use metrics::Metrics;
use oauth::Issuer;
use tenant::Tenant;

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// A stop waits this long for calls, which is less than orchestrators do. Their commands go on regardless.
const DRAIN: Duration = Duration::from_secs(20);

/// Then this long for the last replies to leave.
const FAREWELL: Duration = Duration::from_secs(2);

/// How soon the open streams of a removed user end.
const REVOCATION_INTERVAL: Duration = Duration::from_millis(250);

pub struct HttpServer {
    listener: Listener,
    site: Arc<Site>,
}

struct Site {
    /// The local user's, which serves no call.
    host: Arc<Host>,
    replies: Replies,
    /// As clients write it, with no slash at the end.
    url: String,
    policy: HttpPolicy,
    issuer: Option<Issuer>,
    roll: UserCache,
    tenants: Mutex<HashMap<String, Arc<Tenant>>>,
    page_keys: pages::Keys,
    metrics: Arc<Metrics>,
    calls: TaskTracker,
    /// No more is taken on, and then all that is left is ended.
    stopping: CancellationToken,
    stopped: CancellationToken,
}

/// A request that gets no further.
struct Refusal(StatusCode, String);

impl HttpServer {
    /// `tls` is a certificate's file and its key's.
    pub async fn bind(
        host: Arc<Host>,
        replies: Replies,
        address: SocketAddr,
        tls: Option<(PathBuf, PathBuf)>,
    ) -> Result<Self> {
        let policy = Config::load(&host.data)?.http;
        let listener = Listener::bind(address, tls).await?;
        let url = policy.url.as_deref().map_or_else(
            || listener.url(),
            |url| url.trim_end_matches('/').trim_end_matches("/mcp").to_owned(),
        );
        if !url.parse::<http::Uri>().is_ok_and(|url| url.scheme().is_some() && url.path() == "/") {
            return Err(Fault::invalid(format!(
                "http.url must be like https://dsh.example.com, and is {url:?}."
            )));
        }
        let issuer = policy.oauth.clone().map(|oauth| Issuer::new(oauth, &url)).transpose()?;
        Gateway { url: url.clone() }.announce(&host.data)?;
        let roll = UserCache::new(host.data.clone());
        let site = Site {
            host,
            replies,
            url,
            policy,
            issuer,
            roll,
            tenants: Default::default(),
            page_keys: Default::default(),
            metrics: Default::default(),
            calls: Default::default(),
            stopping: Default::default(),
            stopped: Default::default(),
        };
        Ok(Self { listener, site: Arc::new(site) })
    }

    pub fn url(&self) -> &str {
        &self.site.url
    }

    /// Serves until it is told to stop by a signal.
    pub async fn run(self) -> Result<()> {
        let Self { listener, site } = self;
        let mut terminate = signal(SignalKind::terminate()).about("Signals")?;
        let mut interrupt = signal(SignalKind::interrupt()).about("Signals")?;
        dsh_sandbox::raise_descriptor_limit();
        dsh_runtime::cache::warm(&site.host.data)?;
        tokio::spawn(adopt_sandboxes(site.host.data.clone()));
        let serving = tokio::spawn(listener.serve(routes(&site), site.stopping.clone()));
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                () = tokio::time::sleep(REVOCATION_INTERVAL) => drop(site.users()),
            }
        }
        site.stopping.cancel();
        site.calls.close();
        let _ = tokio::time::timeout(DRAIN, site.calls.wait()).await;
        // A reply passes through `rmcp` before it is written.
        tokio::time::sleep(FAREWELL / 10).await;
        site.stopped.cancel();
        let _ = tokio::time::timeout(FAREWELL, serving).await;
        Ok(())
    }
}

/// Those whose keepers died with an earlier server would otherwise escape the quotas and the idle stop.
async fn adopt_sandboxes(data: DataDir) {
    for data in data.everyone() {
        let projects = Project::names(&data).into_iter().filter_map(|name| Project::open(&data, &name).ok());
        for project in projects.filter(Project::was_left_running) {
            let _ = Keeper::of(&project).without_waking().call(Hello {}).await;
        }
    }
}

fn routes(site: &Arc<Site>) -> Router {
    let origins: Vec<HeaderValue> = site
        .policy
        .allowed_origins
        .iter()
        .filter(|origin| *origin != "*")
        .filter_map(|origin| origin.parse().ok())
        .collect();
    let cors = CorsLayer::new().allow_origin(origins).allow_methods(AllowMethods::mirror_request());
    Router::new()
        .route("/mcp", any(mcp))
        .route(METADATA_PATH, get(metadata))
        .route(&format!("{METADATA_PATH}/mcp"), get(metadata))
        .layer(cors.allow_headers(AllowHeaders::mirror_request()).expose_headers(Any))
        .route(&format!("{}{{*rest}}", Gateway::PORTS), any(ports::forward))
        .layer(from_fn_with_state(site.clone(), access::check_host_and_origin))
        .layer(from_fn_with_state(site.metrics.clone(), metrics::count))
        .route("/health", get(async || json_response(StatusCode::OK, &json!({ "status": "ok" }))))
        .route("/metrics", get(async |State(site): State<Arc<Site>>| site.metrics.response()))
        .with_state(site.clone())
}

async fn mcp(State(site): State<Arc<Site>>, request: Request) -> Response {
    match site.authenticate(request.headers(), false).await {
        Ok(tenant) => tenant.serve(request).await.into_response(),
        Err(challenge) => challenge,
    }
}

async fn metadata(State(site): State<Arc<Site>>) -> Result<Response, Refusal> {
    let absent =
        || Refusal(StatusCode::NOT_FOUND, "This server takes only tokens from `dsh user add`.".to_owned());
    Ok(json_response(StatusCode::OK, &site.issuer.as_ref().ok_or_else(absent)?.metadata()))
}

fn json_response(status: StatusCode, body: &Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

/// As a JSON-RPC error, which is what MCP clients show.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        let mut response = json_response(
            status,
            &json!({ "jsonrpc": "2.0", "error": { "code": -32000, "message": message } }),
        );
        if status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, 1.into());
        }
        response
    }
}

/// The server's own trouble is for its operator's eyes.
impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        tracing::error!("{fault}");
        Self(
            StatusCode::SERVICE_UNAVAILABLE,
            "The server cannot serve this now. Its log says why.".to_owned(),
        )
    }
}
