//! The tool format for a template that has none of its own.

use serde_json::Value;

use super::history::Call;
use super::syntax::BUILT_IN;
use super::template::python_json;

pub fn instructions(tools: &[Value]) -> String {
    let tools: Vec<String> =
        tools.iter().map(|tool| python_json(&tool["function"], None)).collect();
    format!(
        "You can call these tools:\n<tools>\n{}\n</tools>\nTo call one, reply:\n<tool_call>\n{{\"name\": \"tool name\", \"arguments\": {{...}}}}\n</tool_call>",
        tools.join("\n")
    )
}

pub fn call(Call { name, arguments, .. }: &Call) -> String {
    let arguments = python_json(arguments, None);
    [BUILT_IN.open, name, BUILT_IN.middle, &arguments, BUILT_IN.close].concat()
}

pub fn result(text: &str) -> String {
    format!("<tool_response>\n{text}\n</tool_response>")
}
