//! Takes out of a schema the patterns that no grammar can follow, such as those that look ahead.

use serde_json::Value;

/// Keywords whose value is data, not a schema.
const DATA: [&str; 4] = ["const", "default", "enum", "examples"];
/// Keywords whose value holds schemas by name.
const BY_NAME: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

pub fn retain(schema: &mut Value, is_usable: &impl Fn(&str) -> bool) {
    match schema {
        Value::Array(options) => options.iter_mut().for_each(|option| retain(option, is_usable)),
        Value::Object(keywords) => keywords.retain(|keyword, value| {
            match (keyword.as_str(), value) {
                ("pattern", Value::String(pattern)) => return is_usable(pattern),
                (keyword, Value::Object(named)) if BY_NAME.contains(&keyword) => {
                    named.values_mut().for_each(|schema| retain(schema, is_usable));
                }
                (keyword, value) if !DATA.contains(&keyword) => retain(value, is_usable),
                _ => {}
            }
            true
        }),
        _ => {}
    }
}
