//! `config.toml`: settings for all projects.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use dsh_base::{Fault, Result};
use dsh_data::DataDir;
use serde::Deserialize;

use crate::project::{Mount, Scalar};
use crate::retention::{CheckpointPolicy, TrailPolicy};
use crate::security::Security;
use crate::team::{ClusterPolicy, HttpPolicy, QuotaTable, Quotas};
use crate::{BackendKind, Settings};

/// Where development servers usually listen, less the ports of databases that fall among them.
const DEVELOPMENT_PORTS: [RangeInclusive<u16>; 9] = [
    3000..=3099,
    4000..=4299,
    5000..=5199,
    6006..=6006,
    7860..=7869,
    8000..=8085,
    8087..=8122,
    8124..=8528,
    8530..=8999,
];

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    version: Option<u32>,
    backend: Option<BackendKind>,
    /// For new projects.
    pub image: Option<String>,
    reply_after: Option<NonZeroU64>,
    pub reply_size: ReplySize,
    pub(crate) idle_stop: Option<u64>,
    pub(crate) environment: BTreeMap<String, Scalar>,
    pub(crate) mounts: Vec<Mount>,
    pub security: Security,
    pub ports: PortPolicy,
    pub tools: ToolPolicy,
    pub plugins: PluginLimits,
    pub trail: TrailPolicy,
    pub checkpoints: CheckpointPolicy,
    pub http: HttpPolicy,
    quotas: QuotaTable,
    user_quotas: BTreeMap<String, QuotaTable>,
    pub kubernetes: ClusterPolicy,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "ByteSize")]
pub struct ReplySize(usize);

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PortPolicy {
    pub automatic: bool,
    pub bind: IpAddr,
    /// The host ports that a tool may ask for.
    pub allowed: Vec<PortRange>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct PortRange(pub RangeInclusive<u16>);

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolPolicy {
    /// Names of tools or plugins.
    pub disabled: Vec<String>,
    pub authoring: bool,
    /// How many added tools are in the list that clients get.
    pub listed: usize,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginLimits {
    time_limit: Option<NonZeroU64>,
    memory_limit: Option<ByteSize>,
    build_time_limit: Option<NonZeroU64>,
    hook_time_limit: Option<NonZeroU64>,
}

impl Config {
    pub fn load(data: &DataDir) -> Result<Self> {
        let config: Self = crate::load(&data.config())?;
        match Settings::general_problem(&config) {
            Some(problem) => Err(Fault::invalid(format!("{}: {problem}.", data.config().display()))),
            None => Ok(config),
        }
    }

    /// Leaves what is meant for this remote user: no host folder or variable, and only the secrets that name them.
    pub fn keep_what_is_for(&mut self, user: &str) {
        self.environment.clear();
        self.mounts.clear();
        self.security.keep_what_is_for(user);
    }

    /// For new projects, if the operator has chosen one.
    pub fn backend(&self) -> Result<Option<BackendKind>> {
        match std::env::var("DSH_BACKEND").ok().filter(|name| !name.is_empty()) {
            Some(name) => {
                name.parse().map(Some).map_err(|why| Fault::invalid(format!("DSH_BACKEND: {why}.")))
            }
            None => Ok(self.backend),
        }
    }

    pub fn quotas(&self, user: &str) -> Quotas {
        self.user_quotas.get(user).copied().unwrap_or_default().over(self.quotas)
    }

    /// How long a call may keep its client waiting. Many clients give up after a minute.
    pub fn reply_after(&self) -> Duration {
        seconds(self.reply_after, 45)
    }
}

impl ReplySize {
    pub fn bytes(self) -> usize {
        self.0
    }
}

impl Default for ReplySize {
    fn default() -> Self {
        Self(30_000)
    }
}

impl TryFrom<ByteSize> for ReplySize {
    type Error = &'static str;

    fn try_from(ByteSize(bytes): ByteSize) -> Result<Self, Self::Error> {
        (2000..=60_000)
            .contains(&bytes)
            .then_some(Self(bytes as usize))
            .ok_or("a reply may have 2,000 to 60,000 bytes")
    }
}

impl PortPolicy {
    pub fn allows(&self, port: u16) -> bool {
        self.allowed.iter().any(|range| range.0.contains(&port))
    }
}

impl ToolPolicy {
    pub fn is_disabled(&self, plugin: &str, tool: &str) -> bool {
        self.disabled.iter().any(|name| name == plugin || name == tool)
    }
}

impl PluginLimits {
    /// For a plugin's own execution; time spent in capabilities does not count.
    pub fn time(&self) -> Duration {
        seconds(self.time_limit, 30)
    }

    pub fn memory(&self) -> ByteSize {
        self.memory_limit.unwrap_or(ByteSize::mib(512))
    }

    /// For all that one hook does, capabilities included.
    pub fn hook_time(&self) -> Duration {
        seconds(self.hook_time_limit, 60)
    }

    /// For each compiler that runs on a plugin.
    pub fn build_time(&self) -> Duration {
        seconds(self.build_time_limit, 300)
    }
}

/// Capped at a year, so that adding it to a time cannot overflow.
pub(crate) fn seconds(setting: Option<NonZeroU64>, default: u64) -> Duration {
    Duration::from_secs(setting.map_or(default, u64::from).min(365 * 24 * 60 * 60))
}

impl Default for PortPolicy {
    fn default() -> Self {
        Self {
            automatic: true,
            bind: Ipv4Addr::LOCALHOST.into(),
            allowed: DEVELOPMENT_PORTS.map(PortRange).into(),
        }
    }
}

impl Default for ToolPolicy {
    fn default() -> Self {
        Self { disabled: Vec::new(), authoring: true, listed: 20 }
    }
}

impl TryFrom<toml::Value> for PortRange {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first @ 1..), Ok(last)) if first <= last => Ok(Self(first..=last)),
            _ => Err(format!("{value} is not a port such as 8000 or a range such as \"8000-8099\"")),
        }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.0.start();
        let last = self.0.end();
        if first == last { write!(f, "{first}") } else { write!(f, "{first}-{last}") }
    }
}
