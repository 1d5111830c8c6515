//! Rewrites a JSON Schema in the subset that every client accepts, or says why it cannot.

use serde_json::{Map, Value, json};

const MAX_DEPTH: usize = 16;
const MAX_BYTES: usize = 16 << 10;

/// References can multiply a small schema into a huge one; this stops that early.
const MAX_NODES: usize = 2000;

const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "object", "array", "null"];
const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

/// Keywords that are passed on as they are, each with a test of its value. All others are dropped.
const PLAIN: [(&str, Test); 17] = [
    ("description", Value::is_string),
    ("title", Value::is_string),
    ("default", |_| true),
    ("enum", |value| value.as_array().is_some_and(|choices| !choices.is_empty())),
    ("required", |value| value.as_array().is_some_and(|names| names.iter().all(Value::is_string))),
    ("format", Value::is_string),
    ("pattern", Value::is_string),
    ("minimum", Value::is_number),
    ("maximum", Value::is_number),
    ("exclusiveMinimum", Value::is_number),
    ("exclusiveMaximum", Value::is_number),
    ("minLength", Value::is_u64),
    ("maxLength", Value::is_u64),
    ("minItems", Value::is_u64),
    ("maxItems", Value::is_u64),
    ("uniqueItems", Value::is_boolean),
    (crate::arguments::UNLISTED, Value::is_boolean),
];

type Test = fn(&Value) -> bool;
type Schema = Map<String, Value>;

pub fn flatten(root: &Value) -> Result<Value, String> {
    if root.to_string().len() > 4 * MAX_BYTES {
        return Err(format!("it is larger than {MAX_BYTES} bytes"));
    }
    let mut flat = Flattener { root, nodes: 0 }.schema(root, 0)?;
    if let Some(combinator) = COMBINATORS.iter().find(|combinator| flat.contains_key(**combinator)) {
        return Err(format!(
            "it has {combinator} at the top. Make it one object whose properties are optional"
        ));
    }
    if flat.entry("type").or_insert(json!("object")) != "object" {
        return Err("its type must be \"object\"".to_owned());
    }
    if !flat.contains_key("properties") {
        flat.insert("properties".to_owned(), json!({}));
        flat.entry("additionalProperties").or_insert(json!(true));
    }
    let flat = Value::Object(flat);
    if flat.to_string().len() > MAX_BYTES {
        Err(format!("it is larger than {MAX_BYTES} bytes"))
    } else {
        Ok(flat)
    }
}

struct Flattener<'a> {
    root: &'a Value,
    nodes: usize,
}

