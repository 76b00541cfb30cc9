//! Server-sent events: cutting a byte stream into frames, reading one, writing one.

use std::borrow::Cow;

use super::json::Object;
use crate::chat::Fault;

const MAX_FRAME: usize = 32 << 20;

/// Holds the start of a frame until its end arrives, so nothing is decoded in halves.
#[derive(Default)]
pub struct Framer {
    pending: Vec<u8>,
}

pub struct Frame<'a> {
    pub name: &'a [u8],
    pub data: Cow<'a, [u8]>,
}

impl Framer {
    /// Hands each frame that `chunk` completes to `each`, with the blank line that ends it.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        mut each: impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.feed_runs(chunk, |run| frames(run).try_for_each(&mut each))
    }

    /// Hands all the frames that `chunk` completes to `each` in one piece.
    pub fn feed_runs(
        &mut self,
        chunk: &[u8],
        each: impl FnOnce(&[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if self.pending.is_empty() {
            let (run, rest) = split_whole(chunk, 0);
            each(run)?;
            self.pending.extend_from_slice(rest);
        } else {
            let searched = self.pending.len();
            self.pending.extend_from_slice(chunk);
            let (run, _) = split_whole(&self.pending, searched);
            each(run)?;
            self.pending.drain(..run.len());
        }
        if self.pending.len() > MAX_FRAME {
            return Err(Fault::upstream("the provider sent a stream event larger than 32 MiB"));
        }
        Ok(())
    }

    /// What is left when the stream ends: a frame without its blank line, or a body that is no stream.
    pub fn take_rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.pending)
    }
}

/// The whole frames at the start of `bytes`, and the rest. No frame ends before `searched`.
pub fn split_whole(bytes: &[u8], searched: usize) -> (&[u8], &[u8]) {
    let mut line_ends = memchr::memrchr_iter(b'\n', bytes.split_at(searched).1)
        .map(|at| bytes.split_at(searched + at + 1));
    line_ends.find(|(before, _)| ends_blank(before)).unwrap_or((&[], bytes))
}

/// Cuts a run of whole frames apart.
pub fn frames(mut run: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut line_ends = memchr::memchr_iter(b'\n', run).map(|at| run.split_at(at + 1));
        let frame;
        (frame, run) = line_ends.find(|(before, _)| ends_blank(before)).unwrap_or((run, &[]));
        (!frame.is_empty()).then_some(frame)
    })
}

fn ends_blank(lines: &[u8]) -> bool {
    matches!(lines, [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'])
}

impl<'a> Frame<'a> {
    /// `None` for a frame without data, such as a comment.
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let mut rest = frame.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(frame);
        let mut parsed = Self { name: b"", data: Cow::Borrowed(b"") };
        while !rest.is_empty() {
            let end = memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1);
            let (line, tail) = rest.split_at(end);
            rest = tail;
            if let Some(name) = line.strip_prefix(b"event:") {
                parsed.name = name.trim_ascii();
            } else if let Some(data) = line.strip_prefix(b"data:").map(<[u8]>::trim_ascii) {
                if parsed.data.is_empty() {
                    parsed.data = data.into();
                } else {
                    parsed.data.to_mut().push(b'\n');
                    parsed.data.to_mut().extend_from_slice(data);
                }
            }
        }
        (!parsed.data.is_empty()).then_some(parsed)
    }

    /// Whether a frame that the end of the stream cut off holds all of its data.
    pub fn is_whole(&self) -> bool {
        *self.data == *b"[DONE]" || str::from_utf8(&self.data).is_ok_and(super::json::is_valid)
    }
}

/// Writes a frame whose name is also its `type`. Anthropic's SDK skips frames that have no name.
pub fn write_named(out: &mut Vec<u8>, name: &str, fill: impl FnOnce(&mut Object)) {
    out.extend_from_slice(b"event: ");
    out.extend_from_slice(name.as_bytes());
    out.push(b'\n');
    write(out, |event| fill(event.put("type", name)));
}

pub fn write(out: &mut Vec<u8>, fill: impl FnOnce(&mut Object)) {
    out.extend_from_slice(b"data: ");
    fill(&mut Object::new(out));
    out.extend_from_slice(b"\n\n");
}
