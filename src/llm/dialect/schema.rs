//! JSON Schemas, narrowed to what a provider's constrained decoding takes.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

const FORMATS: &[&str] =
    &["date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"];

const BOUNDS: &[&str] = &[
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
];

/// A tool's parameters with the object root that every provider asks for.
pub fn parameters(schema: &Value) -> Cow<'_, Value> {
    match schema.as_object() {
        Some(root) if root.contains_key("type") => Cow::Borrowed(schema),
        Some(root) if !root.is_empty() => {
            let mut root = root.clone();
            root.insert("type".into(), "object".into());
            Cow::Owned(root.into())
        }
        _ => Cow::Owned(json!({ "type": "object", "properties": {} })),
    }
}

/// Whether OpenAI's strict mode takes it: every object is closed and requires all of its properties.
pub fn is_strict(schema: &Value) -> bool {
    match schema {
        Value::Array(list) => list.iter().all(is_strict),
        Value::Object(node) => {
            let closed =
                node.get("properties").and_then(Value::as_object).is_none_or(|properties| {
                    let required =
                        node.get("required").and_then(Value::as_array).map_or(0, Vec::len);
                    required == properties.len()
                        && node.get("additionalProperties") == Some(&false.into())
                });
            closed && node.values().all(is_strict)
        }
        _ => true,
    }
}

/// Claude wants closed objects and `anyOf`. Bounds that it cannot enforce move into the description,
/// where the model still reads them.
pub fn for_claude(schema: &Value) -> Value {
    let mut schema = schema.clone();
    narrow(&mut schema);
    schema
}

fn narrow(schema: &mut Value) {
    let Some(node) = schema.as_object_mut() else { return };
    if let Some(choices) = node.shift_remove("oneOf") {
        node.entry("anyOf").or_insert(choices);
    }
    if node.contains_key("properties") || node.get("type").is_some_and(|kind| kind == "object") {
        node.insert("additionalProperties".into(), false.into());
    }
    describe_bounds(node);
    for (key, value) in node {
        match (key.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(narrow);
            }
            ("anyOf" | "allOf" | "prefixItems", Value::Array(list)) => {
                list.iter_mut().for_each(narrow);
            }
            ("items", items) => narrow(items),
            _ => {}
        }
    }
}

fn describe_bounds(node: &mut Map<String, Value>) {
    let mut moved = Vec::new();
    node.retain(|key, value| {
        let unsupported = match key.as_str() {
            "minItems" => value.as_u64().is_none_or(|least| least > 1),
            "format" => value.as_str().is_none_or(|format| !FORMATS.contains(&format)),
            key => BOUNDS.contains(&key),
        };
        if unsupported {
            moved.push(format!("{key}: {value}"));
        }
        !unsupported
    });
    if !moved.is_empty() {
        let before = node.get("description").and_then(Value::as_str).unwrap_or_default();
        let description = format!("{before} ({})", moved.join(", "));
        node.insert("description".into(), description.trim_start().into());
    }
}
