//! `/v1/admin/keys`.

use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::exchange::{
    Asked, Outcome, Refusal, no_content, ok, patched, take_listed_fields, with_status,
};
use crate::config::Secret;
use crate::config::ledger::Key;
use crate::router::ledger::{EditError, Ledger, Source};

#[derive(Serialize, ToSchema)]
struct ListedKey {
    #[serde(flatten)]
    key: Key,
    source: Source,
}

/// List keys
#[utoipa::path(get, path = "/v1/admin/keys", tag = "Admin", security(("admin_token" = [])),
    responses((status = 200, description = "Every key, with its secret masked", body = Vec<ListedKey>)))]
pub async fn list_keys(ledger: &Ledger) -> Outcome {
    ok(&Vec::from_iter(
        ledger.keys().await?.into_iter().map(|(key, source)| ListedKey { key, source }),
    ))
}

/// Create a key
#[utoipa::path(post, path = "/v1/admin/keys", tag = "Admin", security(("admin_token" = [])),
    request_body(content = Key, example = json!({"name": "team-a", "models": ["*"], "rate_limit": {"rpm": 60}})),
    responses(
        (status = 201, description = "The key, with its secret for the only time", body = ListedKey),
        (status = 409, description = "The name is taken"),
    ))]
pub async fn create_key(ledger: &Ledger, asked: Asked) -> Outcome {
    let key: Key = patched(&Key::default(), &asked.object().await?).map_err(Refusal::invalid)?;
    if !key.key.is_empty() {
        return Err(Refusal::invalid("leave `key` out: the gateway makes the secret"));
    }
    with_status(
        StatusCode::CREATED,
        &ListedKey { key: ledger.create_key(key).await?, source: Source::Dynamic },
    )
}

/// Get a key
#[utoipa::path(get, path = "/v1/admin/keys/{name}", tag = "Admin", security(("admin_token" = [])),
    params(("name" = String, Path)),
    responses((status = 200, description = "The key", body = ListedKey), (status = 404, description = "No such key")))]
pub async fn get_key(ledger: &Ledger, name: &str) -> Outcome {
    let found = ledger.keys().await?.into_iter().find(|(key, _)| key.name == name);
    let (key, source) = found.ok_or_else(|| EditError::Missing("key", name.into()))?;
    ok(&ListedKey { key, source })
}

/// Update a key
///
/// The body is a JSON merge patch: `null` removes a setting.
#[utoipa::path(patch, path = "/v1/admin/keys/{name}", tag = "Admin", security(("admin_token" = [])),
    params(("name" = String, Path)),
    request_body(content = Key, example = json!({"rate_limit": {"rpm": 120}})),
    responses(
        (status = 200, description = "The key", body = ListedKey),
        (status = 403, description = "It is defined in the config file"),
        (status = 404, description = "No such key"),
    ))]
pub async fn update_key(ledger: &Ledger, name: &str, asked: Asked) -> Outcome {
    let mut patch = asked.object().await?;
    take_listed_fields(&mut patch, name)?;
    if patch.remove("key").is_some_and(|secret| !secret.as_str().is_some_and(Secret::is_mask)) {
        return Err(Refusal::invalid(
            "a key's secret cannot be changed: delete the key and create it again",
        ));
    }
    ledger.change_key(name, |old| patched(old, &patch).map(Some)).await?;
    get_key(ledger, name).await
}

/// Revoke a key
#[utoipa::path(delete, path = "/v1/admin/keys/{name}", tag = "Admin", security(("admin_token" = [])),
    params(("name" = String, Path)),
    responses(
        (status = 204, description = "Revoked"),
        (status = 403, description = "It is defined in the config file"),
        (status = 404, description = "No such key"),
    ))]
pub async fn delete_key(ledger: &Ledger, name: &str) -> Outcome {
    ledger.change_key(name, |_| Ok(None)).await?;
    no_content()
}
