//! The gate: the one place that decides what the operator's settings allow, and that words each refusal.
//!
//! It only decides. Whoever asks it acts, and writes the trail.

mod blocked;
mod grants;
pub mod hooks;
mod network;
#[cfg(test)]
mod tests;
#[cfg(test)]
#[path = "../../../tests/harness/unit.rs"]
mod unit;

use dsh_backend::SandboxRecord;
use dsh_base::{Code, Fault, Result};
use dsh_plugin::{Plugin, Tool};
use dsh_project::{Project, ProjectName, TIDYING};
use dsh_settings::{Config, Secrets, Security};
use dsh_shell_syntax::{ParsedScript, program};
pub use grants::Grants;
pub use network::*;

/// How many tools deep calls may go.
const MAX_DEPTH: usize = 4;

/// Whether a tool is offered. `pinned` is the only project in sight, if the server is held to one.
pub fn check_tool(plugin: &Plugin, tool: &Tool, config: &Config, pinned: Option<&ProjectName>) -> Result<()> {
    let why = if config.tools.is_disabled(plugin.name(), &tool.name) {
        "the operator has turned it off"
    } else if tool.authors_tools && check_authoring(config).is_err() {
        "the operator has turned tool authoring off"
    } else if tool.creates_project && pinned.is_some() {
        "this server is held to one project"
    } else {
        return Ok(());
    };
    Err(Fault::denied(format!("The tool `{}` is not available: {why}.", tool.name)))
}

pub fn check_authoring(config: &Config) -> Result<()> {
    require(config.tools.authoring, || Fault::denied("The operator has turned tool authoring off."))
}

pub fn check_depth(depth: usize) -> Result<()> {
    require(depth <= MAX_DEPTH, || Fault::limit(format!("Tools may call tools {MAX_DEPTH} deep.")))
}

/// A project that is out of sight is not admitted to exist.
pub fn check_in_sight(name: &ProjectName, pinned: Option<&ProjectName>) -> Result<()> {
    let Some(only) = pinned.filter(|only| *only != name) else { return Ok(()) };
    Err(Fault::not_found(format!(
        "There is no project `{name}` on this server, only `{only}`. Leave out {}.",
        dsh_plugin::arguments::PROJECT
    )))
}

pub fn check_not_pinned(pinned: Option<&ProjectName>) -> Result<()> {
    pinned.map_or(Ok(()), |only| Err(Fault::denied(format!("This server is held to the project `{only}`."))))
}

/// A tool merges a fork into a parent that is in sight, and never writes to the folder that a project is a copy of.
pub fn check_merge(project: &Project, pinned: Option<&ProjectName>) -> Result<()> {
    require(project.original().is_none(), || {
        Fault::denied(format!(
            "Only the user can merge into their own folder. Tell them that the work is ready for `dsh review {}`.",
            project.name
        ))
    })?;
    check_not_pinned(pinned)
}

pub fn check_command(security: &Security, script: &str) -> Result<()> {
    let Some(rule) = blocked::broken_rule(security, script) else { return Ok(()) };
    Err(Fault::denied(format!(
        "The operator has blocked `{rule}`, so nothing ran. Ask the user if it is needed."
    )))
}

/// Commands must not run in a sandbox that is more open than the operator now believes.
pub fn check_isolation(project: &Project) -> Result<()> {
    let built = SandboxRecord::of(project)?.and_then(|record| record.isolation);
    require(built.is_none_or(|built| built == project.settings.security.isolation()), || {
        Fault::denied(format!(
            "The project's security settings have changed since its container was made, so nothing ran. \
             Ask the user to run `dsh rebuild {}`.",
            project.name
        ))
    })
}

/// Whether a script is held to the quota of stored bytes. One that can only tidy up is not.
pub fn needs_storage(script: &str) -> bool {
    let redirects = script.replace("2>&1", "").replace(">/dev/null", "").contains('>');
    let ParsedScript { commands, is_partial } = ParsedScript::of(script);
    redirects || is_partial || !commands.iter().all(|words| TIDYING.contains(&program(&words[0])))
}

/// Fails for text that was copied from a reply, and would put a mask where the value belongs.
pub fn check_text(secrets: &Secrets, text: &[u8]) -> Result<()> {
    let Some(mask) = secrets.mask.stand_in_within(text) else { return Ok(()) };
    let name = mask.trim_start_matches("[secret ").trim_end_matches(']');
    let message =
        format!("Nothing was done: {mask} is dsh's mask, and files hold the secret's real value there.");
    Err(Fault::invalid(message).with_code(Code::MaskInText, name))
}

pub fn check_has_ports(project: &Project) -> Result<()> {
    let Some(no_programs) = &project.record.backend.no_programs else { return Ok(()) };
    Err(Fault::unsupported(format!(
        "This project's embedded shell has no network, so it has no ports. {}",
        no_programs.advice
    )))
}

/// Whether a tool may close or move the tunnel to this port.
pub fn check_tunnel_change(project: &Project, port: u16) -> Result<()> {
    require(project.settings.ports.iter().all(|fixed| fixed.container.get() != port), || {
        Fault::denied(format!(
            "Port {port} is fixed in the project's settings, which only the operator can change."
        ))
    })
}

/// Whether a tool may ask for this port on the host.
pub fn check_host_port(config: &Config, is_remote_user: bool, wanted: u16) -> Result<()> {
    require(!is_remote_user, || {
        Fault::denied("On this server a port is reached at a URL.").with_code(Code::NoHostPorts, "")
    })?;
    require(config.ports.allows(wanted), || {
        let ranges: Vec<String> = config.ports.allowed.iter().map(ToString::to_string).collect();
        let ranges = if ranges.is_empty() { "none".to_owned() } else { ranges.join(", ") };
        Fault::denied(format!("Host port {wanted} is outside the operator's range ({ranges})."))
            .with_code(Code::HostPortRefused, "")
    })
}

fn require(is_allowed: bool, refusal: impl FnOnce() -> Fault) -> Result<()> {
    if is_allowed { Ok(()) } else { Err(refusal()) }
}
