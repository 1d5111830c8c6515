//! Hosted MCP servers. Each is an attached task of the keeper's own, so it outlives those who call it.
//!
//! A server takes one call at a time. That way the changed files are that call's, and stopping the server after a
//! failure costs no other.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dsh_base::{Fault, Result, ids, lock};
use dsh_database::{Author, Cause};
use dsh_hosted::{Reply, Server, ToolList};
use dsh_plugin::Registry;
use dsh_protocol::message;
use dsh_protocol::process::{Kill, Run, Start, Task};
use tokio::io::AsyncReadExt;
use tokio::sync::OwnedMutexGuard;

use crate::changes::Actor;
use crate::link::Connection;
use crate::process::Process;
use crate::requests::{CallServer, ServerCommand};
use crate::socket::Stream;

/// Of the keeper's own tasks, which services are too. An agent's have ids of hex digits.
pub const TASK_PREFIX: &str = "server";

/// A first start may download the server.
const START_PATIENCE: Duration = Duration::from_secs(5 * 60);

/// A server that has served before, and takes longer to list its tools, is started afresh.
const LIST_PATIENCE: Duration = Duration::from_secs(30);

/// By name.
#[derive(Default)]
pub struct Servers(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Slot>>>>);

#[derive(Default)]
struct Slot {
    /// Known before the server is, so that a start which is given up can be ended.
    task: Option<String>,
    running: Option<(ServerCommand, Server)>,
}

/// While it is held, nobody else uses the server, and changes to files are this caller's.
struct Turn {
    slot: OwnedMutexGuard<Slot>,
    cause: Cause,
}

pub fn is_server(task: &Task) -> bool {
    task.id.starts_with(TASK_PREFIX)
}

impl Servers {
    async fn wait_for(&self, name: &str) -> OwnedMutexGuard<Slot> {
        let slot = lock(&self.0).entry(name.to_owned()).or_default().clone();
        slot.lock_owned().await
    }

    /// Those that run and have no call, with their names.
    fn resting(&self) -> Vec<(String, OwnedMutexGuard<Slot>)> {
        let slots = lock(&self.0);
        let free =
            slots.iter().filter_map(|(name, slot)| Some((name.clone(), slot.clone().try_lock_owned().ok()?)));
        free.filter(|(_, slot)| slot.task.is_some()).collect()
    }

    pub async fn stop_resting(&self, connection: &Connection) {
        for (_, mut slot) in self.resting() {
            slot.stop(connection).await;
        }
    }
}

impl Slot {
    /// Returns once its processes are gone.
    async fn stop(&mut self, connection: &Connection) {
        self.running = None;
        if let Some(id) = self.task.clone() {
            // It fails only if the task never began, or went with its helper.
            let _ = connection.call(Kill { id }).await;
        }
        self.task = None;
    }

    /// The server, started if need be, and the tools that it has now. Asking for those also finds out a server that
    /// has died or hung since its last call, while that still costs nothing.
    async fn ready(
        &mut self,
        connection: &Connection,
        command: &ServerCommand,
    ) -> Result<(&Server, ToolList)> {
        if let Some(running) = self.running.take().filter(|(started_by, _)| started_by == command)
            && let Ok(tools) = running.1.tools(LIST_PATIENCE).await
        {
            return Ok((&self.running.insert(running).1, tools));
        }
        self.stop(connection).await;
        let start = Start {
            id: self.task.insert(format!("{TASK_PREFIX}{}", ids::new_id()?)).clone(),
            script: command.script.clone(),
            launch: command.launch.clone(),
            ..Start::default()
        };
        let ((), stream) = connection.open(Run { start }).await?;
        let server = Server::greet(&command.name, stream, START_PATIENCE).await?;
        let tools = server.tools(START_PATIENCE).await?;
        Ok((&self.running.insert((command.clone(), server)).1, tools))
    }
}

