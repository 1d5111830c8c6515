//! A saved disk is a folder. `disk.json` names a tag that keeps the container's image, `changes.tar`
//! holds what differs from that image, `home.tar` the home folder, and `service.*` the services' data. The helper writes and applies
//! the changes. Without them, as in format 1 or under a read-only root, the image is the whole disk.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bollard::models::{ContainerConfig, ContainerInspectResponse};
use bollard::query_parameters::{
    CommitContainerOptionsBuilder, DownloadFromContainerOptionsBuilder, ListImagesOptionsBuilder,
    RemoveImageOptions, TagImageOptionsBuilder, UploadToContainerOptionsBuilder,
};
use dsh_backend::{Disk, Helper, STAGED_DISK, Sandbox, SandboxRecord};
use dsh_base::files::About;
use dsh_base::versioned::Versioned;
use dsh_base::{Code, Fault, Result, blocking, ids};
use dsh_data::make_private;
use dsh_project::{Draft, Project, Setup};
use dsh_protocol::sandbox::DiskChanges;
use dsh_protocol::{HELPER_PATH, message};
use dsh_settings::Profile;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::build::SET_UP;
use crate::engine::{Answer, CONFLICT, Engine, NOT_FOUND};
use crate::home::HOME;
use crate::sandbox::Container;
use crate::{archives, spec};

const REPOSITORY: &str = "dsh-checkpoint";
const RECORD: &str = "disk.json";
const CHANGES: &str = "changes.tar";

pub const PATIENCE: Duration = Duration::from_secs(60 * 60);
const BUFFER: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct DiskRecord {
    image: String,
}

impl Versioned for DiskRecord {
    const VERSION: u32 = 2;
}

pub struct ContainerDisk {
    pub container: Container,
    pub helper: Helper,
}

#[async_trait]
impl Disk for ContainerDisk {
    async fn save(&self, folder: &Path, most: u64) -> Result<u64> {
        self.container.save_disk(folder, &self.container.project, most).await
    }

    async fn check(&self, folder: &Path) -> Result<()> {
        self.container.check_disk(folder).await
    }

    async fn load(&self, folder: &Path) -> Result<()> {
        self.container.stage_disk(folder)?;
        self.helper.hang_up();
        self.container.start().await
    }

    async fn copy_to(&self, fork: &Draft, most: u64) -> Result<u64> {
        let staged = fork.folder.path().join(STAGED_DISK);
        make_private(&staged)?;
        self.container.save_disk(&staged, &fork.project, most).await
    }
}

impl Container {
    /// The tag goes when the project `owner` does. Returns the bytes that the disk takes, and stops at `most`.
    pub async fn save_disk(&self, folder: &Path, owner: &Project, most: u64) -> Result<u64> {
        let container =
            self.container().await?.ok_or_else(|| Fault::unavailable("The container is gone. Try again."))?;
        self.keep_image(container.image.as_deref().unwrap_or_default(), folder, owner).await?;
        let home = self.save_home(&folder.join(HOME), most).await?;
        let volumes = home + self.save_data(folder, most - home).await?;
        if spec::isolation_of(&container).profile == Profile::Strict {
            return Ok(volumes);
        }
        // A helper that had tasks when dsh was upgraded runs on, and may save another way.
        if SandboxRecord::has_old_helper(&self.project)? {
            self.upload_helper(&self.spec.name).await?;
        }
        let changes = message::encode(&self.changes(&container).await?).about("The list of changed files")?;
        let path = folder.join(CHANGES);
        let file = File::create(&path).await.about(&path)?;
        let save = self.engine.pipe(
            &self.spec.name,
            &[HELPER_PATH, "save-disk"],
            &changes[..],
            file,
            most - volumes,
        );
        Ok(volumes + save.await.map_err(|fault| while_doing("save the container's disk", fault))?)
    }

    /// A tag keeps it from being pruned once its own name has gone to a newer image.
    async fn keep_image(&self, id: &str, folder: &Path, owner: &Project) -> Result<()> {
        // One that is known only by its id would be deleted with its only tag.
        let name = self.project.settings.image().trim_start_matches("sha256:");
        if id.trim_start_matches("sha256:").starts_with(name) {
            return DiskRecord { image: id.to_owned() }.save(&folder.join(RECORD));
        }
        let tag = format!("{}{}", tag_prefix(owner), ids::new_id()?);
        DiskRecord { image: format!("{REPOSITORY}:{tag}") }.save(&folder.join(RECORD))?;
        let options = TagImageOptionsBuilder::new().repo(REPOSITORY).tag(&tag).build();
        let tagged = self
            .engine
            .api
            .tag_image(id, Some(options))
            .await
            .unless(&[NOT_FOUND])
            .doing("tag the container's image")?;
        tagged.ok_or_else(|| {
            let name = &self.project.name;
            Fault::not_found(format!(
                "The container's image has been removed from Docker. \
                Ask the user to run `dsh rebuild {name}`."
            ))
        })
    }

