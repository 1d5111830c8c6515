//! What the server needs of the terminal's environment. Most clients pass on little beyond `HOME` and `PATH`.

use std::collections::{BTreeMap, BTreeSet};
use std::env;

use dsh_base::Result;
use dsh_data::DataDir;
use dsh_machine::variable;
use dsh_plugin::{Capability, Registry};
use dsh_project::{Project, ProjectName};
use dsh_settings::{Config, PROXY_VARIABLES};

const PLAIN: [&str; 4] = ["DSH_BACKEND", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY"];

/// The server will start in another folder, so these are made absolute.
const PATHS: [&str; 8] = [
    "DSH_CACHE_DIR",
    "DOCKER_CONFIG",
    "DOCKER_CERT_PATH",
    "KUBECONFIG",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

const STORAGE_PREFIXES: [&str; 2] = ["AWS_", "TIGRIS_"];

pub struct Variables {
    /// These may be written down.
    pub values: BTreeMap<String, String>,
    /// These may not: the sources of secrets, and whatever else can hold a password.
    pub private: BTreeSet<String>,
}

impl Variables {
    /// For a server that is held to this project, or else to none.
    pub fn of(data: &DataDir, pinned: Option<&ProjectName>) -> Result<Self> {
        let mut private: BTreeSet<String> =
            Config::load(data)?.security.secret_variables().map(str::to_owned).collect();
        private
            .extend(PROXY_VARIABLES.into_iter().filter(|name| variable(name).is_some()).map(str::to_owned));
        private.extend(granted_in(&Registry::installed(data)));
        let names = Project::names(data).into_iter().filter(|name| pinned.is_none_or(|only| only == name));
        for project in names.filter_map(|name| Project::open_without_secrets(data, &name).ok()) {
            private.extend(project.settings.security.secret_variables().map(str::to_owned));
            private.extend(granted_in(&Registry::of_project(data, &project.name)));
            if matches!(project.storage(), Some(dsh_embedded::Storage::S3(_))) {
                let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
                private.extend(
                    names.filter(|name| STORAGE_PREFIXES.iter().any(|start| name.starts_with(start))),
                );
            }
        }

        let absolute = |list: String| {
            let paths = env::split_paths(&list).filter_map(|path| std::path::absolute(path).ok());
            env::join_paths(paths).ok()?.into_string().ok()
        };
        let plain = PLAIN.into_iter().filter_map(|name| Some((name, variable(name)?)));
        let paths = PATHS.into_iter().filter_map(|name| Some((name, absolute(variable(name)?)?)));
        let all = plain.chain(paths).chain([("DSH_DATA_DIR", data.top().display().to_string())]);
        let values = all
            .filter(|(name, _)| !private.contains(*name))
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        Ok(Self { values, private })
    }
}

/// The variables that these plugins may read.
fn granted_in(registry: &Registry) -> Vec<String> {
    let name = |grant: &Capability| {
        if let Capability::Variable(name) = grant { Some(name.to_string()) } else { None }
    };
    registry.plugins().iter().flatten().flat_map(|plugin| &plugin.grants).filter_map(name).collect()
}
