//! Continuous batching: each step gives every running answer its next token and reads a piece of
//! the new prompts, all in one pass over the weights.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Context, Result};
use llama_cpp_2::DecodeError;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::token::LlamaToken;
use tokio::sync::mpsc::Receiver;
use tokio_util::sync::CancellationToken;

use super::backend::explain;
use super::cache::Cache;
use super::draft;
use super::generation::Generation;
use super::model::Model;
use super::saved::{Saved, common_prefix};
use crate::chat::{Fault, FaultKind};

/// A prompt that begins with this many unread tokens of another waits to share them.
const WORTH_SHARING: usize = 64;
/// Drafts fill a step up to this many tokens. Past that, each costs as much as it can save.
const DRAFTED_STEP: usize = 16;

pub struct Scheduler<'m> {
    model: &'m Model,
    batch: LlamaBatch<'static>,
    cache: Cache<'m>,
    /// Oldest first.
    running: Vec<Running>,
    /// Requests that are off the queue but have no room yet.
    waiting: VecDeque<Generation>,
}

struct Running {
    generation: Generation,
    slot: usize,
    /// Its tokens in the step at hand, the guesses that follow them, and the rows that have logits.
    reading: Range<usize>,
    draft: Vec<LlamaToken>,
    rows: Range<i32>,
    has_ended: bool,
}

impl<'m> Scheduler<'m> {
    pub fn new(model: &'m Model, saved: Saved) -> Result<Self> {
        Ok(Self {
            model,
            batch: LlamaBatch::new(model.plan.step(), 1),
            cache: Cache::new(model, saved)?,
            running: Vec::new(),
            waiting: VecDeque::new(),
        })
    }

