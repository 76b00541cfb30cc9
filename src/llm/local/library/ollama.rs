//! Ollama's folder of models: `manifests/HOST/OWNER/MODEL/TAG` names files in `blobs`.

use std::fs;
use std::path::{Path, PathBuf};

use super::model::{Modelfile, Origin, Pulled};
use crate::llm::local::name;
use crate::llm::local::ollama_manifest::{LayerKind, Manifest};
use crate::paths::Home;

struct Listed<'a> {
    name: String,
    root: &'a Path,
    manifest: PathBuf,
}

pub fn list(home: &Home) -> Vec<Pulled> {
    listed(home).filter_map(read).collect()
}

pub fn find(home: &Home, wanted: &str) -> Option<Pulled> {
    let wanted = name::key(wanted);
    listed(home).filter(|listed| name::key(&listed.name) == wanted).find_map(read)
}

/// Each under the name that `ollama list` shows.
fn listed(home: &Home) -> impl Iterator<Item = Listed<'_>> {
    home.other_models().ollama.iter().flat_map(|root| {
        let manifests = root.join("manifests");
        let files = ignore::WalkBuilder::new(&manifests)
            .standard_filters(false)
            .follow_links(true)
            .max_depth(Some(4))
            .build();
        files.flatten().filter_map(move |file| {
            let parts = file.path().strip_prefix(&manifests).ok()?.iter().map(|part| part.to_str());
            let name = match parts.collect::<Option<Vec<_>>>()?[..] {
                ["registry.ollama.ai", "library", model, tag] => format!("{model}:{tag}"),
                ["registry.ollama.ai", owner, model, tag] => format!("{owner}/{model}:{tag}"),
                [host, owner, model, tag] => format!("{host}/{owner}/{model}:{tag}"),
                _ => return None,
            };
            Some(Listed { name, root, manifest: file.into_path() })
        })
    })
}

/// `None` for a model that is half downloaded, or that runs in Ollama's cloud.
fn read(Listed { name, root, manifest: file }: Listed) -> Option<Pulled> {
    let manifest: Manifest = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
    let blob = |kind| Some(root.join(format!("blobs/sha256-{}", manifest.layer(kind)?.sha256()?)));
    let (path, projector) = (blob(LayerKind::Weights)?, blob(LayerKind::Projector));
    let sizes = projector.iter().chain([&path]).map(|file| Some(file.metadata().ok()?.len()));
    let modelfile = Modelfile {
        has_adapter: manifest.layer(LayerKind::Adapter).is_some(),
        ..Modelfile::read(blob(LayerKind::Parameters), blob(LayerKind::System))
    };
    Some(Pulled {
        size: sizes.sum::<Option<u64>>()?,
        pulled_at: file.metadata().ok()?.modified().ok()?.try_into().ok()?,
        origin: Origin::Ollama,
        name,
        path,
        projector,
        modelfile,
    })
}
