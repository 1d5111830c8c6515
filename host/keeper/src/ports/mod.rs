//! Which of the sandbox's ports have tunnels, and where.

mod address;
mod gateway;
mod tunnel;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use dsh_base::{Code, Fault, Result};
use dsh_database::{Database, Exposure, Tunnel};
use dsh_project::Project;
use dsh_protocol::message;
use dsh_protocol::sandbox::{Connect, Listeners};
use dsh_settings::{Config, FixedPort};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::link::{Connection, Link};
use crate::requests::Port;
use crate::socket::Stream;
pub use gateway::Gateway;
use tunnel::{BUFFER, Open, accept};

const MAX_TUNNELS: usize = 64;
const MAX_LISTENERS: usize = 256;

/// Across all tunnels. Further connections wait their turn.
const MAX_CONNECTIONS: usize = 1024;

pub struct Ports {
    project: Project,
    database: Database,
    link: Arc<Link>,
    connections: Arc<Semaphore>,
    state: Mutex<PortTable>,
}

/// All by port in the sandbox.
#[derive(Default)]
struct PortTable {
    listeners: Vec<SocketAddr>,
    open: BTreeMap<u16, Open>,
    remembered: BTreeMap<u16, Tunnel>,
    problems: BTreeMap<u16, String>,
    /// Whether the helper has reported to this keeper yet.
    informed: bool,
    settings_edited: [Option<SystemTime>; 2],
}

/// The operator's settings as they are now.
struct Policy {
    project: Project,
    config: Config,
    fixed: BTreeMap<u16, u16>,
}

