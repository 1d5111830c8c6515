//! A project's commits. Only the sandbox's own git reads its repository, and nothing that it says is trusted.

use std::path::PathBuf;

use dsh_base::files::About;
use dsh_base::{Fault, FaultKind, Result, blocking, ids, text};
use dsh_git::{Branch, LargeFile};
use dsh_plugin::Capability::Checkpoints;
use dsh_protocol::message;
use dsh_protocol::process::{Channel, Output, Run, Start};
use serde_json::json;

use super::sides;
use crate::Scope;
use crate::operator::broken;
use crate::scope::entry;

const MAX_COMMITS: usize = 200;
const MAX_OUTPUT_BYTES: usize = 256 << 10;
const LOG_TIMEOUT_MS: u64 = 30_000;
const PACK_TIMEOUT_MS: u64 = 30 * 60_000;

/// The repository may belong to another user, and its settings may ask for signatures or colours.
const GIT: &str = "git -c safe.directory='*' -c log.showSignature=false -c color.ui=false";

impl Scope {
    /// Newest first, each as its short id and its subject.
    pub(super) async fn commits_since(&self, first: Option<String>) -> Result<Vec<String>> {
        if !self.project()?.record.backend.runs_programs() {
            return Ok(Vec::new());
        }
        let known = first.map(|id| format!("^{id}")).unwrap_or_default();
        let log = format!(
            "{GIT} log --ignore-missing -n {MAX_COMMITS} --format='%h %<(200,trunc)%s' HEAD {known} --"
        );
        Ok(self.run_git(&log, LOG_TIMEOUT_MS).await?.lines().map(|line| line.trim_end().to_owned()).collect())
    }

    /// Moves a branch of the person's repository to the commit that the project has checked out. Returns how many of its
    /// commits were on no branch there, or nothing if the branch stays as it is.
    pub async fn merge_branch(&self, name: &str, dry_run: bool) -> Result<Option<usize>> {
        let project = self.project()?.clone();
        project.source()?;
        let Some(folder) = project.original().cloned() else {
            return Err(Fault::invalid(format!(
                "--branch is for a copy of a folder, and `{}` is a fork.",
                project.name
            )));
        };
        if !project.record.backend.runs_programs() {
            return Err(Fault::unsupported(format!(
                "`{}` has no git, so it has made no commits.",
                project.name
            )));
        }
        let merge = async {
            let branch = Branch::open(&folder, name)?;
            let first = sides::merger(&project)?.first_commit()?;
            let count = self.commits_since(first.clone()).await?.len();
            if count == 0 {
                return Ok(None);
            }
            let mut known = String::new();
            for id in first.iter().chain(&branch.commit) {
                if branch.has_commit(id)? {
                    known += &format!("{GIT} cat-file -e {id} 2>/dev/null && echo ^{id}; ");
                }
            }
            let pack = format!("{}/.dsh-{}.pack", project.settings.home(), ids::new_id()?);
            let script = format!(
                "tip=$({GIT} rev-parse --verify HEAD) && {{ echo $tip; {known}}} | {GIT} pack-objects -q --revs --stdout > {} && echo $tip",
                text::shell_word(&pack)
            );
            let scratch = tempfile::tempdir_in(project.folder()).about(project.folder())?;
            let arrived = scratch.path().join("pack");
            let fetch = async {
                let commit = self.run_git(&script, PACK_TIMEOUT_MS).await?;
                self.copy_out(&pack, &arrived, |_| |_| ()).await.map(|_| commit.trim().to_owned())
            };
            let fetched = fetch.await;
            self.run_git(&format!("rm -f {}", text::shell_word(&pack)), LOG_TIMEOUT_MS).await?;
            let commit = fetched?;
            if !arrived.symlink_metadata().is_ok_and(|pack| pack.is_file()) {
                return Err(Fault::failed("The sandbox's git made no pack."));
            }
            let project = project.clone();
            let receive = move || {
                let merger = sides::merger(&project)?;
                branch.receive(&arrived, &commit, |path| merger.rules().hides(path))
            };
            let Some(mut incoming) = blocking(receive).await? else { return Ok(None) };
            let count = incoming.count;
            if !dry_run {
                for file in std::mem::take(&mut incoming.large_files) {
                    self.bring_large_file(file, scratch.path().join("large")).await?;
                }
                blocking(move || incoming.accept()).await?;
            }
            Ok(Some(count))
        };
        let entry = entry("checkpoints.branch", name, json!({ "dry_run": dry_run }));
        self.effect(Checkpoints, entry, merge, |count| json!({ "commits": count.unwrap_or_default() })).await
    }

    async fn bring_large_file(&self, file: LargeFile, scratch: PathBuf) -> Result<()> {
        let source = format!("{}/.git/lfs/{}", self.project()?.workspace_path(), file.path());
        match self.copy_out(&source, &scratch, |_| |_| ()).await {
            // The project never had it either: it is on the remote.
            Err(fault) if fault.kind == FaultKind::NotFound => Ok(()),
            Err(fault) => Err(fault),
            Ok(_) => blocking(move || file.store(&scratch)).await,
        }
    }

    /// At the workspace's top. Returns the start of what it prints.
    async fn run_git(&self, script: &str, timeout_ms: u64) -> Result<String> {
        let script = format!("cd {} && {script}", text::shell_word(self.project()?.workspace_path()));
        let start = Start { script, timeout_ms: Some(timeout_ms), ..Start::default() };
        let (_, (), mut stream) = self.start_task(start, |start| Run { start }).await?;
        let mut outputs = [Vec::new(), Vec::new()];
        let task = loop {
            match message::read(&mut stream).await.map_err(|_| broken())? {
                Output::Data(chunk) => {
                    let output = &mut outputs[usize::from(chunk.channel != Channel::Stdout)];
                    output.extend(chunk.data.iter().take(MAX_OUTPUT_BYTES - output.len()));
                }
                Output::Ended(progress) => break self.record_ending(*progress)?,
            }
        };
        let [output, errors] = outputs.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        match task.exit_code {
            Some(0) => Ok(output),
            _ => Err(Fault::failed(format!(
                "git failed in the sandbox: {}",
                text::abridge(errors.trim(), 500)
            ))),
        }
    }
}
