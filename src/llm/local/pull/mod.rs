//! Fetches a model from Hugging Face or Ollama's registry into the library.

mod download;
mod hugging_face;
mod ollama;
mod sources;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::download::Listing;
pub use self::hugging_face::{Found, search};
pub use self::sources::Sources;
#[cfg(feature = "local")]
use super::convert::check as check_convertible;
use super::header::check_magic;
use super::library::{self, Folder, Pulled};
use super::name::Name;
use crate::paths::{Home, free_space};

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
    let Listing { files, projector, defaults, converts } = match name {
        Name::HuggingFace { repository, quant } => {
            hugging_face::list(sources, repository, quant.as_deref()).await?
        }
        Name::Ollama { owner, model, tag } => {
            let (owner, tag) = (owner.as_deref().unwrap_or("library"), tag.as_deref());
            ollama::list(sources, owner, model, tag.unwrap_or("latest")).await?
        }
    };
    let folder = Folder::lock(home, name)?;
    let downloads = || files.iter().chain(&projector).chain(&defaults);
    let total = downloads().fold(0, |sum: u64, file| sum.saturating_add(file.size));
    let present: u64 = downloads().map(|file| file.bytes_in(&folder.path)).sum();
    // Q8_0 takes 8.5 bits a weight, beside the 16 or more of the original.
    let converted = if converts { total / 16 * 9 } else { 0 };
    check_space(&folder.path, (total - present).saturating_add(converted))?;

    let mut before = 0;
    for file in downloads() {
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
        false => publish(&folder, &name, files, projector.map(|file| file.name)),
    })
    .await?
}

fn publish(
    folder: &Folder,
    name: &Name,
    files: Vec<String>,
    projector: Option<String>,
) -> Result<Pulled> {
    for path in files.iter().chain(&projector).map(|file| folder.path.join(file)) {
        check_magic(&path).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
    }
    folder.publish(name, files, projector)
}

#[cfg(feature = "local")]
fn convert(
    folder: &Folder,
    name: &Name,
    originals: Vec<String>,
    report: &Report,
) -> Result<Pulled> {
    let progress = |done, total| report(Progress { stage: Stage::Converting, done, total });
    let made = super::convert::convert(&folder.path, &originals, &name.to_string(), &progress)?;
    let pulled = publish(folder, name, vec![made.model.into()], made.projector.map(Into::into))?;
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
    let free = free_space(folder);
    ensure!(
        needed <= free,
        "it needs {} of disk space, and {} has {} free",
        indicatif::DecimalBytes(needed),
        folder.display(),
        indicatif::DecimalBytes(free)
    );
    Ok(())
}
