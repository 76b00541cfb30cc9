//! The Lark rules that hold a value to its schema, in each notation.

use serde_json::{Value, json};

use super::shape::{self, Bounds, Field, Shape};
use super::syntax::{Notation, QUOTE, TAG_END, TAG_START};

/// A property that refers to a definition is compiled with its own copy of them all.
const MAX_REFERENCES: usize = 64;
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// Each method gives an expression, and keeps the rules that the expression names.
#[derive(Default)]
pub struct Rules(Vec<String>);

impl Rules {
    pub fn grammar(self, start: &str) -> String {
        format!("start: {start}\n{}", self.0.concat())
    }

    pub fn rule(&mut self, body: String) -> String {
        self.define("rule", body)
    }

    fn define(&mut self, kind: &str, body: String) -> String {
        let name = format!("{kind}_{}", self.0.len());
        self.0.push(format!("{name}: {body}\n"));
        name
    }

    pub fn json(&mut self, schema: Value) -> String {
        let mut schema = match schema {
            Value::Object(fields) => Value::Object(fields),
            other => json!({ "allOf": [other] }),
        };
        // Unbounded white space is a trap that small models never leave.
        schema["x-guidance"] = json!({
            "whitespace_flexible": false,
            "item_separator": r",( |\n[ \t]{0,16})?",
            "key_separator": ": ?",
            "lenient": true,
            "coerce_one_of": true,
        });
        self.rule(format!("%json {schema}"))
    }

    /// What a notation cannot spell is written as JSON, so the schema holds in every case.
    pub fn arguments(&mut self, notation: Notation, schema: &Value) -> String {
        match (notation, shape::fields(schema).filter(|_| is_separable(schema))) {
            (Notation::Tags, Some(fields)) => {
                let tags = fields.iter().map(|field| self.tag(field, schema));
                tags.collect::<Vec<_>>().join(" ")
            }
            (Notation::Bare, Some(fields)) => self.bare_record(fields, schema),
            _ => self.json(closed_object(schema)),
        }
    }

    fn tag(&mut self, field: &Field, root: &Value) -> String {
        let value = self.raw(&Shape::of(field.schema)).unwrap_or_else(|| {
            format!("{} {}", self.json(with_definitions(field.schema, root)), quote(TAG_END))
        });
        let start = quote(&format!("{TAG_START}{}>\n", field.name));
        format!("({start} {value} {}){}", quote("\n"), if field.required { "" } else { "?" })
    }

    /// A value that stands in its tag as plain text, with the tag's end.
    fn raw(&mut self, shape: &Shape) -> Option<String> {
        Some(match shape {
            Shape::Text(length) => self.text("", *length, TAG_END),
            Shape::Anything => self.text("", Bounds::default(), TAG_END),
            Shape::Choice(words) => choice("", words, TAG_END),
            Shape::OrNull(shape) => {
                format!("({} | {})", self.raw(shape)?, choice("", &["null", "None"], TAG_END))
            }
            _ => return None,
        })
    }

    fn bare(&mut self, schema: &Value, root: &Value) -> String {
        let spelt = self.bare_shape(Shape::of(schema), root);
        spelt.unwrap_or_else(|| self.json(with_definitions(schema, root)))
    }

    fn bare_shape(&mut self, shape: Shape, root: &Value) -> Option<String> {
        Some(match shape {
            Shape::Text(length) => self.text(QUOTE, length, QUOTE),
            Shape::Choice(words) => choice(QUOTE, &words, QUOTE),
            Shape::List(items, Bounds { least, most }) => {
                let item = self.bare(items, root);
                let item = self.rule(item);
                let more = Bounds { least: least.saturating_sub(1), most: most.map(|n| n - 1) };
                let more = match more.most {
                    Some(0) => String::new(),
                    _ => format!(r#"("," {item}){}"#, repeats(more)),
                };
                let optional = if least == 0 { "?" } else { "" };
                format!(r#""[" ({item} {more}){optional} "]""#)
            }
            Shape::Record(fields) => self.bare_record(fields, root),
            Shape::OrNull(shape) => format!(r#"({} | "null")"#, self.bare_shape(*shape, root)?),
            Shape::Anything => {
                let text = self.text(QUOTE, Bounds::default(), QUOTE);
                format!("({text} | {})", self.json(json!({})))
            }
            Shape::Json => return None,
        })
    }

    /// Gemma is shown properties in alphabetical order, and writes them so.
    fn bare_record(&mut self, mut fields: Vec<Field>, root: &Value) -> String {
        fields.sort_by_cached_key(|field| field.name.to_lowercase());
        // The properties from one on: as the first that are written, and as following others.
        let (mut first, mut following) = (quote(""), quote(""));
        for Field { name, schema, required } in fields.into_iter().rev() {
            let value = self.bare(schema, root);
            let field = self.rule(format!("{} {value}", quote(&format!("{name}:"))));
            let (skipped, optional) =
                if required { (String::new(), "") } else { (format!(" | {first}"), "?") };
            first = self.rule(format!("{field} {following}{skipped}"));
            following = self.rule(format!(r#"("," {field}){optional} {following}"#));
        }
        format!(r#""{{" {first} "}}""#)
    }

    /// Any text between two marks, as one terminal that ends at the first `end`.
    fn text(&mut self, start: &str, length: Bounds, end: &str) -> String {
        let (start, length, end) = (quote(start), repeats(length), quote(end));
        let inside = format!("/(?s:.){length}/ & ~(/(?s:.)*/ {end} /(?s:.)*/)");
        self.define("TEXT", format!("{start} ({inside}) {end}"))
    }
}

pub fn quote(text: &str) -> String {
    Value::from(text).to_string()
}

fn choice(start: &str, words: &[&str], end: &str) -> String {
    let words: Vec<String> = words.iter().map(|word| quote(&[start, word, end].concat())).collect();
    format!("({})", words.join(" | "))
}

fn repeats(Bounds { least, most }: Bounds) -> String {
    format!("{{{least},{}}}", most.map(|most| most.to_string()).unwrap_or_default())
}

/// Arguments are an object.
fn closed_object(schema: &Value) -> Value {
    let mut schema = schema.as_object().cloned().unwrap_or_default();
    schema.insert("type".into(), "object".into());
    closed(schema.into())
}

/// Where a schema lists all the properties that it needs, a model invents no others.
pub fn closed(mut schema: Value) -> Value {
    let mut required =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let lists_all = schema["properties"]
        .as_object()
        .is_some_and(|listed| required.all(|name| listed.contains_key(name)));
    let has_more = ["allOf", "anyOf", "oneOf", "$ref", "minProperties", "additionalProperties"];
    if lists_all && has_more.iter().all(|key| schema.get(key).is_none()) {
        schema["additionalProperties"] = false.into();
    }
    schema
}

fn references(schema: &Value) -> Vec<&str> {
    match schema {
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(fields) => {
            let own = fields.get("$ref").and_then(Value::as_str);
            own.into_iter().chain(fields.values().flat_map(references)).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether each part of the schema means the same on its own, given the definitions.
fn is_separable(schema: &Value) -> bool {
    let references = references(schema);
    let is_definition =
        |target: &&str| DEFINITIONS.iter().any(|key| target.starts_with(&format!("#/{key}/")));
    references.len() <= MAX_REFERENCES && references.iter().all(is_definition)
}

fn with_definitions(part: &Value, root: &Value) -> Value {
    if references(part).is_empty() {
        return part.clone();
    }
    let definitions = DEFINITIONS.into_iter().filter_map(|key| Some((key, root.get(key)?.clone())));
    definitions.chain([("allOf", json!([part]))]).collect()
}
