//! A model's files, and the defaults that come with them.

use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize)]
pub struct Pulled {
    /// What requests call the model.
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// The GGUF file, or the first of its parts.
    pub path: PathBuf,
    /// The GGUF file that lets it see pictures.
    pub projector: Option<PathBuf>,
    pub pulled_at: Timestamp,
    pub origin: Origin,
    #[serde(skip)]
    pub modelfile: Modelfile,
}

#[cfg(feature = "local")]
impl Pulled {
    /// A file that the config names.
    pub fn at(name: &str, path: PathBuf, projector: Option<PathBuf>) -> Option<Self> {
        let file = path.metadata().ok()?;
        let (size, pulled_at) = (file.len(), file.modified().ok()?.try_into().ok()?);
        let (name, origin, modelfile) = (name.to_owned(), Origin::CrabTalk, Modelfile::default());
        Some(Self { name, size, path, projector, pulled_at, origin, modelfile })
    }
}

/// Whose files they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[serde(rename = "crabtalk")]
    CrabTalk,
    Ollama,
    HuggingFace,
}

/// The `SYSTEM`, `PARAMETER` and `ADAPTER` lines that an Ollama model was made with.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(not(feature = "local"), allow(dead_code))]
pub struct Modelfile {
    #[serde(skip)]
    pub system: Option<String>,
    #[serde(skip)]
    pub has_adapter: bool,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub min_p: Option<f64>,
    pub repeat_penalty: Option<f64>,
    pub num_ctx: Option<u32>,
    #[serde(default)]
    pub stop: Vec<String>,
}

impl Modelfile {
    /// A file that is missing or unreadable sets nothing.
    pub fn read(parameters: Option<PathBuf>, system: Option<PathBuf>) -> Self {
        let parameters = parameters.and_then(|file| fs::read(file).ok());
        Self {
            system: system.and_then(|file| fs::read_to_string(file).ok()),
            ..parameters.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
        }
    }

    /// Fills in what `request` leaves open.
    #[cfg(feature = "local")]
    pub fn apply(self, request: &mut crate::chat::Request) {
        use crate::chat::{Message, Role};

        let (sampling, local) = (&mut request.sampling, &mut request.local);
        sampling.temperature = sampling.temperature.or(self.temperature);
        sampling.top_p = sampling.top_p.or(self.top_p);
        sampling.top_k = sampling.top_k.or(self.top_k);
        sampling.min_p = sampling.min_p.or(self.min_p);
        local.repeat_penalty = local.repeat_penalty.or(self.repeat_penalty);
        local.context_window = local.context_window.or(self.num_ctx);
        if request.stop.is_empty() {
            request.stop = self.stop;
        }
        if request.messages.first().is_some_and(|first| first.role != Role::System) {
            request.messages.splice(..0, self.system.map(Message::system));
        }
    }
}
