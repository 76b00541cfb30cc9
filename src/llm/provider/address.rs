//! The URL of each endpoint of each kind of provider.

use http::Uri;

use super::fault::misconfigured;
use super::{Endpoint, sigv4, vertex};
use crate::chat::Fault;
use crate::config::{Provider, ProviderKind};
use crate::llm::dialect::Dialect;

/// Images and sound are not in the stable part of Azure's v1 API. This version has their newest models.
const AZURE_MEDIA_VERSION: &str = "2025-04-01-preview";

/// Endings that people paste along with a base URL.
const PASTED: [&str; 6] =
    ["/chat/completions", "/responses", "/messages", "/embeddings", "/rerank", "/models"];

pub fn uri(config: &Provider, endpoint: Endpoint, model: &str) -> Result<Uri, Fault> {
    let url = config.url().ok_or_else(|| misconfigured(config, "needs a `base_url`"))?;
    let (base, mut given_query) = split(&url);
    let stream = matches!(endpoint, Endpoint::Chat { stream: true, .. });
    let counts = endpoint == Endpoint::CountTokens;
    let (address, query) = match config.kind() {
        ProviderKind::Anthropic => {
            let base = versioned(base, "/v1");
            match endpoint {
                Endpoint::Models => (format!("{base}/models"), "limit=1000".into()),
                _ if counts => (format!("{base}/messages/count_tokens"), String::new()),
                _ => (format!("{base}/messages"), String::new()),
            }
        }
        ProviderKind::Google => {
            let base = versioned(base.trim_end_matches("/openai"), "/v1beta");
            let model = sigv4::escape(model.trim_start_matches("models/"));
            match endpoint {
                Endpoint::Models => (format!("{base}/models"), "pageSize=1000".into()),
                Endpoint::GoogleEmbeddings => {
                    (format!("{base}/models/{model}:batchEmbedContents"), String::new())
                }
                _ if counts => (format!("{base}/models/{model}:countTokens"), String::new()),
                _ if stream => {
                    (format!("{base}/models/{model}:streamGenerateContent"), "alt=sse".into())
                }
                _ => (format!("{base}/models/{model}:generateContent"), String::new()),
            }
        }
        ProviderKind::Bedrock => {
            let action = match endpoint {
                _ if counts => "count-tokens",
                _ if stream => "converse-stream",
                _ => "converse",
            };
            (format!("{base}/model/{}/{action}", sigv4::escape(model)), String::new())
        }
        ProviderKind::Vertex => vertex::address(config, base, endpoint, model)?,
        ProviderKind::Azure => {
            let resource = base.trim_end_matches("/v1").trim_end_matches("/openai");
            let resource = resource.split("/openai/deployments").next().unwrap_or(resource);
            let is_media =
                matches!(endpoint, Endpoint::Images | Endpoint::Speech | Endpoint::Transcriptions);
            let dated = azure_version(config).or(is_media.then_some(AZURE_MEDIA_VERSION));
            let (address, version) = match (dated, path(endpoint)) {
                (Some(version), path) if path != "responses" => {
                    let model = sigv4::escape(model);
                    (format!("{resource}/openai/deployments/{model}/{path}"), Some(version))
                }
                (_, path) => {
                    let preview = named_version(config).filter(|version| *version == "preview");
                    (format!("{resource}/openai/v1/{path}"), preview)
                }
            };
            let others = given_query.split('&').filter(|pair| !pair.starts_with("api-version="));
            let version = version.map(|version| format!("api-version={}", sigv4::escape(version)));
            given_query = "";
            (address, Vec::from_iter(others.chain(version.as_deref())).join("&"))
        }
        ProviderKind::Ollama => {
            (format!("{}/{}", versioned(base, "/v1"), path(endpoint)), String::new())
        }
        ProviderKind::Openai | ProviderKind::LlamaCpp => {
            (format!("{base}/{}", path(endpoint)), String::new())
        }
    };
    let url = match format!("{given_query}&{query}").trim_matches('&') {
        "" => address,
        query => format!("{address}?{query}"),
    };
    url.parse()
        .map_err(|error| misconfigured(config, format!("has an invalid `base_url`: {error}")))
}

