//! Properties of the dialects together. `tests/sdk` checks them against the official SDKs.

mod irregular;

use std::sync::Arc;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::chat::{
    Block, Content, Event, Fault, FaultKind, Message, Reply, Request, StopReason, Tool, ToolCall,
    Usage,
};
use crate::config::provider::{Rules, SamplingRule, StrictSchemas, Thinking};

const FORMATS: [Format; 3] = [Format::Chat, Format::Messages, Format::Responses];
const DIALECTS: [Dialect; 5] =
    [Dialect::Chat, Dialect::Messages, Dialect::Responses, Dialect::Gemini, Dialect::Converse];
const USAGE: Usage = Usage { input: 9, cache_read: 70, cache_write: 0, output: 5, reasoning: 0 };

fn target(dialect: Dialect) -> Target {
    Target { dialect, model: "m".into(), rules: Arc::default(), is_fallback: false }
}

fn inbound(format: Format) -> Inbound {
    let body = json!({
        "model": "m",
        "stream": true,
        "stream_options": { "include_usage": true },
        "input": "Hi",
        "messages": [{ "role": "user", "content": "Hi" }],
    });
    Inbound::parse(format, body.to_string().into()).unwrap()
}

fn reply(thinking: &str, text: &str) -> Reply {
    let call = |id: &str, arguments: Value| {
        let call = ToolCall { id: id.into(), name: "f".into(), arguments: arguments.to_string() };
        Block::from(Content::ToolCall(call))
    };
    let thinking = Content::Thinking(thinking.into()).into();
    let blocks =
        vec![thinking, Block::text(text), call("a", json!({ "q": text })), call("b", json!({}))];
    Reply { blocks, usage: USAGE, stop: StopReason::ToolCalls }
}

/// `reply` as a provider streams it. What a client is sent, a provider of that format could send.
fn stream_of(dialect: Dialect, reply: &Reply, crlf: bool) -> Vec<u8> {
    let text = match dialect {
        Dialect::Converse => return converse_stream(reply),
        Dialect::Gemini => gemini_stream(reply),
        _ => {
            let format =
                FORMATS.into_iter().find(|format| format.dialect().unwrap() == dialect).unwrap();
            let (mut encoder, mut out) = (inbound(format).encoder("m").unwrap(), Vec::new());
            let opens = reply.blocks.iter().cloned().map(|block| Event::Open { index: 0, block });
            for event in opens.chain([Event::Usage(reply.usage), Event::Stop(reply.stop.clone())]) {
                encoder.push(event, &mut out);
            }
            encoder.finish(&mut out);
            String::from_utf8(out).unwrap()
        }
    };
    let commented =
        format!("\u{feff}: hello\n\n{}", text.replacen("\n\n", "\n\n: data: no\n\n", 2));
    commented.replace('\n', if crlf { "\r\n" } else { "\n" }).into_bytes()
}

fn gemini_stream(reply: &Reply) -> String {
    let parts = reply.blocks.iter().map(|block| match &block.content {
        Content::Thinking(text) => json!({ "text": text, "thought": true }),
        Content::ToolCall(ToolCall { id, name, arguments }) => {
            let args: Value = serde_json::from_str(arguments).unwrap();
            json!({ "functionCall": { "id": id, "name": name, "args": args } })
        }
        _ => json!({ "text": block.as_text() }),
    });
    let usage =
        json!({ "promptTokenCount": 79, "cachedContentTokenCount": 70, "candidatesTokenCount": 5 });
    let last = json!({ "candidates": [{ "finishReason": "STOP" }], "usageMetadata": usage });
    let chunks = parts.map(|part| json!({ "candidates": [{ "content": { "parts": [part] } }] }));
    chunks.chain([last]).map(|chunk| format!("data: {chunk}\n\n")).collect()
}

