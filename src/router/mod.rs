//! The router module.
