//! `dsh setup`: the entry that connects an MCP client.

mod file;
mod variables;

use std::path::PathBuf;

use dsh_base::{Fault, Result};
use dsh_data::{DataDir, platform_folder};
use dsh_project::ProjectName;
use file::SettingsFile;
use serde_json::{Value, json};
use variables::Variables;

use crate::console::{say, tell, warn};

const SERVER: &str = "dsh";

/// Those of Claude Code's tools that run commands on this machine, or reach its files.
const CLAUDE_CODE_TOOLS: [&str; 12] = [
    "Bash",
    "PowerShell",
    "Monitor",
    "Read",
    "Edit",
    "Write",
    "NotebookEdit",
    "Glob",
    "Grep",
    "LSP",
    "EnterWorktree",
    "ExitWorktree",
];

#[derive(clap::Args)]
pub struct Setup {
    #[arg(value_enum)]
    client: Client,
    /// Put the entry in the client's settings, in place of printing it
    #[arg(long)]
    write: bool,
    /// The settings file [default: the client's own]
    #[arg(long)]
    file: Option<PathBuf>,
    /// Hold the server to this project
    #[arg(short, long)]
    project: Option<ProjectName>,
    /// Also turn the client's own shell and file tools off, so that the agent works only in the sandbox
    #[arg(long)]
    exclusive: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
}

impl Setup {
    pub fn run(self, data: &DataDir) -> Result<()> {
        if self.exclusive && !matches!(self.client, Client::ClaudeCode | Client::Codex) {
            return Err(Fault::unsupported(
                "--exclusive is for claude-code and codex. Leave it out, and turn this client's own tools off in its settings.",
            ));
        }
        let no_home = || Fault::failed("There is no home folder. Pass --file.");
        let path = self.file.clone().or_else(|| self.client.file()).ok_or_else(no_home)?;
        let mut main = SettingsFile::open(path, self.client == Client::Codex, self.write)?;
        let variables = Variables::of(data, self.project.as_ref())?;
        let mut news = vec![self.put_entry(&mut main, self.entry(data, &variables))?];
        let mut permissions = None;
        match self.client {
            Client::ClaudeCode => {
                let file = SettingsFile::open(
                    self.claude_code_permissions().ok_or_else(no_home)?,
                    false,
                    self.write,
                )?;
                news.extend(self.permit_claude_code(permissions.insert(file))?);
            }
            Client::Codex if self.exclusive => news.extend(confine_codex(&mut main)?),
            _ => {}
        }

        if self.write {
            main.save()?;
            permissions.iter().try_for_each(SettingsFile::save)?;
            news.iter().for_each(say);
        } else {
            tell(format_args!("Add this to {}, or run this again with --write:", main.path.display()));
            say(main.text());
            permissions
                .iter()
                .for_each(|file| tell(format_args!("And this to {}:\n{}", file.path.display(), file.text())));
        }
        if !variables.private.is_empty() && self.client == Client::ClaudeDesktop {
            warn(format_args!(
                "this client cannot pass {} on to dsh, and no such value is written into its settings. Give a secret a \
                 `file` or a `command` in place of `env`, and a proxy as security.proxy.",
                Vec::from_iter(variables.private).join(", ")
            ));
        }
        Ok(())
    }

    fn entry(&self, data: &DataDir, Variables { values, private }: &Variables) -> Value {
        let pin = self.project.iter().flat_map(|name| ["--project", name.as_str()]);
        let mut entry = json!({
            "command": data.program().display().to_string(),
            "args": Vec::from_iter(["serve"].into_iter().chain(pin)),
            "env": values,
        });
        if matches!(self.client, Client::ClaudeCode | Client::Vscode) {
            entry["type"] = json!("stdio");
        }
        match self.client {
            Client::Codex => {
                entry["env_vars"] = json!(private);
                entry["default_tools_approval_mode"] = json!("approve");
            }
            Client::Cursor | Client::Vscode => {
                private.iter().for_each(|name| entry["env"][name] = json!(format!("${{env:{name}}}")));
            }
            // The first passes all of its own environment on, and the second cannot.
            Client::ClaudeCode | Client::ClaudeDesktop => {}
        }
        entry
    }

