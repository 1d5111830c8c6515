//! `ls` and `stat`.

use std::cmp::Reverse;
use std::time::{Duration, UNIX_EPOCH};

use bashkit::{FileType, Metadata};

use super::modes::symbols;
use super::numbers::human;
use super::run::{Outcome, Run, globs, inside, last_name};

const BLOCK: u64 = 4096;
const HALF_A_YEAR: Duration = Duration::from_secs(15_778_476);
const FULL_TIME: &str = "%F %T.%N %z";

struct Entry {
    shown: String,
    path: String,
    found: Metadata,
}

pub async fn ls(run: &mut Run<'_>) -> Outcome {
    if run.has("full-time") {
        run.arguments.set("l", None);
        run.arguments.set("time-style", Some("full-iso".to_owned()));
    }
    let names = run.operands_or(".");
    let follows_to_folders = run.arguments.last_of(&["l", "d", "F"]).is_none();
    let mut files = Vec::new();
    let mut folders = Vec::new();
    for name in &names {
        let found = run.find(name, run.has("L") || (follows_to_folders && run.is_folder(name).await)).await;
        let Some(found) = run.report(&format!("cannot access '{name}'"), found) else { continue };
        let group = if found.file_type.is_dir() && !run.has("d") { &mut folders } else { &mut files };
        group.push(Entry { shown: name.clone(), path: name.clone(), found });
    }
    [&mut files, &mut folders].into_iter().for_each(|group| sort(run, group));
    print_entries(run, &files).await?;
    let mut waiting: Vec<String> = folders.into_iter().rev().map(|folder| folder.path).collect();
    while let Some(folder) = waiting.pop() {
        if names.len() > 1 || run.has("R") {
            run.print_line(&format!("{}{folder}:", if run.stdout.is_empty() { "" } else { "\n" }));
        }
        let entries = entries_of(run, &folder).await;
        let Some(entries) = run.report(&format!("cannot open directory '{folder}'"), entries) else {
            continue;
        };
        if run.has("l") {
            let used: u64 = entries.iter().map(|entry| used_bytes(&entry.found)).sum();
            run.print_line(&format!(
                "total {}",
                if run.has("h") { human(used, 1024.0) } else { (used / 1024).to_string() }
            ));
        }
        print_entries(run, &entries).await?;
        let is_entered = |entry: &Entry| {
            run.has("R") && entry.found.file_type.is_dir() && !matches!(&*entry.shown, "." | "..")
        };
        waiting.extend(entries.into_iter().rev().filter(is_entered).map(|entry| entry.path));
    }
    Ok(())
}

async fn entries_of(run: &Run<'_>, folder: &str) -> Outcome<Vec<Entry>> {
    let mut listed = run.list(folder).await?;
    let hidden = run.arguments.last_of(&["a", "A"]);
    if hidden == Some("a") {
        let own = run.find(folder, true).await?;
        let parent = run.find(&inside(folder, ".."), true).await.unwrap_or(own.clone());
        listed.extend([(".".to_owned(), own), ("..".to_owned(), parent)]);
    }
    let ignored = globs(run.arguments.values("I"))?;
    listed.retain(|(name, _)| {
        (hidden.is_some() || !name.starts_with('.')) && !ignored.iter().any(|glob| glob.is_match(name))
    });
    let mut entries = Vec::new();
    for (shown, found) in listed {
        let path = inside(folder, &shown);
        // Not under `-R`, where links could lead in a circle.
        let found =
            if run.has("L") && !run.has("R") { run.find(&path, true).await.unwrap_or(found) } else { found };
        entries.push(Entry { shown, path, found });
    }
    sort(run, &mut entries);
    Ok(entries)
}

fn sort(run: &Run<'_>, entries: &mut [Entry]) {
    entries.sort_by(|one, other| one.shown.cmp(&other.shown));
    match run.arguments.last_of(&["t", "S", "X"]) {
        Some("t") => entries.sort_by_key(|entry| Reverse(entry.found.modified)),
        Some("S") => entries.sort_by_key(|entry| Reverse(entry.found.size)),
        Some(_) => {
            entries.sort_by_cached_key(|entry| entry.shown.rsplit_once('.').map(|(_, it)| it.to_owned()))
        }
        None => {}
    }
    if run.has("r") {
        entries.reverse();
    }
    if run.has("group-directories-first") {
        entries.sort_by_key(|entry| !entry.found.file_type.is_dir());
    }
}

async fn print_entries(run: &mut Run<'_>, entries: &[Entry]) -> Outcome {
    let sizes: Vec<String> = entries
        .iter()
        .map(|entry| entry.found.size)
        .map(|size| if run.has("h") { human(size, 1024.0) } else { size.to_string() })
        .collect();
    let width = sizes.iter().map(String::len).max().unwrap_or(0);
    let mut lines = Vec::new();
    for (Entry { shown, path, found }, size) in entries.iter().zip(sizes) {
        let mut name = format!("{shown}{}", mark(run, found));
        if run.has("l") {
            if found.file_type.is_symlink() {
                let mark = run
                    .find(path, true)
                    .await
                    .ok()
                    .filter(|_| run.has("F"))
                    .map_or("", |target| mark(run, &target));
                name = format!("{shown} -> {}{mark}", run.link_target(path).await?);
            }
            let user = owner(run);
            let time = run.format_time(found.modified, &time_format(run, found)?)?;
            name = format!("{} {} {user} {user} {size:>width$} {time} {name}", symbols(found), links(found));
        }
        lines.push(name);
    }
    if run.arguments.last_of(&["m", "1", "l"]) == Some("m") {
        lines = filled(&lines);
    }
    lines.iter().for_each(|line| run.print_line(line));
    Ok(())
}

