//! The KV cache, as slots that each hold one sequence of tokens and share their common prefixes.
//!
//! A finished request leaves its sequence behind, so the next turn of a conversation reads only
//! what is new. The sequence that has gone unused for longest is the first to move to disk.

use std::cmp::Reverse;

use anyhow::Result;
use llama_cpp_2::LlamaStateSeqFlags;
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::token::LlamaToken;

use super::model::Model;
use super::saved::{Owner, SLACK, Saved, common_prefix};

/// llama.cpp touches every page of a new cache, so on the CPU it starts this small and grows.
const FIRST_CELLS: usize = 512;

pub struct Cache<'m> {
    pub context: LlamaContext<'m>,
    model: &'m Model,
    saved: Saved,
    slots: Vec<Slot>,
    clock: u64,
    /// The most cells that it can grow to.
    pub capacity: usize,
    /// Whether the end of a sequence can be taken back. A recurrent state's cannot.
    pub rewinds: bool,
    /// How far back attention reaches, where the model may forget what lies before that.
    reach: Option<usize>,
}

#[derive(Clone, Default)]
struct Slot {
    tokens: Vec<LlamaToken>,
    owner: Owner,
    busy: bool,
    last_used: u64,
}

impl<'m> Cache<'m> {
    pub fn new(model: &'m Model, saved: Saved) -> Result<Self> {
        let (plan, rewinds) =
            (&model.plan, !model.llama.is_recurrent() && !model.llama.is_hybrid());
        let reach = model.setting("attention.sliding_window").and_then(|reach| reach.parse().ok());
        // Video memory is taken at once, while the load can still be tried again with less.
        let cells = if plan.gpu_layers > 0 { usize::MAX } else { FIRST_CELLS };
        Ok(Self {
            context: model.context(cells.min(plan.cells as usize))?,
            slots: vec![Slot::default(); plan.slots as usize],
            clock: 0,
            capacity: plan.cells as usize,
            reach: reach.filter(|_| rewinds),
            model,
            saved,
            rewinds,
        })
    }

    pub fn length(&self, slot: usize) -> usize {
        self.slots[slot].tokens.len()
    }

    pub fn extend(&mut self, slot: usize, tokens: &[LlamaToken]) {
        self.slots[slot].tokens.extend(tokens);
    }

    /// Keeps the first `length` tokens, or none if the model cannot go back.
    pub fn truncate(&mut self, slot: usize, length: usize) {
        if self.context.kv_cache_seq_rm(slot as i32, Some(length as u32), None).is_ok() {
            self.slots[slot].tokens.truncate(length);
        } else {
            self.rewinds = false;
            self.empty(slot);
        }
    }

    /// Takes a slot that holds as much of the start of `tokens` as memory or disk does. The last
    /// token is always left to be read, because reading it gives the logits.
    pub fn claim(&mut self, owner: Owner, tokens: &[LlamaToken]) -> Option<usize> {
        let wanted = tokens.split_last()?.1;
        self.restore(owner, wanted);
        let (source, shared) = self.best_source(owner, wanted)?;
        let continues = !self.slots[source].busy && shared == self.length(source);
        let slot = if continues { source } else { self.least_used(|_| true)? };

        if slot != source {
            self.put_away(slot);
            // DeepSeek V4's cache aborts on a copy, which only a sequence of one token can come to.
            let copied = shared > 1
                && (self.context)
                    .kv_cache_seq_cp(source as i32, slot as i32, None, Some(shared as u32))
                    .is_ok();
            self.slots[slot].tokens.extend(wanted.iter().take(if copied { shared } else { 0 }));
        } else {
            if self.length(slot) >= shared + SLACK {
                self.save(slot);
            }
            self.truncate(slot, shared);
        }
        (self.slots[slot].owner, self.slots[slot].busy) = (owner, true);
        Some(slot)
    }

    fn best_source(&self, owner: Owner, wanted: &[LlamaToken]) -> Option<(usize, usize)> {
        (0..self.slots.len())
            .map(|slot| {
                (
                    slot,
                    if self.slots[slot].owner == owner { self.reusable(slot, wanted) } else { 0 },
                )
            })
            .max_by_key(|&(slot, shared)| (shared, Reverse(self.length(slot))))
    }

    fn reusable(&self, slot: usize, wanted: &[LlamaToken]) -> usize {
        let Slot { tokens, busy, .. } = &self.slots[slot];
        let mut shared = common_prefix(tokens, wanted);
        // A picture is read whole or not at all.
        if wanted.get(shared).is_some_and(|next| next.0 < 0) {
            shared = wanted[..shared].iter().rposition(|token| token.0 >= 0).map_or(0, |at| at + 1);
        }
        // A recurrent state, or a sliding window that has moved on, cannot be wound back.
        let oldest = self.context.kv_cache_seq_pos_min(slot as i32).max(0) as usize;
        let intact = oldest == 0 || self.reach.is_some_and(|reach| oldest + reach <= shared);
        if intact || (shared == tokens.len() && !busy) { shared } else { 0 }
    }

