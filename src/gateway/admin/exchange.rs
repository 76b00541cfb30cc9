//! Reading admin requests and writing their replies.

use std::convert::Infallible;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{anyhow, bail};
use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Request, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::gateway::upload::read_body;
use crate::router::ledger::EditError;

const MAX_BODY: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

pub type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;
pub type Outcome = Result<Response, Refusal>;
pub type Object = Map<String, Value>;

pub struct Asked(pub Request<Incoming>);

impl Asked {
    /// A query parameter. An empty one counts as absent.
    pub fn parameter<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let mut pairs =
            url::form_urlencoded::parse(self.0.uri().query().unwrap_or_default().as_bytes());
        let text = pairs.find(|(key, value)| key == name && !value.is_empty());
        let parsed = text.map(|(_, text)| text.parse()).transpose();
        parsed.map_err(|error| {
            Refusal::invalid(format!("the parameter `{name}` is not valid: {error}"))
        })
    }

    pub async fn object(self) -> Result<Object, Refusal> {
        let body = read_body(self.0.into_body(), MAX_BODY, PATIENCE).await;
        let body = body.map_err(|refusal| match refusal.status {
            StatusCode::PAYLOAD_TOO_LARGE => {
                Refusal::new(refusal.status, "an admin request is at most 1 MiB")
            }
            status => Refusal::new(status, "the request's body stalled or broke off"),
        })?;
        match serde_json::from_slice(body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&body)) {
            Ok(Value::Object(object)) => Ok(object),
            Ok(_) => Err(Refusal::invalid("the body must be a JSON object")),
            Err(error) => Err(Refusal::invalid(format!("the body is not JSON: {error}"))),
        }
    }

    pub async fn json<T: DeserializeOwned>(self) -> Result<T, Refusal> {
        serde_path_to_error::deserialize(Value::from(self.object().await?))
            .map_err(Refusal::invalid)
    }
}

/// The path's segments, decoded one by one so that a name may hold a slash.
pub fn segments(path: &str) -> Result<Vec<String>, Refusal> {
    let decode = |segment| percent_decode_str(segment).decode_utf8().map(String::from);
    let segments = path.split('/').filter(|segment| !segment.is_empty()).map(decode);
    segments.collect::<Result<_, _>>().map_err(|_| Refusal::invalid("the path is not UTF-8"))
}

/// `old` with a JSON merge patch (RFC 7396) applied. A field that the patch removes gets its default.
///
/// A misspelt field is an error, since ignoring it could leave a key without its limit.
pub fn patched<T: Serialize + DeserializeOwned>(old: &T, patch: &Object) -> anyhow::Result<T> {
    let mut asked = serde_json::to_value(old)?;
    merge(&mut asked, &patch.clone().into());
    let new: T = serde_path_to_error::deserialize(&asked).map_err(|error| anyhow!("{error}"))?;
    match dropped_field(&asked, &serde_json::to_value(&new)?) {
        Some(field) => bail!("there is no field `{field}`"),
        None => Ok(new),
    }
}

/// The path of a field that did not survive being read and written again.
fn dropped_field(asked: &Value, kept: &Value) -> Option<String> {
    asked.as_object()?.iter().find_map(|(name, value)| match kept.get(name) {
        Some(kept) => dropped_field(value, kept).map(|inner| format!("{name}.{inner}")),
        None => (*value != json!({})).then(|| name.clone()),
    })
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return *target = patch.clone() };
    let mut fields = match target.take() {
        Value::Object(fields) => fields,
        _ => Object::new(),
    };
    for (name, change) in changes {
        // The long spellings would otherwise land beside the short ones, not on them.
        let name = match name.as_str() {
            "requests_per_minute" => "rpm",
            "tokens_per_minute" => "tpm",
            name => name,
        };
        match change {
            Value::Null => drop(fields.remove(name)),
            _ => merge(fields.entry(name).or_insert(Value::Null), change),
        }
    }
    *target = fields.into();
}

/// Takes from a patch the fields that a listing adds, so that a listed entry can be sent back.
pub fn take_listed_fields(patch: &mut Object, name: &str) -> Result<(), Refusal> {
    patch.remove("source");
    match patch.remove("name") {
        Some(given) if given != name => Err(Refusal::invalid("a name cannot be changed")),
        _ => Ok(()),
    }
}

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).boxed_unsync());
    *response.status_mut() = status;
    let headers = [
        (CONTENT_TYPE, content_type),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn with_status(status: StatusCode, value: &impl Serialize) -> Outcome {
    let body = serde_json::to_vec(value)
        .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(respond(status, "application/json", body))
}

pub fn ok(value: &impl Serialize) -> Outcome {
    with_status(StatusCode::OK, value)
}

pub fn no_content() -> Outcome {
    Ok(respond(StatusCode::NO_CONTENT, "application/json", ""))
}

pub struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: format!("{message:#}") }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is no such route: /docs lists them")
    }

    pub fn method(allowed: &'static str) -> Outcome {
        let refusal =
            Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes only {allowed}"));
        let mut response = refusal.into_response();
        response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
        Ok(response)
    }

    pub fn into_response(self) -> Response {
        let kind = match self.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        respond(
            self.status,
            "application/json",
            json!({"error": {"message": self.message, "type": kind}}).to_string(),
        )
    }
}

impl From<EditError> for Refusal {
    fn from(error: EditError) -> Self {
        let status = match error {
            EditError::Missing(..) => StatusCode::NOT_FOUND,
            EditError::Exists(..) => StatusCode::CONFLICT,
            EditError::ReadOnly(..) => StatusCode::FORBIDDEN,
            EditError::Invalid(_) => StatusCode::BAD_REQUEST,
            EditError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_patch_merges_objects_removes_nulls_and_replaces_the_rest() {
        let mut value = json!({"keep": 1, "list": [1, 2], "inner": {"a": 1, "b": 2}, "plain": 3});
        merge(
            &mut value,
            &json!({"list": [3], "inner": {"a": null, "c": 4}, "plain": {"x": null}}),
        );
        assert_eq!(value, json!({"keep": 1, "list": [3], "inner": {"b": 2, "c": 4}, "plain": {}}));
    }
}
