//! Whole checkpoints, restores and forks: the workspace's history together with the sandbox's disk.

use std::fs;
use std::path::{Path, PathBuf};

use dsh_protocol::process::Running;
use dsh_protocol::sandbox::EndTasks;

use super::disk::Disk;
use super::link::Helper;
use super::packs;
use super::process::Process;
use super::witness::Turn;
use crate::backend::{docker, kubernetes};
use crate::data::make_private;
use crate::database::{Author, Cause, Checkpoint};
use crate::history::{self, Restoration};
use crate::project::{Blueprint, Draft, Project};
use crate::settings::BackendKind::Kubernetes;
use crate::stored::About;
use crate::{Fault, Result, text};

impl Process {
    pub(super) async fn checkpoint(&self, helper: &Helper, label: String) -> Result<Checkpoint> {
        let turn = self.witness.turn(helper).await.save_thoroughly(helper).await;
        let (turn, made) = self.add_checkpoint(turn, helper, &label, None).await?;
        turn.work(|history| history.prune()).await.1.map(|()| made)
    }

    async fn add_checkpoint(
        &self,
        mut turn: Turn,
        helper: &Helper,
        label: &str,
        key: Option<&str>,
    ) -> Result<(Turn, Checkpoint)> {
        let project = turn.history()?.project.clone();
        let disks = history::disks_folder(&project);
        make_private(&disks)?;
        let staged = tempfile::tempdir_in(&disks).about(&disks)?;
        let disk = Disk::of(&project, helper).await?;
        let bytes = disk.save(&project, staged.path()).await?;
        disk.tell_of_gaps(&self.database)?;
        let name_disk = |number| {
            let folder = history::disk_folder(&project, number);
            let _ = fs::remove_dir_all(&folder);
            fs::rename(staged.path(), &folder).about(folder)
        };
        Ok((turn, self.database.add_whole_checkpoint(label, key, bytes, name_disk)?))
    }

    pub(super) async fn restore(
        &self,
        helper: &Helper,
        author: Author,
        name: String,
        paths: Vec<String>,
    ) -> Result<Restoration> {
        let checkpoint = self.database.checkpoint(&name)?;
        let cause = Cause::of(author, &format!("restore of {}", checkpoint.id()));
        if checkpoint.position.is_some() && paths.is_empty() {
            return self.restore_whole(helper, checkpoint, cause).await;
        }
        let turn = self.witness.turn(helper).await.save_thoroughly(helper).await;
        self.restore_files(turn, helper, checkpoint, paths, cause).await.map(|(_, restoration)| restoration)
    }

    async fn restore_files(
        &self,
        turn: Turn,
        helper: &Helper,
        checkpoint: Checkpoint,
        paths: Vec<String>,
        cause: Cause,
    ) -> Result<(Turn, Restoration)> {
        let (turn, restored) = turn
            .work(move |history| {
                // Saving may have pruned it.
                let plan = history.plan(&history.database.checkpoint(&checkpoint.id())?, &paths)?;
                Ok((plan.paths(), history.carry_out(plan)))
            })
            .await;
        let ((touched, mut restoration), key) = (restored?, cause.key.clone());
        let turn = turn.save_as(helper, cause, move |path| touched.contains(path)).await;
        restoration.undo = self.database.checkpoint_with_key(&key)?.map(|undo| undo.id());
        Ok((turn, restoration))
    }

