//! Makes sure that there is a model to talk to: the one named, the active one, or a first one.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::model::pull_with_progress;
use super::{Context, daemon};
use crate::config::{Config, edit};
use crate::llm::local::{self, DEFAULT_MODEL, SMALL_MODEL};

/// A model, and the provider's name and table if the config lacks them.
struct Pick {
    model: String,
    provider: Option<(String, Value)>,
}

/// Gives the name that the daemon knows `model` by, if one was passed.
pub(super) async fn ensure_model(
    context: &Context,
    agent: &str,
    model: Option<&str>,
) -> Result<Option<String>> {
    context.home.prepare()?;
    let config = match context.config() {
        Ok(config) => config,
        // A daemon that is running keeps the last config that loaded.
        Err(error) if daemon::connect(context).await.is_ok() => {
            eprintln!("warning: {}", crate::terminal::clean(&format!("{error:#}")));
            return Ok(model.map(str::to_owned));
        }
        Err(error) => return Err(error),
    };
    let configured =
        config.agents.get(agent).and_then(|agent| agent.model.as_deref()).or(config.active_model());
    let pick = match model.or(configured).filter(|name| !name.is_empty()) {
        Some(name) => find(context, &config, name).await?,
        None => first_run(context, &config).await?,
    };
    let activate = config.active_model().is_none() && (model.is_some() || configured.is_none());
    if activate || pick.provider.is_some() {
        save(context, &pick, activate).await?;
    }
    Ok(model.map(|_| pick.model))
}

async fn find(context: &Context, config: &Config, name: &str) -> Result<Pick> {
    let ready = |model: String| Ok(Pick { model, provider: None });
    if is_served(config, name) {
        return ready(name.to_owned());
    }
    let is_pulled =
        local::list(&context.home)?.iter().any(|model| model.name.eq_ignore_ascii_case(name));
    if is_pulled || local::is_model_name(name) {
        return ready(pull_with_progress(context, name).await?.name);
    }
    if config.active_model().is_some() {
        // The daemon may know providers that the file does not, and says so if it does not.
        return ready(name.to_owned());
    }
    bail!("no provider lists the model {name}. {}", advice(config))
}

async fn first_run(_context: &Context, config: &Config) -> Result<Pick> {
    bail!("no model is set up. {}", advice(config))
}

/// Whether the config has a provider for this name.
pub(super) fn is_served(config: &Config, name: &str) -> bool {
    config.aliases.contains_key(name)
        || config
            .enabled_providers()
            .any(|provider| provider.models.iter().any(|model| model == name))
}

fn advice(config: &Config) -> String {
    let mut flags: Vec<_> = (config.enabled_providers())
        .filter_map(|provider| {
            Some((provider.models.first()?.clone(), format!("from the provider {}", provider.name)))
        })
        .collect();
    flags.push((DEFAULT_MODEL.to_owned(), "runs on this machine; a 2.5 GB download".to_owned()));
    flags.push((SMALL_MODEL.to_owned(), "small and basic; a 0.7 GB download".to_owned()));
    let widest = flags.iter().map(|(model, _)| model.len()).max().unwrap_or(0);
    let lines: String = flags
        .iter()
        .map(|(model, about)| format!("  --model {model:widest$}  {about}\n"))
        .collect();
    format!("Pass one of:\n{lines}or run `crabtalk` in a terminal to choose a provider.")
}

async fn save(context: &Context, pick: &Pick, activate: bool) -> Result<()> {
    edit::config(&context.home, &context.env, |document| {
        if let Some((name, table)) = &pick.provider {
            edit::patch(document, &[edit::provider_section(document, name), name], table)?;
        }
        if activate {
            edit::patch(document, &["system", "crab", "model"], &json!(pick.model))
        } else {
            Ok(())
        }
    })?;
    daemon::reload_if_running(context).await
}
