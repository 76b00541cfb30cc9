//! How many tokens a text holds, judged by the kinds of its characters.
//!
//! Bytes alone mislead: a token is five bytes of prose, but under two of CSV or base64. The weights
//! here are a least-squares fit to OpenAI's `o200k_base` on prose, code, data and 17 languages.

const SAMPLE_CHARACTERS: usize = 128;
/// A sample is counted from here on, so that the word or number that it cuts is already under way.
const LEAD_CHARACTERS: usize = 8;
/// Sampling an eighth of a short text, and less of a long one, keeps this off a request's cost.
const BYTES_PER_SAMPLE: usize = 1024;
const MAX_SAMPLES: usize = 64;

#[derive(Clone, Copy, Default, PartialEq)]
enum Class {
    Lower,
    Upper,
    Digit,
    Space,
    #[default]
    Newline,
    Punctuation,
    Accented,
    Cyrillic,
    /// A letter of Greek, Arabic, Thai and the like.
    OtherLetter,
    /// Kana and Hangul.
    Syllable,
    /// An ideograph or a symbol.
    Wide,
}

const CLASSES: [Class; 11] = {
    use Class::*;
    [
        Lower,
        Upper,
        Digit,
        Space,
        Newline,
        Punctuation,
        Accented,
        Cyrillic,
        OtherLetter,
        Syllable,
        Wide,
    ]
};

/// Whether a backslash starts an escape.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    Json,
    Plain,
}

/// Counts a text that comes in pieces.
#[derive(Clone, Copy, Default)]
pub struct TokenCounter {
    hundredths: u64,
    previous: Class,
    /// How many characters of its class came just before the previous one.
    run: usize,
}

impl TokenCounter {
    pub fn add(&mut self, text: &[u8], spelling: Spelling) {
        self.read(text, text.len(), spelling);
    }

    pub fn tokens(&self) -> u64 {
        self.hundredths.div_ceil(100)
    }

    /// Counts the first `characters`, and returns their length in bytes.
    fn read(&mut self, text: &[u8], characters: usize, spelling: Spelling) -> usize {
        let mut at = 0;
        for _ in 0..characters {
            let Some((class, bytes)) = first_character(text.split_at(at).1, spelling) else {
                break;
            };
            self.run = if class == self.previous { NEXT_RUN[self.run % RUNS] } else { 0 };
            let weight = WEIGHTS[self.previous as usize][class as usize][self.run % RUNS];
            self.hundredths += u64::from(weight);
            (at, self.previous) = (text.len().min(at + bytes), class);
        }
        at
    }
}

/// Judged from samples, unless the text is short.
pub fn tokens(text: &[u8], spelling: Spelling) -> u64 {
    if text.len() <= 2 * SAMPLE_CHARACTERS {
        let mut counter = TokenCounter::default();
        counter.add(text, spelling);
        return counter.tokens();
    }
    let samples = text.len().div_ceil(BYTES_PER_SAMPLE).min(MAX_SAMPLES);
    let stretch = text.len() / samples;
    let density_of = |index| {
        // At random, so that neither a client nor a text's own rhythm decides which bytes are read.
        let offset =
            fastrand::usize(..=stretch.saturating_sub(LEAD_CHARACTERS + SAMPLE_CHARACTERS));
        density(text.split_at(stretch * index + offset).1, spelling)
    };
    let mean = (0..samples).map(density_of).sum::<f64>() / samples as f64;
    (text.len() as f64 * mean).ceil() as u64
}

/// The tokens for each byte of a sample at the start of `text`.
fn density(text: &[u8], spelling: Spelling) -> f64 {
    // The first bytes may be the rest of a character, or of an escape.
    let escape = text.iter().take(6).position(|byte| *byte == b'\\');
    let start = escape.or_else(|| text.iter().position(|byte| byte & 0xC0 != 0x80)).unwrap_or(0);
    let (mut counter, text) = (TokenCounter::default(), text.split_at(start).1);
    let lead = counter.read(text, LEAD_CHARACTERS, spelling);
    counter.hundredths = 0;
    let length = counter.read(text.split_at(lead).1, SAMPLE_CHARACTERS, spelling);
    counter.hundredths as f64 / (100 * length.max(1)) as f64
}

/// From the seventh character of a run on, weights repeat in threes.
const RUNS: usize = 16;
const NEXT_RUN: [usize; RUNS] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 13];

/// [`weight`] as a table, because a processor cannot predict its branches.
static WEIGHTS: [[[u8; RUNS]; CLASSES.len()]; CLASSES.len()] = {
    const COUNT: usize = CLASSES.len();
    let (mut table, mut at) = ([[[0; RUNS]; COUNT]; COUNT], 0);
    while at < COUNT * COUNT * RUNS {
        let (previous, class, run) =
            (CLASSES[at / RUNS / COUNT], CLASSES[at / RUNS % COUNT], at % RUNS);
        table[previous as usize][class as usize][run] = weight(previous, class, run);
        at += 1;
    }
    table
};

