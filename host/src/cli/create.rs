//! `dsh create`.

use std::path::PathBuf;

use dsh_virtual::Storage;

use super::Operator;
use super::console::{self, say};
use crate::project::{Blueprint, ProjectName};
use crate::settings::BackendKind;
use crate::{Fault, Result, backend};

#[derive(clap::Args)]
pub struct Create {
    project: ProjectName,
    /// docker or virtual [default: docker, or virtual where there is no Docker]
    #[arg(long)]
    backend: Option<BackendKind>,
    /// Any Linux image [default: dsh's development image]
    #[arg(long, conflicts_with_all = ["preset", "storage"])]
    image: Option<String>,
    /// The host folder to use as the workspace [default: one in the data folder]
    #[arg(long, value_name = "DIR", conflicts_with = "storage")]
    workspace: Option<PathBuf>,
    /// For a virtual project: ai_sandbox, default, e2b, readonly, tigris, or a chuk sandbox's YAML file
    #[arg(long, value_name = "NAME|FILE")]
    preset: Option<String>,
    /// For a virtual project: sqlite, memory or s3://BUCKET/PREFIX [default: sqlite]
    #[arg(long)]
    storage: Option<Storage>,
    #[arg(long)]
    description: Option<String>,
}

impl Create {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        let scope = operator.scope(None)?;
        let backend = self.backend()?.map_or_else(|| backend::choose(&scope.call.config), Ok)?;
        let Self { project, image, workspace, preset, storage, description, .. } = self;
        let mut blueprint = Blueprint::new(&scope.call.config, backend);
        let has_storage = storage.is_some() || workspace.is_some();
        let ignored = preset.map(|name| blueprint.apply_preset(&name, has_storage)).transpose()?;
        blueprint.set("image", image);
        blueprint.set("description", description);
        blueprint.workspace = workspace.or(blueprint.workspace);
        if let Some((layout, storage)) = blueprint.layout.as_mut().zip(storage) {
            layout.storage = storage;
        }

        let project = scope.create_project(project.as_str(), &blueprint).await?;
        for what in ignored.into_iter().flatten() {
            console::tell(format_args!("warning: the preset is applied without {what}"));
        }
        let kind = if backend == BackendKind::Virtual { ", as a virtual project" } else { "" };
        let workspace = match (project.workspace(), project.storage()) {
            (None, Some(storage)) => format!("{} in {storage}", project.workspace_path()),
            (folder, _) => folder.unwrap_or_default().display().to_string(),
        };
        say(format_args!(
            "Created {}{kind}.\nWorkspace: {workspace}\nSettings:  {}",
            project.name,
            project.settings_path().display()
        ));
        Ok(())
    }

    /// The one that is named, or that an option belongs to.
    fn backend(&self) -> Result<Option<BackendKind>> {
        let (option, owner) = match self {
            Self { preset: Some(_), .. } => ("--preset", BackendKind::Virtual),
            Self { storage: Some(_), .. } => ("--storage", BackendKind::Virtual),
            Self { image: Some(_), .. } => ("--image", BackendKind::Docker),
            _ => return Ok(self.backend),
        };
        match self.backend {
            Some(named) if named != owner => {
                Err(Fault::invalid(format!("{option} is for --backend {}.", String::from(owner))))
            }
            _ => Ok(Some(owner)),
        }
    }
}
