//! Turns text in any script into search terms.

use std::borrow::Cow;
use std::cell::RefCell;

use foldhash::HashMap;
use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

const REMEMBERED_WORDS: usize = 50_000;
/// Sorted, for binary search.
const STOP_WORDS: &[&str] = &[
    "a", "about", "am", "an", "and", "any", "are", "as", "at", "be", "been", "but", "by", "can",
    "could", "did", "do", "does", "for", "from", "had", "has", "have", "he", "her", "his", "how",
    "i", "if", "in", "into", "is", "it", "its", "ll", "me", "my", "no", "not", "of", "on", "or",
    "our", "please", "re", "s", "she", "should", "so", "t", "than", "that", "the", "their", "them",
    "then", "there", "these", "they", "this", "to", "us", "ve", "was", "we", "were", "what",
    "when", "where", "which", "who", "why", "with", "would", "you", "your",
];
const STOP_IDEOGRAPHS: &str =
    "的了是我你他她它们在吗呢吧啊和也就都这那不有个一什么이가은는을를에의다";

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Separator,
    /// Of a script that puts spaces between words.
    Letter,
    /// Of a script that does not, or that glues particles to its words.
    Unspaced,
}

/// Stemming is most of the work and words repeat, so it remembers what each word came to.
#[derive(Default)]
pub struct Tokenizer(RefCell<HashMap<String, Option<String>>>);

impl Tokenizer {
    fn term(&self, word: &str) -> Option<String> {
        let mut known = self.0.borrow_mut();
        if let Some(term) = known.get(word) {
            return term.clone();
        }
        if known.len() >= REMEMBERED_WORDS {
            known.clear();
        }
        known.entry(word.to_owned()).or_insert(stem(word)).clone()
    }

    /// `after` is the text that follows the word.
    fn push_word(&self, word: &str, after: &str, terms: &mut Vec<String>) {
        // `C`, `C++` and `C#` are three words.
        let mark = ["++", "#"].into_iter().find(|mark| after.starts_with(mark));
        terms.extend(match mark.filter(|_| word.chars().count() == 1) {
            Some(mark) => self.term(&[word, mark].concat()),
            None => self.term(word),
        });
        let pairs = word.chars().zip(word.char_indices().skip(1));
        let humps = pairs.filter(|(a, (_, b))| b.is_uppercase() && a.is_lowercase());
        let mut start = 0;
        for (_, (end, _)) in humps {
            terms.extend(self.term(&word[start..end]));
            start = end;
        }
        if start > 0 {
            terms.extend(self.term(&word[start..]));
        }
    }
}

impl bm25::Tokenizer for Tokenizer {
    /// The terms of `text`, in order and with repeats.
    fn tokenize(&self, text: &str) -> Vec<String> {
        let text = if text.is_ascii() { Cow::from(text) } else { fold(text).into() };
        let (mut terms, mut rest) = (Vec::new(), &*text);
        while let Some(kind) = rest.chars().next().map(class) {
            let run;
            (run, rest) = rest.split_at(rest.find(|c| class(c) != kind).unwrap_or(rest.len()));
            match kind {
                Class::Separator => {}
                Class::Unspaced => push_grams(run, &mut terms),
                Class::Letter => self.push_word(run, rest, &mut terms),
            }
        }
        terms
    }
}

/// Evens out compatibility forms, and drops the marks that people leave out when they type:
/// accents, Hebrew and Arabic vowels, and invisible hyphens.
fn fold(text: &str) -> String {
    let optional = |c: &char| {
        matches!(c, '\u{300}'..='\u{305}' | '\u{307}'..='\u{36f}' | '\u{5b0}'..='\u{5bd}'
            | '\u{64b}'..='\u{652}' | '\u{ad}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}')
    };
    text.nfkd().filter(|c| !optional(c)).nfc().collect()
}

fn class(c: char) -> Class {
    if c.is_ascii() {
        return if c.is_ascii_alphanumeric() { Class::Letter } else { Class::Separator };
    }
    if !c.is_alphanumeric() && !is_combining_mark(c) {
        return Class::Separator;
    }
    // Thai, Lao and Tibetan; Myanmar; Khmer; kana.
    let unspaced = matches!(c, '\u{e00}'..='\u{fff}' | '\u{1000}'..='\u{109f}'
        | '\u{1780}'..='\u{17ff}' | '\u{3005}'..='\u{30ff}');
    if unspaced || stands_alone(c) { Class::Unspaced } else { Class::Letter }
}

/// Whether one character can be a word: a Han ideograph or a Hangul syllable.
fn stands_alone(c: char) -> bool {
    matches!(c, '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{323af}')
}

/// `None` for a filler word.
fn stem(word: &str) -> Option<String> {
    let lower = word.to_lowercase().replace('ß', "ss");
    let is_acronym = word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_uppercase());
    if !is_acronym && STOP_WORDS.binary_search(&lower.as_str()).is_ok() {
        return None;
    }
    let language = match lower.chars().next() {
        Some('\u{370}'..='\u{3ff}') => Algorithm::Greek,
        Some('\u{400}'..='\u{4ff}') => Algorithm::Russian,
        Some('\u{600}'..='\u{6ff}') => Algorithm::Arabic,
        _ => Algorithm::English,
    };
    Some(Stemmer::create(language).stem(&lower).into_owned())
}

/// Overlapping pairs stand in for words where nothing shows where a word ends.
fn push_grams(run: &str, terms: &mut Vec<String>) {
    let signs: Vec<&str> = run.graphemes(true).collect();
    let singles = signs.iter().filter(|sign| signs.len() == 1 || sign.starts_with(stands_alone));
    terms.extend(singles.filter(|sign| !STOP_IDEOGRAPHS.contains(**sign)).map(|s| s.to_string()));
    terms.extend(signs.windows(2).map(<[&str]>::concat));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(text: &str) -> Vec<String> {
        bm25::Tokenizer::tokenize(&Tokenizer::default(), text)
    }

    #[test]
    fn a_query_shares_all_its_terms_with_the_text_that_it_should_find() {
        for (text, query) in [
            ("The user deploys on Fridays", "deploying friday"),
            ("我周末喜欢喝乌龙茶", "乌龙茶"),
            ("我周末喜欢喝乌龙茶", "茶"),
            ("用Rust写的", "rust"),
            ("毎朝コーヒーを飲みます", "ｺｰﾋｰ"),
            ("주말에는 커피를 마셔요", "커피"),
            ("ฉันชอบดื่มกาแฟทุกเช้า", "กาแฟ"),
            ("मुझे हिन्दी पसंद है", "हिन्दी"),
            ("Я люблю зелёные яблоки", "ЯБЛОКО"),
            ("أحب القَهوة", "قهوة"),
            ("Ο καφές είναι έτοιμος", "ΚΑΦΕΣ"),
            ("Cafe\u{301} in der Straße", "CAFÉ strasse"),
            ("calendar.updateEvent", "update events"),
            ("Call the IT desk", "IT"),
        ] {
            let (held, asked) = (terms(text), terms(query));
            let found = !asked.is_empty() && asked.iter().all(|term| held.contains(term));
            assert!(found, "{asked:?} is not within {held:?}");
        }
    }

    #[test]
    fn language_names_stay_apart() {
        assert_eq!(terms("C, C++ and C#."), ["c", "c++", "c#"]);
    }

    #[test]
    fn filler_words_are_dropped() {
        assert!(STOP_WORDS.is_sorted());
        assert_eq!(terms("What is it that you do?"), [""; 0]);
    }
}
