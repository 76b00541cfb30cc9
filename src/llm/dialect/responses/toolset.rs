//! Responses' kinds of tools as plain functions, and the way back for their calls.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::chat::{Fault, Tool};
use crate::llm::dialect::error::untranslatable;

/// The function that stands for a search among the client's deferred tools.
pub const TOOL_SEARCH: &str = "tool_search";
const WEB_SEARCH: &str = "web_search";

/// What the client declared that a function's name alone does not tell.
#[derive(Clone, Default)]
pub struct Toolset {
    special: Vec<Declared>,
    searches_web: bool,
}

#[derive(Clone)]
pub struct Declared {
    flat_name: String,
    pub name: String,
    pub namespace: Option<String>,
    pub style: Style,
}

/// The kind of item in which the client expects a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Function,
    /// It takes free text rather than JSON.
    Custom,
    Search,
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
    execution: Option<String>,
    tools: Option<Vec<ToolSpec>>,
}

#[derive(Deserialize)]
struct Grammar {
    syntax: Option<String>,
    definition: Option<String>,
}

impl Toolset {
    /// The functions that stand for `specs`, and the way back from them.
    pub fn new(specs: Vec<ToolSpec>) -> Result<(Self, Vec<Tool>), Fault> {
        let (mut toolset, mut tools) = (Self::default(), Vec::new());
        specs.into_iter().try_for_each(|spec| toolset.add(spec, None, &mut tools))?;
        // Codex offers it unasked beside its own tools. On its own, it is what the request is for.
        if toolset.searches_web && tools.is_empty() {
            return Err(untranslatable(format!("a tool of type `{WEB_SEARCH}`")));
        }
        // Two searches may find the same tool.
        let mut names = HashSet::new();
        tools.retain(|tool| names.insert(tool.name.clone()));
        Ok((toolset, tools))
    }

    fn add(
        &mut self,
        mut spec: ToolSpec,
        namespace: Option<&str>,
        tools: &mut Vec<Tool>,
    ) -> Result<(), Fault> {
        let style = match spec.kind.as_str() {
            "function" => Style::Function,
            "custom" => Style::Custom,
            "namespace" => {
                let mut members = spec.tools.into_iter().flatten();
                return members.try_for_each(|member| self.add(member, Some(&spec.name), tools));
            }
            TOOL_SEARCH if spec.execution.as_deref() == Some("client") => {
                spec.name = TOOL_SEARCH.into();
                Style::Search
            }
            // The provider would search among tools that are all offered from the start here.
            TOOL_SEARCH => return Ok(()),
            kind if kind.starts_with(WEB_SEARCH) => {
                self.searches_web = true;
                return Ok(());
            }
            kind => return Err(untranslatable(format!("a tool of type `{kind}`"))),
        };
        let mut tool = Tool {
            name: flat_name(namespace, &spec.name),
            description: spec.description.unwrap_or_default(),
            ..Tool::default()
        };
        if style == Style::Custom {
            let description = match spec.format {
                Some(Grammar { syntax: Some(syntax), definition: Some(definition) }) => {
                    format!(
                        "The tool's raw input, which must follow this {syntax} grammar:\n{definition}"
                    )
                }
                _ => "The tool's raw input.".into(),
            };
            let input = json!({ "type": "string", "description": description });
            tool.parameters = json!({ "type": "object", "properties": { "input": input }, "required": ["input"] }).into();
        } else {
            tool.parameters = spec.parameters.into();
            tool.strict = spec.strict.unwrap_or(false);
        }
        if style != Style::Function || namespace.is_some() {
            let namespace = namespace.map(str::to_owned);
            self.special.push(Declared {
                flat_name: tool.name.clone(),
                name: spec.name,
                namespace,
                style,
            });
        }
        tools.push(tool);
        Ok(())
    }

    /// The tool that was left out because it runs on OpenAI's side.
    pub fn dropped(&self) -> Option<&'static str> {
        self.searches_web.then_some(WEB_SEARCH)
    }

    pub fn declared(&self, flat_name: &str) -> Declared {
        let special = self.special.iter().find(|tool| tool.flat_name == flat_name).cloned();
        special.unwrap_or_else(|| Declared {
            flat_name: flat_name.to_owned(),
            name: flat_name.to_owned(),
            namespace: None,
            style: Style::Function,
        })
    }
}

pub fn flat_name(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        Some(namespace) => format!("{}__{name}", namespace.trim_end_matches('_')),
        None => name.to_owned(),
    }
}

/// What a search tells the model. The tools themselves join those on offer.
pub fn search_result(found: &[ToolSpec]) -> String {
    let mut names = Vec::new();
    for spec in found {
        match &spec.tools {
            Some(members) => {
                names.extend(members.iter().map(|tool| flat_name(Some(&spec.name), &tool.name)));
            }
            None => names.push(spec.name.clone()),
        }
    }
    if names.is_empty() {
        return "No tool was found.".into();
    }
    format!("These tools can now be called: {}.", names.join(", "))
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
