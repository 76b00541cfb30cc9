//! The terminal tests.
