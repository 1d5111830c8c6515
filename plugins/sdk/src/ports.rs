//! Tunnels from the host to servers in the sandbox. Capability: `ports`.

use crate::{Project, Result, Value, json};

pub use crate::bindings::dsh::plugin::ports::{Port, close, expose, list};

impl Project {
    /// Makes a port reachable from the host, at `host_port` or one that the system picks.
    pub fn expose_port(&self, port: u16, host_port: Option<u16>) -> Result<Port> {
        expose(self, port, host_port)
    }

    /// Closes a port's tunnel.
    pub fn close_port(&self, port: u16) -> Result<()> {
        close(self, port)
    }

    /// All listeners and tunnels.
    pub fn list_ports(&self) -> Result<Vec<Port>> {
        list(self)
    }
}

impl Port {
    /// The port as `list_ports` gives it.
    pub fn to_json(&self) -> Value {
        let mut port = json!({
            "port": self.port,
            "host_port": self.host_port,
            "url": self.url,
            "listening": !self.listeners.is_empty(),
            "addresses": self.listeners,
        });
        if let Some(problem) = &self.problem {
            port["problem"] = json!(problem);
        }
        port
    }
}
