//! The pulled models: a folder each under `models/`, complete once it holds a `model.json`.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::model::{Modelfile, Origin, Pulled};
use crate::llm::local::name::Name;
use crate::paths::{Home, create_private_dir, write_atomic};

const MANIFEST: &str = "model.json";
const VERSION: u32 = 1;
/// What the Modelfile of a model from Ollama's registry sets.
pub const PARAMETERS_FILE: &str = "ollama-parameters.json";
pub const SYSTEM_FILE: &str = "ollama-system.txt";

/// What a pull has fetched so far.
#[derive(Clone, Debug, Serialize)]
pub struct Unfinished {
    pub name: String,
    pub size: u64,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    name: String,
    files: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    projector: Option<String>,
    pulled_at: Timestamp,
}

/// A model's folder, locked against other pulls and removals.
pub struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(home: &Home, name: &Name) -> Result<Self> {
        let path = home.models().join(name.folder());
        create_private_dir(&path)?;
        let lock = File::create(path.join(".lock"))
            .with_context(|| format!("cannot write to {}", path.display()))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("{name} is being pulled already; wait for that to end");
        }
        Ok(Self { path, _lock: lock })
    }

    /// Makes the model visible.
    pub fn publish(
        &self,
        name: &Name,
        files: Vec<String>,
        projector: Option<String>,
    ) -> Result<Pulled> {
        let pulled_at = Timestamp::now().round(jiff::Unit::Second)?;
        let manifest =
            Manifest { version: VERSION, name: name.to_string(), files, projector, pulled_at };
        write_atomic(&self.path.join(MANIFEST), serde_json::to_vec_pretty(&manifest)?)?;
        read(&self.path).with_context(|| format!("{} is incomplete", self.path.display()))
    }
}

/// A pull that ends with no weights to resume from leaves nothing behind.
impl Drop for Folder {
    fn drop(&mut self) {
        let Ok(files) = fs::read_dir(&self.path) else { return };
        let is_worth_keeping = |file: fs::DirEntry| {
            let name = file.file_name().to_string_lossy().into_owned();
            let is_weights = name.contains(".gguf") || name.contains(".safetensors");
            name == MANIFEST || (is_weights && file.metadata().is_ok_and(|it| it.len() > 0))
        };
        if !files.flatten().any(is_worth_keeping) {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

fn read(folder: &Path) -> Option<Pulled> {
    let manifest: Manifest = serde_json::from_slice(&fs::read(folder.join(MANIFEST)).ok()?).ok()?;
    let files = manifest.files.iter().chain(&manifest.projector);
    let sizes = files.map(|file| Some(folder.join(file).metadata().ok()?.len()));
    (manifest.version == VERSION).then_some(Pulled {
        size: sizes.sum::<Option<u64>>()?,
        path: folder.join(manifest.files.first()?),
        name: manifest.name,
        pulled_at: manifest.pulled_at,
        projector: manifest.projector.map(|file| folder.join(file)),
        origin: Origin::CrabTalk,
        modelfile: Modelfile::read(
            Some(folder.join(PARAMETERS_FILE)),
            Some(folder.join(SYSTEM_FILE)),
        ),
    })
}

pub fn find(home: &Home, name: &str) -> Option<Pulled> {
    read(&home.models().join(name.parse::<Name>().ok()?.folder()))
}

pub fn has_folder(home: &Home, name: &str) -> bool {
    name.parse::<Name>().is_ok_and(|name| home.models().join(name.folder()).is_dir())
}

pub fn list(home: &Home) -> Result<Vec<Pulled>> {
    let folders = match fs::read_dir(home.models()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        folders => folders.with_context(|| format!("cannot read {}", home.models().display()))?,
    };
    Ok(folders.flatten().filter_map(|entry| read(&entry.path())).collect())
}

/// The pulls that are under way, or that were cut off and can be resumed.
pub fn unfinished(home: &Home) -> Vec<Unfinished> {
    let describe = |folder: PathBuf| {
        let name = Name::of_folder(folder.file_name()?.to_str()?)?.to_string();
        let is_unfinished = folder.is_dir() && read(&folder).is_none();
        is_unfinished.then(|| Unfinished { name, size: size_of_files(&folder) })
    };
    let folders = fs::read_dir(home.models()).into_iter().flatten().flatten();
    let mut pulls: Vec<_> = folders.filter_map(|entry| describe(entry.path())).collect();
    pulls.sort_by(|a, b| a.name.cmp(&b.name));
    pulls
}

fn size_of_files(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
}

pub fn remove(home: &Home, typed: &str) -> Result<Pulled> {
    let name: Name = typed.parse()?;
    ensure!(
        has_folder(home, typed),
        "{name} is not on this machine; `crabtalk model list` shows what is"
    );
    let folder = Folder::lock(home, &name)?;
    let path = &folder.path;
    let removed = read(path).unwrap_or_else(|| Pulled {
        name: name.to_string(),
        size: size_of_files(path),
        path: path.clone(),
        projector: None,
        pulled_at: Timestamp::now(),
        origin: Origin::CrabTalk,
        modelfile: Modelfile::default(),
    });
    fs::remove_dir_all(path).with_context(|| format!("cannot remove {}", path.display()))?;
    Ok(removed)
}
