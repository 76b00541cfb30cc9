//! The first run's questions: what this machine has to offer, and setting up the one chosen.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use ratatui::text::{Line, Span};
use serde_json::{Value, json};

use super::pick::{LOCAL_MODELS, Pick, keyed_presets};
use crate::cli::Context;
use crate::cli::model::pull_with_progress;
use crate::config::presets::{self, Preset};
use crate::config::{Config, Provider, ProviderKind, edit};
use crate::llm::local::{self, DEFAULT_MODEL, SMALL_MODEL};
use crate::terminal::{Choice, Field, Live, Output, clean, hang, prompt, theme};
use crate::tui;

const OLLAMA: &str = "ollama";
const OLLAMA_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
enum Offer {
    /// A model that a configured provider lists.
    Listed(String),
    /// A preset that needs nothing typed: its key is in the environment, or it needs none.
    Preset(&'static str),
    Local(String),
    Another,
}

/// Asks until a model is ready. `None` if the user gives up.
pub async fn choose(context: &Context, config: &Config) -> Result<Option<Pick>> {
    let welcome = vec![
        Span::styled("Welcome to CrabTalk.", theme::BRAND),
        Span::raw(" Let's find you a model."),
    ];
    Output::Stderr.print(&[Line::from(welcome), Line::default()])?;
    let (offers, choices): (Vec<_>, Vec<_>) = offers(context, config).await?.into_iter().unzip();
    let mut cursor = 0;
    loop {
        let Some(index) = prompt::choose("Which model should answer?", choices.clone(), cursor)?
        else {
            return Ok(None);
        };
        cursor = index;
        let taken = match &offers[index] {
            Offer::Listed(model) => Ok(Some(Pick::ready(model))),
            Offer::Preset(name) => {
                connect(context, name, tui::presets::table(name, &context.env)).await
            }
            Offer::Local(model) => pull_with_progress(context, model)
                .await
                .map(|pulled| Some(Pick::ready(&pulled.name))),
            Offer::Another => another(context, config).await,
        };
        match taken {
            Ok(Some(pick)) => {
                let done = format!("Using {}. `crabtalk config` changes it.\n", clean(&pick.model));
                Output::Stderr.print(&hang(
                    Span::styled("✓ ", theme::GOOD),
                    &done,
                    theme::PLAIN,
                    Output::Stderr.columns(),
                ))?;
                return Ok(Some(pick));
            }
            Ok(None) => {}
            Err(error) if offers[index] == Offer::Local(DEFAULT_MODEL.to_owned()) => {
                warn(&format!("{error:#}\nThe small model may work instead."))?;
                cursor = offers
                    .iter()
                    .position(|offer| *offer == Offer::Local(SMALL_MODEL.to_owned()))
                    .unwrap_or(0);
            }
            Err(error) => warn(&format!("{error:#}"))?,
        }
    }
}

/// What is ready to use comes first.
async fn offers(context: &Context, config: &Config) -> Result<Vec<(Offer, Choice)>> {
    let mut offers = Vec::new();
    for provider in config.enabled_providers() {
        let about = format!("from your provider {}", provider.name);
        offers.extend(
            provider
                .models
                .iter()
                .map(|model| (Offer::Listed(model.clone()), Choice::new(model, &about))),
        );
    }
    for (preset, variable) in keyed_presets(context, config) {
        offers.push((
            Offer::Preset(preset.name),
            Choice::new(preset.name, &format!("with the key in ${variable}")),
        ));
    }
    let ollama = tui::presets::table(OLLAMA, &context.env);
    if !config.providers.contains_key(OLLAMA)
        && let Ok(ollama) = provider_of(context, OLLAMA, &ollama)
        && let Ok(Ok(models)) =
            tokio::time::timeout(OLLAMA_WAIT, tui::test_connection(&ollama)).await
        && let Some(first) = models.first()
    {
        let more = if models.len() > 1 {
            format!(" and {} more", models.len() - 1)
        } else {
            String::new()
        };
        offers.push((
            Offer::Preset(OLLAMA),
            Choice::new("Ollama", &format!("running, with {first}{more}")),
        ));
    }
    if cfg!(feature = "local") {
        let pulled: Vec<_> = local::list(&context.home)?
            .into_iter()
            .filter(|it| it.details().is_ok_and(|details| details.abilities.chat))
            .map(|model| model.name)
            .collect();
        let here = pulled.iter().map(|model| (model.as_str(), "already on this machine"));
        let absent =
            LOCAL_MODELS.into_iter().filter(|(model, _)| !pulled.iter().any(|name| name == model));
        offers.extend(
            here.chain(absent)
                .map(|(model, about)| (Offer::Local(model.to_owned()), Choice::new(model, about))),
        );
    }
    offers.push((Offer::Another, Choice::new("Another provider…", "with an API key, or any URL")));
    Ok(offers)
}

async fn another(context: &Context, config: &Config) -> Result<Option<Pick>> {
    let known = tui::presets::choices();
    let choices = known.iter().map(|(name, address)| Choice::new(name, address)).collect();
    let Some((name, _)) =
        prompt::choose("Which provider?", choices, 0)?.and_then(|index| known.get(index))
    else {
        return Ok(None);
    };
    let mut table = tui::presets::table(name, &context.env);
    let preset = presets::named(name);
    let mut questions = Vec::new();
    let kind = preset.map(|preset| preset.kind);
    if kind == Some(ProviderKind::Bedrock) {
        questions.push(("region", "Region".to_owned(), false));
    } else if kind == Some(ProviderKind::Vertex) {
        questions.push(("project", "Google Cloud project".to_owned(), false));
    } else if table["base_url"] == "" || preset.is_some_and(|preset| preset.key_variable.is_none())
    {
        let example = preset.and_then(Preset::own_url).unwrap_or("http://localhost:8000/v1");
        questions.push(("base_url", format!("Base URL, such as {example}"), false));
    }
    if table.get("api_key").is_none() && kind != Some(ProviderKind::Vertex) {
        let question = match preset.and_then(Preset::key_page) {
            Some(page) => format!("API key (get one at {page})"),
            None if kind == Some(ProviderKind::Bedrock) => {
                "API key (enter alone to use your AWS settings)".to_owned()
            }
            None => "API key (enter alone for none)".to_owned(),
        };
        questions.push(("api_key", question, true));
    }
    for (key, question, secret) in questions {
        let field = Field::new(table[key].as_str().unwrap_or_default()).masked(secret);
        match prompt::input(&question, field)? {
            Some(answer) if answer.is_empty() => {}
            Some(answer) => table[key] = json!(answer),
            None => return Ok(None),
        }
    }
    anyhow::ensure!(table["base_url"] != "", "This provider needs a base URL.");
    // A provider that is configured already keeps its table.
    let mut own_name = name.clone();
    for number in 2.. {
        if !config.providers.contains_key(&own_name) {
            break;
        }
        own_name = format!("{name}-{number}");
    }
    connect(context, &own_name, table).await
}

/// Tries a provider and lets the user choose among its models, or name one if it will not list them.
async fn connect(context: &Context, name: &str, mut table: Value) -> Result<Option<Pick>> {
    let usual = table["models"][0].as_str().unwrap_or_default().to_owned();
    let provider = provider_of(context, name, &table)?;
    let mut progress = Live::new(Output::Stderr);
    progress.draw(&[], &[Line::styled(format!("  Contacting {name}…"), theme::FAINT)])?;
    let listed = tui::test_connection(&provider).await;
    drop(progress);
    let model = match listed {
        Ok(mut models) if !models.is_empty() => {
            models.sort_by_key(|model| *model != usual);
            let choices = models
                .iter()
                .map(|model| Choice::new(model, if *model == usual { "recommended" } else { "" }))
                .collect();
            prompt::choose(&format!("Which model from {name}?"), choices, 0)?
                .and_then(|index| models.into_iter().nth(index))
        }
        outcome => {
            warn(
                &outcome.map_or_else(
                    |error| format!("{error:#}"),
                    |_| "It lists no models.".to_owned(),
                ),
            )?;
            prompt::input("Name a model to use it anyway, or press esc", Field::new(&usual))?
        }
    };
    let Some(model) = model.filter(|model| !model.is_empty()) else { return Ok(None) };
    table["models"] = json!([model]);
    Ok(Some(Pick { model, provider: Some((name.to_owned(), table)) }))
}

fn provider_of(context: &Context, name: &str, table: &Value) -> Result<Arc<Provider>> {
    let mut config = edit::load_alone(["provider", name], table, &context.env)
        .map_err(|error| anyhow::anyhow!("{}", error.root_cause()))?;
    config.providers.remove(name).context("it is not a provider")
}

fn warn(text: &str) -> Result<()> {
    let lines = hang(
        Span::styled("! ", theme::WARNING),
        &(clean(text) + "\n"),
        theme::WARNING,
        Output::Stderr.columns(),
    );
    Ok(Output::Stderr.print(&lines)?)
}
