//! The commands that the interpreter lacks, or has with a cap that would cut a result short.

mod diff;
mod files;
mod reports;
mod sequences;
mod time;
mod unfollowed;
mod watched;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bashkit::hooks::{HookAction, ToolEvent};
use bashkit::{
    BashBuilder, Builtin, BuiltinContext, CommandResolver, ExecResult, ExecutionPlan, PythonLimits, Result,
    SubCommand, async_trait,
};
use dsh_sandbox::lock;

use super::Line;
use super::file_system::Remote;
use super::shell::FOREVER;
use crate::USE_DOCKER;

/// The interpreter wants to be told that Python may run in its process.
pub const PYTHON_SWITCH: &str = "BASHKIT_ALLOW_INPROCESS_PYTHON";

/// Only a function can take the place of the interpreter's `history`, which knows of no session.
pub const HISTORY_FUNCTION: &str = r#"history() { __dsh_history "$@"; }"#;

/// Beyond any worker's own limit, so that the limit which is reached is the one in the settings.
const PYTHON_MEMORY: usize = 64 << 30;

/// They need a network or a terminal, and would only say so in other words.
const LEFT_OUT: [&str; 7] = ["curl", "wget", "http", "vi", "vim", "nano", "watch"];

/// How the interpreter says, on standard error, that it cut a result short.
const CUT_MARKS: [&str; 3] =
    ["exceeded; output truncated", "output exceeds byte limit", "sed: warning: branch/label loop limit"];

/// What one command's shell shares with the commands in it.
pub struct Shared {
    pub line: Arc<Line>,
    pub files: Arc<Remote>,
    /// For the reply.
    pub notes: Mutex<Vec<String>>,
    /// The limit that cut a result short, which fails the task whatever the script makes of it.
    pub cut: Mutex<Option<String>>,
    pub history: Mutex<Vec<(String, u64)>>,
    /// Whether `yes` is only there to answer questions.
    pub yes_answers: AtomicBool,
}

impl Shared {
    pub fn new(line: Arc<Line>) -> Arc<Self> {
        let files = Arc::new(Remote { line: line.clone(), wanted_bytes: 0.into() });
        let (notes, cut, history, yes_answers) = Default::default();
        Arc::new(Self { line, files, notes, cut, history, yes_answers })
    }

    /// Returns whether it found one.
    pub fn watch_for_cuts(&self, stderr: &[u8]) -> bool {
        let text = String::from_utf8_lossy(stderr);
        let marked = text.lines().find(|line| CUT_MARKS.iter().any(|mark| line.contains(mark)));
        marked.map(|line| *lock(&self.cut) = Some(format!("{}.", line.trim_end_matches('.')))).is_some()
    }
}

pub fn install(builder: BashBuilder, shared: &Arc<Shared>) -> BashBuilder {
    watched::NAMES.into_iter().fold(install_unwatched(builder, shared), |builder, name| {
        builder.builtin(name, Box::new(watched::Watched { name, shared: shared.clone() }))
    })
}

fn install_unwatched(builder: BashBuilder, shared: &Arc<Shared>) -> BashBuilder {
    let files = shared.files.clone();
    let prepare = move |mut event: ToolEvent| {
        mend_empty_names(&mut event);
        if event.name == "head" {
            files.wanted_bytes.store(bytes_wanted(&event.args).unwrap_or(0), Ordering::Relaxed);
        }
        HookAction::Continue(event)
    };
    let report = |report| Box::new(reports::Report(report, shared.clone()));
    files::FileCommand::ALL
        .into_iter()
        .fold(builder, |builder, command| builder.builtin(command.name(), Box::new(command)))
        .builtin_filter(|name| !LEFT_OUT.contains(&name))
        .command_resolver(Arc::new(Missing(shared.clone())))
        .before_tool(Box::new(prepare))
        .env(PYTHON_SWITCH, "1")
        .python_with_limits(PythonLimits::default().max_duration(FOREVER).max_memory(PYTHON_MEMORY))
        .builtin("diff", Box::new(diff::Diff))
        .builtin("more", Box::new(More))
        .command("seq", sequences::Seq)
        .command("yes", sequences::Yes(shared.clone()))
        .builtin("sleep", Box::new(time::Sleep))
        .builtin("timeout", Box::new(time::Timeout))
        .builtin("script", Box::new(Script))
        .builtin("df", report(reports::df))
        .builtin("__dsh_history", report(reports::history))
        .builtin("quota", report(reports::quota))
        .builtin("timings", report(reports::timings))
}

