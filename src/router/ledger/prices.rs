//! What each model costs at each provider: the config's word, else the catalogue's.

use std::sync::Arc;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::settings::Settings;
use crate::catalogue::{Price, Retirement};
use crate::config::Provider;
use crate::config::ledger::Pricing;
use crate::llm::provider::Upstream;

/// Beside the configured models, replies may name others.
const MAX_REMEMBERED: usize = 4096;
/// For a model whose rules do not say.
const UNKNOWN_WINDOW: u64 = 262_144;

/// What is known of one model at one provider.
#[derive(Clone, Default)]
pub struct Listing {
    pub price: Option<Arc<Price>>,
    /// The config prices only one side, and the catalogue has no price for the other.
    pub lacks_prompt_price: bool,
    pub lacks_reply_price: bool,
    /// It runs on the user's own hardware, so it needs no price.
    pub is_self_hosted: bool,
    /// A cost that its reply names is the bill.
    pub takes_stated_cost: bool,
    /// The most tokens that it reads in one call, and that a reply without a cap is taken to have.
    pub window: u64,
    pub longest_reply: Option<u64>,
    pub retirement: Option<Arc<Retirement>>,
}

impl Listing {
    pub fn is_unpriced(&self) -> bool {
        self.price.is_none() && !self.is_self_hosted
    }
}

/// Filled as models are called, so that a start reads nothing of the catalogue.
#[derive(Default)]
pub struct Listings(RwLock<FxHashMap<String, FxHashMap<String, Listing>>>);

impl Listings {
    pub fn of(&self, settings: &Settings, provider: &Provider, model: &str) -> Listing {
        if let Some(known) = self.0.read().get(&provider.name).and_then(|it| it.get(model)) {
            return known.clone();
        }
        let listing = look_up(settings, provider, model);
        let mut providers = self.0.write();
        let models = providers.entry(provider.name.clone()).or_default();
        if models.len() < MAX_REMEMBERED {
            models.insert(model.to_owned(), listing.clone());
        }
        listing
    }
}

fn look_up(settings: &Settings, provider: &Provider, model: &str) -> Listing {
    let (theirs, place) = (provider.upstream_name(model), provider.place());
    let typed = settings.pricing.get(&theirs).or_else(|| settings.pricing.get(model));
    let facts =
        provider.facts(&settings.catalogue, provider.known_name(&settings.catalogue, &theirs));
    let is_self_hosted = place.is_none() && !provider.relays(&theirs);
    let partial = typed.filter(|_| facts.price.is_none() && !is_self_hosted);
    let price = match typed {
        Some(typed) => Some(typed.over(facts.price)),
        None => facts.price,
    };
    let upstream = Upstream::new(provider.clone()).with_catalogue(settings.catalogue.clone());
    let rules = upstream.target(&theirs, None, false).rules;
    let uncapped = settings.extensions.budget.as_ref().and_then(|it| it.uncapped_output_tokens);
    Listing {
        window: rules.context_window.map_or(UNKNOWN_WINDOW, u64::from),
        longest_reply: uncapped.or(rules.max_output.map(u64::from)),
        price: price.map(Arc::new),
        lacks_prompt_price: partial.is_some_and(Pricing::prices_only_replies),
        lacks_reply_price: partial.is_some_and(Pricing::prices_only_prompts),
        is_self_hosted,
        takes_stated_cost: typed.is_none() && place.is_some_and(|place| place.states_costs()),
        retirement: facts.retirement.map(Arc::new),
    }
}
