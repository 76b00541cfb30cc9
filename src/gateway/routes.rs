//! Every route, with its rule of access and its handler.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use http::Method;

use super::access::Access;
use super::admin::{keys, leases, providers, reports, teams};
use super::api::{calls, gemini, health, models, ollama, responses};
use super::dash::daemon::{agents, chat, conversations, jobs};
use super::dash::{self, assets, local_models, memories, people, requests, routing, sign_in};
use super::docs;
use super::error::Result;
use super::request::Request;

pub struct Route {
    pub access: Access,
    pub method: Method,
    pub path: &'static str,
    pub handler: for<'a> fn(Request<'a>) -> BoxFuture<'a, Result>,
}

/// The routes of one path.
pub struct Resource {
    pub routes: Vec<&'static Route>,
    pub is_model_api: bool,
    /// The first of those that its routes answer under.
    pub usual_prefix: &'static str,
}

macro_rules! routes {
    ($($access:ident $method:ident $path:literal => $handler:path,)*) => {
        &[$(Route {
            access: Access::$access,
            method: Method::$method,
            path: $path,
            handler: |request| Box::pin($handler(request)),
        }),*]
    };
}

/// Apps disagree on where a base URL ends, so the model API answers under each of these.
const API_PREFIXES: [&str; 4] = ["/v1", "", "/anthropic/v1", "/anthropic"];

static API: &[Route] = routes! {
    Key     POST    "/chat/completions"             => calls::chat_completions,
    Key     POST    "/messages"                     => calls::messages,
    Key     POST    "/messages/count_tokens"        => calls::count_tokens,
    Key     POST    "/responses"                    => calls::responses,
    Key     POST    "/completions"                  => calls::completions,
    Key     GET     "/responses/{name}"             => responses::get,
    Key     DELETE  "/responses/{name}"             => responses::delete,
    Key     GET     "/responses/{name}/input_items" => responses::input_items,
    Key     POST    "/embeddings"                   => calls::embeddings,
    Key     POST    "/rerank"                       => calls::rerank,
    Key     POST    "/images/generations"           => calls::images,
    Key     POST    "/audio/speech"                 => calls::speech,
    Key     POST    "/audio/transcriptions"         => calls::transcriptions,
    Key     GET     "/models"                       => models::list,
    Key     GET     "/models/{*name}"               => models::get,
    Public  GET     "/health"                       => health::check,
    Public  GET     "/docs"                         => docs::page,
    Public  GET     "/openapi.json"                 => docs::description,
};

static OLLAMA: &[Route] = routes! {
    Public  GET     "/"                             => ollama::greet,
    Public  GET     "/api/version"                  => ollama::version,
    Key     POST    "/api/chat"                     => ollama::chat,
    Key     POST    "/api/generate"                 => ollama::generate,
    Key     POST    "/api/embed"                    => ollama::embed,
    Key     POST    "/api/embeddings"               => ollama::embeddings,
    Key     GET     "/api/tags"                     => ollama::models::tags,
    Key     POST    "/api/show"                     => ollama::models::show,
    Key     GET     "/api/ps"                       => ollama::models::ps,
    AdminOrAlone POST "/api/pull"                   => ollama::library::pull,
    AdminOrAlone DELETE "/api/delete"               => ollama::library::delete,
};

static GEMINI: &[Route] = routes! {
    Key     GET     "/v1beta/models"                => gemini::list,
    Key     GET     "/v1beta/models/{*name}"        => gemini::get,
    Key     POST    "/v1beta/models/{*name}"        => gemini::act,
};

