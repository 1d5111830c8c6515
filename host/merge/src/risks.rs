//! What deserves a closer look, since it may run on the person's machine without their starting it, or lead elsewhere.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use ignore::gitignore::Gitignore;
use serde_json::Value;

use crate::changes::Change;
use crate::git_view::parse_ignores;
use crate::patch;

/// Each with patterns as in a `.gitignore`.
const KINDS: [(&str, &str); 7] = [
    (
        "a git hook, which runs when you commit or push",
        ".husky .githooks .git-hooks githooks .lefthook .pre-commit-config.y*ml lefthook*.y*ml .lefthook*.y*ml .huskyrc* \
         .lintstagedrc* lint-staged.config.* .overcommit.yml pre-commit pre-push commit-msg post-checkout post-merge",
    ),
    (
        "it tells git where to fetch, or which filters to run",
        ".gitmodules .gitattributes .lfsconfig .gitconfig",
    ),
    (
        "CI runs it, with your secrets",
        "**/.github/workflows **/.github/actions .gitlab-ci.yml .gitlab .circleci .buildkite .ci .travis.yml .drone.yml \
         .woodpecker* Jenkinsfile azure-pipelines.yml bitbucket-pipelines.yml **/.gitea/workflows **/.forgejo/workflows",
    ),
    (
        "your editor or agent may run it",
        ".vscode *.code-workspace .idea .run .zed .devcontainer .devcontainer.json .dir-locals.el .exrc .nvim.lua .nvimrc \
         .claude .cursor .codex .gemini .mcp.json",
    ),
    (
        "your shell may run it when you enter the folder",
        ".envrc .mise.toml mise.toml .autoenv* shell.nix flake.nix",
    ),
    (
        "it runs when you install or build",
        "setup.py build.rs binding.gyp extconf.rb *.gemspec Gemfile .pnpmfile.*js .npmrc .yarnrc* **/.cargo/config* \
         install.sh Makefile GNUmakefile justfile gradlew mvnw gradle-wrapper.* *.gradle *.gradle.kts",
    ),
    ("Python runs it by itself", "*.pth sitecustomize.py usercustomize.py conftest.py"),
];

pub struct Risks(Vec<(&'static str, Gitignore)>);

impl Risks {
    pub fn new() -> Self {
        let patterns = |words: &str| parse_ignores(words.to_lowercase().replace(' ', "\n").as_bytes());
        Self(KINDS.map(|(why, words)| (why, patterns(words))).into())
    }

    /// `texts` are the file's before and after.
    pub fn of(&self, change: &Change, [old, new]: [Option<&[u8]>; 2]) -> Vec<String> {
        let Some(entry) = change.after else { return Vec::new() };
        // A Mac's file system finds any spelling.
        let path = change.path.to_string_lossy().to_lowercase();
        let kinds = self.0.iter().filter(|(_, it)| it.matched_path_or_any_parents(&path, false).is_ignore());
        let mut risks: Vec<String> = kinds.map(|(why, _)| (*why).to_owned()).collect();
        let scripts = |text: Option<&[u8]>| {
            let text = text?;
            let manifest: Value =
                serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)).ok()?;
            manifest.get("scripts").cloned()
        };
        let has_scripts =
            ["package.json", "composer.json"].iter().any(|name| Path::new(&path).ends_with(name));
        if has_scripts && scripts(new).is_some_and(|now| Some(now) != scripts(old)) {
            risks.push("its scripts have changed, and some run when you install".to_owned());
        }
        if entry.is_executable() && !change.before.is_some_and(|before| before.is_executable()) {
            risks.push("a new executable".to_owned());
        }
        if entry.is_link {
            let target = Path::new(OsStr::from_bytes(new.unwrap_or_default()));
            let place = if leaves(&change.path, target) { ", outside the folder" } else { "" };
            risks.push(format!("a symlink to {}{place}", patch::name(target)));
        }
        risks
    }
}

fn leaves(link: &Path, target: &Path) -> bool {
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    target.components().try_fold(link.iter().count() - 1, step).is_none()
}
