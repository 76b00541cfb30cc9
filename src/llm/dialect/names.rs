//! Tool names and call ids: which ones a target takes, and stable replacements for the rest.

use std::borrow::Cow;

use ring::digest::{SHA256, digest};

use super::{Dialect, Target};

const MINTED_CALL: &str = "call_crab";

pub fn mint(prefix: &str) -> String {
    let mut id = String::with_capacity(prefix.len() + 24);
    id.push_str(prefix);
    id.extend(std::iter::repeat_with(fastrand::alphanumeric).take(24));
    id
}

/// An id for a call that its provider gave none.
pub fn mint_call_id() -> String {
    mint(MINTED_CALL)
}

/// The same, for the `n`th call of a history.
pub fn nth_call_id(n: usize) -> String {
    format!("{MINTED_CALL}{n}")
}

pub fn is_minted(id: &str) -> bool {
    id.starts_with(MINTED_CALL)
}

pub fn accepts_id(target: &Target, id: &[u8]) -> bool {
    match target.dialect {
        _ if id.is_empty() => false,
        Dialect::Chat if target.rules.short_tool_ids => {
            id.len() == 9 && id.iter().all(u8::is_ascii_alphanumeric)
        }
        // Gemini's signatures name their calls, by ids that can be longer than OpenAI takes.
        Dialect::Chat if target.rules.signed_calls => true,
        Dialect::Chat => id.len() <= 40,
        Dialect::Responses | Dialect::Gemini => id.len() <= 64,
        Dialect::Messages | Dialect::Converse => id.len() <= 64 && id.iter().copied().all(is_plain),
    }
}

/// Hashed rather than cut, so that ids which differ only at the end stay apart.
pub fn substitute_id(target: &Target, id: &str) -> String {
    if target.rules.short_tool_ids { hash(id, 9) } else { format!("call_{}", hash(id, 24)) }
}

pub fn tool_name(dialect: Dialect, name: &str) -> Cow<'_, str> {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    let legal = if dialect == Dialect::Gemini {
        starts_well && name.len() <= 128 && name.bytes().all(|b| is_plain(b) || b".:".contains(&b))
    } else {
        (1..=64).contains(&name.len()) && name.bytes().all(is_plain)
    };
    if legal {
        return name.into();
    }
    let stem = name.bytes().take(54).map(|b| if is_plain(b) { char::from(b) } else { '_' });
    let lead = if starts_well { "" } else { "_" };
    format!("{lead}{}_{}", stem.collect::<String>(), hash(name, 8)).into()
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

fn hash(text: &str, length: usize) -> String {
    let sum = digest(&SHA256, text.as_bytes());
    let digits = sum.as_ref().iter().filter_map(|byte| char::from_digit(u32::from(byte % 36), 36));
    digits.take(length).collect()
}