static ADMIN: &[Route] = routes! {
    Admin   GET     "/v1/admin/keys"                => keys::list_keys,
    Admin   POST    "/v1/admin/keys"                => keys::create_key,
    Admin   GET     "/v1/admin/keys/{name}"         => keys::get_key,
    Admin   PATCH   "/v1/admin/keys/{name}"         => keys::update_key,
    Admin   DELETE  "/v1/admin/keys/{name}"         => keys::delete_key,
    Admin   POST    "/v1/admin/keys/{name}/rotate"  => keys::rotate_key,
    Admin   POST    "/v1/admin/leases"              => leases::keep_lease,
    Admin   GET     "/v1/admin/teams"               => teams::list_teams,
    Admin   POST    "/v1/admin/teams"               => teams::create_team,
    Admin   GET     "/v1/admin/teams/{name}"        => teams::get_team,
    Admin   PATCH   "/v1/admin/teams/{name}"        => teams::update_team,
    Admin   DELETE  "/v1/admin/teams/{name}"        => teams::delete_team,
    Admin   GET     "/v1/admin/providers"           => providers::list_providers,
    Admin   POST    "/v1/admin/providers"           => providers::create_provider,
    Admin   GET     "/v1/admin/providers/{name}"    => providers::get_provider,
    Admin   PATCH   "/v1/admin/providers/{name}"    => providers::update_provider,
    Admin   DELETE  "/v1/admin/providers/{name}"    => providers::delete_provider,
    Admin   GET     "/v1/usage"                     => reports::usage,
    Admin   GET     "/v1/budget"                    => reports::budget,
    Admin   GET     "/v1/logs"                      => reports::logs,
    Admin   GET     "/v1/logs/tail"                 => reports::tail,
    Admin   DELETE  "/v1/cache"                     => reports::clear_cache,
    AdminOrLocal GET "/metrics"                     => reports::metrics,
};

static DASHBOARD: &[Route] = routes! {
    Public  GET     "/dash"                         => assets::get,
    Public  GET     "/dash/{*name}"                 => assets::get,
    Public  POST    "/dash/api/sign-in"             => sign_in::redeem_ticket,
    Admin   POST    "/dash/api/tickets"             => sign_in::issue_ticket,
    OwnerKey POST    "/dash/api/reload"              => routing::reload,
    Admin   GET     "/dash/api/routing"             => routing::show,
    Admin   PUT     "/dash/api/pins/{name}"         => routing::pin,
    Admin   PUT     "/dash/api/prices/{name}"       => routing::set_price,
    Admin   PUT     "/dash/api/budgets/{name}"      => routing::set_cap,
    Admin   DELETE  "/dash/api/budgets/{name}"      => routing::remove_cap,
    Admin   POST    "/dash/api/providers"           => dash::providers::add,
    Admin   PATCH   "/dash/api/providers/{name}"    => dash::providers::change,
    Admin   DELETE  "/dash/api/providers/{name}"    => dash::providers::remove,
    Admin   POST    "/dash/api/probe"               => dash::providers::probe_new,
    Admin   POST    "/dash/api/probe/{name}"        => dash::providers::probe_changed,
    Admin   GET     "/dash/api/models"              => local_models::list,
    Admin   PUT     "/dash/api/models/{name}"       => local_models::pull,
    Admin   DELETE  "/dash/api/models/{name}"       => local_models::remove,
    Admin   DELETE  "/dash/api/pulls/{name}"        => local_models::cancel_pull,
    Admin   GET     "/dash/api/search"              => local_models::search,
    Admin   GET     "/dash/api/requests/{name}"     => requests::show,
    Admin   POST    "/dash/api/playground"          => requests::playground,
    Admin   GET     "/dash/api/agents"              => agents::show,
    Owner   GET     "/dash/api/daemon"              => agents::status,
    Owner   POST    "/dash/api/daemon"              => agents::start,
    Owner   GET     "/dash/api/skills"              => agents::skills,
    Owner   PUT     "/dash/api/skills/{name}"       => agents::switch_skill,
    Owner   GET     "/dash/api/mcp"                 => agents::mcp_servers,
    Owner   PUT     "/dash/api/mcp/{name}"          => agents::switch_mcp_server,
    Owner   GET     "/dash/api/jobs"                => jobs::list,
    Owner   POST    "/dash/api/jobs"                => jobs::add,
    Owner   GET     "/dash/api/jobs/{name}"         => jobs::runs,
    Owner   DELETE  "/dash/api/jobs/{name}"         => jobs::remove,
    Owner   GET     "/dash/api/people"              => people::list,
    Owner   GET     "/dash/api/memories"            => memories::list,
    Owner   POST    "/dash/api/memories"            => memories::add,
    Owner   PUT     "/dash/api/memories/overview"   => memories::set_overview,
    Owner   GET     "/dash/api/memory"              => memories::get,
    Owner   PUT     "/dash/api/memory"              => memories::change,
    Owner   DELETE  "/dash/api/memory"              => memories::forget,
    Owner   GET     "/dash/api/chats"               => conversations::list,
    Owner   POST    "/dash/api/chats"               => chat::send,
    Owner   GET     "/dash/api/chats/{name}"        => chat::watch,
    Owner   DELETE  "/dash/api/chats/{name}"        => conversations::remove,
    Owner   POST    "/dash/api/chats/{name}/answer" => chat::answer,
    Owner   POST    "/dash/api/chats/{name}/stop"   => chat::stop,
    Owner   POST    "/dash/api/chats/{name}/undo"   => chat::undo,
    Owner   GET     "/dash/api/chats/{name}/diff"   => chat::diff,
};

