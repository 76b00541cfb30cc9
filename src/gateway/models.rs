//! `/v1/models`, in one shape that both OpenAI's and Anthropic's clients read.

use serde_json::{Value, json};

use super::reply::{self, Response};
use crate::chat::{Fault, FaultKind};
use crate::router::Model;

pub fn list(mut models: Vec<Model>) -> Response {
    models.dedup_by(|later, earlier| later.name == earlier.name);
    reply::json(&json!({
        "object": "list",
        "data": models.iter().map(entry).collect::<Vec<_>>(),
        "has_more": false,
        "first_id": models.first().map(|model| &model.name),
        "last_id": models.last().map(|model| &model.name),
    }))
}

/// `id` is as it stands in the path.
pub fn one(models: &[Model], id: &str) -> Result<Response, Fault> {
    let id = percent_encoding::percent_decode_str(id).decode_utf8_lossy();
    let Some(model) = models.iter().find(|model| model.name == id) else {
        let message = format!("there is no model `{id}`; GET /v1/models lists them");
        return Err(Fault::new(FaultKind::UnknownModel, message));
    };
    Ok(reply::json(&entry(model)))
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
