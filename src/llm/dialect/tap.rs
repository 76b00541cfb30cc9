//! Watches a forwarded reply for its usage, its errors and its end.
//!
//! Ordinary events cost a few substring searches. Only one that holds usage or an error is parsed.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::body::Key;
use super::estimate::Meter;
use super::format::Native;
use super::scan::{self, Member};
use super::sse::{self, Frame};
use super::stored_id::StoredId;
use super::{anthropic, error, gemini, json, openai, responses};
use crate::chat::{Charges, Fault, Usage};

const MAX_MEMBERS: usize = 4096;

struct Keys {
    kind: Key,
    id: Key,
    usage: Key,
    error: Key,
    finish_reason: Key,
    done: Finder<'static>,
    chat_output: [Key; 2],
    /// Some servers send the same text under both.
    chat_reasoning: [Key; 2],
    messages_output: [Key; 3],
    responses_output: [Key; 1],
    plain_output: [Key; 1],
}

static KEYS: LazyLock<Keys> = LazyLock::new(|| Keys {
    kind: Key::new("type"),
    id: Key::new("id"),
    usage: Key::new("usage"),
    error: Key::new("error"),
    finish_reason: Key::new("finish_reason"),
    done: Finder::new("[DONE]"),
    chat_output: ["content", "arguments"].map(Key::new),
    chat_reasoning: ["reasoning_content", "reasoning"].map(Key::new),
    messages_output: ["text", "partial_json", "thinking"].map(Key::new),
    responses_output: ["delta"].map(Key::new),
    plain_output: ["text"].map(Key::new),
});

pub struct Tap {
    framer: sse::Framer,
    watch: TapState,
}

struct TapState {
    format: Native,
    meter: Meter,
    /// Whether the usage chunk is ours alone, because the client did not ask for it.
    hide_usage: bool,
    claude_usage: anthropic::Counts,
    /// The id of a Responses reply, which clients expect in its last event too.
    response_id: Option<String>,
    events: u64,
    stopped: bool,
    ended: bool,
    /// The provider's own error event. Clients match its wording, so it is passed on as it is.
    error_frame: Option<Vec<u8>>,
}

/// The members that matter of a reply or an event. Their shapes are not held against it.
#[derive(Default)]
struct Peek<'a> {
    usage: Option<&'a [u8]>,
    error: Option<&'a [u8]>,
    service_tier: Option<&'a [u8]>,
    /// The `message` or the `response` that an event wraps.
    inner: Option<&'a [u8]>,
    choices: Option<&'a [u8]>,
}

impl<'a> Peek<'a> {
    fn of(data: &'a [u8]) -> Result<Self, Fault> {
        let (members, _) = scan::members(data, MAX_MEMBERS, |_| {}).map_err(|_| {
            let cause = json::read_reply::<IgnoredAny>(data).err();
            cause.unwrap_or_else(|| json::unreadable("it is no object, or nests too deep"))
        })?;
        let mut peek = Self::default();
        for Member { key, value } in members {
            let slot = match data.get(key).unwrap_or_default() {
                b"\"usage\"" => &mut peek.usage,
                b"\"error\"" => &mut peek.error,
                b"\"service_tier\"" => &mut peek.service_tier,
                b"\"message\"" | b"\"response\"" => &mut peek.inner,
                b"\"choices\"" => &mut peek.choices,
                _ => continue,
            };
            *slot = slot.or(data.get(value).filter(|value| *value != b"null"));
        }
        Ok(peek)
    }

    /// Moonshot puts it there.
    fn usage_of_first_choice(&self) -> Option<&'a [u8]> {
        let first = *lenient::<Vec<&RawValue>>(self.choices?)?.first()?;
        Self::of(first.get().as_bytes()).ok()?.usage
    }
}

impl Tap {
    pub fn new(format: Native, request: Bytes, hide_usage: bool) -> Self {
        let watch = TapState {
            format,
            meter: Meter::new(request),
            hide_usage,
            claude_usage: anthropic::Counts::default(),
            response_id: None,
            events: 0,
            stopped: false,
            ended: false,
            error_frame: None,
        };
        Self { framer: sse::Framer::default(), watch }
    }

    pub fn whole(&mut self, body: &[u8]) -> Result<(), Fault> {
        if self.watch.format == Native::Gemini {
            self.watch.gemini(body)?;
        } else if !self.watch.peek(body)? {
            self.watch.count_output(body);
        }
        if self.watch.format == Native::Responses {
            // Its items have ids too, with other prefixes.
            let id = KEYS.id.strings(body).find(|id| id.starts_with(b"resp"));
            self.watch.response_id = id.map(|id| String::from_utf8_lossy(id).into_owned());
        }
        self.watch.ended = true;
        Ok(())
    }

