//! Reading the trail together with history.

use dsh_base::Result;
use dsh_database::{Database, Filter, Page, RecordedEntry};
use dsh_project::Project;

use crate::Changes;

/// Entries of the trail, with the files that each call or command changed in its outcome.
pub fn entries(
    project: &Project,
    database: &Database,
    filter: Filter,
    page: Page,
) -> Result<Vec<RecordedEntry>> {
    database
        .entries(filter, page)?
        .into_iter()
        .map(|recorded| with_changes(project, database, recorded))
        .collect()
}

pub fn with_changes(
    project: &Project,
    database: &Database,
    mut recorded: RecordedEntry,
) -> Result<RecordedEntry> {
    let (call, task) = match recorded.action.as_str() {
        "tool.call" => (Some(recorded.seq), None),
        "process.start" => (None, Some(recorded.subject.as_str())),
        _ => return Ok(recorded),
    };
    if let Some((changes, outcome)) = Changes::find(project, database, call, task)?
        .zip(recorded.outcome.as_mut().filter(|outcome| outcome.is_object()))
    {
        changes.add_to(outcome);
    }
    Ok(recorded)
}
