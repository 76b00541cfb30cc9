//! The few edits that a forwarded body needs. A body that needs none is sent byte for byte.
//!
//! The body's outline decides whether the history must be touched; only then is it parsed.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::body::Splice;
use super::error::untranslatable;
use super::outline::Noted;
use super::plan::{budget_of, claude_budget};
use super::seal::{self, Kind, LABEL};
use super::{Format, Inbound, JsonBody, Target, names};
use crate::chat::{Effort, Fault};
use crate::config::provider::{NeedsResponses, ReasoningField, SamplingRule, Thinking, TokenCap};

type Item = Map<String, Value>;

/// The body to forward, and whether it asks for a usage chunk that the client did not.
pub fn splice(inbound: &Inbound, target: &Target) -> Result<(Bytes, bool), Fault> {
    let body = inbound.json();
    let mut splice = body.splice(&target.model);
    if target.rules.sampling == SamplingRule::Fixed {
        ["temperature", "top_p", "top_k"].into_iter().for_each(|key| splice.remove(key));
    }
    let mut hide_usage = false;
    match inbound.format() {
        Format::Chat => {
            chat_settings(inbound, target, &mut splice)?;
            hide_usage = ask_for_usage(inbound, target, &mut splice)?;
            chat_history(body, target, &mut splice)?;
        }
        Format::Messages => {
            let unthinking = messages_history(body, target, &mut splice)?;
            claude_thinking(inbound, target, unthinking, &mut splice)?;
        }
        Format::Responses => responses_history(body, target, &mut splice)?,
    }
    Ok((splice.finish(), hide_usage))
}

fn chat_settings(inbound: &Inbound, target: &Target, splice: &mut Splice) -> Result<(), Fault> {
    let rules = &target.rules;
    match rules.token_cap {
        TokenCap::MaxTokens => splice.rename("max_completion_tokens", "max_tokens"),
        TokenCap::MaxCompletionTokens => splice.rename("max_tokens", "max_completion_tokens"),
        TokenCap::Either => {}
    }
    if rules.needs_responses == NeedsResponses::ForTools && inbound.has_tools() {
        splice.set("reasoning_effort", "none");
    }
    // A server without `tool_choice` has no `n` either, and would ignore both in silence.
    if !rules.tool_choice {
        if inbound.choices() > 1 {
            return Err(untranslatable("`n` above 1"));
        }
        if inbound.json().raw("tool_choice") == Some(b"\"none\"") {
            ["tools", "tool_choice"].into_iter().for_each(|key| splice.remove(key));
        }
    }
    Ok(())
}

fn ask_for_usage(inbound: &Inbound, target: &Target, splice: &mut Splice) -> Result<bool, Fault> {
    if !inbound.stream() || !target.rules.stream_usage {
        splice.remove("stream_options");
        return Ok(false);
    }
    if inbound.wants_usage_chunk() {
        return Ok(false);
    }
    let mut options: Item = inbound.json().get("stream_options")?.unwrap_or_default();
    options.insert("include_usage".into(), true.into());
    splice.set("stream_options", options);
    Ok(true)
}

fn chat_history(body: &JsonBody, target: &Target, splice: &mut Splice) -> Result<(), Fault> {
    let rules = &target.rules;
    let backfill = rules.reasoning_field == ReasoningField::ReasoningContent;
    let touched = (!rules.developer_role && has_role(body, "developer"))
        || (backfill && body.has(Noted::CallId))
        || is_foreign(body, target);
    if !touched {
        return Ok(());
    }
    let mut messages: Vec<Item> = body.get("messages")?.unwrap_or_default();
    for message in &mut messages {
        if !rules.developer_role && is(message, "role", "developer") {
            message.insert("role".into(), "system".into());
        }
        if let Some(Value::Array(details)) = message.get_mut("reasoning_details") {
            details.retain_mut(|detail| unlabel(detail, target));
            if details.is_empty() {
                message.shift_remove("reasoning_details");
                message.shift_remove("reasoning_content");
            }
        }
        fix_id(message, "tool_call_id", target);
        let mut calls = 0;
        for call in items(message.get_mut("tool_calls")) {
            calls += 1;
            fix_id(call, "id", target);
            if call.get_mut("extra_content").is_some_and(|extra| !unlabel(extra, target)) {
                call.shift_remove("extra_content");
            }
        }
        if backfill && calls > 0 && message.get("reasoning_content").is_none_or(Value::is_null) {
            message.insert("reasoning_content".into(), "".into());
        }
    }
    splice.set("messages", messages);
    Ok(())
}

/// Takes our label off a signed item, and says whether the item is the target's own.
fn unlabel(item: &mut Value, target: &Target) -> bool {
    match item.as_object_mut().and_then(|item| item.shift_remove(LABEL)) {
        Some(model) => model == target.model,
        None => !target.substitute,
    }
}

