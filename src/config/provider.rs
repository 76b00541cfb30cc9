//! A provider: where models are served, and how to sign in there.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Secret, presets};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderKind {
    #[default]
    #[serde(alias = "custom")]
    Openai,
    Anthropic,
    Google,
    Bedrock,
    Ollama,
    Azure,
    LlamaCpp,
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
    pub models: Vec<String>,
    pub weight: u32,
    pub max_retries: u32,
    /// Seconds.
    pub timeout: u64,
    pub api_version: Option<String>,
    pub region: Option<String>,
    pub access_key: Option<Secret>,
    pub secret_key: Option<Secret>,
    pub session_token: Option<Secret>,
    pub model_path: Option<String>,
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
            weight: 1,
            max_retries: 2,
            timeout: 30,
            api_version: None,
            region: None,
            access_key: None,
            secret_key: None,
            session_token: None,
            model_path: None,
            n_ctx: None,
            n_threads: None,
            n_gpu_layers: None,
        }
    }
}

impl Provider {
    pub fn kind(&self) -> ProviderKind {
        self.kind.unwrap_or_default()
    }

    /// Names the provider, and fills in what its name or URL implies.
    pub fn settle(&mut self, name: &str) -> Result<()> {
        name.clone_into(&mut self.name);
        match (&self.base_url, presets::named(name)) {
            (Some(url), _) if url.contains("anthropic") => {
                drop(self.kind.get_or_insert(ProviderKind::Anthropic))
            }
            (None, Some(preset)) if self.kind.is_none_or(|kind| kind == preset.kind) => {
                self.kind = Some(preset.kind);
                self.base_url = Some(preset.base_url.to_owned());
            }
            _ => {}
        }
        Ok(())
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        [&self.api_key, &self.access_key, &self.secret_key, &self.session_token]
            .into_iter()
            .flatten()
    }

    /// A copy that is safe to list.
    pub fn masked(&self) -> Self {
        let mut copy = self.clone();
        for secret in
            [&mut copy.api_key, &mut copy.access_key, &mut copy.secret_key, &mut copy.session_token]
        {
            *secret = secret.as_ref().map(Secret::masked);
        }
        copy
    }
}