    pub fn feed(&mut self, chunk: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let fed = self.framer.feed_runs(chunk, |run| self.watch.run(run, out));
        self.watch.meter.estimate_prompt();
        fed
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let watch = &mut self.watch;
        let mut rest = self.framer.take_rest();
        if watch.events == 0 && rest.trim_ascii_start().starts_with(b"{") {
            watch.peek(&rest)?;
            return Err(Fault::upstream(
                "the provider answered a request for a stream with plain JSON",
            ));
        }
        if Frame::parse(&rest).is_some_and(|last| last.is_whole()) {
            rest.truncate(rest.trim_ascii_end().len());
            rest.extend_from_slice(b"\n\n");
            watch.frame(&rest, out)?;
        }
        if watch.format == Native::Gemini {
            // Google ends a stream that fails with an error that is no event.
            if rest.trim_ascii_start().starts_with(b"{") {
                return Err(error::in_band("", &rest));
            }
            watch.ended = watch.stopped;
        } else if !watch.ended && watch.stopped {
            watch.frame(openai::DONE, out)?;
        }
        if watch.ended { Ok(()) } else { Err(error::cut_short()) }
    }

    pub fn fail(&mut self, fault: &Fault, out: &mut Vec<u8>) {
        let watch = &mut self.watch;
        match (watch.error_frame.take(), watch.format) {
            _ if watch.ended => {}
            (Some(frame), _) => out.extend(frame),
            (None, Native::Gemini) => gemini::write_error_event(out, fault),
            (None, Native::Chat | Native::Completions) => {
                sse::write(out, |root| openai::write_error(root, fault))
            }
            (None, Native::Messages) => anthropic::write_error_event(out, fault),
            (None, Native::Responses) => {
                responses::write_failure(out, watch.response_id.clone(), watch.events, fault)
            }
        }
    }

    pub fn started(&self) -> bool {
        self.watch.events > 0
    }

    pub fn stored_as(&self) -> Option<StoredId> {
        self.watch.response_id.as_deref().map(StoredId::response)
    }

    pub fn ended(&self) -> bool {
        self.watch.ended
    }

    pub fn charges(&self) -> &Charges {
        &self.watch.meter.charges
    }

    pub fn usage_is_exact(&self) -> bool {
        self.watch.meter.is_exact()
    }

    pub fn usage(&self) -> Usage {
        self.watch.meter.usage()
    }
}

impl TapState {
    fn run(&mut self, mut run: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        while self.events == 0
            && let Some(frame) = sse::frames(run).next()
        {
            self.frame(frame, out)?;
            run = run.split_at(frame.len()).1;
        }
        if self.format == Native::Chat {
            run = self.pass(run, plain_chat_length, out);
        }
        loop {
            if self.format == Native::Messages {
                run = self.pass(run, plain_messages_length, out);
            }
            let Some(frame) = sse::frames(run).next() else { return Ok(()) };
            self.frame(frame, out)?;
            run = run.split_at(frame.len()).1;
        }
    }

