//! The interpreter's own small tools, with what each needs to do as GNU's does.

use super::escape::Escape;
use super::nested::View;
use super::run::{IS_A_FOLDER, MISSING, Outcome, Run, count, reason};

/// The interpreter takes an empty name for the current directory, so it gets one that cannot exist.
pub const NO_FILE: &str = "/proc/empty/name";

/// `find` and `expand` stop short of this much output.
const MAX_OUTPUT: usize = 1 << 20;

impl Run<'_> {
    /// Runs the interpreter's version. Returns whether it failed with a complaint of its own.
    pub async fn delegate(&mut self, view: View) -> Outcome<bool> {
        let mut words = self.arguments.words();
        let operands = &self.arguments.operands;
        if self.tool.options != "*" && operands.iter().any(|word| word.len() > 1 && word.starts_with('-')) {
            words.insert(words.len() - operands.len(), "--".to_owned());
        }
        words.insert(0, self.name.to_owned());
        let complaints = self.stderr.len();
        let exit_code = self.call(words, self.input, view).await?;
        self.exit_code = self.exit_code.max(exit_code);
        let has_complained = exit_code != 0 && self.stderr.len() > complaints;
        if has_complained && ["find", "expand"].contains(&self.name) && self.was_cut_short() {
            return self.cannot(&format!("print more than 1 MiB from one `{}`", self.name));
        }
        Ok(has_complained)
    }

    fn was_cut_short(&self) -> bool {
        self.stdout.len() > MAX_OUTPUT / 2
            || (self.name != "find" && self.exit_code == 1 && self.stdout.is_empty())
    }

    /// Complains of the input files that cannot be read. Missing ones are dropped, and folders count as empty.
    /// Returns nothing if none is left.
    pub async fn check_input_files(&mut self, escape: Escape) -> Outcome<Option<View>> {
        let first = self.tool.first_file(&self.arguments);
        let names = self.arguments.operands.split_off(first);
        let mut view = View::escaping(escape);
        for name in &names {
            let found = if name == "-" || name.starts_with("/dev/") {
                Ok(false)
            } else {
                self.find(name, true).await.map(|it| it.file_type.is_dir())
            };
            let Some(is_folder) = self.report(name, found) else { continue };
            if is_folder {
                self.complain(&format!("{name}: {IS_A_FOLDER}"));
                view.overrides.insert(self.resolve(name.as_ref(), false).await?, Vec::new());
            }
            self.arguments.operands.push(name.clone());
        }
        Ok((names.is_empty() || self.arguments.operands.len() > first).then_some(view))
    }

    /// With its files in order, a tool that complains may lack something that the real one has.
    async fn delegate_or_stop(&mut self, view: View) -> Outcome {
        let is_asked_to_judge = self.name == "cmp"
            || (self.name == "sort" && self.has("c"))
            || (self.name.starts_with("base") && self.has("d"));
        if self.delegate(view).await? && !is_asked_to_judge { self.rejected() } else { Ok(()) }
    }

    pub fn rejected(&self) -> Outcome {
        self.cannot(&format!(
            "run this, which is either wrong or beyond its `{}` ({})",
            self.name,
            self.last_complaint()
        ))
    }

    async fn delegate_for_files(&mut self, escape: Escape) -> Outcome {
        match self.check_input_files(escape).await? {
            Some(view) => self.delegate_or_stop(view).await,
            None => Ok(()),
        }
    }

    /// For a tool that does nothing unless it can read all of its files.
    async fn delegate_for_all_files(&mut self, escape: Escape) -> Outcome {
        match self.check_input_files(escape).await? {
            Some(view) if self.exit_code == 0 => self.delegate_or_stop(view).await,
            _ => Ok(()),
        }
    }

    pub fn mend_empty_operands(&mut self, from: usize) {
        self.arguments
            .operands
            .iter_mut()
            .skip(from)
            .filter(|name| name.is_empty())
            .for_each(|name| *name = NO_FILE.to_owned());
    }

    /// The last line of its complaints, which is the one that names the cause.
    pub fn last_complaint(&self) -> String {
        let text = String::from_utf8_lossy(&self.stderr);
        text.lines().last().unwrap_or_default().trim_end_matches('.').chars().take(200).collect()
    }
}

pub async fn unchecked(run: &mut Run<'_>) -> Outcome {
    run.delegate(View::default()).await.map(drop)
}

