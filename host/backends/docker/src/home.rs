//! Saving and loading the home folder's volume.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use dsh_base::files::About;
use dsh_base::{Fault, Result, blocking};
use dsh_protocol::HOME_DIR;

use crate::sandbox::Container;
use crate::{archives, spec};

/// In a saved disk, and in a kept set-up.
pub const HOME: &str = "home.tar";

impl Container {
    /// Returns the bytes, and stops at `most`.
    pub(crate) async fn save_home(&self, archive: &Path, most: u64) -> Result<u64> {
        let way = self.way_to_home().await?;
        let saved = self.download_folder(&way, HOME_DIR, archive, most).await;
        self.close(&way).await.and(saved)
    }

    pub(crate) async fn load_home(&self, archive: File) -> Result<()> {
        let way = self.way_to_home().await?;
        let loaded = self.upload_folder(&way, archive, HOME_DIR).await;
        self.close(&way).await.and(loaded)
    }

    /// Gives a home folder that is in use what a new set-up has made there. A file is replaced only if it is as the
    /// `former` set-up left it, or as the image has it.
    pub(crate) async fn update_home(&self, archive: File, former: Option<&Path>) -> Result<()> {
        let folder = self.project.folder();
        let present = tempfile::NamedTempFile::new_in(&folder).about(&folder)?;
        self.save_home(present.path(), u64::MAX).await?;
        let former = former.and_then(|former| File::open(former.join(HOME)).ok());
        let originals = Vec::from_iter(former.into_iter().chain(self.home_of_image().await?));
        let spare =
            move || archives::sparing(archive, present.as_file(), &originals, tempfile::tempfile_in(folder)?);
        self.load_home(blocking(move || spare().about("The home folder")).await?).await
    }

    /// Nothing if it has none.
    async fn home_of_image(&self) -> Result<Option<File>> {
        let folder = self.project.folder();
        let archive = tempfile::NamedTempFile::new_in(&folder).about(&folder)?;
        let mut body = self.spec.preparer(self.project.settings.image(), self.engine.info().await?);
        body.host_config.iter_mut().for_each(|host| host.mounts = None);
        let name = self.make_preparer_as(body).await?;
        let saved = self.download_folder(&name, HOME_DIR, archive.path(), u64::MAX).await;
        self.remove_container(&name).await?;
        Ok(saved.ok().map(|_| archive.into_file()))
    }

    /// That of a saved disk which was never loaded, for the next container.
    pub(crate) fn home_to_load(&self) -> PathBuf {
        self.project.folder().join("home-to-load.tar")
    }

    pub(crate) async fn load_waiting_home(&self) -> Result<()> {
        let path = self.home_to_load();
        let Ok(archive) = File::open(&path) else { return Ok(()) };
        self.load_home(archive).await?;
        fs::remove_file(&path).about(path)
    }

    /// The name of a container in which the home folder is the volume and nothing else. The engine's archives reach into
    /// mounts, which hold the person's own files, and a read-only root refuses them.
    async fn way_to_home(&self) -> Result<String> {
        let container =
            self.container().await?.ok_or_else(|| Fault::unavailable("The container is gone. Try again."))?;
        // Any other place may lead into the home folder by a symlink. A strict container has mounts in `/etc`.
        let is_elsewhere =
            |target: &str| ["/workspace", "/workspaces"].iter().any(|it| Path::new(target).starts_with(it));
        if spec::binds_of(&container).iter().all(|(_, target)| is_elsewhere(target)) {
            return Ok(self.spec.name.clone());
        }
        self.make_preparer(container.image.as_deref().unwrap_or_default()).await
    }

    async fn close(&self, way: &str) -> Result<()> {
        if way == self.spec.name { Ok(()) } else { self.remove_container(way).await }
    }
}
