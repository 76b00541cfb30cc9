//! A call as a trace shows it: one span for the whole, and a child for each attempt.
//!
//! Tokens and cost are on the attempts alone, so that a sum over a trace counts them once.

use std::time::Duration;

use super::demand::Call;
use super::payers::Payers;
use crate::chat::{Event, Fault, Message, Reply};
use crate::config::ledger::AGENT_PREFIX;
use crate::config::{Provider, ProviderKind};
use crate::llm::dialect::{Format, Inbound};
use crate::store::{Counts, Record};
use crate::trace::{self, Kind, Parent, Span};

/// A larger request is not decoded for its trace, nor more of a reply kept.
const MAX_CONTENT_BYTES: usize = 1 << 20;

pub struct CallSpans {
    call: Span,
    attempt: Option<Span>,
    operation: &'static str,
    max_tokens: Option<u32>,
    /// `None` unless prompts and replies are to be shown.
    content: Option<Shown>,
}

#[derive(Default)]
struct Shown {
    input: String,
    /// An agent's reply.
    reply: Reply,
    /// A client's reply, and its format.
    sent: Vec<u8>,
    format: Option<Format>,
}

/// A piece of a reply.
pub trait Traced {
    fn show(&self, spans: &mut CallSpans);
}

impl CallSpans {
    /// `None` while traces are off.
    pub(super) fn start(payers: &Payers, call: &Call<'_>) -> Option<Box<Self>> {
        let span = call_span(&payers.caller.name, call.route, call.model)?;
        let has = |part: &str| call.route.contains(part);
        Some(Box::new(Self {
            content: (span.shows_content() && !payers.is_private).then(Shown::default),
            call: span,
            attempt: None,
            operation: match call.route {
                _ if has("embed") || has("Embed") => "embeddings",
                _ if has("/images/") || has("/audio/") => "generate_content",
                "/v1/rerank" => "rerank",
                "/v1/completions" => "text_completion",
                _ => "chat",
            },
            max_tokens: call.demand.max_output.filter(|tokens| *tokens > 0),
        }))
    }

    pub fn show_messages(&mut self, messages: &[Message]) {
        if let Some(content) = &mut self.content {
            content.input = trace::input_messages(messages);
        }
    }

    pub fn show_request(&mut self, inbound: &Inbound) {
        let Some(content) = &mut self.content else { return };
        content.format = Some(inbound.format());
        if inbound.body().len() <= MAX_CONTENT_BYTES
            && let Ok(request) = inbound.request()
        {
            content.input = trace::input_messages(&request.messages);
        }
    }

    pub fn show_sent(&mut self, bytes: &[u8]) {
        if let Some(Shown { sent, format: Some(_), .. }) = &mut self.content {
            sent.extend(bytes.iter().take(MAX_CONTENT_BYTES.saturating_sub(sent.len())));
        }
    }

    /// Returns the attempt's span, to be passed on to the provider.
    pub fn begin_attempt(&mut self, provider: &Provider, model: &str) -> Option<Parent> {
        let (operation, parent) = (self.operation, Some(self.call.as_parent()));
        let is_local = provider.kind() == ProviderKind::LlamaCpp;
        let kind = if is_local { Kind::Internal } else { Kind::Client };
        let span =
            self.attempt.insert(Span::start(kind, format_args!("{operation} {model}"), parent)?);
        span.set("gen_ai.operation.name", operation);
        span.set("gen_ai.provider.name", vendor(provider));
        span.set_text("gen_ai.request.model", model);
        span.set_text("crabtalk.provider", &provider.name);
        if let Some(tokens) = self.max_tokens {
            span.set_count("gen_ai.request.max_tokens", tokens.into());
        }
        if let Some(url) = provider.url().and_then(|url| url::Url::parse(&url).ok()) {
            span.set_text("server.address", url.host_str().unwrap_or_default());
            span.set_count("server.port", url.port_or_known_default().unwrap_or_default().into());
        }
        Some(span.as_parent())
    }

    /// `billed` is the record of an attempt that is paid for all the same.
    pub(super) fn attempt_failed(&mut self, status: u16, message: &str, billed: Option<&Record>) {
        if let Some(mut span) = self.attempt.take() {
            span.fail(&status.to_string(), message);
            billed.inspect(|record| set_usage(&mut span, &record.counts));
        }
    }