/// A client cannot know which kind of thinking the model behind an alias takes. An `unthinking`
/// turn, one that began without thinking, cannot go on with a budget for it.
fn claude_thinking(
    inbound: &Inbound,
    target: &Target,
    unthinking: bool,
    splice: &mut Splice,
) -> Result<(), Fault> {
    let Some(thinking) = inbound.json().get::<Item>("thinking")? else { return Ok(()) };
    let kind = thinking.get("type").and_then(Value::as_str).unwrap_or_default();
    match (kind, target.rules.thinking) {
        ("disabled", _) if target.rules.always_thinks => splice.remove("thinking"),
        ("enabled", Thinking::Adaptive) => splice.set("thinking", json!({ "type": "adaptive" })),
        ("enabled", _) if unthinking => remove_thinking(inbound.json(), splice)?,
        ("adaptive", style @ (Thinking::Budget | Thinking::None)) => {
            let cap = inbound.max_tokens().filter(|_| style == Thinking::Budget && !unthinking);
            match cap.and_then(|cap| claude_budget(budget_of(Effort::Medium), cap)) {
                Some(budget) => {
                    splice.set("thinking", json!({ "type": "enabled", "budget_tokens": budget }));
                }
                None => remove_thinking(inbound.json(), splice)?,
            }
            if let Some(mut output) = inbound.json().get::<Item>("output_config")? {
                output.shift_remove("effort");
                splice.set("output_config", output);
            }
        }
        _ => {}
    }
    Ok(())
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

/// Says whether the edited history resumes a turn that does not begin with thinking.
fn messages_history(body: &JsonBody, target: &Target, splice: &mut Splice) -> Result<bool, Fault> {
    let fold = !target.rules.system_turns && has_role(body, "system");
    if !fold && !is_foreign(body, target) {
        return Ok(false);
    }
    let mut messages: Vec<Item> = body.get("messages")?.unwrap_or_default();
    if fold {
        // New blocks go after the others: Anthropic discards what is merged into the first.
        let mut system = text_blocks(body.get("system")?);
        for mut turn in messages.extract_if(.., |message| is(message, "role", "system")) {
            system.extend(text_blocks(turn.shift_remove("content")));
        }
        splice.set("system", system);
    }
    messages.retain_mut(|message| {
        let Some(Value::Array(blocks)) = message.get_mut("content") else { return true };
        let before = blocks.len();
        blocks.retain_mut(|block| {
            let Some(block) = block.as_object_mut() else { return true };
            match block.get("type").and_then(Value::as_str) {
                Some("thinking") => return unseal(block, "signature", target),
                Some("redacted_thinking") => return unseal(block, "data", target),
                Some("tool_use") => fix_id(block, "id", target),
                Some("tool_result") => fix_id(block, "tool_use_id", target),
                _ => {}
            }
            true
        });
        before == 0 || !blocks.is_empty()
    });
    let unthinking = resumes_unthinking(&messages);
    splice.set("messages", messages);
    Ok(unthinking)
}

/// Whether the history ends inside a tool-using turn that does not begin with thinking.
fn resumes_unthinking(messages: &[Item]) -> bool {
    fn first_kind(message: &Item) -> &str {
        let kind = message.get("content").and_then(|content| content.pointer("/0/type"));
        kind.and_then(Value::as_str).unwrap_or_default()
    }
    let in_turn = |m: &&Item| is(m, "role", "assistant") || first_kind(m) == "tool_result";
    let opening = messages.iter().rev().take_while(in_turn).last();
    opening.is_some_and(|message| !first_kind(message).ends_with("thinking"))
}

fn text_blocks(content: Option<Value>) -> Vec<Value> {
    match content {
        Some(Value::Array(blocks)) => blocks,
        Some(Value::String(text)) if !text.trim().is_empty() => {
            vec![json!({ "type": "text", "text": text })]
        }
        _ => Vec::new(),
    }
}

fn responses_history(body: &JsonBody, target: &Target, splice: &mut Splice) -> Result<(), Fault> {
    if !body.raw("input").is_some_and(|raw| raw.starts_with(b"[") && is_foreign(body, target)) {
        return Ok(());
    }
    let mut input: Vec<Item> = body.get("input")?.unwrap_or_default();
    input.retain_mut(|item| {
        fix_id(item, "call_id", target);
        // Our item ids mean nothing to a provider that looks them up.
        if item.get("id").and_then(Value::as_str).is_some_and(super::responses::is_our_item) {
            item.shift_remove("id");
        }
        if !is(item, "type", "reasoning") {
            return true;
        }
        let keep = unseal(item, "encrypted_content", target);
        let packed = item.get("encrypted_content").and_then(Value::as_str);
        if let Some((id, content)) = packed.and_then(super::responses::unpack_reasoning) {
            let (id, content) = (Value::from(id), Value::from(content));
            item.extend([("id".into(), id), ("encrypted_content".into(), content)]);
        }
        keep
    });
    splice.set("input", input);
    Ok(())
}

/// Opens the seal in `item[key]`, and says whether the item is the target's own.
fn unseal(item: &mut Item, key: &str, target: &Target) -> bool {
    let Some(Value::String(text)) = item.get_mut(key) else { return !target.substitute };
    let Some(sealed) = seal::open(text) else { return !target.substitute };
    let own = sealed.model == target.model && sealed.kind != Kind::NextCall;
    *text = sealed.signature.to_owned();
    own && !text.is_empty()
}

/// Whether a history may hold signatures or call ids that the target would refuse.
fn is_foreign(body: &JsonBody, target: &Target) -> bool {
    target.substitute
        || body.has(Noted::Label)
        || body.noted(Noted::CallId).any(|id| !names::accepts_id(target, id))
}

fn fix_id(item: &mut Item, key: &str, target: &Target) {
    if let Some(Value::String(id)) = item.get_mut(key)
        && !names::accepts_id(target, id.as_bytes())
    {
        *id = names::substitute_id(target, id);
    }
}

fn has_role(body: &JsonBody, role: &str) -> bool {
    body.noted(Noted::Role).any(|found| found == role.as_bytes())
}

fn is(item: &Item, key: &str, value: &str) -> bool {
    item.get(key).is_some_and(|found| found == value)
}

fn items(list: Option<&mut Value>) -> impl Iterator<Item = &mut Item> {
    list.and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}
