//! A provider: where models are served, and how to sign in there.

mod kind;
mod names;
mod pattern;
mod rules;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use kind::ProviderKind;
pub use pattern::{covers, is_pattern};
pub use rules::*;

use super::{Secret, presets};
use crate::catalogue::{Catalogue, Facts, Place};

/// Which of OpenAI's two APIs a provider is spoken to in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    Chat,
    Responses,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provider {
    #[serde(skip)]
    pub name: String,
    #[serde(alias = "standard")]
    pub kind: Option<ProviderKind>,
    pub base_url: Option<String>,
    pub api_key: Option<Secret>,
    pub api_key_command: Option<String>,
    /// Names, or patterns with `*`.
    pub models: Vec<String>,
    /// The provider's own name for a model that clients know by another.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub upstream_names: BTreeMap<String, String>,
    /// Sent with every request.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Secret>,
    pub weight: u32,
    pub max_retries: u32,
    /// Seconds.
    pub timeout: u64,
    /// Unless set, it is chosen for each request.
    pub api: Option<Api>,
    #[serde(skip_serializing_if = "RuleOverrides::is_empty")]
    pub rules: RuleOverrides,
    pub api_version: Option<String>,
    pub region: Option<String>,
    pub access_key: Option<Secret>,
    pub secret_key: Option<Secret>,
    pub session_token: Option<Secret>,
    /// One of AWS's named profiles.
    pub profile: Option<String>,
    /// The Google Cloud project, and a file of credentials for it.
    pub project: Option<String>,
    pub credentials_file: Option<String>,
    pub model_path: Option<String>,
    /// The vision projector that goes with `model_path`.
    pub projector_path: Option<String>,
    pub n_ctx: Option<u32>,
    pub n_threads: Option<u32>,
    pub n_gpu_layers: Option<u32>,
}

impl Default for Provider {
    fn default() -> Self {
        Self {
            name: String::new(),
            kind: None,
            base_url: None,
            api_key: None,
            api_key_command: None,
            models: Vec::new(),
            upstream_names: BTreeMap::new(),
            headers: BTreeMap::new(),
            weight: 1,
            max_retries: 2,
            timeout: 600,
            api: None,
            rules: RuleOverrides::default(),
            api_version: None,
            region: None,
            access_key: None,
            secret_key: None,
            session_token: None,
            profile: None,
            project: None,
            credentials_file: None,
            model_path: None,
            projector_path: None,
            n_ctx: None,
            n_threads: None,
            n_gpu_layers: None,
        }
    }
}

impl Provider {
    /// The one that serves every pulled model without being configured.
    pub fn local() -> Self {
        Self { name: "local".into(), kind: Some(ProviderKind::LlamaCpp), ..Self::default() }
    }

    pub fn kind(&self) -> ProviderKind {
        self.kind.unwrap_or_default()
    }

    /// The kind whose API `model` speaks here. Vertex serves the models of two publishers.
    pub fn kind_for(&self, model: &str) -> ProviderKind {
        match self.kind() {
            ProviderKind::Vertex if model.contains("claude") => ProviderKind::Anthropic,
            ProviderKind::Vertex => ProviderKind::Google,
            kind => kind,
        }
    }

