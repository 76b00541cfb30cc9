//! Opens connections: plain or TLS, direct or through a proxy's tunnel.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower_service::Service;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// TLS settings that trust the system's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub fn tls_config() -> rustls::ClientConfig {
    static CONFIG: OnceLock<rustls::ClientConfig> = OnceLock::new();
    let build = || {
        // Whoever installed a provider first installed this same one.
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            tracing::warn!(
                "no root certificates found: install ca-certificates, or set SSL_CERT_FILE"
            );
        }
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()
    };
    CONFIG.get_or_init(build).clone()
}

#[derive(Clone)]
pub(super) struct Connector {
    tcp: Tcp,
    tls: Arc<OnceLock<HttpsConnector<Tcp>>>,
}

impl Connector {
    pub fn new(proxies: Arc<Matcher>) -> Self {
        let mut direct = HttpConnector::new();
        direct.enforce_http(false);
        direct.set_nodelay(true);
        direct.set_connect_timeout(Some(Duration::from_secs(20)));
        direct.set_keepalive(Some(Duration::from_secs(60)));
        Self { tcp: Tcp { direct, proxies }, tls: Arc::default() }
    }
}

impl Service<Uri> for Connector {
    type Response = MaybeHttpsStream<TokioIo<TcpStream>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        if target.scheme_str() == Some("http") {
            let connecting = self.tcp.call(target);
            return Box::pin(async { Ok(MaybeHttpsStream::Http(connecting.await?)) });
        }
        let tls = self.tls.get_or_init(|| {
            let builder = HttpsConnectorBuilder::new().with_tls_config(tls_config()).https_only();
            builder.enable_all_versions().wrap_connector(self.tcp.clone())
        });
        tls.clone().call(target)
    }
}

#[derive(Clone)]
struct Tcp {
    direct: HttpConnector,
    proxies: Arc<Matcher>,
}

impl Service<Uri> for Tcp {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let mut direct = self.direct.clone();
        let proxy = self.proxies.intercept(&target).filter(|_| !is_loopback(&target));
        Box::pin(async move {
            let Some(proxy) = proxy else { return Ok(direct.call(target).await?) };
            let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            Ok(tunnel.call(target).await?)
        })
    }
}

fn is_loopback(target: &Uri) -> bool {
    let host = target.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
