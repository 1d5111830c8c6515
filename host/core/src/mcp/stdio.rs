//! MCP on standard input and output.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::model::{ClientJsonRpcMessage, ClientNotification, RequestId, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleServer, ServiceExt};

use super::server::{Front, Replies, Shared};
use crate::dispatch::Host;
use crate::{Fault, Result, lock, runtime};

/// Room for the largest file that a tool can write, escaped.
const MAX_REQUEST_BYTES: usize = 128 << 20;

/// A call looks for its id at once, so only the latest cancellations matter.
const REMEMBERED: usize = 1024;

/// Background work waits this long, so that it does not slow the handshake.
const WARM_DELAY: Duration = Duration::from_millis(50);

/// How long an exit waits for cancelled commands to be killed.
const FAREWELL: Duration = Duration::from_secs(3);

struct Stdio {
    host: Arc<Host>,
    cancelled: Mutex<VecDeque<RequestId>>,
}

/// A transport whose cancellations are noted before `rmcp` acts on them.
struct Watched<T>(T, Arc<Stdio>);

/// Serves until standard input closes.
pub async fn serve_stdio(host: Arc<Host>, replies: Replies) -> Result<()> {
    let front = Arc::new(Stdio { host: host.clone(), cancelled: Mutex::default() });
    let shared = Shared::new(front.clone(), replies);
    tokio::spawn(async move {
        tokio::time::sleep(WARM_DELAY).await;
        if let Err(fault) = runtime::cache::warm(&host.data).and(host.make_pinned().await) {
            tracing::warn!("{fault}");
        }
    });
    let (stdin, stdout) = rmcp::transport::io::stdio_pipes();
    let transport = AsyncRwTransport::new_server(stdin, stdout).with_max_line_length(MAX_REQUEST_BYTES);
    match shared.session().serve(Watched(transport, front)).await {
        Ok(service) => drop(service.waiting().await),
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => return Err(Fault::failed(format!("The MCP handshake failed: {error}."))),
    }
    shared.cancelling.close();
    let _ = tokio::time::timeout(FAREWELL, shared.cancelling.wait()).await;
    Ok(())
}

impl Front for Stdio {
    fn host(&self) -> &Arc<Host> {
        &self.host
    }

    fn was_cancelled(&self, id: &RequestId) -> bool {
        lock(&self.cancelled).contains(id)
    }
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Watched<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let message = self.0.receive().await?;
        if let ClientJsonRpcMessage::Notification(message) = &message
            && let ClientNotification::CancelledNotification(cancelled) = &message.notification
        {
            let mut ids = lock(&self.1.cancelled);
            ids.truncate(REMEMBERED);
            cancelled.params.request_id.iter().for_each(|id| ids.push_front(id.clone()));
        }
        Some(message)
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.0.close()
    }
}
