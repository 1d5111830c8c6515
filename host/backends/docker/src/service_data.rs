//! Services' data: a volume for each folder, and in a saved disk an archive for each volume.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use bollard::models::{Mount, MountType, MountVolumeOptions, VolumeCreateRequest};
use dsh_base::files::{self, About};
use dsh_base::{Result, blocking, ids};

use crate::engine::Answer;
use crate::sandbox::Container;
use crate::{disk, spec};

/// The start of an archive's name.
const PREFIX: &str = "service.";

/// In the project's folder. Each archive there takes its volume's place when the service next starts.
const TO_LOAD: &str = "services-to-load";

/// Of a volume, after the container's name, and of its archive.
fn data_name(service: &str, folder: &str) -> String {
    format!("{PREFIX}{service}.{}", &ids::digest(folder.as_bytes())[..8])
}

pub fn archives_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let names = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|it| it.file_name().into_string().ok());
    names.filter(|name| name.starts_with(PREFIX))
}

impl Container {
    fn to_load(&self) -> PathBuf {
        self.project.folder().join(TO_LOAD)
    }

    pub(crate) fn has_data_to_load(&self, service: &str) -> bool {
        archives_in(&self.to_load())
            .any(|name| name.rsplit_once('.').is_some_and(|(start, _)| start == format!("{PREFIX}{service}")))
    }

    /// A new volume starts with what the image has there, and one that is to be loaded starts empty.
    pub(crate) async fn data_volume(
        &self,
        service: &str,
        folder: &str,
        labels: &HashMap<String, String>,
    ) -> Result<Mount> {
        let name = data_name(service, folder);
        let volume = format!("{}.{name}", self.spec.name);
        let is_loaded = self.to_load().join(name).exists();
        if is_loaded {
            self.remove_volume(&volume).await?;
        }
        let request = VolumeCreateRequest {
            name: Some(volume.clone()),
            labels: Some(labels.clone()),
            ..Default::default()
        };
        self.engine.api.create_volume(request).await.doing("create a volume")?;
        let volume_options = Some(MountVolumeOptions { no_copy: Some(is_loaded), ..Default::default() });
        Ok(Mount { volume_options, ..spec::mount(MountType::VOLUME, volume, folder.to_owned(), false) })
    }

    /// The archives stay until the end, so a load that is cut off is done again.
    pub(crate) async fn load_data(&self, service: &str, folders: &BTreeSet<String>) -> Result<()> {
        let archives = folders.iter().map(|folder| (folder, self.to_load().join(data_name(service, folder))));
        let archives: Vec<_> = archives.filter(|(_, archive)| archive.exists()).collect();
        for (folder, archive) in &archives {
            self.upload_folder(&self.service_name(service), disk::open(archive)?, folder).await?;
        }
        archives.iter().try_for_each(|(_, archive)| fs::remove_file(archive).about(archive))
    }

    /// From a saved disk. With `only_new`, a service that has data keeps it.
    pub(crate) async fn stage_data(&self, folder: &Path, only_new: bool) -> Result<()> {
        for name in archives_in(folder) {
            let staged = self.to_load().join(&name);
            if !only_new
                || !(staged.exists() || self.has_volume(&format!("{}.{name}", self.spec.name)).await?)
            {
                let _ = fs::remove_file(&staged);
                fs::create_dir_all(self.to_load())
                    .and_then(|()| fs::hard_link(folder.join(&name), &staged))
                    .about(staged)?;
            }
        }
        Ok(())
    }

    /// Each service holds still meanwhile, so its data is as after a power cut, which databases are made to survive.
    /// Returns the bytes, and stops at `most`.
    pub(crate) async fn save_data(&self, folder: &Path, most: u64) -> Result<u64> {
        let mut total = 0;
        for name in archives_in(&self.to_load()) {
            fs::hard_link(self.to_load().join(&name), folder.join(&name)).about(folder.join(&name))?;
        }
        // One that waits for another has data from before a rebuild, and no container to reach that by.
        let waiting = self
            .project
            .settings
            .services
            .iter()
            .filter(|(_, it)| it.image.is_some() && !it.after.is_empty());
        for (service, _) in waiting {
            if self.service_container(service).await?.is_none() {
                self.ready_service(service).await?;
            }
        }
        for service in self.services_here().await? {
            let lock = self.services_lock();
            let _not_unpaused = blocking(move || files::lock(&lock)).await?;
            let Some(container) = self.service_container(&service).await? else { continue };
            let name = self.service_name(&service);
            let is_running = container
                .state
                .is_some_and(|state| state.running == Some(true) && state.paused != Some(true));
            // An engine with no freezer cannot pause. The keeper starts the service again.
            if is_running && self.engine.api.pause_container(&name).await.is_err() {
                self.stop_service(&name).await?;
            }
            let mounts = container.mounts.into_iter().flatten();
            let volumes =
                mounts.filter(|it| it.name.as_ref().is_some_and(|name| name.starts_with(&self.spec.name)));
            let save = async {
                for target in volumes.filter_map(|it| it.destination) {
                    let archive = folder.join(data_name(&service, &target));
                    if !archive.exists() {
                        total += self.download_folder(&name, &target, &archive, most - total).await?;
                    }
                }
                Result::Ok(())
            };
            let saved: Result<()> = save.await;
            let _ = self.engine.api.unpause_container(&name).await;
            saved?;
        }
        Ok(total)
    }
}
