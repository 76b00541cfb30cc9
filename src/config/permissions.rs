//! The `[permissions]` and `[tools]` tables.

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Permissions {}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Tools {}
