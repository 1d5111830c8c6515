//! `sandbox.json`: where a project's container is, and what it was built with.

use std::path::PathBuf;

use dsh_base::Result;
use dsh_base::files::About;
use dsh_base::versioned::Versioned;
use dsh_project::Project;
use dsh_settings::Isolation;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, PartialEq)]
pub struct SandboxRecord {
    pub engine: String,
    pub helper_digest: String,
    /// Nothing while there is no Pod.
    #[serde(rename = "walls")]
    pub isolation: Option<Isolation>,
}

impl Versioned for SandboxRecord {
    const VERSION: u32 = 2;
}

fn path(project: &Project) -> PathBuf {
    project.folder().join("sandbox.json")
}

impl SandboxRecord {
    /// Nothing before the first start.
    pub fn of(project: &Project) -> Result<Option<Self>> {
        Self::load(&path(project))
    }

    pub fn note(&self, project: &Project) -> Result<()> {
        self.save(&path(project))
    }

    pub fn forget(project: &Project) -> Result<()> {
        std::fs::remove_file(path(project)).about(path(project))
    }

    /// For a sandbox that has just been made. If there was one before, the agent hears what went with it.
    pub fn tell_of_renewal(project: &Project) -> Result<()> {
        let notice = "The sandbox is a fresh one. The workspace and ~ are as they were, \
            and what was installed elsewhere is gone.";
        Self::of(project)?.map_or(Ok(()), |_| project.open_database()?.post_notice("sandbox", notice))
    }

    pub fn has_old_helper(project: &Project) -> Result<bool> {
        Ok(Self::of(project)?
            .is_some_and(|record| record.helper_digest != dsh_base::bundled::get().helper.digest))
    }
}
