//! Who serves which model, and the order in which a request tries them.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tokio::task::spawn_blocking;

use super::backend::{Attempt, Backend, Local, Remote};
use super::context::{CallContext, Destinations};
use super::deployment::{Deployment, Wildcard};
use super::health::Health;
use super::ledger::Caller;
use crate::catalogue::Catalogue;
use crate::chat::{Fault, FaultKind};
use crate::config::ledger::AGENT_MODEL;
use crate::config::provider::{covers, is_pattern};
use crate::config::{Config, Provider, ProviderKind};
use crate::llm::local::{self, Origin, Pulled, Runner};

/// Built once for each configuration. A request keeps the table that it started with.
pub struct Table {
    pub config: Arc<Config>,
    /// The ledger's version of the dynamic providers that are built in.
    pub version: u64,
    /// Where the gateway listens, once it does.
    pub own_address: Arc<OnceLock<SocketAddr>>,
    /// Heaviest first.
    deployments: FxHashMap<String, Vec<Arc<Deployment>>>,
    /// Longest pattern first, and then heaviest.
    wildcards: Vec<Arc<Wildcard>>,
    backends: Vec<Arc<dyn Backend>>,
    /// Serves the pulled models.
    local: Arc<dyn Backend>,
    catalogue: Catalogue,
    runner: Runner,
    http: crate::http::Client,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Model {
    pub name: String,
    pub provider: String,
    pub kind: ProviderKind,
}

pub struct Candidates {
    /// The model that was asked for, with an alias resolved.
    pub model: String,
    pub list: Vec<Candidate>,
}

pub struct Candidate {
    deployment: Arc<Deployment>,
    /// The model comes from `[fallbacks]`.
    pub is_fallback: bool,
}

/// Where one call may go.
#[derive(Clone, Copy, Default)]
struct Scope<'a> {
    caller: Option<&'a Caller>,
    destinations: Destinations,
    affinity: Option<&'a str>,
}

impl Table {
    /// A table without providers, for [`Self::rebuilt`] to start from.
    pub fn empty(config: Arc<Config>, runner: Runner, http: crate::http::Client) -> Self {
        let local = Arc::new(Local::new(Provider::local(), runner.clone()));
        let (deployments, wildcards, backends, catalogue) = Default::default();
        Self {
            config,
            version: 0,
            own_address: Arc::default(),
            deployments,
            wildcards,
            backends,
            local,
            catalogue,
            runner,
            http,
        }
    }

    /// A provider whose settings are unchanged keeps its cool-downs, its fetched key and what has
    /// been learned about it.
    pub fn rebuilt(
        &self,
        config: Arc<Config>,
        dynamic: &[Provider],
        version: u64,
        catalogue: Catalogue,
    ) -> Self {
        let mut table = Self::empty(config.clone(), self.runner.clone(), self.http.clone());
        (table.version, table.catalogue) = (version, catalogue);
        table.own_address = self.own_address.clone();
        for provider in config.enabled_providers().map(Arc::as_ref).chain(dynamic) {
            if self.own_address.get().is_some_and(|address| provider.is_ollama_at(*address)) {
                let name = &provider.name;
                tracing::info!("the provider `{name}` is left out: this gateway has its port");
                continue;
            }
            let backend = self.backend(provider, &table.catalogue);
            for pattern in provider.models.iter().filter(|model| is_pattern(model)) {
                let mut old = self.wildcards.iter().filter(|old| old.pattern == *pattern);
                let kept = old.find(|old| Arc::ptr_eq(&old.backend, &backend)).cloned();
                table.wildcards.push(kept.unwrap_or_else(|| Wildcard::new(&backend, pattern)));
            }
            for model in provider.named_models() {
                let mut old = self.deployments.get(model).into_iter().flatten();
                let kept = old.find(|old| Arc::ptr_eq(&old.backend, &backend)).cloned();
                let siblings = table.deployments.entry(model.clone()).or_default();
                siblings.push(kept.unwrap_or_else(|| Deployment::new(&backend, model)));
                siblings.sort_by_key(|deployment| Reverse(deployment.provider().weight));
            }
            table.backends.push(backend);
        }
        table.wildcards.sort_by_key(|it| Reverse((it.pattern.len(), it.backend.provider().weight)));
        table
    }

