//! The HTTP client: hyper over rustls, with the system's roots and the usual proxy variables.

mod body;
mod connect;
mod multipart;
mod pool;
mod pump;
pub(crate) mod redirect;
mod websocket;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::Full;
use hyper_util::client::proxy::matcher::Matcher;
use url::Url;

pub use self::body::{Body, read_body};
pub(crate) use self::connect::AddressCheck;
use self::connect::Connector;
pub(crate) use self::connect::{crypto, install_crypto};
pub use self::multipart::Multipart;
use self::pool::Pool;
pub(crate) use self::pump::Pump;
use self::redirect::Hop;
pub use self::websocket::{Frame, WebSocket};

/// A pool of connections. Making one costs nothing: roots are read when TLS is first needed.
#[derive(Clone)]
pub struct Client {
    pool: Arc<Pool>,
}

impl Client {
    /// Honours `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`. Loopback is never proxied.
    pub fn new() -> Self {
        Self { pool: Pool::new(Connector::new(Matcher::from_env())) }
    }

    /// For a server that only this machine can reach.
    pub(crate) fn without_proxy() -> Self {
        Self { pool: Pool::new(Connector::new(Matcher::builder().build())) }
    }

    /// A client with its own connections, which go only to addresses that pass `check`.
    pub(crate) fn guarded(&self, check: AddressCheck) -> Self {
        Self { pool: Pool::new(self.pool.connector.guarded(check)) }
    }

    /// Closes the connections that are too old to use again. Otherwise the next request does.
    pub(crate) fn close_stale(&self) {
        self.pool.close_stale();
    }

    /// Sends one request. An error names the host but never the path, which may hold a token.
    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Body>> {
        let agent =
            const { HeaderValue::from_static(concat!("crabtalk/", env!("CARGO_PKG_VERSION"))) };
        request.headers_mut().entry(USER_AGENT).or_insert(agent);
        let authority = request.uri().authority().cloned().context("the URL names no host")?;
        let (response, lease) = self.pool.send(request).await.map_err(|error| {
            let host = pool::host_and_port(&authority);
            anyhow!("cannot reach {host}: {}", anyhow::Error::from_boxed(error).root_cause())
        })?;
        Ok(response.map(|incoming| Body::new(incoming, lease, self.pool.clone())))
    }

    pub async fn websocket(&self, url: &str) -> Result<WebSocket> {
        WebSocket::open(&self.pool.connector, url).await
    }

    /// A GET that follows redirects. Credentials do not follow one to another origin.
    pub async fn get(&self, url: &str, headers: HeaderMap) -> Result<Response<Body>> {
        Ok(self.follow(url.parse().context("not a valid URL")?, headers).await?.1)
    }

    /// As [`Self::get`], with the address where the redirects ended.
    pub(crate) async fn follow(
        &self,
        mut url: Url,
        mut headers: HeaderMap,
    ) -> Result<(Url, Response<Body>)> {
        let mut count = 0;
        loop {
            url.set_fragment(None);
            let mut request = Request::get(url.as_str()).body(Full::default())?;
            *request.headers_mut() = headers.clone();
            let response = self.send(request).await?;
            let location =
                response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok((url, response)) };
            let next = url
                .join(&String::from_utf8_lossy(location.as_bytes()))
                .context("the server redirects to an invalid URL")?;
            count += 1;
            if redirect::check(&url, &next, count)? == Hop::OtherOrigin {
                headers.remove(AUTHORIZATION);
                headers.remove(COOKIE);
            }
            url = next;
        }
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}
