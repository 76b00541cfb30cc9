//! The dashboard's files, which hold no data.

use http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_DNS_PREFETCH_CONTROL};
use http::{HeaderValue, StatusCode};

use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::Request;

/// With Trusted Types required and no policy to make them, no string can ever become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../../assets/dash/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = assets![
    "index.html",
    "icon.svg",
    "style.css",
    "main.js",
    "api.js",
    "format.js",
    "vendor/preact.js",
    "vendor/hooks.js",
    "vendor/htm.js",
    "vendor/marked.js",
    "ui/chart.js",
    "ui/data.js",
    "ui/form.js",
    "ui/frame.js",
    "ui/markdown.js",
    "ui/owner.js",
    "ui/parts.js",
    "ui/view.js",
    "chat/chat.js",
    "chat/composer.js",
    "chat/conversation.js",
    "chat/question.js",
    "chat/style.css",
    "chat/transcript.js",
    "chat/turn.js",
    "chat/undo.js",
    "pages/agents.js",
    "pages/budgets.js",
    "pages/jobs.js",
    "pages/key-forms.js",
    "pages/keys.js",
    "pages/local-models.js",
    "pages/mcp.js",
    "pages/memories.js",
    "pages/models.js",
    "pages/overview.js",
    "pages/people.js",
    "pages/playground.js",
    "pages/provider-form.js",
    "pages/providers.js",
    "pages/request.js",
    "pages/sign-in.js",
    "pages/skills.js",
    "pages/spend.js",
    "pages/tail.js",
];

pub async fn get(request: Request<'_>) -> Result {
    let name = if request.name.is_empty() { "index.html" } else { request.name };
    let missing = || Error::new(StatusCode::NOT_FOUND, "the dashboard has no such file");
    let (_, content) = ASSETS.iter().find(|(known, _)| *known == name).ok_or_else(missing)?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let mut response = reply::whole(HeaderValue::from_static(content_type), *content);
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    response.headers_mut().insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    // Or a link that a model wrote could carry data out in its host's name, unclicked.
    response.headers_mut().insert(X_DNS_PREFETCH_CONTROL, HeaderValue::from_static("off"));
    Ok(response)
}
