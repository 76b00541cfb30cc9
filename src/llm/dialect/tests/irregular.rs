//! However a stream's pieces are split, interleaved, grouped or padded, its message is the same.

use fastrand::Rng;

use super::*;

const THINKING: &str = "So: 1 < 2, </thin ice>.";
const TEXT: &str = "Hello <think> 那 \n world";
const CALLS: [(&str, &str, &str); 3] = [
    ("a", "weather", r#"{"city":"New York","at":{}}"#),
    ("b", "clock", ""),
    ("c", "weather", r#"{"q":"}"}"#),
];

fn split(text: &str, random: &mut Rng) -> Vec<String> {
    let mut pieces = vec![String::new()];
    for character in text.chars() {
        while random.u8(..3) == 0 {
            pieces.push(String::new());
        }
        pieces.last_mut().unwrap().push(character);
    }
    pieces
}

/// Each lane keeps its own order.
fn interleave<T>(mut lanes: Vec<Vec<T>>, random: &mut Rng) -> Vec<T> {
    let mut merged = Vec::new();
    while !lanes.is_empty() {
        match random.usize(..lanes.len()) {
            at if lanes[at].is_empty() => drop(lanes.remove(at)),
            at => merged.push(lanes[at].remove(0)),
        }
    }
    merged
}

/// Adds some of `fields` that `object` lacks, each as null or with its empty value.
fn pad(mut object: Value, fields: Value, random: &mut Rng) -> Value {
    for (key, empty) in fields.as_object().unwrap() {
        if object.get(key).is_none() && random.bool() {
            object[key] = if random.bool() { empty.clone() } else { Value::Null };
        }
    }
    object
}

fn sse(events: impl IntoIterator<Item = Value>) -> Vec<u8> {
    events.into_iter().flat_map(|event| format!("data: {event}\n\n").into_bytes()).collect()
}

fn chat(random: &mut Rng) -> Vec<u8> {
    let (key, mut text) =
        (["reasoning", "reasoning_content", ""][random.usize(..3)], TEXT.to_owned());
    let mut lanes = Vec::new();
    if key.is_empty() {
        text = format!("\n<think>{THINKING}</think>\n\n{TEXT}");
    } else {
        lanes.push(Vec::from_iter(split(THINKING, random).iter().map(|it| json!({ key: it }))));
    }
    lanes.push(split(&text, random).iter().map(|piece| json!({ "content": piece })).collect());
    for (index, (id, name, arguments)) in CALLS.into_iter().enumerate() {
        let opening = random.bool().then(|| "{}".to_owned());
        let pieces = opening.into_iter().chain(split(arguments, random));
        let pieces = pieces.map(|piece| json!({ "function": { "arguments": piece } })).collect();
        let fields =
            vec![vec![json!({ "id": id })], vec![json!({ "function": { "name": name } })], pieces];
        let wrap = |mut call: Value| {
            call["index"] = index.into();
            json!({ "tool_calls": [call] })
        };
        lanes.push(interleave(fields, random).into_iter().map(wrap).collect());
    }
    let mut deltas: Vec<Value> = Vec::new();
    for mut delta in interleave(lanes, random) {
        if let Some(call) = delta.pointer_mut("/tool_calls/0") {
            *call = pad(call.take(), json!({ "id": "", "type": "", "function": {} }), random);
            if call["function"].is_object() {
                call["function"] =
                    pad(call["function"].take(), json!({ "name": "", "arguments": "" }), random);
            }
        }
        let (key, value) = delta.as_object().unwrap().iter().next().unwrap();
        match deltas.last_mut().filter(|_| random.bool()).map(|last| &mut last[key]) {
            Some(Value::Array(calls)) => calls.push(value[0].clone()),
            Some(free @ Value::Null) => *free = value.clone(),
            _ => deltas.push(delta),
        }
    }
    let empty = json!({
        "content": "", "refusal": "", "reasoning": "", "reasoning_content": "",
        "reasoning_details": [{ "text": "", "data": "" }], "tool_calls": [{ "index": 7 }],
    });
    let mut chunks = Vec::new();
    for delta in deltas {
        let choice = json!({ "delta": pad(delta, empty.clone(), random) });
        let choice = pad(choice, json!({ "index": 0, "finish_reason": "", "message": {} }), random);
        chunks.push(pad(json!({ "choices": [choice] }), json!({ "usage": {}, "id": "" }), random));
    }
    let usage = json!({ "prompt_tokens": 79, "completion_tokens": 5, "cached_tokens": 70 });
    let mut last = json!({ "choices": [{ "delta": {}, "finish_reason": "tool_calls" }] });
    last.pointer_mut(if random.bool() { "" } else { "/choices/0" }).unwrap()["usage"] = usage;
    sse(chunks.into_iter().chain([last]))
}

enum Step {
    Start(&'static str, &'static str),
    Thinking(String),
    Text(String),
    Arguments(String),
    Stop,
}

/// The steps of numbered blocks. They start in order, and then run side by side.
fn steps(random: &mut Rng) -> Vec<(usize, Step)> {
    let lane = |index, text, step: fn(String) -> Step, random: &mut Rng| {
        let pieces = split(text, random).into_iter().map(step).chain([Step::Stop]);
        Vec::from_iter(pieces.map(|step| (index, step)))
    };
    let mut lanes =
        vec![lane(0, THINKING, Step::Thinking, random), lane(1, TEXT, Step::Text, random)];
    let mut later = Vec::new();
    for (index, (id, name, arguments)) in (2..).zip(CALLS).collect::<Vec<_>>().into_iter().rev() {
        let own = lane(index, arguments, Step::Arguments, random);
        later = interleave(vec![own, later], random);
        later.insert(0, (index, Step::Start(id, name)));
    }
    lanes.push(later);
    interleave(lanes, random)
}

fn messages(random: &mut Rng) -> Vec<u8> {
    let empty = json!({ "text": "", "thinking": "", "signature": "", "partial_json": "" });
    let events = steps(random).into_iter().map(|(index, step)| {
        let delta = match step {
            Step::Start(id, name) => {
                let block = json!({ "type": "tool_use", "id": id, "name": name, "input": {} });
                return json!({ "type": "content_block_start", "index": index, "content_block": block });
            }
            Step::Stop => return json!({ "type": "content_block_stop", "index": index }),
            Step::Thinking(text) => json!({ "thinking": text }),
            Step::Text(text) => json!({ "text": text }),
            Step::Arguments(text) => json!({ "partial_json": text }),
        };
        let delta = pad(delta, empty.clone(), random);
        json!({ "type": "content_block_delta", "index": index, "delta": delta })
    });
    let usage = json!({ "input_tokens": 9, "cache_read_input_tokens": 70, "output_tokens": 5 });
    let last =
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": usage });
    sse(events.chain([last]))
}

fn responses(random: &mut Rng) -> Vec<u8> {
    let events = steps(random).into_iter().map(|(index, step)| {
        let (name, key, value) = match step {
            Step::Start(id, name) => {
                let item = json!({ "type": "function_call", "call_id": id, "name": name });
                ("output_item.added", "item", item)
            }
            Step::Stop => {
                let kind = ["reasoning", "message", "function_call"][index.min(2)];
                let empty =
                    json!({ "id": "", "encrypted_content": "", "phase": "", "content": [] });
                ("output_item.done", "item", pad(json!({ "type": kind }), empty, random))
            }
            Step::Thinking(text) => ("reasoning_summary_text.delta", "delta", text.into()),
            Step::Text(text) => ("output_text.delta", "delta", text.into()),
            Step::Arguments(text) => ("function_call_arguments.delta", "delta", text.into()),
        };
        json!({ "type": format!("response.{name}"), "output_index": index, key: value })
    });
    let usage = json!({ "input_tokens": 79, "input_tokens_details": { "cached_tokens": 70 }, "output_tokens": 5 });
    sse(events.chain([json!({ "type": "response.completed", "response": { "usage": usage } })]))
}

fn converse(random: &mut Rng) -> Vec<u8> {
    let empty = json!({ "text": "", "toolUse": { "name": "" }, "reasoningContent": { "redactedContent": "" } });
    let frames = steps(random).into_iter().map(|(index, step)| {
        let (name, key, part) = match step {
            Step::Start(id, name) => {
                ("Start", "start", json!({ "toolUse": { "toolUseId": id, "name": name } }))
            }
            Step::Stop => ("Stop", "p", json!({})),
            Step::Thinking(text) => {
                ("Delta", "delta", json!({ "reasoningContent": { "text": text } }))
            }
            Step::Text(text) => ("Delta", "delta", json!({ "text": text })),
            Step::Arguments(text) => ("Delta", "delta", json!({ "toolUse": { "input": text } })),
        };
        let event = json!({ "contentBlockIndex": index, key: pad(part, empty.clone(), random) });
        aws_frame(&format!("contentBlock{name}"), &event)
    });
    let usage =
        json!({ "usage": { "inputTokens": 9, "cacheReadInputTokens": 70, "outputTokens": 5 } });
    let ending = [
        aws_frame("messageStop", &json!({ "stopReason": "tool_use" })),
        aws_frame("metadata", &usage),
    ];
    frames.chain(ending).flatten().collect()
}

fn gemini(random: &mut Rng) -> Vec<u8> {
    let thoughts =
        split(THINKING, random).into_iter().map(|it| json!({ "text": it, "thought": true }));
    let texts = split(TEXT, random).into_iter().map(|piece| json!({ "text": piece }));
    let calls = CALLS.map(|(id, name, arguments)| {
        let args = serde_json::from_str::<Value>(arguments).ok();
        json!({ "functionCall": { "id": id, "name": name, "args": args } })
    });
    let empty = json!({ "text": "", "thought": false, "thoughtSignature": "" });
    let parts = interleave(vec![thoughts.collect(), texts.collect(), calls.into()], random);
    let parts = Vec::from_iter(parts.into_iter().map(|part| pad(part, empty.clone(), random)));
    let chunks = parts.chunks(random.usize(1..5)).map(|parts| {
        let candidate = json!({ "content": { "parts": parts } });
        json!({ "candidates": [pad(candidate, json!({ "finishReason": "" }), random)] })
    });
    let usage =
        json!({ "promptTokenCount": 79, "cachedContentTokenCount": 70, "candidatesTokenCount": 5 });
    sse(chunks
        .chain([json!({ "candidates": [{ "finishReason": "STOP" }], "usageMetadata": usage })]))
}

/// What a reply says, wherever its text is broken by other blocks.
fn gist(events: Vec<Event>) -> (String, String, Vec<ToolCall>, Usage, StopReason) {
    let Reply { blocks, usage, stop } = assemble(events);
    let (mut thinking, mut text, mut calls) = (String::new(), String::new(), Vec::new());
    for block in blocks {
        match block.content {
            Content::Thinking(more) => thinking.push_str(&more),
            Content::Text(more) => text.push_str(&more),
            Content::ToolCall(call) => calls.push(call),
            other => panic!("the padding became {other:?}"),
        }
    }
    (thinking, text, calls, usage, stop)
}

#[test]
fn a_message_is_the_same_however_its_pieces_are_split_ordered_grouped_or_padded() {
    let calls = CALLS.map(|(id, name, arguments)| {
        let arguments = if arguments.is_empty() { "{}" } else { arguments };
        ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() }
    });
    let expected = (THINKING.into(), TEXT.into(), calls.into(), USAGE, StopReason::ToolCalls);
    for (dialect, stream) in DIALECTS.into_iter().zip([chat, messages, responses, gemini, converse])
    {
        for seed in 0..150 {
            let random = &mut Rng::with_seed(seed);
            let bytes = stream(random);
            let (pieces, shown) =
                (pieces(&bytes, &[random.usize(1..400)]), String::from_utf8_lossy(&bytes));
            assert_eq!(gist(decode(dialect, &pieces).unwrap()), expected, "seed {seed}:\n{shown}");
            // A client that is sent a translation gets the same, and any client is billed the same.
            let format = FORMATS[seed as usize % 3];
            let (sent, ended, usage) = relay(format, dialect, &pieces);
            if format.dialect().unwrap() != dialect {
                assert_eq!(
                    gist(decode(format.dialect().unwrap(), &[&sent]).unwrap()),
                    expected,
                    "seed {seed}"
                );
            }
            assert_eq!(
                (usage, ended || format.dialect().unwrap() == dialect),
                (USAGE, true),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_stop_sequence_that_the_provider_was_not_given_cuts_the_reply_however_it_is_split() {
    let request = Request {
        messages: vec![Message::user("Hi")],
        stop: vec!["那 \n".into()],
        ..Request::default()
    };
    for seed in 0..50 {
        let pieces = split(TEXT, &mut Rng::with_seed(seed)).into_iter();
        let deltas = pieces.map(|it| json!({ "type": "response.output_text.delta", "delta": it }));
        let stream = sse(deltas.chain([json!({ "type": "response.completed", "response": {} })]));
        let (_, mut decoder) = target(Dialect::Responses).encode(&request, true).unwrap();
        let mut events = Vec::new();
        decoder.feed(&stream, &mut events).unwrap();
        let (_, text, _, _, stop) = gist(events);
        assert_eq!(
            (&*text, stop),
            ("Hello <think> ", StopReason::StopSequence(Some("那 \n".into())))
        );
    }
}

#[test]
fn calls_that_share_an_index_stay_apart_and_tags_are_read_in_a_list_of_parts() {
    let call = |id: Option<&str>, name: &str, arguments: &str| json!({ "tool_calls": [{ "index": 0, "id": id, "function": { "name": name, "arguments": arguments } }] });
    let deltas = [
        json!({ "content": [{ "type": "text", "text": "<think>Hm</think>Hi" }] }),
        call(Some("a"), "f", r#"{"x":1}"#),
        call(None, "g", r#"{"y":1}"#),
    ];
    let chunks = deltas.map(|delta| json!({ "choices": [{ "delta": delta }] }));
    let last = json!({ "choices": [{ "delta": {}, "finish_reason": "tool_calls" }] });
    let events = decode(Dialect::Chat, &[&sse(chunks.into_iter().chain([last]))]).unwrap();
    let (thinking, text, calls, ..) = gist(events);
    assert_eq!((&*thinking, &*text), ("Hm", "Hi"));
    let calls: Vec<_> = calls.iter().map(|call| (&*call.name, &*call.arguments)).collect();
    assert_eq!(calls, [("f", r#"{"x":1}"#), ("g", r#"{"y":1}"#)]);
}
