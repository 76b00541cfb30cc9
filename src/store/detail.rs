//! What the audit log keeps of a request that did not simply pass through.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_attempts: Vec<FailedAttempt>,
    /// As `x-crabtalk-adjusted` gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adjusted: Option<String>,
    /// Of an agent's call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<PromptChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedAttempt {
    pub provider: SmolStr,
    pub model: SmolStr,
    pub status: u16,
    pub latency_ms: u32,
    pub error: String,
}

/// The first difference from the conversation's previous call. A provider's cache holds up to there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "changed", rename_all = "snake_case")]
pub enum PromptChange {
    /// This process has seen no earlier call.
    First,
    Deployment {
        provider: String,
        model: String,
    },
    Thinking,
    Tool {
        name: String,
    },
    Instructions,
    Project,
    Memory,
    /// Counted from 1, after the system text.
    Message {
        number: usize,
    },
    /// It only grew at its end.
    Nothing {
        idle_seconds: u64,
    },
}
