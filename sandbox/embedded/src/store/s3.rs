//! Files as the objects of an S3-compatible bucket, one each, under their own names.
//!
//! S3 has no modes and no symlinks, so every file is executable. A folder is a prefix, which an empty
//! object keeps in being: ours, or a console's marker, whose key ends in `/`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fmt, io};

use dsh_protocol::files::Kind;
use dsh_sandbox::file_system::{Edit, FileSystem, Node};
use dsh_sandbox::{lock, now_ms};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsAuthorizer};
use object_store::client::{HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::{ClientOptions, Error, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::{require_empty, text, text_of};
use crate::paths::{split, tidy};

const KEEP: &str = ".dsh-folder";
const TIGRIS_ENDPOINT: &str = "https://t3.storage.dev";

/// An outage should be reported within one reply.
const RETRIES: usize = 2;
const RETRY_PATIENCE: Duration = Duration::from_secs(5);
const REQUEST_PATIENCE: Duration = Duration::from_secs(30);

const PARALLEL_REQUESTS: usize = 8;

/// What a signature wants escaped in a path.
const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// With none of these, the client would ask an address that only some clouds answer.
const CREDENTIAL_VARIABLES: [&str; 4] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];

/// Fixed when the project is made, so that no later environment can point it elsewhere. It holds no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    name: String,
    prefix: String,
    endpoint: Option<String>,
    region: String,
}

impl Bucket {
    /// What is not given comes from the environment.
    pub(crate) fn new(
        name: Option<&str>,
        prefix: &str,
        endpoint: Option<&str>,
        region: Option<&str>,
    ) -> Result<Self, String> {
        let or_variable = |given: Option<&str>, names: &[&str]| {
            given.map(str::to_owned).or_else(|| names.iter().find_map(|name| variable(name)))
        };
        let name = or_variable(name, &["TIGRIS_BUCKET_NAME", "S3_BUCKET_NAME"]).ok_or(
            "no bucket is named. Set S3_BUCKET_NAME or TIGRIS_BUCKET_NAME, or pass --storage s3://BUCKET",
        )?;
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
            return Err(format!("{name:?} cannot be a bucket's name"));
        }
        let prefix = tidy(prefix)[1..].to_owned();
        Key::parse(&prefix).map_err(|_| format!("{prefix:?} cannot be a prefix"))?;
        let endpoint = or_variable(endpoint, &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])
            .or_else(|| tigris_keys().map(|_| TIGRIS_ENDPOINT.to_owned()));
        if let Some(odd) =
            endpoint.as_ref().filter(|url| !url.starts_with("http://") && !url.starts_with("https://"))
        {
            return Err(format!("the endpoint {odd:?} must start with https:// or http://"));
        }
        let usual = if endpoint.as_deref() == Some(TIGRIS_ENDPOINT) { "auto" } else { "us-east-1" };
        let region = or_variable(region, &["AWS_REGION", "AWS_DEFAULT_REGION"]).unwrap_or(usual.to_owned());
        Ok(Self { name, prefix, endpoint, region })
    }

    fn endpoint(&self) -> String {
        let aws = format!("https://s3.{}.amazonaws.com", self.region);
        self.endpoint.as_ref().unwrap_or(&aws).trim_end_matches('/').to_owned()
    }

    /// Fails, saying why, unless the bucket can be listed.
    pub async fn probe(&self) -> io::Result<()> {
        S3::open(self)?.is_prefix("").await.map(drop)
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.name, self.prefix)
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn tigris_keys() -> Option<(String, String)> {
    variable("TIGRIS_ACCESS_KEY_ID").zip(variable("TIGRIS_SECRET_ACCESS_KEY"))
}

/// Its methods block, on a runtime that another thread drives.
pub struct S3 {
    client: AmazonS3,
    bucket: Bucket,
    runtime: Handle,
    /// A file that is being appended to, and all its content. An object can only be replaced, and a
    /// redirected command appends a few kilobytes at a time.
    growing: Mutex<Option<Growing>>,
}

