//! `edit_file`: replaces exact text without losing anyone else's change.

use dsh_sdk::files::{self, Action, Change, Expect};
use dsh_sdk::{Project, Reply, Result, json};
use serde::Deserialize;

use super::{look_alike, retry};
use crate::replace::{Edit, Edited};
use crate::wording::{count, line_numbers};

#[derive(Deserialize)]
pub struct Arguments {
    path: String,
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

pub fn run(arguments: Arguments, project: &Project) -> Result<Reply> {
    let Arguments { path, old_string, new_string, replace_all } = &arguments;
    let edit = Edit { path, old: old_string, new: new_string, all: *replace_all };
    retry::on_conflict(|| {
        let current =
            files::read_all(project, path).map_err(|error| look_alike::explain(project, path, error))?;
        let Edited { file, replacements, lines } = edit.apply(&current.data)?;
        let expect = Expect::Version(current.info.version);
        files::commit(
            project,
            &[Change { path: path.clone(), expect, action: Action::Write(file), mode: None }],
        )?;
        Ok(Reply::new(
            format!(
                "Replaced {} ({}).",
                count(replacements, "occurrence"),
                line_numbers(&lines, replacements)
            ),
            json!({ "replacements": replacements, "lines": lines }),
        ))
    })
}
