//! The most that a call can cost, whichever of its model's providers and fallbacks serves it.

use std::collections::HashMap;

use super::demand::{Demand, MAX_TOKENS, estimate_media};
use super::settings::Settings;
use crate::chat::Microdollars;
use crate::config::Provider;
use crate::config::ledger::{Price, Units};
use crate::llm::provider::Upstream;

/// For a model whose rules do not say.
const UNKNOWN: Reach = Reach { window: 262_144, output: 131_072 };
/// What a provider may add to a prompt, such as its instructions for tool use.
const PROMPT_ALLOWANCE: u64 = 1024;
/// How far an estimate of media may fall short: the largest images, the leanest codecs.
const MEDIA_MARGIN: u64 = 10;

/// For each model, the priced ones that may answer for it.
pub struct Ceilings(HashMap<String, Vec<(Price, Reach)>>);

/// The most tokens that a model reads, and writes, in one reply.
#[derive(Clone, Copy, Default)]
struct Reach {
    window: u64,
    output: u64,
}

impl Ceilings {
    pub fn new<'a>(settings: &Settings, providers: impl Iterator<Item = &'a Provider>) -> Self {
        let mut reaches: HashMap<&str, Reach> = HashMap::new();
        for provider in providers {
            let upstream = Upstream::new(provider.clone());
            for model in provider.models.iter().filter(|model| settings.price(model).is_some()) {
                let rules = upstream.target(model, None, false).rules;
                let Reach { window, output } = reaches.entry(model).or_default();
                *window = rules.context_window.map_or(UNKNOWN.window, u64::from).max(*window);
                *output = rules.max_output.map_or(UNKNOWN.output, u64::from).max(*output);
            }
        }
        let uncapped = settings.extensions.budget.as_ref().and_then(|it| it.uncapped_output_tokens);
        let mut candidates: HashMap<String, Vec<_>> = HashMap::new();
        let own = settings.prices.keys().map(|model| (model, model));
        for (asked, served) in own.chain(settings.fallbacks.iter().map(|(from, to)| (from, to))) {
            let Some(price) = settings.price(served) else { continue };
            let reach = reaches.get(served.as_str()).unwrap_or(&UNKNOWN);
            let reach = Reach { output: uncapped.unwrap_or(reach.output), ..*reach };
            candidates.entry(asked.clone()).or_default().push((*price, reach));
        }
        Self(candidates)
    }

    /// Every byte counts as a token. With `reads_more`, the prompt may fill the model's window.
    pub fn of(&self, model: &str, demand: &Demand) -> Microdollars {
        let media = demand.units.map(estimate_media).unwrap_or_default();
        let units = demand.units.map(|units| match units {
            Units::Seconds(guess) => Units::Seconds(guess.saturating_mul(MEDIA_MARGIN)),
            counted => counted,
        });
        let shown = MAX_TOKENS.min(demand.request_bytes as u64)
            + PROMPT_ALLOWANCE
            + media.input * MEDIA_MARGIN;
        let ceiling = |(price, reach): &(Price, Reach)| {
            let prompt = if demand.reads_more { shown.max(reach.window) } else { shown };
            price.ceiling(prompt, demand.output(reach.output) + media.output * MEDIA_MARGIN, units)
        };
        self.0.get(model).into_iter().flatten().map(ceiling).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Env};

    /// In microdollars, for a request without a cap.
    fn ceiling(config: &str, model: &str, replies: u32) -> u64 {
        let config = Config::from_text("config.toml".as_ref(), config, &Env::default()).unwrap();
        let providers = config.providers.values().map(|provider| &**provider);
        let demand = Demand { max_output: None, replies, ..Demand::reading(0) };
        Ceilings::new(&Settings::new(&config), providers).of(model, &demand).0
    }

    #[test]
    fn a_request_without_a_cap_reserves_all_that_its_model_can_write() {
        let config = "[providers.p]\nmodels = ['gpt-4o', 'gpt-5', 'new']\n[pricing]\n\
            gpt-4o.completion_cost_per_million = 1\ngpt-5.completion_cost_per_million = 1\n\
            new.completion_cost_per_million = 1\n";
        let ceilings = ["gpt-4o", "gpt-5", "new", "free"].map(|model| ceiling(config, model, 1));
        assert_eq!(ceilings, [16_384, 128_000, UNKNOWN.output, 0]);
        assert_eq!([0, 3].map(|replies| ceiling(config, "gpt-4o", replies)), [16_384, 49_152]);
        let capped = format!("{config}[extensions.budget]\nuncapped_output_tokens = 7");
        assert_eq!(ceiling(&capped, "gpt-5", 1), 7);
    }

    #[test]
    fn a_reservation_covers_the_dearest_fallback_of_a_model_and_its_aliases() {
        let config = "aliases.a = 'cheap'\nfallbacks = { a = ['dear'], cheap = ['free'] }\n\
            extensions.budget.uncapped_output_tokens = 10\n[pricing]\n\
            cheap.completion_cost_per_million = 1\ndear.completion_cost_per_million = 9";
        assert_eq!(ceiling(config, "cheap", 1), 90);
    }
}
