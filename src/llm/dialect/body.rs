//! A request body that is checked once and then edited member by member, never parsed in full.

use std::ops::Range;

use bytes::Bytes;
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::json::{self, Unread};
use super::outline::{Landmark, Outline};
use super::scan::{self, MAX_DEPTH, Member, ScanError, Size};
use crate::chat::Fault;

/// Far above what any API defines. It keeps the search for a repeated key cheap.
const MAX_MEMBERS: usize = 256;
const MAX_VALUES: usize = 500_000;

/// A valid JSON object, and the model that it is for.
pub struct JsonBody {
    bytes: Bytes,
    members: Vec<(SmolStr, Range<usize>)>,
    outline: Outline,
    size: Size,
    model: SmolStr,
}

/// Changes to the top level of a body. Members that it does not name keep their bytes.
pub(super) struct Splice<'a> {
    body: &'a JsonBody,
    changes: Vec<(&'static str, Option<Vec<u8>>)>,
    /// The client's settings that are left out or changed.
    pub adjusted: Vec<&'static str>,
}

impl JsonBody {
    pub fn parse(bytes: Bytes) -> Result<Self, Fault> {
        Self::parse_for(bytes, None)
    }

    /// `model` is the one that the request's path names, in a format whose bodies do not.
    pub fn parse_for(bytes: Bytes, model: Option<&str>) -> Result<Self, Fault> {
        let bytes = match bytes.strip_prefix(b"\xEF\xBB\xBF") {
            Some(rest) => bytes.slice_ref(rest),
            None => bytes,
        };
        let mut outline = Outline::default();
        let (found, size) =
            scan::members(&bytes, MAX_MEMBERS, |member| outline.note(&bytes, member))
                .map_err(|problem| explain(problem, &bytes))?;
        let mut members: Vec<(SmolStr, _)> = Vec::with_capacity(found.len());
        for Member { key, value } in found {
            let key: SmolStr = serde_json::from_slice(bytes.get(key).unwrap_or_default())
                .map_err(|error| malformed(format_args!("a key is unreadable: {error}")))?;
            // Parsers disagree on which of two values counts, and some ignore case, so a provider
            // could serve another model than the one that was admitted.
            if members.iter().any(|(seen, _)| seen.eq_ignore_ascii_case(&key)) {
                return Err(malformed(format_args!("the key `{key}` is repeated")));
            }
            members.push((key, value));
        }
        let mut body = Self { bytes, members, outline, size, model: SmolStr::default() };
        body.model = model
            .map_or_else(|| body.get::<SmolStr>("model"), |model| Ok(Some(model.into())))?
            .filter(|model| !model.is_empty())
            .ok_or_else(|| Fault::invalid("the request names no `model`"))?;
        Ok(body)
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    /// The client's name for its end user, wherever the format puts it.
    pub fn end_user(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Metadata {
            user_id: Option<String>,
        }
        let named = ["user", "safety_identifier"].iter().find_map(|key| self.get(key).ok()?);
        named.or_else(|| self.get::<Metadata>("metadata").ok()??.user_id)
    }

    pub fn with_model(&self, model: &str) -> Bytes {
        self.splice(model).finish()
    }

    pub(super) fn check_value_count(&self) -> Result<(), Fault> {
        check_size(&self.size, self.bytes.len())
    }

    pub(super) fn values(&self) -> usize {
        self.size.values
    }

    pub(super) fn has_irregular_schema(&self) -> bool {
        self.outline.has_irregular_schema
    }

    pub(super) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The strings of that sort, still escaped. But for kinds, only those of the history count.
    pub(super) fn landmarks(&self, wanted: Landmark) -> impl Iterator<Item = &[u8]> {
        let history = |name| self.span(name).cloned().unwrap_or_default();
        let (messages, input) = (history("messages"), history("input"));
        let counts =
            move |at| wanted == Landmark::Kind || messages.contains(at) || input.contains(at);
        let spans = self.outline.spans(wanted).filter(move |span| counts(&span.start));
        spans.filter_map(|span| self.bytes.get(span.clone()))
    }

    pub(super) fn has(&self, wanted: Landmark) -> bool {
        self.landmarks(wanted).next().is_some()
    }

    /// A member's JSON text, unless it is absent or null.
    pub(super) fn raw(&self, key: &str) -> Option<&[u8]> {
        self.bytes.get(self.span(key)?.clone()).filter(|value| *value != b"null")
    }

    fn span(&self, key: &str) -> Option<&Range<usize>> {
        self.members.iter().find(|(name, _)| name == key).map(|(_, span)| span)
    }

    pub(super) fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>, Fault> {
        self.raw(key)
            .map(serde_json::from_slice)
            .transpose()
            .map_err(|error| Fault::invalid(format!("invalid request: {key}: {error}")))
    }

    /// Reads some members of the top level into a struct, without a pass over the others.
    pub(super) fn read_members<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Fault> {
        let members = self.members.iter().map(|(key, span)| {
            (key.as_str(), Unread(self.bytes.get(span.clone()).unwrap_or_default()))
        });
        serde_path_to_error::deserialize(MapDeserializer::new(members))
            .map_err(|error| Fault::invalid(format!("invalid request: {error}")))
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
        let mut splice = Splice { body: self, changes: Vec::new(), adjusted: Vec::new() };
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
        self.changes.retain(|(name, _)| *name != key);
        if self.body.members.iter().any(|(name, _)| name == key) {
            self.changes.push((key, None));
        }
    }

    /// Notes that the client's `setting` does not reach the model as it was.
    pub fn report(&mut self, setting: &'static str) {
        if !self.adjusted.contains(&setting) {
            self.adjusted.push(setting);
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

/// Holds any JSON object to the limits of a chat request, before it is parsed in full.
pub fn check_object_size(json: &[u8]) -> Result<(), Fault> {
    let scanned = scan::members(json, MAX_MEMBERS, |_| {});
    check_size(&scanned.map_err(|problem| explain(problem, json))?.1, json.len())
}

/// A value takes far more memory once parsed than its few bytes of text.
fn check_size(&Size { values, containers }: &Size, bytes: usize) -> Result<(), Fault> {
    for (count, what, bytes_each, always) in
        [(values, "values", 24, 50_000), (containers, "objects and lists", 64, 20_000)]
    {
        let most = (bytes / bytes_each).clamp(always, MAX_VALUES);
        if count > most {
            return Err(Fault::invalid(format!(
                "the request holds {count} JSON {what}, and one of its size may hold {most}"
            )));
        }
    }
    Ok(())
}

fn explain(problem: ScanError, json: &[u8]) -> Fault {
    match problem {
        ScanError::TooDeep => {
            Fault::invalid(format!("the request body nests deeper than {MAX_DEPTH} levels"))
        }
        ScanError::TooManyMembers => malformed("the object has too many keys"),
        ScanError::NotAnObject => match serde_json::from_slice::<&RawValue>(json) {
            Err(error) => malformed(error),
            Ok(_) => malformed("it must be an object"),
        },
    }
}

fn malformed(reason: impl std::fmt::Display) -> Fault {
    Fault::invalid(format!("invalid JSON in the request body: {reason}"))
}

/// The distance to the quote that closes a JSON string, given the text after its opening quote.
fn string_length(text: &[u8]) -> usize {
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
        self.first_set(json).is_some()
    }

    /// Where the first value that is not null begins.
    pub fn first_set(&self, json: &[u8]) -> Option<usize> {
        self.values(json).find(|value| !value.starts_with(b"null")).map(|it| json.len() - it.len())
    }
}
