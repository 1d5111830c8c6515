//! The `dsh` command.

mod allow;
mod approve;
mod audit;
mod console;
mod copy;
mod create;
mod diff;
mod doctor;
mod environment;
mod export;
mod images;
mod import;
mod logs;
mod merge;
mod plugin;
mod projects;
mod prompt;
mod reference;
mod review;
mod serve;
mod setup;
mod status;
mod terminal;
mod tools;
mod ui;
mod undo;
mod users;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};
use dsh_base::files::About;
use dsh_base::{Code, Result};
use dsh_capability::{Given, Scope};
use dsh_data::DataDir;
use dsh_dispatch::{Caller, Host};
use dsh_gate::Grants;
use dsh_keeper::requests;
use dsh_project::{Project, ProjectName};
use dsh_settings::Config;
use tracing::level_filters::LevelFilter;

/// Persistent, isolated workspaces for AI agents, over MCP.
#[derive(Parser)]
#[command(name = "dsh", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Act on the projects of this user of the HTTP server
    #[arg(long, global = true, value_name = "NAME", value_parser = dsh_project::users::parse_name, display_order = 100)]
    user: Option<String>,
}

// Only the chosen command has its arguments built, so start-up does not grow with the others.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Serve MCP on standard input and output, or over HTTP
    Serve(serve::Serve),
    /// Call one tool, as an MCP client would
    Call(tools::Call),
    /// List the tools
    Tools(tools::List),
    /// Run a command in a sandbox, with live output and its exit code
    Exec(terminal::Exec),
    /// Open a shell in a sandbox, or run a script file there
    Shell(terminal::Shell),
    /// Copy a file or folder into or out of a sandbox
    Cp(copy::Copy),
    /// Make a project
    Create(Box<create::Create>),
    /// Start a project's sandbox
    Start { project: ProjectName },
    /// Stop a project's sandbox; its files and sessions stay
    Stop { project: ProjectName },
    /// Make a project's container afresh; its workspace and home folder stay
    Rebuild(Box<projects::Rebuild>),
    /// Remove a project; its workspace stays
    Rm(projects::Remove),
    /// Show the engine, the default image and the projects
    Status(status::Status),
    /// Build one of dsh's images
    Build(images::Build),
    /// Check the engine, images, disk, settings, plugins and projects, and say how to fix what is wrong
    Doctor(doctor::Doctor),
    /// Take over another program's projects
    #[command(subcommand)]
    Import(import::Import),
    /// Watch the trail: a viewer on a terminal, or lines when piped
    Logs(logs::Logs),
    /// Check, prune or export the audit trail
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Show what a call changed, what a range of calls did, or what has changed since a whole checkpoint
    Diff(diff::Diff),
    /// Save a project's workspace, disk and home folder, or list or drop its checkpoints
    Checkpoint(undo::Checkpoint),
    /// Undo a call, or go back to a whole checkpoint
    Restore(undo::Restore),
    /// Copy a project as it is now into a new one
    Fork(undo::Fork),
    /// Show what a copy or a fork has changed and you have not merged
    Review(review::Review),
    /// Merge a copy's work into your folder, or a fork's into its parent
    Merge(merge::Merge),
    /// Merge the other way: bring a copy or a fork up to date
    Sync(merge::Sync),
    /// Serve a page on which to watch, review, merge and approve
    Ui(ui::Ui),
    /// Add, write and manage plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Let a project reach a host, at once
    Allow(allow::Allow),
    /// List the calls that wait for your answer, and answer them
    Approve(approve::Approve),
    /// Manage the users of the HTTP server
    #[command(subcommand)]
    User(users::User),
    /// Print or add the entry that connects an MCP client
    Setup(setup::Setup),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,

    #[command(hide = true)]
    Keeper { project: ProjectName },
    #[command(hide = true)]
    RecoverMerge { project: ProjectName },
    #[command(hide = true)]
    Worker,
    #[command(hide = true)]
    Compile {
        #[arg(long)]
        built_in: bool,
    },
}

/// Whether this is one of the processes that dsh starts for its own work.
pub fn has_internal_role() -> bool {
    std::env::args_os().nth(1).is_some_and(|first| {
        ["keeper", "worker", "compile", "recover-merge"].iter().any(|role| first == *role)
    })
}

