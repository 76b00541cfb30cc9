//! Who serves which model, and the order in which a request tries them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::Health;
use super::ledger::Caller;
use crate::chat::{Fault, FaultKind};
use crate::config::{Config, Provider, ProviderKind};
use crate::llm::dialect::{Format, Target};
use crate::llm::local::{self, Runner};
use crate::llm::provider::Upstream;

/// The provider that serves every pulled model without being configured.
const LOCAL: &str = "local";

/// Built once for each configuration. A request keeps the table that it started with.
pub struct Table {
    pub config: Arc<Config>,
    /// The ledger's version of the dynamic providers that are built in.
    pub version: u64,
    /// Heaviest first.
    deployments: HashMap<String, Vec<Arc<Deployment>>>,
    local: Arc<Upstream>,
    runner: Runner,
}

/// One model at one provider.
struct Deployment {
    upstream: Arc<Upstream>,
    model: String,
    health: Health,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Model {
    pub name: String,
    pub provider: String,
    pub kind: ProviderKind,
}

pub struct Plan {
    /// The model that was asked for, with an alias resolved.
    pub model: String,
    pub steps: Vec<Step>,
}

pub struct Step {
    deployment: Arc<Deployment>,
    /// The model comes from `[fallbacks]`.
    pub substitute: bool,
}

impl Table {
    pub fn new(config: Arc<Config>, dynamic: &[Provider], version: u64, runner: Runner) -> Self {
        let mut deployments = HashMap::<_, Vec<_>>::new();
        for provider in config.enabled_providers().map(Arc::as_ref).chain(dynamic) {
            let upstream = Arc::new(Upstream::new(provider.clone()));
            for model in &provider.models {
                let siblings = deployments.entry(model.clone()).or_default();
                siblings.push(Deployment::new(&upstream, model));
                siblings.sort_by_key(|deployment| Reverse(deployment.provider().weight));
            }
        }
        let local = Provider {
            name: LOCAL.into(),
            kind: Some(ProviderKind::LlamaCpp),
            ..Provider::default()
        };
        let local = Arc::new(Upstream::new(local));
        Self { config, version, deployments, local, runner }
    }

    /// Aliases take one hop.
    pub fn resolve<'a>(&'a self, name: &'a str) -> &'a str {
        self.config.aliases.get(name).map_or(name, String::as_str)
    }

    /// The steps that may answer for `name`, healthy ones first.
    pub fn plan(&self, caller: &Caller, name: &str) -> Result<Plan, Fault> {
        let model = self.resolve(name);
        let refuse = |what: String| {
            let key = caller.name();
            Fault::new(FaultKind::Unauthorized, format!("the key `{key}` may not use {what}"))
        };
        if !self.permits(caller, name) {
            return Err(refuse(format!("the model `{}`", shortened(name))));
        }
        let allowed = |provider: &str| caller.may_use_provider(provider);
        let mut steps = self.steps(name, false, allowed);
        let fallbacks = &self.config.fallbacks;
        for other in fallbacks.get(name).or_else(|| fallbacks.get(model)).into_iter().flatten() {
            let is_planned = steps.iter().any(|step| step.model() == self.resolve(other));
            if !is_planned && self.permits(caller, other) {
                steps.extend(self.steps(other, true, allowed));
            }
        }
        if steps.is_empty() {
            return Err(match self.first(name) {
                Some(_) => refuse(format!("any provider that serves `{name}`")),
                None => self.unknown(name),
            });
        }
        if steps.len() > 1 {
            let now = Instant::now();
            // Cached, because another request may start a cool-down in the middle of the sort.
            steps.sort_by_cached_key(|step| step.health().cooling_for(now).is_some());
        }
        Ok(Plan { model: model.to_owned(), steps })
    }

    /// A deployment of `name`, whoever asks.
    pub fn first(&self, name: &str) -> Option<Step> {
        self.steps(name, false, |_| true).into_iter().next()
    }

    /// Every model at every provider, then every alias, as far as `caller` may use them.
    pub fn models(&self, caller: Option<&Caller>) -> Vec<Model> {
        let mut names: Vec<_> =
            self.deployments.keys().cloned().chain(self.runner.models()).collect();
        names.sort();
        names.dedup();
        names.retain(|name| !self.config.aliases.contains_key(name));
        names.extend(self.config.aliases.keys().cloned());
        names.retain(|name| caller.is_none_or(|caller| self.permits(caller, name)));

        let allowed =
            |provider: &str| caller.is_none_or(|caller| caller.may_use_provider(provider));
        let mut models = Vec::new();
        for name in names {
            models.extend(self.eligible(&name, allowed).iter().map(|deployment| {
                let provider = deployment.provider();
                Model { name: name.clone(), provider: provider.name.clone(), kind: provider.kind() }
            }));
        }
        models
    }

