//! The registries that a command can change, and which names are free in each.

use dsh_base::{Fault, Result, text};
use dsh_data::DataDir;
use dsh_database::Entry;
use dsh_dispatch::Catalog;
use dsh_plugin::{Capability, Origin, Plugin, Registry};
use dsh_project::{Project, ProjectName};
use serde_json::json;

use crate::Operator;

pub struct RegistryScope {
    pub registry: Registry,
    /// None for the plugins of all projects.
    pub project: Option<ProjectName>,
}

impl RegistryScope {
    pub fn installed(data: &DataDir, project: Option<&ProjectName>) -> Self {
        let registry =
            project.map_or_else(|| Registry::installed(data), |name| Registry::of_project(data, name));
        Self { registry, project: project.cloned() }
    }

    pub fn authored(data: &DataDir, project: &ProjectName) -> Self {
        Self { registry: Registry::authored(data, project), project: Some(project.clone()) }
    }

    /// Who gets the plugins that are here.
    pub fn audience(&self) -> String {
        self.project.as_ref().map_or("all projects".to_owned(), |name| format!("the project `{name}` alone"))
    }

    /// The start of a `dsh plugin` command that acts here.
    pub fn command(&self, data: &DataDir, verb: &str, subject: &str) -> String {
        let user = data.user_option();
        let project = self.project.as_ref().map(|name| format!(" -p {name}")).unwrap_or_default();
        format!("dsh{user} plugin {verb} {}{project}", text::shell_word(subject))
    }

    /// Refuses a plugin that would shadow another, or be shadowed. `neighbours` are the others in this registry,
    /// and `author` is a project whose own tool of this name is no clash.
    pub fn admit(
        &self,
        operator: &Operator,
        plugin: &Plugin,
        neighbours: &[&Plugin],
        author: Option<&ProjectName>,
    ) -> Result<()> {
        let data = operator.data();
        Catalog::check_clashes(plugin, neighbours.iter().copied())?;
        let Some(project) = &self.project else {
            return operator.0.catalog.check_authored_clashes(plugin, author);
        };
        let beside = match plugin.origin {
            Origin::Authored => Self::installed(data, Some(project)),
            _ => Self::authored(data, project),
        };
        Self::installed(data, None).check_free(data, plugin)?;
        beside.check_free(data, plugin)
    }

    fn check_free(&self, data: &DataDir, plugin: &Plugin) -> Result<()> {
        for other in self.registry.plugins()? {
            if let Some(name) = plugin.name_shared_with(&other) {
                let owner = match (other.origin, &self.project) {
                    (Origin::Authored, Some(project)) => format!("a tool authored in `{project}`"),
                    _ => format!("the installed plugin `{}`, for {}", other.name(), self.audience()),
                };
                return Err(Fault::conflict(format!(
                    "The name `{name}` belongs to {owner}. Rename one, or run `{}`.",
                    self.command(data, "remove", other.name())
                )));
            }
        }
        Ok(())
    }

    /// Does `work`, with an entry in the trail.
    pub async fn record<T>(
        &self,
        operator: &Operator,
        entry: Entry<'_>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let project = self.project.as_ref().map(|name| Project::open_without_settings(operator.data(), name));
        operator.scope(project.transpose()?)?.effect(Capability::Plugins, entry, work, |_| json!({})).await
    }
}

/// Agents read the trail, so the values of settings stay out of it.
pub fn entry<'a>(action: &'a str, plugin: &'a Plugin) -> Entry<'a> {
    let details = json!({ "digest": plugin.digest(), "from": plugin.provenance, "grants": plugin.grants });
    Entry { action, subject: plugin.name(), details }
}
