//! A request that has been routed and let in, as its handler sees it.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::access::Access;
use super::error::{Error, Result};
use super::reply;
use super::state::State;
use super::upload::Upload;
use crate::config::Config;
use crate::llm::dialect::check_object_size;
use crate::router::ledger::{Caller, Ledger, RequestId};

const MAX_ADMIN_BODY: usize = 1 << 20;
const MAX_PUBLIC_BODY: usize = 4 << 10;

pub type Object = Map<String, Value>;

pub struct Request<'a> {
    pub state: &'a State,
    pub config: &'a Config,
    pub id: RequestId,
    pub head: &'a Parts,
    pub upload: &'a mut Upload,
    /// What stands for `{name}` in the route's path, decoded.
    pub name: &'a str,
    pub access: Access,
    /// Set on the routes that take a key.
    pub caller: Option<&'a Arc<Caller>>,
}

impl<'a> Request<'a> {
    pub fn ledger(&self) -> &'a Ledger {
        self.state.router.ledger()
    }

    pub fn caller(&self) -> Result<&'a Arc<Caller>> {
        self.caller
            .ok_or_else(|| Error::new(StatusCode::UNAUTHORIZED, "this route needs an API key"))
    }

    /// A query parameter. An empty one counts as absent.
    pub fn parameter<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let query = self.head.uri.query().unwrap_or_default();
        let mut pairs = url::form_urlencoded::parse(query.as_bytes());
        let text = pairs.find(|(key, value)| key == name && !value.is_empty());
        let parsed = text.map(|(_, text)| text.parse()).transpose();
        parsed.map_err(|error| {
            Error::invalid(format!("the parameter `{name}` is not valid: {error}"))
        })
    }

    /// The body of a request to the admin API or the dashboard.
    pub async fn object(&mut self) -> Result<Object> {
        let limit = match self.access {
            Access::Public => (MAX_PUBLIC_BODY, "the limit for requests that need no key"),
            _ => (MAX_ADMIN_BODY, "the limit for admin requests"),
        };
        let body = self.upload.read(limit, self.config).await?;
        let body = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&body);
        let not_json = |error| Error::invalid(format!("the body is not JSON: {error}"));
        if !serde_json::from_slice::<&RawValue>(body).map_err(not_json)?.get().starts_with('{') {
            return Err(Error::invalid("the body must be a JSON object"));
        }
        check_object_size(body)?;
        serde_json::from_slice(body).map_err(not_json)
    }

    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        serde_path_to_error::deserialize(Value::from(self.object().await?)).map_err(Error::invalid)
    }
}

/// Runs file work off the async threads. Its errors are the caller's to fix.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Error::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
        .map_err(Error::invalid)
}

/// A reply of many lines, written off the async threads.
pub async fn long_json<T: Serialize + Send + 'static>(lines: Vec<T>) -> Result {
    blocking(move || Ok(reply::json(&lines)?)).await
}