    async fn restore_whole(
        &self,
        helper: &Helper,
        checkpoint: Checkpoint,
        cause: Cause,
    ) -> Result<Restoration> {
        let project = self.project.reopen()?;
        let (disk, saved) =
            (Disk::of(&project, helper).await?, history::disk_folder(&project, checkpoint.number));
        disk.check(&saved).await?;
        let ended = helper
            .call(Running {})
            .await?
            .into_iter()
            .map(|task| (task.id, text::glimpse(&task.command)))
            .collect();
        helper.call(EndTasks { reason: format!("The project was restored to {}.", checkpoint.id()) }).await?;
        self.settle_tasks(helper).await?;

        let turn = self.witness.turn(helper).await.save_thoroughly(helper).await;
        let (turn, _) = self
            .add_checkpoint(turn, helper, &format!("before the {}", cause.label), Some(&cause.key))
            .await?;
        let (turn, restoration) = self.restore_files(turn, helper, checkpoint, Vec::new(), cause).await?;
        let undo = restoration.undo.clone().unwrap_or_default();
        let half_done = |fault: Fault| Fault {
            message: format!(
                "The workspace was restored, but not the disk: {fault} To go back: checkpoint_id={undo}"
            ),
            ..fault
        };
        disk.load(&saved, &self.link, helper).await.map_err(half_done)?;
        turn.work(|history| history.prune()).await.1?;
        Ok(Restoration { whole: true, ended_tasks: ended, ..restoration })
    }

    pub(super) async fn fork(&self, helper: &Helper, name: &str) -> Result<()> {
        let project = self.project.reopen()?;
        self.measure(helper).await.and_then(|()| project.check_storage(project.usage()))?;
        let draft = Project::draft(&project.data, &name.parse()?, &Blueprint::like(&project)?)?;
        if project.record.backend == Kubernetes
            && kubernetes::Sandbox::open(&draft.project).await?.has_claim().await?
        {
            return Err(kept_files(name));
        }
        let files = draft.project.files_folder().unwrap_or_else(|| draft.folder.path().join(packs::STAGED));
        // Whoever holds the folder may fill it, and remove it on failure.
        make_private(&files)?;
        let claim = fs::File::open(&files).about(&files)?;
        if claim.try_lock().is_err() || Project::exists(&project.data, &draft.project.name) {
            return Err(Fault::conflict(format!("The project `{name}` exists already, or is being made.")));
        }
        if fs::read_dir(&files).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(kept_files(name));
        }
        let disk = Disk::of(&project, helper).await?;
        let made = self.fill(helper, &disk, &draft, files.clone()).await.and_then(|()| draft.publish());
        if made.is_err() {
            let _ =
                (fs::remove_dir_all(&files), disk.forget(&draft.folder.path().join(docker::STAGED)).await);
        }
        made?.note_usage(project.usage())?;
        disk.tell_of_gaps(&self.database)
    }

    async fn fill(&self, helper: &Helper, disk: &Disk, draft: &Draft, files: PathBuf) -> Result<()> {
        let (turn, tools) = (self.witness.turn(helper).await, self.project.tools_folder());
        if let Some(name) = tools.file_name().filter(|_| tools.exists()) {
            copy_folder(&tools, &draft.folder.path().join(name)).about(&tools)?;
        }
        let on_host = matches!(disk, Disk::Container(_)).then(|| files.clone());
        let (_turn, copied) = match on_host {
            Some(workspace) => turn.work(move |history| history.copy_to(&workspace)).await,
            None => (turn, Ok(())),
        };
        copied?;
        disk.copy_to(draft, &files).await
    }

    /// Those whose checkpoints were pruned.
    pub(super) async fn remove_dropped_disks(&self, helper: &Helper) -> Result<()> {
        for folder in fs::read_dir(history::disks_folder(&self.project)).into_iter().flatten().flatten() {
            let Ok(number) = folder.file_name().to_string_lossy().parse::<i64>() else { continue };
            if self
                .database
                .checkpoint(&format!("c{number}"))
                .is_err_and(|fault| fault.kind == crate::FaultKind::NotFound)
            {
                Disk::of(&self.project, helper).await?.forget(&folder.path()).await?;
                fs::remove_dir_all(folder.path()).about(folder.path())?;
            }
        }
        Ok(())
    }
}

fn kept_files(name: &str) -> Fault {
    Fault::conflict(format!("The files of an earlier project `{name}` are still kept. Choose another name."))
}

/// One of dsh's own, which has no symlinks.
fn copy_folder(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let (path, copy) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
        if path.is_dir() { copy_folder(&path, &copy)? } else { _ = fs::copy(path, copy)? }
    }
    Ok(())
}
