//! The `dsh` and `console` objects.

use std::rc::Rc;

use boa_engine::object::ObjectInitializer;
use boa_engine::property::{Attribute, PropertyDescriptor};
use boa_engine::{Context, JsNativeError, JsResult, JsString, JsValue, NativeFunction, js_error, js_string};
use dsh_runner_api::METHODS;
use dsh_sdk::Value;

use crate::host::Host;
use crate::json;

/// Connects the engine to the host and defines `console`.
pub fn install(host: Rc<dyn Host>, context: &mut Context) -> JsResult<()> {
    context.insert_data(host);
    let mut console = ObjectInitializer::new(context);
    for level in ["log", "info", "debug", "warn", "error"] {
        console.function(NativeFunction::from_fn_ptr(log), JsString::from(level), 0);
    }
    let console = console.build();
    context.register_global_property(
        js_string!("console"),
        console,
        Attribute::WRITABLE | Attribute::CONFIGURABLE,
    )
}

/// A tool's second argument. It is no global, so loading a script cannot touch the project.
pub fn dsh(context: &mut Context) -> JsValue {
    let mut dsh = ObjectInitializer::new(context);
    for method in METHODS {
        let function =
            NativeFunction::from_copy_closure(move |_, values, context| call(method, values, context));
        dsh.function(function.clone(), JsString::from(method), 0);
        if let Some(alias) = camel_case(method) {
            dsh.function(function, alias, 0);
        }
    }
    dsh.build().into()
}

fn call(method: &str, values: &[JsValue], context: &mut Context) -> JsResult<JsValue> {
    let values = values.iter().map(|value| Ok(json::from_js(value, context)?.unwrap_or_default()));
    let values = values.collect::<JsResult<Vec<_>>>()?;
    let result = ask_host(method, &values, context)?;
    // A method with no result gives `undefined`, so `return dsh.write_file(…)` is a tool with none.
    if result.is_null() && method != "store_get" {
        return Ok(JsValue::undefined());
    }
    let value = JsValue::from_json(&result, context)?;
    // A stored value is the script's own, and comes back as it went in.
    if method != "store_get" {
        add_aliases(&result, &value, context)?;
    }
    Ok(value)
}

fn log(_: &JsValue, values: &[JsValue], context: &mut Context) -> JsResult<JsValue> {
    let show = |value: &JsValue| match value.as_string() {
        Some(text) => text.to_std_string_lossy().into(),
        None => value.display().to_string().into(),
    };
    ask_host("log", &values.iter().map(show).collect::<Vec<Value>>(), context)?;
    Ok(JsValue::undefined())
}

fn ask_host(method: &str, values: &[Value], context: &Context) -> JsResult<Value> {
    let host =
        context.get_data::<Rc<dyn Host>>().ok_or_else(|| js_error!(Error: "The engine has no host."))?;
    host.call(method, values).map_err(|error| JsNativeError::error().with_message(error.message).into())
}

/// Lets `exitCode` read `exit_code`. Aliases are not enumerable, so a reply has each field once.
fn add_aliases(shape: &Value, value: &JsValue, context: &mut Context) -> JsResult<()> {
    let Some(object) = value.as_object() else { return Ok(()) };
    for (index, item) in shape.as_array().into_iter().flatten().enumerate() {
        add_aliases(item, &object.get(index, context)?, context)?;
    }
    for (name, item) in shape.as_object().into_iter().flatten() {
        let field = object.get(JsString::from(name.as_str()), context)?;
        add_aliases(item, &field, context)?;
        if let Some(alias) = camel_case(name) {
            let hidden = PropertyDescriptor::builder().value(field).writable(true).configurable(true);
            object.define_property_or_throw(alias, hidden, context)?;
        }
    }
    Ok(())
}

/// The other spelling of a snake_case name, if it has one.
fn camel_case(name: &str) -> Option<JsString> {
    let (first, rest) = name.split_once('_')?;
    let mut alias = first.to_owned();
    for word in rest.split('_') {
        let mut letters = word.chars();
        alias.extend(letters.next().map(|letter| letter.to_ascii_uppercase()).into_iter().chain(letters));
    }
    Some(alias.into())
}
