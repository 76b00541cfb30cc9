//! The router module.

pub mod ledger;
