//! `sandbox.json`: where a project's container is, and what it was built with.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::project::Project;
use crate::settings::Walls;
use crate::stored::{About, Stored};

#[derive(Clone, Serialize, Deserialize, PartialEq)]
pub struct Placement {
    pub engine: String,
    pub helper_revision: u32,
    pub helper_digest: String,
    #[serde(default)]
    pub walls: Walls,
}

impl Stored for Placement {
    const VERSION: u32 = 1;
}

fn path(project: &Project) -> PathBuf {
    project.folder().join("sandbox.json")
}

impl Placement {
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

    pub fn has_old_helper(&self) -> bool {
        self.helper_revision <= dsh_protocol::REVISION && self.helper_digest != crate::embedded::HELPER.digest
    }
}
