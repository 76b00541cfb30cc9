//! Tests of the dialects together.
