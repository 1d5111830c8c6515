//! The commands that the interpreter lacks, or has in a form that could give a wrong result.

mod compress;
mod cut;
mod dates;
mod delegated;
mod diff;
mod escape;
mod expr;
mod files;
mod iconv;
mod installed;
mod listing;
mod modes;
mod nested;
mod numbers;
pub mod options;
mod paths;
mod programs;
mod reports;
pub mod run;
mod sequences;
pub mod table;
mod tar;
pub mod text;
mod time;
mod tr;
mod xargs;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bashkit::hooks::{HookAction, ToolEvent};
use bashkit::{
    BashBuilder, Builtin, BuiltinContext, CommandResolver, ExecResult, ExecutionPlan, PythonLimits, Result,
    SubCommand, async_trait,
};
use dsh_embedded::USE_DOCKER;
use dsh_sandbox::lock;

use super::Connection;
use super::alarm::Alarm;
use super::file_system::Remote;
use super::mend::Mender;
use super::shell::FOREVER;
use installed::Installed;

/// The interpreter wants to be told that Python may run in its process.
pub const PYTHON_SWITCH: &str = "BASHKIT_ALLOW_INPROCESS_PYTHON";

/// Only a function can take the place of the interpreter's `history`, which knows of no session.
pub const HISTORY_FUNCTION: &str = r#"history() { __dsh_history "$@"; }"#;

/// Beyond any worker's own limit, so that the limit which is reached is the one in the settings.
const PYTHON_MEMORY: usize = 64 << 30;

/// They need a network or a terminal, and would only say so in other words. `fmt` breaks lines elsewhere than GNU's.
const LEFT_OUT: [&str; 8] = ["curl", "wget", "http", "vi", "vim", "nano", "watch", "fmt"];

/// What one command's shell shares with the commands in it.
pub struct Shared {
    pub connection: Arc<Connection>,
    pub files: Arc<Remote>,
    pub alarm: Arc<Alarm>,
    pub mender: Arc<Mender>,
    /// For the reply.
    pub notes: Mutex<Vec<String>>,
    pub history: Mutex<Vec<(String, u64)>>,
    /// By the command that each has the interpreter's version of. They refer back to this, so they must be cleared.
    nested: Mutex<HashMap<Option<&'static str>, nested::Nested>>,
}

impl Shared {
    pub fn new(connection: Arc<Connection>) -> Arc<Self> {
        let alarm = Arc::<Alarm>::default();
        let mender = Arc::new(Mender::new(alarm.clone()));
        let files = Arc::new(Remote::new(connection.clone(), alarm.clone(), mender.clone()));
        Arc::new(Self {
            connection,
            files,
            alarm,
            mender,
            notes: Default::default(),
            history: Default::default(),
            nested: Default::default(),
        })
    }

    pub fn drop_nested_shells(&self) {
        lock(&self.nested).clear();
    }
}

/// One command may be left as the interpreter has it.
pub fn install(mut builder: BashBuilder, shared: &Arc<Shared>, left: Option<&str>) -> BashBuilder {
    builder =
        builder.python_with_limits(PythonLimits::default().max_duration(FOREVER).max_memory(PYTHON_MEMORY));
    for tool in table::TOOLS {
        for name in tool.names.split(' ').filter(|name| Some(*name) != left) {
            let installed = Installed { name, tool, shared: shared.clone() };
            builder = if installed.streams() {
                builder.command(name, installed)
            } else {
                builder.builtin(name, Box::new(installed))
            };
        }
    }
    let alarm = shared.alarm.clone();
    let mender = shared.mender.clone();
    let before = move |mut event: ToolEvent| {
        if event.args.iter().any(|word| alarm.is_damaged(word.as_bytes())) {
            return HookAction::Cancel(String::new());
        }
        if let Some(what) = lacking(&event) {
            alarm.cannot(what);
            return HookAction::Cancel(String::new());
        }
        mend_empty_names(&mut event);
        mender.before_tool(&mut event);
        HookAction::Continue(event)
    };
    let report = |report| Box::new(reports::Report(report, shared.clone()));
    builder
        .builtin_filter(|name| !LEFT_OUT.contains(&name))
        .command_resolver(Arc::new(Missing(shared.clone())))
        .before_tool(Box::new(before))
        .env(PYTHON_SWITCH, "1")
        .builtin("more", Box::new(More))
        .command("seq", sequences::Seq)
        .command("yes", sequences::Yes)
        .builtin("sleep", Box::new(time::Sleep))
        .builtin("timeout", Box::new(time::Timeout))
        .builtin("script", Box::new(Script))
        .builtin("df", report(reports::df))
        .builtin("__dsh_history", report(reports::history))
        .builtin("__dsh_announce", report(reports::announce))
        .builtin("quota", report(reports::quota))
        .builtin("timings", report(reports::timings))
}

/// What a command of the shell's own is asked for, and would pass over.
fn lacking(ToolEvent { name, args }: &ToolEvent) -> Option<&'static str> {
    let has = |word: &str| args.iter().any(|each| each == word);
    match name.as_str() {
        "local" if has("-") => Some("run `local -`"),
        "timeout" if args.first().is_some_and(|first| first == "--preserve-status") => {
            Some("run `timeout --preserve-status`")
        }
        "trap" if has("RETURN") => Some("trap RETURN"),
        "env" if args.first().is_some_and(|first| first.starts_with("-S")) => Some("run `env -S`"),
        _ => None,
    }
}

fn mend_empty_names(ToolEvent { name, args }: &mut ToolEvent) {
    let is_file_test =
        |flag: &str| ["-d", "-e", "-r", "-s", "-w", "-x", "-O", "-G", "-nt", "-ot"].contains(&flag);
    for index in 0..args.len() {
        let is_a_name = match name.as_str() {
            "test" | "[" => {
                (index > 0 && is_file_test(&args[index - 1]))
                    || args.get(index + 1).is_some_and(|next| next == "-nt" || next == "-ot")
            }
            name => ["rmdir", "unlink", "zip"].contains(&name),
        };
        if is_a_name && args[index].is_empty() {
            args[index] = delegated::NO_FILE.to_owned();
        }
    }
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
            "This project's embedded shell runs no real programs and has no network; `ls /bin` lists its commands. \
             {USE_DOCKER}"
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
