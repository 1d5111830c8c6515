//! The MCP front. `rmcp`'s types go no further than this module.

mod transport;

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, SubscriptionFilter,
    Tool, ToolAnnotations,
};
use rmcp::service::{NotificationContext, RequestContext, ServerInitializeError, SubscriptionContext};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::sync::watch;

use tokio_util::task::TaskTracker;

use crate::backend::VIRTUAL_BRIEF;
use crate::dispatch::{Answer, Caller, Host};
use crate::{Fault, Result, lock, plugin, runtime};

use transport::{Cancellations, Watched};

const INSTRUCTIONS: &str = "dsh gives you a persistent Linux sandbox. Files in the working directory and ~ outlast this conversation, as do \
background tasks, sessions and notes. Leave out project_name to use the default project. Start with start_project, \
which briefs you on earlier work; before you finish, save a summary with write_trace. restore_checkpoint undoes a call's changes to files. \
Lines in [brackets] at the end of a reply are from dsh.";

/// Room for the largest file that a tool can write, escaped.
const MAX_REQUEST_BYTES: usize = 128 << 20;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// How often to look for tools that another process has added.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// Background work waits this long, so that it does not slow the handshake.
const WARM_DELAY: Duration = Duration::from_millis(50);

/// How long an exit waits for cancelled commands to be killed.
const FAREWELL: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Replies {
    /// Plain text, for a model to read.
    #[default]
    Text,
    /// One object, as structured content and as text.
    Json,
}

struct Server {
    host: Arc<Host>,
    replies: Replies,
    /// Marked when the tool list has changed.
    changes: watch::Receiver<()>,
    cancellations: Cancellations,
    /// The calls that were cancelled and are still killing their commands.
    cancelling: TaskTracker,
}

/// Serves until standard input closes.
pub async fn serve_stdio(host: Arc<Host>, replies: Replies) -> Result<()> {
    let (changed, changes) = watch::channel(());
    let (cancellations, cancelling) = (Cancellations::default(), TaskTracker::new());
    tokio::spawn(watch_tools(host.clone(), changed));
    let (stdin, stdout) = rmcp::transport::io::stdio_pipes();
    let transport = AsyncRwTransport::new_server(stdin, stdout).with_max_line_length(MAX_REQUEST_BYTES);
    let server = Server {
        host,
        replies,
        changes,
        cancellations: cancellations.clone(),
        cancelling: cancelling.clone(),
    };
    match server.serve(Watched(transport, cancellations)).await {
        Ok(service) => drop(service.waiting().await),
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => return Err(Fault::failed(format!("The MCP handshake failed: {error}."))),
    }
    cancelling.close();
    let _ = tokio::time::timeout(FAREWELL, cancelling.wait()).await;
    Ok(())
}

async fn watch_tools(host: Arc<Host>, changed: watch::Sender<()>) {
    let mut stamp = host.catalog.stamp();
    tokio::time::sleep(WARM_DELAY).await;
    if let Err(fault) = runtime::cache::warm(&host.data).and(host.make_pinned().await) {
        tracing::warn!("{fault}");
    }
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        if std::mem::replace(&mut stamp, host.catalog.stamp()) != stamp {
            changed.send_replace(());
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
            .with_server_info(Implementation::new("dsh", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions(&self.host))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.host.catalog.list().into_iter().map(listed).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let client = context.client_info().map(|client| client.name).unwrap_or_default();
        let caller = Caller { client, stays: true, ..Caller::default() };
        let mut call = std::pin::pin!(self.host.call(
            &request.name,
            request.arguments.unwrap_or_default(),
            caller.clone()
        ));
        let answer = tokio::select! {
            biased;
            answer = &mut call => answer,
            () = context.ct.cancelled() => {
                // A client that merely leaves has cancelled nothing: its commands go on.
                if !self.cancellations.include(&context.id) {
                    return Err(ErrorData::internal_error("The server is exiting.", None));
                }
                caller.cancel.cancel();
                self.cancelling.track_future(call).await
            }
            never = report_progress(&context, &caller) => match never {},
        };
        Ok(result(&answer, self.replies).into())
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let mut changes = self.changes.clone();
        tokio::spawn(async move {
            while changes.changed().await.is_ok() && context.peer.notify_tool_list_changed().await.is_ok() {}
        });
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = self.changes.clone();
        changes.mark_unchanged();
        loop {
            tokio::select! {
                Ok(()) = changes.changed() => drop(subscription.sink().notify_tool_list_changed().await),
                () = subscription.cancelled() => return Ok(()),
            }
        }
    }
}

fn instructions(host: &Host) -> String {
    let backend =
        host.is_virtual().then(|| format!("The default project is virtual, with no Docker. {VIRTUAL_BRIEF}"));
    let parts = [INSTRUCTIONS.to_owned()].into_iter().chain(backend).chain(host.persistence_warnings(None));
    parts.collect::<Vec<_>>().join(" ")
}

async fn report_progress(context: &RequestContext<RoleServer>, caller: &Caller) -> std::convert::Infallible {
    let (Some(token), started) = (context.meta.get_progress_token(), Instant::now()) else {
        return std::future::pending().await;
    };
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let activity = lock(&caller.status).activity.clone().unwrap_or_else(|| "working".to_owned());
        let progress = ProgressNotificationParam::new(token.clone(), started.elapsed().as_secs() as f64);
        let _ = context.peer.notify_progress(progress.with_message(activity)).await;
    }
}

fn listed(tool: plugin::Tool) -> Tool {
    let serde_json::Value::Object(schema) = tool.input_schema else {
        unreachable!("a checked manifest's schemas are objects")
    };
    let hints = ToolAnnotations::new().read_only(tool.read_only).destructive(tool.destructive);
    Tool::new(tool.name, tool.description, schema).with_annotations(hints)
}

/// The tool list as it goes over the wire.
pub fn tool_list(host: &Host) -> serde_json::Value {
    serde_json::json!(host.catalog.list().into_iter().map(listed).collect::<Vec<_>>())
}

fn result(answer: &Answer, replies: Replies) -> CallToolResult {
    let mut result = match replies {
        Replies::Text => CallToolResult::success(vec![ContentBlock::text(answer.text())]),
        Replies::Json => CallToolResult::structured(answer.json()),
    };
    result.content.extend(
        answer.images().map(|(media_type, data)| ContentBlock::image(BASE64.encode(data), media_type)),
    );
    result.is_error = Some(answer.is_error());
    result
}