pub async fn on_bytes(run: &mut Run<'_>) -> Outcome {
    if run.name.starts_with("base") && run.arguments.operands.len() > 1 {
        return Err("extra operand".to_owned());
    } else if run.name == "strings" && run.arguments.operands == ["-"] {
        return Err("'-' is not a file here".to_owned());
    }
    run.delegate_for_files(Escape::Nothing).await
}

pub async fn on_text(run: &mut Run<'_>) -> Outcome {
    run.delegate_for_files(Escape::Invalid).await
}

pub async fn on_lines(run: &mut Run<'_>) -> Outcome {
    run.delegate_for_files(if run.name == "nl" { Escape::ReturnsToo } else { Escape::AllButAscii }).await
}

pub async fn join(run: &mut Run<'_>) -> Outcome {
    run.delegate_for_all_files(Escape::ReturnsToo).await
}

pub async fn checksum(run: &mut Run<'_>) -> Outcome {
    let Some(view) = run.check_input_files(Escape::Nothing).await? else { return Ok(()) };
    let mut files = Vec::new();
    for name in &run.arguments.operands {
        files.extend((!run.is_folder(name).await).then(|| name.clone()));
    }
    if files.is_empty() && !view.overrides.is_empty() {
        return Ok(());
    }
    run.arguments.operands = files;
    unchecked(run).await
}

pub async fn cksum(run: &mut Run<'_>) -> Outcome {
    run.delegate_for_files(Escape::Nothing).await?;
    // GNU's takes a folder for an empty file, and says nothing.
    if String::from_utf8_lossy(&run.stderr).lines().all(|line| line.ends_with(IS_A_FOLDER)) {
        run.stderr.clear();
        run.exit_code = 0;
    }
    Ok(())
}

pub async fn cmp(run: &mut Run<'_>) -> Outcome {
    run.delegate_for_all_files(Escape::Nothing).await?;
    run.stdout = String::from_utf8_lossy(&run.stdout).replace(" differ: char ", " differ: byte ").into();
    Ok(())
}

pub async fn comm(run: &mut Run<'_>) -> Outcome {
    let mut contents = Vec::new();
    for name in run.operands()? {
        contents.push(run.read(&name).await.map_err(|why| format!("{name}: {why}"))?);
    }
    let is_sorted = |content: &Vec<u8>| {
        content.strip_suffix(b"\n").unwrap_or(content).split(|byte| *byte == b'\n').is_sorted()
    };
    let is_disordered =
        !run.has("nocheck-order") && contents.first() != contents.last() && !contents.iter().all(is_sorted);
    let mut view = View::escaping(Escape::AllButAscii);
    run.arguments.operands.clear();
    for (number, content) in contents.into_iter().enumerate() {
        let name = format!("{NO_FILE}{number}");
        view.overrides.insert(name.clone().into(), content);
        run.arguments.operands.push(name);
    }
    run.arguments.remove("nocheck-order");
    run.delegate(view).await?;
    if is_disordered { Err("input is not in sorted order".to_owned()) } else { Ok(()) }
}

pub async fn dd(run: &mut Run<'_>) -> Outcome {
    let value = |key: &str| run.arguments.operands.iter().find_map(|word| word.strip_prefix(key));
    if let Some(name) = value("if=") {
        run.stop_at_folder(name).await?;
    }
    let blocks = value("count=").map_or(Ok(0), count)?;
    run.shared.files.want_of_devices(
        blocks.saturating_mul(value("bs=").and_then(|size| count(size).ok()).unwrap_or(512)),
    );
    unchecked(run).await
}

pub async fn du(run: &mut Run<'_>) -> Outcome {
    for name in run.arguments.operands.clone() {
        if !name.ends_with('/') && run.link_target(&name).await.is_ok() {
            return run.cannot("measure a symlink with `du`; add a slash to measure its folder");
        }
    }
    run.mend_empty_operands(0);
    unchecked(run).await
}

pub async fn install(run: &mut Run<'_>) -> Outcome {
    let target = run.operands()?.pop().unwrap_or_default();
    if let Some((folder, _)) = target.rsplit_once('/').filter(|_| run.has("D")) {
        super::paths::make_folder(run, &format!("{folder}/"), true, None).await?;
    }
    run.mend_empty_operands(0);
    unchecked(run).await
}

pub async fn mktemp(run: &mut Run<'_>) -> Outcome {
    if !run.delegate(View::default()).await? && !run.has("u") && run.exit_code == 0 {
        let path = run.path(String::from_utf8_lossy(&run.stdout).trim_end()).await?;
        run.files.chmod(&path, if run.has("d") { 0o700 } else { 0o600 }).await.map_err(reason)?;
    }
    Ok(())
}