/// Runs the command line that this process was given.
pub fn main() -> ExitCode {
    let Cli { command, user } = Cli::parse();
    let level =
        std::env::var("DSH_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::ERROR);
    let level = if matches!(command, Command::Keeper { .. }) { level.max(LevelFilter::INFO) } else { level };
    tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    start(command, user).unwrap_or_else(|fault| {
        console::tell(format_args!("dsh: {}", fault.advised(advice)));
        ExitCode::FAILURE
    })
}

/// What the tools advise agents, for the person at the command line.
fn advice(code: Code, subject: &str) -> Option<String> {
    Some(match code {
        Code::NoProject => format!("Make one with `dsh create {subject}`."),
        Code::NoCheckpoint => "`dsh checkpoint --list` shows the rest.".to_owned(),
        Code::DoubtfulChanges | Code::DoubtfulPaths => {
            "Pass --yes if all of that is yours to undo.".to_owned()
        }
        Code::NoWayBack => {
            "Or run it again with --yes, and lose what the disk and home folder hold now.".to_owned()
        }
        Code::DiskUnusable => "Name paths to restore the workspace alone.".to_owned(),
        _ => return None,
    })
}

fn start(command: Command, user: Option<String>) -> Result<ExitCode> {
    // It has no environment, and no business with the data folder.
    if let Command::Worker = command {
        return dsh_interpreter::main().map(|()| ExitCode::SUCCESS).about("The worker");
    }
    let mut builder = match &command {
        Command::Serve(serve) if serve.is_shared() => tokio::runtime::Builder::new_multi_thread(),
        // Calls have threads of their own.
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build().about("dsh")?;
    let result = runtime.block_on(run(command, user));
    // A thread that is reading standard input would never finish.
    runtime.shutdown_background();
    result
}

fn open_data(user: Option<String>) -> Result<DataDir> {
    match (DataDir::open()?, user) {
        (data, None) => Ok(data),
        (data, Some(name)) if data.user_folder(&name).exists() => data.of_user(&name),
        (_, Some(name)) => Err(dsh_project::users::missing(&name)),
    }
}

async fn run(command: Command, user: Option<String>) -> Result<ExitCode> {
    // These need no data folder.
    let command = match command {
        Command::Doctor(doctor) => return Ok(doctor.run(open_data(user)).await),
        Command::Completions { shell } => return reference::completions(shell),
        Command::Man => return reference::man_page(),
        command => command,
    };
    let data = open_data(user)?;
    let operator = Operator(Host::new(data.clone(), None));
    match command {
        Command::Call(call) => return call.run(&operator.0).await,
        Command::Exec(exec) => return exec.run(&operator).await,
        Command::Shell(shell) => return shell.run(&operator).await,
        Command::Serve(serve) => serve.run(data).await,
        Command::User(user) => user.run(&operator).await,
        Command::Tools(list) => list.run(data),
        Command::Cp(copy) => copy.run(&operator).await,
        Command::Create(create) => create.run(&operator).await,
        Command::Start { project } => projects::start(&operator, &project).await,
        Command::Stop { project } => projects::stop(&operator, &project).await,
        Command::Rebuild(rebuild) => rebuild.run(&operator).await,
        Command::Rm(remove) => remove.run(&operator).await,
        Command::Status(status) => status.run(&data).await,
        Command::Build(build) => build.run(&data).await,
        Command::Logs(logs) => logs.run(&data).await,
        Command::Diff(diff) => diff.run(&operator).await,
        Command::Checkpoint(checkpoint) => checkpoint.run(&operator).await,
        Command::Restore(restore) => restore.run(&operator).await,
        Command::Fork(fork) => fork.run(&operator).await,
        Command::Review(review) => review.run(&operator).await,
        Command::Merge(merge) => merge.run(&operator).await,
        Command::Sync(sync) => sync.run(&operator).await,
        Command::RecoverMerge { project } => merge::recover(&data, &project).await,
        Command::Ui(ui) => ui.run(operator).await,
        Command::Allow(allow) => allow.run(&data),
        Command::Approve(approve) => approve.run(&data),
        Command::Audit(audit) => audit.run(&data),
        Command::Plugin(command) => command.run(&operator).await,
        Command::Keeper { project } => {
            // Out of reach of whatever ends the server that started it.
            let _ = rustix::process::setsid();
            dsh_keeper::run(&data, &project).await
        }
        Command::Import(import) => import.run(&operator).await,
        Command::Setup(setup) => setup.run(&data),
        Command::Worker | Command::Doctor(_) | Command::Completions { .. } | Command::Man => Ok(()),
        Command::Compile { built_in } => dsh_runtime::cache::compile_here(&data, built_in),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// The person at the command line.
struct Operator(Arc<Host>);

impl Operator {
    fn caller() -> Caller {
        let person = Arc::new(approve::AtTheTerminal);
        Caller { client: "dsh command line".to_owned(), person: Some(person), ..Caller::default() }
    }

    fn data(&self) -> &DataDir {
        &self.0.data
    }

    /// For acting on a project, or on none.
    fn scope(&self, project: Option<Project>) -> Result<Scope> {
        let call = self.0.begin(Config::load(self.data())?, project, &Self::caller())?;
        Ok(Scope::new(call, Grants::of_operator(), Given::default()))
    }

    /// For reading a project's files, which needs its sandbox only if they are not on the host.
    async fn scope_with_files(&self, project: &Project) -> Result<Scope> {
        if project.workspace().is_some() {
            self.scope(Some(project.clone()))
        } else {
            self.enter(&project.name).await
        }
    }

    /// For a project whose sandbox is running, however long that takes.
    async fn enter(&self, name: &ProjectName) -> Result<Scope> {
        let project = self.0.project(name).await?;
        let keeper = dsh_keeper::Keeper::of(&project);
        let spinner = std::sync::OnceLock::new();
        loop {
            match keeper.call(requests::Start {}).await {
                Err(fault) if fault.kind == dsh_base::FaultKind::Preparing => {
                    spinner
                        .get_or_init(console::Spinner::new)
                        .show(fault.message.lines().next().unwrap_or_default());
                }
                started => return started.and_then(|()| self.scope(Some(project))),
            }
        }
    }
}
