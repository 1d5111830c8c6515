//! What a plugin declares: its tools, and the capabilities that they need.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;

use dsh_base::{Code, Fault, Result, text};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Capability, schema};

const VERSION: u32 = 1;

/// Clients allow 64 characters, and put the server's name in front.
const MAX_NAME_CHARS: usize = 48;
const MAX_DESCRIPTION_BYTES: usize = 2000;
const MAX_ADVICE_BYTES: usize = 200;
const MAX_TOOLS: usize = 256;
const MAX_MANIFEST_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub version: u32,
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub capabilities: BTreeSet<Capability>,
    #[serde(default)]
    pub tools: Vec<Tool>,
    /// Any of these declares the capability `hooks`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub hooks: BTreeSet<Hook>,
    /// What the operator may set, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, Setting>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    BeforeCall,
    AfterCall,
}

impl Hook {
    /// It is called like a tool of this name.
    pub fn name(self) -> &'static str {
        match self {
            Self::BeforeCall => "before_call",
            Self::AfterCall => "after_call",
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setting {
    pub description: String,
    /// Without one, the operator must give a value.
    pub default: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
    /// Other names for its arguments, each with the name in the schema. Clients are not told of them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub aliases: BTreeMap<String, String>,
    pub read_only: bool,
    pub destructive: bool,
    /// Whether it acts on a project, and so takes `project_name`.
    pub project: bool,
    /// Hidden from a server that is held to one project.
    pub creates_project: bool,
    /// Hidden when the operator has turned authoring off.
    pub authors_tools: bool,
    /// What the host adds to a message with that code, as long as this tool is offered.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub advice: BTreeMap<Code, String>,
    pub examples: Vec<Example>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Example {
    pub arguments: Map<String, Value>,
    pub expect: String,
}

impl Manifest {
    pub fn new(
        name: &str,
        description: &str,
        capabilities: BTreeSet<Capability>,
        tools: Vec<Tool>,
    ) -> Result<Self> {
        Self {
            version: VERSION,
            name: name.to_owned(),
            description: description.to_owned(),
            capabilities,
            tools,
            hooks: BTreeSet::new(),
            settings: BTreeMap::new(),
        }
        .checked()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let invalid =
            |why: &dyn fmt::Display| Fault::invalid(format!("The plugin's manifest is not valid: {why}."));
        if bytes.len() > MAX_MANIFEST_BYTES {
            return Err(invalid(&"it is larger than 1 MiB"));
        }
        let json = dsh_base::user_files::decode(bytes).ok_or_else(|| invalid(&"it is not UTF-8 text"))?;
        let parsed = serde_json::from_str::<Self>(&json);
        let version = parsed.as_ref().map(|manifest| manifest.version.into()).ok();
        match version.or_else(|| serde_json::from_str::<Value>(&json).ok()?["version"].as_u64()) {
            Some(version) if version > VERSION.into() => Err(Fault::unsupported(format!(
                "The plugin's manifest is for a newer dsh (format {version}; this one reads {VERSION}). Upgrade dsh."
            ))),
            _ => parsed.map_err(|error| invalid(&error))?.checked(),
        }
    }

    /// One bad name or schema can break a whole conversation in some clients, so none gets past here.
    fn checked(mut self) -> Result<Self> {
        if self.tools.len() > MAX_TOOLS || (self.tools.is_empty() && self.hooks.is_empty()) {
            return Err(Fault::invalid(format!("A plugin has 1 to {MAX_TOOLS} tools, or else a hook.")));
        }
        if !self.hooks.is_empty() {
            self.capabilities.insert(Capability::Hooks);
        }
        self.settings.keys().try_for_each(|name| Self::check_name("setting", name))?;
        let mut names: HashSet<String> = self.hooks.iter().map(|hook| hook.name().to_owned()).collect();
        for tool in &mut self.tools {
            let name = &tool.name;
            Self::check_name("tool", name)?;
            let problem = |why: &str| Fault::invalid(format!("The tool `{name}` {why}."));
            if !names.insert(name.clone()) {
                return Err(problem("is declared twice"));
            }
            if tool.description.trim().is_empty() || tool.description.len() > MAX_DESCRIPTION_BYTES {
                return Err(problem(&format!("needs a description of 1 to {MAX_DESCRIPTION_BYTES} bytes")));
            }
            if tool.advice.values().any(|advice| advice.len() > MAX_ADVICE_BYTES) {
                return Err(problem(&format!("has advice of over {MAX_ADVICE_BYTES} bytes")));
            }
            tool.input_schema = schema::flatten(&tool.input_schema)
                .map_err(|why| problem(&format!("has an unusable schema: {why}")))?;
            let is_argument = |name: &str| tool.input_schema["properties"].get(name).is_some();
            if let Some((alias, _)) =
                tool.aliases.iter().find(|(alias, name)| is_argument(alias) || !is_argument(name))
            {
                let alias = text::glimpse(alias);
                return Err(problem(&format!(
                    "has the alias `{alias}`, which must be a new name for one of its arguments"
                )));
            }
            if tool.project && tool.input_schema["properties"].get(crate::arguments::PROJECT).is_some() {
                return Err(problem("declares project_name, which dsh adds by itself. Leave it out"));
            }
        }
        Self::check_name("plugin", &self.name).map(|()| self)
    }

    pub fn check_name(of: &str, name: &str) -> Result<()> {
        let allowed = |each: char| each.is_ascii_alphanumeric() || matches!(each, '_' | '-');
        if name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(allowed)
            && name.len() <= MAX_NAME_CHARS
        {
            return Ok(());
        }
        Err(Fault::invalid(format!(
            "{:?} cannot be a {of}'s name. Use up to {MAX_NAME_CHARS} letters, digits, _ and -, \
             starting with a letter.",
            text::glimpse(name)
        )))
    }
}

impl Default for Tool {
    fn default() -> Self {
        Self {
            name: String::new(),
            description: String::new(),
            input_schema: Value::Object(Map::new()),
            aliases: BTreeMap::new(),
            read_only: false,
            destructive: false,
            project: true,
            creates_project: false,
            authors_tools: false,
            advice: BTreeMap::new(),
            examples: Vec::new(),
        }
    }
}
