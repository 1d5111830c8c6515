//! One command's interpreter: setting it up, running the command, and wording how it ended.

use std::future::ready;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bashkit::{
    Bash, BashBuilder, Error, ExecOptions, ExecutionLimits, MemoryLimits, SessionLimits, ShellState,
};
use dsh_embedded::worker::wire::{Job, Outcome, Report};
use dsh_protocol::process::{Channel, Launch};
use dsh_protocol::{HOME_DIR, message};
use dsh_sandbox::lock;
use dsh_sandbox::sessions::MAX_STATE_BYTES;

use super::commands::{self, Shared};
use super::state::{Baseline, EXTENDED_GLOBS};
use super::{Connection, InterpreterState, mend};

/// Stands for no limit, and leaves room for the interpreter's arithmetic. Time and memory are
/// limited from outside, where reaching either can be named.
const PLENTY: usize = usize::MAX >> 8;
pub const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

const HISTORY_ENTRIES: usize = 100;
const HISTORY_CHARS: usize = 200;

pub struct Shell {
    pub launch: Launch,
    bash: Bash,
    fresh: ShellState,
    baseline: Baseline,
    shared: Arc<Shared>,
}

/// An interpreter with its counting limits lifted.
pub fn unlimited() -> BashBuilder {
    let execution = ExecutionLimits {
        max_work_units: PLENTY as u64,
        max_aggregate_input_bytes: PLENTY as u64,
        max_live_intermediate_bytes: PLENTY as u64,
        max_commands: PLENTY,
        max_loop_iterations: PLENTY,
        max_total_loop_iterations: PLENTY,
        timeout: FOREVER,
        parser_timeout: FOREVER,
        max_input_bytes: PLENTY,
        max_parser_operations: PLENTY,
        max_stdout_bytes: PLENTY,
        max_stderr_bytes: PLENTY,
        max_word_split_fields: PLENTY,
        max_word_split_bytes: PLENTY,
        max_background_jobs: 1024,
        ..ExecutionLimits::default()
    };
    let memory = MemoryLimits {
        max_variable_count: PLENTY,
        max_total_variable_bytes: PLENTY,
        max_array_entries: PLENTY,
        max_function_count: PLENTY,
        max_function_body_bytes: PLENTY,
    };
    Bash::builder().limits(execution).memory_limits(memory).session_limits(SessionLimits::unlimited())
}

impl Shell {
    pub fn new(connection: &Arc<Connection>, launch: &Launch) -> Self {
        let shared = Shared::new(connection.clone());
        let user = launch.environment.get("USER").map_or("agent", String::as_str);
        let home = launch.environment.get("HOME").map_or(HOME_DIR, String::as_str);
        let mut builder = commands::install(unlimited(), &shared, None).fs(shared.files.clone());
        builder = builder.username(user).hostname("dsh").cwd(&launch.directory);
        let path = format!("{home}/bin:{home}/.local/bin:/usr/local/bin:/usr/bin:/bin");
        let usual = [
            ("HOME", home),
            ("LOGNAME", user),
            ("PATH", &path),
            ("SHELL", "/bin/bash"),
            ("TERM", "dumb"),
            ("LANG", "C.UTF-8"),
        ];
        for (name, value) in usual
            .into_iter()
            .chain(launch.environment.iter().map(|(name, value)| (name.as_str(), value.as_str())))
        {
            builder = builder.env(name, value);
        }
        let mut bash = builder.build();
        shared.alarm.will_stop(&bash);
        let mut fresh = bash.shell_state();
        for variables in [&mut fresh.env, &mut fresh.variables] {
            variables.remove(commands::PYTHON_SWITCH);
            variables.insert("PWD".to_owned(), launch.directory.clone());
        }
        fresh.variables.insert("SHOPT_expand_aliases".to_owned(), "1".to_owned());
        bash.restore_shell_state(&fresh);
        Self { launch: launch.clone(), bash, baseline: Baseline::of(&fresh), fresh, shared }
    }