struct Growing {
    path: String,
    data: Vec<u8>,
    /// How much of it the object has.
    stored: usize,
}

impl S3 {
    pub fn open(bucket: &Bucket) -> io::Result<Self> {
        let retry =
            RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_PATIENCE, ..RetryConfig::default() };
        let mut builder = match tigris_keys() {
            Some((id, secret)) => {
                AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret)
            }
            None if CREDENTIAL_VARIABLES.iter().any(|name| variable(name).is_some()) => {
                AmazonS3Builder::from_env()
            }
            None => {
                return Err(io::Error::other(
                    "There are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the TIGRIS_ pair, \
                     where dsh runs",
                ));
            }
        };
        let endpoint = bucket.endpoint();
        builder = builder.with_endpoint(&endpoint).with_config(AmazonS3ConfigKey::S3Endpoint, &endpoint);
        builder = builder.with_bucket_name(&bucket.name).with_region(&bucket.region);
        let client =
            builder.with_client_options(client_options()).with_retry(retry).build().map_err(failure)?;
        Ok(Self { client, bucket: bucket.clone(), runtime: Handle::current(), growing: Mutex::default() })
    }

    fn key(&self, path: &str) -> io::Result<Key> {
        Key::parse(format!("{}/{path}", self.bucket.prefix).trim_matches('/'))
            .map_err(|_| io::Error::new(io::ErrorKind::InvalidFilename, "S3 storage cannot hold this name"))
    }

    async fn is_prefix(&self, path: &str) -> io::Result<bool> {
        let prefix = format!("{}/", self.key(path)?);
        let mut page_token = None;
        // A page can be empty and yet not be the last.
        loop {
            let options =
                PaginatedListOptions { max_keys: Some(1), page_token, ..PaginatedListOptions::default() };
            let page = self
                .client
                .list_paginated(Some(prefix.trim_start_matches('/')), options)
                .await
                .map_err(failure)?;
            page_token = page.page_token.filter(|token| !token.is_empty());
            if !page.result.objects.is_empty() || page_token.is_none() {
                return Ok(!page.result.objects.is_empty());
            }
        }
    }

    /// The object at a path, or else those below it. A marker is among them without its slash.
    async fn objects(&self, path: &str) -> io::Result<Vec<ObjectMeta>> {
        let key = self.key(path)?;
        match self.client.head(&key).await {
            Ok(object) if object.size > 0 || !self.is_prefix(path).await? => Ok(vec![object]),
            Ok(_) | Err(Error::NotFound { .. }) => {
                self.client.list(Some(&key)).try_collect().await.map_err(failure)
            }
            Err(error) => Err(failure(error)),
        }
    }

    /// Deletes each key with a slash added, which `object_store` cannot name.
    async fn delete_markers(&self, keys: &[Key]) -> io::Result<()> {
        let http = ReqwestConnector::default().connect(&client_options()).map_err(failure)?;
        let delete = async |key: &Key| {
            let Bucket { name, region, .. } = &self.bucket;
            let url =
                format!("{}/{name}/{}/", self.bucket.endpoint(), utf8_percent_encode(key.as_ref(), RESERVED));
            let mut request = HttpRequest::new(HttpRequestBody::empty());
            *request.method_mut() = "DELETE".parse().map_err(io::Error::other)?;
            *request.uri_mut() = url.parse().map_err(io::Error::other)?;
            let credential = self.client.credentials().get_credential().await.map_err(failure)?;
            AwsAuthorizer::new(&credential, "s3", region).authorize(&mut request, None);
            match http.execute(request).await.map_err(io::Error::other)?.status() {
                status if status.is_success() || status == 404 => Ok(()),
                status => Err(io::Error::other(format!("S3 failed: {status}"))),
            }
        };
        stream::iter(keys).map(Ok).try_for_each_concurrent(PARALLEL_REQUESTS, delete).await
    }

    async fn put(&self, path: &str, data: Vec<u8>) -> io::Result<()> {
        self.client.put(&self.key(path)?, data.into()).await.map(drop).map_err(failure)
    }

    /// The folder that they leave stays, though it may have been no more than their prefix.
    async fn delete(&self, path: &str, objects: Vec<ObjectMeta>) -> io::Result<()> {
        let top = self.key(path)?;
        let may_have_markers = objects.iter().any(|object| object.size == 0);
        let keys: Vec<Key> = objects.into_iter().map(|object| object.location).collect();
        let above = |key: &Key| {
            Vec::from_iter(key.as_ref().match_indices('/').map(|(end, _)| key.as_ref()[..end].to_owned()))
        };
        let folders: BTreeSet<String> =
            keys.iter().flat_map(above).filter(|folder| folder.len() >= top.as_ref().len()).collect();
        let deleted = self.client.delete_stream(stream::iter(keys).map(Ok).boxed());
        deleted.try_for_each(async |_| Ok(())).await.map_err(failure)?;
        // Some servers have real folders, which outlive their objects.
        let folders: Vec<_> = folders.iter().rev().map(|folder| Ok(Key::parse(folder)?)).collect();
        self.client.delete_stream(stream::iter(folders).boxed()).count().await;
        if may_have_markers && self.is_prefix(path).await? {
            let left = self.client.list(Some(&top)).map_ok(|object| object.location);
            self.delete_markers(&left.try_collect::<Vec<_>>().await.map_err(failure)?).await?;
        }
        match split(path).0 {
            folder if folder.is_empty() || self.is_prefix(folder).await? => Ok(()),
            folder => self.put(&format!("{folder}/{KEEP}"), Vec::new()).await,
        }
    }

    /// All is copied before anything is deleted, so an outage loses nothing.
    async fn rename(&self, path: &str, to: &str) -> io::Result<()> {
        let from = self.key(path)?;
        let to = self.key(to)?;
        let objects = self.objects(path).await?;
        let copy = async |ObjectMeta { location, size, .. }: &ObjectMeta| {
            let new = Key::parse(format!("{to}{}", &location.as_ref()[from.as_ref().len()..]))?;
            match self.client.copy(location, &new).await {
                // It is a marker.
                Err(Error::NotFound { .. }) if *size == 0 => {
                    self.client.put(&new.join(KEEP), Vec::new().into()).await.map(drop)
                }
                copied => copied,
            }
        };
        stream::iter(&objects)
            .map(Ok)
            .try_for_each_concurrent(PARALLEL_REQUESTS, copy)
            .await
            .map_err(failure)?;
        self.delete(path, objects).await
    }

    /// Stores the growing file. If that fails it is kept, for [`FileSystem::flush`] to report.
    fn settle(&self) -> io::Result<()> {
        let mut growing = lock(&self.growing);
        if let Some(Growing { path, data, stored }) = &*growing
            && *stored < data.len()
        {
            self.runtime.block_on(self.put(path, data.clone()))?;
        }
        *growing = None;
        Ok(())
    }
}

