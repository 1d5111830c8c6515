//! Getting installed plugins again from where they came.

use std::collections::BTreeMap;

use dsh_base::{Fault, Result};
use dsh_data::DataDir;
use dsh_plugin::download::Address;
use dsh_plugin::{Code, Plugin};
use dsh_project::{Project, ProjectName};
use serde_json::{Value, json};

use super::install::Offer;
use super::place::RegistryScope;
use super::{Fetch, terms};
use crate::Operator;
use crate::console::{say, tell};

#[derive(clap::Args)]
pub struct Update {
    /// An installed plugin [default: every one]
    name: Option<String>,
    /// Only those that are installed for this project alone
    #[arg(short, long)]
    project: Option<ProjectName>,
    /// Do not ask. No plugin gets more than it was granted
    #[arg(short, long)]
    yes: bool,
}

impl Update {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        let mut found = false;
        let mut failed = Vec::new();
        for place in self.places(operator.data())? {
            for old in place.registry.plugins()? {
                if self.name.as_ref().is_some_and(|name| name != old.name()) {
                    continue;
                }
                found = true;
                let project = place.project.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
                let title = format!("{}{project}", old.name());
                if let Err(fault) = self.update(operator, &place, &old, &title).await {
                    tell(format_args!("{title}: {fault}"));
                    failed.push(title);
                }
            }
        }
        match &self.name {
            _ if !failed.is_empty() => Err(Fault::failed(format!("Not updated: {}.", failed.join(", ")))),
            _ if found => Ok(()),
            Some(name) => Err(Fault::not_found(format!("`{name}` is not installed. See `dsh plugin list`."))),
            None => {
                say("No plugin is installed.");
                Ok(())
            }
        }
    }

    fn places(&self, data: &DataDir) -> Result<Vec<RegistryScope>> {
        if let Some(project) = &self.project {
            Project::open_without_settings(data, project)?;
            return Ok(vec![RegistryScope::installed(data, Some(project))]);
        }
        let own =
            Project::names(data).into_iter().map(|project| RegistryScope::installed(data, Some(&project)));
        Ok(std::iter::once(RegistryScope::installed(data, None)).chain(own).collect())
    }

    async fn update(
        &self,
        operator: &Operator,
        place: &RegistryScope,
        old: &Plugin,
        title: &str,
    ) -> Result<()> {
        if let Some(why) = why_it_stays(old) {
            say(format_args!("{title} stays: {why}."));
            return Ok(());
        }
        let fetch = Fetch { name: Some(old.name().to_owned()), sha256: None };
        let mut new = fetch.load(operator, &Address::of_provenance(&old.provenance)?).await?;
        if new.name() != old.name() {
            return Err(Fault::conflict(format!(
                "{} now holds the plugin `{}`. Add that if you want it.",
                old.provenance,
                new.name()
            )));
        }
        terms::carry_over(&mut new, old);
        let changes = changes(old, &new);
        if changes.is_empty() {
            say(format_args!("{title} is unchanged."));
            return Ok(());
        }

        let missing = terms::missing_settings(&new);
        let command = place.command(operator.data(), "add", &old.provenance) + &missing;
        terms::check_hooks(&new, &command)?;
        if !missing.is_empty() {
            let grants = terms::grant_option(&new.grants);
            return Err(Fault::invalid(format!("It has new settings with no default:\n  {command}{grants}")));
        }
        let asked = terms::uncovered(&new.manifest.capabilities, &old.manifest.capabilities);
        let widened = &new.grants | &asked;
        Offer { changes, ..Offer::new(new, place) }.install(operator, self.yes).await?;
        if !asked.is_empty() {
            say(format_args!(
                "It now asks for {}, which an update does not grant. To do so:\n  {command}{}",
                terms::list(&asked),
                terms::grant_option(&widened)
            ));
        }
        Ok(())
    }
}

fn why_it_stays(plugin: &Plugin) -> Option<&'static str> {
    match plugin.code {
        Code::Hosted { .. } => Some("it is an MCP server in the sandbox. Upgrade it there, and add it again"),
        _ if plugin.source.is_some() => Some("it was promoted from an authored tool"),
        _ if plugin.pinned => Some("it is pinned. Add it again to change it"),
        _ => None,
    }
}

fn changes(old: &Plugin, new: &Plugin) -> Vec<String> {
    let before = parts(old);
    let after = parts(new);
    let removed = before.keys().filter(|part| !after.contains_key(*part));
    let present = after.iter().filter_map(|(part, content)| match before.get(part) {
        None => Some(format!("adds {part}")),
        Some(earlier) => (earlier != content).then(|| format!("changes {part}")),
    });
    present.chain(removed.map(|part| format!("drops {part}"))).collect()
}

/// All that a plugin's author decides, by the words for it.
fn parts(plugin: &Plugin) -> BTreeMap<String, Value> {
    let manifest = &plugin.manifest;
    let mut parts = BTreeMap::from([
        ("the code".to_owned(), json!(plugin.digest())),
        ("the description".to_owned(), json!(manifest.description)),
    ]);
    parts.extend(manifest.tools.iter().map(|tool| (format!("the tool {}", tool.name), json!(tool))));
    parts.extend(manifest.hooks.iter().map(|hook| (format!("the hook {}", hook.name()), Value::Null)));
    parts.extend(manifest.settings.iter().map(|(name, each)| (format!("the setting {name}"), json!(each))));
    parts.extend(manifest.capabilities.iter().map(|each| (format!("the request for {each}"), Value::Null)));
    parts
}
