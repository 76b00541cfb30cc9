//! A BERT model's settings, WordPiece vocabulary and tensors, as GGUF names them.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use llama_cpp_sys_2 as sys;
use serde::Deserialize;
use serde_json::Value;

use super::gguf::Header;
use super::tensor::{Tensor, floats};

pub const TOKENS: &str = "token_embd.weight";
const CLASSIFIER: &str = "BertForSequenceClassification";
const EMBEDDING_NAMES: [(&str, &str); 4] = [
    ("word_embeddings", "token_embd"),
    ("position_embeddings", "position_embd"),
    ("token_type_embeddings", "token_types"),
    ("LayerNorm", "token_embd_norm"),
];
const LAYER_NAMES: [(&str, &str); 8] = [
    ("attention.self.query", "attn_q"),
    ("attention.self.key", "attn_k"),
    ("attention.self.value", "attn_v"),
    ("attention.output.dense", "attn_output"),
    ("attention.output.LayerNorm", "attn_output_norm"),
    ("intermediate.dense", "ffn_up"),
    ("output.dense", "ffn_down"),
    ("output.LayerNorm", "layer_output_norm"),
];
/// Each with llama.cpp's spelling of its key.
const SPECIAL_TOKENS: [(&str, &str); 5] = [
    ("[CLS]", "bos"),
    ("[SEP]", "seperator"),
    ("[UNK]", "unknown"),
    ("[PAD]", "padding"),
    ("[MASK]", "mask"),
];

#[derive(Deserialize)]
pub struct Settings {
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    max_position_embeddings: u32,
    layer_norm_eps: f32,
    type_vocab_size: u32,
    vocab_size: u32,
    #[serde(default)]
    architectures: Vec<String>,
}

impl Settings {
    pub fn parse(config: Value) -> Result<Self> {
        let is = |key: &str, usual: &str| config[key].as_str().is_none_or(|it| it == usual);
        let scores = |it: &str| {
            it == CLASSIFIER
                && config["id2label"].as_object().is_some_and(|labels| labels.len() == 1)
        };
        ensure!(
            config["architectures"][0].as_str().is_none_or(|it| it == "BertModel" || scores(it)),
            "it is a {}, and only BERT models that embed or rerank can be converted",
            config["architectures"][0]
        );
        ensure!(
            is("hidden_act", "gelu") && is("position_embedding_type", "absolute"),
            "it departs from the usual BERT; look for a GGUF of it with `crabtalk model search`"
        );
        let settings: Self = serde_json::from_value(config)?;
        ensure!(settings.vocab_size <= 1 << 22, "its config.json gives impossible sizes");
        Ok(settings)
    }

    pub fn ranks(&self) -> bool {
        self.architectures.first().is_some_and(|it| it == CLASSIFIER)
    }

    /// `pooling` is the Sentence Transformers file of that name, or null.
    pub fn write(&self, header: &mut Header, tokenizer: &Value, pooling: &Value) -> Result<()> {
        header.set("general.architecture", "bert");
        let pooling =
            match ["cls_token", "mean_tokens"].map(|it| &pooling[format!("pooling_mode_{it}")]) {
                _ if self.ranks() => sys::LLAMA_POOLING_TYPE_RANK,
                [Value::Bool(true), Value::Bool(false)] => sys::LLAMA_POOLING_TYPE_CLS,
                [Value::Bool(false), Value::Bool(true)] | [Value::Null, Value::Null] => {
                    sys::LLAMA_POOLING_TYPE_MEAN
                }
                _ => bail!("it pools its tokens neither by their mean nor by the first"),
            };
        for (key, value) in [
            ("block_count", self.num_hidden_layers),
            ("context_length", self.max_position_embeddings),
            ("embedding_length", self.hidden_size),
            ("feed_forward_length", self.intermediate_size),
            ("attention.head_count", self.num_attention_heads),
            ("pooling_type", pooling.unsigned_abs()),
        ] {
            header.set(&format!("bert.{key}"), value);
        }
        header.set("bert.attention.layer_norm_epsilon", self.layer_norm_eps);
        header.set("bert.attention.causal", false);
        self.write_vocabulary(header, tokenizer)
    }