/// The interpreter takes an empty name for the current directory, so it gets one that cannot exist.
fn mend_empty_names(ToolEvent { name, args }: &mut ToolEvent) {
    let is_file_test = |flag: &str| ["-d", "-e", "-r", "-s", "-w", "-x"].contains(&flag);
    for index in 0..args.len() {
        let is_a_name = match name.as_str() {
            "test" | "[" => index > 0 && is_file_test(&args[index - 1]),
            "find" => args[..index].iter().all(|word| !word.starts_with(['-', '!', '('])),
            name => ["chmod", "du", "ls", "mkdir", "rmdir", "stat", "tar", "touch", "zip"].contains(&name),
        };
        if is_a_name && args[index].is_empty() {
            args[index] = "/proc/empty/name".to_owned();
        }
    }
}

/// The N of `head -c N`.
fn bytes_wanted(arguments: &[String]) -> Option<u64> {
    let text = arguments.join(" ");
    let size = text
        .split_once("--bytes")
        .or_else(|| text.split_once("-c"))?
        .1
        .trim_start_matches([' ', '='])
        .split(' ')
        .next()?;
    let binary = if size.ends_with(['K', 'k', 'M', 'G']) { "iB" } else { "" };
    format!("{size}{binary}").parse::<bytesize::ByteSize>().ok().map(|size| size.0)
}

/// Says why a program is missing.
struct Missing(Arc<Shared>);

struct NotFound(String, Arc<Shared>);

impl CommandResolver for Missing {
    fn resolve(&self, name: &str) -> Option<Arc<dyn Builtin>> {
        Some(Arc::new(NotFound(name.to_owned(), self.0.clone())))
    }
}

#[async_trait]
impl Builtin for NotFound {
    async fn execute(&self, _: BuiltinContext<'_>) -> Result<ExecResult> {
        let note = format!(
            "This project's embedded shell runs no real programs and has no network; `ls /bin` lists its commands. {USE_DOCKER}"
        );
        let mut notes = lock(&self.1.notes);
        if !notes.contains(&note) {
            notes.push(note);
        }
        Ok(ExecResult::err(format!("bash: {}: command not found\n", self.0), 127))
    }
}

/// chuk-virtual-shell's `script FILE…`, which runs each file.
struct Script;

#[async_trait]
impl Builtin for Script {
    async fn execute(&self, _: BuiltinContext<'_>) -> Result<ExecResult> {
        Ok(ExecResult::err("usage: script FILE...\n", 2))
    }

    async fn execution_plan(&self, context: &BuiltinContext<'_>) -> Result<Option<ExecutionPlan>> {
        let commands: Vec<_> = context
            .args
            .iter()
            .map(|file| sub_command("bash", std::slice::from_ref(file), context))
            .collect();
        Ok((!commands.is_empty()).then_some(ExecutionPlan::Batch { commands }))
    }
}

fn sub_command(name: &str, arguments: &[String], context: &BuiltinContext<'_>) -> SubCommand {
    SubCommand {
        name: name.to_owned(),
        args: arguments.to_vec(),
        stdin: context.stdin.cloned(),
        assignments: Vec::new(),
    }
}

/// There is no terminal to page on.
struct More;

#[async_trait]
impl Builtin for More {
    async fn execute(&self, _: BuiltinContext<'_>) -> Result<ExecResult> {
        Ok(ExecResult::ok(""))
    }

    async fn execution_plan(&self, context: &BuiltinContext<'_>) -> Result<Option<ExecutionPlan>> {
        let files: Vec<String> =
            context.args.iter().filter(|word| !word.starts_with(['-', '+'])).cloned().collect();
        Ok(Some(ExecutionPlan::Batch { commands: vec![sub_command("cat", &files, context)] }))
    }
}
