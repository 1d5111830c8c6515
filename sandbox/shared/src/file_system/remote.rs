//! Files at the far end of a stream. The helper serves a folder to the keeper's history, and the keeper a
//! workspace to a merge.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use dsh_protocol::message;
use dsh_protocol::mux::Channel;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;

use super::{Dirty, Edit, FileSystem, Folder, Node};
use crate::lock;

const PATIENCE: Duration = Duration::from_secs(60);

/// Between two questions the asker may be reading all of another folder.
const BORROWER_PATIENCE: Duration = Duration::from_secs(10 * 60);

const MAX_PATH_BYTES: usize = 4096;

/// The kinds of error that history tells apart, by their place here. Any other counts as the first.
const KINDS: [ErrorKind; 5] = [
    ErrorKind::PermissionDenied,
    ErrorKind::NotFound,
    ErrorKind::NotADirectory,
    ErrorKind::InvalidFilename,
    ErrorKind::DirectoryNotEmpty,
];

/// Each goes with a path.
#[derive(Serialize, Deserialize)]
enum Question<'a> {
    Changes,
    Node,
    List,
    Read { offset: u64, length: u64 },
    ReadLink,
    Edit(#[serde(borrow)] Edit<'a>),
    IsInUse,
}

type Reply<T> = Result<T, (usize, String)>;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Duplex for T {}

/// Its methods block, and nothing that they hear is trusted.
pub struct Remote {
    /// Gone once an answer has been missed, since the next would be taken for it.
    channel: Mutex<Option<Box<dyn Duplex>>>,
    runtime: Handle,
}

/// Answers on the runtime's blocking threads, until the channel closes.
pub async fn serve(mut folder: Folder, mut channel: Channel) -> io::Result<()> {
    loop {
        let question = message::read_raw(&mut channel).await?;
        let reply;
        (folder, reply) = tokio::task::spawn_blocking(move || {
            let reply = answer(&folder, &question);
            (folder, reply)
        })
        .await?;
        channel.write_all(&reply?).await?;
    }
}

/// Answers on this thread, which may block, until the asker leaves or falls silent.
pub fn serve_here(files: &dyn FileSystem, mut stream: impl Duplex) -> io::Result<()> {
    let runtime = Handle::current();
    loop {
        let question =
            async { tokio::time::timeout(BORROWER_PATIENCE, message::read_raw(&mut stream)).await };
        let reply = answer(files, &runtime.block_on(question)??)?;
        runtime
            .block_on(async { tokio::time::timeout(BORROWER_PATIENCE, stream.write_all(&reply)).await })??;
    }
}

fn answer(files: &dyn FileSystem, question: &[u8]) -> io::Result<Vec<u8>> {
    fn encode<T: Serialize>(result: io::Result<T>) -> io::Result<Vec<u8>> {
        let kind = |error: &io::Error| KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0);
        message::encode(&result.map_err(|error| (kind(&error), error.to_string()))).or_else(|error| {
            // Such as the listing of a huge folder, which history then leaves out as unreadable.
            let refusal: Reply<()> = Err((0, format!("it holds too much to send at once: {error}")));
            message::encode(&refusal)
        })
    }
    let (path, question): (&Bytes, Question<'_>) = message::decode(question)?;
    let path = Path::new(OsStr::from_bytes(path));
    let bytes = |path: PathBuf| ByteBuf::from(path.as_os_str().as_bytes());
    match question {
        Question::Changes => {
            let mut dirty = Dirty::default();
            files.take_changes(&mut dirty);
            encode(Ok(dirty.0.into_iter().map(|(path, deep)| (bytes(path), deep)).collect::<Vec<_>>()))
        }
        Question::Node => encode(files.node(path)),
        Question::List => encode(
            files
                .list(path)
                .map(|all| all.into_iter().map(|(path, node)| (bytes(path), node)).collect::<Vec<_>>()),
        ),
        Question::Read { offset, length } => encode(files.read(path, offset, length).map(ByteBuf::from)),
        Question::ReadLink => encode(files.read_link(path).map(ByteBuf::from)),
        Question::Edit(edit) => encode(files.edit(path, edit)),
        Question::IsInUse => encode(Ok(files.is_in_use(path))),
    }
}

impl Remote {
    pub fn new(channel: impl Duplex, runtime: Handle) -> Self {
        Self { channel: Mutex::new(Some(Box::new(channel))), runtime }
    }

    fn ask<T: DeserializeOwned>(&self, path: &Path, question: Question<'_>) -> io::Result<T> {
        let question = message::encode(&(Bytes::new(path.as_os_str().as_bytes()), question))?;
        let mut slot = lock(&self.channel);
        let mut channel = slot.take().ok_or_else(broken)?;
        let exchange = async {
            channel.write_all(&question).await?;
            message::read::<Reply<T>>(&mut channel).await
        };
        let reply = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, exchange).await });
        let reply = reply.ok().and_then(Result::ok).ok_or_else(broken)?;
        *slot = Some(channel);
        reply.map_err(|(kind, words)| {
            io::Error::new(KINDS.get(kind).copied().unwrap_or(ErrorKind::Other), words)
        })
    }
}

impl FileSystem for Remote {
    fn take_changes(&self, dirty: &mut Dirty) {
        let Ok(changes) = self.ask::<Vec<(ByteBuf, bool)>>(Path::new(""), Question::Changes) else {
            return dirty.everything();
        };
        for (path, deep) in changes {
            dirty.add(inside(&path).unwrap_or_default(), deep);
        }
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        self.ask(path, Question::Node)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Node)>> {
        let entries: Vec<(ByteBuf, Node)> = self.ask(folder, Question::List)?;
        let entries = entries.into_iter().filter_map(|(path, node)| Some((inside(&path)?, node)));
        Ok(entries.filter(|(path, _)| path.parent() == Some(folder)).collect())
    }

    fn read(&self, path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let data: ByteBuf = self.ask(path, Question::Read { offset, length })?;
        if data.len() as u64 > length { Err(broken()) } else { Ok(data.into_vec()) }
    }

    fn read_link(&self, path: &Path) -> io::Result<Vec<u8>> {
        let target: ByteBuf = self.ask(path, Question::ReadLink)?;
        if target.len() > MAX_PATH_BYTES { Err(broken()) } else { Ok(target.into_vec()) }
    }

    fn edit(&self, path: &Path, edit: Edit<'_>) -> io::Result<()> {
        self.ask(path, Question::Edit(edit))
    }

    fn is_in_use(&self, path: &Path) -> bool {
        self.ask(path, Question::IsInUse).unwrap_or(true)
    }
}

fn inside(bytes: &[u8]) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(bytes));
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    (is_plain && bytes.len() <= MAX_PATH_BYTES).then(|| path.components().collect())
}

fn broken() -> io::Error {
    io::Error::other(
        "the sandbox's helper did not answer as it should. If dsh has just been upgraded, stop the project",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_too_large_for_a_message_fails_only_its_question() {
        let root = tempfile::tempdir().unwrap();
        let length = 40 << 20;
        std::fs::File::create(root.path().join("large")).unwrap().set_len(length).unwrap();
        let question = (Bytes::new(b"large"), Question::Read { offset: 0, length });
        let files = Folder::open(root.path()).unwrap();
        let reply = answer(&files, &message::encode(&question).unwrap()).unwrap();
        let (_, words) = message::decode::<Reply<ByteBuf>>(&reply).unwrap().unwrap_err();
        assert!(words.starts_with("it holds too much to send at once"), "{words}");
    }
}
