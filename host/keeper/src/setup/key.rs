//! What a set-up's result depends on.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use dsh_base::files::About;
use dsh_base::versioned::Versioned;
use dsh_base::{Fault, Result, blocking, ids};
use dsh_merge::Rules;
use dsh_project::{Place, Project, Setup, Source};
use dsh_sandbox::file_system::{Folder, Node};
use dsh_settings::Config;
use glob::Pattern;
use serde_json::json;

use super::outputs::{self, Kept};

/// Manifests and lock files, by their whole names and by their ends.
const MANIFESTS: &str = "package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml pnpm-workspace.yaml bun.lockb .npmrc \
    .yarnrc.yml .nvmrc deno.json pyproject.toml setup.py setup.cfg Pipfile environment.yml environment.yaml .python-version \
    Cargo.toml rust-toolchain.toml go.mod go.sum go.work Gemfile composer.json pom.xml mix.exs pubspec.yaml Package.swift \
    Package.resolved packages.lock.json Directory.Packages.props libs.versions.toml DESCRIPTION Project.toml Manifest.toml \
    vcpkg.json conanfile.txt conanfile.py CMakeLists.txt Makefile justfile .tool-versions mise.toml";
const MANIFEST_ENDS: [&str; 8] =
    [".lock", ".lockfile", ".gradle", ".gradle.kts", ".csproj", ".fsproj", ".gemspec", ".cabal"];

/// The folder after one of these is where a command works, and is none of its inputs.
const PLACE_WORDS: [&str; 9] =
    ["cd", "pushd", "-C", "--prefix", "--cwd", "--dir", "--directory", "-e", "--editable"];

/// The files that the commands get.
pub struct Sources {
    pub workspace: PathBuf,
    pub files: Vec<(PathBuf, Node)>,
    pub key: String,
}

impl Sources {
    /// `applied` is the key of the set-up that the workspace has had. What that made is no source.
    pub async fn of(project: &Project, applied: Option<&str>, image_ids: Vec<String>) -> Result<Self> {
        project.binds()?;
        let workspace = project
            .workspace()
            .ok_or_else(|| Fault::unsupported("A set-up needs a workspace on the host."))?;
        // A database makes its first data from these, and that data is kept.
        let given = project.settings.services.values().flat_map(|service| service.files.values());
        let given: Vec<PathBuf> = given.map(|path| without_start(path)).collect();
        let none = || Source { place: Place::Folder(workspace.clone()), hide: Vec::new(), with: Vec::new() };
        let mut source = project.record.source.clone().unwrap_or_else(none);
        source.with.extend(given.iter().map(|path| format!("/{}", Pattern::escape(&path.to_string_lossy()))));
        let rules = Rules::new(Some(&source), Config::load(&project.data)?.checkpoints)?;
        let former_folder = applied.map(|key| Setup::folder(project, key));
        let former = former_folder.as_ref().map(|it| Kept::load(&it.join(Kept::FILE))).transpose()?.flatten();
        let project = project.clone();
        blocking(move || {
            let former = former.unwrap_or_default();
            let settings = &project.settings;
            let mut named = Named::in_commands(&settings.setup, project.workspace_path());
            named.folders.extend(given);
            let folder = Folder::open(&workspace).about(&workspace)?;
            let made = former_folder.and_then(|it| Folder::open(&it.join(outputs::WORKSPACE)).ok());
            // Such as a lock file that the first install made, and that has been kept up since.
            let is_taken_over = |path: &Path| {
                let as_made = made.as_ref().and_then(|made| outputs::digest_at(made, path));
                former.created.contains(&*path.to_string_lossy())
                    && as_made != outputs::digest_at(&folder, path)
            };
            let mut files = dsh_merge::source_files(&workspace, &rules)?;
            files.retain(|(path, _)| {
                !path.ancestors().any(|it| it.to_str().is_some_and(|it| former.created.contains(it)))
                    || (is_manifest(path) && is_taken_over(path))
            });
            let mut digests = Vec::new();
            for (path, node) in files.iter().filter(|(path, _)| is_manifest(path) || named.has(path)) {
                let name = path.to_string_lossy();
                let digest = outputs::digest(&folder, path, node).about(path)?;
                // A lock file that the last set-up rewrote stands for the one that it was given.
                let original = former
                    .changed
                    .get(&*name)
                    .filter(|[_, after]| *after == digest)
                    .map(|[before, _]| before.clone());
                digests.push((name.into_owned(), original.unwrap_or(digest)));
            }
            // With no file to tell two repositories apart, one must not get what was made from the other.
            let place = project.original().or(settings.workspace.as_ref()).filter(|_| digests.is_empty());
            let launch = settings.launch(&project.secrets)?;
            let services: Vec<_> =
                settings.services.iter().filter(|(_, service)| service.image.is_some()).collect();
            let mounts = Vec::from_iter(settings.mounts.iter().map(|mount| (&mount.host, &mount.container)));
            let circumstances = json!([
                image_ids,
                mounts,
                launch.environment,
                launch.directory,
                settings.security.isolation().profile,
                services
            ]);
            let key =
                ids::digest(json!([settings.setup, digests, place, circumstances]).to_string().as_bytes());
            Ok(Self { workspace, files, key })
        })
        .await
    }
}

