//! The one place where the host's git runs. It gets a git directory of dsh's making, which has the references and the
//! objects of one of the person's and none of its settings or hooks. So it runs nothing that anyone has named there.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use dsh_base::files::About;
use dsh_base::{Fault, Result, text};
use tempfile::TempDir;

use crate::config::{Config, Values};
use crate::discover::{Found, read_file};

/// These say how to read a repository.
const FORMAT: [&str; 3] =
    ["core.repositoryformatversion", "extensions.objectformat", "extensions.refstorage"];

pub struct View {
    folder: TempDir,
    git_dir: PathBuf,
    /// The real one's, which git does not see.
    pub settings: Values,
    /// Where new objects go, in place of the real repository.
    pub quarantine: Option<PathBuf>,
}

impl View {
    pub fn of(found: &Found) -> Result<Self> {
        let folder = tempfile::tempdir().about(std::env::temp_dir())?;
        let common = found.common_dir();
        let settings = found.settings();
        let mut config = Config::default();
        FORMAT.iter().for_each(|key| config.set(key, settings.get(*key).map_or(&[], Vec::as_slice)));
        let top = folder.path();
        let git_dir = if common == found.git_dir { top.to_owned() } else { top.join("worktrees/own") };
        let link = |from: &Path, to: &Path, name: &OsStr| match from.join(name).exists() {
            true => symlink(from.join(name), to.join(name)),
            false => Ok(()),
        };
        let build = || {
            fs::write(top.join("config"), config.to_bytes())?;
            for name in ["objects", "refs", "packed-refs", "reftable", "shallow"] {
                link(&common, top, name.as_ref())?;
            }
            if git_dir != top {
                fs::create_dir_all(&git_dir)?;
                fs::write(git_dir.join("commondir"), "../..\n")?;
                fs::copy(common.join("HEAD"), top.join("HEAD"))?;
                link(&found.git_dir, &git_dir, "reftable".as_ref())?;
            }
            fs::copy(found.git_dir.join("HEAD"), git_dir.join("HEAD"))?;
            found.index_files().try_for_each(|name| link(&found.git_dir, &git_dir, &name))
        };
        build().about(&found.git_dir)?;
        Ok(Self { folder, git_dir, settings, quarantine: None })
    }

    /// Without the last line's end. Nothing if git fails.
    pub fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        let mut output = Vec::new();
        match self.stream(arguments, Stdio::null(), |from| from.read_to_end(&mut output).map(drop))? {
            Ok(()) => Ok(Some(String::from_utf8_lossy(&output).trim_end().to_owned())),
            Err(_) => Ok(None),
        }
    }

    pub fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        self.stream(arguments, piped(input)?, |from| from.read_to_end(&mut output).map(drop))?
            .map(|()| output)
    }

    /// The first of the names that git prints, each ended by a NUL, that is picked.
    pub fn find_name(
        &self,
        arguments: &[&str],
        input: &[u8],
        picks: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let mut found = None;
        let ran = self.stream(arguments, piped(input)?, |from| {
            found = from
                .split(0)
                .find(|name| name.as_ref().map_or(true, |it| !it.is_empty() && picks(it)))
                .transpose()?;
            Ok(())
        })?;
        if found.is_some() { Ok(found) } else { ran.map(|()| None) }
    }

    /// The inner result is git's own.
    pub fn stream(
        &self,
        arguments: &[&str],
        input: Stdio,
        read: impl FnOnce(&mut dyn BufRead) -> io::Result<()>,
    ) -> Result<Result<()>> {
        let mut errors = tempfile::tempfile().about(std::env::temp_dir())?;
        let mut command = Command::new("git");
        command
            .args(arguments)
            .current_dir(&self.folder)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|it| ("PATH", it)));
        command
            .env("GIT_DIR", &self.git_dir)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_NO_REPLACE_OBJECTS", "1");
        if let Some(quarantine) = &self.quarantine {
            command.env("GIT_OBJECT_DIRECTORY", quarantine);
            command.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", self.folder.path().join("objects"));
        }
        command.stdin(input).stdout(Stdio::piped()).stderr(errors.try_clone().about("git")?);
        let mut git = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                Fault::unavailable("This needs git on this machine, and there is none on PATH.")
            }
            _ => Fault::io("git", &error),
        })?;
        let read = git.stdout.take().map_or(Ok(()), |output| read(&mut BufReader::new(output)));
        let status = git.wait().about("git")?;
        read.about("git")?;
        let mut words = Vec::new();
        errors.rewind().and_then(|()| errors.take(4000).read_to_end(&mut words)).about("git")?;
        let words = text::inert(String::from_utf8_lossy(&words).trim());
        Ok(if status.success() {
            Ok(())
        } else {
            Err(Fault::failed(format!("git {} failed: {words}", arguments[0])))
        })
    }
}

/// A file, so that git can never wait for us while we wait for it.
pub fn piped(input: &[u8]) -> Result<Stdio> {
    let write = || {
        let mut file = tempfile::tempfile()?;
        file.write_all(input).and_then(|()| file.rewind()).map(|()| file.into())
    };
    write().about(std::env::temp_dir())
}

impl Found {
    /// Those of its own file, without includes.
    pub(crate) fn settings(&self) -> Values {
        let files = [self.common_dir().join("config"), self.git_dir.join("config.worktree")];
        files
            .iter()
            .flat_map(|file| read_file(file).and_then(|it| Config::parse(&it)).unwrap_or_default().values())
            .collect()
    }
}

/// The keys `user.name` and `user.email` of the person's general settings, with their values. It runs in no repository.
pub fn identity() -> Vec<(String, String)> {
    let mut git = Command::new("git");
    git.args(["config", "--global", "--includes", "-z", "--get-regexp", r"^user\.(name|email)$"])
        .current_dir("/");
    let output =
        git.env_remove("GIT_DIR").stdin(Stdio::null()).output().map(|ran| ran.stdout).unwrap_or_default();
    let pair =
        |setting: &str| setting.split_once('\n').map(|(key, value)| (key.to_owned(), value.to_owned()));
    String::from_utf8_lossy(&output).split('\0').filter_map(pair).collect()
}
