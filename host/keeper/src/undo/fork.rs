//! Copying a project. All of the copy is made under names that nobody looks for, and one rename publishes it.

use std::fs;
use std::path::Path;

use bytesize::ByteSize;
use dsh_backend::Disk;
use dsh_base::files::{self, About};
use dsh_base::{Fault, Result};
use dsh_database::Cause;
use dsh_history::History;
use dsh_merge::{Role, Rules, Side};
use dsh_project::{Blueprint, Draft, ORIGIN_FILE, PLUGINS_FOLDER, Setup, TOOLS_FOLDER};
use dsh_sandbox::file_system::FileSystem;
use dsh_settings::Config;

use crate::link::Connection;
use crate::process::Process;
use crate::services;

const MAX_COPIED: ByteSize = ByteSize::gib(64);

impl Process {
    pub(crate) async fn fork(&self, name: String) -> Result<()> {
        let (_alone, connection) = self.begin_undoing().await?;
        let project = self.project.reopen()?;
        self.measure(&connection).await.and_then(|()| project.check_storage(project.usage()))?;
        let draft = dsh_backend::draft(&project.data, &name.parse()?, &Blueprint::like(&project)?).await?;
        let disk = connection.disk(&project).await?;
        let fork = dsh_backend::publish(&draft, self.fill(&connection, &*disk, &draft).await).await?;
        fork.note_usage(project.usage())?;
        self.tell_of_gaps(&*disk)
    }

    async fn fill(&self, connection: &Connection, disk: &dyn Disk, draft: &Draft) -> Result<()> {
        let files = draft.project.arriving_files();
        files.iter().try_for_each(|files| fs::create_dir_all(files).about(files))?;
        let _paused = services::pause_commands(connection).await;
        let locked = self.recorder.save_and_lock(connection).await;
        // With the plugins come their hooks.
        for name in [TOOLS_FOLDER, PLUGINS_FOLDER] {
            let registry = self.project.folder().join(name);
            if registry.exists() {
                copy_folder(&registry, &draft.folder.path().join(name)).about(&registry)?;
            }
        }
        for name in [Setup::FILE, ORIGIN_FILE] {
            let record = files::read(&self.project.folder().join(name))?;
            record.map(|bytes| files::replace(&draft.folder.path().join(name), &bytes)).transpose()?;
        }
        let on_host = files.filter(|_| draft.project.workspace().is_some());
        let fork = draft.project.clone();
        let folder = draft.folder.path().to_owned();
        let copy = move |history: &mut History| {
            let rules = Rules::new(fork.record.source.as_ref(), Config::load(&fork.data)?.checkpoints)?;
            let parent = history.project.clone();
            let begin_base = |role, files: Box<dyn FileSystem + '_>| {
                let side = Side { persons_folder: None, ..Side::of_project(role, &parent, files)? };
                dsh_merge::begin_base(&side, &folder, &rules)
            };
            match on_host {
                Some(workspace) => begin_base(Role::Project, Box::new(history.copy_to(&workspace)?)),
                None => history.lend(&Cause::default(), |files| begin_base(Role::Source, files))?,
            }
        };
        let (_locked, copied) = locked.work(copy).await;
        copied?;
        if disk.copy_to(draft, MAX_COPIED.0).await? >= MAX_COPIED.0 {
            return Err(Fault::limit(format!(
                "A fork copies less than {MAX_COPIED} out of the sandbox. Delete large files."
            )));
        }
        Ok(())
    }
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
