//! Keeps text from models, tools and files from driving the terminal that shows it.

/// Removes escape sequences and control characters from text that arrives in pieces.
/// Line feeds and tabs stay.
#[derive(Default)]
pub struct Sanitizer {
    parser: vte::Parser,
}

impl Sanitizer {
    pub fn push(&mut self, chunk: &str) -> String {
        let mut kept = Printable(String::with_capacity(chunk.len()));
        for (index, line) in chunk.split('\n').enumerate() {
            if index > 0 {
                // A sequence that never ends must not swallow the rest of the text.
                self.parser = vte::Parser::new();
                kept.0.push('\n');
            }
            self.parser.advance(&mut kept, line.as_bytes());
        }
        kept.0
    }
}

struct Printable(String);

impl vte::Perform for Printable {
    fn print(&mut self, c: char) {
        if !is_hidden(c) {
            self.0.push(c);
        }
    }

    fn execute(&mut self, byte: u8) {
        if byte == b'\t' {
            self.0.push('\t');
        }
    }
}

/// Controls, and the bidirectional overrides that make text read in another order than it runs.
pub fn is_hidden(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` without escape sequences or control characters, other than line feeds and tabs.
pub fn clean(text: &str) -> String {
    Sanitizer::default().push(text)
}

/// `text` cleaned, with each run of white space as one space: for table cells and labels.
pub fn one_line(text: &str) -> String {
    clean(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// `text` with its control characters spelled out. For what the user approves, where dropping a
/// sequence could hide part of a command.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_hidden(c) && !matches!(c, '\n' | '\t') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\x1b[31mb\x1b]52;c;aGk=\x07乌\x1b]0;title\x1b\\龙\x1bP1$r\x1b\\\r\x08\u{9b}\u{202e}c\td\n";

    #[test]
    fn sequences_are_removed_wherever_the_text_is_split() {
        for (at, _) in HOSTILE.char_indices() {
            let (head, tail) = HOSTILE.split_at(at);
            let mut sanitizer = Sanitizer::default();
            assert_eq!(
                sanitizer.push(head) + &sanitizer.push(tail),
                "ab乌龙c\td\n",
                "split at {at}"
            );
        }
    }

    #[test]
    fn an_unfinished_sequence_ends_with_its_line() {
        assert_eq!(clean("one\x1b]0;never closed\ntwo"), "one\ntwo");
    }

    #[test]
    fn visible_text_hides_nothing() {
        assert_eq!(visible("echo \x1b]; rm x\x07"), r"echo \u{1b}]; rm x\u{7}");
    }
}
