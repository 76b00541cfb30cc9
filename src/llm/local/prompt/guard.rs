//! Keeps text from users, tools and models from being read as control tokens, and from crashing
//! the tokenizer.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

/// No token spans this noncharacter: the tokenizer drops it and takes each side on its own.
pub(super) const BREAK: char = '\u{FDD0}';

/// Stands where a picture goes.
pub const PICTURE: char = '\u{FDD1}';

/// Some tokenizers find words with a regex that recurses for each character of a match. They get
/// no more characters than this at once.
const MAX_PIECE: usize = 1000;

pub struct Guard {
    tokens: HashSet<String>,
    lengths: BTreeSet<usize>,
    initials: BTreeSet<char>,
    splits_by_regex: bool,
}

impl Guard {
    pub fn new(tokens: impl IntoIterator<Item = String>, splits_by_regex: bool) -> Self {
        let tokens: HashSet<String> = tokens.into_iter().collect();
        Self {
            lengths: tokens.iter().map(String::len).collect(),
            initials: tokens.iter().filter_map(|token| token.chars().next()).collect(),
            tokens,
            splits_by_regex,
        }
    }

    /// `text` with a break inside everything that spells a control token.
    pub fn text(&self, text: &str) -> String {
        let mut guarded = String::with_capacity(text.len());
        for (at, c) in text.char_indices() {
            guarded.push(if c == PICTURE { char::REPLACEMENT_CHARACTER } else { c });
            if self.spells_token(text, at, c) {
                guarded.push(BREAK);
            }
        }
        guarded
    }

    /// A whole prompt, in the pieces that are tokenized one by one. A long one is cut after a word
    /// or before a control token, where no token would span the cut, unless there is no such place.
    pub fn pieces<'a>(&self, text: &'a str) -> Vec<&'a str> {
        let mut pieces = Vec::new();
        for part in text.split(BREAK) {
            let (mut start, mut length, mut in_word) = (0, 0, false);
            for (at, c) in part.char_indices().take_while(|_| self.splits_by_regex) {
                let is_seam = || (in_word && c.is_whitespace()) || self.spells_token(part, at, c);
                if length == MAX_PIECE || (length >= MAX_PIECE / 2 && is_seam()) {
                    pieces.push(&part[start..at]);
                    (start, length) = (at, 0);
                }
                (length, in_word) = (length + 1, c.is_alphanumeric());
            }
            pieces.push(&part[start..]);
        }
        pieces
    }

    pub fn json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, value)| (self.text(key), self.json(value))).collect()
            }
            other => other.clone(),
        }
    }

    fn spells_token(&self, text: &str, at: usize, first: char) -> bool {
        let mut candidates = self.lengths.iter().filter_map(|length| text.get(at..at + length));
        self.initials.contains(&first)
            && candidates.any(|candidate| self.tokens.contains(candidate))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), ..Config::default() })]

        #[test]
        fn no_piece_spells_a_control_token_and_no_text_is_lost(text in r"(<\|end\|>|<s>|<|\||s>|茶| )*") {
            let guarded = Guard::new(["<|end|>".into(), "<s>".into()], true).text(&text);
            prop_assert!(!guarded.contains("<|end|>") && !guarded.contains("<s>"));
            prop_assert_eq!(guarded.replace(BREAK, ""), text);
        }

        #[test]
        fn a_prompt_is_cut_into_short_pieces_and_never_inside_a_control_token(text in r"(<\|end\|>|(/\n){0,600}|茶{0,600}| )*") {
            let pieces = Guard::new(["<|end|>".into()], true).pieces(&text);
            prop_assert!(pieces.iter().all(|piece| piece.chars().count() <= MAX_PIECE));
            let whole: usize = pieces.iter().map(|piece| piece.matches("<|end|>").count()).sum();
            prop_assert_eq!(whole, text.matches("<|end|>").count());
            prop_assert_eq!(pieces.concat(), text.as_str());
        }
    }
}
