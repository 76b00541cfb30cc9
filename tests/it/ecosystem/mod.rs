//! The ecosystem tests.
