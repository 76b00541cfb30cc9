//! The routes that call a model: each reads its body and hands it to the router.

use http::StatusCode;
use http::header::CONTENT_ENCODING;

use crate::gateway::error::{Error, Result};
use crate::gateway::reply::Response;
use crate::gateway::request::Request;
use crate::llm::dialect::Format;
use crate::router::{CallContext, ClientCall, ClientReply, Route};

pub fn chat_completions(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Chat(Format::Chat))
}

pub fn messages(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Chat(Format::Messages))
}

pub fn responses(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Chat(Format::Responses))
}

pub fn completions(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Chat(Format::Completions))
}

pub fn count_tokens(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::CountTokens(Format::Messages))
}

pub fn embeddings(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Embeddings)
}

pub fn rerank(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Rerank)
}

pub fn images(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Images)
}

pub fn speech(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Speech)
}

pub fn transcriptions(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Transcriptions)
}

pub fn call(request: Request<'_>, route: Route) -> impl Future<Output = Result> {
    call_for(request, route, None)
}

/// `model` is the one that the path names, in a format whose bodies do not.
pub async fn call_for(request: Request<'_>, route: Route, model: Option<&str>) -> Result {
    let (caller, ledger) = (request.caller()?, request.ledger());
    let Request { state, config, id, head, upload, .. } = request;
    let body = match head.headers.get(CONTENT_ENCODING) {
        Some(encoding) if encoding != "identity" => {
            let message =
                format!("a body encoded as {encoding:?} is not accepted; send it as it is");
            Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message))
        }
        _ => {
            let limit = (config.gateway.max_body_bytes, "`max_body_bytes`");
            upload.read(limit, config).await
        }
    };
    let body = body.inspect_err(|Error { status, fault, .. }| {
        ledger.refused(caller, id, route.path(), "", status.as_u16(), &fault.message);
    })?;
    let context = &CallContext::client(caller.clone(), &head.headers);
    let (headers, closing) = (&head.headers, &state.closing);
    let call = ClientCall { id, caller, context, route, headers, closing };
    let ClientReply { headers, payload } = state.router.serve_for(&call, model, body).await?;
    let mut response = Response::new(payload);
    *response.headers_mut() = headers;
    Ok(response)
}
