//! The keeper's part in copies and merges.

use dsh_base::files::About;
use dsh_base::{Fault, Result};
use dsh_database::Cause;
use dsh_project::FILES_TO_LOAD;
use dsh_protocol::files::{Unpack, Unpacked};
use dsh_protocol::{archive, message};
use dsh_sandbox::file_system::{self, remote};
use std::io;
use tokio_util::io::SyncIoBridge;

use crate::link::Connection;
use crate::process::Process;
use crate::socket::Stream;

impl Process {
    pub(crate) async fn lend_workspace(
        &self,
        connection: &Connection,
        cause: Cause,
        mut stream: Stream,
    ) -> io::Result<()> {
        let mut locked = self.recorder.save_and_lock(connection).await;
        let is_ready = locked.history().map(drop);
        message::write(&mut stream, &is_ready).await?;
        if is_ready.is_ok() {
            // The stream's end is the loan's.
            let lent = locked
                .work(move |history| history.lend(&cause, |files| drop(remote::serve_here(&*files, stream))));
            lent.await.1.unwrap_or_else(|fault| tracing::warn!("{fault}"));
        }
        Ok(())
    }

    /// Sends a copy that waits on the host into the sandbox. Nothing else may reach the workspace before it.
    pub(crate) async fn load_copy(&self, connection: &Connection) -> Result<()> {
        let waiting = self.project.folder().join(FILES_TO_LOAD);
        if !waiting.exists() {
            return Ok(());
        }
        let unpack = Unpack { path: connection.project.workspace_path().to_owned(), name: ".".to_owned() };
        let (mut from_helper, to_helper) = tokio::io::split(connection.open(unpack).await?.1);
        let source = waiting.clone();
        // A failure on this side travels in the archive, and comes back as the helper's answer.
        tokio::task::spawn_blocking(move || archive::pack(&source, SyncIoBridge::new(to_helper)));
        let broken =
            |error| Fault::interrupted(format!("The copy did not reach the sandbox ({error}). Try again."));
        message::read::<Unpacked>(&mut from_helper).await.map_err(broken)??;
        // One step says that it has arrived, so that no kill has part of it sent again.
        let spent = waiting.with_extension("spent");
        std::fs::rename(&waiting, &spent).about(&waiting)?;
        dsh_base::blocking(move || file_system::remove_folder(&spent)).await
    }
}
