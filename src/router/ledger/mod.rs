//! Who may call, how much, and what it cost: one set of books for agents and HTTP clients alike.
//!
//! A request is authenticated to a [`Caller`] and admitted for a [`Reservation`], which settles
//! exactly once. Settling feeds the store, the metrics, the log and the live tail from one record.

mod admission;
mod alert_state;
mod alerts;
mod cache;
mod caller;
mod catalog;
mod ceiling;
mod demand;
mod dynamic;
mod entries;
mod freshness;
pub mod labels;
mod leases;
mod lookup;
mod metrics;
mod owner;
mod payers;
mod prices;
mod refusals;
mod report;
mod reservation;
mod responses;
mod settings;
mod sole;
mod spans;
mod stored_turns;
mod stores;
mod task;
mod webhook;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use http::HeaderMap;
use smol_str::SmolStr;
use tokio::sync::broadcast;

use self::alert_state::AlertState;
pub use self::caller::{Caller, digest, presented_secrets};
use self::catalog::Catalog;
pub use self::demand::{Call, Demand};
pub use self::dynamic::EditError;
pub use self::entries::Source;
use self::freshness::LiveCatalog;
use self::labels::LabelQuota;
use self::leases::Leases;
pub use self::leases::{LEASE_PREFIX, Lease};
use self::metrics::Metrics;
pub use self::payers::Payers;
use self::refusals::RefusalQuota;
pub use self::report::{BudgetLine, LogLine, UsageLine, UsageQuery};
pub use self::reservation::{Progress, Receipt, Reservation, Settlement};
pub use self::responses::Found;
use self::settings::{Limits, Settings};
use self::sole::{Callers, Locks};
pub use self::spans::Traced;
use self::stored_turns::StoredTurns;
pub use self::stores::copy;
pub use self::task::Task;
use crate::catalogue::Catalogue;
use crate::chat::{Fault, FaultKind, Microdollars};
use crate::config::ledger::{AGENT_PREFIX, Level, Location, PERSON_PREFIX};
use crate::config::{Config, Provider};
use crate::paths::Home;
use crate::store::{Counts, Hold, Labels, Memory, Millis, Record, Store};
pub use crate::store::{Grouping, RequestId};

/// How far a reader of the live tail may fall behind before it misses requests.
const TAIL_BACKLOG: usize = 256;
/// The name under which the playground's calls are counted.
const PLAYGROUND: &str = "dashboard:playground";
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Ledger {
    store: Arc<dyn Store>,
    home: Home,
    location: Location,
    locks: Locks,
    catalog: Arc<LiveCatalog>,
    alerts: AlertState,
    labels: LabelQuota,
    leases: Leases,
    refusals: RefusalQuota,
    stored_turns: StoredTurns,
    /// The responses that did not ask for the store.
    unstored: Memory,
    metrics: Metrics,
    tail: broadcast::Sender<Arc<Record>>,
}

impl Ledger {
    /// Reads only the dynamic keys and providers, so it is quick however much is stored.
    pub async fn open(home: &Home, config: &Config) -> Result<Arc<Self>> {
        let ledger = Self::open_quietly(home, config).await?;
        if let Err(error) = ledger.catalog.read_entries().await {
            tracing::warn!("{error:#}; requests that need it are refused until it answers");
        }
        ledger.catalog.load().check_limited_names(config)?;
        Ok(ledger)
    }

    /// Opens the books to read them, without the keys and providers.
    pub async fn open_quietly(home: &Home, config: &Config) -> Result<Arc<Self>> {
        let location = Location::of(config, home);
        owner::claim(home, config, &location)?;
        let store = stores::open(&location).await?;
        let settings = Settings::new(config, Catalogue::open(home));
        store.set_retention(settings.retention());
        let marker = match &location {
            Location::Redis(url) => Some(keys_marker(home, "redis", url.expose())),
            Location::Postgres(url) => Some(keys_marker(home, "postgres", url.expose())),
            _ => None,
        };
        let had_keys = marker.as_ref().is_some_and(|path| path.exists());
        let catalog = Catalog::new(Arc::new(settings), None, had_keys);
        Ok(Arc::new(Self {
            catalog: LiveCatalog::new(store.clone(), catalog, marker.filter(|_| !had_keys)),
            store,
            home: home.clone(),
            location,
            locks: Locks::default(),
            alerts: AlertState::default(),
            labels: LabelQuota::default(),
            leases: Leases::default(),
            refusals: RefusalQuota::default(),
            stored_turns: StoredTurns::default(),
            unstored: Memory::default(),
            metrics: Metrics::default(),
            tail: broadcast::Sender::new(TAIL_BACKLOG),
        }))
    }

