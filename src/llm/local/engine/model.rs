//! A model's weights and vocabulary, shared by its engine and by the threads that prepare requests.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::params::{KvCacheType, LlamaContextParams};
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token_type::LlamaTokenAttr;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use super::backend::{backend, explain};
use super::vision::{MAX_PICTURE_TOKENS, Vision};
use super::{ContextPlan, ModelFile, cpu};
use crate::config::local::KvCache;
use crate::llm::local::prompt::{Guard, Template};

pub struct Model {
    /// It refers to `llama`, so it is dropped first.
    pub vision: Option<Vision>,
    pub llama: LlamaModel,
    pub plan: ContextPlan,
    pub threads: u32,
    pub template: Template,
    pub guard: Guard,
    /// Control tokens that the answer's parser needs to see as text.
    markers: HashSet<LlamaToken>,
    grammars: OnceLock<Result<ParserFactory, String>>,
}

impl Model {
    pub fn load(file: &ModelFile, plan: ContextPlan) -> Result<Self> {
        let (backend, path) = (backend()?, &file.weights.path);
        let threads = plan.threads.unwrap_or_else(cpu::free_cores);
        // The binding panics on a missing file in a debug build.
        std::fs::metadata(path)?;
        let mut params = LlamaModelParams::default().with_n_gpu_layers(plan.gpu_layers);
        if plan.gpu_layers == 0 {
            // Otherwise it takes video memory for its scratch space, and fails if there is none.
            params = params.with_devices(&[])?;
        }
        let llama = LlamaModel::load_from_file(backend, path, &params).map_err(explain)?;
        let load = |path| Vision::load(path, &llama, threads, plan.gpu_layers > 0);
        let vision = file.projector.as_ref().map(|it| load(&it.path)).transpose()?;
        let vocab = llama.vocab();
        let spelling = |token: LlamaToken| match token.0 {
            ..0 => String::new(),
            _ => String::from_utf8_lossy(&vocab.token_to_piece(token, true, None)).into_owned(),
        };
        let source = llama.meta_val_str("tokenizer.chat_template").ok();
        let for_tools = llama.meta_val_str("tokenizer.chat_template.tool_use").ok();
        let (bos, eos) = (spelling(vocab.bos()), spelling(vocab.eos()));
        let template =
            Template::new(source.as_deref(), for_tools.as_deref(), &bos, &eos, llama.n_params())?
                .with_vision(vision.is_some());

        let (mut guarded, mut markers) = (Vec::new(), HashSet::new());
        for token in vocab.tokens() {
            let kind = vocab.attr(token);
            if kind.intersects(LlamaTokenAttr::Control | LlamaTokenAttr::Unknown) {
                let text = spelling(token);
                if template.is_marker(&text) {
                    markers.insert(token);
                }
                guarded.push(text);
            } else if kind.contains(LlamaTokenAttr::UserDefined) {
                // Most of these are ordinary words; those that the template writes are structure.
                let text = spelling(token);
                if text.starts_with(['<', '['])
                    && source.iter().chain(&for_tools).any(|source| source.contains(&text))
                {
                    guarded.push(text);
                }
            }
        }
        let tokenizer = tokenizer_name(&llama);
        let guard = Guard::new(guarded, matches!(&*tokenizer, "gpt2" | "hybriddna" | "whitespace"));
        Ok(Self {
            vision,
            llama,
            plan,
            threads,
            template,
            guard,
            markers,
            grammars: OnceLock::new(),
        })
    }