    /// The preset whose rules `model` follows here.
    pub fn vendor_for(&self, model: &str) -> &'static str {
        match self.kind_for(model) {
            ProviderKind::Anthropic => "anthropic",
            ProviderKind::Google => "google",
            _ => self.vendor(),
        }
    }

    /// Names the provider, and fills in what its name or URL implies.
    pub fn settle(&mut self, name: &str) -> Result<()> {
        name.clone_into(&mut self.name);
        ensure!(self.timeout > 0, "`timeout` must be at least 1 second");
        self.headers.iter().try_for_each(|(name, value)| check_header(name, value))?;
        for (public, upstream) in &self.upstream_names {
            ensure!(
                !is_pattern(public.strip_suffix('*').unwrap_or(public))
                    && (is_pattern(public) || !is_pattern(upstream))
                    && !upstream.is_empty(),
                "upstream_names.{public:?}: write \"name\" = \"theirs\", or \"start*\" = \"theirs*\""
            );
            if !self.models.contains(public) {
                self.models.push(public.clone());
            }
        }
        if let Some(url) = self.base_url.as_deref().map(str::trim).filter(|url| !url.is_empty()) {
            let parsed = url::Url::parse(url).ok();
            ensure!(
                parsed.is_some_and(|url| matches!(url.scheme(), "http" | "https")),
                "`base_url` must be an address that starts with http:// or https://"
            );
            if url.contains("anthropic") {
                self.kind.get_or_insert(ProviderKind::Anthropic);
            }
        }
        // With a URL of the user's own, a vendor's name may well mean its OpenAI-compatible API.
        let implied = presets::named(name).filter(|preset| {
            self.kind.is_none_or(|kind| kind == preset.kind)
                && (self.base_url.is_none() || preset.base_url.is_empty())
        });
        if let Some(preset) = implied {
            self.kind = Some(preset.kind);
            if !preset.base_url.is_empty() {
                self.base_url = Some(preset.base_url.to_owned());
            }
        }
        Ok(())
    }

    /// The base URL, or the usual one of its kind. An empty one, as an unset variable leaves it, is
    /// none: falling back would send the key to another vendor.
    pub fn url(&self) -> Option<String> {
        let url = match (&self.base_url, self.kind()) {
            (Some(url), _) => url.trim(),
            (None, ProviderKind::Bedrock) => {
                return Some(format!("https://bedrock-runtime.{}.amazonaws.com", self.region()));
            }
            (None, ProviderKind::Vertex) => {
                return Some(match self.region() {
                    "global" => "https://aiplatform.googleapis.com".to_owned(),
                    area @ ("us" | "eu") => format!("https://aiplatform.{area}.rep.googleapis.com"),
                    region => format!("https://{region}-aiplatform.googleapis.com"),
                });
            }
            (None, kind) => {
                let usual = presets::ALL.iter().find(|preset| preset.kind == kind)?;
                match presets::named(&self.name) {
                    Some(own) if own.kind == kind => own.base_url,
                    // Named after one vendor, with the kind of another: whose key it holds is unclear.
                    Some(_) if usual.key_variable.is_some() => return None,
                    _ => usual.base_url,
                }
            }
        };
        (!url.is_empty()).then(|| url.to_owned())
    }

    pub fn region(&self) -> &str {
        let usual = if self.kind() == ProviderKind::Vertex { "global" } else { "us-east-1" };
        self.region.as_deref().filter(|region| !region.is_empty()).unwrap_or(usual)
    }

    /// The preset whose habits this provider has, going by its kind, its URL or its name; else `custom`.
    pub fn vendor(&self) -> &'static str {
        let kind = self.kind();
        let preset = if kind == ProviderKind::Openai {
            let known =
                self.url().and_then(|url| presets::serving(&url)).or(presets::named(&self.name));
            known
                .filter(|preset| matches!(preset.kind, ProviderKind::Openai | ProviderKind::Ollama))
        } else {
            presets::ALL.iter().find(|preset| preset.kind == kind)
        };
        preset.map_or("custom", |preset| preset.name)
    }

    /// Whether `model` runs on this machine: in this process, or in a server at a loopback address
    /// that does not stand for a hosted service.
    pub fn runs_locally(&self, model: &str) -> bool {
        let is_own_server = match self.kind() {
            ProviderKind::LlamaCpp => return true,
            ProviderKind::Openai | ProviderKind::Ollama => {
                presets::named(self.vendor()).is_none_or(|preset| preset.key_variable.is_none())
            }
            _ => false,
        };
        is_own_server && !self.relays(model) && self.url().is_some_and(|url| is_loopback(&url))
    }

    /// Whether it is an Ollama whose requests would reach a listener of this machine at `address`.
    pub fn is_ollama_at(&self, address: SocketAddr) -> bool {
        let url = self.url().filter(|_| self.vendor() == "ollama");
        let Some(Ok(url)) = url.as_deref().map(url::Url::parse) else { return false };
        let ip = match url.host() {
            Some(url::Host::Ipv4(ip)) => IpAddr::from(ip),
            Some(url::Host::Ipv6(ip)) => ip.into(),
            Some(url::Host::Domain("localhost")) => Ipv4Addr::LOCALHOST.into(),
            _ => return false,
        };
        let is_this_machine = ip.is_loopback() || ip.is_unspecified();
        url.port_or_known_default() == Some(address.port())
            && (ip == address.ip() || (is_this_machine && address.ip().is_unspecified()))
    }

    /// Whether `model` is one that Ollama's own hosted service runs.
    pub fn relays(&self, model: &str) -> bool {
        let host = self.url().and_then(|url| url::Url::parse(&url).ok());
        model.ends_with(":cloud")
            || model.ends_with("-cloud")
            || host.is_some_and(|url| url.host_str() == Some("ollama.com"))
    }

    /// Where its models are sold. `None` if they run on the user's own hardware.
    pub fn place(&self) -> Option<Place> {
        let vendor = self.vendor();
        // The ports of vLLM and MLX are as likely to be those of a proxy to a paid service.
        let is_self_hosted = self.kind() == ProviderKind::LlamaCpp
            || matches!(vendor, "ollama" | "lmstudio")
            || presets::named(&self.name).is_some_and(|it| matches!(it.name, "vllm" | "mlx"));
        let region = match self.kind() {
            ProviderKind::Bedrock => Some(self.region()),
            _ => self.region.as_deref(),
        };
        (!is_self_hosted).then(|| Place::new(vendor, self.url().as_deref(), region))
    }

    pub fn facts(&self, catalogue: &Catalogue, model: &str) -> Facts {
        self.place().map(|place| catalogue.find(&place, model)).unwrap_or_default()
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        [&self.api_key, &self.access_key, &self.secret_key, &self.session_token]
            .into_iter()
            .flatten()
            .chain(self.headers.values())
    }

    /// The password and the query's values in `base_url`, as written and decoded.
    pub fn url_secrets(&self) -> Vec<Secret> {
        let Some(Ok(url)) = self.base_url.as_deref().map(url::Url::parse) else {
            return Vec::new();
        };
        let written =
            url.query().unwrap_or_default().split('&').filter_map(|it| it.split_once('='));
        let written = written.map(|(name, value)| (name.into(), value.into()));
        let values = written.chain(url.query_pairs()).filter(|(name, _)| name != "api-version");
        values.map(|(_, value)| (*value).into()).chain(url.password().map(Into::into)).collect()
    }

    /// A copy that is safe to list.
    pub fn masked(&self) -> Self {
        let mut copy = self.clone();
        for secret in
            [&mut copy.api_key, &mut copy.access_key, &mut copy.secret_key, &mut copy.session_token]
        {
            *secret = secret.as_ref().map(Secret::masked);
        }
        copy.headers.values_mut().for_each(|value| *value = value.masked());
        if let Some(masked) = self.base_url.as_deref().and_then(mask_url) {
            copy.base_url = Some(masked);
        }
        copy
    }
}