    pub(crate) async fn download_folder(
        &self,
        container: &str,
        folder: &str,
        path: &Path,
        most: u64,
    ) -> Result<u64> {
        let options = DownloadFromContainerOptionsBuilder::new().path(folder).build();
        let api = self.engine.api.clone().with_timeout(PATIENCE);
        let parts = api.download_from_container(container, Some(options)).map_err(std::io::Error::other);
        let mut file = File::create(path).await.about(path)?;
        let mut archive = StreamReader::new(parts).take(most);
        let size =
            tokio::io::copy_buf(&mut archive, &mut file).await.about(format!("Cannot save {folder}"))?;
        file.flush().await.about(path).map(|()| size)
    }

    /// Through FUSE the engine takes minutes to compare with the image. But there a change copies up every
    /// folder above it, and a renamed folder is copied whole, so change times lead to all of them.
    async fn changes(&self, container: &ContainerInspectResponse) -> Result<DiskChanges> {
        let created =
            container.created.as_deref().and_then(|time| chrono::DateTime::parse_from_rfc3339(time).ok());
        if let Some(created) = created.filter(|_| container.driver.as_deref() == Some("fuse-overlayfs")) {
            return Ok(DiskChanges::Since(created.timestamp_millis()));
        }
        let api = self.engine.api.clone().with_timeout(PATIENCE);
        let changes = api.container_changes(&self.spec.name).await.doing("list the container's changes")?;
        Ok(DiskChanges::Paths(changes.into_iter().flatten().map(|change| change.path).collect()))
    }

    /// Fails unless the disk could be loaded.
    async fn check_disk(&self, folder: &Path) -> Result<()> {
        let image = image_in(folder)?;
        self.project.binds()?;
        if !self.engine.has_image(&image).await? {
            Err(Fault::not_found(format!("The checkpoint's image, {image}, has been removed from Docker."))
                .with_code(Code::DiskUnusable, ""))
        } else if self.spec.isolation.profile == Profile::Strict && folder.join(CHANGES).exists() {
            Err(Fault::unsupported("The checkpoint is from before the project's disk was made read-only.")
                .with_code(Code::DiskUnusable, ""))
        } else {
            Ok(())
        }
    }

    pub fn stage_disk(&self, folder: &Path) -> Result<()> {
        let staged = self.staged_disk().with_extension("new");
        let _ = fs::remove_dir_all(&staged);
        fs::create_dir(&staged).about(&staged)?;
        let own = [RECORD, HOME].into_iter().chain(folder.join(CHANGES).exists().then_some(CHANGES));
        for name in own.map(str::to_owned).chain(crate::service_data::archives_in(folder)) {
            fs::hard_link(folder.join(&name), staged.join(&name)).about(folder.join(&name))?;
        }
        self.unstage_disk()?;
        fs::rename(staged, self.staged_disk()).about(self.staged_disk())
    }

    /// By a rename first, so that no kill leaves half of it staged.
    fn unstage_disk(&self) -> Result<()> {
        let staged = self.staged_disk();
        let done = self.staged_disk().with_extension("done");
        let _ = fs::remove_dir_all(&done);
        if staged.exists() {
            fs::rename(&staged, &done).and_then(|()| fs::remove_dir_all(&done)).about(staged)
        } else {
            Ok(())
        }
    }

    /// For a rebuild. The home folder and the services' data outlast one, and a new fork has them nowhere else.
    pub(crate) async fn give_up_staged_disk(&self) -> Result<()> {
        let folder = self.staged_disk();
        self.stage_data(&folder, false).await?;
        if folder.join(HOME).exists() {
            let _ = fs::remove_file(self.home_to_load());
            fs::hard_link(folder.join(HOME), self.home_to_load()).about(self.home_to_load())?;
        }
        self.unstage_disk()
    }

    pub(crate) fn staged_disk(&self) -> PathBuf {
        self.project.folder().join(STAGED_DISK)
    }

    /// The staged disk stays until the end, so a load that is cut off is done again.
    pub(crate) async fn load_staged_disk(&self) -> Result<()> {
        let folder = self.staged_disk();
        let [home_volume, _] = self.spec.volumes();
        if !folder.exists() {
            return Ok(());
        }
        self.check_disk(&folder).await?;
        self.remove_services().await?;
        self.stage_data(&folder, false).await?;
        if self.container_here().await?.is_some() {
            self.remove_container(&self.spec.name).await?;
        }
        self.remove_container(&self.preparer_name()).await?;
        self.remove_volume(&home_volume).await?;
        self.create(&image_in(&folder)?).await?;
        let _ = fs::remove_file(self.home_to_load());
        self.load_home(open(&folder.join(HOME))?).await?;
        if let Ok(changes) = File::open(folder.join(CHANGES)).await {
            self.install_helper(self.spec.isolation.clone()).await?;
            self.engine.api.start_container(&self.spec.name, None).await.doing("start the container")?;
            let load = self.engine.pipe(
                &self.spec.name,
                &[HELPER_PATH, "load-disk"],
                changes,
                tokio::io::sink(),
                u64::MAX,
            );
            let doing = format!("load the saved disk (`dsh rebuild {}` gives up on it)", self.project.name);
            load.await.map_err(|fault| while_doing(&doing, fault))?;
        }
        self.unstage_disk()
    }

