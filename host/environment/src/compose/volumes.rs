//! What becomes of a service's volumes: the workspace, data that lasts, or files that are copied in.

use std::path::{Path, PathBuf};

use dsh_base::{Result, text};
use dsh_settings::{Service, expand_home};
use serde_json::Value;

use super::{Compose, Entry};
use crate::terms::Terms;

pub(super) struct Volume {
    /// On the host. Nothing for one of the engine's.
    pub source: Option<PathBuf>,
    pub target: String,
    pub read_only: bool,
}

impl Compose<'_> {
    pub(super) fn place_volumes(
        &self,
        name: &str,
        entry: &Entry,
        service: &mut Service,
        terms: &mut Terms,
    ) -> Result<()> {
        for volume in self.volumes(entry) {
            let place = volume.source.as_ref().map(|source| self.repository.place(Path::new(""), source));
            match (self.workspace_in(&volume), place) {
                (Some(path), _) => service.workspace = Some(path),
                (_, Some(None)) => terms.leave_out(format!(
                    "the mount of a host folder at {} in the service {name}",
                    volume.target
                )),
                // Such files may not be the person's to read.
                (_, Some(Some(place)))
                    if !volume.read_only && holds_state(&volume.target) && !self.is_file(&place) =>
                {
                    if self.has_content(&place) == Ok(true) {
                        let what = format!("the files of {} in the service {name}", place.display());
                        terms.leave_out(format!(
                            "{what}, whose {} starts empty. `:ro` copies them",
                            volume.target
                        ));
                    }
                    service.data.get_or_insert_default().push(volume.target)
                }
                (_, Some(Some(place))) if self.repository.is_hidden(&place) => {
                    terms.leave_out(format!("{} in the service {name}, which is hidden", place.display()));
                    if !self.is_file(&place) {
                        service.data.get_or_insert_default().push(volume.target);
                    }
                }
                (_, Some(Some(place))) if self.has_content(&place)? => {
                    drop(service.files.insert(volume.target, place))
                }
                _ => service.data.get_or_insert_default().push(volume.target),
            }
        }
        Ok(())
    }

    /// A service's files come from the workspace, and a copy lacks what git ignores.
    pub(super) fn name_ignored_files(&self, terms: &mut Terms) -> Result<()> {
        let mut needed = Vec::new();
        for (name, service) in &terms.services {
            needed.extend(service.files.values().map(|place| (name.clone(), place.clone())));
        }
        if !self.repository.is_copy || needed.is_empty() {
            return Ok(());
        }
        let copied = dsh_merge::source_files(&self.repository.root, &self.repository.rules)?;
        for (name, place) in needed {
            let real = self.repository.resolve(&place)?.unwrap_or(place);
            if !copied.iter().any(|(file, _)| file.starts_with(&real)) {
                let path = real.to_string_lossy();
                terms.leave_out(format!(
                    "{path}, which git ignores and the service {name} needs to start. `dsh create --with {}` copies it",
                    text::shell_word(&path)
                ));
            }
        }
        Ok(())
    }

    fn is_file(&self, place: &Path) -> bool {
        self.repository.folder.is_file(Path::new(".").join(place))
    }

    /// Whether it is a file, or a folder with something in it.
    fn has_content(&self, place: &Path) -> Result<bool> {
        let Some(real) = self.repository.resolve(place)? else { return Ok(false) };
        Ok(self.repository.folder.read_dir(real).map_or(true, |mut entries| entries.next().is_some()))
    }

    /// Where the repository is, if the volume is of it or of the folder above it.
    pub(super) fn workspace_in(&self, volume: &Volume) -> Option<String> {
        let inside = self
            .repository
            .root
            .strip_prefix(volume.source.as_ref()?)
            .ok()
            .filter(|inside| inside.iter().count() <= 1)?;
        Some(Path::new(&volume.target).iter().chain(inside).collect::<PathBuf>().display().to_string())
    }

    /// Of two at one place, the later stands.
    pub(super) fn volumes(&self, entry: &Entry) -> Vec<Volume> {
        let volume = |value: &Value| {
            let (source, target, read_only) = match value
                .as_str()
                .map(|text| text.split(':').collect::<Vec<_>>())
                .as_deref()
            {
                Some([target]) => (None, *target, false),
                Some([source, target, options @ ..]) => {
                    let read_only = options.iter().flat_map(|it| it.split(',')).any(|option| option == "ro");
                    (Some(*source).filter(|source| source.starts_with(['.', '/', '~'])), *target, read_only)
                }
                _ if value["type"] == "tmpfs" => return None,
                _ => (
                    value["source"].as_str().filter(|_| value["type"] == "bind"),
                    value["target"].as_str()?,
                    value["read_only"] == true,
                ),
            };
            let source =
                source.map(|source| self.repository.absolute(&self.folder, expand_home(Path::new(source))));
            Some(Volume { source, target: target.trim_end_matches('/').to_owned(), read_only })
        };
        let mut all: Vec<Volume> = Vec::new();
        for each in entry.volumes.iter().filter_map(volume) {
            all.retain(|earlier| earlier.target != each.target);
            all.push(each);
        }
        all
    }
}

/// A database keeps its files in such a folder.
fn holds_state(target: &str) -> bool {
    ["/var/lib/", "/bitnami/", "/data"].iter().any(|start| target.starts_with(start))
        && !target.starts_with("/dataset")
}
