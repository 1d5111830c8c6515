//! Runs a tool that is written in JavaScript: an ES module that exports a `function (args, dsh)`.

mod api;
#[cfg(target_family = "wasm")]
mod clock;
mod console;
mod engine;
mod failure;
mod host;
mod json;
mod script;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use dsh_sdk::{Project, Reply, Result, Value};

dsh_sdk::runner!(run);

fn run(tool: &str, arguments: Value, project: Project) -> Result<Reply> {
    let source = dsh_sdk::context::script().ok_or("The JavaScript runner was given no script.")?;
    Ok(script::run(&source, tool, &arguments, Rc::new(project)))
}
