//! Responses' kinds of tools as plain functions, and the way back for their calls.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::chat::{Fault, Tool};
use crate::llm::dialect::error::untranslatable;

/// What the client declared that a function's name alone does not tell.
#[derive(Clone, Default)]
pub struct Toolset {
    special: Vec<Declared>,
    dropped: bool,
}

#[derive(Clone)]
pub struct Declared {
    flat_name: String,
    pub name: String,
    pub namespace: Option<String>,
    /// It takes free text rather than JSON.
    pub custom: bool,
}

#[derive(Deserialize)]
pub struct ToolSpec {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    name: String,
    description: Option<String>,
    #[serde(default)]
    parameters: Value,
    strict: Option<bool>,
    format: Option<Grammar>,
    tools: Option<Vec<ToolSpec>>,
}

#[derive(Deserialize)]
struct Grammar {
    syntax: Option<String>,
    definition: Option<String>,
}

impl Toolset {
    pub fn add(
        &mut self,
        spec: ToolSpec,
        namespace: Option<&str>,
        tools: &mut Vec<Tool>,
    ) -> Result<(), Fault> {
        let mut tool = Tool {
            name: flat_name(namespace, &spec.name),
            description: spec.description.unwrap_or_default(),
            ..Tool::default()
        };
        let custom = match spec.kind.as_str() {
            "function" => false,
            "custom" => true,
            "namespace" => {
                let mut members = spec.tools.into_iter().flatten();
                return members.try_for_each(|member| self.add(member, Some(&spec.name), tools));
            }
            // Codex offers these unasked, and works without them.
            kind if kind.starts_with("web_search") || kind == "tool_search" => {
                self.dropped = true;
                return Ok(());
            }
            kind => return Err(untranslatable(format!("a tool of type `{kind}`"))),
        };
        if custom {
            let description = match spec.format {
                Some(Grammar { syntax: Some(syntax), definition: Some(definition) }) => {
                    format!(
                        "The tool's raw input, which must follow this {syntax} grammar:\n{definition}"
                    )
                }
                _ => "The tool's raw input.".into(),
            };
            let input = json!({ "type": "string", "description": description });
            tool.parameters = json!({ "type": "object", "properties": { "input": input }, "required": ["input"] });
        } else {
            tool.parameters = spec.parameters;
            tool.strict = spec.strict.unwrap_or(false);
        }
        if custom || namespace.is_some() {
            let namespace = namespace.map(str::to_owned);
            self.special.push(Declared {
                flat_name: tool.name.clone(),
                name: spec.name,
                namespace,
                custom,
            });
        }
        tools.push(tool);
        Ok(())
    }

    /// Whether a tool that runs on OpenAI's side was left out.
    pub fn dropped_any(&self) -> bool {
        self.dropped
    }

    pub fn declared(&self, flat_name: &str) -> Declared {
        let special = self.special.iter().find(|tool| tool.flat_name == flat_name).cloned();
        special.unwrap_or_else(|| Declared {
            flat_name: flat_name.to_owned(),
            name: flat_name.to_owned(),
            namespace: None,
            custom: false,
        })
    }
}

pub fn flat_name(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        Some(namespace) => format!("{}__{name}", namespace.trim_end_matches('_')),
        None => name.to_owned(),
    }
}

pub fn wrap_input(input: &str) -> String {
    json!({ "input": input }).to_string()
}

/// The free text in a custom tool's arguments. A model may have given the one argument another name.
pub fn unwrap_input(arguments: &str) -> String {
    let parsed: Value = serde_json::from_str(arguments).unwrap_or_default();
    let input = parsed.get("input").or_else(|| parsed.as_object()?.values().next());
    input.and_then(Value::as_str).unwrap_or(arguments).to_owned()
}
