//! Making and dropping whole checkpoints: a position in the workspace's history, together with the sandbox's disk.

use std::fs;
use std::path::PathBuf;

use bytesize::ByteSize;
use dsh_backend::Disk;
use dsh_base::files::About;
use dsh_base::{Fault, FaultKind, Result, ids};
use dsh_data::make_private;
use dsh_database::Checkpoint;
use dsh_history::History;
use tokio::sync::MutexGuard;

use crate::changes::HistoryLock;
use crate::link::{self, Connection};
use crate::process::Process;
use crate::services;

/// How often a checkpoint tries to catch all files at rest.
const ATTEMPTS: usize = 10;

/// A saved disk that no checkpoint has yet. Housekeeping removes it if none ever does.
pub(crate) struct StagedDisk {
    folder: PathBuf,
    bytes: u64,
}

impl Process {
    /// Waits for any other checkpoint, restore or fork, which may replace the connection.
    pub(crate) async fn begin_undoing(&self) -> Result<(MutexGuard<'_, ()>, Connection)> {
        let alone = self.undoing.lock().await;
        if self.link.closing.is_cancelled() {
            return Err(link::stopped());
        }
        Ok((alone, self.link.connection(false).await?))
    }

    pub(crate) async fn checkpoint(&self, label: String) -> Result<Checkpoint> {
        let (_alone, connection) = self.begin_undoing().await?;
        let mut locked = self.recorder.save_and_lock(&connection).await;
        let _paused = services::pause_commands(&connection).await;
        let not_made = |fault: Fault| Fault { message: format!("No checkpoint was made. {fault}"), ..fault };
        let disk = self.stage_disk(&mut locked, &connection, None).await.map_err(not_made)?;
        let made = async {
            let locked = save_everything(locked, &connection).await.map_err(not_made)?;
            let (locked, made) = self.add_checkpoint(locked, disk, label, None, None).await?;
            locked.work(|history| history.tell_of_gaps()).await.1.map(|()| made)
        };
        let made = made.await;
        self.tidy_disks().await;
        made
    }

    /// `spared` is a checkpoint that must not give way to it.
    pub(crate) async fn stage_disk(
        &self,
        locked: &mut HistoryLock,
        connection: &Connection,
        spared: Option<i64>,
    ) -> Result<StagedDisk> {
        let history = locked.history()?;
        let project = history.project.clone();
        let room = history.room_for_disk(spared)?;
        let folder = dsh_history::disks_folder(&project).join(format!("staged-{}", ids::new_id()?));
        make_private(&folder)?;
        let disk = connection.disk(&project).await?;
        let saved = disk.save(&folder, room).await;
        if let Ok(bytes) = saved
            && bytes < room
        {
            return self.tell_of_gaps(&*disk).map(|()| StagedDisk { folder, bytes });
        }
        dsh_backend::remove_disk(&folder).await.and(saved)?;
        Err(Fault::limit(format!(
            "There is no room for the sandbox's disk and home folder: {} is left. {}",
            ByteSize(room),
            locked.history()?.how_to_make_room()?
        )))
    }

    /// Has the next reply say what a save or a copy left out.
    pub(super) fn tell_of_gaps(&self, disk: &dyn Disk) -> Result<()> {
        disk.gaps().map_or(Ok(()), |gaps| self.database.post_notice("disk", gaps))
    }

    /// With a key, it is a restore's.
    pub(crate) async fn add_checkpoint(
        &self,
        locked: HistoryLock,
        StagedDisk { folder, bytes }: StagedDisk,
        label: String,
        key: Option<String>,
        spared: Option<i64>,
    ) -> Result<(HistoryLock, Checkpoint)> {
        let add = move |history: &mut History| {
            history.make_room_for_disk(bytes, spared)?;
            let name_disk = |number| {
                let place = dsh_history::disk_folder(&history.project, number);
                fs::rename(&folder, &place).about(place)
            };
            history.sync()?;
            history.database.add_whole_checkpoint(&label, key.as_deref(), bytes, name_disk)
        };
        // A keeper that was killed may have left a disk under the number that comes next.
        self.remove_disks(|name| name.parse::<i64>().is_ok()).await?;
        let (locked, added) = locked.work(add).await;
        Ok((locked, added?))
    }

    pub(crate) async fn drop_checkpoint(&self, name: String) -> Result<Vec<String>> {
        let (_alone, connection) = self.begin_undoing().await?;
        let mut doomed = self.database.labelled(&name)?;
        if doomed.is_empty() {
            doomed.push(self.database.checkpoint(&name)?);
        }
        if let Some(single) = doomed.iter().find(|each| each.position.is_none()) {
            return Err(Fault::invalid(format!(
                "{} is one call's checkpoint, which goes by itself when room is needed. Only whole ones are dropped.",
                single.id()
            )));
        }
        let ids = doomed.iter().map(Checkpoint::id).collect();
        let locked = self.recorder.save_and_lock(&connection).await;
        locked.work(move |history| history.drop_checkpoints(&doomed.iter().collect::<Vec<_>>())).await.1?;
        self.tidy_disks().await;
        Ok(ids)
    }

    /// What fails here is left to housekeeping.
    pub(crate) async fn tidy_disks(&self) {
        if let Err(fault) = self.remove_dropped_disks().await {
            tracing::warn!("{fault}");
        }
    }

    /// Those that no checkpoint has. None may be in the making.
    pub(crate) async fn remove_dropped_disks(&self) -> Result<()> {
        self.remove_disks(|_| true).await
    }

    async fn remove_disks(&self, picks: impl Fn(&str) -> bool) -> Result<()> {
        for folder in fs::read_dir(dsh_history::disks_folder(&self.project)).into_iter().flatten().flatten() {
            let name = folder.file_name().to_string_lossy().into_owned();
            let is_unowned = match self.database.checkpoint(&format!("c{name}")) {
                Ok(owner) => owner.position.is_none(),
                Err(fault) => fault.kind == FaultKind::NotFound,
            };
            if is_unowned && picks(&name) {
                dsh_backend::remove_disk(&folder.path()).await?;
            }
        }
        Ok(())
    }
}

/// Trusts no watcher, and leaves out no file for its size.
async fn save_everything(locked: HistoryLock, connection: &Connection) -> Result<HistoryLock> {
    let doubt = |history: &mut History| {
        history.doubt_everything();
        Ok(())
    };
    let mut locked = locked.save_after(connection, doubt).await?;
    let mut attempts = 1..;
    loop {
        let unsettled;
        (locked, unsettled) = locked
            .save_after(connection, History::insist_on_everything)
            .await?
            .work(History::find_unsettled)
            .await;
        match unsettled? {
            None => return Ok(locked),
            Some(path) if attempts.next() >= Some(ATTEMPTS) => {
                return Err(Fault::conflict(format!(
                    "A program keeps writing to {path}, so a copy might not be sound. Stop it or let it rest, \
                     and try again."
                )));
            }
            Some(_) => {}
        }
    }
}
