//! The knowledge tests.