    /// Passes the events at the start of `run` that only add output, all together. Returns the rest.
    fn pass<'a>(
        &mut self,
        run: &'a [u8],
        length: fn(&[u8]) -> usize,
        out: &mut Vec<u8>,
    ) -> &'a [u8] {
        let (plain, rest) = run.split_at(if self.ended { 0 } else { length(run) });
        self.count_output(plain);
        out.extend_from_slice(plain);
        rest
    }

    fn frame(&mut self, raw: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let Some(frame) = Frame::parse(raw) else {
            if self.format == Native::Gemini && raw.trim_ascii_start().starts_with(b"{") {
                return Err(error::in_band("", raw));
            }
            if self.events > 0 {
                out.extend_from_slice(raw);
            }
            return Ok(());
        };
        let data = &*frame.data;
        let name = match (frame.name, self.format) {
            (b"", Native::Messages | Native::Responses) => {
                KEYS.kind.strings(data).next().unwrap_or_default()
            }
            (name, _) => name,
        };
        let passes = match self.format {
            _ if self.ended => Ok(true),
            Native::Chat | Native::Completions => self.chat(data),
            Native::Gemini => self.gemini(data),
            Native::Messages => self.messages(name, data),
            Native::Responses => self.responses(name, data),
        };
        let named = |out: &mut Vec<u8>| {
            if frame.name.is_empty() && self.format == Native::Messages {
                out.extend([b"event: ", name, b"\n"].concat());
            }
            out.extend_from_slice(raw);
        };
        match passes {
            Ok(false) => {}
            Ok(true) => {
                named(out);
                self.events += 1;
            }
            Err(fault) => {
                let native = match self.format {
                    Native::Gemini => false,
                    Native::Chat | Native::Completions => {
                        KEYS.error.is_set(data) && data.starts_with(b"{")
                    }
                    Native::Messages => name == b"error",
                    Native::Responses => name == b"response.failed",
                };
                if native {
                    let mut kept = Vec::new();
                    named(&mut kept);
                    self.error_frame = Some(kept);
                }
                return Err(fault);
            }
        }
        Ok(())
    }

    fn chat(&mut self, data: &[u8]) -> Result<bool, Fault> {
        if data == b"[DONE]" {
            self.ended = self.events > 0;
            return if self.ended { Ok(true) } else { Err(error::cut_short()) };
        }
        let output = self.count_output(data);
        let stops = KEYS.finish_reason.strings(data).any(|reason| !reason.is_empty());
        self.stopped |= stops;
        let has_usage = KEYS.usage.is_set(data);
        if has_usage || self.events == 0 || KEYS.error.is_set(data) {
            self.peek(data)?;
        }
        Ok(!(self.hide_usage && has_usage && output == 0 && !stops && openai::is_usage_chunk(data)))
    }

    fn messages(&mut self, name: &[u8], data: &[u8]) -> Result<bool, Fault> {
        match name {
            b"content_block_delta" => _ = self.count_output(data),
            b"message_start" | b"message_delta" => _ = self.peek(data)?,
            b"message_stop" => self.ended = true,
            b"error" => return Err(error::in_band("", data)),
            b"ping" => return Ok(self.events > 0),
            _ => {}
        }
        Ok(true)
    }

    fn responses(&mut self, name: &[u8], data: &[u8]) -> Result<bool, Fault> {
        match name {
            b"response.created" => self.response_id = responses::response_id(data),
            b"response.completed" | b"response.incomplete" => {
                self.peek(data)?;
                self.ended = true;
            }
            b"response.failed" | b"error" => return Err(error::in_band("", data)),
            _ if name.ends_with(b".delta") => _ = self.count_output(data),
            _ => {}
        }
        Ok(true)
    }

    fn gemini(&mut self, data: &[u8]) -> Result<bool, Fault> {
        let peeked = gemini::peek(data, &mut self.meter.charges)?;
        self.stopped |= peeked.stops;
        // Some models count only the prompt until their last chunk. Such a report is taken before
        // any output, or it would wipe out the estimate that a dropped stream is billed by.
        if let Some(usage) = peeked.usage.filter(|_| self.events == 0) {
            self.meter.report(usage);
        }
        self.count_output(data);
        if let Some(usage) = peeked.usage.filter(|usage| usage.completion_tokens() > 0) {
            self.meter.report(usage);
        }
        Ok(true)
    }

    fn count_output(&mut self, data: &[u8]) -> usize {
        let (keys, reasoning) = match self.format {
            Native::Chat => {
                let has_text = |key: &&Key| key.strings(data).any(|text| !text.is_empty());
                (KEYS.chat_output.as_slice(), KEYS.chat_reasoning.iter().find(has_text))
            }
            Native::Messages => (KEYS.messages_output.as_slice(), None),
            Native::Completions | Native::Gemini => (KEYS.plain_output.as_slice(), None),
            Native::Responses => (KEYS.responses_output.as_slice(), None),
        };
        let mut bytes = 0;
        for text in keys.iter().chain(reasoning).flat_map(|key| key.strings(data)) {
            self.meter.escaped_output(text);
            bytes += text.len();
        }
        bytes
    }

    /// Fails on an error, and says whether there was usage.
    fn peek(&mut self, data: &[u8]) -> Result<bool, Fault> {
        let peek = Peek::of(data)?;
        if peek.error.is_some() {
            return Err(error::in_band("", data));
        }
        let inner = peek.inner.filter(|_| peek.usage.is_none());
        let peek = inner.and_then(|inner| Peek::of(inner).ok()).unwrap_or(peek);
        let counts = peek.usage.or_else(|| peek.usage_of_first_choice());
        let charges = &mut self.meter.charges;
        let usage = match self.format {
            Native::Messages => {
                counts.and_then(lenient).map(|later| self.claude_usage.update(later, charges))
            }
            _ => counts.and_then(lenient::<openai::Counts>).map(|counts| {
                counts.itemize(peek.service_tier.and_then(lenient), charges);
                if self.format == Native::Responses {
                    let searches = KEYS.kind.strings(data).filter(|it| *it == b"web_search_call");
                    charges.searches = searches.count() as u64;
                }
                counts.into()
            }),
        };
        Ok(usage.is_some_and(|usage| self.meter.report(usage)))
    }
}

fn plain_chat_length(run: &[u8]) -> usize {
    let keys = [&KEYS.finish_reason, &KEYS.usage, &KEYS.error];
    let notable = keys.into_iter().filter_map(|key| key.first_set(run)).chain(KEYS.done.find(run));
    notable.min().map_or(run.len(), |at| sse::split_whole(run.split_at(at).0, 0).0.len())
}

fn plain_messages_length(run: &[u8]) -> usize {
    let is_delta = |frame: &&[u8]| frame.starts_with(b"event: content_block_delta\n");
    sse::frames(run).take_while(is_delta).map(<[u8]>::len).sum()
}

fn lenient<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    json::read_reply(json).ok()
}
