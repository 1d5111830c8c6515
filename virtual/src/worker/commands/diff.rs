//! `diff`, in the normal and the unified format, for files and folders of any size.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use bashkit::clap::{self, Parser};
use bashkit::{Builtin, BuiltinContext, ExecResult, Result, async_trait, normalize_path};
use similar::{Algorithm, DiffOp, DiffTag};

pub struct Diff;

#[derive(Parser)]
#[command(name = "diff", args_override_self = true)]
struct Options {
    #[arg(short = 'u', long = "unified")]
    unified: bool,
    #[arg(short = 'U', value_name = "LINES")]
    context: Option<usize>,
    #[arg(short = 'q', long)]
    brief: bool,
    #[arg(short = 's', long)]
    report_identical_files: bool,
    #[arg(short, long)]
    recursive: bool,
    #[arg(short = 'N', long)]
    new_file: bool,
    #[arg(short, long)]
    ignore_case: bool,
    #[arg(short = 'w', long)]
    ignore_all_space: bool,
    #[arg(short = 'b', long)]
    ignore_space_change: bool,
    #[arg(short = 'B', long)]
    ignore_blank_lines: bool,
    #[arg(short = 'a', long)]
    text: bool,
    #[arg(long)]
    label: Vec<String>,
    old: String,
    new: String,
}

#[async_trait]
impl Builtin for Diff {
    async fn execute(&self, context: BuiltinContext<'_>) -> Result<ExecResult> {
        let options = match Options::try_parse_from(
            std::iter::once("diff").chain(context.args.iter().map(String::as_str)),
        ) {
            Ok(options) => options,
            Err(help) if !help.use_stderr() => return Ok(ExecResult::ok(help.to_string())),
            Err(error) => {
                return Ok(ExecResult::err(
                    format!("diff: {}\n", error.to_string().lines().next().unwrap_or_default()),
                    2,
                ));
            }
        };
        let full = |name: &str| normalize_path(&context.cwd.join(name));
        let is_folder =
            async |name: &str| context.fs.stat(&full(name)).await.ok().map(|found| found.file_type.is_dir());
        let (mut output, mut errors, mut differ) = (Vec::new(), String::new(), false);
        let mut waiting = vec![([options.old.clone(), options.new.clone()], true)];
        while let Some(([old, new], is_operand)) = waiting.pop() {
            let inside = |folder: &str, name: &str| format!("{}/{name}", folder.trim_end_matches('/'));
            let name_of = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
            match (is_folder(&old).await, is_folder(&new).await) {
                (Some(true), Some(false)) if is_operand => {
                    waiting.push(([inside(&old, &name_of(&new)), new], true))
                }
                (Some(false), Some(true)) if is_operand => {
                    waiting.push(([old.clone(), inside(&new, &name_of(&old))], true))
                }
                (None, Some(_)) | (Some(_), None) if !is_operand && !options.new_file => {
                    let only = if is_folder(&old).await.is_some() { &old } else { &new };
                    writeln!(
                        output,
                        "Only in {}: {}",
                        Path::new(only).parent().unwrap_or(Path::new("")).display(),
                        name_of(only)
                    )?;
                    differ = true;
                }
                (Some(true), Some(true)) if !is_operand && !options.recursive => {
                    writeln!(output, "Common subdirectories: {old} and {new}")?
                }
                (one @ Some(true), other) | (other, one @ Some(true))
                    if other == one || (other.is_none() && options.new_file) =>
                {
                    let mut names = BTreeSet::new();
                    for folder in [&old, &new] {
                        names.extend(
                            context
                                .fs
                                .read_dir(&full(folder))
                                .await
                                .into_iter()
                                .flatten()
                                .map(|entry| entry.name),
                        );
                    }
                    waiting.extend(
                        names.iter().rev().map(|name| ([inside(&old, name), inside(&new, name)], false)),
                    );
                }
                _ => {
                    let mut contents = Vec::new();
                    for name in [&old, &new] {
                        match (name.as_str(), context.fs.read_file(&full(name)).await) {
                            ("-", _) => contents.push(
                                context.stdin.map(|input| input.as_bytes().to_vec()).unwrap_or_default(),
                            ),
                            (_, Ok(content)) => contents.push(content),
                            (_, Err(_))
                                if name == "/dev/null"
                                    || (options.new_file && is_folder(name).await.is_none()) =>
                            {
                                contents.push(Vec::new())
                            }
                            (_, Err(error)) => {
                                errors += &format!(
                                    "diff: {name}: {}\n",
                                    error.to_string().trim_start_matches("io error: ")
                                )
                            }
                        }
                    }
                    if let [old_bytes, new_bytes] = &contents[..] {
                        let flags = context
                            .args
                            .iter()
                            .filter(|word| word.starts_with('-'))
                            .map(|flag| format!("{flag} "));
                        let heading = if is_operand {
                            String::new()
                        } else {
                            format!("diff {}{old} {new}\n", flags.collect::<String>())
                        };
                        differ |=
                            options.compare(&mut output, [&old, &new], [old_bytes, new_bytes], &heading)?;
                    }
                }
            }
        }
        let exit_code = if errors.is_empty() { differ.into() } else { 2 };
        Ok(ExecResult { stdout: output.into(), stderr: errors.into(), exit_code, ..ExecResult::default() })
    }
}

impl Options {
    /// Returns whether they differ.
    fn compare(
        &self,
        output: &mut Vec<u8>,
        names: [&str; 2],
        contents: [&[u8]; 2],
        heading: &str,
    ) -> Result<bool> {
        let [old_name, new_name] =
            [0, 1].map(|side| self.label.get(side).map_or(names[side], String::as_str));
        let [old, new] =
            contents.map(|content| content.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
        let [old_keys, new_keys] =
            [&old, &new].map(|lines| lines.iter().map(|line| self.key(line)).collect::<Vec<_>>());
        let context = self.context.or(self.unified.then_some(3));
        let mut hunks = similar::group_diff_ops(
            similar::capture_diff_slices(Algorithm::Myers, &old_keys, &new_keys),
            context.unwrap_or(0),
        );
        let matters = |change: &DiffOp| {
            let mut lines = old[change.old_range()].iter().chain(&new[change.new_range()]);
            change.tag() != DiffTag::Equal
                && !(self.ignore_blank_lines && lines.all(|line| line.trim_ascii().is_empty()))
        };
        hunks.retain(|hunk| hunk.iter().any(matters));

        let is_binary = !self.text && contents.iter().any(|content| content.contains(&0));
        if hunks.is_empty() && self.report_identical_files {
            writeln!(output, "Files {old_name} and {new_name} are identical")?;
        } else if !hunks.is_empty() && (self.brief || is_binary) {
            writeln!(
                output,
                "{} {old_name} and {new_name} differ",
                if self.brief { "Files" } else { "Binary files" }
            )?;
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
        let mut key = if self.ignore_case { line.to_ascii_lowercase() } else { line.to_vec() };
        if self.ignore_all_space {
            key.retain(|byte| !byte.is_ascii_whitespace());
        } else if self.ignore_space_change {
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
    let (removed, added) = (span(DiffOp::old_range), span(DiffOp::new_range));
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
