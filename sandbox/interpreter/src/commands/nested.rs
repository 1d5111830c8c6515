//! Running a command in a second interpreter, where dsh sees all that it reads and prints.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bashkit::{
    Bash, DirEntry, ExecOptions, FileSystem, FileSystemExt, Metadata, Result, ShellState, async_trait,
};
use dsh_sandbox::lock;

use super::escape::Escape;
use super::install;
use super::run::{Outcome, Run, reason};
use crate::shell::unlimited;

/// Where `<(…)` is. Each interpreter has that folder to itself, so the second gets the files under another name.
const PIPES: (&str, &str) = ("/dev/fd/", "/dev/FD/");

/// How the command sees its files.
#[derive(Default)]
pub struct View {
    pub escape: Escape,
    /// What it gets in place of these files' content.
    pub overrides: HashMap<PathBuf, Vec<u8>>,
    /// Is shown each file that it reads.
    pub watcher: Option<Watcher>,
}

impl View {
    pub fn escaping(escape: Escape) -> Self {
        Self { escape, ..Self::default() }
    }
}

pub type Watcher = Box<dyn Fn(&[u8]) + Send + Sync>;

/// It is kept for the next use of the same command.
pub struct Nested {
    bash: Bash,
    fresh: ShellState,
    files: Arc<ViewedFiles>,
}

impl Run<'_> {
    /// Runs a command, and prints what it does. Under this run's own name, that is the interpreter's version.
    pub async fn call(&mut self, mut words: Vec<String>, input: &[u8], mut view: View) -> Outcome<i32> {
        // What was printed before goes out now, in case this never ends. The interpreter and its two
        // output pumps take turns at going first.
        for _ in 0..3 {
            tokio::task::yield_now().await;
        }
        for word in words.iter_mut().skip(1).filter(|word| word.starts_with(PIPES.0)) {
            let content = self.read(word).await?;
            let name = word.replace(PIPES.0, PIPES.1);
            view.overrides.entry(name.clone().into()).or_insert(content);
            *word = name;
        }
        let has_pipes = view.overrides.keys().any(|path| path.starts_with(PIPES.1));
        let own_name = Some(self.name).filter(|name| *name == words[0] && *name != "xargs");
        let kept = lock(&self.shared.nested).remove(&own_name);
        let mut nested = kept.unwrap_or_else(|| {
            let files = Arc::new(ViewedFiles(Mutex::new((self.files.clone(), Arc::default()))));
            let bash = install(unlimited(), self.shared, own_name).fs(files.clone()).rootfs(false).build();
            self.shared.alarm.will_stop(&bash);
            Nested { fresh: bash.shell_state(), bash, files }
        });
        let escape = view.escape;
        let mut state = nested.fresh.clone();
        *lock(&nested.files.0) = (self.files.clone(), Arc::new(view));
        state.env = self
            .environment
            .iter()
            .map(|(name, value)| (name.clone(), escape.apply_to_text(value)))
            .collect();
        state.variables.extend(state.env.clone());
        state.cwd = self.directory.into();
        nested.bash.restore_shell_state(&state);
        let words: Vec<String> = words.iter().map(|word| escape.apply_to_text(word)).collect();
        let options = ExecOptions::new().positional(words).stdin(escape.apply(input).into_owned());
        let result = nested.bash.exec_with_options(r#""$@""#, options).await.map_err(reason)?;
        lock(&self.shared.nested).insert(own_name, nested);
        let printed = match str::from_utf8(result.stdout.as_bytes()) {
            Ok(text) if has_pipes => Cow::from(text.replace(PIPES.1, PIPES.0).into_bytes()),
            _ => result.stdout.as_bytes().into(),
        };
        self.stdout.extend(&*escape.undo(&printed));
        self.stderr.extend(&*escape.undo(result.stderr.as_bytes()));
        Ok(result.exit_code)
    }
}

/// The first interpreter's files, through a view.
struct ViewedFiles(Mutex<(Arc<dyn FileSystem>, Arc<View>)>);

impl ViewedFiles {
    fn files(&self) -> Arc<dyn FileSystem> {
        lock(&self.0).0.clone()
    }

    fn view(&self) -> Arc<View> {
        lock(&self.0).1.clone()
    }

    fn real(&self, path: &Path) -> PathBuf {
        String::from_utf8_lossy(&self.view().escape.undo(path.as_os_str().as_encoded_bytes()))
            .into_owned()
            .into()
    }
}

impl FileSystemExt for ViewedFiles {}

#[async_trait]
impl FileSystem for ViewedFiles {
    /// The second interpreter follows a symlink itself.
    async fn stat(&self, path: &Path) -> Result<Metadata> {
        match self.view().overrides.get(&self.real(path)) {
            Some(content) => Ok(Metadata { size: content.len() as u64, ..Metadata::default() }),
            None => self.files().lstat(&self.real(path)).await,
        }
    }

    async fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        let view = self.view();
        let path = self.real(path);
        let content = match view.overrides.get(&path) {
            Some(content) => content.clone(),
            None => self.files().read_file(&path).await?,
        };
        let content = if let Cow::Owned(escaped) = view.escape.apply(&content) { escaped } else { content };
        view.watcher.iter().for_each(|watcher| watcher(&content));
        Ok(content)
    }

    async fn write_file(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.files().write_file(&self.real(path), &self.view().escape.undo(content)).await
    }

    async fn append_file(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.files().append_file(&self.real(path), &self.view().escape.undo(content)).await
    }

    async fn mkdir(&self, path: &Path, with_parents: bool) -> Result<()> {
        self.files().mkdir(&self.real(path), with_parents).await
    }

    async fn remove(&self, path: &Path, recursive: bool) -> Result<()> {
        self.files().remove(&self.real(path), recursive).await
    }

    async fn read_dir(&self, path: &Path) -> Result<Vec<DirEntry>> {
        self.files().read_dir(&self.real(path)).await
    }

    async fn exists(&self, path: &Path) -> Result<bool> {
        let path = self.real(path);
        Ok(self.view().overrides.contains_key(&path) || self.files().exists(&path).await?)
    }

    async fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.files().rename(&self.real(from), &self.real(to)).await
    }

    async fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        self.files().copy(&self.real(from), &self.real(to)).await
    }

    async fn symlink(&self, target: &Path, link: &Path) -> Result<()> {
        self.files().symlink(&self.real(target), &self.real(link)).await
    }

    async fn read_link(&self, path: &Path) -> Result<PathBuf> {
        self.files().read_link(&self.real(path)).await
    }

    async fn chmod(&self, path: &Path, mode: u32) -> Result<()> {
        self.files().chmod(&self.real(path), mode).await
    }

    async fn set_modified_time(&self, path: &Path, time: SystemTime) -> Result<()> {
        self.files().set_modified_time(&self.real(path), time).await
    }
}