    /// The provider, the model and the time left of each cool-down.
    pub fn cooling(&self) -> Vec<(String, String, Duration)> {
        let now = Instant::now();
        let cooling = |deployment: &Arc<Deployment>| {
            let left = deployment.health.cooling_for(now)?;
            Some((deployment.provider().name.clone(), deployment.model.clone(), left))
        };
        self.deployments.values().flatten().filter_map(cooling).collect()
    }

    fn permits(&self, caller: &Caller, name: &str) -> bool {
        caller.may_use_model(name) || caller.may_use_model(self.resolve(name))
    }

    fn pin(&self, name: &str) -> Option<&String> {
        self.config.pins.get(self.resolve(name)).or_else(|| self.config.pins.get(name))
    }

    /// One deployment drawn by weight, then the others from the heaviest down.
    fn steps(&self, name: &str, substitute: bool, allowed: impl Fn(&str) -> bool) -> Vec<Step> {
        let mut deployments = self.eligible(name, allowed);
        if deployments.len() > 1 {
            let now = Instant::now();
            let weights: Vec<_> = deployments.iter().map(|it| it.weight(now)).collect();
            if let Some(lead) = draw(&weights).and_then(|drawn| deployments.get_mut(..=drawn)) {
                lead.rotate_right(1);
            }
        }
        deployments.into_iter().map(|deployment| Step { deployment, substitute }).collect()
    }

    fn eligible(&self, name: &str, allowed: impl Fn(&str) -> bool) -> Vec<Arc<Deployment>> {
        let (model, pin) = (self.resolve(name), self.pin(name));
        let admits = |provider: &str| allowed(provider) && pin.is_none_or(|pin| pin == provider);
        let configured = self.deployments.get(model).into_iter().flatten();
        let mut found: Vec<_> =
            configured.filter(|it| admits(&it.provider().name)).cloned().collect();
        // The disk is asked last and each time, so a model counts from the moment it is pulled.
        if found.is_empty() && admits(LOCAL) && self.runner.has(model) {
            found.push(Deployment::new(&self.local, model));
        }
        found
    }

    fn unknown(&self, name: &str) -> Fault {
        let model = shortened(self.resolve(name));
        let message = match self.pin(name) {
            Some(pin) => format!(
                "the model `{model}` is pinned to the provider `{pin}`, which does not serve it; \
                 change [pins]"
            ),
            None if local::is_model_name(model) => format!(
                "no provider serves the model `{model}`; add it to a provider's `models`, or run \
                 `crabtalk model pull {model}`"
            ),
            None => {
                format!("no provider serves the model `{model}`; add it to a provider's `models`")
            }
        };
        Fault::new(FaultKind::UnknownModel, message)
    }
}

impl Deployment {
    fn new(upstream: &Arc<Upstream>, model: &str) -> Arc<Self> {
        let (upstream, model) = (upstream.clone(), model.to_owned());
        Arc::new(Self { upstream, model, health: Health::default() })
    }

    fn provider(&self) -> &Provider {
        self.upstream.config()
    }

    fn weight(&self, now: Instant) -> u64 {
        if self.health.cooling_for(now).is_some() { 0 } else { self.provider().weight.into() }
    }
}

impl Step {
    pub fn upstream(&self) -> &Arc<Upstream> {
        &self.deployment.upstream
    }

    pub fn provider(&self) -> &Provider {
        self.deployment.provider()
    }

    pub fn model(&self) -> &str {
        &self.deployment.model
    }

    pub fn health(&self) -> &Health {
        &self.deployment.health
    }

    pub fn is_local(&self) -> bool {
        self.provider().kind() == ProviderKind::LlamaCpp
    }

    pub fn target(&self, client: Option<Format>, has_tools: bool) -> Target {
        let mut target = self.upstream().target(self.model(), client, has_tools);
        target.substitute = self.substitute;
        target
    }
}

/// An index, each as likely as its share of the weights.
fn draw(weights: &[u64]) -> Option<usize> {
    let mut ticket = fastrand::u64(..weights.iter().sum::<u64>().max(1));
    weights.iter().position(|&weight| {
        let wins = ticket < weight;
        ticket = ticket.saturating_sub(weight);
        wins
    })
}

/// A client's name for a model, cut to a length that is safe to repeat and to log.
pub fn shortened(name: &str) -> &str {
    name.get(..name.floor_char_boundary(200)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_weights_and_never_land_on_zero() {
        fastrand::seed(7);
        let mut wins = [0; 3];
        for _ in 0..4000 {
            wins[draw(&[3, 0, 1]).unwrap()] += 1;
        }
        assert!((2900..3100).contains(&wins[0]) && wins[1] == 0, "{wins:?}");
        assert_eq!(draw(&[0, 0]), None);
    }
}
