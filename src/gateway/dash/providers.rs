//! Adding, testing, changing and removing providers, whether in the home's config or dynamic.

use anyhow::ensure;
use http::StatusCode;
use serde_json::{Value, json};
use toml_edit::DocumentMut;

use super::pins::unpinning;
use super::save::save;
use crate::config::{Provider, ProviderKind, edit};
use crate::gateway::access::Access;
use crate::gateway::admin::patch::patched;
use crate::gateway::admin::{masked_url, providers};
use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::{Object, Request, blocking};
use crate::gateway::state::State;
use crate::llm::provider::{Endpoint, Upstream};
use crate::router::ledger::{EditError, Source};

pub async fn add(mut request: Request<'_>) -> Result {
    let state = request.state;
    let (mut patch, provider) = read_new(&mut request).await?;
    patch.insert("models".into(), providers::models_of(&state.router, &provider).await?.into());
    let name = provider.name;
    save(state, move |document| {
        ensure!(table(document, &name).is_none(), "config.toml has a provider named {name} now");
        edit::patch_provider(document, &name, &patch.into())
    })
    .await?;
    Ok(reply::no_content())
}

/// The body is a merge patch. With `models_before`, only the difference of the two lists is applied,
/// so that what was changed by hand meanwhile stays.
pub async fn change(mut request: Request<'_>) -> Result {
    let (state, name) = (request.state, request.name);
    let mut body = read_body(&mut request).await?;
    let before = body.remove("models_before").map(serde_json::from_value::<Vec<String>>);
    let before = before.transpose().map_err(Error::invalid)?;
    let (saved, source) = providers::find(request.ledger(), name).await?;
    let mut patch = read_change(state, body, &saved, source).await?;
    if patch.get("models").is_some_and(|models| models.is_null() || *models == json!([])) {
        let provider = draft(state, &saved, &patch, name)?;
        patch.insert("models".into(), providers::models_of(&state.router, &provider).await?.into());
    }
    let wanted = patched(&Provider::default(), &patch).map_err(Error::invalid)?.models;
    let lists = before.filter(|_| patch.contains_key("models")).map(|before| (before, wanted));
    let change = async {
        match source {
            Source::Config => change_in_file(state, saved, patch, lists).await,
            Source::Dynamic => {
                let change = |old: &Provider| {
                    let mut new = patched(old, &patch)?;
                    if let Some((before, wanted)) = &lists {
                        new.models = relisted(old.models.clone(), before, wanted);
                    }
                    providers::settled(&new, name).map(|_| Some(new))
                };
                Ok(state.router.ledger().change_provider(name, change).await?)
            }
        }
    };
    unpinning(state, change).await
}

pub async fn remove(request: Request<'_>) -> Result {
    let (state, ledger, name) = (request.state, request.ledger(), request.name.to_owned());
    let removal = async {
        match providers::find(ledger, &name).await?.1 {
            Source::Dynamic => Ok(ledger.change_provider(&name, |_| Ok(None)).await?),
            Source::Config => {
                save(state, move |document| edit::patch_provider(document, &name, &Value::Null))
                    .await
            }
        }
    };
    unpinning(state, removal).await
}

/// Asks a provider that has not been saved yet for its models.
pub async fn probe_new(mut request: Request<'_>) -> Result {
    let (_, provider) = read_new(&mut request).await?;
    probe(request.state, provider).await
}

/// The same for a saved one, with changes that have not been saved.
pub async fn probe_changed(mut request: Request<'_>) -> Result {
    let (state, name) = (request.state, request.name);
    let (saved, source) = providers::find(request.ledger(), name).await?;
    let patch = read_change(state, read_body(&mut request).await?, &saved, source).await?;
    let provider = draft(state, &saved, &patch, name)?;
    let origin = |it: &Provider| Some(url::Url::parse(&it.url()?).ok()?.origin());
    if origin(&provider) != origin(&saved)
        && provider.secrets().any(|secret| saved.secrets().any(|old| old == secret))
        && (!patch.contains_key("api_key") || !saved.headers.is_empty())
    {
        let message = "a test sends no saved secret to another host: enter the key, or save first";
        return Err(Error::invalid(message));
    }
    probe(state, provider).await
}

