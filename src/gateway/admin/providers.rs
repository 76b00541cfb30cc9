//! `/v1/admin/providers`.

use std::time::Duration;

use anyhow::Context;
use http::StatusCode;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::masked_url;
use super::patch::{patched, take_listed_fields};
use crate::config::{Provider, ProviderKind, Secret};
use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::{Object, Request};
use crate::router::Router;
use crate::router::ledger::{EditError, Ledger, Source};

const MODEL_LIST_TIMEOUT: Duration = Duration::from_secs(20);

/// A provider, with its secrets masked.
#[derive(Serialize, ToSchema)]
pub struct ListedProvider {
    name: String,
    source: Source,
    /// The keys of its table in the config file.
    #[serde(flatten)]
    #[schema(value_type = Object)]
    settings: Provider,
}

impl ListedProvider {
    pub fn new(provider: &Provider, source: Source) -> Self {
        let mut settings = provider.masked();
        settings.kind = Some(provider.kind());
        // A command may spell the key out.
        settings.api_key_command = provider.api_key_command.as_ref().map(|_| "****".into());
        Self { name: provider.name.clone(), source, settings }
    }
}

/// Reads the settings of the provider `name` from a request, leaving out any secret sent back masked.
pub fn read_patch(mut patch: Object, name: &str) -> Result<Object> {
    take_listed_fields(&mut patch, name)?;
    let is_new = |_: &String, value: &mut Value| !value.as_str().is_some_and(Secret::is_mask);
    patch.retain(is_new);
    if let Some(headers) = patch.get_mut("headers").and_then(Value::as_object_mut) {
        headers.retain(is_new);
    }
    if patch.get("api_key_command").is_some_and(|command| !command.is_null()) {
        return Err(Error::invalid(
            "api_key_command runs a program, so it can only be set in the config file",
        ));
    }
    Ok(patch)
}

/// Reads a new provider's name and settings from a request.
pub fn read_new(body: Object) -> Result<(String, Object)> {
    let name = body
        .get("name")
        .and_then(Value::as_str)
        .ok_or_else(|| Error::invalid("a provider needs a `name`"))?;
    crate::config::check_name("provider", name).map_err(Error::invalid)?;
    let name = name.to_owned();
    read_patch(body, &name).map(|patch| (name, patch))
}

/// A copy with what its name and URL imply filled in, or the reason that it could not serve.
pub fn settled(provider: &Provider, name: &str) -> anyhow::Result<Provider> {
    let mut provider = provider.clone();
    provider.settle(name).map(|()| provider)
}

pub async fn fetch_models(router: &Router, provider: &Provider) -> Result<Vec<String>> {
    let fetch = async {
        let listing = crate::llm::provider::list_models(router.http(), provider);
        let models = tokio::time::timeout(MODEL_LIST_TIMEOUT, listing)
            .await
            .context("it did not answer")??;
        anyhow::ensure!(!models.is_empty(), "its list is empty");
        anyhow::Ok(models)
    };
    fetch.await.map_err(|error| {
        let message = format!("cannot get the models of `{}`: {error:#}", provider.name);
        Error::new(
            StatusCode::BAD_GATEWAY,
            format!("{message}. Check its URL and key, or name its models"),
        )
    })
}

/// The models of a new provider: those given, or else the ones that it lists.
pub async fn models_of(router: &Router, provider: &Provider) -> Result<Vec<String>> {
    if provider.models.is_empty() && provider.kind() != ProviderKind::LlamaCpp {
        return fetch_models(router, provider).await;
    }
    Ok(provider.models.clone())
}

/// List providers
#[utoipa::path(get, path = "/v1/admin/providers", tag = "Admin", security(("admin_token" = [])),
    responses((status = 200, description = "Every provider", body = Vec<ListedProvider>)))]
pub async fn list_providers(request: Request<'_>) -> Result {
    let ledger = request.ledger();
    let providers = ledger.all_providers().await?;
    Ok(reply::json(&Vec::from_iter(
        providers.iter().map(|(provider, source)| ListedProvider::new(provider, *source)),
    ))?)
}

/// Create a provider
///
/// It serves at once. Without `models`, the provider is asked for its list.
#[utoipa::path(post, path = "/v1/admin/providers", tag = "Admin", security(("admin_token" = [])),
    request_body(content = Object, example = json!({"name": "backup", "kind": "openai", "api_key": "sk-…", "models": ["gpt-6-sol"]})),
    responses(
        (status = 201, description = "The provider", body = ListedProvider),
        (status = 409, description = "The name is taken"),
        (status = 502, description = "Its models could not be listed"),
    ))]
pub async fn create_provider(mut request: Request<'_>) -> Result {
    let router = &request.state.router;
    let (name, patch) = read_new(request.object().await?)?;
    let mut provider = patched(&Provider::default(), &patch).map_err(Error::invalid)?;
    provider.models =
        models_of(router, &settled(&provider, &name).map_err(Error::invalid)?).await?;
    let listed =
        ListedProvider::new(&settled(&provider, &name).map_err(Error::invalid)?, Source::Dynamic);
    router.ledger().create_provider(&name, provider).await?;
    Ok(reply::created(&listed)?)
}

/// Get a provider
#[utoipa::path(get, path = "/v1/admin/providers/{name}", tag = "Admin", security(("admin_token" = [])),
    params(("name" = String, Path)),
    responses(
        (status = 200, description = "The provider", body = ListedProvider),
        (status = 404, description = "No such provider"),
    ))]
pub async fn get_provider(request: Request<'_>) -> Result {
    let (ledger, name) = (request.ledger(), request.name);
    let (provider, source) = find(ledger, name).await?;
    Ok(reply::json(&ListedProvider::new(&provider, source))?)
}

pub async fn find(ledger: &Ledger, name: &str) -> Result<(Provider, Source), EditError> {
    let found =
        ledger.all_providers().await?.into_iter().find(|(provider, _)| provider.name == name);
    found.ok_or_else(|| EditError::Missing("provider", name.into()))
}

/// Update a provider
///
/// The body is a JSON merge patch: `null` restores a setting's default.
#[utoipa::path(patch, path = "/v1/admin/providers/{name}", tag = "Admin", security(("admin_token" = [])),
    params(("name" = String, Path)),
    request_body(content = Object, example = json!({"weight": 5})),
    responses(
        (status = 200, description = "The provider", body = ListedProvider),
        (status = 403, description = "It is defined in the config file"),
        (status = 404, description = "No such provider"),
    ))]
pub async fn update_provider(mut request: Request<'_>) -> Result {
    let (ledger, name) = (request.ledger(), request.name);
    let (mut body, (saved, _)) = (request.object().await?, find(ledger, name).await?);
    masked_url::restore(&mut body, &saved, saved.base_url.as_deref())?;
    let patch = read_patch(body, name)?;
    let change = |old: &Provider| {
        let new = patched(old, &patch)?;
        settled(&new, name).map(|_| Some(new))
    };
    ledger.change_provider(name, change).await?;
    get_provider(request).await
}

/// Delete a provider
#[utoipa::path(delete, path = "/v1/admin/providers/{name}", tag = "Admin", security(("admin_token" = [])),
    params(("name" = String, Path)),
    responses(
        (status = 204, description = "Deleted"),
        (status = 403, description = "It is defined in the config file"),
        (status = 404, description = "No such provider"),
    ))]
pub async fn delete_provider(request: Request<'_>) -> Result {
    let (ledger, name) = (request.ledger(), request.name);
    ledger.change_provider(name, |_| Ok(None)).await?;
    Ok(reply::no_content())
}
