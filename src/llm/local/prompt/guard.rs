//! Keeps text from users, tools and models from being read as control tokens.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

/// No token spans this noncharacter: the tokenizer drops it and takes each side on its own.
pub const BREAK: char = '\u{FDD0}';

/// Some tokenizers match a word with a recursive regex, which a very long one would overflow.
const LONGEST_RUN: usize = 1000;

pub struct Guard {
    tokens: HashSet<String>,
    lengths: BTreeSet<usize>,
    initials: BTreeSet<char>,
    breaks_long_runs: bool,
}

impl Guard {
    pub fn new(tokens: impl IntoIterator<Item = String>, breaks_long_runs: bool) -> Self {
        let tokens: HashSet<String> = tokens.into_iter().collect();
        Self {
            lengths: tokens.iter().map(String::len).collect(),
            initials: tokens.iter().filter_map(|token| token.chars().next()).collect(),
            tokens,
            breaks_long_runs,
        }
    }

    /// `text` with a break inside everything that spells a control token.
    pub fn text(&self, text: &str) -> String {
        let mut guarded = String::with_capacity(text.len());
        let (mut run, mut in_space) = (0, false);
        for (at, c) in text.char_indices() {
            run = if c.is_whitespace() == in_space { run + 1 } else { 1 };
            in_space = c.is_whitespace();
            guarded.push(c);
            if (self.breaks_long_runs && run % LONGEST_RUN == 0)
                || (self.initials.contains(&c) && self.spells_token(text, at))
            {
                guarded.push(BREAK);
            }
        }
        guarded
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

    fn spells_token(&self, text: &str, at: usize) -> bool {
        let mut candidates = self.lengths.iter().filter_map(|length| text.get(at..at + length));
        candidates.any(|candidate| self.tokens.contains(candidate))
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
    }
}
