//! One loaded model, running on a thread of its own that ends when the `Engine` is dropped.

mod backend;
mod cache;
mod cpu;
mod draft;
mod draw;
mod embedder;
mod files;
mod generation;
mod model;
mod plan;
mod profile;
mod ranking;
mod request;
mod sampler;
mod saved;
mod scheduler;
mod vision;

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use llama_cpp_2::token::LlamaToken;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub use self::backend::video_memory;
pub use self::cpu::check_cpu;
pub use self::files::ModelFile;
use self::generation::Generation;
pub use self::generation::Input;
use self::model::Model;
pub use self::plan::{ContextPlan, Memory, Options, Profile};
pub use self::profile::probe;
use self::ranking::Pairing;
pub use self::request::Hold;
use self::request::{check_size, too_long};
use self::saved::Saved;
use self::scheduler::Scheduler;
use super::{Embeddings, Scores};
use crate::chat::{Event, EventStream, Fault, FaultKind, Request};

/// How many requests may wait for one model.
const QUEUE: usize = 256;

#[derive(Clone)]
pub struct Engine {
    model: Arc<Model>,
    queue: Queue,
}

#[derive(Clone)]
enum Queue {
    Chat(mpsc::Sender<Generation>),
    Embed(mpsc::Sender<embedder::EmbeddingJob>),
}

impl Engine {
    /// Loads the model. The token that comes with it fires when its thread has ended, and `stop`
    /// ends the requests in progress.
    pub async fn start(
        file: ModelFile,
        options: Options,
        plan: ContextPlan,
        saved_in: PathBuf,
        stop: CancellationToken,
    ) -> Result<(Self, CancellationToken)> {
        let (ready, started) = oneshot::channel();
        let ended = CancellationToken::new();
        let on_exit = ended.clone().drop_guard();
        std::thread::Builder::new().name("model".into()).stack_size(8 << 20).spawn(move || {
            let _on_exit = on_exit;
            let mut ready = Some(ready);
            let mut report = |outcome| drop(ready.take().map(|ready| ready.send(outcome)));
            let saved = Saved::open(saved_in, &file, &options);
            if let Err(error) = serve(&file, plan, saved, &stop, |engine| report(Ok(engine))) {
                report(Err(error));
            }
            crate::footprint::shrink();
        })?;
        Ok((started.await.context("its thread ended while loading it")??, ended))
    }

    pub fn device(&self) -> String {
        backend::device(&self.model.plan, self.model.threads)
    }

    pub fn is_alive(&self) -> bool {
        match &self.queue {
            Queue::Chat(queue) => !queue.is_closed(),
            Queue::Embed(queue) => !queue.is_closed(),
        }
    }

    pub async fn generate(
        self,
        request: Request,
        input: Input,
        hold: Hold,
    ) -> Result<EventStream, Fault> {
        let Queue::Chat(queue) = self.queue.clone() else {
            return Err(self.unfit(&request.model, "writes no text"));
        };
        let prepare = move || Generation::prepare(&self.model, &request, input, hold);
        let (generation, updates) =
            tokio::task::spawn_blocking(prepare).await.map_err(stopped)??;
        enqueue(&queue, generation)?;
        let steps = stream::unfold(Some(updates), |updates| async move {
            let mut updates = updates?;
            Some(match updates.recv().await.unwrap_or_else(|| Err(stopped("it was unloaded"))) {
                Ok(events) => {
                    let goes_on = !matches!(events.last(), Some(Event::Stop(_)));
                    (events.into_iter().map(Ok).collect(), goes_on.then_some(updates))
                }
                Err(fault) => (vec![Err(fault)], None),
            })
        });
        Ok(steps.flat_map(stream::iter).boxed())
    }

