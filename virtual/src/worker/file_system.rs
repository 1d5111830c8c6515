//! The shell's file system, every call of which is a question to the sandbox.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bashkit::{DirEntry, FileSystem, FileSystemExt, FileType, FsUsage, Metadata, Result, async_trait};
use dsh_protocol::files::Kind;

use super::Line;
use super::wire::{BLOCK, Question, Reply};
use crate::store::Node;

/// The shell reads a file whole, so these end: after this much, or as much as `head -c` asks for.
const ENDLESS: [&str; 3] = ["/dev/zero", "/dev/urandom", "/dev/random"];
const ENDLESS_BYTES: u64 = 1 << 20;

pub struct Remote {
    pub line: Arc<Line>,
    /// What the latest `head -c` asked for.
    pub wanted_bytes: AtomicU64,
}

impl Remote {
    fn ask(&self, path: &Path, question: Question) -> Result<Reply> {
        Ok(self.line.ask(&text(path), question)?)
    }

    fn order(&self, path: &Path, question: Question) -> Result<()> {
        self.ask(path, question).map(drop)
    }

    fn node(&self, path: &Path) -> Result<Node> {
        match self.ask(path, Question::Node)? {
            Reply::Node(node) => Ok(node),
            _ => Err(confused()),
        }
    }

    fn write(&self, path: &Path, content: &[u8], append: bool) -> Result<()> {
        let (first, rest) = content.split_at(content.len().min(BLOCK));
        let write =
            |data: &[u8], append| self.order(path, Question::Write { data: data.to_vec().into(), append });
        write(first, append)?;
        rest.chunks(BLOCK).try_for_each(|block| write(block, true))
    }

    fn read_endless(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut data = vec![0; self.wanted_bytes.swap(0, Ordering::Relaxed).max(ENDLESS_BYTES) as usize];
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
        if is_endless(path) {
            return Ok(self.read_endless(path)?);
        }
        let mut content = Vec::new();
        loop {
            let Reply::Data(block, size) = self.ask(path, Question::Read { offset: content.len() as u64 })?
            else {
                return Err(confused());
            };
            content.reserve_exact((size as usize).saturating_sub(content.len()));
            content.extend(block.as_slice());
            if block.len() < BLOCK {
                return Ok(content);
            }
        }
    }

    async fn write_file(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.write(path, content, false)
    }

    async fn append_file(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.write(path, content, true)
    }

    async fn mkdir(&self, path: &Path, with_parents: bool) -> Result<()> {
        self.order(path, Question::MakeFolder { with_parents })
    }

    async fn remove(&self, path: &Path, recursive: bool) -> Result<()> {
        self.order(path, Question::Remove { recursive })
    }

    /// The shell follows a symlink itself.
    async fn stat(&self, path: &Path) -> Result<Metadata> {
        if is_endless(path) { Ok(Metadata::default()) } else { self.node(path).map(metadata) }
    }

    async fn read_dir(&self, path: &Path) -> Result<Vec<DirEntry>> {
        let Reply::Entries(entries) = self.ask(path, Question::List)? else { return Err(confused()) };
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
        self.order(from, Question::Rename { to: text(to) })
    }

    async fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        self.order(from, Question::Copy { to: text(to) })
    }

    async fn symlink(&self, target: &Path, link: &Path) -> Result<()> {
        self.order(link, Question::Link { target: text(target) })
    }

    async fn read_link(&self, path: &Path) -> Result<PathBuf> {
        let not_a_link = || io::Error::new(io::ErrorKind::InvalidInput, "Not a symlink");
        Ok(self.node(path)?.target.ok_or_else(not_a_link)?.into())
    }

    async fn chmod(&self, path: &Path, mode: u32) -> Result<()> {
        self.order(path, Question::SetMode(mode))
    }

    async fn set_modified_time(&self, path: &Path, time: SystemTime) -> Result<()> {
        self.order(path, Question::SetTime(dsh_sandbox::epoch_ms(time)))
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
    let modified = UNIX_EPOCH + Duration::from_millis(node.modified_ms);
    Metadata { file_type, size: node.size, mode: node.mode, modified, created: modified }
}

fn confused() -> bashkit::Error {
    io::Error::other("The sandbox answered another question").into()
}
