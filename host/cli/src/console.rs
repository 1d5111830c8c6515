//! Talking to the person at the terminal. Much of what is shown comes from agents and plugins, so
//! none of it may act on the terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use dsh_base::{Fault, Result, lock, text};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

/// A result, on standard output. A reader that has left, as `head` does, is no error.
pub fn say(message: impl Display) {
    let message = text::inert(&message.to_string());
    let _ = writeln!(io::stdout(), "{}", message.strip_suffix('\n').unwrap_or(&message));
}

pub fn say_json(value: &Value) {
    say(format_args!("{value:#}"));
}

/// Anything else, on standard error.
pub fn tell(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", text::inert(&message.to_string()));
}

pub fn warn(message: impl Display) {
    tell(format_args!("warning: {message}"));
}

/// Rows in aligned columns.
pub fn table(rows: &[Vec<String>]) {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    for row in rows {
        let cells: Vec<String> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        say(cells.join("  ").trim_end());
    }
}

/// Fails unless the person agrees, or agreed beforehand with `--yes`.
pub fn confirm(question: impl Display, agreed: bool) -> Result<()> {
    if agreed {
        return Ok(());
    }
    let _ = write!(io::stderr(), "{} [y/N] ", text::inert(&question.to_string()));
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer).is_ok_and(|size| size == 0) {
        tell("");
    }
    let yes = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    if yes { Ok(()) } else { Err(Fault::denied("Nothing was changed. Answer y, or pass --yes.")) }
}

/// The latest line of slow work: redrawn on a terminal, and printed in turn elsewhere.
pub struct Spinner(ProgressBar);

impl Spinner {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
        let bar = ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
        Self(bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner())))
    }

    pub fn show(&self, line: &str) {
        if self.0.is_hidden() {
            tell(line);
        } else {
            self.0.enable_steady_tick(Duration::from_millis(100));
            self.0.set_message(text::inert(line));
        }
    }
}

/// Is told the size of each file that has been copied, and shows how far that has got.
pub fn file_counter() -> impl Fn(u64) + Send + Sync + 'static {
    let spinner = Spinner::new();
    let pause = Duration::from_millis(if spinner.0.is_hidden() { 1000 } else { 100 });
    let counts = Mutex::new((0u64, 0, Instant::now()));
    move |size| {
        let (files, bytes, shown) = &mut *lock(&counts);
        *files += 1;
        *bytes += size;
        if shown.elapsed() >= pause {
            *shown = Instant::now();
            spinner.show(&format!("Copying: {files} files and {} so far", ByteSize(*bytes)));
        }
    }
}
