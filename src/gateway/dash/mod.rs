//! The dashboard: a page that holds no data, and the routes that it needs beyond the admin API.

mod agents;
mod models;
mod routing;
mod tickets;

use http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use http::{HeaderValue, StatusCode};

use self::models::Pulls;
use self::tickets::Tickets;
use super::admin::Admin;
use super::admin::exchange::{Asked, Outcome, Refusal, respond};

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
    "dom.js",
    "format.js",
    "form.js",
    "chart.js",
    "overview.js",
    "providers.js",
    "keys.js",
    "models.js",
    "agents.js",
];

#[derive(Default)]
pub struct Dash {
    tickets: Tickets,
    pulls: Pulls,
}

impl Dash {
    /// `path` is what follows `/dash`.
    pub async fn route(&self, admin: &Admin, method: &str, path: &[&str], asked: Asked) -> Outcome {
        let path = match (method, path) {
            ("GET" | "HEAD", []) => return asset("index.html"),
            ("GET" | "HEAD", [name]) => return asset(name),
            ("POST", ["api", "sign-in"]) => return self.tickets.redeem(admin, asked).await,
            (_, ["api", rest @ ..]) => rest,
            _ => return Err(Refusal::no_route()),
        };
        admin.authorize(&asked).await?;
        match (method, path) {
            ("POST", ["tickets"]) => self.tickets.issue(),
            ("GET", ["routing"]) => routing::show(admin).await,
            ("POST", ["providers"]) => routing::add_provider(admin, asked).await,
            ("PATCH", ["providers", name]) => routing::change_provider(admin, name, asked).await,
            ("DELETE", ["providers", name]) => routing::remove_provider(admin, name).await,
            ("POST", ["probe"]) => routing::probe(admin, asked).await,
            ("PUT", ["pins", model]) => routing::pin(admin, model, asked).await,
            ("PUT", ["budgets", name]) => routing::set_budget(admin, name, asked).await,
            ("GET", ["models"]) => self.pulls.show(admin).await,
            ("PUT", ["models", name]) => self.pulls.start(admin, name),
            ("DELETE", ["models", name]) => models::remove(admin, name).await,
            ("DELETE", ["pulls", name]) => self.pulls.cancel(name),
            ("GET", ["search"]) => models::search(admin, asked).await,
            ("GET", ["agents"]) => agents::show(&admin.home).await,
            _ => Err(Refusal::no_route()),
        }
    }
}

fn asset(name: &str) -> Outcome {
    let (_, content) =
        ASSETS.iter().find(|(known, _)| *known == name).ok_or_else(Refusal::no_route)?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let mut response = respond(StatusCode::OK, content_type, *content);
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    response.headers_mut().insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    Ok(response)
}

/// Runs file work off the async threads. Its errors are the asker's to fix.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
        .map_err(Refusal::invalid)
}
