//! The KV cache, as slots that each hold one sequence of tokens and share their common prefixes.
//!
//! A finished request leaves its sequence behind, so the next turn of a conversation reads only
//! what is new. The sequence that has gone unused for longest is the first to give up its room.

use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::token::LlamaToken;

use super::model::Model;

pub struct Cache {
    slots: Vec<Slot>,
    clock: u64,
    /// How far back attention reaches, where the model may forget what lies before that.
    reach: Option<usize>,
}

#[derive(Clone, Default)]
struct Slot {
    tokens: Vec<LlamaToken>,
    busy: bool,
    last_used: u64,
}

impl Cache {
    pub fn new(model: &Model, slots: usize) -> Self {
        let recurrent = model.llama.is_recurrent() || model.llama.is_hybrid();
        let reach = model.setting("attention.sliding_window").and_then(|reach| reach.parse().ok());
        Self { slots: vec![Slot::default(); slots], clock: 0, reach: reach.filter(|_| !recurrent) }
    }

    pub fn length(&self, slot: usize) -> usize {
        self.slots[slot].tokens.len()
    }

    pub fn extend(&mut self, slot: usize, tokens: &[LlamaToken]) {
        self.slots[slot].tokens.extend(tokens);
    }

    /// Takes a slot that holds as much of the start of `tokens` as any does. The last token is
    /// always left to be read, because reading it gives the logits.
    pub fn claim(&mut self, context: &mut LlamaContext, tokens: &[LlamaToken]) -> Option<usize> {
        let wanted = tokens.split_last()?.1;
        let (source, shared) = (0..self.slots.len())
            .map(|slot| (slot, self.reusable(context, slot, wanted)))
            .max_by_key(|&(slot, shared)| (shared, std::cmp::Reverse(self.length(slot))))?;
        let continues = !self.slots[source].busy && shared == self.length(source);
        let slot = if continues { source } else { self.least_used(|_| true)? };

        if slot != source {
            self.clear(context, slot);
            // DeepSeek V4's cache aborts on a copy, which only a sequence of one token can come to.
            let copied = shared > 1
                && context
                    .kv_cache_seq_cp(source as i32, slot as i32, None, Some(shared as u32))
                    .is_ok();
            self.slots[slot].tokens.extend(wanted.iter().take(if copied { shared } else { 0 }));
        } else if context.kv_cache_seq_rm(slot as i32, Some(shared as u32), None).is_ok() {
            self.slots[slot].tokens.truncate(shared);
        } else {
            self.clear(context, slot);
        }
        self.slots[slot].busy = true;
        Some(slot)
    }

    fn reusable(&self, context: &LlamaContext, slot: usize, wanted: &[LlamaToken]) -> usize {
        let Slot { tokens, busy, .. } = &self.slots[slot];
        let shared = tokens.iter().zip(wanted).take_while(|(held, wanted)| held == wanted).count();
        // A recurrent state, or a sliding window that has moved on, cannot be wound back.
        let oldest = context.kv_cache_seq_pos_min(slot as i32).max(0) as usize;
        let intact = oldest == 0 || self.reach.is_some_and(|reach| oldest + reach <= shared);
        if intact || (shared == tokens.len() && !busy) { shared } else { 0 }
    }

    pub fn release(&mut self, slot: usize) {
        self.clock += 1;
        self.slots[slot].busy = false;
        self.slots[slot].last_used = self.clock;
    }

    pub fn clear(&mut self, context: &mut LlamaContext, slot: usize) {
        // Removing a whole sequence cannot fail.
        let _ = context.kv_cache_seq_rm(slot as i32, None, None);
        self.slots[slot] = Slot::default();
    }

    /// Forgets one finished sequence, if there is any.
    pub fn evict(&mut self, context: &mut LlamaContext) -> bool {
        let oldest = self.least_used(|slot| !slot.tokens.is_empty());
        oldest.map(|slot| self.clear(context, slot)).is_some()
    }

    fn least_used(&self, eligible: impl Fn(&Slot) -> bool) -> Option<usize> {
        let idle = self.slots.iter().enumerate().filter(|(_, slot)| !slot.busy && eligible(slot));
        idle.min_by_key(|(_, slot)| slot.last_used).map(|(index, _)| index)
    }
}
