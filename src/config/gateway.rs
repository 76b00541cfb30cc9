//! The `[gateway]` table, and checks on the routing tables.

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Gateway {}

pub(super) fn check(_config: &mut super::Config) -> anyhow::Result<()> {
    Ok(())
}
