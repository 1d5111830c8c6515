//! MCP's methods, whatever carries them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use dsh_base::{Code, lock};
use dsh_dispatch::{Answer, Caller, Host};
use dsh_settings::Config;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, RequestId, ServerCapabilities, ServerConfig,
    SubscriptionFilter, Tool, ToolAnnotations,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::elicitation;

const OPENING: &str = "dsh gives you a persistent Linux sandbox.";
const PERSISTENCE: &str = "Its files, background tasks, sessions and notes outlast this conversation.";
const CLOSING: &str = "Lines in [brackets] at the end of a reply are from dsh.";

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// The least time between two reports, however often a plugin has news.
const PROGRESS_GAP: Duration = Duration::from_millis(50);

/// How often to look for tools that another process has added.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Replies {
    /// Plain text, for a model to read.
    #[default]
    Text,
    /// One object, as structured content and as text.
    Json,
}

/// What differs between the transports.
#[async_trait]
pub trait Front: Send + Sync + 'static {
    fn host(&self) -> &Arc<Host>;

    /// `rmcp` ends a request alike whether the client cancelled it or the connection is over. Only the first kills a
    /// command.
    fn was_cancelled(&self, id: &RequestId) -> bool;

    async fn call(&self, tool: &str, arguments: Map<String, Value>, caller: Caller) -> Answer {
        self.host().call(tool, arguments, caller).await
    }
}

/// What all of one user's sessions share.
#[derive(Clone)]
pub struct Shared {
    pub front: Arc<dyn Front>,
    pub replies: Replies,
    /// Marked when the tool list has changed.
    pub changes: watch::Receiver<()>,
    /// The calls that were cancelled and are still killing their commands.
    pub cancelling: TaskTracker,
}

/// One session's.
pub struct Server {
    shared: Shared,
    ended: CancellationToken,
    _ends_when_dropped: DropGuard,
}

impl Shared {
    pub fn new(front: Arc<dyn Front>, replies: Replies) -> Self {
        let (changed, changes) = watch::channel(());
        tokio::spawn(watch_tools(front.host().clone(), changed));
        Self { front, replies, changes, cancelling: TaskTracker::new() }
    }

    pub fn session(&self) -> Server {
        let ended = CancellationToken::new();
        let mut shared = self.clone();
        shared.changes.mark_unchanged();
        Server { shared, _ends_when_dropped: ended.clone().drop_guard(), ended }
    }
}

/// For as long as anyone listens.
async fn watch_tools(host: Arc<Host>, changed: watch::Sender<()>) {
    let mut stamp = host.catalog.stamp();
    while !changed.is_closed() {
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
            .with_instructions(instructions(self.shared.front.host()))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(
            self.shared.front.host().catalog.list().into_iter().map(listed).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let client = context.client_info().map(|client| client.name).unwrap_or_default();
        let caller =
            Caller { client, stays: true, person: elicitation::person(&context), ..Caller::default() };
        let mut call = std::pin::pin!(self.shared.front.call(
            &request.name,
            request.arguments.unwrap_or_default(),
            caller.clone()
        ));
        let answer = tokio::select! {
            biased;
            answer = &mut call => answer,
            () = context.ct.cancelled() => {
                // A client that merely leaves has cancelled nothing: its commands go on.
                if !self.shared.front.was_cancelled(&context.id) {
                    return Err(ErrorData::internal_error("The server is exiting.", None));
                }
                caller.cancel.cancel();
                self.shared.cancelling.track_future(call).await
            }
            never = report_progress(&context, &caller) => match never {},
        };
        if answer.is_unknown_tool {
            return Err(ErrorData::invalid_params(answer.text(), None));
        }
        Ok(result(&answer, self.shared.replies).into())
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let mut changes = self.shared.changes.clone();
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(async move {
            while changes.changed().await.is_ok() && context.peer.notify_tool_list_changed().await.is_ok() {}
        }));
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = self.shared.changes.clone();
        changes.mark_unchanged();
        loop {
            tokio::select! {
                Ok(()) = changes.changed() => drop(subscription.sink().notify_tool_list_changed().await),
                () = subscription.cancelled() => return Ok(()),
            }
        }
    }
}

/// The project comes early, since Codex shows only the first 250 characters.
fn instructions(host: &Host) -> String {
    let config = Config::load(&host.data).unwrap_or_default();
    let advice =
        [Code::WorkBegins, Code::WorkEnds, Code::Undo].map(|code| host.catalog.advice(code, "", &config));
    let parts = [OPENING.to_owned(), host.introduce_project(), PERSISTENCE.to_owned()]
        .into_iter()
        .chain(advice.into_iter().flatten())
        .chain([CLOSING.to_owned()])
        .chain(host.introduce_backend())
        .chain(host.persistence_warnings(None));
    parts.collect::<Vec<_>>().join(" ")
}

async fn report_progress(context: &RequestContext<RoleServer>, caller: &Caller) -> std::convert::Infallible {
    let Some(token) = context.meta.get_progress_token() else { return std::future::pending().await };
    let started = Instant::now();
    let announced = lock(&caller.status).announced.clone();
    loop {
        let _ = tokio::time::timeout(PROGRESS_INTERVAL, announced.notified()).await;
        let activity = lock(&caller.status).activity.clone().unwrap_or_else(|| "working".to_owned());
        let progress =
            ProgressNotificationParam::new(token.clone(), started.elapsed().as_millis() as f64 / 1000.0);
        let _ = context.peer.notify_progress(progress.with_message(activity)).await;
        tokio::time::sleep(PROGRESS_GAP).await;
    }
}

fn listed(tool: dsh_plugin::Tool) -> Tool {
    let Value::Object(schema) = tool.input_schema else {
        unreachable!("a checked manifest's schemas are objects")
    };
    let hints = ToolAnnotations::new().read_only(tool.read_only).destructive(tool.destructive);
    Tool::new(tool.name, tool.description, schema).with_annotations(hints)
}

/// The tool list as it goes over the wire.
pub fn tool_list(host: &Host) -> Value {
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
