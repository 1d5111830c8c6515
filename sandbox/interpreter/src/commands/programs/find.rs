//! `find`.

use super::exist;
use crate::commands::delegated::NO_FILE;
use crate::commands::nested::View;
use crate::commands::run::{Outcome, Run};

pub async fn find(run: &mut Run<'_>) -> Outcome {
    let words = &mut run.arguments.operands;
    let first = words.iter().take_while(|word| ["-L", "-H", "-P"].contains(&word.as_str())).count();
    let count = words[first..].iter().take_while(|word| !word.starts_with(['-', '!', '('])).count();
    words[first..first + count]
        .iter_mut()
        .filter(|name| name.is_empty())
        .for_each(|name| *name = NO_FILE.to_owned());
    let starts = words[first..first + count].to_vec();
    let acts =
        words.iter().any(|word| word.starts_with("-exec") || word == "-delete" || word.contains("newer"));
    for name in starts.iter().filter(|name| first == 0 && name.ends_with('/')) {
        if run.link_target(name).await.is_ok() {
            run.arguments.operands.insert(0, "-H".to_owned());
        }
    }
    let has_failed = run.delegate(View::default()).await?;
    if has_failed && !acts && run.stdout.is_empty() && exist(run, &starts).await {
        run.rejected()
    } else {
        Ok(())
    }
}
