//! Running a project's set-up commands once, and keeping what comes of them.
//!
//! They run in a project of their own, with the same walls, secrets and services, on a copy of the source files. So a
//! failure leaves the real one as it was, and the result holds nothing of any agent's and can serve other projects too.

mod key;
mod outputs;

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use dsh_backend::Progress;
use dsh_base::files::{self, About};
use dsh_base::versioned::Versioned;
use dsh_base::{Fault, FaultKind, Result, blocking, ids, text};
use dsh_data::make_private;
use dsh_database::{Author, Entry};
use dsh_project::{Blueprint, Project, ProjectName, Setup};
use dsh_protocol::message;
use dsh_protocol::process::{Input, Output, Run, Start};
use dsh_sandbox::file_system::remove_folder;
use dsh_settings::Service;
use outputs::Kept;
use serde_json::json;

use crate::Keeper;
use crate::requests::{self, AfterStop, ServiceReport};

const SHOWN_LINES: usize = 15;
const SERVICES_PATIENCE: Duration = Duration::from_secs(10 * 60);

/// Makes sure that there is a result for the project's next container. With `afresh` its files are looked at again, and a
/// failure changes nothing. Otherwise it is noted, and the project goes on without a set-up.
pub async fn prepare(project: &Project, afresh: bool, progress: Progress<'_>) -> Result<()> {
    if project.settings.setup.is_empty() {
        return Ok(());
    }
    let images = dsh_backend::of(project)
        .images()
        .await?
        .ok_or_else(|| Fault::unsupported("This backend cannot keep a set-up."))?;
    let _alone = wait_for_lock(&project.folder().join("setup.lock"), progress).await?;
    if let Some(setup) = Setup::of(project)?.filter(|_| !afresh) {
        match (&setup.image, setup.pending_folder(project)) {
            (None, _) => return Ok(()),
            (Some(image), folder)
                if images.inspect(image).await?.is_some() && folder.as_ref().is_none_or(|it| it.exists()) =>
            {
                return Ok(());
            }
            _ => {}
        }
    }
    let applied = Setup::last(project)?.and_then(|last| last.applied);
    let of_services = project.settings.services.values().filter_map(|service| service.image.as_deref());
    let mut image_ids = Vec::new();
    for image in Vec::from_iter(of_services.chain([project.settings.image()])) {
        image_ids.push(images.get(&project.data, image, progress).await?.id);
    }
    let sources = key::Sources::of(project, applied.as_deref(), image_ids).await?;
    let key = sources.key.clone();
    let folder = Setup::folder(project, &key);
    make_private(&folder.with_file_name(""))?;
    let _one_run_for_all = wait_for_lock(&folder.with_extension("lock"), progress).await?;
    let kept = match Kept::load(&folder.join(Kept::FILE))? {
        Some(kept) if images.inspect(&kept.image).await?.is_some() => Ok(kept),
        _ => {
            let author =
                Author { user: project.record.owner.clone(), client: "dsh".to_owned(), ..Author::default() };
            let entry = Entry {
                action: "projects.setup",
                subject: &key[..16],
                details: json!({ "commands": project.settings.setup }),
            };
            let intent = project.open_database()?.intend(&author, entry)?;
            let made = make(project, sources, &folder, progress).await;
            intent.conclude_with(&made).and(made)
        }
    };
    let setup = Setup { recipe: Setup::recipe_of(project), applied, ..Setup::default() };
    match kept {
        Ok(kept) => Setup { key: Some(key), image: Some(kept.image), ..setup }.note(project),
        Err(fault) if afresh => Err(fault),
        Err(fault) => {
            Setup { failure: fault.message.lines().next().map(str::to_owned), ..setup }.note(project)?;
            let advice = format!(
                "The project now starts without its set-up. `dsh rebuild {}` tries again.",
                project.name
            );
            Err(Fault { message: format!("{fault}\n{advice}"), ..fault })
        }
    }
}

/// Gives the workspace what the set-up made there, if it has not got it.
pub(crate) async fn bring_outputs(project: &Project) -> Result<()> {
    let Some(setup) = Setup::of(project)? else { return Ok(()) };
    let Some(folder) = setup.pending_folder(project).filter(|_| !project.settings.workspace_readonly) else {
        return Ok(());
    };
    let former = setup.applied.map(|key| Setup::folder(project, &key));
    let project = project.clone();
    blocking(move || outputs::bring(&project, &folder, former.as_deref())).await
}

/// For once the new container has started.
pub(crate) fn note_applied(project: &Project) -> Result<()> {
    let pending = Setup::of(project)?.filter(|setup| setup.pending_folder(project).is_some());
    pending.map_or(Ok(()), |setup| Setup { applied: setup.key.clone(), ..setup }.note(project))
}

/// Removes what a set-up that was cut off has left.
pub(crate) async fn tidy_up(project: &Project) -> Result<()> {
    let lock = project.folder().join("setup.lock");
    if lock.exists() && files::lock_file(&lock)?.try_lock().is_ok() {
        remove_scratch(project).await
    } else {
        Ok(())
    }
}

