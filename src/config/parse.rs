//! TOML to typed values: expands `${VAR}`, and gives errors and unknown keys their file, line and key.

use std::cell::RefCell;
use std::fmt;
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Env;

/// Keys that land in the last table when they are added at the end of the file.
const TOP_LEVEL: [&str; 5] =
    ["listen", "admin_token", "openapi", "shutdown_timeout", "stream_idle_timeout"];

/// The tables that set limits. A misspelt key in one, or a misspelt name of one, would lift a limit.
const LIMITS: [&str; 9] = [
    "keys",
    "teams",
    "people",
    "storage",
    "pricing",
    "disabled",
    "hooks",
    "extensions.budget",
    "extensions.rate_limit",
];

/// Keys that would lift a limit wherever they are misspelt or misplaced, as would any key inside one.
const GUARDS: [&str; 6] = ["permissions", "deny", "hidden", "local_only", "budget", "rate_limit"];

pub struct Parsed<T> {
    pub value: T,
    pub warnings: Vec<String>,
    /// The variables that were expanded.
    pub variables: Vec<String>,
}

/// Reads a TOML file as `T`. A missing file reads as an empty one.
pub fn parse_file<T: DeserializeOwned>(path: &Path, env: &Env) -> Result<Parsed<T>> {
    parse(path, &read_or_empty(path)?, env)
}

pub(super) fn read_or_empty(path: &Path) -> Result<String> {
    match crate::paths::read_text(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(String::new()),
        other => Ok(other?),
    }
}

pub(super) fn parse<T: DeserializeOwned>(path: &Path, text: &str, env: &Env) -> Result<Parsed<T>> {
    parse_text(path, text, Some(env))
}

/// Without `env`, a `${VAR}` stays as it is written.
pub fn parse_text<T: DeserializeOwned>(
    path: &Path,
    text: &str,
    env: Option<&Env>,
) -> Result<Parsed<T>> {
    let file =
        File { path, text, env, warnings: RefCell::default(), variables: RefCell::default() };
    // The parser's own report quotes the line, which may hold a key.
    let table = DeTable::parse(text).map_err(|error| {
        let at = error.span().map_or(0, |span| span.start);
        let line = text.split('\n').nth(file.line_of(at) - 1).unwrap_or_default();
        let hint = likely_slip(line).map(|slip| format!("; {slip}")).unwrap_or_default();
        anyhow!("{}: {}{hint}", file.place(at, key_of(line)), error.message())
    })?;
    let root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
    let value = T::deserialize(Node { file: &file, value: &root, key: String::new() })?;
    Ok(Parsed { value, warnings: file.warnings.take(), variables: file.variables.take() })
}

struct File<'a> {
    path: &'a Path,
    text: &'a str,
    env: Option<&'a Env>,
    warnings: RefCell<Vec<String>>,
    variables: RefCell<Vec<String>>,
}

impl File<'_> {
    fn place(&self, offset: usize, key: &str) -> String {
        let place = format!("{}:{}", self.path.display(), self.line_of(offset));
        if key.is_empty() { place } else { format!("{place}: {key}") }
    }

    fn line_of(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
    }
}

/// Only a plain name counts: on a broken line, the first `=` may be inside a secret.
fn key_of(line: &str) -> &str {
    let is_plain = |key: &&str| key.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    line.split_once('=').map(|(key, _)| key.trim()).filter(is_plain).unwrap_or_default()
}

/// What text pasted from a page or a chat brings along, which the eye and the parser's message both miss.
fn likely_slip(line: &str) -> Option<&'static str> {
    if line.trim_start().starts_with("```") {
        Some("remove the lines of ``` around the text")
    } else if line.contains(['“', '”', '‘', '’']) {
        Some("the line has curly quotes: type straight ones")
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{202f}', '\u{3000}']) {
        Some("the line has a no-break or other special space: type its spaces again")
    } else {
        None
    }
}

#[derive(Debug)]
struct Error {
    place: Option<String>,
    message: String,
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { place: None, message: message.to_string() }
    }

    /// Leaves out the text of a misplaced string, which may be a secret.
    fn invalid_type(found: de::Unexpected, expected: &dyn de::Expected) -> Self {
        let found = if let de::Unexpected::Str(_) = found {
            de::Unexpected::Other("a string")
        } else {
            found
        };
        let expected = match expected.to_string() {
            name if name.starts_with("struct ") || name == "a map" => "a table".into(),
            name if ["u32", "u64", "i64", "usize"].iter().any(|it| name.contains(it)) => {
                "a whole number".into()
            }
            name if name == "f64" => "a number".into(),
            name if name == "a sequence" => "a list".into(),
            name => name,
        };
        Self::custom(format!("expected {expected}, found {found}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place.as_deref().unwrap_or("config"), self.message)
    }
}

impl std::error::Error for Error {}

/// One value of the file, and the dotted key that leads to it.
struct Node<'a> {
    file: &'a File<'a>,
    value: &'a Spanned<DeValue<'a>>,
    key: String,
}

