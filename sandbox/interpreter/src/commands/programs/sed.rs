//! `sed`.

use crate::commands::escape::Escape;
use crate::commands::nested::View;
use crate::commands::run::{IS_A_FOLDER, Outcome, Run};

pub async fn sed(run: &mut Run<'_>) -> Outcome {
    const EXIT_BAD_SCRIPT: i32 = 1;
    const EXIT_BAD_FILE: i32 = 4;
    let first = run.tool.first_file(&run.arguments);
    let view = || View::escaping(Escape::Invalid);
    let script: String =
        run.arguments.operands[..first].iter().cloned().chain(run.arguments.values("e")).collect();
    run.mend_empty_operands(first);
    for (at, name) in run.arguments.operands.clone().into_iter().enumerate().skip(first) {
        if run.is_folder(&name).await {
            run.arguments.operands.truncate(at);
            run.complain(&format!("read error on {name}: {IS_A_FOLDER}"));
            run.exit_code = EXIT_BAD_FILE;
            if at == first {
                return Ok(());
            }
            break;
        } else if run.value("i").is_some() && run.link_target(&name).await.is_ok() {
            return run.cannot("keep a backup of a symlink with `sed -i`");
        }
    }
    if ('8'..='9').chain('a'..='f').any(|digit| script.to_lowercase().contains(&format!(r"\x{digit}"))) {
        return run.cannot(r"name bytes from \x80 on in `sed`; use tr, or type the character");
    }
    let expressions = run
        .arguments
        .options
        .iter_mut()
        .filter(|given| given.key == "e")
        .filter_map(|given| given.value.as_mut());
    expressions
        .chain(&mut run.arguments.operands[..first])
        .for_each(|expression| *expression = with_escapes_in_text(expression));
    if script == r"$a\" {
        return end_with_newline(run, first).await;
    }
    // At its limit a loop ends with a warning. So a script that has a label is tried before any file is changed.
    let arguments = run.arguments.clone();
    let may_loop = script.contains(':') || run.has("f");
    let is_tried_first = may_loop && run.has("i");
    if is_tried_first {
        run.arguments.remove("i");
        run.arguments.set("s", None);
    }
    run.delegate(view()).await?;
    if run.exit_code == EXIT_BAD_SCRIPT && !run.stderr.is_empty() {
        return run.rejected();
    } else if may_loop && run.exit_code == 0 && !run.stderr.is_empty() && !script.contains("/dev/stderr") {
        return run.cannot("take a `sed` loop past 1,000 rounds; use sed -z, tr or awk");
    } else if is_tried_first {
        run.arguments = arguments;
        run.stdout = Vec::new();
        run.stderr = Vec::new();
        run.exit_code = 0;
        run.delegate(view()).await?;
    }
    let Some(suffix) = run.value("i") else { return Ok(()) };
    for name in &run.arguments.operands[first..] {
        if let Ok(found) = run.find(name, true).await {
            let backup =
                if suffix.contains('*') { suffix.replace('*', name) } else { format!("{name}{suffix}") };
            let _ = run.files.chmod(&run.path(&backup).await?, found.mode).await;
        }
    }
    Ok(())
}

/// The interpreter's `sed` reads no `\n` or `\t` in the text of `a`, `i` and `c`.
fn with_escapes_in_text(expression: &str) -> String {
    const ADDRESS: &str = r"(\d+|\$|/(\\.|[^/])*/I?)";
    let opening =
        expression.contains(['a', 'i', 'c']) && (expression.contains(r"\n") || expression.contains(r"\t"));
    let opening = opening
        .then(|| regex::Regex::new(&format!(r"^\s*({ADDRESS}(,{ADDRESS})?)?\s*!?\s*[aic]\s*\\?")).ok())
        .flatten();
    let Some((command, text)) =
        opening.and_then(|regex| Some(expression.split_at(regex.find(expression)?.end())))
    else {
        return expression.to_owned();
    };
    let pieces: Vec<String> =
        text.split(r"\\").map(|piece| piece.replace(r"\n", "\\\n").replace(r"\t", "\t")).collect();
    command.to_owned() + &pieces.join(r"\\")
}

/// `sed '$a\'`.
async fn end_with_newline(run: &mut Run<'_>, first_file: usize) -> Outcome {
    run.arguments.operands.drain(..first_file);
    if run.value("i").is_some() || run.has("n") || run.has("z") {
        return run.cannot(r"run `sed '$a\'` with these options");
    }
    for name in run.operands_or("-") {
        let Some(mut content) = run.read_or_complain(&name).await else { continue };
        content.extend(content.last().filter(|last| **last != b'\n').map(|_| b'\n'));
        if run.has("i") { run.write(&name, &content).await? } else { run.stdout.extend(content) }
    }
    Ok(())
}
