//! What must hold of our parsers for any input. `fuzz/` searches for input that breaks it, and the
//! test below replays `fuzz/seeds`, where each finding is kept.

use std::sync::{Arc, LazyLock};

use bytes::{Bytes, BytesMut};

use crate::chat::{Message, Request};
use crate::config::provider::Rules;
use crate::frontmatter::Document;
use crate::llm::dialect::{
    Delivery, Dialect, EmbeddingFormat, EmbeddingRequest, Format, Inbound, OllamaRoute, Target,
    rules_for,
};
use crate::protocol::{frame, wire};
use crate::router::form::Form;
use crate::transcript::{self, Catalog, Entry, Log};

const FORMATS: [Format; 8] = [
    Format::Chat,
    Format::Messages,
    Format::Responses,
    Format::Completions,
    Format::Gemini(Delivery::Events),
    Format::Gemini(Delivery::Array),
    Format::Ollama(OllamaRoute::Chat),
    Format::Ollama(OllamaRoute::Generate),
];
const EMBEDDING_FORMATS: [EmbeddingFormat; 4] = [
    EmbeddingFormat::Ollama,
    EmbeddingFormat::OllamaSingle,
    EmbeddingFormat::Gemini,
    EmbeddingFormat::GeminiBatch,
];
const DIALECTS: [Dialect; 5] =
    [Dialect::Chat, Dialect::Messages, Dialect::Responses, Dialect::Gemini, Dialect::Converse];

fn target(dialect: Dialect) -> Target {
    static RULES: LazyLock<Arc<Rules>> = LazyLock::new(|| Arc::new(rules_for("custom", "m")));
    Target { dialect, model: "m".into(), rules: RULES.clone(), is_fallback: false }
}

pub fn frames(data: &[u8]) {
    let mut buffer = BytesMut::from(data);
    while let Ok(Some(message)) = frame::decode::<wire::ClientMessage>(&mut buffer) {
        let mut again = Vec::new();
        frame::encode(&message, &mut again).unwrap();
        assert_eq!(frame::decode(&mut BytesMut::from(&again[..])).unwrap(), Some(message));
    }
}

pub fn sse(data: &[u8]) {
    DIALECTS
        .into_iter()
        .filter(|&dialect| dialect != Dialect::Converse)
        .for_each(|dialect| stream(dialect, data));
}

/// Tries the bytes as they are, and also each `name payload` line in a frame whose checksums hold.
pub fn event_stream(data: &[u8]) {
    stream(Dialect::Converse, data);
    let mut framed = Vec::new();
    for line in data.split(|&byte| byte == b'\n') {
        let (name, payload) =
            line.split_at(line.iter().position(|&byte| byte == b' ').unwrap_or(0));
        let known = b"\x0d:message-type\x07\0\x05event\x0b:event-type\x07";
        let headers = [known, &(name.len() as u16).to_be_bytes()[..], name].concat();
        let lengths = [16 + headers.len() + payload.len(), headers.len()];
        let mut frame: Vec<u8> =
            lengths.iter().flat_map(|&length| (length as u32).to_be_bytes()).collect();
        frame.extend(crc32fast::hash(&frame).to_be_bytes());
        frame.extend([&headers, payload].concat());
        frame.extend(crc32fast::hash(&frame).to_be_bytes());
        framed.extend(frame);
    }
    stream(Dialect::Converse, &framed);
}

