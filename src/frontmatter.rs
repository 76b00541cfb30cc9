//! The `key: value` header of a Markdown file, read as people and other tools write it.
//!
//! Real headers are often not YAML (`description: Converts files. Trigger: export`), so this reads
//! by line and takes from YAML only quoting, block scalars and lists.

use anyhow::{Result, bail};

use crate::terminal::{clean, is_hidden};

#[derive(Debug)]
pub struct Document<'a> {
    fields: Vec<Field>,
    pub body: &'a str,
}

#[derive(Debug)]
struct Field {
    key: String,
    /// What follows the colon.
    inline: String,
    /// The lines between this key and the next.
    below: Vec<String>,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (first, mut rest) = next_line(text.trim_start_matches('\u{feff}').trim_start());
        if !is_fence(first) {
            bail!(
                "it has no header: begin the file with `---`, `name: …`, `description: …`, `---`"
            );
        }
        let mut fields: Vec<Field> = Vec::new();
        let mut margin = None;
        while !rest.is_empty() {
            let (line, after) = next_line(rest);
            rest = after;
            // Text pasted from a terminal or a page brings colour codes and no-break spaces along.
            let line = clean(line).replace('\u{a0}', " ");
            let content = line.trim();
            let indent = line.len() - line.trim_start().len();
            let outermost = !content.is_empty() && indent <= *margin.get_or_insert(indent);
            if outermost && (is_fence(content) || content == "...") {
                return Ok(Self { fields, body: rest.trim_start_matches(['\r', '\n']).trim_end() });
            }
            if outermost && content.starts_with('#') {
                continue;
            }
            // A name is one line, so that a slip on the next cannot change what a file is called.
            let open =
                fields.last_mut().filter(|last| last.key != "name" || last.inline.is_empty());
            match (split_key(content).filter(|_| outermost || open.is_none()), open) {
                (Some((key, inline)), _) => {
                    fields.push(Field { key, inline: inline.into(), below: Vec::new() });
                }
                (None, Some(field)) => field.below.push(content.into()),
                (None, None) => {}
            }
        }
        bail!("its header never ends: add a `---` line after the last key")
    }

    /// The value of `key` on one line, unless it is absent or empty.
    pub fn text(&self, key: &str) -> Option<String> {
        Some(self.field(key)?.text()).filter(|text| !text.is_empty())
    }

    /// The items of a YAML list, or of a value such as `Read, Grep` or `Bash(git add:*) Read`.
    pub fn list(&self, key: &str) -> Vec<String> {
        let Some(field) = self.field(key) else { return Vec::new() };
        let bullets: Vec<_> =
            field.below.iter().filter_map(|line| line.strip_prefix('-')).collect();
        if !bullets.is_empty() {
            return bullets.into_iter().flat_map(split_items).collect();
        }
        let text = field.text();
        split_items(
            text.strip_prefix('[')
                .and_then(|text| text.rsplit_once(']'))
                .map_or(&text, |(items, _)| items),
        )
    }

    fn field(&self, key: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.key == key)
    }
}

impl Field {
    fn text(&self) -> String {
        let is_block = matches!(self.inline.as_str(), "|" | "|-" | "|+" | ">" | ">-" | ">+");
        let lines = (!is_block).then_some(&self.inline).into_iter().chain(&self.below);
        let joined =
            lines.map(String::as_str).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
        if is_block { joined } else { unquote(&joined) }
    }
}

/// A file with these fields and this body. A value is quoted only if it would not read back bare.
pub fn render(fields: &[(&str, &str)], body: &str) -> String {
    let mut text = String::from("---\n");
    for &(key, value) in fields {
        let bare = Field { key: String::new(), inline: value.trim().into(), below: Vec::new() };
        if bare.text() == value && !value.contains(needs_escape) {
            text += &format!("{key}: {value}\n");
        } else {
            text += &format!("{key}: {}\n", quote(value));
        }
    }
    format!("{text}---\n\n{}\n", body.trim_end())
}

/// Whether reading would drop or change this character, were it written as it is.
fn needs_escape(c: char) -> bool {
    is_hidden(c) || c == '\u{a0}'
}

fn quote(value: &str) -> String {
    let mut quoted = String::new();
    for c in serde_json::Value::from(value).to_string().chars() {
        if needs_escape(c) {
            quoted += &format!("\\u{:04x}", u32::from(c));
        } else {
            quoted.push(c);
        }
    }
    quoted
}

