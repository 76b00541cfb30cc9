//! Splits a text into pieces that each fit in a message.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

/// No platform takes more than this many characters, so there is no need to look further ahead.
const HORIZON: usize = 8192;

/// Ranges that cover `text` and each satisfy `fits`. A cut falls after a paragraph, a line or a
/// word where one is near, and inside a grapheme only if that alone is too long.
pub fn split(text: &str, fits: impl Fn(Range<usize>) -> bool) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut start = 0;
    while start < text.len() {
        let rest = &text[start..];
        let ends: Vec<_> =
            rest.char_indices().take(HORIZON).map(|(at, c)| at + c.len_utf8()).collect();
        let longest = ends[ends.partition_point(|end| fits(start..start + end)).saturating_sub(1)];
        let length = if longest == rest.len() { longest } else { natural_end(rest, longest) };
        ranges.push(start..start + length);
        start += length;
    }
    ranges
}

fn natural_end(text: &str, longest: usize) -> usize {
    let after = |mark: &str| {
        text[..longest].rfind(mark).map(|at| at + mark.len()).filter(|end| *end > longest / 2)
    };
    let graphemes = || {
        text.grapheme_indices(true).map(|(at, _)| at).skip(1).take_while(|at| *at <= longest).last()
    };
    ["\n\n", "\n", "。", " "].into_iter().find_map(after).or_else(graphemes).unwrap_or(longest)
}

/// A text's length as chat platforms count it.
pub fn utf16_len(text: &str) -> usize {
    text.chars().map(char::len_utf16).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn pieces(text: &str, limit: usize) -> Vec<&str> {
        split(text, |range| utf16_len(&text[range]) <= limit)
            .into_iter()
            .map(|range| &text[range])
            .collect()
    }

    #[test]
    fn cuts_fall_after_paragraphs_and_never_inside_an_emoji() {
        assert_eq!(pieces("one two\n\nsix ten", 13), ["one two\n\n", "six ten"]);
        assert_eq!(pieces("abc👨‍👩‍👧d", 9), ["abc", "👨‍👩‍👧d"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_piece_fits_and_nothing_is_lost(text in "[a 茶🦀\u{301}\n]{0,120}", limit in 2..40usize) {
            let pieces = pieces(&text, limit);
            prop_assert!(pieces.iter().all(|piece| (1..=limit).contains(&utf16_len(piece))));
            prop_assert_eq!(pieces.concat(), text);
        }
    }
}
