//! Tells a call that the client cancelled from one that it merely left behind. `rmcp` ends both the
//! same way, but only the first should kill a command.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ClientNotification, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;

use crate::lock;

/// A call looks for its id at once, so only the latest matter.
const REMEMBERED: usize = 1024;

/// The requests that the client has cancelled.
#[derive(Clone, Default)]
pub struct Cancellations(Arc<Mutex<VecDeque<RequestId>>>);

/// A transport whose cancellations are noted before `rmcp` acts on them.
pub struct Watched<T>(pub T, pub Cancellations);

impl Cancellations {
    pub fn include(&self, id: &RequestId) -> bool {
        lock(&self.0).contains(id)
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
            let mut ids = lock(&self.1.0);
            ids.truncate(REMEMBERED);
            cancelled.params.request_id.iter().for_each(|id| ids.push_front(id.clone()));
        }
        Some(message)
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.0.close()
    }
}
