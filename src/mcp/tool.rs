//! A server's tool, under a name and with a schema that every provider accepts.

use rmcp::model::Tool;
use serde_json::{Value, json};

use crate::chat;
use crate::search::excerpt;

/// The strictest provider's limit on the name of a tool.
const ALIAS_LENGTH: usize = 64;
const DESCRIPTION_BYTES: usize = 2_000;

#[derive(Debug)]
pub struct RemoteTool {
    /// What the server calls it.
    pub name: String,
    /// What the model is shown, named `<server>__<tool>`.
    pub definition: chat::Tool,
    /// What the definition adds to a prompt.
    pub bytes: usize,
    /// The server says that it changes nothing.
    pub read_only: bool,
}

impl RemoteTool {
    /// Sorted by alias, so that the prompt does not depend on the order in which a server lists.
    pub(super) fn adapt_all(server: &str, tools: &[Tool]) -> Vec<Self> {
        let mut tools: Vec<_> = tools.iter().map(|tool| Self::adapt(server, tool)).collect();
        tools.sort_by(|a, b| a.alias().cmp(b.alias()));
        tools.dedup_by(|a, b| a.alias() == b.alias());
        tools
    }

    fn adapt(server: &str, tool: &Tool) -> Self {
        let mut schema = (*tool.input_schema).clone();
        schema.shift_remove("$schema");
        schema.insert("type".into(), "object".into());
        schema.entry("properties").or_insert(json!({}));
        let about = tool.description.as_deref().or(tool.title.as_deref()).unwrap_or(&tool.name);
        let definition = chat::Tool {
            name: alias(server, &tool.name),
            description: excerpt(about.trim(), DESCRIPTION_BYTES),
            parameters: Value::Object(schema).into(),
            ..Default::default()
        };
        let chat::Tool { name, description, parameters, .. } = &definition;
        Self {
            name: tool.name.to_string(),
            bytes: name.len() + description.len() + parameters.to_string().len(),
            read_only: tool.annotations.as_ref().and_then(|hints| hints.read_only_hint)
                == Some(true),
            definition,
        }
    }

    pub fn alias(&self) -> &str {
        &self.definition.name
    }

    pub fn needs_arguments(&self) -> bool {
        self.definition.parameters["required"].as_array().is_some_and(|names| !names.is_empty())
    }
}

/// `<server>__<tool>` where that is legal and unambiguous, else the nearest legal name with a
/// checksum. It depends on no other tool, so it is the same in every turn and every run.
fn alias(server: &str, tool: &str) -> String {
    let plain = format!("{server}__{tool}");
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let starts_well = plain.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    let splits_back = plain.find("__") == Some(server.len());
    if plain.len() <= ALIAS_LENGTH && plain.chars().all(is_legal) && starts_well && splits_back {
        return plain;
    }
    let checksum = format!("_{:08x}", crc32fast::hash(format!("{server}\0{tool}").as_bytes()));
    let server: String = server.chars().take(ALIAS_LENGTH / 2).collect();
    let stem = format!("{}{server}__{tool}", if starts_well { "" } else { "_" });
    let legal = stem.chars().map(|c| if is_legal(c) { c } else { '_' });
    legal.take(ALIAS_LENGTH - checksum.len()).chain(checksum.chars()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_legal_name_is_kept() {
        assert_eq!(alias("files", "read_text-file"), "files__read_text-file");
    }

    #[test]
    fn aliases_are_legal_and_distinct() {
        let long = "x".repeat(70);
        let longer = format!("{long}y");
        let pairs = [
            ("cal", "a.b"),
            ("cal", "a_b"),
            ("cal", "a/b"),
            ("cal", &long),
            ("cal", &longer),
            ("a__b", "c"),
            ("a", "b__c"),
            ("a_", "b"),
            ("a", "_b"),
            ("1password", "get"),
            ("日历", "查询"),
            ("日历", "更新"),
            (&long, "get"),
        ];
        let aliases: HashSet<_> = pairs.iter().map(|(server, tool)| alias(server, tool)).collect();
        assert_eq!(aliases.len(), pairs.len());
        for alias in aliases {
            assert!(alias.len() <= ALIAS_LENGTH && alias.contains("__"), "{alias}");
            assert!(
                alias.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b)),
                "{alias}"
            );
            assert!(!alias.starts_with(|c: char| c.is_ascii_digit() || c == '-'), "{alias}");
        }
    }
}