    /// Makes this process the gateway at `address`, unless that would be unsafe.
    pub async fn open_to_clients(&self, address: SocketAddr) -> Result<()> {
        if !address.ip().to_canonical().is_loopback() {
            let catalog = self.catalog.load();
            ensure!(
                catalog.requires_keys() || catalog.settings.extensions.auth.allow_anonymous,
                "there is no key, so anyone who can reach {address} could spend your providers' \
                 credit. Add [[keys]] to the config, or listen on 127.0.0.1. To let everyone in, \
                 add `allow_anonymous = true` under [extensions.auth]"
            );
            self.catalog.rebuild(Catalog::closed);
        }
        self.locks.take(&self.location, &*self.store, Callers::Keys).await
    }

    /// Windows, holds and spend carry over.
    pub fn reload(&self, config: &Config) {
        if Location::of(config, &self.home) != self.location {
            tracing::warn!("[storage] has changed, which takes effect at the next start");
        }
        let settings = Arc::new(Settings::new(config, Catalogue::open(&self.home)));
        self.store.set_retention(settings.retention());
        self.catalog.rebuild(|catalog| catalog.with_settings(settings.clone()));
    }

    /// Whether `config` may be reloaded: each of its limits must bind someone.
    pub fn check(&self, config: &Config) -> Result<()> {
        let catalog = self.catalog.load();
        let settings = Settings::new(config, catalog.settings.catalogue.clone());
        catalog.with_settings(Arc::new(settings)).check_limited_names(config)
    }

    /// Writes out what has been settled and not yet stored.
    pub async fn shutdown(&self) {
        match tokio::time::timeout(FLUSH_TIMEOUT, self.store.flush()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::error!("the latest usage is lost: {error:#}"),
            Err(_) => tracing::error!("the latest usage is lost: the store did not answer"),
        }
    }

    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<Arc<Caller>, Fault> {
        self.catalog.keep_fresh().await;
        let mut found = self.catalog.load().find(headers);
        if found.as_ref().is_none_or(|caller| caller.is_anonymous())
            && let Some(leased) = self.leases.find(headers)
        {
            return leased;
        }
        let looks_issued = || presented_secrets(headers).any(entries::looks_issued);
        if found.as_ref().is_none_or(|caller| caller.is_anonymous() && looks_issued()) {
            // The key may have been made a moment ago, by another gateway.
            self.catalog.refresh().await;
            found = self.catalog.load().find(headers);
        }
        let refusal = match found {
            Some(caller) if caller.has_expired() => {
                format!("the key `{}` has expired", caller.name())
            }
            Some(caller) => return Ok(caller),
            None if !self.catalog.load().is_complete() => {
                let message = format!("cannot check keys: {}", self.store_outage());
                return Err(Fault::new(FaultKind::Unavailable, message));
            }
            None if presented_secrets(headers).next().is_some() => {
                "the API key is not valid".into()
            }
            None => {
                "an API key is required: send it as `Authorization: Bearer` or `x-api-key`".into()
            }
        };
        Err(Fault::new(FaultKind::Unauthorized, refusal))
    }

    /// Grants or renews a lease, and returns what it has spent.
    pub fn lease(&self, lease: &Lease<'_>) -> Result<Microdollars, Fault> {
        self.leases.keep(lease, &self.catalog.load().settings)
    }

    pub fn has_leases(&self) -> bool {
        !self.leases.is_empty()
    }

    /// The caller as which an agent's model calls are metered.
    pub async fn agent(&self, name: &str) -> Arc<Caller> {
        self.catalog.keep_fresh().await;
        Arc::new(Caller::keyless(&format!("{AGENT_PREFIX}{name}"), &self.catalog.load().settings))
    }

    /// A key as it pays for an agent's calls. Revoking it stops its turns and its jobs.
    pub async fn employer(&self, name: &str) -> Result<Arc<Caller>, Fault> {
        self.catalog.keep_fresh().await;
        let found = self.catalog.load().named(name).map(|key| Arc::new(key.as_employer()));
        let gone =
            || format!("this turn is billed to the key `{name}`, which is revoked or has expired");
        found.ok_or_else(|| Fault::new(FaultKind::Unauthorized, gone()))
    }

    /// An agent as it sponsors its delegates' calls: with its budget, but not its rates.
    pub fn delegator(&self, name: &str) -> Arc<Caller> {
        let account = format!("{AGENT_PREFIX}{name}");
        let limits = self.catalog.load().settings.limits(&account, None);
        Arc::new(Caller::sponsor(account, Limits { rpm: None, tpm: None, ..limits }))
    }

    pub fn playground(&self) -> Arc<Caller> {
        Arc::new(Caller::keyless(PLAYGROUND, &self.catalog.load().settings))
    }

    pub fn person(&self, name: &str) -> Arc<Caller> {
        let limits = self.catalog.load().settings.person_limits(name);
        Arc::new(Caller::sponsor(format!("{PERSON_PREFIX}{name}"), limits))
    }

    pub fn requires_keys(&self) -> bool {
        self.catalog.load().requires_keys()
    }

    /// Whether any key exists, or might, even if none is required.
    pub fn may_have_keys(&self) -> bool {
        self.catalog.load().may_have_keys()
    }

    pub fn extension_count(&self) -> usize {
        self.catalog.load().settings.extensions.count()
    }

