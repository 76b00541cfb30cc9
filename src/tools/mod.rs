//! The tools module.

pub mod mcp;
pub mod memory;
pub mod skill;