/// With commas, in lines of under 80 columns.
fn filled(names: &[String]) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for name in names {
        match lines.last_mut() {
            Some(line) if line.len() + name.len() + 2 < 80 => *line += &format!(", {name}"),
            full => {
                full.into_iter().for_each(|line| line.push(','));
                lines.push(name.clone());
            }
        }
    }
    lines
}

fn mark(run: &Run<'_>, found: &Metadata) -> &'static str {
    match (run.arguments.last_of(&["F", "p"]), found.file_type) {
        (Some(_), FileType::Directory) => "/",
        (Some("F"), FileType::Symlink) => "@",
        (Some("F"), FileType::File) if found.mode & 0o111 != 0 => "*",
        _ => "",
    }
}

fn time_format(run: &Run<'_>, found: &Metadata) -> Outcome<String> {
    let is_old =
        found.modified.elapsed().map_or_else(|ahead| ahead.duration().as_secs() > 1, |age| age > HALF_A_YEAR);
    Ok(match run.value("time-style").as_deref() {
        None if is_old => "%b %e  %Y",
        None => "%b %e %H:%M",
        Some("long-iso") => "%F %H:%M",
        Some("full-iso") => FULL_TIME,
        Some(style) => match style.strip_prefix('+') {
            Some(format) => format,
            None => return run.cannot(&format!("run `ls --time-style={style}`")),
        },
    }
    .to_owned())
}

fn used_bytes(found: &Metadata) -> u64 {
    if found.file_type.is_symlink() { 0 } else { found.size.next_multiple_of(BLOCK) }
}

fn links(found: &Metadata) -> u8 {
    1 + u8::from(found.file_type.is_dir())
}

/// Every file is the shell's user's.
pub fn owner<'a>(run: &Run<'a>) -> &'a str {
    run.environment.get("LOGNAME").map_or("agent", String::as_str)
}

pub async fn stat(run: &mut Run<'_>) -> Outcome {
    let format = match (run.value("c"), run.value("printf")) {
        (Some(format), _) => format + "\n",
        (_, Some(format)) => format.replace("\\n", "\n").replace("\\t", "\t").replace("\\0", "\0"),
        _ => "  File: %n\n  Size: %-10s\t%F\nAccess: (%04a/%A)  Uid: (%u/%U)\nModify: %y\n".to_owned(),
    };
    for name in run.operands()? {
        let found = run.find(&name, run.has("L")).await;
        let Some(found) = run.report(&format!("cannot statx '{name}'"), found) else { continue };
        let mut rest = format.as_str();
        while let Some((before, after)) = rest.split_once('%') {
            let (flags, after) =
                after.split_at(after.find(|each| !"-0123456789".contains(each)).unwrap_or(after.len()));
            let mut letters = after.chars();
            let text = stat_field(run, letters.next().unwrap_or('%'), &name, &found).await?;
            let width = flags.trim_start_matches('-').parse::<u16>().unwrap_or(0).into();
            let padded = match flags.chars().next() {
                Some('-') => format!("{before}{text:<width$}"),
                Some('0') => format!("{before}{text:0>width$}"),
                _ => format!("{before}{text:>width$}"),
            };
            run.stdout.extend(padded.bytes());
            rest = letters.as_str();
        }
        run.stdout.extend(rest.bytes());
    }
    Ok(())
}

async fn stat_field(run: &Run<'_>, letter: char, name: &str, found: &Metadata) -> Outcome<String> {
    Ok(match (letter, found.file_type) {
        ('%', _) => "%".to_owned(),
        ('n', _) => name.to_owned(),
        ('N', FileType::Symlink) => format!("'{name}' -> '{}'", run.link_target(name).await?),
        ('N', _) => format!("'{name}'"),
        ('s', _) => found.size.to_string(),
        ('b', _) => (used_bytes(found) / 512).to_string(),
        ('B', _) => "512".to_owned(),
        ('a', _) => format!("{:o}", found.mode & 0o7777),
        ('A', _) => symbols(found),
        ('F', FileType::Directory) => "directory".to_owned(),
        ('F', FileType::Symlink) => "symbolic link".to_owned(),
        ('F', _) => format!("regular {}file", if found.size == 0 { "empty " } else { "" }),
        ('h', _) => links(found).to_string(),
        ('U' | 'G', _) => owner(run).to_owned(),
        ('u' | 'g', _) => "1000".to_owned(),
        ('y', _) => run.format_time(found.modified, FULL_TIME)?,
        ('Y', _) => found.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().to_string(),
        _ => return run.cannot(&format!("tell `stat`'s %{letter} of {}", last_name(name))),
    })
}