/// The words of the commands that could be paths, from the workspace's top or any folder in it.
#[derive(Default)]
struct Named {
    files: HashSet<PathBuf>,
    /// Only words with a slash, or `test` in `make test` would be one.
    folders: HashSet<PathBuf>,
    patterns: Vec<Pattern>,
}

impl Named {
    fn in_commands(commands: &[String], workspace: &str) -> Self {
        let parts = |each: char| each.is_whitespace() || "<>|&;()[]'\"=`".contains(each);
        let mut named = Self::default();
        let mut previous = "";
        for word in commands.iter().flat_map(|command| command.split(parts)).filter(|word| !word.is_empty()) {
            let path = without_start(Path::new(word).strip_prefix(workspace).unwrap_or(Path::new(word)));
            if word.contains(['*', '?']) {
                named.patterns.extend(Pattern::new(&path.to_string_lossy()));
            } else if word.contains('/') && !PLACE_WORDS.contains(&previous) && path.file_name().is_some() {
                named.folders.insert(path);
            } else {
                named.files.insert(path);
            }
            previous = word;
        }
        named
    }

    fn has(&self, path: &Path) -> bool {
        let mut ends = (0..path.iter().count()).map(|skipped| path.iter().skip(skipped).collect::<PathBuf>());
        ends.any(|end| {
            self.files.contains(&end)
                || end.ancestors().any(|folder| self.folders.contains(folder))
                || self.patterns.iter().any(|pattern| pattern.matches_path(&end))
        })
    }
}

/// Without what says where it starts, such as `./` or `$PWD/`.
fn without_start(path: &Path) -> PathBuf {
    let is_start = |part: &&OsStr| {
        ["/", ".", ".."].iter().any(|it| part == it) || part.as_encoded_bytes().starts_with(b"$")
    };
    path.iter().skip_while(is_start).collect()
}

fn is_manifest(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_requirements =
        path.to_string_lossy().contains("requirements") && (name.ends_with(".txt") || name.ends_with(".in"));
    is_requirements
        || MANIFESTS.split_whitespace().any(|manifest| manifest == name)
        || MANIFEST_ENDS.iter().any(|end| name.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manifests_and_what_the_commands_name_count() {
        let commands = [
            "cd ./web && sh ./tools/init.sh --seed=/workspace/db/seed.sql",
            "pip install './lib[dev]' -e ./live ./ && cat db/*.up; make test; sh $PWD/a.sh $(pwd)/b.sh",
        ];
        let named = Named::in_commands(&commands.map(str::to_owned), "/workspace");
        let counts = |path: &&str| is_manifest(Path::new(path)) || named.has(Path::new(path));
        let inputs = "a.sh b.sh web/tools/init.sh db/seed.sql db/1.up lib/a/b.py a/package.json uv.lock requirements/dev.txt";
        let others = "web/app.js init.sh README.md db/1.down live/a.py test/a.py";
        let counted: Vec<_> = inputs.split(' ').chain(others.split(' ')).filter(counts).collect();
        assert_eq!(counted.join(" "), inputs);
    }
}
