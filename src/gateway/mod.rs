//! The gateway module.
