//! Which names a new plugin may not take, since it would shadow another or be shadowed.

use dsh_base::{Fault, Result};
use dsh_data::DataDir;
use dsh_plugin::{Origin, Plugin, Registry};
use dsh_project::{Project, ProjectName};

use crate::Catalog;

impl Catalog {
    /// Refuses a plugin whose name or tools belong to a built-in, or to one of `others`.
    pub fn check_clashes<'a>(plugin: &Plugin, others: impl IntoIterator<Item = &'a Plugin>) -> Result<()> {
        for other in Plugin::built_in().iter().map(|plugin| &**plugin).chain(others) {
            let Some(name) = plugin.name_shared_with(other) else { continue };
            let owner = match other.origin {
                Origin::Authored => "an authored tool".to_owned(),
                origin => format!("the {origin} plugin `{}`", other.name()),
            };
            return Err(Fault::conflict(format!("The name `{name}` belongs to {owner}. Choose another.")));
        }
        Ok(())
    }

    /// The same for each project's own tools and plugins, which a plugin for all projects would shadow. `except` is the
    /// project whose authored tool it takes the place of.
    pub fn check_authored_clashes(&self, plugin: &Plugin, except: Option<&ProjectName>) -> Result<()> {
        for data in self.data.everyone() {
            let except = except.filter(|_| data.user() == self.data.user());
            for project in &Project::names(&data) {
                let authored = (Some(project) != except).then(|| Registry::authored(&data, project));
                for registry in authored.into_iter().chain([Registry::of_project(&data, project)]) {
                    for other in self.read(&registry)?.iter() {
                        check_project_clash(plugin, other, &data, project)?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn check_project_clash(plugin: &Plugin, other: &Plugin, data: &DataDir, project: &ProjectName) -> Result<()> {
    let Some(name) = plugin.name_shared_with(other) else { return Ok(()) };
    let owner =
        if other.origin == Origin::Authored { "a tool authored in" } else { "a plugin installed for" };
    let user = data.user_option();
    Err(Fault::conflict(format!(
        "The name `{name}` belongs to {owner} `{project}`. Rename one, or run `dsh{user} plugin remove {} -p {project}`.",
        other.name()
    )))
}
