//! Fetches a model from Hugging Face or Ollama's registry into the library.

mod download;
mod hugging_face;
mod ollama;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::download::Remote;
pub use self::hugging_face::{Found, search};
#[cfg(feature = "local")]
use super::convert::check as check_convertible;
use super::library::{self, Folder, Pulled};
use super::name::Name;
use crate::config::{Env, Secret};
use crate::http::{Body, Client, read_body};
use crate::paths::Home;

/// How long a server may stay silent.
const PATIENCE: Duration = Duration::from_secs(120);
const LARGEST_LISTING: usize = 16 << 20;

/// Where models come from.
#[derive(Clone)]
pub struct Sources {
    client: Client,
    hub: String,
    token: Option<Secret>,
    /// Where Hugging Face's own tools keep the token after signing in.
    token_file: Option<PathBuf>,
    registry: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Progress {
    pub stage: Stage,
    /// Bytes of the stage's input.
    pub done: u64,
    pub total: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Downloading,
    #[cfg_attr(not(feature = "local"), allow(dead_code))]
    Converting,
}

type Report = Arc<dyn Fn(Progress) + Send + Sync>;

/// The files that make up a model.
struct Listing {
    files: Vec<Remote>,
    /// Whether they are safetensors, to be converted, and not GGUF.
    converts: bool,
}

impl Sources {
    pub fn new(client: Client, env: &Env) -> Self {
        let url =
            |name, default: &str| env.get(name).unwrap_or(default).trim_end_matches('/').to_owned();
        let hub_home = env.get("HF_HOME").map(PathBuf::from);
        let hub_home =
            hub_home.or_else(|| Some(Path::new(env.get("HOME")?).join(".cache/huggingface")));
        Self {
            client,
            hub: url("HF_ENDPOINT", "https://huggingface.co"),
            token: env.get("HF_TOKEN").map(Secret::from),
            token_file: hub_home.map(|home| home.join("token")),
            registry: url("CRABTALK_OLLAMA_REGISTRY", "https://registry.ollama.ai"),
        }
    }

    async fn get(&self, url: &str, headers: HeaderMap) -> Result<Response<Body>> {
        let response = tokio::time::timeout(PATIENCE, self.client.get(url, headers)).await;
        response.context("the server did not answer")?
    }
}

async fn read_json<T: DeserializeOwned>(response: Response<Body>) -> Result<T> {
    let body = tokio::time::timeout(PATIENCE, read_body(response.into_body(), LARGEST_LISTING));
    serde_json::from_slice(&body.await.context("the server fell silent")??)
        .context("the server's answer is not the expected JSON")
}

/// Fetches a model, going on from where an earlier try ended. One that is there already is
/// returned without touching the network.
pub async fn pull(
    home: &Home,
    sources: &Sources,
    name: &str,
    progress: impl Fn(Progress) + Send + Sync + 'static,
) -> Result<Pulled> {
    if let Some(pulled) = library::find(home, name) {
        return Ok(pulled);
    }
    let name: Name = name.parse()?;
    fetch(home, sources, &name, Arc::new(progress))
        .await
        .with_context(|| format!("cannot pull {name}"))
}

async fn fetch(home: &Home, sources: &Sources, name: &Name, report: Report) -> Result<Pulled> {
    let Listing { files, converts } = match name {
        Name::HuggingFace { repository, quant } => {
            hugging_face::list(sources, repository, quant.as_deref()).await?
        }
        Name::Ollama { owner, model, tag } => {
            let (owner, tag) = (owner.as_deref().unwrap_or("library"), tag.as_deref());
            ollama::list(sources, owner, model, tag.unwrap_or("latest")).await?
        }
    };
    let folder = Folder::lock(home, name)?;
    let total = files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.size));
    let present: u64 = files.iter().map(|file| file.bytes_in(&folder.path)).sum();
    // Q8_0 takes 8.5 bits a weight, beside the 16 or more of the original.
    let converted = if converts { total / 16 * 9 } else { 0 };
    check_space(&folder.path, (total - present).saturating_add(converted))?;

    let mut before = 0;
    for file in &files {
        let progress =
            |done| report(Progress { stage: Stage::Downloading, done: before + done, total });
        file.download(sources, &folder.path, &progress).await?;
        before += file.size;
        if converts && file.name == "config.json" {
            check_convertible(&folder.path)?;
        }
    }

    let (name, files) = (name.clone(), files.into_iter().map(|file| file.name).collect());
    tokio::task::spawn_blocking(move || match converts {
        true => convert(&folder, &name, files, &report),
        false => publish(&folder, &name, files),
    })
    .await?
}

fn publish(folder: &Folder, name: &Name, files: Vec<String>) -> Result<Pulled> {
    for path in files.iter().map(|file| folder.path.join(file)) {
        library::check_magic(&path).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
    }
    folder.publish(name, files)
}

#[cfg(feature = "local")]
fn convert(
    folder: &Folder,
    name: &Name,
    originals: Vec<String>,
    report: &Report,
) -> Result<Pulled> {
    const OUTPUT: &str = "model-Q8_0.gguf";
    let progress = |done, total| report(Progress { stage: Stage::Converting, done, total });
    super::convert::convert(&folder.path, &originals, &name.to_string(), OUTPUT, &progress)?;
    let pulled = publish(folder, name, vec![OUTPUT.into()])?;
    for original in originals {
        std::fs::remove_file(folder.path.join(original))?;
    }
    Ok(pulled)
}

#[cfg(not(feature = "local"))]
fn check_convertible(_: &Path) -> Result<()> {
    anyhow::bail!(super::NO_ENGINE)
}

#[cfg(not(feature = "local"))]
fn convert(_: &Folder, _: &Name, _: Vec<String>, _: &Report) -> Result<Pulled> {
    anyhow::bail!(super::NO_ENGINE)
}

fn check_space(folder: &Path, needed: u64) -> Result<()> {
    #[cfg(unix)]
    let free = rustix::fs::statvfs(folder)
        .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    #[cfg(not(unix))]
    let free = u64::MAX;
    ensure!(
        needed <= free,
        "it needs {} of disk space, and {} has {} free",
        indicatif::DecimalBytes(needed),
        folder.display(),
        indicatif::DecimalBytes(free)
    );
    Ok(())
}
