//! The members that tune a reply, which chats and text completions share.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::chat::{LocalOptions, Request, Sampling};
use crate::llm::dialect::json::TextOr;

#[derive(Deserialize)]
pub struct TuningSpec {
    temperature: Option<f64>,
    top_p: Option<f64>,
    frequency_penalty: Option<f64>,
    presence_penalty: Option<f64>,
    seed: Option<i64>,
    #[serde(default)]
    stop: TextOr<String>,
    // The rest are llama.cpp's and vLLM's.
    top_k: Option<i64>,
    min_p: Option<f64>,
    repeat_penalty: Option<f64>,
    repetition_penalty: Option<f64>,
    repeat_last_n: Option<i32>,
    chat_template_kwargs: Option<Map<String, Value>>,
}

impl From<TuningSpec> for Request {
    fn from(tuning: TuningSpec) -> Self {
        Self {
            sampling: Sampling {
                temperature: tuning.temperature,
                top_p: tuning.top_p,
                top_k: tuning.top_k.and_then(|k| k.try_into().ok()),
                min_p: tuning.min_p,
                frequency_penalty: tuning.frequency_penalty,
                presence_penalty: tuning.presence_penalty,
                seed: tuning.seed,
            },
            stop: tuning.stop.into_list(),
            local: LocalOptions {
                repeat_penalty: tuning.repeat_penalty.or(tuning.repetition_penalty),
                repeat_last_n: tuning.repeat_last_n,
                template_values: tuning.chat_template_kwargs.unwrap_or_default(),
                ..LocalOptions::default()
            },
            ..Self::default()
        }
    }
}
