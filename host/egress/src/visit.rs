//! One request or connection to one host: the settings as they are now, and its entries in the trail.

use std::fmt;
use std::sync::Arc;

use dsh_base::{Fault, Result};
use dsh_database::{Author, Database, Entry, Intent};
use dsh_project::Project;
use dsh_settings::{Allowance, Network, Security};
use http::uri::Authority;
use serde_json::{Value, json};

use crate::Session;

#[derive(Clone, PartialEq)]
pub struct Target {
    /// From [`Network::host`].
    pub host: String,
    pub port: u16,
}

pub struct Visit {
    pub session: Arc<Session>,
    pub project: Project,
    pub target: Target,
    database: Database,
}

impl Target {
    pub fn parse(authority: &Authority, usual_port: Option<u16>) -> Option<Self> {
        Some(Self { host: Network::host(authority.host())?, port: authority.port_u16().or(usual_port)? })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Visit {
    /// Fails unless the project may reach the host.
    pub fn begin(session: Arc<Session>, target: Target) -> Result<Self> {
        let project = session.project.reopen()?;
        let database = session.database.clone().masking(&project.secrets.mask);
        let visit = Self { session, project, target, database };
        let Target { host, port } = &visit.target;
        match dsh_gate::check_destination(visit.security(), host, *port) {
            Ok(()) => Ok(visit),
            Err(fault) => Err(visit.refuse(fault, Some(Allowance::of_host(host.clone())))),
        }
    }

    pub fn security(&self) -> &Security {
        &self.project.settings.security
    }

    pub fn intend(&self, action: &str, details: Value) -> Result<Intent> {
        self.database.intend(&self.author(), Entry { action, subject: &self.target.to_string(), details })
    }

    /// Records a refusal, with what would lift it. Returns what the client is to be told.
    pub fn refuse(&self, mut fault: Fault, allowance: Option<Allowance>) -> Fault {
        if let Some(allowance) = &allowance {
            let data = &self.project.data;
            let user = data.user_option();
            fault.message += &format!(" `dsh allow {} {allowance}{user}` does that.", self.project.name);
        }
        let details = json!({ "error": fault.message, "allowance": allowance });
        let entry = Entry { action: "network.refuse", subject: &self.target.to_string(), details };
        self.tell(&fault);
        self.database.observe(&self.author(), entry, true).err().unwrap_or(fault)
    }

    /// In the agent's next reply, since most programs show nothing of a proxy's answer.
    pub fn tell(&self, fault: &Fault) {
        let _ = self.database.post_notice(&format!("network:{}", self.target.host), &fault.message);
    }

    fn author(&self) -> Author {
        Author { user: self.project.record.owner.clone(), client: "sandbox".to_owned(), ..Author::default() }
    }
}
