//! `apply_patch`: makes all of a patch's changes in one commit.

use dsh_sdk::files::{self, Contents, Info};
use dsh_sdk::{Error, Project, Reply, Result, Value, json};
use serde::Deserialize;

use super::{look_alike, retry};
use crate::patch::{self, Disk, Operation, Section};
use crate::wording::{count, fitting, reply_bytes, visible, with_notes};

#[derive(Deserialize)]
pub struct Arguments {
    patch: String,
}

impl Disk for Project {
    fn stat(&self, path: &str) -> Result<Info> {
        files::stat(self, path)
    }

    fn read(&self, path: &str) -> Result<Contents> {
        files::read_all(self, path)
    }

    fn read_link(&self, path: &str) -> Result<Option<String>> {
        files::read_link(self, path)
    }

    fn explain_absence(&self, path: &str, error: Error) -> Error {
        look_alike::explain(self, path, error)
    }
}

pub fn run(arguments: Arguments, project: &Project) -> Result<Reply> {
    let untouched = |error: Error| Error::new(error.kind, format!("No file was changed. {}", error.message));
    let sections = patch::parse(&arguments.patch).map_err(untouched)?;
    retry::on_conflict(|| {
        let changes = patch::plan(&sections, project).map_err(untouched)?;
        if changes.is_empty() {
            return Ok(Reply::new(
                "The patch matches, but leaves every file as it was.",
                json!({ "files": [] }),
            ));
        }
        files::commit(project, &changes)?;
        Ok(reply(&sections))
    })
}

fn reply(sections: &[Section]) -> Reply {
    let (mut lines, files): (Vec<String>, Vec<Value>) = sections.iter().map(summary).unzip();
    lines.truncate(fitting(&lines, reply_bytes()));
    let unlisted = sections.len() - lines.len();
    let note = (unlisted > 0).then(|| format!("Also applied: {}.", count(unlisted, "more file")));
    Reply::new(with_notes(&lines.join("\n"), note.as_slice()), json!({ "files": files }))
}

fn summary(section: &Section) -> (String, Value) {
    let (action, to) = match &section.operation {
        Operation::Add => ("added", None),
        Operation::Delete => ("deleted", None),
        Operation::Update => ("updated", None),
        Operation::Move { to } => ("moved", Some(to)),
        Operation::Copy { to } => ("copied", Some(to)),
    };
    let mut line = format!("{action} {}", visible(&section.path));
    let mut fields = json!({ "path": section.path, "action": action });
    if let Some(to) = to {
        line += &format!(" to {}", visible(to));
        fields["to"] = json!(to);
    }
    (line, fields)
}
