//! Making a project whole or not at all, even if the process is killed.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use dsh_base::files::{self, About};
use dsh_base::versioned::Versioned;
use dsh_base::{Fault, Result, ids, now_ms};
use dsh_data::{DataDir, make_private};
use dsh_sandbox::file_system;

use crate::{Blueprint, Project, ProjectName, RECORD_FILE, Record, SETTINGS_FILE};

const DRAFT_PREFIX: &str = ".new-";

/// A project that nobody can see yet. Dropped, it never was.
pub struct Draft {
    pub project: Project,
    /// It becomes the project's folder.
    pub folder: tempfile::TempDir,
    /// Tells it from one whose maker was killed.
    _lock: File,
}

impl Draft {
    pub fn publish(&self) -> Result<Project> {
        let Self { project, folder, .. } = self;
        let _counted = project.admit()?;
        match fs::rename(folder.path(), project.folder()) {
            Err(_) if Project::exists(&project.data, &project.name) => Err(taken(&project.name)),
            renamed => renamed.about(project.folder()).map(|()| project.clone()),
        }
    }

    /// The folders of those whose makers were killed.
    pub fn abandoned(data: &DataDir) -> Vec<PathBuf> {
        let folders = fs::read_dir(data.projects()).into_iter().flatten().flatten();
        let drafts = folders
            .filter(|folder| folder.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()));
        // The record is written once the lock is held.
        let is_abandoned = |folder: &PathBuf| {
            folder.join(RECORD_FILE).exists()
                && File::open(folder).is_ok_and(|folder| folder.try_lock().is_ok())
        };
        drafts.map(|folder| folder.path()).filter(is_abandoned).collect()
    }

    /// Removes a draft's folder, and the files that were on their way to it.
    pub fn remove(data: &DataDir, folder: &Path) -> Result<()> {
        let id = Record::load(&folder.join(RECORD_FILE))?.map(|record| record.id).unwrap_or_default();
        for files in [data.workspaces(), data.stores()].map(|parent| arriving_files(&parent, &id)) {
            file_system::remove_folder(&files)?;
        }
        fs::remove_dir_all(folder).about(folder)
    }
}

impl Project {
    /// Makes the project whole or not at all.
    pub fn create(data: &DataDir, name: &ProjectName, blueprint: &Blueprint) -> Result<Self> {
        Self::draft(data, name, blueprint)?.publish()
    }

    pub fn check_is_free(data: &DataDir, name: &ProjectName) -> Result<()> {
        if Self::exists(data, name) { Err(taken(name)) } else { Ok(()) }
    }

    pub fn draft(data: &DataDir, name: &ProjectName, blueprint: &Blueprint) -> Result<Draft> {
        Self::check_is_free(data, name)?;
        let settings = blueprint.settings()?;
        let record = Record {
            id: ids::new_id()?,
            owner: data.user().to_owned(),
            backend: blueprint.backend,
            created_ms: now_ms(),
            origin: blueprint.origin.clone(),
            layout: blueprint.layout.clone(),
            source: blueprint.source.clone(),
        };

        make_private(&data.projects())?;
        let staged = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .tempdir_in(data.projects())
            .about(data.projects())?;
        let lock = File::open(&staged).and_then(|folder| folder.lock().map(|()| folder)).about(&staged)?;
        files::replace(&staged.path().join(SETTINGS_FILE), settings.as_bytes())?;
        record.save(&staged.path().join(RECORD_FILE))?;
        // The file is about to go, so its name would only mislead.
        let path = staged.path().join(SETTINGS_FILE);
        let shown = format!("The settings for `{name}`");
        let renamed = |fault: Fault| Fault {
            message: fault.message.replace(&*path.to_string_lossy(), &shown),
            ..fault
        };
        let project = Self::with_default_settings(data, name, record)
            .with_settings(&path)
            .map_err(renamed)?
            .with_secrets();
        project.admit()?;
        project.binds()?;
        project.workspace().map(|folder| blueprint.write_first_files(&folder)).transpose()?;
        Ok(Draft { project, folder: staged, _lock: lock })
    }

    /// Where a fork's or a copy's files wait, beside their place, until it exists.
    pub fn arriving_files(&self) -> Option<PathBuf> {
        Some(arriving_files(self.files_folder()?.parent()?, &self.record.id))
    }

    /// Puts them in their place, if that is still to be done.
    pub fn take_in_files(&self) -> Result<()> {
        let Some((arriving, place)) = self.arriving_files().zip(self.files_folder()) else { return Ok(()) };
        match arriving.exists().then(|| fs::rename(&arriving, &place)) {
            // Another process may have got there first.
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => Err(error).about(place),
            _ => Ok(()),
        }
    }
}

fn arriving_files(parent: &Path, id: &str) -> PathBuf {
    parent.join(format!(".arriving-{id}"))
}

fn taken(name: &ProjectName) -> Fault {
    Fault::conflict(format!("The project `{name}` exists already."))
}
