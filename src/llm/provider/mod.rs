//! Reaching a remote provider: which dialect, which URL, which credentials. The router does the sending.

mod address;
mod endpoint;
mod fault;
mod headers;
mod models;
mod ollama;
mod published;
mod sign_in;
mod sigv4;
mod vertex;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};
use http_body_util::Full;
use parking_lot::RwLock;

pub use endpoint::Endpoint;
use fault::secret_header;
pub use headers::relays_header;
pub use models::list_models;
pub use ollama::ollama_window;
use rustc_hash::FxHashMap;
use sign_in::{Credential, Grant, SignIn};

use super::dialect::{self, Dialect, Format, Target};
use crate::catalogue::{Catalogue, Facts};
use crate::chat::{Fault, FaultKind};
use crate::config::provider::{Api, NeedsResponses, Rules, TokenCap};
use crate::config::{Provider, ProviderKind, Secret};

/// How many models' rules and URLs a provider remembers.
const MAX_CACHED_MODELS: usize = 1024;

/// A configured provider, with what is worth working out only once.
pub struct Upstream {
    config: Provider,
    catalogue: Catalogue,
    sign_in: SignIn,
    /// Whether a Responses client's request can be forwarded as it is.
    serves_responses: bool,
    models: RwLock<FxHashMap<String, ModelCache>>,
}

struct ModelCache {
    rules: Arc<Rules>,
    uris: Vec<(Endpoint, Uri)>,
}

impl Upstream {
    pub fn new(config: Provider) -> Self {
        Self {
            sign_in: SignIn::new(&config),
            serves_responses: address::serves_responses(&config),
            models: RwLock::default(),
            catalogue: Catalogue::default(),
            config,
        }
    }

    /// In place of the built-in one.
    pub fn with_catalogue(self, catalogue: Catalogue) -> Self {
        Self { catalogue, ..self }
    }

    pub fn config(&self) -> &Provider {
        &self.config
    }

    /// How to speak to `model` on behalf of a client, or of an agent.
    pub fn target(&self, model: &str, client: Option<Format>, has_tools: bool) -> Target {
        let rules = self.rules(model);
        let needs_responses = match rules.needs_responses {
            NeedsResponses::Never => false,
            NeedsResponses::ForTools => has_tools,
            NeedsResponses::Always => true,
        };
        let offers_responses = client == Some(Format::Responses) && self.serves_responses;
        let dialect = match (self.config.kind_for(model), self.config.api) {
            (ProviderKind::Anthropic, _) => Dialect::Messages,
            (ProviderKind::Google, _) => Dialect::Gemini,
            (ProviderKind::Bedrock, _) => Dialect::Converse,
            (_, Some(Api::Responses)) => Dialect::Responses,
            (_, None) if needs_responses || offers_responses => Dialect::Responses,
            _ => Dialect::Chat,
        };
        Target { dialect, model: model.to_owned(), rules, is_fallback: false }
    }

    pub fn context_window(&self, model: &str) -> Option<u32> {
        self.rules(model).context_window
    }

    pub fn facts(&self, model: &str) -> Facts {
        self.config.facts(&self.catalogue, self.config.known_name(&self.catalogue, model))
    }

    pub fn supports(&self, endpoint: Endpoint) -> bool {
        use ProviderKind::{Anthropic, Azure, Bedrock, Google, LlamaCpp, Ollama, Openai, Vertex};
        let kind = self.config.kind();
        match endpoint {
            Endpoint::Chat { .. } => kind != LlamaCpp,
            Endpoint::CountTokens => matches!(kind, Anthropic | Google | Bedrock | Vertex),
            Endpoint::Completions | Endpoint::Embeddings => matches!(kind, Openai | Azure | Ollama),
            Endpoint::GoogleEmbeddings => kind == Google,
            Endpoint::Rerank => kind == Openai,
            Endpoint::Images | Endpoint::Speech | Endpoint::Transcriptions => {
                matches!(kind, Openai | Azure)
            }
            Endpoint::Models => matches!(kind, Openai | Ollama | Anthropic | Google),
        }
    }

