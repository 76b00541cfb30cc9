//! The agent tests.
