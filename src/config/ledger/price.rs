//! What a model costs.

use serde::Deserialize;

use super::MAX_DOLLARS;
use crate::chat::{Microdollars, Usage};

/// US dollars for a million tokens, which is also microdollars for one.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Price {
    pub prompt_cost_per_million: f64,
    pub completion_cost_per_million: f64,
    /// Both cache prices default to the prompt's.
    pub cache_read_cost_per_million: Option<f64>,
    pub cache_write_cost_per_million: Option<f64>,
}

impl Price {
    pub fn cost(&self, usage: &Usage) -> Microdollars {
        let prompt = self.prompt_cost_per_million;
        let exact = usage.input as f64 * prompt
            + usage.cache_read as f64 * self.cache_read_cost_per_million.unwrap_or(prompt)
            + usage.cache_write as f64 * self.cache_write_cost_per_million.unwrap_or(prompt)
            + usage.completion_tokens() as f64 * self.completion_cost_per_million;
        // Rounded to nothing, a stream of tiny requests would never reach its budget.
        let least = u64::from(exact > 0.0);
        Microdollars((exact.min(MAX_DOLLARS * 1e6).round() as u64).max(least))
    }

    /// The most that so many tokens can cost, however the provider's cache treats them.
    pub fn ceiling(&self, prompt: u64, output: u64) -> Microdollars {
        let uncached = Usage { input: prompt, output, ..Usage::default() };
        self.cost(&uncached).max(self.cost(&Usage { input: 0, cache_write: prompt, ..uncached }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_token_has_its_own_price() {
        let price = Price {
            prompt_cost_per_million: 3.0,
            completion_cost_per_million: 15.0,
            cache_read_cost_per_million: Some(0.3),
            cache_write_cost_per_million: Some(3.75),
        };
        let usage =
            Usage { input: 10, cache_read: 1000, cache_write: 200, output: 5, reasoning: 1 };
        assert_eq!(price.cost(&usage), Microdollars(30 + 300 + 750 + 90));
        assert_eq!(price.ceiling(1000, 10), Microdollars(3750 + 150));
        assert_eq!(price.cost(&Usage { cache_read: 1, ..Usage::default() }), Microdollars(1));
    }
}
