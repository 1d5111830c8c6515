//! The shell's file system, every call of which is a question to the sandbox.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::time::SystemTime;

use bashkit::{
    CommandOutput, DirEntry, FileSystem, FileSystemExt, FileType, FsUsage, Metadata, Result, async_trait,
};
use dsh_embedded::worker::wire::{BLOCK, Question, Reply};
use dsh_protocol::files::Kind;
use dsh_sandbox::file_system::Node;

use super::Connection;
use super::alarm::Alarm;
use super::mend::{Mender, SHARING_PATH, SHARING_SCRIPT, UMASK, is_in_tool};

/// The shell reads a file whole, so these end: after this much, or as much as `head -c` or `dd` asks for.
const ENDLESS: [&str; 3] = ["/dev/zero", "/dev/urandom", "/dev/random"];
const ENDLESS_BYTES: usize = 1 << 20;

const SMALL_PIECE: usize = 4096;

/// The stores make files and folders as under this one.
const USUAL_UMASK: u32 = 0o022;

/// As on the usual file systems.
const FOLDER_SIZE: u64 = 4096;

tokio::task_local! {
    /// The file that a command's output was just added to.
    static DESTINATION: Cell<Option<PathBuf>>;
}

pub struct Remote {
    connection: Arc<Connection>,
    alarm: Arc<Alarm>,
    mender: Arc<Mender>,
    wanted_bytes: AtomicUsize,
    has_read_endless: AtomicBool,
    umask: AtomicU32,
}

impl Remote {
    pub fn new(connection: Arc<Connection>, alarm: Arc<Alarm>, mender: Arc<Mender>) -> Self {
        Self {
            connection,
            alarm,
            mender,
            wanted_bytes: Default::default(),
            has_read_endless: Default::default(),
            umask: USUAL_UMASK.into(),
        }
    }

    /// Holds for the next one that is read.
    pub fn want_of_devices(&self, bytes: usize) {
        self.wanted_bytes.store(bytes, Ordering::Relaxed);
    }

    /// Since this was last asked, and by a command that did not say how much it wanted.
    pub fn has_read_endless(&self) -> bool {
        self.has_read_endless.swap(false, Ordering::Relaxed)
    }

    /// The interpreter adds a stream to a file in small pieces. So one byte shows which file it is, and the rest goes
    /// there at once.
    pub async fn print(&self, output: &CommandOutput, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        } else if bytes.len() <= SMALL_PIECE {
            return output.write_all(bytes).await;
        }
        let (first, rest) = bytes.split_at(1);
        let probe = async { output.write_all(first).await.map(|()| DESTINATION.with(Cell::take)) };
        match DESTINATION.scope(Cell::default(), probe).await? {
            Some(path) => self.write(&path, rest, true),
            None => output.write_all(rest).await,
        }
    }

    pub fn umask(&self) -> u32 {
        self.umask.load(Ordering::Relaxed)
    }

    pub fn follow_umask(&self, environment: &HashMap<String, String>) {
        let umask = environment.get(UMASK).and_then(|octal| u32::from_str_radix(octal, 8).ok());
        self.umask.store(umask.unwrap_or(USUAL_UMASK), Ordering::Relaxed);
    }

    /// Orders what may make a file or a folder, with all of `mode` that the umask leaves.
    fn make(&self, path: &Path, question: Question, mode: u32) -> Result<()> {
        let needs_mode = self.umask() != USUAL_UMASK && self.node(path).is_err();
        self.change(path, question)?;
        if needs_mode { self.change(path, Question::SetMode(mode & !self.umask())) } else { Ok(()) }
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        loop {
            let Reply::Data(block, size) = self.ask(path, Question::Read { offset: content.len() as u64 })?
            else {
                return Err(wrong_reply());
            };
            content.reserve_exact((size as usize).saturating_sub(content.len()));
            content.extend(block.as_slice());
            if block.len() < BLOCK {
                return Ok(content);
            }
        }
    }

    fn ask(&self, path: &Path, question: Question) -> Result<Reply> {
        Ok(self.connection.ask(&text(path), question)?)
    }

    fn change(&self, path: &Path, question: Question) -> Result<()> {
        // What is still on its way once the script is stopped may be wrong.
        if self.alarm.note().is_some() {
            return Err(bashkit::Error::Cancelled);
        }
        self.ask(path, question).map(drop)
    }

    fn node(&self, path: &Path) -> Result<Node> {
        match self.ask(path, Question::Node)? {
            Reply::Node(node) => Ok(node),
            _ => Err(wrong_reply()),
        }
    }

    fn write(&self, path: &Path, content: &[u8], append: bool) -> Result<()> {
        if self.alarm.is_damaged(content) {
            return Err(bashkit::Error::Cancelled);
        }
        let (first, rest) = content.split_at(content.len().min(BLOCK));
        let write = |data: &[u8], append| {
            self.make(path, Question::Write { data: data.to_vec().into(), append }, 0o666)
        };
        write(first, append)?;
        rest.chunks(BLOCK).try_for_each(|block| write(block, true))
    }

    fn read_special(&self, path: &Path) -> Option<io::Result<Vec<u8>>> {
        let script = (path == Path::new(SHARING_PATH)).then(|| Ok(SHARING_SCRIPT.into()));
        script.or_else(|| is_endless(path).then(|| self.read_endless(path)))
    }

    fn read_endless(&self, path: &Path) -> io::Result<Vec<u8>> {
        let wanted = self.wanted_bytes.swap(0, Ordering::Relaxed);
        self.has_read_endless.store(wanted == 0 || !is_in_tool(), Ordering::Relaxed);
        let mut data = vec![0; wanted.max(ENDLESS_BYTES)];
        if !path.ends_with("zero") {
            std::fs::File::open("/dev/urandom")?.read_exact(&mut data)?;
        }
        Ok(data)
    }
}