    pub async fn run(&mut self, job: &Job) -> Outcome {
        let started = Instant::now();
        *lock(&self.shared.history) = job.state.history.clone();
        let ran = match self.enter(&job.state).await {
            Ok(()) => self.execute(job).await,
            Err(why) => Err(why),
        };
        let mut notes = std::mem::take(&mut *lock(&self.shared.notes));
        let mut exit_code = ran.unwrap_or_else(|why| {
            notes.extend(Some(why).filter(|why| !why.is_empty()));
            1
        });
        self.shared.drop_nested_shells();
        if let Some(note) = self.shared.alarm.note() {
            notes.push(note);
            exit_code = 1;
        }

        let mut state = self.baseline.compare(&self.bash.shell_state(), &self.launch.directory);
        state.functions.retain(|_, source| source != commands::HISTORY_FUNCTION);
        state.history = std::mem::take(&mut *lock(&self.shared.history));
        let command = self.launch.mask().apply(&job.script).chars().take(HISTORY_CHARS).collect();
        state.history.push((command, started.elapsed().as_millis() as u64));
        state.history.drain(..state.history.len().saturating_sub(HISTORY_ENTRIES));
        let fits = message::encode(&state).is_ok_and(|bytes| bytes.len() <= MAX_STATE_BYTES);
        if !fits {
            notes.push("The shell's variables are too large to keep in a session.".to_owned());
        }
        Outcome { exit_code, notes, state: fits.then_some(state) }
    }

    /// If the session's directory is gone, the command must not run: somewhere else it could do
    /// harm. The session moves to the working directory, so the next command does.
    async fn enter(&mut self, state: &InterpreterState) -> Result<(), String> {
        if state.is_fresh() {
            return Ok(());
        }
        let mut shell = self.fresh.clone();
        if !state.functions.is_empty() {
            shell.variables.insert(EXTENDED_GLOBS.to_owned(), "1".to_owned());
            self.bash.restore_shell_state(&shell);
            for source in state.functions.values() {
                let _ = self.bash.exec(source).await;
            }
            shell = ShellState { functions: self.bash.shell_state().functions, ..self.fresh.clone() };
        }
        crate::state::restore(state, &mut shell);
        shell.variables.values().for_each(|value| self.shared.alarm.see_input(value.as_bytes()));
        self.shared.mender.resume(&state.functions, shell.env.contains_key(mend::UMASK));
        let mut entered = Ok(());
        if let Some(directory) = &state.directory {
            if self.bash.fs().stat(Path::new(directory)).await.is_ok_and(|found| found.file_type.is_dir()) {
                shell.cwd = directory.into();
                for variables in [&mut shell.env, &mut shell.variables] {
                    variables.insert("PWD".to_owned(), directory.clone());
                }
            } else {
                let home = &self.launch.directory;
                let complaint = format!(
                    "dsh: cannot enter {directory}, so the command was not run. The session is now in {home}.\n"
                );
                self.shared.connection.print_error(complaint);
                entered = Err(String::new());
            }
        }
        self.bash.restore_shell_state(&shell);
        entered
    }

    /// Returns the exit code, or why the interpreter gave up.
    async fn execute(&mut self, job: &Job) -> Result<i32, String> {
        let shared = &self.shared;
        if job.script.contains("history") && !job.state.functions.contains_key("history") {
            let _ = self.bash.exec(commands::HISTORY_FUNCTION).await;
        }
        let output = |channel: Channel| {
            move |data: Vec<u8>| {
                if matches!(channel, Channel::Stdout) {
                    shared.alarm.is_damaged(&data);
                }
                ready(shared.connection.tell(&Report::Output(channel, data.into())).map_err(Error::from))
            }
        };
        let script = shared.mender.script(&job.script, false);
        let input =
            if job.has_input && mend::may_read_input(&job.script) { read_input() } else { Vec::new() };
        shared.alarm.see_input(&input);
        let execution = self.bash.execute(&script).options(ExecOptions::new().stdin(input));
        match execution.stdout_fn(output(Channel::Stdout)).stderr_fn(output(Channel::Stderr)).await {
            Ok(result) => Ok(result.exit_code),
            Err(_) if shared.alarm.note().is_some() => Ok(1),
            Err(Error::ResourceLimit(limit)) => {
                Err(format!("Stopped at a limit of the embedded shell: {limit}."))
            }
            Err(error) => {
                let syntax = error.syntax_report("bash", &job.script);
                let (text, exit_code) =
                    syntax.map_or_else(|| (format!("bash: {error}\n"), 1), |report| (report, 2));
                shared.connection.print_error(text);
                Ok(exit_code)
            }
        }
    }
}

/// The interpreter takes its input whole, before it starts.
fn read_input() -> Vec<u8> {
    let mut stdin = std::io::stdin();
    let mut input = Vec::new();
    // Running out of memory here should end the worker as it would anywhere else.
    stdin
        .read_to_end(&mut input)
        .unwrap_or_else(|_| std::alloc::handle_alloc_error(std::alloc::Layout::new::<u8>()));
    input
}