/// It reads its files as one, and no further than it must.
pub async fn od(run: &mut Run<'_>) -> Outcome {
    let number = |key| run.value(key).and_then(|text| count(&text).ok());
    let skipped = number("j").unwrap_or(0);
    let most = number("N");
    let mut content = Vec::new();
    let mut has_opened = false;
    for name in run.operands_or("-") {
        if skipped > 0 {
            run.stop_at_folder(&name).await?;
        }
        if most.is_none_or(|most| content.len() < skipped + most)
            && let Some(more) = run.read_or_complain(&name).await
        {
            content.extend(more);
            has_opened = true;
        }
    }
    if content.len() < skipped {
        return Err("cannot skip past end of combined input".to_owned());
    } else if has_opened {
        run.arguments.operands.clear();
        let words = [vec!["od".to_owned()], run.arguments.words()].concat();
        run.exit_code = run.call(words, &content, View::default()).await?.max(run.exit_code);
    }
    Ok(())
}

pub async fn paste(run: &mut Run<'_>) -> Outcome {
    let count = run.arguments.operands.len();
    match run.check_input_files(Escape::Invalid).await? {
        Some(view) if run.has("s") || run.arguments.operands.len() == count => {
            run.delegate(view).await.map(drop)
        }
        _ => Ok(()),
    }
}

pub async fn patch(run: &mut Run<'_>) -> Outcome {
    let source = run.value("i").or(run.arguments.operands.get(1).cloned()).unwrap_or("-".to_owned());
    let text = run.read(&source).await.map_err(|why| format!("{source}: {why}"))?;
    let is_silent = run.has("s");
    ["i", "s"].into_iter().for_each(|key| run.arguments.remove(key));
    run.arguments.operands.truncate(1);
    let words = [vec!["patch".to_owned()], run.arguments.words()].concat();
    let applied = run.call(words, &text, View::escaping(Escape::Invalid)).await;
    run.exit_code = run.report("a file", applied).unwrap_or(1);
    // It finds a hunk only at its own line, and makes no folder.
    if run.exit_code != 0 {
        return run.cannot(&format!(
            "apply this patch ({}); the tool for patches is more patient",
            run.last_complaint()
        ));
    } else if is_silent {
        run.stdout.clear();
    }
    Ok(())
}

pub async fn rev(run: &mut Run<'_>) -> Outcome {
    for name in run.operands_or("-") {
        let content = if name == "-" && run.operands().is_ok() {
            Err(MISSING.to_owned())
        } else {
            run.read(&name).await
        };
        let text = content.and_then(|it| {
            String::from_utf8(it).map_err(|_| "Invalid or incomplete multibyte or wide character".to_owned())
        });
        for line in run.report(&name, text).unwrap_or_default().split_inclusive('\n') {
            let body = line.strip_suffix('\n').unwrap_or(line);
            run.stdout.extend((body.chars().rev().collect::<String>() + &line[body.len()..]).bytes());
        }
    }
    Ok(())
}

pub async fn shuf(run: &mut Run<'_>) -> Outcome {
    if !run.has("e") && run.arguments.operands.len() > 1 {
        return Err("extra operand".to_owned());
    }
    run.delegate(View::escaping(Escape::Invalid)).await.map(drop)
}

pub async fn sort(run: &mut Run<'_>) -> Outcome {
    if run.has("o") {
        for name in &run.arguments.operands {
            run.stop_at_folder(name).await?;
        }
    }
    run.delegate_for_all_files(Escape::AllButAscii).await
}

pub async fn truncate(run: &mut Run<'_>) -> Outcome {
    for name in run.operands()? {
        run.arguments.operands = vec![name];
        run.mend_empty_operands(0);
        run.delegate(View::default()).await?;
    }
    Ok(())
}

pub async fn uniq(run: &mut Run<'_>) -> Outcome {
    if run.arguments.operands.len() > 2 {
        return Err("extra operand".to_owned());
    }
    let output = run.arguments.operands.get(1).cloned().filter(|name| name != "-");
    run.arguments.operands.truncate(1);
    run.delegate_for_all_files(Escape::AllButAscii).await?;
    let Some(name) = output.filter(|_| run.exit_code == 0) else { return Ok(()) };
    let lines = std::mem::take(&mut run.stdout);
    run.write(&name, &lines).await
}