fn aws_frame(name: &str, payload: &Value) -> Vec<u8> {
    let headers =
        [b"\x01n\x04\0\0\0\0\x0b:event-type\x07\0", &[name.len() as u8][..], name.as_bytes()]
            .concat();
    let (mut out, payload) = (Vec::new(), payload.to_string());
    out.extend((16 + headers.len() as u32 + payload.len() as u32).to_be_bytes());
    out.extend((headers.len() as u32).to_be_bytes());
    out.extend(crc32fast::hash(&out).to_be_bytes());
    out.extend([&headers, payload.as_bytes()].concat());
    out.extend(crc32fast::hash(&out).to_be_bytes());
    out
}

fn converse_stream(reply: &Reply) -> Vec<u8> {
    let mut out = Vec::new();
    let mut frame = |name: &str, payload: Value| out.extend(aws_frame(name, &payload));
    for (index, block) in reply.blocks.iter().enumerate() {
        let delta = match &block.content {
            Content::Thinking(text) => json!({ "reasoningContent": { "text": text } }),
            Content::ToolCall(call) => {
                let start = json!({ "toolUse": { "toolUseId": call.id, "name": call.name } });
                frame("contentBlockStart", json!({ "contentBlockIndex": index, "start": start }));
                json!({ "toolUse": { "input": call.arguments } })
            }
            _ => json!({ "text": block.as_text() }),
        };
        frame("contentBlockDelta", json!({ "contentBlockIndex": index, "delta": delta }));
        frame("contentBlockStop", json!({ "contentBlockIndex": index }));
    }
    frame("messageStop", json!({ "stopReason": "tool_use" }));
    frame(
        "metadata",
        json!({ "usage": { "inputTokens": 9, "cacheReadInputTokens": 70, "outputTokens": 5 } }),
    );
    out
}

fn pieces<'a>(mut bytes: &'a [u8], sizes: &[usize]) -> Vec<&'a [u8]> {
    let next =
        |size: &usize| bytes.split_off(..bytes.len().min(*size)).filter(|piece| !piece.is_empty());
    sizes.iter().cycle().map_while(next).collect()
}

fn decode(dialect: Dialect, pieces: &[&[u8]]) -> Result<Vec<Event>, Fault> {
    let request = Request { messages: vec![Message::user("Hi")], ..Request::default() };
    let (_, mut decoder) = target(dialect).encode(&request, true)?;
    let mut events = Vec::new();
    pieces.iter().try_for_each(|piece| decoder.feed(piece, &mut events))?;
    decoder.finish(&mut events).map(|()| events)
}

/// What the client is sent, whether the stream ended well, and what it is billed.
fn relay(format: Format, dialect: Dialect, pieces: &[&[u8]]) -> (Vec<u8>, bool, Usage) {
    let mut relay = inbound(format).prepare(&target(dialect)).unwrap().relay;
    let mut out = Vec::new();
    let fed = pieces
        .iter()
        .try_for_each(|piece| relay.feed(Bytes::copy_from_slice(piece)).map(|b| out.extend(b)));
    let end = fed.and_then(|()| relay.finish());
    out.extend(end.as_ref().map_or_else(|fault| relay.fail(fault), Bytes::clone));
    (out, end.is_ok(), relay.usage())
}

fn assemble(events: Vec<Event>) -> Reply {
    let mut reply = Reply::default();
    events.into_iter().for_each(|event| reply.push(event));
    reply.blocks.iter_mut().for_each(|block| block.signature = None);
    reply
}

