//! Which web pages and host names may use the gateway.

use super::server::{Gateway, Response};
use crate::support::assert_contains;

fn models(gateway: &Gateway, header: &str, value: &str) -> Response {
    gateway.send("GET /v1/models", &[(header, value), ("x-api-key", "sk-app")], "")
}

#[test]
fn without_keys_a_foreign_host_or_origin_is_refused() {
    let gateway = Gateway::start("");
    for host in ["rebound.example:5635", "localhost.example", "127.0.0.1.example"] {
        assert_contains(models(&gateway, "host", host).error(403), "allowed_hosts");
    }
    for origin in ["https://site.example", "null", "http://localhost:1"] {
        assert_contains(models(&gateway, "origin", origin).error(403), "cors_origins");
    }
    for host in ["localhost:5635", "[::1]:5635", "[::1]", "127.0.0.1"] {
        assert_eq!(models(&gateway, "host", host).status, 200, "{host}");
    }
    assert_eq!(models(&gateway, "origin", &format!("http://{}", gateway.address)).status, 200);
}

#[test]
fn with_keys_any_host_is_served_but_no_cors_header_is_sent() {
    let gateway = Gateway::start("[[keys]]\nname = 'app'\nkey = 'sk-app'\nmodels = ['*']");
    assert_eq!(models(&gateway, "host", "llm.example").status, 200);
    let response = models(&gateway, "origin", "https://site.example");
    assert_eq!((response.status, response.header("access-control-allow-origin")), (200, ""));
}

#[test]
fn listed_hosts_and_origins_are_let_in() {
    let gateway = Gateway::start(
        "[gateway]\nallowed_hosts = ['llm.example']\ncors_origins = ['https://app.example/']",
    );
    assert_eq!(models(&gateway, "host", "llm.example:443").status, 200);
    let origin = "https://app.example";
    assert_eq!(models(&gateway, "origin", origin).header("access-control-allow-origin"), origin);
    models(&gateway, "origin", "https://other.example").error(403);

    let asking = [("origin", origin), ("access-control-request-headers", "authorization")];
    let preflight = gateway.send("OPTIONS /v1/chat/completions", &asking, "");
    assert_eq!(
        (preflight.status, preflight.header("access-control-allow-headers")),
        (204, "authorization")
    );
}

#[test]
fn an_origin_may_be_listed_by_a_pattern() {
    let gateway =
        Gateway::start("[gateway]\ncors_origins = ['vscode-webview://*', 'http://localhost:*']");
    for origin in ["vscode-webview://1a2b", "http://localhost:3000"] {
        let response = models(&gateway, "origin", origin);
        assert_eq!(
            (response.status, response.header("access-control-allow-origin")),
            (200, origin)
        );
    }
    models(&gateway, "origin", "http://localhost.example:3000").error(403);
}
