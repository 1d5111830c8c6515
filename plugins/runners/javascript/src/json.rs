//! Carries values into the engine and out of it.

use dsh_sdk::{Value as Json, serde_json};
use rquickjs::{Ctx, Exception, IntoJs, Result, Value};

pub fn to_js<'js>(ctx: &Ctx<'js>, json: &Json) -> Result<Value<'js>> {
    match json {
        Json::String(text) => text.into_js(ctx),
        _ => ctx.json_parse(json.to_string()),
    }
}

/// What `JSON.stringify` makes of a value, so dates and `toJSON` work; `None` for `undefined`.
pub fn from_js(value: &Value<'_>) -> Result<Option<Json>> {
    if let Some(text) = value.as_string() {
        return Ok(Some(text.to_string_lossy()?.into()));
    }
    let Some(text) = value.ctx().json_stringify(value)? else { return Ok(None) };
    serde_json::from_str(&text.to_string_lossy()?).map(Some).map_err(|error| {
        Exception::throw_message(value.ctx(), &format!("The value cannot be sent as JSON: {error}."))
    })
}
