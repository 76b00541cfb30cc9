//! What a client can learn about a model without calling it, and how Ollama's clients name one.

use std::path::Path;
use std::sync::Arc;

use super::backend::Description;
use super::ledger::Caller;
use super::table::Table;
use super::{CallContext, Router};
use crate::chat::Fault;
use crate::config::ProviderKind;
use crate::llm::local::{Abilities, Loaded};

const REGISTRY: &str = "ollama.com/";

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

    /// What to pull for an Ollama client's `name`, unless it is here or the config has it served
    /// from elsewhere. A pattern in a provider's `models` does not count, since it may cover any name.
    pub async fn to_pull(&self, name: &str) -> Option<String> {
        let (table, bare) = (self.table(), without_latest(name));
        let Some(name) = in_config(&table, name) else {
            // To Ollama an owner is one in its own registry, and Hugging Face's come after `hf.co/`.
            let has_owner = bare.matches('/').count() == 1 && !bare.starts_with(REGISTRY);
            let registry = if has_owner { REGISTRY } else { "" };
            return table.pulled(bare).await.is_none().then(|| format!("{registry}{bare}"));
        };
        let is_elsewhere = table.first(&name).await.is_some_and(|candidate| {
            let provider = candidate.provider();
            provider.kind() != ProviderKind::LlamaCpp || provider.model_path.is_some()
        });
        (!is_elsewhere && table.agent(&name).is_none()).then(|| table.resolve(&name).to_owned())
    }

    /// The local models that are in memory.
    pub fn loaded(&self) -> Vec<Loaded> {
        self.runner.loaded()
    }

    /// Frees the memory of a local model, as soon as its requests have ended.
    pub async fn unload(&self, weights: &Path) {
        self.runner.unload(weights).await;
    }

    /// The name by which keys, prices and usage know a model that an Ollama client asks for.
    pub async fn for_ollama(&self, caller: &Caller, name: &str) -> String {
        let (table, bare) = (self.table(), without_latest(name));
        if let Some(name) = in_config(&table, name) {
            return name;
        }
        let listed = table.pulled(bare).await.map(|pulled| pulled.name);
        let mut spellings = listed.into_iter().chain([bare.to_owned(), with_tag(bare)]);
        spellings.find(|it| caller.may_use_model(it)).unwrap_or_else(|| bare.to_owned())
    }
}

/// A name as Ollama would list it. Some apps add `:latest` to one without a tag, and look for that.
pub fn as_ollama_lists(name: &str) -> String {
    with_tag(name.strip_prefix(REGISTRY).unwrap_or(name))
}

/// The model, alias or agent that the config has under `name`, with or without `:latest`.
fn in_config(table: &Table, name: &str) -> Option<String> {
    let (bare, tagged) = (without_latest(name), with_tag(name));
    let named = [name, bare, tagged.as_str()].into_iter().find(|it| table.names(it));
    named.or(table.agent(bare).and(Some(bare))).map(str::to_owned)
}

fn without_latest(name: &str) -> &str {
    name.strip_suffix(":latest").unwrap_or(name)
}

fn with_tag(name: &str) -> String {
    if name.contains(':') { name.to_owned() } else { format!("{name}:latest") }
}
