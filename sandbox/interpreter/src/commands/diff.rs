//! `diff`, in the normal and the unified format, for files and folders of any size.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;

use similar::{Algorithm, DiffOp, DiffTag};

use super::options::Arguments;
use super::run::{Outcome, Run, count, globs, inside, last_name};

struct Comparison {
    options: Arguments,
    /// The lines around a change, in the unified format.
    context: Option<usize>,
}

pub async fn diff(run: &mut Run<'_>) -> Outcome {
    let [old, new] = <[String; 2]>::try_from(run.operands()?).map_err(|_| "it takes two operands")?;
    let context = run.value("U").or(run.value("unified")).map(|text| count(&text)).transpose()?;
    let context = context.or((run.has("u") || run.has("unified")).then_some(3));
    let comparison = Comparison { options: run.arguments.clone(), context };
    let takes_missing = run.has("N");
    let excluded = globs(run.arguments.values("x"))?;
    let mut waiting = vec![([old, new], true)];
    let mut differ = false;
    while let Some(([old, new], is_operand)) = waiting.pop() {
        let is_folder =
            async |name: &str| run.find(name, true).await.ok().map(|found| found.file_type.is_dir());
        match (is_folder(&old).await, is_folder(&new).await) {
            (Some(true), Some(false)) if is_operand => {
                waiting.push(([inside(&old, last_name(&new)), new], true))
            }
            (Some(false), Some(true)) if is_operand => {
                waiting.push(([old.clone(), inside(&new, last_name(&old))], true))
            }
            (None, found @ Some(_)) | (found @ Some(_), None) if !is_operand && !takes_missing => {
                let only = if is_folder(&old).await == found { &old } else { &new };
                let (folder, name) = only.rsplit_once('/').unwrap_or_default();
                run.print_line(&format!("Only in {folder}: {name}"));
                differ = true;
            }
            (Some(true), Some(true)) if !is_operand && !run.has("r") => {
                run.print_line(&format!("Common subdirectories: {old} and {new}"))
            }
            (one @ Some(true), other) | (other, one @ Some(true))
                if other == one || (other.is_none() && takes_missing) =>
            {
                let mut names = BTreeSet::new();
                for folder in [&old, &new] {
                    names.extend(run.list(folder).await.into_iter().flatten().map(|(name, _)| name));
                }
                names.retain(|name| !excluded.iter().any(|glob| glob.is_match(name)));
                waiting
                    .extend(names.iter().rev().map(|name| ([inside(&old, name), inside(&new, name)], false)));
            }
            _ => {
                let mut contents = Vec::new();
                for name in [&old, &new] {
                    let is_empty =
                        name == "/dev/null" || (takes_missing && run.find(name, true).await.is_err());
                    let content =
                        run.read(name).await.or_else(|why| if is_empty { Ok(Vec::new()) } else { Err(why) });
                    contents.extend(run.report(name, content));
                }
                let [old_bytes, new_bytes] = &contents[..] else { continue };
                let flags: String = run
                    .words
                    .iter()
                    .filter(|word| !run.arguments.operands.contains(word))
                    .map(|flag| format!("{flag} "))
                    .collect();
                let heading = if is_operand { String::new() } else { format!("diff {flags}{old} {new}\n") };
                let compared =
                    comparison.compare(&mut run.stdout, [&old, &new], [old_bytes, new_bytes], &heading);
                differ |= compared.map_err(|error| error.to_string())?;
            }
        }
    }
    run.exit_code = run.exit_code.max(differ.into());
    Ok(())
}

