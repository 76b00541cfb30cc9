//! Finds a model's GGUF in Ollama's registry, which speaks the OCI distribution protocol.

use anyhow::{Context, Result, bail, ensure};
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::download::{Listing, Remote};
use super::sources::{Sources, read_json};
use crate::llm::local::library::{PARAMETERS_FILE, SYSTEM_FILE};
use crate::llm::local::ollama_manifest::{Layer, LayerKind, Manifest};

const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";
/// For the settings and the system prompt, which are read for each request.
const MAX_DEFAULTS: u64 = 1 << 20;

pub(super) async fn list(
    sources: &Sources,
    owner: &str,
    model: &str,
    tag: &str,
) -> Result<Listing> {
    let base = format!("{}/v2/{owner}/{model}", sources.registry);
    let accept = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST_TYPE))]);
    let response = sources.get(&format!("{base}/manifests/{tag}"), accept).await?;
    let manifest: Manifest = match response.status() {
        StatusCode::OK => read_json(response).await?,
        StatusCode::NOT_FOUND => bail!(
            "Ollama's registry has no such model or tag; a Hugging Face name reads hf.co/OWNER/REPOSITORY"
        ),
        status => bail!("Ollama's registry answered {status}"),
    };
    let remote = |name: &str, layer: &Layer| {
        let sum = layer.sha256().context("its manifest has no SHA-256 digest")?;
        anyhow::Ok(Remote {
            name: name.into(),
            url: format!("{base}/blobs/sha256:{sum}"),
            headers: HeaderMap::new(),
            size: layer.size,
            sha256: Some(sum.to_owned()),
            if_refused: "Ollama's registry refuses to serve it",
        })
    };
    let weights = manifest.layer(LayerKind::Weights).context("it has no weights to download")?;
    let projector = manifest.layer(LayerKind::Projector).map(|it| remote("projector.gguf", it));
    let files = vec![remote("model.gguf", weights)?];
    let has_adapter = manifest.layer(LayerKind::Adapter).is_some();
    ensure!(!has_adapter, "it needs a LoRA adapter, which CrabTalk cannot apply");
    let mut defaults = Vec::new();
    for (name, kind) in [(PARAMETERS_FILE, LayerKind::Parameters), (SYSTEM_FILE, LayerKind::System)]
    {
        if let Some(layer) = manifest.layer(kind) {
            ensure!(layer.size <= MAX_DEFAULTS, "its Modelfile is over 1 MiB");
            defaults.push(remote(name, layer)?);
        }
    }
    Ok(Listing { files, projector: projector.transpose()?, defaults, converts: false })
}
