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
        if self.pending.is_empty() {
            let rest = cut(chunk, 0, &mut each)?;
            self.pending.extend_from_slice(rest);
        } else {
            let searched = self.pending.len().saturating_sub(2);
            self.pending.extend_from_slice(chunk);
            let used = self.pending.len() - cut(&self.pending, searched, &mut each)?.len();
            self.pending.drain(..used);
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

fn cut<'a>(
    mut bytes: &'a [u8],
    mut from: usize,
    each: &mut impl FnMut(&[u8]) -> Result<(), Fault>,
) -> Result<&'a [u8], Fault> {
    while let Some(found) = bytes.get(from..).and_then(|rest| memchr::memchr(b'\n', rest)) {
        from += found + 1;
        let blank = match bytes.get(from..) {
            Some([b'\n', ..]) => 1,
            Some([b'\r', b'\n', ..]) => 2,
            _ => continue,
        };
        let (frame, rest) = bytes.split_at(from + blank);
        each(frame)?;
        (bytes, from) = (rest, 0);
    }
    Ok(bytes)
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
