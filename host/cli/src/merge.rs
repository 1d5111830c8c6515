//! `dsh merge` and `dsh sync`.

use std::path::PathBuf;

use dsh_base::{Fault, Result};
use dsh_capability::Scope;
use dsh_capability::copies::{self, Direction};
use dsh_data::DataDir;
use dsh_merge::{Change, Outcome, Remark, Request, Selection, patch};
use dsh_project::{Project, ProjectName};
use tokio::io::AsyncReadExt;

use crate::console::{self, confirm, say};
use crate::{Operator, review};

#[derive(clap::Args)]
pub struct Merge {
    project: ProjectName,
    /// Only these files and folders, from the top of the workspace
    paths: Vec<PathBuf>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Only say what it would do
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Merge in spite of conflicts, and leave both versions for you to resolve
    #[arg(long)]
    markers: bool,
    /// Bring the project's commits to this branch instead, and leave your files alone
    #[arg(long, value_name = "NAME", conflicts_with_all = ["paths", "markers", "undo"])]
    branch: Option<String>,
    /// Take the last merge back
    #[arg(long, conflicts_with = "paths")]
    undo: bool,
}

#[derive(clap::Args)]
pub struct Sync {
    project: ProjectName,
    /// Only these files and folders, from the top of the workspace
    paths: Vec<PathBuf>,
    /// Only say what it would do
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Accepted as for `dsh merge`. A sync never asks
    #[arg(short, long)]
    yes: bool,
    /// Accepted as for `dsh merge`. A sync always marks conflicts
    #[arg(long)]
    markers: bool,
}

impl Merge {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        let project = Project::open(operator.data(), &self.project)?;
        let name = &self.project;
        let source = &project.source()?.place;
        if let Some(branch) = &self.branch {
            return self.to_branch(&operator.enter(name).await?, branch).await;
        }
        let scope = operator.scope_with_files(&project).await?;
        if let Some(parent) = project.parent()? {
            operator.enter(&parent.name).await?;
        }
        let direction = if self.undo { Direction::Undo } else { Direction::ToSource };
        let selection = review::selection(&project, &self.paths)?;
        let mut request = Request { selection, markers: self.markers, dry_run: self.dry_run || !self.yes };
        let mut outcome = scope.merge_work(direction, request.clone()).await?.outcome;
        let may_go_on = !outcome.changes.is_empty() && (self.markers || outcome.conflicts.is_empty());
        if request.dry_run && !self.dry_run && may_go_on {
            console::tell(files(&outcome));
            // The answer covers only what was shown, whatever the agent does meanwhile.
            request.selection = Selection::Versions(outcome.changes.iter().map(Change::id).collect());
            if !self.undo {
                let shown = scope.review_files(request.selection.clone(), 0).await?.files;
                for file in shown {
                    file.risks.iter().for_each(|risk| {
                        console::warn(format_args!("{}: {risk}", patch::name(&file.change.path)))
                    });
                }
            }
            confirm(
                format_args!("{} {source}?", if self.undo { "Take that back in" } else { "Merge that into" }),
                false,
            )?;
            let left_out = outcome.left_out;
            outcome = Outcome {
                left_out,
                ..scope.merge_work(direction, Request { dry_run: false, ..request }).await?.outcome
            };
        } else if outcome.is_done || may_go_on {
            say_files(&outcome);
        }

        outcome.left_out.iter().for_each(|remark| console::warn(format_args!("left out: {remark}")));
        let conflicts = list(&outcome.conflicts);
        match (outcome.is_done, self.undo) {
            _ if outcome.changes.is_empty() => say(format_args!("{name} has nothing new to merge.")),
            (true, true) => say(format_args!("Took the last merge of {name} back.")),
            (true, false) => {
                say(format_args!("Merged {name} into {source}. To take it back: dsh merge {name} --undo"))
            }
            (false, _) if conflicts.is_empty() => {}
            (false, true) => {
                return Err(Fault::conflict(format!(
                    "Nothing was taken back, since these have changed again:{conflicts}\n--markers leaves both versions."
                )));
            }
            (false, false) => {
                return Err(Fault::conflict(format!(
                    "Nothing was merged, because of conflicts:{conflicts}\nRun `dsh sync {name}` and have the agent resolve \
                     them, or pass --markers to resolve them yourself, or name the other paths."
                )));
            }
        }
        if conflicts.is_empty() { Ok(()) } else { Err(Fault::conflict(format!("{RESOLVE}:{conflicts}"))) }
    }

    async fn to_branch(&self, scope: &Scope, branch: &str) -> Result<()> {
        let name = &self.project;
        match (scope.merge_branch(branch, self.dry_run).await?, self.dry_run) {
            (None, _) => say(format_args!(
                "{name} has no new commits, so the branch {branch} did not move. `dsh merge {name}` brings its files as they are."
            )),
            (Some(count), true) => {
                say(format_args!("The branch {branch} would have the commits of {name}: {count}."))
            }
            (Some(0), false) => say(format_args!(
                "The branch {branch} now has the commits of {name}, which other branches had already. Your files are as they were."
            )),
            (Some(count), false) => {
                say(format_args!("New commits on the branch {branch}: {count}. Your files are as they were."))
            }
        }
        Ok(())
    }
}

const RESOLVE: &str = "To resolve, between markers or beside the file with ~ in its name";

impl Sync {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        let project = Project::open(operator.data(), &self.project)?;
        let source = &project.source()?.place;
        let request = Request {
            selection: review::selection(&project, &self.paths)?,
            markers: true,
            dry_run: self.dry_run,
        };
        if let Some(parent) = project.parent()? {
            operator.scope_with_files(&parent).await?;
        }
        let outcome =
            operator.enter(&self.project).await?.merge_work(Direction::ToProject, request).await?.outcome;
        say_files(&outcome);
        outcome.left_out.iter().for_each(|remark| console::warn(format_args!("left out: {remark}")));
        if outcome.changes.is_empty() {
            say(format_args!("{source} has nothing new for {}.", self.project));
        } else if outcome.is_done {
            say(format_args!("Synced {} with {source}.", self.project));
        }
        if !outcome.conflicts.is_empty() {
            let heading = if outcome.is_done {
                "The agent's next reply asks it to resolve these conflicts"
            } else {
                "Conflicts"
            };
            say(format_args!("{heading}:{}", list(&outcome.conflicts)));
        }
        Ok(())
    }
}

/// For the process that stands by during a merge. Its input ends when the one that merges dies.
pub async fn recover(data: &DataDir, name: &ProjectName) -> Result<()> {
    let _ = tokio::io::stdin().read_u8().await;
    copies::recover_merge(&Project::open(data, name)?).await
}

fn files(outcome: &Outcome) -> String {
    Vec::from_iter(outcome.written.iter().map(|file| format!("{:<8} {}", file.verb, patch::name(&file.path))))
        .join("\n")
}

fn say_files(outcome: &Outcome) {
    if !outcome.written.is_empty() {
        say(files(outcome));
    }
}

fn list(remarks: &[Remark]) -> String {
    remarks.iter().map(|remark| format!("\n  {remark}")).collect()
}
