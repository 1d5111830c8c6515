//! Restores: the workspace's part is history's, and a whole one also ends the tasks and loads the sandbox's disk.

use dsh_base::{Code, Fault, Result, text};
use dsh_database::{Author, Cause, Checkpoint, Origin};
use dsh_history::{Restoration, RestoreRequest};
use dsh_protocol::process::Running;
use dsh_protocol::sandbox::EndTasks;

use crate::changes::HistoryLock;
use crate::link::Connection;
use crate::process::Process;
use crate::{hosted, services};

/// The checkpoint whose restore was last refused because the present disk could not be saved, or 0.
const NO_WAY_BACK_MARK: &str = "no way back";

impl Process {
    pub(crate) async fn restore(&self, author: Author, request: RestoreRequest) -> Result<Restoration> {
        let (_alone, connection) = self.begin_undoing().await?;
        let checkpoint = self.database.checkpoint(&request.checkpoint)?;
        let request = RestoreRequest { checkpoint: checkpoint.id(), ..request };
        let cause = Cause {
            origin: Origin::Restore,
            ..Cause::of(author, &format!("restore of {}", checkpoint.id()))
        };
        let is_whole = checkpoint.position.is_some() && request.paths.is_empty();

        let target = checkpoint.clone();
        let locked = self.recorder.save_and_lock(&connection).await;
        let locked = locked.save_after(&connection, move |history| history.doubt_paths_of(&target)).await?;
        if request.dry_run {
            let preview = locked.work(move |history| history.preview(&request, is_whole)).await.1?;
            Ok(Restoration { whole: is_whole, ..preview })
        } else if is_whole {
            let restored = self.restore_whole(locked, &connection, checkpoint, request, cause).await;
            self.tidy_disks().await;
            restored
        } else {
            locked.work(move |history| history.restore(&request, &cause, None)).await.1
        }
    }

    async fn restore_whole(
        &self,
        locked: HistoryLock,
        connection: &Connection,
        checkpoint: Checkpoint,
        request: RestoreRequest,
        cause: Cause,
    ) -> Result<Restoration> {
        let project = self.project.reopen()?;
        let target = Some(checkpoint.number);
        connection
            .disk(&project)
            .await?
            .check(&dsh_history::disk_folder(&project, checkpoint.number))
            .await?;
        let asked = request.clone();
        let (mut locked, preview) = locked.work(move |history| history.preview(&asked, true)).await;
        let preview = preview?;
        preview.check_doubt(&request)?;
        // Whoever confirms a list of files has not agreed to lose the disk.
        let was_told = self.database.mark(NO_WAY_BACK_MARK)? == target;
        let may_lose_disk = request.confirm && (preview.doubtful.is_empty() || was_told);
        // Until they have been ended, so that the way back is to one moment.
        let paused = services::pause_commands(connection).await;
        // A disk that is too full to save must not be beyond a restore.
        let present_disk = match self.stage_disk(&mut locked, connection, target).await {
            Err(fault) if !may_lose_disk => {
                self.database.set_mark(NO_WAY_BACK_MARK, checkpoint.number)?;
                let message = format!("Nothing was restored, since it could not be taken back. {fault}");
                return Err(Fault { message, ..fault }.with_code(Code::NoWayBack, ""));
            }
            staged => staged.ok(),
        };
        self.database.set_mark(NO_WAY_BACK_MARK, 0)?;
        drop(locked);

        let mut running = connection.call(Running {}).await?;
        running.retain(|task| !hosted::is_server(task));
        connection
            .call(EndTasks { reason: format!("The project was restored to {}.", checkpoint.id()) })
            .await?;
        drop(paused);
        self.settle_tasks(connection).await?;

        let mut locked = self.recorder.save_and_lock(connection).await;
        match present_disk {
            Some(disk) => {
                let label = format!("before the {}", cause.label);
                (locked, _) =
                    self.add_checkpoint(locked, disk, label, Some(cause.key.clone()), target).await?;
            }
            None => self
                .database
                .post_notice("disk", "The disk and home folder from before this restore are not saved.")?,
        }
        let (locked, restored) = locked.work(move |history| history.restore(&request, &cause, target)).await;
        let restoration = restored?;
        let way_back = restoration
            .undo
            .iter()
            .map(|undo| format!(" To go back: checkpoint_id={undo}"))
            .collect::<String>();
        let half_done = |fault: Fault| Fault {
            message: format!("The workspace was restored, but not the disk: {fault}{way_back}"),
            ..fault
        };
        self.load_disk(connection).await.map_err(half_done)?;
        self.services.expect_anew();
        locked.work(|history| history.prune()).await.1?;
        // The reply names them itself.
        running.iter().try_for_each(|task| self.database.withdraw_task_notice(task))?;
        let ended_tasks = running.into_iter().map(|task| (task.id, text::glimpse(&task.command))).collect();
        Ok(Restoration { whole: true, ended_tasks, ..restoration })
    }

    /// Ends a restore during which the last keeper was killed, before anything else sees its half.
    pub(crate) async fn finish_restore(&self, connection: &Connection) {
        let _alone = self.undoing.lock().await;
        let finish = async {
            if self.database.unfinished_restore()?.is_some() {
                self.recorder.save_and_lock(connection).await.history()?;
            }
            self.load_disk(connection).await
        };
        if let Err(fault) = finish.await {
            let notice = format!("A restore was cut off, and could not be finished. Restore again. {fault}");
            let _ = self.database.post_notice("restore", &notice);
        }
    }

    /// The one that the journal names, if any. It gets one try that ends, so that a bad disk does not block the
    /// project.
    async fn load_disk(&self, connection: &Connection) -> Result<()> {
        let Some(number) = self.database.disk_to_load()? else { return Ok(()) };
        let load = async {
            let project = self.project.reopen()?;
            let disk = connection.disk(&project).await?;
            let life_cycle = self.link.life_cycle.lock().await;
            disk.load(&dsh_history::disk_folder(&project, number)).await?;
            drop(life_cycle);
            self.link.connection(true).await.map(drop)
        };
        load.await.and(self.database.forget_disk_to_load())
    }
}
