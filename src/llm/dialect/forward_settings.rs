//! The settings of a forwarded request, fitted to its model. A client cannot know which model is
//! behind an alias, nor keep up with what each one refuses.
//!
//! The function for each format says whether the request, as it is sent, asks the model to think.

use serde_json::{Map, Value, json};

use super::JsonBody;
use super::anthropic::{BINDING, drop_stale_blocks};
use super::body::Splice;
use super::effort::{self, budget_of, claude_budget};
use super::error::untranslatable;
use super::fit::chat_tools_forbid_reasoning;
use super::format::Native;
use super::outline::Landmark;
use crate::chat::{Effort, Fault};
use crate::config::provider::{Rules, Thinking, TokenCap, Tuning};

type Item = Map<String, Value>;

pub fn tuning(format: Native, body: &JsonBody, rules: &Rules, thinks: bool, splice: &mut Splice) {
    let is_set = |parameter: Tuning| body.raw(parameter.name()).is_some();
    let has_temperature = is_set(Tuning::Temperature) && rules.takes(Tuning::Temperature, thinks);
    let temperature = body.get::<f64>("temperature").ok().flatten();
    if temperature.is_some_and(|asked| asked > rules.max_temperature && rules.max_temperature < 2.0)
    {
        splice.set("temperature", rules.max_temperature);
        splice.report("temperature");
    }
    for parameter in Tuning::ALL.into_iter().filter(|parameter| is_set(*parameter)) {
        let refused = match parameter {
            // In Responses it decides whether a later request can refer to this one.
            Tuning::Store if format == Native::Responses => false,
            Tuning::TopP if rules.temperature_excludes_top_p && has_temperature => true,
            _ => !rules.takes(parameter, thinks),
        };
        if refused {
            splice.remove(parameter.name());
            splice.report(parameter.name());
        }
    }
}

pub fn chat(body: &JsonBody, rules: &Rules, splice: &mut Splice) -> Result<bool, Fault> {
    match rules.token_cap {
        TokenCap::MaxTokens => splice.rename("max_completion_tokens", "max_tokens"),
        TokenCap::MaxCompletionTokens => splice.rename("max_tokens", "max_completion_tokens"),
        TokenCap::Either => {}
    }
    // A server without `tool_choice` has no `n` either, and would ignore both in silence.
    if !rules.tool_choice {
        if body.get::<u32>("n")?.is_some_and(|replies| replies > 1) {
            return Err(untranslatable("`n` above 1"));
        }
        if body.raw("tool_choice") == Some(b"\"none\"") {
            ["tools", "tool_choice"].into_iter().for_each(|key| splice.remove(key));
        }
    }
    let asked = body.get::<String>("reasoning_effort").ok().flatten();
    let sent = match asked.as_deref() {
        _ if chat_tools_forbid_reasoning(rules) && body.uses("tools") => Some("none"),
        asked => asked.map(|asked| fit_effort(asked, rules)),
    };
    if sent != asked.as_deref() {
        splice.set("reasoning_effort", sent);
        if asked.is_some() {
            splice.report("reasoning");
        }
    }
    Ok(sent.is_some_and(|effort| effort != "none"))
}

pub fn responses(body: &JsonBody, rules: &Rules, splice: &mut Splice) -> Result<bool, Fault> {
    let mut reasoning: Item = body.get("reasoning")?.unwrap_or_default();
    if fit_effort_in(&mut reasoning, rules) {
        splice.set("reasoning", &reasoning);
        splice.report("reasoning");
    }
    Ok(reasoning.get("effort").and_then(Value::as_str).is_some_and(|effort| effort != "none"))
}

