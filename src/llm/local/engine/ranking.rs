//! Lays a query and a document out as a reranking model reads them.

use llama_cpp_2::token::LlamaToken;

use super::model::{Model, tokenizer_name};
use super::request::{check_size, too_long};
use crate::chat::Fault;

pub struct Pairing<'m> {
    model: &'m Model,
    before: Vec<LlamaToken>,
    after: Vec<LlamaToken>,
    /// What the converter has added to the tokens of the document's segment.
    offset: i32,
    /// For the document.
    room: usize,
}

impl<'m> Pairing<'m> {
    pub fn new(model: &'m Model, query: &str) -> Result<Self, Fault> {
        let window = model.plan.window as usize;
        check_size(query, window)?;
        let template =
            model.llama.meta_val_str("tokenizer.chat_template.rerank").unwrap_or_default();
        let (before, after) = match template.split_once("{document}") {
            Some((before, after)) => {
                let fill =
                    |part: &str| model.tokenize(&part.replace("{query}", &model.guard.text(query)));
                (fill(before), fill(after))
            }
            None => {
                let mut before = model.tokenize_input(query);
                let end = Vec::from_iter(before.last().copied());
                // RoBERTa and its kin put two marks between the texts.
                if tokenizer_name(&model.llama) != "bert" {
                    before.extend(&end);
                }
                (before, end)
            }
        };
        let taken = before.len() + after.len();
        if taken > window * 3 / 4 {
            return Err(too_long(
                format_args!("the query leaves no room beside its {taken}"),
                window,
            ));
        }
        let offset = model.setting("second_segment_offset").and_then(|it| it.parse().ok());
        let offset = offset.filter(|offset| model.llama.n_vocab() / 2 == *offset).unwrap_or(0);
        Ok(Self { model, before, after, offset, room: window - taken })
    }

    /// One input, or one for each part of a document that is too long for the window.
    pub fn inputs(&self, document: &str) -> Result<Vec<Vec<LlamaToken>>, Fault> {
        check_size(document, self.model.plan.window as usize)?;
        let tokens = self.model.tokenize(&self.model.guard.text(document));
        let parts = tokens.chunks(self.room).chain(tokens.is_empty().then_some(&[][..]));
        let input = |part: &[LlamaToken]| {
            let second = part.iter().chain(&self.after).map(|it| LlamaToken(it.0 + self.offset));
            self.before.iter().copied().chain(second).collect()
        };
        Ok(parts.map(input).collect())
    }

    /// From 0 to 1. A model with two outputs has made them probabilities already.
    pub fn score(output: &[f32]) -> f32 {
        match output {
            [logit] => 1.0 / (1.0 + (-logit).exp()),
            _ => output.first().copied().unwrap_or(0.0),
        }
    }
}
