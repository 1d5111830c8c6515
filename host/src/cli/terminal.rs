//! `dsh exec` and `dsh shell`: a task joined to this process's own streams.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use dsh_protocol::message;
use dsh_protocol::process::{Channel, Chunk, Input, Task, WindowSize};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};

use super::{Operator, console};
use crate::capability::Scope;
use crate::project::ProjectName;
use crate::stored::About;
use crate::{Fault, Result, text};

const INPUT_BUFFER: usize = 64 << 10;

/// As a shell reports a command that wrote to a closed pipe.
const EXIT_BROKEN_PIPE: u8 = 141;

#[derive(clap::Args)]
pub struct Exec {
    #[arg(short, long)]
    project: Option<ProjectName>,
    /// A program and its arguments, or one line of shell
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Exec {
    pub async fn run(self, operator: &Operator) -> Result<ExitCode> {
        let script = match &self.command[..] {
            [line] => line.clone(),
            words => words.iter().map(|word| text::shell_word(word)).collect::<Vec<_>>().join(" "),
        };
        let scope = operator.enter(&self.project.unwrap_or_default()).await?;
        conclude(join(&scope, script, None, !io::stdin().is_terminal()).await)
    }
}

pub async fn shell(operator: &Operator, project: &ProjectName) -> Result<ExitCode> {
    let scope = operator.enter(project).await?;
    if !io::stdin().is_terminal() {
        return conclude(join(&scope, r#"exec "$SHELL""#.to_owned(), None, true).await);
    }
    let term = std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned());
    let script = format!(r#"TERM={} exec "$SHELL" -i"#, text::shell_word(&term));
    let raw_mode = RawMode::enter().about("The terminal")?;
    let ended = join(&scope, script, Some(window_size()), true).await;
    drop(raw_mode);
    conclude(ended)
}

/// Returns the task once it has ended, or nothing if whoever read our output left first.
async fn join(
    scope: &Scope,
    script: String,
    terminal: Option<WindowSize>,
    with_input: bool,
) -> Result<Option<Task>> {
    let (task, mut to_task) = scope.attach(script, terminal).await?;
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    let reader_left = Cell::new(false);
    let print = async |chunk: Chunk| {
        let stream: &mut (dyn AsyncWrite + Unpin) =
            if chunk.channel == Channel::Stdout { &mut stdout } else { &mut stderr };
        let written = async { stream.write_all(&chunk.data).await.and(stream.flush().await) };
        written.await.map_err(|error| {
            reader_left.set(error.kind() == io::ErrorKind::BrokenPipe);
            Fault::io("Cannot write the command's output", &error)
        })
    };
    let feed = async {
        // A task that takes no more input is about to end, and says how.
        let _ = feed(&mut to_task, with_input).await;
        std::future::pending().await
    };
    let ended = tokio::select! { ended = task.follow(print) => ended, never = feed => never };
    if reader_left.get() { Ok(None) } else { ended.map(Some) }
}

async fn feed(to_task: &mut (impl AsyncWrite + Unpin), mut open: bool) -> io::Result<()> {
    let (mut stdin, mut buffer) = (tokio::io::stdin(), vec![0; INPUT_BUFFER]);
    let mut resized = signal(SignalKind::window_change())?;
    if !open {
        message::write(to_task, &Input::End).await?;
    }
    loop {
        let input = tokio::select! {
            read = stdin.read(&mut buffer), if open => match read {
                Ok(size @ 1..) => Input::Data(buffer[..size].to_vec()),
                _ => {
                    open = false;
                    Input::End
                }
            },
            _ = resized.recv() => Input::Resize(window_size()),
        };
        message::write(to_task, &input).await?;
    }
}

fn conclude(ended: Result<Option<Task>>) -> Result<ExitCode> {
    let Some(task) = ended? else { return Ok(EXIT_BROKEN_PIPE.into()) };
    task.note.iter().for_each(|note| console::tell(format_args!("dsh: {note}")));
    Ok(task.exit_code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}

fn window_size() -> WindowSize {
    match tcgetwinsize(io::stdin()) {
        Ok(size) if size.ws_row > 0 => WindowSize { rows: size.ws_row, columns: size.ws_col },
        _ => WindowSize { rows: 24, columns: 80 },
    }
}

/// Passes every key to the sandbox's terminal, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let original = tcgetattr(io::stdin())?;
        let mut raw = original.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(original))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
