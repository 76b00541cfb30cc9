//! Framing: a big-endian `u32` length, then a protobuf message.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

pub const MAX_FRAME: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {0} bytes is over the limit of 16 MiB")]
    TooLarge(usize),
    /// The frame's length was sound, so the next frame can still be read.
    #[error("the frame is not a valid message: {0}")]
    Garbled(#[from] prost::DecodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Appends a message's frame to `out`.
pub fn encode(message: &impl Message, out: &mut Vec<u8>) -> Result<(), FrameError> {
    let length = message.encoded_len();
    if length > MAX_FRAME {
        return Err(FrameError::TooLarge(length));
    }
    out.reserve(4 + length);
    out.put_u32(length as u32);
    message.encode(out).map_err(|error| io::Error::other(error).into())
}

/// Takes the first frame off `buffer`, if all of it is there.
pub fn decode<M: Message + Default>(buffer: &mut BytesMut) -> Result<Option<M>, FrameError> {
    let Some(length) = buffer.first_chunk().map(|prefix| u32::from_be_bytes(*prefix) as usize)
    else {
        return Ok(None);
    };
    if length > MAX_FRAME {
        return Err(FrameError::TooLarge(length));
    }
    if buffer.len() < 4 + length {
        return Ok(None);
    }
    buffer.advance(4);
    Ok(Some(M::decode(buffer.split_to(length))?))
}

/// Reads frames from a stream. Memory grows with the bytes that arrive, not with the length they claim.
pub struct Reader<R> {
    stream: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }

    /// The next message, or `None` once the peer has closed. Safe to cancel.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, FrameError> {
        loop {
            if let Some(message) = decode(&mut self.buffer)? {
                return Ok(Some(message));
            }
            self.buffer.reserve(1024);
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                let cut = io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the connection closed inside a frame",
                );
                return if self.buffer.is_empty() { Ok(None) } else { Err(cut.into()) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::wire::StreamChunk;

    #[test]
    fn frames_decode_the_same_wherever_the_bytes_are_split() {
        let sent = ["", "乌龙茶", "b"].map(|content| StreamChunk { content: content.into() });
        let mut bytes = Vec::new();
        sent.iter().for_each(|message| encode(message, &mut bytes).unwrap());
        for split in 0..=bytes.len() {
            let (mut buffer, mut received) = (BytesMut::new(), Vec::<StreamChunk>::new());
            for part in [&bytes[..split], &bytes[split..]] {
                buffer.extend_from_slice(part);
                received.extend(std::iter::from_fn(|| decode(&mut buffer).unwrap()));
            }
            assert_eq!(received, sent);
        }
    }
}