#[async_trait]
impl FileSystemExt for Remote {
    // The limits are left unstated, since the shell would cut globs to them in silence.
    fn usage(&self) -> FsUsage {
        match self.ask(Path::new("/"), Question::Quota) {
            Ok(Reply::Quota(usage, _)) => FsUsage::new(usage.bytes, usage.files, usage.folders),
            _ => FsUsage::default(),
        }
    }
}

#[async_trait]
impl FileSystem for Remote {
    async fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        let content = match self.read_special(path) {
            Some(content) => content?,
            None => self.read(path).inspect_err(|error| {
                let is_folder =
                    matches!(error, bashkit::Error::Io(error) if error.kind() == io::ErrorKind::IsADirectory);
                if is_folder && !is_in_tool() {
                    self.alarm.cannot(&format!("read the folder {} as input", path.display()));
                }
            })?,
        };
        self.alarm.see_input(&content);
        if path.starts_with("/dev") {
            return Ok(content);
        }
        Ok(self.mender.file(path, content, || self.node(path).is_ok_and(|node| node.mode & 0o111 != 0)))
    }

    async fn write_file(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.write(path, content, false)
    }

    async fn append_file(&self, path: &Path, content: &[u8]) -> Result<()> {
        let _ = DESTINATION.try_with(|destination| destination.set(Some(path.to_owned())));
        self.write(path, content, true)
    }

    async fn mkdir(&self, path: &Path, with_parents: bool) -> Result<()> {
        self.make(path, Question::MakeFolder { with_parents }, 0o777)
    }

    async fn remove(&self, path: &Path, recursive: bool) -> Result<()> {
        self.change(path, Question::Remove { recursive })
    }

    /// The shell follows a symlink itself.
    async fn stat(&self, path: &Path) -> Result<Metadata> {
        if path == Path::new(SHARING_PATH) {
            return Ok(Metadata { mode: 0o755, ..Metadata::default() });
        }
        if is_endless(path) { Ok(Metadata::default()) } else { self.node(path).map(metadata) }
    }

    async fn read_dir(&self, path: &Path) -> Result<Vec<DirEntry>> {
        let Reply::Entries(entries) = self.ask(path, Question::List)? else { return Err(wrong_reply()) };
        Ok(entries.into_iter().map(|(name, node)| DirEntry { name, metadata: metadata(node) }).collect())
    }

    /// What the limits hide is not there, but a store that is out of reach is an error.
    async fn exists(&self, path: &Path) -> Result<bool> {
        match self.stat(path).await {
            // Or the shell would serve its own made-up file in place of the one that is denied.
            Err(bashkit::Error::Io(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                Ok(path.starts_with("/etc") || path.starts_with("/proc"))
            }
            Err(bashkit::Error::Io(error)) if error.kind() != io::ErrorKind::Other => Ok(false),
            found => found.map(|_| true),
        }
    }

    async fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.change(from, Question::Rename { to: text(to) })
    }

    async fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        self.change(from, Question::Copy { to: text(to) })
    }

    async fn symlink(&self, target: &Path, link: &Path) -> Result<()> {
        self.change(link, Question::Link { target: text(target) })
    }

    async fn read_link(&self, path: &Path) -> Result<PathBuf> {
        let not_a_link = || io::Error::new(io::ErrorKind::InvalidInput, "Not a symlink");
        Ok(self.node(path)?.target.ok_or_else(not_a_link)?.into())
    }

    async fn chmod(&self, path: &Path, mode: u32) -> Result<()> {
        self.change(path, Question::SetMode(mode))
    }

    async fn set_modified_time(&self, path: &Path, time: SystemTime) -> Result<()> {
        self.change(path, Question::SetTime(dsh_sandbox::epoch_ms(time)))
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn is_endless(path: &Path) -> bool {
    ENDLESS.iter().any(|device| path == Path::new(device))
}

fn metadata(node: Node) -> Metadata {
    let file_type = match node.kind {
        Kind::File => FileType::File,
        Kind::Folder => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::Other => FileType::Fifo,
    };
    let modified = node.modified;
    let size = if file_type.is_dir() { FOLDER_SIZE } else { node.size };
    Metadata { file_type, size, mode: node.mode, modified, created: modified }
}

fn wrong_reply() -> bashkit::Error {
    io::Error::other("The sandbox answered another question").into()
}
