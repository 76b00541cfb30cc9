//! Takes keywords out of a JSON Schema, at every depth.

use serde_json::Value;

/// Keywords whose value is data, not a schema.
const DATA: [&str; 4] = ["const", "default", "enum", "examples"];
/// Keywords whose value holds schemas by name.
const BY_NAME: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

pub fn retain(schema: &mut Value, keeps: &impl Fn(&str, &Value) -> bool) {
    match schema {
        Value::Array(options) => options.iter_mut().for_each(|option| retain(option, keeps)),
        Value::Object(keywords) => keywords.retain(|keyword, value| {
            match &mut *value {
                Value::Object(named) if BY_NAME.contains(&keyword.as_str()) => {
                    named.values_mut().for_each(|schema| retain(schema, keeps));
                }
                value if !DATA.contains(&keyword.as_str()) => retain(value, keeps),
                _ => {}
            }
            keeps(keyword, value)
        }),
        _ => {}
    }
}
