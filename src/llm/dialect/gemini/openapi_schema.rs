//! Google's older `Schema`, a subset of OpenAPI's, as a JSON Schema.

use serde_json::{Map, Value, json};

/// The bounds that may be written as strings, as all of Google's 64-bit numbers may.
const COUNTS: [&str; 6] =
    ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"];

pub fn to_json_schema(schema: Value) -> Value {
    let Value::Object(given) = schema else { return schema };
    let (mut node, mut is_nullable) = (Map::new(), false);
    for (key, value) in given {
        let key = match camel_case(&key) {
            key if key == "ref" || key == "defs" => format!("${key}"),
            key => key,
        };
        let value = match (key.as_str(), value) {
            ("nullable", value) => {
                is_nullable = value == true;
                continue;
            }
            ("propertyOrdering" | "example", _) | (_, Value::Null) => continue,
            ("type", kind) if kind == "TYPE_UNSPECIFIED" => continue,
            ("format", format) if format == "enum" => continue,
            ("type", Value::String(kind)) => kind.to_ascii_lowercase().into(),
            ("$ref", Value::String(path)) => path.replace("#/defs/", "#/$defs/").into(),
            ("items" | "additionalProperties", inner) => to_json_schema(inner),
            ("anyOf", Value::Array(list)) => list.into_iter().map(to_json_schema).collect(),
            ("properties" | "$defs", Value::Object(named)) => {
                named.into_iter().map(|(name, inner)| (name, to_json_schema(inner))).collect()
            }
            (key, Value::String(count)) if COUNTS.contains(&key) => {
                count.parse::<u64>().map_or_else(|_| count.clone().into(), Value::from)
            }
            (_, value) => value,
        };
        node.insert(key, value);
    }
    read_numeric_enum(&mut node);
    if is_nullable { json!({"anyOf": [node, {"type": "null"}]}) } else { node.into() }
}

/// Its `enum` holds strings whatever the type.
fn read_numeric_enum(node: &mut Map<String, Value>) {
    if node.get("type").is_some_and(|kind| kind == "integer" || kind == "number")
        && let Some(Value::Array(choices)) = node.get_mut("enum")
    {
        for choice in choices {
            if let Some(number) = choice.as_str().and_then(|text| text.parse().ok()) {
                *choice = Value::Number(number);
            }
        }
    }
}

fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let mut joined = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        joined.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        joined.extend(letters);
    }
    joined
}