    fn write_vocabulary(&self, header: &mut Header, tokenizer: &Value) -> Result<()> {
        let ids = HashMap::<String, u32>::deserialize(&tokenizer["model"]["vocab"]).ok();
        let ids = ids.filter(|_| tokenizer["model"]["continuing_subword_prefix"] == "##");
        let ids = ids.context("its tokenizer is not WordPiece; look for a GGUF of it")?;
        let filler = |id| (format!("[PAD{id}]"), sys::LLAMA_TOKEN_TYPE_UNUSED);
        let mut tokens: Vec<_> = (0..self.vocab_size).map(filler).collect();
        for (piece, id) in &ids {
            let row = tokens.get_mut(*id as usize);
            // WordPiece marks the pieces that continue a word; llama.cpp marks those that start one.
            *row.context("its tokenizer has more tokens than the model")? =
                match piece.strip_prefix("##") {
                    _ if SPECIAL_TOKENS.iter().any(|(special, _)| special == piece) => {
                        (piece.clone(), sys::LLAMA_TOKEN_TYPE_CONTROL)
                    }
                    Some(rest) => (rest.to_owned(), sys::LLAMA_TOKEN_TYPE_NORMAL),
                    None => (format!("\u{2581}{piece}"), sys::LLAMA_TOKEN_TYPE_NORMAL),
                };
        }
        if self.ranks() {
            tokens.extend((self.vocab_size..2 * self.vocab_size).map(filler));
            header.set("bert.second_segment_offset", self.vocab_size);
        }
        for (piece, key) in SPECIAL_TOKENS {
            let id = ids.get(piece).with_context(|| format!("its tokenizer lacks {piece}"))?;
            header.set(&format!("tokenizer.ggml.{key}_token_id"), *id);
        }
        header.set("tokenizer.ggml.model", "bert");
        header.set("tokenizer.ggml.token_type_count", self.type_vocab_size);
        for key in ["lowercase", "strip_accents"] {
            if let Some(value) = tokenizer["normalizer"][key].as_bool() {
                header.set(&format!("tokenizer.ggml.normalizer.{key}"), value);
            }
        }
        header.set(
            "tokenizer.ggml.token_type",
            Vec::from_iter(tokens.iter().map(|it| i64::from(it.1) as i32)),
        );
        header.set("tokenizer.ggml.tokens", Vec::from_iter(tokens.iter().map(|it| it.0.as_str())));
        Ok(())
    }

    /// `None` for a tensor that is not used.
    pub fn rename(&self, name: &str) -> Result<Option<String>> {
        let name = name.strip_prefix("bert.").unwrap_or(name);
        match name.rsplit_once('.') {
            Some(("pooler.dense", kind)) => return Ok(self.ranks().then(|| format!("cls.{kind}"))),
            Some(("classifier", kind)) => return Ok(Some(format!("cls.output.{kind}"))),
            Some(("embeddings", "position_ids")) => return Ok(None),
            _ => {}
        }
        let find = |names: &[(&str, &'static str)], part: &str| {
            names.iter().find(|(original, _)| *original == part).map(|(_, renamed)| *renamed)
        };
        let renamed = || {
            let (stem, kind) = name.rsplit_once('.')?;
            if let Some(part) = stem.strip_prefix("embeddings.") {
                return Some(format!("{}.{kind}", find(&EMBEDDING_NAMES, part)?));
            }
            let (layer, part) = stem.strip_prefix("encoder.layer.")?.split_once('.')?;
            Some(format!("blk.{layer}.{}.{kind}", find(&LAYER_NAMES, part)?))
        };
        renamed().map(Some).with_context(|| format!("it has a tensor that BERT does not: {name}"))
    }
}

/// A reranker marks the document's tokens as the second segment, and llama.cpp takes every token for
/// the first. So the table of tokens, which this takes out of `tensors`, gets a second half with the
/// difference added in. Returns its shape and its bytes.
pub fn tokens_of_both_segments(tensors: &mut Vec<Tensor>) -> Result<(Vec<usize>, Vec<u8>)> {
    let place = |name: &str| {
        tensors.iter().position(|it| it.name == name).with_context(|| format!("it lacks {name}"))
    };
    let (segments, at) = (floats(&tensors[place("token_types.weight")?].view), place(TOKENS)?);
    let table = tensors.swap_remove(at).view;
    let (&[rows, width], (first, second)) = (table.shape(), segments.split_at(segments.len() / 2))
    else {
        bail!("its table of tokens has the shape {:?}", table.shape());
    };
    ensure!(first.len() == width, "it does not have two segments");
    let table = floats(&table);
    let differences = first.iter().zip(second).map(|(first, second)| second - first).cycle();
    let shifted = table.iter().zip(differences).map(|(weight, difference)| weight + difference);
    let both = table.iter().copied().chain(shifted);
    Ok((vec![2 * rows, width], both.flat_map(f32::to_le_bytes).collect()))
}
