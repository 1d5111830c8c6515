//! Answering one caller.

use std::io;
use std::sync::Arc;

use dsh_base::{Fault, Result};
use dsh_database::Author;
use dsh_protocol::{Answer, Call, message};
use tokio::io::AsyncWriteExt;

use crate::link::Connection;
use crate::process::Process;
use crate::requests::KeeperRequest;
use crate::socket::{ACCEPTED, Header, Stream, UNREADABLE};
use crate::upgrade;

impl Process {
    /// Returning without a word has the caller ask the next keeper.
    pub(crate) async fn serve_caller(self: Arc<Self>, mut stream: Stream) -> io::Result<()> {
        let _counted = self.callers.token();
        let Ok(header) = message::decode::<Header>(&message::read_raw(&mut stream).await?) else {
            return fail(&mut stream, UNREADABLE, upgrade::restart_needed()).await;
        };
        let is_looking = header.is_looking;
        let served = self.serve_request(header, stream).await;
        if !is_looking {
            self.note_activity();
        }
        served
    }

    async fn serve_request(self: &Arc<Self>, header: Header, mut stream: Stream) -> io::Result<()> {
        let Header { build, wake, author, is_for_sandbox, variables, .. } = header;
        dsh_machine::variables::adopt(variables);
        let bytes = message::read_raw(&mut stream).await?;
        if self.make_way_for(build, wake).await {
            return Ok(());
        }
        let Ok(own) = (!is_for_sandbox).then(|| message::decode(&bytes)).transpose() else {
            // Only a build that is to take over is told to end this one.
            let first_byte = if self.is_superseded_by(build) { UNREADABLE } else { ACCEPTED };
            return fail(&mut stream, first_byte, upgrade::restart_needed()).await;
        };
        if let Some(KeeperRequest::Stop(call)) = own {
            let _no_restore = self.undoing.lock().await;
            let _life_cycle = self.begin_closing().await?;
            return answer(&mut stream, call, |call| self.shut_down(call.then)).await;
        }
        if own.as_ref().is_some_and(KeeperRequest::is_about_ports)
            && let Err(fault) = dsh_gate::check_has_ports(&self.project)
        {
            return fail(&mut stream, ACCEPTED, fault).await;
        }

        let connection = self.ready_connection(wake).await;
        if self.link.closing.is_cancelled() {
            return Ok(());
        }
        match (connection, own) {
            (Ok(connection), None) => self.relay(&connection, &bytes, author, stream).await,
            (Ok(connection), Some(request)) => self.answer_own(&connection, request, author, stream).await,
            (Err(fault), _) => {
                // Everyone who waited for this attempt hears of its failure before it is forgotten.
                tokio::task::yield_now().await;
                self.link.forget_failure();
                fail(&mut stream, ACCEPTED, fault).await
            }
        }
    }

    async fn answer_own(
        &self,
        connection: &Connection,
        request: KeeperRequest,
        author: Author,
        mut stream: Stream,
    ) -> io::Result<()> {
        let ports = &self.ports;
        let to = &mut stream;
        match request {
            KeeperRequest::Start(call) => answer(to, call, |_| self.start(connection)).await,
            KeeperRequest::Stop(_) => unreachable!("a stop needs no connection"),
            KeeperRequest::MeasureUsage(call) => answer(to, call, |_| self.measure(connection)).await,
            KeeperRequest::SaveChanges(call) => {
                answer(to, call, async |_| self.recorder.save_and_lock(connection).await.history().map(drop))
                    .await
            }
            KeeperRequest::BorrowWorkspace(call) => {
                stream.write_u8(ACCEPTED).await?;
                self.lend_workspace(connection, call.cause, stream).await
            }
            KeeperRequest::MakeCheckpoint(call) => answer(to, call, |call| self.checkpoint(call.label)).await,
            KeeperRequest::DropCheckpoint(call) => {
                answer(to, call, |call| self.drop_checkpoint(call.name)).await
            }
            KeeperRequest::Restore(call) => answer(to, call, |call| self.restore(author, call.request)).await,
            KeeperRequest::Fork(call) => answer(to, call, |call| self.fork(call.name)).await,
            KeeperRequest::ExposePort(call) => {
                answer(to, call, |call| ports.expose(connection, call.port, call.host_port)).await
            }
            KeeperRequest::ClosePort(call) => answer(to, call, |call| ports.close(call.port)).await,
            KeeperRequest::ListPorts(call) => answer(to, call, |_| ports.tell(connection)).await,
            KeeperRequest::ListServices(call) => answer(to, call, |_| self.list_services(connection)).await,
            KeeperRequest::Tunnel(call) => {
                stream.write_u8(ACCEPTED).await?;
                ports.join(connection, call.port, stream).await
            }
            KeeperRequest::ListServerTools(call) => {
                to.write_u8(ACCEPTED).await?;
                let tools = self.list_server_tools(connection, &call.command, author, to).await;
                message::write(to, &tools).await
            }
            KeeperRequest::CallServer(call) => {
                to.write_u8(ACCEPTED).await?;
                self.call_server(connection, call, author, to).await
            }
        }
    }

    async fn start(&self, connection: &Connection) -> Result<()> {
        // Of a workspace that is not on the host, a briefing knows only what the history does.
        if self.project.workspace().is_none() {
            self.recorder.save_and_lock(connection).await;
        }
        self.ports.list(connection).await.map(drop)
    }

    /// To a sandbox that has the host's present folders, and no restore half done.
    async fn ready_connection(self: &Arc<Self>, wake: bool) -> Result<Connection> {
        self.link.check_folders();
        if wake {
            self.renew_helper().await;
        }
        if !self.caught_up.initialized() {
            let connection = self.link.connection(wake).await?;
            let catch_up = async || {
                self.load_copy(&connection).await?;
                self.finish_restore(&connection).await;
                Ok::<_, Fault>(())
            };
            self.caught_up.get_or_try_init(catch_up).await?;
        }
        let connection = self.link.connection(wake).await?;
        if wake {
            self.await_services(&connection).await;
        }
        Ok(connection)
    }
}

impl KeeperRequest {
    fn is_about_ports(&self) -> bool {
        matches!(self, Self::ExposePort(_) | Self::ClosePort(_) | Self::ListPorts(_) | Self::Tunnel(_))
    }
}

/// Commits to acting, acts, and answers. The work goes on if the caller leaves.
async fn answer<C: Call, F: Future<Output = Answer<C>>>(
    stream: &mut Stream,
    call: C,
    work: impl FnOnce(C) -> F,
) -> io::Result<()> {
    stream.write_u8(ACCEPTED).await?;
    message::write(stream, &work(call).await).await
}

async fn fail(stream: &mut Stream, first_byte: u8, fault: Fault) -> io::Result<()> {
    stream.write_u8(first_byte).await?;
    dsh_sandbox::refuse(stream, fault).await
}
