//! The proxies through which this machine reaches the internet.

use std::env;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dsh_base::{Fault, Result, user_files};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::{Host, Url};

pub struct Proxies {
    pub http: Option<Proxy>,
    pub https: Option<Proxy>,
    /// The hosts that need none, as in `NO_PROXY`.
    pub exceptions: Option<String>,
}

#[derive(Clone)]
pub struct Proxy {
    /// Without the login.
    pub url: Url,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<String>,
}

impl Proxies {
    /// Those of dsh's settings, where `none` turns them off, or else the Docker CLI's, or else the usual variables'.
    pub fn for_builds(engine: &str, own: Option<&str>, own_exceptions: Option<String>) -> Result<Self> {
        let file = crate::endpoint::docker_config(&crate::variable).join("config.json");
        let settings: Value = user_files::read_json(&file)?.unwrap_or_default();
        let all = &settings["proxies"];
        let of_engine = all.get(engine).unwrap_or(&all["default"]);
        let value = |key: &str, variable: &str| {
            let of_docker = of_engine[key].as_str().map(str::to_owned);
            let variables = [variable.to_owned(), variable.to_uppercase()].map(|name| env::var(name).ok());
            [of_docker].into_iter().chain(variables).flatten().find(|value| !value.is_empty())
        };
        let proxy = |key, variable| match own {
            Some("none") => Ok(None),
            Some(text) => Proxy::parse(text, "security.proxy").map(Some),
            None => value(key, variable).map(|text| Proxy::parse(&text, variable)).transpose(),
        };
        Ok(Self {
            http: proxy("httpProxy", "http_proxy")?,
            https: proxy("httpsProxy", "https_proxy")?,
            exceptions: own_exceptions.or_else(|| value("noProxy", "no_proxy")),
        })
    }
}

impl Proxy {
    /// No error repeats the text, which may hold a password.
    fn parse(text: &str, origin: &str) -> Result<Self> {
        let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") });
        let mut url =
            url.map_err(|error| Fault::invalid(format!("The proxy in {origin} is no URL: {error}.")))?;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = || STANDARD.encode(percent_decode_str(&login).collect::<Vec<u8>>());
        let authorization = (login != ":").then(|| format!("Basic {}", encoded()));
        let _ = url.set_username("").and(url.set_password(None));
        Ok(Self { url, authorization })
    }

    /// Whether a container would take its address for the container's own.
    pub fn is_on_loopback(&self) -> bool {
        match self.url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            other => other == Some(Host::Domain("localhost")),
        }
    }
}
