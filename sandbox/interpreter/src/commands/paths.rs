//! `mkdir`, `ln`, `realpath` and `readlink`.

use std::path::{Path, PathBuf};

use bashkit::normalize_path;

use super::modes::changed;
use super::run::{MISSING, NOT_A_FOLDER, Outcome, Run, inside, last_name, reason};

const EXISTS: &str = "File exists";

pub async fn mkdir(run: &mut Run<'_>) -> Outcome {
    let mode =
        run.value("m").map(|change| changed(&change, 0o777, true, run.shared.files.umask())).transpose()?;
    for name in run.operands()? {
        let made = make_folder(run, &name, run.has("p"), mode).await;
        for folder in run.report(&format!("cannot create directory '{name}'"), made).unwrap_or_default() {
            run.print_if_verbose(&format!("mkdir: created directory '{folder}'"));
        }
    }
    Ok(())
}

/// Returns those that it made.
pub async fn make_folder(
    run: &Run<'_>,
    name: &str,
    with_parents: bool,
    mode: Option<u32>,
) -> Outcome<Vec<String>> {
    let parents = name.trim_end_matches('/').match_indices('/').filter(|(at, _)| with_parents && *at > 0);
    let steps: Vec<&str> = parents.map(|(at, _)| &name[..at]).chain([name]).collect();
    let mut made = Vec::new();
    // From the last one that is there, since the limits may hide those above it.
    let mut missing = steps.len();
    while missing > 0 && !(with_parents && run.is_folder(steps[missing - 1]).await) {
        missing -= 1;
    }
    for step in &steps[missing..] {
        let path = run.path(step).await?;
        if with_parents && run.is_folder(step).await {
            continue;
        } else if run.files.lstat(&path).await.is_ok() {
            return Err(EXISTS.to_owned());
        }
        run.files.mkdir(&path, false).await.map_err(reason)?;
        if let Some(mode) = mode.filter(|_| *step == name) {
            run.files.chmod(&path, mode).await.map_err(reason)?;
        }
        made.push((*step).to_owned());
    }
    Ok(made)
}

pub async fn ln(run: &mut Run<'_>) -> Outcome {
    if !run.has("s") {
        return run.cannot("make hard links; use ln -s or cp");
    }
    let mut targets = run.operands()?;
    let place = if targets.len() > 1 { targets.pop().unwrap_or_default() } else { ".".to_owned() };
    let is_into =
        !run.has("T") && run.find(&place, !run.has("n")).await.is_ok_and(|found| found.file_type.is_dir());
    if !is_into && targets.len() > 1 {
        return Err(format!("target '{place}': {NOT_A_FOLDER}"));
    }
    for target in targets {
        let name = if is_into { inside(&place, last_name(&target)) } else { place.clone() };
        let made = link(run, &target, &name).await;
        if let Some(target) = run.report(&format!("failed to create symbolic link '{name}'"), made) {
            run.print_if_verbose(&format!("'{name}' -> '{}'", target.display()));
        }
    }
    Ok(())
}

async fn link(run: &Run<'_>, target: &str, name: &str) -> Outcome<PathBuf> {
    let path = run.path(name).await?;
    let folder = run.resolve(path.parent().unwrap_or(&path), false).await?;
    let leads_to = run.resolve(target.as_ref(), false).await.ok().filter(|_| !target.is_empty());
    let target = match &leads_to {
        _ if target.is_empty() => return Err(MISSING.to_owned()),
        Some(resolved) if run.has("r") => relative(resolved, &folder),
        _ => target.into(),
    };
    if let Ok(present) = run.files.lstat(&path).await {
        if !run.has("f") || present.file_type.is_dir() {
            return Err(EXISTS.to_owned());
        } else if leads_to == Some(folder.join(last_name(name))) {
            return Err("They are the same file".to_owned());
        }
        run.files.remove(&path, false).await.map_err(reason)?;
    }
    run.files.symlink(&target, &path).await.map(|()| target).map_err(reason)
}

pub async fn realpath(run: &mut Run<'_>) -> Outcome {
    let is_readlink = run.name == "readlink";
    for name in run.operands()? {
        let found = match run.value("relative-to") {
            _ if is_readlink && run.arguments.last_of(&["f", "e", "m"]).is_none() => {
                run.link_target(&name).await.map(PathBuf::from)
            }
            Some(base) => {
                let base = canonical(run, &base).await?;
                canonical(run, &name).await.map(|path| relative(&path, &base))
            }
            None => canonical(run, &name).await,
        };
        match found {
            Ok(path) => run
                .stdout
                .extend(format!("{}{}", path.display(), if run.has("n") { "" } else { "\n" }).bytes()),
            Err(_) if is_readlink => run.exit_code = 1,
            Err(why) => run.complain(&format!("{name}: {why}")),
        }
    }
    Ok(())
}

async fn canonical(run: &Run<'_>, name: &str) -> Outcome<PathBuf> {
    run.path(name).await?;
    if run.has("e") {
        run.find(name, true).await?;
    }
    if run.has("s") && run.name == "realpath" {
        return Ok(normalize_path(&run.resolve(".".as_ref(), false).await?.join(name)));
    }
    run.resolve(name.as_ref(), !run.has("m")).await
}

fn relative(path: &Path, base: &Path) -> PathBuf {
    let shared = path.iter().zip(base).take_while(|(one, other)| one == other).count();
    let way: PathBuf =
        base.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect();
    if way.as_os_str().is_empty() { ".".into() } else { way }
}
