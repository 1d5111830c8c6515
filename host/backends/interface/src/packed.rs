//! A disk that is some folders, saved and loaded through the helper. Each is kept as the archive in
//! which it travelled, so the host never unpacks one.

use std::path::Path;

use async_trait::async_trait;
use dsh_base::files::About;
use dsh_base::{Fault, Result, blocking};
use dsh_data::make_private;
use dsh_project::{Draft, Project};
use dsh_protocol::files::{Pack, Unpack, Unpacked};
use dsh_protocol::{HOME_DIR, WORKSPACE_DIR, archive, message};
use dsh_sandbox::file_system;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Disk, Helper};

/// In the project's folder: the archives that a fork starts with.
const STAGED: &str = "packs-to-load";

/// A file's name, and the folder that it holds.
pub type PackedFolder = (&'static str, &'static str);
pub const HOME: PackedFolder = ("home.pack", HOME_DIR);
pub const WORKSPACE: PackedFolder = ("workspace.pack", WORKSPACE_DIR);

pub struct PackedFolders {
    pub helper: Helper,
    /// Those of a whole checkpoint, and those of a fork.
    pub saved: &'static [PackedFolder],
    pub forked: &'static [PackedFolder],
    pub gaps: Option<&'static str>,
}

#[async_trait]
impl Disk for PackedFolders {
    async fn save(&self, folder: &Path, most: u64) -> Result<u64> {
        save_all(&self.helper, self.saved, folder, most).await
    }

    async fn load(&self, folder: &Path) -> Result<()> {
        load_all(&self.helper, self.saved, folder).await
    }

    async fn copy_to(&self, fork: &Draft, most: u64) -> Result<u64> {
        let staged = fork.folder.path().join(STAGED);
        make_private(&staged)?;
        save_all(&self.helper, self.forked, &staged, most).await
    }

    fn gaps(&self) -> Option<&'static str> {
        self.gaps
    }
}

async fn save_all(helper: &Helper, places: &[PackedFolder], folder: &Path, most: u64) -> Result<u64> {
    let mut total = 0;
    for place in places {
        total += save(helper, *place, folder, most - total).await?;
    }
    Ok(total)
}

async fn load_all(helper: &Helper, places: &[PackedFolder], folder: &Path) -> Result<()> {
    for place in places {
        load(helper, *place, folder).await?;
    }
    Ok(())
}

/// Returns the archive's size. One of `most` bytes or more is cut short.
async fn save(helper: &Helper, (name, path): PackedFolder, folder: &Path, most: u64) -> Result<u64> {
    let (_, channel) = helper.open(Pack { path: path.to_owned() }).await?;
    let target = folder.join(name);
    let mut file = File::create(&target).await.about(&target)?;
    let size = tokio::io::copy(&mut channel.take(most), &mut file).await.about(&target)?;
    file.flush().await.about(&target)?;
    if size >= most {
        return Ok(size);
    }
    blocking(move || archive::check(std::fs::File::open(&target).about(&target)?)).await.map(|()| size)
}

/// Puts the archive in place of all that the folder holds.
async fn load(helper: &Helper, (name, path): PackedFolder, folder: &Path) -> Result<()> {
    let source = folder.join(name);
    let cleared = helper.clone();
    let mut file = File::open(&source).await.about(&source)?;
    blocking(move || file_system::clear_below(&cleared.follow(path)?, Path::new(""))).await?;
    let ((), mut channel) = helper.open(Unpack { path: path.to_owned(), name: ".".to_owned() }).await?;
    tokio::io::copy(&mut file, &mut channel).await.about(&source)?;
    let unpacked = message::read::<Unpacked>(&mut channel).await;
    unpacked.map_err(|_| Fault::interrupted("The sandbox's helper did not answer."))?.map(drop)
}

/// They stay until the end, so a load that is cut off is done again.
pub async fn load_staged(helper: &Helper, project: &Project, forked: &[PackedFolder]) -> Result<()> {
    let staged = project.folder().join(STAGED);
    if !staged.exists() {
        return Ok(());
    }
    load_all(helper, forked, &staged).await?;
    let loaded = staged.with_extension("done");
    std::fs::rename(&staged, &loaded).and_then(|()| std::fs::remove_dir_all(&loaded)).about(staged)
}
