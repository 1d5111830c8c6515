//! `awk`.

use super::has_all_files;
use crate::commands::delegated::NO_FILE;
use crate::commands::escape::Escape;
use crate::commands::nested::View;
use crate::commands::run::{IS_A_FOLDER, Outcome, Run};

pub async fn awk(run: &mut Run<'_>) -> Outcome {
    let first = run.tool.first_file(&run.arguments);
    let program = run.arguments.operands[..first].concat();
    let is_assignment =
        |word: &String| word.split_once('=').is_some_and(|(name, _)| !name.contains(['/', '.']));
    let mut files = Vec::from_iter(run.arguments.values("f"));
    for at in first..run.arguments.operands.len() {
        let name = run.arguments.operands[at].clone();
        if run.is_folder(&name).await {
            run.arguments.operands[at] = format!("{NO_FILE}/{name} ({IS_A_FOLDER})");
        }
        files.extend(Some(name).filter(|name| !is_assignment(name) && !name.is_empty()));
    }
    // Other commands that it runs would count the stand-ins' bytes.
    let runs_commands =
        program.contains("system") || program.replace("||", "").replace("| ", "|").contains("|\"");
    let escape =
        if runs_commands || program.contains("getline") { Escape::Invalid } else { Escape::AllButAscii };
    let has_complained = run.delegate(View::escaping(escape)).await?;
    let may_be_its_own_word = program.contains("exit") && program.contains("/dev/stderr");
    if has_complained && !may_be_its_own_word && !runs_commands && has_all_files(run, &files).await {
        run.rejected()
    } else {
        Ok(())
    }
}
