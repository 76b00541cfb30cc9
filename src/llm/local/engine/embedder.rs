//! Runs an embedding or reranking model: one pooled output for each input.

use std::num::NonZeroU32;

use anyhow::{Result, ensure};
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::params::{LlamaContextParams, LlamaPoolingType};
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::token::LlamaToken;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::backend::{backend, explain};
use super::model::Model;
use super::request::Hold;

pub struct EmbeddingJob {
    /// None is empty or longer than the window.
    pub inputs: Vec<Vec<LlamaToken>>,
    pub reply: oneshot::Sender<Result<Vec<Vec<f32>>>>,
    pub _hold: Hold,
}

pub fn context(model: &Model) -> Result<LlamaContext<'_>> {
    let pooling = model.setting("pooling_type");
    let (plan, threads) = (&model.plan, model.threads as i32);
    let params = LlamaContextParams::default()
        .with_embeddings(true)
        .with_pooling_type(match pooling.as_deref() {
            None | Some("0") => LlamaPoolingType::Mean,
            Some(_) => LlamaPoolingType::Unspecified,
        })
        // Attention that looks both ways needs the whole input in one step.
        .with_n_ctx(NonZeroU32::new(plan.window))
        .with_n_batch(plan.window)
        .with_n_ubatch(plan.window)
        .with_n_threads(threads)
        .with_n_threads_batch(threads);
    model.llama.new_context(backend()?, params).map_err(explain)
}

pub fn run(
    mut context: LlamaContext,
    mut queue: mpsc::Receiver<EmbeddingJob>,
    stop: &CancellationToken,
) {
    while let Some(job) = queue.blocking_recv() {
        let vectors = job.inputs.iter().map(|input| {
            ensure!(!job.reply.is_closed() && !stop.is_cancelled(), "the request was cancelled");
            embed(&mut context, input)
        });
        let vectors = vectors.collect();
        let _ = job.reply.send(vectors);
    }
}

pub fn embed(context: &mut LlamaContext, input: &[LlamaToken]) -> Result<Vec<f32>> {
    let mut batch = LlamaBatch::new(input.len(), 1);
    batch.add_sequence(input, 0, true)?;
    context.kv_cache_seq_rm(0, None, None)?;
    context.decode(&mut batch).map_err(explain)?;
    Ok(context.embeddings_seq_ith(0)?.to_vec())
}
