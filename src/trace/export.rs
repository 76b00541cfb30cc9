//! Sends spans to a collector over OTLP/HTTP, in batches and from a thread of its own.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tokio::runtime::Handle;

use crate::config::Env;
use crate::http::{Client, read_body};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) static TRACING: OnceLock<Tracing> = OnceLock::new();

pub(super) struct Tracing {
    provider: SdkTracerProvider,
    pub tracer: SdkTracer,
    pub shows_content: bool,
}

/// Variables that cannot be used leave traces off, with a warning: they are often meant for other programs.
pub fn start(env: &Env) {
    let is =
        |name: &str, value: &str| env.get(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
    let exporters = env.get("OTEL_TRACES_EXPORTER");
    let is_asked = exporters.map_or_else(
        || setting(env, "ENDPOINT").is_some(),
        |list| list.split(',').any(|exporter| exporter.trim().eq_ignore_ascii_case("otlp")),
    );
    if !is_asked || is("OTEL_SDK_DISABLED", "true") || TRACING.get().is_some() {
        return;
    }
    match provider(env) {
        Ok(provider) => {
            let shows_content = ["true", "span_only", "span_and_event"]
                .iter()
                .any(|value| is("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", value));
            let tracer = provider.tracer("crabtalk");
            TRACING.get_or_init(|| Tracing { provider, tracer, shows_content });
        }
        Err(error) => tracing::warn!("no traces are sent: {error:#}"),
    }
}

/// Sends the spans that wait, for up to five seconds.
pub async fn stop() {
    if let Some(tracing) = TRACING.get()
        && crate::blocking::run(|| tracing.provider.shutdown()).await.is_err()
    {
        tracing::warn!("the latest spans did not reach the collector");
    }
}

/// The SDK itself reads the endpoint, headers, sampler, resource and batch sizes.
fn provider(env: &Env) -> Result<SdkTracerProvider> {
    ensure!(
        setting(env, "PROTOCOL").is_none_or(|protocol| protocol.starts_with("http/")),
        "only OTLP over HTTP is spoken: set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and name the collector's HTTP port, usually 4318"
    );
    // The address may hold a password, so it stays out of the errors.
    let bad_endpoint =
        "OTEL_EXPORTER_OTLP_ENDPOINT must be an address such as http://localhost:4318";
    let is_http = |url: &str| url.starts_with("http://") || url.starts_with("https://");
    ensure!(setting(env, "ENDPOINT").is_none_or(is_http), bad_endpoint);
    let timeout = setting(env, "TIMEOUT").and_then(|millis| millis.parse().ok());
    let collector = Collector {
        client: Client::new(),
        runtime: Handle::current(),
        timeout: timeout.filter(|it| *it > 0).map_or(DEFAULT_TIMEOUT, Duration::from_millis),
        is_failing: false.into(),
    };
    let exporter = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
    let exporter =
        exporter.with_http_client(collector).build().map_err(|_| anyhow!(bad_endpoint))?;

    let mut resource = Resource::builder();
    let attributes = env.get("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    if env.get("OTEL_SERVICE_NAME").is_none() && !attributes.contains("service.name") {
        resource = resource.with_service_name("crabtalk");
    }
    if !attributes.contains("service.version") {
        resource =
            resource.with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    }
    Ok(SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_resource(resource.build())
        .build())
}

fn setting<'a>(env: &'a Env, name: &str) -> Option<&'a str> {
    let own = env.get(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"));
    own.or_else(|| env.get(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// Our HTTP client, for the exporter's thread, which is outside the runtime.
struct Collector {
    client: Client,
    runtime: Handle,
    timeout: Duration,
    is_failing: AtomicBool,
}

impl Collector {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let (client, timeout) = (self.client.clone(), self.timeout);
        let exchange = async move {
            let (head, body) = client.send(request.map(Full::new)).await?.into_parts();
            anyhow::Ok(Response::from_parts(head, read_body(body, MAX_REPLY_BYTES).await?))
        };
        let timed =
            self.runtime.spawn(async move { tokio::time::timeout(timeout, exchange).await });
        timed.await?.ok().context("the collector is not answering")?
    }
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let sent = self.send(request).await;
        let trouble = match &sent {
            Ok(reply) if reply.status().is_success() => None,
            Ok(reply) => Some(format!("the collector answered {}", reply.status())),
            Err(error) => Some(format!("{error:#}")),
        };
        match (self.is_failing.swap(trouble.is_some(), Ordering::Relaxed), trouble) {
            (false, Some(trouble)) => tracing::warn!("traces are not getting through: {trouble}"),
            (true, None) => tracing::info!("traces are getting through again"),
            _ => {}
        }
        Ok(sent?)
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Collector")
    }
}
