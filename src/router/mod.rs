//! The one pipeline that every model call passes: plan, admit, cache, attempt, relay, settle.
//!
//! Agents enter through [`Router::chat`]; HTTP clients through [`Router::serve`].

mod agent;
mod attempt;
mod client;
mod conversation;
mod embedding;
mod exchange;
mod form;
mod health;
pub mod ledger;
mod measure;
mod media;
mod relay;
mod table;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arc_swap::ArcSwap;

pub use self::agent::Answer;
pub use self::attempt::Failure;
pub use self::client::{Ask, Payload, Route, Served};
use self::ledger::{Caller, Ledger};
pub use self::table::Model;
use self::table::Table;
use crate::chat::{Microdollars, Usage};
use crate::config::Config;
use crate::llm::local::Runner;
use crate::paths::Home;

pub struct Router {
    table: ArcSwap<Table>,
    ledger: Arc<Ledger>,
    runner: Runner,
    http: crate::http::Client,
}

impl Router {
    pub async fn open(
        home: &Home,
        config: Arc<Config>,
        http: crate::http::Client,
    ) -> Result<Arc<Self>> {
        let ledger = Ledger::open(home, &config).await?;
        let runner = Runner::new(home, &config);
        let table = ArcSwap::from_pointee(build_table(config, &ledger, &runner));
        Ok(Arc::new(Self { table, ledger, runner, http }))
    }

    /// Applies to calls that start after it. Those under way finish as they began.
    pub async fn reload(&self, config: Arc<Config>) -> Result<()> {
        self.ledger.reload(&config);
        self.runner.reload(&config);
        self.table.store(Arc::new(build_table(config, &self.ledger, &self.runner)));
        Ok(())
    }

    /// Unloads the local models, and writes out what the ledger still holds in memory.
    pub async fn shutdown(&self) {
        self.runner.shutdown().await;
        self.ledger.shutdown().await;
    }

    pub fn serves(&self, model: &str) -> bool {
        self.table().first(model).is_some()
    }

    /// An entry for each provider of each model and alias.
    pub fn models(&self) -> Vec<Model> {
        self.table().models(None)
    }

    pub fn models_for(&self, caller: &Caller) -> Vec<Model> {
        self.table().models(Some(caller))
    }

    pub async fn context_window(&self, model: &str) -> Option<u32> {
        let step = self.table().first(model)?;
        if step.is_local() {
            self.runner.context_window(step.provider(), step.model()).await
        } else {
            step.upstream().context_window(step.model())
        }
    }

    pub fn cost(&self, model: &str, usage: &Usage) -> Option<Microdollars> {
        self.ledger.cost(self.table.load().resolve(model), usage)
    }

    /// The provider, the model and the time left of each cool-down.
    pub fn cooling(&self) -> Vec<(String, String, Duration)> {
        self.table().cooling()
    }

    pub fn config(&self) -> Arc<Config> {
        self.table.load().config.clone()
    }

    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    pub fn http(&self) -> &crate::http::Client {
        &self.http
    }

    /// The current table, rebuilt first if the dynamic providers have changed.
    fn table(&self) -> Arc<Table> {
        let table = self.table.load_full();
        if table.version == self.ledger.providers_version() {
            return table;
        }
        let fresh = Arc::new(build_table(table.config.clone(), &self.ledger, &self.runner));
        // A reload that came in between wins.
        self.table.compare_and_swap(&table, fresh.clone());
        fresh
    }
}

fn build_table(config: Arc<Config>, ledger: &Ledger, runner: &Runner) -> Table {
    // The version is read first, so a change between the two reads causes one more rebuild.
    let version = ledger.providers_version();
    Table::new(config, &ledger.providers(), version, runner.clone())
}
