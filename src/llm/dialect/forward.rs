//! The few edits that a forwarded body needs. A body that needs none is sent byte for byte.

use std::borrow::Cow;

use bytes::Bytes;
use serde_json::{Map, Value};

use super::body::Splice;
use super::format::Native;
use super::{JsonBody, Target, forward_history, forward_settings, schema};
use crate::chat::Fault;

pub struct Forwarded {
    pub body: Bytes,
    /// Whether the body asks for a usage chunk that the client did not.
    pub hides_usage: bool,
    pub adjusted: Vec<&'static str>,
}

pub fn edit(format: Native, body: &JsonBody, target: &Target) -> Result<Forwarded, Fault> {
    let mut splice = body.splice(&target.model);
    let mut hides_usage = false;
    let thinks = match format {
        Native::Chat => {
            forward_history::chat(body, target, &mut splice)?;
            hides_usage = ask_for_usage(body, target, &mut splice)?;
            forward_settings::chat(body, &target.rules, &mut splice)?
        }
        Native::Messages => {
            let unthinking = forward_history::messages(body, target, &mut splice)?;
            forward_settings::messages(body, &target.rules, unthinking, &mut splice)?
        }
        Native::Responses => {
            forward_history::responses(body, target, &mut splice)?;
            forward_settings::responses(body, &target.rules, &mut splice)?
        }
        Native::Completions => {
            hides_usage = ask_for_usage(body, target, &mut splice)?;
            false
        }
        Native::Gemini => {
            // The path names the model.
            splice.remove("model");
            return Ok(Forwarded { body: splice.finish(), hides_usage, adjusted: Vec::new() });
        }
    };
    forward_settings::tuning(format, body, &target.rules, thinks, &mut splice);
    repair_schemas(body, &mut splice);
    let adjusted = std::mem::take(&mut splice.adjusted);
    Ok(Forwarded { body: splice.finish(), hides_usage, adjusted })
}

pub fn wants_usage_chunk(body: &JsonBody) -> bool {
    #[derive(serde::Deserialize)]
    struct Options {
        include_usage: bool,
    }
    matches!(body.get("stream_options"), Ok(Some(Options { include_usage: true })))
}

fn ask_for_usage(body: &JsonBody, target: &Target, splice: &mut Splice) -> Result<bool, Fault> {
    if !body.uses("stream") || !target.rules.stream_usage {
        splice.remove("stream_options");
        return Ok(false);
    }
    if wants_usage_chunk(body) {
        return Ok(false);
    }
    let mut options: Map<String, Value> = body.get("stream_options")?.unwrap_or_default();
    options.insert("include_usage".into(), true.into());
    splice.set("stream_options", options);
    Ok(true)
}

/// Clients pass on their MCP servers' schemas as they are.
fn repair_schemas(body: &JsonBody, splice: &mut Splice) {
    if body.has_irregular_schema()
        && let Ok(Some(mut tools)) = body.get::<Vec<Value>>("tools")
        && repair_all(&mut tools, splice)
    {
        splice.set("tools", tools);
    }
}

fn repair_all(tools: &mut [Value], splice: &mut Splice) -> bool {
    tools.iter_mut().map(|tool| repair(tool, splice)).filter(|changed| *changed).count() > 0
}

fn repair(tool: &mut Value, splice: &mut Splice) -> bool {
    let Some(tool) = tool.as_object_mut() else { return false };
    // The `parameters` of a tool without a name are settings for one that the provider runs.
    let is_named = tool.contains_key("name");
    let (mut changed, mut folded) = (false, false);
    for (key, value) in tool.iter_mut() {
        match (key.as_str(), value) {
            ("parameters" | "input_schema", root) if is_named => {
                folded = schema::has_compound_root(root);
                if let Cow::Owned(repaired) = schema::parameters(root) {
                    (*root, changed) = (repaired, true);
                }
            }
            ("function", function) => changed |= repair(function, splice),
            ("tools", Value::Array(members)) => changed |= repair_all(members, splice),
            _ => {}
        }
    }
    // Folding makes properties optional, which a strict schema's cannot be.
    if folded && tool.get("strict") == Some(&Value::Bool(true)) {
        tool.insert("strict".into(), false.into());
        splice.report("strict");
    }
    changed
}
