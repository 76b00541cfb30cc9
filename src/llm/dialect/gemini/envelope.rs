//! The `thoughtSignature` that we put on a call. It holds the reasoning that led to the call, as
//! Google's own does, since clients drop thoughts from their history and keep only signatures.

use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::chat::{Block, Content};
use crate::llm::dialect::check_object_size;
use crate::llm::dialect::origin::LABEL;

/// [`LABEL`] in base64, in either alphabet.
const ENCODED_LABEL: &str = "Y3JhYnRhbGtfb3JpZ2lu";

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    /// The model that made the call. Only it is shown these signatures.
    pub model: String,
    pub reasoning: Vec<Reasoning>,
    pub signature: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reasoning {
    Text(String, Option<String>),
    Redacted(String),
}

impl Envelope {
    /// SDKs decode a signature, so it must be base64.
    pub fn seal(&self) -> String {
        BASE64_STANDARD.encode(format!("{LABEL}{}", serde_json::json!(self)))
    }

    /// `None` for a provider's own signature.
    pub fn open(signature: &str) -> Option<Self> {
        let json = BASE64_STANDARD.decode(signature.strip_prefix(ENCODED_LABEL)?).ok()?;
        check_object_size(&json).ok()?;
        serde_json::from_slice(&json).ok()
    }
}

pub fn has_envelope(body: &[u8]) -> bool {
    memchr::memmem::find(body, ENCODED_LABEL.as_bytes()).is_some()
}

impl From<Reasoning> for Block {
    fn from(reasoning: Reasoning) -> Self {
        match reasoning {
            Reasoning::Text(text, signature) => {
                Self { signature, ..Content::Thinking(text).into() }
            }
            Reasoning::Redacted(data) => Content::RedactedThinking(data).into(),
        }
    }
}
