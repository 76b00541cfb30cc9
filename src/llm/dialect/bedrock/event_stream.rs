//! AWS event-stream framing: two lengths and their checksum, headers, a payload, another checksum.

use crate::chat::Fault;
use crate::llm::dialect::error;

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
const MAX_HEADERS: usize = 128 << 10;
const MAX_PAYLOAD: usize = 24 << 20;

#[derive(Default)]
pub struct Framer {
    pending: Vec<u8>,
}

impl Framer {
    /// Hands the type and payload of each event that `chunk` completes to `each`.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        mut each: impl FnMut(&[u8], &[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.pending.extend_from_slice(chunk);
        let mut rest = self.pending.as_slice();
        while let Some((length, headers)) = lengths(rest)?
            && let Some((frame, tail)) = rest.split_at_checked(length)
        {
            let (headers, payload) = checked(frame)
                .and_then(|frame| frame.get(PRELUDE..)?.split_at_checked(headers))
                .ok_or_else(damaged)?;
            let header = |name: &str| find_header(headers, name.as_bytes());
            if let Some(kind) = header(":exception-type").or_else(|| header(":error-code")) {
                let detail = header(":error-message").unwrap_or(payload);
                return Err(error::in_band(&String::from_utf8_lossy(kind), detail));
            }
            each(header(":event-type").unwrap_or_default(), payload)?;
            rest = tail;
        }
        let used = self.pending.len() - rest.len();
        self.pending.drain(..used);
        Ok(())
    }
}

/// The lengths of the next frame and of its headers, once its prelude is here.
fn lengths(bytes: &[u8]) -> Result<Option<(usize, usize)>, Fault> {
    let Some(prelude) = bytes.get(..PRELUDE) else { return Ok(None) };
    let Some(([total, headers], [])) = checked(prelude).map(<[u8]>::as_chunks) else {
        return Err(damaged());
    };
    let [total, headers] = [total, headers].map(|word| u32::from_be_bytes(*word) as usize);
    let payload = total.checked_sub(PRELUDE + CHECKSUM).and_then(|rest| rest.checked_sub(headers));
    if headers > MAX_HEADERS || payload.is_none_or(|payload| payload > MAX_PAYLOAD) {
        return Err(damaged());
    }
    Ok(Some((total, headers)))
}

/// The bytes before a trailing CRC-32, if they match it.
fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (data, sum) = bytes.split_last_chunk::<CHECKSUM>()?;
    (crc32fast::hash(data) == u32::from_be_bytes(*sum)).then_some(data)
}

fn find_header<'a>(mut headers: &'a [u8], wanted: &[u8]) -> Option<&'a [u8]> {
    loop {
        let (length, rest) = headers.split_first()?;
        let (name, rest) = rest.split_at_checked(usize::from(*length))?;
        let (length, rest) = match rest {
            [0 | 1, rest @ ..] => (0, rest),
            [2, rest @ ..] => (1, rest),
            [3, rest @ ..] => (2, rest),
            [4, rest @ ..] => (4, rest),
            [5 | 8, rest @ ..] => (8, rest),
            [9, rest @ ..] => (16, rest),
            [6 | 7, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]), rest),
            _ => return None,
        };
        let (value, rest) = rest.split_at_checked(usize::from(length))?;
        if name == wanted {
            return Some(value);
        }
        headers = rest;
    }
}

fn damaged() -> Fault {
    Fault::upstream(
        "the provider's event stream is damaged: a frame has a wrong length or checksum",
    )
}
