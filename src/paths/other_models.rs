//! The folders in which other programs keep their models.

use std::path::{Path, PathBuf};

/// Where Ollama's installer for Linux puts the models of its system service.
const OLLAMA_SERVICE: &str = "/usr/share/ollama/.ollama/models";

#[derive(Debug)]
pub struct OtherModels {
    pub ollama: Vec<PathBuf>,
    pub hub_cache: PathBuf,
}

impl OtherModels {
    /// Follows the variables that those programs follow.
    pub fn new(user: &Path, variable: impl Fn(&str) -> Option<PathBuf>) -> Self {
        let path = |name| {
            let path = variable(name).filter(|path| !path.as_os_str().is_empty())?;
            Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| user.join(rest)))
        };
        let cache = || path("XDG_CACHE_HOME").unwrap_or_else(|| user.join(".cache"));
        let hub_home = || path("HF_HOME").unwrap_or_else(|| cache().join("huggingface"));
        Self {
            ollama: match path("OLLAMA_MODELS") {
                Some(folder) => vec![folder],
                None => vec![user.join(".ollama/models"), OLLAMA_SERVICE.into()],
            },
            hub_cache: path("HF_HUB_CACHE").unwrap_or_else(|| hub_home().join("hub")),
        }
    }
}
