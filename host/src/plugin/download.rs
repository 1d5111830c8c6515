//! Gets a component's bytes from a file, an HTTPS URL or an OCI registry.

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

use super::MAX_BYTES;
use crate::stored::{self, About};
use crate::{Fault, Result};

/// How long a server may stay silent.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The CNCF's media type for a component, and the one that older tools use.
const LAYER_TYPES: [&str; 2] = ["application/wasm", "application/vnd.wasm.content.layer.v1+wasm"];

pub async fn get(source: &str) -> Result<Vec<u8>> {
    // As in `docker pull`, a first part with a dot or a colon is a registry's name.
    let names_registry = source.split_once('/').is_some_and(|(first, _)| {
        !first.starts_with('.')
            && (first.contains(['.', ':']) || first == "localhost")
            && !Path::new(first).exists()
    });
    match source.split_once("://") {
        Some(("https", _)) => from_url(source).await,
        Some(("oci", reference)) => from_registry(reference).await,
        Some(_) => Err(Fault::invalid("A plugin's address starts with https:// or oci://.")),
        None if names_registry => from_registry(source).await,
        None => from_file(Path::new(source)),
    }
}

fn from_file(path: &Path) -> Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path).about(path)?, Vec::new());
    check_size(file.metadata().about(path)?.len())?;
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).about(path)?;
    check_size(bytes.len() as u64).map(|()| bytes)
}

async fn from_url(url: &str) -> Result<Vec<u8>> {
    let request = async {
        let client = reqwest::Client::builder()
            .https_only(true)
            .connect_timeout(TIMEOUT)
            .read_timeout(TIMEOUT)
            .build()?;
        client.get(url).send().await?.error_for_status()
    };
    let response = request.await.map_err(|error| failure(url, &error.without_url()))?;
    check_size(response.content_length().unwrap_or_default())?;
    gather(url, response.bytes_stream()).await
}

async fn from_registry(name: &str) -> Result<Vec<u8>> {
    let reference: Reference =
        name.parse().map_err(|error| Fault::invalid(format!("{name} is not an OCI reference: {error}.")))?;
    // As with Docker, only a registry on this machine may speak plain HTTP.
    let is_local = matches!(reference.registry().split(':').next(), Some("localhost" | "127.0.0.1"));
    let protocol = if is_local { ClientProtocol::Http } else { ClientProtocol::Https };
    let config = ClientConfig {
        protocol,
        connect_timeout: Some(TIMEOUT),
        read_timeout: Some(TIMEOUT),
        ..ClientConfig::default()
    };
    let client = Client::try_from(config).map_err(|error| failure(name, &error))?;

    let (manifest, _) = client
        .pull_image_manifest(&reference, &RegistryAuth::Anonymous)
        .await
        .map_err(|error| failure(name, &error))?;
    let layer = manifest.layers.iter().find(|layer| LAYER_TYPES.contains(&layer.media_type.as_str()));
    let layer =
        layer.ok_or_else(|| Fault::invalid(format!("{name} has no layer of type {}.", LAYER_TYPES[0])))?;
    check_size(layer.size.unsigned_abs())?;
    let bytes = gather(
        name,
        client.pull_blob_stream(&reference, layer).await.map_err(|error| failure(name, &error))?,
    )
    .await?;
    if layer.digest != format!("sha256:{}", stored::digest(&bytes)) {
        return Err(Fault::failed(format!("What {name} sent does not match the digest in its manifest.")));
    }
    Ok(bytes)
}

async fn gather<B: AsRef<[u8]>, E: Error + 'static>(
    source: &str,
    parts: impl Stream<Item = Result<B, E>>,
) -> Result<Vec<u8>> {
    let (mut parts, mut bytes) = (pin!(parts), Vec::new());
    while let Some(part) = parts.next().await {
        bytes.extend_from_slice(part.map_err(|error| failure(source, &error))?.as_ref());
        check_size(bytes.len() as u64)?;
    }
    Ok(bytes)
}

fn check_size(size: u64) -> Result<()> {
    if size > MAX_BYTES {
        Err(Fault::limit("The plugin is larger than 128 MiB, which is the limit."))
    } else {
        Ok(())
    }
}

fn failure(source: &str, error: &(dyn Error + 'static)) -> Fault {
    Fault::unavailable(format!("Cannot get {source}: {}.", dsh_protocol::root_cause(error)))
}
