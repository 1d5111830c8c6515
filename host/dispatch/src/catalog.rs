//! Which tools there are: built in, then installed for all projects, then for one, then authored.
//! An earlier one is never shadowed.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use dsh_base::{Code, Fault, Result, lock, text};
use dsh_data::DataDir;
use dsh_plugin::arguments::{self, PROJECT};
use dsh_plugin::{Origin, Plugin, Registry, Stamp, Tool};
use dsh_project::ProjectName;
use dsh_settings::Config;
use serde_json::json;

type Plugins = Arc<[Arc<Plugin>]>;

pub struct Catalog {
    pub(crate) data: DataDir,
    pinned: Option<ProjectName>,
    /// The projects of the folder that the client was started in.
    pub(crate) local: OnceLock<Vec<ProjectName>>,
    /// A registry is read again only when its index has changed.
    registries: Mutex<HashMap<PathBuf, (Stamp, Plugins)>>,
}

impl Catalog {
    pub fn new(data: DataDir, pinned: Option<ProjectName>) -> Self {
        Self { data, pinned, local: OnceLock::new(), registries: Mutex::default() }
    }

    /// The tool list, as clients see it, which every turn of a conversation pays for. So it holds only the first added
    /// tools. Broken settings are for the first call to report.
    pub fn list(&self) -> Vec<Tool> {
        let config = Config::load(&self.data).unwrap_or_default();
        let offered = self.offered(Some(&self.default_project()), &config);
        let tools =
            offered.iter().flat_map(|(plugin, names)| names.iter().filter_map(|name| plugin.tool(name)));
        let built_in = offered.iter().filter(|(plugin, _)| plugin.origin == Origin::BuiltIn);
        let most = built_in.map(|(_, names)| names.len()).sum::<usize>().saturating_add(config.tools.listed);
        let as_listed = |tool: &Tool| {
            let mut tool = Tool { examples: Vec::new(), ..tool.clone() };
            if let Some(properties) = tool.input_schema["properties"].as_object_mut() {
                properties.retain(|_, property| arguments::is_listed(property));
            }
            if tool.project {
                tool.input_schema["properties"][PROJECT] = json!({ "type": "string" });
            }
            tool
        };
        tools.take(most).map(as_listed).collect()
    }

    /// Differs whenever [`Self::list`] might.
    pub fn stamp(&self) -> impl PartialEq + Send + use<> {
        let config =
            self.data.config().metadata().and_then(|config| Ok((config.modified()?, config.len()))).ok();
        (
            config,
            Registry::installed(&self.data).stamp(),
            Registry::of_project(&self.data, &self.default_project()).stamp(),
            Registry::authored(&self.data, &self.default_project()).stamp(),
        )
    }

    /// The plugins, each with the names of its tools that may be called. A registry that cannot be read is passed over.
    pub fn offered(&self, project: Option<&ProjectName>, config: &Config) -> Vec<(Arc<Plugin>, Vec<String>)> {
        let mut taken = HashSet::new();
        let mut offered = Vec::new();
        for plugins in self.tiers(project).flatten() {
            for plugin in plugins.iter() {
                let tools = plugin.manifest.tools.iter().filter(|tool| taken.insert(tool.name.clone()));
                let names = tools
                    .filter(|tool| dsh_gate::check_tool(plugin, tool, config, self.pinned.as_ref()).is_ok())
                    .map(|tool| tool.name.clone());
                offered.push((plugin.clone(), names.collect()));
            }
        }
        offered
    }

    /// The plugin with that tool, if it may be called.
    pub fn find(&self, name: &str, project: Option<&ProjectName>, config: &Config) -> Result<Arc<Plugin>> {
        for plugins in self.tiers(project) {
            if let Some((plugin, tool)) =
                plugins?.iter().find_map(|plugin| Some((plugin, plugin.tool(name)?)))
            {
                return dsh_gate::check_tool(plugin, tool, config, self.pinned.as_ref())
                    .map(|()| plugin.clone());
            }
        }
        let offered = self.offered(project, config);
        let advice =
            text::did_you_mean(name, offered.iter().flat_map(|(_, names)| names).map(String::as_str));
        Err(Fault::not_found(format!("There is no tool `{}`.{advice}", text::glimpse(name)))
            .with_code(Code::NoTool, ""))
    }

    /// The installed plugins that declare hooks. An agent's own tools never count.
    pub(crate) fn with_hooks(&self, project: Option<&ProjectName>) -> Result<Vec<Arc<Plugin>>> {
        let mut found = Vec::new();
        for registry in self.installed(project) {
            found.extend(
                self.read(&registry)?.iter().filter(|plugin| !plugin.manifest.hooks.is_empty()).cloned(),
            );
        }
        Ok(found)
    }

    /// What the first tool that may be called advises for this code. An agent's own tools have no advice.
    pub fn advice(&self, code: Code, subject: &str, config: &Config) -> Option<String> {
        let advice_of = |plugin: &Arc<Plugin>| {
            let is_offered =
                |tool: &&Tool| dsh_gate::check_tool(plugin, tool, config, self.pinned.as_ref()).is_ok();
            let advice =
                plugin.manifest.tools.iter().filter(is_offered).find_map(|tool| tool.advice.get(&code))?;
            Some(advice.replace("{}", subject))
        };
        self.tiers(None).flatten().find_map(|plugins| plugins.iter().find_map(advice_of))
    }

    /// The fault, ending in that advice.
    pub fn advise(&self, fault: Fault, config: &Config) -> Fault {
        fault.advised(|code, subject| self.advice(code, subject, config))
    }

    pub fn read(&self, registry: &Registry) -> Result<Plugins> {
        let stamp = registry.stamp();
        let mut registries = lock(&self.registries);
        match registries.get(&registry.index_path()) {
            _ if stamp.is_none() => Ok(Plugins::default()),
            Some((known, plugins)) if *known == stamp => Ok(plugins.clone()),
            _ => {
                let plugins = Plugins::from(registry.plugins()?);
                registries.insert(registry.index_path(), (stamp, plugins.clone()));
                Ok(plugins)
            }
        }
    }

    fn tiers(&self, project: Option<&ProjectName>) -> impl Iterator<Item = Result<Plugins>> {
        let registries =
            self.installed(project).chain(project.map(|name| Registry::authored(&self.data, name)));
        std::iter::once(Ok(Plugin::built_in().into())).chain(registries.map(|registry| self.read(&registry)))
    }

    fn installed(&self, project: Option<&ProjectName>) -> impl Iterator<Item = Registry> + use<> {
        std::iter::once(Registry::installed(&self.data))
            .chain(project.map(|name| Registry::of_project(&self.data, name)))
    }

    pub(crate) fn default_project(&self) -> ProjectName {
        let only_local = self.local.get().filter(|names| names.len() == 1).map(|names| &names[0]);
        self.pinned.as_ref().or(only_local).cloned().unwrap_or_default()
    }
}
