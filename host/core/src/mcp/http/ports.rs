//! A remote user's way to a server in their sandbox: HTTP, and whatever it upgrades to.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Redirect, Response};
use http::{HeaderValue, StatusCode, header};
use hyper_util::rt::TokioIo;

use super::tenant::Tenant;
use super::{Refusal, Site};
use crate::keeper::{Gateway, Keeper};
use crate::project::Project;
use crate::{Fault, FaultKind};

pub async fn forward(State(site): State<Arc<Site>>, request: Request) -> Response {
    match site.authenticate(request.headers(), true).await {
        Ok(tenant) => relay(&tenant, request).await.into_response(),
        Err(challenge) => challenge,
    }
}

async fn relay(tenant: &Tenant, mut request: Request) -> Result<Response, Refusal> {
    let (_, permit) = tenant.admit()?;
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    let path = request.uri().path().to_owned();
    let mut parts = path.trim_start_matches(Gateway::PORTS).splitn(3, '/');
    let (name, port) =
        (parts.next().unwrap_or_default(), parts.next().and_then(|port| port.parse::<u16>().ok()));
    let port = port.ok_or_else(|| {
        unanswered(Fault::not_found(format!("The route is {}PROJECT/PORT/.", Gateway::PORTS)))
    })?;
    let project = name
        .parse()
        .and_then(|name| Project::open_without_settings(&tenant.host.data, &name))
        .map_err(unanswered)?;
    // Relative links need the slash.
    let Some(rest) = parts.next() else {
        return Ok(Redirect::temporary(&format!("{path}/{query}")).into_response());
    };
    let prefix = format!("{}{name}/{port}", Gateway::PORTS);

    *request.uri_mut() = format!("/{rest}{query}").parse().unwrap_or_default();
    let headers = request.headers_mut();
    // The sandbox must never learn the token.
    headers.remove(header::AUTHORIZATION);
    headers.remove(header::PROXY_AUTHORIZATION);
    // Development servers answer only to their own name, and compare the origin with it. Ours has been checked.
    let own = format!("http://localhost:{port}");
    let origin = headers.contains_key(header::ORIGIN).then(|| (header::ORIGIN, own.clone()));
    let settings = [
        (header::HOST, format!("localhost:{port}")),
        (header::HeaderName::from_static("x-forwarded-prefix"), prefix.clone()),
    ];
    headers.extend(
        settings
            .into_iter()
            .chain(origin)
            .filter_map(|(name, value)| Some((name, HeaderValue::try_from(value).ok()?))),
    );

    let stream = Keeper::of(&project).without_waking().tunnel(port).await.map_err(unanswered)?;
    let broken = |error| unanswered(Fault::failed(format!("Port {port} did not answer in HTTP: {error}.")));
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
    tokio::spawn(tenant.ended.clone().run_until_cancelled_owned(connection.with_upgrades()));
    let client = hyper::upgrade::on(&mut request);
    let mut response = sender.send_request(request).await.map_err(broken)?;

    *response.version_mut() = http::Version::HTTP_11;
    // A page must stay within its own path.
    response.headers_mut().remove("service-worker-allowed");
    let location = response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
    let location =
        location.map(|location| location.strip_prefix(&own).unwrap_or(location)).filter(|location| {
            location.starts_with('/') && !location.starts_with("//") && !location.starts_with(&prefix)
        });
    if let Some(Ok(location)) = location.map(|location| format!("{prefix}{location}").parse()) {
        response.headers_mut().insert(header::LOCATION, location);
    }
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(tenant.attend(response.map(Body::new), permit));
    }
    let server = hyper::upgrade::on(&mut response);
    tokio::spawn(tenant.ended.clone().run_until_cancelled_owned(async move {
        if let Ok((client, server)) = tokio::try_join!(client, server) {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
        }
        drop(permit);
    }));
    Ok(response.map(|_| Body::empty()))
}

fn unanswered(Fault { kind, message }: Fault) -> Refusal {
    let is_absent = matches!(kind, FaultKind::NotFound | FaultKind::Invalid | FaultKind::Unsupported);
    Refusal(if is_absent { StatusCode::NOT_FOUND } else { StatusCode::BAD_GATEWAY }, message)
}
