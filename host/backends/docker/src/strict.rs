//! A strict container has no root, so another one, which has, readies its volumes and its account first.

use std::io::Read;

use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{CreateContainerOptionsBuilder, DownloadFromContainerOptionsBuilder};
use dsh_base::files::{self, About};
use dsh_base::{Fault, Result};
use dsh_project::Bind;
use futures_util::TryStreamExt;

use crate::engine::Answer;
use crate::sandbox::Container;

const ACCOUNT_FILES: [&str; 2] = ["passwd", "group"];
const MAX_ARCHIVE_BYTES: usize = 4 << 20;

impl Container {
    /// Returns the account files, which a read-only root needs mounted.
    pub(crate) async fn prepare_strict(&self, image: &str) -> Result<Vec<Bind>> {
        let name = self.make_preparer(image).await?;
        let prepared = self.run_preparer(&name).await;
        self.remove_container(&name).await.and(prepared)
    }

    /// Returns its name.
    pub(crate) async fn make_preparer(&self, image: &str) -> Result<String> {
        self.make_preparer_as(self.spec.preparer(image, self.engine.info().await?)).await
    }

    pub(crate) async fn make_preparer_as(&self, body: ContainerCreateBody) -> Result<String> {
        let name = self.preparer_name();
        self.remove_container(&name).await?;
        let doing = format!("create a container from {}", body.image.as_deref().unwrap_or_default());
        let options = CreateContainerOptionsBuilder::new().name(&name).build();
        self.engine.api.create_container(Some(options), body).await.doing(&doing)?;
        Ok(name)
    }

    pub(crate) fn preparer_name(&self) -> String {
        format!("{}.prepare", self.spec.name)
    }

    async fn run_preparer(&self, name: &str) -> Result<Vec<Bind>> {
        let api = &self.engine.api;
        self.upload_helper(name).await?;
        api.start_container(name, None).await.doing("prepare the container")?;
        api.wait_container(name, None).try_next().await.doing("prepare the container")?;
        let mut files = Vec::new();
        for file in ACCOUNT_FILES {
            let source = self.project.folder().join(file);
            let target = format!("/etc/{file}");
            files::replace(&source, &self.download(name, &target).await?)?;
            std::fs::set_permissions(&source, std::os::unix::fs::PermissionsExt::from_mode(0o644))
                .about(&source)?;
            files.push(Bind { source, target, read_only: true, dangerous: false });
        }
        Ok(files)
    }

    async fn download(&self, container: &str, path: &str) -> Result<Vec<u8>> {
        let options = DownloadFromContainerOptionsBuilder::new().path(path).build();
        let mut parts = self.engine.api.download_from_container(container, Some(options));
        let mut archive = Vec::new();
        while let Some(part) = parts.try_next().await.doing(&format!("read the image's {path}"))? {
            archive.extend(part);
            if archive.len() > MAX_ARCHIVE_BYTES {
                return Err(Fault::limit(format!("The image's {path} is larger than 4 MiB.")));
            }
        }
        let mut content = Vec::new();
        for entry in tar::Archive::new(&archive[..]).entries().about(path)?.take(1) {
            entry
                .and_then(|entry| entry.take(MAX_ARCHIVE_BYTES as u64).read_to_end(&mut content))
                .about(path)?;
        }
        Ok(content)
    }
}