    fn backend(&self, provider: &Provider, catalogue: &Catalogue) -> Arc<dyn Backend> {
        match self.backends.iter().find(|backend| backend.provider() == provider) {
            Some(unchanged) if self.catalogue == *catalogue => unchanged.clone(),
            _ if provider.kind() == ProviderKind::LlamaCpp => {
                Arc::new(Local::new(provider.clone(), self.runner.clone()))
            }
            _ => Arc::new(Remote::new(provider.clone(), catalogue.clone(), self.http.clone())),
        }
    }

    /// The providers that are gone from `new`, or are reached there in another way.
    pub fn replaced_in<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = &'a str> {
        let is_kept = move |old: &Provider| {
            let mut namesakes =
                new.backends.iter().map(|it| it.provider()).filter(|it| it.name == old.name);
            namesakes.any(|it| {
                *it == Provider { weight: it.weight, models: it.models.clone(), ..old.clone() }
            })
        };
        let providers = self.backends.iter().map(|backend| backend.provider());
        providers.filter(move |old| !is_kept(old)).map(|old| old.name.as_str())
    }

    /// Aliases take one hop.
    pub fn resolve<'a>(&'a self, name: &'a str) -> &'a str {
        self.config.aliases.get(name).map_or(name, String::as_str)
    }

    /// The agent that `name` stands for. A provider that lists that very name, as one in front of
    /// another daemon does, comes first.
    pub fn agent<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let model = self.resolve(name);
        model.strip_prefix(AGENT_MODEL).filter(|_| !self.deployments.contains_key(model))
    }

    /// Whether the config has a model or an alias of just this name.
    pub fn names(&self, name: &str) -> bool {
        self.deployments.contains_key(self.resolve(name)) || self.config.aliases.contains_key(name)
    }

    /// Whether more than one deployment may serve `name`.
    pub fn has_choice(&self, name: &str) -> bool {
        self.deployments.get(self.resolve(name)).map_or(self.wildcards.len(), Vec::len) > 1
    }

    /// The candidates that may answer for `name`, healthy ones first.
    pub async fn plan(
        &self,
        caller: &Caller,
        context: &CallContext,
        name: &str,
    ) -> Result<Candidates, Fault> {
        let model = self.resolve(name);
        if !self.permits(caller, name) {
            return Err(forbidden(caller, &format!("the model `{}`", shortened(name))));
        }
        let (destinations, affinity) = (context.destinations, context.affinity.as_deref());
        let scope = Scope { caller: Some(caller), destinations, affinity };
        let mut candidates = self.candidates(name, false, scope).await;
        let fallbacks = &self.config.fallbacks;
        for other in fallbacks.get(name).or_else(|| fallbacks.get(model)).into_iter().flatten() {
            let is_planned =
                candidates.iter().any(|candidate| candidate.model() == self.resolve(other));
            if !is_planned && self.permits(caller, other) {
                candidates.extend(self.candidates(other, true, scope).await);
            }
        }
        if candidates.is_empty() {
            return Err(match self.first(name).await {
                None => self.unknown(name),
                Some(_) if destinations == Destinations::LocalOnly => Fault::new(
                    FaultKind::UnknownModel,
                    format!(
                        "this call must stay on this machine, and no local provider serves \
                         `{name}`; choose a local model"
                    ),
                ),
                Some(_) => forbidden(caller, &format!("any provider that serves `{name}`")),
            });
        }
        if candidates.len() > 1 {
            let now = Instant::now();
            // Cached, because another request may start a cool-down in the middle of the sort.
            candidates
                .sort_by_cached_key(|candidate| candidate.health().cooling_for(now).is_some());
        }
        Ok(Candidates { model: model.to_owned(), list: candidates })
    }

    /// A deployment of `name`, whoever asks.
    pub async fn first(&self, name: &str) -> Option<Candidate> {
        self.candidates(name, false, Scope::default()).await.into_iter().next()
    }

    /// Every model at every provider, then every alias, as far as `caller` may use them.
    pub async fn models(&self, caller: Option<&Caller>) -> Vec<Model> {
        let runner = self.runner.clone();
        let pulled = spawn_blocking(move || runner.models()).await.unwrap_or_default();
        let mut names: Vec<_> = self.deployments.keys().cloned().chain(pulled).collect();
        names.sort();
        names.dedup();
        names.retain(|name| !self.config.aliases.contains_key(name));
        names.extend(self.config.aliases.keys().cloned());
        names.retain(|name| caller.is_none_or(|caller| self.permits(caller, name)));

        let mut models = Vec::new();
        for name in names {
            let deployments = self.eligible(&name, Scope { caller, ..Scope::default() }).await;
            models.extend(deployments.iter().map(|deployment| {
                let provider = deployment.provider();
                Model { name: name.clone(), provider: provider.name.clone(), kind: provider.kind() }
            }));
        }
        models
    }

    /// The provider, the model and the time left of each cool-down.
    pub fn cooling(&self) -> Vec<(String, String, Duration)> {
        let now = Instant::now();
        let cooling = |deployment: Arc<Deployment>| {
            let left = deployment.health.cooling_for(now)?;
            Some((deployment.provider().name.clone(), deployment.model.clone(), left))
        };
        let matched = self.wildcards.iter().flat_map(|wildcard| wildcard.deployments());
        self.deployments.values().flatten().cloned().chain(matched).filter_map(cooling).collect()
    }

    fn permits(&self, caller: &Caller, name: &str) -> bool {
        caller.may_use_model(name) || caller.may_use_model(self.resolve(name))
    }

    fn pin(&self, name: &str) -> Option<&String> {
        self.config.pins.get(self.resolve(name)).or_else(|| self.config.pins.get(name))
    }

    /// The order that the affinity key gives. Without one: a deployment drawn by weight, then the
    /// others from the heaviest down.
    async fn candidates(&self, name: &str, is_fallback: bool, scope: Scope<'_>) -> Vec<Candidate> {
        let mut deployments = self.eligible(name, scope).await;
        if let Some(key) = scope.affinity {
            deployments.sort_by(|a, b| b.score(key).total_cmp(&a.score(key)));
        } else if deployments.len() > 1 {
            let now = Instant::now();
            let weights: Vec<_> = deployments.iter().map(|it| it.weight(now)).collect();
            if let Some(lead) = draw(&weights).and_then(|drawn| deployments.get_mut(..=drawn)) {
                lead.rotate_right(1);
            }
        }
        deployments.into_iter().map(|deployment| Candidate { deployment, is_fallback }).collect()
    }

    async fn eligible(&self, name: &str, scope: Scope<'_>) -> Vec<Arc<Deployment>> {
        if self.agent(name).is_some() {
            return Vec::new();
        }
        let (model, pin) = (self.resolve(name), self.pin(name));
        let admits = |provider: &Provider| {
            pin.is_none_or(|pin| *pin == provider.name)
                && scope.caller.is_none_or(|caller| caller.may_use_provider(&provider.name))
                && (scope.destinations == Destinations::Any
                    || provider.runs_locally(&provider.upstream_name(model)))
        };
        let configured = self.deployments.get(model).into_iter().flatten();
        let mut found: Vec<_> = configured.filter(|it| admits(it.provider())).cloned().collect();
        // The disk is asked last and each time, so a model counts from the moment it is pulled.
        if found.is_empty()
            && admits(self.local.provider())
            && let Some(pulled) = self.pulled(model).await
        {
            // Ollama runs its own files if the config says so. No other pattern takes a local model.
            let owner = self.wildcards.iter().find(|it| {
                let provider = it.backend.provider();
                (pulled.origin, provider.vendor()) == (Origin::Ollama, "ollama")
                    && covers(&it.pattern, model)
                    && provider.runs_locally(model)
                    && admits(provider)
            });
            let ours = || Deployment::new(&self.local, model);
            found.push(owner.map_or_else(ours, |wildcard| wildcard.deployment(model)));
        }
        if found.is_empty() {
            let covering = self.wildcards.iter().filter(|it| covers(&it.pattern, model));
            let mut covering = covering.filter(|it| admits(it.backend.provider())).peekable();
            let longest = covering.peek().map(|it| it.pattern.len());
            let closest = covering.take_while(|it| Some(it.pattern.len()) == longest);
            found.extend(closest.map(|wildcard| wildcard.deployment(model)));
        }
        found
    }

    /// The files on this machine that `model`, in any of its spellings, names.
    pub async fn pulled(&self, model: &str) -> Option<Pulled> {
        let (runner, local, model) = (self.runner.clone(), self.local.clone(), model.to_owned());
        spawn_blocking(move || runner.find(local.provider(), &model)).await.ok().flatten()
    }

    fn unknown(&self, name: &str) -> Fault {
        let model = shortened(self.resolve(name));
        let message = match self.pin(name) {
            _ if self.agent(name).is_some() => format!("`{model}` is an agent, which only chats"),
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

impl Candidate {
    pub fn backend(&self) -> &dyn Backend {
        &*self.deployment.backend
    }

    pub fn provider(&self) -> &Provider {
        self.deployment.provider()
    }

    pub fn model(&self) -> &str {
        &self.deployment.model
    }

    pub fn upstream_name(&self) -> &str {
        &self.deployment.upstream_name
    }

    pub fn health(&self) -> &Health {
        &self.deployment.health
    }

    pub fn attempt<'a>(&'a self, context: &'a CallContext, config: &'a Config) -> Attempt<'a> {
        Attempt { model: self.upstream_name(), is_fallback: self.is_fallback, context, config }
    }
}