const TEXT: &str =
    "[a-z那🦀 \"\\\\\r\n:{}]{1,24}|\"usage\":\\{\"error\":1\\}|\n\ndata: \\[DONE\\]\n\n";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(5635),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_stream_gives_the_same_events_however_its_bytes_are_split(
        thinking in TEXT, text in TEXT, crlf: bool, sizes in prop::collection::vec(1..200_usize, 1..6),
    ) {
        let reply = reply(&thinking, &text);
        for dialect in DIALECTS {
            let bytes = stream_of(dialect, &reply, crlf);
            let whole = decode(dialect, &[&bytes]).unwrap();
            prop_assert_eq!(&decode(dialect, &pieces(&bytes, &sizes)).unwrap(), &whole);
            prop_assert_eq!(&decode(dialect, &pieces(&bytes, &[1])).unwrap(), &whole);
            prop_assert_eq!(&assemble(whole), &reply, "{:?}", dialect);
        }
    }

    #[test]
    fn a_relayed_stream_carries_the_same_reply_and_usage_between_any_two_dialects(
        text in TEXT, crlf: bool, sizes in prop::collection::vec(1..200_usize, 1..6),
    ) {
        let reply = reply("Hm.", &text);
        for dialect in DIALECTS {
            let bytes = stream_of(dialect, &reply, crlf);
            for format in FORMATS {
                let (sent, ended, usage) = relay(format, dialect, &pieces(&bytes, &sizes));
                prop_assert_eq!((ended, usage), (true, USAGE));
                prop_assert_eq!(&assemble(decode(format.dialect().unwrap(), &[&sent]).unwrap()), &reply);
                prop_assert!(format.dialect().unwrap() != dialect || (bytes.ends_with(&sent) && bytes.len() - sent.len() < 16));
            }
        }
    }

    #[test]
    fn a_stream_cut_anywhere_before_its_stop_ends_in_an_error_event(share in 0.0..0.7_f64) {
        for dialect in DIALECTS {
            let bytes = stream_of(dialect, &reply("Hm.", "Hi"), false);
            let cut = &bytes[..(bytes.len() as f64 * share) as usize];
            for format in FORMATS {
                let (sent, ended, usage) = relay(format, dialect, &[cut]);
                let fault = decode(format.dialect().unwrap(), &[&sent]).unwrap_err();
                prop_assert!(!ended && usage.input > 0 && fault.message.contains("ended before"));
            }
        }
    }

    #[test]
    fn a_damaged_byte_never_goes_unnoticed_in_an_aws_frame_nor_upsets_any_decoder(
        at: prop::sample::Index, flip in 1..=255_u8,
    ) {
        for dialect in DIALECTS {
            let mut bytes = stream_of(dialect, &reply("Hm.", "Hi"), false);
            *at.get_mut(&mut bytes) ^= flip;
            for format in FORMATS {
                let (sent, ended, _) = relay(format, dialect, &[&bytes]);
                prop_assert!(!(sent.is_empty() || (ended && dialect == Dialect::Converse)));
            }
        }
    }
}

