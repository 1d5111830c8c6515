//! What is remembered of tunnels while no keeper runs.

use std::collections::BTreeMap;

use super::Database;
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tunnel {
    pub host_port: u16,
    pub wish: Wish,
}

/// What a tool last asked for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wish {
    Automatic,
    Exposed,
    Closed,
}

const WISHES: [(Wish, &str); 3] =
    [(Wish::Automatic, "automatic"), (Wish::Exposed, "exposed"), (Wish::Closed, "closed")];

impl Database {
    /// By port in the sandbox.
    pub fn tunnels(&self) -> Result<BTreeMap<u16, Tunnel>> {
        let entry = |(port, host_port, wish): (u16, u16, String)| {
            let wish =
                WISHES.iter().find(|(_, name)| *name == wish).map_or(Wish::Automatic, |(wish, _)| *wish);
            (port, Tunnel { host_port, wish })
        };
        let sql = "SELECT port, host_port, wish FROM tunnels";
        self.read(|connection| {
            connection.prepare(sql)?.query_map([], |row| row.try_into().map(entry))?.collect()
        })
    }

    pub fn remember_tunnel(&self, port: u16, tunnel: Tunnel) -> Result<()> {
        let wish = WISHES.iter().find(|(wish, _)| *wish == tunnel.wish).map(|(_, name)| name);
        let sql = "INSERT OR REPLACE INTO tunnels VALUES (?, ?, ?)";
        self.write(|connection| connection.execute(sql, (port, tunnel.host_port, wish))).map(drop)
    }
}
