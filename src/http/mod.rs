//! The HTTP client: hyper over rustls, with the system's roots and the usual proxy variables.

mod connect;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};

pub use connect::tls_config;

const MAX_REDIRECTS: usize = 5;

/// A pool of connections. Making one costs nothing: roots are read when TLS is first needed.
#[derive(Clone)]
pub struct Client {
    pool: legacy::Client<connect::Connector, Full<Bytes>>,
}

impl Client {
    /// Honours `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`. Loopback is never proxied.
    pub fn new() -> Self {
        let connector = connect::Connector::new(Arc::new(Matcher::from_env()));
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(60))
            .build(connector);
        Self { pool }
    }

    /// Sends one request. An error names the host but never the path, which may hold a token.
    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>> {
        let agent =
            const { HeaderValue::from_static(concat!("crabtalk/", env!("CARGO_PKG_VERSION"))) };
        request.headers_mut().entry(USER_AGENT).or_insert(agent);
        let authority = request.uri().authority().cloned();
        self.pool.request(request).await.map_err(|error| {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            let host = authority
                .as_ref()
                .and_then(|a| a.as_str().rsplit('@').next())
                .unwrap_or("the server");
            anyhow::anyhow!("cannot reach {host}: {cause}")
        })
    }

    /// A GET that follows redirects. Credentials do not follow one to another origin.
    pub async fn get(&self, url: &str, mut headers: HeaderMap) -> Result<Response<Incoming>> {
        let mut url = url::Url::parse(url).context("not a valid URL")?;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::get(url.as_str()).body(Full::default())?;
            *request.headers_mut() = headers.clone();
            let response = self.send(request).await?;
            let location =
                response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok(response) };
            let next = url
                .join(&String::from_utf8_lossy(location.as_bytes()))
                .context("a redirect to no valid URL")?;
            if next.origin() != url.origin() {
                headers.remove(AUTHORIZATION);
                headers.remove(COOKIE);
            }
            url = next;
        }
        bail!("more than {MAX_REDIRECTS} redirects from {}", url.host_str().unwrap_or_default())
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

/// Reads a whole body of at most `limit` bytes.
pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes> {
    match http_body_util::Limited::new(body, limit).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<http_body_util::LengthLimitError>() => {
            bail!("the body is over {limit} bytes")
        }
        Err(error) => bail!("the body was cut short: {error}"),
    }
}