impl<'a> Node<'a> {
    fn child(&self, name: &str, value: &'a Spanned<DeValue<'a>>) -> Self {
        let key =
            if self.key.is_empty() { name.to_owned() } else { format!("{}.{name}", self.key) };
        Self { file: self.file, value, key }
    }

    fn place(&self) -> String {
        self.file.place(self.value.span().start, &self.key)
    }

    /// The innermost value that sees an error is the one it is about.
    fn located<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        result.map_err(|error| Error { place: error.place.or_else(|| Some(self.place())), ..error })
    }

    fn expand(&self, text: &str) -> String {
        // A hook's shell expands its own variables.
        let is_script = is_within(&self.key, "hooks") && self.key.ends_with("].command");
        let Some(env) = self.file.env.filter(|_| !is_script) else { return text.to_owned() };
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, opened)) = rest.split_once("${") {
            expanded.push_str(before);
            let is_name = |name: &str| {
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            };
            let reference =
                opened.split_once('}').map(|(inside, after)| match inside.split_once(":-") {
                    Some((name, default)) => (name, Some(default), after),
                    None => (inside, None, after),
                });
            let Some((name, default, after)) = reference.filter(|(name, ..)| is_name(name)) else {
                expanded.push_str("${");
                rest = opened;
                continue;
            };
            self.file.variables.borrow_mut().push(name.to_owned());
            match env.get(name).or(default) {
                Some(value) => expanded.push_str(value),
                None => self.warn(format_args!("${{{name}}} is not set, so it reads as empty")),
            }
            rest = after;
        }
        expanded + rest
    }

    fn warn(&self, message: fmt::Arguments) {
        self.file.warnings.borrow_mut().push(format!("{}: {message}", self.place()));
    }

    fn check_keys(&self, table: &'a DeTable<'a>, known: &[&str]) -> Result<(), Error> {
        for (name, value) in table {
            let name: &str = name.get_ref();
            if known.contains(&name) {
                continue;
            }
            // Jaro's measure sees no likeness in a short word with two letters swapped.
            let one_slip = known.iter().find(|it| strsim::damerau_levenshtein(it, name) == 1);
            // By its letters alone, the price of input is nearest to that of a completion.
            let ours = name.replace("input_cost", "prompt_cost");
            let ours = ours.replace("output_cost", "completion_cost");
            let nearest = one_slip.or_else(|| {
                let likeness = |known: &str| strsim::jaro(known, &ours);
                known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
            });
            let hint = match nearest {
                _ if TOP_LEVEL.contains(&name) && !self.key.is_empty() => {
                    "; it belongs at the top of config.toml, above every table".to_owned()
                }
                Some(nearest) => format!("; did you mean `{nearest}`?"),
                None => String::new(),
            };
            let meant = nearest.filter(|nearest| strsim::jaro(nearest, name) > 0.9);
            let meant = self.child(meant.unwrap_or(&name), value).key;
            let (unknown, message) = (self.child(name, value), format!("unknown key{hint}"));
            if LIMITS.iter().any(|table| is_within(&meant, table) || is_within(table, &meant))
                || meant.rsplit('.').take(2).any(|part| GUARDS.contains(&part))
            {
                return unknown.located(Err(de::Error::custom(message)));
            }
            unknown.warn(format_args!("{message}"));
        }
        Ok(())
    }
}

fn is_within(key: &str, table: &str) -> bool {
    key.strip_prefix(table).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

impl<'de> de::Deserializer<'de> for Node<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.located(match self.value.get_ref() {
            DeValue::String(text) => visitor.visit_string(self.expand(text)),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map_err(de::Error::custom)
                .and_then(|number| visitor.visit_i64(number)),
            DeValue::Float(number) => number
                .as_str()
                .parse()
                .map_err(de::Error::custom)
                .and_then(|number| visitor.visit_f64(number)),
            DeValue::Boolean(flag) => visitor.visit_bool(*flag),
            DeValue::Datetime(moment) => visitor.visit_string(moment.to_string()),
            DeValue::Array(items) => {
                let items = items.iter().enumerate().map(|(index, value)| Node {
                    file: self.file,
                    value,
                    key: format!("{}[{index}]", self.key),
                });
                visitor.visit_seq(SeqDeserializer::new(items))
            }
            DeValue::Table(table) => {
                let entries = table
                    .iter()
                    .map(|(name, value)| (&**name.get_ref(), self.child(name.get_ref(), value)));
                visitor.visit_map(MapDeserializer::new(entries))
            }
        })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value.get_ref() {
            DeValue::Table(table) => self.check_keys(table, fields)?,
            // Serde would fill the fields from a list, in order.
            DeValue::Array(_) => {
                return self.located(Err(de::Error::custom("expected a table, found a list")));
            }
            _ => {}
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.located(match self.value.get_ref() {
            DeValue::String(text) => visitor.visit_enum(self.expand(text).into_deserializer()),
            other => {
                Err(de::Error::custom(format!("expected a string, found {}", other.type_str())))
            }
        })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq
        tuple tuple_struct map identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for Node<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