/// An `unthinking` turn, one that began without thinking, cannot go on with a budget for it.
pub fn messages(
    body: &JsonBody,
    rules: &Rules,
    unthinking: bool,
    splice: &mut Splice,
) -> Result<bool, Fault> {
    let asked: Option<Item> = body.get("thinking")?;
    let mut output: Item = body.get("output_config")?.unwrap_or_default();
    let (effort, mut thinking) = (output.get("effort").cloned(), asked.clone());
    let of_kind = |kind: &str| Some(Item::from_iter([("type".into(), kind.into())]));
    let choice =
        body.get::<Item>("tool_choice")?.and_then(|mut choice| choice.shift_remove("type"));
    let forced = choice.is_some_and(|kind| kind == "any" || kind == "tool");
    if forced && !rules.forced_tools {
        splice.set("tool_choice", json!({ "type": "auto" }));
        splice.report("tool_choice");
    }
    match (kind_of(&asked), rules.thinking) {
        ("disabled" | "between_tools", _) if rules.thinks_between_tools => {
            // It is refused beside the two highest efforts.
            let is_high =
                effort.as_ref().is_some_and(|effort| effort == "xhigh" || effort == "max");
            thinking = of_kind(if is_high { "adaptive" } else { "between_tools" });
        }
        ("disabled" | "between_tools", _) if rules.always_thinks => {
            thinking = of_kind("adaptive");
            output.entry("effort").or_insert(effort::nearest("none", rules).into());
        }
        ("between_tools", _) if rules.lowest_effort.is_some() => thinking = of_kind("disabled"),
        ("enabled", Thinking::Adaptive) => {
            let adaptive = thinking.get_or_insert_default();
            adaptive.shift_remove("budget_tokens");
            adaptive.insert("type".into(), "adaptive".into());
            // Models that take a budget show their thinking unasked.
            adaptive.entry("display").or_insert("summarized".into());
        }
        ("enabled", _) if unthinking || forced => thinking = None,
        ("adaptive", style @ (Thinking::Budget | Thinking::None)) => {
            let cap = body.get::<u32>("max_tokens").ok().flatten();
            let cap = cap.filter(|_| style == Thinking::Budget && !unthinking && !forced);
            let budget = cap.and_then(|cap| claude_budget(budget_of(Effort::Medium), cap));
            thinking = budget.zip(of_kind("enabled")).map(|(budget, mut enabled)| {
                enabled.insert("budget_tokens".into(), budget.into());
                enabled
            });
            output.shift_remove("effort");
        }
        _ => {}
    }
    fit_effort_in(&mut output, rules);
    if !rules.takes(Tuning::ReasoningEffort, true) {
        output.shift_remove("effort");
    }
    let is_on = |thinking: &Option<Item>| matches!(kind_of(thinking), "enabled" | "adaptive");
    let is_off = |thinking: &Option<Item>| thinking.is_some() && !is_on(thinking);
    if is_on(&asked) != is_on(&thinking)
        || (is_off(&asked) && kind_of(&asked) != kind_of(&thinking))
    {
        splice.report("reasoning");
    }
    // Labelled thinking was written after a translated request, and is bound to that one.
    if rules.binds_thinking && body.has(Landmark::Label) && !is_off(&thinking) {
        thinking = thinking.or(of_kind("adaptive"));
        thinking.get_or_insert_default().entry(BINDING).or_insert_with(drop_stale_blocks);
    }
    if output.get("effort") != effort.as_ref() {
        splice.set("output_config", output);
    }
    match &thinking {
        _ if thinking == asked => {}
        Some(thinking) => splice.set("thinking", thinking),
        None => remove_thinking(body, splice)?,
    }
    Ok(is_on(&thinking))
}

fn kind_of(thinking: &Option<Item>) -> &str {
    thinking.as_ref().and_then(|thinking| thinking.get("type")?.as_str()).unwrap_or_default()
}

/// A model whose efforts are not known gets the client's word.
fn fit_effort<'a>(asked: &'a str, rules: &Rules) -> &'a str {
    if rules.lowest_effort.is_some() { effort::nearest(asked, rules) } else { asked }
}

/// Says whether it changed `settings`.
fn fit_effort_in(settings: &mut Item, rules: &Rules) -> bool {
    let Some(Value::String(asked)) = settings.get_mut("effort") else { return false };
    if !rules.takes(Tuning::ReasoningEffort, true) {
        return settings.shift_remove("effort").is_some();
    }
    let sent = fit_effort(asked, rules).to_owned();
    std::mem::replace(asked, sent) != *asked
}

/// Anthropic refuses the edit that clears old thinking unless thinking is on.
fn remove_thinking(body: &JsonBody, splice: &mut Splice) -> Result<(), Fault> {
    splice.remove("thinking");
    if let Some(mut context) = body.get::<Item>("context_management")?
        && let Some(Value::Array(edits)) = context.get_mut("edits")
    {
        let clears = |kind: &str| kind.starts_with("clear_thinking");
        edits.retain(|edit| !edit.get("type").and_then(Value::as_str).is_some_and(clears));
        splice.set("context_management", context);
    }
    Ok(())
}
