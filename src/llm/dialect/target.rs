//! Providers' wire formats, and the model that a request goes to.

use std::sync::Arc;

use crate::config::provider::Rules;

/// A wire format that a provider speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Chat,
    Messages,
    Responses,
    Gemini,
    Converse,
}

/// The model that one attempt goes to, and how it is spoken to.
#[derive(Clone, Debug)]
pub struct Target {
    pub dialect: Dialect,
    pub model: String,
    pub rules: Arc<Rules>,
    /// Whether this model is tried in place of the one that the caller named.
    pub is_fallback: bool,
}

impl Dialect {
    /// Whether it has Claude's words for thinking.
    pub(super) fn is_claudes(self) -> bool {
        matches!(self, Self::Messages | Self::Converse)
    }
}
