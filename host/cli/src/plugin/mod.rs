//! `dsh plugin`.

mod describe;
mod develop;
pub mod hosted;
mod install;
mod place;
mod push;
mod show;
mod terms;
mod update;

use dsh_base::{Fault, Result, ids};
use dsh_data::DataDir;
use dsh_plugin::download::Address;
use dsh_plugin::{Plugin, folder, sections};
use dsh_project::ProjectName;
use dsh_settings::Config;
use place::RegistryScope;

use crate::{Operator, console};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Install a plugin, for all projects or for one
    Add(install::Add),
    /// Get installed plugins again from where they came
    Update(update::Update),
    /// Publish a plugin in an OCI registry
    Push(push::Push),
    /// Start a plugin in a new folder
    New(develop::New),
    /// Compile a plugin's folder to one .wasm file
    Build(develop::Build),
    /// Run a plugin's examples
    Test(develop::Test),
    /// List the plugins and the authored tools
    List(show::List),
    /// Show a plugin's tools, capabilities and versions
    Inspect(show::Inspect),
    /// Install an authored tool for all projects
    Promote(install::Promote),
    /// Put an earlier version back in use
    Rollback(install::Rollback),
    /// Remove a plugin or an authored tool
    Remove(install::Remove),
}

impl Command {
    pub async fn run(self, operator: &Operator) -> Result<()> {
        match self {
            Self::Add(add) => add.run(operator).await,
            Self::Update(update) => update.run(operator).await,
            Self::Push(push) => push.run(operator).await,
            Self::New(new) => new.run(),
            Self::Build(build) => build.run(operator).await,
            Self::Test(test) => test.run(operator).await,
            Self::List(list) => list.run(operator.data()),
            Self::Inspect(inspect) => inspect.run(operator).await,
            Self::Promote(promote) => promote.run(operator).await,
            Self::Rollback(rollback) => rollback.run(operator).await,
            Self::Remove(remove) => remove.run(operator).await,
        }
    }
}

/// A plugin that is in a registry.
#[derive(clap::Args)]
struct Named {
    /// An installed plugin, or an authored tool
    name: String,
    /// The project that it was authored in, or installed for [default: default]
    #[arg(short, long)]
    project: Option<ProjectName>,
}

impl Named {
    fn locate(&self, data: &DataDir) -> Result<RegistryScope> {
        let name = &self.name;
        let project = self.project.clone().unwrap_or_default();
        let everywhere = self.project.is_none().then(|| RegistryScope::installed(data, None));
        let own = [RegistryScope::authored(data, &project), RegistryScope::installed(data, Some(&project))];
        for place in everywhere.into_iter().chain(own) {
            if place.registry.get(name)?.is_some() {
                return Ok(place);
            }
        }
        // An authored tool that was removed keeps its versions.
        let authored = RegistryScope::authored(data, &project);
        if !authored.registry.versions(name)?.is_empty() {
            return Ok(authored);
        }
        Err(Fault::not_found(match Plugin::built_in().iter().any(|plugin| plugin.name() == name) {
            true => format!(
                "`{name}` is built in. To turn it off, add it to `tools.disabled` in {}.",
                data.config().display()
            ),
            false => {
                format!("`{name}` is neither installed nor authored in `{project}`. See `dsh plugin list`.")
            }
        }))
    }

    fn in_use(&self, data: &DataDir) -> Result<(RegistryScope, Plugin)> {
        let place = self.locate(data)?;
        let removed = || Fault::not_found(format!("`{}` has been removed already.", self.name));
        let plugin = place.registry.get(&self.name)?.ok_or_else(removed)?;
        Ok((place, plugin))
    }
}

/// A plugin that is not in a registry yet.
#[derive(clap::Args, Default)]
struct Fetch {
    /// The name for a component that has no manifest [default: from the source]
    #[arg(long)]
    name: Option<String>,
    /// Refuse the file unless this is its SHA-256
    #[arg(long, value_name = "HEX")]
    sha256: Option<String>,
}

impl Fetch {
    /// Gets or builds the plugin, and checks that it can run.
    async fn load(&self, operator: &Operator, address: &Address) -> Result<Plugin> {
        let host = &operator.0;
        let spinner = console::Spinner::new();
        let mut plugin = if let Address::Path(path) = address
            && path.is_dir()
        {
            if self.sha256.is_some() {
                return Err(Fault::invalid("--sha256 is for a file, and this is a folder."));
            }
            folder::build(operator.data(), path, &|line| spinner.show(line)).await?
        } else {
            let bytes = address.get().await?;
            let digest = ids::digest(&bytes);
            if self
                .sha256
                .as_ref()
                .is_some_and(|pinned| !pinned.trim_start_matches("sha256:").eq_ignore_ascii_case(&digest))
            {
                return Err(Fault::denied(format!("The file's SHA-256 is {digest}, not the one given.")));
            }
            match sections::unbundle(&bytes)? {
                Some(plugin) => plugin,
                None => {
                    let name = self.name.clone().unwrap_or_else(|| name_in(address));
                    let (plugin, skipped) =
                        host.runtime()?.adopt(&name, &bytes, Config::load(operator.data())?.plugins).await?;
                    skipped.iter().for_each(|why| console::tell(format_args!("Not a tool: {why}.")));
                    plugin
                }
            }
        };
        plugin.provenance = address.provenance();
        plugin.pinned = self.sha256.is_some() || address.is_pinned();
        host.check(&operator.scope(None)?.call, &plugin).await.map(|()| plugin)
    }
}

/// `fetch` from `./out/fetch.wasm`, and from `oci://registry.example/tools/fetch:1`.
fn name_in(address: &Address) -> String {
    let source = match address {
        Address::Path(path) => &path.display().to_string(),
        _ => &address.provenance(),
    };
    let last = source.split('@').next().and_then(|path| path.rsplit('/').next()).unwrap_or(source);
    last.split(['.', ':']).next().unwrap_or(last).replace(' ', "-")
}
