//! Running one tool. Every call comes through here, whoever makes it, so the trail and the hooks see each once.

use std::time::Instant;

use dsh_base::{Result, lock, text};
use dsh_capability::bindings::Reply;
use dsh_capability::{Call, Given, Scope};
use dsh_database::Entry;
use dsh_gate::Grants;
use dsh_plugin::{Capability, Code, Plugin};
use serde_json::{Map, Value, json};

use crate::{Host, answer, conform, hosted};

/// How much of a reply the trail keeps. Commands have their output recorded in their own right.
const RECORDED_REPLY_BYTES: usize = 2000;

impl Host {
    /// Runs it between its two entries in the trail.
    pub async fn run(
        &self,
        outer: &Call,
        plugin: &Plugin,
        tool: &str,
        mut arguments: Map<String, Value>,
    ) -> Reply {
        if let Some(declared) = plugin.tool(tool) {
            // Whoever reads the trail knows each argument by one name.
            dsh_plugin::arguments::resolve_aliases(&declared.aliases, &mut arguments);
        }
        let mut call = Call { depth: outer.depth + 1, ..outer.clone() };
        call.author.plugin = plugin.identity();
        call.mask_variables_of(&grants_of(&call, plugin));
        let started = Instant::now();
        if let Some(Err(fault)) = call.project.as_ref().map(|project| project.secrets.check()) {
            // Without its arguments, which may hold the value.
            return call.refuse(tool, json!({}), fault).into();
        }
        let mut details = json!({ "arguments": arguments });
        if let Some(parent) = outer.author.call {
            details["parent"] = json!(parent);
            details["depth"] = json!(outer.depth);
        }
        let intent =
            match call.database.intend(&call.author, Entry { action: "tool.call", subject: tool, details }) {
                Ok(intent) => intent,
                Err(fault) => return fault.into(),
            };
        call.author.call = Some(intent.seq);
        call.author.root.get_or_insert_with(|| (intent.seq, tool.to_owned()));
        lock(&call.status).call.get_or_insert(intent.seq);

        let guarded = self.run_under_hooks(&call, plugin, tool, arguments).await;
        let mut reply = guarded.unwrap_or_else(|fault| self.reply_for(&call, Err(fault)));
        let outcome = json!({
            if reply.is_error { "error" } else { "reply" }: text::abridge(&reply.text, RECORDED_REPLY_BYTES),
            "duration_ms": started.elapsed().as_millis() as u64,
        });
        if let Err(fault) = intent.conclude(outcome, reply.is_error) {
            reply.text += &format!("\n[This call's outcome was not recorded. {fault}]");
        }
        reply
    }

    /// Fails if the tool did not start.
    async fn run_under_hooks(
        &self,
        call: &Call,
        plugin: &Plugin,
        tool: &str,
        arguments: Map<String, Value>,
    ) -> Result<Reply> {
        dsh_gate::check_depth(call.depth)?;
        let fit = |arguments| match plugin.tool(tool) {
            Some(declared) => conform(declared, arguments),
            None => Ok(arguments),
        };
        let hooks = self.hooks(call, tool)?;
        let arguments = hooks.before(fit(arguments)?, fit).await?;
        let reaches_files = |each: &Capability| matches!(each, Capability::Files | Capability::Process);
        if let Some(project) = call.project.as_ref().filter(|project| !project.secrets.mask.is_empty())
            && plugin.manifest.capabilities.iter().any(reaches_files)
        {
            dsh_gate::check_text(&project.secrets, json!(arguments).to_string().as_bytes())?;
        }
        let shown = hooks.watch_replies().then(|| arguments.clone());
        let mut reply = self.reply_for(call, self.invoke(call.clone(), plugin, tool, arguments).await);
        if let Some(arguments) = shown {
            hooks.after(&arguments, &mut reply).await;
        }
        Ok(reply)
    }

    /// With advice for a fault, and masked.
    pub(crate) fn reply_for(&self, call: &Call, result: Result<Reply>) -> Reply {
        let mut reply = result.unwrap_or_else(|fault| self.catalog.advise(fault, &call.config).into());
        answer::mask(&call.mask, &mut reply);
        reply
    }

    /// Runs the plugin's code, and nothing around it.
    pub(crate) async fn invoke(
        &self,
        call: Call,
        plugin: &Plugin,
        tool: &str,
        arguments: Map<String, Value>,
    ) -> Result<Reply> {
        let limits = call.config.plugins;
        let grants = grants_of(&call, plugin);
        let given = Given { script: plugin.script()?, settings: plugin.effective_settings() };
        let scope = || Scope::new(call, grants, given);
        match plugin.code {
            Code::Hosted { .. } => hosted::call(scope(), plugin, tool, arguments).await,
            _ => self.runtime()?.call(plugin, tool, arguments, limits, scope).await,
        }
    }
}

pub(crate) fn grants_of(call: &Call, plugin: &Plugin) -> Grants {
    Grants::of(plugin, &call.config).called_by(call.caller_grants.clone())
}
