//! A client's request: checked at once, decoded only if some attempt needs it translated.

use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;

use super::body::Key;
use super::encoder::Writer;
use super::fit::{FittedRequest, takes_stop};
use super::format::Native;
use super::forward::Forwarded;
use super::head::Head;
use super::json::TextOr;
use super::outline::Landmark;
use super::tap::Tap;
use super::{
    Delivery, Dialect, Encoder, Format, JsonBody, Relay, Target, anthropic, bedrock, completions,
    estimate_tokens, forward, gemini, json, ollama, openai, outbound, responses,
};
use crate::chat::{Fault, Message, Request};

/// The values of `tool_choice`, or of its type, that leave the model free not to call a tool.
const KEEPS_CHOICE: [&[u8]; 2] = [b"\"auto\"", b"\"none\""];

/// Translating this much takes a few milliseconds.
pub const LARGE_BODY: usize = 1 << 20;

pub struct Inbound {
    format: Format,
    body: Arc<JsonBody>,
    head: Head,
    decoded: OnceLock<Result<(Request, responses::Toolset), Fault>>,
}

/// One attempt: the body to send, and what turns the reply into the client's.
pub struct Prepared {
    pub body: Bytes,
    pub relay: Relay,
    /// The client's settings that the body leaves out or changes.
    pub adjusted: Vec<&'static str>,
}

/// Lets the runtime move this thread's other tasks elsewhere while a large body is worked on.
pub fn without_stalling<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > LARGE_BODY { tokio::task::block_in_place(work) } else { work() }
}

impl Inbound {
    #[cfg(any(test, fuzzing))]
    pub fn parse(format: Format, bytes: Bytes) -> Result<Self, Fault> {
        Self::parse_for(format, None, bytes)
    }

    /// `model` is the one that the request's path names, in a format whose bodies do not.
    pub fn parse_for(format: Format, model: Option<&str>, bytes: Bytes) -> Result<Self, Fault> {
        let mut body = JsonBody::parse_for(bytes, model)?;
        // A count of tokens may wrap the request that it is about.
        if matches!(format, Format::Gemini(_))
            && let Some(inner) =
                body.raw("generateContentRequest").or(body.raw("generate_content_request"))
        {
            body = JsonBody::parse_for(body.bytes().slice_ref(inner), model)?;
        }
        body.check_value_count()?;
        let head = read_head(format, &body)?;
        Ok(Self { format, head, body: body.into(), decoded: OnceLock::new() })
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn model(&self) -> &str {
        self.body.model()
    }

    pub fn stream(&self) -> bool {
        self.head.stream
    }

    /// Whether it holds a text to continue as it stands. That is its request's one message.
    pub fn is_raw(&self) -> bool {
        self.head.is_raw
    }

    /// What comes after the gap that a raw request asks to fill.
    pub fn suffix(&self) -> Result<Option<String>, Fault> {
        Ok(self.body.get::<String>("suffix")?.filter(|suffix| !suffix.is_empty()))
    }

    /// The whole reply, if the request only asks that its model be loaded or unloaded.
    pub fn acknowledgement(&self) -> Option<Bytes> {
        let (Format::Ollama(route), true) = (self.format, self.head.only_loads) else {
            return None;
        };
        let writer = ollama::ReplyWriter::new(route, &self.body, true).ok()?;
        Some(json::document(|root| writer.acknowledge(&self.body, root)))
    }

    pub fn runs_in_background(&self) -> bool {
        self.format == Format::Responses && self.body.uses("background")
    }

    pub fn end_user(&self) -> Option<String> {
        self.body.end_user()
    }

    pub fn has_tools(&self) -> bool {
        self.body.uses("tools")
    }

    /// The cap that holds whichever of the two a provider reads. Some read 0 as no cap.
    pub fn largest_cap(&self) -> Option<u32> {
        self.head.largest_cap()
    }

    /// How many replies are asked for.
    pub fn choices(&self) -> u32 {
        self.head.choices
    }

    pub fn body(&self) -> &Bytes {
        self.body.bytes()
    }

    /// How many JSON values it holds.
    pub fn values(&self) -> usize {
        self.body.values()
    }

    pub fn request(&self) -> Result<&Request, Fault> {
        self.decoded().map(|(request, _)| request)
    }

    pub fn prepare(&self, target: &Target) -> Result<Prepared, Fault> {
        self.on_a_copy(|copy| copy.prepare_here(target))
    }

    pub fn estimate_tokens(&self) -> Result<u64, Fault> {
        self.on_a_copy(|copy| copy.request().map(estimate_tokens))
    }

    /// What `work` decodes is dropped with the copy, and so takes no memory during a provider's call.
    fn on_a_copy<T>(&self, work: impl FnOnce(Self) -> T) -> T {
        let copy = Self { body: self.body.clone(), decoded: OnceLock::new(), ..*self };
        without_stalling(self.body().len(), || work(copy))
    }

    fn prepare_here(&self, target: &Target) -> Result<Prepared, Fault> {
        if let Some(native) = self.format.native().filter(|_| self.forwards_to(target)) {
            let Forwarded { body, hides_usage, adjusted } =
                forward::edit(native, &self.body, target)?;
            let relay = Relay::forwarding(Tap::new(native, body.clone(), hides_usage));
            return Ok(Prepared { body, relay, adjusted });
        }
        let fitted = self.fit(target)?;
        let mut adjusted = fitted.adjusted();
        adjusted.extend(self.dropped_tool());
        let (body, decoder) = match self.is_raw() {
            false => outbound::encode(&fitted, self.stream()),
            true => {
                let suffix = self.suffix()?;
                let body = completions::encode_request(&fitted, suffix.as_deref(), self.stream())?;
                (body.clone(), outbound::decoder(&fitted, &body))
            }
        };
        // Claude's signatures are at home in Messages, whichever host they come from. One that is
        // bound to a translated request is labelled, so that it is known when it is forwarded later.
        let is_bound = target.rules.binds_thinking && target.dialect == Dialect::Messages;
        let labelled = self.labels_signatures() && (is_bound || !self.shares_signatures(target));
        let encoder = self.encoder_with(&target.model, labelled)?;
        Ok(Prepared { body, relay: Relay::translating(decoder, encoder), adjusted })
    }

    /// The tool that translation leaves out, if the request offers it.
    pub fn dropped_tool(&self) -> Option<&'static str> {
        self.decoded().ok().and_then(|(_, toolset)| toolset.dropped())
    }

