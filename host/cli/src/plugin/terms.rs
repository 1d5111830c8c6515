//! What the operator gives a plugin: grants and settings.

use std::collections::BTreeSet;

use dsh_base::{Fault, Result, text};
use dsh_plugin::{Capability, Code, Plugin};

const MAX_VALUE_BYTES: usize = 16 << 10;

#[derive(clap::Args)]
pub struct Terms {
    /// Grant exactly these capabilities, or `none`. `hooks` alone adds to the default [default: those declared that stay within a project]
    #[arg(long, value_name = "CAP", value_delimiter = ',')]
    grant: Vec<String>,
    /// Give a value to one of the plugin's settings
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
}

impl Terms {
    /// `old` is the version in use, whose settings stay unless they are set again.
    pub fn apply(&self, plugin: &mut Plugin, old: Option<&Plugin>) -> Result<()> {
        self.grant(plugin)?;
        if let Some(old) = old {
            keep_settings(plugin, old);
        }
        self.set.iter().try_for_each(|assignment| set(plugin, assignment))?;
        check_settings(plugin)
    }

    /// The `--set` options, as they would be typed again.
    pub fn set_options(&self) -> String {
        self.set.iter().map(|assignment| format!(" --set {}", text::shell_word(assignment))).collect()
    }

    fn grant(&self, plugin: &mut Plugin) -> Result<()> {
        let names = self.grant.iter().filter(|name| *name != "none");
        let named = names.map(|name| name.parse()).collect::<Result<BTreeSet<Capability>>>()?;
        declare_for_foreign(plugin, &named);
        let declared = &plugin.manifest.capabilities;
        if let Some(undeclared) = uncovered(&named, declared).first() {
            return Err(Fault::invalid(format!(
                "The plugin does not declare `{undeclared}`, so granting it would do nothing. It asks for {}.",
                list(declared)
            )));
        }
        let ordinary = declared.iter().filter(|each| each.is_ordinary()).cloned();
        // A guard that lacks what it declares would refuse every call.
        let is_exact = self.grant.iter().any(|name| name != "hooks");
        plugin.grants = if is_exact { named } else { ordinary.chain(named).collect() };
        Ok(())
    }
}

/// Gives a new version what the old one had, as far as it still asks for that.
pub fn carry_over(plugin: &mut Plugin, old: &Plugin) {
    declare_for_foreign(plugin, &old.grants);
    plugin.grants = Capability::common(&old.grants, &plugin.manifest.capabilities);
    keep_settings(plugin, old);
}

fn check_settings(plugin: &Plugin) -> Result<()> {
    let missing = missing_settings(plugin);
    if missing.is_empty() {
        return Ok(());
    }
    Err(Fault::invalid(format!("`{}` has settings with no default. Add{missing}.", plugin.name())))
}

/// A `--set` option for each setting that has neither a value nor a default.
pub fn missing_settings(plugin: &Plugin) -> String {
    let declared = plugin.manifest.settings.iter();
    declared
        .filter(|(name, setting)| setting.default.is_none() && !plugin.settings.contains_key(*name))
        .map(|(name, _)| format!(" --set {name}=VALUE"))
        .collect()
}

/// A guard that is installed but never runs would only give false comfort. `command` adds the plugin.
pub fn check_hooks(plugin: &Plugin, command: &str) -> Result<()> {
    if plugin.manifest.hooks.is_empty() || plugin.grants.contains(&Capability::Hooks) {
        return Ok(());
    }
    let mut grants = plugin.grants.clone();
    grants.insert(Capability::Hooks);
    Err(Fault::invalid(format!(
        "`{}` has hooks, which see and may change or refuse every call. They must be granted by name:\n  {command}{}",
        plugin.name(),
        grant_option(&grants)
    )))
}

pub fn grant_option(grants: &BTreeSet<Capability>) -> String {
    let names: Vec<String> = grants.iter().map(Capability::to_string).collect();
    let value = if names.is_empty() { "none".to_owned() } else { names.join(",") };
    format!(" --grant {}", text::shell_word(&value))
}

/// Those of `wanted` that `held` does not allow in full.
pub fn uncovered(wanted: &BTreeSet<Capability>, held: &BTreeSet<Capability>) -> BTreeSet<Capability> {
    wanted.iter().filter(|each| !held.iter().any(|held| held.covers(each))).cloned().collect()
}

pub fn list(capabilities: &BTreeSet<Capability>) -> String {
    let names: Vec<String> = capabilities.iter().map(Capability::to_string).collect();
    if names.is_empty() { "nothing".to_owned() } else { names.join(", ") }
}

/// A component that knows nothing of dsh has no way to declare anything.
fn declare_for_foreign(plugin: &mut Plugin, grants: &BTreeSet<Capability>) {
    if let Code::Foreign { .. } = plugin.code {
        let usable =
            grants.iter().filter(|each| matches!(each, Capability::Http(_) | Capability::Variable(_)));
        plugin.manifest.capabilities.extend(usable.cloned());
    }
}

fn keep_settings(plugin: &mut Plugin, old: &Plugin) {
    plugin.settings.clone_from(&old.settings);
    plugin.settings.retain(|name, _| plugin.manifest.settings.contains_key(name));
}

fn set(plugin: &mut Plugin, assignment: &str) -> Result<()> {
    let (name, value) =
        assignment.split_once('=').ok_or_else(|| Fault::invalid("--set takes NAME=VALUE."))?;
    if !plugin.manifest.settings.contains_key(name) {
        let known: Vec<&str> = plugin.manifest.settings.keys().map(String::as_str).collect();
        return Err(Fault::invalid(format!(
            "`{}` has no setting `{}`. It has {}.",
            plugin.name(),
            text::glimpse(name),
            if known.is_empty() { "none".to_owned() } else { known.join(", ") }
        )));
    }
    if value.len() > MAX_VALUE_BYTES {
        return Err(Fault::limit(format!(
            "The value of `{name}` is larger than 16 KiB, which is the limit."
        )));
    }
    plugin.settings.insert(name.to_owned(), value.to_owned());
    Ok(())
}
