//! The one error of every route, and its reply in the form that the caller reads.

use std::fmt::Display;

use http::header::RETRY_AFTER;
use http::{HeaderName, HeaderValue, StatusCode};
use serde_json::json;

use super::reply::{self, JSON, Response};
use crate::chat::{Fault, FaultKind};
use crate::config::ConfigError;
use crate::llm::dialect::Format;
use crate::router::ledger::EditError;
use crate::router::{ErrorReply, Failure};

pub type Result<T = Response, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Error {
    pub status: StatusCode,
    pub fault: Fault,
    reply: Option<Box<ErrorReply>>,
}

impl Error {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        let kind = match status.as_u16() {
            401 | 403 => FaultKind::Unauthorized,
            408 => FaultKind::Timeout,
            500.. => FaultKind::Unavailable,
            _ => FaultKind::Invalid,
        };
        Self { status, fault: Fault::new(kind, format!("{message:#}")), reply: None }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.reply.get_or_insert_default().headers.insert(name, value);
        self
    }

    /// `format` is that of a model API's client. The admin API and the dashboard have none.
    pub fn into_response(self, format: Option<Format>) -> Response {
        let Self { status, fault, reply } = self;
        let ErrorReply { headers, body } = reply.map(|reply| *reply).unwrap_or_default();
        let body = body.unwrap_or_else(|| match format {
            Some(format) => format.error_body(status, &fault),
            None => json!({"error": {"message": fault.message, "type": label(status)}})
                .to_string()
                .into(),
        });
        let mut response = reply::whole(JSON, body);
        *response.status_mut() = status;
        response.headers_mut().extend(headers);
        if let Some(wait) = fault.retry_after {
            let seconds = wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0));
            response.headers_mut().entry(RETRY_AFTER).or_insert(seconds.into());
        }
        if matches!(fault.kind, FaultKind::BudgetSpent | FaultKind::TaskBudgetSpent) {
            // The official SDKs retry every other 429.
            let name = HeaderName::from_static("x-should-retry");
            response.headers_mut().insert(name, HeaderValue::from_static("false"));
        }
        response
    }
}

fn label(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        500.. => "server_error",
        _ => "invalid_request_error",
    }
}

impl From<Failure> for Error {
    fn from(Failure { fault, status, reply, .. }: Failure) -> Self {
        Self { status, fault, reply }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Failure::from(fault).into()
    }
}

impl From<EditError> for Error {
    fn from(error: EditError) -> Self {
        let status = match error {
            EditError::Missing(..) => StatusCode::NOT_FOUND,
            EditError::Exists(..) | EditError::HasKeys(..) => StatusCode::CONFLICT,
            EditError::ReadOnly(..) => StatusCode::FORBIDDEN,
            EditError::Invalid(_) => StatusCode::BAD_REQUEST,
            EditError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::Invalid(_) => Self::invalid(error),
            ConfigError::Io(_) => Self::unavailable(error),
        }
    }
}

/// From writing a reply.
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}
