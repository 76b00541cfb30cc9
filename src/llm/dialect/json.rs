//! Writing JSON straight into a buffer, and the reading habits that all dialects share.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use bytes::Bytes;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{IgnoredAny, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::scan;
use crate::chat::Fault;

/// An object being written. Dropping it closes it, so nesting follows Rust's scopes.
pub struct Object<'a> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

/// An array being written. Dropping it closes it.
pub struct Array<'a> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

pub fn document(fill: impl FnOnce(&mut Object)) -> Bytes {
    let mut out = Vec::with_capacity(1024);
    fill(&mut Object::new(&mut out));
    out.into()
}

pub fn write(out: &mut Vec<u8>, value: impl Serialize) {
    serde_json::to_writer(out, &value).expect("strings, numbers and JSON values always serialise");
}

pub fn raw(value: &Value) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("JSON values always serialise")
}

/// As [`write`], but several times faster on prose: serde_json looks at each byte by itself.
fn write_text(out: &mut Vec<u8>, text: &str) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        let plain;
        (plain, rest) = rest.split_at(scan::plain_length(rest));
        out.extend_from_slice(plain);
        match rest.split_off_first() {
            Some(b'\n') => out.extend_from_slice(br"\n"),
            Some(b'\r') => out.extend_from_slice(br"\r"),
            Some(b'\t') => out.extend_from_slice(br"\t"),
            Some(&mark @ (b'"' | b'\\')) => out.extend([b'\\', mark]),
            Some(&control @ ..0x20) => out.extend(format!(r"\u{control:04x}").bytes()),
            other => out.extend(other),
        }
    }
    out.push(b'"');
}

impl<'a> Object<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self { out, empty: true }
    }

    fn key(&mut self, key: &'static str) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        self.out.push(b'"');
        self.out.extend_from_slice(key.as_bytes());
        self.out.extend_from_slice(b"\":");
        self.out
    }

    pub fn put(&mut self, key: &'static str, value: impl Serialize) -> &mut Self {
        write(self.key(key), value);
        self
    }

    /// For a string that may be long.
    pub fn text(&mut self, key: &'static str, text: &str) -> &mut Self {
        write_text(self.key(key), text);
        self
    }

    pub fn maybe(&mut self, key: &'static str, value: Option<impl Serialize>) -> &mut Self {
        match value {
            Some(value) => self.put(key, value),
            None => self,
        }
    }

    /// Adds a value that is already valid JSON.
    pub fn raw(&mut self, key: &'static str, json: impl AsRef<[u8]>) -> &mut Self {
        self.key(key).extend_from_slice(json.as_ref());
        self
    }

    pub fn object(&mut self, key: &'static str) -> Object<'_> {
        Object::new(self.key(key))
    }

    pub fn array(&mut self, key: &'static str) -> Array<'_> {
        let out = self.key(key);
        out.push(b'[');
        Array { out, empty: true }
    }
}

impl Array<'_> {
    fn next(&mut self) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        self.out
    }

    pub fn push(&mut self, value: impl Serialize) {
        write(self.next(), value);
    }

    pub fn object(&mut self) -> Object<'_> {
        Object::new(self.next())
    }
}

impl Drop for Object<'_> {
    fn drop(&mut self) {
        self.out.push(b'}');
    }
}

impl Drop for Array<'_> {
    fn drop(&mut self) {
        self.out.push(b']');
    }
}

/// Reads a client's request. Only a failure pays for a second pass, which finds the field at fault.
pub fn read_request<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Fault> {
    serde_json::from_slice(body).map_err(|error| {
        let mut again = serde_json::Deserializer::from_slice(body);
        match serde_path_to_error::deserialize::<_, T>(&mut again) {
            Err(located) => Fault::invalid(format!("invalid request: {located}")),
            Ok(_) => Fault::invalid(format!("invalid request: {error}")),
        }
    })
}

/// Reads a provider's reply, or one event of it.
pub fn read_reply<'a, T: Deserialize<'a>>(data: &'a [u8]) -> Result<T, Fault> {
    // One check of the whole is much faster than serde_json's check of each string.
    let text = simdutf8::basic::from_utf8(data).map_err(unreadable)?;
    serde_json::from_str(text).map_err(unreadable)
}

pub fn unreadable(cause: impl fmt::Display) -> Fault {
    Fault::upstream(format!("the provider's reply is unreadable: {cause}"))
}

/// Tool arguments as a JSON object. What a model wrote that is not one is kept inside one.
pub fn arguments_object(text: &str) -> Cow<'_, str> {
    match text.trim() {
        "" => "{}".into(),
        trimmed if trimmed.starts_with('{') && is_valid(trimmed) => trimmed.into(),
        _ => serde_json::json!({ "invalid_arguments": text }).to_string().into(),
    }
}

/// Arguments as text, whether they came as a string or as the object itself.
pub fn argument_text(arguments: Option<serde_json::Value>) -> String {
    match arguments {
        Some(serde_json::Value::String(text)) => text,
        other => other.map(|object| object.to_string()).unwrap_or_default(),
    }
}

pub fn is_valid(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// A field that holds either a string or a list. Unlike an untagged enum it buffers nothing and
/// reports the error inside the list.
pub enum TextOr<T> {
    Text(String),
    List(Vec<T>),
}

impl TextOr<String> {
    pub fn into_list(self) -> Vec<String> {
        match self {
            Self::Text(one) => vec![one],
            Self::List(several) => several,
        }
    }
}

impl<T> Default for TextOr<T> {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = TextOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string or a list")
            }

            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(TextOr::default())
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list)).map(TextOr::List)
            }
        }

        deserializer.deserialize_any(Either(PhantomData))
    }
}

/// A list of objects, for which one object may stand.
pub struct OneOr<T>(pub Vec<T>);

impl<T> Default for OneOr<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object or a list")
            }

            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(Vec::new())
            }

            fn visit_map<A: MapAccess<'de>>(self, one: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(one)).map(|one| vec![one])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }
        }

        deserializer.deserialize_any(Either(PhantomData)).map(Self)
    }
}

/// A value that is known to be valid JSON, so that skipping it costs nothing.
pub struct Unread<'a>(pub &'a [u8]);

impl<'de> Deserializer<'de> for Unread<'de> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        serde_json::Deserializer::from_slice(self.0).deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        serde_json::Deserializer::from_slice(self.0).deserialize_option(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}

impl<'de> IntoDeserializer<'de, serde_json::Error> for Unread<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_character_is_written_so_that_it_reads_back_wherever_it_falls() {
        for (character, before) in
            ('\0'..='\u{80}').chain(['蟹']).flat_map(|it| (0..34).map(move |n| (it, n)))
        {
            let (text, mut out) = (
                format!("{}{character}{}", "x".repeat(before), "y".repeat(before / 2)),
                Vec::new(),
            );
            write_text(&mut out, &text);
            assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
        }
    }
}