    pub async fn embed(
        self,
        name: &str,
        inputs: Vec<String>,
        truncates: bool,
        hold: Hold,
    ) -> Result<Embeddings, Fault> {
        if !self.model.embeds() || self.model.ranks() {
            return Err(self.unfit(name, "gives no embeddings"));
        }
        let (model, window) = (self.model.clone(), self.model.plan.window as usize);
        let tokenize = move |mut input: String| {
            if truncates {
                input.truncate(input.floor_char_boundary(window * 16));
            }
            check_size(&input, window)?;
            match model.tokenize_input(&input) {
                tokens if tokens.is_empty() => Err(Fault::invalid("an input is empty")),
                // The last token is kept, since it marks the end.
                mut tokens if tokens.len() > window && truncates => {
                    tokens.drain(window.saturating_sub(1)..tokens.len() - 1);
                    Ok(tokens)
                }
                tokens if tokens.len() > window => Err(too_long(tokens.len(), window)),
                tokens => Ok(tokens),
            }
        };
        let prepare = move || inputs.into_iter().map(tokenize).collect::<Result<Vec<_>, _>>();
        let mut made = self.pool(crate::blocking::run(prepare).await?, hold).await?;
        for vector in &mut made.vectors {
            let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
            vector.iter_mut().for_each(|x| *x /= length);
        }
        Ok(made)
    }

    /// A document that is read in parts gets the score of its best part.
    pub async fn rerank(
        self,
        name: &str,
        query: String,
        documents: Vec<String>,
        hold: Hold,
    ) -> Result<Scores, Fault> {
        if !self.model.ranks() {
            return Err(self.unfit(name, "cannot rerank"));
        }
        let model = self.model.clone();
        let prepare = move || {
            let pairing = Pairing::new(&model, &query)?;
            documents.iter().map(|document| pairing.inputs(document)).collect::<Result<Vec<_>, _>>()
        };
        let inputs = crate::blocking::run(prepare).await?;
        let parts: Vec<usize> = inputs.iter().map(Vec::len).collect();
        let made = self.pool(inputs.into_iter().flatten().collect(), hold).await?;
        let mut scores = made.vectors.iter().map(|output| Pairing::score(output));
        let scores = parts.into_iter().map(|parts| scores.by_ref().take(parts).fold(0.0, f32::max));
        Ok(Scores { scores: scores.collect(), tokens: made.tokens })
    }

    async fn pool(&self, inputs: Vec<Vec<LlamaToken>>, hold: Hold) -> Result<Embeddings, Fault> {
        let Queue::Embed(queue) = &self.queue else { return Err(stopped("it pools no tokens")) };
        let tokens = inputs.iter().map(|input| input.len() as u64).sum();
        let (reply, vectors) = oneshot::channel();
        enqueue(queue, embedder::EmbeddingJob { inputs, reply, _hold: hold })?;
        Ok(Embeddings { vectors: vectors.await.map_err(stopped)?.map_err(stopped)?, tokens })
    }

    fn unfit(&self, name: &str, lack: &str) -> Fault {
        let kind = match (self.model.ranks(), self.model.embeds()) {
            (true, _) => "a reranking",
            (false, true) => "an embedding",
            (false, false) => "a chat",
        };
        Fault::invalid(format!("{name} is {kind} model and {lack}"))
    }
}

fn serve(
    file: &ModelFile,
    plan: ContextPlan,
    saved: Saved,
    stop: &CancellationToken,
    ready: impl FnOnce(Engine),
) -> Result<()> {
    let model = Arc::new(Model::load(file, plan)?);
    let engine = |queue| Engine { model: model.clone(), queue };
    if model.embeds() {
        let context = embedder::context(&model)?;
        let (sender, queue) = mpsc::channel(QUEUE);
        ready(engine(Queue::Embed(sender)));
        embedder::run(context, queue, stop);
    } else {
        let scheduler = Scheduler::new(&model, saved)?;
        let (sender, queue) = mpsc::channel(QUEUE);
        ready(engine(Queue::Chat(sender)));
        scheduler.run(queue, stop);
    }
    Ok(())
}

fn enqueue<T>(queue: &mpsc::Sender<T>, job: T) -> Result<(), Fault> {
    queue.try_send(job).map_err(|error| match error {
        TrySendError::Full(_) => Fault::new(
            FaultKind::Overloaded,
            format!("{QUEUE} requests are already waiting for this model"),
        ),
        TrySendError::Closed(_) => stopped("it was unloaded"),
    })
}

fn stopped(reason: impl Display) -> Fault {
    Fault::new(FaultKind::Unavailable, format!("the local model stopped: {reason}"))
}
