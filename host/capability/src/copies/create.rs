//! Making a project that has its own copy of one of the person's folders.

use std::fs;

use dsh_base::files::About;
use dsh_base::{Fault, Result, blocking};
use dsh_merge::{CopyReport, Rules};
use dsh_plugin::Capability::Projects;
use dsh_project::{Blueprint, Draft, FILES_TO_LOAD, Project};
use serde_json::json;

use crate::Scope;
use crate::scope::{done, entry};

impl Scope {
    /// The blueprint's source is the folder. `advance` hears of each file's size.
    pub async fn create_copy(
        &self,
        name: &str,
        blueprint: &Blueprint,
        advance: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<(Project, CopyReport)> {
        let create = async {
            let name = name.parse()?;
            dsh_backend::probe(&self.call.config, blueprint).await?;
            let draft = dsh_backend::draft(&self.call.data, &name, blueprint).await?;
            let filled = self.fill(&draft, advance).await;
            let project = dsh_backend::publish(&draft, filled.clone().map(drop)).await?;
            Ok((project, filled?))
        };
        self.effect(Projects, entry("projects.create", name, json!({ "copy": true })), create, done).await
    }

    async fn fill(&self, draft: &Draft, advance: impl Fn(u64) + Send + Sync + 'static) -> Result<CopyReport> {
        let project = &draft.project;
        let rules = Rules::new(Some(project.source()?), self.call.config.checkpoints.clone())?;
        let from = project.original().ok_or_else(|| Fault::invalid("There is no folder to copy."))?.clone();
        let folder = draft.folder.path().to_owned();
        let to = project.arriving_files().unwrap_or_else(|| folder.join(FILES_TO_LOAD));
        let prize = dsh_project::danger(&project.data, &from);
        if let Some(prize) =
            prize.or(dsh_project::resolve(&to).starts_with(&from).then_some("the other projects' files"))
        {
            return Err(Fault::invalid(format!(
                "Cannot copy {}: it holds {prize}. Choose another folder.",
                from.display()
            )));
        }
        fs::create_dir_all(&to).about(&to)?;
        blocking(move || dsh_merge::copy_folder(&from, &to, &folder, &rules, &advance)).await
    }
}
