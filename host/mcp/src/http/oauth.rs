//! dsh as an OAuth resource server: it verifies another's tokens, and issues none.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dsh_base::{Fault, Result, lock};
use dsh_settings::OAuthPolicy;
use http::StatusCode;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Refusal, signatures};

/// The keys are fetched again after the first of these, or after the second if a token names an unknown one.
const KEYS_LIFETIME: Duration = Duration::from_secs(10 * 60);
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const CLOCK_LEEWAY_SECONDS: u64 = 5;

type Keys = Arc<[(Option<String>, DecodingKey)]>;

pub struct Issuer {
    pub policy: OAuthPolicy,
    resource: String,
    client: reqwest::Client,
    /// With when they were last asked for.
    keys: Mutex<Option<(Keys, Instant)>>,
    fetching: tokio::sync::Mutex<()>,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    #[serde(default)]
    scope: Value,
    #[serde(default)]
    scp: Value,
}

impl Issuer {
    pub fn new(policy: OAuthPolicy, url: &str) -> Result<Self> {
        signatures::install();
        [Some(&policy.issuer), policy.jwks_url.as_ref()]
            .into_iter()
            .flatten()
            .try_for_each(|url| secure(url).map(drop))?;
        let client =
            reqwest::Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none()).build();
        let client = client.map_err(|error| Fault::failed(format!("Cannot set up HTTPS: {error}.")))?;
        Ok(Self {
            policy,
            resource: format!("{url}/mcp"),
            client,
            keys: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
        })
    }

    /// RFC 9728.
    pub fn metadata(&self) -> Value {
        let mut metadata = json!({
            "resource": self.resource,
            "authorization_servers": [self.policy.issuer],
            "bearer_methods_supported": ["header"],
        });
        self.policy.scope.iter().for_each(|scope| metadata["scopes_supported"] = json!([scope]));
        metadata
    }

    /// Returns the token's subject.
    pub(super) async fn verify(&self, token: &str) -> Result<String, Refusal> {
        let invalid = |why: &dyn std::fmt::Display| {
            Refusal(StatusCode::UNAUTHORIZED, format!("The token is not valid: {why}. Sign in again."))
        };
        let header = jsonwebtoken::decode_header(token).map_err(|_| invalid(&"it is no JWT"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.policy.issuer]);
        validation.set_audience(&[self.policy.audience.as_ref().unwrap_or(&self.resource)]);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_LEEWAY_SECONDS;

        let mut verdict = Err(invalid(&"the issuer has no such key"));
        for (_, key) in
            self.keys(&header.kid).await?.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid)
        {
            verdict = verdict.or_else(|_| {
                jsonwebtoken::decode::<Claims>(token, key, &validation).map_err(|error| invalid(&error))
            });
        }
        let Claims { sub, scope, scp } = verdict?.claims;
        let grants = |claim: &Value, wanted: &str| {
            let lists = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
            lists.iter().filter_map(Value::as_str).flat_map(|list| list.split(' ')).any(|each| each == wanted)
        };
        let has = |needed: &str| {
            // Entra ID is asked for `api://…/name`, and issues `name`. The audience says whose that is.
            let short = needed.split_once("://").and_then(|(_, rest)| rest.rsplit_once('/'));
            grants(&scope, needed)
                || grants(&scp, needed)
                || short.is_some_and(|(_, name)| !name.is_empty() && grants(&scp, name))
        };
        match &self.policy.scope {
            Some(needed) if !has(needed) => {
                Err(Refusal(StatusCode::FORBIDDEN, format!("The token lacks the scope {needed}.")))
            }
            _ => Ok(sub),
        }
    }

    /// While the issuer cannot be reached, the keys that it last gave stand.
    async fn keys(&self, wanted: &Option<String>) -> Result<Keys> {
        let at_hand = || {
            let (keys, asked) = lock(&self.keys).clone()?;
            let has_it = keys.iter().any(|(id, _)| wanted.is_none() || id == wanted);
            (asked.elapsed() < if has_it { KEYS_LIFETIME } else { MIN_FETCH_INTERVAL }).then_some(keys)
        };
        if let Some(keys) = at_hand() {
            return Ok(keys);
        }
        let _only_one_fetch = self.fetching.lock().await;
        if let Some(keys) = at_hand() {
            return Ok(keys);
        }
        let fetched = self.fetch_keys().await;
        let old = lock(&self.keys).clone();
        let keys = fetched.or_else(|fault| old.map(|(keys, _)| keys).ok_or(fault))?;
        *lock(&self.keys) = Some((keys.clone(), Instant::now()));
        Ok(keys)
    }

    async fn fetch_keys(&self) -> Result<Keys> {
        let url = match &self.policy.jwks_url {
            Some(url) => url.clone(),
            None => self.discover().await?,
        };
        let key = |key: &Value| {
            let key: Jwk = serde_json::from_value(key.clone()).ok()?;
            // Anyone could sign with a shared secret that is published.
            let decoding =
                DecodingKey::from_jwk(&key).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            (key.common.public_key_use != Some(PublicKeyUse::Encryption))
                .then_some((key.common.key_id, decoding))
        };
        Ok(self.get(&url).await?["keys"].as_array().into_iter().flatten().filter_map(key).collect())
    }

    /// By RFC 8414, and then as OpenID Connect has it.
    async fn discover(&self) -> Result<String> {
        let issuer = &self.policy.issuer;
        let url = secure(&self.policy.issuer)?;
        let origin = url.origin().ascii_serialization();
        let path = url.path().trim_end_matches('/');
        let mut failures = Vec::new();
        for url in [
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ] {
            failures.push(match self.get(&url).await {
                Ok(found) if found["issuer"] != **issuer => format!("{url} names another issuer."),
                Ok(found) => match found["jwks_uri"].as_str() {
                    Some(keys) => return Ok(keys.to_owned()),
                    None => format!("{url} names no keys."),
                },
                Err(fault) => fault.message,
            });
        }
        Err(Fault::unavailable(format!(
            "{} Check http.oauth.issuer, or set http.oauth.jwks_url.",
            failures.join(" ")
        )))
    }

    async fn get(&self, url: &str) -> Result<Value> {
        let failed = |why: &dyn std::fmt::Display| Fault::unavailable(format!("Cannot get {url}: {why}."));
        let response =
            self.client.get(secure(url)?).send().await.and_then(reqwest::Response::error_for_status);
        let mut response = response.map_err(|error| failed(&error))?;
        let mut body = Vec::new();
        while body.len() <= MAX_DOCUMENT_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|error| failed(&error))?
        {
            body.extend(chunk);
        }
        serde_json::from_slice(&body).map_err(|error| failed(&error))
    }
}

/// Whoever could change the keys on their way could sign in as anyone.
fn secure(text: &str) -> Result<Url> {
    let is_secure = |url: &Url| {
        url.scheme() == "https" || matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
    };
    text.parse()
        .ok()
        .filter(is_secure)
        .ok_or_else(|| Fault::invalid(format!("For http.oauth, {text:?} must be an https:// URL.")))
}