impl Flattener<'_> {
    fn schema(&mut self, schema: &Value, depth: usize) -> Result<Schema, String> {
        self.nodes += 1;
        if depth > MAX_DEPTH || self.nodes > MAX_NODES {
            return Err("it refers to itself, or is too deep or too large".to_owned());
        }
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Bool(true) => return Ok(Schema::new()),
            other => {
                return Err(format!(
                    "{} is not a schema; write it like {{\"type\": \"string\"}}",
                    dsh_base::text::glimpse(&other.to_string())
                ));
            }
        };
        let mut flat = Schema::new();
        if let Some(reference) = keywords.get("$ref") {
            let target =
                reference.as_str().and_then(|reference| self.root.pointer(reference.strip_prefix('#')?));
            flat = self.schema(
                target.ok_or_else(|| format!("$ref {reference} leads to nothing in this schema"))?,
                depth + 1,
            )?;
        }
        for (keyword, value) in keywords {
            flat.extend(self.keyword(keyword, value, depth + 1)?);
        }
        if flat.get("type").is_some_and(|kind| kind == "array") {
            flat.entry("items").or_insert(json!({}));
        }
        Ok(flat)
    }

    /// What stands in for one keyword.
    fn keyword(&mut self, keyword: &str, value: &Value, depth: usize) -> Result<Schema, String> {
        let one = |keyword: &str, value: Value| Ok(Schema::from_iter([(keyword.to_owned(), value)]));
        match (keyword, value) {
            ("type", Value::String(kind)) if TYPES.contains(&kind.as_str()) => one(keyword, value.clone()),
            ("type", Value::Array(kinds)) => {
                self.keyword("anyOf", &kinds.iter().map(|kind| json!({ "type": kind })).collect(), depth)
            }
            ("const", _) => one("enum", json!([value])),
            ("additionalProperties", Value::Bool(_)) => one(keyword, value.clone()),
            ("items" | "additionalProperties", _) => one(keyword, self.schema(value, depth)?.into()),
            ("properties", Value::Object(properties)) => {
                let property = |(name, schema): (&String, _)| {
                    let allowed = |each: char| each.is_ascii_alphanumeric() || "_.-".contains(each);
                    if !(1..=64).contains(&name.len()) || !name.chars().all(allowed) {
                        return Err(format!(
                            "the property {name:?} must be 1 to 64 letters, digits, _ . or -"
                        ));
                    }
                    Ok((name.clone(), Value::from(self.schema(schema, depth)?)))
                };
                one(keyword, properties.iter().map(property).collect::<Result<_, _>>()?)
            }
            ("anyOf" | "oneOf" | "allOf", Value::Array(branches)) => {
                // An argument that may be null is simply optional.
                let branches = branches.iter().filter(|branch| branch["type"] != "null");
                let mut branches =
                    branches.map(|branch| self.schema(branch, depth)).collect::<Result<Vec<_>, _>>()?;
                if branches.len() <= 1 {
                    Ok(branches.pop().unwrap_or_default())
                } else {
                    one(keyword, json!(branches))
                }
            }
            ("type", _) => Err(format!("{value} is not a type; they are {}", TYPES.join(", "))),
            ("properties" | "anyOf" | "oneOf" | "allOf", _) => {
                Err(format!("{keyword} has a value of the wrong kind"))
            }
            _ => match PLAIN.iter().find(|(name, _)| *name == keyword) {
                Some((_, is_valid)) if is_valid(value) => one(keyword, value.clone()),
                Some(_) => Err(format!("{keyword} has a value of the wrong kind")),
                // `{"path": {"type": "string"}}` would otherwise quietly become "anything".
                None if depth == 1
                    && value.get("type").is_some()
                    && !["$defs", "definitions"].contains(&keyword) =>
                {
                    Err(format!("{keyword:?} belongs under \"properties\""))
                }
                None => Ok(Schema::new()),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_and_nulls_are_flattened() {
        let schema = json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$defs": { "Name": { "type": ["string", "null"], "minLength": 1 } },
            "properties": {
                "a": { "$ref": "#/$defs/Name", "description": "A" },
                "b": { "anyOf": [{ "type": "array" }, { "type": "null" }] },
                "c": { "type": ["string", "integer"] },
                "$defs": { "const": 1 },
            },
        });
        assert!(flatten(&schema).unwrap_err().contains("\"$defs\" must be"));
        let mut schema = schema;
        schema["properties"].as_object_mut().unwrap().remove("$defs");
        let properties = json!({
            "a": { "type": "string", "minLength": 1, "description": "A" },
            "b": { "type": "array", "items": {} },
            "c": { "anyOf": [{ "type": "string" }, { "type": "integer" }] },
        });
        assert_eq!(flatten(&schema), Ok(json!({ "type": "object", "properties": properties })));
    }

    #[test]
    fn what_cannot_be_flattened_is_refused() {
        for (schema, reason) in [
            (json!({ "oneOf": [{ "required": ["a"] }, { "required": ["b"] }] }), "oneOf at the top"),
            (json!({ "properties": { "next": { "$ref": "#" } } }), "refers to itself"),
            (json!({ "$ref": "https://example.com/schema" }), "leads to nothing"),
            (json!({ "type": "string" }), "must be \"object\""),
            (json!({ "properties": { "a": { "type": "str" } } }), "\"str\" is not a type"),
            (json!({ "properties": { "a": "string" } }), "is not a schema"),
            (json!({ "properties": { "a": { "required": true } } }), "required has a value"),
            (json!({ "path": { "type": "string" } }), "belongs under"),
        ] {
            let error = flatten(&schema).unwrap_err();
            assert!(error.contains(reason), "{schema}: {error}");
        }
    }
}
