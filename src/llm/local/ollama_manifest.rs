//! The list of a model's files, in Ollama's registry and in its folder.

use serde::Deserialize;

use super::name::is_plain;

#[derive(Deserialize)]
pub struct Manifest {
    layers: Option<Vec<Layer>>,
}

#[derive(Deserialize)]
pub struct Layer {
    #[serde(rename = "mediaType")]
    kind: LayerKind,
    digest: String,
    pub size: u64,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
pub enum LayerKind {
    #[serde(rename = "application/vnd.ollama.image.model")]
    Weights,
    #[serde(rename = "application/vnd.ollama.image.projector")]
    Projector,
    #[serde(rename = "application/vnd.ollama.image.adapter")]
    Adapter,
    #[serde(rename = "application/vnd.ollama.image.system")]
    System,
    #[serde(rename = "application/vnd.ollama.image.params")]
    Parameters,
    #[serde(other)]
    Other,
}

impl Manifest {
    pub fn layer(&self, kind: LayerKind) -> Option<&Layer> {
        self.layers.iter().flatten().find(|layer| layer.kind == kind)
    }
}

impl Layer {
    pub fn sha256(&self) -> Option<&str> {
        self.digest.strip_prefix("sha256:").filter(|sum| is_plain(sum))
    }
}
