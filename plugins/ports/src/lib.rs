//! The `ports` plugin: tunnels from the host to servers in the sandbox.

use dsh_sdk::ports::Port;
use dsh_sdk::{Project, Reply, Result, Value, json};
use serde::Deserialize;

dsh_sdk::plugin!("../plugin.json", {
    "expose_port" => expose_port,
    "list_ports" => list_ports,
    "close_port" => close_port,
});

#[derive(Deserialize)]
struct Target {
    port: u16,
    host_port: Option<u16>,
}

fn expose_port(args: Target, project: &Project) -> Result<Reply> {
    let port = project.expose_port(args.port, args.host_port)?;
    Ok(Reply::new(describe(&port), port.to_json()))
}

fn list_ports(_: Value, project: &Project) -> Result<Reply> {
    let ports = project.list_ports()?;
    let lines: Vec<String> = ports.iter().map(describe).collect();
    let text = if lines.is_empty() { "Nothing is listening.".to_owned() } else { lines.join("\n") };
    Ok(Reply::new(text, json!({ "ports": ports.iter().map(Port::to_json).collect::<Value>() })))
}

fn close_port(args: Target, project: &Project) -> Result<Reply> {
    project.close_port(args.port)?;
    Ok(Reply::new("Closed.", json!({ "port": args.port, "closed": true })))
}

fn describe(port: &Port) -> String {
    let tunnel = port.url.as_deref().or(port.problem.as_deref()).unwrap_or("not exposed");
    let listeners = match &port.listeners[..] {
        [] => "nothing is listening yet".to_owned(),
        addresses => format!("listening on {}", addresses.join(", ")),
    };
    format!("{}: {tunnel} ({listeners})", port.port)
}
