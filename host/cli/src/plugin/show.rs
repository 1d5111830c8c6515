//! Looking at plugins.

use std::collections::BTreeMap;
use std::sync::Arc;

use dsh_base::{FaultKind, Result};
use dsh_data::DataDir;
use dsh_plugin::download::Address;
use dsh_plugin::{Code, Origin, Plugin, Registry};
use dsh_project::{Project, ProjectName};
use serde_json::{Value, json};

pub(super) use super::describe::describe;
use super::describe::line;
use super::place::RegistryScope;
use super::{Fetch, Named};
use crate::Operator;
use crate::console::{self, say};

#[derive(clap::Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    plugin: Named,
    /// Show this version [default: the one in use]
    #[arg(long)]
    version: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self, data: &DataDir) -> Result<()> {
        let global = [Plugin::built_in(), &Registry::installed(data).plugins()?].concat();
        let mut all: Vec<(Arc<Plugin>, Option<ProjectName>)> =
            global.into_iter().map(|plugin| (plugin, None)).collect();
        for project in Project::names(data) {
            for registry in [Registry::of_project(data, &project), Registry::authored(data, &project)] {
                all.extend(registry.plugins()?.into_iter().map(|plugin| (plugin, Some(project.clone()))));
            }
        }
        if self.json {
            let entry = |(plugin, project): &(Arc<Plugin>, Option<ProjectName>)| {
                let mut fields = fields(plugin);
                fields["tools"] = json!(tool_names(plugin));
                fields["project"] = json!(project.as_ref().map(ProjectName::as_str));
                fields
            };
            console::say_json(&all.iter().map(entry).collect());
            return Ok(());
        }
        let row = |(plugin, project): &(Arc<Plugin>, Option<ProjectName>)| {
            let origin = project.as_ref().map_or_else(
                || plugin.origin.to_string(),
                |project| format!("{} in {project}", plugin.origin),
            );
            let version =
                if plugin.origin == Origin::BuiltIn { String::new() } else { plugin.number.to_string() };
            let hooks = plugin.manifest.hooks.iter().map(|hook| format!("({})", hook.name()));
            let tools: Vec<String> = tool_names(plugin).into_iter().map(str::to_owned).chain(hooks).collect();
            vec![plugin.name().to_owned(), origin, version, tools.join(" ")]
        };
        let heading = ["PLUGIN", "ORIGIN", "VERSION", "TOOLS"].map(str::to_owned).to_vec();
        console::table(&std::iter::once(heading).chain(all.iter().map(row)).collect::<Vec<_>>());
        Ok(())
    }
}

impl Inspect {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        let name = &self.plugin.name;
        let built_in = Plugin::built_in().iter().find(|plugin| plugin.name() == name);
        let place = self.plugin.locate(operator.data());
        let (plugin, versions) = match (&place, built_in) {
            (Ok(RegistryScope { registry, .. }), _) => {
                let kept: Vec<u32> = registry.versions(name)?.iter().map(|plugin| plugin.number).collect();
                let number =
                    self.version.or(registry.get(name)?.map(|plugin| plugin.number)).or(kept.last().copied());
                (registry.version(name, number.unwrap_or_default())?, kept)
            }
            (_, Some(plugin)) => (Plugin::clone(plugin), Vec::new()),
            (Err(fault), _)
                if fault.kind == FaultKind::NotFound
                    && (name.contains(['/', '.']) || std::path::Path::new(name).exists()) =>
            {
                (Fetch::default().load(operator, &Address::parse(name)?).await?, Vec::new())
            }
            (Err(fault), _) => return Err(fault.clone()),
        };
        let source = plugin.source.as_ref().map(|source| plugin.text(source)).transpose()?;
        if self.json {
            let mut fields = fields(&plugin);
            let project = place.as_ref().ok().and_then(|place| place.project.as_ref());
            fields["project"] = json!(project.map(ProjectName::as_str));
            fields["versions"] = json!(versions);
            fields["source"] = json!(source);
            console::say_json(&fields);
            return Ok(());
        }
        describe(&plugin);
        if let Ok(place) = &place {
            line("For", &place.audience());
            line("Version", &format!("{} of {versions:?}", plugin.number));
        }
        source.iter().for_each(|source| say(format_args!("\n{source}")));
        Ok(())
    }
}

fn tool_names(plugin: &Plugin) -> Vec<&str> {
    plugin.manifest.tools.iter().map(|tool| tool.name.as_str()).collect()
}

fn fields(plugin: &Plugin) -> Value {
    let settings: BTreeMap<String, String> = plugin.effective_settings().into_iter().collect();
    let command = if let Code::Hosted { command, .. } = &plugin.code { Some(command) } else { None };
    json!({
        "name": plugin.name(),
        "description": plugin.manifest.description,
        "origin": plugin.origin.to_string(),
        "version": (plugin.number > 0).then_some(plugin.number),
        "from": plugin.provenance,
        "pinned": plugin.pinned,
        "command": command,
        "digest": plugin.digest(),
        "capabilities": plugin.manifest.capabilities,
        "grants": if plugin.origin == Origin::Authored { &plugin.manifest.capabilities } else { &plugin.grants },
        "settings": settings,
        "hooks": plugin.manifest.hooks,
        "tools": plugin.manifest.tools,
    })
}
