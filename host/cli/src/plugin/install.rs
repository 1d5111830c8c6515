//! Changing which plugins are in use. Each change is in the trail.

use dsh_base::{Fault, Result, text};
use dsh_plugin::download::Address;
use dsh_plugin::{Origin, Plugin};
use dsh_project::ProjectName;

use super::describe::{self, describe};
use super::place::{RegistryScope, entry};
use super::terms::{self, Terms};
use super::{Fetch, Named, hosted};
use crate::Operator;
use crate::console::{confirm, say};

#[derive(clap::Args)]
pub struct Add {
    /// A .wasm file, a source folder, an https:// URL or an oci:// reference
    #[arg(required_unless_present = "mcp")]
    source: Option<String>,
    /// Install it for this project alone [default: for all projects]
    #[arg(short, long)]
    project: Option<ProjectName>,
    /// Run COMMAND as an MCP server in the project's sandbox, and offer its tools as NAME_tool
    #[arg(long, value_name = "NAME", requires_all = ["project", "command"])]
    #[arg(conflicts_with_all = ["source", "name", "sha256", "grant", "set"])]
    mcp: Option<String>,
    /// With --mcp: the server's program and its arguments
    #[arg(last = true, conflicts_with = "source")]
    command: Vec<String>,
    #[command(flatten)]
    fetch: Fetch,
    #[command(flatten)]
    terms: Terms,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct Promote {
    /// An authored tool
    name: String,
    /// The project in which it was authored
    #[arg(short, long, default_value_t)]
    project: ProjectName,
    /// The version to offer [default: the one in use]
    #[arg(long)]
    version: Option<u32>,
    #[command(flatten)]
    terms: Terms,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct Rollback {
    #[command(flatten)]
    plugin: Named,
    /// [default: the one before the one in use]
    #[arg(long)]
    version: Option<u32>,
}

#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    plugin: Named,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

/// A plugin that is ready to be installed, with its grants and settings.
pub struct Offer<'a> {
    pub plugin: Plugin,
    pub place: &'a RegistryScope,
    /// A project whose own tool of this name is no clash.
    pub author: Option<&'a ProjectName>,
    /// How it differs from the version in use.
    pub changes: Vec<String>,
}

impl<'a> Offer<'a> {
    pub fn new(plugin: Plugin, place: &'a RegistryScope) -> Self {
        Self { plugin, place, author: None, changes: Vec::new() }
    }

    /// Shows the plugin, and installs it if the person agrees, or did so with `--yes`.
    pub async fn install(self, operator: &Operator, yes: bool) -> Result<()> {
        let Self { plugin, place, author, changes } = self;
        let name = plugin.name();
        let admit = |neighbours: &[&Plugin]| place.admit(operator, &plugin, neighbours, author);
        let installed = place.registry.plugins()?;
        let (old, neighbours): (Vec<&Plugin>, Vec<&Plugin>) =
            installed.iter().map(|other| &**other).partition(|other| other.name() == name);
        admit(&neighbours)?;

        let audience = place.audience();
        describe(&plugin);
        describe::line("For", &audience);
        changes.iter().for_each(|change| describe::line("Change", change));
        let replacing = old.first().map(|old| format!(", in place of the one from {}", old.provenance));
        confirm(format_args!("Install {name} for {audience}{}?", replacing.unwrap_or_default()), yes)?;
        let add = async { place.registry.add(plugin.clone(), admit) };
        let added = place.record(operator, entry("plugins.install", &plugin), add).await?;
        say(format_args!("Installed {name}, version {}.", added.number));
        Ok(())
    }
}

impl Add {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        if let (Some(name), Some(project)) = (&self.mcp, &self.project) {
            return hosted::add(&operator.0, name, project, self.command, self.yes).await;
        }
        if let Some(project) = &self.project {
            operator.0.project(project).await?;
        }
        let source = self.source.as_deref().unwrap_or_default();
        let place = RegistryScope::installed(operator.data(), self.project.as_ref());
        let mut plugin = self.fetch.load(operator, &Address::parse(source)?).await?;
        let old = place.registry.get(plugin.name())?;
        self.terms.apply(&mut plugin, old.as_ref())?;

        let pin = self.fetch.sha256.as_deref().map(|hex| format!(" --sha256 {}", text::shell_word(hex)));
        let command = place.command(operator.data(), "add", source);
        terms::check_hooks(
            &plugin,
            &format!("{command}{}{}", pin.unwrap_or_default(), self.terms.set_options()),
        )?;
        Offer::new(plugin, &place).install(operator, self.yes).await
    }
}

impl Promote {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        let Self { name, project, .. } = &self;
        let registry = RegistryScope::authored(operator.data(), project).registry;
        if registry.versions(name)?.is_empty() {
            return Err(Fault::not_found(format!(
                "No tool `{name}` was authored in `{project}`. See `dsh plugin list`."
            )));
        }
        let mut plugin = match self.version {
            Some(number) => registry.version(name, number)?,
            None => registry
                .get(name)?
                .ok_or_else(|| Fault::not_found(format!("`{name}` is not in use. Choose a --version.")))?,
        };
        plugin.origin = Origin::Installed;
        plugin.provenance = format!("{}, version {}", plugin.provenance, plugin.number);
        if let Some(source) = &plugin.source {
            say(format_args!("{}\n", plugin.text(source)?.trim_end()));
        }
        self.terms.apply(&mut plugin, None)?;
        let place = RegistryScope::installed(operator.data(), None);
        Offer { author: Some(project), ..Offer::new(plugin, &place) }.install(operator, self.yes).await?;
        // The installed one has taken its name. Its versions stay.
        registry.remove(name).map(drop)
    }
}

impl Rollback {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        let place = self.plugin.locate(operator.data())?;
        let registry = &place.registry;
        let name = &self.plugin.name;
        let in_use = registry.get(name)?.map_or(u32::MAX, |plugin| plugin.number);
        let plugin = match self.version {
            Some(number) => registry.version(name, number)?,
            None => {
                let earlier = registry.versions(name)?.into_iter().rfind(|plugin| plugin.number < in_use);
                earlier
                    .ok_or_else(|| Fault::not_found(format!("`{name}` has no version before {in_use}.")))?
            }
        };
        let admit = |neighbours: &[&Plugin]| place.admit(operator, &plugin, neighbours, None);
        let restore = async { registry.restore(&plugin, admit) };
        place.record(operator, entry("plugins.rollback", &plugin), restore).await?;
        say(format_args!("{name} is at version {}.", plugin.number));
        Ok(())
    }
}

impl Remove {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        let (place, plugin) = self.plugin.in_use(operator.data())?;
        let name = plugin.name();
        confirm(format_args!("Remove {name}?"), self.yes)?;
        place
            .record(operator, entry("plugins.remove", &plugin), async { place.registry.remove(name) })
            .await?;
        say(format_args!("Removed {name}."));
        Ok(())
    }
}
