//! `/v1/admin/leases`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::chat::{Fault, FaultKind, Microdollars};
use crate::config::Secret;
use crate::config::ledger::Key;
use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::Request;
use crate::router::ledger::Lease;

#[derive(Deserialize, ToSchema)]
struct LeaseTerms {
    /// Its usage is listed under this.
    name: String,
    /// `lease-` and 32 or more random characters.
    #[schema(value_type = String)]
    key: Secret,
    /// How long it lasts from now. 0 ends it.
    seconds: u16,
    /// US dollars, for this key alone.
    budget: Option<f64>,
    /// From the last reply, for a gateway that has restarted since.
    #[serde(default)]
    spent_microdollars: u64,
    /// Refuse the lease unless this model is served.
    model: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct LeaseState {
    spent_microdollars: u64,
    /// Of `model`, where it is known.
    context_window: Option<u32>,
}

/// Lease a key, or renew its lease
///
/// It may use every model, is kept in this gateway's memory alone, and does not close an open gateway.
#[utoipa::path(post, path = "/v1/admin/leases", tag = "Admin", security(("admin_token" = [])),
    request_body(content = LeaseTerms, example = json!({"name": "ci", "key": "lease-replace-with-32-random-characters", "seconds": 600, "budget": 2})),
    responses(
        (status = 200, description = "What it has spent", body = LeaseState),
        (status = 404, description = "No provider serves the model"),
    ))]
pub async fn keep_lease(mut request: Request<'_>) -> Result {
    let LeaseTerms { name, key, seconds, budget, spent_microdollars, model } =
        request.json().await?;
    Key { name: name.clone(), budget, ..Key::default() }.check().map_err(Error::invalid)?;
    let (router, mut context_window) = (&request.state.router, None);
    if let Some(model) = model {
        if !router.serves(&model).await {
            let message = format!(
                "no provider serves the model `{model}`: add it with `crabtalk config`, or fetch it \
                 with `crabtalk model pull`"
            );
            return Err(Fault::new(FaultKind::UnknownModel, message).into());
        }
        context_window = router.context_window(&model).await;
    }
    let spent = request.ledger().lease(&Lease {
        name: &name,
        secret: key.expose(),
        budget: budget.map(Microdollars::from_dollars),
        spent: Microdollars(spent_microdollars),
        term: Duration::from_secs(seconds.into()),
    })?;
    Ok(reply::json(&LeaseState { spent_microdollars: spent.0, context_window })?)
}
