//! Loads a script, finds the tool in it and calls that.

use std::rc::Rc;

use boa_engine::builtins::promise::PromiseState;
use boa_engine::object::builtins::JsPromise;
use boa_engine::{Context, JsError, JsObject, JsResult, JsValue, Module, js_error};
use dsh_runner_api::{CHECK, DONE};
use dsh_sdk::{Reply, Value};

use crate::host::Host;
use crate::{api, engine, failure, json, parse};

pub fn run(source: &str, tool: &str, arguments: &Value, host: Rc<dyn Host>) -> Reply {
    let mut context = match engine::start(&host) {
        Ok(context) => context,
        Err(error) => return Reply::failure(format!("The JavaScript engine did not start: {error}")),
    };
    match load_and_call(source, tool, arguments, &mut context) {
        Ok(result) => result.map_or_else(|| DONE.into(), Reply::from),
        Err(error) => Reply::failure(failure::describe(&error, source, &mut context)),
    }
}

fn load_and_call(
    source: &str,
    tool: &str,
    arguments: &Value,
    context: &mut Context,
) -> JsResult<Option<Value>> {
    let module = parse::module(source, context)?;
    settle(&module.load_link_evaluate(context), context)?;

    let functions = exported_functions(&module, context)?;
    if tool == CHECK && !functions.is_empty() {
        return Ok(None);
    }
    let named = |wanted: &str| functions.iter().find(|(name, _)| name == wanted);
    let only = functions.first().filter(|_| functions.len() == 1);
    let (_, function) = named(tool).or_else(|| named("default")).or(only).ok_or_else(
        || js_error!(Error: "The script must export its tool: export default function (args, dsh) { ... }"),
    )?;

    let arguments = [JsValue::from_json(arguments, context)?, api::dsh(context)];
    let result = function.call(&JsValue::undefined(), &arguments, context)?;
    let result = settle(&JsPromise::resolve(result, context)?, context)?;
    json::from_js(&result, context)
}

fn exported_functions(module: &Module, context: &mut Context) -> JsResult<Vec<(String, JsObject)>> {
    let exports = module.namespace(context);
    let mut functions = Vec::new();
    for name in exports.own_property_keys(context)? {
        if let Some(function) = exports.get(name.clone(), context)?.as_callable() {
            functions.push((name.to_string(), function));
        }
    }
    Ok(functions)
}

/// There are no timers and every capability blocks, so what is pending after the last job stays so.
fn settle(promise: &JsPromise, context: &mut Context) -> JsResult<JsValue> {
    context.run_jobs()?;
    match promise.state() {
        PromiseState::Fulfilled(value) => Ok(value),
        PromiseState::Rejected(reason) => Err(JsError::from_opaque(reason)),
        // The engine drops the error when its recursion limit is reached after an `await`.
        PromiseState::Pending => Err(
            js_error!(Error: "The script awaits a promise that nothing settles, or has too much recursion."),
        ),
    }
}
