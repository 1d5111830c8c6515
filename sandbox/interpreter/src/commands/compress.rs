//! `gzip`, `gunzip`, `zcat` and `zgrep`.

use std::io::{self, Read};

use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder};

use super::nested::View;
use super::options::Arguments;
use super::run::{Outcome, Run, reason};
use super::table;

/// For a file that it passes over.
const EXIT_WARNING: i32 = 2;

pub fn is_gzip(content: &[u8]) -> bool {
    content.starts_with(&[0x1f, 0x8b])
}

pub fn read_all(mut reader: impl Read) -> Outcome<Vec<u8>> {
    let mut content = Vec::new();
    io::copy(&mut reader, &mut content).map(|_| content).map_err(|error| error.to_string())
}

pub fn packed(content: &[u8]) -> Outcome<Vec<u8>> {
    read_all(GzEncoder::new(content, Compression::default()))
}

pub fn unpacked(content: &[u8]) -> Outcome<Vec<u8>> {
    if is_gzip(content) {
        read_all(MultiGzDecoder::new(content))
    } else {
        Err("not in gzip format".to_owned())
    }
}

pub async fn gzip(run: &mut Run<'_>) -> Outcome {
    let mut is_any_passed_over = false;
    for name in run.operands_or("-") {
        let done = convert(run, &name).await;
        if let Some(Some(why)) = run.report(&name, done) {
            run.stderr.extend(format!("gzip: {name} {why}\n").bytes());
            is_any_passed_over = true;
        }
    }
    if is_any_passed_over && run.exit_code == 0 {
        run.exit_code = EXIT_WARNING;
    }
    Ok(())
}

/// Returns why it passed the file over.
async fn convert(run: &mut Run<'_>, name: &str) -> Outcome<Option<&'static str>> {
    let unpacks = run.name != "gzip" || run.has("d") || run.has("t");
    let prints = run.name == "zcat" || run.has("c") || run.has("t") || name == "-";
    if run.is_folder(name).await {
        return Ok(Some("is a directory -- ignored"));
    } else if !prints && !run.has("f") && run.link_target(name).await.is_ok() {
        return Err("Too many levels of symbolic links".to_owned());
    }
    let content = run.read(name).await?;
    let result = || match unpacks {
        true if prints && run.has("f") && !is_gzip(&content) => Ok(content.clone()),
        true => unpacked(&content),
        false => packed(&content),
    };
    if prints {
        let result = result()?;
        run.stdout.extend(if run.has("t") { Vec::new() } else { result });
        return Ok(None);
    }
    let target = match (unpacks, name.strip_suffix(".gz"), name.strip_suffix(".tgz")) {
        (true, Some(stem), _) => stem.to_owned(),
        (true, _, Some(stem)) => format!("{stem}.tar"),
        (true, ..) => return Ok(Some("has an unknown suffix -- ignored")),
        (false, None, None) => format!("{name}.gz"),
        (false, ..) => return Ok(None),
    };
    if !run.has("f") && run.find(&target, false).await.is_ok() {
        return Ok(Some("has a counterpart that already exists; not overwritten"));
    }
    let found = run.find(name, true).await?;
    let path = run.path(&target).await?;
    run.write(&target, &result()?).await?;
    run.files.chmod(&path, found.mode).await.map_err(reason)?;
    run.files.set_modified_time(&path, found.modified).await.map_err(reason)?;
    if !run.has("k") {
        run.files.remove(&run.path(name).await?, false).await.map_err(reason)?;
    }
    Ok(None)
}

pub async fn zgrep(run: &mut Run<'_>) -> Outcome {
    let grep = table::named("grep").ok_or("there is no grep")?;
    let arguments = Arguments::parse(grep.options, &run.arguments.operands);
    let arguments = arguments.or_else(|option| run.cannot(&format!("run `zgrep {option}`")))?;
    let mut view = View::default();
    for name in &arguments.operands[grep.first_file(&arguments)..] {
        if let Ok(content) = run.read(name).await.and_then(|content| unpacked(&content)) {
            view.overrides.insert(run.path(name).await?, content);
        }
    }
    let input = unpacked(run.input).unwrap_or_else(|_| run.input.to_vec());
    let words = [vec!["grep".to_owned()], run.arguments.operands.clone()].concat();
    run.exit_code = run.call(words, &input, view).await?;
    Ok(())
}
