//! `dsh plugin add --mcp`: offering the tools of an MCP server that runs in a project's sandbox.

use std::collections::BTreeSet;
use std::sync::Arc;

use dsh_base::{Fault, Result, text};
use dsh_capability::HostedServer;
use dsh_dispatch::Host;
use dsh_hosted::ToolList;
use dsh_import::chuk;
use dsh_plugin::{Capability, Code, Manifest, Plugin, Tool};
use dsh_project::ProjectName;

use super::install::Offer;
use super::place::RegistryScope;
use crate::Operator;
use crate::console::{self, confirm, say};

/// These two are what a manifest allows.
const MAX_TOOLS: usize = 256;
const MAX_DESCRIPTION_BYTES: usize = 2000;

const MAX_COMMAND_BYTES: usize = 8 << 10;

pub async fn add(
    host: &Arc<Host>,
    name: &str,
    project: &ProjectName,
    command: Vec<String>,
    yes: bool,
) -> Result<()> {
    Manifest::check_name("plugin", name)?;
    let server = HostedServer { name, command: &command };
    if !(1..=MAX_COMMAND_BYTES).contains(&server.script().len()) {
        return Err(Fault::invalid("Give the server's command after `--`, in at most 8 KiB."));
    }
    let operator = Operator(host.clone());
    let listed = operator.enter(project).await?.list_hosted_tools(&server).await?;
    let place = RegistryScope::installed(operator.data(), Some(project));
    Offer::new(plugin_of(&server, &listed)?, &place).install(&operator, yes).await
}

/// For a new project. A server that does not start may only need installing, so it costs neither the project nor the
/// other servers.
pub async fn add_from_preset(host: &Arc<Host>, project: &ProjectName, servers: Vec<chuk::Server>, yes: bool) {
    for chuk::Server { name, command } in servers {
        let script = HostedServer { name: &name, command: &command }.script();
        let add = async {
            // Unlike one that was typed, this command may never have been read.
            say(format_args!("The preset's server {name} is: {script}"));
            confirm("Start it in the sandbox, to list its tools?", yes)?;
            add(host, &name, project, command, yes).await
        };
        if let Err(fault) = add.await {
            let again =
                RegistryScope::installed(&host.data, Some(project)).command(&host.data, "add --mcp", &name);
            console::warn(format_args!("{name} was not added. {fault}\nTo try again: {again} -- {script}"));
        }
    }
}

fn plugin_of(server: &HostedServer<'_>, listed: &ToolList) -> Result<Plugin> {
    let name = server.name;
    let tools = usable_tools(name, listed);
    if tools.is_empty() {
        return Err(Fault::invalid(format!("The server `{name}` has no tool that dsh can offer.")));
    }
    let capabilities = BTreeSet::from([Capability::Process, Capability::Files]);
    let manifest = Manifest::new(name, "", capabilities.clone(), tools)?;
    let code = |digest| Code::Hosted { digest, command: server.command.to_vec() };
    let mut plugin = Plugin::with_content(manifest, listed.canonical().as_bytes(), code);
    plugin.grants = capabilities;
    plugin.provenance = server.script();
    Ok(plugin)
}

/// One tool that clients could not take must not cost the others.
fn usable_tools(server: &str, listed: &ToolList) -> Vec<Tool> {
    let mut tools = Vec::<Tool>::new();
    for own in &listed.0 {
        let description = Some(own.description.trim()).filter(|text| !text.is_empty()).unwrap_or(&own.name);
        let tool = Tool {
            name: format!("{server}_{}", own.name),
            description: description[..description.floor_char_boundary(MAX_DESCRIPTION_BYTES)].to_owned(),
            input_schema: own.input_schema(),
            read_only: own.read_only,
            destructive: own.destructive,
            ..Tool::default()
        };
        let objection = if tools.len() == MAX_TOOLS {
            Some(format!("A plugin has at most {MAX_TOOLS} tools."))
        } else if tools.iter().any(|other| other.name == tool.name) {
            Some("It is listed twice.".to_owned())
        } else {
            Manifest::new(server, "", BTreeSet::new(), vec![tool.clone()]).err().map(|fault| fault.message)
        };
        match objection {
            Some(why) => console::warn(format_args!("{} is left out. {why}", text::glimpse(&own.name))),
            None => tools.push(tool),
        }
    }
    tools
}
