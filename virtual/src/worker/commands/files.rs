//! `rm`, `mv`, `cp` and `tee`. The interpreter's own pass over options and errors, and take an empty
//! name for the current directory, which loses data.

use std::path::{Path, PathBuf};

use bashkit::clap::{self, Parser};
use bashkit::{Builtin, BuiltinContext, Error, ExecResult, Metadata, async_trait, normalize_path};

#[derive(Clone, Copy, PartialEq)]
pub enum FileCommand {
    Remove,
    Move,
    Copy,
    Tee,
}

/// Those of all four.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Options {
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    #[arg(short, long, overrides_with = "interactive")]
    force: bool,
    #[arg(short, long)]
    interactive: bool,
    #[arg(short, long)]
    verbose: bool,
    /// rm: an empty folder too; cp: the same as -P
    #[arg(short, long)]
    dir: bool,
    #[arg(short, long)]
    no_clobber: bool,
    #[arg(short, long)]
    update: bool,
    /// cp: the same as -rp; tee: append
    #[arg(short, long, alias = "append")]
    archive: bool,
    #[arg(short, long)]
    preserve: bool,
    #[arg(short = 'L', long)]
    dereference: bool,
    #[arg(short = 'P', long)]
    no_dereference: bool,
    #[arg(short, long, value_name = "DIR", value_parser = clap::value_parser!(String))]
    target_directory: Option<String>,
    #[arg(short = 'T', long)]
    no_target_directory: bool,
    paths: Vec<String>,
}

struct Run<'a> {
    context: &'a BuiltinContext<'a>,
    command: FileCommand,
    options: Options,
    /// For `-i`, the last first.
    answers: Vec<bool>,
    stdout: Vec<u8>,
}

type Outcome<T = ()> = Result<T, String>;

impl FileCommand {
    pub const ALL: [Self; 4] = [Self::Remove, Self::Move, Self::Copy, Self::Tee];

    pub fn name(self) -> &'static str {
        match self {
            Self::Remove => "rm",
            Self::Move => "mv",
            Self::Copy => "cp",
            Self::Tee => "tee",
        }
    }
}

#[async_trait]
impl Builtin for FileCommand {
    async fn execute(&self, context: BuiltinContext<'_>) -> bashkit::Result<ExecResult> {
        let name = self.name();
        let options = match Options::try_parse_from(
            std::iter::once(name).chain(context.args.iter().map(String::as_str)),
        ) {
            Ok(options) => options,
            Err(help) if !help.use_stderr() => return Ok(ExecResult::ok(help.to_string())),
            Err(error) => {
                return Ok(ExecResult::err(
                    format!("{name}: {}\n", error.to_string().lines().next().unwrap_or_default()),
                    1,
                ));
            }
        };
        let typed =
            context.stdin.filter(|_| options.interactive).map(|input| input.text_lossy()).unwrap_or_default();
        let answers = typed.lines().rev().map(|line| line.starts_with(['y', 'Y'])).collect();
        let mut run = Run { context: &context, command: *self, options, answers, stdout: Vec::new() };
        let errors: String = run
            .all()
            .await
            .into_iter()
            .filter_map(Result::err)
            .map(|why| format!("{name}: {why}\n"))
            .collect();
        let exit_code = (!errors.is_empty()).into();
        Ok(ExecResult {
            stdout: run.stdout.into(),
            stderr: errors.into(),
            exit_code,
            ..ExecResult::default()
        })
    }
}

