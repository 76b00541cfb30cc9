//! A model's files, as they are at one moment.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;

use crate::llm::local::header::check_magic;

#[derive(Clone, Debug, Hash, PartialEq, Eq)]
pub struct ModelFile {
    pub weights: FileState,
    pub projector: Option<FileState>,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq)]
pub struct FileState {
    pub path: PathBuf,
    pub size: u64,
    modified: SystemTime,
}

impl ModelFile {
    pub fn open(weights: PathBuf, projector: Option<PathBuf>) -> Result<Self> {
        let open = |path: PathBuf| {
            check_magic(&path)?;
            let metadata = fs::metadata(&path)?;
            anyhow::Ok(FileState { size: metadata.len(), modified: metadata.modified()?, path })
        };
        Ok(Self { weights: open(weights)?, projector: projector.map(open).transpose()? })
    }
}
