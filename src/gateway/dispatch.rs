//! Takes a request to its handler, and puts on every reply what all of them carry.

use http::header::{ALLOW, CACHE_CONTROL, CONNECTION, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;

use super::access::Access;
use super::error::{Error, Result};
use super::reply::Response;
use super::request::Request;
use super::routes::{self, Resource};
use super::state::State;
use super::upload::Upload;
use super::{api, origin};
use crate::config::Config;
use crate::llm::dialect::Format;
use crate::router::ledger::RequestId;

pub async fn respond(state: &State, request: http::Request<Incoming>) -> Response {
    let (id, config, (mut head, body)) =
        (RequestId::new(), state.config.current(), request.into_parts());
    let format = api::recognize(&mut head);
    let (mut upload, found) = (Upload::Unread(body), routes::find(head.uri.path()));
    let format = found.is_none_or(|(it, _)| it.is_model_api).then_some(format);
    let cors = origin::permitted(&config.gateway, &head.headers);
    let result = match &cors {
        Some(_) if head.method == Method::OPTIONS => Ok(origin::preflight(&head.headers)),
        _ => handle(state, &config, id, &head, &mut upload, found).await,
    };
    let mut response = result.unwrap_or_else(|error| {
        tracing::debug!(%id, status = error.status.as_u16(), error = error.fault.for_log(), "refused");
        api::ollama::for_its_program(error, &head.headers).into_response(format)
    });
    let is_reusable = upload.finish(&head.headers).await;
    let headers = response.headers_mut();
    if !is_reusable {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    if format.is_none() {
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    }
    if let Ok(id) = HeaderValue::from_bytes(&id.text()) {
        if format == Some(Format::Messages) {
            headers.insert(const { HeaderName::from_static("request-id") }, id.clone());
        }
        headers.insert(const { HeaderName::from_static("x-request-id") }, id);
    }
    if let Some(origin) = cors {
        origin::grant(origin, headers);
    }
    response
}

/// Access is checked before the body is read, so a stranger cannot make us hold one.
async fn handle(
    state: &State,
    config: &Config,
    id: RequestId,
    head: &Parts,
    upload: &mut Upload,
    found: Option<(&'static Resource, &str)>,
) -> Result {
    let (method, path, ledger) = (&head.method, head.uri.path(), state.router.ledger());
    if !ledger.requires_keys() {
        origin::check(&config.gateway, state.address, &head.headers)?;
    }
    let Some((resource, name)) = found else {
        let hint = if config.serves_openapi() { "; /docs lists them" } else { "" };
        let message = format!("there is no route {method} {path}{hint}");
        return Err(Error::new(StatusCode::NOT_FOUND, message));
    };
    let Some(route) = resource.route(method) else {
        let methods = resource.methods();
        let message = format!("{path} takes {methods}, not {method}");
        let allow = HeaderValue::try_from(methods).map_err(Error::invalid)?;
        return Err(Error::new(StatusCode::METHOD_NOT_ALLOWED, message).with_header(ALLOW, allow));
    };
    let caller = route.access.check(state, &head.headers).await.inspect_err(|error| {
        if route.access == Access::Key && method == Method::POST {
            ledger.unauthenticated(
                id,
                [resource.usual_prefix, route.path].concat(),
                error.status.as_u16(),
                &error.fault,
            );
        }
    })?;
    let caller = caller.as_ref();
    let name = percent_decode_str(name).decode_utf8();
    let name = &name.map_err(|_| Error::invalid("the path is not UTF-8"))?;
    (route.handler)(Request { state, config, id, head, upload, name, access: route.access, caller })
        .await
}
