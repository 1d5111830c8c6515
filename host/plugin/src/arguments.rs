//! Fits a call's arguments to the tool's schema. Models send numbers as strings and arrays as JSON
//! text, so a value is converted when its declared type leaves no doubt, and refused otherwise.

use std::collections::BTreeMap;

use dsh_base::json_outline::Outline;
use dsh_base::{Fault, Result, text};
use serde_json::{Map, Value};

/// The argument that the host adds to every tool that acts on a project.
pub const PROJECT: &str = "project_name";

/// A keyword of dsh's own, for an argument that is taken but not offered, and so costs no tokens.
pub(crate) const UNLISTED: &str = "unlisted";

pub fn is_listed(property: &Value) -> bool {
    property[UNLISTED] != true
}

/// Gives arguments their names in the schema. One that would displace another is left, for [`conform`] to refuse.
pub fn resolve_aliases(aliases: &BTreeMap<String, String>, arguments: &mut Map<String, Value>) {
    for (alias, name) in aliases {
        let is_free = |value: &Value| {
            value.is_null() || arguments.get(name).is_none_or(|own| own.is_null() || own == value)
        };
        if arguments.get(alias).is_some_and(is_free)
            && let Some(value) = arguments.shift_remove(alias).filter(|value| !value.is_null())
        {
            arguments.insert(name.clone(), value);
        }
    }
}

/// `also_known` are arguments that the caller has taken out already; they count for suggestions.
pub fn conform(
    schema: &Value,
    arguments: Map<String, Value>,
    also_known: &[&str],
) -> Result<Map<String, Value>> {
    object(schema, arguments, "", also_known).map_err(Fault::invalid)
}

fn object(
    schema: &Value,
    given: Map<String, Value>,
    prefix: &str,
    also_known: &[&str],
) -> Result<Map<String, Value>, String> {
    let Some(properties) = schema["properties"].as_object() else { return Ok(given) };
    let required = || schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let takes_others = schema.get("additionalProperties").is_some_and(|others| *others != false);
    let mut conformed = Map::new();
    for (name, value) in given {
        let value = match properties.get(&name) {
            // Null stands for "not given", unless any value at all is wanted.
            Some(property)
                if value.is_null()
                    && (property.get("type").is_some() || !required().any(|each| each == name)) =>
            {
                continue;
            }
            Some(property) => fit(property, value, &format!("{prefix}{name}"))?,
            None if takes_others => fit(&schema["additionalProperties"], value, &format!("{prefix}{name}"))?,
            None => {
                let listed = properties.iter().filter(|(_, property)| is_listed(property));
                let known: Vec<&str> =
                    listed.map(|(name, _)| name.as_str()).chain(also_known.iter().copied()).collect();
                let advice = text::did_you_mean(&name, known.iter().copied());
                let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
                return Err(format!(
                    "There is no argument `{prefix}{}`.{advice} The arguments are: {known}.",
                    text::glimpse(&name)
                ));
            }
        };
        conformed.insert(name, value);
    }
    for (name, property) in properties {
        // A default that breaks its own schema is the plugin's mistake, and no reason to fail the call.
        if !conformed.contains_key(name)
            && let Some(default) = property.get("default").filter(|default| !default.is_null())
            && let Ok(value) = fit(property, default.clone(), name)
        {
            conformed.insert(name.clone(), value);
        }
    }
    match required().find(|name| !conformed.contains_key(*name)) {
        Some(missing) => Err(format!("The argument `{prefix}{missing}` is required.")),
        None => Ok(conformed),
    }
}

fn fit(schema: &Value, value: Value, name: &str) -> Result<Value, String> {
    let wrong = |wanted: &str, value: &Value| {
        format!("`{name}` must be {wanted}, not {}.", text::glimpse(&value.to_string()))
    };
    let value = match schema["type"].as_str() {
        Some(kind) => convert(kind, value).map_err(|value| wrong(&with_article(kind), &value))?,
        None => value,
    };
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(&value)) {
        let choices: Vec<String> = choices.iter().map(Value::to_string).collect();
        return Err(wrong(&format!("one of {}", choices.join(", ")), &value));
    }
    let bound = |keyword: &str| Some((value.as_f64()?, schema[keyword].as_f64()?));
    if bound("minimum").is_some_and(|(number, least)| number < least) {
        return Err(wrong(&format!("at least {}", schema["minimum"]), &value));
    }
    if bound("maximum").is_some_and(|(number, most)| number > most) {
        return Err(wrong(&format!("at most {}", schema["maximum"]), &value));
    }
    match value {
        Value::Object(fields) => object(schema, fields, &format!("{name}."), &[]).map(Value::Object),
        Value::Array(items) => items
            .into_iter()
            .enumerate()
            .map(|(index, item)| fit(&schema["items"], item, &format!("{name}[{index}]")))
            .collect(),
        other => Ok(other),
    }
}

