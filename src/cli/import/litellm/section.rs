//! A mapping of the YAML file, from which settings are taken as they are understood.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, Options};

const MAX_INCLUDES: usize = 100;

/// A setting with a value of an unexpected type is not taken, and so is listed with the rest.
#[derive(Clone, Default)]
pub struct Section {
    /// Where it is in the file, such as `model_list[2].litellm_params`.
    pub path: String,
    values: Map<String, Value>,
}

impl Section {
    /// An included file adds to the lists at the top, and replaces anything else, as in LiteLLM.
    pub fn read(file: &Path) -> Result<Self> {
        let mut root = Self { path: String::new(), values: parse(file)? };
        let mut waiting: Vec<_> = root.includes(file).rev().collect();
        for count in 0.. {
            let Some(file) = waiting.pop() else { break };
            ensure!(
                count < MAX_INCLUDES,
                "`include` goes past {MAX_INCLUDES} files, or in a circle"
            );
            let mut included = Self { path: String::new(), values: parse(&file)? };
            waiting.extend(included.includes(&file).rev());
            for (name, value) in included.values {
                match (root.values.entry(name).or_insert(Value::Null), value) {
                    (Value::Array(list), Value::Array(more)) => list.extend(more),
                    (old, new) => *old = new,
                }
            }
        }
        Ok(root)
    }

    fn includes(
        &mut self,
        file: &Path,
    ) -> impl DoubleEndedIterator<Item = std::path::PathBuf> + use<> {
        let folder = file.with_file_name("");
        self.texts("include").into_iter().map(move |name| folder.join(name))
    }

    pub fn place(&self, name: &str) -> String {
        if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) }
    }

    fn has(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|value| !value.is_null())
    }

    /// Takes a setting if `read` accepts its value.
    pub fn take<T>(&mut self, name: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        let taken = read(self.values.get(name)?)?;
        self.values.shift_remove(name);
        Some(taken)
    }

    /// Moves these settings into a section of their own.
    pub fn split_off(&mut self, names: &[&str]) -> Self {
        let values =
            names.iter().filter_map(|name| self.values.shift_remove_entry(*name)).collect();
        Self { path: self.path.clone(), values }
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.take(name, text)
    }

    pub fn number(&mut self, name: &str) -> Option<f64> {
        let read = |value: &Value| value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        self.take(name, |value| {
            read(value).filter(|number: &f64| number.is_finite() && *number >= 0.0)
        })
    }

    pub fn flag(&mut self, name: &str) -> bool {
        let read =
            |value: &Value| value.as_bool().or_else(|| value.as_str()?.to_lowercase().parse().ok());
        self.take(name, read).unwrap_or(false)
    }

    /// A list of texts, or a single one.
    pub fn texts(&mut self, name: &str) -> Vec<String> {
        let read = |value: &Value| match value {
            Value::Array(list) => list.iter().map(text).collect(),
            single => text(single).map(|text| vec![text]),
        };
        self.take(name, read).unwrap_or_default()
    }

    pub fn section(&mut self, name: &str) -> Self {
        let values = self.take(name, |value| value.as_object().cloned()).unwrap_or_default();
        Self { path: self.place(name), values }
    }

    /// A list of mappings.
    pub fn list(&mut self, name: &str) -> Vec<Self> {
        let read = |value: &Value| {
            let items = value.as_array()?.iter().map(|item| match item {
                Value::Object(values) => values.clone(),
                other => Map::from_iter([("value".to_owned(), other.clone())]),
            });
            Some(items.collect::<Vec<_>>())
        };
        let items = self.take(name, read).unwrap_or_default().into_iter().enumerate();
        items
            .map(|(at, values)| Self { path: format!("{}[{at}]", self.place(name)), values })
            .collect()
    }

    /// Adds the settings of `other` that this lacks.
    pub fn fill_from(&mut self, other: &Self) {
        for (name, value) in &other.values {
            self.values.entry(name).or_insert_with(|| value.clone());
        }
    }

    /// The settings that are still here.
    pub fn names(&self) -> Vec<String> {
        self.values.keys().filter(|name| self.has(name)).cloned().collect()
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        // A fraction is not what was typed: `4.10` and `0189` would become `4.1` and `189.0`.
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

fn parse(file: &Path) -> Result<Map<String, Value>> {
    let name = file.display();
    let text = crate::paths::read_text(file).with_context(|| format!("cannot read {name}"))?;
    let mut options = Options::default();
    // As PyYAML reads it.
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    // A quoted line may hold a key.
    options.with_snippet = false;
    match serde_saphyr::from_str_with_options(&text, options) {
        Ok(Value::Object(values)) => Ok(values),
        Ok(_) => bail!("{name} is not a LiteLLM config: it has no `model_list:` at its top"),
        Err(error) => bail!("{name} is not valid YAML: {error}"),
    }
}
