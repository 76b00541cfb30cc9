//! Finds a model's GGUF in Ollama's registry, which speaks the OCI distribution protocol.

use anyhow::{Context, Result, bail};
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::download::{Listing, Remote};
use super::sources::{Sources, read_json};
use crate::llm::local::ollama_manifest::{Layer, LayerKind, Manifest};

const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";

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
            "Ollama's registry has no such model or tag; a Hugging Face name reads OWNER/REPOSITORY"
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
    Ok(Listing { files, projector: projector.transpose()?, converts: false })
}