static ASCII: [Class; 128] = {
    let (mut table, mut code) = ([Class::Wide; 128], 0);
    while code < table.len() {
        table[code] = class(code as u16);
        code += 1;
    }
    table
};

/// In hundredths of a token, for a character that has `run` others of its class just before it.
const fn weight(previous: Class, class: Class, run: usize) -> u8 {
    use Class::*;
    match (previous, class, run) {
        (Digit, Lower | Upper, _) => 107,
        (Space | Newline, Lower | Upper, _) => 21,
        (Punctuation, Lower | Upper, _) => 0,
        (Upper, Upper, _) => 32,
        (_, Upper, _) => 137,
        (_, Lower, ..3) => 34,
        (_, Lower, 3..6) => 5,
        (_, Lower, _) => 18,
        (Space, Digit, _) => 236,
        (_, Digit, _) if run.is_multiple_of(3) => 96,
        (_, Space, 1) => 42,
        (_, Digit | Space, _) | (Punctuation | Newline, Newline, _) => 0,
        (_, Newline, _) => 127,
        (_, Punctuation, 0) => 100,
        (_, Punctuation, 1..4) => 18,
        (_, Punctuation, _) => 40,
        (_, Accented, _) => 55,
        (_, Cyrillic, _) => 29,
        (_, OtherLetter, _) => 38,
        (_, Syllable, _) => 62,
        (_, Wide, _) => 71,
    }
}

/// Its class and its length in bytes. An escape counts as the character that it stands for.
fn first_character(text: &[u8], spelling: Spelling) -> Option<(Class, usize)> {
    let low = |byte: u8| u16::from(byte & 0x3F);
    let (code, length) = match *text {
        [] => return None,
        [byte @ ..0x80, ..] if byte != b'\\' || spelling == Spelling::Plain => {
            return Some((ASCII[usize::from(byte)], 1));
        }
        [b'\\', b'u', a, b, c, d, ..] => {
            let digit = |hex: u8| char::from(hex).to_digit(16).unwrap_or(0) as u16;
            ([a, b, c, d].into_iter().fold(0, |code, hex| code << 4 | digit(hex)), 6)
        }
        [b'\\', escaped, ..] => match escaped {
            b'n' | b'r' => (b'\n'.into(), 2),
            b't' => (b'\t'.into(), 2),
            _ => (b'\\'.into(), 2),
        },
        [byte @ ..0x80, ..] => (byte.into(), 1),
        [a @ ..0xE0, b, ..] => (low(a & 0x1F) << 6 | low(b), 2),
        [a @ ..0xF0, b, c, ..] => (low(a & 0x0F) << 12 | low(b) << 6 | low(c), 3),
        _ => (u16::MAX, 4),
    };
    Some((class(code), length))
}

const fn class(code: u16) -> Class {
    match code {
        0x61..=0x7A => Class::Lower,
        0x41..=0x5A => Class::Upper,
        0x30..=0x39 => Class::Digit,
        0x20 | 0x09 => Class::Space,
        0x0A | 0x0D => Class::Newline,
        0..0x80 => Class::Punctuation,
        0x80..0x370 | 0x1E00..0x2000 => Class::Accented,
        0x400..0x530 => Class::Cyrillic,
        0x370..0x400 | 0x530..0x1E00 => Class::OtherLetter,
        0x3040..0x3100 | 0xAC00..0xD7B0 => Class::Syllable,
        _ => Class::Wide,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::Value;

    use super::*;

    /// The weights were not fitted to these texts.
    #[test]
    fn an_estimate_is_within_a_tenth_of_the_tokenizers_count_for_any_kind_of_text_in_any_spelling()
    {
        fastrand::seed(1);
        let samples: BTreeMap<String, Value> =
            serde_json::from_str(include_str!("../../../tests/fixtures/tokens.json")).unwrap();
        for (kind, sample) in samples {
            let text = sample["text"].as_str().unwrap().repeat(200);
            let escaped: String =
                text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
            let mut streamed = TokenCounter::default();
            text.split_inclusive(['e', '1', '了'])
                .for_each(|piece| streamed.add(piece.as_bytes(), Spelling::Plain));
            for estimate in [
                streamed.tokens(),
                tokens(text.as_bytes(), Spelling::Plain),
                tokens(&serde_json::to_vec(&text).unwrap(), Spelling::Json),
                tokens(escaped.as_bytes(), Spelling::Json),
            ] {
                let ratio = estimate as f64 / (sample["o200k_base"].as_f64().unwrap() * 200.0);
                assert!((0.9..1.1).contains(&ratio), "{ratio:.2} for {kind}");
            }
        }
        assert_eq!(tokens(b"", Spelling::Json), 0);
    }
}
