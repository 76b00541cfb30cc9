//! The skill tools.
