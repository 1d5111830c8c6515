//! Who is asking, and from where.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use dsh_base::{Result, lock};
use dsh_data::DataDir;
use dsh_project::users::{TOKEN_PREFIX, Users};
use dsh_settings::Network;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, StatusCode, Uri, header};

use super::ports::Route;
use super::tenant::Tenant;
use super::{METADATA_PATH, Refusal, Site};

/// The users, read again whenever their file has changed.
pub struct UserCache {
    data: DataDir,
    known: Mutex<(Option<[i64; 4]>, Arc<Users>)>,
}

impl UserCache {
    pub fn new(data: DataDir) -> Self {
        Self { data, known: Mutex::default() }
    }

    fn read(&self) -> Result<Arc<Users>> {
        let mut known = lock(&self.known);
        let file = Users::path(&self.data).metadata().ok();
        let stamp = file.map(|file| [file.ino() as i64, file.len() as i64, file.ctime(), file.ctime_nsec()]);
        if stamp != known.0 {
            *known = (stamp, Arc::new(Users::read(&self.data)?));
        }
        Ok(known.1.clone())
    }
}

impl Site {
    /// As they are now. Whoever has been removed, or has a new token, loses their sessions.
    pub(super) fn users(&self) -> Result<Arc<Users>> {
        let mut tenants = lock(&self.tenants);
        let users = self.roll.read()?;
        let revoked = tenants.extract_if(|name, tenant| users.users.get(name) != Some(&tenant.user));
        revoked.for_each(|(_, tenant)| tenant.ended.cancel());
        self.metrics.users.set(tenants.len() as i64);
        Ok(users)
    }

    /// A browser can give the token only as a password, which `from_browser` allows.
    pub(super) async fn authenticate(
        &self,
        headers: &HeaderMap,
        from_browser: bool,
    ) -> Result<Arc<Tenant>, Response> {
        let token = token(headers, from_browser);
        let refusal = match self.tenant(token.as_deref()).await {
            Ok(tenant) => return Ok(tenant),
            Err(refusal) => refusal,
        };
        let mut challenge = format!("{} realm=\"dsh\"", if from_browser { "Basic" } else { "Bearer" });
        if let Some(issuer) = self.issuer.as_ref().filter(|_| !from_browser) {
            challenge += &format!(", resource_metadata=\"{}{METADATA_PATH}/mcp\"", self.url);
            challenge.extend(issuer.policy.scope.iter().map(|scope| format!(", scope=\"{scope}\"")));
        }
        match refusal.0 {
            StatusCode::UNAUTHORIZED if token.is_some() => challenge += ", error=\"invalid_token\"",
            StatusCode::UNAUTHORIZED => {}
            StatusCode::FORBIDDEN if refusal.1.contains("scope") => {
                challenge += ", error=\"insufficient_scope\""
            }
            _ => return Err(refusal.into_response()),
        }
        Err(([(header::WWW_AUTHENTICATE, challenge)], refusal).into_response())
    }

    async fn tenant(&self, token: Option<&str>) -> Result<Arc<Tenant>, Refusal> {
        let unknown = |why: &str| Refusal(StatusCode::UNAUTHORIZED, why.to_owned());
        let revoked = || unknown("This token is not known, or has been revoked. Ask the operator for one.");
        let token = token.ok_or_else(|| unknown("Send a token, as `Authorization: Bearer TOKEN`."))?;
        let (users, name) = match self.issuer.as_ref().filter(|_| !token.starts_with(TOKEN_PREFIX)) {
            None => {
                let users = self.users()?;
                (users.clone(), users.with_token(token).ok_or_else(revoked)?.to_owned())
            }
            Some(issuer) => {
                let subject = issuer.verify(token).await?;
                if issuer.policy.enrol && self.users()?.is_stranger(&subject) {
                    let enrol = || Users::enrol(&self.host.data, &issuer.policy.issuer, &subject);
                    self.host.record("users.enrol", &subject, enrol)?;
                }
                let advice = format!(
                    "You have no access here. Ask the operator to run `dsh user add NAME --subject {}`.",
                    dsh_base::text::shell_word(&subject)
                );
                let users = self.users()?;
                (
                    users.clone(),
                    users.with_subject(&subject).ok_or(Refusal(StatusCode::FORBIDDEN, advice))?.to_owned(),
                )
            }
        };
        let mut tenants = lock(&self.tenants);
        let user = users.users.get(&name).ok_or_else(revoked)?;
        if let Some(tenant) = tenants.get(&name) {
            return Ok(tenant.clone());
        }
        let tenant = Tenant::new(self, &name, user.clone())?;
        Ok(tenants.entry(name).or_insert(tenant).clone())
    }
}

fn token(headers: &HeaderMap, from_browser: bool) -> Option<String> {
    let (scheme, credentials) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") && from_browser {
        let decoded = String::from_utf8(BASE64.decode(credentials.trim()).ok()?).ok()?;
        return decoded.split_once(':').map(|(_, password)| password.to_owned());
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| credentials.trim().to_owned())
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Keeps out web pages, which can reach a server through its user's browser by a name of their own.
pub async fn check_host_and_origin(
    State(site): State<Arc<Site>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let headers = request.headers();
    let own = site.url.parse::<Uri>().unwrap_or_default();
    let authority = text(headers, header::HOST).unwrap_or_default();
    let host = authority.parse::<Authority>().ok().and_then(|authority| Network::host(authority.host()));
    let mut names =
        site.policy.allowed_hosts.iter().map(String::as_str).chain(own.host()).chain(["localhost"]);
    // No page can make an address its own.
    if !host.is_some_and(|host| {
        host.parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(&host))
    }) {
        return Err(Refusal(
            StatusCode::FORBIDDEN,
            "This server does not go by that Host. Its operator can add it to http.allowed_hosts.".to_owned(),
        ));
    }
    let is_known = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, rest)| rest == authority)
            || site.policy.allowed_origins.iter().chain([&site.url]).any(|known| known == origin)
    };
    // A port's own page has no origin to show, but it has the port's key.
    let has_key = Route::of(request.uri()).is_some_and(|route| route.key.is_some());
    if !has_key && !text(headers, header::ORIGIN).is_none_or(is_known) {
        return Err(Refusal(
            StatusCode::FORBIDDEN,
            "This server takes no requests from that Origin. \
            Its operator can add it to http.allowed_origins."
                .to_owned(),
        ));
    }
    Ok(next.run(request).await)
}