fn next_line(text: &str) -> (&str, &str) {
    text.split_once(['\n', '\r']).unwrap_or((text, ""))
}

fn is_fence(line: &str) -> bool {
    let line = line.trim();
    line.len() >= 3 && line.bytes().all(|byte| byte == b'-')
}

fn split_key(line: &str) -> Option<(String, &str)> {
    let (key, value) = line.split_once([':', '：'])?;
    let key = key.trim().trim_matches(['"', '\'']).to_lowercase().replace('_', "-");
    let is_key = key.starts_with(char::is_alphabetic)
        && key.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '.'));
    is_key.then(|| (key, value.trim()))
}

/// Removes quotes that enclose the whole value; `"a" and "b"` stays as it is.
fn unquote(value: &str) -> String {
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    if let Some(inner) = within('"') {
        let fallback = if inner.contains('"') { value } else { inner };
        return serde_json::from_str(value).unwrap_or_else(|_| fallback.to_owned());
    }
    match within('\'') {
        Some(inner) if !inner.replace("''", "").contains('\'') => inner.replace("''", "'"),
        _ => value.to_owned(),
    }
}

/// Splits at commas and spaces outside parentheses, up to a `#` comment.
fn split_items(text: &str) -> Vec<String> {
    let mut depth = 0_usize;
    text.split(|c: char| {
        match c {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && (c == ',' || c.is_whitespace())
    })
    .take_while(|item| !item.starts_with('#'))
    .map(|item| item.trim_matches(['"', '\'']).to_owned())
    .filter(|item| !item.is_empty())
    .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn values_read_as_their_writers_meant_them() {
        for (header, expected) in [
            ("description: Converts files. Trigger: export", "Converts files. Trigger: export"),
            ("description: Notes on C# and room #5", "Notes on C# and room #5"),
            ("description: \"Say \\\"hi\\\": twice\"", "Say \"hi\": twice"),
            ("description: 'It''s here'", "It's here"),
            ("description: \"a\" and \"b\"", "\"a\" and \"b\""),
            ("description: >-\n  Folded\n  use: often\nlicense: MIT", "Folded use: often"),
            ("description: |\n  One\n  ---\n\n  Two", "One --- Two"),
            ("description: Begins here\n  and goes on", "Begins here and goes on"),
            ("metadata:\n  description: inner\n# note\nDescription : outer  ", "outer"),
            ("name: x\n description: \x1b[32mpasted\u{a0}in\x1b[0m", "pasted in"),
            ("  name: x\r\n  description: indented\r", "indented"),
        ] {
            let text = format!("---\n{header}\n---\nBody\n");
            let document = Document::parse(&text).unwrap();
            assert_eq!(document.text("description").as_deref(), Some(expected), "{header}");
            assert_eq!(document.body, "Body");
        }
    }

    #[test]
    fn every_spelling_of_a_list_gives_the_same_items() {
        for value in [
            "Read Bash(git add:*)",
            "Read, Bash(git add:*) # enough",
            "\"Read, Bash(git add:*)\"",
            "[Read, \"Bash(git add:*)\"]",
            "[\n  'Read',\n  'Bash(git add:*)',\n]",
            "\n- Read\n- Bash(git add:*)",
            "\n  - \"Read\" # safe\n  - Bash(git add:*)",
        ] {
            let text = format!("---\nallowed_tools: {value}\nname: x\n---\n");
            let items = Document::parse(&text).unwrap().list("allowed-tools");
            assert_eq!(items, ["Read", "Bash(git add:*)"], "{value}");
        }
    }

    #[test]
    fn a_missing_or_unclosed_header_is_named() {
        let error = |text| Document::parse(text).unwrap_err().to_string();
        assert!(error("# Title\n").contains("no header"));
        assert!(error("---\nname: x\n\nBody").contains("never ends"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn what_is_rendered_reads_back(value in "[-\"'|>:#\\\\ \n\ra茶\u{a0}\u{9b}\u{202d}]{1,8}", body in "[a-z][-a-z:\n]{0,20}") {
            let text = render(&[("name", &value)], &body);
            let document = Document::parse(&text).unwrap();
            prop_assert_eq!(document.text("name"), Some(value));
            prop_assert_eq!(document.body, body.trim_end());
        }
    }
}
