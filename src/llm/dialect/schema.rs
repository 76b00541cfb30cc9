//! JSON Schemas, reshaped into what providers take.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};

use serde_json::{Map, Value, json};

const FORMATS: &[&str] =
    &["date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"];

const BOUNDS: &[&str] = &[
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
];

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// Anthropic and OpenAI refuse these at the root too.
const NOT_AT_ROOT: [&str; 4] = ["$ref", "enum", "const", "not"];
/// How many references are followed while folding a root. They may form a circle.
const MAX_REFERENCES: usize = 64;
const MAX_ALTERNATIVES: usize = 16;

/// A tool's parameters as every provider takes them: one plain object, whose arrays have `items`.
pub fn parameters(schema: &Value) -> Cow<'_, Value> {
    let is_plain = schema.get("type").is_some_and(|kind| kind == "object")
        && schema.get("properties").is_some_and(Value::is_object)
        && !has_compound_root(schema);
    if is_plain && every(schema, &|node| !lacks_items(node)) {
        return Cow::Borrowed(schema);
    }
    let mut root = schema.as_object().cloned().unwrap_or_default();
    if !is_plain {
        root.retain(|key, _| !COMBINATORS.contains(&&**key) && !NOT_AT_ROOT.contains(&&**key));
        root.insert("type".into(), "object".into());
        Merger::merge(schema, &mut root);
    }
    let mut root = root.into();
    edit_all(&mut root, &|node| {
        if lacks_items(node) {
            node.insert("items".into(), json!({}));
        }
    });
    Cow::Owned(root)
}

pub fn has_compound_root(schema: &Value) -> bool {
    let mut keys = schema.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    keys.any(|key| COMBINATORS.contains(&key) || NOT_AT_ROOT.contains(&key))
}

fn lacks_items(node: &Map<String, Value>) -> bool {
    has_type(node, "array") && !node.contains_key("items")
}

fn has_type(node: &Map<String, Value>, name: &str) -> bool {
    match node.get("type") {
        Some(Value::Array(names)) => names.iter().any(|kind| kind == name),
        kind => kind.is_some_and(|kind| kind == name),
    }
}

/// Gathers the branches of a schema into one object, which accepts whatever they do.
struct Merger<'a> {
    root: &'a Value,
    references_left: usize,
    /// The branches whose properties have been taken. Several may refer to the same one.
    visited: HashSet<*const Value>,
    /// A list of definitions for each property.
    properties: Map<String, Value>,
    /// What each alternative requires, which the one object cannot enforce.
    alternatives: Vec<String>,
}

impl<'a> Merger<'a> {
    /// Writes the properties of `schema` and of its branches into `object`.
    fn merge(schema: &'a Value, object: &mut Map<String, Value>) {
        let mut merger = Self {
            root: schema,
            references_left: MAX_REFERENCES,
            visited: HashSet::new(),
            properties: Map::new(),
            alternatives: Vec::new(),
        };
        let required = merger.add(schema);
        let Self { mut properties, mut alternatives, .. } = merger;
        for definitions in properties.values_mut() {
            let Value::Array(mut list) = definitions.take() else { continue };
            list.dedup();
            *definitions = match list.len() {
                1 => list.remove(0),
                _ => Map::from_iter([("anyOf".into(), list.into())]).into(),
            };
        }
        object.insert("properties".into(), properties.into());
        if !required.is_empty() {
            object.insert("required".into(), json!(required));
        }
        let is_complete = alternatives.len() < MAX_ALTERNATIVES;
        alternatives.dedup();
        if is_complete && alternatives.len() > 1 && !alternatives.contains(&String::new()) {
            describe(object, &format!("give {}", alternatives.join(", or ")));
        }
    }

