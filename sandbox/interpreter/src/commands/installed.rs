//! A command from the [table](super::table), as the interpreter calls it.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bashkit::{
    Builtin, BuiltinContext, Command, CommandContext, CommandStatus, Error, ExecResult, FileSystem,
    async_trait,
};

use super::Shared;
use super::options::{Arguments, describe};
use super::run::{Run, reason};
use super::sequences::EXIT_BROKEN_PIPE;
use super::table::{self, Input, Tool};
use crate::mend::as_tool;

/// The interpreter hands these their input only as a stream.
const FILTERS: [&str; 3] = ["cat", "grep", "tr"];

/// Of answers to questions, which may be endless, and of a stream's lines at a time.
const MAX_BLOCK: usize = 1 << 20;

/// A tool under one of its names.
pub struct Installed {
    pub name: &'static str,
    pub tool: &'static Tool,
    pub shared: Arc<Shared>,
}

impl Installed {
    pub fn streams(&self) -> bool {
        self.tool.input == Input::Answers || FILTERS.contains(&self.name)
    }

    /// Whether running it on each part of its input gives the same as on the whole.
    fn goes_line_by_line(&self, arguments: &Arguments) -> bool {
        let harmless = match self.name {
            "grep" => "e E F G P i v w x o q s a h color",
            "tr" => "c d t",
            _ => "",
        };
        let has_one_input = arguments.operands.len() <= self.tool.first_file(arguments);
        has_one_input && arguments.options.iter().all(|given| harmless.split(' ').any(|key| key == given.key))
    }

    async fn run(
        &self,
        words: &[String],
        (files, directory): (Arc<dyn FileSystem>, &Path),
        environment: &HashMap<String, String>,
        input: &[u8],
    ) -> (Vec<u8>, Vec<u8>, i32) {
        let Self { name, tool, shared } = self;
        let arguments = match Arguments::parse(tool.options, words) {
            Ok(arguments) => arguments,
            Err(option) => {
                let known = describe(tool.options);
                if option == "--help" || option == "--version" {
                    return (
                        format!("{name}, of the embedded shell. Its options: {known}\n").into(),
                        Vec::new(),
                        0,
                    );
                }
                shared.alarm.cannot(&format!("run `{name} {option}`; its options are {known}"));
                return (Vec::new(), Vec::new(), tool.error_code);
            }
        };
        shared.files.follow_umask(environment);
        let mut run = Run {
            name,
            tool,
            shared,
            files,
            directory,
            environment,
            words,
            arguments,
            input,
            stdout: Default::default(),
            stderr: Default::default(),
            exit_code: Default::default(),
        };
        if let Some(path) = run.shadowing_script().await {
            shared.alarm.cannot(&format!("run {path} in place of its own `{name}`; call it by its path"));
        } else if let Err(why) = as_tool(name, (tool.run)(&mut run)).await {
            run.complain(&why);
        }
        (run.stdout, run.stderr, run.exit_code)
    }
}

#[async_trait]
impl Builtin for Installed {
    async fn execute(&self, context: BuiltinContext<'_>) -> bashkit::Result<ExecResult> {
        let input = context.stdin.map(|input| input.as_bytes()).unwrap_or_default();
        let (stdout, stderr, exit_code) =
            self.run(context.args, (context.fs.clone(), context.cwd), context.env, input).await;
        // Or its empty output would replace a file.
        if self.shared.alarm.note().is_some() {
            return Err(Error::Cancelled);
        }
        Ok(ExecResult { stdout: stdout.into(), stderr: stderr.into(), exit_code, ..ExecResult::default() })
    }
}

#[async_trait]
impl Command for Installed {
    async fn execute(&self, context: CommandContext<'_>) -> bashkit::Result<CommandStatus> {
        let arguments = Arguments::parse(self.tool.options, context.args).unwrap_or_default();
        let asks = self.tool.input == Input::Answers && arguments.has("i");
        let named = table::inputs(self.name, context.args).into_iter().chain(arguments.values("f"));
        let mut has_more = asks || named.into_iter().any(|name| name == "-" || name == "/dev/stdin");
        let is_in_parts = has_more && !asks && self.goes_line_by_line(&arguments);
        // `grep -m` is tried on more and more of its input, until it has found enough.
        let enough = arguments
            .value("m")
            .filter(|_| has_more && arguments.options.len() == 1)
            .and_then(|most| most.parse().ok());
        let mut input = Vec::new();
        let mut used = 0;
        let mut exit_code = i32::MAX;
        loop {
            // The first lines go through at once, and later ones in blocks that grow.
            let wanted = match enough {
                Some(_) => 2 * input.len() + 1,
                None if is_in_parts => (used / 8).min(MAX_BLOCK),
                None if asks => MAX_BLOCK,
                None => usize::MAX,
            };
            let mut end = 0;
            while has_more && end <= wanted {
                let chunk = context.stdin.read_chunk().await?;
                has_more = chunk.is_some();
                let chunk = chunk.unwrap_or_default();
                end = memchr::memrchr(b'\n', &chunk).map_or(end, |at| input.len() + at + 1);
                input.extend(chunk);
            }
            let block = &input[..if has_more { end } else { input.len() }];
            let (stdout, stderr, code) =
                self.run(context.args, (context.fs.clone(), context.cwd), context.env, block).await;
            if has_more && enough.is_some_and(|most| memchr::memchr_iter(b'\n', &stdout).count() < most) {
                continue;
            }
            let _ = context.stderr.write_all(&stderr).await;
            if let Err(error) = self.shared.files.print(&context.stdout, &stdout).await {
                if matches!(&error, Error::Io(error) if error.kind() == io::ErrorKind::BrokenPipe) {
                    return Ok(CommandStatus::with_code(EXIT_BROKEN_PIPE));
                }
                let _ = context
                    .stderr
                    .write_all(format!("{}: write error: {}\n", self.name, reason(error)).as_bytes())
                    .await;
                return Ok(CommandStatus::with_code(self.tool.error_code));
            }
            // A match in any block is a match.
            exit_code = exit_code.min(code);
            if !(has_more && is_in_parts) || code == self.tool.error_code || (code == 0 && arguments.has("q"))
            {
                return Ok(CommandStatus::with_code(exit_code));
            }
            used += input.drain(..end).len();
        }
    }
}
