//! Providers, models and their pins and prices as the dashboard shows them, and agents' caps.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::save::save;
use crate::config::ledger::Reset;
use crate::config::{Provider, edit, presets};
use crate::gateway::admin::providers::ListedProvider;
use crate::gateway::error::Result;
use crate::gateway::reply;
use crate::gateway::request::{Request, blocking};
use crate::llm::local;

pub async fn show(request: Request<'_>) -> Result {
    let state = request.state;
    let (router, ledger, config) = (&state.router, state.router.ledger(), state.config.current());
    let (providers, cooling) = (ledger.all_providers().await?, router.cooling());
    let is_disabled = |provider: &Provider| config.disabled.providers.contains(&provider.name);
    let home = state.home.clone();
    let pulled = blocking(move || local::list(&home)).await.unwrap_or_default();

    // The router leaves out the providers that a pin shuts off, and they are needed to move the pin.
    let mut servers = BTreeMap::<String, BTreeSet<String>>::new();
    for (provider, _) in providers.iter().filter(|(provider, _)| !is_disabled(provider)) {
        for model in provider.named_models() {
            servers.entry(model.clone()).or_default().insert(provider.name.clone());
        }
    }
    for model in router.models().await {
        if !config.aliases.contains_key(&model.name) {
            servers.entry(model.name).or_default().insert(model.provider);
        }
    }
    for model in config.pins.keys() {
        servers.entry(model.clone()).or_default();
    }
    let models = servers.iter().map(|(name, servers)| {
        let priced = |it: &String| json!({"name": it, "price": ledger.token_price(it, name)});
        json!({
            "name": name,
            "providers": servers.iter().map(priced).collect::<Value>(),
            "pin": config.pins.get(name),
            "pulled": pulled.iter().any(|model| model.name == *name),
        })
    });
    let providers = providers.iter().map(|(provider, source)| {
        let cools = cooling.iter().filter(|(name, ..)| *name == provider.name);
        json!({
            "settings": ListedProvider::new(provider, *source),
            "disabled": is_disabled(provider),
            "health": ledger.health(&provider.name),
            "cooling_ms": cools.map(|(.., left)| left.as_millis() as u64).max(),
        })
    });
    let presets = presets::ALL.iter().map(|it| {
        json!({
            "name": it.name, "kind": it.kind, "base_url": it.base_url,
            "own_url": it.own_url(), "key_page": it.key_page(),
        })
    });
    let capped = config.extensions.budget.iter().flat_map(|budget| budget.keys.keys());
    Ok(reply::json(&json!({
        "editable": !config.origin.standalone,
        "requires_keys": ledger.requires_keys(),
        "allows_anonymous": config.extensions.auth.allow_anonymous,
        "providers": providers.collect::<Value>(),
        "models": models.collect::<Value>(),
        "aliases": config.aliases,
        "agents": config.agents.keys().collect::<Vec<_>>(),
        "capped": capped.collect::<Vec<_>>(),
        "presets": presets.collect::<Value>(),
        "unpriced": ledger.unpriced_models(),
        "retiring": ledger.retiring_models(),
        "warnings": config.warnings,
    }))?)
}

/// For `crabtalk --reload`, when the gateway is not the daemon's.
pub async fn reload(request: Request<'_>) -> Result {
    request.state.config.reload().await?;
    Ok(reply::no_content())
}

#[derive(Deserialize)]
struct Pin {
    provider: Option<String>,
}

pub async fn pin(mut request: Request<'_>) -> Result {
    let Pin { provider } = request.json().await?;
    set(request, &["pins"], json!(provider)).await
}

/// Dollars for a million tokens.
#[derive(Deserialize)]
struct Price {
    prompt: f64,
    completion: f64,
}

pub async fn set_price(mut request: Request<'_>) -> Result {
    let Price { prompt, completion } = request.json().await?;
    let table =
        json!({"prompt_cost_per_million": prompt, "completion_cost_per_million": completion});
    set(request, &["pricing"], table).await
}

const CAPS: &[&str] = &["extensions", "budget", "keys"];

#[derive(Deserialize)]
struct Cap {
    budget: f64,
    reset: Reset,
}

/// For an agent, or whoever else has no dynamic key to carry a budget.
pub async fn set_cap(mut request: Request<'_>) -> Result {
    let Cap { budget, reset } = request.json().await?;
    set(request, CAPS, json!({"budget": budget, "reset": reset})).await
}

pub async fn remove_cap(request: Request<'_>) -> Result {
    set(request, CAPS, Value::Null).await
}

/// Patches the entry of `table` that the path names.
async fn set(request: Request<'_>, table: &'static [&'static str], value: Value) -> Result {
    let name = request.name.to_owned();
    let change = move |document: &mut toml_edit::DocumentMut| {
        edit::patch(document, &[table, &[name.as_str()]].concat(), &value)
    };
    save(request.state, change).await?;
    Ok(reply::no_content())
}
