//! A request body that is checked once and then edited member by member, never parsed in full.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::json;
use crate::chat::Fault;

const MAX_DEPTH: usize = 128;
/// Far above what any API defines. It keeps the search for a repeated key cheap.
const MAX_MEMBERS: usize = 256;

/// A valid JSON object that names a model.
pub struct JsonBody {
    bytes: Bytes,
    members: Vec<(String, Range<usize>)>,
    model: String,
}

/// Changes to the top level of a body. Members that it does not name keep their bytes.
pub(super) struct Splice<'a> {
    body: &'a JsonBody,
    changes: Vec<(&'static str, Option<Vec<u8>>)>,
}

impl JsonBody {
    pub fn parse(bytes: Bytes) -> Result<Self, Fault> {
        let bytes = match bytes.strip_prefix(b"\xEF\xBB\xBF") {
            Some(rest) => bytes.slice_ref(rest),
            None => bytes,
        };
        if too_deep(&bytes) {
            return Err(Fault::invalid(format!(
                "the request body nests deeper than {MAX_DEPTH} levels"
            )));
        }
        let Members(members) = serde_json::from_slice(&bytes).map_err(|error| {
            Fault::invalid(format!("invalid JSON in the request body: {error}"))
        })?;
        let members = members
            .into_iter()
            .map(|(key, value)| {
                let start = value.get().as_ptr().addr() - bytes.as_ptr().addr();
                (key, start..start + value.get().len())
            })
            .collect();
        let mut body = Self { bytes, members, model: String::new() };
        body.model = body
            .get::<String>("model")?
            .filter(|model| !model.is_empty())
            .ok_or_else(|| Fault::invalid("the request names no `model`"))?;
        Ok(body)
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    pub fn with_model(&self, model: &str) -> Bytes {
        self.splice(model).finish()
    }

    pub(super) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// A member's JSON text, unless it is absent or null.
    pub(super) fn raw(&self, key: &str) -> Option<&[u8]> {
        let (_, span) = self.members.iter().find(|(name, _)| name == key)?;
        self.bytes.get(span.clone()).filter(|value| *value != b"null")
    }

    pub(super) fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>, Fault> {
        self.raw(key)
            .map(serde_json::from_slice)
            .transpose()
            .map_err(|error| Fault::invalid(format!("invalid request: {key}: {error}")))
    }

    /// Whether a member asks for something: it is not null, false, zero or empty.
    pub(super) fn uses(&self, key: &str) -> bool {
        match self.raw(key) {
            None | Some(b"false" | b"0" | b"\"\"") => false,
            Some([b'[' | b'{', inside @ .., _]) => !inside.trim_ascii().is_empty(),
            Some(_) => true,
        }
    }

    pub(super) fn splice(&self, model: &str) -> Splice<'_> {
        let mut splice = Splice { body: self, changes: Vec::new() };
        if model != self.model {
            splice.set("model", model);
        }
        splice
    }
}

impl Splice<'_> {
    pub fn set(&mut self, key: &'static str, value: impl Serialize) {
        let mut text = Vec::new();
        json::write(&mut text, value);
        self.changes.retain(|(name, _)| *name != key);
        self.changes.push((key, Some(text)));
    }

    pub fn remove(&mut self, key: &'static str) {
        if self.body.members.iter().any(|(name, _)| name == key) {
            self.changes.push((key, None));
        }
    }

    /// Moves a member to another name. A value already under that name wins.
    pub fn rename(&mut self, from: &'static str, to: &'static str) {
        if let (Some(value), None) = (self.body.raw(from), self.body.raw(to)) {
            self.changes.push((to, Some(value.to_vec())));
        }
        self.remove(from);
    }

    pub fn finish(mut self) -> Bytes {
        let JsonBody { bytes, members, .. } = self.body;
        if self.changes.is_empty() {
            return bytes.clone();
        }
        let mut out = Vec::with_capacity(bytes.len() + 64);
        let mut member = |key: &str, value: Option<&[u8]>| {
            if let Some(value) = value {
                out.push(if out.is_empty() { b'{' } else { b',' });
                json::write(&mut out, key);
                out.push(b':');
                out.extend_from_slice(value);
            }
        };
        for (key, span) in members {
            match self.changes.iter().position(|(name, _)| name == key) {
                Some(at) => member(key, self.changes.remove(at).1.as_deref()),
                None => member(key, bytes.get(span.clone())),
            }
        }
        for (key, value) in &self.changes {
            member(key, value.as_deref());
        }
        out.push(b'}');
        out.into()
    }
}

struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(8)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, _>()? {
            // Parsers disagree on which of two values counts, and some ignore case, so a provider
            // could serve another model than the one that was admitted.
            let problem: Cow<str> =
                if self.0.iter().any(|(seen, _)| seen.eq_ignore_ascii_case(&key)) {
                    format!("the key `{key}` is repeated").into()
                } else if self.0.len() == MAX_MEMBERS {
                    "the object has too many keys".into()
                } else {
                    self.0.push((key, value));
                    continue;
                };
            return Err(serde::de::Error::custom(problem));
        }
        Ok(self)
    }
}

fn too_deep(json: &[u8]) -> bool {
    if memchr::memchr2_iter(b'{', b'[', json).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut rest) = (0_usize, json);
    while let [byte, tail @ ..] = rest {
        rest = tail;
        match byte {
            b'"' => rest = rest.get(string_length(rest) + 1..).unwrap_or_default(),
            b'{' | b'[' if depth == MAX_DEPTH => return true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

/// The distance to the quote that closes a JSON string, given the text after its opening quote.
pub(super) fn string_length(text: &[u8]) -> usize {
    let mut at = 0;
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found;
        if text.get(at) == Some(&b'"') {
            return at;
        }
        at += 2;
    }
    text.len()
}

/// Finds a key at any depth without parsing. A quoted name followed by a colon can only be a key,
/// since quotes inside strings are escaped.
pub(super) struct Key(memchr::memmem::Finder<'static>);

impl Key {
    pub fn new(name: &str) -> Self {
        Self(memchr::memmem::Finder::new(&format!("\"{name}\"")).into_owned())
    }

    /// For each occurrence, the text from its value onwards.
    pub fn values<'a>(&'a self, json: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = json;
        std::iter::from_fn(move || {
            loop {
                rest = rest.get(self.0.find(rest)? + self.0.needle().len()..)?;
                if let Some(value) = rest.trim_ascii_start().strip_prefix(b":") {
                    return Some(value.trim_ascii_start());
                }
            }
        })
    }

    /// The values that are strings, still escaped.
    pub fn strings<'a>(&'a self, json: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.values(json).filter_map(|value| {
            let text = value.strip_prefix(b"\"")?;
            text.get(..string_length(text))
        })
    }

    pub fn is_set(&self, json: &[u8]) -> bool {
        self.values(json).any(|value| !value.starts_with(b"null"))
    }
}
