//! A saved disk: the container's own layer as an image, and a folder with `disk.json` and `home.tar`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::models::ContainerConfig;
use bollard::query_parameters::{
    CommitContainerOptionsBuilder, DownloadFromContainerOptionsBuilder, ListImagesOptionsBuilder,
    RemoveImageOptionsBuilder, UploadToContainerOptionsBuilder,
};
use dsh_protocol::HOME_DIR;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::Sandbox;
use super::engine::{Answer, CONFLICT, NOT_FOUND};
use super::spec::Spec;
use crate::project::Project;
use crate::stored::{self, About, Stored};
use crate::{Fault, Result};

const REPOSITORY: &str = "dsh-checkpoint";
const RECORD: &str = "disk.json";
const HOME: &str = "home.tar";

/// In the project's folder: a saved disk that the next start puts in place of the present one.
pub const STAGED: &str = "disk-to-load";

const PATIENCE: Duration = Duration::from_secs(60 * 60);

#[derive(Serialize, Deserialize)]
struct Disk {
    image: String,
}

impl Stored for Disk {
    const VERSION: u32 = 1;
}

impl Sandbox {
    /// The image is labelled as `owner`'s, and goes when that project does. Returns the bytes that it takes.
    pub async fn save_disk(&self, folder: &Path, owner: &Project) -> Result<u64> {
        let (api, name) = (self.engine.api.clone().with_timeout(PATIENCE), &self.spec.name);
        let path = folder.join(HOME);
        let mut file = tokio::fs::File::create(&path).await.about(&path)?;
        let mut home = api.download_from_container(
            name,
            Some(DownloadFromContainerOptionsBuilder::new().path(HOME_DIR).build()),
        );
        while let Some(bytes) = home.try_next().await.doing("read the home folder")? {
            file.write_all(&bytes).await.about(&path)?;
        }
        file.flush().await.about(&path)?;

        let tag = format!("{}-{}-{}", owner.data.id(), owner.record.id, stored::new_id()?);
        Disk { image: format!("{REPOSITORY}:{tag}") }.save(&folder.join(RECORD))?;
        // A paused helper would be taken for a dead one.
        let options = CommitContainerOptionsBuilder::new()
            .container(name)
            .repo(REPOSITORY)
            .tag(&tag)
            .pause(false)
            .build();
        let config = ContainerConfig { labels: Some(Spec::of(owner).labels), ..ContainerConfig::default() };
        api.commit_container(options, config).await.doing("save the container's disk")?;
        let layers = api.image_history(&format!("{REPOSITORY}:{tag}")).await.unwrap_or_default();
        Ok(path.metadata().about(&path)?.len()
            + layers.first().map_or(0, |newest| newest.size.unsigned_abs()))
    }

    /// Fails unless the disk could be loaded.
    pub async fn check_disk(&self, folder: &Path) -> Result<()> {
        let image = image_in(folder)?;
        self.project.binds()?;
        match self.engine.has_image(&image).await? {
            true => Ok(()),
            false => Err(Fault::not_found(format!(
                "The checkpoint's image, {image}, has been removed from Docker. Pass paths to restore the workspace alone."
            ))),
        }
    }

    pub fn stage_disk(&self, folder: &Path) -> Result<()> {
        let staged = tempfile::tempdir_in(self.project.folder()).about(self.project.folder())?;
        for name in [RECORD, HOME] {
            fs::hard_link(folder.join(name), staged.path().join(name)).about(folder.join(name))?;
        }
        let _ = fs::remove_dir_all(self.staged_disk());
        fs::rename(staged.path(), self.staged_disk()).about(self.staged_disk())
    }

    pub async fn forget_disk(&self, folder: &Path) -> Result<()> {
        match image_in(folder) {
            Ok(image) => self.remove_image(&image).await,
            Err(_) => Ok(()),
        }
    }

    pub(super) fn staged_disk(&self) -> PathBuf {
        self.project.folder().join(STAGED)
    }

    /// The staged disk stays until the end, so a load that is cut off is done again.
    pub(super) async fn load_staged_disk(&self) -> Result<()> {
        let (folder, [home_volume, _]) = (self.staged_disk(), self.spec.volumes());
        if !folder.exists() {
            return Ok(());
        }
        self.check_disk(&folder).await?;
        if self.container_here().await?.is_some() {
            self.remove_container(&self.spec.name).await?;
        }
        self.remove_container(&self.preparer_name()).await?;
        self.remove_volume(&home_volume).await?;
        self.create(&image_in(&folder)?).await?;
        let home = tokio::fs::File::open(folder.join(HOME)).await.about(folder.join(HOME))?;
        let parent = Path::new(HOME_DIR).parent().and_then(Path::to_str).unwrap_or("/");
        let (options, body) = (
            UploadToContainerOptionsBuilder::new().path(parent).build(),
            ReaderStream::with_capacity(home, 256 << 10),
        );
        let api = self.engine.api.clone().with_timeout(PATIENCE);
        // A read-only root refuses the archive, though all of it is for a volume.
        let receiver = self.make_preparer(&image_in(&folder)?).await?;
        let uploaded =
            api.upload_to_container(&receiver, Some(options), bollard::body_try_stream(body)).await;
        self.remove_container(&receiver).await.and(uploaded.doing("restore the home folder"))?;
        let loaded = folder.with_extension("done");
        let _ = fs::remove_dir_all(&loaded);
        fs::rename(&folder, &loaded).and_then(|()| fs::remove_dir_all(&loaded)).about(folder)
    }

    /// Newest first, since each may be built on the one before.
    pub(super) async fn remove_disk_images(&self) -> Result<()> {
        let labels: Vec<String> =
            self.spec.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let options = ListImagesOptionsBuilder::new().filters(&HashMap::from([("label", labels)])).build();
        for image in self.engine.api.list_images(Some(options)).await.doing("list images")? {
            let tag = image.repo_tags.into_iter().find(|tag| tag.starts_with(REPOSITORY));
            self.remove_image(&tag.unwrap_or(image.id)).await?;
        }
        Ok(())
    }

    /// One that a container or a later image still needs only loses its name, and goes with them.
    async fn remove_image(&self, image: &str) -> Result<()> {
        let options = RemoveImageOptionsBuilder::new().force(image.starts_with(REPOSITORY)).build();
        let removed = self.engine.api.remove_image(image, Some(options), None).await;
        removed.unless(&[NOT_FOUND, CONFLICT]).doing("remove an image").map(drop)
    }
}

fn image_in(folder: &Path) -> Result<String> {
    let missing =
        || Fault::not_found("The checkpoint's disk is missing. Pass paths to restore the workspace alone.");
    Ok(Disk::load(&folder.join(RECORD))?.ok_or_else(missing)?.image)
}
