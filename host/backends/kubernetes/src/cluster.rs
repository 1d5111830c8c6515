//! The connection to a cluster, and its failures in our words.

use std::time::Duration;

use dsh_base::{Fault, Result};
use dsh_protocol::{reason, root_cause};
use dsh_settings::{ClusterPolicy, Config};
use http::Uri;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::client::ConfigExt;
use kube::{Api, Client, Resource};
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Cluster {
    client: Client,
    /// The API server and the namespace.
    pub address: String,
    namespace: String,
    pub(crate) policy: ClusterPolicy,
}

impl Cluster {
    /// Finds it as `kubectl` does, or from inside. It asks nothing yet.
    pub async fn connect(config: &Config) -> Result<Self> {
        let unusable = |error: &dyn std::error::Error| {
            Fault::unavailable(format!(
                "No Kubernetes cluster was found: {error}. Set KUBECONFIG, or run dsh in the cluster."
            ))
        };
        let mut found = kube::Config::infer().await.map_err(|error| unusable(&error))?;
        let server = found.cluster_url.clone();
        found.proxy_url.take_if(|proxy| is_needless(proxy, &server, dsh_machine::variable));
        if found.proxy_url.is_some() {
            return Err(Fault::unsupported(format!(
                "dsh cannot reach Kubernetes through a proxy. Add {} to NO_PROXY, and give the kubeconfig no proxy-url.",
                server.host().unwrap_or_default()
            )));
        }
        let policy = config.kubernetes.clone();
        let namespace = policy.namespace.clone().unwrap_or_else(|| found.default_namespace.clone());
        let address =
            format!("{} (namespace {namespace})", found.cluster_url.to_string().trim_end_matches('/'));
        Ok(Self { client: client(found).map_err(|error| unusable(&error))?, address, namespace, policy })
    }

    /// Fails unless it answers, and lets dsh see Pods.
    pub async fn probe(&self) -> Result<&str> {
        self.ask("look for Pods", self.api::<Pod>().get_opt("dsh")).await.map(|_| self.address.as_str())
    }

    pub(crate) fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// `doing` completes "Kubernetes refused to …".
    pub(crate) async fn ask<T>(
        &self,
        doing: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let silent = |why: String| {
            Fault::unavailable(format!("Cannot reach Kubernetes at {} to {doing}: {why}.", self.address))
        };
        match tokio::time::timeout(3 * CONNECT_TIMEOUT, request)
            .await
            .map_err(|_| silent("it does not answer".to_owned()))?
        {
            Ok(answer) => Ok(answer),
            Err(kube::Error::Api(status)) => Err(Fault::denied(format!(
                "Kubernetes refused to {doing}: {}.",
                status.message.trim_end_matches('.')
            ))),
            Err(error) => Err(silent(reason(root_cause(&error)))),
        }
    }
}

/// `kube` takes a proxy from the environment, but not the exceptions. Like `kubectl`, this spares loopback too.
fn is_needless(proxy: &Uri, server: &Uri, variable: impl Fn(&str) -> Option<String>) -> bool {
    let first = |names: [&str; 2]| names.into_iter().find_map(&variable);
    let from_environment = first(["HTTPS_PROXY", "https_proxy"]).and_then(|text| text.parse::<Uri>().ok());
    let exceptions = first(["NO_PROXY", "no_proxy"]).unwrap_or_default().replace("*.", ".");
    let matcher =
        Matcher::builder().all("http://proxy").no(format!("{exceptions},localhost,127.0.0.0/8,::1"));
    from_environment.as_ref() == Some(proxy)
        && (exceptions == "*" || matcher.build().intercept(server).is_none())
}

/// `kube`'s own client leaves Nagle's algorithm on, which adds 40 ms to most round trips on an exec stream.
fn client(found: kube::Config) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let http = legacy::Client::builder(TokioExecutor::new())
        .build(found.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(found.base_uri_layer())
        .option_layer(found.auth_layer()?)
        .layer(found.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, found.default_namespace))
}

/// Takes a refusal with this status for success.
pub(crate) async fn unless<T>(code: u16, request: impl Future<Output = kube::Result<T>>) -> kube::Result<()> {
    match request.await {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        answer => answer.map(drop),
    }
}

#[test]
fn the_environment_s_proxy_has_its_exceptions() {
    let is_needless = |proxy: &str, server: &str, exceptions: &str| {
        let variable = |name: &str| match name {
            "https_proxy" => Some("http://proxy:3128".to_owned()),
            "NO_PROXY" => Some(exceptions.to_owned()),
            _ => None,
        };
        is_needless(&proxy.parse().unwrap(), &server.parse().unwrap(), variable)
    };
    for (server, exceptions, expected) in [
        ("https://api.corp.example:6443", "a,.corp.example", true),
        ("https://10.1.2.3", "10.0.0.0/8", true),
        ("https://10.1.2.3", "*", true),
        ("https://127.0.0.1:6443", "", true),
        ("https://api.example", "corp.example", false),
    ] {
        assert_eq!(is_needless("http://proxy:3128", server, exceptions), expected, "{server}");
    }
    assert!(!is_needless("http://of-the-kubeconfig", "https://10.1.2.3", "*"));
}
