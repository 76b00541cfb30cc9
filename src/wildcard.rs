//! Patterns in which `*` stands for any text.

use wildmatch::{WildMatch, WildMatchPattern};

/// Noncharacters, which no real text holds. One stands in for a literal star, and the other takes
/// the role of `?`, which is ordinary text in commands and URLs.
const STAR: char = '\u{fdd0}';
const UNUSED: char = '\u{fdd1}';

/// Whether `pattern` covers all of `text`. A backslash makes the next `*`, `\` or `{` literal.
pub fn matches(pattern: &str, text: &str) -> bool {
    // Most keys may use every model, and building a matcher for each call would only cost time.
    if pattern == "*" {
        return true;
    }
    let pattern = WildMatchPattern::<'*', UNUSED>::new(&unescape(pattern));
    if text.contains('*') { pattern.matches(&hide_stars(text)) } else { pattern.matches(text) }
}

/// For the names of models: case is ignored, and `?` is any one character.
pub fn matches_name(pattern: &str, name: &str) -> bool {
    WildMatch::new_case_insensitive(pattern).matches(name)
}

/// The pattern that matches `text` alone. `${` is broken up, so that it is no variable in a config.
pub fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('*', r"\*").replace("${", r"$\{")
}

/// Whether `pattern` is `text` itself, with no wildcard.
pub fn spells_out(pattern: &str, text: &str) -> bool {
    unescape(pattern) == hide_stars(text)
}

fn hide_stars(text: &str) -> String {
    text.chars().map(|c| if c == '*' { STAR } else { c }).collect()
}

fn unescape(pattern: &str) -> String {
    let mut characters = pattern.chars().peekable();
    let next = || {
        Some(match characters.next()? {
            '\\' => match characters.next_if(|next| "*\\{".contains(*next)) {
                Some('*') => STAR,
                escaped => escaped.unwrap_or('\\'),
            },
            character => character,
        })
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_star_is_special() {
        for (pattern, text, expected) in [
            ("git * --dry-run", "git push * --dry-run", true),
            ("*-mini", "gpt-mini", true),
            ("a*a", "a", false),
            ("what?", "whats", false),
            ("Git", "git", false),
            (r"rm \*", "rm *", true),
            (r"rm \*", "rm -rf /", false),
            (r"C:\dir\\*", r"C:\dir\file", true),
        ] {
            assert_eq!(matches(pattern, text), expected, "{pattern} on {text}");
        }
    }

    #[test]
    fn escaped_text_matches_itself_and_nothing_longer() {
        for text in ["ls *", r"a\*b\", "echo ${HOME}", ""] {
            let pattern = escape(text);
            assert!(matches(&pattern, text) && spells_out(&pattern, text), "{text}");
            assert!(!matches(&pattern, &format!("{text}x")), "{text}");
        }
        assert!(!spells_out("ls *", "ls *"));
    }

    #[test]
    fn a_name_matches_in_any_case() {
        assert!(matches_name("gpt-?-*", "GPT-5-mini"));
        assert!(!matches_name("gpt-?", "gpt-5.1"));
    }
}
