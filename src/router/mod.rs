//! The one pipeline that every model call passes: plan, admit, cache, attempt, relay, settle.
//!
//! Agents enter through [`Router::chat`]; HTTP clients through [`Router::serve`].

mod agent;
mod attempt;
mod backend;
mod budget;
mod client;
mod context;
mod deployment;
mod description;
mod embed;
mod failure;
pub(crate) mod form;
mod health;
mod hosted;
pub mod ledger;
mod measure;
mod media;
mod output;
mod prompt_changes;
pub mod responses;
mod serve;
mod settlement;
mod table;
mod transcribe;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arc_swap::ArcSwap;

pub use self::agent::Answer;
pub use self::backend::Description;
pub use self::client::{ClientCall, ClientReply, Payload, Route};
pub use self::context::{Account, CallContext, Destinations};
pub use self::description::as_ollama_lists;
pub use self::embed::RoutedEmbedder;
pub use self::failure::{ErrorReply, Failure};
use self::hosted::Hosted;
pub use self::hosted::{AgentCall, Agents};
pub use self::ledger::Task;
use self::ledger::{Caller, Ledger, Payers};
use self::prompt_changes::PromptChanges;
pub use self::table::Model;
use self::table::Table;
use crate::chat::Fault;
use crate::config::{Config, LiveConfig};
use crate::llm::local::Runner;
use crate::paths::Home;

pub struct Router {
    table: ArcSwap<Table>,
    ledger: Arc<Ledger>,
    runner: Runner,
    hosted: Hosted,
    http: crate::http::Client,
    prompts: PromptChanges,
}

impl Router {
    /// Follows `live`: a change applies to the calls that start after it.
    pub async fn open(
        home: &Home,
        live: Arc<LiveConfig>,
        http: crate::http::Client,
    ) -> Result<Arc<Self>> {
        let config = live.current();
        crate::trace::start(&config.origin.env);
        let ledger = Ledger::open(home, &config).await?;
        let runner = Runner::new(home, &config);
        let empty = Table::empty(config.clone(), runner.clone(), http.clone());
        let table = ArcSwap::from_pointee(rebuild(&empty, config, &ledger));
        let (hosted, prompts) = Default::default();
        let router = Arc::new(Self { table, ledger, runner, hosted, http, prompts });
        let ledger = Arc::downgrade(&router.ledger);
        live.guard(move |config| ledger.upgrade().map_or(Ok(()), |ledger| ledger.check(config)));
        let weak = Arc::downgrade(&router);
        live.subscribe(move |config| {
            if let Some(router) = weak.upgrade() {
                router.apply(config);
            }
        });
        Ok(router)
    }

    fn apply(&self, config: &Arc<Config>) {
        self.ledger.reload(config);
        self.runner.reload(config);
        self.table.rcu(|table| rebuild(table, config.clone(), &self.ledger));
    }

    /// Notes where the gateway listens, which may be the port that a provider has given up to it.
    pub fn listen_at(&self, address: SocketAddr) {
        self.table.load().own_address.get_or_init(|| address);
        self.table.rcu(|table| rebuild(table, table.config.clone(), &self.ledger));
    }

    /// Unloads the local models, and writes out the usage and the spans that are still in memory.
    pub async fn shutdown(&self) {
        self.runner.shutdown().await;
        self.ledger.shutdown().await;
        crate::trace::stop().await;
    }

    pub async fn serves(&self, model: &str) -> bool {
        self.table().first(model).await.is_some()
    }

    /// An entry for each provider of each model and alias.
    pub async fn models(&self) -> Vec<Model> {
        self.table().models(None).await
    }

    pub async fn models_for(&self, caller: &Caller) -> Vec<Model> {
        let table = self.table();
        let mut models = table.models(Some(caller)).await;
        models.extend(self.hosted.models(&table.config, caller));
        models
    }

    /// Makes `agents` answer for the models `agent/NAME`.
    pub fn host(&self, agents: Arc<dyn Agents>) {
        self.hosted.set(agents);
    }

    pub fn names_agent(&self, model: &str) -> bool {
        self.table().agent(model).is_some()
    }

    pub async fn context_window(&self, model: &str) -> Option<u32> {
        let candidate = self.table().first(model).await?;
        candidate.backend().context_window(candidate.upstream_name()).await
    }

    /// The provider, the model and the time left of each cool-down.
    pub fn cooling(&self) -> Vec<(String, String, Duration)> {
        self.table().cooling()
    }

    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    pub fn http(&self) -> &crate::http::Client {
        &self.http
    }

    async fn payers(&self, context: &CallContext) -> Result<Payers, Fault> {
        let mut accounts = context.accounts.iter();
        let mut payers = Payers::new(match accounts.next() {
            Some(Account::Agent(name)) => self.ledger.agent(name).await,
            Some(Account::Client(caller)) => caller.clone(),
            Some(Account::Key(name)) => self.ledger.employer(name).await?,
            _ => return Err(Fault::invalid("the call names no agent or client to bill")),
        });
        payers.is_private = context.destinations == Destinations::LocalOnly;
        for account in accounts {
            match account {
                Account::Agent(name) => payers.add(self.ledger.delegator(name)),
                Account::Client(caller) => payers.add(caller.clone()),
                Account::Key(name) => payers.add(self.ledger.employer(name).await?),
                Account::Person(name) => {
                    payers.labels.user = ledger::labels::user(name);
                    payers.add(self.ledger.person(name));
                }
                Account::Task(task) => payers.add_task(task),
            }
        }
        Ok(payers)
    }

    /// The current table, rebuilt first if the dynamic providers have changed.
    fn table(&self) -> Arc<Table> {
        let table = self.table.load_full();
        if table.version == self.ledger.providers_version() {
            return table;
        }
        let fresh = Arc::new(rebuild(&table, table.config.clone(), &self.ledger));
        // A reload that came in between wins.
        self.table.compare_and_swap(&table, fresh.clone());
        fresh
    }
}

fn rebuild(old: &Table, config: Arc<Config>, ledger: &Ledger) -> Table {
    // The version is read first, so a change between the two reads causes one more rebuild.
    let version = ledger.providers_version();
    let new = old.rebuilt(config, &ledger.providers(), version, ledger.catalogue());
    old.replaced_in(&new).for_each(|provider| ledger.forget_health(provider));
    new
}
