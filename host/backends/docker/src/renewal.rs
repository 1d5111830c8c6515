//! A container's mounts are fixed, and the person's repositories come and go. So when they have changed, the container
//! is made anew, with the disk and home folder that it had.

use std::fs;
use std::path::{Path, PathBuf};

use bollard::models::ContainerInspectResponse;
use dsh_backend::Sandbox;
use dsh_base::Result;
use dsh_base::files::About;
use dsh_data::make_private;
use dsh_git::Guard;
use dsh_project::Bind;

use crate::engine::Answer;
use crate::sandbox::Container;
use crate::spec;

impl Container {
    pub(crate) fn guards(&self) -> Result<Vec<Bind>> {
        Guard::of(&self.project)?.unwrap_or_default().mounts(&self.project)
    }

    pub(crate) fn has_guards(&self, container: &ContainerInspectResponse) -> Result<bool> {
        Ok(spec::label(container, spec::GUARDS_LABEL) == spec::digest_of_guards(&self.guards()?).as_ref())
    }

    /// Stages the disk of a stopped container that has other guards than it should.
    pub(crate) async fn renew_for_guards(&self) -> Result<()> {
        let container = self.container_here().await?.filter(|_| !self.staged_disk().exists());
        let Some(container) = container.filter(|container| self.spec.describes(container)) else {
            return Ok(());
        };
        if self.has_guards(&container)? {
            return Ok(());
        }
        let folder = self.project.folder().join("disk-to-renew");
        let _ = fs::remove_dir_all(&folder);
        make_private(&folder)?;
        let stand_ins = self.stand_in_for_what_is_gone(&container).await?;
        let save = async {
            self.check_binds(&container).await?;
            let isolation = spec::isolation_of(&container);
            if !isolation.closed {
                self.engine.rejoin_network(&self.spec.name, &container).await?;
            }
            self.install_helper(isolation).await?;
            self.engine.api.start_container(&self.spec.name, None).await.doing("start the container")?;
            self.save_disk(&folder, &self.project, u64::MAX).await
        };
        let saved = save.await;
        let stopped = self.stop().await;
        for path in stand_ins.iter().rev() {
            let _ = fs::remove_dir(path);
        }
        saved.and(stopped)?;
        self.stage_disk(&folder)?;
        fs::remove_dir_all(&folder).about(folder)
    }

    /// Only a running container can save its disk, and it starts only with all its mounts. Returns what was made.
    async fn stand_in_for_what_is_gone(&self, container: &ContainerInspectResponse) -> Result<Vec<PathBuf>> {
        let paths = self.engine.paths().await?;
        let binds = self.project.binds()?;
        let mut wanted = Vec::new();
        for (source, target) in spec::binds_of(container) {
            wanted.extend(paths.for_dsh(Path::new(&source)));
            // The engine would make the place too, as root.
            let place =
                |bind: &Bind| Some(bind.source.join(Path::new(&target).strip_prefix(&bind.target).ok()?));
            wanted.extend(
                binds.iter().filter(|bind| !bind.read_only && bind.source.is_dir()).filter_map(place),
            );
        }
        let mut made = Vec::new();
        for path in wanted.iter().filter(|path| dsh_project::resolve(path) == **path) {
            let missing: Vec<_> = path.ancestors().take_while(|it| it.symlink_metadata().is_err()).collect();
            for path in missing.into_iter().rev() {
                fs::create_dir(path).about(path)?;
                made.push(path.to_owned());
            }
        }
        Ok(made)
    }
}
