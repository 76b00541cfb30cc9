//! Where Vertex AI differs from Anthropic's and Google's own APIs: the path, and a few keys of the body.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::HeaderMap;
use serde_json::value::RawValue;

use super::fault::misconfigured;
use super::{Endpoint, headers, sigv4};
use crate::chat::Fault;
use crate::config::{Provider, ProviderKind};

/// Vertex's name for the version that requests are translated to. Later ones keep their own.
const ANTHROPIC_VERSION: &str = "vertex-2023-10-16";

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// The URL and its query. Each publisher gets the version of the API that its own SDK uses.
pub fn address(
    config: &Provider,
    base: &str,
    endpoint: Endpoint,
    model: &str,
) -> Result<(String, String), Fault> {
    let project = config.project.as_deref().filter(|project| !project.is_empty());
    let project = project.ok_or_else(|| misconfigured(config, "needs a `project`"))?;
    let is_claude = config.kind_for(model) == ProviderKind::Anthropic;
    let stream = matches!(endpoint, Endpoint::Chat { stream: true, .. });
    // Only these, or a key that may use `small*` could ask for `small/large`.
    let prefixes = ["publishers/", "google/", "anthropic/", "models/"];
    let name = prefixes.iter().fold(model, |name, it| name.strip_prefix(it).unwrap_or(name));
    let (name, action, query) = match (is_claude, endpoint) {
        (true, Endpoint::CountTokens) => ("count-tokens", "rawPredict", ""),
        (true, _) if stream => (name, "streamRawPredict", ""),
        (true, _) => (name, "rawPredict", ""),
        (false, Endpoint::CountTokens) => (name, "countTokens", ""),
        (false, _) if stream => (name, "streamGenerateContent", "alt=sse"),
        (false, _) => (name, "generateContent", ""),
    };
    let (version, publisher) = if is_claude { ("v1", "anthropic") } else { ("v1beta1", "google") };
    let base = base.trim_end_matches("/v1").trim_end_matches("/v1beta1");
    let (project, region) = (sigv4::escape(project), sigv4::escape(config.region()));
    let name = sigv4::escape(name).to_string().replace("%40", "@");
    let place = format!("{base}/{version}/projects/{project}/locations/{region}");
    Ok((format!("{place}/publishers/{publisher}/models/{name}:{action}"), query.to_owned()))
}

/// `body`, which was written for the publisher's own API, as Vertex takes it.
pub fn adapt(
    publisher: ProviderKind,
    endpoint: Endpoint,
    headers: &mut HeaderMap,
    body: Bytes,
) -> Result<Bytes, Fault> {
    let counts = endpoint == Endpoint::CountTokens;
    if publisher == ProviderKind::Google && !counts {
        return Ok(body);
    }
    let version = headers::take_later_version(headers);
    let rewrite = || {
        let version =
            serde_json::value::to_raw_value(version.as_deref().unwrap_or(ANTHROPIC_VERSION))?;
        let mut members: Members = serde_json::from_slice(&body)?;
        if publisher == ProviderKind::Anthropic {
            members.insert("anthropic_version".into(), &version);
        } else if let Some(request) = members.remove("generateContentRequest") {
            members = serde_json::from_str(request.get())?;
            members.retain(|key, _| ["contents", "systemInstruction", "tools"].contains(&&**key));
        }
        if !counts {
            members.remove("model");
        }
        serde_json::to_vec(&members)
    };
    rewrite().map(Bytes::from).map_err(|error| Fault::invalid(format!("invalid request: {error}")))
}