/// A split changes nothing, and every client format can be given the stream or its failure.
fn stream(dialect: Dialect, data: &[u8]) {
    let request = Request { messages: vec![Message::user("hi")], ..Request::default() };
    let decode = |size: usize| {
        let (mut decoder, mut events) =
            (target(dialect).encode(&request, true).unwrap().1, Vec::new());
        let fed = data.chunks(size).try_for_each(|chunk| decoder.feed(chunk, &mut events));
        // Ids that a provider leaves out are made up, so only the shape can be compared.
        (
            fed.and_then(|()| decoder.finish(&mut events)).is_ok(),
            events.iter().map(std::mem::discriminant).collect::<Vec<_>>(),
        )
    };
    assert_eq!(decode(usize::MAX), decode(7));
    for format in FORMATS {
        let prompt = match format {
            Format::Responses => r#""input":"hi""#,
            Format::Completions | Format::Ollama(OllamaRoute::Generate) => r#""prompt":"hi""#,
            Format::Gemini(_) => r#""contents":{"parts":{"text":"hi"}}"#,
            _ => r#""max_tokens":9,"messages":[{"role":"user","content":"hi"}]"#,
        };
        let body = format!(r#"{{"model":"m","stream":true,{prompt}}}"#);
        let mut relay =
            Inbound::parse(format, body.into()).unwrap().prepare(&target(dialect)).unwrap().relay;
        let mut sent = Vec::new();
        let fed = relay.feed(Bytes::copy_from_slice(data)).map(|out| sent.extend(out));
        match fed.and_then(|()| relay.finish()) {
            Ok(last) => sent.extend(last),
            Err(fault) => {
                let last = relay.fail(&fault);
                assert!(!last.is_empty());
                sent.extend(last);
            }
        }
        match format {
            Format::Gemini(Delivery::Array) => assert_is_json(&sent),
            Format::Ollama(_) => sent.split_inclusive(|it| *it == b'\n').for_each(assert_is_json),
            _ => {}
        }
        drop(format.read_reply(&sent));
    }
}

pub fn translation(data: &[u8]) {
    crate::llm::dialect::scan::assert_agrees(data);
    let body = Bytes::copy_from_slice(data);
    for format in FORMATS {
        let Ok(inbound) = Inbound::parse(format, body.clone()) else { continue };
        drop((inbound.acknowledgement(), inbound.estimate_tokens()));
        for dialect in DIALECTS {
            match inbound.prepare(&target(dialect)) {
                Ok(prepared) if Some(dialect) != format.dialect() => assert_is_json(&prepared.body),
                _ => {}
            }
        }
    }
    for format in EMBEDDING_FORMATS {
        if let Ok(request) = EmbeddingRequest::parse(format, None, body.clone()) {
            assert_is_json(&request.for_openai("m", true));
            assert_is_json(&request.for_google("m"));
        }
    }
}

fn assert_is_json(written: &[u8]) {
    serde_json::from_slice::<serde::de::IgnoredAny>(written).expect("we wrote bad JSON");
}

/// Only the model changes when a form is passed on.
pub fn multipart(data: &[u8]) {
    let parse = |body| Form::parse("multipart/form-data; boundary=b", body);
    let Ok(form) = parse(Bytes::copy_from_slice(data)) else { return };
    let body = form.with_model("other");
    assert_eq!(parse(body).unwrap().model(), "other");
}

/// In every family's syntax, a local model's answer reads the same whole and a character at a time.
#[cfg(feature = "prompts")]
pub fn local_answer(data: &[u8]) {
    use crate::chat::{Content, Reply, Tool};
    use crate::llm::local::prompt::Parser;
    use crate::llm::local::prompt::syntax::{FAMILIES, ThinkSyntax};

    let Some((&family, answer)) = data.split_first() else { return };
    let Ok(answer) = str::from_utf8(answer) else { return };
    let calls = FAMILIES[usize::from(family) % FAMILIES.len()];
    // Once a model has written the trigger, a grammar makes it go on with the opening of a call.
    let spelt = calls.slip.map_or(answer.into(), |(slip, meant)| answer.replace(slip, meant));
    let opens = |rest: &str| rest.starts_with(calls.open) || calls.open.starts_with(rest);
    if !spelt.match_indices(calls.trigger).all(|(at, _)| opens(&spelt[at..])) {
        return;
    }
    let parameters = serde_json::json!({"properties": {"s": {"type": "string"}, "n": {}}}).into();
    let tools = [Tool { name: "f".into(), parameters, ..Tool::default() }];
    let read = |pieces: Vec<&str>| {
        let mut parser = Parser::new(Some(calls), &tools, ThinkSyntax::recognise("</think>"));
        let mut reply = Reply::default();
        pieces.iter().flat_map(|piece| parser.push(piece)).for_each(|event| reply.push(event));
        parser.finish().into_iter().for_each(|event| reply.push(event));
        for block in &mut reply.blocks {
            if let Content::ToolCall(call) = &mut block.content {
                call.id.clear();
            }
        }
        reply.blocks
    };
    assert_eq!(read(vec![answer]), read(answer.split_inclusive(|_| true).collect()));
}

pub fn frontmatter(data: &[u8]) {
    let Ok(text) = crate::text::decode(data) else { return };
    if let Ok(document) = Document::parse(&text) {
        drop((document.text("name"), document.text("description"), document.list("allowed-tools")));
    }
    let name = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if !name.is_empty() {
        let written = crate::frontmatter::render(&[("name", &name)], "body");
        assert_eq!(Document::parse(&written).unwrap().text("name"), Some(name));
    }
}

/// Whatever a file holds, what is appended to it is there afterwards.
pub fn session_file(data: &[u8]) {
    let dir = tempfile::tempdir().unwrap();
    let place = Catalog::new(dir.path().into()).create("crab", "user").unwrap();
    std::fs::write(&place.path, data).unwrap();
    let Ok(mut log) = Log::open(place.clone()) else { return };
    log.append(Entry::now(Message::user("appended"))).unwrap();
    assert_eq!(Log::open(place.clone()).unwrap().entries(), log.entries());
    assert_eq!(
        transcript::read_all(&place.path).unwrap().entries.pop().map(|entry| entry.message),
        Some(Message::user("appended"))
    );
}

#[test]
fn every_seed_and_past_finding_passes() {
    let check = |name: &str, holds: fn(&[u8])| {
        let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(name);
        let replayed = seeds
            .read_dir()
            .unwrap()
            .map(|seed| holds(&std::fs::read(seed.unwrap().path()).unwrap()));
        assert!(replayed.count() > 0, "{name} has no seeds");
    };
    check("frames", frames);
    check("sse", sse);
    check("event_stream", event_stream);
    check("translation", translation);
    check("multipart", multipart);
    #[cfg(feature = "prompts")]
    check("local_answer", local_answer);
    check("frontmatter", frontmatter);
    check("session_file", session_file);
}
