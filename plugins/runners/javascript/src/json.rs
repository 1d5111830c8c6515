//! Takes values out of the engine.

use boa_engine::{Context, JsError, JsResult, JsValue, js_error, js_string};
use dsh_sdk::{Value, serde_json};

/// What `JSON.stringify` makes of a value, so dates and `toJSON` work; `None` for `undefined`.
pub fn from_js(value: &JsValue, context: &mut Context) -> JsResult<Option<Value>> {
    if let Some(text) = value.as_string() {
        return Ok(Some(text.to_std_string_lossy().into()));
    }
    let stringify = context.intrinsics().objects().json().get(js_string!("stringify"), context)?;
    let stringify =
        stringify.as_callable().ok_or_else(|| js_error!(TypeError: "JSON.stringify is not a function"))?;
    let json = stringify.call(&JsValue::undefined(), std::slice::from_ref(value), context)?;
    json.as_string()
        .map(|json| serde_json::from_str(&json.to_std_string_lossy()).map_err(JsError::from_rust))
        .transpose()
}
