//! The interpreter's own commands that need watching: they can cut a result short, do something other
//! than what was asked, or never yield. Each runs in a shell of its own, where no pipe or redirection
//! can hide what it says.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bashkit::{Builtin, BuiltinContext, Error, ExecOptions, ExecResult, FileSystem, Result, async_trait};
use dsh_sandbox::lock;

use super::unfollowed::Unfollowed;
use super::{Shared, install_unwatched};
use crate::worker::shell::unlimited;

pub const NAMES: [&str; 15] = [
    "awk", "bc", "chmod", "expand", "find", "gunzip", "gzip", "jq", "ln", "numfmt", "python", "python3",
    "sed", "split", "tar",
];

/// The interpreter's `tar` writes no more of a name than this.
const MAX_MEMBER_NAME: usize = 100;

pub struct Watched {
    pub name: &'static str,
    pub shared: Arc<Shared>,
}

#[async_trait]
impl Builtin for Watched {
    async fn execute(&self, context: BuiltinContext<'_>) -> Result<ExecResult> {
        if self.name == "tar"
            && let Some(name) = long_member(&context).await
        {
            let why =
                format!("tar: {name}: over the limit of {MAX_MEMBER_NAME} bytes for a name in an archive");
            *lock(&self.shared.cut) = Some(format!("{why}."));
            return Ok(ExecResult::err(why + "\n", 2));
        }
        let has = |letter: char, long: &str| {
            context.args.iter().any(|word| {
                word == long || (word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
            })
        };
        let (mut arguments, mut script) = (context.args.to_vec(), format!(r#"{} "$@""#, self.name));
        match self.name {
            // It would make a symlink.
            "ln" if !has('s', "--symbolic") => {
                return Ok(ExecResult::err("ln: there are no hard links here; use ln -s or cp\n", 1));
            }
            "split" if !is_all_text(&context).await => {
                return Ok(ExecResult::err("split: only UTF-8 text can be split here; use dd\n", 1));
            }
            "chmod" if has('R', "--recursive") => {
                arguments.retain(|word| word != "-R" && word != "--recursive");
                script = r#"mode=$1; shift; find "$@" ! -type l -exec chmod "$mode" {} +"#.to_owned();
            }
            _ => {}
        }
        // What was printed before goes out now, in case this never ends. The interpreter and its two
        // output pumps take turns at going first.
        for _ in 0..3 {
            tokio::task::yield_now().await;
        }
        let builder = install_unwatched(unlimited(), &self.shared)
            .fs(Arc::new(Unfollowed(context.fs.clone())))
            .rootfs(false)
            .cwd(&*context.cwd);
        let mut bash =
            context.env.iter().fold(builder, |builder, (name, value)| builder.env(name, value)).build();
        let options =
            ExecOptions::new().positional(arguments).stdin(context.stdin.cloned().unwrap_or_default());
        let mut result = match bash.exec_with_options(&script, options).await {
            Err(error @ Error::Io(_)) => {
                ExecResult::err(format!("{}: {}\n", self.name, super::files::reason(error)), 1)
            }
            result => result?,
        };
        if self.shared.watch_for_cuts(result.stderr.as_bytes()) {
            result.exit_code = result.exit_code.max(1);
        }
        Ok(ExecResult {
            stdout: result.stdout,
            stderr: result.stderr,
            exit_code: result.exit_code,
            ..ExecResult::default()
        })
    }
}

/// A name that is too long, at or below an operand of a `tar` that makes an archive.
async fn long_member(context: &BuiltinContext<'_>) -> Option<String> {
    let creates = |(index, word): (usize, &String)| {
        word == "--create"
            || (!word.starts_with("--") && (index == 0 || word.starts_with('-')) && word.contains('c'))
    };
    if !context.args.iter().enumerate().any(creates) {
        return None;
    }
    let (mut base, mut words) = (context.cwd.clone(), context.args.iter());
    while let Some(word) = words.next() {
        if word == "-C" {
            base.push(words.next()?);
        } else if word.starts_with('-') && word.ends_with('f') {
            words.next();
        } else if let Some(name) = long_name(&*context.fs, &base, word).await {
            return Some(name);
        }
    }
    None
}

async fn long_name(files: &dyn FileSystem, base: &Path, operand: &str) -> Option<String> {
    let mut waiting = vec![PathBuf::from(operand)];
    while let Some(name) = waiting.pop() {
        let path = bashkit::normalize_path(&base.join(&name));
        let Ok(found) = files.lstat(&path).await else { continue };
        if name.as_os_str().len() + usize::from(found.file_type.is_dir()) > MAX_MEMBER_NAME {
            return Some(name.display().to_string());
        }
        if found.file_type.is_dir() {
            waiting
                .extend(files.read_dir(&path).await.into_iter().flatten().map(|entry| name.join(entry.name)));
        }
    }
    None
}

/// Whether its input, and each file that it names, is.
async fn is_all_text(context: &BuiltinContext<'_>) -> bool {
    for name in context.args {
        if context
            .fs
            .read_file(&context.cwd.join(name))
            .await
            .is_ok_and(|bytes| str::from_utf8(&bytes).is_err())
        {
            return false;
        }
    }
    context.stdin.is_none_or(|input| input.text().is_ok())
}
