//! Keeping apart, in a browser, the pages that a user's ports serve.
//!
//! They all come from one origin, so each is put in a sandbox, which gives it an origin of its own. Its scripts then
//! get no password to send with their requests. So a browser that opens a page is led to a path with a key in it, which
//! admits to that one port, and which no other page can learn.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use dsh_base::{Result, ids, lock};
use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue};

use super::tenant::Tenant;

pub const KEY_PREFIX: &str = ".dsh-";

/// The oldest makes way, and its page gets another when it is loaded again.
const MAX_KEYS: usize = 4096;

const SANDBOX: &str =
    "sandbox allow-downloads allow-forms allow-modals allow-pointer-lock allow-popups allow-scripts";

#[derive(Default)]
pub struct Keys(Mutex<VecDeque<Key>>);

struct Key {
    text: String,
    tenant: Weak<Tenant>,
    /// The port's path.
    prefix: String,
}

impl Keys {
    pub fn issue(&self, tenant: &Arc<Tenant>, prefix: &str) -> Result<String> {
        let mut keys = lock(&self.0);
        if let Some(key) =
            keys.iter().find(|key| key.tenant.ptr_eq(&Arc::downgrade(tenant)) && key.prefix == prefix)
        {
            return Ok(key.text.clone());
        }
        let text = format!(
            "{KEY_PREFIX}{}",
            [(); 4].map(|()| ids::new_id()).into_iter().collect::<Result<String>>()?
        );
        keys.truncate(MAX_KEYS);
        keys.push_front(Key {
            text: text.clone(),
            tenant: Arc::downgrade(tenant),
            prefix: prefix.to_owned(),
        });
        Ok(text)
    }

    /// It ends with its user's token.
    pub fn owner(&self, text: &str, prefix: &str) -> Option<Arc<Tenant>> {
        let keys = lock(&self.0);
        let mut of_port = keys.iter().filter(|key| key.prefix == prefix);
        let key = of_port.find(|key| ids::is_same_secret(text, &key.text))?;
        key.tenant.upgrade().filter(|tenant| !tenant.ended.is_cancelled())
    }
}

/// A program sends a bearer token, and does not ask for HTML first.
pub fn is_opened_by_a_browser(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    text(header::ACCEPT).starts_with("text/html") && text(header::AUTHORIZATION).starts_with("Basic")
}

/// For every response from a port. Only one that was asked for with the key can be used by a page.
pub fn confine(headers: &mut HeaderMap, prefix: &str, has_key: bool) {
    let text = HeaderValue::from_static;
    headers.append(header::CONTENT_SECURITY_POLICY, text(SANDBOX));
    headers.insert(header::REFERRER_POLICY, text("no-referrer"));
    headers.insert(
        HeaderName::from_static("cross-origin-resource-policy"),
        text(if has_key { "cross-origin" } else { "same-origin" }),
    );
    headers.remove("service-worker-allowed");
    headers.remove(header::ACCESS_CONTROL_ALLOW_ORIGIN);
    if has_key {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, text("null"));
        headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, text("true"));
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, text("*"));
    }
    // Of two paths, the last counts.
    for (_, cookie) in headers.iter_mut().filter(|(name, _)| *name == header::SET_COOKIE) {
        *cookie = HeaderValue::from_bytes(&[cookie.as_bytes(), b"; Path=", prefix.as_bytes()].concat())
            .unwrap_or(text(""));
    }
}

/// To a sandboxed page its own server is another origin, so the browser asks before some requests.
pub fn permission(request: &HeaderMap) -> Option<HeaderMap> {
    let method = request.get(header::ACCESS_CONTROL_REQUEST_METHOD)?;
    let names = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS);
    let names = names.map(|names| (header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone()));
    Some(names.into_iter().chain([(header::ACCESS_CONTROL_ALLOW_METHODS, method.clone())]).collect())
}