    /// Returns the properties that `node` requires whichever of its alternatives is taken.
    fn add(&mut self, node: &'a Value) -> BTreeSet<&'a str> {
        let is_new = self.visited.insert(node);
        let own = node.get("properties").and_then(Value::as_object).filter(|_| is_new);
        for (name, schema) in own.into_iter().flatten() {
            if let Value::Array(known) = self.properties.entry(name).or_insert_with(|| json!([])) {
                known.push(schema.clone());
            }
        }
        let list = |key| node.get(key).and_then(Value::as_array).into_iter().flatten();
        let mut required: BTreeSet<_> = list("required").filter_map(Value::as_str).collect();
        for part in self.referenced(node).into_iter().chain(list("allOf")) {
            required.extend(self.add(part));
        }
        for key in ["anyOf", "oneOf"] {
            let mut common: Option<BTreeSet<_>> = None;
            for branch in list(key) {
                let mut names = self.add(branch);
                if is_new && self.alternatives.len() < MAX_ALTERNATIVES {
                    self.alternatives.push(Vec::from_iter(names.iter().copied()).join(" and "));
                }
                names.retain(|name| common.as_ref().is_none_or(|all| all.contains(name)));
                common = Some(names);
            }
            required.extend(common.unwrap_or_default());
        }
        required
    }

    /// Only a whole definition, so that no part of the schema is copied twice.
    fn referenced(&mut self, node: &Value) -> Option<&'a Value> {
        let path = node.get("$ref")?.as_str()?.strip_prefix('#')?;
        self.references_left = self.references_left.checked_sub(1)?;
        self.root.pointer(path).filter(|_| path.matches('/').count() == 2)
    }
}

/// Whether OpenAI's strict mode takes it: every object is closed and requires all of its properties.
pub fn is_strict(schema: &Value) -> bool {
    let is_closed = |node: &Map<String, Value>| {
        let properties = node.get("properties").and_then(Value::as_object).map_or(0, Map::len);
        node.get("required").and_then(Value::as_array).map_or(0, Vec::len) == properties
            && node.get("additionalProperties") == Some(&false.into())
    };
    schema.get("type").is_some_and(|kind| kind == "object")
        && schema.get("anyOf").is_none()
        && every(schema, &|node| {
            !["allOf", "oneOf", "not"].iter().any(|key| node.contains_key(*key))
                && !node.is_empty()
                && (!is_object(node) || is_closed(node))
        })
}

fn is_object(node: &Map<String, Value>) -> bool {
    node.contains_key("properties") || has_type(node, "object")
}

/// Keywords whose value holds schemas by name, and those that hold one schema or a list of them.
const NAMED: [&str; 3] = ["properties", "$defs", "definitions"];
const NESTED: [&str; 6] =
    ["items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf"];

fn every(schema: &Value, holds: &dyn Fn(&Map<String, Value>) -> bool) -> bool {
    match schema {
        Value::Array(list) => list.iter().all(|item| every(item, holds)),
        Value::Object(node) => {
            // A node has few keys, and looking one up would hash it.
            let below = |(key, value): (&String, &Value)| match value {
                Value::Object(named) if NAMED.contains(&key.as_str()) => {
                    named.values().all(|it| every(it, holds))
                }
                _ => !NESTED.contains(&key.as_str()) || every(value, holds),
            };
            holds(node) && node.iter().all(below)
        }
        _ => true,
    }
}

pub fn edit_all(schema: &mut Value, edit: &dyn Fn(&mut Map<String, Value>)) {
    match schema {
        Value::Array(list) => list.iter_mut().for_each(|item| edit_all(item, edit)),
        Value::Object(node) => {
            edit(node);
            for (key, value) in node {
                match value {
                    Value::Object(named) if NAMED.contains(&&**key) => {
                        named.values_mut().for_each(|item| edit_all(item, edit));
                    }
                    nested if NESTED.contains(&&**key) => edit_all(nested, edit),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// Claude wants closed objects and `anyOf`. Bounds that it cannot enforce move into the description,
/// where the model still reads them.
pub fn for_claude(mut schema: Value) -> Value {
    edit_all(&mut schema, &|node| {
        if let Some(choices) = node.shift_remove("oneOf") {
            node.entry("anyOf").or_insert(choices);
        }
        if is_object(node) {
            node.insert("additionalProperties".into(), false.into());
        }
        describe_bounds(node);
    });
    schema
}

fn describe_bounds(node: &mut Map<String, Value>) {
    let mut moved = Vec::new();
    node.retain(|key, value| {
        let unsupported = match key.as_str() {
            "minItems" => value.as_u64().is_none_or(|least| least > 1),
            "format" => value.as_str().is_none_or(|format| !FORMATS.contains(&format)),
            key => BOUNDS.contains(&key),
        };
        if unsupported {
            moved.push(format!("{key}: {value}"));
        }
        !unsupported
    });
    if !moved.is_empty() {
        describe(node, &moved.join(", "));
    }
}

fn describe(node: &mut Map<String, Value>, remark: &str) {
    let before = node.get("description").and_then(Value::as_str).unwrap_or_default();
    let description = format!("{before} ({remark})");
    node.insert("description".into(), description.trim_start().into());
}