static TABLE: LazyLock<matchit::Router<Resource>> = LazyLock::new(|| {
    let groups: [(_, &[_], _); 5] = [
        (API, &API_PREFIXES, true),
        (OLLAMA, &[""], true),
        (GEMINI, &[""], true),
        (ADMIN, &[""], false),
        (DASHBOARD, &[""], false),
    ];
    let mut resources = BTreeMap::new();
    for (routes, prefixes, is_model_api) in groups {
        let usual_prefix = prefixes.first().copied().unwrap_or_default();
        for (prefix, route) in
            prefixes.iter().flat_map(|it| routes.iter().map(move |route| (*it, route)))
        {
            let resource = resources.entry([prefix, route.path].concat());
            let empty = Resource { routes: Vec::new(), is_model_api, usual_prefix };
            resource.or_insert(empty).routes.push(route);
        }
    }
    let mut table = matchit::Router::new();
    for (path, resource) in resources {
        table.insert(path, resource).expect("no two paths conflict");
    }
    table
});

/// The resource at `path`, and what stands for its `{name}`, still encoded.
pub fn find(path: &str) -> Option<(&'static Resource, &str)> {
    let trimmed = path.trim_end_matches('/');
    let found = TABLE.at(if trimmed.is_empty() { path } else { trimmed }).ok()?;
    let name = found.params.get("name").unwrap_or_default();
    // This is a route of OpenAI's that is not served, and not the id of a response.
    let is_compaction = name == "compact" && trimmed.ends_with("/responses/compact");
    (!is_compaction).then_some((found.value, name))
}

impl Resource {
    pub fn route(&self, method: &Method) -> Option<&'static Route> {
        let method = if method == Method::HEAD { &Method::GET } else { method };
        self.routes.iter().copied().find(|route| route.method == method)
    }

    /// For an `Allow` header.
    pub fn methods(&self) -> String {
        let names = self.routes.iter().map(|route| match route.method.as_str() {
            "GET" => "GET, HEAD",
            other => other,
        });
        names.collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::openapi;

    #[test]
    fn only_pages_without_data_and_the_sign_in_are_public() {
        let all = [API, OLLAMA, GEMINI, ADMIN, DASHBOARD].into_iter().flatten();
        let public: Vec<_> =
            all.filter(|it| it.access == Access::Public).map(|it| it.path).collect();
        assert_eq!(
            public,
            [
                "/health",
                "/docs",
                "/openapi.json",
                "/",
                "/api/version",
                "/dash",
                "/dash/{*name}",
                "/dash/api/sign-in"
            ]
        );
    }

    #[test]
    fn the_description_and_the_table_agree_on_routes_and_access() {
        let description = serde_json::to_value(openapi::document()).unwrap();
        let mut described = 0;
        for (path, operations) in description["paths"].as_object().unwrap() {
            for (method, operation) in operations.as_object().unwrap() {
                let route = find(path).unwrap().0.route(&method.to_uppercase().parse().unwrap());
                let security = &operation["security"];
                let access = match security[0].as_object().map(|it| it.keys().next()) {
                    None => Access::Public,
                    Some(None) if path.starts_with("/api/") => Access::AdminOrAlone,
                    Some(None) => Access::AdminOrLocal,
                    Some(Some(scheme)) if scheme == "admin_token" => Access::Admin,
                    Some(Some(_)) => Access::Key,
                };
                assert_eq!(route.map(|route| route.access), Some(access), "{method} {path}");
                // All of Gemini's actions are one route.
                let is_repeated = path.contains(':') && !path.ends_with(":generateContent");
                described += usize::from(!path.starts_with("/anthropic") && !is_repeated);
            }
        }
        assert_eq!(
            described + ["/", "/docs", "/openapi.json"].len(),
            [API, OLLAMA, GEMINI, ADMIN].map(<[_]>::len).iter().sum::<usize>()
        );
    }
}