    /// Serves `queue` until it closes or `stop` fires, and sleeps while there is nothing to do.
    pub fn run(mut self, mut queue: Receiver<Generation>, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            self.drop_abandoned();
            if self.waiting.is_empty() && self.running.is_empty() {
                let Some(generation) = queue.blocking_recv() else { break };
                self.waiting.push_back(generation);
            }
            loop {
                if self.waiting.is_empty() {
                    self.waiting.extend(queue.try_recv());
                }
                if self.admit().is_none() {
                    break;
                }
            }
            let stepped = match self.read_picture().and_then(|()| self.step()) {
                Err(error) if error.is::<DecodeError>() => self.make_room(),
                stepped => stepped,
            };
            if let Err(error) = stepped {
                let fault =
                    Fault::new(FaultKind::Unavailable, format!("the model failed: {error}"));
                for Running { generation, slot, .. } in self.running.drain(..) {
                    generation.fail(fault.clone());
                    self.cache.clear(slot);
                }
            }
        }
        drop((queue, self.running, self.waiting));
        self.cache.close();
    }

    fn drop_abandoned(&mut self) {
        self.waiting.retain(|generation| !generation.is_abandoned());
        for abandoned in self.running.extract_if(.., |running| running.generation.is_abandoned()) {
            self.cache.release(abandoned.slot);
        }
    }

    fn unread(&self, running: &Running) -> usize {
        running.generation.tokens.len() - self.cache.length(running.slot)
    }

    /// Takes up the next request, if the step and the cache have room for it.
    fn admit(&mut self) -> Option<()> {
        let (next, plan) = (self.waiting.front()?, &self.model.plan);
        let will_share = self.running.iter().any(|running| {
            let shared = common_prefix(&running.generation.tokens, &next.tokens);
            running.generation.owner == next.owner
                && shared >= self.cache.length(running.slot) + WORTH_SHARING
        });
        let unread: usize = self.running.iter().map(|running| self.unread(running)).sum();
        let taken: usize = self.running.iter().map(|running| running.generation.cells() + 1).sum();
        let cells = taken + next.cells();
        let has_room = self.running.len() < plan.parallel as usize
            && (cells <= self.cache.capacity || self.running.is_empty());
        (has_room && unread < plan.step() && !will_share).then_some(())?;
        let slot = self.cache.claim(next.owner, &next.tokens)?;
        self.cache.grow_to(cells);
        let mut generation = self.waiting.pop_front()?;
        generation.start(self.cache.length(slot));
        let (reading, draft, rows) = Default::default();
        self.running.push(Running { generation, slot, reading, draft, rows, has_ended: false });
        Some(())
    }

    /// Reads one picture, if a prompt has come to one. Fails only for want of room in the cache.
    fn read_picture(&mut self) -> Result<()> {
        for (at, Running { generation, slot, .. }) in self.running.iter().enumerate() {
            let start = self.cache.length(*slot);
            let next = generation.next_picture(start).filter(|it| it.places.start == start);
            let Some((picture, vision)) = next.zip(self.model.vision.as_ref()) else { continue };
            match vision.read(picture, &mut self.cache.context, *slot) {
                Ok(()) => self.cache.extend(*slot, &generation.tokens[picture.places.clone()]),
                Err(error) if error.is::<DecodeError>() => {
                    self.cache.truncate(*slot, start);
                    return Err(error);
                }
                Err(error) => {
                    generation.fail(Fault::invalid(format!("a picture cannot be read: {error}")));
                    self.cache.clear(self.running.remove(at).slot);
                }
            }
            break;
        }
        Ok(())
    }

    /// Fails with a `DecodeError` only for want of room in the cache.
    fn step(&mut self) -> Result<()> {
        self.fill_batch()?;
        if self.batch.n_tokens() == 0 {
            return Ok(());
        }
        self.cache.context.decode(&mut self.batch).map_err(|error| match error {
            DecodeError::NoKvCacheSlot => error.into(),
            _ => explain(error),
        })?;
        self.sample();
        for Running { generation, slot, reading, draft, has_ended, .. } in &self.running {
            let (_unread, written) = generation.tokens.split_last().context("it lost a prompt")?;
            let right = common_prefix(draft, written.get(reading.end..).unwrap_or_default());
            self.cache.extend(*slot, &generation.tokens[reading.start..reading.end + right]);
            if right < draft.len() {
                self.cache.truncate(*slot, reading.end + right);
            }
            if *has_ended {
                self.cache.release(*slot);
            }
        }
        self.running.retain(|running| !running.has_ended);
        Ok(())
    }

    /// Every answer gets its token. Prompts share what is left of the step, and drafts go only into
    /// a step that would be nearly empty.
    fn fill_batch(&mut self) -> Result<()> {
        let answers = self.running.iter().filter(|running| self.unread(running) == 1).count();
        let drafts = self.model.plan.drafts && self.cache.rewinds && answers == self.running.len();
        let guesses = if drafts { (DRAFTED_STEP / answers.max(1)).saturating_sub(1) } else { 0 };
        let mut room = self.model.plan.step() - answers;
        self.batch.clear();
        for Running { generation, slot, reading, draft, rows, .. } in &mut self.running {
            let (tokens, start) = (&generation.tokens, self.cache.length(*slot));
            let end = generation.next_picture(start).map_or(tokens.len(), |it| it.places.start);
            *reading = start..end;
            if tokens.len() - start > 1 {
                reading.end = end.min(start + room);
                room -= reading.len();
            }
            *draft = match guesses.min(generation.room().saturating_sub(1)) {
                0 => Vec::new(),
                most => draft::guess(tokens, most).to_vec(),
            };
            let mut outputs = 0;
            for (at, token) in (start..).zip(tokens[reading.clone()].iter().chain(&*draft)) {
                let has_logits = at + 1 >= tokens.len();
                self.batch.add(*token, at as i32, &[*slot as i32], has_logits)?;
                outputs += i32::from(has_logits);
            }
            *rows = self.batch.n_tokens() - outputs..self.batch.n_tokens();
        }
        Ok(())
    }

    /// Picks every answer's tokens, on the threads that the model has just left idle.
    fn sample(&mut self) {
        let (model, context) = (self.model, &self.cache.context);
        let ready = self.running.iter_mut().filter(|running| !running.rows.is_empty());
        let mut work: Vec<(Vec<&[f32]>, &mut Running)> = ready
            .map(|it| (it.rows.clone().map(|row| context.get_logits_ith(row)).collect(), it))
            .collect();
        let advance = |share: &mut [(Vec<&[f32]>, &mut Running)]| {
            for (logits, running) in share {
                running.has_ended = !running.generation.advance(model, logits, &running.draft);
            }
        };
        let each = work.len().div_ceil(model.threads as usize).max(1);
        std::thread::scope(|scope| {
            let mut shares = work.chunks_mut(each);
            let own = shares.next();
            for share in shares {
                scope.spawn(move || advance(share));
            }
            own.into_iter().for_each(advance);
        });
    }

    /// Failing all else, sends the newest request back to wait. It keeps its answer so far, and reads
    /// it again when there is room.
    fn make_room(&mut self) -> Result<()> {
        if !self.cache.make_room() {
            anyhow::ensure!(self.running.len() > 1, "its cache has no room for the request");
            if let Some(Running { generation, slot, .. }) = self.running.pop() {
                self.cache.clear(slot);
                self.waiting.push_front(generation);
            }
        }
        Ok(())
    }
}
