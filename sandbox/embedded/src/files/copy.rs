//! `dsh cp`. An archive is made from real files and unpacks into them, so a copy passes through a
//! temporary folder.

use std::io;
use std::sync::Arc;

use dsh_protocol::files::{Kind, Pack, Packing, Unpack};
use dsh_protocol::mux::Channel;
use dsh_protocol::{Fault, archive, message};
use dsh_sandbox::file_system::Folder;
use tempfile::TempDir;
use tokio_util::io::SyncIoBridge;

use super::{Files, fault};
use crate::limits::{Access, Limits};
use crate::paths::{join, parent};
use crate::tree::{Last, Tree};

const ITEM: &str = "item";

impl Files {
    pub async fn pack(self: &Arc<Self>, Pack { path }: Pack, mut channel: Channel) -> io::Result<()> {
        let stage = move |files: &Self| {
            files.about(&path, |tree| {
                let (folder, stage) = files.stage()?;
                let (path, _) = tree.find(&path, Last::Follow, Access::Read)?;
                Ok((folder, tree.copy_all(&path, &stage, ITEM)?))
            })
        };
        let staged = self.run(stage).await;
        message::write(&mut channel, &staged.as_ref().map(|(_, size)| Packing { size: *size })).await?;
        if let Ok((folder, _)) = staged {
            // A failure travels inside the archive.
            let _ =
                self.run(move |_| archive::pack(&folder.path().join(ITEM), SyncIoBridge::new(channel))).await;
        }
        Ok(())
    }

    pub async fn unpack(self: &Arc<Self>, Unpack { path, name }: Unpack, channel: Channel) -> io::Result<()> {
        let (from, mut to) = channel.into_inner();
        message::write(&mut to, &Ok::<(), Fault>(())).await?;
        let unpack = move |files: &Self| {
            let (folder, stage) = files.stage().map_err(|error| fault(&path, &error))?;
            archive::unpack(SyncIoBridge::new(from), folder.path(), ITEM)?;
            let land = |tree: &Tree| {
                let there = tree.locate(&path, Last::Follow, Access::Look)?;
                let is_folder =
                    path.ends_with('/') || there.node.is_some_and(|node| node.kind == Kind::Folder);
                let target = if is_folder { join(&there.path, &name) } else { there.path };
                tree.make_folder(parent(&target), true)?;
                let size = stage.copy_all(ITEM, tree, &target)?;
                tree.flush().map(|()| size)
            };
            files.changing(land).map_err(|error| fault(&path, &error))
        };
        message::write(&mut to, &self.run(unpack).await).await
    }

    fn stage(&self) -> io::Result<(TempDir, Tree)> {
        let folder = tempfile::Builder::new().prefix("copy-").tempdir_in(&self.folder)?;
        let tree = Tree::new(Box::new(Folder::open(folder.path())?));
        tree.set_limits(Limits { max_file_size: Some(bytesize::ByteSize(u64::MAX)), ..Limits::default() });
        Ok((folder, tree))
    }
}
