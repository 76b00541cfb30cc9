//! What a model is and can do, as far as its file tells without being loaded.

use anyhow::Result;
use serde_json::{Map, Value};

use super::Pulled;
use crate::llm::local::header::Header;

/// GGUF's numbers for `general.file_type`, from 0. A dash is one that is out of use.
const FILE_TYPES: &str = "F32 F16 Q4_0 Q4_1 - - - Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S \
    Q4_K_M Q5_K_S Q5_K_M Q6_K IQ2_XXS IQ2_XS Q2_K_S IQ3_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ3_M IQ2_S \
    IQ2_M IQ4_XS IQ1_M BF16 - - - TQ1_0 TQ2_0 MXFP4";
const POOLS_BY_RANK: u64 = 4;

#[derive(Clone, Debug)]
pub struct Details {
    pub architecture: String,
    /// Of the first part, if the model is split.
    pub parameters: u64,
    pub quantization: String,
    /// What it was trained for.
    pub context_window: Option<u32>,
    pub template: Option<String>,
    pub abilities: Abilities,
    /// The file's settings, with null for each list.
    pub metadata: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    pub chat: bool,
    pub tools: bool,
    pub thinking: bool,
    pub vision: bool,
    pub embedding: bool,
    pub rerank: bool,
    pub infill: bool,
}

impl Pulled {
    /// Reads the start of the file.
    pub fn details(&self) -> Result<Details> {
        let Header { fields, parameters, fills_gaps } = Header::read(&self.path)?;
        let text = |key: &str| fields.get(key)?.as_str().map(str::to_owned);
        let architecture = text("general.architecture").unwrap_or_default();
        let setting = |key: &str| fields.get(&format!("{architecture}.{key}"));
        let pooling = setting("pooling_type").and_then(Value::as_u64).unwrap_or(0);
        let chat = pooling == 0 && setting("attention.causal") != Some(&Value::Bool(false));
        let template = text("tokenizer.chat_template");
        let marks = ["</think>", "[/THINK]", "<channel|>", "<|channel|>"];
        let infill_keys = ["tokenizer.ggml.fim_suf_token_id", "tokenizer.ggml.suffix_token_id"];
        let abilities = Abilities {
            chat,
            // A template without tools gets the built-in format.
            tools: chat,
            thinking: template.as_ref().is_some_and(|it| marks.iter().any(|m| it.contains(m))),
            vision: self.projector.is_some(),
            embedding: !chat && pooling != POOLS_BY_RANK,
            rerank: pooling == POOLS_BY_RANK,
            infill: fills_gaps || infill_keys.iter().any(|key| fields.contains_key(*key)),
        };
        let file_type = fields.get("general.file_type").and_then(Value::as_u64);
        let quantization = file_type.and_then(|at| FILE_TYPES.split(' ').nth(at as usize));
        let context_window =
            setting("context_length").and_then(Value::as_u64).and_then(|n| n.try_into().ok());
        Ok(Details {
            quantization: quantization.filter(|it| *it != "-").unwrap_or("unknown").to_owned(),
            architecture,
            parameters,
            context_window,
            template,
            abilities,
            metadata: fields,
        })
    }
}
