//! Guesses an answer's next tokens from what followed its last ones earlier in the context.
//!
//! The model checks a whole draft in one step, which costs far less than a step for each token. Only
//! tokens that it picks itself are kept, so a wrong guess costs time and nothing else.

use llama_cpp_2::token::LlamaToken;

/// Shorter repeats are mostly chance.
const MIN_REPEAT: usize = 6;
const MAX_REPEAT: usize = 32;

/// At most `most` tokens. The longer the repeat so far, the further it is trusted to go on.
pub fn guess(tokens: &[LlamaToken], most: usize) -> &[LlamaToken] {
    let repeat_ending_at = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev()).take(MAX_REPEAT);
        (pairs.take_while(|(earlier, last)| earlier == last).count(), end)
    };
    let longest = (MIN_REPEAT..tokens.len()).map(repeat_ending_at).max();
    let Some((length @ MIN_REPEAT.., end)) = longest else { return &[] };
    // The places of a picture are no tokens.
    let followers = tokens[end..].iter().take(most.min(length / 2)).take_while(|it| it.0 >= 0);
    &tokens[end..end + followers.count()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(text: &str, most: usize, expected: &str) {
        let token = |byte| LlamaToken(if byte == b'#' { -1 } else { i32::from(byte) });
        let tokens: Vec<_> = text.bytes().map(token).collect();
        assert_eq!(guess(&tokens, most), Vec::from_iter(expected.bytes().map(token)));
    }

    #[test]
    fn the_longest_repeat_is_continued_for_half_its_length() {
        check("abcdefgh12345 cdefghXYZ abcdefgh", 9, "1234");
        check("abcdefgh12345 abcdefgh", 2, "12");
        check("abcdefgh1#345 abcdefgh", 9, "1");
        check("abcde12345 abcde", 9, "");
        check("", 9, "");
    }
}