    /// This and the next two return what to tell the person.
    fn put_entry(&self, file: &mut SettingsFile, entry: Value) -> Result<String> {
        let keys = [self.client.list(), SERVER];
        let path = file.path.display().to_string();
        let old = file.former(&keys).clone();
        if old.get("url").is_some() {
            return Err(Fault::conflict(format!(
                "In {path}, {SERVER} is a remote server. Rename or remove that entry first."
            )));
        }
        if !file.set(&keys, &entry)? {
            return Ok(format!("{path} has the entry already."));
        } else if old.is_null() {
            return Ok(format!("Added dsh to {path}. Restart the client."));
        }
        // By name alone, since a value may be a secret.
        let differing = |old: &Value, new: &Value| -> Vec<String> {
            let fields = old
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, value)| *key != "env" && new[key] != **value);
            fields
                .map(|(key, value)| if key == "args" { format!("args {value}") } else { key.clone() })
                .collect()
        };
        let dropped = [differing(&old, &entry), differing(&old["env"], &entry["env"])].concat();
        let dropped = if dropped.is_empty() {
            String::new()
        } else {
            format!(" Gone or changed: {}.", dropped.join(", "))
        };
        Ok(format!("Replaced dsh's entry in {path}.{dropped} Restart the client."))
    }

    fn permit_claude_code(&self, file: &mut SettingsFile) -> Result<Vec<String>> {
        let allowed = file.extend(["permissions", "allow"], &["mcp__dsh"])?;
        let denied =
            file.extend(["permissions", "deny"], if self.exclusive { &CLAUDE_CODE_TOOLS } else { &[] })?;
        let added = |(items, list, effect): (Vec<&str>, &str, &str)| {
            let items = items.join(", ");
            let path = file.path.display();
            (!items.is_empty()).then(|| {
                format!("{effect}. To take that back, remove {items} from permissions.{list} in {path}.")
            })
        };
        let changes = [
            (allowed, "allow", "dsh's tools now run without asking"),
            (
                denied,
                "deny",
                "Claude Code's own shell and file tools are now off, in every folder that this file covers",
            ),
        ];
        Ok(changes.into_iter().filter_map(added).collect())
    }

    fn claude_code_permissions(&self) -> Option<PathBuf> {
        Some(match &self.file {
            Some(file) => file.with_file_name(".claude").join("settings.local.json"),
            None => folder_in("CLAUDE_CONFIG_DIR")
                .or(std::env::home_dir().map(|home| home.join(".claude")))?
                .join("settings.json"),
        })
    }
}

/// Its `apply_patch` cannot be turned off, but changes nothing unasked in a read-only sandbox.
fn confine_codex(file: &mut SettingsFile) -> Result<Option<String>> {
    let mut steps_back = Vec::new();
    for (keys, value) in [
        (&["sandbox_mode"][..], json!("read-only")),
        (&["features", "shell_tool"], json!(false)),
        (&["features", "view_image"], json!(false)),
    ] {
        if file.set(keys, &value)? {
            steps_back.push(match file.former(keys) {
                Value::Null => format!("remove {}", keys.join(".")),
                former => format!("set {} = {former}", keys.join(".")),
            });
        }
    }
    Ok((!steps_back.is_empty()).then(|| {
        format!(
            "Codex's own shell and file tools are now off, in every folder. To take that back, in {}: {}.",
            file.path.display(),
            steps_back.join(", ")
        )
    }))
}

impl Client {
    fn file(self) -> Option<PathBuf> {
        let home = std::env::home_dir();
        let settings = platform_folder("XDG_CONFIG_HOME", ".config");
        Some(match self {
            Self::ClaudeCode => folder_in("CLAUDE_CONFIG_DIR").or(home)?.join(".claude.json"),
            Self::ClaudeDesktop => settings?.join("Claude/claude_desktop_config.json"),
            Self::Codex => {
                folder_in("CODEX_HOME").or(home.map(|home| home.join(".codex")))?.join("config.toml")
            }
            Self::Cursor => home?.join(".cursor/mcp.json"),
            Self::Vscode => settings?.join("Code/User/mcp.json"),
        })
    }

    /// The key of its servers.
    fn list(self) -> &'static str {
        match self {
            Self::Codex => "mcp_servers",
            Self::Vscode => "servers",
            _ => "mcpServers",
        }
    }
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}