    /// `first_text` is how long the last attempt took to show any.
    pub(super) fn end(mut self, record: &Record, first_text: Option<Duration>) {
        if let Some(mut span) = self.attempt.take() {
            set_usage(&mut span, &record.counts);
            if let Some(wait) = first_text {
                span.set("gen_ai.response.time_to_first_chunk", wait.as_secs_f64());
            }
            if let Some(error) = &record.error {
                span.fail(&record.status.to_string(), error);
            }
            if let Some(content) = self.content {
                span.set_text("gen_ai.input.messages", &content.input);
                let reply = content.format.map_or(content.reply, |it| it.read_reply(&content.sent));
                if !reply.blocks.is_empty() {
                    span.set("gen_ai.output.messages", trace::output_messages(&reply));
                }
            }
        }
        end_call(self.call, record);
    }
}

impl Traced for Result<bytes::Bytes, Fault> {
    fn show(&self, spans: &mut CallSpans) {
        spans.show_sent(self.as_deref().unwrap_or_default());
    }
}

impl Traced for Vec<Result<Event, Fault>> {
    fn show(&self, spans: &mut CallSpans) {
        if let Some(content) = &mut spans.content {
            self.iter().flatten().for_each(|event| content.reply.push(event.clone()));
        }
    }
}

/// The span of a request that was turned away before it was admitted.
pub(super) fn refused(record: &Record) {
    if let Some(span) = call_span(&record.key, &record.route, &record.model) {
        end_call(span, record);
    }
}

fn call_span(key: &str, route: &str, model: &str) -> Option<Span> {
    let parent = Parent::current();
    let mut span = if key.starts_with(AGENT_PREFIX) {
        Span::start(Kind::Internal, format_args!("route {model}"), parent)?
    } else {
        let mut span = Span::start(Kind::Server, format_args!("POST {route}"), parent)?;
        span.set("http.request.method", "POST");
        span.set_text("http.route", route);
        span
    };
    span.set_text("crabtalk.model", model);
    Some(span)
}

fn end_call(mut span: Span, record: &Record) {
    let [team, user, tags] = [&record.labels.team, &record.labels.user, &record.labels.tags];
    span.set("crabtalk.request_id", record.id.to_string());
    span.set_text("crabtalk.key", &record.key);
    for (name, label) in [("crabtalk.team", team), ("user.id", user), ("crabtalk.tags", tags)] {
        span.set_text(name, label.as_deref().unwrap_or_default());
    }
    span.set_count("http.response.status_code", record.status.into());
    if record.cached {
        span.set("crabtalk.cached", true);
    }
    if let Some(error) = &record.error {
        span.fail(&record.status.to_string(), error);
    }
}

fn set_usage(span: &mut Span, Counts { requests, estimated, usage, cost, .. }: &Counts) {
    if *requests == 0 {
        return;
    }
    span.set_count("gen_ai.usage.input_tokens", usage.prompt_tokens());
    span.set_count("gen_ai.usage.output_tokens", usage.completion_tokens());
    let parts = [
        ("gen_ai.usage.cache_read.input_tokens", usage.cache_read),
        ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write),
        ("gen_ai.usage.reasoning.output_tokens", usage.reasoning),
    ];
    for (name, tokens) in parts.into_iter().filter(|(_, tokens)| *tokens > 0) {
        span.set_count(name, tokens);
    }
    span.set("crabtalk.cost_usd", cost.dollars());
    if *estimated > 0 {
        span.set("crabtalk.estimated", true);
    }
}

/// The conventions' name for a vendor, where they have one.
fn vendor(provider: &Provider) -> &'static str {
    match provider.vendor() {
        _ if provider.kind() == ProviderKind::LlamaCpp => "llama_cpp",
        "azure" => "azure.ai.openai",
        "bedrock" => "aws.bedrock",
        "google" => "gcp.gemini",
        "vertex" => "gcp.vertex_ai",
        "grok" => "x_ai",
        "mistral" => "mistral_ai",
        "custom" => "openai",
        other => other,
    }
}
