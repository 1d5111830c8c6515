//! Getting and building the images that sandboxes and services are made from.

use std::collections::BTreeMap;
use std::fs::File;

use async_trait::async_trait;
use dsh_base::Result;
use dsh_data::DataDir;

use crate::Progress;
use crate::dockerfile::Dockerfile;

pub struct Build {
    pub dockerfile: Dockerfile,
    pub context: Context,
    pub arguments: BTreeMap<String, String>,
    pub target: Option<String>,
}

/// A tar archive without its end, so that more can follow, and with no `.dockerignore` at its top.
pub struct Context {
    pub archive: File,
    /// Of its names, modes and contents.
    pub digest: String,
}

#[derive(Default)]
pub struct ImageFacts {
    pub id: String,
    pub user: Option<String>,
    pub entrypoint: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
}

#[async_trait]
pub trait Images: Send + Sync {
    /// Nothing if it is not here.
    async fn inspect(&self, image: &str) -> Result<Option<ImageFacts>>;

    /// Gets it first if need be.
    async fn get(&self, data: &DataDir, image: &str, progress: Progress<'_>) -> Result<ImageFacts>;

    /// Returns the image's name. The same build gives the same image at once.
    async fn build(&self, data: &DataDir, build: Build, progress: Progress<'_>) -> Result<String>;

    /// The user and group that commands run as.
    async fn ids(&self) -> Result<String>;
}
