//! Short ways to write a schema.

use utoipa::openapi::schema::{ArrayBuilder, KnownFormat, OneOfBuilder, SchemaFormat};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

pub type Shape = RefOr<Schema>;

/// A name (with a leading `*` if it is required), a shape and a description.
pub type Field = (&'static str, Shape, &'static str);

pub fn model() -> Field {
    ("*model", string(), "A model or an alias from `/v1/models`.")
}

pub fn counts(names: impl IntoIterator<Item = &'static str>) -> Shape {
    object(names.into_iter().map(|name| (name, integer(), "")))
}

pub fn object(fields: impl IntoIterator<Item = Field>) -> Shape {
    let mut object = ObjectBuilder::new();
    for (name, mut shape, about) in fields {
        let about = (!about.is_empty()).then(|| about.to_owned());
        match &mut shape {
            RefOr::T(Schema::Object(schema)) => schema.description = about,
            RefOr::T(Schema::Array(schema)) => schema.description = about,
            RefOr::T(Schema::OneOf(schema)) => schema.description = about,
            _ => {}
        }
        object = match name.strip_prefix('*') {
            Some(name) => object.property(name, shape).required(name),
            None => object.property(name, shape),
        };
    }
    object.into()
}

fn of(kind: Type) -> Shape {
    ObjectBuilder::new().schema_type(kind).into()
}

pub fn string() -> Shape {
    of(Type::String)
}

pub fn integer() -> Shape {
    of(Type::Integer)
}

pub fn number() -> Shape {
    of(Type::Number)
}

pub fn boolean() -> Shape {
    of(Type::Boolean)
}

pub fn binary() -> Shape {
    let format = SchemaFormat::KnownFormat(KnownFormat::Binary);
    ObjectBuilder::new().schema_type(Type::String).format(Some(format)).into()
}

pub fn one_of(words: &[&str]) -> Shape {
    ObjectBuilder::new().schema_type(Type::String).enum_values(Some(words.iter().copied())).into()
}

pub fn list(item: Shape) -> Shape {
    ArrayBuilder::new().items(item).build().into()
}

pub fn either(one: Shape, other: Shape) -> Shape {
    OneOfBuilder::new().item(one).item(other).into()
}

pub fn text_or_parts() -> Shape {
    either(string(), list(object([])))
}
