//! `dsh ui`: a page on loopback, for the person at this machine.
//!
//! Other pages in their browser, and the servers that agents run, are on loopback too. So each request needs the token,
//! which travels in no cookie, and must name this very address as its host and origin.

mod actions;
mod views;

use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use dsh_base::{Fault, Result, ids, lock};
use dsh_mcp::Listener;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::Operator;
use crate::console::{self, say};

const MAX_REQUEST_BYTES: usize = 8 << 20;

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

#[derive(clap::Args)]
pub struct Ui {
    /// The port on loopback [default: any free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
}

struct Site {
    operator: Operator,
    /// The values that `Host` may have.
    hosts: [String; 2],
    token: String,
    /// Stands for the token once, in the browser's command line, which other users can read.
    ticket: Mutex<Option<String>>,
}

type Refusal = (StatusCode, &'static str);

impl Ui {
    pub async fn run(self, operator: Operator) -> Result<()> {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, self.port.unwrap_or(0)).into(), None).await?;
        let url = listener.url();
        let address = url.trim_start_matches("http://");
        let ticket = (!self.no_open).then(ids::new_token).transpose()?;
        let site = Site {
            operator,
            hosts: [address.to_owned(), address.replace("127.0.0.1", "localhost")],
            token: ids::new_token()?,
            ticket: ticket.clone().into(),
        };
        say(format_args!("{url}/?token={}", site.token));
        console::tell("Whoever has that address can merge and approve as you. Ctrl-C ends it.");
        ticket.into_iter().for_each(|ticket| open_browser(&format!("{url}/?ticket={ticket}")));
        listener
            .serve(Router::new().fallback(respond).with_state(Arc::new(site)), CancellationToken::new())
            .await;
        Ok(())
    }
}

fn open_browser(url: &str) {
    let mut opener =
        tokio::process::Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
    if opener.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_err() {
        console::tell("Open it in a browser.");
    }
}

async fn respond(State(site): State<Arc<Site>>, request: Request) -> Response {
    let mut response = site.route(request).await.into_response();
    let always = [
        ("cache-control", "no-store"),
        ("referrer-policy", "no-referrer"),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ];
    let always = always.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(always);
    response
}

impl Site {
    async fn route(&self, request: Request) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        self.check_origin(&head.headers)?;
        let query = head.uri.query().unwrap_or_default();
        let parameter = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        if lock(&self.ticket)
            .take_if(|ticket| parameter("ticket").is_some_and(|given| ids::is_same_secret(given, ticket)))
            .is_some()
        {
            return Ok((StatusCode::SEE_OTHER, [(header::LOCATION, format!("/?token={}", self.token))])
                .into_response());
        }
        let bearer =
            head.headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
        if !bearer.or(parameter("token")).is_some_and(|given| ids::is_same_secret(given, &self.token)) {
            return Err((StatusCode::UNAUTHORIZED, "Open the whole address that `dsh ui` printed.\n"));
        }
        match (head.method, head.uri.path().strip_prefix("/api/")) {
            (Method::GET, None) if head.uri.path() == "/" => page(),
            (Method::POST, Some(name)) => {
                let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "A request has at most 8 MiB.\n");
                let body = axum::body::to_bytes(body, MAX_REQUEST_BYTES).await.map_err(|_| too_large)?;
                let (status, value) = match self.answer(name, &body).await {
                    Ok(value) => (StatusCode::OK, value),
                    Err(fault) => (
                        StatusCode::UNPROCESSABLE_ENTITY,
                        json!({ "error": fault.advised(crate::advice).message }),
                    ),
                };
                Ok((status, [(header::CONTENT_TYPE, "application/json")], value.to_string()).into_response())
            }
            _ => Err((StatusCode::NOT_FOUND, "There is nothing here.\n")),
        }
    }

    fn check_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = self.hosts.iter().find(|host| headers.get_all(header::HOST).iter().eq([host.as_str()]));
        let is_own =
            |host: &&String| headers.get_all(header::ORIGIN).iter().all(|it| *it == format!("http://{host}"));
        host.filter(is_own)
            .map(drop)
            .ok_or((StatusCode::FORBIDDEN, "This page answers only to its own address.\n"))
    }

    async fn answer(&self, name: &str, body: &[u8]) -> Result<Value> {
        fn read<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T> {
            serde_json::from_slice(body)
                .map_err(|error| Fault::invalid(format!("The request is wrong: {error}.")))
        }
        let operator = &self.operator;
        match name {
            "projects" => views::projects(operator).await,
            "timeline" => views::timeline(operator, read(body)?),
            "changes" => views::changes(operator, read(body)?),
            "review" => views::review(operator, read(body)?).await,
            "merge" => actions::merge(operator, read(body)?).await,
            "undo" => actions::undo(operator, read(body)?).await,
            "allow" => actions::allow(operator, read(body)?),
            "approve" => actions::approve(operator, read(body)?),
            _ => Err(Fault::not_found("There is no such request.")),
        }
    }
}

/// Only this script and this style can run, and nothing can be loaded from anywhere.
fn page() -> Result<Response, Refusal> {
    let nonce = ids::new_token().map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "No random numbers.\n"))?;
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let own = format!(
        r#"<style nonce="{nonce}">{STYLE}</style><script type="module" nonce="{nonce}">{SCRIPT}</script></head>"#
    );
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8".to_owned()),
        (header::CONTENT_SECURITY_POLICY, policy),
    ];
    Ok((headers, PAGE.replacen("</head>", &own, 1)).into_response())
}