    /// The body for the provider's token counter, if it has one.
    pub fn prepare_count(&self, target: &Target) -> Result<Option<Bytes>, Fault> {
        let write = match target.dialect {
            Dialect::Messages if self.format == Format::Messages => {
                return Ok(Some(forward::edit(Native::Messages, &self.body, target)?.body));
            }
            Dialect::Gemini => gemini::encode_count,
            Dialect::Converse => bedrock::encode_count,
            _ => return Ok(None),
        };
        self.on_a_copy(|copy| {
            let fitted = copy.fit(target)?;
            Ok(Some(json::document(|root| write(root, &fitted))))
        })
    }

    /// For a reply that `model` makes in this process.
    pub fn encoder(&self, model: &str) -> Result<Encoder, Fault> {
        self.encoder_with(model, self.labels_signatures())
    }

    /// The other formats have a place for a signature's model, or none for a signature.
    fn labels_signatures(&self) -> bool {
        matches!(self.format, Format::Messages | Format::Responses)
    }

    pub(super) fn head(&self) -> &Head {
        &self.head
    }

    pub(super) fn json(&self) -> &JsonBody {
        &self.body
    }

    /// A request in the target's own dialect is forwarded, unless it needs translating and that is possible.
    fn forwards_to(&self, target: &Target) -> bool {
        // A fallback's signatures must be labelled, or they would reach the usual model next turn.
        let needs_translating = || match self.format {
            Format::Chat => {
                self.has_media_in_results()
                    || (!target.rules.user_after_tool && self.has_loose_order())
            }
            Format::Messages => {
                (target.is_fallback && self.body.uses("thinking"))
                    || (!target.rules.system_turns && self.changes_tools())
            }
            Format::Responses => {
                target.is_fallback && self.body.uses("include") && self.dropped_tool().is_none()
            }
            Format::Gemini(_) => target.is_fallback || gemini::has_envelope(self.body()),
            Format::Completions | Format::Ollama(_) => false,
        };
        Some(target.dialect) == self.format.dialect()
            && !((needs_translating() || self.needs_emulation(target)) && self.fit(target).is_ok())
    }

    /// Whether it forces a tool call, sets stop sequences or starts the reply, and the model lacks that.
    fn needs_emulation(&self, target: &Target) -> bool {
        if self.is_raw() {
            return false;
        }
        let rules = &target.rules;
        let stops = match self.body.get(if self.format == Format::Chat {
            "stop"
        } else {
            "stop_sequences"
        }) {
            Ok(Some(TextOr::Text(one))) => vec![one],
            Ok(Some(TextOr::List(several))) => several,
            _ => Vec::<String>::new(),
        };
        let forces_a_tool = || {
            let asks = |choice: &[u8]| {
                !KEEPS_CHOICE.iter().any(|word| memchr::memmem::find(choice, word).is_some())
            };
            self.body.raw("tool_choice").is_some_and(asks)
        };
        let last_role = || self.body.landmarks(Landmark::Role).last();
        (!(rules.tool_choice && rules.forced_tools) && forces_a_tool())
            || stops.iter().enumerate().any(|(at, stop)| !takes_stop(target, at, stop))
            || (!rules.prefill && last_role() == Some(b"assistant"))
    }

