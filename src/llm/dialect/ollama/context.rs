//! The `context` that `/api/generate` gives out, and takes back to go on with a conversation.
//!
//! Ollama's holds tokens, which a hosted model does not show. Ours holds the text of each turn,
//! three bytes to a number, so it suits any model and nothing is stored.

use crate::chat::Fault;

/// Above any vocabulary, so a list of tokens never begins with it.
const MARK: u32 = 0x4352_4142;
/// Neither is valid in UTF-8.
const END_OF_TURN: u8 = 0xFF;
const PADDING: u8 = 0xFE;
/// A longer list would pass the limit on a request's JSON values when it came back.
const MAX_BYTES: usize = 140_000;

/// `turns` are the user's and the model's by turns. The oldest rounds go if not all fit.
pub fn pack(turns: &[&str]) -> Vec<u32> {
    let (mut turns, size) =
        (turns, |turns: &[&str]| -> usize { turns.iter().map(|turn| turn.len() + 1).sum() });
    let mut bytes = size(turns);
    while let Some((oldest, rest)) = turns.split_at_checked(2).filter(|_| bytes > MAX_BYTES) {
        (bytes, turns) = (bytes - size(oldest), rest);
    }
    let mut text: Vec<u8> = turns.iter().flat_map(|it| it.bytes().chain([END_OF_TURN])).collect();
    text.resize(text.len().next_multiple_of(3), PADDING);
    let numbers = text.as_chunks().0.iter().map(|&[a, b, c]| u32::from_be_bytes([0, a, b, c]));
    [MARK].into_iter().chain(numbers).collect()
}

pub fn unpack(numbers: &[u32]) -> Result<Vec<String>, Fault> {
    let foreign = || {
        Fault::invalid(
            "this `context` is not one that CrabTalk gave out; leave it out to begin anew",
        )
    };
    let packed = match numbers {
        [] => return Ok(Vec::new()),
        [MARK, packed @ ..] => packed,
        _ => return Err(foreign()),
    };
    let text: Vec<u8> = packed.iter().flat_map(|it| it.to_be_bytes().into_iter().skip(1)).collect();
    let mut turns: Vec<_> = text.split(|byte| *byte == END_OF_TURN).collect();
    turns.pop();
    turns.into_iter().map(|turn| String::from_utf8(turn.into()).map_err(|_| foreign())).collect()
}
