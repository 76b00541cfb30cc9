//! The local tests.
