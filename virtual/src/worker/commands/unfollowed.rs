//! A shell's file system as the base of another's, which expects `stat` to leave a symlink unfollowed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bashkit::{DirEntry, FileSystem, FileSystemExt, Metadata, Result, async_trait};

pub struct Unfollowed(pub Arc<dyn FileSystem>);

impl FileSystemExt for Unfollowed {}

#[async_trait]
impl FileSystem for Unfollowed {
    async fn stat(&self, path: &Path) -> Result<Metadata> {
        self.0.lstat(path).await
    }

    async fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        self.0.read_file(path).await
    }

    async fn write_file(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.0.write_file(path, content).await
    }

    async fn append_file(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.0.append_file(path, content).await
    }

    async fn mkdir(&self, path: &Path, with_parents: bool) -> Result<()> {
        self.0.mkdir(path, with_parents).await
    }

    async fn remove(&self, path: &Path, recursive: bool) -> Result<()> {
        self.0.remove(path, recursive).await
    }

    async fn read_dir(&self, path: &Path) -> Result<Vec<DirEntry>> {
        self.0.read_dir(path).await
    }

    async fn exists(&self, path: &Path) -> Result<bool> {
        self.0.exists(path).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.0.rename(from, to).await
    }

    async fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        self.0.copy(from, to).await
    }

    async fn symlink(&self, target: &Path, link: &Path) -> Result<()> {
        self.0.symlink(target, link).await
    }

    async fn read_link(&self, path: &Path) -> Result<PathBuf> {
        self.0.read_link(path).await
    }

    async fn chmod(&self, path: &Path, mode: u32) -> Result<()> {
        self.0.chmod(path, mode).await
    }

    async fn set_modified_time(&self, path: &Path, time: SystemTime) -> Result<()> {
        self.0.set_modified_time(path, time).await
    }
}
