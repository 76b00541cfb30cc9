//! The models on this machine: those that were pulled into the home folder, and those of Ollama and
//! Hugging Face's cache, which are used where they lie and never changed.

mod details;
mod hub_cache;
mod model;
mod ollama;
mod own;

use std::collections::HashSet;

use anyhow::{Result, bail};

pub use self::details::{Abilities, Details};
pub use self::model::{Modelfile, Origin, Pulled};
pub use self::own::{Folder, PARAMETERS_FILE, SYSTEM_FILE, Unfinished, unfinished};
use super::name;
use crate::paths::Home;

pub fn find(home: &Home, name: &str) -> Option<Pulled> {
    own::find(home, name)
        .or_else(|| own::find(home, &format!("ollama.com/{name}")))
        .or_else(|| ollama::find(home, name))
        .or_else(|| hub_cache::find(home, name))
}

/// The complete models, by name. Where two have one name, it is the one that `find` gives.
pub fn list(home: &Home) -> Result<Vec<Pulled>> {
    let mut models = [own::list(home)?, ollama::list(home), hub_cache::list(home)].concat();
    let mut seen = HashSet::new();
    models.retain(|model| seen.insert(name::key(&model.name)));
    models.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(models)
}

/// Deletes a model, or what an unfinished pull of it has left.
pub fn remove(home: &Home, name: &str) -> Result<Pulled> {
    match find(home, name).filter(|_| !own::has_folder(home, name)) {
        Some(Pulled { origin: Origin::Ollama, name, .. }) => {
            bail!("{name} belongs to Ollama; run Ollama itself, and then `ollama rm {name}`")
        }
        Some(Pulled { origin: Origin::HuggingFace, name, .. }) => {
            bail!("{name} lies in Hugging Face's cache; remove it with `hf cache rm`")
        }
        Some(pulled) => own::remove(home, &pulled.name),
        None => own::remove(home, name),
    }
}