/// The dated version of Azure's API in use. Without one, its `/openai/v1` API is.
pub fn azure_version(config: &Provider) -> Option<&str> {
    let is_v1 = config.base_url.as_deref().is_some_and(|url| split(url).0.ends_with("/openai/v1"));
    let dated = named_version(config).filter(|version| !matches!(*version, "v1" | "preview"));
    dated.filter(|_| config.kind() == ProviderKind::Azure && !is_v1)
}

/// The version in a URL that was pasted from Azure's portal, or else `api_version`.
fn named_version(config: &Provider) -> Option<&str> {
    let mut query = split(config.base_url.as_deref()?).1.split('&');
    let pasted = query.find_map(|pair| pair.strip_prefix("api-version="));
    pasted.or(config.api_version.as_deref()).map(str::trim).filter(|version| !version.is_empty())
}

/// Lookalikes seldom have Responses, so it is assumed only of OpenAI itself and of Azure's newer API.
pub fn serves_responses(config: &Provider) -> bool {
    match config.kind() {
        ProviderKind::Azure => azure_version(config).is_none(),
        _ => config.url().is_some_and(|url| url.starts_with("https://api.openai.com/")),
    }
}

pub fn describe(endpoint: Endpoint) -> &'static str {
    match endpoint {
        Endpoint::Chat { .. } => "chat over HTTP",
        Endpoint::CountTokens => "token counting",
        Endpoint::Completions => "text completions",
        Endpoint::Embeddings | Endpoint::GoogleEmbeddings => "embeddings",
        Endpoint::Rerank => "reranking",
        Endpoint::Images => "image generation",
        Endpoint::Speech => "speech",
        Endpoint::Transcriptions => "transcription",
        Endpoint::Models => "a list of its models",
    }
}

fn path(endpoint: Endpoint) -> &'static str {
    match endpoint {
        Endpoint::Chat { dialect: Dialect::Responses, .. } => "responses",
        Endpoint::Chat { .. } | Endpoint::CountTokens => "chat/completions",
        Endpoint::Completions => "completions",
        Endpoint::Embeddings | Endpoint::GoogleEmbeddings => "embeddings",
        Endpoint::Rerank => "rerank",
        Endpoint::Images => "images/generations",
        Endpoint::Speech => "audio/speech",
        Endpoint::Transcriptions => "audio/transcriptions",
        Endpoint::Models => "models",
    }
}

fn split(url: &str) -> (&str, &str) {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let base = base.trim_end_matches('/');
    (PASTED.iter().find_map(|ending| base.strip_suffix(ending)).unwrap_or(base), query)
}

