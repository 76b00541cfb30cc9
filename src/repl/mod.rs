//! The repl module.
