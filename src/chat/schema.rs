//! A tool's JSON Schema, shared by every request that offers the tool.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Clone, Debug, Default)]
pub struct Schema(Arc<(Value, OnceLock<Box<RawValue>>)>);

impl Schema {
    /// The text that providers are sent, which `write` makes the first time.
    pub fn sent_as(&self, write: impl FnOnce() -> Box<RawValue>) -> &RawValue {
        self.0.1.get_or_init(write)
    }
}

impl From<Value> for Schema {
    fn from(value: Value) -> Self {
        Self(Arc::new((value, OnceLock::new())))
    }
}

impl Deref for Schema {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0.0
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || **self == **other
    }
}
