//! `rm`, `mv`, `cp` and `tee`.

use std::path::Path;
use std::time::UNIX_EPOCH;

use bashkit::Metadata;

use super::paths::make_folder;
use super::run::{IS_A_FOLDER, MISSING, NOT_A_FOLDER, Outcome, Run, inside, last_name, reason};

pub async fn tee(run: &mut Run<'_>) -> Outcome {
    run.stdout.extend(run.input);
    for name in run.arguments.operands.clone() {
        let written = match (name.as_str(), run.path(&name).await) {
            ("/dev/null", _) => Ok(()),
            ("/dev/stdout" | "/dev/stderr", _) => {
                (if name == "/dev/stdout" { &mut run.stdout } else { &mut run.stderr }).extend(run.input);
                Ok(())
            }
            (_, Ok(path)) if run.has("a") || is_device(&path) => {
                run.files.append_file(&path, run.input).await.map_err(reason)
            }
            _ => run.write(&name, run.input).await,
        };
        run.report(&name, written);
    }
    Ok(())
}

/// Under `-i`, takes the next answer.
fn is_declined(run: &mut Run<'_>) -> bool {
    if run.arguments.last_of(&["i", "f"]) != Some("i") {
        return false;
    }
    let answer = run.input.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
    run.input = &run.input[answer.len()..];
    !matches!(answer.first(), Some(b'y' | b'Y'))
}

pub async fn remove(run: &mut Run<'_>) -> Outcome {
    for name in run.operands().or_else(|why| if run.has("f") { Ok(Vec::new()) } else { Err(why) })? {
        let removed = remove_one(run, &name).await;
        run.report(&format!("cannot remove '{name}'"), removed);
    }
    Ok(())
}

async fn remove_one(run: &mut Run<'_>, name: &str) -> Outcome {
    let is_folder = match run.find(name, false).await {
        Err(why) if run.has("f") && (why == MISSING || why == NOT_A_FOLDER) => return Ok(()),
        found => found?.file_type.is_dir(),
    };
    if matches!(last_name(name), "." | ".." | "") {
        return Err("refusing to remove '.', '..' or '/'".to_owned());
    } else if is_folder && !run.has("r") && !run.has("d") {
        return Err(IS_A_FOLDER.to_owned());
    } else if is_folder && run.link_target(name).await.is_ok() {
        return run.cannot(&format!(
            "remove {name}, a symlink with a slash: `rm` would empty the folder behind it, and then fail"
        ));
    } else if is_folder && run.has("r") && run.arguments.last_of(&["i", "f"]) == Some("i") {
        return run.cannot("ask about each file in a folder, as `rm -ri` does");
    } else if is_declined(run) {
        return Ok(());
    }
    let mut lines = Vec::new();
    let mut waiting = if run.has("v") { vec![(name.to_owned(), is_folder)] } else { Vec::new() };
    while let Some((name, is_folder)) = waiting.pop() {
        lines.push(format!("removed {}'{name}'", if is_folder { "directory " } else { "" }));
        let entries = if is_folder { run.list(&name).await? } else { Vec::new() };
        waiting.extend(
            entries.into_iter().map(|(entry, found)| (inside(&name, &entry), found.file_type.is_dir())),
        );
    }
    run.files.remove(&run.path(name).await?, run.has("r")).await.map_err(reason)?;
    lines.iter().rev().for_each(|line| run.print_line(line));
    Ok(())
}

/// `cp` and `mv`. A folder's copy goes on past a file that fails.
pub async fn copy(run: &mut Run<'_>) -> Outcome {
    let mut names = run.operands()?;
    let target =
        run.value("t").or_else(|| names.pop()).filter(|_| !names.is_empty()).ok_or("missing file operand")?;
    let is_into = !run.has("T") && run.is_folder(&target).await;
    if !is_into && (names.len() > 1 || run.has("t") || run.has("parents")) {
        return Err(format!("target '{target}': {NOT_A_FOLDER}"));
    }
    let verb = if run.name == "mv" { "move" } else { "copy" };
    for name in names {
        let to = match last_name(&name) {
            _ if !is_into => target.clone(),
            _ if run.has("parents") => inside(&target, name.trim_start_matches('/')),
            ".." => inside(&target, "."),
            last => inside(&target, last),
        };
        if let Some((parent, _)) = to.trim_end_matches('/').rsplit_once('/')
            && run.has("parents")
            && run.find(&name, false).await.is_ok()
        {
            make_folder(run, parent, true, None).await?;
        }
        let mut waiting = vec![(name, to)];
        while let Some((from, to)) = waiting.pop() {
            let done = copy_one(run, &from, &to).await;
            let names = run.report(&format!("cannot {verb} '{from}' to '{to}'"), done).unwrap_or_default();
            waiting.extend(names.iter().rev().map(|name| (inside(&from, name), inside(&to, name))));
        }
    }
    Ok(())
}

