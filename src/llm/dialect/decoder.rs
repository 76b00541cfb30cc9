//! A provider's reply, streamed or whole, as neutral events.

use super::assembler::Assembler;
use super::estimate::Meter;
use super::reader::Reader;
use super::{Dialect, anthropic, bedrock, error, gemini, openai, responses, sse};
use crate::chat::{Charges, Event, Fault, Reply, StopReason, Usage};

pub struct Decoder {
    framing: Framing,
    state: State,
}

enum Framing {
    Sse(sse::Framer),
    Aws(bedrock::Framer),
}

struct State {
    reader: Box<dyn Reader>,
    reply: Assembler,
    started: bool,
}

impl Decoder {
    pub(super) fn new(dialect: Dialect, reply: Assembler) -> Self {
        let reader: Box<dyn Reader> = match dialect {
            Dialect::Chat => Box::new(openai::ReplyReader::default()),
            Dialect::Messages => Box::new(anthropic::ReplyReader::default()),
            Dialect::Responses => Box::new(responses::ReplyReader::default()),
            Dialect::Gemini => Box::new(gemini::ReplyReader::default()),
            Dialect::Converse => Box::new(bedrock::ReplyReader),
        };
        let framing = match dialect {
            Dialect::Converse => Framing::Aws(bedrock::Framer::default()),
            _ => Framing::Sse(sse::Framer::default()),
        };
        Self { framing, state: State { reader, reply, started: false } }
    }

    /// As much as can be read of a reply, streamed or not.
    pub fn read(dialect: Dialect, body: &[u8]) -> Reply {
        let mut decoder = Self::new(dialect, Assembler::new(Meter::default(), Vec::new(), &[]));
        if body.trim_ascii_start().starts_with(b"{") {
            return decoder.whole(body).unwrap_or_default();
        }
        let (mut events, mut reply) = (Vec::new(), Reply::default());
        if decoder.feed(body, &mut events).and_then(|()| decoder.finish(&mut events)).is_err() {
            events.push(Event::Stop(StopReason::Other("error".into())));
        }
        events.into_iter().for_each(|event| reply.push(event));
        reply
    }

    /// Reads more of a stream. The events before an error are delivered too.
    pub fn feed(&mut self, chunk: &[u8], events: &mut Vec<Event>) -> Result<(), Fault> {
        let state = &mut self.state;
        let result = match &mut self.framing {
            Framing::Sse(framer) => framer.feed(chunk, |frame| match sse::Frame::parse(frame) {
                Some(frame) => state.event(frame.name, &frame.data),
                None => Ok(()),
            }),
            Framing::Aws(framer) => framer.feed(chunk, |name, data| state.event(name, data)),
        };
        state.reply.meter.estimate_prompt();
        events.append(&mut state.reply.events);
        result
    }

    /// Ends a stream whose connection has closed.
    pub fn finish(&mut self, events: &mut Vec<Event>) -> Result<(), Fault> {
        let rest = match &mut self.framing {
            Framing::Sse(framer) => framer.take_rest(),
            Framing::Aws(_) => Vec::new(),
        };
        let result = self.state.finish(&rest);
        events.append(&mut self.state.reply.events);
        result
    }

    /// Reads a reply that was not streamed.
    pub fn whole(&mut self, body: &[u8]) -> Result<Reply, Fault> {
        self.state.whole(body)?;
        let mut reply = Reply::default();
        self.state.reply.events.drain(..).for_each(|event| reply.push(event));
        Ok(reply)
    }

    /// Whether the provider has sent a good event, after which the call is no longer retried.
    pub fn started(&self) -> bool {
        self.state.started
    }

    pub fn ended(&self) -> bool {
        self.state.reply.ended()
    }

    pub fn charges(&self) -> &Charges {
        &self.state.reply.meter.charges
    }

    pub fn usage_is_exact(&self) -> bool {
        self.state.reply.meter.is_exact()
    }

    /// Exact once the provider has reported it, and until then an estimate.
    pub fn usage(&self) -> Usage {
        self.state.reply.meter.usage()
    }
}

impl State {
    fn event(&mut self, name: &[u8], data: &[u8]) -> Result<(), Fault> {
        if data == b"[DONE]" {
            return if self.started { self.end() } else { Err(error::cut_short()) };
        }
        if !self.reply.ended() {
            self.started |= self.reader.event(name, data, &mut self.reply)?;
        }
        Ok(())
    }

    fn whole(&mut self, body: &[u8]) -> Result<(), Fault> {
        self.reader.whole(body, &mut self.reply)?;
        self.started = true;
        self.end()
    }

    fn end(&mut self) -> Result<(), Fault> {
        self.reader.flush(&mut self.reply);
        self.reply.end()
    }

    fn finish(&mut self, rest: &[u8]) -> Result<(), Fault> {
        // A server that cannot stream answers with plain JSON.
        if !self.started && rest.trim_ascii_start().starts_with(b"{") {
            return self.whole(rest);
        }
        if let Some(last) = sse::Frame::parse(rest).filter(sse::Frame::is_whole) {
            self.event(last.name, &last.data)?;
        }
        if self.reply.ended() || self.reply.stopped() {
            self.end()
        } else {
            Err(error::cut_short())
        }
    }
}
