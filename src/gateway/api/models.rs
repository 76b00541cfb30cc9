//! `/v1/models`, in one shape that both OpenAI's and Anthropic's clients read.

use serde_json::{Value, json};

use crate::chat::{Fault, FaultKind};
use crate::gateway::error::Result;
use crate::gateway::reply;
use crate::gateway::request::Request;
use crate::router::Model;

pub async fn list(request: Request<'_>) -> Result {
    let mut models = request.state.router.models_for(request.caller()?).await;
    models.dedup_by(|later, earlier| later.name == earlier.name);
    Ok(reply::json(&json!({
        "object": "list",
        "data": models.iter().map(entry).collect::<Vec<_>>(),
        "has_more": false,
        "first_id": models.first().map(|model| &model.name),
        "last_id": models.last().map(|model| &model.name),
    }))?)
}

pub async fn get(request: Request<'_>) -> Result {
    let (models, id) = (request.state.router.models_for(request.caller()?).await, request.name);
    let Some(model) = models.iter().find(|model| model.name == id) else {
        let message = format!("there is no model `{id}`; GET /v1/models lists them");
        return Err(Fault::new(FaultKind::UnknownModel, message).into());
    };
    Ok(reply::json(&entry(model))?)
}

/// Both formats demand a date, which no config holds; the epoch stands for "unknown".
fn entry(model: &Model) -> Value {
    json!({
        "id": model.name,
        "object": "model",
        "created": 0,
        "owned_by": model.provider,
        "type": "model",
        "display_name": model.name,
        "created_at": "1970-01-01T00:00:00Z",
    })
}