    pub(crate) async fn upload_folder(
        &self,
        container: &str,
        mut file: fs::File,
        folder: &str,
    ) -> Result<()> {
        let mut place = Path::new(folder).parent().and_then(Path::to_str).unwrap_or("/");
        if self.engine.is_podman {
            // In a stopped container it would write beneath a volume, unless the place itself is in it.
            place = folder;
            let scratch = tempfile::tempfile_in(self.project.folder()).about(self.project.folder())?;
            file = blocking(move || archives::without_top_folder(file, scratch).about("An archive")).await?;
        }
        let options = UploadToContainerOptionsBuilder::new().path(place).build();
        let body = bollard::body_try_stream(ReaderStream::with_capacity(File::from_std(file), BUFFER));
        let api = self.engine.api.clone().with_timeout(PATIENCE);
        api.upload_to_container(container, Some(options), body).await.doing(&format!("restore {folder}"))
    }

    /// An image, and not the disk's changes, so that a project starts on it as fast as on any other.
    pub(crate) async fn save_setup(&self, folder: &Path, key: &str) -> Result<String> {
        self.save_home(&folder.join(HOME), u64::MAX).await?;
        self.save_data(folder, u64::MAX).await?;
        self.stop().await?;
        let tag = format!("{}-{}", self.project.data.id(), &key[..16]);
        let options =
            CommitContainerOptionsBuilder::new().container(&self.spec.name).repo(SET_UP).tag(&tag).build();
        let api = self.engine.api.clone().with_timeout(PATIENCE);
        api.commit_container(options, ContainerConfig::default()).await.doing("keep the set-up's disk")?;
        Ok(format!("{SET_UP}:{tag}"))
    }

    /// From the kept set-up, if there is one, and else from the settings' image.
    pub(crate) async fn create_afresh(&self) -> Result<()> {
        let setup = Setup::of(&self.project)?.unwrap_or_default();
        let image = setup.image.as_deref().unwrap_or(self.project.settings.image());
        let pending = setup.pending_folder(&self.project);
        let [home_volume, _] = self.spec.volumes();
        let is_home_in_use =
            pending.is_some() && (self.home_to_load().exists() || self.has_volume(&home_volume).await?);
        self.create(image).await?;
        let load = async {
            self.load_waiting_home().await?;
            let Some(folder) = pending else { return Ok(()) };
            self.stage_data(&folder, true).await?;
            let home = open(&folder.join(HOME))?;
            let former = setup.applied.as_ref().map(|key| Setup::folder(&self.project, key));
            if is_home_in_use {
                self.update_home(home, former.as_deref()).await
            } else {
                self.load_home(home).await
            }
        };
        match load.await {
            Err(fault) => self.remove_container(&self.spec.name).await.and(Err(fault)),
            Ok(()) => Ok(()),
        }
    }

    /// The project's tags, and then the nameless images that format 1 left under them.
    pub(crate) async fn remove_disk_images(&self) -> Result<()> {
        let list = async |filter: &str, values: Vec<String>| {
            let options = ListImagesOptionsBuilder::new().filters(&HashMap::from([(filter, values)])).build();
            self.engine.api.list_images(Some(options)).await.doing("list images")
        };
        let prefix = format!("{REPOSITORY}:{}", tag_prefix(&self.project));
        let tags = list("reference", vec![format!("{prefix}*")])
            .await?
            .into_iter()
            .flat_map(|image| image.repo_tags);
        for tag in tags.filter(|tag| tag.contains(&prefix)).collect::<Vec<_>>() {
            self.engine.remove_image(&tag).await?;
        }
        let labels = self.spec.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        for image in list("label", labels).await? {
            if image.repo_tags.iter().all(|tag| tag.starts_with("<none>")) {
                self.engine.remove_image(&image.id).await?;
            }
        }
        Ok(())
    }
}

impl Engine {
    /// An image with another name only loses this one. Otherwise it stays while a container needs it.
    async fn remove_image(&self, image: &str) -> Result<()> {
        let removed = self.api.remove_image(image, None::<RemoveImageOptions>, None).await;
        removed.unless(&[NOT_FOUND, CONFLICT]).doing("remove an image").map(drop)
    }
}

/// Removes the tag of the disk in this folder, if it is a container's.
pub async fn forget_disk(folder: &Path) -> Result<()> {
    match image_in(folder) {
        Ok(image) if image.starts_with(REPOSITORY) => Engine::connect().await?.remove_image(&image).await,
        _ => Ok(()),
    }
}

pub fn open(archive: &Path) -> Result<fs::File> {
    fs::File::open(archive).about(archive)
}

fn tag_prefix(owner: &Project) -> String {
    format!("{}-{}-", owner.data.id(), owner.record.id)
}

fn image_in(folder: &Path) -> Result<String> {
    let missing = || Fault::not_found("The checkpoint's disk is missing.").with_code(Code::DiskUnusable, "");
    Ok(DiskRecord::load(&folder.join(RECORD))?.ok_or_else(missing)?.image)
}

fn while_doing(doing: &str, fault: Fault) -> Fault {
    Fault { message: format!("Cannot {doing}: {fault}"), ..fault }
}
