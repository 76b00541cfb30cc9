//! A span, and how the work inside it finds its parent.

use std::fmt;
use std::pin::Pin;

pub use opentelemetry::trace::SpanKind as Kind;
use opentelemetry::trace::{
    Span as _, SpanBuilder, SpanContext, SpanId, Status, TraceContextExt, TraceFlags, TraceId,
    TraceState,
};
use opentelemetry::{Context, KeyValue, Value};

use super::export::TRACING;

tokio::task_local! {
    static CURRENT: Parent;
}

pub fn is_on() -> bool {
    TRACING.get().is_some()
}

/// A span as its children know it. It prints as a W3C `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parent {
    trace: TraceId,
    span: SpanId,
    flags: TraceFlags,
    is_remote: bool,
}

impl Parent {
    /// The span that the running code is [`within`].
    pub fn current() -> Option<Self> {
        is_on().then(|| CURRENT.try_with(|parent| *parent).ok()).flatten()
    }

    /// Reads a caller's `traceparent`.
    pub fn parse(header: &str) -> Option<Self> {
        let mut parts = header.split('-').skip(1);
        Some(Self {
            trace: TraceId::from_hex(parts.next()?).ok()?,
            span: SpanId::from_hex(parts.next()?).ok()?,
            flags: TraceFlags::new(u8::from_str_radix(parts.next()?, 16).ok()?),
            is_remote: true,
        })
    }
}

impl fmt::Display for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{}-{}-{:02x}", self.trace, self.span, u8::from(self.flags.is_sampled()))
    }
}

/// Runs `work` with `parent`, if there is one, as the parent of the spans that it starts.
pub fn within<F: Future>(
    parent: Option<Parent>,
    mut work: Pin<&mut F>,
) -> impl Future<Output = F::Output> {
    std::future::poll_fn(move |cx| match parent {
        Some(parent) => CURRENT.sync_scope(parent, || work.as_mut().poll(cx)),
        None => work.as_mut().poll(cx),
    })
}

/// It ends when it is dropped.
pub struct Span(Box<opentelemetry_sdk::trace::Span>);

impl Span {
    /// `None` while traces are off.
    pub fn start(kind: Kind, name: fmt::Arguments<'_>, parent: Option<Parent>) -> Option<Self> {
        let tracer = &TRACING.get()?.tracer;
        let context =
            parent.map_or_else(Context::new, |Parent { trace, span, flags, is_remote }| {
                let parent = SpanContext::new(trace, span, flags, is_remote, TraceState::default());
                Context::new().with_remote_span_context(parent)
            });
        let builder = SpanBuilder::from_name(name.to_string()).with_kind(kind);
        Some(Self(Box::new(builder.start_with_context(tracer, &context))))
    }

    pub fn as_parent(&self) -> Parent {
        let own = self.0.span_context();
        let (trace, span, flags) = (own.trace_id(), own.span_id(), own.trace_flags());
        Parent { trace, span, flags, is_remote: false }
    }

    /// Whether it may hold prompts, replies and tools' output.
    pub fn shows_content(&self) -> bool {
        self.0.is_recording() && TRACING.get().is_some_and(|tracing| tracing.shows_content)
    }

    pub fn set(&mut self, name: &'static str, value: impl Into<Value>) {
        self.0.set_attribute(KeyValue::new(name, value));
    }

    /// Empty text is left out.
    pub fn set_text(&mut self, name: &'static str, text: &str) {
        if !text.is_empty() {
            self.set(name, text.to_owned());
        }
    }

    pub fn set_count(&mut self, name: &'static str, count: u64) {
        self.set(name, i64::try_from(count).unwrap_or(i64::MAX));
    }

    /// `message` must be fit for a log.
    pub fn fail(&mut self, kind: &str, message: &str) {
        self.set_text("error.type", kind);
        self.0.set_status(Status::error(message.to_owned()));
    }
}