/// Returns the names in a folder that are still to be copied.
async fn copy_one(run: &mut Run<'_>, from: &str, to: &str) -> Outcome<Vec<String>> {
    let files = run.files.clone();
    let moves = run.name == "mv";
    let is_recursive = run.has("r") || run.has("a");
    let is_null = from == "/dev/null" && !moves;
    let follows = !moves && (run.has("L") || !(is_recursive || run.has("P") || run.has("d")));
    let source = match is_null {
        true => Metadata { modified: UNIX_EPOCH, ..Metadata::default() },
        false => run.find(from, follows).await?,
    };
    let mut present = run.find(to.trim_end_matches('/'), false).await.ok();
    let source_path = run.path(from).await?;
    let path = run.path(to).await?;
    let is_folder = source.file_type.is_dir();
    let is_link = |found: &Metadata| found.file_type.is_symlink();
    let is_spared =
        |present: &Metadata| run.has("n") || (run.has("u") && present.modified >= source.modified);
    // A link that is replaced, and not written through, is no loss.
    let replaces_link = present.as_ref().is_some_and(is_link) && (moves || is_link(&source) || run.has("b"));
    if !is_folder && present.as_ref().is_some_and(is_spared) && (moves || run.find(to, true).await.is_ok()) {
        return Ok(Vec::new());
    } else if source_path == path || (!replaces_link && run.is_same_file(from, to).await) {
        return Err("They are the same file".to_owned());
    } else if is_folder && !moves && !is_recursive {
        return Err("-r not specified; omitting directory".to_owned());
    } else if is_folder
        && run.resolve(&path, false).await?.starts_with(run.resolve(&source_path, false).await?)
    {
        return Err("It would be inside itself".to_owned());
    } else if moves && matches!(last_name(from), "." | "..") {
        return Err("Device or resource busy".to_owned());
    } else if (!is_folder && to.ends_with('/')) || (moves && is_folder && run.link_target(from).await.is_ok())
    {
        return Err(NOT_A_FOLDER.to_owned());
    } else if present.as_ref().is_some_and(|present| moves && is_spared(present))
        || (present.is_some() && (moves || !is_folder) && is_declined(run))
    {
        return Ok(Vec::new());
    } else if present.is_some() && !replaces_link && run.find(to, true).await.is_err() {
        return Err("not writing through dangling symlink".to_owned());
    }
    if run.has("b") && present.take_if(|present| !present.file_type.is_dir()).is_some() {
        files.rename(&path, &run.path(&format!("{to}~")).await?).await.map_err(reason)?;
    }
    let keeps = run.has("a") || run.has("p");
    let mut names = Vec::new();
    let done = async {
        if moves {
            return files.rename(&source_path, &path).await;
        } else if is_link(&source) {
            if present.is_some() {
                files.remove(&path, false).await?;
            }
            return files.symlink(&files.read_link(&source_path).await?, &path).await;
        } else if is_folder {
            names.extend(files.read_dir(&source_path).await?.into_iter().map(|entry| entry.name));
            files.mkdir(&path, present.is_some()).await?;
        } else if is_null {
            return files.write_file(&path, &[]).await;
        } else if is_device(&source_path) || is_device(&path) {
            return files.write_file(&path, &files.read_file(&source_path).await?).await;
        } else {
            files.copy(&source_path, &path).await?;
        }
        let mode = if keeps { source.mode } else { source.mode & !run.shared.files.umask() };
        if keeps || (present.is_none() && (is_folder || mode != source.mode)) {
            files.chmod(&path, mode).await?;
        }
        if keeps { files.set_modified_time(&path, source.modified).await } else { Ok(()) }
    };
    done.await.map_err(reason)?;
    run.print_if_verbose(&format!("{}'{from}' -> '{to}'", if moves { "renamed " } else { "" }));
    Ok(names)
}

/// The shell serves these itself.
fn is_device(path: &Path) -> bool {
    path.starts_with("/dev") || path.starts_with("/proc")
}