/// `models` is null for a kind that has no list to ask for.
async fn probe(state: &State, provider: Provider) -> Result {
    let has_list = provider.kind() != ProviderKind::LlamaCpp
        && Upstream::new(provider.clone()).supports(Endpoint::Models);
    let models = match has_list {
        true => Some(providers::fetch_models(&state.router, &provider).await?),
        false => None,
    };
    Ok(reply::json(&json!({ "models": models }))?)
}

/// A `${VAR}` would hand any secret in the owner's environment to a host of the caller's choice.
async fn read_body(request: &mut Request<'_>) -> Result<Object> {
    let body = request.object().await?;
    if !request.config.origin.standalone && serde_json::to_string(&body)?.contains("${") {
        Access::OwnerKey.check(request.state, &request.head.headers).await.map_err(|_| {
            let message = "only the machine's owner may use `${NAME}`: type the value, or sign in \
                           with the link from `crabtalk dash`";
            Error::new(StatusCode::FORBIDDEN, message)
        })?;
    }
    Ok(body)
}

async fn read_new(request: &mut Request<'_>) -> Result<(Object, Provider)> {
    let (name, patch) = providers::read_new(read_body(request).await?)?;
    if providers::find(request.ledger(), &name).await.is_ok() {
        return Err(EditError::Exists("provider", name).into());
    }
    let provider = draft(request.state, &Provider::default(), &patch, &name)?;
    Ok((patch, provider))
}

async fn read_change(
    state: &State,
    mut body: Object,
    saved: &Provider,
    source: Source,
) -> Result<Object> {
    let (file, name) = (state.config.current().origin.file.clone(), saved.name.clone());
    let in_file = move || {
        let document = edit::read(&file)?;
        Ok(table(&document, &name).and_then(|it| it.get("base_url")?.as_str()).map(str::to_owned))
    };
    let written = match source {
        Source::Config => blocking(in_file).await?,
        Source::Dynamic => saved.base_url.clone(),
    };
    masked_url::restore(&mut body, saved, written.as_deref())?;
    providers::read_patch(body, &saved.name)
}

/// The provider as it would load once saved.
fn draft(state: &State, saved: &Provider, patch: &Object, name: &str) -> Result<Provider> {
    let (config, mut patch) = (state.config.current(), patch.clone());
    for value in patch.values_mut().filter(|it| it.is_string() && !config.origin.standalone) {
        // Loaded as a config of its own, which expands `${VAR}` as the file would.
        let mut loaded = edit::load_alone(["env", "value"], value, &config.origin.env)
            .map_err(Error::invalid)?;
        *value = loaded.env.remove("value").into();
    }
    patched(saved, &patch)
        .and_then(|provider| providers::settled(&provider, name))
        .map_err(Error::invalid)
}

async fn change_in_file(
    state: &State,
    saved: Provider,
    mut patch: Object,
    lists: Option<(Vec<String>, Vec<String>)>,
) -> Result<()> {
    save(state, move |document| {
        let table = table(document, &saved.name);
        let table = table.ok_or_else(|| anyhow::anyhow!("it is no longer in config.toml"))?;
        if let Some((before, wanted)) = lists {
            let listed = table.get("models").and_then(|it| it.as_array()).into_iter().flatten();
            let listed = listed.filter_map(|it| it.as_str()).map(str::to_owned).collect();
            patch.insert("models".into(), relisted(listed, &before, &wanted).into());
        }
        if ["kind", "base_url"].iter().any(|key| patch.contains_key(*key)) {
            let is_written = |key: &str| table.get(key).is_some() || patch.contains_key(key);
            let implied = edit::implied(&saved, is_written);
            patch.extend(implied);
            // The key's older name may not stand beside it.
            if patch.contains_key("kind") {
                patch.insert("standard".into(), Value::Null);
            }
        }
        edit::patch_provider(document, &saved.name, &patch.into())
    })
    .await
}

fn table<'a>(document: &'a DocumentMut, name: &str) -> Option<&'a toml_edit::Item> {
    edit::get(document, &[edit::provider_section(document, name), name])
}

/// `listed`, changed as `before` was to make `wanted`.
fn relisted(mut listed: Vec<String>, before: &[String], wanted: &[String]) -> Vec<String> {
    listed.retain(|model| wanted.contains(model) || !before.contains(model));
    for model in wanted {
        if !before.contains(model) && !listed.contains(model) {
            listed.push(model.clone());
        }
    }
    listed
}
