//! Opens connections: plain or TLS, direct or through a proxy.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, lookup_host};
use tower_service::Service;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(super) type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

/// Is shown a host and one of its addresses, and may refuse with a reason.
pub type AddressCheck = Arc<dyn Fn(&str, IpAddr) -> Result<(), String> + Send + Sync>;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is the one TLS stack")]
pub(crate) fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Makes ours the process's cryptography, which libraries with TLS of their own look for.
pub(crate) fn install_crypto() {
    // Whoever installed a provider first installed this same one.
    let _ = crypto().install_default();
}

/// TLS settings that trust the system's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
fn tls_config() -> rustls::ClientConfig {
    static CONFIG: OnceLock<rustls::ClientConfig> = OnceLock::new();
    let build = || {
        install_crypto();
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            tracing::warn!(
                "no root certificates found: install ca-certificates, or set SSL_CERT_FILE"
            );
        }
        rustls::ClientConfig::builder_with_provider(crypto().into())
            .with_safe_default_protocol_versions()
            .expect("ring supports TLS 1.2 and 1.3")
            .with_root_certificates(roots)
            .with_no_client_auth()
    };
    CONFIG.get_or_init(build).clone()
}

pub(super) struct Connector {
    tcp: Tcp,
    tls: OnceLock<HttpsConnector<Tcp>>,
}

impl Connector {
    pub fn new(proxies: Matcher) -> Self {
        Self { tcp: Tcp { proxies: Arc::new(proxies), check: None }, tls: OnceLock::new() }
    }

    pub fn guarded(&self, check: AddressCheck) -> Self {
        Self { tcp: Tcp { check: Some(check), ..self.tcp.clone() }, tls: OnceLock::new() }
    }

    pub async fn connect(&self, target: &Uri) -> Result<Stream, BoxError> {
        if is_plain(target) {
            return Ok(MaybeHttpsStream::Http(self.tcp.clone().connect(target.clone()).await?));
        }
        let tls = self.tls.get_or_init(|| {
            let builder = HttpsConnectorBuilder::new().with_tls_config(tls_config()).https_only();
            builder.enable_all_versions().wrap_connector(self.tcp.clone())
        });
        let connecting = tls.clone().call(target.clone());
        connecting.await
    }

    /// A connection that can become a WebSocket, which one that speaks HTTP/2 cannot.
    pub async fn for_upgrade(&self, target: Uri) -> Result<Stream, BoxError> {
        if is_plain(&target) {
            return self.connect(&target).await;
        }
        let builder = HttpsConnectorBuilder::new().with_tls_config(tls_config()).https_only();
        let connecting = builder.enable_http1().wrap_connector(self.tcp.clone()).call(target);
        connecting.await
    }

    /// The proxy that reads the requests for `target` itself, as opposed to carrying a tunnel.
    pub fn forward_proxy(&self, target: &Uri) -> Option<Intercept> {
        self.tcp.proxy(target).filter(|proxy| is_plain(target) && !is_socks(proxy))
    }
}

#[derive(Clone)]
struct Tcp {
    proxies: Arc<Matcher>,
    check: Option<AddressCheck>,
}

impl Tcp {
    fn proxy(&self, target: &Uri) -> Option<Intercept> {
        let host = bare_host(target);
        let is_loopback = host == "localhost"
            || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        self.proxies.intercept(target).filter(|_| !is_loopback)
    }

    async fn connect(self, target: Uri) -> Result<TokioIo<TcpStream>, BoxError> {
        let (host, proxy) = (bare_host(&target), self.proxy(&target));
        // Neither a literal address nor a proxied name reaches the resolver. A name that only the
        // proxy can resolve is left to the proxy.
        if let Some(check) = &self.check
            && (proxy.is_some() || host.parse::<IpAddr>().is_ok())
            && let Ok(mut addresses) = lookup_host((host, 0)).await
        {
            addresses.try_for_each(|address| check(host, address.ip()))?;
        }
        let Some(proxy) = proxy else { return Ok(direct(self.check).call(target).await?) };
        let (address, mut to_proxy) = (proxy.uri().clone(), direct(None));
        if is_socks(&proxy) {
            let mut socks = SocksV5::new(address, to_proxy);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            return Ok(socks.call(with_port(&target)?).await?);
        }
        if is_plain(&target) {
            return Ok(to_proxy.call(address).await?);
        }
        let mut tunnel = Tunnel::new(address, to_proxy);
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        Ok(tunnel.call(target).await?)
    }
}

impl Service<Uri> for Tcp {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        Box::pin(self.clone().connect(target))
    }
}

fn direct(check: Option<AddressCheck>) -> HttpConnector<Resolver> {
    let mut connector = HttpConnector::new_with_resolver(Resolver(check));
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(Duration::from_secs(20)));
    connector.set_keepalive(Some(Duration::from_secs(60)));
    connector
}

/// The system's resolver. The addresses that pass the check are the very ones that are dialled.
#[derive(Clone)]
struct Resolver(Option<AddressCheck>);

impl Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let check = self.0.clone();
        Box::pin(async move {
            let addresses: Vec<_> = lookup_host((name.as_str(), 0)).await?.collect();
            if let Some(check) = check {
                let checked =
                    addresses.iter().try_for_each(|found| check(name.as_str(), found.ip()));
                checked.map_err(io::Error::other)?;
            }
            Ok(addresses.into_iter())
        })
    }
}

fn bare_host(target: &Uri) -> &str {
    target.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn is_plain(target: &Uri) -> bool {
    target.scheme_str() == Some("http")
}

fn is_socks(proxy: &Intercept) -> bool {
    proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks"))
}

/// The SOCKS client takes a missing port for 443, whatever the scheme.
fn with_port(target: &Uri) -> Result<Uri, BoxError> {
    let port = target.port_u16().unwrap_or(if is_plain(target) { 80 } else { 443 });
    Ok(format!("{}:{port}", target.host().unwrap_or_default()).parse()?)
}
