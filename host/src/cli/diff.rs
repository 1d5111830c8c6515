//! `dsh diff`, and the diffs that the viewer shows.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use dsh_protocol::files::Kind;
use ratatui::crossterm::style::{Color, Stylize};

use super::Operator;
use crate::database::{Checkpoint, Net, State};
use crate::history::{self, Contents};
use crate::keeper::Keeper;
use crate::project::{Project, ProjectName};
use crate::{Fault, Result, text};

/// A larger file is only said to differ.
const MAX_PIECES: usize = 4;

/// After this the diff of one file is still right, but may not be the shortest.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Diff {
    /// Its id, or a whole one's label [default: the newest]
    checkpoint: Option<String>,
    /// Only these paths in the sandbox
    paths: Vec<String>,
    #[arg(short, long, default_value_t)]
    project: ProjectName,
}

impl Diff {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        self.checkpoint
            .iter()
            .try_for_each(|name| super::undo::check_is_no_project(operator, &self.project, name))?;
        let project = Project::open(operator.data(), &self.project)?;
        let database = project.open_database()?;
        let find = || match &self.checkpoint {
            Some(name) => database.checkpoint(name),
            None => database
                .checkpoints(0, 1)?
                .pop()
                .ok_or_else(|| Fault::not_found("No call has changed a file yet.")),
        };
        // What one call did is on record, but the present may not be.
        let checkpoint = find()?;
        if checkpoint.position.is_some() {
            Keeper::of(&project).save_changes().await?;
        }
        let outside = |path: &String| Fault::invalid(format!("{path} is outside the workspace."));
        let paths = self.paths.iter().map(|path| {
            history::relative(&project, &project.sandbox_path(path)?).ok_or_else(|| outside(path))
        });
        let (paths, coloured) = (paths.collect::<Result<Vec<_>>>()?, io::stdout().is_terminal());
        let mut output = io::BufWriter::new(io::stdout());
        for file in files(&project, &checkpoint, &paths)? {
            for line in file?.split_inclusive('\n') {
                // Piped, it stays a patch that applies.
                let written = match colour(line).filter(|_| coloured) {
                    Some(colour) => {
                        writeln!(output, "{}", text::inert(line).trim_end_matches('\n').with(colour))
                    }
                    None if coloured => write!(output, "{}", text::inert(line)),
                    None => write!(output, "{line}"),
                };
                if written.is_err() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

pub fn colour(line: &str) -> Option<Color> {
    let starts = [
        ("diff ", Color::DarkYellow),
        ("+++ ", Color::DarkYellow),
        ("--- ", Color::DarkYellow),
        ("@@", Color::DarkCyan),
        ("+", Color::DarkGreen),
        ("-", Color::DarkRed),
    ];
    starts.into_iter().find_map(|(start, colour)| line.starts_with(start).then_some(colour))
}

/// Each file's diff in git's format. Without paths, `.git` and the folders that are not saved are left out.
pub fn files(
    project: &Project,
    checkpoint: &Checkpoint,
    paths: &[PathBuf],
) -> Result<impl Iterator<Item = Result<String>> + use<>> {
    let (contents, mut changes) =
        (Contents::open(project)?, project.open_database()?.changes_to_undo(checkpoint)?);
    let database = project.open_database()?;
    changes.retain(|path, net| {
        let is_noise = path.iter().any(|name| name == ".git")
            || [&net.before, &net.after]
                .into_iter()
                .flatten()
                .any(|state| state.omission() == Some(crate::database::Omission::Skipped));
        if paths.is_empty() { !is_noise } else { paths.iter().any(|folder| path.starts_with(folder)) }
    });
    let is_whole = checkpoint.position.is_some();
    Ok(changes.into_iter().map(move |(path, Net { before, after, .. })| {
        let after = if is_whole { database.known(&path)?.map(|known| known.state) } else { after };
        let [before, after] = [before, after].map(|state| state.filter(|state| !state.is_folder()));
        if before == after { Ok(String::new()) } else { file(&contents, &path, [before, after]) }
    }))
}

fn file(contents: &Contents, path: &Path, states: [Option<State>; 2]) -> Result<String> {
    let name = path.display().to_string().replace(char::is_control, "?");
    let mode = |state: &State| if state.kind == Kind::Symlink { 0o120_000 } else { 0o100_000 | state.mode };
    let mut diff = format!("diff --git a/{name} b/{name}\n");
    diff += &match states.each_ref().map(|state| state.as_ref().map(mode)) {
        [None, Some(new)] => format!("new file mode {new:o}\n"),
        [Some(old), None] => format!("deleted file mode {old:o}\n"),
        [Some(old), Some(new)] if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
        _ => String::new(),
    };
    let [old_name, new_name] = [("a", &states[0]), ("b", &states[1])]
        .map(|(side, state)| state.as_ref().map_or("/dev/null".to_owned(), |_| format!("{side}/{name}")));
    let text = |state: &Option<State>| -> Result<Option<String>> {
        let Some(state) = state else { return Ok(Some(String::new())) };
        Ok(contents
            .whole(state, MAX_PIECES)?
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .filter(|text| !text.contains('\0')))
    };
    match (text(&states[0])?, text(&states[1])?) {
        (Some(old), Some(new)) => {
            let lines = similar::TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
            diff += &lines.unified_diff().header(&old_name, &new_name).to_string();
        }
        _ => diff += &format!("Binary or large files {old_name} and {new_name} differ\n"),
    }
    Ok(diff)
}
