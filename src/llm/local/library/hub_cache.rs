//! GGUF files in Hugging Face's cache: `models--OWNER--REPOSITORY/snapshots/COMMIT/…`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::model::{Modelfile, Origin, Pulled};
use crate::llm::local::name::Name;
use crate::llm::local::variants::{self, Variant};
use crate::paths::Home;

/// Where each file lies, by its path in the repository.
type Files = BTreeMap<String, PathBuf>;

pub fn list(home: &Home) -> Vec<Pulled> {
    let mut models = Vec::new();
    for (repository, folder) in repositories(home) {
        let files = files(&folder);
        let all = variants::group(files.keys().map(String::as_str));
        models.extend(all.iter().filter_map(|one| read(&repository, one, &all, &files)));
    }
    models
}

pub fn find(home: &Home, name: &str) -> Option<Pulled> {
    let Ok(Name::HuggingFace { repository: wanted, quant }) = name.parse() else { return None };
    let (repository, folder) = repositories(home).find(|it| it.0.eq_ignore_ascii_case(&wanted))?;
    let files = files(&folder);
    let all = variants::group(files.keys().map(String::as_str));
    read(&repository, variants::choose(&all, quant.as_deref())?, &all, &files)
}

fn repositories(home: &Home) -> impl Iterator<Item = (String, PathBuf)> {
    fs::read_dir(&home.other_models().hub_cache).into_iter().flatten().filter_map(|entry| {
        let folder = entry.ok()?.path();
        let (owner, name) =
            folder.file_name()?.to_str()?.strip_prefix("models--")?.split_once("--")?;
        Some((format!("{owner}/{name}"), folder))
    })
}

/// Files that were fetched at different times lie in different snapshots. The latest wins.
fn files(folder: &Path) -> Files {
    let snapshots = fs::read_dir(folder.join("snapshots")).into_iter().flatten().flatten();
    let mut snapshots: Vec<_> = snapshots.collect();
    snapshots.sort_by_cached_key(|it| it.metadata().and_then(|it| it.modified()).ok());
    let mut files = Files::new();
    for snapshot in snapshots.iter().map(fs::DirEntry::path) {
        let walk = ignore::WalkBuilder::new(&snapshot).standard_filters(false).build();
        files.extend(walk.flatten().filter_map(|file| {
            let path = file.path().strip_prefix(&snapshot).ok()?.to_str()?.replace('\\', "/");
            (path.ends_with(".gguf") && file.path().is_file()).then(|| (path, file.into_path()))
        }));
    }
    files
}

fn read(repository: &str, variant: &Variant, all: &[Variant], files: &Files) -> Option<Pulled> {
    let path = files.get(*variant.parts.first().filter(|_| variant.is_whole())?)?;
    let projector = variants::projector(files.keys().map(String::as_str));
    let parts = variant.parts.iter().copied().chain(projector);
    let sizes = parts.map(|part| Some(files.get(part)?.metadata().ok()?.len()));
    let shares_label = all.iter().filter(|other| other.label() == variant.label()).count() > 1;
    let quant = if shares_label { variants::file_name(variant.stem) } else { variant.label() };
    Some(Pulled {
        name: format!("{repository}:{quant}"),
        size: sizes.sum::<Option<u64>>()?,
        pulled_at: path.metadata().ok()?.modified().ok()?.try_into().ok()?,
        path: path.clone(),
        projector: projector.and_then(|projector| files.get(projector)).cloned(),
        origin: Origin::HuggingFace,
        modelfile: Modelfile::default(),
    })
}