impl FileSystem for S3 {
    fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        let path = text_of(path)?;
        match &*lock(&self.growing) {
            Some(Growing { path: growing, data, .. }) if growing == path => {
                return Ok(Some(file(data.len() as u64, now_ms(), data.len().to_string())));
            }
            _ if path.is_empty() => return Ok(Some(Node::folder())),
            _ => {}
        }
        self.runtime.block_on(async {
            match self.client.head(&self.key(path)?).await {
                // Some servers answer for a folder as for an empty object.
                Ok(object) if object.size > 0 || !self.is_prefix(path).await? => Ok(Some(node(&object))),
                Ok(_) => Ok(Some(Node::folder())),
                Err(Error::NotFound { .. }) => Ok(self.is_prefix(path).await?.then(Node::folder)),
                Err(error) => Err(failure(error)),
            }
        })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Node)>> {
        let path = text_of(folder)?;
        self.settle()?;
        let key = self.key(path)?;
        let found = self.runtime.block_on(self.client.list_with_delimiter(Some(&key))).map_err(failure)?;
        let files = found.objects.iter().map(|object| (&object.location, node(object)));
        let all = files.chain(found.common_prefixes.iter().map(|prefix| (prefix, Node::folder())));
        let named = all
            .filter(|(each, _)| **each != key)
            .filter_map(|(key, node)| Some((key.filename()?.to_owned(), node)));
        Ok(named.filter(|(name, _)| name != KEEP).map(|(name, node)| (folder.join(name), node)).collect())
    }

    fn read(&self, path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let path = text_of(path)?;
        self.settle()?;
        let key = self.key(path)?;
        let read = async {
            match offset..offset.saturating_add(length).min(self.client.head(&key).await?.size) {
                range if range.is_empty() => Ok(Vec::new()),
                range => self.client.get_range(&key, range).await.map(Vec::from),
            }
        };
        self.runtime.block_on(read).map_err(failure)
    }

    fn edit(&self, path: &Path, edit: Edit<'_>) -> io::Result<()> {
        if let Edit::Remove = edit {
            require_empty(self, path)?;
        }
        let path = text_of(path)?;
        if let (Edit::Append(more), Some(Growing { path: growing, data, .. })) =
            (edit, &mut *lock(&self.growing))
            && growing == path
        {
            data.extend(more);
            return Ok(());
        }
        self.settle()?;
        match edit {
            Edit::Write(data) | Edit::WritePrivate(data) => {
                self.runtime.block_on(self.put(path, data.to_vec()))
            }
            Edit::Append(more) => {
                let old = if self.node(path.as_ref())?.is_some() {
                    self.read(path.as_ref(), 0, u64::MAX)?
                } else {
                    Vec::new()
                };
                let data = [&old, more].concat();
                self.runtime.block_on(self.put(path, data.clone()))?;
                *lock(&self.growing) = Some(Growing { path: path.to_owned(), stored: data.len(), data });
                Ok(())
            }
            Edit::MakeFolder => self.runtime.block_on(self.put(&format!("{path}/{KEEP}"), Vec::new())),
            Edit::Link(_) => Err(io::Error::other("S3 storage has no symlinks")),
            Edit::Remove | Edit::RemoveAll => {
                self.runtime.block_on(async { self.delete(path, self.objects(path).await?).await })
            }
            Edit::Rename(to) => self.runtime.block_on(self.rename(path, text(to)?)),
            Edit::SetMode(_) | Edit::SetTime(_) => Ok(()),
        }
    }

    fn flush(&self) -> io::Result<()> {
        self.settle().map_err(|error| {
            let path = lock(&self.growing).take().map(|growing| growing.path).unwrap_or_default();
            io::Error::other(format!("The end of {path} was not stored. {error}"))
        })
    }

    fn renames_by_copying(&self) -> bool {
        true
    }

    fn has_symlinks(&self) -> bool {
        false
    }

    fn is_atomic(&self) -> bool {
        true
    }
}

fn client_options() -> ClientOptions {
    ClientOptions::new().with_allow_http(true).with_timeout(REQUEST_PATIENCE)
}

fn file(size: u64, modified_ms: u64, version: String) -> Node {
    Node::new(Kind::File, 0o755, size, modified_ms, version)
}

fn node(object: &ObjectMeta) -> Node {
    let modified_ms = object.last_modified.timestamp_millis() as u64;
    let tag = object.e_tag.as_deref().map(|tag| tag.trim_matches('"').to_owned());
    file(object.size, modified_ms, tag.unwrap_or_else(|| format!("{}-{modified_ms}", object.size)))
}

/// The client's own message spells out every request that it tried.
fn failure(error: Error) -> io::Error {
    let cause = dsh_protocol::reason(dsh_protocol::root_cause(&error));
    let code = cause.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
    let reason: String = code.unwrap_or(&cause).chars().take(200).collect();
    io::Error::other(format!("S3 failed: {}", reason.trim_end()))
}