/// Gives the value back if it cannot be converted.
fn convert(kind: &str, value: Value) -> Result<Value, Value> {
    match (kind, &value) {
        ("string", Value::String(_))
        | ("number", Value::Number(_))
        | ("boolean", Value::Bool(_))
        | ("array", Value::Array(_))
        | ("object", Value::Object(_))
        | ("null", Value::Null) => Ok(value),
        ("integer", Value::Number(number)) if !number.is_f64() => Ok(value),
        ("integer", Value::Number(number)) => {
            let whole =
                number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 2f64.powi(53));
            whole.map(|number| Value::from(number as i64)).ok_or(value)
        }
        // Not floats: 1.10 would arrive as "1.1".
        ("string", Value::Number(number)) if !number.is_f64() => Ok(value.to_string().into()),
        ("string", Value::Bool(_)) => Ok(value.to_string().into()),
        (_, Value::String(text)) if !Outline::of(text.as_bytes()).has_too_many_values() => {
            let text = if kind == "boolean" { &text.to_lowercase() } else { text };
            let parsed = serde_json::from_str::<Value>(text).ok().filter(|parsed| !parsed.is_string());
            parsed.and_then(|parsed| convert(kind, parsed).ok()).ok_or(value)
        }
        _ => Err(value),
    }
}

fn with_article(kind: &str) -> String {
    format!("{} {kind}", if kind.starts_with(['a', 'i', 'o']) { "an" } else { "a" })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn conformed(arguments: Value) -> Result<Value> {
        let schema = json!({
            "properties": {
                "limit": { "type": "integer", "minimum": 1 },
                "all": { "type": "boolean" },
                "paths": { "type": "array", "items": { "type": "string" } },
                "content": { "type": "string" },
                "mode": { "type": "string", "enum": ["a", "b"] },
                "inner": { "type": "object", "properties": { "n": { "type": "number" } }, "required": ["n"] },
            },
        });
        conform(&schema, serde_json::from_value(arguments).unwrap(), &[PROJECT]).map(Value::from)
    }

    #[test]
    fn values_are_converted_by_their_declared_type() {
        let sent = json!({
            "limit": "5",
            "all": "False",
            "paths": "[\"a\", 7]",
            "content": "[1]",
            "mode": null,
            "inner": "{\"n\": \"1.5\"}",
        });
        let meant =
            json!({ "limit": 5, "all": false, "paths": ["a", "7"], "content": "[1]", "inner": { "n": 1.5 } });
        assert_eq!(conformed(sent), Ok(meant));
        assert_eq!(conformed(json!({ "limit": 5.0 })), Ok(json!({ "limit": 5 })));
    }

    #[test]
    fn an_alias_never_displaces_another_value() {
        let aliases = [("file_path".to_owned(), "path".to_owned())].into();
        for (given, meant) in [
            (json!({ "file_path": "a" }), json!({ "path": "a" })),
            (json!({ "file_path": "a", "path": null }), json!({ "path": "a" })),
            (json!({ "file_path": "a", "path": "a" }), json!({ "path": "a" })),
            (json!({ "file_path": null, "path": "b" }), json!({ "path": "b" })),
            (json!({ "file_path": "a", "path": "b" }), json!({ "file_path": "a", "path": "b" })),
        ] {
            let mut given = serde_json::from_value(given).unwrap();
            resolve_aliases(&aliases, &mut given);
            assert_eq!(Value::from(given), meant);
        }
    }

    #[test]
    fn defaults_fill_what_is_not_given() {
        let number = json!({ "type": "integer", "default": 3 });
        let inner = json!({ "type": "object", "properties": { "n": number }, "default": {} });
        let unfit = json!({ "type": "integer", "default": "many" });
        let schema =
            json!({ "properties": { "n": number, "inner": inner, "unfit": unfit }, "required": ["n"] });
        let filled =
            |given| Value::from(conform(&schema, serde_json::from_value(given).unwrap(), &[]).unwrap());
        assert_eq!(filled(json!({ "n": null })), json!({ "n": 3, "inner": { "n": 3 } }));
        assert_eq!(filled(json!({ "n": 0, "inner": { "n": 1 } })), json!({ "n": 0, "inner": { "n": 1 } }));
    }

    #[test]
    fn mistakes_are_named() {
        for (arguments, message) in [
            (json!({ "limt": 1 }), "no argument `limt`. Did you mean `limit`?"),
            (json!({ "project": "p" }), "Did you mean `project_name`?"),
            (json!({ "limit": "five" }), "`limit` must be an integer, not \"five\"."),
            (json!({ "limit": 1.5 }), "must be an integer"),
            (json!({ "limit": 0 }), "at least 1"),
            (json!({ "content": { "a": 1 } }), "must be a string"),
            (json!({ "mode": "c" }), "one of \"a\", \"b\""),
            (json!({ "paths": [[]] }), "`paths[0]` must be a string"),
            (json!({ "inner": { "n": null } }), "`inner.n` is required"),
        ] {
            let error = conformed(arguments).unwrap_err().message;
            assert!(error.contains(message), "{error}");
        }
    }
}
