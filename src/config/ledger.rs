//! Keys, prices, extensions and storage.

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Key {
    pub key: super::Secret,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Price {}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Extensions {}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Storage {}

pub(super) fn check(_config: &mut super::Config) -> anyhow::Result<()> {
    Ok(())
}