impl Run<'_> {
    async fn all(&mut self) -> Vec<Outcome> {
        let (mut names, mut outcomes) = (std::mem::take(&mut self.options.paths), Vec::new());
        match self.command {
            FileCommand::Tee => {
                self.stdout = self.context.stdin.map(|input| input.as_bytes().to_vec()).unwrap_or_default();
                let input = self.stdout.clone();
                for name in &names {
                    outcomes.push(self.tee(name, &input).await);
                }
            }
            FileCommand::Remove if names.is_empty() && !self.options.force => {
                outcomes.push(Err("missing operand".to_owned()))
            }
            FileCommand::Remove => {
                for name in &names {
                    outcomes.push(
                        self.remove(name).await.map_err(|why| format!("cannot remove '{name}': {why}")),
                    );
                }
            }
            FileCommand::Move | FileCommand::Copy => {
                let Some(target) = self
                    .options
                    .target_directory
                    .clone()
                    .or_else(|| names.pop())
                    .filter(|_| !names.is_empty())
                else {
                    return vec![Err("missing file operand".to_owned())];
                };
                let into = !self.options.no_target_directory
                    && self.look(&target, true).await.is_some_and(|found| found.file_type.is_dir());
                if !into && (names.len() > 1 || self.options.target_directory.is_some()) {
                    return vec![Err(format!("target '{target}': Not a directory"))];
                }
                for name in &names {
                    let last = name
                        .trim_end_matches('/')
                        .rsplit('/')
                        .next()
                        .filter(|last| *last != "..")
                        .unwrap_or(".");
                    let to = if into {
                        format!("{}/{last}", target.trim_end_matches('/'))
                    } else {
                        target.clone()
                    };
                    outcomes.extend(self.transfer(name, &to).await);
                }
            }
        }
        outcomes
    }

    fn path(&self, name: &str) -> Outcome<PathBuf> {
        if name.is_empty() {
            Err(MISSING.to_owned())
        } else {
            Ok(normalize_path(&self.context.cwd.join(name)))
        }
    }

    async fn find(&self, name: &str, follow: bool) -> Outcome<Metadata> {
        let (files, path) = (&self.context.fs, self.path(name)?);
        if follow { files.stat(&path).await } else { files.lstat(&path).await }.map_err(reason)
    }

    async fn look(&self, name: &str, follow: bool) -> Option<Metadata> {
        self.find(name, follow).await.ok()
    }

    fn is_declined(&mut self) -> bool {
        self.options.interactive && self.answers.pop() != Some(true)
    }

    fn tell(&mut self, line: &str) {
        if self.options.verbose {
            self.stdout.extend(format!("{line}\n").bytes());
        }
    }

    async fn tee(&mut self, name: &str, input: &[u8]) -> Outcome {
        let (files, path) = (&self.context.fs, self.path(name)?);
        match name {
            "/dev/null" => Ok(()),
            "/dev/stdout" => {
                self.stdout.extend(input);
                Ok(())
            }
            _ if self.options.archive || name.starts_with("/dev/") => files.append_file(&path, input).await,
            _ => files.write_file(&path, input).await,
        }
        .map_err(|error| format!("{name}: {}", reason(error)))
    }

    async fn remove(&mut self, name: &str) -> Outcome {
        let is_folder = match self.find(name, false).await {
            Err(why) if self.options.force && (why == MISSING || why == "Not a directory") => return Ok(()),
            found => found?.file_type.is_dir(),
        };
        if matches!(name.trim_end_matches('/').rsplit('/').next(), Some("." | ".." | "")) {
            return Err("refusing to remove '.', '..' or '/'".to_owned());
        } else if is_folder && !self.options.recursive && !self.options.dir {
            return Err("Is a directory".to_owned());
        } else if !self.is_declined() {
            self.context.fs.remove(&self.path(name)?, self.options.recursive).await.map_err(reason)?;
            self.tell(&format!("removed {}'{name}'", if is_folder { "directory " } else { "" }));
        }
        Ok(())
    }

    /// A folder's copy goes on past a file that fails.
    async fn transfer(&mut self, from: &str, to: &str) -> Vec<Outcome> {
        let verb = if self.command == FileCommand::Move { "move" } else { "copy" };
        let (mut waiting, mut outcomes) = (vec![(from.to_owned(), to.to_owned())], Vec::new());
        while let Some((from, to)) = waiting.pop() {
            match self.transfer_one(&from, &to).await {
                Ok(inside) => waiting.extend(
                    inside.iter().rev().map(|name| (format!("{from}/{name}"), format!("{to}/{name}"))),
                ),
                Err(why) => outcomes.push(Err(format!("cannot {verb} '{from}' to '{to}': {why}"))),
            }
        }
        outcomes
    }

    /// Returns the names in a folder that are still to be copied.
    async fn transfer_one(&mut self, from: &str, to: &str) -> Outcome<Vec<String>> {
        let Options {
            recursive,
            archive,
            dereference,
            no_dereference,
            dir,
            no_clobber,
            update,
            preserve,
            ..
        } = self.options;
        let (files, moves) = (self.context.fs.clone(), self.command == FileCommand::Move);
        if from == "/dev/null" && !moves {
            return files.write_file(&self.path(to)?, &[]).await.map(|()| Vec::new()).map_err(reason);
        }
        let follows = !moves
            && (dereference || from.ends_with('/') || !(recursive || archive || no_dereference || dir));
        let (source, present) = (self.find(from, follows).await?, self.look(to, false).await);
        let (source_path, path, is_folder) = (self.path(from)?, self.path(to)?, source.file_type.is_dir());
        let is_spared = |present: &Metadata| no_clobber || (update && present.modified >= source.modified);
        match &present {
            _ if source_path == path => return Err("They are the same file".to_owned()),
            _ if is_folder && path.starts_with(&source_path) => {
                return Err("It would be inside itself".to_owned());
            }
            _ if is_folder && !(moves || recursive || archive) => {
                return Err("-r not specified; omitting directory".to_owned());
            }
            _ if moves && matches!(from.trim_end_matches('/').rsplit('/').next(), Some("." | "..")) => {
                return Err("Device or resource busy".to_owned());
            }
            None if !is_folder && to.ends_with('/') => return Err("Not a directory".to_owned()),
            Some(present) if (moves || !is_folder) && (is_spared(present) || self.is_declined()) => {
                return Ok(Vec::new());
            }
            _ => {}
        }
        let mut inside = Vec::new();
        let done = async {
            if moves {
                return files.rename(&source_path, &path).await;
            } else if source.file_type.is_symlink() {
                if present.is_some() {
                    files.remove(&path, false).await?;
                }
                return files.symlink(&files.read_link(&source_path).await?, &path).await;
            } else if is_folder {
                inside.extend(files.read_dir(&source_path).await?.into_iter().map(|entry| entry.name));
                files.mkdir(&path, present.is_some()).await?;
            } else if is_device(&source_path) || is_device(&path) {
                return files.write_file(&path, &files.read_file(&source_path).await?).await;
            } else {
                files.copy(&source_path, &path).await?;
            }
            if archive || preserve || (is_folder && present.is_none()) {
                files.chmod(&path, source.mode).await?;
            }
            if archive || preserve { files.set_modified_time(&path, source.modified).await } else { Ok(()) }
        };
        done.await.map_err(reason)?;
        self.tell(&format!("{}'{from}' -> '{to}'", if moves { "renamed " } else { "" }));
        Ok(inside)
    }
}

const MISSING: &str = "No such file or directory";

/// The shell serves these itself.
fn is_device(path: &Path) -> bool {
    path.starts_with("/dev") || path.starts_with("/proc")
}

pub fn reason(error: Error) -> String {
    match error {
        Error::Io(error) if error.kind() == std::io::ErrorKind::NotFound => MISSING.to_owned(),
        Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}