/// Adds `version` unless the URL ends in one.
fn versioned(base: &str, version: &str) -> String {
    let has_one = ["/v1", "/v1beta", "/v1alpha"].iter().any(|ending| base.ends_with(ending));
    format!("{base}{}", if has_one { "" } else { version })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHAT: Endpoint = Endpoint::Chat { dialect: Dialect::Chat, stream: true };
    const RESPONSES: Endpoint = Endpoint::Chat { dialect: Dialect::Responses, stream: true };

    fn check(name: &str, settings: &str, endpoint: Endpoint, expected: &str) {
        let mut config: Provider = toml::from_str(settings).unwrap();
        config.settle(name).unwrap();
        assert_eq!(uri(&config, endpoint, "m:1").unwrap().to_string(), expected, "{settings}");
    }

    #[test]
    fn a_name_or_a_kind_implies_the_url() {
        check("mine", "", CHAT, "https://api.openai.com/v1/chat/completions");
        check("groq", "", Endpoint::Speech, "https://api.groq.com/openai/v1/audio/speech");
        check(
            "mine",
            "kind = 'ollama'",
            Endpoint::Embeddings,
            "http://localhost:11434/v1/embeddings",
        );
        check(
            "anthropic",
            "",
            Endpoint::CountTokens,
            "https://api.anthropic.com/v1/messages/count_tokens",
        );
        check(
            "bedrock",
            "region = 'eu-west-1'",
            CHAT,
            "https://bedrock-runtime.eu-west-1.amazonaws.com/model/m%3A1/converse-stream",
        );
    }

    #[test]
    fn a_base_url_works_however_much_of_the_path_was_pasted() {
        check(
            "x",
            "base_url = 'http://h/v1/chat/completions/'",
            CHAT,
            "http://h/v1/chat/completions",
        );
        check("x", "base_url = 'http://h/v1?team=a'", RESPONSES, "http://h/v1/responses?team=a");
        for url in
            ["http://h/anthropic", "http://h/anthropic/v1/", "http://h/anthropic/v1/messages"]
        {
            check("x", &format!("base_url = '{url}'"), CHAT, "http://h/anthropic/v1/messages");
        }
        check(
            "x",
            "kind = 'ollama'\nbase_url = 'http://h:1'",
            CHAT,
            "http://h:1/v1/chat/completions",
        );
        check(
            "x",
            "kind = 'google'\nbase_url = 'http://h'",
            CHAT,
            "http://h/v1beta/models/m%3A1:streamGenerateContent?alt=sse",
        );
    }

    #[test]
    fn vertex_has_a_host_for_each_region_and_a_path_for_each_publisher() {
        for (region, host) in [
            ("global", "aiplatform"),
            ("eu", "aiplatform.eu.rep"),
            ("us-east5", "us-east5-aiplatform"),
        ] {
            let mut config: Provider =
                toml::from_str(&format!("project = 'p'\nregion = '{region}'")).unwrap();
            config.settle("vertex").unwrap();
            assert_eq!(
                uri(&config, CHAT, "claude-x@2026").unwrap().to_string(),
                format!(
                    "https://{host}.googleapis.com/v1/projects/p/locations/{region}/publishers/\
                     anthropic/models/claude-x@2026:streamRawPredict"
                )
            );
        }
        check(
            "vertex",
            "project = 'p'",
            CHAT,
            "https://aiplatform.googleapis.com/v1beta1/projects/p/locations/global/publishers/google/\
             models/m%3A1:streamGenerateContent?alt=sse",
        );
    }

    #[test]
    fn vertex_is_asked_for_the_model_that_was_admitted() {
        let mut config: Provider = toml::from_str("project = 'p'").unwrap();
        config.settle("vertex").unwrap();
        for (model, sent) in [("publishers/google/models/m", "m"), ("small/large", "small%2Flarge")]
        {
            let path = uri(&config, CHAT, model).unwrap().path().to_owned();
            assert!(path.ends_with(&format!("/models/{sent}:streamGenerateContent")), "{path}");
        }
    }

    #[test]
    fn azure_uses_its_v1_api_unless_a_version_is_named() {
        check("azure", "base_url = 'http://h'", CHAT, "http://h/openai/v1/chat/completions");
        check(
            "azure",
            "base_url = 'http://h'",
            Endpoint::Speech,
            "http://h/openai/deployments/m%3A1/audio/speech?api-version=2025-04-01-preview",
        );
        let preview = "base_url = 'http://h'\napi_version = 'preview'";
        check("azure", preview, RESPONSES, "http://h/openai/v1/responses?api-version=preview");
        let pasted =
            "base_url = 'http://h/openai/deployments/d/chat/completions?api-version=2025-01-01'";
        check(
            "azure",
            pasted,
            CHAT,
            "http://h/openai/deployments/m%3A1/chat/completions?api-version=2025-01-01",
        );
        check("azure", pasted, RESPONSES, "http://h/openai/v1/responses");
    }

    #[test]
    fn azure_uses_deployment_paths_except_for_responses_and_its_v1_api() {
        let dated = "base_url = 'http://h'\napi_version = '2024-02-01'";
        check(
            "azure",
            dated,
            Endpoint::Images,
            "http://h/openai/deployments/m%3A1/images/generations?api-version=2024-02-01",
        );
        check("azure", dated, RESPONSES, "http://h/openai/v1/responses");
        check(
            "azure",
            "base_url = 'http://h/openai/v1/'",
            CHAT,
            "http://h/openai/v1/chat/completions",
        );
    }
}
