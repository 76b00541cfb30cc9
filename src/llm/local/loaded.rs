//! The models that are in memory. Each is announced by a file that its process keeps locked, so that
//! `crabtalk model ps` sees those of the daemon and of every gateway, and none of a process that died.

use std::fs::{self, File};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::paths::Home;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loaded {
    pub name: String,
    /// The most bytes that it will take, with its cache full.
    pub size: u64,
    pub size_on_gpu: u64,
    pub device: String,
    pub context_window: u32,
    /// When it is unloaded, unless it is used before.
    #[serde(skip)]
    pub expires_at: Option<Timestamp>,
    pub pid: u32,
}

#[cfg(feature = "local")]
impl Loaded {
    /// The announcement lasts as long as the file that is returned.
    pub(super) fn announce(&self, home: &Home) -> anyhow::Result<tempfile::NamedTempFile> {
        crate::paths::create_private_dir(&home.loaded_models())?;
        let file = tempfile::NamedTempFile::new_in(home.loaded_models())?;
        file.as_file().lock_shared()?;
        serde_json::to_writer(file.as_file(), self)?;
        Ok(file)
    }
}

/// Those of every process that uses this home.
pub fn all_loaded(home: &Home) -> Vec<Loaded> {
    let read = |path: &Path| {
        let loaded: Loaded = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        if File::open(path).ok()?.try_lock().is_ok() {
            let _ = fs::remove_file(path);
            return None;
        }
        Some(loaded)
    };
    let files = fs::read_dir(home.loaded_models()).into_iter().flatten().flatten();
    let mut models: Vec<_> = files.filter_map(|file| read(&file.path())).collect();
    models.sort_by(|a, b| a.name.cmp(&b.name));
    models
}