    /// A request that is ready to send. `client_headers` are those of a body that is forwarded.
    pub async fn request(
        &self,
        endpoint: Endpoint,
        model: &str,
        client_headers: Option<&HeaderMap>,
        mut body: Bytes,
    ) -> Result<http::Request<Full<Bytes>>, Fault> {
        if !self.supports(endpoint) {
            let (name, what) = (&self.config.name, address::describe(endpoint));
            return Err(Fault::invalid(format!("provider `{name}` does not offer {what}")));
        }
        let grant = self.sign_in.grant(&self.config).await?;
        let uri = self.uri(endpoint, model, grant.as_deref())?;
        let mut headers = HeaderMap::with_capacity(6);
        if endpoint != Endpoint::Models {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        headers::pass_on(self.config.kind_for(model), endpoint, client_headers, &mut headers);
        headers::add_configured(&self.config, &mut headers);
        if matches!(
            endpoint,
            Endpoint::Chat { dialect: Dialect::Messages, .. } | Endpoint::CountTokens
        ) && let Some(beta) = dialect::required_beta(&self.rules(model), &body)
        {
            headers::add_beta(&mut headers, beta);
        }
        if self.config.kind() == ProviderKind::Vertex {
            body = vertex::adapt(self.config.kind_for(model), endpoint, &mut headers, body)?;
        }
        if let Some(grant) = grant {
            self.authorize(&grant, &uri, &body, &mut headers)?;
        }
        let mut request = http::Request::new(Full::new(body));
        *request.method_mut() =
            if endpoint == Endpoint::Models { Method::GET } else { Method::POST };
        *request.uri_mut() = uri;
        *request.headers_mut() = headers;
        Ok(request)
    }

    /// Reads a reply that is not a success.
    pub fn fault(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Fault {
        let mut fault = dialect::decode_error(status, body);
        fault.retry_after = headers::retry_after(headers).or(fault.retry_after);
        self.sanitize(&mut fault);
        fault
    }

    /// Masks our key in what the provider said, and gives up a key that it has refused.
    pub fn sanitize(&self, fault: &mut Fault) {
        if let Some(masked) = self.mask(&fault.message) {
            fault.message = masked;
        }
        if fault.kind == FaultKind::Unauthorized {
            self.sign_in.expire();
        }
    }

    /// An error body that is safe to pass on, though the provider may have quoted our key in it.
    pub fn redact(&self, body: Bytes) -> Bytes {
        let masked = self.mask(&String::from_utf8_lossy(&body));
        masked.map_or(body, Bytes::from)
    }

    /// `text` without this provider's secrets, if it holds any.
    fn mask(&self, text: &str) -> Option<String> {
        let grant = self.sign_in.last_fetched();
        let fetched = grant.iter().flat_map(|grant| grant.secrets());
        let in_url = self.config.url_secrets();
        let secrets = self.config.secrets().chain(fetched).chain(&in_url);
        let mut masked: Option<String> = None;
        for secret in secrets.map(|secret| secret.expose().trim()) {
            // A short key is a placeholder, and as likely to be an ordinary word.
            if secret.len() >= 8 && text.contains(secret) {
                masked = Some(masked.as_deref().unwrap_or(text).replace(secret, "****"));
            }
        }
        masked
    }

    fn authorize(
        &self,
        grant: &Grant,
        uri: &Uri,
        body: &[u8],
        headers: &mut HeaderMap,
    ) -> Result<(), Fault> {
        match &grant.credential {
            Credential::Key(key) => self.add_key(key, headers),
            Credential::Aws(keys) => {
                let region = grant.region.as_deref().unwrap_or(self.config.region());
                sigv4::sign(&self.config, keys, region, uri, headers, body, jiff::Timestamp::now())
            }
            Credential::Google { token, quota_project } => {
                let project =
                    quota_project.as_deref().and_then(|it| HeaderValue::from_str(it).ok());
                headers
                    .extend(project.map(|it| (HeaderName::from_static("x-goog-user-project"), it)));
                self.add_key(token, headers)
            }
        }
    }

    fn add_key(&self, key: &Secret, headers: &mut HeaderMap) -> Result<(), Fault> {
        let key = key.expose().trim();
        let bearer = || secret_header(&self.config, ["Bearer ", key].concat());
        let name = match self.config.kind() {
            ProviderKind::Azure if !sign_in::is_jwt(key) => "api-key",
            ProviderKind::Google => "x-goog-api-key",
            // An OAuth token is no API key.
            ProviderKind::Anthropic if !key.starts_with("sk-ant-oat") => {
                if headers::wants_bearer(headers) {
                    headers.insert(AUTHORIZATION, bearer()?);
                }
                "x-api-key"
            }
            _ => {
                headers.insert(AUTHORIZATION, bearer()?);
                return Ok(());
            }
        };
        headers.insert(HeaderName::from_static(name), secret_header(&self.config, key.to_owned())?);
        Ok(())
    }

    /// Corrects the rules of a model whose name hides what it is, if `refusal` gives that away.
    /// Returns those that hold from now on.
    pub fn learn_rules(&self, model: &str, refusal: &str) -> Arc<Rules> {
        let known = self.rules(model);
        let rules = if refusal.contains("Use 'max_completion_tokens' instead") {
            Rules { token_cap: TokenCap::MaxCompletionTokens, ..Rules::clone(&known) }
        } else if refusal.contains("bound to a different conversation") && !known.binds_thinking {
            let Rules { context_window, max_output, media_urls, .. } = *known;
            let newest = dialect::rules_for(self.config.vendor_for(model), "claude-newest");
            Rules { context_window, max_output, media_urls, ..newest }
        } else {
            return known;
        };
        let rules = rules.patched(self.config.rules.matching(model));
        if let Some(cache) = self.models.write().get_mut(model) {
            cache.rules = Arc::new(rules);
        }
        self.rules(model)
    }

    fn rules(&self, model: &str) -> Arc<Rules> {
        if let Some(known) = self.models.read().get(model) {
            return Arc::clone(&known.rules);
        }
        let known = self.config.known_name(&self.catalogue, model);
        let mut rules = dialect::rules_for(self.config.vendor_for(model), known);
        // Claude on Vertex takes media only as bytes.
        rules.media_urls &= self.config.kind() != ProviderKind::Vertex;
        published::apply(&self.config.facts(&self.catalogue, known), &mut rules);
        if let Some(version) = address::azure_version(&self.config) {
            // Dates in this form sort as text. Older versions refuse parameters that came later.
            rules.stream_usage &= version >= "2024-09-01";
            if version < "2024-09-01" {
                (rules.token_cap, rules.developer_role) = (TokenCap::MaxTokens, false);
            }
        }
        let rules = Arc::new(rules.patched(self.config.rules.matching(model)));
        let mut models = self.models.write();
        if models.len() < MAX_CACHED_MODELS {
            models.insert(
                model.to_owned(),
                ModelCache { rules: Arc::clone(&rules), uris: Vec::new() },
            );
        }
        rules
    }

    fn uri(&self, endpoint: Endpoint, model: &str, grant: Option<&Grant>) -> Result<Uri, Fault> {
        let remembered = self.models.read().get(model).and_then(|known| {
            known.uris.iter().find(|(other, _)| *other == endpoint).map(|(_, uri)| uri.clone())
        });
        if let Some(uri) = remembered {
            return Ok(uri);
        }
        let mut config = self.config.clone();
        if let Some(grant) = grant {
            config.region = grant.region.clone().or(config.region);
            config.project = grant.project.clone().or(config.project);
        }
        let uri = address::uri(&config, endpoint, model)?;
        if let Some(known) = self.models.write().get_mut(model) {
            known.uris.push((endpoint, uri.clone()));
        }
        Ok(uri)
    }
}