    /// For writing text, with a KV cache of `cells` tokens.
    pub fn context(&self, cells: usize) -> Result<LlamaContext<'_>> {
        let reads_at_once = self.vision.as_ref().is_some_and(|vision| vision.reads_at_once);
        let step = if reads_at_once { MAX_PICTURE_TOKENS } else { self.plan.step() as u32 };
        let numbers = match self.plan.kv_cache {
            KvCache::F16 => KvCacheType::F16,
            KvCache::Q8_0 => KvCacheType::Q8_0,
            KvCache::Q4_0 => KvCacheType::Q4_0,
        };
        let params = LlamaContextParams::default()
            .with_n_ctx(NonZeroU32::new(step.max(cells as u32)))
            .with_n_batch(step)
            .with_n_ubatch(step)
            .with_n_seq_max(self.plan.slots)
            .with_kv_unified(true)
            .with_type_k(numbers)
            .with_type_v(numbers)
            .with_n_threads(self.threads as i32)
            .with_n_threads_batch(self.threads as i32);
        self.llama.new_context(backend()?, params).map_err(explain)
    }

    /// A setting of the model's architecture, such as `pooling_type`.
    pub fn setting(&self, key: &str) -> Option<String> {
        let architecture = self.llama.meta_val_str("general.architecture").ok()?;
        self.llama.meta_val_str(&format!("{architecture}.{key}")).ok()
    }

    pub fn embeds(&self) -> bool {
        self.setting("pooling_type").is_some_and(|pooling| pooling != "0")
            || self.setting("attention.causal").is_some_and(|causal| causal == "false")
    }

    pub fn ranks(&self) -> bool {
        self.setting("pooling_type").is_some_and(|pooling| pooling == "4")
    }

    /// Tokenizes text whose untrusted parts have passed the guard.
    pub fn tokenize(&self, text: &str) -> Vec<LlamaToken> {
        let vocab = self.llama.vocab();
        let pieces = self.guard.pieces(text).into_iter();
        pieces.flat_map(|piece| vocab.tokenize(piece.as_bytes(), false, true)).collect()
    }

    pub fn tokenize_prompt(&self, text: &str) -> Vec<LlamaToken> {
        let vocab = self.llama.vocab();
        let mut tokens = self.tokenize(text);
        if vocab.should_add_bos() && vocab.bos().0 >= 0 && tokens.first() != Some(&vocab.bos()) {
            tokens.insert(0, vocab.bos());
        }
        tokens
    }

    /// Asks for the text between two others, if the model was trained to write that.
    pub fn tokenize_gap(&self, before: &str, after: &str) -> Option<Vec<LlamaToken>> {
        let vocab = self.llama.vocab();
        let marks = [vocab.fim_pre(), vocab.fim_suf(), vocab.fim_mid()];
        let mut tokens = self.tokenize_prompt("");
        for (mark, text) in marks.into_iter().zip([before, after, ""]) {
            tokens.push(Some(mark).filter(|mark| mark.0 >= 0)?);
            tokens.extend(self.tokenize(&self.guard.text(text)));
        }
        Some(tokens)
    }

    /// Tokenizes an embedding's input, between the tokens that the model expects around it.
    pub fn tokenize_input(&self, text: &str) -> Vec<LlamaToken> {
        let vocab = self.llama.vocab();
        let mut tokens = vocab.tokenize(b"", true, false);
        let start = usize::from(tokens.len() > 1 || vocab.should_add_bos()).min(tokens.len());
        tokens.splice(start..start, self.tokenize(&self.guard.text(text)));
        tokens
    }

    /// The bytes that a token adds to an answer: none for a control token that is no marker.
    pub fn piece(&self, token: LlamaToken) -> Vec<u8> {
        self.llama.vocab().token_to_piece(token, self.markers.contains(&token), None)
    }

    pub fn compile(&self, lark: String) -> Result<Matcher, String> {
        let factory = self.grammars.get_or_init(|| self.grammar_factory()).as_ref()?;
        let mut matcher = Matcher::new(factory.create_parser(TopLevelGrammar::from_lark(lark)));
        // Some contradictions show only when the first token is asked for.
        matcher.compute_mask().map_err(|error| summary(&error))?;
        Ok(matcher)
    }

    fn grammar_factory(&self) -> Result<ParserFactory, String> {
        let vocab = self.llama.vocab();
        let word = |token: LlamaToken| match self.piece(token) {
            piece if piece.is_empty() || vocab.is_eog(token) => {
                [&[TokTrie::SPECIAL_TOKEN_MARKER][..], format!("<{}>", token.0).as_bytes()].concat()
            }
            piece => piece,
        };
        let words: Vec<Vec<u8>> = vocab.tokens().map(word).collect();
        let ends: Vec<u32> = vocab
            .tokens()
            .filter(|&token| vocab.is_eog(token))
            .map(|token| token.0 as u32)
            .collect();
        let end = *ends.first().ok_or("the model has no token that ends an answer")?;
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, end), &words);
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie.with_eos_tokens(&ends)));
        // Masks are rarely computed, so the slices that speed them up are not worth building.
        let mut factory = ParserFactory::new(&tokens, Default::default(), &[])
            .map_err(|error| summary(&error))?;
        factory.quiet();
        Ok(factory)
    }
}

/// The binding's `vocab_type` panics on most kinds of tokenizer.
pub fn tokenizer_name(llama: &LlamaModel) -> String {
    llama.meta_val_str("tokenizer.ggml.model").unwrap_or_default()
}

/// llguidance's errors go on to print the whole grammar.
pub fn summary(error: &anyhow::Error) -> String {
    let text = error.to_string();
    let line = text.lines().next().unwrap_or_default();
    if line.starts_with("NoExtension") {
        return "no text fits the schema".into();
    }
    let located = line.strip_prefix("at ").and_then(|line| line.split_once(": "));
    located.map_or(line, |(_position, reason)| reason).to_owned()
}
