//! What a guard cannot do for a repository, for the person to know.

use dsh_base::Result;
use dsh_project::Project;

use crate::discover::{self, Found};

/// One for each repository whose hooks or settings may run the agent's files on the host, or that the sandbox cannot use.
pub fn warnings(project: &Project) -> Result<Vec<String>> {
    let binds = project.persons_binds()?;
    let found = binds.iter().flat_map(|bind| discover::repositories_at(&bind.source));
    let warning = |found: Found| {
        let names = Vec::from_iter(found.programs().active).join(", ");
        let tree = found.work_tree.filter(|_| !names.is_empty())?;
        Some(format!(
            "git in {} has hooks that run on this machine ({names}). The agent cannot change them, but it can edit the \
             scripts, tests and settings that they run. Review its changes before you commit, or use --no-verify.",
            tree.display()
        ))
    };
    let mut warnings: Vec<String> = found.filter_map(warning).collect();
    let workspace =
        project.workspace().filter(|_| project.is_in_persons_folder()).map(|it| dsh_project::resolve(&it));
    let is_in_reach = |found: &Found| binds.iter().any(|bind| found.common_dir().starts_with(&bind.source));
    if let Some(folder) =
        workspace.filter(|folder| Found::at(folder).is_some_and(|found| !is_in_reach(&found)))
    {
        warnings.push(format!(
            "{0} is a linked worktree or a submodule: its repository lies outside it, so git will not work in the \
             sandbox. It does with `--copy {0}` in place of --workspace.",
            folder.display()
        ));
    }
    Ok(warnings)
}