    /// Whether the roles stand in an order that Mistral refuses.
    fn has_loose_order(&self) -> bool {
        let roles = || self.body.landmarks(Landmark::Role);
        let is_system = |role: &[u8]| matches!(role, b"system" | b"developer");
        roles().last().is_some_and(is_system)
            || roles().zip(roles().skip(1)).any(|pair| match pair {
                (b"tool", b"user") => true,
                (b"tool" | b"assistant", later) => is_system(later),
                _ => false,
            })
    }

    /// Whether a system turn adds or withdraws a tool, which the system prompt has no way to say.
    fn changes_tools(&self) -> bool {
        let is_change = |kind: &[u8]| matches!(kind, b"tool_addition" | b"tool_removal");
        self.body.landmarks(Landmark::Kind).any(is_change)
    }

    /// Clients put images in tool messages, though Chat allows only text there.
    fn has_media_in_results(&self) -> bool {
        static MEDIA: LazyLock<[Key; 2]> =
            LazyLock::new(|| ["image_url", "file_data"].map(Key::new));
        self.body.has(Landmark::CallId)
            && MEDIA.iter().any(|key| key.is_set(self.body()))
            && self.request().is_ok_and(|request| {
                let results = request.messages.iter().flat_map(Message::tool_results);
                results.flat_map(|result| &result.content).any(|block| block.as_text().is_none())
            })
    }

    /// Whether an unlabelled signature in this format can be the target's own.
    fn shares_signatures(&self, target: &Target) -> bool {
        !target.is_fallback
            && match self.format {
                Format::Chat => true,
                Format::Messages => matches!(target.dialect, Dialect::Messages | Dialect::Converse),
                Format::Gemini(_) => target.dialect == Dialect::Gemini,
                Format::Responses | Format::Completions | Format::Ollama(_) => false,
            }
    }

    fn fit<'a>(&'a self, target: &'a Target) -> Result<FittedRequest<'a>, Fault> {
        FittedRequest::new(self.request()?, target, self.shares_signatures(target))
    }

    fn decoded(&self) -> Result<&(Request, responses::Toolset), Fault> {
        let decode = || {
            let (mut request, toolset) = match self.format {
                Format::Chat => (openai::decode_request(&self.body)?, Default::default()),
                Format::Messages => (anthropic::decode_request(&self.body)?, Default::default()),
                Format::Responses => responses::decode_request(&self.body)?,
                Format::Completions => {
                    (completions::decode_request(&self.body)?, Default::default())
                }
                Format::Gemini(_) => (gemini::decode_request(&self.body)?, Default::default()),
                Format::Ollama(route) => {
                    (ollama::decode_request(route, &self.body)?, Default::default())
                }
            };
            request.model = self.model().to_owned();
            request.max_tokens = self.head.max_tokens().or(request.max_tokens);
            Ok((request, toolset))
        };
        self.decoded
            .get_or_init(|| without_stalling(self.body().len(), decode))
            .as_ref()
            .map_err(Fault::clone)
    }

    fn encoder_with(&self, model: &str, labelled: bool) -> Result<Encoder, Fault> {
        let writer: Box<dyn Writer> = match self.format {
            Format::Chat => {
                Box::new(openai::ReplyWriter::new(model, forward::wants_usage_chunk(&self.body)))
            }
            Format::Messages => Box::new(anthropic::ReplyWriter::new(model)),
            Format::Responses => {
                Box::new(responses::ReplyWriter::new(model, &self.body, self.decoded()?.1.clone()))
            }
            Format::Completions => Box::new(completions::ReplyWriter::new(
                model,
                forward::wants_usage_chunk(&self.body),
            )),
            Format::Gemini(delivery) => {
                Box::new(gemini::ReplyWriter::new(model, delivery, &self.body)?)
            }
            Format::Ollama(route) => {
                Box::new(ollama::ReplyWriter::new(route, &self.body, self.is_raw())?)
            }
        };
        Ok(Encoder::new(self.format, writer, labelled.then(|| model.to_owned())))
    }
}

fn read_head(format: Format, body: &JsonBody) -> Result<Head, Fault> {
    let caps = match format {
        Format::Chat => [body.get("max_completion_tokens")?, body.get("max_tokens")?],
        Format::Messages => [body.get("max_tokens")?, None],
        Format::Responses => [body.get("max_output_tokens")?, None],
        Format::Completions => return completions::head(body),
        Format::Gemini(delivery) => {
            return Ok(Head { stream: delivery != Delivery::Whole, ..gemini::head(body)? });
        }
        Format::Ollama(route) => return ollama::head(route, body),
    };
    if format != Format::Responses && !body.raw("messages").is_some_and(|m| m.starts_with(b"[")) {
        return Err(Fault::invalid("the request needs a list of `messages`"));
    }
    let stream = body.get("stream")?.unwrap_or(false);
    Ok(Head { stream, caps, choices: body.get("n")?.unwrap_or(1), ..Head::PLAIN })
}