    /// The most that a call can cost there. `None` if the price is unknown.
    pub fn ceiling(&self, provider: &str, model: &str, demand: &Demand) -> Option<Microdollars> {
        ceiling::of(&self.catalog.load().listing(provider, model), demand)
    }

    pub fn catalogue(&self) -> Catalogue {
        self.catalog.load().settings.catalogue.clone()
    }

    /// The dynamic providers, without those that the config overrides or disables.
    pub fn providers(&self) -> Arc<Vec<Provider>> {
        self.catalog.load().providers.clone()
    }

    /// Changes whenever [`Self::providers`] may have.
    pub fn providers_version(&self) -> u64 {
        self.catalog.version()
    }

    /// Every request that this process settles from now on.
    pub fn tail(&self) -> broadcast::Receiver<Arc<Record>> {
        self.tail.subscribe()
    }

    /// Records a request that was turned away before it reached [`Self::admit`].
    pub fn refused(
        &self,
        caller: &Caller,
        id: RequestId,
        route: &'static str,
        model: &str,
        status: u16,
        message: &str,
    ) {
        let key = caller.name.clone();
        let error = Some(self.catalog.load().fit_to_keep(message));
        let record = Record { status, error, ..blank_record(id, key, route, model.into()) };
        // The client chose this model name, and must not be able to mint series with it.
        self.metrics.count_unrouted(status);
        spans::refused(&record);
        self.book(&[], record);
    }

    /// Reports a request without a valid key. It is not stored: anyone could send enough of them
    /// to push every real record out of the audit log.
    pub fn unauthenticated(&self, id: RequestId, route: String, status: u16, fault: &Fault) {
        let blank = blank_record(id, SmolStr::default(), "", SmolStr::default());
        let error = Some(fault.message.clone());
        self.metrics.count_unrouted(status);
        self.announce(Record { route: route.into(), status, error, ..blank });
    }

    /// Whether the store can book a checkpoint of this caller's after a crash.
    fn keeps_checkpoints(&self, name: &str) -> bool {
        matches!(self.location, Location::Redis(_) | Location::Postgres(_))
            || self.locks.covers(name)
    }

    /// For a client, who must not learn the store's address.
    fn store_outage(&self) -> &'static str {
        match self.location {
            Location::Redis(_) => "Redis is unreachable; try again shortly",
            Location::Postgres(_) => "PostgreSQL is unreachable; try again shortly",
            _ => "the database is unreadable; try again shortly",
        }
    }

    fn book(&self, holds: &[Hold], record: Record) {
        let is_heard = self.tail.receiver_count() > 0
            || self.catalog.load().settings.extensions.logging.is_some();
        let news = is_heard.then(|| record.clone());
        if !holds.is_empty() || self.refusals.keeps(&record) {
            self.store.settle(holds, record);
        }
        if let Some(record) = news {
            self.announce(record);
        }
    }

    /// Tells the log and the live tail.
    fn announce(&self, record: Record) {
        if let Some(logging) = self.catalog.load().settings.extensions.logging {
            log(logging.level, &record);
        }
        if self.tail.receiver_count() > 0 {
            // It fails only if the last reader has just left.
            let _ = self.tail.send(Arc::new(record));
        }
    }
}

/// Named after the server and its database, so that a new password keeps the same file.
fn keys_marker(home: &Home, kind: &str, url: &str) -> PathBuf {
    let id = caller::short_digest(url.rsplit('@').next().unwrap_or(url).as_bytes());
    home.root().join(format!("{kind}-{id}.has-keys"))
}

/// A record of a request that has just ended without calling a provider.
fn blank_record(id: RequestId, key: SmolStr, route: &'static str, model: SmolStr) -> Record {
    Record {
        id,
        at: Millis::now(),
        key,
        sponsors: Vec::new(),
        labels: Labels::default(),
        route: route.into(),
        model,
        provider: SmolStr::default(),
        status: 0,
        latency_ms: 0,
        first_token_ms: None,
        retries: 0,
        cached: false,
        counts: Counts::default(),
        error: None,
        detail: None,
    }
}

/// Strings are logged as quoted fields, so a name cannot forge a line.
fn log(level: Level, record: &Record) {
    let Record { id, status, latency_ms, counts: Counts { usage, cost, .. }, .. } = record;
    macro_rules! line {
        ($severity:ident, $message:literal) => {
            tracing::$severity!(
                %id,
                key = &*record.key,
                model = &*record.model,
                provider = &*record.provider,
                status,
                latency_ms,
                prompt_tokens = usage.prompt_tokens(),
                completion_tokens = usage.completion_tokens(),
                %cost,
                error = record.error.as_deref(),
                $message
            )
        };
    }
    match status {
        500.. if level >= Level::Error => line!(error, "request failed"),
        400..500 if level >= Level::Warn => line!(warn, "request failed"),
        ..400 if level >= Level::Info => line!(info, "request completed"),
        _ => {}
    }
}
