//! A tool's definition, from the type that its arguments are read into.

use std::any::TypeId;
use std::collections::BTreeMap;

use parking_lot::Mutex;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};

use crate::chat;

/// The doc comments on the fields of `Arguments` are what the model reads about them.
pub fn define<Arguments: JsonSchema + 'static>(name: &str, description: &str) -> chat::Tool {
    /// A parsed schema is many times the size of its text, so all turns share one.
    static SCHEMAS: Mutex<BTreeMap<TypeId, chat::Schema>> = Mutex::new(BTreeMap::new());
    let generate = || {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| (it.inline_subschemas, it.meta_schema) = (true, None))
            .with_transform(RecursiveTransform(shorten));
        settings.into_generator().into_root_schema_for::<Arguments>().to_value().into()
    };
    let parameters =
        SCHEMAS.lock().entry(TypeId::of::<Arguments>()).or_insert_with(generate).clone();
    let (name, description) = (name.to_owned(), description.to_owned());
    chat::Tool { name, description, parameters, ..Default::default() }
}

/// Every word of a schema is sent with every request. An argument that may be null can be left out.
fn shorten(schema: &mut Schema) {
    let Some(keys) = schema.as_object_mut() else { return };
    keys.retain(|key, _| !["title", "format", "minimum", "default"].contains(&key.as_str()));
    if let Some(kinds) = keys.get_mut("type")
        && let Some(first) = kinds.get(0).cloned()
    {
        *kinds = first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_says_no_more_than_the_model_needs() {
        #[derive(JsonSchema)]
        #[expect(dead_code)]
        struct Arguments {
            /// what to find
            title: String,
            pages: Option<Vec<u32>>,
        }
        let properties = serde_json::json!({
            "title": {"type": "string", "description": "what to find"},
            "pages": {"type": "array", "items": {"type": "integer"}},
        });
        assert_eq!(
            *define::<Arguments>("find", "").parameters,
            serde_json::json!({"type": "object", "properties": properties, "required": ["title"]})
        );
    }
}
