//! A model's `tokenizer.json` and chat template, as fields of a GGUF header.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use llama_cpp_sys_2 as sys;
use serde::Deserialize;
use serde_json::Value;

use super::gguf::Header;
use super::settings::Settings;

#[derive(Deserialize)]
pub struct Tokenizer {
    model: Bpe,
    #[serde(default)]
    added_tokens: Vec<Added>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
}

#[derive(Deserialize)]
struct Bpe {
    vocab: HashMap<String, u32>,
    /// Each is `"a b"` or `["a", "b"]`.
    merges: Vec<Value>,
    /// Set in a tokenizer that came from SentencePiece.
    #[serde(default)]
    byte_fallback: bool,
    unk_token: Option<String>,
}

#[derive(Deserialize)]
struct Added {
    id: u32,
    content: String,
    special: bool,
}

impl Tokenizer {
    /// `options` is `tokenizer_config.json`, and `template` the template file, if there is one.
    pub fn write(
        &self,
        header: &mut Header,
        settings: &Settings,
        options: &Value,
        template: Option<&str>,
    ) -> Result<()> {
        let tokens = self.tokens(settings.vocab_size)?;
        let texts: Vec<&str> = tokens.iter().map(|(text, _)| text.as_str()).collect();
        if self.model.byte_fallback {
            header.set("tokenizer.ggml.model", "llama");
            // SentencePiece numbers its pieces in the order in which they merge.
            header.set(
                "tokenizer.ggml.scores",
                (0..texts.len()).map(|id| -(id as f32)).collect::<Vec<_>>(),
            );
            let prefixes = self.normalizer.to_string().contains("Prepend")
                || self.pre_tokenizer["prepend_scheme"]
                    .as_str()
                    .is_some_and(|when| when != "never");
            header.set("tokenizer.ggml.add_space_prefix", prefixes);
        } else {
            let pair = |merge: &Value| match merge {
                Value::String(pair) => Some(pair.clone()),
                parts => Some(format!("{} {}", parts[0].as_str()?, parts[1].as_str()?)),
            };
            let merges: Option<Vec<String>> = self.model.merges.iter().map(pair).collect();
            let merges = merges.context("tokenizer.json has a merge that is not a pair")?;
            header.set("tokenizer.ggml.model", "gpt2");
            header.set("tokenizer.ggml.pre", self.word_splitter()?);
            header.set(
                "tokenizer.ggml.merges",
                merges.iter().map(String::as_str).collect::<Vec<_>>(),
            );
        }

        let id_of = |key: &str| {
            let text = options[key].as_str().or(options[key]["content"].as_str())?;
            texts.iter().position(|token| *token == text).map(|id| id as u32)
        };
        let listed_end = settings.eos_token_id.as_u64().or(settings.eos_token_id[0].as_u64());
        let end = id_of("eos_token").or(listed_end.and_then(|id| id.try_into().ok()));
        header.set("tokenizer.ggml.eos_token_id", end.context("it names no token that ends text")?);
        let start = id_of("bos_token").or(settings.bos_token_id);
        let adds_start = options["add_bos_token"]
            .as_bool()
            .unwrap_or_else(|| self.post_processor.to_string().contains("SpecialToken"));
        header.set("tokenizer.ggml.add_bos_token", adds_start && start.is_some());
        if let Some(start) = start {
            header.set("tokenizer.ggml.bos_token_id", start);
        }
        let listed = &options["chat_template"];
        if let Some(template) = template.or(listed.as_str()).or(listed[0]["template"].as_str()) {
            header.set("tokenizer.chat_template", template);
        }
        header.set(
            "tokenizer.ggml.token_type",
            tokens.iter().map(|(_, kind)| i64::from(*kind) as i32).collect::<Vec<_>>(),
        );
        header.set("tokenizer.ggml.tokens", texts);
        Ok(())
    }

    /// Every row of the embedding table needs a token, so rows that have none get a filler.
    fn tokens(&self, rows: u32) -> Result<Vec<(String, sys::llama_token_type)>> {
        let filler = |id| (format!("[PAD{id}]"), sys::LLAMA_TOKEN_TYPE_UNUSED);
        let mut tokens: Vec<_> = (0..rows).map(filler).collect();
        let learnt = self.model.vocab.iter().map(|(text, id)| {
            let byte = self.model.byte_fallback && text.len() == 6 && text.starts_with("<0x");
            (
                *id,
                text,
                if byte { sys::LLAMA_TOKEN_TYPE_BYTE } else { sys::LLAMA_TOKEN_TYPE_NORMAL },
            )
        });
        let added = self.added_tokens.iter().map(|Added { id, content, special }| {
            let kind = match special {
                _ if self.model.unk_token.as_ref() == Some(content) => {
                    sys::LLAMA_TOKEN_TYPE_UNKNOWN
                }
                true => sys::LLAMA_TOKEN_TYPE_CONTROL,
                false => sys::LLAMA_TOKEN_TYPE_USER_DEFINED,
            };
            (*id, content, kind)
        });
        for (id, text, kind) in learnt.chain(added) {
            let row = tokens
                .get_mut(id as usize)
                .context("its tokenizer has more tokens than the model")?;
            *row = (text.clone(), kind);
        }
        Ok(tokens)
    }

    /// llama.cpp's name for the way in which text is cut into words before merging.
    fn word_splitter(&self) -> Result<&'static str> {
        let steps = self.pre_tokenizer.to_string();
        ensure!(steps.contains("ByteLevel"), "its tokenizer is not byte-level BPE");
        Ok(match steps.matches("\"Split\"").count() {
            0 if steps.contains("\"individual_digits\":true") => "smollm",
            0 => "gpt-2",
            1 if steps.contains(r"\\p{Lu}") && !steps.contains("{1,3}") => "tekken",
            1 if steps.contains(r"\\p{L}+|\\p{N}{1,3}|") => "llama-bpe",
            1 if steps.contains(r"\\p{L}+|\\p{N}|") => "qwen2",
            _ => bail!("its tokenizer splits words in an unknown way; look for a GGUF of it"),
        })
    }
}