    /// Brings a sequence back from disk, if it holds much more of `wanted` than memory does.
    fn restore(&mut self, owner: Owner, wanted: &[LlamaToken]) -> Option<()> {
        let in_memory = self.best_source(owner, wanted)?.1;
        let shares = self.saved.sequences(owner).map(|it| (common_prefix(&it.tokens, wanted), it));
        let fits = |length: usize| length <= self.model.plan.window as usize;
        // A file holds no more of a sliding window than its last position needs.
        let rewinds = self.rewinds && self.reach.is_none();
        let usable = shares.filter(|(shared, it)| {
            let length = it.tokens.len();
            *shared >= in_memory + SLACK && fits(length) && (rewinds || *shared == length)
        });
        let sequence =
            usable.max_by_key(|(shared, it)| (*shared, Reverse(it.tokens.len())))?.1.clone();
        let slot = self.least_used(|_| true)?;
        self.put_away(slot);
        self.saved.verify(&sequence).then_some(())?;
        let held: usize = self.slots.iter().map(|slot| slot.tokens.len()).sum();
        self.grow_to(held + sequence.tokens.len().max(wanted.len()));
        while !sequence.load(&mut self.context, slot) {
            self.empty(slot);
            self.evict().then_some(())?;
        }
        (self.slots[slot].owner, self.slots[slot].tokens) = (owner, sequence.tokens);
        self.release(slot);
        Some(())
    }

    pub fn release(&mut self, slot: usize) {
        self.clock += 1;
        self.slots[slot].busy = false;
        self.slots[slot].last_used = self.clock;
    }

    pub fn clear(&mut self, slot: usize) {
        self.empty(slot);
        self.slots[slot] = Slot::default();
    }

    /// A request that has the slot keeps it, and reads its tokens again.
    fn empty(&mut self, slot: usize) {
        // Removing a whole sequence cannot fail.
        let _ = self.context.kv_cache_seq_rm(slot as i32, None, None);
        self.slots[slot].tokens.clear();
    }

    fn put_away(&mut self, slot: usize) {
        self.save(slot);
        self.clear(slot);
    }

    /// Not if another slot holds most of it, as the later turns of a conversation do.
    fn save(&mut self, slot: usize) {
        let Slot { tokens, owner, .. } = &self.slots[slot];
        let mut others =
            self.slots.iter().enumerate().filter(|(at, it)| *at != slot && it.owner == *owner);
        if !others.any(|(_, other)| common_prefix(&other.tokens, tokens) >= tokens.len() / 4 * 3) {
            self.saved.save(&self.context, slot, *owner, tokens);
        }
    }

    /// Grows, or else moves one finished sequence to disk. False if neither can be done.
    pub fn make_room(&mut self) -> bool {
        self.grow_to(self.context.n_ctx() as usize + 1) || self.evict()
    }

    fn evict(&mut self) -> bool {
        let oldest = self.least_used(|slot| !slot.tokens.is_empty());
        oldest.map(|slot| self.put_away(slot)).is_some()
    }

    /// Moves every sequence to a larger context, if the plan allows one and `cells` need it.
    pub fn grow_to(&mut self, cells: usize) -> bool {
        let (now, most) = (self.context.n_ctx() as usize, self.capacity);
        if cells <= now || most <= now {
            return false;
        }
        // Sequences no longer share their cells after the move. Both contexts are in memory during
        // it, so the last step is a long one.
        let held: usize = self.slots.iter().map(|slot| slot.tokens.len()).sum();
        let cells = cells.max(held + 1).next_power_of_two();
        let larger = match self.model.context(if cells > most / 4 { most } else { cells }) {
            Ok(larger) => larger,
            Err(error) => {
                tracing::warn!("cannot enlarge a model's cache: {error:#}");
                self.capacity = now;
                return false;
            }
        };
        let smaller = std::mem::replace(&mut self.context, larger);
        for slot in self.most_recent_first() {
            let state = smaller.state_seq_get(slot as i32, LlamaStateSeqFlags::empty());
            if state.and_then(|state| self.context.state_seq_set(&state, slot as i32)).is_err() {
                self.empty(slot);
            }
        }
        true
    }

    /// Saves the most recent sequence last, so that the others give way to it.
    pub fn close(mut self) {
        self.most_recent_first().into_iter().rev().for_each(|slot| self.put_away(slot));
    }

    fn most_recent_first(&self) -> Vec<usize> {
        let mut held: Vec<_> =
            (0..self.slots.len()).filter(|&slot| self.length(slot) > 0).collect();
        held.sort_by_key(|&slot| Reverse((self.slots[slot].busy, self.slots[slot].last_used)));
        held
    }

    fn least_used(&self, eligible: impl Fn(&Slot) -> bool) -> Option<usize> {
        let idle = self.slots.iter().enumerate().filter(|(_, slot)| !slot.busy && eligible(slot));
        idle.min_by_key(|(_, slot)| slot.last_used).map(|(index, _)| index)
    }
}