fn forbidden(caller: &Caller, what: &str) -> Fault {
    let team = caller.team_name().map(|team| format!(" of the team `{team}`")).unwrap_or_default();
    let message = format!("the key `{}`{team} may not use {what}", caller.name());
    Fault::new(FaultKind::Unauthorized, message)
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
    use crate::config::Env;
    use crate::paths::Home;
    use crate::router::ledger::Ledger;

    struct Planner {
        table: Table,
        caller: Arc<Caller>,
        _home: tempfile::TempDir,
    }

    impl Planner {
        async fn new(config: &str) -> Self {
            let dir = tempfile::tempdir().unwrap();
            let home = Home::new(dir.path(), dir.path());
            let config = Config::from_text(&home.config(), config, &Env::default()).unwrap();
            let caller = Ledger::open(&home, &config).await.unwrap().agent("crab").await;
            let runner = Runner::new(&home, &config);
            let config = Arc::new(config);
            let table = Table::empty(config.clone(), runner, Default::default());
            Self { table: table.rebuilt(config, &[], 0, Catalogue::default()), caller, _home: dir }
        }

        async fn candidates(
            &self,
            context: &CallContext,
            model: &str,
        ) -> Result<Vec<Candidate>, Fault> {
            Ok(self.table.plan(&self.caller, context, model).await?.list)
        }

        async fn lead(&self, key: u32) -> Candidate {
            let affinity = Some(key.to_string().into());
            let context = CallContext { affinity, ..CallContext::agent("crab") };
            self.candidates(&context, "m").await.unwrap().remove(0)
        }
    }

    #[tokio::test]
    async fn a_local_only_call_reaches_no_hosted_provider_not_even_as_a_fallback() {
        let planner = Planner::new(
            "providers.groq = { models = ['m', 'big'], weight = 9 }\n\
             providers.lmstudio.models = ['m']\nproviders.vllm.models = ['small']\n\
             fallbacks.m = ['big', 'small']",
        )
        .await;
        let any = CallContext::agent("crab");
        assert_eq!(planner.candidates(&any, "m").await.unwrap().len(), 4);
        let local = CallContext { destinations: Destinations::LocalOnly, ..any };
        let candidates = planner.candidates(&local, "m").await.unwrap();
        assert!(
            candidates.iter().map(|candidate| &candidate.provider().name).eq(["lmstudio", "vllm"])
        );
        let refusal = planner.candidates(&local, "big").await.err().unwrap();
        assert!(refusal.message.contains("must stay on this machine"), "{refusal}");
    }

    #[tokio::test]
    async fn an_affinity_key_keeps_to_one_healthy_deployment_and_keys_spread_by_weight() {
        let planner = Planner::new(
            "[providers]\nheavy = { models = ['m'], weight = 3 }\nlight.models = ['m']\n\
             spare = { models = ['m'], weight = 0 }",
        )
        .await;
        let mut wins = FxHashMap::<_, u32>::default();
        for key in 0..1000 {
            let name = planner.lead(key).await.provider().name.clone();
            assert_eq!(planner.lead(key).await.provider().name, name);
            *wins.entry(name).or_default() += 1;
        }
        assert!((700..800).contains(&wins["heavy"]) && wins.len() == 2, "{wins:?}");

        let usual = planner.lead(0).await;
        usual.health().failed(None, Instant::now());
        assert_ne!(planner.lead(0).await.provider().name, usual.provider().name);
        usual.health().succeeded();
        assert_eq!(planner.lead(0).await.provider().name, usual.provider().name);
    }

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