fn check_header(name: &str, value: &Secret) -> Result<()> {
    const FRAMING: [&str; 5] =
        ["connection", "content-length", "content-type", "host", "transfer-encoding"];
    ensure!(
        http::HeaderName::try_from(name).is_ok_and(|name| !FRAMING.contains(&name.as_str())),
        "headers: {name:?} is not a header that can be set"
    );
    ensure!(
        http::HeaderValue::try_from(value.expose().trim()).is_ok(),
        "headers.{name} has a line break or another control character in it"
    );
    Ok(())
}

fn is_loopback(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    })
}

/// `None` if the URL has no place for a secret: a password, a lone user name, or a query.
fn mask_url(text: &str) -> Option<String> {
    let original = url::Url::parse(text).ok()?;
    let mut url = original.clone();
    if url.password().is_some() {
        url.set_password(Some("****")).ok()?;
    } else if !url.username().is_empty() {
        url.set_username("****").ok()?;
    }
    if url.query().is_some() {
        let pairs = original.query_pairs().map(|(name, value)| {
            if name == "api-version" { (name, value) } else { (name, "****".into()) }
        });
        url.query_pairs_mut().clear().extend_pairs(pairs);
    }
    (url != original).then(|| url.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn provider(name: &str, settings: &str) -> Result<Provider> {
        let mut provider: Provider = toml::from_str(settings)?;
        provider.settle(name).map(|()| provider)
    }

    #[test]
    fn a_vendor_is_known_by_its_kind_its_url_or_its_name() {
        for (name, settings, vendor) in [
            ("Gemini", "", "google"),
            ("mine", "base_url = 'https://api.deepseek.com'", "deepseek"),
            ("open-router", "base_url = 'http://proxy/v1'", "openrouter"),
            ("google", "base_url = 'http://proxy/v1beta/openai'", "custom"),
        ] {
            assert_eq!(provider(name, settings).unwrap().vendor(), vendor, "{name}");
        }
    }

    #[test]
    fn only_a_server_of_ones_own_at_a_loopback_address_is_local() {
        for (name, settings, model, is_local) in [
            ("mine", "kind = 'llama_cpp'", "m", true),
            ("lmstudio", "", "m", true),
            ("ollama", "", "llama3.2", true),
            ("mine", "base_url = 'http://[::1]:8000/v1'", "m", true),
            ("ollama", "", "gpt-oss:120b-cloud", false),
            ("vllm", "base_url = 'http://192.168.1.2:8000/v1'", "m", false),
            ("mine", "base_url = 'http://localhost.example.com/v1'", "m", false),
            ("mine", "", "m", false),
            ("groq", "base_url = 'http://127.0.0.1:9/v1'", "m", false),
            ("mine", "kind = 'anthropic'\nbase_url = 'http://127.0.0.1:9'", "m", false),
        ] {
            let found = provider(name, settings).unwrap().runs_locally(model);
            assert_eq!(found, is_local, "{name} {settings} {model}");
        }
    }

    #[test]
    fn a_missing_url_never_sends_one_vendors_key_to_another() {
        assert_eq!(provider("cloudflare", "").unwrap().url(), None);
        assert_eq!(provider("mine", "base_url = ''").unwrap().url(), None);
        assert_eq!(provider("deepseek", "kind = 'anthropic'").unwrap().url(), None);
        assert!(provider("qwen", "kind = 'ollama'").unwrap().url().is_some());
    }

    #[test]
    fn a_bad_url_timeout_or_rule_is_an_error_that_names_it() {
        for (settings, named) in [
            ("base_url = 'localhost:1234'", "`base_url`"),
            ("timeout = 0", "`timeout`"),
            ("headers.Host = 'a'", "Host"),
            ("headers.x-a = \"a\\nb\"", "headers.x-a"),
            ("upstream_names.'a*b' = 'c'", "a*b"),
            ("rules.'*' = { context_windwo = 1 }", "context_windwo"),
            ("rules.'*' = { thinking = 'hard' }", "thinking"),
        ] {
            assert!(provider("mine", settings).unwrap_err().to_string().contains(named));
        }
    }
}