#[test]
fn a_stream_that_is_dropped_is_billed_for_the_output_so_far() {
    let bytes = stream_of(Dialect::Messages, &reply("Hm.", &"word ".repeat(80)), false);
    let end = memchr::memmem::find(&bytes, br#""tool_use""#).unwrap();
    for format in FORMATS {
        // The text is 83 tokens of `o200k_base`.
        let billed = relay(format, Dialect::Messages, &[&bytes[..end]]).2.output;
        assert!((75..=91).contains(&billed), "{billed}");
    }
}

#[test]
fn a_dropped_gemini_stream_is_billed_for_output_that_its_chunks_have_not_counted_yet() {
    let chunk = json!({
        "candidates": [{ "content": { "parts": [{ "text": "word ".repeat(50) }] } }],
        "usageMetadata": { "promptTokenCount": 79 },
    });
    let bytes = format!("data: {chunk}\n\n").repeat(2);
    let (.., usage) = relay(Format::Chat, Dialect::Gemini, &[bytes.as_bytes()]);
    assert!(usage.input == 79 && (90..=110).contains(&usage.output), "{usage:?}");
}

#[test]
fn a_forwarded_reply_is_passed_on_even_if_its_usage_is_unreadable() {
    let body = Bytes::from(
        r#"{"choices":[{"message":{"content":"12345678"}}],"response":"x","usage":{"prompt_tokens":-1}}"#,
    );
    let mut relay = inbound(Format::Chat).prepare(&target(Dialect::Chat)).unwrap().relay;
    assert_eq!(relay.whole(body.clone()).unwrap(), body);
    assert_eq!((relay.usage().output, relay.usage_is_exact()), (3, false));
}

#[test]
fn a_bad_body_is_refused_with_its_cause() {
    let nested =
        |depth| format!(r#"{{"model":"m","x":{}"]\"["{}}}"#, "[".repeat(depth), "]".repeat(depth));
    assert!(JsonBody::parse(nested(127).into()).is_ok());
    for (body, cause) in [
        (nested(128).as_str(), "deeper than 128"),
        (r#"{"model":"a","mod\u0065l":"b"}"#, "repeated"),
        (r#"{"model":"a","Model":"b"}"#, "repeated"),
        (r#"{"model":"a"} x"#, "trailing"),
        (r#"{"model":7}"#, "model: invalid type"),
        ("[]", "an object"),
        ("{}", "no `model`"),
    ] {
        let fault = JsonBody::parse(body.to_owned().into()).err().unwrap();
        assert!(fault.message.contains(cause), "{body}: {fault}");
    }
}

#[test]
fn another_model_is_spliced_in_and_every_other_value_keeps_its_bytes() {
    let body =
        JsonBody::parse("\u{feff}{\"a\": [1.00, \"\\u00e9\"], \"model\": \"m\"}".into()).unwrap();
    assert_eq!(body.with_model("x\"y"), r#"{"a":[1.00, "\u00e9"],"model":"x\"y"}"#);
}

#[test]
fn each_providers_errors_are_told_apart() {
    use FaultKind::*;
    for (status, body, kind) in [
        (
            400,
            r#"{"error":{"message":"Too big","code":"context_length_exceeded"}}"#,
            ContextTooLong,
        ),
        (400, r#"{"message":"Input is too long for requested model."}"#, ContextTooLong),
        (400, r#"[{"error":{"code":400,"message":"API key not valid."}}]"#, Unauthorized),
        (429, r#"{"error":{"message":"Please reduce the length of the messages"}}"#, RateLimited),
        (422, r#"{"detail":"Field required"}"#, Invalid),
        (404, r#"{"error":"model 'x' not found"}"#, UnknownModel),
        (408, "", Timeout),
        (424, "{}", Upstream),
        (529, "<html>Busy</html>", Overloaded),
    ] {
        let fault = decode_error(status.try_into().unwrap(), body.as_bytes());
        assert_eq!((fault.kind, fault.message.is_empty()), (kind, false), "{body}");
    }
}

#[test]
fn a_models_rules_are_found_under_any_hosts_name_for_it() {
    for (vendor, model, thinking, sampling) in [
        ("anthropic", "claude-sonnet-4-20250514", Thinking::Budget, SamplingRule::UnlessThinking),
        ("anthropic", "claude-opus-4-6", Thinking::BudgetOrAdaptive, SamplingRule::UnlessThinking),
        (
            "bedrock",
            "us.anthropic.claude-3-5-sonnet-20241022-v2:0",
            Thinking::None,
            SamplingRule::UnlessThinking,
        ),
        ("openrouter", "anthropic/claude-opus-4.7", Thinking::Adaptive, SamplingRule::Fixed),
        ("openrouter", "openai/GPT-5-mini", Thinking::Effort, SamplingRule::Fixed),
        ("ollama", "anything", Thinking::None, SamplingRule::Free),
    ] {
        let rules = rules_for(vendor, model);
        assert_eq!((rules.thinking, rules.sampling), (thinking, sampling), "{model}");
    }
}

#[test]
fn a_model_that_is_not_known_yet_follows_the_newest_of_its_family() {
    for (vendor, newest, next) in [
        ("anthropic", "claude-opus-5-5", "claude-opus-6"),
        ("openai", "gpt-6-astra", "gpt-6.5-vega"),
        ("google", "gemini-3.8-flash", "gemini-5-flash"),
    ] {
        let of = |model| Rules { max_output: None, ..rules_for(vendor, model) };
        assert_eq!(of(next), of(newest));
    }
}

#[test]
fn a_dropped_stream_is_billed_for_a_long_prompt_as_text_and_for_an_image_as_an_image() {
    let billed = |content: &str| {
        let body = format!(r#"{{"model":"m","messages":[{{"role":"user","content":{content}}}]}}"#);
        let inbound = Inbound::parse(Format::Chat, body.into()).unwrap();
        inbound.prepare(&target(Dialect::Chat)).unwrap().relay.usage().input / 1000
    };
    let image = format!("data:image/png;base64,iVBORw0KGgo{}", "A".repeat(400_000));
    for (content, thousands) in [
        (json!("17,4.25,x\n".repeat(40_000)).to_string(), 270..300),
        (json!(image).to_string(), 50..150),
        (json!([{"image_url": {"url": image}}]).to_string(), 1..2),
        (json!("茶".repeat(50_000)).to_string(), 30..40),
        (format!("\"{}\"", r"\u8336".repeat(50_000)), 30..40),
    ] {
        assert!(thousands.contains(&billed(&content)), "{} for {content:.20}", billed(&content));
    }
}

#[test]
fn a_body_of_very_many_tiny_values_is_refused_before_it_is_parsed() {
    for (key, item) in [("input", "{},"), ("tools", "[0],")] {
        let body = format!(r#"{{"model":"m","{key}":[{}0]}}"#, item.repeat(100_000));
        let fault = Inbound::parse(Format::Responses, body.into()).err().unwrap();
        assert!(fault.message.contains("may hold 50"), "{fault}");
    }
}

#[test]
fn a_hundred_thousand_prompts_in_a_row_become_one_turn() {
    let request = Request { messages: vec![Message::user("a"); 140_000], ..Request::default() };
    let (body, _) = target(Dialect::Messages).encode(&request, false).unwrap();
    assert_eq!(memchr::memmem::find_iter(&body, "role").count(), 1);
}

#[test]
fn a_hosts_suffix_does_not_make_an_older_claude_a_newer_one() {
    for model in
        ["claude-opus-5@default", "us.anthropic.claude-sonnet-5-v1:0", "claude-fable-5[1m]"]
    {
        assert!(!rules_for("anthropic", model).binds_thinking, "{model}");
    }
}

#[test]
fn a_definition_that_many_branches_refer_to_is_copied_once() {
    let base = json!({ "properties": { "id": { "type": "string" } }, "required": ["id"] });
    let branch = |name: &str| json!({ "$ref": "#/$defs/Base", "required": [name] });
    let schema = json!({ "oneOf": [branch("a"), branch("b")], "$defs": { "Base": base } });
    let folded = schema::parameters(&schema);
    assert_eq!(
        (&folded["properties"], &folded["required"]),
        (&base["properties"], &base["required"])
    );
    assert_eq!(folded["description"], "(give a and id, or b and id)");
}

#[test]
fn usage_inside_a_choice_is_billed_as_reported_in_every_format() {
    let usage = json!({ "prompt_tokens": 79, "completion_tokens": 500 });
    let said = json!({ "choices": [{ "index": 0, "delta": { "content": "Hi" } }] });
    let last = json!({ "choices": [{ "delta": {}, "finish_reason": "stop", "usage": usage }] });
    let bytes = format!("data: {said}\n\ndata: {last}\n\ndata: [DONE]\n\n");
    for format in FORMATS {
        let (.., usage) = relay(format, Dialect::Chat, &[bytes.as_bytes()]);
        assert_eq!((usage.input, usage.output), (79, 500));
    }
}

#[test]
fn a_tool_that_was_sent_to_one_provider_is_sent_to_the_next_as_if_it_were_new() {
    let request = || {
        let properties = json!({ "n": { "type": "integer", "minimum": 1 } });
        let parameters = json!({ "type": "object", "properties": properties }).into();
        let tool = Tool { name: "f".into(), parameters, strict: true, ..Tool::default() };
        Request { messages: vec![Message::user("Hi")], tools: vec![tool], ..Request::default() }
    };
    let body = |dialect, request: &Request| {
        let rules = Rules { strict_schemas: StrictSchemas::Any, ..Rules::default() };
        Target { rules: rules.into(), ..target(dialect) }.encode(request, false).unwrap().0
    };
    let shared = request();
    for dialect in [Dialect::Messages, Dialect::Chat, Dialect::Messages] {
        let sent = body(dialect, &shared);
        assert_eq!(sent, body(dialect, &request()));
        let has_bound = String::from_utf8_lossy(&sent).contains(r#""minimum":1"#);
        assert_eq!(has_bound, dialect == Dialect::Chat);
    }
}