async fn wait_for_lock(path: &Path, progress: Progress<'_>) -> Result<File> {
    let lock = files::lock_file(path)?;
    while lock.try_lock().is_err() {
        progress("Waiting for the same set-up, which runs elsewhere");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(lock)
}

fn scratch_name(project: &Project) -> Result<ProjectName> {
    format!("setup-{}", project.record.id).parse()
}

async fn remove_scratch(project: &Project) -> Result<()> {
    let name = scratch_name(project)?;
    if let Ok(scratch) = Project::open_without_settings(&project.data, &name) {
        Keeper::of(&scratch).call(requests::Stop { then: AfterStop::RemoveProject }).await?;
    }
    let workspace = project.data.workspaces().join(name.as_str());
    blocking(move || remove_folder(&workspace)).await
}

async fn make(
    project: &Project,
    sources: key::Sources,
    folder: &Path,
    progress: Progress<'_>,
) -> Result<Kept> {
    remove_scratch(project).await?;
    let scratch =
        Project::create(&project.data, &scratch_name(project)?, &Blueprint::for_setup_of(project)?)?;
    let staged = folder.with_extension("new");
    let work = async {
        let workspace =
            scratch.workspace().ok_or_else(|| Fault::failed("A set-up needs a workspace on the host."))?;
        let key = sources.key.clone();
        let to = workspace.clone();
        let emptied = staged.clone();
        let originals =
            blocking(move || remove_folder(&emptied).and_then(|()| outputs::lay_out(&sources, &to))).await?;
        make_private(&staged)?;

        let keeper = Keeper::of(&scratch);
        while let Err(fault) = keeper.call(requests::Start {}).await {
            if fault.kind != FaultKind::Preparing {
                return Err(fault);
            }
            progress(fault.message.lines().next().unwrap_or_default());
        }
        await_first_data(&scratch, &keeper, progress).await?;
        let commands = &project.settings.setup;
        for (index, command) in commands.iter().enumerate() {
            let step = format!("step {} of {}", index + 1, commands.len());
            progress(&format!("Set-up, {step}: {}", text::glimpse(command)));
            let failed = |fault: Fault| {
                Fault::failed(format!("The set-up failed at {step}, `{}`: {fault}", text::glimpse(command)))
            };
            run(&scratch, &keeper, command, progress).await.map_err(failed)?;
        }
        progress("Keeping the set-up");
        let image = dsh_backend::open(&scratch).await?.keep_setup(&staged, &key).await?;
        keeper.call(requests::Stop { then: AfterStop::RemoveProject }).await?;
        let staged = staged.clone();
        let folder = folder.to_owned();
        blocking(move || {
            let kept = outputs::keep(&workspace, originals, image, &staged)?;
            remove_folder(&folder)?;
            fs::rename(&staged, &folder).about(&folder).map(|()| kept)
        })
        .await
    };
    let made = work.await;
    remove_scratch(project).await.and(made)
}

/// A database that is kept half filled never finishes, so the commands wait longer than a project's first does.
async fn await_first_data(scratch: &Project, keeper: &Keeper, progress: Progress<'_>) -> Result<()> {
    let services = &scratch.settings.services;
    let started = Instant::now();
    while !services.is_empty()
        && let reports = keeper.call(requests::ListServices {}).await?
        && let Some(ServiceReport { name, log, .. }) =
            reports.iter().find(|it| is_busy(it, services, &reports))
    {
        if started.elapsed() > SERVICES_PATIENCE {
            return Err(Fault::failed(format!(
                "The set-up waited ten minutes for the service {name}. If it is ready, give it a `health` that says so.\n{log}"
            )));
        }
        progress(&format!("Set-up: waiting for the service {name}"));
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

/// One with no files and no check may never seem ready, and has no first data to wait for.
fn is_busy(report: &ServiceReport, services: &BTreeMap<String, Service>, all: &[ServiceReport]) -> bool {
    let Some(service) = services.get(&report.name) else { return false };
    match (&*report.state, report.state.strip_prefix("waiting for ")) {
        (_, Some(earlier)) => {
            all.iter().any(|it| it.name == earlier && ["done", "running"].contains(&&*it.state))
        }
        ("starting", _) => !service.files.is_empty() || service.health.is_some(),
        (state, _) => state == "running" && service.once,
    }
}

/// Fails with how it ended, and the end of what it printed.
async fn run(scratch: &Project, keeper: &Keeper, command: &str, progress: Progress<'_>) -> Result<()> {
    let start = Start {
        id: ids::new_id()?,
        script: command.to_owned(),
        timeout_ms: Some(scratch.settings.time_limit().as_millis() as u64),
        launch: scratch.launch()?,
        ..Start::default()
    };
    let broken = |_| Fault::interrupted("its sandbox stopped.");
    let ((), mut stream) = keeper.open(Run { start }).await?;
    message::write(&mut stream, &Input::End).await.map_err(broken)?;
    let mut last_lines = VecDeque::new();
    let task = loop {
        match message::read(&mut stream).await.map_err(broken)? {
            Output::Ended(ended) => break ended.task,
            Output::Data(chunk) => {
                for line in
                    String::from_utf8_lossy(&chunk.data).lines().filter(|line| !line.trim().is_empty())
                {
                    progress(&format!("Set-up: {}", text::glimpse(line)));
                    last_lines.push_back(format!("\n  {}", text::abridge(line, 500)));
                    last_lines.drain(..last_lines.len().saturating_sub(SHOWN_LINES));
                }
            }
        }
    };
    let log: String = last_lines.into_iter().collect();
    match task.exit_code {
        Some(0) => Ok(()),
        Some(code) => Err(Fault::failed(format!("exit {code}.{log}"))),
        None => Err(Fault::failed(format!(
            "{}{log}",
            task.note.as_deref().unwrap_or("it ran out of time, or was killed.")
        ))),
    }
}