impl Ports {
    pub fn new(project: Project, database: Database, link: Arc<Link>) -> Result<Self> {
        let state = Mutex::new(PortTable { remembered: database.tunnels()?, ..PortTable::default() });
        Ok(Self { project, database, link, connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)), state })
    }

    /// Opens and closes tunnels to suit these listeners, and leaves word of the new ones.
    pub async fn update(&self, mut listeners: Vec<SocketAddr>) -> Result<()> {
        let policy = self.policy()?;
        let state = &mut *self.state.lock().await;
        if self.link.closing.is_cancelled() {
            return Ok(());
        }
        listeners.truncate(MAX_LISTENERS);
        let before = state.listening();
        let remembered_before = state.remembered.clone();
        state.listeners = listeners;
        let listening = state.listening();

        for (&port, &tunnel) in &remembered_before {
            if tunnel.exposure == Exposure::Closed && !listening.contains(&port) {
                self.remember(state, port, Tunnel { exposure: Exposure::Automatic, ..tunnel })?;
            }
        }
        let mut wanted: BTreeSet<u16> = policy.fixed.keys().copied().collect();
        wanted.extend(state.remembered.keys().filter(|port| state.exposure(**port) == Exposure::Exposed));
        wanted.extend(
            listening
                .iter()
                .filter(|port| policy.config.ports.automatic && state.exposure(**port) != Exposure::Closed),
        );
        let is_stale = |port: &u16, open: &mut Open| {
            let is_in_place = match policy.fixed.get(port) {
                Some(fixed) => open.host_port() == Some(*fixed),
                None => open.listener.is_none() == self.project.data.is_remote(),
            };
            !wanted.contains(port)
                || !is_in_place
                || open.address().is_some_and(|address| address.ip() != policy.config.ports.bind)
        };
        for (_, stale) in state.open.extract_if(.., is_stale).collect::<Vec<_>>() {
            stale.stop_accepting().await;
        }
        state.problems.clear();
        let mut missing: Vec<u16> =
            wanted.into_iter().filter(|port| !state.open.contains_key(port)).collect();
        // If there is not room for all, those that someone asked for come first.
        missing.sort_by_key(|port| state.exposure(*port) != Exposure::Exposed);
        for port in missing {
            if let Err(fault) = self.open(state, &policy, port, policy.fixed.get(&port).copied()).await {
                state.problems.insert(port, fault.message);
            }
        }

        for port in before.difference(&listening) {
            self.withdraw_notice(*port)?;
        }
        for &port in listening.difference(&before) {
            // A new keeper does not repeat what its predecessor has said.
            let unchanged = remembered_before.contains_key(&port)
                && remembered_before.get(&port) == state.remembered.get(&port);
            if state.informed || !unchanged {
                let Port { url, problem, .. } = state.describe(&self.project, port);
                let reach = url.map(|url| format!("on the user's machine it is {url}")).or(problem);
                self.withdraw_notice(port)?;
                match reach {
                    Some(reach) => self
                        .database
                        .post_notice(&notice_key(port), &format!("Port {port} is listening; {reach}"))?,
                    None => self
                        .database
                        .post_notice(&unexposed_key(port), &format!("Port {port} is listening."))?,
                }
            }
        }
        state.informed = true;
        Ok(())
    }

    /// Follows an edit of either settings file.
    pub async fn follow_settings(&self) -> Result<()> {
        let edited = [self.project.data.config(), self.project.settings_path()]
            .map(|path| path.metadata().and_then(|file| file.modified()).ok());
        let mut state = self.state.lock().await;
        if !state.informed || std::mem::replace(&mut state.settings_edited, edited) == edited {
            return Ok(());
        }
        let listeners = state.listeners.clone();
        drop(state);
        self.update(listeners).await
    }

    pub async fn list(&self, connection: &Connection) -> Result<Vec<Port>> {
        self.update(connection.call(Listeners {}).await?).await?;
        let state = self.state.lock().await;
        let ports: BTreeSet<u16> = state
            .listening()
            .into_iter()
            .chain(state.open.keys().chain(state.problems.keys()).copied())
            .collect();
        Ok(ports.into_iter().map(|port| state.describe(&self.project, port)).collect())
    }

    pub fn has_connections(&self) -> bool {
        self.connections.available_permits() < MAX_CONNECTIONS
    }

    /// For a caller, who then needs no notice of them.
    pub async fn tell(&self, connection: &Connection) -> Result<Vec<Port>> {
        let ports = self.list(connection).await?;
        ports.iter().try_for_each(|each| self.withdraw_notice(each.port)).map(|()| ports)
    }

    pub async fn expose(&self, connection: &Connection, port: u16, host_port: Option<u16>) -> Result<Port> {
        self.update(connection.call(Listeners {}).await?).await?;
        let policy = self.policy()?;
        let state = &mut *self.state.lock().await;
        let fixed = policy.fixed.get(&port).copied();
        let present = state.open.get(&port).and_then(Open::host_port);
        match host_port.filter(|wanted| Some(*wanted) != present && Some(*wanted) != fixed) {
            _ if port == 0 => return Err(Fault::invalid("Ports go from 1 to 65535.")),
            Some(wanted) => {
                dsh_gate::check_tunnel_change(&policy.project, port)?;
                dsh_gate::check_host_port(&policy.config, self.project.data.is_remote(), wanted)?;
                self.open(state, &policy, port, Some(wanted)).await?;
            }
            None if state.open.contains_key(&port) => {}
            None => self.open(state, &policy, port, fixed).await?,
        }
        let described = state.describe(&self.project, port);
        if fixed.is_none() {
            let host_port = described.host_port.unwrap_or_default();
            self.remember(state, port, Tunnel { host_port, exposure: Exposure::Exposed })?;
        }
        self.withdraw_notice(port)?;
        Ok(described)
    }

    pub async fn close(&self, port: u16) -> Result<()> {
        dsh_gate::check_tunnel_change(&self.project.reopen()?, port)?;
        let state = &mut *self.state.lock().await;
        let open = state.open.remove(&port).ok_or_else(|| not_exposed(port))?;
        let host_port = open.host_port().unwrap_or_default();
        open.hang_up.cancel();
        open.stop_accepting().await;
        self.remember(state, port, Tunnel { host_port, exposure: Exposure::Closed })?;
        self.withdraw_notice(port)
    }

    /// Answers the HTTP server, and then carries its connection.
    pub async fn join(&self, connection: &Connection, port: u16, mut client: Stream) -> io::Result<()> {
        let connect = async {
            let find = async || Some(self.state.lock().await.open.get(&port)?.hang_up.clone());
            // A new keeper has not heard of the listeners yet.
            if find().await.is_none() {
                self.list(connection).await?;
            }
            let hang_up = find().await.ok_or_else(|| not_exposed(port))?;
            Ok::<_, Fault>((hang_up, connection.open(Connect { port }).await?.1))
        };
        let _turn = self.connections.acquire().await;
        let connected = connect.await;
        message::write(&mut client, &connected.as_ref().map(drop)).await?;
        let Ok((hang_up, mut channel)) = connected else { return Ok(()) };
        hang_up
            .run_until_cancelled(tokio::io::copy_bidirectional_with_sizes(
                &mut client,
                &mut channel,
                BUFFER,
                BUFFER,
            ))
            .await;
        Ok(())
    }

    pub async fn close_all(&self) {
        let state = &mut *self.state.lock().await;
        for port in state.listening() {
            let _ = self.withdraw_notice(port);
        }
        for open in std::mem::take(&mut state.open).into_values() {
            open.stop_accepting().await;
        }
    }

    fn withdraw_notice(&self, port: u16) -> Result<()> {
        [notice_key(port), unexposed_key(port)].iter().try_for_each(|key| self.database.withdraw_notice(key))
    }

    fn policy(&self) -> Result<Policy> {
        let project = self.project.reopen()?;
        let fixed =
            project.settings.ports.iter().map(|FixedPort { host, container }| (container.get(), host.get()));
        Ok(Policy { config: Config::load(&project.data)?, fixed: fixed.collect(), project })
    }

    fn remember(&self, state: &mut PortTable, port: u16, tunnel: Tunnel) -> Result<()> {
        if state.remembered.insert(port, tunnel) == Some(tunnel) {
            Ok(())
        } else {
            self.database.remember_tunnel(port, tunnel)
        }
    }

    /// At `host_port`, if one is given. A tunnel that the port has already stays if this fails.
    async fn open(
        &self,
        state: &mut PortTable,
        policy: &Policy,
        port: u16,
        host_port: Option<u16>,
    ) -> Result<()> {
        if state.open.len() >= MAX_TUNNELS
            && !state.open.contains_key(&port)
            && !policy.fixed.contains_key(&port)
        {
            return Err(Fault::limit(format!(
                "{MAX_TUNNELS} ports are exposed, which is the limit. Close some."
            )));
        }
        let hang_up = CancellationToken::new();
        if self.project.data.is_remote() && host_port.is_none() {
            state.open.insert(port, Open { listener: None, hang_up });
            return self.remember(state, port, Tunnel { host_port: 0, exposure: state.exposure(port) });
        }
        let last_time = state.remembered.get(&port).map(|tunnel| tunnel.host_port).filter(|it| *it != 0);
        let bound = match host_port {
            Some(wanted) => TcpListener::bind((policy.config.ports.bind, wanted)).await,
            None => address::listen_near(&policy.config.ports, port, last_time).await,
        };
        let (address, listener) =
            bound.and_then(|listener| Ok((listener.local_addr()?, listener))).map_err(|error| {
                let host_port = host_port.unwrap_or_default();
                let ours = state.open.iter().find(|(_, open)| open.host_port() == Some(host_port));
                let holder = ours
                    .map_or("another program".to_owned(), |(other, _)| format!("the tunnel to port {other}"));
                match error.kind() {
                    io::ErrorKind::AddrInUse => Fault::conflict(format!(
                        "Host port {host_port} is taken by {holder}. Choose another."
                    )),
                    _ => Fault::io(
                        format!("Cannot listen on {}:{host_port}", policy.config.ports.bind),
                        &error,
                    ),
                }
            })?;

        let accepting = tokio::spawn(accept(
            listener,
            port,
            self.link.clone(),
            self.connections.clone(),
            hang_up.clone(),
        ));
        if let Some(replaced) =
            state.open.insert(port, Open { listener: Some((address, accepting)), hang_up })
        {
            replaced.stop_accepting().await;
        }
        state.problems.remove(&port);
        self.remember(state, port, Tunnel { host_port: address.port(), exposure: state.exposure(port) })
    }
}

impl PortTable {
    fn listening(&self) -> BTreeSet<u16> {
        self.listeners.iter().map(SocketAddr::port).collect()
    }

    fn exposure(&self, port: u16) -> Exposure {
        self.remembered.get(&port).map_or(Exposure::Automatic, |tunnel| tunnel.exposure)
    }

    fn describe(&self, project: &Project, port: u16) -> Port {
        let address = self.open.get(&port).and_then(Open::address);
        Port {
            port,
            listeners: self
                .listeners
                .iter()
                .filter(|each| each.port() == port)
                .map(|each| each.ip().to_string())
                .collect(),
            host_port: address.map(|address| address.port()),
            url: match address {
                Some(address) => Some(address::url(address, port)),
                None => self.open.contains_key(&port).then(|| Gateway::url_of(project, port)),
            },
            problem: self.problems.get(&port).cloned(),
        }
    }
}

fn notice_key(port: u16) -> String {
    format!("port:{port}")
}

fn unexposed_key(port: u16) -> String {
    format!("{}:{port}", Code::PortNotExposed.name())
}

fn not_exposed(port: u16) -> Fault {
    Fault::not_found(format!("Port {port} is not exposed."))
}
