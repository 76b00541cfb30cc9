//! Tells which requests belong to one conversation, from their bodies alone.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Inbound;
use super::body::Key;

/// Providers cache no prompt under about a thousand tokens.
const SMALLEST_CACHED: usize = 2048;
/// Enough for the instructions that may come before the user's first message.
const MAX_SKIPPED: usize = 16;

#[derive(Deserialize)]
struct Item<'a> {
    role: Option<&'a str>,
    #[serde(borrow, alias = "parts")]
    content: Option<&'a RawValue>,
}

impl Inbound {
    /// The same for each turn of a conversation. `None` if no cache could make that matter.
    pub fn conversation(&self) -> Option<u64> {
        static TEXT: LazyLock<Key> = LazyLock::new(|| Key::new("text"));
        let (body, mut hasher) = (self.json(), DefaultHasher::new());
        let opening = body.raw("prompt_cache_key").or_else(|| {
            let history =
                ["messages", "input", "contents"].into_iter().find_map(|key| body.raw(key));
            first_user_content(history.filter(|_| self.body().len() >= SMALLEST_CACHED)?)
        })?;
        // Only the text counts: clients move their cache marks, and wrap a text in a block to carry one.
        match opening {
            [b'"', text @ .., b'"'] => text.hash(&mut hasher),
            blocks => TEXT.strings(blocks).for_each(|text| text.hash(&mut hasher)),
        }
        Some(hasher.finish())
    }
}

/// Reads no further than that message.
fn first_user_content(history: &[u8]) -> Option<&[u8]> {
    let Some(mut rest) = history.strip_prefix(b"[") else { return Some(history) };
    for _ in 0..MAX_SKIPPED {
        let mut items = serde_json::Deserializer::from_slice(rest).into_iter::<Item>();
        let item = items.next()?.ok()?;
        if item.role == Some("user") {
            return Some(item.content?.get().as_bytes());
        }
        rest = rest.get(items.byte_offset()..)?.trim_ascii_start().strip_prefix(b",")?;
    }
    None
}
