use std::path::Path;
use std::{env, fs};

use serde_json::json;

use super::Scope;
use super::bindings::environment::{Host, Report};
use super::bindings::{Handle, Outcome};
use super::scope::entry;
use crate::plugin::Capability::Environment;

impl Host for Scope {
    async fn describe(&mut self, _: Handle) -> Outcome<Report> {
        let describe = async {
            let (project, runtime) = (self.project()?, container_runtime());
            let orchestrator = Path::new("/var/run/secrets/kubernetes.io").exists()
                || env::var_os("KUBERNETES_SERVICE_HOST").is_some();
            let in_container = runtime.is_some() || orchestrator;
            let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
            let lasts = |path: &Path| {
                is_on_a_volume(&mounts, &fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()))
            };
            Ok(Report {
                user_id: self.call.author.user.clone(),
                backend: project.record.backend.into(),
                working_directory: project.settings.working_directory().to_owned(),
                in_container,
                runtime,
                orchestrator: orchestrator.then(|| "kubernetes".to_owned()),
                persistent: project.storage() != Some(&dsh_virtual::Storage::Memory)
                    && (!in_container
                        || (lasts(project.data.root())
                            && project.workspace().is_none_or(|folder| lasts(&folder)))),
            })
        };
        self.query(Environment, entry("environment.describe", "", json!({})), describe).await
    }
}

/// By the marks that runtimes leave in their containers.
fn container_runtime() -> Option<String> {
    let marked = [("/run/.containerenv", "podman"), ("/.dockerenv", "docker")]
        .into_iter()
        .find(|(mark, _)| Path::new(mark).exists());
    marked
        .map(|(_, runtime)| runtime.to_owned())
        .or_else(|| Some(fs::read_to_string("/run/systemd/container").ok()?.trim().to_owned()))
}

/// Whether the mount that holds `path` is neither the container's root nor memory.
fn is_on_a_volume(mounts: &str, path: &Path) -> bool {
    let parse = |line: &str| {
        let mut fields = line.split(' ').skip(1);
        let point = fields.next()?.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\134", "\\");
        Some((point, matches!(fields.next()?, "tmpfs" | "ramfs")))
    };
    let holder = mounts
        .lines()
        .filter_map(parse)
        .filter(|(point, _)| path.starts_with(point))
        .max_by_key(|(point, _)| point.len());
    holder.is_some_and(|(point, in_memory)| point != "/" && !in_memory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_mounts_count_as_volumes() {
        let mounts = "overlay / overlay rw\n/dev/a /my\\040data ext4 rw\ntmpfs /my\\040data/tmp tmpfs rw\n";
        for (path, expected) in
            [("/my data/dsh", true), ("/my data", true), ("/my database", false), ("/my data/tmp/x", false)]
        {
            assert_eq!(is_on_a_volume(mounts, Path::new(path)), expected, "{path}");
        }
    }
}
