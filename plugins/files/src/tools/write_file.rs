//! `write_file`: creates a file and, only if asked, replaces or extends one.

use dsh_sdk::files::{self, Action, Change, Expect};
use dsh_sdk::{Error, ErrorKind, Project, Reply, Result, json};
use serde::Deserialize;

use super::retry;
use crate::text::Encoding;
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
    let appended = mode == Some(Mode::Append);
    let bytes = if overwrite || mode.is_some() {
        retry::on_conflict(|| write_over(project, &path, &content, appended))?
    } else {
        commit(project, &path, Expect::Absent, Action::Write(content.clone().into()))
            .map_err(|error| if error.kind == ErrorKind::Conflict { already_exists(&path) } else { error })?;
        content.len()
    };
    let lines = content.lines().count();
    let verb = if appended { "Appended" } else { "Wrote" };
    Ok(Reply::new(
        format!("{verb} {} ({}).", count(lines, "line"), count(bytes, "byte")),
        json!({ "bytes": bytes, "lines": lines, "appended": appended }),
    ))
}

/// Returns the bytes written.
fn write_over(project: &Project, path: &str, content: &str, appends: bool) -> Result<usize> {
    let (encoding, expect) = match files::read(project, path, 0, Encoding::TELLING_BYTES) {
        // Whatever is added meanwhile stays, so a busy log needs no second try.
        Ok(old) if appends => (Encoding::detect(&old.data), Expect::Anything),
        Ok(old) if files::has_unknown_changes(project, &old.info)? => return Err(changed_meanwhile(path)),
        Ok(old) => {
            files::mark_known(project, &old.info)?;
            (Encoding::detect(&old.data), Expect::Version(old.info.version))
        }
        Err(error) if error.kind == ErrorKind::NotFound && !appends => (Encoding::Utf8, Expect::Absent),
        // The commit says what is wrong, unless the file can be written and not read.
        Err(_) => (Encoding::Utf8, Expect::Anything),
    };
    let text = if encoding == Encoding::Utf8 { content } else { content.trim_start_matches('\u{FEFF}') };
    let mut data = if appends { Vec::new() } else { encoding.mark().to_vec() };
    encoding.encode_into(text.as_bytes(), &mut data);
    let size = data.len();
    commit(project, path, expect, if appends { Action::Append(data) } else { Action::Write(data) })
        .map(|()| size)
}

fn commit(project: &Project, path: &str, expect: Expect, action: Action) -> Result<()> {
    files::commit(project, &[Change { path: path.to_owned(), expect, action, mode: None }])
}

fn changed_meanwhile(path: &str) -> Error {
    Error::invalid(format!(
        "{path} has changed since you read it, perhaps by the user's hand, so it was not overwritten. \
         Read it again with read_file, or use edit_file."
    ))
}

fn already_exists(path: &str) -> Error {
    let message = format!(
        "{path} already exists. Set overwrite=true to replace it or mode=\"append\" to add to it, \
         or use edit_file."
    );
    Error::new(ErrorKind::Conflict, message)
}