impl Process {
    /// From a fresh start, as a later call would find them. The server is not kept, since it may not be agreed to.
    pub(crate) async fn list_server_tools(
        &self,
        connection: &Connection,
        command: &ServerCommand,
        author: Author,
        stream: &mut Stream,
    ) -> Result<ToolList> {
        let slot = self.servers.wait_for(&command.name).await;
        let mut turn = self.begin_turn(connection, slot, command, author).await?;
        turn.slot.stop(connection).await;
        let listed = tokio::select! {
            ready = turn.slot.ready(connection, command) => ready.map(|(_, tools)| tools),
            () = message::closed(stream) => Err(cancelled()),
        };
        turn.slot.stop(connection).await;
        self.recorder.end_stream(connection, &turn.cause).await;
        listed
    }

    pub(crate) async fn call_server(
        &self,
        connection: &Connection,
        call: CallServer,
        author: Author,
        stream: &mut Stream,
    ) -> io::Result<()> {
        message::write(stream, &Ok::<(), Fault>(())).await?;
        let cancel = async {
            // As with a command, the work goes on if its caller merely leaves.
            if stream.read_u8().await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        let reply = self.call_in_turn(connection, call, author, cancel).await;
        message::write(stream, &reply).await
    }

    async fn call_in_turn(
        &self,
        connection: &Connection,
        call: CallServer,
        author: Author,
        cancel: impl Future<Output = ()>,
    ) -> Result<Reply> {
        let mut cancel = pin!(cancel);
        let arguments = serde_json::from_str(&call.arguments)
            .map_err(|error| Fault::invalid(format!("The arguments are not usable: {error}.")))?;
        let slot = tokio::select! {
            slot = self.servers.wait_for(&call.command.name) => slot,
            () = &mut cancel => return Err(cancelled()),
        };
        let mut turn = self.begin_turn(connection, slot, &call.command, author).await?;
        let work = async {
            let (server, tools) = turn.slot.ready(connection, &call.command).await?;
            if ids::digest(tools.canonical().as_bytes()) != call.agreed_tools {
                return Err(self.tools_changed(&call.command));
            }
            server.call(&call.tool, arguments, Duration::from_millis(call.timeout_ms)).await.map_err(
                |fault| {
                    Fault::failed(format!(
                        "{fault}\nThe call may have had effects. The next one starts the server again."
                    ))
                },
            )
        };
        let reply = tokio::select! {
            reply = work => reply,
            () = &mut cancel => Err(cancelled()),
        };
        if reply.is_err() {
            // Otherwise it might go on changing files, in nobody's name.
            turn.slot.stop(connection).await;
        }
        self.recorder.end_stream(connection, &turn.cause).await;
        reply
    }

    async fn begin_turn(
        &self,
        connection: &Connection,
        slot: OwnedMutexGuard<Slot>,
        command: &ServerCommand,
        author: Author,
    ) -> Result<Turn> {
        self.link.follow_private_addresses(command.launch.private_addresses.as_deref()).await?;
        let label = author.root.as_ref().map_or(&command.name, |(_, tool)| tool).clone();
        let cause = Cause::of(author, &label);
        self.recorder.expect(connection, Actor::new(cause.clone())).await;
        Ok(Turn { slot, cause })
    }

    /// Stops the servers whose plugins have been removed.
    pub(crate) async fn stop_removed_servers(&self, connection: &Connection) {
        let registry = Registry::of_project(&self.project.data, &self.project.name);
        for (name, mut slot) in self.servers.resting() {
            if matches!(registry.get(&name), Ok(None)) {
                slot.stop(connection).await;
            }
        }
    }

    fn tools_changed(&self, ServerCommand { name, script, .. }: &ServerCommand) -> Fault {
        let data = &self.project.data;
        let user = data.user_option();
        Fault::conflict(format!(
            "The tools of the server `{name}` have changed since they were agreed to, so none was called. \
             Ask the user to run `dsh{user} plugin add --mcp {name} -p {} -- {script}`.",
            self.project.name
        ))
    }
}

fn cancelled() -> Fault {
    Fault::failed("The call was cancelled.")
}