impl Comparison {
    /// Returns whether they differ.
    fn compare(
        &self,
        output: &mut Vec<u8>,
        names: [&str; 2],
        contents: [&[u8]; 2],
        heading: &str,
    ) -> std::io::Result<bool> {
        let labels = Vec::from_iter(self.options.values("label"));
        let [old_name, new_name] = [0, 1].map(|side| labels.get(side).map_or(names[side], String::as_str));
        let [old, new] =
            contents.map(|content| content.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
        let [old_keys, new_keys] =
            [&old, &new].map(|lines| lines.iter().map(|line| self.key(line)).collect::<Vec<_>>());
        let context = self.context;
        let is_binary = !self.options.has("a") && contents.iter().any(|content| content.contains(&0));
        let is_brief = self.options.has("q") || is_binary;
        let kind = if self.options.has("q") { "Files" } else { "Binary files" };
        // Finding the changes can take long, and these need only know that there is one.
        if is_brief && !self.options.has("B") && old_keys != new_keys {
            return writeln!(output, "{kind} {old_name} and {new_name} differ").map(|()| true);
        }
        let mut hunks = similar::group_diff_ops(
            similar::capture_diff_slices(Algorithm::Myers, &old_keys, &new_keys),
            context.unwrap_or(0),
        );
        let matters = |change: &DiffOp| {
            let mut lines = old[change.old_range()].iter().chain(&new[change.new_range()]);
            change.tag() != DiffTag::Equal
                && !(self.options.has("B") && lines.all(|line| line.trim_ascii().is_empty()))
        };
        hunks.retain(|hunk| hunk.iter().any(matters));

        if hunks.is_empty() && self.options.has("s") {
            writeln!(output, "Files {old_name} and {new_name} are identical")?;
        } else if !hunks.is_empty() && is_brief {
            writeln!(output, "{kind} {old_name} and {new_name} differ")?;
        } else if !hunks.is_empty() {
            output.extend(heading.bytes());
            if context.is_some() {
                writeln!(output, "--- {old_name}\n+++ {new_name}")?;
            }
            hunks.iter().try_for_each(|hunk| print_hunk(output, hunk, [&old, &new], context.is_some()))?;
        }
        Ok(!hunks.is_empty())
    }

    /// What counts of a line.
    fn key(&self, line: &[u8]) -> Vec<u8> {
        let mut key = if self.options.has("i") { line.to_ascii_lowercase() } else { line.to_vec() };
        if self.options.has("strip-trailing-cr") && key.ends_with(b"\r\n") {
            key.remove(key.len() - 2);
        }
        if self.options.has("w") {
            key.retain(|byte| !byte.is_ascii_whitespace());
        } else if self.options.has("b") {
            key = key
                .trim_ascii_end()
                .iter()
                .map(|byte| if byte.is_ascii_whitespace() { b' ' } else { *byte })
                .collect();
            key.dedup_by(|one, other| *one == b' ' && *other == b' ');
        }
        key
    }
}

fn print_hunk(
    output: &mut Vec<u8>,
    hunk: &[DiffOp],
    [old, new]: [&[&[u8]]; 2],
    unified: bool,
) -> std::io::Result<()> {
    let span = |range: fn(&DiffOp) -> Range<usize>| {
        let start = hunk.iter().map(|change| range(change).start).min().unwrap_or(0);
        start..start + hunk.iter().map(|change| range(change).len()).sum::<usize>()
    };
    let removed = span(DiffOp::old_range);
    let added = span(DiffOp::new_range);
    let place = |range: &Range<usize>| match (range.len(), unified) {
        (1, _) | (0, false) => range.end.to_string(),
        (0, true) => format!("{},0", range.start),
        (length, true) => format!("{},{length}", range.start + 1),
        (_, false) => format!("{},{}", range.start + 1, range.end),
    };
    let print = |output: &mut Vec<u8>, mark: &str, lines: &[&[u8]]| {
        for line in lines {
            output.extend([mark.as_bytes(), line].concat());
            if !line.ends_with(b"\n") {
                output.extend(b"\n\\ No newline at end of file\n");
            }
        }
    };
    if !unified {
        let verb = if removed.is_empty() {
            'a'
        } else if added.is_empty() {
            'd'
        } else {
            'c'
        };
        writeln!(output, "{}{verb}{}", place(&removed), place(&added))?;
        print(output, "< ", &old[removed]);
        output.extend(if verb == 'c' { &b"---\n"[..] } else { b"" });
        print(output, "> ", &new[added]);
        return Ok(());
    }
    writeln!(output, "@@ -{} +{} @@", place(&removed), place(&added))?;
    for change in hunk {
        let is_equal = change.tag() == DiffTag::Equal;
        print(output, if is_equal { " " } else { "-" }, &old[change.old_range()]);
        print(output, "+", if is_equal { &[] } else { &new[change.new_range()] });
    }
    Ok(())
}
