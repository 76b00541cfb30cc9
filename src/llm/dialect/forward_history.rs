//! The edits that a forwarded history needs. The body's outline decides whether there are any, and
//! only then is the history parsed.

use serde_json::{Map, Value, json};

use super::body::Splice;
use super::origin::{self, Kind, LABEL};
use super::outline::Landmark;
use super::{JsonBody, Target, media, names};
use crate::chat::Fault;
use crate::config::provider::{ReasoningField, Thinking};

type Item = Map<String, Value>;

pub fn chat(body: &JsonBody, target: &Target, splice: &mut Splice) -> Result<(), Fault> {
    let rules = &target.rules;
    let backfill = rules.reasoning_field == ReasoningField::ReasoningContent;
    let mentions = |key: &[u8]| memchr::memmem::find(body.bytes(), key).is_some();
    let touched = (!rules.developer_role && has_role(body, "developer"))
        || (backfill && has_role(body, "assistant"))
        || (!rules.reasoning_content
            && (mentions(b"\"reasoning_content\"") || mentions(b"\"refusal\"")))
        || needs_repair(body, target);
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
        // These vendors refuse any member that they do not know, even a null one.
        if !rules.reasoning_content {
            message.retain(|key, value| key != "refusal" || !value.is_null());
            message.shift_remove("reasoning_content");
        }
        fix_id(message, "tool_call_id", target);
        fix_image_types(message);
        for call in items(message.get_mut("tool_calls")) {
            fix_id(call, "id", target);
            if call.get_mut("extra_content").is_some_and(|extra| !unlabel(extra, target)) {
                call.shift_remove("extra_content");
            }
        }
        if backfill
            && is(message, "role", "assistant")
            && message.get("reasoning_content").is_none_or(Value::is_null)
        {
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
        None => !target.is_fallback,
    }
}

/// Says whether the edited history resumes a turn that does not begin with thinking.
pub fn messages(body: &JsonBody, target: &Target, splice: &mut Splice) -> Result<bool, Fault> {
    let fold = !target.rules.system_turns && has_role(body, "system");
    if !fold && !needs_repair(body, target) {
        // It matters only beside a budget. A history that holds any thinking is the model's own.
        let is_enabled = |thinking: Item| is(&thinking, "type", "enabled");
        let has_budget = body.get("thinking")?.is_some_and(|thinking| {
            target.rules.thinking == Thinking::Budget || is_enabled(thinking)
        });
        return Ok(has_budget
            && body.has(Landmark::CallId)
            && !body.landmarks(Landmark::Kind).any(|kind| kind.ends_with(b"thinking"))
            && resumes_unthinking(&body.get::<Vec<Item>>("messages")?.unwrap_or_default()));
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
    // With thinking off, Claude cannot be told to skip blocks that are bound to a translated request.
    let is_off = |thinking: Item| {
        is(&thinking, "type", "disabled") || is(&thinking, "type", "between_tools")
    };
    let drops_thinking = target.rules.binds_thinking
        && body.has(Landmark::Label)
        && body.get("thinking")?.is_some_and(is_off);
    messages.retain_mut(|message| {
        fix_image_types(message);
        let Some(Value::Array(blocks)) = message.get_mut("content") else { return true };
        let before = blocks.len();
        blocks.retain_mut(|block| {
            let Some(block) = block.as_object_mut() else { return true };
            match block.get("type").and_then(Value::as_str) {
                Some("thinking" | "redacted_thinking") if drops_thinking => return false,
                Some("thinking") => return strip_label(block, "signature", target),
                Some("redacted_thinking") => return strip_label(block, "data", target),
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

pub fn responses(body: &JsonBody, target: &Target, splice: &mut Splice) -> Result<(), Fault> {
    if !body.raw("input").is_some_and(|raw| raw.starts_with(b"[") && needs_repair(body, target)) {
        return Ok(());
    }
    let mut input: Vec<Item> = body.get("input")?.unwrap_or_default();
    input.retain_mut(|item| {
        fix_id(item, "call_id", target);
        fix_image_types(item);
        // Our item ids mean nothing to a provider that looks them up.
        if item.get("id").and_then(Value::as_str).is_some_and(super::responses::is_our_item) {
            item.shift_remove("id");
        }
        if !is(item, "type", "reasoning") {
            return true;
        }
        let keep = strip_label(item, "encrypted_content", target);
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

/// Takes the label off `item[key]`, and says whether the item is the target's own.
fn strip_label(item: &mut Item, key: &str, target: &Target) -> bool {
    let Some(Value::String(text)) = item.get_mut(key) else { return !target.is_fallback };
    let Some(labelled) = origin::parse(text) else { return !target.is_fallback };
    let own = labelled.model == target.model && labelled.kind != Kind::NextCall;
    *text = labelled.signature.to_owned();
    own && !text.is_empty()
}

/// Whether a history may hold signatures, call ids or images that the target would refuse.
fn needs_repair(body: &JsonBody, target: &Target) -> bool {
    target.is_fallback
        || body.has(Landmark::Label)
        || body.has(Landmark::WrongImageType)
        || body.landmarks(Landmark::CallId).any(|id| !names::accepts_id(target, id))
}

/// Gives the images in a message, or in one of its parts, their real types.
fn fix_image_types(item: &mut Item) {
    if let Some(Value::Object(source)) = item.get_mut("source") {
        let field = |key| Some(source.get(key)?.as_str()?.as_bytes());
        let stated = field("media_type").zip(field("data"));
        if let Some(real) = stated.and_then(|(label, data)| media::corrected_type(label, data)) {
            source.insert("media_type".into(), real.into());
        }
    }
    let url = match item.get_mut("image_url") {
        Some(Value::Object(image)) => image.get_mut("url"),
        bare => bare,
    };
    if let Some(Value::String(url)) = url
        && let Some((label, data)) = media::split_data_url(url.as_bytes())
        && let Some(real) = media::corrected_type(label, data)
    {
        *url = format!("data:{real};base64,{}", String::from_utf8_lossy(data));
    }
    for key in ["content", "output"] {
        items(item.get_mut(key)).for_each(fix_image_types);
    }
}

fn fix_id(item: &mut Item, key: &str, target: &Target) {
    if let Some(Value::String(id)) = item.get_mut(key)
        && !names::accepts_id(target, id.as_bytes())
    {
        *id = names::substitute_id(target, id);
    }
}

fn has_role(body: &JsonBody, role: &str) -> bool {
    body.landmarks(Landmark::Role).any(|found| found == role.as_bytes())
}

fn is(item: &Item, key: &str, value: &str) -> bool {
    item.get(key).is_some_and(|found| found == value)
}

fn items(list: Option<&mut Value>) -> impl Iterator<Item = &mut Item> {
    list.and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}
