//! What a client can learn about a model without calling it.

use std::sync::Arc;

use super::backend::Description;
use super::ledger::Caller;
use super::{CallContext, Router};
use crate::chat::Fault;
use crate::config::ProviderKind;
use crate::llm::local::{Abilities, Loaded};

impl Router {
    pub async fn describe(&self, caller: &Arc<Caller>, name: &str) -> Result<Description, Fault> {
        let table = self.table();
        if let Some(agent) = table.agent(name) {
            self.hosted.permit(&table.config, caller, agent)?;
            return Ok(Description {
                name: name.to_owned(),
                provider: "agent".into(),
                is_remote: true,
                abilities: Abilities { chat: true, vision: true, ..Abilities::default() },
                ..Description::default()
            });
        }
        let context = CallContext::client(caller.clone(), &http::HeaderMap::new());
        // The same deployment each time.
        let context = CallContext { affinity: Some(name.into()), ..context };
        let candidates = table.plan(caller, &context, name).await?;
        let first = candidates.list.iter().min_by_key(|candidate| candidate.is_fallback);
        let first = first.ok_or_else(|| Fault::upstream("no provider could be asked"))?;
        let known = first.backend().describe(first.upstream_name()).await;
        Ok(Description { name: name.to_owned(), provider: first.provider().name.clone(), ..known })
    }

    /// Each model and alias that `caller` may use.
    pub async fn describe_all(&self, caller: &Arc<Caller>) -> Vec<Description> {
        let (mut models, mut described) = (self.models_for(caller).await, Vec::new());
        models.dedup_by(|later, earlier| later.name == earlier.name);
        for model in models {
            described.extend(self.describe(caller, &model.name).await.ok());
        }
        described
    }

    /// The model to pull for `name`, unless the config has it served from elsewhere. A pattern in
    /// a provider's `models` does not count, since it may cover any name.
    pub async fn to_pull(&self, name: &str) -> Option<String> {
        let (table, name) = (self.table(), self.untagged(name));
        let first = if table.names(&name) { table.first(&name).await } else { None };
        let is_elsewhere = first.is_some_and(|candidate| {
            let provider = candidate.provider();
            provider.kind() != ProviderKind::LlamaCpp || provider.model_path.is_some()
        });
        (!is_elsewhere).then(|| table.resolve(&name).to_owned())
    }

    /// The local models that are in memory.
    pub fn loaded(&self) -> Vec<Loaded> {
        self.runner.loaded()
    }

    /// The name in the config for one that an Ollama client gives, to whom `:latest` is optional.
    pub fn untagged(&self, name: &str) -> String {
        let other =
            name.strip_suffix(":latest").map_or_else(|| format!("{name}:latest"), Into::into);
        let table = self.table();
        if !table.names(name) && table.names(&other) { other } else { name.to_owned() }
    }
}
