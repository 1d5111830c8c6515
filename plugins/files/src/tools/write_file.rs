//! `write_file`: creates a file and, only if asked, replaces or extends one.

use dsh_sdk::files::{self, Action, Change, Expect};
use dsh_sdk::{Error, ErrorKind, Project, Reply, Result, json};
use serde::Deserialize;

use crate::wording::count;

#[derive(Deserialize)]
pub struct Arguments {
    path: String,
    content: String,
    #[serde(default)]
    overwrite: bool,
    mode: Option<Mode>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Rewrite,
    Append,
}

pub fn run(arguments: Arguments, project: &Project) -> Result<Reply> {
    let Arguments { path, content, overwrite, mode } = arguments;
    let (bytes, lines) = (content.len(), content.lines().count());
    let may_exist = overwrite || mode.is_some();
    let appended = mode == Some(Mode::Append);
    let change = Change {
        path: path.clone(),
        expect: if may_exist { Expect::Anything } else { Expect::Absent },
        action: if appended { Action::Append(content.into()) } else { Action::Write(content.into()) },
        mode: None,
    };
    files::commit(project, &[change]).map_err(|error| match error.kind {
        ErrorKind::Conflict if !may_exist => already_exists(&path),
        _ => error,
    })?;
    let verb = if appended { "Appended" } else { "Wrote" };
    Ok(Reply::new(
        format!("{verb} {} ({}).", count(lines, "line"), count(bytes, "byte")),
        json!({ "bytes": bytes, "lines": lines, "appended": appended }),
    ))
}

fn already_exists(path: &str) -> Error {
    let message = format!(
        "{path} already exists. Set overwrite=true to replace it or mode=\"append\" to add to it, \
         or use edit_file."
    );
    Error::new(ErrorKind::Conflict, message)
}
