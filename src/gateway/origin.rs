//! Which web pages may use the gateway: the `Host` and `Origin` guard, and CORS.
//!
//! Without keys, any page that the user opens could post to loopback, or point its own name there
//! and read the replies. A browser gives both away in these headers.

use std::net::{IpAddr, SocketAddr};

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS, HOST,
    ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::error::{Error, Result};
use super::reply::{self, Response};
use crate::config::gateway::Gateway;

pub fn check(settings: &Gateway, bound: SocketAddr, headers: &HeaderMap) -> Result<()> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let refuse = |what: String, list: &str| {
        let advice = format!("add it to `{list}` under [gateway], or set up [[keys]]");
        Err(Error::new(StatusCode::FORBIDDEN, format!("{what} may not use this gateway: {advice}")))
    };
    let host = text(HOST);
    if let Some(host) = host.as_deref().filter(|_| is_loopback(bound.ip())) {
        let name = split_port(host).0;
        if !is_local_name(name) && !is_allowed_host(settings, name) {
            return refuse(format!("the host {host:?}"), "allowed_hosts");
        }
    }
    let Some(origin) = text(ORIGIN) else { return Ok(()) };
    let site = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
    let is_ours = site.is_some_and(|site| {
        let (name, port) = split_port(site);
        host.as_deref().is_some_and(|host| host.eq_ignore_ascii_case(site))
            || (is_local_name(name) && port == Some(bound.port()))
    });
    if is_ours || permitted(settings, headers).is_some() {
        return Ok(());
    }
    refuse(format!("the origin {origin:?}"), "cors_origins")
}

/// The request's origin, if the config lets it read replies.
pub fn permitted(settings: &Gateway, headers: &HeaderMap) -> Option<HeaderValue> {
    let origin = headers.get(ORIGIN)?;
    let text = origin.to_str().ok()?;
    let admits = |listed: &String| crate::wildcard::matches_name(listed, text);
    settings.cors_origins.iter().any(admits).then(|| origin.clone())
}

pub fn preflight(request: &HeaderMap) -> Response {
    let mut response = reply::no_content();
    let headers = response.headers_mut();
    headers
        .insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, PATCH, DELETE"));
    headers.insert(ACCESS_CONTROL_MAX_AGE, 600.into());
    if let Some(asked) = request.get(ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, asked.clone());
    }
    response
}

pub fn grant(origin: HeaderValue, response: &mut HeaderMap) {
    response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    response.append(VARY, ORIGIN.into());
}

pub fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

fn is_local_name(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
}

fn is_allowed_host(settings: &Gateway, name: &str) -> bool {
    settings.allowed_hosts.iter().any(|listed| split_port(listed).0.eq_ignore_ascii_case(name))
}

fn split_port(authority: &str) -> (&str, Option<u16>) {
    let split =
        authority.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    split.map_or((authority, None), |(name, port)| (name, Some(port)))
}
